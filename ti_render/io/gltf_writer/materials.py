"""Converts materials to glTF's, with the reader's own tables of where each value is stored."""

from collections import defaultdict
from typing import Any

import numpy as np

from ti_render.io.gltf.materials import ALPHA_SLOTS, COLOR_FACTORS, TEXTURE_SLOTS, UNIT_FACTORS
from ti_render.io.gltf_writer.document import DocumentBuilder
from ti_render.io.gltf_writer.textures import ImageLayer, TextureWriter
from ti_render.scene.materials import Material, PBRMaterial, PhongMaterial, UnlitMaterial
from ti_render.scene.texture import Texture

_SLOTS = TEXTURE_SLOTS | {"opacity_texture": TEXTURE_SLOTS["texture"]}
_COLOR_SLOTS = ("texture", "emission_texture", "specular_color_texture", "sheen_texture")
_CHANNELS = {  # other slots have red, green and blue
    "texture": "rgba",
    "metallic_texture": "b",
    "roughness_texture": "g",
    **dict.fromkeys((*ALPHA_SLOTS, "opacity_texture"), "a"),
}
_TEXTURE_SCALES = {
    "normal_texture": ("scale", "normal_scale"),
    "clearcoat_normal_texture": ("scale", "clearcoat_normal_scale"),
    "occlusion_texture": ("strength", "occlusion_strength"),
}
_DIELECTRIC_REFLECTANCE = 0.04  # at glTF's default index of refraction

_Sections = defaultdict[str, dict[str, Any]]


class MaterialWriter:
    def __init__(self, document: DocumentBuilder) -> None:
        self._document, self._textures = document, TextureWriter(document)
        self._indices: dict[tuple[Material, bool], int] = {}

    def write(self, material: Material, has_vertex_alpha: bool) -> int:
        """Return the material's index. `has_vertex_alpha` decides an `auto` alpha mode."""
        key = material, has_vertex_alpha
        if key not in self._indices:
            definition = self._build_definition(material, has_vertex_alpha)
            self._indices[key] = self._document.append("materials", definition)
        return self._indices[key]

    def _build_definition(self, original: Material, has_vertex_alpha: bool) -> dict[str, Any]:
        material = original if isinstance(original, UnlitMaterial) else _convert_to_pbr(original)
        document, sections = self._document, _Sections(dict)
        if material.shader is not None:
            document.omit("surface shaders")
        if material.color.max() > 1:
            document.omit("colours above 1")
        sections["pbr"]["baseColorFactor"] = [*material.color.clip(0, 1).tolist(), material.opacity]
        sections["core"] = _describe_alpha(material, has_vertex_alpha)
        sections["core"]["doubleSided"] = material.double_sided
        if isinstance(material, PBRMaterial):
            _add_pbr_factors(sections, material)
        else:  # the fallback that KHR_materials_unlit recommends
            sections["pbr"] |= {"metallicFactor": 0, "roughnessFactor": 0.9}
            sections["unlit"] = {}
        self._add_textures(sections, material)
        definition = sections.pop("core") | {"pbrMetallicRoughness": sections.pop("pbr")}
        definition["extensions"] = {
            document.use_extension(f"KHR_materials_{name}"): values
            for name, values in sections.items()
        }
        return definition

    def _add_textures(self, sections: _Sections, material: Material) -> None:
        slots: dict[tuple[str, str], dict[str, Texture]] = defaultdict(dict)
        for name, texture in sorted(material.get_textures().items(), reverse=True):  # base first
            if name in _SLOTS:
                slots[_SLOTS[name]][name] = texture
            else:
                self._document.omit(f"each {name}")
        for (section, key), textures in slots.items():
            (first_name, first), *_ = textures.items()
            layers = []
            for name, texture in textures.items():
                if texture.uv_set != first.uv_set or not np.array_equal(
                    np.asarray(texture.transform), np.asarray(first.transform)
                ):
                    self._document.omit(f"{name} UVs that differ from those of {first_name}")
                channels = _CHANNELS.get(name, "rgb")
                layers.append(ImageLayer(texture.bitmap, channels, name in _COLOR_SLOTS))
            sections[section][key] = self._textures.write(first, tuple(layers))
            if first_name in _TEXTURE_SCALES:
                scale_key, attribute = _TEXTURE_SCALES[first_name]
                sections[section][key][scale_key] = getattr(material, attribute)


def _convert_to_pbr(material: Material) -> PBRMaterial:
    """Return `material` if it is a `PBRMaterial`, and else a dielectric that resembles it."""
    if isinstance(material, PBRMaterial):
        return material
    result = PBRMaterial(roughness=1.0)
    for name, value in vars(material).items():
        if hasattr(PBRMaterial, name) and not name.startswith(("_", "specular", "revision")):
            setattr(result, name, value)
    if isinstance(material, PhongMaterial):
        # Blinn's exponent s has the width of a microfacet alpha of sqrt(2 / (s + 2)) (Walter et
        # al., 2007), and Phong's that of four times its own.
        exponent = material.shininess * (1 if material.highlight == "blinn" else 4)
        result.roughness = (2 / (exponent + 2)) ** 0.25
        result.specular = float(material.specular.any())
        result.specular_color = material.specular / _DIELECTRIC_REFLECTANCE
        result.specular_color_texture = material.specular_texture
    return result


def _describe_alpha(material: Material, has_vertex_alpha: bool) -> dict[str, Any]:
    mode = material.alpha_mode
    if mode == "auto":
        has_texture_alpha = material.texture is not None and material.texture.bitmap.has_alpha
        has_opacity = material.opacity < 1 or material.opacity_texture is not None
        mode = "blend" if has_vertex_alpha or has_texture_alpha or has_opacity else "opaque"
    cutoff = {"alphaCutoff": material.alpha_cutoff} if mode == "mask" else {}
    return {"alphaMode": mode.upper(), **cutoff}


def _add_pbr_factors(sections: _Sections, material: PBRMaterial) -> None:
    """Add the values that are not glTF's defaults, so that only extensions in use are listed."""
    strength = max(float(material.emission.max()), 1.0)
    factors: list[tuple[Any, str, str, Any]] = [
        *((getattr(material, name), *entry) for name, entry in UNIT_FACTORS.items()),
        *((getattr(material, name), *entry) for name, entry in COLOR_FACTORS.items()),
        (material.emission / strength, "core", "emissiveFactor", 0),
        (strength, "emissive_strength", "emissiveStrength", 1),
        (material.ior, "ior", "ior", 1.5),
        (material.thickness, "volume", "thicknessFactor", 0),
        (material.attenuation_distance or 0, "volume", "attenuationDistance", 0),
    ]
    for value, section, key, default in factors:
        if np.any(np.not_equal(value, default)):
            sections[section][key] = np.asarray(value).tolist()
