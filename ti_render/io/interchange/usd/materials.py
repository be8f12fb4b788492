"""Converts `UsdPreviewSurface` networks to `PBRMaterial`."""

import copy
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ti_render.core.color import decode_srgb
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.io.files import ModelFiles
from ti_render.io.interchange.isolation import ProcessBudget
from ti_render.io.interchange.usd.layers import LayerLoader, Location
from ti_render.io.interchange.usd.library import Usd, UsdShade
from ti_render.scene.materials import PBRMaterial
from ti_render.scene.texture import Texture, Wrap

_FLIP_V = np.array([(1, 0, 0), (0, -1, 1), (0, 0, 1)])  # USD's t axis points up the image
_WRAP_MODES: dict[str, Wrap] = {"clamp": "clamp", "black": "clamp", "mirror": "mirror"}
_CHANNELS = {"r": [0], "g": [1], "b": [2], "a": [3]}
_INPUTS: dict[str, tuple[str, Any]] = {  # the attribute of `PBRMaterial`, and the default
    "diffuseColor": ("color", (0.18, 0.18, 0.18)),
    "emissiveColor": ("emission", (0.0, 0.0, 0.0)),
    "metallic": ("metallic", 0.0),
    "roughness": ("roughness", 0.5),
    "clearcoat": ("clearcoat", 0.0),
    "clearcoatRoughness": ("clearcoat_roughness", 0.01),
    "opacity": ("opacity", 1.0),
}


class Surface(NamedTuple):
    """A material, and the primvars that it reads: up to two UV sets, and vertex colours."""

    material: PBRMaterial
    uv_names: tuple[str, ...] = ()
    color_name: str | None = None


class _Source(NamedTuple):
    """The shader output that an input is connected to."""

    shader: Any
    shader_id: str
    output_name: str


class MaterialReader:
    """Decodes each image once."""

    def __init__(self, layers: LayerLoader, files: ModelFiles, budget: ProcessBudget) -> None:
        self._layers, self._files, self._budget = layers, files, budget
        self._images: dict[Location, Array] = {}
        self._textures: dict[object, Texture] = {}

    def read_surface(self, prim: Any) -> Surface | None:
        """Return None after a warning if the material `prim` has no preview surface."""
        shader = UsdShade.Material(prim).ComputeSurfaceSource()[0]
        if not shader or shader.GetIdAttr().Get() != "UsdPreviewSurface":
            self._files.add_warning(
                "materials without a UsdPreviewSurface, such as MaterialX and MDL, are skipped"
            )
            return None
        material, color_name = PBRMaterial(), None
        uv_names: list[str] = []
        for name, (attribute, default) in _INPUTS.items():
            value, source = _get_value(shader, name, default), _find_source(shader, name)
            if source is not None and source.shader_id == "UsdUVTexture":
                texture, value = self._read_texture(source, uv_names, np.ndim(default) > 0, value)
                setattr(material, f"{attribute}_texture".removeprefix("color_"), texture)
            elif source is not None and name == "diffuseColor":
                color_name, value = _get_value(source.shader, "varname", None), 1.0
            maximum = None if name == "emissiveColor" else 1
            setattr(material, attribute, np.clip(np.nan_to_num(value), 0, maximum).tolist())
        if (source := _find_source(shader, "occlusion")) is not None:
            material.occlusion_texture = self._read_texture(source, uv_names, False, 1.0)[0]
        if (source := _find_source(shader, "normal")) is not None:
            material.normal_texture = self._read_normal_texture(source, uv_names)
        material.ior = max(1.0, _get_value(shader, "ior", 1.5))
        if (threshold := _get_value(shader, "opacityThreshold", 0.0)) > 0:
            material.alpha_mode, material.alpha_cutoff = "mask", threshold
        return Surface(material, tuple(uv_names), color_name)

    def _read_texture(
        self, source: _Source, uv_names: list[str], is_color: bool, default: Any
    ) -> tuple[Texture | None, Any]:
        """Return the texture, and the factor that multiplies it."""
        if (location := self._load_image(source.shader)) is None:
            return None, default
        channels = _CHANNELS.get(source.output_name, [0, 1, 2] if is_color else [0])
        scale = np.array(_get_value(source.shader, "scale", (1,) * 4), float)[channels]
        bias = np.array(_get_value(source.shader, "bias", (0,) * 4), float)[channels]
        color_space = _get_value(source.shader, "sourceColorSpace", "auto")
        # Exporters leave data textures on "auto", and mean them to be raw.
        is_srgb = channels != [3] and (color_space == "sRGB" or (is_color and color_space != "raw"))
        factor = np.ones_like(scale)
        if not bias.any() and scale.min() >= 0 and (is_color or scale.max() <= 1):
            scale, factor = factor, scale
        key = location, *channels, *scale, *bias, is_srgb, is_color
        if key not in self._textures:
            pixels = _select_channels(self._images[location], channels)
            if is_srgb != is_color or bias.any() or (scale != 1).any():
                pixels = _convert_to_floats(pixels, is_srgb) * scale + bias
                pixels = pixels.clip(0, None if is_color else 1).astype(np.float32)
            self._textures[key] = Texture(pixels)
        texture = _configure_sampler(self._textures[key], source.shader, uv_names)
        return texture, factor * np.ones(3) if is_color else factor[0]

    def _read_normal_texture(self, source: _Source, uv_names: list[str]) -> Texture | None:
        """A negative scale flips an axis, as for DirectX's normal maps."""
        if (location := self._load_image(source.shader)) is None:
            return None
        is_flipped = np.array(_get_value(source.shader, "scale", (2,) * 4))[:3] < 0
        key = location, "normal", *is_flipped
        if key not in self._textures:
            pixels = _select_channels(self._images[location], [0, 1, 2])
            if pixels.dtype.kind == "u":
                pixels = np.where(is_flipped, ~pixels, pixels)
            self._textures[key] = Texture(pixels)
        return _configure_sampler(self._textures[key], source.shader, uv_names)

    def _load_image(self, shader: Any) -> Location | None:
        """Decode the `file` of `shader`. `Usd.Attribute.Get` would have OpenUSD resolve it."""
        specs = (
            spec for each in _list_producers(shader, "file") for spec in each.GetPropertyStack()
        )
        spec = next((each for each in specs if getattr(each.default, "path", "")), None)
        if spec is None:
            return None
        name = spec.default.path
        try:
            if "<UDIM>" in name:
                raise Error("UDIM tiles are not supported")
            location = self._layers.find_asset(name, spec.layer)
            if location not in self._images:
                self._images[location] = self._budget.decode_image(
                    location if isinstance(location, Path) else location.read_bytes()
                )
        except Error as cause:
            self._files.add_warning(f"texture '{name}' is skipped: {cause}")
            return None
        return location


