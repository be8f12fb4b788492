"""Accumulated samples give the same image under any batching, interrupt or schedule."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ti_render as tr
from tests.support.scenes import make_phong_scene, make_scene, make_square, make_unlit_mesh
from tests.support.traced import on_software_vulkan, parametrize_tracers, trace_radiance
from ti_render.backend import schedule
from ti_render.backend.taichi_internal import kernel
from ti_render.backend.taichi_internal.launch import CompiledKernel
from ti_render.rendering import accumulation
from ti_render.trace.passes import launch as tracing

pytestmark = pytest.mark.tracer

SIZE = (16, 12)


def render_test_scene(method, scene=None):
    return tr.render(
        scene or make_phong_scene(), size=SIZE, method=method, outputs="radiance"
    ).radiance


@parametrize_tracers
@pytest.mark.parametrize("stop", [0, 5, 9])
def test_result_is_independent_of_batching_and_interrupts(tracer, monkeypatch, stop):
    expected = render_test_scene(tracer(13))
    launches = itertools.count()
    launch = tracing.trace_paths

    def launch_then_interrupt(*arguments):  # Python handles a signal just after a kernel returns
        launch(*arguments)
        if next(launches) == stop:
            raise KeyboardInterrupt

    monkeypatch.setattr(tracing, "PATHS_PER_LAUNCH", 128)
    monkeypatch.setattr(tracing, "GPU_PATHS_PER_LAUNCH", 128)
    monkeypatch.setattr(tracing, "trace_paths", launch_then_interrupt)
    progressive = tr.Renderer(SIZE, tracer(13)).accumulate(make_phong_scene())
    with pytest.raises(KeyboardInterrupt):
        progressive.add(13)
    before = progressive.samples
    progressive.add(1)
    assert progressive.samples == before + 1
    progressive.finish()
    assert_array_equal(progressive.frame("radiance").radiance, expected)


def test_a_time_budget_ends_the_render(monkeypatch):
    progressive = tr.Renderer(SIZE, tr.PathTrace()).accumulate(make_phong_scene())
    progressive.add(1)
    fractions, clock = [], SimpleNamespace(perf_counter=itertools.count(1).__next__)
    monkeypatch.setattr(accumulation, "time", clock)
    progressive.add(10**6, seconds=30, progress=fractions.append)
    assert 1 < progressive.samples < 200
    assert fractions == sorted(fractions)
    assert 0.8 < fractions[-1] <= 1


@parametrize_tracers
def test_motion_blur_gives_linear_ramp(tracer):
    scene = tr.Scene()
    node = scene.add(make_unlit_mesh(make_square(2)))
    actual = trace_radiance(
        scene, tracer(128), motion=lambda t: setattr(node, "position", (2 * t - 3, 0, 0))
    )
    assert_allclose(actual.mean(axis=(0, 2)), (7.5 - np.arange(8)) / 8, atol=0.02)
    assert node.position[0] == -3


def test_a_point_out_of_focus_becomes_its_circle_of_confusion():
    camera = tr.Camera.perspective((0, 0, 2), fov=90, aperture=2, focus=1)
    actual = trace_radiance(
        make_scene(make_unlit_mesh(make_square(0.1))), tr.PathTrace(1024), camera, (24, 24)
    )[..., 0]
    radius = np.hypot(*(np.indices((24, 24)) - 11.5))  # the circle's is 6 pixels
    assert not actual[radius > 7.7].any()
    assert_allclose(actual[radius < 4.3].mean(), 0.04 / np.pi, rtol=0.05)


@pytest.mark.parametrize(
    ("name", "tail_weight"),
    [("box", 0), ("tent", 1 / 8), ("gaussian", 0.1587), ("mitchell", 0.1207)],
)
def test_pixel_filter_step_response(name, tail_weight):
    scene = tr.Scene()
    scene.add(make_unlit_mesh(make_square(5)), position=(-5, 0, 0))
    actual = trace_radiance(scene, tr.PathTrace(1024, filter=name)).mean(axis=(0, 2))
    assert_allclose(actual[3:5], [1 - tail_weight, tail_weight], atol=0.004)


def test_denoising_reduces_error():
    pytest.importorskip("pyoidn")
    scene = make_scene(tr.shapes.torus())
    reference, noisy, denoised = (
        tr.render(scene, size=(48, 48), method=method, outputs="radiance").radiance
        for method in (tr.PathTrace(256), tr.PathTrace(4), tr.PathTrace(4, denoise=True))
    )
    assert np.square(denoised - reference).mean() < np.square(noisy - reference).mean()


def test_edits_never_recompile(device):
    render_test_scene(tr.PathTrace(1))
    before, scene = set(device.get_or_create(kernel.create_variant_cache)), make_phong_scene(1)
    scene.add(make_phong_scene(2), scale=-2)
    scene.cameras[0].aperture = 0.1
    render_test_scene(tr.PathTrace(5, 2, 3, "tent", clamp=4), scene)
    assert set(device.get_or_create(kernel.create_variant_cache)) == before


def test_gpu_schedule_matches_cpu_schedule(device, monkeypatch):
    if not device.is_cpu:
        pytest.skip("only the CPU backend runs every schedule")
    expected = render_test_scene(tr.PathTrace(2))
    monkeypatch.setattr(device, "schedule", schedule.GPU)
    assert (abs(render_test_scene(tr.PathTrace(2)) - expected) > 0.01).mean() < 0.02


@on_software_vulkan
def test_this_backend_agrees_with_the_cpu(backend, run_script, tmp_path):
    if backend == "cpu":
        pytest.skip("needs another --backend")
    source = """
