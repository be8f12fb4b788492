"""Conversion of trimesh objects to scenes, without importing trimesh."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ti_render.core import validation
from ti_render.core.color import drop_unset_alpha
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.scene import phong_conversion
from ti_render.scene.drawables import Drawable, Lines, Mesh, Points
from ti_render.scene.geometry import Geometry
from ti_render.scene.materials import Material, PBRMaterial, PhongMaterial
from ti_render.scene.texture import Texture

if TYPE_CHECKING:
    from ti_render.scene.scene import Scene

_PBR_TEXTURE_ATTRIBUTES = {
    "texture": "baseColorTexture",
    "metallic_texture": "metallicRoughnessTexture",
    "roughness_texture": "metallicRoughnessTexture",
    "normal_texture": "normalTexture",
    "occlusion_texture": "occlusionTexture",
    "emission_texture": "emissiveTexture",
}


def is_trimesh(source: object) -> bool:
    """Return whether `source` is a trimesh `Trimesh`, `PointCloud`, `Path` or `Scene`."""
    return bool(_get_trimesh_class_names(source) & {"Trimesh", "PointCloud", "Path", "Scene"})


def convert_trimesh(source: Any) -> "Scene":
    """Return a `Scene` with one node per instance. Cameras and lights are not converted."""
    from ti_render.scene.scene import Scene  # avoids a circular import

    scene, converter = Scene(), _Converter()
    for name, geometry, matrix in _list_instances(source):
        for drawable in converter.get_drawables(geometry):
            scene.add(drawable, matrix=matrix, name=name)
    return scene


def _get_trimesh_class_names(source: object) -> set[str]:
    """Return the names of the trimesh classes in the MRO of `source`."""
    return {
        base.__name__ for base in type(source).__mro__ if base.__module__.startswith("trimesh.")
    }


def _list_instances(source: Any) -> list[tuple[str, Any, Array | None]]:
    if "Scene" not in _get_trimesh_class_names(source):
        return [("", source, None)]
    instances = [(node, *source.graph[node]) for node in source.graph.nodes_geometry]
    return [(str(node), source.geometry[key], matrix) for node, matrix, key in instances]


class _Converter:
    """Converts each geometry, material and image once, which preserves sharing."""

    def __init__(self) -> None:
        self._drawables: dict[int, list[Drawable]] = {}
        self._materials: dict[tuple[int, bool], Material] = {}
        self._textures: dict[int, Texture] = {}

    def get_drawables(self, source: Any) -> list[Drawable]:
        if id(source) not in self._drawables:
            self._drawables[id(source)] = [] if source.is_empty else self._convert_geometry(source)
        return self._drawables[id(source)]

    def _convert_geometry(self, source: Any) -> list[Drawable]:
        class_names = _get_trimesh_class_names(source)
        if "Trimesh" in class_names:
            return self._convert_mesh(source)
        if "PointCloud" in class_names:
            colors = drop_unset_alpha(source.colors) if np.size(source.colors) else None
            return [Points(source.vertices, colors)]
        if "Path" in class_names:
            return [_convert_path(source)]
        raise Error(
            f"cannot draw {validation.describe_value(source)}: convert it to a Trimesh first"
        )

    def _convert_mesh(self, source: Any) -> list[Drawable]:
        visual = source.visual
        # Reading uncached normals would make trimesh generate them, smoothing every crease.
        normals = source.vertex_normals if "vertex_normals" in source._cache else None
        if visual.kind != "texture":
            return [Mesh(_convert_colored_geometry(source, normals))]
        uvs = visual.uv[:, :2] * (1, -1) + (0, 1) if np.ndim(visual.uv) == 2 else None
        colors = _normalize_gltf_colors(visual.vertex_attributes.get("color"))
        return [
            Mesh(
                Geometry(source.vertices, faces, normals, uvs, colors),
                self._get_material(material, has_uvs=uvs is not None),
            )
            for faces, material in _group_faces_by_material(source)
        ]

    def _get_material(self, source: Any, has_uvs: bool) -> Material:
        key = id(source), has_uvs
        if key not in self._materials:
            is_pbr = "PBRMaterial" in _get_trimesh_class_names(source)
            names = _PBR_TEXTURE_ATTRIBUTES if is_pbr else {"texture": "image"}
            textures = {
                attribute: self._get_texture(image)
                for attribute, trimesh_attribute in names.items()
                if has_uvs and (image := getattr(source, trimesh_attribute)) is not None
            }
            self._materials[key] = (_convert_pbr_material if is_pbr else _convert_simple_material)(
                source, textures
            )
        return self._materials[key]

    def _get_texture(self, image: Any) -> Texture:
        if id(image) not in self._textures:
            self._textures[id(image)] = Texture(image)
        return self._textures[id(image)]


def _convert_colored_geometry(source: Any, normals: Array | None) -> Geometry:
    visual = source.visual
    if visual.kind == "face":
        corners = source.faces.ravel()
        return Geometry(
            source.vertices[corners],
            np.arange(len(corners)).reshape(-1, 3),
            None if normals is None else normals[corners],
            colors=drop_unset_alpha(visual.face_colors).repeat(3, axis=0),
        )
    colors = drop_unset_alpha(visual.vertex_colors) if visual.kind == "vertex" else None
    return Geometry(source.vertices, source.faces, normals, colors=colors)


def _normalize_gltf_colors(colors: Array | None) -> Array | None:
    """Normalize to floats. Vertex colours with a material come from glTF, where integers are
    linear.
    """
    if colors is None or colors.dtype.kind == "f":
        return colors
    return np.asarray(colors / np.iinfo(colors.dtype).max)


def _group_faces_by_material(source: Any) -> list[tuple[Array, Any]]:
    material, indices = source.visual.material, source.visual.face_materials
    materials = getattr(material, "materials", [material])
    if indices is None or len(materials) == 1:
        return [(source.faces, materials[0])]
    return [(source.faces[np.equal(indices, i)], materials[i]) for i in np.unique(indices)]


def _convert_path(path: Any) -> Lines:
    curves = [entity.discrete(path.vertices) for entity in path.entities]
    positions = np.vstack(curves)
    ends = np.cumsum([len(curve) for curve in curves if len(curve)])
    segment_starts = np.delete(np.arange(len(positions)), ends - 1)
    positions = np.pad(positions, ((0, 0), (0, 3 - positions.shape[1])))
    return Lines(positions, np.column_stack([segment_starts, segment_starts + 1]))


def _convert_simple_material(source: Any, textures: dict[str, Any]) -> Material:
    """Convert a `SimpleMaterial`, whose uint8 colours are an MTL's linear values times 255."""
    diffuse = source.diffuse / 255
    return PhongMaterial(
        phong_conversion.get_texture_tint(diffuse[:3]) if textures else diffuse[:3],
        opacity=diffuse[3] or 1.0,
        **phong_conversion.convert_specular(source.specular[:3] / 255, source.glossiness),
        **textures,
    )


def _convert_pbr_material(source: Any, textures: dict[str, Any]) -> Material:
    """Convert a trimesh `PBRMaterial`, with glTF's defaults for unset factors."""

    def get_factor(name: str, default: float) -> Any:
        return default if (value := getattr(source, name)) is None else value

    color = np.resize(get_factor("baseColorFactor", 255), 4) / 255
    return PBRMaterial(
        color[:3],
        opacity=color[3],
        alpha_mode=(source.alphaMode or "opaque").lower(),
        alpha_cutoff=get_factor("alphaCutoff", 0.5),
        double_sided=bool(source.doubleSided),
        metallic=get_factor("metallicFactor", 1.0),
        roughness=get_factor("roughnessFactor", 1.0),
        emission=get_factor("emissiveFactor", 0.0),
        **textures,
    )
