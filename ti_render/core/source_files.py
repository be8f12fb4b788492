"""Records the files that scenes were loaded from, so that no output overwrites one.

The record is process-wide and outlives the scenes. In `render(load(model)).save(path)` the scene is
already freed at the save, and `save_video` also takes plain arrays, which have no link to a scene.
"""

import os
import stat
from collections import deque
from pathlib import Path
from typing import NamedTuple

from ti_render.core.errors import Error

_MAX_REMEMBERED_OUTPUTS = 1 << 16  # bounds the memory of a job that writes millions of files


class _FileIdentity(NamedTuple):
    """Equal for all links to a file. Size and mtime tell it from a later file on a reused inode."""

    device: int
    inode: int
    size: int
    mtime_ns: int


# A path still matches after an editor rewrites the file; an identity also matches hard links.
_source_paths: set[str] = set()
_source_identities: set[_FileIdentity] = set()
_output_identity_hashes: deque[int] = deque(maxlen=_MAX_REMEMBERED_OUTPUTS)


def register_source(path: Path) -> None:
    """Protect `path` from being overwritten. Does nothing unless it is a regular file."""
    if (identity := _get_identity(path)) is not None:
        _source_paths.add(os.path.realpath(path))
        _source_identities.add(identity)


def register_image_source(image: object) -> None:
    """Protect the file behind `image`, if it is a path or a Pillow image opened from a path.

    An output of this process stays writable, so that a render can be fed back as a texture.
    """
    filename = image if isinstance(image, str | os.PathLike) else getattr(image, "filename", None)
    if isinstance(filename, str | bytes | os.PathLike):
        path = Path(os.fsdecode(filename))
        if hash(_get_identity(path)) not in _output_identity_hashes:
            register_source(path)


def register_output(path: Path) -> None:
    """Record that this process has just written `path`, where a deleted source may have been."""
    if (identity := _get_identity(path)) is not None:
        _source_paths.discard(os.path.realpath(path))
        _source_identities.discard(identity)
        _output_identity_hashes.append(hash(identity))


def require_not_source(path: Path) -> None:
    """Raise `Error` if `path` is a registered source file, under any name or link."""
    if (identity := _get_identity(path)) is None:
        return
    if identity in _source_identities or os.path.realpath(path) in _source_paths:
        link_target = f" ({os.path.realpath(path)})" if path.is_symlink() else ""
        raise Error(
            f"{path}: refusing to overwrite a source file of a loaded model, texture or "
            f"environment{link_target}; choose another output path"
        )


def _get_identity(path: Path) -> _FileIdentity | None:
    """None unless `path` leads to a regular file."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    return _FileIdentity(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)
