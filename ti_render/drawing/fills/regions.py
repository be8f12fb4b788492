"""Computes the visible region of each face, so that no opaque point is painted twice."""

from collections.abc import Iterator, Sequence

import numpy as np

from ti_render.core.validation import Array
from ti_render.drawing.bvh import compute_bounds
from ti_render.drawing.fills import painter
from ti_render.drawing.fills.occlusion import compute_centroid_distances, cull_occluded_faces
from ti_render.drawing.fills.overlaps import Overlaps, find_overlaps
from ti_render.drawing.fills.weiler_atherton import (
    Region,
    combine_regions,
    extract_rings,
    make_region,
)
from ti_render.drawing.screen import VIEW_OVER_W, XY, ScreenTriangles

_SUBPIXEL_SCALE = 2.0**24  # fixed-point units per pixel
_MIN_RING_AREA = 1e-5  # square pixels
_MAX_TILE_OCCLUDERS = 96
_MAX_SIDE_FRACTION = 0.75  # of a region's occluders; a cut that leaves more on one side is not made
_FAR_COORDINATE = 1 << 42  # fixed-point, beyond any image


def compute_visible_regions(faces: ScreenTriangles) -> Iterator[tuple[int, list[Array]]]:
    """Yield each visible triangle's index in the model, and its rings. Holes have negative area."""
    faces, overlaps = cull_occluded_faces(faces, find_overlaps(faces))
    for face, rings in subtract_occluders(faces, overlaps, len(faces.triangle_index)):
        yield int(faces.triangle_index[face]), rings


def compute_translucent_regions(
    translucent: ScreenTriangles, opaque: ScreenTriangles
) -> Iterator[tuple[int, int, list[Array]]]:
    """Yield (triangle index in the model, depth layer, rings) for each visible translucent part.

    Parts in one layer do not overlap, and each layer is painted over the lower ones.
    """
    if not len(translucent.triangle_index):
        return
    ordered = painter.order_faces(translucent, find_overlaps(translucent))
    count = len(ordered.triangle_index)
    faces = ScreenTriangles(*map(np.concatenate, zip(ordered, opaque, strict=True)))
    overlaps = find_overlaps(faces)
    layers = [0] * count
    pairs = np.sort([overlaps.back, overlaps.front], axis=0)
    pairs = pairs[:, pairs[1] < count]
    for earlier, later in pairs[:, np.argsort(pairs[1], kind="stable")].T.tolist():
        layers[later] = max(layers[later], layers[earlier] + 1)
    is_occlusion = (overlaps.back < count) & (overlaps.front >= count)
    occlusions = Overlaps(*(column[is_occlusion] for column in overlaps))
    for face, rings in subtract_occluders(faces, occlusions, count):
        yield int(faces.triangle_index[face]), layers[face], rings


def subtract_occluders(
    faces: ScreenTriangles, overlaps: Overlaps, count: int
) -> Iterator[tuple[int, list[Array]]]:
    """Yield the index and the remaining rings of each of the first `count` faces that has any."""
    offsets = overlaps.compute_offsets(len(faces.triangle_index))
    points = faces.corners[..., XY]
    face_regions = [make_region(triangle) for triangle in _to_fixed_point(points)]

    # Subtract the occluders that best cover the centroid first: they often leave nothing to clip.
    order = np.lexsort(
        (-compute_centroid_distances(faces, overlaps.back, overlaps.front), overlaps.back)
    )
    front, is_crossing = overlaps.front[order].tolist(), overlaps.is_crossing[order].tolist()
    low, high = (bound[front] * _SUBPIXEL_SCALE for bound in compute_bounds(points))
    for face, face_region in enumerate(face_regions[:count]):
        rings, pair_indices = [], range(offsets[face], offsets[face + 1])
        for region, tile_pairs in _split_into_tiles(face_region, pair_indices, low, high):
            for pair_index in tile_pairs:
                occluder = (
                    _clip_to_front_of(faces, front[pair_index], face)
                    if is_crossing[pair_index]
                    else face_regions[front[pair_index]]
                )
                if not _is_disjoint(region, occluder):
                    region = combine_regions(region, occluder, "difference")
                if not region:
                    break
            rings += extract_rings(region, _SUBPIXEL_SCALE)
        if rings := [ring for ring in rings if abs(_compute_signed_area(ring)) > _MIN_RING_AREA]:
            yield face, rings


def _split_into_tiles(
    region: Region, pair_indices: Sequence[int], low: Array, high: Array
) -> Iterator[tuple[Region, Sequence[int]]]:
    """Yield parts of a convex `region` with their occluders, whose Nx2 bounds are `low` and `high`.

    Subtraction is quadratic in the number of occluders, so a region with many is bisected.
    """
    if len(pair_indices) <= _MAX_TILE_OCCLUDERS:
        yield region, pair_indices
        return
    rows = np.array(pair_indices)
    centers = (low[rows] + high[rows]) / 2
    axis = int(np.ptp(centers, axis=0).argmax())
    cut = int(np.median(centers[:, axis]))
    sides = rows[low[rows, axis] <= cut + 1], rows[high[rows, axis] >= cut - 1]
    if max(map(len, sides)) > _MAX_SIDE_FRACTION * len(rows):
        yield region, pair_indices
        return
    for side, far in zip(sides, (-_FAR_COORDINATE, _FAR_COORDINATE), strict=True):
        corners = np.array([(cut, -far), (far, -far), (far, far), (cut, far)])[:, [axis, 1 - axis]]
        if _compute_signed_area(corners.astype(float)) < 0:
            corners = corners[::-1]
        if part := combine_regions(region, make_region(corners.tolist()), "intersection"):
            yield from _split_into_tiles(part, side.tolist(), low, high)


def _to_fixed_point(points: Array) -> list[list[list[int]]]:
    rounded: list[list[list[int]]] = np.rint(points * _SUBPIXEL_SCALE).astype(np.int64).tolist()
    return rounded


def _is_disjoint(region: Region, convex: Region) -> bool:
    """Return whether an edge of `convex` separates it from all of `region`."""
    for _, _, (a, b, c) in convex:
        for (x, y, w), _, _ in region:
            if a * x + b * y + c * w > 0:
                break
        else:
            return True
    return not convex


def _clip_to_front_of(faces: ScreenTriangles, face: int, other: int) -> Region:
    """Return the part of `face` that is in front of the plane of `other` (Sutherland-Hodgman)."""
    corners = faces.corners[face]
    distances, points = corners[:, VIEW_OVER_W] @ faces.planes[other], corners[:, XY]
    vertices = []
    for i, j in ((0, 1), (1, 2), (2, 0)):
        if distances[i] >= 0:
            vertices.append(points[i])
        if distances[i] * distances[j] < 0:
            vertices.append(
                (points[j] * distances[i] - points[i] * distances[j])
                / (distances[i] - distances[j])
            )
    return make_region(_to_fixed_point(np.reshape(vertices, (1, -1, 2)))[0])


def _compute_signed_area(ring: Array) -> float:
    x, y = (ring - ring[0]).T
    return float(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2
