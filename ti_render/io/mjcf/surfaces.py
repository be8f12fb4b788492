"""Indexed triangles with normals and UVs, and the operations that build and combine them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ti_render.core.validation import Array

_CELL_BITS = 21  # per axis, so that a cell index fits 63 bits


class Surface(NamedTuple):
    positions: Array
    triangles: Array
    normals: Array
    uvs: Array | None = None

    def transform(self, scale: ArrayLike = 1.0, height: float = 0.0) -> "Surface":
        """Scale along the axes, then translate along z. A reflection keeps the front outside."""
        factors = np.broadcast_to(np.asarray(scale, np.float64), 3)
        triangles = self.triangles[:, ::-1] if factors.prod() < 0 else self.triangles
        positions = self.positions * factors + (0, 0, height)
        return Surface(positions, triangles, self.normals / factors, self.uvs)


def make_grid(
    position: Sequence[ArrayLike], normal: Sequence[ArrayLike], uv: Sequence[ArrayLike]
) -> Surface:
    """Triangulate components that broadcast to RxC vertices.

    The front is the side from which the column index grows rightwards and the row index upwards.
    """
    values = np.stack(np.broadcast_arrays(*position, *normal, *uv), axis=-1, dtype=np.float64)
    indices = np.arange(values[..., 0].size).reshape(values.shape[:2])
    quads = np.stack([indices[:-1, :-1], indices[:-1, 1:], indices[1:, 1:], indices[1:, :-1]], -1)
    triangles = quads[..., [0, 1, 3, 1, 2, 3]].reshape(-1, 3)
    positions, normals, uvs = np.split(values.reshape(-1, 8), [3, 6], axis=1)
    has_area = compute_face_normals(positions[triangles]).any(axis=1)
    return Surface(positions, triangles[has_area], normals, uvs)


def concatenate_surfaces(surfaces: Sequence[Surface]) -> Surface:
    """The result has UVs only if every surface has."""
    starts = np.cumsum([0, *(len(each.positions) for each in surfaces[:-1])])
    uvs = [each.uvs for each in surfaces if each.uvs is not None]
    return Surface(
        np.concatenate([each.positions for each in surfaces]),
        np.concatenate([each.triangles + n for each, n in zip(surfaces, starts, strict=True)]),
        np.concatenate([each.normals for each in surfaces]),
        np.concatenate(uvs) if len(uvs) == len(surfaces) else None,
    )


def compute_face_normals(corners: Array) -> Array:
    """Return the unit normals of Tx3x3 `corners`, or zero for a triangle without area."""
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    return np.asarray(normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-30))


def make_unindexed(positions: Array, normals: Array, uvs: Array | None = None) -> Surface:
    """Return triangles that share no vertices, from arrays with three rows per triangle."""
    triangles = np.arange(positions.size // 3).reshape(-1, 3)
    flat_uvs = None if uvs is None else uvs.reshape(-1, 2)
    return Surface(positions.reshape(-1, 3), triangles, normals.reshape(-1, 3), flat_uvs)


def make_flat_shaded(corners: Array, uvs: Array | None = None) -> Surface:
    """Return Tx3x3 `corners`, with each triangle's own normal."""
    return make_unindexed(corners, compute_face_normals(corners).repeat(3, axis=0), uvs)


def cluster_vertices(surface: Surface, cell_size: float) -> Surface:
    """Move the vertices in each grid cell to their mean, and drop the triangles that collapse.

    This is Rossignac and Borrel's (1993) simplification. It opens no holes, and the remaining
    triangles keep their normals and UVs.
    """
    coordinates = ((surface.positions - surface.positions.min(axis=0)) / cell_size).astype(np.int64)
    if coordinates.max() >= 1 << _CELL_BITS:
        return surface
    keys = coordinates @ (1 << _CELL_BITS * np.arange(3))
    _, cells, counts = np.unique(keys, return_inverse=True, return_counts=True)
    sums = np.column_stack([np.bincount(cells, column) for column in surface.positions.T])
    a, b, c = cells[surface.triangles.T]
    kept = surface.triangles[(a != b) & (b != c) & (c != a)]
    vertices, triangles = np.unique(kept, return_inverse=True)
    return Surface(
        (sums / counts[:, None]).astype(surface.positions.dtype)[cells[vertices]],
        triangles.reshape(-1, 3),
        surface.normals[vertices],
        None if surface.uvs is None else surface.uvs[vertices],
    )
