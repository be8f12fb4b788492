"""Polygon clipping (Weiler and Atherton 1977), in exact arithmetic.

Both boundaries are split at every intersection. The sub-edges that bound the result are selected,
then traced into rings, switching polygon at the intersections.

Points and lines are homogeneous triples of Python integers. A sub-edge keeps the line equation of
its input edge, so every point is the intersection of two input lines, however many clips precede
it: the integers do not grow, and shared edges and vertices need no tolerance.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array

MAX_VERTICES = 2000  # per polygon; time is proportional to the product of the two counts

type Homogeneous = tuple[int, int, int]
# start, stop, and a line that is positive inside.
type Edge = tuple[Homogeneous, Homogeneous, Homogeneous]
type Region = list[Edge]

_OUTSIDE, _INSIDE, _SAME_DIRECTION, _OPPOSITE_DIRECTION = range(4)
_SELECTED_LOCATIONS = {  # operation: (locations of subject edges, location of clip edges)
    "intersection": ((_INSIDE, _SAME_DIRECTION), _INSIDE),
    "union": ((_OUTSIDE, _SAME_DIRECTION), _OUTSIDE),
    "difference": ((_OUTSIDE, _OPPOSITE_DIRECTION), _INSIDE),
}


def clip_polygon(
    subject: Sequence[ArrayLike], clip: Sequence[ArrayLike], operation: str = "intersection"
) -> list[Array]:
    """Return the `intersection`, `union` or `difference` of two polygons.

    Each polygon is a list of Nx2 rings of either winding, which may touch but not cross. A ring
    inside another is a hole. In the result, outer rings have positive signed area and holes
    negative.
    """
    operation = validation.make_choice_validator(*_SELECTED_LOCATIONS)(operation, "operation")
    polygons = [_validate_polygon(subject, "subject"), _validate_polygon(clip, "clip")]
    max_coordinate = max(
        (float(np.abs(ring).max()) for rings in polygons for ring in rings), default=1.0
    )
    # Exact down to 2 ** -27 of max_coordinate.
    shift = min(80 - math.frexp(max_coordinate)[1], 1000)
    subject_region, clip_region = (
        _merge_rings(
            [
                make_region([(int(x), int(y)) for x, y in np.ldexp(ring, shift).tolist()])
                for ring in rings
            ]
        )
        for rings in polygons
    )
    return extract_rings(combine_regions(subject_region, clip_region, operation), 2.0**shift)


def make_region(points: Sequence[Sequence[int]]) -> Region:
    """Return the region inside a simple ring of integer `points`, of either winding."""
    corners = [(x, y, 1) for x, y in points]
    pairs = zip(corners, corners[1:] + corners[:1], strict=True)
    edges = [
        (p, q, (p[1] - q[1], q[0] - p[0], p[0] * q[1] - p[1] * q[0])) for p, q in pairs if p != q
    ]
    area = sum(line[2] for _, _, line in edges)
    return edges if area > 0 else _reverse_edges(edges) if area else []


def combine_regions(subject: Region, clip: Region, operation: str) -> Region:
    """Apply the Boolean `operation` to two regions."""
    subject_locations, clip_location = _SELECTED_LOCATIONS[operation]
    subject_splits: list[set[Homogeneous]] = [set() for _ in subject]
    clip_splits: list[set[Homogeneous]] = [set() for _ in clip]
    for (p, q, (a, b, c)), split_points in zip(subject, subject_splits, strict=True):
        for (r, s, (d, e, f)), clip_split_points in zip(clip, clip_splits, strict=True):
            distance_r, distance_s = a * r[0] + b * r[1] + c * r[2], a * s[0] + b * s[1] + c * s[2]
            if distance_r * distance_s > 0 or not (distance_r or distance_s):
                continue  # a collinear edge needs no split until its boundary leaves the line
            if (d * p[0] + e * p[1] + f * p[2]) * (d * q[0] + e * q[1] + f * q[2]) <= 0:
                x, y, w = b * f - c * e, c * d - a * f, a * e - b * d
                divisor = math.gcd(x, y, w) * (1 if w > 0 else -1)
                split_points.add(point := (x // divisor, y // divisor, w // divisor))
                clip_split_points.add(point)
    subject_edges = [
        edge
        for edge, location in _split_and_classify(subject, subject_splits, clip)
        if location in subject_locations
    ]
    clip_edges = [
        edge
        for edge, location in _split_and_classify(clip, clip_splits, subject)
        if location == clip_location
    ]
    return subject_edges + (_reverse_edges(clip_edges) if operation == "difference" else clip_edges)


def extract_rings(region: Region, scale: float) -> list[Array]:
    """Trace `region` into Nx2 float rings, divided by `scale`. No ring repeats a vertex."""
    outgoing: defaultdict[Homogeneous, list[Edge]] = defaultdict(list)
    for edge in region:
        outgoing[edge[0]].append(edge)
    rings = []
    for start in list(outgoing):
        path: list[Edge] = []
        visited, point = {start: 0}, start
        while candidates := outgoing[point]:
            if path and len(candidates) > 1:
                candidates.sort(key=lambda edge: _compute_turn_angle(path[-1][2], edge[2]))
            path.append(candidates.pop())
            if (point := path[-1][1]) in visited:
                ring, path[visited[point] :] = path[visited[point] :], []
                for edge in ring[1:]:
                    del visited[edge[0]]
                rings.append(_get_corner_points(ring, scale))
            else:
                visited[point] = len(path)
    return [ring for ring in rings if len(ring) > 2]


def _validate_polygon(polygon: Any, name: str) -> list[Array]:
    if not isinstance(polygon, Iterable):
        raise Error(f"{name} must be a list of Nx2 rings, not {validation.describe_value(polygon)}")
    rings = [
        validation.validate_float_array(ring, f"{name}[{k}]", (None, 2))
        for k, ring in enumerate(polygon)
    ]
    if (count := sum(map(len, rings))) > MAX_VERTICES:
        raise Error(f"{name} has {count:,} vertices, and clipping takes at most {MAX_VERTICES:,}")
    return [ring for ring in rings if len(ring) > 2]


def _merge_rings(rings: list[Region]) -> Region:
    """Combine `rings` into one region by the even-odd rule."""
    region: Region = []
    for ring in rings:
        if outside := combine_regions(ring, region, "difference"):
            region = combine_regions(combine_regions(region, ring, "difference"), outside, "union")
        else:
            region = combine_regions(region, ring, "difference")
    return region


def _reverse_edges(edges: Region) -> Region:
    return [(q, p, (-a, -b, -c)) for p, q, (a, b, c) in edges]


def _split_and_classify(
    edges: Region, split_points: list[set[Homogeneous]], other: Region
) -> Iterator[tuple[Edge, int]]:
    """Yield each sub-edge and its location relative to `other`, which changes only at a split."""
    previous_end, location = None, _OUTSIDE
    for edge, points in zip(edges, split_points, strict=True):
        p, q, line = edge
        if not points:
            location = location if p == previous_end else _classify_edge(edge, other)
            yield edge, location
        else:
            interior_points = list(points - {p, q})
            if len(interior_points) > 1:
                interior_points.sort(
                    key=functools.cmp_to_key(functools.partial(_compare_along_line, line))
                )
            for point in (*interior_points, q):
                yield (p, point, line), (location := _classify_edge((p, point, line), other))
                p = point
        previous_end = None if q in points else q


def _compare_along_line(line: Homogeneous, p: Homogeneous, q: Homogeneous) -> int:
    """Return a positive value if `p` is farther along `line` than `q`, negative if nearer."""
    a, b, _ = line
    return (b * p[0] - a * p[1]) * q[2] - (b * q[0] - a * q[1]) * p[2]


def _classify_edge(edge: Edge, region: Region) -> int:
    """Return the location of `edge` relative to `region`, by the winding number of its midpoint.

    `edge` must meet the region's boundary only at its endpoints or along its full length.
    """
    (px, py, pw), (qx, qy, qw), (u, v, _) = edge
    x, y, w = px * qw + qx * pw, py * qw + qy * pw, 2 * pw * qw  # the midpoint
    winding = 0
    for r, s, (a, b, c) in region:
        r_above, s_above = r[1] * w > y * r[2], s[1] * w > y * s[2]
        side = a * x + b * y + c * w
        if side == 0 and a * v == b * u:
            if (
                _compare_along_line((a, b, c), (x, y, w), r)
                >= 0
                >= _compare_along_line((a, b, c), (x, y, w), s)
            ):
                return _SAME_DIRECTION if a * u + b * v > 0 else _OPPOSITE_DIRECTION
        if r_above != s_above and side and (side > 0) == s_above:
            winding += 1 if s_above else -1
    return _INSIDE if winding else _OUTSIDE


def _compute_turn_angle(before: Homogeneous, after: Homogeneous) -> float:
    """Return the signed angle in radians from line `before` to line `after`."""
    (a, b, _), (d, e, _) = before, after
    return math.atan2(a * e - b * d, a * d + b * e)


def _get_corner_points(ring: Region, scale: float) -> Array:
    """Return the vertices of `ring` as floats, omitting collinear ones."""
    corners = [
        (x / w / scale, y / w / scale)
        for (_, _, before), ((x, y, w), _, after) in zip(ring[-1:] + ring[:-1], ring, strict=True)
        if before[0] * after[1] != before[1] * after[0]
    ]
    return np.array(corners)
