"""Writes each drawable as a glTF mesh of one primitive, in its current pose."""

import copy
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ti_render.core import memory
from ti_render.core.validation import Array
from ti_render.core.welding import weld_equal_rows
from ti_render.io.gltf_writer.document import DocumentBuilder
from ti_render.io.gltf_writer.materials import MaterialWriter
from ti_render.scene import shapes
from ti_render.scene.drawables import Drawable, Lines, NonMeshPrimitives, Points, Spheres
from ti_render.scene.geometry import Geometry, Shape, expand_face_colors
from ti_render.scene.shaded_shapes import apply_vertex_shader

type NormalGenerator = Callable[[Geometry], Array]
"""Returns Tx3x3: the normal that each corner is drawn with, if the geometry has none."""

_POINTS, _LINES, _TRIANGLES = 0, 1, 4
_SPHERE_SEGMENTS = 24
_BYTES_PER_SPHERE_VERTEX = 300
# Positions are stored relative to their centre if float32 would lose this fraction of their extent.
_MAX_RELATIVE_ROUNDING = 1e-5


class _Primitive(NamedTuple):
    """Vertex arrays by their glTF names, and the indices of the points, lines or triangles."""

    mode: int
    attributes: dict[str, Array]
    indices: Array


class WrittenMesh(NamedTuple):
    """A mesh's index, and the translation that its node must add to its positions."""

    mesh_index: int
    origin: Array


class MeshWriter:
    """Writes each drawable once. Drawables that share a geometry share its accessors."""

    def __init__(self, document: DocumentBuilder, generate_normals: NormalGenerator) -> None:
        self._document, self._generate_normals = document, generate_normals
        self._materials = MaterialWriter(document)
        self._meshes: dict[Drawable, WrittenMesh | None] = {}
        self._vertices: dict[tuple[Shape, bool, int], tuple[dict[str, int], int, Array, int]] = {}

    def write(self, drawable: Drawable) -> WrittenMesh | None:
        """Return `None` for a drawable that has nothing to draw, which glTF does not allow."""
        if drawable not in self._meshes:
            is_empty = not len(drawable.geometry.compute_drawn_positions())
            is_empty |= isinstance(drawable, Lines) and not _get_segments(drawable).size
            self._meshes[drawable] = None if is_empty else self._write_mesh(drawable)
        return self._meshes[drawable]

    def _write_mesh(self, drawable: Drawable) -> WrittenMesh:
        document, material = self._document, drawable.material
        uv_set_count = max(
            (each.uv_set + 1 for each in material.get_textures().values()), default=0
        )
        key = drawable.geometry, getattr(material, "shading", None) == "flat", int(uv_set_count)
        if key not in self._vertices:
            mode, arrays, indices = self._build_primitive(*key)
            origin = _choose_origin(arrays["POSITION"])
            arrays["POSITION"] = arrays["POSITION"] - origin
            accessors = {name: document.add_attribute(rows) for name, rows in arrays.items()}
            self._vertices[key] = accessors, document.add_indices(indices), origin, mode
        accessors, index_accessor, origin, mode = self._vertices[key]
        has_alpha = (
            "COLOR_0" in accessors and document.root.accessors[accessors["COLOR_0"]].type == "VEC4"
        )
        primitive = document.schema.Primitive(
            attributes=document.schema.Attributes(**accessors),
            indices=index_accessor,
            mode=mode,
            material=self._materials.write(material, has_alpha),
        )
        return WrittenMesh(
            document.append("meshes", document.schema.Mesh(primitives=[primitive])), origin
        )

    def _build_primitive(self, original: Shape, is_flat: bool, uv_set_count: int) -> _Primitive:
        shape = apply_vertex_shader(original)
        if original.shader is not None:
            self._document.omit("the effects of vertex shaders other than on positions")
        if isinstance(shape, Points | Lines):
            primitive = _convert_strokes(shape)
        else:
            geometry = _tessellate(shape) if isinstance(shape, Spheres) else copy.copy(shape)
            assert isinstance(geometry, Geometry)
            if is_flat or geometry.is_deformed or shape is not original:
                geometry.normals = geometry.tangents = None
            geometry.crease_degrees = 0 if is_flat else geometry.crease_degrees
            primitive = _convert_triangles(expand_face_colors(geometry), self._generate_normals)
        arrays = primitive.attributes
        if "COLOR_0" in arrays and arrays["COLOR_0"].max() > 1:
            self._document.omit("colours above 1")
            arrays["COLOR_0"] = arrays["COLOR_0"].clip(0, 1)
        for uv_set in range(max(uv_set_count, "TEXCOORD_1" in arrays)):  # a used set must exist
            default = arrays.get("TEXCOORD_0", np.zeros((len(arrays["POSITION"]), 2)))
            arrays.setdefault(f"TEXCOORD_{uv_set}", default)
        return primitive


