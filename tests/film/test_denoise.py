"""Denoising a transparent image, on synthetic samples whose expected values are known."""

import numpy as np
import pytest

from ti_render.film.denoise import denoise_image
from ti_render.film.resolve import HDRPixel

pytest.importorskip("pyoidn")

SIDE, SAMPLE_COUNT = 64, 16
COLOR = np.array([0.6, 0.2, 0.1])
ROWS, COLUMNS = np.indices((SIDE, SIDE))
COVERAGE = np.clip(12.5 - np.hypot(ROWS - 32, COLUMNS - 32), 0, 1)  # an anti-aliased disc
SHADOW = 0.02 + 0.2 * ROWS / SIDE


def denoise_disc(rng, shadow, background):
    """Return the denoised pixels of a noisy disc above a catcher with a noisy `shadow`."""
    coverage = COVERAGE[..., None]
    transmittance = (1 - COVERAGE) * (1 - rng.binomial(SAMPLE_COUNT, shadow) / SAMPLE_COUNT)
    noise = rng.gamma(SAMPLE_COUNT, 1 / SAMPLE_COUNT, coverage.shape)
    pixels = np.zeros((SIDE, SIDE), HDRPixel.dtype)
    pixels["radiance"] = COLOR * noise * coverage + background * transmittance[..., None]
    pixels["coverage"] = 1 - transmittance
    albedo = COLOR * coverage + background * (1 - coverage)
    denoise_image(pixels, COVERAGE, albedo, coverage * (0, 0, 1), background, shadow.any())
    return pixels


def test_silhouette_has_the_objects_color_and_its_original_alpha(rng):
    pixels = denoise_disc(rng, 0 * SHADOW, np.zeros(3))
    np.testing.assert_allclose(pixels["coverage"], COVERAGE, atol=1e-3)
    assert not pixels["radiance"][COVERAGE == 0].any()
    is_edge = (COVERAGE > 0.01) & (COVERAGE < 1)
    relative_colors = pixels["radiance"][is_edge] / COVERAGE[is_edge, None] / COLOR
    assert np.abs(relative_colors - 1).mean() < 0.1  # the samples' deviation is 0.25


def test_shadow_is_smooth_up_to_the_image_border(rng):
    pixels = denoise_disc(rng, SHADOW, np.zeros(3))
    errors = np.abs(pixels["coverage"] - SHADOW)  # about 0.06 before denoising
    is_border = (ROWS % (SIDE - 1) == 0) | (COLUMNS % (SIDE - 1) == 0)
    assert errors[COVERAGE == 0].mean() < 0.01
    assert errors[is_border].mean() < 0.015


def test_plain_background_is_unchanged(rng):
    background = np.array([1.0, 0.5, 0.25])
    radiance = denoise_disc(rng, 0 * SHADOW, background)["radiance"]
    assert (radiance[COVERAGE == 0] == background).all()
