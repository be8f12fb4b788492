"""Reads Wavefront OBJ, splitting faces, lines and points by object and material."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ti_render.core.validation import Array
from ti_render.io import mtl, mtl_materials, primitives, repair
from ti_render.io.faces import ABSENT, Faces
from ti_render.io.files import ModelFiles
from ti_render.io.obj_faces import ObjVertices, read_faces, read_index_lists, read_vertices
from ti_render.io.ragged import Ragged, compute_row_starts, concatenate_ranges, group_by_key
from ti_render.io.text import TokenizedText, replace_surrogates
from ti_render.scene.drawables import DEFAULT_GREY, Drawable, Mesh, Points
from ti_render.scene.materials import Material
from ti_render.scene.scene import Scene

# Each mesh has a fixed cost in time and memory, and some exporters write a group for every face.
MAX_OBJECTS = 100_000
MAX_SINGLE_ELEMENT_GROUPS = 1000

_COMMON_KEYWORDS = ("v", "vt", "vn", "f", "l", "p", "s", "g", "o", "usemtl")
_KEYWORD = re.compile("[a-z_]+|curv2")
_NO_MATERIAL_NAMES = ("", "none", "(null)", "default")  # usemtl names that mean no material


class _ActiveNames(NamedTuple):
    """The distinct names that a statement sets, "" first, and the active one for each element."""

    names: list[str]
    name_indices: Array

    def get_active_name(self, index: int) -> str:
        return self.names[int(self.name_indices[index])]


def read(data: bytes, files: ModelFiles) -> Scene:
    """Return a mesh, lines and points per object and material, or else a point cloud."""
    text = TokenizedText(data)
    _validate_keywords(text)
    material_cache, vertices = _MaterialCache(text, files), read_vertices(text, files)
    scene = Scene()
    drawables = itertools.chain(
        _read_meshes(text, vertices, material_cache, files),
        _read_lines_or_points(text, "l", vertices, material_cache, files),
        _read_lines_or_points(text, "p", vertices, material_cache, files),
    )
    for name, drawable in list(drawables) or [("", Points(vertices.positions, vertices.colors))]:
        scene.add(drawable, name=replace_surrogates(name or files.model_path.stem))
    if len(text.find_lines("cstype")):
        files.add_warning("free-form curves and surfaces are skipped; export them as polygons")
    return scene


def _read_meshes(
    text: TokenizedText, vertices: ObjVertices, material_cache: "_MaterialCache", files: ModelFiles
) -> Iterator[tuple[str, Drawable]]:
    lines = text.find_lines("f")
    if (keep_mask := repair.find_polygons(text.token_counts[lines] - 1, files)) is not None:
        lines = lines[keep_mask]
    if len(lines):
        faces = read_faces(text, lines, vertices, files)
        objects = _read_object_names(text, lines, files)
        materials = _read_active_names(text, text.find_lines("usemtl"), lines)
        for face, group in faces.split_by_key(_compute_mesh_keys(faces, objects, materials)):
            material_name = materials.get_active_name(face)
            name = objects.get_active_name(face) or material_name
            yield name, material_cache.build_mesh(group, material_name)


def _read_lines_or_points(
    text: TokenizedText,
    keyword: str,
    vertices: ObjVertices,
    material_cache: "_MaterialCache",
    files: ModelFiles,
) -> Iterator[tuple[str, Drawable]]:
    """Yield (name, drawable) pairs for the statements `keyword`, which is `l` or `p`."""
    lines = text.find_lines(keyword)
    lines = lines[text.token_counts[lines] > (2 if keyword == "l" else 1)]
    if not len(lines):
        return
    polylines = read_index_lists(text, lines, vertices)
    objects = _read_object_names(text, lines, files)
    materials = _read_active_names(text, text.find_lines("usemtl"), lines)
    starts = compute_row_starts(polylines.sizes)
    for rows in group_by_key(_compute_group_keys(objects, materials)):
        first_index, sizes = rows[0], polylines.sizes[rows]
        group = Ragged(polylines.values[concatenate_ranges(starts[rows], sizes)], sizes)
        material_name = materials.get_active_name(first_index)
        name = objects.get_active_name(first_index) or material_name
        colors = vertices.colors
        if colors is None:
            colors = material_cache.get_color(material_name)
        if keyword == "l":
            yield name, primitives.build_lines(vertices.positions, colors, group)
        else:
            yield name, primitives.build_points(vertices.positions, colors, group.values)


def _validate_keywords(text: TokenizedText) -> None:
    """Reject malformed keywords. Unknown ones are skipped, but a lost `v` would shift indices."""
    is_uncommon = np.ones(len(text), bool)
    for keyword in _COMMON_KEYWORDS:
        is_uncommon[text.find_lines(keyword)] = False
    for line in np.flatnonzero(is_uncommon).tolist():
        if not _KEYWORD.fullmatch(text.get_keyword(line)):
            raise text.make_token_error(text.first_tokens[line], "is not an OBJ statement")


def _read_active_names(text: TokenizedText, lines: Array, element_lines: Array) -> _ActiveNames:
    name_indices = {"": 0}
    active_indices = [0] + [
        name_indices.setdefault(text.get_name(line), len(name_indices)) for line in lines
    ]
    return _ActiveNames(
        list(name_indices), np.take(active_indices, np.searchsorted(lines, element_lines))
    )


def _read_object_names(
    text: TokenizedText, element_lines: Array, files: ModelFiles
) -> _ActiveNames:
    """Return object names, or group names if there are none. Excessive names are ignored."""
    keyword = "o" if len(text.find_lines("o")) else "g"
    objects = _read_active_names(text, text.find_lines(keyword), element_lines)
    count = np.count_nonzero(np.bincount(objects.name_indices))
    if count > MAX_OBJECTS:
        cause = f"the limit is {MAX_OBJECTS:,}"
    elif keyword == "g" and count == len(element_lines) > MAX_SINGLE_ELEMENT_GROUPS:
        cause = "each holds a single element"
    else:
        return objects
    files.add_warning(f"{count:,} '{keyword}' names are merged by material: {cause}")
    return _ActiveNames([""], np.zeros(len(element_lines), np.intp))


def _compute_group_keys(objects: _ActiveNames, materials: _ActiveNames) -> Array:
    return np.asarray(objects.name_indices * len(materials.names) + materials.name_indices)


def _compute_mesh_keys(faces: Faces, objects: _ActiveNames, materials: _ActiveNames) -> Array:
    """Return an integer per face that is equal for faces that can share a mesh."""
    keys = _compute_group_keys(objects, materials)
    for attribute in (faces.normals, faces.uvs):
        if attribute is not None:
            keys = 2 * keys + (attribute.indices[compute_row_starts(faces.sizes)] == ABSENT)
    return keys


class _MaterialCache:
    """Builds each material on first use, while images decode in the background."""

    def __init__(self, text: TokenizedText, files: ModelFiles) -> None:
        used_names = list(dict.fromkeys(["", *map(text.get_name, text.find_lines("usemtl"))]))
        self._files = files
        self._materials: dict[tuple[str, bool], Material] = {}
        libraries = [text.get_name(line) for line in text.find_lines("mtllib")]
        warning_count = len(files.warnings)
        defined = mtl.read_libraries(libraries, files)
        if len(defined) == 1 and used_names == [""]:
            defined[""] = next(iter(defined.values()))
        by_folded_name = {name.casefold(): definition for name, definition in defined.items()}
        self._definitions = {
            name: defined.get(name) or by_folded_name.get(name.casefold()) for name in used_names
        }
        # A warning about a library already explains its undefined materials.
        if libraries and len(files.warnings) == warning_count:
            self._warn_undefined_materials()
        if defined and len(text.find_lines("vt")):
            for definition in filter(None, self._definitions.values()):
                for texture_map in definition.maps.values():
                    files.prefetch_image(texture_map.name, texture_map.directory)

    def build_mesh(self, faces: Faces, material_name: str) -> Mesh:
        definition = self._definitions[material_name]
        if definition is None:
            return Mesh(faces.build_geometry())
        geometry, key = faces.build_geometry(), (material_name, faces.uvs is not None)
        if key not in self._materials:
            self._materials[key] = mtl_materials.build_material(definition, geometry, self._files)
        if self._materials[key].texture is not None:
            geometry.colors = None  # they duplicate the texture; multiplying would darken it
        return Mesh(geometry, self._materials[key])

    def get_color(self, material_name: str) -> Array | None:
        definition = self._definitions[material_name]
        return None if definition is None else definition.get_rgb("kd", DEFAULT_GREY)

    def _warn_undefined_materials(self) -> None:
        undefined = [
            f"'{name}'"
            for name, definition in self._definitions.items()
            if definition is None and name.lower() not in _NO_MATERIAL_NAMES
        ]
        if undefined:
            self._files.add_warning(f"no material library defines {', '.join(undefined[:10])}")
