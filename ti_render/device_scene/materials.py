"""Packs a material into a `Material` row, and its textures into `TextureMap` rows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ti_render.core.validation import MAX_MAGNITUDE, Array
from ti_render.device_scene import layout
from ti_render.device_scene.features import Feature
from ti_render.device_scene.images.textures import MipAtlas, TextureUsage, get_or_create_atlas
from ti_render.device_scene.layout import ABSENT, MaterialSample
from ti_render.scene.fixed_function.material import FixedFunctionMaterial
from ti_render.scene.materials import (
    HIGHLIGHT_MODELS,
    SHADING_MODES,
    LitMaterial,
    Material,
    PBRMaterial,
    PhongMaterial,
    ShadowCatcher,
)
from ti_render.scene.shaders import Code
from ti_render.scene.texture import FILTERS, WRAP_MODES, Texture

_MAX_UNBLURRED_ROUGHNESS = 0.08  # transmission blurs by less than about two pixels
_OPACITY_WORDS = (
    MaterialSample.get_word_offset("alpha"),
    MaterialSample.get_word_offset("transmission"),
)

_RGB, _RED, _GREEN, _BLUE = (0, 1, 2), (0,), (1,), (2,)
_SIMPLE_BINDINGS: dict[str, tuple[str, TextureUsage, tuple[int, ...]]] = {
    # Material attribute: (`MaterialSample` field, texture usage, source channels)
    "texture": ("color", "color", _RGB),
    "emission_texture": ("emission", "color", _RGB),
    "specular_color_texture": ("specular", "color", _RGB),
    "metallic_texture": ("metallic", "data", _BLUE),
    "roughness_texture": ("roughness", "data", _GREEN),
    "transmission_texture": ("transmission", "data", _RED),
    "thickness_texture": ("thickness", "data", _GREEN),
    "clearcoat_texture": ("coat", "data", _RED),
    "clearcoat_roughness_texture": ("coat_roughness", "data", _GREEN),
    "sheen_texture": ("sheen", "color", _RGB),
    "sheen_roughness_texture": ("sheen_roughness", "alpha", _RED),
}


class _TextureBinding(NamedTuple):
    """Texture `channels` that multiply a `MaterialSample` field by `scale * value + bias`."""

    texture: Texture
    column: str
    usage: TextureUsage
    channels: tuple[int, ...]
    scale: tuple[float, ...] = (1, 1, 1)
    bias: tuple[float, ...] = (0, 0, 0)


class PackedMaterial:
    """The device representation of one revision of a material.

    Attributes:
        required_features: What kernels need to shade it, beyond `Feature.SHADING`.
        atlases: The atlas that each row of `maps` samples.
    """

    def __init__(self, material: Material) -> None:
        self.revisions = get_revisions(material)
        self.row = _pack_material_row(material)
        self.maps, self.atlases = _pack_texture_maps(list(_list_bindings(material)))
        affects_opacity = np.isin(self.maps["targets"], _OPACITY_WORDS).any(axis=1)
        order = np.argsort(~affects_opacity, kind="stable")
        self.maps, self.atlases = self.maps[order], [self.atlases[index] for index in order]
        self.maps["group_size"] = _compute_group_sizes(self.maps)
        self.row["map_count"], self.row["alpha_map_count"] = len(order), affects_opacity.sum()
        self.row["has_second_uvs"] = self.maps["uv_set"].any()
        self.row["is_transparent"] |= affects_opacity.any()
        textures = material.get_textures()
        has_only_color_map = all(
            name == "texture"
            and texture.uv_set == 0
            and texture.transform is None
            and texture.filter != "anisotropic"
            for name, texture in textures.items()
        )
        self.required_features: set[Feature] = set()
        if not has_only_color_map:
            self.required_features.add(Feature.TEXTURE_MAPS)
        if isinstance(material, FixedFunctionMaterial):
            self.required_features.add(Feature.SHADOWS)  # one variant, with or without shadows
        if isinstance(material, PBRMaterial):
            self.required_features.add(Feature.PBR)
        if self.row["shading"] == SHADING_MODES.index("gouraud"):
            self.required_features.add(Feature.GOURAUD)
        self.row["is_varying"] = self.row["has_uvs"] = len(order) > 0
        self.row["may_emit"], self.shader = self.row["emission"].any(), material.shader
        if self.shader is not None:
            self._apply_shader_flags(self.shader.code)

    def _apply_shader_flags(self, code: Code) -> None:
        row = self.row
        row["is_varying"] = True
        row["has_uvs"] |= "uv" in code.used_fields
        row["may_emit"] |= "emission" in code.written_fields
        row["is_transparent"] |= row["reads_alpha"] & ("alpha" in code.written_fields)
        if {"emission", "specular", "metallic", "roughness"} & {*code.used_fields}:
            self.required_features.add(Feature.VARYING_MATERIAL)
        if "alpha" in code.used_fields:
            self.required_features.add(Feature.TRANSPARENCY)

    @property
    def shadow_state(self) -> object:
        """A key that changes whenever shadow maps or proxy lights must be rebuilt."""
        row = self.row
        if row["is_transparent"] or row["is_emitter"]:
            return self.revisions
        return row[["reads_alpha", "alpha_cutoff", "is_double_sided", "casts_shadow"]].tolist()

    def relocate_maps(self, locations: dict[MipAtlas, tuple[int, float]]) -> Array:
        """Return a copy of `maps` for `locations`: each atlas's start word and full-scale value."""
        maps = self.maps.copy()
        for row, atlas in zip(maps, self.atlases, strict=True):
            row["texels"], texel_scale = locations[atlas]
            row["scale"] = _scale_and_clamp(row["scale"], texel_scale)
            if atlas.usage == "slopes":
                row["bias"][:2] = _scale_and_clamp(row["bias"][:2], texel_scale)
        return maps


