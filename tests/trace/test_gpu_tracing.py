"""CUDA's tracing schedule, emulated: the single-ray traversal, persistent threads and transfers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ti_render as tr
from tests.support.emulated_cuda import emulate_cuda
from tests.support.scenes import make_phong_scene, make_scene, make_triangle_soup
from ti_render.backend.buffers import Buffer
from ti_render.trace.passes import launch

pytestmark = pytest.mark.tracer

SIZE = (32, 24)


@pytest.fixture(autouse=True)
def skip_on_gpu(device):
    if not device.is_cpu:
        pytest.skip("CUDA is emulated on the CPU backend only")


def test_single_rays_find_the_same_hits_as_packets(rng, bvh_layout):
    soup = make_triangle_soup(rng.normal(size=(700, 1, 3)) + 0.2 * rng.normal(size=(700, 3, 3)))
    scene, rays = make_scene(soup), rng.normal(size=(2, 3000, 3))
    for _ in range(12):
        scene.add(
            soup, position=2 * rng.normal(size=3), rotation=tr.rotation(rng.normal(size=3), 70)
        )
    expected = tr.cast_rays(scene, *rays, far=2)
    with emulate_cuda():
        actual, is_occluded = tr.cast_rays(scene, *rays, far=2), tr.occluded(scene, *rays, far=2)
    assert 0.2 < expected.mask.mean() < 0.99
    assert_array_equal(actual.instance, expected.instance)
    assert_array_equal(actual.triangle, expected.triangle)
    assert_allclose(actual.distance, expected.distance, atol=1e-4)
    assert_array_equal(is_occluded, expected.mask)


def test_persistent_threads_give_the_cpus_image_in_one_launch(monkeypatch):
    renderer, scene = tr.Renderer(SIZE, tr.PathTrace(32, adaptive=False)), make_phong_scene()
    expected, launches = renderer.render(scene, outputs="radiance").radiance, []
    trace_paths = launch.trace_paths
    monkeypatch.setattr(
        launch, "trace_paths", lambda *arguments: launches.append(trace_paths(*arguments))
    )
    with emulate_cuda():
        actual = renderer.render(scene, outputs="radiance").radiance
        assert len(launches) == 1
        batched = renderer.render(scene, outputs="radiance", progress=lambda _: None).radiance
    assert len(launches) > 4
    assert_array_equal(batched, actual)
    assert np.isclose(actual, expected, atol=1e-4).mean() > 0.99


@pytest.mark.parametrize("method", [tr.Raster(), tr.PathTrace(4)], ids=repr)
def test_an_unchanged_scene_transfers_only_its_camera_and_outputs(method, monkeypatch):
    renderer, scene = tr.Renderer((128, 128), method), make_phong_scene()
    names = ("normal", "position") if isinstance(method, tr.Raster) else ("radiance",)
    with emulate_cuda() as device:
        renderer.render(scene, tr.Camera.perspective((1, 2, 4)), names)
        device.cuda.call_counts.clear()
        monkeypatch.setattr(Buffer, "write", lambda *_: pytest.fail("a table was uploaded again"))
        frame = renderer.render(scene, tr.Camera.perspective((2, 2, 4)), names)
    output_bytes = sum(frame[name].nbytes for name in names)
    assert output_bytes <= device.cuda.call_counts["copied_bytes"] < output_bytes + 8192
    if not isinstance(method, tr.Raster):
        assert device.cuda.call_counts["synchronize"] == 1
