"""With every feature enabled, stages, schedules, bands and backends give the same image."""

import numpy as np
import pytest

import ti_render as tr
from tests.support.scenes import assert_frames_equal, make_feature_scene, render_frame
from ti_render.backend import schedule
from ti_render.device_scene.features import TRANSPARENCY, Features
from ti_render.raster.passes import rasterize, shadows

pytestmark = pytest.mark.vulkan_smoke

SIZE = (72, 48)


def assert_close(frame, other):
    """Rounding can move a sample across an edge, or a filter's tap across a shadow's."""
    same = (frame["instance"] == other["instance"]) & (frame["triangle"] == other["triangle"])
    assert same.mean() > 0.995
    np.testing.assert_allclose(frame["depth"][same], other["depth"][same], rtol=1e-3)
    assert (abs(frame["color"].astype(int) - other["color"]).max(axis=-1) > 2).mean() < 0.01


@pytest.fixture(scope="module")
def baseline():
    frame = render_frame(make_feature_scene(), size=SIZE, msaa=4)
    assert set(frame.label.flat) == {-1, *range(1, 9), 20, 21, 22}
    return frame


@pytest.mark.parametrize(
    "options", [{}, {"msaa": 1, "ssaa": 2, "wireframe": 0}, {"ambient_occlusion": True}], ids=str
)
def test_pipeline_matches_renderer(options, is_software_vulkan):
    if is_software_vulkan and "ambient_occlusion" in options:
        pytest.skip("dozens of maps with layers take software Vulkan minutes")
    scene, pipeline = make_feature_scene(), tr.Pipeline(SIZE, tr.Raster(**options))
    hits = pipeline.rasterize(pipeline.clip(pipeline.transform(scene)))
    frame = pipeline.tonemap(pipeline.shade(hits), "neutral")
    renderer = tr.Renderer(SIZE, pipeline.method, "neutral")
    assert_frames_equal(frame, renderer.render(scene, outputs=frame.outputs))
    if pipeline.method.ssaa == 1:
        assert_frames_equal(hits, render_frame(scene, size=SIZE))


def test_bands_leave_no_seams(baseline, monkeypatch):
    monkeypatch.setattr(rasterize, "BAND_PIXELS", 1)
    assert_frames_equal(render_frame(make_feature_scene(), size=SIZE, msaa=4), baseline)


def test_gpu_schedule_gives_the_same_image(baseline, device, monkeypatch):
    if not device.is_cpu:
        pytest.skip("only the CPU backend runs every schedule")
    monkeypatch.setattr(device, "schedule", schedule.GPU)
    assert_close(render_frame(make_feature_scene(), size=SIZE, msaa=4), baseline)


def test_this_backend_agrees_with_the_cpu(baseline, backend, run_script, tmp_path):
    if backend == "cpu":
        pytest.skip("needs another --backend")
    source = f"""
import numpy, ti_render.raster.passes.shadows
from tests.support import scenes
ti_render.raster.passes.shadows.MAX_MAP_SIZE = {shadows.MAX_MAP_SIZE}
frame = scenes.render_frame(scenes.make_feature_scene(), size={SIZE}, msaa=4)
numpy.savez("cpu.npz", **{{name: frame[name] for name in frame.outputs}})
"""
    run_script(source, TI_RENDER_BACKEND="cpu")
    with np.load(tmp_path / "cpu.npz") as on_cpu:
        assert_close(baseline, on_cpu)


@pytest.mark.parametrize("name", ["shapes", "lights", "materials", "cornell"])
def test_general_kernel_matches_specialised_kernels_exactly(name, device, monkeypatch):
    if not device.is_cpu:
        pytest.skip("a GPU rounds differently in each variant")
    scene = getattr(tr.gallery, name)()
    specialised = render_frame(scene, size=SIZE, msaa=4)
    general = Features(TRANSPARENCY, has_non_mesh_primitives=True)
    monkeypatch.setattr(Features, "require", lambda *_: general)
    assert_frames_equal(render_frame(scene, size=SIZE, msaa=4), specialised)
