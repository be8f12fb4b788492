"""Converts MTL definitions to Phong or PBR materials.

Exporters also write `illum`, `Tf`, `Ni` and `Tr` on plain materials, with conflicting meanings. A
surface therefore becomes transparent, a mirror or glass only if two statements agree.
"""

from typing import Any

import numpy as np

from ti_render.core.validation import Array
from ti_render.io.files import ModelFiles
from ti_render.io.mtl import MaterialDefinition
from ti_render.io.mtl_maps import has_cutout_alpha, is_normal_map
from ti_render.scene import phong_conversion
from ti_render.scene.drawables import DEFAULT_GREY
from ti_render.scene.geometry import Geometry
from ti_render.scene.materials import Material, PBRMaterial, PhongMaterial
from ti_render.scene.texture import Texture

_Parameters = dict[str, Any]

RELATIVE_BUMP_HEIGHT = 0.005  # relative to the size of one texture tile on the model

_MIRROR_ILLUM, _THIN_GLASS_ILLUM, _SOLID_GLASS_ILLUM = (3, 5), (4, 9), (6, 7)  # values of `illum`
_BLACK_THRESHOLD = 0.1  # below this `Kd`, reflection or refraction dominates
_COLOR_MAP_KEYS = ("kd", "ks", "ke", "ps", "norm")
_PBR_KEYS = {
    "pr": "roughness",
    "pm": "metallic",
    "ps": "sheen",
    "pc": "clearcoat",
    "pcr": "clearcoat_roughness",
}


def build_material(
    definition: MaterialDefinition, geometry: Geometry, files: ModelFiles
) -> Material:
    """Build a material. `geometry`, a mesh that uses it, scales bump height and glass thickness."""
    return _MaterialBuilder(definition, geometry, files).build()


