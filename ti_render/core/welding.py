"""Finds the vertices of a mesh that coincide, exactly or within a tolerance."""

import numpy as np

from ti_render.core.validation import Array

_CELL_BITS = 21  # so that a cell's three coordinates fit in an int64
MIN_TOLERANCE = 1 / (4 * (2**_CELL_BITS - 2))
_GRID_OFFSETS = 0.131966 + np.arange(4) / 4  # keeps round coordinates away from cell boundaries
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 divided by the golden ratio


def weld_points(positions: Array, tolerance: float) -> Array:
    """Return for each of the Nx3 `positions` the index of the first one that coincides with it.

    `tolerance` is a fraction of their extent, and at least `MIN_TOLERANCE`. Points that are closer
    on every axis share a cell in at least one of four staggered grids, whose cells are four times
    that size.
    """
    first_indices = np.arange(len(positions))
    if not len(positions):
        return first_indices
    offsets = positions - positions.min(axis=0).astype(float)
    offsets /= 4 * tolerance * (offsets.max() or 1)
    for grid_offset in _GRID_OFFSETS:
        remaining = np.flatnonzero(first_indices == np.arange(len(positions)))
        x, y, z = (offsets[remaining] + grid_offset).astype(np.int64).T
        keys = x << 2 * _CELL_BITS | y << _CELL_BITS | z
        _, first, cell_indices = np.unique(keys, return_index=True, return_inverse=True)
        first_indices[remaining] = remaining[first[cell_indices]]
        first_indices = first_indices[first_indices]
    return first_indices


def weld_equal_rows(rows: Array) -> tuple[Array, Array]:
    """Return the index of one of each distinct row, and for each row the number of its equal.

    A row of floats must be a multiple of 8 bytes long.
    """
    words = np.ascontiguousarray(rows + 0.0).view(np.uint64)  # the sum turns -0 into 0
    hashes = np.zeros(len(words), np.uint64)
    for column in words.T:  # sorting a hash is several times faster than sorting rows
        hashes = (hashes ^ (hashes >> np.uint64(32)) ^ column) * _HASH_MULTIPLIER
    order = np.argsort(hashes)
    is_first = np.ones(len(words), bool)
    is_first[1:] = np.bitwise_or.reduce(np.diff(words.take(order, axis=0), axis=0), axis=1)
    weld_ids = np.empty(len(words), np.intp)
    weld_ids[order] = np.cumsum(is_first) - 1
    return order[is_first], weld_ids
