"""The supported extensions, and the warnings for ignored ones that affect the image."""

import re

from ti_render.core.errors import Error
from ti_render.io.files import ModelFiles
from ti_render.io.gltf.json_object import JsonObject

SUPPORTED_EXTENSIONS = (
    "EXT_mesh_gpu_instancing",
    "EXT_meshopt_compression",
    "EXT_texture_webp",
    "KHR_animation_pointer",
    "KHR_draco_mesh_compression",
    "KHR_gaussian_splatting",
    "KHR_lights_punctual",
    "KHR_materials_clearcoat",
    "KHR_materials_emissive_strength",
    "KHR_materials_ior",
    "KHR_materials_pbrSpecularGlossiness",
    "KHR_materials_sheen",
    "KHR_materials_specular",
    "KHR_materials_transmission",
    "KHR_materials_unlit",
    "KHR_materials_variants",
    "KHR_materials_volume",
    "KHR_mesh_quantization",
    "KHR_meshopt_compression",
    "KHR_node_visibility",
    "KHR_texture_basisu",
    "KHR_texture_transform",
)

# Outside materials, extensions are mostly metadata, behaviour or alternative encodings. These are
# the ones that add lights, outlines or other drawn content.
_VISUAL_EXTENSION = re.compile(
    "_lights?_|_environment_map|_gaussian_splatting|_primitive_(outline|edge|restart|voxels)"
    "|_texture_video"
)
# On a material, every extension counts as visual except metadata and alternative encodings.
_NON_VISUAL_MATERIAL_EXTENSION = re.compile("_xmp|_metadata|^MSFT_(lod|packing_)")
# Material extensions that have no effect while this property has its default of 0.
_STRENGTH_KEYS = {
    "KHR_materials_anisotropy": "anisotropyStrength",
    "KHR_materials_diffuse_transmission": "diffuseTransmissionFactor",
    "KHR_materials_dispersion": "dispersion",
    "KHR_materials_iridescence": "iridescenceFactor",
}


def check_file_extensions(root: JsonObject, files: ModelFiles) -> None:
    """Raise if a required extension is unsupported, and warn of optional ones that add content."""
    required = root.get_strings("extensionsRequired")
    if unknown := [name for name in required if name not in SUPPORTED_EXTENSIONS]:
        raise Error(f"the file requires an extension that is not supported: {', '.join(unknown)}")
    for name in root.get_strings("extensionsUsed"):
        if name not in SUPPORTED_EXTENSIONS and _VISUAL_EXTENSION.search(name):
            _warn_ignored(name, files)


def check_material_extensions(material: JsonObject, files: ModelFiles) -> None:
    """Warn of each unsupported extension that changes the appearance of `material`."""
    for name in material.get_object("extensions").values:
        if name in SUPPORTED_EXTENSIONS or _NON_VISUAL_MATERIAL_EXTENSION.search(name):
            continue
        strength_key = _STRENGTH_KEYS.get(name)
        if strength_key is None or material.get_extension(name).values.get(strength_key):
            _warn_ignored(name, files)


def _warn_ignored(name: str, files: ModelFiles) -> None:
    files.add_warning(f"the extension {name[:80]} is not supported: the model is drawn without it")
