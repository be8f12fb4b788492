"""Streams frames to a video file, which is written atomically."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from ti_render.apps.video import mp4
from ti_render.apps.video.gif import GifWriter
from ti_render.apps.video.webp import WebpWriter
from ti_render.apps.video.writer import VideoWriter
from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.imaging import write

if TYPE_CHECKING:
    from ti_render.film.frame import Frame

DEFAULT_FPS = 25.0  # GIF delays are in centiseconds, so 30 fps would be uneven
_MIN_FPS = 0.01
_WRITERS: dict[str, type[VideoWriter]] = {
    ".mp4": mp4.Mp4Writer,
    ".gif": GifWriter,
    ".webp": WebpWriter,
}


def save_video(
    frames: Iterable["Frame | Array | Image.Image"],
    path: str | os.PathLike[str],
    fps: float | None = None,
) -> None:
    """Write MP4 (the `video` extra), or a looping GIF or WebP, by the path's extension.

    WebP keeps transparency; the others get a white background. MP4 needs even dimensions, so an
    odd one is padded with a copy of its last row or column.

    Args:
        frames: Frames, Pillow images, or sRGB uint8 arrays (HxW, HxWx3 or HxWx4), all of one size.
            They are streamed, and not kept in memory.
        fps: Frames per second. By default that of `frames` if it is `Footage`, and otherwise 25.
    """
    fps = getattr(frames, "fps", DEFAULT_FPS) if fps is None else fps
    output_path, images = validate_video_path(path, fps), _iterate_rgba(frames)
    if (first_image := next(images, None)) is None:
        raise Error(f"{output_path}: a video needs at least one frame")
    writer_class, (height, width) = _WRITERS[output_path.suffix.lower()], first_image.shape[:2]
    if max(width, height) > writer_class.MAX_DIMENSION:
        raise Error(
            f"{output_path}: {width}x{height} exceeds the format's limit of "
            f"{writer_class.MAX_DIMENSION} pixels a side"
        )

    # Only the writer's exceptions become write errors. Those from `frames` propagate unchanged.
    with write.write_atomically(output_path) as temporary_path, _close_quietly() as resources:
        with write.translate_write_errors(output_path):
            writer = writer_class(temporary_path, (width, height), float(fps), resources)
        for image in itertools.chain([first_image], images):
            with write.translate_write_errors(output_path):
                writer.add_frame(image)
        with write.translate_write_errors(output_path):
            writer.finish()
            resources.close()


@contextlib.contextmanager
def _close_quietly() -> Iterator[contextlib.ExitStack]:
    """Suppress errors from closing the files, which would hide the original exception."""
    resources = contextlib.ExitStack()
    try:
        yield resources
    finally:
        with contextlib.suppress(Exception):
            resources.close()


def validate_video_path(path: str | os.PathLike[str], fps: float) -> Path:
    """Check `path`, `fps` and the encoder's availability, before a long render starts."""
    output_path = write.validate_output_path(path, "videos", _WRITERS)
    writer_class = _WRITERS[output_path.suffix.lower()]
    validation.make_float_validator(_MIN_FPS, writer_class.MAX_FPS)(
        fps, f"the fps of {output_path.suffix}"
    )
    if writer_class is mp4.Mp4Writer:
        mp4.import_av()
    return output_path


def _iterate_rgba(frames: Any) -> Iterator[Array]:
    """Yield each frame as HxWx4 uint8, and check that their sizes are equal."""
    if not isinstance(frames, Iterable):
        raise Error(f"frames must be a sequence of frames, not {validation.describe_value(frames)}")
    size = None
    for index, frame in enumerate(frames):
        rgba = _convert_to_rgba(frame, f"frame {index}")
        size, frame_size = size or rgba.shape[1::-1], rgba.shape[1::-1]
        if frame_size != size:
            raise Error(
                f"frame {index} is {frame_size[0]}x{frame_size[1]}, "
                f"but the first is {size[0]}x{size[1]}"
            )
        yield rgba


def _convert_to_rgba(frame: Any, name: str) -> Array:
    if isinstance(frame, Image.Image):
        frame = frame.convert("RGBA")
    pixels = validation.validate_numeric_array(getattr(frame, "color", frame), name)
    is_image = pixels.ndim >= 2 and pixels.shape[2:] in [(), (3,), (4,)] and pixels.size
    if pixels.dtype != np.uint8 or not is_image:
        description = f"{pixels.dtype} of shape {pixels.shape}"
        raise Error(f"{name} must be a Frame, or uint8 as HxW, HxWx3 or HxWx4, not {description}")
    return np.asarray(Image.fromarray(pixels).convert("RGBA"))
