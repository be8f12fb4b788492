"""Warnock's area subdivision: quarter each square until at most one triangle is visible in it.

Many squares of one size are processed together, as a list of (square, triangle) pairs.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ti_render.core.validation import Array, Size
from ti_render.rendering.pipeline.screen_triangles import ScreenTriangles, find_visible_keys

_QUADRANTS = np.array([(0, 0), (1, 0), (0, 1), (1, 1)])
_PAIRS_PER_BATCH = 1 << 15


class Squares(NamedTuple):
    """Squares of one size, each filled by one triangle."""

    side: int
    corners: Array
    """Nx2: the first column and row."""
    primitive_keys: Array


def compute_visible_keys(triangles: ScreenTriangles, size: Size) -> Array:
    """Return the HxW int32 primitive key that is visible at each pixel centre."""
    primitive_keys = np.zeros(size[::-1], np.int32)
    for side, corners, leaf_keys in iterate_leaf_squares(triangles, size):
        steps, last = np.arange(side), np.subtract(size, 1)
        coordinates: Array = corners[:, :, None] + steps
        columns, rows = np.minimum(coordinates, last[:, None]).swapaxes(0, 1)
        primitive_keys[rows[:, :, None], columns[:, None]] = leaf_keys[:, None, None]
    return primitive_keys


def iterate_leaf_squares(triangles: ScreenTriangles, size: Size) -> Iterator[Squares]:
    """Yield the non-empty leaves of the quadtree."""
    count, side = len(triangles.primitive_keys), 1 << (max(size) - 1).bit_length()
    return _subdivide_squares(triangles, side, np.zeros((count, 2), np.int64), np.arange(count))


def _subdivide_squares(
    triangles: ScreenTriangles, side: int, corners: Array, index: Array
) -> Iterator[Squares]:
    """Each pair is a row of `corners` and of `index`. The pairs of one square are contiguous."""
    overlaps_box = (corners <= triangles.last[index]) & (corners + side > triangles.first[index])
    corners, index = (array[overlaps_box.all(axis=1)] for array in (corners, index))
    if not len(index):
        return
    square = np.cumsum(np.diff(corners, axis=0, prepend=corners[:1]).any(axis=1))

    # Triangles are convex and planar, so testing a square's corner pixels suffices.
    corner_offsets = _QUADRANTS[: 4 if side > 1 else 1] * (side - 1)
    columns, rows = corners.T[:, None] + corner_offsets.T[..., None]
    is_inside = triangles.is_inside_edges(index, columns, rows)
    is_disjoint, surrounds = ~is_inside.any(axis=1).all(axis=0), is_inside.all(axis=(0, 1))

    # A triangle that surrounds the square occludes any that is behind it at every corner.
    cells, keys = (
        triangles.compute_depth_cells(index, columns, rows),
        triangles.primitive_keys[index],
    )
    square_count = int(square[-1]) + 1
    fragments = cells[0, surrounds], keys[surrounds]
    occluder_keys = find_visible_keys(square[surrounds], square_count, *fragments)[square]
    is_occluder = surrounds & (keys == occluder_keys)
    occluder_cells = np.zeros((len(corner_offsets), square_count), np.int32)
    occluder_cells[:, square[is_occluder]] = cells[:, is_occluder]
    min_visible_cells = occluder_cells[:, square] + np.where(keys > occluder_keys, -1, 2)
    is_occluded = (occluder_keys != 0) & (cells < min_visible_cells).all(axis=0)
    may_be_visible = ~is_disjoint & ~is_occluder & ~is_occluded & (side > 1)

    needs_subdivision = np.bincount(square[may_be_visible], minlength=square_count)[square] > 0
    is_leaf = is_occluder & ~needs_subdivision
    yield Squares(side, corners[is_leaf], triangles.primitive_keys[index[is_leaf]])

    remaining = np.flatnonzero(needs_subdivision & (may_be_visible | is_occluder))
    batch_starts = np.unique(
        np.searchsorted(square[remaining], square[remaining[::_PAIRS_PER_BATCH]])
    )
    for batch in np.split(remaining, batch_starts)[1:]:
        quarters = (corners[batch] + _QUADRANTS[:, None] * (side // 2)).reshape(-1, 2)
        yield from _subdivide_squares(triangles, side // 2, quarters, np.tile(index[batch], 4))
