"""Converts polygons with a separate index per attribute into single-indexed `Geometry`."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ti_render.core.errors import Error
from ti_render.core.validation import MAX_MAGNITUDE, Array
from ti_render.io.polygons import triangulate
from ti_render.io.ragged import compute_row_starts, concatenate_ranges, group_by_key
from ti_render.scene.geometry import Geometry

ABSENT = -1
"""The index of an attribute that a corner does not have."""


class IndexedAttribute(NamedTuple):
    """An attribute table `values`, and for each face corner an index into it."""

    values: Array
    indices: Array


@dataclass(frozen=True)
class Faces:
    """Polygons as stored in a file. The corners of all faces are concatenated in face order.

    Attributes:
        sizes: The corner count of each face, at least 3.
        uvs: With the origin at the bottom left of the image, as in OBJ and PLY.
        colors: Linear floats or sRGB bytes, with or without alpha.
    """

    sizes: Array
    positions: IndexedAttribute
    normals: IndexedAttribute | None = None
    uvs: IndexedAttribute | None = None
    colors: IndexedAttribute | None = None

    def split_by_key(self, keys: Array) -> list[tuple[int, "Faces"]]:
        """Group faces by their `keys`. Returns (first face index, group) pairs in file order."""
        if (keys == keys[0]).all():
            return [(0, self._select_corners(self.sizes, slice(None)))]
        starts = compute_row_starts(self.sizes)
        submeshes = []
        for faces in group_by_key(keys):
            sizes = self.sizes[faces]
            submesh = self._select_corners(sizes, concatenate_ranges(starts[faces], sizes))
            submeshes.append(
                (int(faces[0]), replace(submesh, positions=_compact(submesh.positions)))
            )
        return submeshes

    def build_geometry(self) -> Geometry:
        """Triangulate. The file's vertices keep their order; duplicates for seams come last."""
        normals = _validate_normals(self.normals)
        positions, vertex_indices = self._split_vertices(self.positions.values, normals)

        def gather_per_vertex(attribute: IndexedAttribute | None) -> Array | None:
            if attribute is None:
                return None
            rows = np.zeros(len(positions), np.intp)
            rows[vertex_indices] = attribute.indices
            return attribute.values.take(rows, axis=0)

        triangles = triangulate(positions, vertex_indices, self.sizes)
        uvs = gather_per_vertex(self.uvs)
        if uvs is not None:
            uvs = uvs * (1, -1) + (0, 1)
        return Geometry(
            positions, triangles, gather_per_vertex(normals), uvs, gather_per_vertex(self.colors)
        )

    def compute_source_vertices(self) -> Array:
        """Return the row of `positions.values` for each vertex that `build_geometry` gives."""
        rows = np.arange(len(self.positions.values))
        return self._split_vertices(rows, _validate_normals(self.normals)).values

    def _split_vertices(self, values: Array, normals: IndexedAttribute | None) -> IndexedAttribute:
        vertices = IndexedAttribute(values, self.positions.indices)
        for attribute in (normals, self.uvs, self.colors):
            if attribute is not None:
                vertices = split_at_seams(vertices, attribute)
        return vertices

    def _select_corners(self, sizes: Array, corners: Array | slice) -> "Faces":
        """Return a subset of the faces, dropping any attribute that one of its `corners` lacks."""

        def select_corners(attribute: IndexedAttribute | None) -> IndexedAttribute | None:
            if attribute is None or (indices := attribute.indices[corners]).min() == ABSENT:
                return None
            return IndexedAttribute(attribute.values, indices)

        positions = IndexedAttribute(self.positions.values, self.positions.indices[corners])
        return Faces(
            sizes,
            positions,
            select_corners(self.normals),
            select_corners(self.uvs),
            select_corners(self.colors),
        )


def make_empty_model_error() -> Error:
    return Error("the file has no vertices and no faces")


def _compact(attribute: IndexedAttribute) -> IndexedAttribute:
    """Drop the values that no corner references, and renumber the indices."""
    rows, indices = np.unique(attribute.indices, return_inverse=True)
    return IndexedAttribute(attribute.values.take(rows, axis=0), indices)


def _validate_normals(normals: IndexedAttribute | None) -> IndexedAttribute | None:
    """Return None if any corner's normal is zero or NaN, which exporters write for no normal."""
    if normals is None:
        return None
    if len(normals.indices) < len(normals.values):  # a submesh: check only the rows that it uses
        normals = _compact(normals)
    x, y, z = np.abs(normals.values).T
    max_component = np.maximum(np.maximum(x, y), z)
    is_valid = (max_component > 0) & (max_component <= MAX_MAGNITUDE)
    if not is_valid[normals.indices].all():
        return None
    return IndexedAttribute(np.where(is_valid[:, None], normals.values, 0), normals.indices)


def split_at_seams(positions: IndexedAttribute, attribute: IndexedAttribute) -> IndexedAttribute:
    """Duplicate each vertex once for every additional `attribute` index that its corners use."""
    values, vertex_indices = positions
    vertex_rows = np.zeros(len(values), np.intp)
    vertex_rows[vertex_indices] = attribute.indices
    seam_corners = np.flatnonzero(vertex_rows[vertex_indices] != attribute.indices)
    if not len(seam_corners):
        return positions
    row_count = len(attribute.values)
    pairs = (
        vertex_indices[seam_corners].astype(np.int64) * row_count + attribute.indices[seam_corners]
    )
    pairs, duplicate_indices = np.unique(pairs, return_inverse=True)
    vertex_indices = vertex_indices.astype(np.intp)
    vertex_indices[seam_corners] = len(values) + duplicate_indices
    return IndexedAttribute(np.concatenate([values, values[pairs // row_count]]), vertex_indices)
