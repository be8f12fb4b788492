"""Generates MikkTSpace tangents (Mikkelsen, "Simulation of Wrinkled Surfaces Revisited", 2008).

The corners at a vertex form a group if their triangles are connected through edges and have the
same UV orientation. A group's tangent is the angle-weighted mean of its triangles' unit dP/du,
projected onto the plane of the vertex normal.

Vectors are stored component first (3xN), and per-corner arrays are 3xT or their flattened form, so
that NumPy's inner loops are long. Corner c of triangle t has the flat index c * T + t.
"""

import copy
from typing import NamedTuple

import numpy as np

from ti_render.core import memory
from ti_render.core.validation import Array
from ti_render.core.welding import weld_equal_rows
from ti_render.io.faces import IndexedAttribute, split_at_seams
from ti_render.scene.geometry import Geometry

_PEAK_BYTES_PER_TRIANGLE = 500
_VERTEX_ATTRIBUTES = ("positions", "normals", "uvs", "uvs2", "colors", "joints", "joint_weights")
_MORPH_ATTRIBUTES = ("morph_positions", "morph_normals")
_OTHER_MORPH_ATTRIBUTES = ("morph_uvs", "morph_uvs2", "morph_colors")
_NEXT, _PREVIOUS = [1, 2, 0], [2, 0, 1]  # corners of a triangle


class TangentSpace(NamedTuple):
    """The UVs of a normal map: a UV set, and the 2x2 linear part of its UV transform."""

    uv_set: int
    uv_matrix: tuple[tuple[float, ...], ...] | None


@np.errstate(all="ignore")  # `_normalize` maps degenerate vectors to zero
def generate_tangents(geometry: Geometry, space: TangentSpace) -> Geometry:
    """Return a copy of `geometry` with tangents. It must have normals and the UV set of `space`.

    Vertices keep their order, and duplicates for vertices with several tangents come last. If the
    triangles use under half of the vertices, as with a shared buffer, the rest are dropped.
    """
    memory.check_available(_PEAK_BYTES_PER_TRIANGLE * len(geometry.triangles), "its tangents")
    geometry = _drop_unused_vertices(geometry)
    uvs = geometry.uvs2 if space.uv_set else geometry.uvs
    assert geometry.normals is not None and uvs is not None
    if space.uv_matrix is not None:
        uvs = uvs @ np.array(space.uv_matrix, np.float32).T
    corners = np.ascontiguousarray(geometry.triangles.T, np.intp)
    positions, normals = geometry.positions.T.copy(), geometry.normals.T.copy()
    u, v = uvs.T.take(corners, axis=1)
    du, dv = u[1:] - u[0], v[1:] - v[0]
    orientations = np.sign(np.nan_to_num(du[0] * dv[1] - du[1] * dv[0]))
    edge_weights = np.array([dv[1], -dv[0]]) * orientations  # dP/du, up to a positive factor
    rows = np.hstack([geometry.positions, geometry.normals, uvs], dtype=np.float32)
    _, weld_ids = weld_equal_rows(rows)
    groups, is_mirrored = _group_corners(weld_ids.take(corners), orientations)

    corner_tangents = _weigh_tangents(positions, normals, corners, edge_weights)
    sums = _sum_by_group(corner_tangents, groups, groups.size)
    source_vertices, indices = split_at_seams(
        IndexedAttribute(np.arange(len(weld_ids)), corners.ravel()),
        IndexedAttribute(sums.T, groups.ravel()),
    )
    vertex_groups = np.zeros(len(source_vertices), np.intp)
    vertex_groups[indices] = groups.ravel()
    result = select_vertices(geometry, source_vertices, indices.reshape(3, -1).T)
    tangents = _normalize(sums.take(vertex_groups, axis=1))
    handedness = np.where(is_mirrored[vertex_groups % len(is_mirrored)], -1, 1)
    result.tangents = np.column_stack([*tangents, handedness])

    targets = [getattr(geometry, name) for name in _MORPH_ATTRIBUTES]
    if target_count := max(0 if offsets is None else len(offsets) for offsets in targets):
        morph_tangents = np.empty((target_count, len(source_vertices), 3), np.float32)
        for target in range(target_count):
            offsets = [np.zeros_like(positions) if t is None else t[target].T for t in targets]
            # Only the triangles that the target changes contribute a difference.
            changed = np.flatnonzero(np.any(offsets, axis=(0, 1))[corners].any(axis=0))
            subset = corners[:, changed], edge_weights[:, changed]
            differences = _weigh_tangents(positions + offsets[0], normals + offsets[1], *subset)
            differences -= corner_tangents[..., changed]
            morphed = sums + _sum_by_group(differences, groups[:, changed], groups.size)
            morph_tangents[target] = (_normalize(morphed[:, vertex_groups]) - tangents).T
        result.morph_tangents = morph_tangents
    return result