def _choose_origin(positions: Array) -> Array:
    low, high = positions.min(axis=0).astype(np.float64), positions.max(axis=0)
    rounding = np.abs([low, high]).max() * np.finfo(np.float32).eps
    is_imprecise = positions.dtype == np.float64 and rounding > _MAX_RELATIVE_ROUNDING * max(
        high - low
    )
    return np.asarray((low + high) / 2 * is_imprecise)


def _convert_triangles(geometry: Geometry, generate_normals: NormalGenerator) -> _Primitive:
    """glTF draws a mesh with no normals flat, so smooth ones are generated and stored."""
    sources = {
        "POSITION": geometry.compute_posed_positions(),
        "NORMAL": geometry.normals,
        "TANGENT": None if geometry.normals is None else geometry.tangents,
        "TEXCOORD_0": geometry.uvs,
        "TEXCOORD_1": geometry.uvs2,
        "COLOR_0": geometry.colors,
    }
    arrays = {name: np.asarray(rows) for name, rows in sources.items() if rows is not None}
    indices = geometry.triangles.ravel()
    if geometry.normals is None and geometry.crease_degrees:
        normals = generate_normals(geometry).reshape(-1, 3)
        # A vertex is split only where its corners' normals differ.
        corners, new_indices = weld_equal_rows(np.column_stack([indices, normals.round(5)]))
        order = np.argsort(indices[corners], kind="stable")
        arrays = {name: rows[indices[corners[order]]] for name, rows in arrays.items()}
        arrays["NORMAL"], indices = normals[corners[order]], np.argsort(order)[new_indices]
    if "NORMAL" in arrays:
        arrays["NORMAL"] = _normalize_rows(arrays["NORMAL"])
    if "TANGENT" in arrays:
        signs = np.where(arrays["TANGENT"][:, 3:] < 0, -1, 1)
        arrays["TANGENT"] = np.hstack([_normalize_rows(arrays["TANGENT"][:, :3]), signs])
    return _Primitive(_TRIANGLES, arrays, indices)


def _normalize_rows(vectors: Array) -> Array:
    """glTF requires unit length, so a zero vector becomes +Z."""
    lengths = np.linalg.norm(vectors.astype(np.float64), axis=1, keepdims=True)
    return np.where(lengths > 0, vectors / lengths.clip(1e-300), (0, 0, 1))


def _get_vertex_colors(shape: NonMeshPrimitives) -> Array:
    colors = np.asarray(shape.colors)
    return np.broadcast_to(colors, (len(shape.positions), colors.shape[-1]))


def _get_segments(lines: Lines) -> Array:
    strip = np.arange(len(lines.positions) - 1)[:, None] + (0, 1)
    return strip if lines.segments is None else lines.segments


def _convert_strokes(shape: Points | Lines) -> _Primitive:
    shape.validate()
    positions, colors = np.asarray(shape.positions), _get_vertex_colors(shape)
    if isinstance(shape, Lines):
        return _Primitive(_LINES, {"POSITION": positions, "COLOR_0": colors}, _get_segments(shape))
    is_valid = np.isfinite(positions).all(axis=1)
    arrays = {"POSITION": positions[is_valid], "COLOR_0": colors[is_valid]}
    return _Primitive(_POINTS, arrays, np.arange(is_valid.sum()))


def _tessellate(spheres: Spheres) -> Geometry:
    spheres.validate()
    unit, centers = shapes.sphere(1, _SPHERE_SEGMENTS), np.asarray(spheres.centers)
    vertex_count = len(unit.positions)
    memory.check_available(
        len(centers) * vertex_count * _BYTES_PER_SPHERE_VERTEX, f"saving {len(centers):,} spheres"
    )
    positions = centers[:, None] + np.reshape(spheres.radii, (-1, 1, 1)) * unit.positions
    return Geometry(
        positions.reshape(-1, 3),
        (unit.triangles + vertex_count * np.arange(len(centers))[:, None, None]).reshape(-1, 3),
        np.tile(unit.positions, (len(centers), 1)),
        colors=_get_vertex_colors(spheres).repeat(vertex_count, axis=0),
    )
