"""Reads the remaining formats through trimesh, whose file access goes through `ModelFiles`."""

import io
from typing import Any

from ti_render.core import optional_imports
from ti_render.core.errors import Error
from ti_render.io.files import ModelFiles, read_bytes
from ti_render.io.interchange.archive import Archive
from ti_render.io.interchange.instancing import ExpansionBudget
from ti_render.scene.from_trimesh import convert_trimesh
from ti_render.scene.scene import Scene

_ZIP_EXTENSIONS = _Z_UP_EXTENSIONS = (".3dxml", ".3mf")


def read(data: bytes, files: ModelFiles) -> Scene:
    extension = files.model_path.suffix.lower()
    trimesh = optional_imports.import_optional("trimesh", "trimesh", f"a {extension} file")
    if extension in _ZIP_EXTENSIONS:  # trimesh unpacks it in memory, so check its size first
        Archive(data, ExpansionBudget(len(data)))
    try:
        loaded = trimesh.load(io.BytesIO(data), extension[1:], _Resolver(files), process=False)
        scene = convert_trimesh(loaded)
    except ImportError as cause:
        raise Error(f'trimesh lacks a dependency: {cause}; pip install "trimesh[easy]"') from cause
    except Exception as cause:  # its loaders raise arbitrary exceptions on corrupt files
        raise Error(f"trimesh cannot read it: {cause or type(cause).__name__}") from cause
    if not scene.nodes:
        raise Error("trimesh found no geometry in it")
    scene.up = "z" if extension in _Z_UP_EXTENSIONS else "y"
    return scene


def read_as_fallback(data: bytes, files: ModelFiles, cause: Error, losses: str) -> Scene:
    """Read a file whose own library is missing or rejects it, or else raise that `cause`.

    Args:
        losses: What trimesh does not read in this format, for the warning.
    """
    try:
        scene = read(data, files)
    except Error:
        raise cause from cause.__cause__
    files.add_warning(f"it is read through trimesh, without {losses}: {cause}")
    return scene


class _Resolver:
    """The resolver through which trimesh reads the images that a model references."""

    def __init__(self, files: ModelFiles) -> None:
        self._files = files

    def get(self, name: Any) -> bytes:
        try:
            return read_bytes(self._files.find_image(str(name)))
        except Error as cause:
            self._files.add_warning(f"texture '{name}' is skipped: {cause}")
            raise

    __getitem__ = get
