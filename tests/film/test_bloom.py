"""Bloom's energy, its independence of resolution, and its alpha."""

import numpy as np
import pytest

import ti_render as tr
from ti_render.backend import runtime
from ti_render.backend.transfer import download_array, upload_array
from ti_render.film.bloom import apply_bloom
from ti_render.film.resolve import HDRPixel, pack_film_settings


def compute_bloom(radiance, coverage, strength, exposure=0.0, background=None):
    pixels = np.zeros(radiance.shape[:2], HDRPixel.dtype)
    pixels["radiance"], pixels["coverage"] = radiance, coverage
    film = pack_film_settings("none", exposure, background)
    with runtime.acquire_device() as device:
        result = apply_bloom(device, film, upload_array(device, pixels), strength)
        return download_array(device, result)


def make_emitter(side, radiance=(20, 10, 0)):
    """A square that spans 1/16 of the image, and its coverage."""
    coverage = np.zeros((side, side))
    coverage[side // 2 : side * 9 // 16, side // 4 : side * 5 // 16] = 1
    return coverage[..., None] * radiance, coverage


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (37, 5), (20, 33), (300, 270)])
def test_energy_is_conserved_even_at_the_edges(shape):
    radiance = np.random.default_rng(1).random((*shape, 3)) ** 8
    radiance[0, 0], radiance[-1, -1] = 500, (0, 90, 3)
    result = compute_bloom(radiance, 1, 0.7)["radiance"]
    np.testing.assert_allclose(result.sum((0, 1), float), radiance.sum((0, 1)), rtol=1e-4)


def test_a_uniform_image_and_one_below_white_are_unchanged():
    uniform = np.full((270, 300, 3), 5.0)
    np.testing.assert_allclose(compute_bloom(uniform, 1, 1)["radiance"], uniform, rtol=3e-3)
    radiance, coverage = make_emitter(32)
    result = compute_bloom(radiance, coverage, 1, exposure=-5)
    np.testing.assert_array_equal(result["radiance"], radiance)
    np.testing.assert_array_equal(result["coverage"], coverage)


def test_the_glow_is_independent_of_resolution():
    small, large = (compute_bloom(*make_emitter(side), 0.5)["radiance"] for side in (128, 512))
    reduced = large.reshape(128, 4, 128, 4, 3).mean(axis=(1, 3))
    assert small[64, 56, 0] > 0.01
    assert np.abs(small - reduced).sum() < 0.02 * small.sum()


def test_the_glow_over_a_colour_is_the_transparent_glow_composited_over_it():
    (radiance, coverage), background = make_emitter(32), np.array([0.1, 0.3, 0.9])
    transparent = compute_bloom(radiance, coverage, 0.5)
    glow = transparent[16, 14]
    assert 0 < glow["coverage"] < 1
    np.testing.assert_allclose(glow["radiance"] / glow["coverage"], (1, 0.5, 0), atol=1e-5)
    opaque = compute_bloom(
        radiance + (1 - coverage[..., None]) * background, coverage, 0.5, background=background
    )
    expected = transparent["radiance"] + (1 - transparent["coverage"][..., None]) * background
    np.testing.assert_allclose(opaque["radiance"], expected, atol=1e-5)


def make_bright_scene():
    scene = tr.Scene()
    scene.ambient = 30.0
    scene.add(tr.Mesh(tr.shapes.box(0.5), tr.PhongMaterial()))
    return scene, tr.Camera.orthographic((0, 0, 5), (0, 0, 0), height=4)


@pytest.mark.parametrize(
    "method_type", [tr.Raster, pytest.param(tr.PathTrace, marks=pytest.mark.tracer)]
)
def test_a_method_adds_a_glow_to_the_colour_but_not_to_the_radiance(method_type):
    scene, camera = make_bright_scene()
    plain, frame = (
        tr.render(scene, camera, size=(32, 32), method=method, outputs=("color", "radiance"))
        for method in (method_type(1), method_type(1, bloom=0.5))
    )
    np.testing.assert_array_equal(frame.radiance, plain.radiance)
    assert plain.color[16, 22, 3] == 0
    assert frame.color[16, 19, 3] > frame.color[16, 22, 3] > frame.color[16, 27, 3] > 0


def test_views_match_a_frame():
    scene, camera = make_bright_scene()
    method = tr.Raster(1, ssaa=2, bloom=0.5)
    renderer = tr.Renderer((32, 24), method)
    expected = renderer.render(scene, camera).color
    views = renderer.render_views(scene, [camera, camera]).color
    np.testing.assert_array_equal(views, [expected, expected])


def test_an_invalid_strength_is_an_error():
    with pytest.raises(tr.Error, match="bloom"):
        tr.Whitted(bloom=2)
