"""Clips triangles, whose corners may have any number of attributes, against a plane."""

import numpy as np

from ti_render.core.validation import Array


def clip_triangles(corners: Array, distances: Array) -> tuple[Array, Array]:
    """Clip triangles to where Nx3 `distances` are >= 0. Returns triangles and parent indices."""
    inside_counts = (distances >= 0).sum(axis=1)
    all_inside, one_inside, two_inside = (
        np.flatnonzero(inside_counts == count) for count in (3, 1, 2)
    )
    (apex, _, _), (left, right) = intersect_triangles_with_plane(
        corners[one_inside], distances[one_inside]
    )
    (_, b, c), (ab, ac) = intersect_triangles_with_plane(corners[two_inside], distances[two_inside])
    new_triangles = [
        np.stack(vertices, axis=1) for vertices in ((apex, left, right), (ab, b, c), (ab, c, ac))
    ]
    return np.concatenate([corners[all_inside], *new_triangles]), np.concatenate(
        [all_inside, one_inside, two_inside, two_inside]
    )


def intersect_triangles_with_plane(corners: Array, distances: Array) -> tuple[Array, Array]:
    """Intersect triangles that straddle a plane with it, given Nx3 signed `distances`.

    Returns:
        3xN vertices, starting at the one that is alone on its side of the plane, and the 2xN points
            where that vertex's edges meet the plane.
    """
    is_above = distances >= 0
    apex_index = (is_above == (is_above.sum(axis=1) == 1)[:, None]).argmax(axis=1)
    triangle_indices, vertex_order = (
        np.arange(len(corners)),
        (apex_index + np.arange(3)[:, None]) % 3,
    )
    points, distance = (
        corners[triangle_indices, vertex_order],
        distances[triangle_indices, vertex_order][..., None],
    )
    # Symmetric in the two endpoints, so adjacent triangles get bit-identical points.
    return points, (points[1:] * distance[0] - points[0] * distance[1:]) / (
        distance[0] - distance[1:]
    )
