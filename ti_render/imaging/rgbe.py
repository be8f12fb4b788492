"""Radiance RGBE images (.hdr): three 8-bit mantissas with a shared 8-bit exponent."""

import re
from pathlib import Path

import numpy as np

from ti_render.core import memory, validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array

_HEADER = re.compile(
    rb"#\?(?P<text>.{0,65536}?)\n\r?\n"
    rb"(?P<major>[-+][XY]) +(?P<count>\d{1,9}) +(?P<minor>[-+][XY]) +(?P<length>\d{1,9}) *\r?\n",
    re.DOTALL,
)
_EXPONENT_BIAS = 128 + 8  # exponent bias, plus the mantissa's bit count
_MAX_EXPONENT = 128 + 99  # keeps values within a texture's range
_WORKING_BYTES_PER_PIXEL = 32  # encoded, as floats, and the texture's copy
_RUN_THRESHOLD = 128  # a larger count encodes a run of one byte; any other, that many literal bytes
_SCALES = np.ldexp(np.float32(1), np.arange(256, dtype=np.int32) - _EXPONENT_BIAS) * (
    np.arange(256) > 0
)


def read_rgbe(path: Path) -> Array:
    """Return HxWx3 float32, top row first. `EXPOSURE` lines are ignored, as in other viewers."""
    memory.check_available(path.stat().st_size, "the image")
    data = path.read_bytes()
    header = _HEADER.match(data)
    if header is None or header["major"][1] == header["minor"][1]:
        raise Error("not a Radiance image, or its header is damaged")
    if b"FORMAT=32-bit_rle_xyze" in header["text"]:
        raise Error("XYZ colours are not supported; save it as RGB")
    scanline_count, scanline_length = int(header["count"]), int(header["length"])
    if not scanline_count * scanline_length:
        raise Error(f"the image has no pixels: its size is {scanline_length}x{scanline_count}")
    validation.check_texel_count(scanline_length, scanline_count, "the image")
    memory.check_available(_WORKING_BYTES_PER_PIXEL * scanline_count * scanline_length, "the image")
    planes = _decode_scanlines(data, header.end(), scanline_count, scanline_length)
    if planes[:, 3].max() > _MAX_EXPONENT:
        raise Error("damaged: the image has a radiance above 1e29")
    pixels = (planes[:, :3] * _SCALES[planes[:, 3:]]).swapaxes(1, 2)
    for axis, order in enumerate(header.group("major", "minor")):
        if order in (b"+Y", b"-X"):
            pixels = np.flip(pixels, axis)
    return np.asarray(pixels if header["major"].endswith(b"Y") else pixels.swapaxes(0, 1))


def write_rgbe(path: Path, radiance: Array) -> None:
    """Write HxWx3, uncompressed. The error is within 1/256 of a pixel's largest channel."""
    values = np.nan_to_num(radiance).astype(np.float64).clip(0, 1e29)
    max_channel = values.max(-1, keepdims=True)
    exponents = np.frexp(max_channel * (256 / 255.49))[1]  # so that no mantissa rounds up to 256
    pixels = np.dstack([np.rint(np.ldexp(values, 8 - exponents)), exponents + _EXPONENT_BIAS - 8])
    header = b"#?RADIANCE\nFORMAT=32-bit_rle_rgbe\n\n-Y %d +X %d\n" % values.shape[:2]
    path.write_bytes(header + (pixels * (max_channel > 1e-38)).astype(np.uint8).tobytes())


def _decode_scanlines(data: bytes, offset: int, scanline_count: int, scanline_length: int) -> Array:
    """Return scanlines x 4 x `scanline_length` bytes. A scanline is run-length encoded or flat."""
    marker = b"\2\2" + scanline_length.to_bytes(2, "big") if scanline_length < 2**15 else None
    planes = bytearray()
    for line in range(1, scanline_count + 1):
        if marker and data.startswith(marker, offset):
            plane, offset = _decode_runs(data, offset + len(marker), 4 * scanline_length)
        else:
            interleaved, offset = (
                data[offset : offset + 4 * scanline_length],
                offset + 4 * scanline_length,
            )
            plane = b"".join(interleaved[channel::4] for channel in range(4))
        if len(plane) != 4 * scanline_length:
            raise Error(f"truncated or damaged at scanline {line} of {scanline_count}")
        planes += plane
    return np.frombuffer(planes, np.uint8).reshape(scanline_count, 4, scanline_length)


def _decode_runs(data: bytes, offset: int, size: int) -> tuple[bytes, int]:
    """Return (decoded bytes, end offset). The length is `size` unless the runs are corrupt."""
    chunks, end = [], len(data)
    while size > 0 and offset < end and (count := data[offset]):
        if count > _RUN_THRESHOLD:
            count -= _RUN_THRESHOLD
            chunks.append(data[offset + 1 : offset + 2] * count)
            offset += 2
        else:
            chunks.append(data[offset + 1 : offset + 1 + count])
            offset += 1 + count
        size -= count
    return b"".join(chunks), offset
