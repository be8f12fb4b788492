"""IBL prefiltering of an equirectangular environment: irradiance SH and GGX radiance levels."""

from collections.abc import Sequence

import numpy as np

from ti_render.core.validation import Array
from ti_render.imaging import equirect

# Per SH term: its squared normalization constant, times the clamped cosine's coefficient over pi.
_SH_SCALES = np.array([1, 2, 2, 2, 15 / 4, 15 / 4, 15 / 4, 15 / 16, 5 / 16]) / (4 * np.pi)
_SH_BANDS = np.array([0, 1, 1, 1, 2, 2, 2, 2, 2])
_MAX_UNDERSHOOT = 0.02  # negative ringing, as a fraction of the mean irradiance
_MAX_TEXEL_ANGLE = 4.25  # radians times map size; reached at the octahedron's face centres
_HIGHLIGHT_THRESHOLD = 4.0  # times the mean radiance


def compute_irradiance_sh(pixels: Array) -> Array:
    """Return 9x3 float32 spherical harmonic coefficients (Ramamoorthi and Hanrahan, 2001).

    Irradiance / pi at a unit normal is their dot product with (1, x, y, z, xy, yz, xz, xx - yy, 3zz
    - 1).
    """
    height = 64
    pixels = equirect.resize_panorama(pixels, height)
    mean = equirect.compute_mean_radiance(
        pixels
    )  # Subtracted, so that a constant environment has no quadrature error.
    flux = (pixels - mean) * equirect.compute_solid_angles(height, 2 * height)[:, None, None]
    coefficients = (
        _evaluate_sh_basis(equirect.compute_directions(height))
        @ flux.reshape(-1, 3)
        * _SH_SCALES[:, None]
    )
    coefficients[0] = mean
    return _apply_window(coefficients).astype(np.float32)


def compute_diffuse_radiance(pixels: Array, normals: Array) -> Array:
    """Return Nx3 irradiance / pi at Nx3 unit `normals`."""
    return np.asarray((_evaluate_sh_basis(normals).T @ compute_irradiance_sh(pixels)).clip(0))


