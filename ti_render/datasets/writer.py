"""The base of dataset writers: a staging directory, background encoding, and the commit."""

import json
import os
import secrets
import shutil
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np
from PIL import Image

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.film.frame import Frame
from ti_render.imaging import write
from ti_render.imaging.metadata import convert_profile
from ti_render.io.load import validate_path
from ti_render.scene.cameras.batch import CameraBatch
from ti_render.scene.cameras.models import Camera
from ti_render.scene.views.arrays import MAX_VIEWS
from ti_render.scene.views.cameras import AttachedCamera

type Cameras = Camera | CameraBatch | Iterable[Camera]

_MAX_ENCODER_THREADS = 8
_PENDING_TASKS_PER_THREAD = 4
_validate_image_format = validation.make_choice_validator("png", "jpg")


class DatasetWriter:
    """Writes into a hidden directory inside `directory`, and moves the result out on `close`.

    Attributes:
        image_count: The number of images added so far.
    """

    def __init__(self, directory: str | os.PathLike[str], image_format: str) -> None:
        self.directory = validate_path(directory, "directory").absolute()
        self.image_count = 0
        self._image_format = _validate_image_format(image_format, "image_format")
        self._staging_directory = self.directory / f".{secrets.token_hex(8)}.partial"
        self._thread_count = min(os.cpu_count() or 1, _MAX_ENCODER_THREADS)
        self._executor = ThreadPoolExecutor(self._thread_count)
        self._pending: deque[Future[None]] = deque()
        self._is_open, self._has_failed = True, False

    def close(self) -> None:
        """Finish the dataset and move it into `directory`. Leaving a `with` block calls this."""
        if not self._is_open:
            return
        try:
            self._wait_for_tasks(0)
            if self._has_failed:
                raise Error(f"{self.directory}: an image could not be written, so none is kept")
        except BaseException:
            self.discard()
            raise
        if self.image_count:
            self._is_open = False
            self._executor.shutdown()
            try:
                with write.translate_write_errors(self.directory):
                    self._commit()
            except Error as cause:
                raise Error(
                    f"{cause}; the new files remain in {self._staging_directory}"
                ) from cause
        self._remove_staging_directory()

    def discard(self) -> None:
        """Delete what this writer has staged. An exception in a `with` block calls this."""
        if self._is_open:
            self._remove_staging_directory()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error_type is None:
            self.close()
        else:
            self.discard()

    def _commit(self) -> None:
        raise NotImplementedError

    def _create_directories(self, *names: str) -> None:
        with write.translate_write_errors(self.directory):
            for name in names:
                (self._staging_directory / name).mkdir(parents=True)

    def _remove_staging_directory(self) -> None:
        self._is_open = False
        self._executor.shutdown(cancel_futures=True)
        shutil.rmtree(self._staging_directory, ignore_errors=True)

    def _pair_views(
        self, frame: Frame, camera: Cameras | None, outputs: tuple[str, ...]
    ) -> list[tuple[Frame, Any]]:
        """Return each view of `frame` with its camera, after checking that it has `outputs`."""
        if not self._is_open:
            raise Error(f"the writer of {self.directory} is closed")
        views = validation.make_type_validator(Frame)(frame, "frame").views
        if missing := [name for name in outputs if name not in frame]:
            raise Error(f"frame has no {' or '.join(missing)}: render it with outputs={outputs!r}")
        if camera is None:
            return [(view, None) for view in views]
        if isinstance(camera, Camera):
            camera = [camera] * len(views)
        is_batch = isinstance(camera, CameraBatch)
        cameras: Any = (
            camera if is_batch else validation.validate_bounded_list(camera, "camera", MAX_VIEWS)
        )
        if len(cameras) != len(views):
            raise Error(f"camera holds {len(cameras)} cameras, for {len(views)} views")
        validate_camera = validation.make_type_validator(Camera)
        cameras = [validate_camera(cameras[index], "camera") for index in range(len(views))]
        is_attached = any(isinstance(each, AttachedCamera) for each in cameras)
        if is_attached and (frame.view_count is not None or frame._is_view_of_batch):
            raise Error(
                "camera is attached to a node, so it has the scene's pose and not each view's: "
                "pass the views' cameras in world space, or add frames of `render`"
            )
        return list(zip(views, cameras, strict=True))

    def _submit(self, task: Callable[..., None], *arguments: Any) -> None:
        """Run `task` on an encoder thread. A later call raises its error."""
        self._wait_for_tasks(_PENDING_TASKS_PER_THREAD * self._thread_count)
        self._pending.append(self._executor.submit(task, *arguments))

    def _wait_for_tasks(self, max_pending: int) -> None:
        while len(self._pending) > max_pending:
            with write.translate_write_errors(self.directory):
                self._has_failed |= self._pending[0].exception() is not None
                self._pending.popleft().result()

    def _write_color(self, view: Frame, stem: str) -> str:
        """Stage `color` as RGB, over white where it is transparent, and return the file's name."""
        name, profile = f"{stem}.{self._image_format}", view._display_metadata.icc_profile
        rgba = np.array(convert_profile(np.asarray(view), profile, None))  # the caller may edit it
        self._submit(_save_color, rgba, self._staging_directory / name)
        return name

    def _write_json(self, name: str, value: Any) -> None:
        (self._staging_directory / name).write_text(json.dumps(value), encoding="utf-8")


def require_absent(path: Path, remedy: str) -> None:
    """Raise if `path` exists, unless it is an empty directory."""
    with suppress(OSError):
        if not path.is_symlink() and not any(path.iterdir()):
            return
    if os.path.lexists(path):
        raise Error(f"{path} already exists, and is never replaced: {remedy}")


def move_directory(source: Path, target: Path) -> None:
    """Rename `source`. It replaces `target` only if that is an empty directory."""
    with suppress(OSError):
        target.rmdir()
    source.rename(target)


def _save_color(rgba: Array, path: Path) -> None:
    is_opaque = rgba[..., 3].min() == 255
    image = Image.fromarray(rgba).convert("RGB") if is_opaque else write.composite_on_white(rgba)
    image.save(path, **write.LDR_SAVE_OPTIONS[path.suffix])
