"""Converts a URDF link's visuals to drawables: primitives, mesh files and materials."""

import copy
from pathlib import Path
from typing import Any

import numpy as np

from ti_render.core import transforms, validation
from ti_render.core.color import decode_srgb
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.io.files import ModelFiles
from ti_render.io.interchange.urdf.packages import PackageResolver
from ti_render.io.load import read_referenced_model
from ti_render.scene import shapes
from ti_render.scene.drawables import DEFAULT_GREY, Drawable, Mesh
from ti_render.scene.geometry import Geometry
from ti_render.scene.materials import Material, PhongMaterial
from ti_render.scene.texture import Texture

type _Parts = list[tuple[Drawable, Array]]

_Z_FROM_Y = np.array([(1.0, 0, 0, 0), (0, 0, -1, 0), (0, 1, 0, 0), (0, 0, 0, 1)])


class VisualConverter:
    """Loads each mesh file once, and shares materials that have the same name and values."""

    def __init__(self, robot: Any, files: ModelFiles) -> None:
        self._files, self._resolver = files, PackageResolver(files)
        inline = [visual.material for link in robot.links for visual in link.visuals]
        definitions = [each for each in (*robot.materials, *inline) if _is_definition(each)]
        self._definitions = {each.name: each for each in reversed(definitions) if each.name}
        self._materials: dict[tuple[Any, ...], Material] = {}
        self._parts_by_path: dict[Path, _Parts] = {}
        self._meshes: dict[tuple[Geometry, Material], Mesh] = {}
        self._box, self._sphere = shapes.box(), shapes.sphere()
        self._cylinder = shapes.cylinder(1, 1)

    def convert_visual(self, visual: Any) -> _Parts:
        """Return the drawables of `visual`, each with its matrix in the link's space."""
        origin = np.eye(4) if visual.origin is None else visual.origin
        material, shape = self._get_material(visual.material), visual.geometry
        if shape.mesh is not None:
            scale = 1 if shape.mesh.scale is None else shape.mesh.scale
            return [
                (
                    self._apply_material(drawable, material),
                    origin @ transforms.transform(scale=scale) @ matrix,
                )
                for drawable, matrix in self._load_parts(shape.mesh.filename or "")
            ]
        if shape.box is not None:
            geometry, size = self._box, validation.validate_vec3(shape.box.size, "a box's size")
        elif shape.sphere is not None:
            geometry, size = self._sphere, np.full(3, shape.sphere.radius)
        else:
            radius, length = shape.cylinder.radius, shape.cylinder.length
            geometry, size = self._cylinder, np.array((radius, length, radius))
        if not size.all():  # a placeholder
            return []
        matrix = origin @ (np.eye(4) if shape.box else _Z_FROM_Y) @ transforms.transform(scale=size)
        return [(self._apply_material(Mesh(geometry), material), matrix)]

    def _load_parts(self, reference: str) -> _Parts:
        try:
            path = self._resolver.find_file(reference)
            if path not in self._parts_by_path:
                nodes = read_referenced_model(path, self._files).nodes
                parts = [
                    (node.thing, node.world_matrix)
                    for node in nodes
                    if isinstance(node.thing, Drawable) and node.visible
                ]
                if path.suffix.lower() == ".stl":
                    parts = [(_drop_uniform_color(drawable), matrix) for drawable, matrix in parts]
                self._parts_by_path[path] = parts
        except Error as cause:
            self._files.add_warning(f"mesh '{reference}' is skipped: {cause}")
            return []
        return self._parts_by_path[path]

    def _apply_material(self, drawable: Drawable, material: Material | None) -> Drawable:
        """A mesh file's own materials and colours take precedence over the URDF's."""
        if material is None or not isinstance(drawable, Mesh) or not _is_default(drawable):
            return drawable
        return self._meshes.setdefault(
            (drawable.geometry, material), Mesh(drawable.geometry, material)
        )

    def _get_material(self, reference: Any) -> Material | None:
        if reference is None:
            return None
        definition = (
            reference if _is_definition(reference) else self._definitions.get(reference.name)
        )
        if definition is None:
            if reference.name:
                self._files.add_warning(f"material '{reference.name}' is not defined")
            return None
        rgba = np.ones(4) if definition.color is None else definition.color.rgba
        rgba = np.append(rgba, 1.0) if len(rgba) == 3 else rgba
        rgba = validation.validate_float_array(
            rgba, f"the rgba of material '{definition.name}'", (4,)
        )
        filename = definition.texture and definition.texture.filename
        if (key := (definition.name, filename, *rgba.tolist())) not in self._materials:
            scale = 255 if rgba[:3].max() > 2 else 1  # some files hold bytes
            color, opacity = decode_srgb((rgba[:3] / scale).clip(0, 1)), rgba[3].clip(0, 1)
            texture = self._load_texture(filename) if filename else None
            self._materials[key] = PhongMaterial(color, texture, opacity=opacity)
        return self._materials[key]

    def _load_texture(self, reference: str) -> Texture | None:
        try:
            return self._files.load_texture(str(self._resolver.find_file(reference).resolve()))
        except Error as cause:
            self._files.add_warning(f"texture '{reference}' is skipped: {cause}")
            return None


def _is_definition(material: Any) -> bool:
    """Whether a `material` element has values, and not just a name."""
    return bool(material and (material.color or (material.texture and material.texture.filename)))


def _is_default(mesh: Mesh) -> bool:
    """Whether `mesh` has the material that readers give where the file has none."""
    material = mesh.material
    is_grey = isinstance(material, PhongMaterial) and (material.color == DEFAULT_GREY).all()
    return bool(is_grey and not material.get_textures() and not mesh.geometry.has_colors)


def _drop_uniform_color(drawable: Drawable) -> Drawable:
    """CAD programs write their default colour into STL files, which robot viewers ignore."""
    if not isinstance(drawable, Mesh):
        return drawable
    geometry = copy.copy(drawable.geometry)
    if geometry.colors is not None and np.ptp(geometry.colors, axis=0).any():
        return drawable
    geometry.colors = None
    return Mesh(geometry)
