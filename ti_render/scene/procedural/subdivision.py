"""Midpoint subdivision of triangles, which preserves the surface's shape."""

import numpy as np

from ti_render.core.validation import Array
from ti_render.scene.geometry import Geometry

# Indices 0 to 2 are the corners, and 3 to 5 the midpoints of the edges that start at them.
_CHILD_TRIANGLES = np.array([(0, 3, 5), (3, 1, 4), (5, 4, 2), (3, 4, 5)])


def subdivide_triangles(geometry: Geometry, weld_ids: Array) -> tuple[Geometry, Array]:
    """Split each triangle into four at its edge midpoints.

    `weld_ids` has one ID per vertex, less than the vertex count and equal for coincident vertices.
    It is returned extended to the new vertices, which share an ID if the endpoints of their edges
    do.
    """
    triangles, vertex_count = geometry.triangles, len(geometry.positions)
    starts, ends, edges = _find_unique_edges(
        triangles.ravel(), np.roll(triangles, -1, axis=1).ravel(), vertex_count
    )
    corners_and_midpoints = np.hstack([triangles, vertex_count + edges.reshape(-1, 3)])

    def append_midpoints(rows: Array) -> Array:
        return np.vstack([rows, (rows[starts] + rows[ends]) / 2])

    result = Geometry(
        append_midpoints(geometry.positions),
        corners_and_midpoints[:, _CHILD_TRIANGLES].reshape(-1, 3),
    )
    result.crease_degrees = geometry.crease_degrees
    for name in ("normals", "uvs", "uvs2", "colors"):
        if (rows := getattr(geometry, name)) is not None:
            setattr(result, name, append_midpoints(rows))
    low, high, welded_edges = _find_unique_edges(weld_ids[starts], weld_ids[ends], vertex_count)
    new_ids = np.where(low == high, low, vertex_count + np.arange(len(low)))  # degenerate edge
    return result, np.append(weld_ids, new_ids[welded_edges])


def _find_unique_edges(starts: Array, ends: Array, vertex_count: int) -> tuple[Array, Array, Array]:
    """Return each unique edge's lower and higher vertex, and each input edge's unique index."""
    keys = np.minimum(starts, ends).astype(np.int64) * vertex_count + np.maximum(starts, ends)
    unique_keys, indices = np.unique(keys, return_inverse=True)
    return unique_keys // vertex_count, unique_keys % vertex_count, indices
