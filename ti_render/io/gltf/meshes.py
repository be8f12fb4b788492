"""Converts primitives to meshes, lines and points. Data shared in the file stays shared."""

import copy
from typing import Any, NamedTuple

import numpy as np

from ti_render.core.validation import Array
from ti_render.io import repair
from ti_render.io.gltf import deformation, splats, tangents
from ti_render.io.gltf.document import Document
from ti_render.io.gltf.json_object import JsonObject
from ti_render.io.gltf.materials import DEFAULT_UV_SETS, MaterialReader, UVSets
from ti_render.io.gltf.modes import MODES, TRIANGLES
from ti_render.io.gltf.vertices import DRACO_EXTENSION, VertexReader, get_uv_accessors, read_indices
from ti_render.scene.animation.deformed_shapes import DeformedLines, DeformedPoints, MorphedGeometry
from ti_render.scene.drawables import Drawable, Lines, Mesh, NonMeshPrimitives, Points
from ti_render.scene.geometry import Geometry
from ti_render.scene.splats import GaussianSplats

_NO_TRIANGLES = np.empty((0, 3), np.int32)


class Primitive(NamedTuple):
    """A primitive's drawable, and its number of morph targets."""

    drawable: Drawable | GaussianSplats
    target_count: int


class MeshReader:
    """Reads and caches the primitives of each mesh."""

    def __init__(self, document: Document, materials: MaterialReader) -> None:
        self._document, self._materials = document, materials
        self._primitives: dict[JsonObject, list[Primitive]] = {}
        # The flag is whether Draco supplied the triangles.
        self._vertices: dict[str, tuple[Geometry, bool]] = {}
        self._geometries: dict[str, Geometry] = {}
        self._geometries_with_tangents: dict[tuple[Geometry, tangents.TangentSpace], Geometry] = {}

    def get_primitives(self, mesh: JsonObject) -> list[Primitive]:
        """Return the primitives of `mesh`, skipping those without POSITION as glTF specifies."""
        if mesh not in self._primitives:
            self._primitives[mesh] = [
                Primitive(
                    self._build_drawable(primitive, mesh), len(primitive.get_objects("targets"))
                )
                for primitive in mesh.get_objects("primitives")
                if "POSITION" in primitive.get_object("attributes")
            ]
        return self._primitives[mesh]

    def _build_drawable(self, primitive: JsonObject, mesh: JsonObject) -> Drawable | GaussianSplats:
        if splats.EXTENSION in primitive.get_object("extensions"):
            return splats.read_splats(self._document, primitive)
        corner_count, _ = primitive.get_choice("mode", MODES, TRIANGLES)
        if corner_count < 3:
            return self._build_points_or_lines(primitive, mesh)
        uv_sets = self._materials.select_uv_sets(primitive)
        geometry = self._get_geometry(primitive, uv_sets)
        uv_slots = {
            uv_set: slot
            for uv_set, slot in _map_uv_sets(primitive, uv_sets).items()
            if (geometry.uvs, geometry.uvs2)[slot] is not None
        }
        material = self._materials.get_triangle_material(primitive, uv_slots)
        space = self._materials.get_tangent_space(material)
        # With flat normals, the renderer's per-triangle tangents apply.
        lacks_tangents = geometry.tangents is None and geometry.normals is not None
        if space is not None and lacks_tangents and len(geometry.triangles):
            geometry = self._get_geometry_with_tangents(primitive, geometry, space)
        return Mesh(geometry, material)

    def _get_geometry_with_tangents(
        self, primitive: JsonObject, geometry: Geometry, space: tangents.TangentSpace
    ) -> Geometry:
        key = geometry, space
        if key not in self._geometries_with_tangents:
            triangle_count = len(geometry.triangles)
            vertex_count = min(len(geometry.positions), 3 * triangle_count)
            vertex_bytes = 64 + 36 * len(primitive.get_objects("targets"))
            self._document.reserve_memory(
                vertex_bytes * vertex_count + 12 * triangle_count, primitive
            )
            with primitive.add_error_context():
                self._geometries_with_tangents[key] = tangents.generate_tangents(geometry, space)
        return self._geometries_with_tangents[key]

    def _get_geometry(self, primitive: JsonObject, uv_sets: UVSets) -> Geometry:
        """Return cached geometry. Primitives that differ only in indices share vertex arrays."""
        vertex_key = _make_vertex_key(primitive, uv_sets)
        key = vertex_key + _make_cache_key(primitive, "indices", "mode")
        if key not in self._geometries:
            if vertex_key not in self._vertices:
                vertices = VertexReader(self._document, primitive)
                geometry = _read_vertices(
                    self._document, primitive, vertices, uv_sets, has_triangles=True
                )
                self._vertices[vertex_key] = geometry, vertices.faces is not None
            else:
                geometry, has_draco_faces = self._vertices[vertex_key]
                if not has_draco_faces:
                    geometry = copy.copy(geometry)
                    geometry.triangles = _assemble_indices(
                        self._document, primitive, len(geometry.positions)
                    )
            self._geometries[key] = geometry
        return self._geometries[key]

    def _get_vertex_data(self, primitive: JsonObject) -> Geometry:
        key = _make_vertex_key(primitive, DEFAULT_UV_SETS)
        if key not in self._vertices:
            vertices = VertexReader(self._document, primitive)
            geometry = _read_vertices(
                self._document, primitive, vertices, DEFAULT_UV_SETS, has_triangles=False
            )
            self._vertices[key] = geometry, vertices.faces is not None
        return self._vertices[key][0]

    def _build_points_or_lines(self, primitive: JsonObject, mesh: JsonObject) -> NonMeshPrimitives:
        vertices = self._get_vertex_data(primitive)
        elements = _assemble_indices(self._document, primitive, len(vertices.positions))
        target_count = len(primitive.get_objects("targets"))
        influence_count = 0 if vertices.joints is None else vertices.joints.shape[1]
        vertex_bytes = 28 * (1 + target_count) + 8 * influence_count
        self._document.reserve_memory(
            vertex_bytes * (len(vertices.positions) + len(elements)), mesh
        )
        is_deformed, are_lines = target_count or influence_count, elements.shape[1] == 2
        drawable: NonMeshPrimitives
        with primitive.add_error_context():
            rows = np.arange(len(vertices.positions)) if are_lines else elements.ravel()
            vertices = copy.copy(vertices)
            vertices.triangles, vertices.tangents, vertices.morph_tangents = (
                _NO_TRIANGLES,
                None,
                None,
            )
            material = self._materials.prepare_point_or_line_material(primitive, vertices)
            vertices = tangents.select_vertices(vertices, rows, _NO_TRIANGLES)
            colors = 1.0 if vertices.colors is None else vertices.colors
            if are_lines:
                line_type = DeformedLines if is_deformed else Lines
                drawable = line_type(vertices.positions, elements, colors)
            else:
                drawable = (DeformedPoints if is_deformed else Points)(vertices.positions, colors)
        drawable.material = material
        if isinstance(drawable, DeformedLines | DeformedPoints):
            drawable.rest_geometry = vertices
        return drawable


