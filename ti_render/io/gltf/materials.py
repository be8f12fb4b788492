"""Converts glTF materials and their extensions to `PBRMaterial` and `UnlitMaterial`."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ti_render.core.validation import Array
from ti_render.io.gltf import extensions, specular_glossiness, variants
from ti_render.io.gltf.document import Document
from ti_render.io.gltf.json_object import EMPTY_OBJECT, JsonObject, find_by_index_or_name
from ti_render.io.gltf.pointers import PointerTarget
from ti_render.io.gltf.specular_glossiness import INFINITE_IOR
from ti_render.io.gltf.tangents import TangentSpace
from ti_render.io.gltf.textures import TextureBinding, TextureReader, read_uv_set, read_uv_transform
from ti_render.io.gltf.vertex_colors import scale_vertex_colors
from ti_render.io.gltf.vertices import VertexReader, get_uv_accessors
from ti_render.scene.geometry import Geometry
from ti_render.scene.materials import Material, PBRMaterial, UnlitMaterial
from ti_render.scene.procedural.displacement import sample_color_texture

type UVSets = tuple[int, int]
"""The n of the `TEXCOORD_n` attributes that become a geometry's `uvs` and `uvs2`."""

DEFAULT_UV_SETS = 0, 1
_DEFAULT_MATERIAL = JsonObject({}, "the default material")
_ALPHA_MODES = {"OPAQUE": "opaque", "MASK": "mask", "BLEND": "blend"}
_BLACK, _WHITE = (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)

# Material attribute: (section of the glTF material, key, default value if it is a factor).
UNIT_FACTORS = {
    "metallic": ("pbr", "metallicFactor", 1),
    "roughness": ("pbr", "roughnessFactor", 1),
    "specular": ("specular", "specularFactor", 1),
    "transmission": ("transmission", "transmissionFactor", 0),
    "clearcoat": ("clearcoat", "clearcoatFactor", 0),
    "clearcoat_roughness": ("clearcoat", "clearcoatRoughnessFactor", 0),
    "sheen_roughness": ("sheen", "sheenRoughnessFactor", 0),
}
COLOR_FACTORS = {
    "specular_color": ("specular", "specularColorFactor", _WHITE),
    "attenuation_color": ("volume", "attenuationColor", _WHITE),
    "sheen": ("sheen", "sheenColorFactor", _BLACK),
}
TEXTURE_SLOTS = {
    "texture": ("pbr", "baseColorTexture"),
    "metallic_texture": ("pbr", "metallicRoughnessTexture"),
    "roughness_texture": ("pbr", "metallicRoughnessTexture"),
    "emission_texture": ("core", "emissiveTexture"),
    "normal_texture": ("core", "normalTexture"),
    "occlusion_texture": ("core", "occlusionTexture"),
    "specular_texture": ("specular", "specularTexture"),
    "specular_color_texture": ("specular", "specularColorTexture"),
    "transmission_texture": ("transmission", "transmissionTexture"),
    "thickness_texture": ("volume", "thicknessTexture"),
    "clearcoat_texture": ("clearcoat", "clearcoatTexture"),
    "clearcoat_roughness_texture": ("clearcoat", "clearcoatRoughnessTexture"),
    "clearcoat_normal_texture": ("clearcoat", "clearcoatNormalTexture"),
    "sheen_texture": ("sheen", "sheenColorTexture"),
    "sheen_roughness_texture": ("sheen", "sheenRoughnessTexture"),
}
_SPECULAR_GLOSSINESS_SLOTS = {
    attribute: ("specular_glossiness", key)
    for attribute, key in specular_glossiness.TEXTURE_SLOTS.items()
}
# glTF gives an image without alpha an alpha of 1, whereas a material would read a grey one's value.
ALPHA_SLOTS = ("specular_texture", "sheen_roughness_texture")
_EXTENSIONS = (
    "clearcoat",
    "emissive_strength",
    "ior",
    "sheen",
    "specular",
    "transmission",
    "volume",
)

_Sections = dict[str, JsonObject]


