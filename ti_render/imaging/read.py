"""Decodes image files to arrays, at their full bit depth and with their transparency."""

import io
import stat
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from ti_render.core import memory, validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.imaging import exr, ktx2, rgbe, tiff

# An allowlist: Pillow would pass a PostScript file to Ghostscript.
IMAGE_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "DDS", "PSD", "SGI", "TGA")

type _File = Path | io.BytesIO

_DECODING_BYTES = 12  # per pixel: Pillow's buffer, and two copies during conversion to an array
_DEEP_RAW_MODES = [
    f"{mode};16{byte_order}" for mode in ("RGB", "RGBA", "RGBX") for byte_order in "BLN"
]
_LOW_DEPTH_SCALES = {"L;2": 85, "L;4": 17}  # Pillow scales such pixels to 8 bits, but not tRNS


def read_image(source: _File | Image.Image, *, keep_premultiplied: bool = False) -> Array:
    """Return the pixels of `source`. An `Error` gives only the cause; the caller adds the name.

    Args:
        keep_premultiplied: Do not divide the colours of an EXR file by its alpha.
    """
    try:
        if isinstance(source, Image.Image):
            return _decode_image(source)
        return _read_file(source, keep_premultiplied)
    except UnidentifiedImageError as cause:
        raise Error("it is not an image in a known format") from cause
    except Image.DecompressionBombError as cause:
        raise Error(f"{cause} To allow it, raise PIL.Image.MAX_IMAGE_PIXELS") from cause
    except MemoryError as cause:
        raise Error(memory.format_memory_error(cause)) from cause
    except Exception as cause:  # decoders raise many exception types on corrupt files
        raise Error(str(getattr(cause, "strerror", None) or cause)) from cause


def _read_file(file: _File, keep_premultiplied: bool) -> Array:
    if isinstance(file, Path):
        if not stat.S_ISREG(file.stat().st_mode):  # opening a pipe can block for ever
            raise Error("it is not a regular file")
        if file.suffix.lower() == ".exr":
            return exr.read_exr(file, keep_premultiplied=keep_premultiplied)
        if file.suffix.lower() == ".hdr":
            return rgbe.read_rgbe(file)
    try:
        image = Image.open(file, formats=IMAGE_FORMATS)
    except UnidentifiedImageError:
        if _read_start(file, len(ktx2.MAGIC)) == ktx2.MAGIC:
            return ktx2.read_ktx2(_read_start(file))
        if not tiff.is_tiff(file):
            raise
        return tiff.read_tiff(file)
    with image:
        return tiff.read_tiff(file) if tiff.has_deep_planes(image) else _decode_image(image)


def _read_start(file: _File, byte_count: int = -1) -> bytes:
    """Return the first `byte_count` bytes, or by default all of them."""
    with file.open("rb") if isinstance(file, Path) else io.BytesIO(file.getvalue()) as stream:
        return stream.read(byte_count)


def _decode_image(image: Image.Image) -> Array:
    """Decode an image, after checking the size in its header if it is not yet loaded."""
    validation.check_texel_count(*image.size, "it")
    memory.check_available(_DECODING_BYTES * image.width * image.height, "it")
    raw_mode = _get_raw_mode(image)
    if (deep_pixels := _decode_16_bit_color(image, raw_mode)) is not None:
        pixels = deep_pixels
    elif image.mode in ("L", "RGB", "RGBA", "F"):
        pixels = np.asarray(image)
    elif image.mode.startswith("I"):
        pixels = tiff.decode_integer_image(image)
    elif image.mode == "1" and not image.has_transparency_data:
        return np.asarray(image.convert("L"))
    else:
        return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    key = image.info.get("transparency")
    if key is None or image.mode in ("RGBA", "F") or pixels.dtype.kind != "u":
        return pixels
    if raw_mode in _LOW_DEPTH_SCALES and key <= 255 // _LOW_DEPTH_SCALES[raw_mode]:
        key *= _LOW_DEPTH_SCALES[raw_mode]
    return _apply_color_key(pixels, key)


def _apply_color_key(pixels: Array, key: Any) -> Array:
    """Add an alpha channel that is 0 where a pixel equals `key`, from PNG's tRNS chunk."""
    is_opaque = (np.atleast_3d(pixels) != key).any(axis=2)
    if is_opaque.all():
        return pixels
    colors = pixels if pixels.ndim == 3 else np.dstack([pixels] * 3)
    return np.dstack([colors, is_opaque * pixels.dtype.type(np.iinfo(pixels.dtype).max)])


def _get_raw_mode(image: Image.Image) -> str:
    """Return the layout of the pixels in the file, or "" if the image is already loaded."""
    tiles = getattr(image, "tile", None)
    arguments = tiles[0].args if tiles else None
    raw_mode = arguments[0] if isinstance(arguments, tuple) and arguments else arguments
    return raw_mode if isinstance(raw_mode, str) else ""


def _decode_16_bit_color(image: Any, raw_mode: str) -> Array | None:
    """Return uint16 for a file whose colour channels Pillow would cut to 8 bits, or else None."""
    if image.format == "PPM" and raw_mode == "RGB" and image.tile[0].codec_name == "ppm":
        return _decode_16_bit_ppm(image)
    if image.format not in ("PNG", "TIFF") or raw_mode not in (*_DEEP_RAW_MODES, "LA;16B"):
        return None
    memory.check_available(3 * _DECODING_BYTES * image.width * image.height, "it")
    if raw_mode == "LA;16B":  # as many bytes as 8-bit RGBA
        return np.asarray(_decode_as(image, "RGBA").view(">u2")[..., [0, 0, 0, 1]], np.uint16)
    # Pillow keeps the high byte of each sample, which in the other byte order is the low byte.
    is_big_endian = raw_mode.endswith("B")  # N is native, and every supported CPU is little-endian
    low_bytes = _decode_as(image, raw_mode[:-1] + ("L" if is_big_endian else "B"))
    return np.asarray(_decode_as(image, raw_mode).astype(np.uint16) << 8 | low_bytes)


def _decode_as(image: Any, raw_mode: str) -> Array:
    """Decode the file of `image` with another pixel layout, leaving `image` unloaded."""
    duplicate: Any = Image.open(image.fp, formats=IMAGE_FORMATS)
    duplicate.seek(image.tell())
    duplicate.tile = [
        tile._replace(args=raw_mode if isinstance(tile.args, str) else (raw_mode, *tile.args[1:]))
        for tile in duplicate.tile
    ]
    return np.asarray(duplicate)


def _decode_16_bit_ppm(image: Any) -> Array | None:
    tile = image.tile[0]
    if (max_value := tile.args[1]) < 256:
        return None
    image.fp.seek(tile.offset)
    byte_count = 6 * image.width * image.height
    if len(data := image.fp.read(byte_count)) < byte_count:
        raise Error("image file is truncated")
    samples = np.frombuffer(data, ">u2").reshape(image.height, image.width, 3)
    return np.asarray(
        np.rint(samples.clip(0, max_value) * np.float32(65535 / max_value)), np.uint16
    )