class _MaterialBuilder:
    def __init__(
        self, definition: MaterialDefinition, geometry: Geometry, files: ModelFiles
    ) -> None:
        self._numbers, self._maps = definition.numbers, definition.maps
        self._geometry, self._files = geometry, files
        self._get_scalar, self._get_rgb = definition.get_scalar, definition.get_rgb
        self._illum, self._ior = self._get_scalar("illum", 2), min(self._get_scalar("ni", 1), 100)
        self._is_black = (
            "kd" not in self._maps and self._get_rgb("kd", DEFAULT_GREY).max() < _BLACK_THRESHOLD
        )

    def build(self) -> Material:
        texture = self._load_texture("kd")
        common = (
            self._convert_color(texture)
            | self._convert_alpha(texture)
            | self._convert_emission()
            | self._convert_normal_or_bump()
        )
        pbr_parameters = self._convert_glass() | self._convert_mirror() | self._convert_pbr_keys()
        if pbr_parameters or "norm" in self._maps:
            roughness = (2 / (self._get_scalar("ns", 32) + 2)) ** 0.25  # Walter et al. 2007
            defaults = {"roughness": roughness, "ior": self._ior if self._ior > 1 else 1.5}
            return PBRMaterial(**(common | defaults | pbr_parameters))
        return PhongMaterial(**common, **self._convert_specular())

    def _load_texture(self, key: str) -> Texture | None:
        if key not in self._maps or self._geometry.uvs is None:
            return None
        return self._maps[key].load_texture(self._files, is_color=key in _COLOR_MAP_KEYS)

    def _get_factor(self, key: str, texture: Texture | None) -> Array:
        """Return the factor for the map `key`. Exporters omit it or write 0 when they mean 1."""
        scale = self._get_rgb(key, 0)
        return scale if texture is None or scale.any() else np.ones(3)

    def _convert_color(self, texture: Texture | None) -> _Parameters:
        color = self._get_rgb("kd", DEFAULT_GREY)
        if texture is not None:
            return {"color": phong_conversion.get_texture_tint(color), "texture": texture}
        return {"color": DEFAULT_GREY if "kd" in self._maps and not color.any() else color}

    def _get_declared_opacity(self) -> float:
        if "d" in self._numbers:
            return min(self._get_scalar("d", 1), 1)
        if "tr" in self._numbers:
            return max(1 - self._get_scalar("tr", 0), 0)
        is_from_maya = self._illum == 4 and self._ior <= 1  # Maya writes opacity as `Tf`
        return min(float(self._get_rgb("tf", 1).mean()), 1) if is_from_maya else 1

    def _convert_alpha(self, color_texture: Texture | None) -> _Parameters:
        opacity, mask = self._get_declared_opacity() or 1.0, self._load_texture("d")
        if mask is not None:
            is_color_map = color_texture is not None and mask.bitmap is color_texture.bitmap
            return {"opacity": opacity, "opacity_texture": None if is_color_map else mask}
        if color_texture is not None and opacity == 1 and color_texture.bitmap.has_alpha:
            return {"alpha_mode": "auto" if has_cutout_alpha(color_texture) else "opaque"}
        return {"opacity": opacity}

    def _convert_emission(self) -> _Parameters:
        texture = self._load_texture("ke")
        if texture is None and "ke" in self._maps:  # `Ke` alone would make the whole surface emit
            return {}
        emission = self._get_factor("ke", texture)
        # An area light emits from its front only; its back would light the ceiling behind it.
        sidedness = {"double_sided": bool(np.max(emission) <= 1)}
        return {"emission": emission, "emission_texture": texture, **sidedness}

    def _convert_normal_or_bump(self) -> _Parameters:
        if normals := self._load_texture("norm"):
            return {"normal_texture": normals, "normal_scale": self._maps["norm"].strength}
        if (texture := self._load_texture("bump")) is None:
            return {}
        bump = self._maps["bump"]
        if is_normal_map(texture):
            return {"normal_texture": texture, "normal_scale": bump.strength}
        tile_size = _estimate_tile_size(self._geometry, abs(bump.scale[0] * bump.scale[1]))
        return {
            "bump_texture": texture,
            "bump_height": RELATIVE_BUMP_HEIGHT * bump.strength * tile_size,
        }

    def _convert_specular(self) -> _Parameters:
        shininess = self._get_scalar("ns", 32)
        if self._illum < 2 or shininess < 1:
            return phong_conversion.convert_specular(np.zeros(3), shininess)
        texture = self._load_texture("ks")
        highlight = phong_conversion.convert_specular(self._get_factor("ks", texture), shininess)
        return highlight | {"specular_texture": texture}

    def _convert_mirror(self) -> _Parameters:
        diffuse, specular = self._get_rgb("kd", DEFAULT_GREY), self._get_rgb("ks", 0)
        is_mirror = self._illum in _MIRROR_ILLUM and specular.max() > 2 * diffuse.max()
        if not is_mirror or "kd" in self._maps or "pm" in self._numbers:
            return {}
        return {
            "color": phong_conversion.limit_brightness(diffuse + specular, 1),
            "metallic": 1.0,
            "roughness": 0.0,
        }

    def _convert_glass(self) -> _Parameters:
        transmission = self._infer_transmission()
        if not transmission:
            return {}
        is_solid = self._illum not in _THIN_GLASS_ILLUM
        thickness = (
            np.ptp(self._geometry.compute_drawn_positions(), axis=0).min() if is_solid else 0.0
        )
        glass = {"transmission": transmission, "thickness": thickness, "roughness": 0.0}
        if "transmission" in self._numbers:
            return glass
        # Exporters disagree on whether a grey `Tf` is transmitted or absorbed, so use only its hue.
        transmission_filter, diffuse = self._get_rgb("tf", 1), self._get_rgb("kd", DEFAULT_GREY)
        hue = transmission_filter / transmission_filter.max() if transmission_filter.any() else 1.0
        color = transmission * hue + (1 - transmission) * phong_conversion.limit_brightness(
            diffuse, 1
        )
        return glass | {"color": color, "opacity": 1.0}

    def _infer_transmission(self) -> float:
        if "transmission" in self._numbers:
            return min(self._get_scalar("transmission", 0), 1)
        if self._ior <= 1 or "kd" in self._maps or "d" in self._maps:
            return 0
        transparency = 1 - self._get_declared_opacity()
        if self._illum in _SOLID_GLASS_ILLUM and not self._get_scalar("pm", 0):
            is_filtered = self._get_rgb("tf", 1).min() < 1 and self._get_rgb("tf", 1).any()
            return transparency or float(self._is_black or is_filtered)
        return transparency if self._illum in _THIN_GLASS_ILLUM and transparency < 1 else 0

    def _convert_pbr_keys(self) -> _Parameters:
        parameters: _Parameters = {}
        for key, name in _PBR_KEYS.items():
            texture = self._load_texture(key)
            if texture is not None or key in self._numbers:
                scale = self._get_factor(key, texture).clip(0, 1)
                parameters |= {name: scale if key == "ps" else scale[0], f"{name}_texture": texture}
        if "sheen" in parameters:
            parameters["sheen_roughness"] = 0.5  # MTL has no key for it; 0 is barely visible
        return parameters


def _estimate_tile_size(geometry: Geometry, uv_area_scale: float) -> float:
    """Return the mean size of one texture tile on the surface, in model units."""
    assert geometry.uvs is not None
    triangles = geometry.triangles[:: len(geometry.triangles) // 10_000 + 1].T
    a, b, c = geometry.positions[triangles].astype(np.float64)
    s, t, u = np.pad(geometry.uvs, ((0, 0), (0, 1)))[triangles].astype(np.float64)
    area = np.linalg.norm(np.cross(b - a, c - a), axis=1).sum()
    uv_area = np.abs(np.cross(t - s, u - s)).sum() * uv_area_scale
    return float(np.sqrt(area / uv_area)) if uv_area > 1e-12 else 0.0
