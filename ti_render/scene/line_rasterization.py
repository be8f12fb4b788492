"""Bresenham and DDA rasterization of one-pixel-wide lines."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array

MAX_PIXEL_COUNT = 1 << 25


def line_pixels(segments: ArrayLike, algorithm: Literal["bresenham", "dda"] = "bresenham") -> Array:
    """Return Px2 (column, row): the pixels of each segment in order, from its start to its end.

    `segments` is 2x2 or Nx2x2, in pixels as from `Camera.project`. The ends are rounded, and
    nothing is clipped. The algorithms differ only where a line passes midway between two pixels.
    """
    rasterize = {"bresenham": _rasterize_bresenham, "dda": _rasterize_dda}[
        validation.make_choice_validator("bresenham", "dda")(algorithm, "algorithm")
    ]
    values = validation.validate_numeric_array(segments, "segments")
    endpoints = validation.validate_float_array(
        values[None] if values.shape == (2, 2) else values, "segments", (None, 2, 2)
    )
    if np.abs(endpoints).max(initial=0) > 4 * validation.MAX_IMAGE_DIMENSION:
        raise Error(
            f"segments must lie within {4 * validation.MAX_IMAGE_DIMENSION:,} pixels "
            f"of the origin, but a coordinate has magnitude {np.abs(endpoints).max():g}"
        )
    start, end = np.floor(endpoints + 0.5).astype(np.int64).swapaxes(0, 1)
    steps = np.abs(end - start).max(axis=1)
    if (count := int((steps + 1).sum())) > MAX_PIXEL_COUNT:
        raise Error(f"segments cover {count:,} pixels: the limit is {MAX_PIXEL_COUNT:,}")

    # All segments step in lockstep. Sorted longest first, the active ones are always a prefix.
    order, pixels = np.argsort(-steps), np.empty((count, 2), np.int32)
    output_offsets = (np.cumsum(steps + 1) - (steps + 1))[order]
    active_counts = np.searchsorted(
        -steps[order], -np.arange(steps.max(initial=-1) + 1), side="right"
    )
    pixels_by_step = rasterize(
        start[order], (end - start)[order], steps[order, None], active_counts.tolist()
    )
    for step, step_pixels in enumerate(pixels_by_step):
        pixels[output_offsets[: len(step_pixels)] + step] = step_pixels
    return pixels


def _rasterize_dda(
    start: Array, delta: Array, steps: Array, active_counts: list[int]
) -> Iterator[Array]:
    """Yield each step's pixels by the digital differential analyser: add the slope, then round."""
    position, slope = start.astype(np.float64), delta / np.maximum(steps, 1)
    for count in active_counts:
        yield np.floor(position[:count] + 0.5)
        position[:count] += slope[:count]


def _rasterize_bresenham(
    start: Array, delta: Array, steps: Array, active_counts: list[int]
) -> Iterator[Array]:
    """Yield each step's pixels in integers: advance an axis when its error exceeds half a pixel."""
    position, error, sign, error_step = (
        start.copy(),
        0 * start - steps,
        np.sign(delta),
        2 * np.abs(delta),
    )
    for count in active_counts:
        yield position[:count]
        error[:count] += error_step[:count]
        advances = error[:count] > 0
        position[:count] += advances * sign[:count]
        error[:count] -= advances * 2 * steps[:count]
