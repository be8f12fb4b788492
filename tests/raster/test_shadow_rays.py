"""Traced shadows under `Raster` fall where geometry says, and match those of `Whitted`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ti_render as tr
from tests.support.emulated_cuda import emulate_cuda
from tests.support.scenes import (
    compute_pixel_centers,
    make_diffuse_mesh,
    make_front_camera,
    make_scene,
    make_square,
    render_radiance,
)
from ti_render.device_scene.frame_setup import FrameSetup
from ti_render.raster.passes.frame import set_up_shading
from ti_render.raster.ray_choice import should_trace_shadows

SIZE = (32, 32)
X, Y, _ = compute_pixel_centers(SIZE).transpose(2, 0, 1)


def render_wall(light, caster=None, **transform):
    """The wall z = 0. The caster, at z = 6, is behind the camera."""
    scene = make_scene(make_diffuse_mesh(make_square(9)), light)
    if caster is not None:
        scene.add(caster, **{"position": (0, 0, 6), **transform})
    return render_radiance(scene, SIZE, shadows="rays")[..., 0]


@pytest.mark.vulkan_smoke
@pytest.mark.parametrize("scale", [(1, 0.5, 1), (-1, 0.5, 3), (1, 0.5, 0)])
def test_directional_shadow_is_the_casters_outline(scale):
    actual = render_wall(tr.DirectionalLight(), tr.shapes.box(), scale=scale, position=(0, 0, 8))
    assert_allclose(actual, (abs(X) > 0.5) | (abs(Y) > 0.25), atol=1e-6)


def test_gpu_schedule_traces_the_same_shadow(backend):
    if backend != "cpu":
        pytest.skip("CUDA is emulated on the CPU backend")
    with emulate_cuda():
        actual = render_wall(tr.DirectionalLight(), make_square(0.5))
    assert_allclose(actual, np.maximum(abs(X), abs(Y)) > 0.5, atol=1e-6)


@pytest.mark.parametrize(("light_z", "half_size"), [(12, 0.5), (5.5, 0)])
def test_point_light_is_blocked_only_by_casters_before_it(light_z, half_size):
    light = tr.PointLight((0, 0, light_z), intensity=100)
    visibility = render_wall(light, make_square(0.25)) / render_wall(light)
    assert_allclose(visibility, np.maximum(abs(X), abs(Y)) > half_size, atol=1e-6)


def test_penumbra_is_the_visible_fraction_of_the_lights_disk():
    light = tr.DirectionalLight(size_degrees=np.degrees(2 * np.arctan(0.5 / 6)))
    actual = render_wall(light, make_square(4), position=(-4, 0, 6)).mean(axis=0)
    t = (X[0] / 0.5).clip(-1, 1)
    assert_allclose(actual, 0.5 + (np.arcsin(t) + t * np.sqrt(1 - t * t)) / np.pi, atol=0.04)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e4])
def test_tilted_plane_does_not_shadow_itself(rng, scale):
    light, scene = tr.DirectionalLight((1, -0.3, -1)), tr.Scene()
    scene.add(light)
    rotation = tr.rotation(rng.normal(size=3), 20)
    scene.add(make_diffuse_mesh(make_square(1e3 * scale)), rotation=rotation)
    camera = tr.Camera.perspective(np.multiply((0, 1, 5), scale))
    actual = render_radiance(scene, SIZE, camera, msaa=4, shadows="rays")
    cosine = rotation.matrix[:, 2] @ -light.direction / np.linalg.norm(light.direction)
    assert_allclose(actual, cosine, rtol=1e-4)


@pytest.mark.parametrize("count", [7, 8, 9, 64, 65, 200])
def test_each_of_many_instances_casts_its_shadow(rng, count):
    scene = make_scene(make_diffuse_mesh(make_square(9)), tr.DirectionalLight())
    pixels, caster = rng.choice(X.size, count, replace=False), tr.Mesh(make_square(1 / 40))
    for pixel in pixels:
        scene.add(caster, position=(X.flat[pixel], Y.flat[pixel], rng.uniform(6, 7)))
    actual = render_radiance(scene, SIZE, shadows="rays")[..., 0]
    assert sorted(np.flatnonzero(actual == 0)) == sorted(pixels)


def test_edited_vertices_move_the_shadow():
    caster, light = make_square(0.25), tr.DirectionalLight()
    scene = make_scene(make_diffuse_mesh(make_square(9)), light)
    scene.add(caster, position=(0, 0, 6))
    for expected_area in (64, 256):
        assert (render_radiance(scene, SIZE, shadows="rays")[..., 0] == 0).sum() == expected_area
        caster.positions = caster.positions * 2


def test_msaa_antialiases_shadow_edges():
    scene = make_scene(make_diffuse_mesh(make_square(9)), tr.DirectionalLight())
    scene.add(make_square(4), position=(X[0, 20] - 4, 0, 6))
    row = render_radiance(scene, SIZE, msaa=4, shadows="rays")[2, 19:22, 0]
    assert_allclose(row, [0, 0.5, 1], atol=1e-6)


@pytest.mark.usefixtures("automatic_rays")
@pytest.mark.parametrize(
    ("size", "soft_light_count", "expected"),
    [((128, 128), 2, True), ((129, 128), 1, False), ((8, 8), 3, False)],
)
def test_auto_traces_small_images_with_few_rays(device, size, soft_light_count, expected):
    lights = [tr.DirectionalLight(size_degrees=1)] * soft_light_count
    setup = FrameSetup(device, make_scene(make_square(), *lights), make_front_camera(), size)
    set_up_shading(setup, tr.Raster())
    assert should_trace_shadows(setup, tr.Raster()) == expected


def test_an_invalid_pixel_limit_raises(monkeypatch):
    monkeypatch.setenv("TI_RENDER_MAX_RAY_PIXELS", "-1")
    with pytest.raises(tr.Error, match=r"TI_RENDER_MAX_RAY_PIXELS must .* not '-1'"):
        render_radiance(make_scene(make_square(), tr.DirectionalLight()))


def test_transparent_casters_attenuate_the_light():
    pane = make_diffuse_mesh(make_square(9), opacity=0.25)
    assert_allclose(render_wall(tr.DirectionalLight(), pane), 0.75, atol=1e-6)


def test_curved_meshes_match_whitted():
    scene = make_scene(make_diffuse_mesh(make_square(9, -1)), tr.DirectionalLight((1, -1, -2)))
    scene.add(make_diffuse_mesh(tr.shapes.torus(0.6, 0.25)), rotation=tr.rotation((1, 0, 0), 40))
    actual = render_radiance(scene, SIZE, shadows="rays")
    expected = tr.render(
        scene, make_front_camera(), size=SIZE, method=tr.Whitted(1), outputs="radiance"
    ).radiance
    assert 0.05 < (expected == 0).mean() < 0.5
    assert (abs(actual - expected) > 0.01).mean() < 0.005
