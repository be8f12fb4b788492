"""Expands the `files` argument of a batch into a list of model paths."""

import logging
import os
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ti_render.core import validation
from ti_render.core.errors import Error, escape_control_characters
from ti_render.io.files import read_bytes
from ti_render.io.load import READERS

# macOS stores the extended attributes of `a.obj` in `._a.obj` on other systems' volumes.
_APPLE_DOUBLE_PREFIX = "._"
_APPLE_DOUBLE_MAGIC = b"\x00\x05\x16\x07"


def to_absolute_path(value: Any, name: str) -> Path:
    """Symlinks stay unresolved, since a model's textures are looked up beside the given path."""
    if not isinstance(value, str | os.PathLike):
        raise Error(f"{name} must be a string or a Path, not {validation.describe_value(value)}")
    path = Path(value).absolute()
    return path.parent.resolve() / path.name if ".." in path.parent.parts else path


def find_models(files: Any) -> list[Path]:
    """Return absolute model paths without duplicates. Directories are searched recursively."""
    is_collection = isinstance(files, Iterable) and not isinstance(files, str)
    model_paths: list[Path] = []
    for value in files if is_collection else [files]:
        path = to_absolute_path(value, "each of files")
        if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
            model_paths += sorted(to_absolute_path(each, "files") for each in _walk_models(path))
        elif not _is_apple_double(path):
            model_paths.append(path)
    if not model_paths:
        raise Error("there are no model files to render")
    return list(dict.fromkeys(model_paths))


def _walk_models(root: Path) -> Iterator[Path]:
    """Follow directory symlinks, and visit each directory once.

    Symlinks are visited last, so a model that is reachable without one keeps that path, and thus
    its output directory.
    """
    pending = deque([root])
    resolved_root = root.resolve()
    visited: set[Path] = set()
    while pending:
        directory = pending.popleft()
        resolved = directory.resolve()
        if resolved in visited or resolved in resolved_root.parents:
            continue
        visited.add(resolved)
        for entry in _scan_directory(directory):
            path = directory / entry.name
            if os.path.isdir(entry):  # noqa: PTH112 (DirEntry.is_dir raises on a symlink loop)
                if not entry.is_symlink():
                    pending.appendleft(path)
                elif path.resolve() not in resolved.parents:
                    pending.append(path)
            elif entry.name.startswith(_APPLE_DOUBLE_PREFIX):
                continue
            elif path.suffix.lower() in READERS and not _is_other_xml(path):
                yield path
            elif entry.is_symlink() and not os.path.exists(entry):  # noqa: PTH110
                _warn_not_searched(path, "the symlink's target does not exist")


def _is_other_xml(path: Path) -> bool:
    """Whether `path` is an XML file, such as a ROS `package.xml`, that is not an MJCF model."""
    if path.suffix.lower() != ".xml":
        return False
    try:
        return b"<mujoco" not in read_bytes(path)
    except Error:  # reported when it is loaded
        return False


def _scan_directory(directory: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except OSError as cause:
        _warn_not_searched(directory, cause.strerror)
        return []


def _warn_not_searched(path: Path, reason: str | None) -> None:
    message = f"ti_render: cannot search {path} for models: {reason}"
    logging.getLogger("ti_render").warning(escape_control_characters(message))


def _is_apple_double(path: Path) -> bool:
    """`Path.glob("*.obj")` matches these files, so they also occur in explicit lists."""
    try:
        if not path.name.startswith(_APPLE_DOUBLE_PREFIX) or not path.is_file():
            return False
        with path.open("rb") as stream:
            return stream.read(len(_APPLE_DOUBLE_MAGIC)) == _APPLE_DOUBLE_MAGIC
    except (OSError, ValueError):
        return False
