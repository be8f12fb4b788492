"""A camera that is attached to a node follows it, in single frames and in each view's pose."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ti_render as tr
from tests.support.scenes import make_square
from ti_render.rendering import views as view_rendering

LOCAL_CAMERA = tr.Camera.perspective((0, 0, 1))
RENDERER = tr.Renderer((8, 8))


@pytest.fixture
def rig(monkeypatch):
    """The wall z = 0, and a base with a wrist that is 2 in front of it."""
    monkeypatch.delattr(view_rendering, "_SerialRenderer")
    scene = tr.Scene()
    scene.add(make_square(50))
    base = scene.add()
    return scene, base, scene.add(parent=base, position=(0, 0, 2))


def make_offsets(*distances):
    return np.array([tr.transform((0, 0, distance)) for distance in distances])


def test_view_matrix_ignores_the_nodes_scale(rng):
    position, rotation = rng.normal(size=3), tr.rotation(rng.normal(size=3), 70)
    node = tr.Scene().add(position=position, rotation=rotation, scale=(2, 3, 0.5))
    local = tr.Camera.perspective(rng.normal(size=3), rng.normal(size=3))
    expected = local.view_from_world() @ np.linalg.inv(tr.transform(position, rotation))
    camera = pickle.loads(pickle.dumps(tr.AttachedCamera(local, node)))
    assert_allclose(camera.view_from_world(), expected, atol=1e-12)


def test_camera_follows_edits_and_poses(rig):
    scene, base, wrist = rig
    camera, base.position = tr.AttachedCamera(LOCAL_CAMERA, wrist), (0, 0, 4)
    assert_allclose(RENDERER.render(scene, camera, "depth").depth, 7, rtol=1e-6)
    depth = RENDERER.render_views(scene, camera, "depth", poses={base: make_offsets(1, 5)}).depth
    assert_allclose(depth[:, 4, 4], [4, 8], rtol=1e-6)


def test_a_list_mixes_attached_and_fixed_cameras(rig):
    scene, base, wrist = rig
    cameras = [tr.AttachedCamera(LOCAL_CAMERA, node) for node in (wrist, base)] + [LOCAL_CAMERA]
    views = RENDERER.render_views(scene, cameras, "depth", poses={base: make_offsets(1, 5, 9)})
    assert_allclose(views.depth[:, 4, 4], [4, 6, 1], rtol=1e-6)


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_batch_has_an_offset_for_each_view(rig, library):
    scene, base, wrist = rig
    cameras = tr.CameraBatch.perspective([(0, 0, 1), (0, 0, 3)]).attach_to_node(wrist)
    assert_allclose(RENDERER.render_views(scene, cameras, "depth").depth[:, 4, 4], [3, 5], 1e-6)
    poses = {base: pytest.importorskip(library).asarray(make_offsets(1, 5))}
    depth = RENDERER.render_views(scene, cameras, "depth", poses=poses).depth
    assert_allclose(depth[:, 4, 4], [4, 10], rtol=1e-6)


def test_a_node_without_an_orientation_raises(rig):
    scene, _, wrist = rig
    wrist.scale = 0
    with pytest.raises(tr.Error, match="scale of 0"):
        RENDERER.render(scene, tr.AttachedCamera(LOCAL_CAMERA, wrist), "depth")
