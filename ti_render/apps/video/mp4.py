"""H.264 in MP4 through PyAV, as yuv420p for compatibility with browsers and phones."""

from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from ti_render.apps.video.writer import VideoWriter
from ti_render.core import optional_imports
from ti_render.core.validation import Array, Size
from ti_render.imaging import write

_BT709, _SRGB, _LIMITED_RANGE = 1, 13, 1  # FFmpeg's codes; players guess without them


def import_av() -> Any:
    return optional_imports.import_optional("av", "video", "MP4")


class Mp4Writer(VideoWriter):
    MAX_DIMENSION, MAX_FPS = 16384, 1000

    def __init__(self, path: Path, size: Size, fps: float, resources: ExitStack) -> None:
        self._av, (width, height) = import_av(), size
        self._padding = (0, height % 2), (0, width % 2), (0, 0)  # 4:2:0 needs even dimensions
        options = {"movflags": "+faststart"}  # the index goes first, for streaming
        self._container = resources.enter_context(
            self._av.open(str(path), "w", "mp4", options=options)
        )
        rate = Fraction(fps).limit_denominator(1001)
        self._stream = self._container.add_stream("libx264", rate, options={"crf": "17"})
        codec = self._stream.codec_context
        codec.width, codec.height, codec.pix_fmt = width + width % 2, height + height % 2, "yuv420p"
        codec.colorspace = codec.color_primaries = _BT709
        codec.color_trc, codec.color_range = _SRGB, _LIMITED_RANGE

    def add_frame(self, rgba: Array) -> None:
        rgb = np.pad(np.asarray(write.composite_on_white(rgba)), self._padding, "edge")
        frame = self._av.VideoFrame.from_ndarray(rgb, "rgb24")
        self._encode(frame.reformat(format="yuv420p", dst_colorspace="ITU709"))

    def finish(self) -> None:
        self._encode(None)

    def _encode(self, frame: Any) -> None:
        try:
            self._container.mux(self._stream.encode(frame))
        except self._av.FFmpegError as cause:
            raise OSError(cause.errno, cause.strerror) from cause
