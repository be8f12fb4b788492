"""Animated WebP. Pillow's encoder buffers all frames, so they are encoded singly and muxed here."""

import io
import struct
from contextlib import ExitStack
from pathlib import Path

from PIL import Image

from ti_render.apps.video.writer import VideoWriter, compute_frame_ticks
from ti_render.core.validation import Array, Size

_HAS_ALPHA, _IS_ANIMATED, _REPLACES_CANVAS = 0x10, 0x02, 0x02
_RIFF_HEADER_SIZE, _CHUNK_HEADER = 12, struct.Struct("<4sI")


class WebpWriter(VideoWriter):
    MAX_DIMENSION, MAX_FPS = 16383, 90  # browsers slow down frames of 10 ms or less

    def __init__(self, path: Path, size: Size, fps: float, resources: ExitStack) -> None:
        self._file, self._fps, self._frame_count = resources.enter_context(path.open("wb")), fps, 0
        self._packed_size = _pack_uint24(size[0] - 1, size[1] - 1)
        self._file.seek(_RIFF_HEADER_SIZE)
        self._file.write(
            _pack_chunk(b"VP8X", struct.pack("<I", _HAS_ALPHA | _IS_ANIMATED) + self._packed_size)
        )
        self._file.write(_pack_chunk(b"ANIM", bytes(6)))  # transparent background, infinite loop

    def add_frame(self, rgba: Array) -> None:
        still_image = io.BytesIO()
        Image.fromarray(rgba).save(still_image, "WEBP", quality=90)
        milliseconds = _pack_uint24(compute_frame_ticks(self._frame_count, 1000 / self._fps))
        header = _pack_uint24(0, 0) + self._packed_size + milliseconds + bytes([_REPLACES_CANVAS])
        self._file.write(
            _pack_chunk(b"ANMF", header + _extract_image_chunks(still_image.getvalue()))
        )
        self._frame_count += 1

    def finish(self) -> None:
        if (length := self._file.tell() - _CHUNK_HEADER.size) >> 32:
            raise ValueError("WebP holds at most 4 GiB")
        self._file.seek(0)
        self._file.write(_CHUNK_HEADER.pack(b"RIFF", length) + b"WEBP")


def _extract_image_chunks(still_image: bytes) -> bytes:
    """Return a still WebP file's alpha and colour chunks, without its RIFF and VP8X headers."""
    name, length = _CHUNK_HEADER.unpack_from(still_image, _RIFF_HEADER_SIZE)
    return still_image[
        _RIFF_HEADER_SIZE + (_CHUNK_HEADER.size + length if name == b"VP8X" else 0) :
    ]


def _pack_chunk(name: bytes, payload: bytes) -> bytes:
    return _CHUNK_HEADER.pack(name, len(payload)) + payload + bytes(len(payload) % 2)


def _pack_uint24(*numbers: int) -> bytes:
    return b"".join(number.to_bytes(3, "little") for number in numbers)