class MaterialReader:
    """Builds and caches materials. Their textures are assigned only by `assign_textures`.

    Args:
        variant: The index or name of a material variant, or None for the default materials.
    """

    def __init__(
        self, document: Document, textures: TextureReader, variant: int | str | None
    ) -> None:
        self._document, self._textures = document, textures
        self._variants = [] if variant is None else variants.get_variants(document.root)
        self._variant = (
            None if variant is None else find_by_index_or_name(self._variants, variant, "variant")
        )
        self._triangle_materials: dict[tuple[JsonObject, frozenset[tuple[int, int]]], Material] = {}
        self._point_and_line_materials: dict[tuple[JsonObject, bool], Material] = {}
        self._tangent_spaces: dict[Material, TangentSpace] = {}
        self._pending_textures: list[tuple[Material, str, TextureBinding | None]] = []
        self._pending_glossiness: list[tuple[PBRMaterial, JsonObject]] = []

    def select_uv_sets(self, primitive: JsonObject) -> UVSets:
        """Return the default UV sets, with later ones that the material reads in unused slots."""
        accessors = get_uv_accessors(primitive)
        if accessors.keys() <= set(DEFAULT_UV_SETS):
            return DEFAULT_UV_SETS
        definition = self._get_definition(primitive)
        used_sets = map(read_uv_set, _get_texture_infos(definition).values())
        lowest_sets = {accessors[n]: n for n in sorted(accessors, reverse=True)}  # by accessor
        selected = [*dict.fromkeys(lowest_sets[accessors[n]] for n in used_sets if n in accessors)][
            :2
        ]
        uv_sets = list(DEFAULT_UV_SETS)
        for uv_set in sorted(set(selected) - set(uv_sets)):
            uv_sets[int(uv_sets[1] not in selected)] = uv_set
        return uv_sets[0], uv_sets[1]

    def get_triangle_material(self, primitive: JsonObject, uv_slots: dict[int, int]) -> Material:
        """Return a primitive's material. `uv_slots` maps the usable UV sets to `Texture.uv_set`."""
        definition = self._get_definition(primitive)
        key = definition, frozenset(uv_slots.items())
        if key not in self._triangle_materials:
            extensions.check_material_extensions(definition, self._document.files)
            parameters = _read_parameters(definition)
            with definition.add_error_context():
                material = (UnlitMaterial if _is_unlit(definition) else PBRMaterial)(**parameters)
            for attribute, texture_info in _get_texture_infos(definition).items():
                self._request_texture(material, attribute, texture_info, primitive, uv_slots)
            extension_names = definition.get_object("extensions")
            if (
                isinstance(material, PBRMaterial)
                and specular_glossiness.EXTENSION in extension_names
            ):
                extension = definition.get_extension(specular_glossiness.EXTENSION)
                self._pending_glossiness.append((material, extension))
            self._triangle_materials[key] = material
        return self._triangle_materials[key]

    def get_pointer_targets(self) -> Iterator[tuple[JsonObject, PointerTarget]]:
        """Yield each material with its definition. Call it after `assign_textures`."""
        for (definition, _), material in self._triangle_materials.items():
            read = functools.partial(_read_animated_attributes, tuple(material.get_textures()))
            yield definition, PointerTarget(material, read)
        for (definition, is_in_vertex_colors), material in self._point_and_line_materials.items():
            read = functools.partial(_read_point_or_line_parameters, is_in_vertex_colors)
            yield definition, PointerTarget(material, read)

    def get_tangent_space(self, material: Material) -> TangentSpace | None:
        """Return the UVs of a triangle material's normal map, or None if it has none."""
        return self._tangent_spaces.get(material)

    def prepare_point_or_line_material(self, primitive: JsonObject, vertices: Geometry) -> Material:
        """Return an unlit material that shows base colour x vertex colour + emission.

        A material cannot add to vertex colours, so with both, the sum is stored in `vertices`. So
        are the textures' values at the vertices.
        """
        definition = self._get_definition(primitive)
        base_texels, emission_texels = (
            self._sample_at_vertices(primitive, name) for name in ("texture", "emission_texture")
        )
        if base_texels is not None:
            scale_vertex_colors(vertices, base_texels)
        emission = np.array(_read_point_or_line_emission(definition))
        if emission_texels is not None:
            emission = emission_texels[:, :3] * _read_emission(_get_sections(definition))
        is_in_vertex_colors = bool(emission.any()) and (
            vertices.colors is not None or emission.ndim > 1
        )
        if is_in_vertex_colors:
            base_color = _read_base_parameters(_get_sections(definition))["color"]
            scale_vertex_colors(vertices, np.array([*base_color, 1]), emission)
        key = definition, is_in_vertex_colors
        if key not in self._point_and_line_materials:
            parameters = _read_point_or_line_parameters(key[1], definition)
            with definition.add_error_context():
                self._point_and_line_materials[key] = UnlitMaterial(**parameters)
        return self._point_and_line_materials[key]

    def assign_textures(self) -> None:
        for material, attribute, binding in self._pending_textures:
            texture = None if binding is None else self._textures.wait_for_texture(binding)
            if texture is not None and attribute in ALPHA_SLOTS and not texture.bitmap.has_alpha:
                continue
            setattr(material, attribute, texture)
            if texture is None and attribute == "emission_texture":
                assert isinstance(material, PBRMaterial)
                material.emission = 0.0  # the factor alone would make the whole surface emit
        converter = specular_glossiness.GlossinessConverter(self._document)
        for material, extension in self._pending_glossiness:
            converter.assign_roughness(material, extension)

    def _sample_at_vertices(self, primitive: JsonObject, attribute: str) -> Array | None:
        """Return Vx4 linear RGBA for all vertices of `primitive`, or None without that texture."""
        texture_info = _get_texture_infos(self._get_definition(primitive)).get(attribute)
        if texture_info is None or (binding := self._textures.read_binding(texture_info)) is None:
            return None
        vertices = VertexReader(self._document, primitive)
        if (uvs := vertices.read_optional_floats(f"TEXCOORD_{binding.uv_set}", 0, "VEC2")) is None:
            self._document.files.add_warning(
                f"{texture_info.path} is skipped: a mesh lacks its UV set"
            )
            return None
        self._textures.start_decoding(binding.image)
        texture = self._textures.wait_for_texture(binding._replace(uv_set=0))
        self._document.reserve_memory(64 * len(uvs), primitive)
        return None if texture is None else sample_color_texture(texture, uvs)

    def _get_definition(self, primitive: JsonObject) -> JsonObject:
        owner = variants.find_material_owner(primitive, self._variants, self._variant)
        table = self._document.materials
        return owner.get_reference("material", table) if "material" in owner else _DEFAULT_MATERIAL

    def _request_texture(
        self,
        material: Material,
        attribute: str,
        texture_info: JsonObject,
        primitive: JsonObject,
        uv_slots: dict[int, int],
    ) -> None:
        binding = self._textures.read_binding(texture_info)
        if binding is not None and binding.uv_set not in uv_slots:
            is_third_set = (
                binding.uv_set in get_uv_accessors(primitive) and len({*uv_slots.values()}) > 1
            )
            cause = "a material can read two UV sets" if is_third_set else "a mesh lacks its UV set"
            self._document.files.add_warning(f"{texture_info.path} is skipped: {cause}")
            binding = None
        if binding is not None:
            binding = binding._replace(uv_set=uv_slots[binding.uv_set])
            self._textures.start_decoding(binding.image)
            if attribute.endswith("normal_texture"):
                uv_matrix = binding.transform and tuple(row[:2] for row in binding.transform)
                space = TangentSpace(binding.uv_set, uv_matrix)
                self._tangent_spaces.setdefault(material, space)  # the base map comes first
        self._pending_textures.append((material, attribute, binding))


