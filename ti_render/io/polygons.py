"""Polygon triangulation: a fan where that is valid, and ear clipping otherwise."""

import numpy as np

from ti_render.core.validation import Array
from ti_render.io.ragged import compute_row_starts, concatenate_ranges

_INVERSION_EPSILON = 1e-12  # relative to polygon area; absorbs rounding at collinear corners


def triangulate(positions: Array, vertex_indices: Array, sizes: Array) -> Array:
    """Return Tx3 vertex indices: n - 2 triangles per n-gon, keeping polygon order and winding.

    Args:
        positions: Vx3.
        vertex_indices: The index into `positions` of each corner, concatenated over polygons.
        sizes: The corner count of each polygon, at least 3.
    """
    if len(vertex_indices) == 3 * len(sizes):
        return vertex_indices.reshape(-1, 3)
    first_corners, first_triangles = compute_row_starts(sizes), compute_row_starts(sizes - 2)
    second_corners = concatenate_ranges(first_corners + 1, sizes - 2)
    triangles = np.column_stack(
        [np.repeat(first_corners, sizes - 2), second_corners, second_corners + 1]
    )
    points = positions.astype(np.float64, copy=False).take(vertex_indices, axis=0)
    normals, has_inverted = _compute_fan_normals(points, triangles, sizes - 2)

    # A quad with an inverted fan triangle has its reflex corner on the other diagonal.
    quads = np.flatnonzero(has_inverted & (sizes == 4))
    quad_triangles = concatenate_ranges(first_triangles[quads], sizes[quads] - 2).reshape(-1, 2)
    triangles[quad_triangles] = first_corners[quads, None, None] + np.array([[1, 2, 3], [1, 3, 0]])

    for polygon in np.flatnonzero(has_inverted & (sizes > 4)):
        corner, triangle, size = first_corners[polygon], first_triangles[polygon], sizes[polygon]
        ears = _clip_ears(points[corner : corner + size], normals[polygon])
        triangles[triangle : triangle + size - 2] = corner + ears
    return np.asarray(vertex_indices.take(triangles))


def _compute_fan_normals(
    points: Array, triangles: Array, triangle_counts: Array
) -> tuple[Array, Array]:
    """Return each polygon's area-weighted normal, and whether a triangle of its fan is inverted.

    A fan with no inverted triangle covers its polygon exactly, even a concave one.
    """
    a, b, c = (points.take(corners, axis=0) for corners in triangles.T)
    area_vectors = np.cross(b - a, c - a)
    starts = compute_row_starts(triangle_counts)
    normals = np.add.reduceat(area_vectors, starts)
    alignment = np.einsum("ij,ij->i", area_vectors, np.repeat(normals, triangle_counts, axis=0))
    threshold = -_INVERSION_EPSILON * np.einsum("ij,ij->i", normals, normals)
    return normals, np.minimum.reduceat(alignment, starts) < threshold


def _clip_ears(points: Array, normal: Array) -> Array:
    """Return (n - 2) x 3 indices into the n corners of a concave polygon."""
    import mapbox_earcut  # imported lazily: few models need it

    dominant_axis = int(np.abs(normal).argmax())
    points_2d = np.ascontiguousarray(
        (points - points[0])[:, [(dominant_axis + 1) % 3, (dominant_axis + 2) % 3]]
    )
    ears = mapbox_earcut.triangulate_float64(
        points_2d, np.array([len(points_2d)], np.uint32)
    ).reshape(-1, 3)
    u, v = (points_2d[ears[:, corner]] - points_2d[ears[:, 0]] for corner in (1, 2))
    is_reversed = (u[:, 0] @ v[:, 1] - u[:, 1] @ v[:, 0]) * normal[dominant_axis] < 0
    # Earcut drops duplicate and collinear corners, so pad to n - 2 with degenerate triangles.
    triangles = np.zeros((len(points) - 2, 3), np.intp)
    triangles[: len(ears)] = ears[:, ::-1] if is_reversed else ears
    return triangles
