"""Textures: image data and sampler settings."""

import functools
import os
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from ti_render.core import memory, source_files, validation
from ti_render.core.errors import Error
from ti_render.core.revisions import Attribute, Editable
from ti_render.core.validation import Array
from ti_render.imaging.read import read_image

type Filter = Literal["nearest", "bilinear", "trilinear", "anisotropic", "nearest_mipmap"]
type Wrap = Literal["repeat", "clamp", "mirror"]
type Pixels = ArrayLike | str | os.PathLike[str] | Image.Image

FILTERS = ("nearest", "bilinear", "trilinear", "anisotropic", "nearest_mipmap")
WRAP_MODES = ("repeat", "clamp", "mirror")
_validate_wrap_mode = validation.make_choice_validator(*WRAP_MODES)


def _read_named_image(
    source: str | os.PathLike[str] | Image.Image, name: str, keep_premultiplied: bool
) -> Array:
    try:
        if isinstance(source, Image.Image):
            return read_image(source)
        name = os.fspath(source)
        return read_image(Path(source), keep_premultiplied=keep_premultiplied)
    except Error as cause:
        raise Error(f"{name}: cannot read the image: {cause}") from cause.__cause__


class Bitmap:
    """A texture's pixel data. Copies of the texture share it, and its device allocation."""

    def __init__(self, pixels: Array) -> None:
        self.pixels = pixels

    @functools.cached_property
    def has_alpha(self) -> bool:
        """Whether any pixel is less than opaque."""
        pixels = self.pixels
        opaque = 1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max
        return pixels.shape[2:] in ((2,), (4,)) and bool(pixels[..., -1].min() < opaque)


def _validate_uv_transform(value: Any, name: str) -> Array:
    rows = validation.validate_numeric_array(value, name)
    return validation.validate_float_array(rows[:2] if rows.shape == (3, 3) else rows, name, (2, 3))


@memory.translate_memory_error()
def validate_pixels(
    value: Any, name: str, *, is_signed: bool = False, keep_premultiplied: bool = False
) -> Array:
    """Convert any kind of `Pixels` to a read-only HxW or HxWxC uint8, uint16 or float32 array."""
    if isinstance(value, str | os.PathLike | Image.Image):
        value = _read_named_image(value, name, keep_premultiplied)
    pixels = validation.validate_numeric_array(value, name)
    if pixels.ndim not in (2, 3) or pixels.size == 0 or pixels.shape[2:] > (4,):
        raise Error(f"{name} must have shape HxW or HxWx1 to HxWx4, not {pixels.shape}")
    validation.check_texel_count(pixels.shape[1], pixels.shape[0], name)
    if pixels.dtype.kind == "u" and pixels.itemsize <= 2:
        is_mutable = not isinstance(pixels.base, bytes)  # Pillow's arrays wrap immutable bytes
        return validation.make_read_only(
            pixels.astype(f"u{pixels.itemsize}", order="C", copy=is_mutable)
        )
    if pixels.dtype.kind in "iu" and pixels.max() > 1:
        raise Error(f"{name} holds {pixels.dtype}: use uint8 for sRGB bytes, or linear floats")
    pixels = validation.validate_float_array(pixels, name, pixels.shape, np.float32)
    if not is_signed and pixels.min() < 0:
        raise Error(f"{name} must not be negative, but holds {pixels.min():g}")
    return pixels


def _validate_wrap(value: Any, name: str) -> str | tuple[str, str]:
    if isinstance(value, tuple | list) and len(value) == 2:
        return _validate_wrap_mode(value[0], name), _validate_wrap_mode(value[1], name)
    return _validate_wrap_mode(value, name)


class Texture(Editable):
    """An image and its sampler settings.

    Args:
        pixels: A path, a Pillow image, or an HxW or HxWxC array, top row first. uint8 and uint16
            are sRGB; floats, and so `.hdr` and `.exr` files, are linear.
        filter: `nearest` and `bilinear` read the full-size image. `trilinear` blends two mip
            levels; `anisotropic` also keeps slanted surfaces sharp, with up to 16 taps.
            `nearest_mipmap` is `nearest` when magnified and `trilinear` when minified.
        wrap: The addressing of UVs outside 0 to 1: one mode, or a pair for u and v.
        uv_set: 0 reads the geometry's `uvs`, and 1 its `uvs2`.
        transform: A 2x3 or 3x3 matrix, applied to (u, v, 1).

    `copy.copy` gives a texture that shares the pixels, with independent sampler settings.
    """

    bitmap = Attribute(validation.make_type_validator(Bitmap))
    uv_set = Attribute(validation.make_choice_validator(0, 1))
    transform = Attribute(validation.allow_none(_validate_uv_transform))
    filter = Attribute(validation.make_choice_validator(*FILTERS))
    wrap = Attribute(_validate_wrap)

    def __init__(
        self,
        pixels: Pixels,
        filter: Filter = "trilinear",
        wrap: Wrap | tuple[Wrap, Wrap] = "repeat",
        *,
        uv_set: int = 0,
        transform: ArrayLike | None = None,
    ) -> None:
        self.pixels = pixels
        self.filter = filter
        self.wrap = wrap
        self.uv_set = uv_set
        self.transform = transform

    @property
    def pixels(self) -> Array:
        """The image as an array, top row first."""
        return validation.make_read_only(self.bitmap.pixels)

    @pixels.setter
    def pixels(self, value: Pixels) -> None:
        self.bitmap = Bitmap(validate_pixels(value, "Texture.pixels"))
        source_files.register_image_source(value)

    @property
    def wrap_uv(self) -> tuple[str, str]:
        """The wrap mode of each axis."""
        return (self.wrap, self.wrap) if isinstance(self.wrap, str) else self.wrap
