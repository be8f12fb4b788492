"""Depth sorting (Newell, Newell and Sancha, 1972): paint back to front, with no depth buffer.

The farthest polygon is painted once it is known to occlude no remaining polygon. One that it does
occlude is painted first instead. If that forms a cycle, a polygon is split in two.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ti_render.core.errors import Error
from ti_render.core.validation import Array, Size
from ti_render.raster.grid import SUBPIXELS
from ti_render.rendering.pipeline.screen_triangles import ScreenTriangles

MAX_SPLITS = 5000
_DEPTH_EPSILON = 2e-6  # relative; the z-buffer also treats a smaller difference as a tie
_OVERLAP_EPSILON = 1e-6  # pixels; polygons that overlap by less only touch

type Line = tuple[float, float, float]  # its value is its dot product with (x, y, 1)
type Points = list[tuple[float, float]]


class Polygon(NamedTuple):
    """A triangle, or the convex part of it where none of `split_lines` is negative."""

    triangle_index: int
    points: Points
    plane: Line
    primitive_key: int
    split_lines: tuple[Line, ...] = ()


def compute_visible_keys(triangles: ScreenTriangles, size: Size) -> Array:
    """Return the HxW int32 primitive key that is visible at each pixel centre."""
    primitive_keys = np.zeros(size[::-1], np.int32)
    for polygon in sort_back_to_front(triangles):
        (left, top), (right, bottom) = (
            triangles.first[polygon.triangle_index],
            triangles.last[polygon.triangle_index] + 1,
        )
        columns, rows = np.arange(left, right), np.arange(top, bottom)[:, None]
        is_covered = triangles.is_inside_edges(polygon.triangle_index, columns, rows).all(axis=0)
        for a, b, c in polygon.split_lines:
            is_covered &= a * columns + b * rows + c >= 0
        primitive_keys[top:bottom, left:right][is_covered] = polygon.primitive_key
    return primitive_keys


def sort_back_to_front(triangles: ScreenTriangles) -> Iterator[Polygon]:
    """Yield the polygons in an order in which none occludes a later one."""
    pending = _PendingPolygons(triangles)
    for farthest in range(len(triangles.primitive_keys)):
        stack = [farthest]  # and its parts, if it is split
        while stack:
            chain = [stack.pop()]  # each of these occludes the next
            while chain and pending.is_pending[chain[-1]]:
                occluded = pending.find_occluded(chain[-1])
                if occluded is not None and occluded not in chain:
                    chain.append(occluded)
                elif occluded is not None and (
                    split := pending.split_cycle(chain[chain.index(occluded) :])
                ):
                    del chain[chain.index(split[0]) :]
                    stack += split[1:]
                else:
                    yield pending.pop_polygon(chain.pop())


class _PendingPolygons:
    """The polygons not yet painted: triangles, farthest first, and then the parts of split ones."""

    def __init__(self, triangles: ScreenTriangles) -> None:
        self._depth_ranges, self._polygons = triangles.depth_ranges.tolist(), list[Polygon]()
        capacity = len(triangles.primitive_keys) + 2 * MAX_SPLITS
        self.is_pending, self._boxes = np.zeros(capacity, bool), np.empty((5, capacity))
        self._nearest = np.empty(capacity)
        for index in np.argsort(triangles.depth_ranges[:, 0], kind="stable").tolist():
            points = [(x, y) for x, y in (triangles.corners[index] / SUBPIXELS).tolist()]
            plane = tuple(triangles.depth_planes[index].tolist())
            self._add_polygon(Polygon(index, points, plane, int(triangles.primitive_keys[index])))

    def pop_polygon(self, polygon_index: int) -> Polygon:
        self.is_pending[polygon_index] = False
        return self._polygons[polygon_index]

    def find_occluded(self, polygon_index: int) -> int | None:
        """Return a polygon that this one partly occludes. Newell's first tests compare extents."""
        count, polygon = len(self._polygons), self._polygons[polygon_index]
        left, top, right, bottom, farthest = self._boxes[:, :count]
        overlaps = self.is_pending[:count] & (farthest <= self._nearest[polygon_index])
        overlaps &= (left < right[polygon_index]) & (right > left[polygon_index])
        overlaps &= (top < bottom[polygon_index]) & (bottom > top[polygon_index])
        others = (other for other in np.flatnonzero(overlaps).tolist() if other != polygon_index)
        return next((other for other in others if _occludes(polygon, self._polygons[other])), None)

    def split_cycle(self, cycle: list[int]) -> list[int]:
        """Split a polygon by another's plane. Return its index and its two parts', or [].

        Some polygon of a cycle crosses the plane of any other, unless they tie in depth.
        """
        for splitter, polygon_index in itertools.permutations(reversed(cycle), 2):
            polygon = self._polygons[polygon_index]
            a, b, c = difference = _subtract_planes(polygon, self._polygons[splitter])
            differences = _evaluate_line(difference, polygon.points)
            tolerance = _compute_depth_tolerance(polygon)
            if min(differences) < -tolerance and max(differences) > tolerance:
                if len(self._polygons) == len(self.is_pending):
                    raise Error(f"depth_sort: these triangles need more than {MAX_SPLITS:,} splits")
                self.pop_polygon(polygon_index)
                for line in (difference, (-a, -b, -c)):
                    points = _clip_polygon(polygon.points, line)
                    split_lines = (*polygon.split_lines, line)
                    self._add_polygon(polygon._replace(points=points, split_lines=split_lines))
                return [polygon_index, len(self._polygons) - 2, len(self._polygons) - 1]
        return []

    def _add_polygon(self, polygon: Polygon) -> None:
        polygon_index, (minimum, maximum) = (
            len(self._polygons),
            self._depth_ranges[polygon.triangle_index],
        )
        xs, ys = zip(*polygon.points, strict=True)
        reversed_depths = [
            min(max(value, minimum), maximum)
            for value in _evaluate_line(polygon.plane, polygon.points)
        ]
        self._boxes[:, polygon_index] = min(xs), min(ys), max(xs), max(ys), min(reversed_depths)
        self._nearest[polygon_index] = max(reversed_depths) + _compute_depth_tolerance(polygon)
        self.is_pending[polygon_index] = True
        self._polygons.append(polygon)


