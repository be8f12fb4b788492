"""Rays find the same surfaces as rasterizing does, for the meshes that they take over."""

import numpy as np
import pytest

import ti_render as tr
from tests.support.emulated_cuda import emulate_cuda
from tests.support.scenes import (
    ALL_OUTPUTS,
    assert_frames_close,
    assert_frames_equal,
    make_diffuse_mesh,
    make_directional_light,
    make_scene,
)
from ti_render.device_scene import tables
from ti_render.raster.passes import dense_meshes, rasterize

SIZE = (45, 38)
CAMERAS = [
    tr.Camera.perspective((0, 1, 4)),
    tr.Camera.perspective((1, 0, 3), near=2.6, far=3.6),
    tr.Camera.orthographic((2, 1, 3), height=3),
]


@pytest.fixture(autouse=True)
def _lower_min_density(monkeypatch):
    """The tori below are then cast, and the floor is rasterized."""
    monkeypatch.setattr(dense_meshes, "MIN_TRIANGLES_PER_SAMPLE", 0.02)
    monkeypatch.setattr(tables, "MIN_CULLED_TRIANGLES", 0)


def make_tori():
    scene = make_scene(make_directional_light((1, -2, -1)), ambient=0.1)
    scene.add(make_diffuse_mesh(tr.shapes.plane(5)), position=(0, -0.3, 0))
    torus = make_diffuse_mesh(tr.shapes.torus(0.6, 0.25, 16, 9), 0.5, double_sided=False)
    rotation = tr.rotation((1, 0, 1), 50)
    return scene, [
        scene.add(torus, position=(x / 2, 0, 0), rotation=rotation, scale=(x, 1, 1))
        for x in (-1, 1)
    ]


def render_tori(camera, visibility, msaa=4):
    method = tr.Raster(msaa, visibility=visibility)
    return tr.render(make_tori()[0], camera, size=SIZE, method=method, outputs=ALL_OUTPUTS)


@pytest.mark.vulkan_smoke
@pytest.mark.parametrize("camera", CAMERAS)
def test_rays_match_rasterizing(camera):
    assert_frames_close(render_tori(camera, "hybrid"), render_tori(camera, "raster"), 0.01)


def test_cast_meshes_are_not_also_rasterized(monkeypatch):
    monkeypatch.setattr(dense_meshes, "cast_dense_meshes", lambda *_: None)
    assert {*render_tori(CAMERAS[0], "hybrid").instance.flat} == {-1, 1}


def test_bands_match_a_single_pass(monkeypatch):
    expected = render_tori(CAMERAS[0], "hybrid")
    monkeypatch.setattr(rasterize, "BAND_PIXELS", 1)
    assert_frames_equal(render_tori(CAMERAS[0], "hybrid"), expected)


def test_gpu_schedule_matches_rasterizing(backend):
    if backend != "cpu":
        pytest.skip("CUDA is emulated on the CPU backend")
    expected = render_tori(CAMERAS[0], "raster")
    with emulate_cuda():
        assert_frames_close(render_tori(CAMERAS[0], "hybrid"), expected, 0.01)


@pytest.mark.parametrize("is_posed", [False, True])
def test_views_equal_single_renders(rng, is_posed):
    (scene, (node, _)), renderer = make_tori(), tr.Renderer(SIZE, tr.Raster(visibility="hybrid"))
    scene.add(tr.PointLight((1, 3, 2)))
    renderer.method.shadows = "rays"
    matrices = np.array([tr.transform(rng.normal(0, 0.3, 3)) for _ in CAMERAS])
    views = renderer.render_views(
        scene, CAMERAS, ALL_OUTPUTS, poses={node: matrices} if is_posed else None
    )
    for view, camera, matrix in zip(views.views, CAMERAS, matrices, strict=True):
        node.matrix = matrix if is_posed else node.matrix
        assert_frames_equal(view, renderer.render(scene, camera, ALL_OUTPUTS))
