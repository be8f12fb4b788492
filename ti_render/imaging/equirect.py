"""Equirectangular images: pixel directions, sampling and resampling.

Rows run from +Y down to -Y. The centre column points along -Z, with +X to its right. Images are
HxWx3 float32 radiance, and directions are vectors along the last axis.
"""

import numpy as np

from ti_render.core.validation import Array


def compute_polar_angles(height: int) -> Array:
    """Return the angle from +Y to the centre of each row, in radians."""
    return (np.arange(height) + 0.5) * (np.pi / height)


def compute_directions(height: int, width: int = 0, rows: Array | slice = slice(None)) -> Array:
    """Return the unit direction of each pixel centre in `rows`, as HxWx3 float32.

    `width` defaults to twice `height`.
    """
    polar, width = compute_polar_angles(height)[rows, None], width or 2 * height
    longitude = (np.arange(width) + 0.5) * (2 * np.pi / width) - np.pi
    directions = np.empty((len(polar), width, 3), np.float32)
    directions[..., 0] = np.sin(polar) * np.sin(longitude)
    directions[..., 1] = np.cos(polar)
    directions[..., 2] = np.sin(polar) * -np.cos(longitude)
    return directions


def compute_solid_angles(height: int, width: int) -> Array:
    """Return the solid angle of one pixel of each row, in steradians."""
    return np.diff(_compute_row_edges(height)) * (2 * np.pi / width)


def compute_mean_radiance(pixels: Array) -> Array:
    """Return the RGB radiance averaged over the sphere."""
    row_sums = np.einsum("rck->rk", pixels)
    return np.asarray(compute_solid_angles(*pixels.shape[:2]) @ row_sums / (4 * np.pi))


def sample_bilinear(pixels: Array, rows: Array, columns: Array) -> Array:
    """Sample any image bilinearly, clamping to its edges. Pixel centres are at integers."""
    height, width = pixels.shape[:2]
    rows, columns = rows.clip(0, height - 1), columns.clip(0, width - 1)
    top, left = np.floor(rows), np.floor(columns)
    row_fraction, column_fraction = (rows - top)[..., None], (columns - left)[..., None]
    flat, first = pixels.reshape(height * width, -1), top.astype(int) * width + left.astype(int)
    upper, lower = (
        _lerp(
            flat.take(start, 0, mode="clip"), flat.take(start + 1, 0, mode="clip"), column_fraction
        )
        for start in (first, first + width)  # a neighbour past an edge has weight 0
    )
    return _lerp(upper, lower, row_fraction)


def sample_radiance(pixels: Array, directions: Array) -> Array:
    """Return the radiance along `directions`, which need not be normalized."""
    height, width = pixels.shape[:2]
    x, y, z = np.moveaxis(directions, -1, 0)
    rows = np.arctan2(np.sqrt(x * x + z * z), y) * (height / np.pi) - 0.5
    columns = np.arctan2(x, -z) * (width / (2 * np.pi)) + (width + 1) / 2
    return sample_bilinear(np.hstack([pixels[:, -1:], pixels, pixels[:, :1]]), rows, columns)


def resize_panorama(pixels: Array, height: int) -> Array:
    """Resample to H x 2H with a box filter over solid angle, which conserves energy."""
    if len(pixels) != height:
        pixels = _rebin_rows(pixels, _compute_row_edges(len(pixels)), _compute_row_edges(height))
    if pixels.shape[1] != 2 * height:
        edges = np.linspace(0, 1, pixels.shape[1] + 1), np.linspace(0, 1, 2 * height + 1)
        pixels = _rebin_rows(np.ascontiguousarray(pixels.swapaxes(0, 1)), *edges).swapaxes(0, 1)
    return np.ascontiguousarray(pixels)


def blur_panorama(pixels: Array, radians: float) -> Array:
    """Apply an isotropic Gaussian whose standard deviation, `radians`, is a few pixels at most."""
    height, width = pixels.shape[:2]
    sines, sigma = np.sin(compute_polar_angles(height)), radians * height / np.pi
    offsets = np.arange(-int(3 * sigma), int(3 * sigma) + 1)
    rows = np.arange(height)[:, None] + offsets
    is_inside, rows = (rows >= 0) & (rows < height), rows.clip(0, height - 1)
    weights = np.exp(-0.5 * (offsets / sigma) ** 2) * is_inside
    # Rows near the poles cover less solid angle, so they get less weight.
    pixels = _average_rows(pixels, rows, weights * np.sqrt(sines[rows]))

    # The same angle spans more columns near the poles, up to the whole row.
    longitude_offsets = np.minimum(np.arange(width), width - np.arange(width)) * (2 * np.pi / width)
    kernels = np.exp(-0.5 * np.minimum(sines[:, None] * longitude_offsets / radians, 12) ** 2)
    response = np.fft.rfft(kernels / kernels.sum(1, keepdims=True)).real
    spectra = np.fft.rfft(pixels.astype(np.float64), axis=1) * response[..., None]
    return np.fft.irfft(spectra, width, axis=1).astype(np.float32).clip(0)


def _lerp(start: Array, end: Array, fraction: Array) -> Array:
    return np.asarray(start + (end - start) * fraction)


def _compute_row_edges(height: int) -> Array:
    """Return -cos(polar angle) at the row boundaries. Solid angle is linear in it."""
    return -np.cos(np.linspace(0, np.pi, height + 1))


def _rebin_rows(values: Array, old_edges: Array, new_edges: Array) -> Array:
    """Resample rows from `old_edges` to `new_edges`, weighting by the length of overlap."""
    low, high = new_edges[:-1, None], new_edges[1:, None]
    first = np.searchsorted(old_edges, low + 1e-12) - 1  # epsilon: equal edges may round apart
    rows = first + np.arange((np.searchsorted(old_edges, high - 1e-12) - first).max())
    starts, ends = (
        old_edges.take(indices, mode="clip").clip(low, high) for indices in (rows, rows + 1)
    )
    return _average_rows(values, rows, ends - starts)


def _average_rows(values: Array, rows: Array, weights: Array) -> Array:
    """Return output row i as the mean of `values[rows[i]]`, weighted by `weights[i]`."""
    normalized_weights = (weights / weights.sum(1, keepdims=True)).astype(np.float32)
    total = np.zeros((len(rows), *values.shape[1:]), np.float32)
    for tap, weight in zip(rows.T, normalized_weights.T, strict=True):
        total += values.take(tap, 0, mode="clip") * weight[:, None, None]
    return total
