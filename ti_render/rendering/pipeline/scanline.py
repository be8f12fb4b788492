"""Scan-line visibility: one row at a time, from a list of active edges."""

import numpy as np

from ti_render.core.validation import Array, Size
from ti_render.raster.grid import SUBPIXELS
from ti_render.rendering.pipeline.screen_triangles import ScreenTriangles, find_visible_keys

# An edge crosses the current row at column `x / scale`. Integers keep the steps exact.
_Edge = np.dtype([(name, np.int64) for name in ("triangle", "top", "bottom", "x", "step", "scale")])


def compute_visible_keys(triangles: ScreenTriangles, size: Size) -> Array:
    """Return the HxW int32 primitive key that is visible at each pixel centre."""
    width, height = size
    primitive_keys, edge_table = np.empty((height, width), np.int32), _build_edge_table(triangles)
    buckets = np.searchsorted(edge_table["top"], np.arange(height + 1))
    active = edge_table[:0]
    for row in range(height):
        entering = edge_table[buckets[row] : buckets[row + 1]]
        active = np.concatenate([active[active["bottom"] > row], entering])
        primitive_keys[row] = _find_nearest_keys(
            triangles, *_compute_spans(active, width), row, width
        )
        active["x"] += active["step"]
    return primitive_keys


def _build_edge_table(triangles: ScreenTriangles) -> Array:
    """Return the edges that cross some row of pixel centres, sorted by the first such row."""
    start = triangles.corners.reshape(-1, 2)
    end = np.roll(triangles.corners, -1, axis=1).reshape(-1, 2)
    is_downwards = (start[:, 1] < end[:, 1])[:, None]
    (x0, y0), (x1, y1) = np.where(is_downwards, start, end).T, np.where(is_downwards, end, start).T
    edge_table = np.empty(len(start), _Edge)
    edge_table["triangle"] = np.arange(len(start)) // 3
    edge_table["top"] = np.maximum(-(-y0 // SUBPIXELS), 0)
    edge_table["bottom"] = -(-y1 // SUBPIXELS)
    edge_table["x"] = x0 * (y1 - y0) + (x1 - x0) * (edge_table["top"] * SUBPIXELS - y0)
    edge_table["step"], edge_table["scale"] = (x1 - x0) * SUBPIXELS, (y1 - y0) * SUBPIXELS
    edge_table = edge_table[edge_table["top"] < edge_table["bottom"]]
    return edge_table[np.argsort(edge_table["top"], kind="stable")]


def _compute_spans(active: Array, width: int) -> tuple[Array, Array, Array]:
    """Pair each triangle's two active edges. Return triangle indices and columns [left, right)."""
    columns = (-(-active["x"] // active["scale"])).clip(0, width)
    order = np.lexsort((columns, active["triangle"]))
    return active["triangle"][order[::2]], columns[order[::2]], columns[order[1::2]]


def _find_nearest_keys(
    triangles: ScreenTriangles,
    triangle_index: Array,
    left: Array,
    right: Array,
    row: int,
    width: int,
) -> Array:
    """Compare depths at each pixel of the row, so that spans may intersect."""
    lengths = right - left
    columns = np.arange(lengths.sum()) + np.repeat(right - np.cumsum(lengths), lengths)
    index = np.repeat(triangle_index, lengths)
    cells = triangles.compute_depth_cells(index, columns, row)
    return find_visible_keys(columns, width, cells, triangles.primitive_keys[index])
