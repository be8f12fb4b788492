"""Converts `profile_COMMON` effects to materials.

The effects are read from the XML: pycollada knows neither COLLADA 1.5's samplers, nor wrap modes,
nor two of the four `opaque` modes.
"""

import copy
import re
from typing import Any

import numpy as np

from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.io.interchange.collada.document import Document, Element, parse_numbers
from ti_render.io.interchange.collada.images import TextureLoader
from ti_render.io.mtl_maps import has_cutout_alpha, is_normal_map
from ti_render.scene import phong_conversion
from ti_render.scene.drawables import DEFAULT_GREY
from ti_render.scene.materials import Material, PhongMaterial, UnlitMaterial
from ti_render.scene.texture import Texture

type _Parameters = dict[str, Any]

_SHADER_TAGS = ("phong", "blinn", "lambert", "constant")
_LUMINANCE_WEIGHTS = np.array([0.212671, 0.715160, 0.072169])
_MAX_GL_SHININESS = 128  # a `<blinn>` shininess of at most 1 is a fraction of this
# These write 1 - opacity as `<transparency>`, without an `opaque` mode.
_INVERTING_TOOLS = re.compile(r"FBX COLLADA|Google SketchUp ([56]|7\.0)")


def find_sidedness(element: Element) -> bool | None:
    """Return the `<double_sided>` extension of an effect or a geometry, if it has one."""
    flags = [(flag.text or "").strip().lower() for flag in element.iter("double_sided")]
    return any(flag in ("1", "true") for flag in flags) if flags else None