def _map_uv_sets(primitive: JsonObject, uv_sets: UVSets) -> dict[int, int]:
    """Return the slot in `uv_sets` of each UV set that is there, or has the same accessor."""
    accessors = get_uv_accessors(primitive)
    slots = {accessors.get(uv_set): slot for slot, uv_set in reversed(list(enumerate(uv_sets)))}
    aliases = {uv_set: slots[index] for uv_set, index in accessors.items() if index in slots}
    return aliases | {uv_set: slot for slot, uv_set in enumerate(uv_sets)}


def _make_cache_key(json_object: JsonObject, *keys: str) -> str:
    return repr([json_object.values.get(key) for key in keys])


def _make_vertex_key(primitive: JsonObject, uv_sets: UVSets) -> str:
    return _make_cache_key(primitive, "attributes", "targets") + repr(
        (primitive.get_extension(DRACO_EXTENSION).values, uv_sets)
    )


def _assemble_indices(document: Document, primitive: JsonObject, vertex_count: int) -> Array:
    _, assemble = primitive.get_choice("mode", MODES, TRIANGLES)
    return assemble(read_indices(document, primitive, vertex_count))


def _read_vertices(
    document: Document,
    primitive: JsonObject,
    vertices: VertexReader,
    uv_sets: UVSets,
    *,
    has_triangles: bool,
) -> Geometry:
    positions = vertices.read_floats("POSITION", "VEC3")
    colors = vertices.read_optional_floats("COLOR_0", 1, "VEC3", "VEC4")
    uv_names = {"uvs": f"TEXCOORD_{uv_sets[0]}", "uvs2": f"TEXCOORD_{uv_sets[1]}"}
    arrays: dict[str, Any] = {
        **{slot: vertices.read_optional_floats(name, 0, "VEC2") for slot, name in uv_names.items()},
        "colors": None if colors is None else colors.clip(0),
        "morph_positions": deformation.read_morph_offsets(
            document, primitive, "POSITION", positions.shape
        ),
    }
    arrays["joints"], arrays["joint_weights"] = deformation.read_joints_and_weights(
        document, vertices
    )
    # The renderer shades a zero normal with its triangle's normal.
    arrays["normals"] = vertices.read_optional_floats("NORMAL", 0, "VEC3")
    if arrays["normals"] is not None:
        # One invalid tangent drops them all, so that they are generated.
        stored_tangents = vertices.read_optional_floats("TANGENT", np.nan, "VEC4")
        if stored_tangents is not None and repair.is_finite(stored_tangents):
            arrays["tangents"] = stored_tangents
    host_morphed = uv_names | {"colors": "COLOR_0"}
    for attribute, name in ({"normals": "NORMAL", "tangents": "TANGENT"} | host_morphed).items():
        if arrays.get(attribute) is not None:
            shape = arrays[attribute].shape if attribute in host_morphed else positions.shape
            arrays[f"morph_{attribute}"] = deformation.read_morph_offsets(
                document, primitive, name, shape
            )
    has_host_morphs = any(arrays.get(f"morph_{name}") is not None for name in host_morphed)
    if (triangles := vertices.faces) is None:
        triangles = (
            _assemble_indices(document, primitive, len(positions))
            if has_triangles
            else _NO_TRIANGLES
        )
    with primitive.add_error_context():
        geometry_type = MorphedGeometry if has_host_morphs else Geometry
        geometry = geometry_type(positions, triangles, arrays.pop("normals"), arrays.pop("uvs"))
        for attribute, values in arrays.items():
            if values is not None:
                setattr(geometry, attribute, values)
    if geometry.normals is None:
        geometry.crease_degrees = 0.0
    return geometry
