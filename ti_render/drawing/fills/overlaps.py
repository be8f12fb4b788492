"""Determines the depth order of each pair of faces that overlap in screen space."""

from typing import NamedTuple

import numpy as np

from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.drawing.bvh import BoxBVH, compute_bounds
from ti_render.drawing.hidden_lines import compute_edge_distances, compute_plane_distances
from ti_render.drawing.screen import XY, ScreenTriangles, clip_parameter_range, slice_segments

MAX_OVERLAPS = 10_000_000


class Overlaps(NamedTuple):
    """Pairs of face indices, sorted by `back`. Intersecting faces are listed in both orders."""

    back: Array
    front: Array
    is_crossing: Array

    def compute_offsets(self, face_count: int) -> list[int]:
        """Return `face_count + 1` CSR offsets: the first pair of each face, then the pair count."""
        offsets: list[int] = np.searchsorted(self.back, np.arange(face_count + 1)).tolist()
        return offsets


def find_overlaps(faces: ScreenTriangles) -> Overlaps:
    """Find the overlapping pairs. Faces that only touch do not overlap.

    Of two coplanar faces, the earlier in the scene is in front.
    """
    points = np.ascontiguousarray(faces.corners[..., XY])
    low, high = compute_bounds(points)
    edge_equations = faces.compute_edge_equations(np.arange(len(points)))
    chunks = [Overlaps(np.empty(0, int), np.empty(0, int), np.empty(0, bool))]
    pair_count = 0
    for a, b in BoxBVH(low, high).find_pairs(low, high):
        a, b = a[a < b], b[a < b]
        for _ in range(2):  # separating axis test, on the edges of each face in turn
            is_inside = compute_edge_distances(points[a], edge_equations[b]) > 0
            is_overlapping = (is_inside[:, 0] | is_inside[:, 1] | is_inside[:, 2]).all(axis=1)
            a, b = b[is_overlapping], a[is_overlapping]
        if (pair_count := pair_count + len(a)) > MAX_OVERLAPS:
            raise Error(
                f"more than {MAX_OVERLAPS:,} pairs of triangles overlap in this view, too many "
                "to fill: simplify the model, or render it"
            )
        a_above, a_below = _classify_depth(faces, edge_equations, a, b)
        b_above, b_below = _classify_depth(faces, edge_equations, b, a)
        a_in_front, b_in_front = a_above | b_below, b_above | a_below
        is_coplanar, is_crossing = ~(a_in_front | b_in_front), a_in_front & b_in_front
        a_in_front |= is_coplanar & (faces.triangle_index[a] <= faces.triangle_index[b])
        b_in_front |= ~a_in_front
        chunks.append(Overlaps(b[a_in_front], a[a_in_front], is_crossing[a_in_front]))
        chunks.append(Overlaps(a[b_in_front], b[b_in_front], is_crossing[b_in_front]))
    columns = [np.concatenate(column) for column in zip(*chunks, strict=True)]
    order = np.argsort(columns[0], kind="stable")
    return Overlaps(*(column[order] for column in columns))


def _classify_depth(
    faces: ScreenTriangles, edge_equations: Array, a: Array, b: Array
) -> tuple[Array, Array]:
    """Return whether the boundary of `a`, clipped to `b`, is anywhere in front of and behind `b`.

    The overlap is convex and bounded by the two boundaries, so its depth extremes lie on them.
    """
    distances = compute_plane_distances(faces.corners[a], faces, b)
    edge_distances = compute_edge_distances(faces.corners[a], edge_equations[b])
    start, stop = clip_parameter_range(
        edge_distances.reshape(-1, 3), np.roll(edge_distances, -1, axis=1).reshape(-1, 3)
    )
    edge_overlaps = (start < stop).reshape(-1, 3)
    is_above = np.asarray((distances > 0).any(axis=1) & edge_overlaps.any(axis=1))
    is_below = np.asarray((distances < 0).any(axis=1) & edge_overlaps.any(axis=1))
    ambiguous = np.flatnonzero(is_above & is_below)  # only these pairs need the clipped edges
    corners = faces.corners[a[ambiguous]]
    edges = np.stack([corners, np.roll(corners, -1, axis=1)], axis=2).reshape(-1, 2, 7)
    clipped_edges = slice_segments(
        edges, *(parameter.reshape(-1, 3)[ambiguous].ravel() for parameter in (start, stop))
    )
    distances = compute_plane_distances(
        clipped_edges.reshape(-1, 6, 7), faces, b[ambiguous]
    ) * edge_overlaps[ambiguous].repeat(2, 1)
    is_above[ambiguous], is_below[ambiguous] = (
        (distances > 0).any(axis=1),
        (distances < 0).any(axis=1),
    )
    return is_above, is_below
