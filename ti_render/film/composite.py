"""Composites a rendered image over a photo."""

import os

import numpy as np
from PIL import Image

from ti_render.core.color import LINEAR_FROM_SRGB8, encode_srgb8
from ti_render.core.errors import Error
from ti_render.core.validation import Array, Size
from ti_render.imaging.metadata import DisplayMetadata, rotate_upright
from ti_render.scene.photos import expand_to_rgba, read_photo
from ti_render.scene.texture import Pixels

_LINEAR_FROM_BYTE = LINEAR_FROM_SRGB8.astype(np.float32)


def is_photo_batch(value: object) -> bool:
    """Whether `value` is an array with a leading axis of photos, or a list of files or arrays."""
    if isinstance(value, list | tuple) and value:
        first = value[0]
        return isinstance(first, str | os.PathLike | Image.Image) or getattr(first, "ndim", 0) == 3
    return getattr(value, "ndim", 0) == 4


def load_photo(photo: Pixels, size: Size) -> tuple[Array, DisplayMetadata]:
    """Return HxWxC uint8 of `size`. The orientation is applied only if that gives this size."""
    pixels, metadata = read_photo(photo, "photo")
    upright = rotate_upright(pixels, metadata.orientation)
    if pixels.shape[1::-1] != size and upright.shape[1::-1] == size:
        pixels, metadata = upright, DisplayMetadata(metadata.icc_profile)
    if pixels.shape[1::-1] != size:
        raise Error(
            f"photo must be {size[0]}x{size[1]}, like the frame, "
            f"not {pixels.shape[1]}x{pixels.shape[0]}"
        )
    return pixels, metadata


def composite_over_photo(color: Array, photo_pixels: Array, opacity: float) -> Array:
    """Porter and Duff's "over", in linear light. Uncovered pixels keep the photo's exact bytes."""
    result = expand_to_rgba(
        np.broadcast_to(photo_pixels, (*color.shape[:-1], photo_pixels.shape[-1]))
    )
    foreground, background = color.reshape(-1, 4), result.reshape(-1, 4)
    is_opaque = (foreground[:, 3] == 255) & (opacity == 1)
    np.copyto(background.view(np.uint32)[:, 0], foreground.view(np.uint32)[:, 0], where=is_opaque)
    blend_indices = np.flatnonzero((foreground[:, 3] > 0) & ~is_opaque & (opacity > 0))
    background[blend_indices] = _blend_over(
        foreground[blend_indices], background[blend_indices], opacity
    )
    return result


def _blend_over(foreground: Array, background: Array, opacity: float) -> Array:
    """Blend two Nx4 arrays of sRGB bytes with straight alpha."""
    foreground_alpha = foreground[:, 3:] * np.float32(opacity / 255)
    alpha = foreground_alpha + (1 - foreground_alpha) * (background[:, 3:] * np.float32(1 / 255))
    weight = foreground_alpha / np.maximum(alpha, 1e-30)  # a tiny opacity may round to 0
    foreground_linear = _LINEAR_FROM_BYTE[foreground[:, :3]]
    background_linear = _LINEAR_FROM_BYTE[background[:, :3]]
    return np.hstack(
        [
            encode_srgb8(background_linear + (foreground_linear - background_linear) * weight),
            np.rint(255 * alpha),
        ]
    )
