"""Selects the feature edges to draw: silhouettes, creases, boundaries and intersections."""

import numpy as np

from ti_render.core.validation import Array
from ti_render.drawing.bvh import BoxBVH, compute_bounds
from ti_render.drawing.clipping import intersect_triangles_with_plane
from ti_render.drawing.model import ViewSpaceModel
from ti_render.drawing.screen import ProjectedModel, snap_to_zero

EDGE_KINDS = ("silhouette", "crease", "boundary", "crossing", "all")


def select_feature_edges(
    model: ViewSpaceModel, projected: ProjectedModel, kinds: tuple[str, ...], crease_degrees: float
) -> tuple[Array, Array, Array]:
    """Return the edges of the requested `kinds`, and the scene's line segments.

    Returns:
        Nx2x3 segments in view space, each one's instance index, and whether it lies only on
            back-face-culled triangles.
    """
    chunks = [
        (model.line_segments, model.line_instance_index, np.zeros(len(model.line_segments), bool))
    ]
    if set(kinds) - {"crossing"}:
        segments, (face_a, face_b) = _select_mesh_edges(model, projected, kinds, crease_degrees)
        chunks.append(
            (
                segments,
                model.instance_index[face_a],
                projected.is_culled[face_a] & projected.is_culled[face_b],
            )
        )
    for plane in projected.depth_planes if "boundary" in kinds else ():
        segments, faces = _compute_section(model, plane)
        chunks.append((segments, model.instance_index[faces], projected.is_culled[faces]))
    if "crossing" in kinds:
        segments, (face_a, face_b) = _compute_intersections(model)
        chunks.append(
            (
                segments,
                model.instance_index[face_a],
                projected.is_culled[face_a] | projected.is_culled[face_b],
            )
        )
    segments, instance_indices, is_culled = map(np.concatenate, zip(*chunks, strict=True))
    return segments, instance_indices, is_culled


def _select_mesh_edges(
    model: ViewSpaceModel, projected: ProjectedModel, kinds: tuple[str, ...], crease_degrees: float
) -> tuple[Array, Array]:
    """Return the Nx2x3 selected mesh edges and their 2xN adjacent triangles."""
    edges = model.build_edges()
    face_a, face_b = edges.faces.T
    is_selected = np.full(len(face_a), "all" in kinds)
    if "boundary" in kinds:
        is_selected |= face_a == face_b
    if "crease" in kinds:
        is_selected |= edges.is_non_manifold

    def is_feature_edge(face_a: Array, face_b: Array, winding: Array | int) -> Array:
        cosine = np.einsum("ij,ij->i", model.normals[face_a], model.normals[face_b]) * winding
        # The epsilon excludes coplanar faces even when crease_degrees is 0.
        is_crease = cosine < np.cos(np.radians(crease_degrees)) - 1e-9
        is_silhouette = projected.facing[face_a] != projected.facing[face_b] * winding
        return np.asarray(is_crease & ("crease" in kinds) | is_silhouette & ("silhouette" in kinds))

    first_is_sliver, second_is_sliver = model.is_sliver[face_a], model.is_sliver[face_b]
    is_selected |= is_feature_edge(face_a, face_b, 1 - 2 * edges.is_flipped) & ~(
        first_is_sliver | second_is_sliver
    )

    # A sliver, such as one that closes a T-junction, has no reliable normal, so its neighbours are
    # compared with each other instead.
    edge_indices = np.flatnonzero(first_is_sliver != second_is_sliver)
    face, sliver = np.where(
        first_is_sliver[edge_indices],
        (face_b[edge_indices], face_a[edge_indices]),
        (face_a[edge_indices], face_b[edge_indices]),
    )
    _, first, group = np.unique(sliver, return_index=True, return_inverse=True)
    is_selected[edge_indices] |= (
        np.bincount(group, is_feature_edge(face, face[first][group], 1))[group] > 0
    )
    return model.positions[edges.vertices[is_selected]], edges.faces[is_selected].T


def _compute_section(model: ViewSpaceModel, plane: Array) -> tuple[Array, Array]:
    """Return the Nx2x3 segments where a near or far `plane` cuts triangles, and their indices."""
    distances = (model.positions @ plane[:3] + plane[3])[model.triangles]
    faces = np.flatnonzero((distances >= 0).sum(axis=1) % 3)
    segments = intersect_triangles_with_plane(
        model.positions[model.triangles[faces]], distances[faces]
    )[1]
    # Exactly on the plane, so that clipping does not discard them.
    segments[..., 2] = -plane[3] / plane[2]
    return segments.swapaxes(0, 1), faces


def _compute_intersections(model: ViewSpaceModel) -> tuple[Array, Array]:
    """Return the Nx2x3 triangle-triangle intersections (Moller 1997) and the 2xN triangles."""
    corners = model.positions[model.triangles]
    low, high = compute_bounds(corners)
    chunks = [(np.empty((0, 2, 3)), np.empty((0, 2), int))]
    for face_a, face_b in BoxBVH(low, high).find_pairs(low, high):
        pairs = np.stack([face_a, face_b], axis=1)[face_a < face_b]
        offsets = corners[pairs] - corners[pairs[:, ::-1], :1]
        distances = np.einsum("npck,npk->npc", offsets, model.normals[pairs[:, ::-1]])
        distances = snap_to_zero(distances, model.plane_epsilon[pairs].max(axis=1)[:, None, None])
        # One triangle may only touch the other's plane: an intersection can follow a mesh edge.
        straddles = (distances.min(axis=2) < 0) & (distances.max(axis=2) > 0)
        is_cut = (distances.min(axis=2) < 0) & (distances.max(axis=2) >= 0)
        keep_mask = is_cut.all(axis=1) & straddles.any(axis=1)
        pairs, distances = pairs[keep_mask], distances[keep_mask]
        plane_intersections = [
            intersect_triangles_with_plane(corners[pairs[:, k]], distances[:, k])[1] for k in (0, 1)
        ]
        direction = np.cross(*model.normals[pairs.T])
        points = np.concatenate(plane_intersections)
        projections = (points * direction).sum(axis=2)
        start = np.maximum(projections[:2].min(axis=0), projections[2:].min(axis=0))
        stop = np.minimum(projections[:2].max(axis=0), projections[2:].max(axis=0))
        pair_indices = np.flatnonzero(
            stop - start > model.plane_epsilon[pairs[:, 0]] * np.linalg.norm(direction, axis=1)
        )
        middle_two = np.argsort(projections[:, pair_indices], axis=0)[1:3]
        chunks.append((points[middle_two, pair_indices].swapaxes(0, 1), pairs[pair_indices]))
    segments, pairs = map(np.concatenate, zip(*chunks, strict=True))
    return segments, pairs.T