import numpy, ti_render
from tests.trace import test_accumulation as tests
numpy.save("cpu.npy", tests.render_test_scene(ti_render.PathTrace(2)))
"""
    run_script(source, TI_RENDER_BACKEND="cpu")
    assert (
        abs(render_test_scene(tr.PathTrace(2)) - np.load(tmp_path / "cpu.npy")) > 0.01
    ).mean() < 0.02


def test_denoising_smooths_a_shadow_on_a_transparent_background():
    pytest.importorskip("pyoidn")
    scene = make_scene(tr.shapes.sphere(0.5), tr.DirectionalLight((1, -2, 0), size_degrees=40))
    scene.add_ground()
    camera = tr.Camera.perspective((0, 3, 3))
    reference, noisy, denoised = (
        tr.render(scene, camera, size=(64, 64), method=method).color[..., 3] / 255
        for method in (tr.PathTrace(256), tr.PathTrace(2), tr.PathTrace(2, denoise=True))
    )
    is_shadow = (reference > 0.05) & (reference < 0.95)
    before, after = (np.square(each - reference)[is_shadow].mean() for each in (noisy, denoised))
    assert after < before / 2
    assert not denoised[:8].any() and denoised[30, 31] == 1


def test_compile_time_is_excluded_from_time_limit(device, monkeypatch):
    """Taichi generates code in a kernel's first launch; the fake clock charges that 60 seconds."""
    clock, launched, launch = SimpleNamespace(now=0.0), set(), CompiledKernel.launch

    def launch_with_compile_delay(compiled, *arguments):
        clock.now += 60 * (compiled not in launched)
        launched.add(compiled)
        launch(compiled, *arguments)

    for module in (kernel, accumulation):
        monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(CompiledKernel, "launch", launch_with_compile_delay)
    monkeypatch.setattr(device, "compiling_seconds", 0.0)
    monkeypatch.setitem(device._shared, kernel.create_variant_cache, {})
    traced = tr.Renderer(SIZE, tr.PathTrace(8, seconds=1)).accumulate(make_scene(make_square()))
    traced.finish()
    assert traced.samples == 8
