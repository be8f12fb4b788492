"""TIFF sample formats that Pillow misreads or cannot open."""

import io
import math
from pathlib import Path

import numpy as np
from PIL import Image

from ti_render.core import memory, optional_imports, validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array

_MAGICS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_BITS_PER_SAMPLE, _PHOTOMETRIC, _PLANAR_CONFIGURATION, _SAMPLE_FORMAT = 258, 262, 284, 339  # tags
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2  # photometric interpretations
_UNSIGNED, _SEPARATE_PLANES, _ASSOCIATED_ALPHA = 1, 2, 1
_MAX_UINT16 = 65535
_WORKING_BYTES_PER_SAMPLE = 24  # the decoded samples, and their copies as floats


def is_tiff(file: Path | io.BytesIO) -> bool:
    if isinstance(file, io.BytesIO):
        return file.getvalue().startswith(_MAGICS)
    with file.open("rb") as stream:
        return stream.read(4) in _MAGICS


def has_deep_planes(image: Image.Image) -> bool:
    """Whether `image` is a TIFF with a plane per channel of over 8 bits, which Pillow misreads."""
    tags = getattr(image, "tag_v2", {})
    bit_depths = tags.get(_BITS_PER_SAMPLE, (1,))
    return (
        tags.get(_PLANAR_CONFIGURATION) == _SEPARATE_PLANES
        and len(image.getbands()) > 1
        and bit_depths[0] > 8
    )


def decode_integer_image(image: Image.Image) -> Array:
    """Decode an image of Pillow's modes `I` and `I;16`, as `_normalize_integers` describes."""
    tags, pixels = getattr(image, "tag_v2", None), np.asarray(image)
    if tags is None:
        return _normalize_integers(pixels)
    if image.mode == "I" and tags.get(_SAMPLE_FORMAT, (_UNSIGNED,))[0] == _UNSIGNED:
        pixels = pixels.view(np.uint32)  # Pillow stores them as signed
    pixels = _normalize_integers(pixels)
    return _invert(pixels) if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO else pixels


def read_tiff(file: Path | io.BytesIO) -> Array:
    """Return the first page of a grey or RGB file, through the library of the `tiff` extra."""
    purpose = "a TIFF that Pillow cannot decode, such as one of floating-point colours,"
    tifffile = optional_imports.import_optional("tifffile", "tiff", purpose)
    if isinstance(file, io.BytesIO):
        file.seek(0)
    with tifffile.TiffFile(file) as document:
        if not len(document.pages):
            raise Error("truncated or damaged: the TIFF has no image")
        page = document.pages.first
        color_count = {_WHITE_IS_ZERO: 1, _BLACK_IS_ZERO: 1, _RGB: 3}.get(page.photometric)
        if color_count is None or page.dtype is None or page.dtype.kind not in "uif":
            raise Error("the TIFF's samples are not grey or RGB integers or floats")
        validation.check_texel_count(page.imagewidth, page.imagelength, "it")
        sample_count = math.prod(page.shaped) + math.prod(page.chunks)
        memory.check_available(_WORKING_BYTES_PER_SAMPLE * sample_count, "it")
        planes = page.asarray(squeeze=False)[:, 0]  # planes, rows, columns, samples
    pixels: Array = np.dstack(list(planes))[..., : color_count + 1]
    if pixels.dtype.kind == "f":
        pixels = np.nan_to_num(pixels).clip(-1e20, 1e20, dtype=np.float64).astype(np.float32)
    elif pixels.dtype != np.uint8:
        pixels = _normalize_integers(pixels)
    if page.photometric == _WHITE_IS_ZERO:
        pixels[..., 0] = _invert(pixels[..., 0])
    if pixels.dtype.kind == "f" and page.extrasamples[:1] == (_ASSOCIATED_ALPHA,):
        colors, alpha = pixels[..., :-1], pixels[..., -1:]
        np.divide(colors, alpha, colors, where=alpha > 1e-6)
    return pixels


def _normalize_integers(pixels: Array) -> Array:
    """Return uint16 if the values fit, and otherwise float32 fractions of the white level.

    The white level is 65535 unless a magnitude exceeds that: 32-bit images often hold 16-bit data.
    """
    low, high = int(pixels.min()), int(pixels.max())
    if low >= 0 and high <= _MAX_UINT16:
        return pixels.astype(np.uint16)
    white_level = _MAX_UINT16 if max(-low, high) <= _MAX_UINT16 else np.iinfo(pixels.dtype).max
    return np.asarray(pixels / white_level, np.float32)


def _invert(pixels: Array) -> Array:
    return np.asarray(1 - pixels if pixels.dtype.kind == "f" else ~pixels)
