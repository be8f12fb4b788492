"""Builds `Points` and `Lines` from a file's vertices.

`colors` is one row per vertex, a single colour, or None.
"""

import numpy as np

from ti_render.core.validation import Array
from ti_render.io.ragged import Ragged, compute_row_starts, concatenate_ranges
from ti_render.scene.drawables import Lines, Points


def build_points(positions: Array, colors: Array | None, vertex_indices: Array | None) -> Points:
    """Return a point at each of `vertex_indices`, or at every vertex if it is None."""
    if vertex_indices is None:
        return Points(positions, colors)
    return Points(positions.take(vertex_indices, axis=0), _select_colors(colors, vertex_indices))


def build_lines(positions: Array, colors: Array | None, polylines: Ragged) -> Lines:
    """Return the segments of `polylines` (vertex indices), without the unreferenced vertices."""
    used_vertices, vertex_indices = np.unique(polylines.values, return_inverse=True)
    segment_starts = concatenate_ranges(
        compute_row_starts(polylines.sizes), np.maximum(polylines.sizes - 1, 0)
    )
    segments = np.column_stack([vertex_indices[segment_starts], vertex_indices[segment_starts + 1]])
    return Lines(
        positions.take(used_vertices, axis=0), segments, _select_colors(colors, used_vertices)
    )


def _select_colors(colors: Array | None, vertex_indices: Array) -> Array | None:
    return colors if colors is None or colors.ndim == 1 else colors.take(vertex_indices, axis=0)
