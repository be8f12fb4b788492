"""A CPU's cluster tables describe the mesh, and culling by them does not change the image."""

import numpy as np
import pytest

import ti_render as tr
from tests.support.scenes import (
    assert_frames_equal,
    make_scene,
    make_triangle_soup,
    make_unlit_mesh,
    normalize,
    render_frame,
)
from ti_render.device_scene import tables
from ti_render.device_scene.geometry.clusters import PLANE_SCALE, ClusterBounds
from ti_render.device_scene.layout import ABSENT, CLUSTER_SIZE
from ti_render.raster.passes import rasterize


@pytest.fixture(autouse=True)
def enable_all_tables(device, monkeypatch):
    if not device.is_cpu:
        pytest.skip("only a CPU has cluster tables")
    monkeypatch.setattr(tables, "MIN_CULLED_TRIANGLES", 0)


def render_without_tables(monkeypatch, scene, *arguments):
    copy = tr.Scene()
    copy.add(scene)
    with monkeypatch.context() as patch:
        patch.setattr(tables, "MIN_CULLED_TRIANGLES", 2**62)
        return render_frame(copy, *arguments)


def test_table_has_each_cluster_box_and_triangle_plane(device, rng):
    corners = rng.normal(size=(3, CLUSTER_SIZE, 3, 3)).astype(np.float32) + np.float32([9, 0, 0])
    corners[1, 5, 2] = corners[1, 5, 1]  # a degenerate triangle
    scene = make_scene(make_triangle_soup(corners))
    scene_tables = tables.get_or_create_scene_tables(device, scene.placement())
    start = scene_tables.shape_rows["clusters"][0]
    assert start != ABSENT
    words = scene_tables.geometry_pool.buffer.read()[start:]
    bounds = ClusterBounds.rows(words[: 3 * ClusterBounds.size])
    planes = words[3 * ClusterBounds.size :][: 3 * CLUSTER_SIZE].view(np.int8).reshape(3, -1, 4)
    low, high = corners.min(axis=(1, 2)), corners.max(axis=(1, 2))
    np.testing.assert_allclose(bounds["box_centre"], (low + high) / 2, atol=1e-6)
    np.testing.assert_allclose(bounds["box_half_size"], (high - low) / 2, atol=1e-4)

    a, b, c = np.moveaxis(corners, 2, 0)
    normals = normalize(np.cross(b - a, c - a) + 1e-20)
    normals[1, 5] = 0
    offsets = (normals * (a - (low + high)[:, None] / 2)).sum(axis=2, keepdims=True)
    offsets /= (high - low).sum(axis=1)[:, None, None] / 2
    expected = np.concatenate([normals, offsets], axis=2) * PLANE_SCALE
    np.testing.assert_allclose(planes, expected, atol=0.51)


@pytest.mark.parametrize("double_sided", [True, False])
@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_culling_keeps_every_visible_triangle(monkeypatch, rng, double_sided, scale):
    """Sheared and mirrored meshes occlude each other, and the camera may be among them."""
    meshes = [
        make_unlit_mesh(geometry, double_sided=double_sided)
        for geometry in (tr.shapes.sphere(1, 160), tr.shapes.torus())
    ]
    for index in range(6):
        scene = tr.Scene()
        for mesh in meshes * 2:
            matrix = np.eye(4)
            matrix[:3] = rng.normal(size=(3, 4)) * scale * 0.6
            scene.add(mesh, matrix=matrix)
        eye = rng.normal(size=3) * scale * (1 + index)
        camera = tr.Camera.perspective(eye, near=0.3 * scale)
        if index % 3 == 2:
            camera = tr.Camera.orthographic(eye, height=5 * scale)
        expected = render_without_tables(monkeypatch, scene, camera, (50, 70), 4)
        actual = render_frame(scene, camera, (50, 70), 4)
        # Snapping can turn a sliver that faces away to the front, and only the table culls that.
        assert (actual.triangle != expected.triangle).sum() <= (0 if double_sided else 2)


def test_bands_cull_no_visible_cluster(monkeypatch):
    scene = make_scene(make_unlit_mesh(tr.shapes.sphere(1, 200)))
    expected = render_frame(scene, size=(90, 100), msaa=4)
    monkeypatch.setattr(rasterize, "BAND_PIXELS", 1)
    assert_frames_equal(render_frame(scene, size=(90, 100), msaa=4), expected)


def test_table_follows_edited_vertices():
    sphere = tr.shapes.sphere(1, 32)
    geometry = tr.Geometry(sphere.positions + np.array([9, 0, 0]), sphere.triangles)
    scene = make_scene(make_unlit_mesh(geometry, double_sided=False))
    camera = tr.Camera.orthographic((0, 0, 5), height=0.1)
    assert not render_frame(scene, camera, (4, 4)).depth.any()
    geometry.positions = sphere.positions * (-1, 1, -1)
    np.testing.assert_allclose(render_frame(scene, camera, (4, 4)).depth, 4, atol=0.02)