def _drop_unused_vertices(geometry: Geometry) -> Geometry:
    """Return `geometry`, or a compact copy if its triangles use under half of its vertices."""
    is_used = np.zeros(len(geometry.positions), bool)
    is_used[geometry.triangles] = True
    used_vertices = np.flatnonzero(is_used)
    if 2 * len(used_vertices) >= len(is_used):
        return geometry
    return select_vertices(geometry, used_vertices, used_vertices.searchsorted(geometry.triangles))


def select_vertices(geometry: Geometry, vertex_indices: Array, triangles: Array) -> Geometry:
    """Return a copy with the vertices `vertex_indices`, which `triangles` index."""
    result = copy.copy(geometry)
    if np.array_equal(vertex_indices, np.arange(len(geometry.positions))):
        return result
    for axis, names in enumerate((_VERTEX_ATTRIBUTES, _MORPH_ATTRIBUTES + _OTHER_MORPH_ATTRIBUTES)):
        for name in names:
            if (values := getattr(geometry, name, None)) is not None:
                setattr(result, name, values.take(vertex_indices, axis=axis))
    result.triangles = triangles
    return result


def _group_corners(vertices: Array, orientations: Array) -> tuple[Array, Array]:
    """Return each corner's group (the flat index of a member), and which triangles are mirrored.

    Args:
        vertices: 3xT welded vertex IDs.
        orientations: The sign of each triangle's UV area, which is negative unless it is mirrored.
    """
    vertex_count, is_mirrored = vertices.max() + 1, orientations > 0
    if not orientations.all():  # a triangle without UV area takes a neighbour's orientation
        is_vertex_mirrored = np.zeros(vertex_count, bool)
        is_vertex_mirrored[vertices[:, is_mirrored]] = True
        is_mirrored |= (orientations == 0) & (is_vertex_mirrored[vertices].sum(axis=0) >= 2)
    # A corner's successor around its vertex is the corner whose incoming edge is its outgoing edge.
    bases = (2 * vertices + is_mirrored) * vertex_count
    outgoing, incoming = (bases + vertices[_NEXT]).ravel(), (bases + vertices[_PREVIOUS]).ravel()
    outgoing_order, incoming_order = np.argsort(outgoing), np.argsort(incoming)
    outgoing, incoming = outgoing[outgoing_order], incoming[incoming_order]
    matches = incoming.searchsorted(outgoing).clip(max=len(incoming) - 1)
    successors = np.empty_like(outgoing_order)
    successors[outgoing_order] = np.where(
        incoming[matches] == outgoing, incoming_order[matches], outgoing_order
    )
    # Pointer jumping: label a closed fan with its lowest corner, and an open one with its last.
    groups = np.arange(len(successors))
    for _ in range(int(np.bincount(vertices.ravel()).max() - 1).bit_length()):
        groups, successors = (
            np.minimum(groups, groups.take(successors)),
            successors.take(successors),
        )
    return groups.take(successors).reshape(3, -1), is_mirrored


def _weigh_tangents(positions: Array, normals: Array, corners: Array, edge_weights: Array) -> Array:
    """Return each corner's projected unit tangent times its projected angle, as 3x3xT."""
    points, corner_normals = positions.take(corners, axis=1), _normalize(normals).take(corners, 1)
    outgoing = points[:, _NEXT] - points
    incoming = outgoing[:, _PREVIOUS]
    dp_du = outgoing[:, 0] * edge_weights[0] - incoming[:, 0] * edge_weights[1]

    def project(vectors: Array) -> Array:
        return _normalize(vectors - corner_normals * _dot(vectors, corner_normals))

    angles = np.arccos(-_dot(project(outgoing), project(incoming)).clip(-1, 1))
    return np.asarray(project(_normalize(dp_du)[:, None]) * angles)


def _sum_by_group(vectors: Array, groups: Array, group_count: int) -> Array:
    return np.array([np.bincount(groups.ravel(), each.ravel(), group_count) for each in vectors])


def _dot(a: Array, b: Array) -> Array:
    return np.asarray(a[0] * b[0] + a[1] * b[1] + a[2] * b[2])


def _normalize(vectors: Array) -> Array:
    """Return unit vectors, and zero where the length is zero or not finite."""
    scales = 1 / np.sqrt(_dot(vectors, vectors))
    result = vectors * scales
    result[:, ~((scales > 0) & (scales < np.inf))] = 0
    return np.asarray(result)
