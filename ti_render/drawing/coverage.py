"""Exact area-weighted coverage: the area of each polygon within each pixel."""

from collections.abc import Sequence

import numpy as np

from ti_render.core.validation import Array, Size
from ti_render.io.ragged import concatenate_ranges

_EDGES_PER_BATCH = 1 << 14


def get_ring_edges(rings: Sequence[Array]) -> Array:
    """Return the Nx2x2 edges of closed `rings`."""
    vertex_counts = np.array([len(ring) for ring in rings], int)
    points = np.concatenate([np.empty((0, 2)), *rings])
    next_indices = np.arange(1, len(points) + 1)
    next_indices[np.cumsum(vertex_counts) - 1] -= vertex_counts
    return np.stack([points, points[next_indices]], axis=1)


def compute_coverage(edges: Array, weights: Array, size: Size) -> Array:
    """Return HxWxC: the sum over polygons of weight times area within each pixel.

    By Green's theorem, each sub-edge contributes the signed area between itself and the right
    border of the image.

    Args:
        edges: Nx2x2 ring edges, in pixels from the top-left corner. Holes have negative area.
        weights: NxC, the weight of each edge's polygon.
    """
    width, height = size
    deltas = np.zeros((height * (width + 1), weights.shape[1]))
    for first in range(0, len(edges), _EDGES_PER_BATCH):
        row_edges, edge_indices = _split_at_integers(
            edges[first : first + _EDGES_PER_BATCH], 1, height
        )
        cell_edges, row_edge_indices = _split_at_integers(row_edges, 0, width)
        x, y = cell_edges.clip(0, size).mean(axis=1).T
        height_change = -np.diff(cell_edges[..., 1].clip(0, height))[:, 0]
        column, row = np.minimum(x.astype(int), width - 1), np.minimum(y.astype(int), height - 1)
        weighted_heights, cell_index = (
            weights[first + edge_indices[row_edge_indices]] * height_change[:, None],
            row * (width + 1) + column,
        )
        np.add.at(deltas, cell_index, weighted_heights * (column + 1 - x)[:, None])
        np.add.at(deltas, cell_index + 1, weighted_heights * (x - column)[:, None])
    return np.asarray(deltas.reshape(height, width + 1, -1).cumsum(axis=1)[:, :width])


def _split_at_integers(edges: Array, axis: int, limit: int) -> tuple[Array, Array]:
    """Split `edges` at each integer from 0 to `limit` on `axis`.

    Returns the sub-edges and the index of each one's parent edge.
    """
    a, b = edges[:, 0, axis], edges[:, 1, axis]
    first = np.floor(np.minimum(a, b)).clip(-1, limit).astype(int)
    last = np.floor(np.maximum(a, b)).clip(-1, limit).astype(int)
    cells, edge_indices = (
        concatenate_ranges(first, last - first + 1),
        np.arange(len(edges)).repeat(last - first + 1),
    )
    low, high = np.where(cells < 0, -np.inf, cells), np.where(cells == limit, np.inf, cells + 1)
    endpoints = edges[edge_indices, :, axis].clip(low[:, None], high[:, None])
    extent = (b - a)[edge_indices, None]
    t = np.where(
        extent == 0, (0, 1), (endpoints - a[edge_indices, None]) / np.where(extent == 0, 1, extent)
    )[..., None]
    return edges[edge_indices, :1] * (1 - t) + edges[edge_indices, 1:] * t, edge_indices
