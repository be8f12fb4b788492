"""Progressive rendering, dynamic resolution, settings and compositing in the viewer."""

import numpy as np
import pytest
import taichi as ti
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import ti_render as tr
from tests.support.viewer_harness import (
    LARGE_WINDOW_SIZE,
    SMALL_WINDOW_SIZE,
    make_harness,
    make_two_shape_scene,
)
from ti_render.apps.viewer import progressive_image
from ti_render.apps.viewer.dynamic_resolution import DynamicResolution
from ti_render.apps.viewer.windows import compositor
from ti_render.apps.viewer.windows.interface import Surface
from ti_render.backend.taichi_internal import kernel
from ti_render.backend.taichi_internal.loader import KernelLoader
from ti_render.device_scene.tables import SceneTables

__all__ = ["make_harness"]


def render_reference(harness, scene=None, **options):
    return tr.render(
        scene or harness.viewer.scene, harness.viewer.camera, size=SMALL_WINDOW_SIZE, **options
    ).color


@pytest.fixture
def simulate_slow_render(monkeypatch):
    """Make a full-resolution frame take one second on a harness's fake clock."""

    def simulate_slow_render(harness):
        render = progressive_image._render_arrays

        def delayed_render(inputs, scene, scale):
            harness.clock.sleep(scale**2)
            return render(inputs, scene, scale)

        monkeypatch.setattr(progressive_image, "_render_arrays", delayed_render)
        return harness

    return simulate_slow_render


def test_idle_viewer_launches_no_kernels_and_polls_at_10_hz(make_harness):
    harness = make_harness(size=LARGE_WINDOW_SIZE)
    harness.run_iterations(80)
    with kernel.profile_kernels() as launched:
        tick = harness.run_iterations(5)
    assert not launched
    assert_allclose(tick.dt, 0.1)


def test_live_scene_is_rendered_every_tick(make_harness, monkeypatch):
    monkeypatch.setattr(tr.Scene, "is_live", True, raising=False)
    harness = make_harness()
    frames = [(harness.run_iterations(), harness.viewer.frame)[1] for _ in range(4)]
    assert len(set(frames)) == 4


@pytest.mark.parametrize(("frame_rate", "shrinks"), [(30, True), (None, False)])
def test_resolution_drops_in_motion_and_recovers_when_static(
    make_harness, simulate_slow_render, frame_rate, shrinks
):
    harness = simulate_slow_render(make_harness(frame_rate=frame_rate))
    harness.run_iterations()
    harness.drag((10, 10), (20, 10))
    assert (harness.viewer.frame.size[0] < SMALL_WINDOW_SIZE[0]) == shrinks
    assert np.abs(harness.window.pixels - render_reference(harness)[..., :3].astype(int)).mean() < 6
    assert_array_equal(harness.run_until_converged().color, render_reference(harness))


def test_upload_time_is_not_counted_as_per_pixel_cost(make_harness, monkeypatch):
    harness, upload, render = (
        make_harness(),
        SceneTables._pack_shapes,
        progressive_image._render_arrays,
    )
    monkeypatch.setattr(
        SceneTables, "_pack_shapes", lambda tables: harness.clock.sleep(10) or upload(tables)
    )
    monkeypatch.setattr(
        progressive_image, "_render_arrays", lambda *args: harness.clock.sleep(0.8) or render(*args)
    )
    harness.run_iterations()
    for step in range(20):
        harness.viewer.camera.eye = (0.01 * step, 0, 5)
        harness.run_iterations()
    assert harness.viewer.frame.size == SMALL_WINDOW_SIZE  # a lower resolution would be no faster


@pytest.mark.parametrize(
    ("fixed", "per_area", "low", "high"),
    [(0.001, 0.01, 1, 1), (0.005, 0.1, 0.45, 0.6), (0, 9, 0.25, 0.25), (0.2, 0.02, 1, 1)],
)
def test_render_scale_converges(fixed, per_area, low, high):
    resolution, scales = DynamicResolution(0.25), []
    for _ in range(40):
        scales.append(resolution.choose_scale(1 / 30))
        resolution.record(scales[-1], fixed + per_area * scales[-1] ** 2)
    assert len(set(scales[20:])) == 1
    assert low <= scales[-1] <= high


def test_time_sliced_tracing_converges_to_offline_image(make_harness, monkeypatch):
    monkeypatch.setattr(progressive_image, "_TIME_SLICE_SECONDS", -1)
    method = tr.PathTrace(6)
    harness, counts = make_harness(method=method), set()
    harness.window.on_poll = lambda: counts.add(harness.state.image.samples)
    assert_array_equal(
        harness.run_until_converged().color, render_reference(harness, method=method)
    )
    assert counts == set(range(7))

    harness.run_until_converged()
    counts.clear()
    harness.press_keys("u")
    harness.click((44, 24))
    assert counts == {6}  # neither exposure nor picking resets the accumulation
    assert_array_equal(
        harness.viewer.frame.color, render_reference(harness, method=method, exposure=0.5)
    )
    harness.press_keys("left")
    assert harness.state.image.samples == 0


