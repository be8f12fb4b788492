"""The interface of the video encoders."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from pathlib import Path
from typing import ClassVar

from ti_render.core.validation import Array, Size


class VideoWriter(ABC):
    """Writes one file. It registers what it opens on `resources`, which the caller closes."""

    MAX_DIMENSION: ClassVar[int]
    MAX_FPS: ClassVar[float]

    @abstractmethod
    def __init__(self, path: Path, size: Size, fps: float, resources: ExitStack) -> None: ...

    @abstractmethod
    def add_frame(self, rgba: Array) -> None:
        """Append one frame: HxWx4 uint8, sRGB with straight alpha."""

    @abstractmethod
    def finish(self) -> None: ...


def compute_frame_ticks(index: int, ticks_per_frame: float) -> int:
    """Return frame `index`'s duration in integer ticks, without accumulating rounding error."""
    return round((index + 1) * ticks_per_frame) - round(index * ticks_per_frame)
