"""The image does not depend on the schedule, the band size, or which buffer overflows."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ti_render as tr
from tests.support.emulated_cuda import emulate_cuda
from tests.support.scenes import (
    assert_frames_close,
    assert_frames_equal,
    make_front_camera,
    make_phong_scene,
    make_scene,
    make_square,
    make_unlit_mesh,
    render_frame,
)
from ti_render.backend import pool, schedule
from ti_render.backend.taichi_internal import kernel
from ti_render.device_scene import tables
from ti_render.device_scene.geometry import geometries
from ti_render.device_scene.images import textures
from ti_render.raster import workspace
from ti_render.raster.passes import rasterize, visibility

SIZE = (130, 100)


def render_with_pipeline(scene, size, msaa=4, ssaa=1):
    pipeline = tr.Pipeline(size, tr.Raster(msaa, ssaa))
    hits = pipeline.rasterize(pipeline.clip(pipeline.transform(scene)))
    return hits, pipeline.tonemap(pipeline.shade(hits))


def render_test_frames():
    scene = make_phong_scene()
    return [
        render_frame(scene, size=SIZE, msaa=4),
        render_frame(scene, size=(40, 70), msaa=2, ssaa=3),
        tr.render(scene, size=SIZE),
        *render_with_pipeline(scene, SIZE),
    ]


@pytest.fixture(scope="module")
def baseline():
    return render_test_frames()


@pytest.fixture
def assert_baseline_renders(baseline):
    def assert_baseline_renders():
        for frame, expected in zip(render_test_frames(), baseline, strict=True):
            assert_frames_equal(frame, expected)

    return assert_baseline_renders


@pytest.fixture
def fresh_device(device, monkeypatch):
    """The device with a new workspace and pools, which the test's patched limits then size."""
    dropped = (
        workspace.Workspace,
        geometries.GeometryPool,
        textures.TexelPool,
        tables._create_table_cache,
    )
    for factory in (kernel.create_variant_cache, kernel.KernelLoader):
        device.get_or_create(factory)
    retained = {
        factory: instance for factory, instance in device._shared.items() if factory not in dropped
    }
    monkeypatch.setattr(device, "_shared", retained)
    return device


@pytest.fixture
def cpu_queue(device):
    if not device.is_cpu:
        pytest.skip("opaque primitives never overflow a GPU's queue")


@pytest.fixture
def bands(monkeypatch):
    """The (top, bottom) of every band that is attempted."""
    attempted, lend_buffers = [], workspace.Workspace._lend_buffers

    def record_band(self, band, *arguments):
        attempted.append((band.top, band.bottom))
        return lend_buffers(self, band, *arguments)

    monkeypatch.setattr(workspace.Workspace, "_lend_buffers", record_band)
    return attempted


@pytest.mark.parametrize("msaa", [1, 8])
def test_both_zbuffer_forms_give_equal_results(device, monkeypatch, msaa):
    if device.backend == "metal":
        pytest.skip("Metal has no 64-bit atomics")
    scene = make_phong_scene()
    scene.add(make_phong_scene())  # so that every sample is a tie
    expected = render_frame(scene, size=SIZE, msaa=msaa)
    other = device.schedule._replace(has_64_bit_atomics=not device.schedule.has_64_bit_atomics)
    monkeypatch.setattr(device, "schedule", other)
    assert_frames_equal(render_frame(scene, size=SIZE, msaa=msaa), expected)


@pytest.fixture(params=["GPU", "CUDA"])
def gpu_schedule(request, device, monkeypatch):
    if not device.is_cpu:
        pytest.skip("only the CPU backend runs every schedule")
    with emulate_cuda() as gpu_device:
        if request.param == "GPU":
            monkeypatch.setattr(gpu_device, "schedule", schedule.GPU)
        yield


def test_gpu_schedules_give_the_same_image(baseline, gpu_schedule):
    actual = render_frame(make_phong_scene(), size=SIZE, msaa=4)
    assert_frames_close(actual, baseline[0], max_mismatch_fraction=0)


def test_gpu_schedules_give_coplanar_ties_to_the_first_surface(gpu_schedule, rng):
    for _ in range(4):
        scene = tr.Scene()
        group = scene.add(rotation=tr.rotation(rng.normal(size=3), 30))
        for label, half_size in enumerate((4, 5, 7)):
            scene.add(make_unlit_mesh(make_square(half_size)), parent=group, label=label)
        camera = tr.Camera.perspective((0.2, 0.1, 2))
        assert (render_frame(scene, camera, (40, 40)).label == 0).all()


@pytest.mark.usefixtures("cpu_queue")
def test_a_full_queue_grows(assert_baseline_renders, fresh_device, monkeypatch, bands):
    monkeypatch.setattr(workspace, "INITIAL_QUEUE_CAPACITY", 1)
    assert_baseline_renders()
    assert bands[0] == bands[1] == (0, SIZE[1])


@pytest.mark.usefixtures("cpu_queue")
def test_band_over_its_entry_budget_is_halved(
    assert_baseline_renders, fresh_device, monkeypatch, bands
):
    monkeypatch.setattr(workspace, "INITIAL_QUEUE_CAPACITY", 1)
    monkeypatch.setattr(workspace, "BAND_ENTRIES", 8)
    assert_baseline_renders()
    assert bands[:3] == [(0, 100), (0, 64), (0, 32)]


