"""Fills the texels that have no colour, so that filtering never mixes in a black background."""

import numpy as np

from ti_render.core.validation import Array


def sum_neighbourhoods(image: Array) -> Array:
    """Return the sum of each 3x3 neighbourhood of an HxW or HxWxC image, with zeros outside it."""
    padded = np.pad(image, [(1, 1), (1, 1)] + [(0, 0)] * (image.ndim - 2))
    rows = padded[:-2] + padded[1:-1] + padded[2:]
    return np.asarray(rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:])


def dilate(colors: Array, is_known: Array, step_count: int) -> tuple[Array, Array]:
    """Grow the known texels by `step_count` rings, each the mean of its known neighbours.

    Unknown texels of the HxWx3 `colors` must be 0. Returns the new `colors` and `is_known`.
    """
    for _ in range(step_count):
        if is_known.all():
            break
        counts = sum_neighbourhoods(is_known.astype(np.float32))
        means = sum_neighbourhoods(colors) / np.maximum(counts, 1)[..., None]
        colors, is_known = np.where(is_known[..., None], colors, means), counts > 0
    return colors, is_known


def inpaint(colors: Array, is_known: Array) -> Array:
    """Fill every unknown texel smoothly from coarser levels (push-pull; Gortler et al., 1996).

    At least one texel must be known, and the others must be 0.
    """
    if is_known.all():
        return colors
    height, width = is_known.shape
    weighted = np.dstack([colors, is_known])
    blocks = np.pad(weighted, [(0, height % 2), (0, width % 2), (0, 0)])
    sums = blocks[::2, ::2] + blocks[::2, 1::2] + blocks[1::2, ::2] + blocks[1::2, 1::2]
    coarse = inpaint(sums[..., :3] / np.maximum(sums[..., 3:], 1), sums[..., 3] > 0)
    enlarged = coarse.repeat(2, axis=0).repeat(2, axis=1)[:height, :width]
    counts = sum_neighbourhoods(np.ones((height, width, 1), np.float32))
    return np.where(is_known[..., None], colors, sum_neighbourhoods(enlarged) / counts)