class Effect:
    """The effect of a `<material>`. A malformed value is replaced by its default, with a warning.

    Attributes:
        is_double_sided: None if the effect does not say.
    """

    def __init__(self, document: Document, textures: TextureLoader, material: Element) -> None:
        self._document, self._textures, self._name = document, textures, material.get("id")
        instance = material.find("instance_effect")
        effect = None if instance is None else document.resolve_reference(instance, "url", "effect")
        self._effect = effect = material if effect is None else effect
        self._parameters = {each.get("sid"): each for each in effect.iter("newparam")}
        self._parameters |= {each.get("ref"): each for each in material.iter("setparam")}
        shader = next(effect.iter(*_SHADER_TAGS), None)
        if shader is None and effect is not material:
            self._warn("it has no profile_COMMON shader")
        self._shader: Element = effect.makeelement("lambert") if shader is None else shader
        self.is_double_sided = find_sidedness(effect)

    def get_uv_semantic(self) -> str | None:
        """Return the `texcoord` name of the diffuse texture, or else of the first one."""
        references = self._shader.findall("diffuse/texture") or list(self._effect.iter("texture"))
        return references[0].get("texcoord") if references else None

    def get_line_color(self) -> Array | None:
        colors = (self._read_color(tag) for tag in ("diffuse", "emission", "transparent"))
        return next((color[:3] for color in colors if color is not None), None)

    def build_material(self, *, has_uvs: bool, has_colors: bool) -> Material:
        def load_texture(tag: str) -> Texture | None:
            return self._load_texture(self._shader.find(f"{tag}/texture")) if has_uvs else None

        is_unlit = self._shader.tag == "constant"
        color_tag = "emission" if is_unlit else "diffuse"
        texture, color = load_texture(color_tag), self._read_color(color_tag)
        if color is None:
            color = np.append(np.full(3, 1 if texture or has_colors else DEFAULT_GREY), 1)
        common: _Parameters = {"color": color[:3], "texture": texture}
        common |= self._convert_alpha(color[3], texture, load_texture("transparent"))
        if is_unlit:
            return UnlitMaterial(**common)
        if emission_texture := load_texture("emission"):
            common |= {"emission": 1.0, "emission_texture": emission_texture}
        elif (emission := self._read_color("emission")) is not None:
            common["emission"] = emission[:3]
        if has_uvs and (bump := self._load_texture(self._effect.find(".//bump/texture"))):
            if is_normal_map(bump):
                common["normal_texture"] = bump
            else:
                self._warn("its bump map holds heights, for which COLLADA has no scale")
        return PhongMaterial(**common, **self._convert_specular(load_texture("specular")))

    def _warn(self, cause: object) -> None:
        self._document.files.add_warning(f"material '{self._name}' is read only in part: {cause}")

    def _load_texture(self, reference: Element | None) -> Texture | None:
        try:
            if reference is not None:
                return self._textures.load_texture(reference, self._parameters)
        except Error as cause:
            self._warn(cause)
        return None

    def _read_numbers(self, tag: str, *counts: int) -> Array | None:
        holder = self._shader.find(tag)
        if holder is not None and (parameter := holder.find("param")) is not None:
            holder = self._parameters.get(parameter.get("ref"))
        if holder is not None:
            for element in holder.iterchildren("color", "float", "float3", "float4"):
                try:
                    return np.asarray(parse_numbers(element, *counts).clip(0))
                except Error as cause:
                    self._warn(cause)
        return None

    def _read_color(self, tag: str) -> Array | None:
        """Return linear RGBA."""
        values = self._read_numbers(tag, 3, 4)
        return None if values is None else np.append(values, 1)[:4]

    def _read_scalar(self, tag: str) -> float | None:
        return None if (values := self._read_numbers(tag, 1)) is None else float(values[0])

    def _convert_specular(self, texture: Texture | None) -> _Parameters:
        color, shininess = self._read_color("specular"), self._read_scalar("shininess") or 0.0
        if self._shader.tag == "blinn" and shininess <= 1:
            shininess *= _MAX_GL_SHININESS
        specular = np.full(3, float(texture is not None)) if color is None else color[:3]
        return phong_conversion.convert_specular(specular, shininess) | {
            "specular_texture": texture
        }

    def _get_opaque_mode(self) -> str:
        transparent = self._shader.find("transparent")
        if transparent is None:
            return "A_ONE"
        is_inverted = (  # COLLADA 1.4.0 has no `opaque` attribute
            self._document.root.get("version") == "1.4.0"
            or _INVERTING_TOOLS.search(self._document.authoring_tool)
        ) and transparent.find("texture") is None
        return str(transparent.get("opaque", "RGB_ZERO" if is_inverted else "A_ONE"))

    def _convert_alpha(
        self, diffuse_alpha: float, color_texture: Texture | None, mask: Texture | None
    ) -> _Parameters:
        mode, color = self._get_opaque_mode(), self._read_color("transparent")
        factor = self._read_scalar("transparency")
        if mask is not None:
            return _convert_mask(mask, color_texture, mode, min(factor or 1.0, 1.0))
        if color is None and self._shader.find("transparent/texture") is not None:
            opacity = 1.0  # the image is missing
        elif color is None and factor is None:
            opacity = min(diffuse_alpha, 1.0) or 1.0
        else:
            rgba = np.ones(4) if color is None else color
            opacity = float(_compute_opacity(rgba, mode, 1.0 if factor is None else factor))
            # Exporters that invert the convention write an opacity of 0 for an opaque surface.
            if opacity < 1e-6 and not (mode == "A_ONE" and factor != 0):
                opacity = 1.0
        if opacity > 1 - 1e-6 and color_texture is not None and color_texture.bitmap.has_alpha:
            return {"alpha_mode": "auto" if has_cutout_alpha(color_texture) else "opaque"}
        return {"opacity": round(opacity, 6)}


def _compute_opacity(rgba: Array, mode: str, factor: float) -> Array:
    """Evaluate the specification's blend weight for `<transparent>` values of shape [..., 4]."""
    value = rgba[..., :3] @ _LUMINANCE_WEIGHTS if mode.startswith("RGB") else rgba[..., 3]
    value = np.clip(value * factor, 0, 1)
    return np.asarray(1 - value if mode.endswith("ZERO") else value)


def _convert_mask(
    mask: Texture, color_texture: Texture | None, mode: str, factor: float
) -> _Parameters:
    is_color_map = color_texture is not None and mask.bitmap is color_texture.bitmap
    if is_color_map and (mode == "A_ONE" or mask.bitmap.has_alpha):
        return {"opacity": factor}  # the alpha of the colour texture already applies
    if mode == "A_ONE":
        return {"opacity": factor, "opacity_texture": mask}
    pixels = np.atleast_3d(mask.pixels)
    pixels = pixels / np.float32(1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max)
    rgba = pixels[..., [0, 1, 2, -1] if pixels.shape[2] > 2 else [0, 0, 0, -1]]
    converted = copy.copy(mask)
    converted.pixels = np.rint(255 * _compute_opacity(rgba, mode, factor)).astype(np.uint8)
    return {"opacity_texture": converted}