def _convert_to_floats(pixels: Array, is_srgb: bool) -> Array:
    if pixels.dtype.kind == "f":
        return pixels
    values = np.linspace(0, 1, np.iinfo(pixels.dtype).max + 1)
    return np.asarray((decode_srgb(values) if is_srgb else values).astype(np.float32)[pixels])


def _select_channels(pixels: Array, channels: list[int]) -> Array:
    """Index `pixels` as RGBA, whichever channels they have."""
    pixels = np.atleast_3d(pixels)
    channel_count = pixels.shape[2]
    if channels != [3]:
        return pixels[..., channels if channel_count > 2 else [0] * len(channels)]
    return pixels[..., -1:] if channel_count in (2, 4) else np.full((1, 1, 1), 255, np.uint8)


def _configure_sampler(image: Texture, shader: Any, uv_names: list[str]) -> Texture:
    """Return a copy with the wrap modes and coordinates of `shader`. Extends `uv_names`."""
    texture = copy.copy(image)
    wrap_s, wrap_t = (
        _WRAP_MODES.get(_get_value(shader, name, ""), "repeat") for name in ("wrapS", "wrapT")
    )
    texture.wrap = wrap_s, wrap_t
    source = _find_source(shader, "st")
    if source is not None and source.shader_id == "UsdTransform2d":
        angle = math.radians(_get_value(source.shader, "rotation", 0.0))
        cosine, sine, matrix = math.cos(angle), math.sin(angle), np.eye(3)
        scale = np.array(_get_value(source.shader, "scale", (1, 1)))
        matrix[:2, :2] = np.array([(cosine, -sine), (sine, cosine)]) * scale
        matrix[:2, 2] = tuple(_get_value(source.shader, "translation", (0, 0)))
        texture.transform = _FLIP_V @ matrix @ _FLIP_V
        source = _find_source(source.shader, "in")
    uv_name = str(_get_value(source.shader, "varname", "st")) if source else "st"
    if uv_name not in uv_names and len(uv_names) < 2:
        uv_names.append(uv_name)
    texture.uv_set = int(uv_name in uv_names[1:])
    return texture


def _list_producers(shader: Any, name: str) -> list[Any]:
    """Follow an input through material interfaces and node graphs, to a value or an output."""
    shader_input = shader.GetInput(name)
    return list(shader_input.GetValueProducingAttributes()) if shader_input else []


def _find_source(shader: Any, name: str) -> _Source | None:
    for attribute in _list_producers(shader, name):
        if UsdShade.Output.IsOutput(attribute):
            source = UsdShade.Shader(attribute.GetPrim())
            return _Source(source, source.GetIdAttr().Get(), attribute.GetBaseName())
    return None


def _get_value(shader: Any, name: str, default: Any) -> Any:
    for attribute in _list_producers(shader, name):
        if (value := attribute.Get(Usd.TimeCode.EarliestTime())) is not None:
            return np.array(value) if np.ndim(default) else value
    return default