def _occludes(p: Polygon, q: Polygon) -> bool:
    """Newell's other tests: is p behind q's plane, q in front of p's, or are they disjoint?"""
    difference, tolerance = _subtract_planes(p, q), _compute_depth_tolerance(p)
    threshold = (
        -tolerance
        if p.primitive_key > q.primitive_key
        and max(map(abs, _evaluate_line(difference, p.points))) <= tolerance
        else tolerance
    )
    if (
        max(_evaluate_line(difference, p.points)) <= threshold
        or max(_evaluate_line(difference, q.points)) <= threshold
    ):
        return False
    overlap = p.points
    for (x0, y0), (x1, y1) in zip(q.points, q.points[1:] + q.points[:1], strict=True):
        a, b = y0 - y1, x1 - x0
        if (length := abs(a) + abs(b)) > _OVERLAP_EPSILON:
            overlap = _clip_polygon(overlap, (a, b, -a * x0 - b * y0 - _OVERLAP_EPSILON * length))
        if not overlap:
            return False
    return max(_evaluate_line(difference, overlap)) > threshold


def _subtract_planes(p: Polygon, q: Polygon) -> Line:
    """Return how much nearer p's depth plane is than q's."""
    return p.plane[0] - q.plane[0], p.plane[1] - q.plane[1], p.plane[2] - q.plane[2]


def _compute_depth_tolerance(polygon: Polygon) -> float:
    return _DEPTH_EPSILON * max(map(abs, _evaluate_line(polygon.plane, polygon.points)))


def _evaluate_line(line: Line, points: Points) -> list[float]:
    a, b, c = line
    return [a * x + b * y + c for x, y in points]


def _clip_polygon(points: Points, line: Line) -> Points:
    """Return the part of a convex polygon where `line` is not negative (Sutherland and Hodgman)."""
    clipped, values = [], _evaluate_line(line, points)
    for k, (x1, y1) in enumerate(points):
        (x0, y0), previous_value, value = points[k - 1], values[k - 1], values[k]
        if previous_value * value < 0:
            t = previous_value / (previous_value - value)
            clipped.append((x0 + t * (x1 - x0), y0 + t * (y1 - y0)))
        if value >= 0:
            clipped.append((x1, y1))
    return clipped