def convert_to_octahedral(pixels: Array, side: int) -> Array:
    """Return a float32 octahedral map of shape (side + 2, side + 2, 3), with a one-texel border.

    +Y is at the centre and -Y at the corners; x grows with the column, and z with the row. The
    border holds each edge texel's neighbour on the sphere, so bilinear lookups need no wrapping.
    """
    pixels = equirect.resize_panorama(pixels, min(max(len(pixels), 16), 3 * side // 2 + 1))
    points = _compute_texel_points(side)
    texels = equirect.sample_radiance(
        equirect.blur_panorama(pixels, 0.42 * _MAX_TEXEL_ANGLE / side), points
    )
    return _add_border(_restore_mean(texels, equirect.compute_mean_radiance(pixels)))


def compute_texel_solid_angles(side: int) -> Array:
    """Return the solid angles of an octahedral map's side x side texels, without the border."""
    points = _compute_texel_points(side).astype(np.float64)
    return np.asarray(np.einsum("rck,rck->rc", points, points) ** -1.5 * 4 / side**2)


def prefilter_specular_levels(pixels: Array, sides: Sequence[int]) -> list[Array]:
    """Return one octahedral map per size in `sides`, for roughness evenly spaced from 0 to 1.

    Each is the environment convolved with the GGX lobe for n = v: the first factor of the split sum
    in Karis 2013, "Real Shading in Unreal Engine 4". The convolution sums every pixel, so it has no
    noise.
    """
    levels = [convert_to_octahedral(pixels, sides[0])]
    for level, side in enumerate(sides[1:], 1):
        pixels = equirect.resize_panorama(
            pixels, min(max(side, 48), 128)
        )  # the cost is cubic in this
        convolved = _convolve_ggx(pixels, alpha=(level / (len(sides) - 1)) ** 2)
        levels.append(_add_border(equirect.sample_radiance(convolved, _compute_texel_points(side))))
    return levels


def _evaluate_sh_basis(normals: Array) -> Array:
    """Return the 9xN SH basis of bands 0 to 2, without normalization constants."""
    x, y, z = normals.reshape(-1, 3).T
    return np.stack([np.ones_like(x), x, y, z, x * y, y * z, x * z, x * x - y * y, 3 * z * z - 1])


def _apply_window(coefficients: Array) -> Array:
    """Apply the weakest Gaussian window that keeps ringing within `_MAX_UNDERSHOOT`."""
    basis = _evaluate_sh_basis(equirect.compute_directions(16)).T
    for attenuation in np.linspace(1, 0.8, 21):  # 0.85 suffices for a delta light
        windowed = coefficients * attenuation ** (_SH_BANDS * (_SH_BANDS + 1) / 2)[:, None]
        if (basis @ windowed >= -_MAX_UNDERSHOOT * coefficients[0]).all():
            break
    return np.asarray(windowed)


def _compute_texel_points(side: int) -> Array:
    """Return side x side x 3 texel centres on the octahedron |x| + |y| + |z| = 1."""
    steps = (np.arange(side, dtype=np.float32) + 0.5) * (2 / side) - 1
    s, t = steps[None, :], steps[:, None]
    y = 1 - np.abs(s) - np.abs(t)
    fold = np.minimum(y, 0)
    return np.stack([s + np.sign(s) * fold, y, t + np.sign(t) * fold], axis=-1)


def _restore_mean(texels: Array, mean: Array) -> Array:
    """Rescale the highlights to restore `mean`: resampling a small sun changes its energy."""
    weights = compute_texel_solid_angles(len(texels)).ravel()
    weights /= weights.sum()
    highlights = np.maximum(texels - (_HIGHLIGHT_THRESHOLD * mean).astype(np.float32), 0)
    mean_error, highlight_mean = (
        mean - weights @ texels.reshape(-1, 3),
        weights @ highlights.reshape(-1, 3),
    )
    gain = np.divide(mean_error, highlight_mean, out=np.zeros(3), where=highlight_mean > 0)
    return np.asarray(texels + highlights * gain.clip(-0.3, 0.3).astype(np.float32))


def _add_border(texels: Array) -> Array:
    """Add the border: each edge mirrors about its midpoint, and the four corners coincide."""
    texels = np.vstack([texels[:1, ::-1], texels, texels[-1:, ::-1]])
    return np.hstack([texels[::-1, :1], texels, texels[::-1, -1:]], dtype=np.float32)


def _convolve_ggx(pixels: Array, alpha: float) -> Array:
    """Convolve an equirectangular image with the GGX lobe, by an FFT along its rows.

    The weight between two rows depends only on the difference in longitude, so each frequency is
    filtered by one row-to-row matrix.
    """
    height, width = pixels.shape[:2]
    polar = equirect.compute_polar_angles(height).astype(np.float32)
    north = polar[: (height + 1) // 2, None]  # the southern half is symmetric
    delta_longitude = np.arange(height + 1) * (np.pi / height)  # symmetric about 0
    cosines = np.cos(delta_longitude, dtype=np.float32)[:, None, None] * (
        np.sin(north) * np.sin(polar)
    )
    cosines += np.cos(north) * np.cos(polar)
    weights = _compute_ggx_weights(cosines, alpha) * equirect.compute_solid_angles(height, width)

    cosine_transform = np.cos(np.arange(height + 1)[:, None] * delta_longitude)
    cosine_transform[:, 1:-1] *= 2
    response = np.tensordot(cosine_transform, weights, 1)  # frequency, row out, row in
    response /= response[0].sum(1, keepdims=True)

    spectra = np.fft.rfft(pixels.astype(np.float64), axis=1).swapaxes(0, 1)
    real_pairs = np.ascontiguousarray(spectra).view(np.float64)  # the response is real
    south = response[:, : height // 2] @ np.ascontiguousarray(real_pairs[:, ::-1])
    filtered = np.hstack([response @ real_pairs, south[:, ::-1]]).view(np.complex128)
    return np.fft.irfft(filtered.swapaxes(0, 1), width, axis=1).astype(np.float32).clip(0)


def _compute_ggx_weights(cosines: Array, alpha: float) -> Array:
    """Return unnormalized D(h) n.l, from `cosines` = n.l. With n = v, (n.h)^2 = (1 + n.l) / 2."""
    denominator = np.maximum(1 - cosines, 0) + alpha**2 * (1 + cosines)
    return np.asarray(np.maximum(cosines, 0) / (denominator * denominator))
