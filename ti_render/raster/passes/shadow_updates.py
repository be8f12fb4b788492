"""Finds the rows of a cached shadow map that moved instances have made stale."""

import numpy as np

from ti_render.core.validation import Array

_MARGIN_ROWS = 4  # for the float32 rounding of vertices
_MAX_BAND_COUNT = 3  # each band visits every instance, if only to cull it
_MIN_GAP_FRACTION = 1 / 32  # of the height; skipping fewer rows saves less than a band costs


def find_stale_bands(texel_from_world: Array, height: int, corners: Array) -> list[tuple[int, int]]:
    """Return the (top, bottom) row ranges of a map that contain N boxes of Nx8x3 `corners`."""
    rows, w = np.moveaxis(
        corners @ texel_from_world[[1, 3], :3].T + texel_from_world[[1, 3], 3], 2, 0
    )
    is_in_front = w > 0
    if (is_in_front.any(axis=1) != is_in_front.all(axis=1)).any():
        return [(0, height)]  # a box that crosses the light's plane has no bounded projection
    rows = rows[is_in_front[:, 0]] / w[is_in_front[:, 0]]
    tops = np.floor(rows.min(axis=1) - _MARGIN_ROWS).clip(0, height).astype(int)
    bottoms = np.ceil(rows.max(axis=1) + _MARGIN_ROWS).clip(0, height).astype(int)
    bands: list[tuple[int, int]] = []
    for top, bottom in sorted(zip(tops.tolist(), bottoms.tolist(), strict=True)):
        if top == bottom:
            continue
        if bands and top - bands[-1][1] < _MIN_GAP_FRACTION * height:
            bands[-1] = bands[-1][0], max(bands[-1][1], bottom)
        else:
            bands.append((top, bottom))
    return bands if len(bands) <= _MAX_BAND_COUNT else [(bands[0][0], bands[-1][1])]
