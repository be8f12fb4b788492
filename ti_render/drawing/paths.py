"""Removes duplicate line segments and joins the rest into polylines."""

import itertools

import numpy as np

from ti_render.core.validation import Array
from ti_render.drawing import intervals
from ti_render.drawing.bvh import BoxBVH, compute_bounds, make_segment_filter
from ti_render.drawing.screen import XY, compute_lengths, slice_segments

_WELD_DISTANCE = 2e-3  # pixels: the float32 error between nominally coincident lines
_COLLINEAR_RADIANS = 1e-3


def remove_collinear_overlaps(segments: Array, is_hidden: Array) -> tuple[Array, Array]:
    """Remove the parts of Nx2x7 `segments` that coincide with a segment of higher priority.

    Visible segments take priority over hidden ones, then longer over shorter. Returns the remaining
    sub-segments and the index of each one's parent.
    """
    length, endpoints = compute_lengths(segments), segments[..., XY]
    priority = np.argsort(np.lexsort((-length, is_hidden)))
    min_length = np.minimum(_WELD_DISTANCE / length, 0.25)
    low, high = compute_bounds(endpoints)
    is_active, chunks = np.ones(len(endpoints), bool), []
    node_filter = make_segment_filter(endpoints, _WELD_DISTANCE, is_active)
    for query, candidate in BoxBVH(low, high).find_pairs(
        low - _WELD_DISTANCE, high + _WELD_DISTANCE, node_filter
    ):
        query, candidate = (
            indices[priority[candidate] < priority[query]] for indices in (query, candidate)
        )
        direction = ((endpoints[query, 1] - endpoints[query, 0]) / length[query, None])[:, None]
        offsets = endpoints[candidate] - endpoints[query, :1]
        t, distances = (
            (offsets * direction).sum(axis=2) / length[query, None],
            _cross_2d(direction, offsets),
        )
        t_clamped = t.clip(0, 1)
        with np.errstate(divide="ignore", invalid="ignore"):  # perpendicular segments
            slope = np.diff(distances) / np.diff(t)
            is_collinear = (
                np.abs(distances[:, :1] + (t_clamped - t[:, :1]) * slope) < _WELD_DISTANCE
            ).all(axis=1)
        duplicates = intervals.Intervals(query, t_clamped.min(axis=1), t_clamped.max(axis=1))
        # A tiny segment can be within the tolerance and yet transverse.
        is_collinear &= np.abs(slope[:, 0]) < length[query]
        chunks.append(
            duplicates := duplicates.select(
                is_collinear & (duplicates.stop - duplicates.start > min_length[query])
            )
        )
        is_active[duplicates.get_covered_segments()] = False
    segment_indices, start, stop = intervals.compute_complement(
        intervals.compute_union(chunks, min_length), len(endpoints)
    )
    return slice_segments(segments[segment_indices], start, stop), segment_indices


