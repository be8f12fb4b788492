"""A 256-colour palette with ordered dithering, which is temporally stable.

A pixel's index depends only on its colour and position, so static regions do not flicker, as they
would with error diffusion or a palette for each frame.
"""

import numpy as np
from PIL import Image

from ti_render.core.validation import Array

PALETTE_SIZE = 256
_MIN_FLAT_FRACTION = 0.02  # of all pixels; such a colour is a flat region, and stays exact
_VARIANCE_WEIGHT = 0.2  # of a mixture's variance, relative to its mean's squared error
_LLOYD_ITERATIONS, _CHUNK_SIZE = 6, 4096
_DITHER_LEVELS = 64  # mixing ratios: the cells of the 8x8 Bayer matrix


class Palette:
    """A palette fitted to `samples` (Nx3 uint8).

    Attributes:
        colors: Nx3 uint8 sRGB, with N <= 256.
    """

    def __init__(self, samples: Array) -> None:
        self.colors = _choose_entries(samples)
        # A lazily filled table, by packed colour: 1 + dither level, and two palette indices.
        self._mixtures = np.zeros((1 << 24, 3), np.uint8)

    def dither(self, rgb: Array) -> Array:
        """Convert HxWx3 uint8 colours to HxW palette indices."""
        keys = _pack_rgb(rgb)
        for new_keys in _split_into_chunks(np.unique(keys[self._mixtures[keys, 0] == 0])):
            self._mixtures[new_keys] = _compute_mixtures(_unpack_rgb(new_keys), self.colors)
        levels, first, second = np.moveaxis(self._mixtures[keys], 2, 0)
        rows, columns = np.ogrid[: rgb.shape[0], : rgb.shape[1]]
        return np.asarray(
            np.where(levels - 1 > _make_bayer_matrix()[rows % 8, columns % 8], second, first)
        )


def _choose_entries(samples: Array) -> Array:
    """Start from maximum-coverage entries, which keep rare colours, and run Lloyd's algorithm."""
    keys, counts = np.unique(_pack_rgb(samples), return_counts=True)
    colors = _unpack_rgb(keys)
    if len(colors) <= PALETTE_SIZE:
        return colors
    flat_colors = colors[counts >= _MIN_FLAT_FRACTION * len(samples)]
    quantized = Image.fromarray(colors[None]).quantize(
        PALETTE_SIZE - len(flat_colors), Image.Quantize.MAXCOVERAGE
    )
    entries = np.vstack([flat_colors, np.reshape(quantized.getpalette() or [], (-1, 3))]).astype(
        np.float32
    )
    weights = np.sqrt(counts)  # favours small, distinct details over large regions
    for _ in range(_LLOYD_ITERATIONS):
        cluster_indices = np.concatenate(
            [
                _compute_squared_distances(chunk, entries).argmin(1)
                for chunk in _split_into_chunks(colors)
            ]
        )
        weight_sums = np.bincount(cluster_indices, weights, len(entries))[:, None]
        sums = np.stack(
            [np.bincount(cluster_indices, weights * c, len(entries)) for c in colors.T], axis=1
        )
        np.divide(sums, weight_sums, out=entries, where=weight_sums > 0)
        entries[: len(flat_colors)] = flat_colors
    return entries.round().astype(np.uint8)


def _compute_mixtures(colors: Array, entries: Array) -> Array:
    """Return Nx3: 1 + dither level, the nearest entry, and the best entry to mix with it."""
    distances, rows = _compute_squared_distances(colors, entries), np.arange(len(colors))
    first = distances.argmin(axis=1)
    entry_distances = _compute_squared_distances(entries, entries)[first]
    projections = (
        distances[rows, first, None] + entry_distances - distances
    ) / 2  # by the law of cosines
    fraction = (projections / np.maximum(entry_distances, 1)).clip(0, 0.5)
    cost = fraction * (
        fraction * entry_distances
        - 2 * projections
        + _VARIANCE_WEIGHT * (1 - fraction) * entry_distances
    )
    second = cost.argmin(axis=1)
    return np.stack([1 + np.round(fraction[rows, second] * _DITHER_LEVELS), first, second], axis=1)


def _compute_squared_distances(colors: Array, entries: Array) -> Array:
    """Return the NxM squared distances from `colors` to `entries`."""
    a, b = colors.astype(np.float32), entries.astype(np.float32)
    return np.asarray((a * a).sum(axis=1)[:, None] - 2 * a @ b.T + (b * b).sum(axis=1))


def _make_bayer_matrix() -> Array:
    """Return the 8x8 Bayer matrix, with thresholds from 0 to 63."""
    pattern = np.zeros((1, 1), np.uint8)
    for _ in range(3):
        pattern = np.block([[4 * pattern, 4 * pattern + 2], [4 * pattern + 3, 4 * pattern + 1]])
    return pattern


def _split_into_chunks(values: Array) -> list[Array]:
    return [values[start : start + _CHUNK_SIZE] for start in range(0, len(values), _CHUNK_SIZE)]


def _pack_rgb(rgb: Array) -> Array:
    red, green, blue = np.moveaxis(rgb, -1, 0).astype(np.int32)
    return np.asarray(red << 16 | green << 8 | blue)


def _unpack_rgb(keys: Array) -> Array:
    return np.stack([keys >> 16, keys >> 8, keys], axis=1).astype(np.uint8)
