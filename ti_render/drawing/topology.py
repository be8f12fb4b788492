"""Edge-triangle adjacency of a mesh."""

from typing import NamedTuple

import numpy as np

from ti_render.core.validation import Array
from ti_render.core.welding import MIN_TOLERANCE, weld_points
from ti_render.drawing.bvh import BoxBVH

_OBLIQUE_AXES = np.array([(2, 3, 6), (3, -6, 2), (6, 2, -3)]) / 7  # orthonormal


class Edges(NamedTuple):
    vertices: Array  # Ex2 vertex indices
    faces: Array  # Ex2 triangle indices; a boundary edge repeats its only triangle
    is_flipped: Array  # whether the two triangles have inconsistent winding
    is_non_manifold: Array  # whether more than two triangles share the edge


def build_edges(positions: Array, triangles: Array, epsilon: float) -> Edges:
    """Return the edges after welding vertices. Degenerate and duplicate triangles are skipped.

    A boundary vertex within `epsilon` of a boundary edge is a T-junction, which splits that edge.
    """
    corners = weld_points(positions, MIN_TOLERANCE)[triangles]
    faces = np.flatnonzero((corners != np.roll(corners, 1, axis=1)).all(axis=1))
    edges = _match_triangles(corners, faces, len(positions))
    if (
        edges.is_non_manifold.any()
        or edges.is_flipped.any()
        or _has_duplicate_triangles(corners, edges)
    ):
        _, unique_indices = np.unique(np.sort(corners[faces], axis=1), axis=0, return_index=True)
        if len(unique_indices) < len(faces):
            edges = _match_triangles(corners, faces[np.sort(unique_indices)], len(positions))
    return _resolve_t_junctions(edges, positions.astype(float, copy=False), epsilon)


def _resolve_t_junctions(edges: Edges, positions: Array, epsilon: float) -> Edges:
    """Split the boundary edges at the vertices on them, and match the resulting half-edges."""
    is_boundary = edges.faces[:, 0] == edges.faces[:, 1]
    ends, faces = edges.vertices[is_boundary], edges.faces[is_boundary, 0]
    rows, vertices, fractions = _find_vertices_on_edges(ends, positions, epsilon)
    if not len(rows):
        return edges
    rows = np.concatenate([rows, np.arange(len(ends)).repeat(2)])
    order = np.lexsort((np.append(fractions, np.tile((0, 1), len(ends))), rows))
    rows, vertices = rows[order], np.append(vertices, ends)[order]
    starts = np.flatnonzero(rows[:-1] == rows[1:])
    matched = _match_half_edges(
        vertices[starts], vertices[starts + 1], faces[rows[starts]], len(positions)
    )
    return Edges(
        *(np.concatenate([old[~is_boundary], new]) for old, new in zip(edges, matched, strict=True))
    )


def _find_vertices_on_edges(
    ends: Array, positions: Array, epsilon: float
) -> tuple[Array, Array, Array]:
    """Return the row in `ends`, the vertex and its fraction along the edge, for each incidence."""
    chunks = [(np.empty(0, int), np.empty(0, int), np.empty(0))]
    starts, stops = positions[ends.T] - positions[ends[:1, 0]]
    lengths = np.linalg.norm(stops - starts, axis=1)
    directions = (stops - starts) / lengths[:, None]
    low, high = _compute_line_boxes(starts, stops, epsilon)
    for rows, others in BoxBVH(low, high).find_pairs(low, high):
        rows, vertices = rows[rows != others].repeat(2), ends[others[rows != others]].ravel()
        offsets = positions[vertices] - positions[ends[rows, 0]]
        along = np.einsum("ij,ij->i", offsets, directions[rows])
        distances = np.linalg.norm(offsets - along[:, None] * directions[rows], axis=1)
        is_on_edge = (along > epsilon) & (along < lengths[rows] - epsilon) & (distances <= epsilon)
        chunks.append((rows[is_on_edge], vertices[is_on_edge], (along / lengths[rows])[is_on_edge]))
    rows, vertices, fractions = map(np.concatenate, zip(*chunks, strict=True))
    _, first = np.unique(rows * len(positions) + vertices, return_index=True)
    return rows[first], vertices[first], fractions[first]


def _compute_line_boxes(starts: Array, stops: Array, epsilon: float) -> tuple[Array, Array]:
    """Return Nx3 boxes that intersect for collinear, overlapping edges, and for few other pairs.

    Two axes are functions of an edge's line alone. Boxes in space would pair all long edges.
    """
    lengths = np.linalg.norm(stops - starts, axis=1)
    directions, angle_errors = (stops - starts) / lengths[:, None], 4 * epsilon / lengths
    feet = starts - np.einsum("ij,ij->i", starts, directions)[:, None] * directions
    first_axis, second_axis, third_axis = _OBLIQUE_AXES
    centers = np.abs(directions @ first_axis), feet @ second_axis, (starts + stops) @ third_axis / 2
    radii = (
        angle_errors,
        angle_errors * np.linalg.norm(starts, axis=1) + 2 * epsilon,
        np.abs((stops - starts) @ third_axis) / 2 + epsilon,
    )
    return np.subtract(centers, radii).T, np.add(centers, radii).T


def _has_duplicate_triangles(corners: Array, edges: Edges) -> bool:
    """Return whether two triangles that share an edge also share their third vertex."""
    (first, second), index_sums = edges.faces.T, corners.sum(axis=1)
    return bool(((index_sums[first] == index_sums[second]) & (first != second)).any())


def _match_triangles(corners: Array, faces: Array, vertex_count: int) -> Edges:
    starts, stops = corners[faces].ravel(), np.roll(corners[faces], -1, axis=1).ravel()
    return _match_half_edges(starts, stops, faces.repeat(3), vertex_count)


def _match_half_edges(starts: Array, stops: Array, faces: Array, vertex_count: int) -> Edges:
    keys = np.minimum(starts, stops) * vertex_count + np.maximum(starts, stops)
    order = np.argsort(keys)
    edge_offsets = np.flatnonzero(np.diff(keys[order], prepend=-1))
    face_counts = np.diff(edge_offsets, append=len(keys))
    first, second = order[edge_offsets], order[edge_offsets + face_counts - 1]
    return Edges(
        np.stack([starts[first], stops[first]], axis=1),
        np.stack([faces[first], faces[second]], axis=1),
        (starts[first] == starts[second]) & (face_counts == 2),
        face_counts > 2,
    )
