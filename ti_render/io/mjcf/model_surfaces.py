"""The surfaces that a model defines: meshes, convex hulls, height fields and planes."""

import math
from typing import Any

import numpy as np

from ti_render.core.validation import Array
from ti_render.io.mjcf.structs import mujoco
from ti_render.io.mjcf.surfaces import (
    Surface,
    compute_face_normals,
    make_flat_shaded,
    make_grid,
)

_MIN_SMOOTH_COSINE = 0.8  # a vertex normal further from the face's is replaced by that
# Beyond this many cells from a plane's centre, cells merge, with widths in geometric progression.
_INFINITE_EXACT_CELLS, _FINITE_EXACT_CELLS, _CELL_GROWTH = 6, 24, 1.5


def _get_rows(model: Any, name: str, index: int, address: str, count: str) -> Array:
    """Return the rows of `model.<name>` that belong to mesh `index`."""
    start = getattr(model, address)[index]
    return np.asarray(getattr(model, name)[start : start + getattr(model, count)[index]])


def make_mesh(model: Any, index: int) -> Surface:
    """Return mesh `index`, with a vertex for each distinct position, normal and UV."""
    positions = _get_rows(model, "mesh_vert", index, "mesh_vertadr", "mesh_vertnum")
    normals = _get_rows(model, "mesh_normal", index, "mesh_normaladr", "mesh_normalnum")
    faces, normal_faces, uv_faces = (
        _get_rows(model, name, index, "mesh_faceadr", "mesh_facenum").astype(np.int64)
        for name in ("mesh_face", "mesh_facenormal", "mesh_facetexcoord")
    )
    uvs = None
    if model.mesh_texcoordadr[index] >= 0:
        uvs = _get_rows(model, "mesh_texcoord", index, "mesh_texcoordadr", "mesh_texcoordnum")
    else:
        face_normals = compute_face_normals(positions[faces])
        cosines = np.einsum("tci,ti->tc", normals[normal_faces], face_normals)
        face_indices = len(normals) + np.arange(len(faces))[:, None]
        normal_faces = np.where(cosines < _MIN_SMOOTH_COSINE, face_indices, normal_faces)
        normals = np.concatenate([normals, face_normals])
    keys = faces * len(normals) + normal_faces
    if uvs is not None:
        keys = np.unique(keys, return_inverse=True)[1].reshape(-1, 3) * len(uvs) + uv_faces
    _, corners, triangles = np.unique(keys.ravel(), return_index=True, return_inverse=True)
    return Surface(
        positions[faces.ravel()[corners]],
        triangles.reshape(-1, 3),
        normals[normal_faces.ravel()[corners]],
        None if uvs is None else uvs[uv_faces.ravel()[corners]],
    )


def make_convex_hull(model: Any, index: int) -> Surface:
    graph = model.mesh_graph[model.mesh_graphadr[index] :]
    vertex_count, face_count = graph[:2].tolist()
    faces = graph[2 + 3 * vertex_count + 3 * face_count :][: 3 * face_count].reshape(-1, 3)
    uv_start = model.mesh_texcoordadr[index]
    uvs = None if uv_start < 0 else model.mesh_texcoord.take(uv_start + faces, axis=0, mode="clip")
    return make_flat_shaded(model.mesh_vert[model.mesh_vertadr[index] + faces], uvs)


def make_height_field(model: Any, index: int) -> Surface:
    """Return the flat-shaded terrain of height field `index`, with its sides and its base."""
    row_count, column_count = int(model.hfield_nrow[index]), int(model.hfield_ncol[index])
    half_x, half_y, height, base_depth = model.hfield_size[index].tolist()
    elevations = model.hfield_data[model.hfield_adr[index] :][: row_count * column_count]
    x, y = np.linspace(-half_x, half_x, column_count), np.linspace(-half_y, half_y, row_count)
    z = elevations.reshape(row_count, column_count) * height
    top = np.stack(np.broadcast_arrays(x, y[:, None], z), axis=-1)
    quads = [np.stack([top[:-1, :-1], top[:-1, 1:], top[1:, 1:], top[1:, :-1]], axis=2)]
    for edge in top[0], top[:, -1], top[-1, ::-1], top[::-1, 0]:  # counter-clockwise
        base = edge * (1, 1, 0) - (0, 0, base_depth)
        quads.append(np.stack([base[:-1], base[1:], edge[1:], edge[:-1]], axis=1))
    quads.append(top[[0, -1, -1, 0], [0, 0, -1, -1]] * (1, 1, 0) - (0, 0, base_depth))
    corners = np.concatenate([each.reshape(-1, 4, 3) for each in quads])[:, [0, 1, 2, 0, 2, 3]]
    return make_flat_shaded(corners.reshape(-1, 3, 3))


def compute_plane_period(model: Any, material_index: int) -> Array:
    """Return the x and y distances, half those by which an infinite plane follows the camera."""
    far = model.vis.map.zfar * model.stat.extent
    repeats = model.mat_texrepeat[material_index] if material_index >= 0 else np.zeros(2)
    default = 2.1 * far / (mujoco.mjMAXPLANEGRID - 2)
    return np.array([2 / repeat if repeat > 0 else default for repeat in repeats.tolist()])


def _merge_outer_cells(lines: Array, exact_count: int) -> Array:
    """Keep the grid lines within `exact_count` cells of the middle, and ever fewer beyond."""
    half = (len(lines) - 1) / 2
    distances = np.abs(np.arange(len(lines)) - half).astype(int)
    kept_distances = [*range(exact_count + 1), int(half)]
    kept_distances += (exact_count * _CELL_GROWTH ** np.arange(1, 10)).astype(int).tolist()
    return np.asarray(lines[np.isin(distances, kept_distances)])


def _compute_plane_lines(
    half_size: float, spacing: float, period: float, far: float
) -> tuple[Array, Array]:
    """Return the positions of a plane's grid lines along one axis, and their UV coordinate."""
    max_count = mujoco.mjMAXPLANEGRID
    if half_size <= 0:
        lines = np.linspace(-0.5, 0.5, max_count + 1) * (2.1 * far + 2 * period)
        lines = _merge_outer_cells(lines, _INFINITE_EXACT_CELLS)
        return lines, lines / 2
    spacing = max(spacing, half_size / (max_count - 2))
    half_count = math.floor(half_size / spacing) // 2
    inner = (np.arange(-half_count, half_count + 1) * 2 * spacing).clip(-half_size, half_size)
    lines = _merge_outer_cells(np.unique([-half_size, *inner, half_size]), _FINITE_EXACT_CELLS)
    return lines, (lines / half_size + 1) / 2


def make_plane(model: Any, size: tuple[float, ...], material_index: int) -> Surface:
    """Return a plane geom of `size`. An infinite one reaches beyond the far plane."""
    far = model.vis.map.zfar * model.stat.extent
    (x, u), (y, v) = (
        _compute_plane_lines(half_size, size[2], period, far)
        for half_size, period in zip(
            size, compute_plane_period(model, material_index), strict=False
        )
    )
    return make_grid((x, y[:, None], 0), (0, 0, 1), (u, (size[1] > 0) - v[:, None]))
