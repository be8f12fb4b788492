"""The painter's algorithm: sorts faces back to front, and splits those that have no valid order.

Faces are sorted topologically by overlap. Each strongly connected component (faces that intersect
or overlap in a cycle) gets its own BSP tree (Fuchs, Kedem and Naylor 1980), so no other face is
split.
"""

from collections.abc import Iterator

import numpy as np

from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.drawing.clipping import clip_triangles
from ti_render.drawing.fills.occlusion import cull_occluded_faces
from ti_render.drawing.fills.overlaps import Overlaps, find_overlaps
from ti_render.drawing.screen import (
    INVERSE_W,
    PIXEL_EPSILON,
    VIEW_OVER_W,
    XY,
    ScreenTriangles,
    compute_signed_areas,
    snap_to_zero,
)

MAX_SUB_FACES = 500_000

_SPLITTER_CANDIDATES = 8  # planes evaluated per BSP node


def sort_back_to_front(faces: ScreenTriangles) -> tuple[Array, Array]:
    """Return Nx3x2 triangles in painting order, and each one's triangle index in the model."""
    ordered = order_faces(*cull_occluded_faces(faces, find_overlaps(faces)))
    return ordered.corners[..., XY], ordered.triangle_index


def order_faces(faces: ScreenTriangles, overlaps: Overlaps) -> ScreenTriangles:
    """Return `faces` from back to front, with those that have no valid order split."""
    components = _sort_components_by_depth(
        overlaps.compute_offsets(len(faces.triangle_index)), overlaps.front.tolist()
    )
    corners, face_indices = [faces.corners[:0]], [np.empty(0, int)]
    unsplit_faces: list[int] = []
    sub_face_count = 0
    for component in [*components, []]:
        if len(component) == 1:
            unsplit_faces += component
            continue
        corners.append(faces.corners[unsplit_faces])
        face_indices.append(np.array(unsplit_faces, int))
        unsplit_faces = []
        for triangles, parent_faces in traverse_bsp(faces, np.array(component, int)):
            corners.append(triangles)
            face_indices.append(parent_faces)
            if (sub_face_count := sub_face_count + len(parent_faces)) > MAX_SUB_FACES:
                raise Error(
                    f"the intersecting faces in this view split into more than {MAX_SUB_FACES:,} "
                    "sub-faces: simplify the model, or render it"
                )
    return faces.select(np.concatenate(face_indices))._replace(corners=np.concatenate(corners))


def traverse_bsp(faces: ScreenTriangles, face_indices: Array) -> Iterator[tuple[Array, Array]]:
    """Build a BSP tree over `face_indices` while traversing it, far side first.

    Yields the Nx3x7 sub-faces in each node's plane, and their face indices.
    """
    stack = [(faces.corners[face_indices], face_indices, False)]
    while stack:
        corners, face_indices, is_node = stack.pop()
        if is_node or len(face_indices) <= 1:
            order = np.argsort(-faces.triangle_index[face_indices], kind="stable")
            yield corners[order], face_indices[order]
            continue
        splitter, distances = _choose_splitter(faces, corners, face_indices)
        distances[face_indices == splitter] = 0
        is_front, is_back = (distances > 0).any(axis=1), (distances < 0).any(axis=1)
        is_split, is_coplanar = is_front & is_back, ~(is_front | is_back)
        children = []
        for sign, is_unsplit in ((1, is_front & ~is_back), (-1, is_back & ~is_front)):
            child_corners, child_faces = corners[is_unsplit], face_indices[is_unsplit]
            if is_split.any():
                sub_faces, parents = clip_triangles(corners[is_split], sign * distances[is_split])
                has_area = compute_signed_areas(sub_faces) > PIXEL_EPSILON
                child_corners = np.concatenate([child_corners, sub_faces[has_area]])
                child_faces = np.concatenate(
                    [child_faces, face_indices[is_split][parents[has_area]]]
                )
            children.append((child_corners, child_faces, False))
        stack += [children[0], (corners[is_coplanar], face_indices[is_coplanar], True), children[1]]


def _choose_splitter(
    faces: ScreenTriangles, corners: Array, face_indices: Array
) -> tuple[int, Array]:
    """Return the candidate face with the best split count and balance, and Nx3 plane distances."""
    candidates = face_indices[:: -(-len(face_indices) // _SPLITTER_CANDIDATES)]
    distances = snap_to_zero(
        corners[..., VIEW_OVER_W] @ faces.planes[candidates].T,
        corners[..., INVERSE_W, None] * faces.plane_epsilon[candidates],
    )
    is_front, is_back = (distances > 0).any(axis=1), (distances < 0).any(axis=1)
    imbalance = np.abs(is_front.sum(axis=0) - is_back.sum(axis=0))
    best = np.argmin(8 * (is_front & is_back).sum(axis=0) + imbalance)
    return int(candidates[best]), distances[..., best]


def _sort_components_by_depth(offsets: list[int], front: list[int]) -> list[list[int]]:
    """Return the components, ordered by decreasing number of occluding layers.

    An unoccluded face is then painted late, and covers the anti-aliased borders of hidden faces
    that share its edges.
    """
    depths, components = (
        [0] * len(offsets),
        list(_find_strongly_connected_components(offsets, front)),
    )
    for component in components:
        occluder_depths = (
            depths[other]
            for face in component
            for other in front[offsets[face] : offsets[face + 1]]
        )
        depth = 1 + max(occluder_depths, default=0)
        for face in component:
            depths[face] = depth
    return sorted(components, key=lambda component: -depths[component[0]])


def _find_strongly_connected_components(
    offsets: list[int], front: list[int]
) -> Iterator[list[int]]:
    """Yield the strongly connected components (Tarjan 1972), each after all that occlude it."""
    face_count = len(offsets) - 1
    visit_order, low_link, next_edge = [0] * face_count, [0] * face_count, offsets[:-1]
    stack: list[int] = []
    visit_count, finished = 0, face_count + 1
    for root in range(face_count):
        path = [] if visit_order[root] else [root]
        while path:
            face = path[-1]
            if not visit_order[face]:
                visit_order[face] = low_link[face] = visit_count = visit_count + 1
                stack.append(face)
            for edge_index in range(next_edge[face], offsets[face + 1]):
                if not visit_order[neighbor := front[edge_index]]:
                    next_edge[face] = edge_index
                    path.append(neighbor)
                    break
                if low_link[neighbor] < low_link[face]:
                    low_link[face] = low_link[neighbor]
            else:
                path.pop()
                if low_link[face] == visit_order[face]:
                    component: list[int] = []
                    while not component or component[-1] != face:
                        component.append(stack.pop())
                        low_link[component[-1]] = finished
                    yield component