def _get_sections(material: JsonObject) -> _Sections:
    sections = {name: material.get_extension(f"KHR_materials_{name}") for name in _EXTENSIONS}
    sections |= {"core": material, "pbr": material.get_object("pbrMetallicRoughness")}
    if specular_glossiness.EXTENSION in material.get_object("extensions"):
        sections["specular_glossiness"] = material.get_extension(specular_glossiness.EXTENSION)
        sections["pbr"] = sections["specular"] = EMPTY_OBJECT  # fallbacks for other readers
    return sections


def _get_texture_infos(definition: JsonObject) -> dict[str, JsonObject]:
    """Return the `textureInfo` objects that apply, by material attribute."""
    sections, slots = _get_sections(definition), TEXTURE_SLOTS
    if "specular_glossiness" in sections:
        slots = slots | _SPECULAR_GLOSSINESS_SLOTS
    if _is_unlit(definition):
        slots = {"texture": slots["texture"]}
    return {
        attribute: sections[section].get_object(key)
        for attribute, (section, key) in slots.items()
        if key in sections[section]
    }


def _read_parameters(definition: JsonObject) -> dict[str, Any]:
    sections = _get_sections(definition)
    parameters = _read_base_parameters(sections)
    return parameters if _is_unlit(definition) else parameters | _read_pbr_parameters(sections)