@pytest.mark.usefixtures("cpu_queue")
def test_queue_size_limit_raises_and_later_frames_are_correct(
    assert_baseline_renders, fresh_device, monkeypatch
):
    monkeypatch.setattr(workspace, "INITIAL_QUEUE_CAPACITY", 1)
    with monkeypatch.context() as patch:
        patch.setattr(workspace, "_MAX_QUEUE_WORDS", 100)
        with pytest.raises(tr.Error, match="too many"):
            render_frame(make_phong_scene(1), size=SIZE)
    assert_baseline_renders()


@pytest.mark.parametrize("limit", ["BAND_PIXELS", "BAND_SAMPLES"])
def test_large_image_is_drawn_in_bands(assert_baseline_renders, monkeypatch, bands, limit):
    monkeypatch.setattr(rasterize, limit, 1)
    assert_baseline_renders()
    assert bands[:4] == [(0, 32), (32, 64), (64, 96), (96, 100)]


def test_many_triangles_take_several_launches(assert_baseline_renders, device, monkeypatch):
    launch_size, ranges, draw = (
        1001 // device.schedule.triangle_batch_size,
        [],
        visibility.draw_triangles,
    )
    monkeypatch.setattr(rasterize, "TASKS_PER_LAUNCH", launch_size)
    monkeypatch.setattr(rasterize, "compile_concurrently", lambda *_: None)
    monkeypatch.setattr(
        visibility,
        "draw_triangles",
        lambda *arguments: ranges.append(arguments[-1]) or draw(*arguments),
    )
    assert_baseline_renders()
    assert [tasks[:2] for tasks in ranges[:2]] == [(0, launch_size), (launch_size, launch_size)]


def test_interrupted_frame_does_not_corrupt_the_next(assert_baseline_renders, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(rasterize, "_shade_and_resolve", interrupt)
        render_frame(make_phong_scene(1), size=SIZE, msaa=4)
    assert_baseline_renders()


def test_cached_scene_survives_pool_resets(baseline, fresh_device, monkeypatch, rng):
    monkeypatch.setattr(pool, "_MIN_WORDS", 1)
    scene = make_phong_scene()
    assert_frames_equal(render_frame(scene, size=SIZE, msaa=4), baseline[0])
    for factory in (geometries.GeometryPool, textures.TexelPool):
        epoch = fresh_device.get_or_create(factory).epoch
        for _ in range(100):
            temporary_mesh = make_unlit_mesh(tr.shapes.sphere(), texture=rng.random((30, 30)))
            tr.render(make_scene(temporary_mesh), size=(8, 8))
            if fresh_device.get_or_create(factory).epoch > epoch:
                break
        assert fresh_device.get_or_create(factory).epoch > epoch
        assert_frames_equal(render_frame(scene, size=SIZE, msaa=4), baseline[0])


def test_nearest_of_thousands_of_overlapping_quads_wins(rng):
    scene = tr.Scene()
    mesh = make_unlit_mesh(make_square())
    heights = rng.permutation(3000) / 1000
    for z in heights:
        scene.add(mesh, position=(0, 0, z))
    assert (
        render_frame(scene, make_front_camera(), (16, 16), msaa=4).instance == heights.argmax()
    ).all()


def test_every_pixel_may_have_its_own_material(rng):
    colors, scene, square = rng.random((24, 24, 3)), tr.Scene(), make_square(0.5)
    for row, column in np.ndindex(24, 24):
        scene.add(
            make_unlit_mesh(square, colors[row, column]), position=(column - 11.5, 11.5 - row, 0)
        )
    frame = render_frame(scene, make_front_camera(24), (24, 24), msaa=8)
    np.testing.assert_allclose(frame.radiance, colors, atol=1e-6)


def test_concurrent_renders_match_serial_ones():
    def render_seed(seed):
        return render_frame(make_phong_scene(seed), size=(40 + seed, 40), msaa=4)

    expected = [render_seed(seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as threads:
        for frame, serial_frame in zip(threads.map(render_seed, range(4)), expected, strict=True):
            assert_frames_equal(frame, serial_frame)


def test_edits_never_recompile(device, rng):
    for scene in (make_phong_scene(), tr.Scene()):
        render_frame(scene, size=(32, 32), msaa=4)
    before = set(device.get_or_create(kernel.create_variant_cache))
    scene = tr.Scene()
    for index, msaa in enumerate((1, 2, 4, 8)):
        pixels = rng.random((3 + index, 5 * index + 1, 3))
        scene.add(make_unlit_mesh(tr.shapes.cone(segments=5 + index), texture=pixels))
        scene.add(tr.SpotLight((index, 2, 0), shadows=False))
        scene.add(make_phong_scene(index))
        scene.background = None if index % 2 else 0.5
        camera = make_front_camera() if index % 2 else None
        render_frame(scene, camera, (20 + 17 * index, 9), msaa, ssaa=index + 1, exposure=index)
        tr.render(scene, camera, size=(9, 20 + index), method=tr.Raster(msaa))
    render_frame(tr.Scene(), size=(5, 5))
    assert set(device.get_or_create(kernel.create_variant_cache)) == before