def test_cycling_methods_preserves_their_options(make_harness):
    harness, method_types = make_harness(), []
    harness.viewer.renderer = tr.Renderer(SMALL_WINDOW_SIZE, custom_method := tr.Whitted(2))
    harness.run_iterations()
    for _ in range(3):
        harness.press_keys("m")
        method_types.append(type(harness.viewer.renderer.method))
    assert method_types == [tr.PathTrace, tr.Raster, tr.Whitted]
    assert harness.viewer.renderer.method is custom_method
    harness.press_keys("g")
    assert harness.viewer.renderer.method.wireframe is not None


def test_view_key_cycles_through_aovs(make_harness):
    harness = make_harness()
    harness.run_iterations()
    harness.press_keys("v")
    depth = harness.viewer.frame
    assert_array_equal(depth.color[..., 3] > 0, depth.depth > 0)
    assert depth.color[24, 20, :3].sum() > depth.color[16, 20, :3].sum()  # nearer is lighter
    harness.press_keys("v")
    assert_array_equal(
        harness.viewer.frame.color, render_reference(harness, method=tr.Raster(show="normals"))
    )
    harness.press_keys("v")
    assert len(np.unique(harness.viewer.frame.color.reshape(-1, 4), axis=0)) == 3
    harness.press_keys("v")
    assert_array_equal(
        harness.viewer.frame.color, render_reference(harness, method=tr.Raster(show="mip_levels"))
    )
    harness.press_keys("v")
    assert_array_equal(harness.viewer.frame.color, render_reference(harness))


def test_overrides_match_equivalent_scene_and_track_edits(make_harness):
    harness, expected = make_harness(), make_two_shape_scene()
    harness.run_iterations()
    harness.press_keys("shift+b", *"yyyyyy")
    for scene in (harness.viewer.scene, expected):
        scene.nodes[0].thing.material.color = "#40c040"
        scene.nodes[1].position = (1, 0.5, 0)
        scene.add(tr.shapes.cone(), position=(0, -1, 0))
    for node in expected.nodes:
        if isinstance(node.thing, tr.Mesh):
            node.thing.material.shading = "flat"
        else:
            node.rotation = tr.rotation((0, 1, 0), 90)
    assert_allclose(
        harness.run_until_converged().color, render_reference(harness, expected), atol=1
    )


def test_settings_leave_scene_unmodified_and_reset_restores_them(make_harness):
    scene = make_two_shape_scene()
    scene.add(tr.Mesh(tr.shapes.torus(0.4, 0.2), tr.PBRMaterial(0.5)), position=(0, 1.2, 0))
    scene.environment = scene.background = tr.Environment(np.linspace(0, 0.5, 32).reshape(4, 8))
    harness = make_harness(scene)
    before, images = render_reference(harness), set()
    harness.run_iterations()
    for key in "bbbylllgout":
        harness.press_keys(key)
        images.add(harness.run_until_converged().color.tobytes())
        assert_array_equal(render_reference(harness), before)
    assert len(images) == 11
    harness.press_keys("backspace")
    assert_array_equal(harness.run_until_converged().color, before)


def test_settings_panel_handles_clicks(make_harness):
    harness = make_harness(size=LARGE_WINDOW_SIZE)
    harness.run_iterations()
    harness.click(harness.get_hit_regions("buttons")[0][:2])
    harness.click(harness.get_hit_regions("settings")[4][:2])
    assert harness.viewer.view == "depth"
    harness.click(harness.get_hit_regions("settings")[12][:2])
    assert harness.viewer.renderer.method.wireframe is not None
    harness.press_keys("i")
    assert "finish tiles" in harness.get_panel_text("timings")
    assert harness.viewer.picked is None


@pytest.mark.parametrize("error", [tr.Error("out of memory"), RuntimeError("out of memory")])
def test_failed_setting_change_is_rolled_back(make_harness, monkeypatch, error):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(tr.Renderer, "accumulate", fail)
    harness = make_harness()
    harness.run_iterations()
    harness.press_keys("m")
    assert "out of memory" in harness.state.notification.text
    assert_array_equal(harness.run_until_converged().color, render_reference(harness))
    harness.viewer.renderer.method = tr.Whitted()  # an error in the user's own settings propagates
    with pytest.raises(type(error)):
        harness.run_iterations()


