"""A batch's settings, the tasks that it is split into, and their results."""

import hashlib
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ti_render.core.validation import Size
from ti_render.scene.cameras.models import Camera
from ti_render.scene.scene import Scene

if TYPE_CHECKING:
    from ti_render.rendering.renderer import Renderer

type Views = int | Sequence[Camera] | Callable[[Scene, Size], Sequence[Camera]]


@dataclass(frozen=True)
class BatchJob:
    """Everything other than a model's files that determines its outputs. See `batch`."""

    renderer: "Renderer"
    views: Views
    framing_options: dict[str, float]
    outputs: tuple[str, ...]
    format: str
    depth_scale: float | None
    previews: bool
    load_options: dict[str, Any]
    clip: int | str
    fps: float
    prepare: Callable[[Scene], object] | None


class SerializedJob(NamedTuple):
    """A pickled `BatchJob` with the parameters of one run. Only a worker process unpickles it."""

    pickled_job: bytes
    fingerprint: str
    output_directory: Path
    backend: str | None
    time_limit: float | None
    run_id: str


class Task(NamedTuple):
    """The animation frames to render from one load of a model. None is the rest pose."""

    model_path: Path
    frames: tuple[int | None, ...]


@dataclass
class TaskResult:
    """`is_fatal` marks an error that the model did not cause, and that aborts the batch."""

    task: Task
    error: str | None = None
    warnings: list[str] = field(default_factory=list)
    is_fatal: bool = False


def get_relative_directory(model_path: Path, frame: int | None = None) -> Path:
    """Relative to the output directory. It depends only on the absolute path and the frame."""
    stem = re.sub(r"[^\w-]+", "_", model_path.stem)[:48]
    directory = Path(f"{stem}-{hashlib.sha256(os.fsencode(model_path)).hexdigest()[:12]}")
    return directory if frame is None else directory / f"frame_{frame:05}"