def join_segments(segments: Array, groups: Array) -> list[tuple[int, Array]]:
    """Return (group, Kx2 polyline) pairs. A closed polyline repeats its first point.

    Segments of one group are joined at shared endpoints, preferring the smallest turn.
    """
    if not len(segments):
        return []
    points = segments[..., XY].reshape(-1, 2)  # segment n has endpoints 2n and 2n + 1
    welded_index = _weld_endpoints(points, groups.repeat(2))
    is_degenerate = (welded_index[::2] == welded_index[1::2]).repeat(2)
    partner = _pair_endpoints(points, welded_index, np.flatnonzero(~is_degenerate))
    points = points[welded_index]

    next_endpoint, is_used = partner.tolist(), is_degenerate[::2].tolist()
    chain: list[int] = []
    path_offsets = [0]
    for endpoint in itertools.chain(np.flatnonzero(partner < 0).tolist(), range(0, len(points), 2)):
        if not is_used[endpoint // 2]:
            chain.append(endpoint)
            while endpoint >= 0 and not is_used[endpoint // 2]:
                is_used[endpoint // 2] = True
                chain.append(endpoint ^ 1)
                endpoint = next_endpoint[endpoint ^ 1]
            path_offsets.append(len(chain))
    points = points[chain]
    is_corner = _find_corners(points, np.array(path_offsets))
    return [
        (
            int(groups[chain[first] // 2]),
            _rotate_loop_to_corner(points[first:last][is_corner[first:last]]),
        )
        for first, last in itertools.pairwise(path_offsets)
    ]


def _cross_2d(a: Array, b: Array) -> Array:
    return np.asarray(a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0])


def _weld_endpoints(points: Array, groups: Array) -> Array:
    """Return for each point the index of the first coincident point in its group.

    Points within `_WELD_DISTANCE` share a cell in at least one of three staggered grids.
    """
    welded_index = np.arange(len(points))
    for grid_offset in (0.1, 0.43, 0.77):
        x, y = (
            np.floor(points[welded_index] / (3 * _WELD_DISTANCE) + grid_offset).astype(np.int64).T
        )
        order = np.lexsort((x << 32 | y, groups))
        is_new_cell = np.diff([x[order], y[order], groups[order]], prepend=-2).any(axis=0)
        welded_index[order] = welded_index[order[is_new_cell]][np.cumsum(is_new_cell) - 1]
    return welded_index


def _pair_endpoints(points: Array, welded_index: Array, endpoints: Array) -> Array:
    """Return for each endpoint the endpoint at which its polyline continues, or -1."""
    partner = np.full(len(points), -1)
    endpoints = endpoints[np.argsort(welded_index[endpoints], kind="stable")]
    directions = points[np.arange(len(points)) ^ 1] - points
    directions /= np.maximum(np.hypot(*directions.T), 1e-300)[:, None]
    vertex_offsets = np.flatnonzero(np.diff(welded_index[endpoints], prepend=-1))
    valences = np.diff(vertex_offsets, append=len(endpoints))
    for valence in np.unique(valences[valences > 1]).tolist():
        incident = endpoints[vertex_offsets[valences == valence, None] + np.arange(valence)]
        if valence > 16:  # the centre of a triangle fan: any pairing is acceptable
            first, second = incident[:, : valence - 1 : 2], incident[:, 1::2]
            partner[first], partner[second] = second, first
            continue
        vertex_indices = np.arange(len(incident))
        cosines = directions[incident] @ directions[incident].swapaxes(1, 2) + 9 * np.eye(valence)
        for _ in range(valence // 2):
            i, j = np.divmod(cosines.reshape(len(vertex_indices), -1).argmin(axis=1), valence)
            first, second = incident[vertex_indices, i], incident[vertex_indices, j]
            partner[first], partner[second] = second, first
            cosines[vertex_indices, i] = cosines[vertex_indices, j] = cosines[
                vertex_indices, :, i
            ] = cosines[vertex_indices, :, j] = 9
    return partner


def _is_collinear(before: Array, after: Array) -> Array:
    return np.asarray(
        np.abs(_cross_2d(before, after)) < _COLLINEAR_RADIANS * (before * after).sum(axis=-1)
    )


def _find_corners(points: Array, path_offsets: Array) -> Array:
    """Return a keep mask for the points of concatenated polylines that start at `path_offsets`."""
    is_corner, steps = np.ones(len(points), bool), np.diff(points, axis=0)
    is_corner[1:-1] = ~_is_collinear(steps[:-1], steps[1:])
    is_corner[path_offsets[:-1]] = is_corner[path_offsets[1:] - 1] = True
    # Small turns accumulate, so keep any run that deviates from its chord.
    corner_indices, collinear_indices = np.flatnonzero(is_corner), np.flatnonzero(~is_corner)
    run = np.searchsorted(corner_indices, collinear_indices)
    start, chord = (
        points[corner_indices[run - 1]],
        points[corner_indices[run]] - points[corner_indices[run - 1]],
    )
    exceeds_tolerance = np.abs(
        _cross_2d(chord, points[collinear_indices] - start)
    ) >= _WELD_DISTANCE * np.hypot(*chord.T)
    is_corner[collinear_indices[np.isin(run, run[exceeds_tolerance])]] = True
    return is_corner


def _rotate_loop_to_corner(path: Array) -> Array:
    """Drop the first point of a closed `path` if it lies in the interior of a straight edge."""
    if len(path) > 4 and (path[0] == path[-1]).all():
        before, after = path[0] - path[-2], path[1] - path[0]
        if _is_collinear(before, after) and abs(
            _cross_2d(before, after)
        ) < _WELD_DISTANCE * np.hypot(*(before + after)):
            return np.vstack([path[1:-1], path[1]])
    return path
