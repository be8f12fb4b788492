"""IBL prefiltering, against brute-force integration and closed forms."""

import numpy as np
import pytest

import ti_render as tr
from tests.support.scenes import normalize
from ti_render.lighting.prefilter import (
    compute_irradiance_sh,
    convert_to_octahedral,
    prefilter_specular_levels,
)

SIDES = (256, 96, 48, 24, 16, 16)


def make_equirect_grid(height):
    """Return the direction and solid angle of each pixel of an equirectangular image."""
    polar, longitude = (np.mgrid[:height, : 2 * height] + 0.5) * np.pi / height
    sin_polar = np.sin(polar)
    directions = np.stack(
        [-sin_polar * np.sin(longitude), np.cos(polar), sin_polar * np.cos(longitude)], -1
    )
    return directions, sin_polar * 2 * np.sin(np.pi / height / 2) * np.pi / height


def make_sun_image(height, row, column):
    """Return an image with one lit pixel of irradiance 1, and that pixel's direction."""
    directions, solid_angles = make_equirect_grid(height)
    pixels = np.zeros(directions.shape, np.float32)
    pixels[row, column] = 1 / solid_angles[row, column]
    return pixels, directions[row, column]


def evaluate_irradiance_sh(pixels, normals):
    x, y, z = np.transpose(normals)
    basis = [x * 0 + 1, x, y, z, x * y, y * z, x * z, x * x - y * y, 3 * z * z - 1]
    return np.transpose(basis) @ compute_irradiance_sh(pixels)


def sample_octahedral(texels, directions):
    """Sample a bordered octahedral map bilinearly, as the kernels do."""
    side = len(texels) - 2
    x, y, z = (directions / np.abs(directions).sum(-1, keepdims=True)).T
    s = np.where(y >= 0, x, np.copysign(1 - np.abs(z), x))
    t = np.where(y >= 0, z, np.copysign(1 - np.abs(x), z))
    (left, u), (top, v) = (
        np.divmod((coordinate * 0.5 + 0.5) * side + 0.5, 1) for coordinate in (s, t)
    )
    return sum(
        texels[top.astype(int) + j, left.astype(int) + i] * (a * b)[:, None]
        for i, a in enumerate([1 - u, u])
        for j, b in enumerate([1 - v, v])
    )


NORMALS = normalize(np.random.default_rng(0).normal(size=(3000, 3)))


@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (7, 5), (128, 256), (301, 777)])
def test_constant_environment_stays_constant(shape):
    color = np.array([0, 1.5, 300], np.float32)
    pixels = np.tile(color, (*shape, 1))
    assert np.allclose(evaluate_irradiance_sh(pixels, NORMALS), color, rtol=1e-5)
    for side, level in zip(SIDES, prefilter_specular_levels(pixels, SIDES), strict=True):
        assert level.shape == (side + 2, side + 2, 3) and level.dtype == np.float32
        assert np.allclose(level, color, rtol=1e-5)


def test_sh_irradiance_matches_cosine_weighted_sum():
    directions, solid_angles = make_equirect_grid(50)
    pixels = (0.3 + (1 + directions @ normalize(NORMALS[:3]).T) ** 2).astype(np.float32)
    weights = (NORMALS[:50] @ directions.reshape(-1, 3).T).clip(0) * solid_angles.ravel() / np.pi
    assert np.allclose(
        evaluate_irradiance_sh(pixels, NORMALS[:50]), weights @ pixels.reshape(-1, 3), rtol=5e-3
    )


def test_sh_ringing_of_delta_light_is_bounded():
    pixels, directions = make_sun_image(256, 70, 100)
    actual = np.pi * evaluate_irradiance_sh(pixels, NORMALS)[:, 0]
    assert actual.min() > -0.01
    assert np.abs(actual - (NORMALS @ directions).clip(0)).max() < 0.17  # at the terminator


@pytest.mark.parametrize("side", [31, 64])
def test_octahedral_lookup_round_trips_directions_across_seams(side):
    texels = convert_to_octahedral((make_equirect_grid(64)[0] + 1).astype(np.float32), side)
    seams = normalize(np.vstack([NORMALS * (0, 1, 1), NORMALS * (1, 1, 0), np.eye(3), -np.eye(3)]))
    for directions in (NORMALS, seams):
        assert (
            np.abs(sample_octahedral(texels, directions) - 1 - directions).max() < 1.5 / side
        )  # under a texel


@pytest.mark.parametrize("row", [0, 40, 78, 128, 250])
def test_every_level_conserves_energy_of_delta_light(row):
    pixels, _ = make_sun_image(256, row, 65)
    for level in prefilter_specular_levels(pixels, SIDES):
        side = len(level) - 2
        s, t = np.abs((np.mgrid[:side, :side] + 0.5) * 2 / side - 1)
        x, z = np.where(s + t <= 1, [s, t], [1 - t, 1 - s])
        solid_angles = (2 / side) ** 2 * (x * x + z * z + (1 - s - t) ** 2) ** -1.5
        assert (level[1:-1, 1:-1, 0] * solid_angles).sum() == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize("level", [1, 2, 3, 4, 5])
def test_delta_light_convolves_to_ggx_lobe(level):
    pixels, light = make_sun_image(96, 30, 50)

    def evaluate_lobe(normals):
        alpha2, cosines = (level / 5) ** 4, (normalize(normals + light) * normals).sum(-1)
        return alpha2 / (cosines**2 * (alpha2 - 1) + 1) ** 2 * (normals @ light).clip(0)

    directions, solid_angles = make_equirect_grid(256)
    expected = evaluate_lobe(NORMALS) / (evaluate_lobe(directions) * solid_angles).sum()
    actual = sample_octahedral(prefilter_specular_levels(pixels, SIDES)[level], NORMALS)[:, 0]
    assert np.abs(actual - expected).sum() < 0.17 * expected.sum()


def test_studio_is_grey_with_irradiance_near_half_pi():
    pixels = tr.Environment.studio().pixels
    assert np.ptp(pixels, axis=-1).max() == 0 and pixels.min() > 0.04
    assert np.allclose(evaluate_irradiance_sh(pixels, [(0, 0, 1), (0, 1, 0)]), 0.5, atol=0.02)
    assert evaluate_irradiance_sh(pixels, NORMALS).max() < 0.6
    brightest = make_equirect_grid(128)[0].reshape(-1, 3)[pixels[..., 0].argmax()]
    assert brightest @ (-0.55, 0.62, 0.56) > 0.99


def test_sun_disc_has_requested_irradiance():
    with_disc, without_disc = (
        tr.Environment.sky((0, 1, 0), sun_intensity=i).pixels for i in (3, 0)
    )
    assert np.allclose(
        ((with_disc - without_disc) * make_equirect_grid(256)[1][..., None])[:128].sum((0, 1)),
        3,
        rtol=0.01,
    )
