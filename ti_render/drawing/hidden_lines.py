"""Hidden-line removal in object space, after Roberts 1963.

A triangle hides the interval of a segment that is inside its three edges and behind its plane: four
linear inequalities. The method uses no sampling and no mesh connectivity.
"""

import numpy as np

from ti_render.core.validation import Array
from ti_render.drawing import intervals
from ti_render.drawing.bvh import BoxBVH, compute_bounds, make_segment_filter
from ti_render.drawing.intervals import Intervals
from ti_render.drawing.screen import (
    INVERSE_W,
    PIXEL_EPSILON,
    REVERSED_DEPTH,
    VIEW_OVER_W,
    XYZ,
    ScreenTriangles,
    clip_parameter_range,
    compute_lengths,
    snap_to_zero,
)

_MIN_INTERVAL_PIXELS = 1e-3  # shorter intervals, visible or hidden, merge with their neighbours
_MAX_UNMERGED_INTERVALS = 1 << 20
_FACES_PER_PASS, _MAX_EXTRA_PASSES = 80_000, 8


def split_by_visibility(
    segments: Array, is_culled: Array, faces: ScreenTriangles, is_front_facing: Array
) -> tuple[Intervals, Intervals]:
    """Return the visible and the hidden intervals of Nx2x7 screen-space `segments`.

    `is_culled` has one flag per segment, and `is_front_facing` one per face.
    """
    min_length = np.minimum(_MIN_INTERVAL_PIXELS / compute_lengths(segments), 0.25)
    low, high = compute_bounds(segments[..., XYZ])
    low[:, :2], high[:, :2], high[:, REVERSED_DEPTH] = (
        low[:, :2] - _MIN_INTERVAL_PIXELS,
        high[:, :2] + _MIN_INTERVAL_PIXELS,
        np.inf,
    )
    face_low, face_high = compute_bounds(faces.corners[..., XYZ])
    is_active, hidden = ~is_culled, intervals.make_full_intervals(np.flatnonzero(is_culled))
    node_filter = make_segment_filter(segments, _MIN_INTERVAL_PIXELS, is_active)
    for occluders in _partition_occluders(face_high[:, REVERSED_DEPTH], is_front_facing):
        chunks, unmerged_count = [hidden], 0
        for segment_indices, occluder_indices in BoxBVH(
            face_low[occluders], face_high[occluders]
        ).find_pairs(low, high, node_filter):
            chunks.append(
                occluded := _compute_hidden_intervals(
                    segments, segment_indices, faces, occluders[occluder_indices]
                )
            )
            is_active[occluded.get_covered_segments()] = False
            if (unmerged_count := unmerged_count + len(occluded.segment)) > _MAX_UNMERGED_INTERVALS:
                chunks, unmerged_count = [intervals.compute_union(chunks, min_length)], 0
                is_active[chunks[0].get_covered_segments()] = False
        hidden = intervals.compute_union(chunks, min_length)
        is_active[hidden.get_covered_segments()] = False
    hidden = hidden.select(hidden.stop - hidden.start > min_length[hidden.segment])
    return intervals.compute_complement(hidden, len(segments)), hidden


def _partition_occluders(reversed_depth: Array, is_front_facing: Array) -> list[Array]:
    """Split the face indices into passes: front faces from near to far, then back faces.

    The likeliest occluders come first, because a fully hidden segment skips the later passes.
    """
    front_indices = np.flatnonzero(is_front_facing)
    pass_count = 1 + min(len(front_indices) // _FACES_PER_PASS, _MAX_EXTRA_PASSES)
    return [
        *np.array_split(front_indices[np.argsort(-reversed_depth[front_indices])], pass_count),
        np.flatnonzero(~is_front_facing),
    ]


def compute_plane_distances(points: Array, faces: ScreenTriangles, face_indices: Array) -> Array:
    """Return NxK signed distances over w from N face planes to NxKx7 screen `points`.

    Positive values are on the camera's side.
    """
    distances = np.einsum("nkc,nc->nk", points[..., VIEW_OVER_W], faces.planes[face_indices])
    return snap_to_zero(distances, faces.plane_epsilon[face_indices, None] * points[..., INVERSE_W])


def compute_edge_distances(points: Array, edge_equations: Array) -> Array:
    """Return NxKx3 signed pixel distances from N faces' edges to NxK points, positive inside."""
    x, y = points[..., 0, None], points[..., 1, None]
    return snap_to_zero(
        x * edge_equations[:, None, :, 0]
        + y * edge_equations[:, None, :, 1]
        + edge_equations[:, None, :, 2],
        PIXEL_EPSILON,
    )


def _compute_hidden_intervals(
    segments: Array, segment_indices: Array, faces: ScreenTriangles, face_indices: Array
) -> Intervals:
    """Test segment-face pairs. Edges are inclusive, so adjacent faces leave no crack."""
    endpoints = segments[segment_indices]
    depths = -compute_plane_distances(endpoints, faces, face_indices)
    is_behind = (depths[:, 0] > 0) | (depths[:, 1] > 0)
    edge_distances = compute_edge_distances(
        endpoints[is_behind], faces.compute_edge_equations(face_indices[is_behind])
    )
    start, stop = clip_parameter_range(
        *np.dstack([edge_distances, depths[is_behind]]).swapaxes(0, 1)
    )
    return Intervals(segment_indices[is_behind], start, stop).select(start < stop)
