"""Dispatches a camera file or a reconstruction's directory to its reader."""

import os
from pathlib import Path

from ti_render.core import memory, validation
from ti_render.core.errors import Error
from ti_render.core.validation import Size
from ti_render.io.cameras import colmap, nerf
from ti_render.io.load import validate_path
from ti_render.io.text import replace_surrogates
from ti_render.scene.cameras.models import Camera

_MODEL_DIRECTORIES = (".", "0", "sparse/0", "sparse", "colmap/sparse/0")
_COLMAP_SUFFIXES = (".bin", ".txt")  # COLMAP too prefers the binary files


def load_cameras(path: str | os.PathLike[str], size: Size | None = None) -> dict[str, Camera]:
    """Load the posed cameras of a reconstruction, by image name, in its world coordinates.

    Args:
        path: A `transforms.json`, one of a COLMAP model's files, or a directory that holds either.
            A COLMAP model may be in its `sparse/0`.
        size: The (width, height) of the images, for a `transforms.json` that does not give it. By
            default it is read from the first image.

    Raises:
        Error: A file is unreadable or corrupt, or uses a camera model that is not supported.
    """
    source = validate_path(path, "path")
    size = validation.allow_none(validation.validate_image_size)(size, "size")
    try:
        if not (cameras := _read_cameras(source, size)):
            raise Error("it holds no posed images")
    except Error as cause:
        raise Error(replace_surrogates(f"{source}: {cause}")) from cause.__cause__
    return cameras


@memory.translate_memory_error()
def _read_cameras(path: Path, size: Size | None) -> dict[str, Camera]:
    # Path's predicates raise on a name that is too long, and those of os.path do not.
    if os.path.isdir(path):  # noqa: PTH112
        names = [
            f"{each}/cameras{suffix}" for each in _MODEL_DIRECTORIES for suffix in _COLMAP_SUFFIXES
        ]
        # Nerfstudio reorients the poses of `transforms.json`, and keeps the COLMAP model beside it.
        paths = (path / name for name in ("transforms.json", *names))
        if (first := next(filter(os.path.isfile, paths), None)) is None:
            splits = sorted(each.name for each in path.glob("transforms*.json"))
            hint = f"; pass one of {', '.join(splits)}" if splits else ""
            raise Error(f"the directory holds no transforms.json or COLMAP model{hint}")
        path = first
    elif not os.path.exists(path):  # noqa: PTH110
        raise Error("there is no such file or directory")
    if path.suffix.lower() == ".json":
        return nerf.read_transforms(path, size)
    if path.suffix not in _COLMAP_SUFFIXES:
        raise Error("unknown extension; cameras are read from .json, and COLMAP's .bin and .txt")
    return colmap.read_model(path.parent, path.suffix)
