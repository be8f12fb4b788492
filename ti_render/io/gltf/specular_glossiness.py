"""Maps `KHR_materials_pbrSpecularGlossiness` to `PBRMaterial`, without approximation.

A dielectric with an infinite index of refraction has F0 equal to its specular colour, and its
diffuse lobe is weighted by 1 - max(F0). These are the extension's BRDF inputs.
"""

import copy
from typing import Any

import numpy as np

from ti_render.io.gltf.document import Document
from ti_render.io.gltf.json_object import JsonObject
from ti_render.scene.materials import PBRMaterial
from ti_render.scene.texture import Bitmap, Texture

EXTENSION = "KHR_materials_pbrSpecularGlossiness"
INFINITE_IOR = 1e6  # the largest `PBRMaterial.ior`

# Material attribute: key in the extension.
TEXTURE_SLOTS = {"texture": "diffuseTexture", "specular_color_texture": "specularGlossinessTexture"}


def read_parameters(extension: JsonObject) -> dict[str, Any]:
    """Return the `PBRMaterial` arguments that replace the metallic-roughness ones."""
    return {
        "metallic": 0.0,
        "roughness": 1 - _read_glossiness(extension),
        "ior": INFINITE_IOR,
        "specular_color": extension.get_numbers("specularFactor", (1, 1, 1), low=0),
    }


class GlossinessConverter:
    """Converts the alpha of specular-glossiness textures to roughness textures, and caches them."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._bitmaps: dict[Bitmap, dict[float, Bitmap]] = {}

    def assign_roughness(self, material: PBRMaterial, extension: JsonObject) -> None:
        """Set the roughness to 1 - `glossinessFactor` x alpha of `specular_color_texture`."""
        source, glossiness = material.specular_color_texture, _read_glossiness(extension)
        if source is None or not glossiness or not source.bitmap.has_alpha:
            return
        bitmaps = self._bitmaps.setdefault(source.bitmap, {})
        if glossiness not in bitmaps:
            alpha = source.pixels[..., -1]
            if bitmaps:  # many factors would multiply the memory of one image
                self._document.reserve_memory(alpha.nbytes, extension)
            if alpha.dtype.kind == "f":
                pixels = (1 - glossiness * alpha).clip(0)
            else:
                max_code = np.iinfo(alpha.dtype).max
                lookup_table = np.rint(max_code - glossiness * np.arange(max_code + 1))
                pixels = lookup_table.astype(alpha.dtype)[alpha]
            bitmaps[glossiness] = Texture(pixels).bitmap
        texture = copy.copy(source)
        texture.bitmap = bitmaps[glossiness]
        material.roughness, material.roughness_texture = 1.0, texture


def _read_glossiness(extension: JsonObject) -> float:
    return extension.get_number("glossinessFactor", 1, 0, 1)