def test_notification_is_shown_before_kernel_compiles(make_harness, device, monkeypatch):
    harness, order = make_harness(size=LARGE_WINDOW_SIZE), []
    harness.run_iterations()
    compiled = device.get_or_create(kernel.create_variant_cache)
    for key in [key for key in compiled if key[0].name == "draw_triangles"]:
        monkeypatch.delitem(compiled, key)
    load = KernelLoader.load_or_compile
    monkeypatch.setattr(
        KernelLoader, "load_or_compile", lambda *args: (order.append("compile"), load(*args))[1]
    )
    harness.window.on_show = lambda: order.append(harness.get_panel_text("notification"))
    harness.viewer.scene.ambient = 0.2
    harness.run_iterations()
    assert "Compiling" in order[0] and order[1] == "compile"
    assert device.before_compiling is None


def test_screenshots_are_full_resolution_and_uniquely_named(
    make_harness, simulate_slow_render, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    harness = simulate_slow_render(make_harness(overlay=True))
    harness.run_iterations()
    harness.drag((10, 10), (20, 10))
    harness.press_keys("p", "p")
    for name in ("screenshot-001.png", "screenshot-002.png"):
        assert_array_equal(Image.open(name), render_reference(harness))
    with pytest.raises(tr.Error, match="does not exist"):
        harness.viewer.screenshot("missing/a.png")


def test_image_size_follows_window_resize(make_harness):
    harness = make_harness()
    harness.run_iterations()
    harness.window.resize((90, 30))
    assert harness.run_until_converged().size == (90, 30)


@pytest.mark.parametrize("layout", [{}, {"is_bgr": True}, {"is_column_major": True}])
@pytest.mark.parametrize("size", [(50, 30), (19, 11)])
def test_compositing_matches_pillow(rng, layout, size):
    color = rng.integers(0, 256, (*size[::-1], 4), np.uint8) | np.uint8([0, 0, 0, 255])
    sprite_pixels = rng.integers(0, 256, (12, 20, 4), np.uint8)
    sprites = [
        compositor.Sprite(sprite_pixels, *position)
        for position in [(-5, -3), (8, 4), (41, 25), (60, 0), (0, -40)]
    ]
    surface = Surface(np.zeros(1500, np.int32), (50, 30), **layout)
    compositor.composite_window(surface, color, sprites)

    expected = Image.fromarray(color[..., :3]).resize((50, 30), Image.Resampling.BILINEAR)
    for pixels, left, top in sprites:
        expected.paste(Image.fromarray(pixels), (left, top), Image.fromarray(pixels))
    actual = surface.words.view(np.uint8)
    actual = (
        np.rot90(actual.reshape(50, 30, 4))
        if surface.is_column_major
        else actual.reshape(30, 50, 4)
    )
    assert_allclose(actual[..., 2::-1] if surface.is_bgr else actual[..., :3], expected, atol=4)


@tr.surface_shader
def tinted(surface, tint="#ff0000"):
    surface.color *= tint


@pytest.mark.parametrize("keys", ["b", "l", "f", "blf"])
def test_fields_and_shaders_update_under_overrides(make_harness, keys):
    box, shader = tr.shapes.box(), tinted()
    field = ti.Vector.field(3, ti.f32, len(box.positions))
    field.from_numpy(box.positions.astype(np.float32))
    scene = tr.Scene(ambient=0.5)
    scene.add(tr.Mesh(tr.Geometry(field, box.triangles), tr.PBRMaterial(shader=shader)))
    harness = make_harness(scene, frame_rate=None)
    harness.press_keys(*keys)
    assert harness.viewer.frame.color[24, 32, :3].argmax() == 0
    shader.tint = "#00ff00"
    harness.run_iterations(2)
    assert harness.viewer.frame.color[24, 32, :3].argmax() == 1
    field.from_numpy(field.to_numpy() + np.float32([30, 0, 0]))
    harness.run_iterations(2)
    assert not harness.viewer.frame.color.any()
    harness.press_keys("f")
    assert harness.viewer.frame.color[24, 32, :3].argmax() == 1


def test_light_tracing_accumulates_and_appears_in_status(make_harness):
    harness = make_harness(size=(480, 120), method=tr.LightTrace(2, bounces=1))
    harness.run_until_converged()
    assert "Light tracing" in harness.get_panel_text(
        "status"
    ) and "2 of 2" in harness.get_panel_text("status")
    harness.press_keys("m", "shift+m")
    assert isinstance(harness.viewer.renderer.method, tr.LightTrace)


@pytest.mark.parametrize("scale", [1, 0.5])
def test_points_and_lines_cover_the_same_fraction_at_reduced_resolution(scale):
    scene = tr.Scene()
    scene.add(tr.Points([(0, 0.5, 0)], size=8))
    scene.add(tr.Lines([(-2, -0.5, 0), (2, -0.5, 0)], width=4))
    camera, size = tr.Camera.orthographic((0, 0, 5), height=2), (32, 32)
    inputs = progressive_image.RenderInputs(scene, camera, tr.Renderer(), size, "depth", None)
    depth = progressive_image._render_arrays(inputs, scene, scale)["depth"]
    assert (depth > 0).mean() == (8 * 8 + 4 * 32) / 32**2
