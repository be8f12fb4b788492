"""Animated GIF. The global palette depends on all frames, so they are spooled to disk first."""

import struct
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from PIL import GifImagePlugin, Image

from ti_render.apps.video.palette import PALETTE_SIZE, Palette
from ti_render.apps.video.writer import VideoWriter, compute_frame_ticks
from ti_render.core.validation import Array, Size
from ti_render.imaging import write

_PALETTE_SAMPLE_COUNT = 1 << 19  # over all frames, as input to the palette
_GLOBAL_COLOR_TABLE_FLAGS, _DO_NOT_DISPOSE = 0xF7, 1
_INFINITE_LOOP_EXTENSION = b"!\xff\x0bNETSCAPE2.0\x03\x01\0\0\0"


class GifWriter(VideoWriter):
    MAX_DIMENSION, MAX_FPS = 65535, 50  # browsers slow down frames of under 20 ms

    def __init__(self, path: Path, size: Size, fps: float, resources: ExitStack) -> None:
        self._file, self._size, self._fps = resources.enter_context(path.open("wb")), size, fps
        self._spool = resources.enter_context(tempfile.TemporaryFile(dir=path.parent))  # noqa: SIM115
        self._compressed_sizes: list[int] = []

    def add_frame(self, rgba: Array) -> None:
        self._compressed_sizes.append(
            self._spool.write(zlib.compress(write.composite_on_white(rgba).tobytes(), 1))
        )

    def finish(self) -> None:
        palette = Palette(self._sample_pixels())
        self._file.write(b"GIF89a" + struct.pack("<HHBxx", *self._size, _GLOBAL_COLOR_TABLE_FLAGS))
        self._file.write(
            palette.colors.tobytes().ljust(3 * PALETTE_SIZE, b"\0") + _INFINITE_LOOP_EXTENSION
        )
        previous_indices = None
        for index, rgb in enumerate(self._read_frames()):
            indices = palette.dither(rgb)
            box = (
                (0, 0, *self._size)
                if previous_indices is None
                else _compute_dirty_box(indices != previous_indices)
            )
            dirty_region, previous_indices = Image.fromarray(indices).crop(box), indices
            milliseconds = 10 * compute_frame_ticks(index, 100 / self._fps)
            self._file.writelines(
                GifImagePlugin.getdata(
                    dirty_region, box[:2], duration=milliseconds, disposal=_DO_NOT_DISPOSE
                )
            )
        self._file.write(b";")

    def _read_frames(self) -> Iterator[Array]:
        self._spool.seek(0)
        for length in self._compressed_sizes:
            values = np.frombuffer(zlib.decompress(self._spool.read(length)), np.uint8)
            yield values.reshape(*self._size[::-1], 3)

    def _sample_pixels(self) -> Array:
        rng, pixel_count = np.random.default_rng(0), self._size[0] * self._size[1]
        samples_per_frame = min(
            -(-_PALETTE_SAMPLE_COUNT // len(self._compressed_sizes)), pixel_count
        )
        flat_frames = (rgb.reshape(-1, 3) for rgb in self._read_frames())
        return np.concatenate(
            [
                each[rng.choice(pixel_count, samples_per_frame, replace=False)]
                for each in flat_frames
            ]
        )


def _compute_dirty_box(has_changed: Array) -> tuple[int, int, int, int]:
    """Return (left, top, right, bottom). A GIF frame needs a pixel, even if none has changed."""
    return Image.fromarray(has_changed).getbbox() or (0, 0, 1, 1)
