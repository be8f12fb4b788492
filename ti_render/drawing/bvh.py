"""A BVH over axis-aligned boxes, queried with many boxes at once in batches of bounded size."""

from collections.abc import Callable, Iterator

import numpy as np

from ti_render.core.validation import Array

_BRANCHING_FACTOR = 4
_MAX_BATCH_SIZE = 8192  # query-node pairs traversed together, so that their arrays stay in cache
_MORTON_BITS = 20

NodeFilter = Callable[[Array, Array, Array], Array]
"""Maps N query indices and the Dx4xN low and high corners of child nodes to a 4xN keep mask."""


class BoxBVH:
    """A complete 4-ary BVH with leaves in Morton order. `low` and `high` are NxD, with D <= 3."""

    def __init__(self, low: Array, high: Array) -> None:
        self._order = _argsort_by_morton_code(low + high)
        self._levels: list[tuple[Array, Array]] = []
        low, high = low[self._order].T, high[self._order].T
        while low.size and (low.shape[1] > 1 or not self._levels):
            low, high = _group_siblings(low), _group_siblings(high)
            self._levels.insert(0, (low, high))
            low, high = np.fmin.reduce(low, axis=1), np.fmax.reduce(high, axis=1)

    def find_pairs(
        self, low: Array, high: Array, node_filter: NodeFilter | None = None
    ) -> Iterator[tuple[Array, Array]]:
        """Yield batches of (query indices, box indices) for pairs that overlap or touch.

        `low` and `high` are the NxD query boxes. Subtrees that `node_filter` rejects are skipped.
        """
        low, high = np.ascontiguousarray(low.T), np.ascontiguousarray(high.T)
        count = low.shape[1] if self._levels else 0
        stack = [(0, np.arange(count), np.zeros(count, int))]
        while stack:
            level, queries, nodes = stack.pop()
            if len(queries) > _MAX_BATCH_SIZE:
                half = len(queries) // 2
                stack.append((level, queries[half:], nodes[half:]))
                stack.append((level, queries[:half], nodes[:half]))
            elif len(queries) and level == len(self._levels):
                yield queries, self._order[nodes]
            elif len(queries):
                lows, highs = (corner.take(nodes, axis=2) for corner in self._levels[level])
                overlaps = (lows <= high[:, None, queries]) & (highs >= low[:, None, queries])
                keep_mask = overlaps.all(axis=0)
                if node_filter is not None:
                    keep_mask &= node_filter(queries, lows, highs)
                pair_indices, child_indices = np.nonzero(keep_mask.T)
                stack.append(
                    (
                        level + 1,
                        queries[pair_indices],
                        nodes[pair_indices] * _BRANCHING_FACTOR + child_indices,
                    )
                )


def compute_bounds(points: Array) -> tuple[Array, Array]:
    """Return the NxD low and high corners of the AABB of each point set in NxKxD `points`."""
    low, high = points[:, 0].copy(), points[:, 0].copy()
    for index in range(1, points.shape[1]):
        np.minimum(low, points[:, index], out=low)
        np.maximum(high, points[:, index], out=high)
    return low, high


def make_segment_filter(segments: Array, margin: float, is_active: Array) -> NodeFilter:
    """Return a filter that keeps boxes within `margin` of each segment's supporting line.

    `is_active` is read on every call, so the caller can deactivate segments during traversal.
    """
    x, y = segments[:, 0, :2].T
    dx, dy = (segments[:, 1, :2] - segments[:, 0, :2]).T
    length = np.hypot(dx, dy)
    lines = np.array([-dy, dx, dy * x - dx * y]) / length

    def filter_nodes(queries: Array, low: Array, high: Array) -> Array:
        a, b, c = lines[:, queries]
        twice_distance = a * (low[0] + high[0]) + b * (low[1] + high[1]) + 2 * c
        twice_extent = np.abs(a) * (high[0] - low[0]) + np.abs(b) * (high[1] - low[1])
        return np.asarray(
            (np.abs(twice_distance) <= twice_extent + 2 * margin) & is_active[queries]
        )

    return filter_nodes


def _group_siblings(corners: Array) -> Array:
    """Reshape DxN corners to Dx4xM, padded with NaN boxes, which overlap nothing."""
    padded = np.pad(
        corners, ((0, 0), (0, -corners.shape[1] % _BRANCHING_FACTOR)), constant_values=np.nan
    )
    return np.ascontiguousarray(padded.reshape(len(corners), -1, _BRANCHING_FACTOR).swapaxes(1, 2))


def _argsort_by_morton_code(points: Array) -> Array:
    codes = np.zeros(len(points), np.int64)
    for axis, values in enumerate(points.T if len(points) else ()):
        cells = ((values - values.min()) / (np.ptp(values) or 1) * (2**_MORTON_BITS - 1)).astype(
            np.int64
        )
        codes |= (_SPREAD_BITS[cells & 1023] | _SPREAD_BITS[cells >> 10] << 30) << axis
    return np.argsort(codes, kind="stable")


_SPREAD_BITS = ((np.arange(1024)[:, None] >> np.arange(10) & 1) << 3 * np.arange(10)).sum(axis=1)
"""Lookup table that inserts two zero bits after each bit of a 10-bit integer."""
