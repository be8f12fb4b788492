"""Photos: display-encoded images that a render is composited over."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ti_render.core import source_files, validation
from ti_render.core.color import encode_srgb8
from ti_render.core.errors import Error
from ti_render.core.validation import Array, Size
from ti_render.imaging.metadata import (
    DisplayMetadata,
    convert_profile,
    read_metadata,
    rotate_upright,
)
from ti_render.imaging.read import IMAGE_FORMATS
from ti_render.scene.texture import Pixels, validate_pixels

# Bicubic and Lanczos resampling overshoot the range from 0 to 1 by less than this.
_MAX_OVERSHOOT = 0.5
# The source channel of R, G, B and A, by channel count.
_CHANNELS = {1: (0, 0, 0), 2: (0, 0, 0, 1), 3: (0, 1, 2), 4: (0, 1, 2, 3)}


class BackgroundImage:
    """The value of `Scene.background` after a photo is assigned to it.

    Attributes:
        pixels: HxWx4 uint8 sRGB, upright.
    """

    def __init__(self, photo: Pixels, name: str) -> None:
        pixels, metadata = read_photo(photo, name)
        source_files.register_image_source(photo)
        rgba = expand_to_rgba(rotate_upright(pixels, metadata.orientation))
        self.pixels = validation.make_read_only(convert_profile(rgba, metadata.icc_profile, None))
        self._resized = self.pixels

    def resize(self, size: Size) -> Array:
        """Return the pixels stretched to `size`. The last result is cached."""
        resized = self._resized
        if resized.shape[1::-1] != size:
            image = Image.fromarray(self.pixels).resize(size, Image.Resampling.BICUBIC)
            self._resized = resized = np.array(image)
        return resized

    def __getstate__(self) -> dict[str, Any]:
        """Omit the cached size, so that equal photos pickle equally."""
        return {"pixels": self.pixels, "_resized": self.pixels}

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.pixels, dtype)


def is_photo(value: Any, name: str) -> bool:
    """Whether `value` is an image or an image file's name, and not a colour."""
    if isinstance(value, str):
        return bool(Path(value).suffix)
    is_image = isinstance(value, os.PathLike | Image.Image)
    return is_image or validation.validate_numeric_array(value, name).ndim >= 2


def read_photo(photo: Pixels, name: str) -> tuple[Array, DisplayMetadata]:
    """Return HxWxC uint8 in the stored orientation, and the file's profile and orientation.

    An array of floats is sRGB-encoded, from 0 to 1. The floats of an HDR file are linear.
    """
    if not isinstance(photo, str | os.PathLike | Image.Image):
        return _quantize_array(photo, name), DisplayMetadata()
    pixels = np.atleast_3d(validate_pixels(photo, name))
    if pixels.dtype.kind == "f":
        rgba = expand_to_rgba(encode_srgb8(pixels))
        if pixels.shape[2] in (2, 4):
            rgba[..., 3] = np.rint(255 * pixels[..., -1].clip(0, 1))
        return rgba, DisplayMetadata()
    if pixels.dtype == np.uint16:
        pixels = (pixels >> 8).astype(np.uint8)
    if isinstance(photo, Image.Image):
        return read_metadata(photo, pixels)
    # Without metadata if it is damaged, or if it is a TIFF that only tifffile decodes.
    with suppress(OSError, SyntaxError), Image.open(photo, formats=IMAGE_FORMATS) as image:
        return read_metadata(image, pixels)
    return pixels, DisplayMetadata()


def expand_to_rgba(pixels: Array) -> Array:
    """Return a new [..., 4] uint8 array, from one of 1 to 4 channels."""
    rgba = np.full((*pixels.shape[:-1], 4), 255, np.uint8)
    for channel, source in enumerate(_CHANNELS[pixels.shape[-1]]):
        rgba[..., channel] = pixels[..., source]
    return rgba


def _quantize_array(photo: Any, name: str) -> Array:
    values = validation.validate_numeric_array(photo, name)
    if values.ndim == 3 and values.shape[0] in _CHANNELS and values.shape[2] not in _CHANNELS:
        values = np.moveaxis(values, 0, -1)  # PyTorch's CxHxW
    pixels = np.atleast_3d(validate_pixels(values, name, is_signed=True))
    if pixels.dtype.kind == "u":
        return pixels if pixels.itemsize == 1 else (pixels >> 8).astype(np.uint8)
    if pixels.min() < -_MAX_OVERSHOOT or pixels.max() > 1 + _MAX_OVERSHOOT:
        raise Error(
            f"{name} holds floats from {pixels.min():g} to {pixels.max():g}: "
            "scale sRGB values to the range from 0 to 1, or use uint8"
        )
    return np.asarray(pixels.clip(0, 1) * 255 + 0.5, np.uint8)
