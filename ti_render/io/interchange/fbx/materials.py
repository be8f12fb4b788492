"""Converts FBX's Lambert and Phong materials, and the PBR materials that ufbx recognises."""

import copy
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.io.files import ModelFiles
from ti_render.io.interchange.fbx.meshes import convert_matrix
from ti_render.io.interchange.isolation import ProcessBudget
from ti_render.scene import phong_conversion
from ti_render.scene.materials import Material, PBRMaterial, PhongMaterial
from ti_render.scene.texture import Texture

_FLIP_V = np.array([(1, 0, 0), (0, -1, 1), (0, 0, 1)])  # FBX's v axis points up the image
_WRAP_MODES = ("repeat", "clamp")


class MaterialReader:
    """Decodes each image once."""

    def __init__(self, files: ModelFiles, budget: ProcessBudget) -> None:
        self._files, self._budget = files, budget
        self._images: dict[bytes | Path, Texture] = {}

    def read_material(self, source: Any, uv_set_names: tuple[str, ...]) -> Material:
        """`uv_set_names` are those of the mesh, and without any the material gets no textures."""
        pbr, is_blender = source.pbr, source.shader_type.name == "BLENDER_PHONG"

        def load(entry: Any) -> Texture | None:
            return self._load_texture(entry, uv_set_names)

        color, texture = _get_color(pbr.base_color, 0.8), load(pbr.base_color)
        emission, emission_texture = _get_color(pbr.emission_color, 0), load(pbr.emission_color)
        material: PBRMaterial | PhongMaterial
        if source.features.pbr.enabled or is_blender:
            material = PBRMaterial(
                metallic_texture=load(pbr.metalness),
                roughness_texture=load(pbr.roughness) or _invert_texture(load(pbr.glossiness)),
                transmission=_get_fraction(pbr.transmission_factor, 0),
                clearcoat=_get_fraction(pbr.coat_factor, 0),
                clearcoat_roughness=_get_fraction(pbr.coat_roughness, 0),
                opacity=_get_fraction(pbr.opacity, 1),
            )
            # In FBX a texture replaces the value that it is connected to.
            material.metallic = 1 if material.metallic_texture else _get_fraction(pbr.metalness, 0)
            material.roughness = (
                1 if material.roughness_texture else _get_fraction(pbr.roughness, 0.5)
            )
            opacity_texture = load(pbr.opacity)
        else:
            fbx = source.fbx
            specular = _get_color(fbx.specular_color, 0) * _get_number(fbx.specular_factor, 1)
            material = PhongMaterial(
                opacity=_read_opacity(source),
                specular_texture=load(fbx.specular_color),
                **phong_conversion.convert_specular(
                    specular, _get_number(fbx.specular_exponent, 0)
                ),
            )
            opacity_texture = load(fbx.transparency_color) or load(fbx.transparency_factor)
        material.color = 1.0 if texture else (color * _get_number(pbr.base_factor, 1)).clip(0, 1)
        material.emission = (1.0 if emission_texture else emission) * _get_number(
            pbr.emission_factor, 1
        )
        material.texture, material.emission_texture = texture, emission_texture
        material.occlusion_texture = load(pbr.ambient_occlusion)
        material.normal_texture = load(pbr.normal_map)
        if opacity_texture is not None:
            material.opacity = 1.0
            if texture is None or texture.bitmap is not opacity_texture.bitmap:
                material.opacity_texture = opacity_texture
        elif material.opacity == 1:  # an image's alpha counts only where it is connected
            material.alpha_mode = "opaque"
        return material

    def _load_texture(self, entry: Any, uv_set_names: tuple[str, ...]) -> Texture | None:
        """A layered texture gives its first image."""
        if entry.texture is None or not entry.texture_enabled or not uv_set_names:
            return None
        if (source := next(iter(entry.texture.file_textures), None)) is None:
            return None
        name = source.relative_filename or source.absolute_filename
        try:
            image = source.content or self._find_image(name)
            if image not in self._images:
                self._images[image] = Texture(self._budget.decode_image(image))
        except Error as cause:
            self._files.add_warning(f"texture '{name}' is skipped: {cause}")
            return None
        texture = copy.copy(self._images[image])
        texture.wrap = _WRAP_MODES[source.wrap_u], _WRAP_MODES[source.wrap_v]
        texture.uv_set = int(source.uv_set in uv_set_names[1:2])
        if source.has_uv_transform:
            # ufbx's `texture_to_uv` holds the repeats and offsets as the file gives them.
            matrix = convert_matrix(source.texture_to_uv)[np.ix_([0, 1, 3], [0, 1, 3])]
            texture.transform = _FLIP_V @ matrix @ _FLIP_V
        return texture

    def _find_image(self, name: str) -> Path:
        """Paths are often the author's, so the usual directories are also searched by file name."""
        file_name = PureWindowsPath(name).name
        if not file_name:
            raise Error("it has no file name")
        media_directory = f"{self._files.model_path.stem}.fbm"
        directories = ".", media_directory, "textures", "../textures"
        for candidate in (name, *(f"{directory}/{file_name}" for directory in directories)):
            with suppress(Error):
                return self._files.find_image(candidate)
        return self._files.find_image(name)


def _get_color(entry: Any, default: float) -> Array:
    if not entry.has_value:
        return np.full(3, float(default))
    values = np.nan_to_num(entry.value_vec4[:3], posinf=0).clip(0)
    return np.asarray(values if entry.value_components > 1 else np.full(3, values[0]))


def _get_number(entry: Any, default: float) -> float:
    return float(_get_color(entry, default).mean())


def _get_fraction(entry: Any, default: float) -> float:
    return min(_get_number(entry, default), 1.0)


def _read_opacity(source: Any) -> float:
    """Exporters disagree on the two transparency properties, so `Opacity` takes precedence."""
    for prop in source.props.props:
        if prop.name == "Opacity":
            return float(np.clip(np.nan_to_num(prop.value_vec4[0], nan=1), 0, 1))
    fbx = source.fbx
    transparency = _get_number(fbx.transparency_color, 0) * _get_number(fbx.transparency_factor, 0)
    return 1 - transparency if transparency < 1 else 1.0  # 1 is some exporters' value for opaque


def _invert_texture(texture: Texture | None) -> Texture | None:
    if texture is not None:
        pixels = texture.pixels
        texture.pixels = (1 - pixels).clip(0) if pixels.dtype.kind == "f" else ~pixels
    return texture