def _read_animated_attributes(
    texture_attributes: tuple[str, ...], definition: JsonObject
) -> dict[str, Any]:
    """Return the parameters, and the UV transforms of the textures that the material has."""
    parameters, texture_infos = _read_parameters(definition), _get_texture_infos(definition)
    if "emission_texture" in texture_infos and "emission_texture" not in texture_attributes:
        del parameters["emission"]  # see `assign_textures`
    if specular_glossiness.EXTENSION in definition.get_object("extensions"):
        texture_infos["roughness_texture"] = texture_infos.get(
            "specular_color_texture", EMPTY_OBJECT
        )
    return parameters | {
        name: read_uv_transform(texture_infos.get(name, EMPTY_OBJECT))
        for name in texture_attributes
    }


def _read_point_or_line_parameters(
    is_in_vertex_colors: bool, definition: JsonObject
) -> dict[str, Any]:
    parameters = _read_base_parameters(_get_sections(definition))
    color = np.add(parameters["color"], _read_point_or_line_emission(definition), dtype=np.float64)
    return parameters | {"color": _WHITE if is_in_vertex_colors else color}


def _read_point_or_line_emission(definition: JsonObject) -> tuple[float, ...]:
    is_emissive = not _is_unlit(definition) and "emissiveTexture" not in definition
    return _read_emission(_get_sections(definition)) if is_emissive else _BLACK


def _is_unlit(material: JsonObject) -> bool:
    return "KHR_materials_unlit" in material.get_object("extensions")


def _read_emission(sections: _Sections) -> tuple[float, ...]:
    strength = sections["emissive_strength"].get_number("emissiveStrength", 1, low=0)
    factor = sections["core"].get_numbers("emissiveFactor", _BLACK, low=0)
    return tuple(strength * channel for channel in factor)


def _read_base_parameters(sections: _Sections) -> dict[str, Any]:
    core, section, key = sections["core"], sections["pbr"], "baseColorFactor"
    if "specular_glossiness" in sections:
        section, key = sections["specular_glossiness"], "diffuseFactor"
    *color, opacity = section.get_numbers(key, (1.0, 1.0, 1.0, 1.0), low=0)
    return {
        "color": color,
        "opacity": min(opacity, 1.0),
        "alpha_mode": core.get_choice("alphaMode", _ALPHA_MODES, "OPAQUE"),
        "alpha_cutoff": core.get_number("alphaCutoff", 0.5, low=0),
        "double_sided": core.get_bool("doubleSided"),
    }


def _read_pbr_parameters(sections: _Sections) -> dict[str, Any]:
    core, volume, coat = sections["core"], sections["volume"], sections["clearcoat"]
    ior = sections["ior"].get_number("ior", 1.5, high=INFINITE_IOR)
    parameters = {
        **{
            attribute: sections[section].get_number(key, default, 0, 1)
            for attribute, (section, key, default) in UNIT_FACTORS.items()
        },
        **{
            attribute: sections[section].get_numbers(key, default, low=0)
            for attribute, (section, key, default) in COLOR_FACTORS.items()
        },
        "emission": _read_emission(sections),
        "normal_scale": core.get_object("normalTexture").get_number("scale", 1),
        "occlusion_strength": core.get_object("occlusionTexture").get_number("strength", 1, 0, 1),
        "clearcoat_normal_scale": coat.get_object("clearcoatNormalTexture").get_number("scale", 1),
        "ior": max(ior or INFINITE_IOR, 1.0),  # 0 means infinity in glTF
        "thickness": volume.get_number("thicknessFactor", 0, low=0),
        "attenuation_distance": volume.get_number("attenuationDistance", 0, low=0) or None,
    }
    if "specular_glossiness" in sections:
        return parameters | specular_glossiness.read_parameters(sections["specular_glossiness"])
    return parameters