def get_revisions(material: Material) -> tuple[int, ...]:
    parts = material, material.shader, *material.get_textures().values()
    return tuple(part.revision for part in parts if part is not None)


def _pack_material_row(material: Material) -> Array:
    row = layout.Material.zeros()
    reads_alpha = material.alpha_mode != "opaque"
    row["color"], row["alpha"] = material.color, material.opacity if reads_alpha else 1
    row["occlusion"] = row["normal"] = row["coat_normal"] = 1
    row["is_double_sided"] = material.double_sided
    row["alpha_cutoff"] = material.alpha_cutoff if material.alpha_mode == "mask" else -1
    row["reads_alpha"] = reads_alpha
    row["is_transparent"] = row["alpha"] < max(row["alpha_cutoff"], 1)
    row["casts_shadow"] = not isinstance(material, ShadowCatcher)
    if isinstance(material, FixedFunctionMaterial):
        row["model"] = layout.FIXED_FUNCTION
        for name in (*layout.FixedFunctionTerms.types, "casts_shadow"):
            row[name] = getattr(material, name)
    if isinstance(material, ShadowCatcher):
        row["model"] = layout.SHADOW_CATCHER
        row["is_transparent"] = True
    if isinstance(material, LitMaterial):
        row["emission"] = material.emission
        row["is_emitter"] = material.is_light_source
        _pack_tangents(row, material)
    if isinstance(material, PhongMaterial):
        row["model"], row["specular"] = layout.PHONG, material.specular
        row["shininess"], row["shading"] = material.shininess, SHADING_MODES.index(material.shading)
        row["highlight"] = HIGHLIGHT_MODELS.index(material.highlight)
    if isinstance(material, PBRMaterial):
        _pack_pbr(row, material)
    return row


def _pack_tangents(row: Array, material: LitMaterial) -> None:
    coat_normal_map = getattr(material, "clearcoat_normal_texture", None)
    texture = material.normal_texture or material.bump_texture or coat_normal_map
    if texture is not None:
        row["has_tangents"], row["tangent_uv_set"] = True, texture.uv_set
        row["has_bump_map"] = texture is material.bump_texture and material.normal_texture is None
        uv_linear = np.eye(2) if texture.transform is None else texture.transform[:, :2]
        row["tangent_u"], row["tangent_v"] = uv_linear
    row["normal"][:2] = material.normal_texture is not None or material.bump_texture is not None
    row["coat_normal"][:2] = coat_normal_map is not None


def _pack_pbr(row: Array, material: PBRMaterial) -> None:
    row["model"], row["ior"] = layout.PBR, material.ior
    row["specular"], row["specular_weight"] = material.specular_color, material.specular
    row["coat"], row["coat_roughness"] = material.clearcoat, material.clearcoat_roughness
    for name in ("metallic", "roughness", "transmission", "thickness", "sheen", "sheen_roughness"):
        row[name] = getattr(material, name)
    if material.attenuation_distance is not None:
        transmittance = np.maximum(material.attenuation_color, 1e-12).clip(max=1)
        row["absorption"] = np.maximum(
            np.log2(transmittance) / material.attenuation_distance, -1e30
        )
    if material.transmission > 0:
        is_blurred = material.roughness > _MAX_UNBLURRED_ROUGHNESS and material.ior > 1
        row["is_transparent"], row["is_refracting"] = True, material.thickness > 0 or is_blurred


