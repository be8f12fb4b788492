"""`render_views` gives exactly the frames that separate `render` calls would."""

import numpy as np
import pytest

import ti_render as tr
from tests.support.scenes import (
    ALL_OUTPUTS,
    assert_frames_equal,
    make_diffuse_mesh,
    make_directional_light,
    make_feature_scene,
    make_phong_scene,
    make_scene,
)

pytestmark = pytest.mark.vulkan_smoke


def make_camera_ring(count, radius=5.0):
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    eyes = np.column_stack([np.sin(angles), np.full(count, 0.3), np.cos(angles)]) * radius
    return [tr.Camera.perspective(eye, fov=40 + index) for index, eye in enumerate(eyes)]


def assert_views_match_single_renders(renderer, scene, cameras, outputs=ALL_OUTPUTS):
    views = renderer.render_views(scene, cameras, outputs)
    assert views.view_count == len(cameras) and views.outputs == outputs
    for index, camera in enumerate(cameras):
        assert_frames_equal(renderer.render(scene, camera, outputs), views.view(index))
    return views


@pytest.mark.parametrize("method", [tr.Raster(1), tr.Raster(4), tr.Raster(1, ssaa=2)], ids=repr)
@pytest.mark.parametrize("size", [(32, 32), (70, 45)])
def test_views_equal_single_renders(method, size):
    views = assert_views_match_single_renders(
        tr.Renderer(size, method), make_phong_scene(), make_camera_ring(5)
    )
    assert views.color.shape == (5, size[1], size[0], 4)
    assert len({view.tobytes() for view in views.depth}) == 5


def test_views_match_with_shadows_transparency_and_non_mesh_primitives():
    scene = make_feature_scene()
    assert_views_match_single_renders(tr.Renderer((40, 30)), scene, make_camera_ring(3))
    scene.remove(next(node for node in scene.nodes if node.label == 4))  # the glass that refracts
    assert_views_match_single_renders(tr.Renderer((40, 30)), scene, make_camera_ring(3))


@pytest.mark.parametrize("outputs", [("color",), ("depth",), ("normal", "label")])
def test_mixed_cameras_under_studio_light(outputs):
    cameras = [*make_camera_ring(2), tr.Camera.orthographic((1, 2, 3), height=3)]
    scene = make_scene(make_diffuse_mesh(tr.shapes.torus()))
    assert_views_match_single_renders(tr.Renderer((40, 30)), scene, cameras, outputs)


def test_views_are_split_across_launches(is_software_vulkan):
    scene = make_scene(make_diffuse_mesh(tr.shapes.box()), make_directional_light((1, -2, -1)))
    cameras = make_camera_ring(40)
    size = (16, 16) if is_software_vulkan else (256, 200)
    assert_views_match_single_renders(tr.Renderer(size), scene, cameras, ("color", "depth"))


def test_traced_views_equal_single_renders():
    scene = make_scene(make_diffuse_mesh(tr.shapes.box()), make_directional_light((1, -2, -1)))
    assert_views_match_single_renders(
        tr.Renderer((16, 12), tr.Whitted()), scene, make_camera_ring(2), ("color", "depth")
    )


@pytest.mark.parametrize("shadows", [False, True])
def test_poses_are_applied_per_view_and_then_restored(rng, shadows):
    scene = make_scene(tr.DirectionalLight((1, -2, -1), shadows=shadows))
    scene.add(make_diffuse_mesh(tr.shapes.plane(4)), position=(0, -1, 0))
    box = scene.add(make_diffuse_mesh(tr.shapes.box()), position=(0, 0.25, 0), label=3)
    scene.add(make_diffuse_mesh(tr.shapes.sphere(0.3)), position=(0, 0.8, 0), parent=box)
    matrices = [
        tr.transform(rng.uniform(-1, 1, 3), tr.rotation(rng.normal(size=3), 50), scale)
        for scale in (1, 0.5, (-1, 1, 1), 1.2)
    ]
    renderer, (camera,) = tr.Renderer((48, 36)), make_camera_ring(1)
    views = renderer.render_views(scene, camera, ALL_OUTPUTS, poses={box: matrices})
    assert tuple(box.position) == (0, 0.25, 0)
    for index, box.matrix in enumerate(matrices):
        assert_frames_equal(renderer.render(scene, camera, ALL_OUTPUTS), views.view(index))


@pytest.mark.parametrize(
    ("cameras", "count", "cause"),
    [
        ([], 0, "at least one camera"),
        (make_camera_ring(2), 3, "one number of views"),
        ([1, 2], 0, "Camera"),
    ],
)
def test_invalid_views_raise(cameras, count, cause):
    scene = tr.Scene()
    node = scene.add(tr.shapes.box())
    poses = {node: np.tile(np.eye(4), (count, 1, 1))} if count else None
    with pytest.raises(tr.Error, match=cause):
        tr.Renderer().render_views(scene, cameras, poses=poses)


def test_views_can_be_saved_one_by_one_or_as_a_video(tmp_path):
    scene = tr.Scene(ambient=1)
    scene.add(tr.shapes.box())
    cameras = [tr.Camera.perspective((x, 1, 3)) for x in range(3)]
    frame = tr.Renderer((32, 24)).render_views(scene, cameras, ("color", "depth"))
    assert repr(frame) == "Frame(3 views of 32x24: color, depth)"
    assert "depth" in frame and "label" not in frame and "objects" not in frame
    np.testing.assert_array_equal([view.depth for view in frame.views], frame.depth)
    assert frame.views[0].views[0].size == (32, 24)
    tr.save_video(frame.views, tmp_path / "views.gif")
    with pytest.raises(TypeError, match="not iterable"):
        iter(frame)