def _list_bindings(material: Material) -> Iterator[_TextureBinding]:
    textures = material.get_textures()
    simple_bindings = dict(_SIMPLE_BINDINGS)
    if isinstance(material, PBRMaterial):
        simple_bindings["specular_texture"] = "specular_weight", "alpha", _RED
        if material.transmission == 0:
            textures.pop("transmission_texture", None)
    else:
        simple_bindings["specular_texture"] = "specular", "color", _RGB
    if isinstance(material, FixedFunctionMaterial) and not material.is_texture_srgb:
        simple_bindings["texture"] = "color", "data", _RGB
    for name, texture in textures.items():
        if name in simple_bindings and (
            simple_bindings[name][1] != "alpha" or _has_alpha_or_is_grey(texture)
        ):
            yield _TextureBinding(texture, *simple_bindings[name])
    if material.alpha_mode != "opaque":
        if material.texture is not None and material.texture.bitmap.has_alpha:
            yield _TextureBinding(material.texture, "alpha", "alpha", _RED)
        if material.opacity_texture is not None:
            usage: TextureUsage = "alpha" if material.opacity_texture.bitmap.has_alpha else "data"
            yield _TextureBinding(material.opacity_texture, "alpha", usage, _RED)
    if isinstance(material, LitMaterial):
        yield from _list_normal_and_occlusion_bindings(material)


def _has_alpha_or_is_grey(texture: Texture) -> bool:
    """False for an RGB image, whose alpha is 1 everywhere and so need not be sampled."""
    return texture.bitmap.has_alpha or texture.pixels.shape[2:] in ((), (1,))


def _list_normal_and_occlusion_bindings(material: LitMaterial) -> Iterator[_TextureBinding]:
    def bind_normal_map(texture: Texture, column: str, strength_xy: float) -> _TextureBinding:
        return _TextureBinding(
            texture,
            column,
            "data",
            _RGB,
            (2 * strength_xy, 2 * strength_xy, 2),
            (-strength_xy, -strength_xy, -1),
        )

    if material.normal_texture is not None:
        yield bind_normal_map(material.normal_texture, "normal", material.normal_scale)
    elif material.bump_texture is not None:
        height = material.bump_height
        scale, bias = (2 * height, 2 * height, 0), (-height, -height, 1)
        yield _TextureBinding(material.bump_texture, "normal", "slopes", _RGB, scale, bias)
    if isinstance(material, PBRMaterial) and material.clearcoat_normal_texture is not None:
        yield bind_normal_map(
            material.clearcoat_normal_texture, "coat_normal", material.clearcoat_normal_scale
        )
    if material.occlusion_texture is not None:
        strength = material.occlusion_strength
        yield _TextureBinding(
            material.occlusion_texture, "occlusion", "data", _RED, (strength,), (1 - strength,)
        )


def _compute_group_sizes(maps: Array) -> list[int]:
    """For each map, count the consecutive maps from it onwards that have the same sampling
    state."""
    sampling_states = maps[["size", "filter", "wrap", "uv_set", "u_from_uv", "v_from_uv"]]
    sizes = [1] * len(maps)
    for index in reversed(range(len(maps) - 1)):
        if sampling_states[index] == sampling_states[index + 1]:
            sizes[index] = min(sizes[index + 1] + 1, layout.MAX_MAP_GROUP_SIZE)
    return sizes


def _pack_texture_maps(bindings: list[_TextureBinding]) -> tuple[Array, list[MipAtlas]]:
    """Return the rows and their atlases.

    Bindings of different channels of the same lookup share a row, as glTF's packed textures allow.
    """
    rows = layout.TextureMap.zeros(len(bindings))
    atlases: list[MipAtlas] = []
    rows["targets"] = ABSENT
    row_indices: dict[object, int] = {}
    for texture, column, usage, channels, scale, bias in bindings:
        atlas = get_or_create_atlas(texture, usage)
        transform = np.eye(2, 3) if texture.transform is None else texture.transform
        key = atlas, texture.filter, texture.wrap_uv, texture.uv_set, transform.tobytes()
        if key not in row_indices or (rows["targets"][row_indices[key], channels] != ABSENT).any():
            row_indices[key] = len(atlases)
            atlases.append(atlas)
        row, channel_list = rows[row_indices[key]], list(channels)
        row["hdr_slice_count"] = atlas.hdr_slice_count
        row["size"], row["filter"] = texture.pixels.shape[1::-1], FILTERS.index(texture.filter)
        row["wrap"] = [WRAP_MODES.index(mode) for mode in texture.wrap_uv]
        row["uv_set"] = texture.uv_set
        row["u_from_uv"], row["v_from_uv"] = transform
        row["targets"][channel_list] = MaterialSample.columns[column].words
        row["scale"][channel_list] = scale[: len(channel_list)]
        row["bias"][channel_list] = bias[: len(channel_list)]
    return rows[: len(atlases)], atlases


def _scale_and_clamp(values: Array, factor: float) -> Array:
    """Multiply in float64 and clamp, since the product may overflow float32."""
    return np.asarray((values.astype(np.float64) * factor).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE))
