"""Dispatches a model file to the reader for its format."""

import functools
import importlib
import os
import warnings
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from ti_render.core import memory, validation
from ti_render.core.errors import AssetWarning, Error
from ti_render.io.files import ModelFiles, read_bytes
from ti_render.io.text import replace_surrogates
from ti_render.scene.axes import UpAxis, validate_up_axis
from ti_render.scene.light_sources import mark_as_imported
from ti_render.scene.scene import Scene

type _Reader = Callable[..., Scene]  # takes the data, `ModelFiles`, and any options by keyword

GLTF_EXTENSIONS = (".glb", ".gltf")
_USD_EXTENSIONS = (".usd", ".usda", ".usdc", ".usdz")
# Archives, STEP and meshio's formats are excluded: their loaders can open files past the resolver.
_TRIMESH_EXTENSIONS = (".3dxml", ".ctm", ".svg", ".xaml")


def _make_lazy_reader(module_name: str) -> _Reader:
    """Return a reader that imports its module of `io` on first use."""

    def read(data: bytes, files: ModelFiles, **options: Any) -> Scene:
        reader: _Reader = importlib.import_module(f"ti_render.io.{module_name}").read
        return reader(data, files, **options)

    return read


READERS: dict[str, _Reader] = {
    **dict.fromkeys(GLTF_EXTENSIONS, _make_lazy_reader("gltf.reader")),
    **{f".{name}": _make_lazy_reader(name) for name in ("obj", "off", "ply", "stl", "xyz")},
    ".3mf": _make_lazy_reader("interchange.threemf.reader"),
    ".dae": _make_lazy_reader("interchange.collada.reader"),
    ".dxf": _make_lazy_reader("interchange.dxf"),
    ".spz": _make_lazy_reader("splats.spz"),
    ".fbx": _make_lazy_reader("interchange.fbx.reader"),
    **dict.fromkeys(_USD_EXTENSIONS, _make_lazy_reader("interchange.usd.reader")),
    ".urdf": _make_lazy_reader("interchange.urdf.reader"),
    ".zae": _make_lazy_reader("interchange.collada.reader"),
    **dict.fromkeys((".mjcf", ".xml"), _make_lazy_reader("mjcf.reader")),
    **dict.fromkeys(_TRIMESH_EXTENSIONS, _make_lazy_reader("interchange.via_trimesh")),
}

_ASSEMBLY_EXTENSIONS = (".urdf", ".xml", ".mjcf")  # formats that reference other models
_validate_up_axis = validation.allow_none(validate_up_axis)


def load(
    path: str | os.PathLike[str],
    up: UpAxis | None = None,
    root: str | os.PathLike[str] | None = None,
    *,
    scene: int | str | None = None,
    variant: int | str | None = None,
) -> Scene:
    """Load a model file as a scene, in the file's coordinate system.

    Args:
        path: The file. Its extension, in either letter case, gives the format.
        up: The axis that automatic framing, lighting and orbiting keep upright. By default it is
            the file's own for COLLADA and USD, `"z"` for STL, URDF, MJCF, 3MF, 3DXML and 3D DXF, or
            else `"y"`.
        root: Another directory that the model may read files from. It can always read its own
            directory, and the siblings `textures`, `images` and `materials` unless their parent is
            the home directory.
        scene: The index or the name of one of a glTF file's scenes, instead of the default one.
        variant: The index or the name of one of a glTF file's material variants.

    Raises:
        Error: The file is unreadable or corrupt, or contains no geometry.

    Warns:
        AssetWarning: Once for each texture or material library that is skipped.
    """
    model_path, up_axis = validate_path(path, "path"), _validate_up_axis(up, "up")
    root_directory = None if root is None else _validate_directory(root, "root")
    try:
        loaded_scene, messages = _read_model(
            model_path, root_directory, {"scene": scene, "variant": variant}
        )
    except Error as cause:
        raise Error(replace_surrogates(f"{model_path}: {cause}")) from cause.__cause__
    for message in messages:
        warnings.warn(replace_surrogates(f"{model_path}: {message}"), AssetWarning, stacklevel=2)
    mark_as_imported(loaded_scene)
    loaded_scene.up = up_axis or loaded_scene.up
    return loaded_scene


@memory.translate_memory_error()
def _read_model(
    model_path: Path, root: Path | None, gltf_options: dict[str, int | str | None]
) -> tuple[Scene, list[str]]:
    reader = READERS.get(model_path.suffix.lower())
    if reader is None:
        if not os.path.exists(model_path) and not model_path.suffix:  # noqa: PTH110
            raise Error("there is no such file or directory")
        reason = "it is a directory" if os.path.isdir(model_path) else "unknown extension"  # noqa: PTH112
        raise Error(f"{reason}; the supported formats are {', '.join(READERS)}")
    if model_path.suffix.lower() in GLTF_EXTENSIONS:
        reader = functools.partial(reader, **gltf_options)
    elif given := [f"{name}={key!r}" for name, key in gltf_options.items() if key is not None]:
        raise Error(f"{given[0]} is only for glTF files")
    data = read_bytes(model_path)
    if not data:
        raise Error("the file is empty")
    with closing(ModelFiles(model_path, root)) as files:
        return reader(data, files), files.warnings


def read_referenced_model(path: Path, files: ModelFiles) -> Scene:
    """Read a mesh file that the model of `files` references, under that model's read policy."""
    if (extension := path.suffix.lower()) not in READERS or extension in _ASSEMBLY_EXTENSIONS:
        raise Error(f"'{extension}' is not the extension of a supported mesh format")
    if not (data := read_bytes(path)):
        raise Error("the file is empty")
    with closing(ModelFiles(path, files.root, files.policy)) as mesh_files:
        scene = READERS[extension](data, mesh_files)
    for message in mesh_files.warnings:
        files.add_warning(f"{path.name}: {message}")
    return scene


def validate_path(value: Any, name: str) -> Path:
    try:
        return Path(os.fsdecode(value))
    except TypeError:
        raise Error(
            f"{name} must be a string or a Path, not {validation.describe_value(value)}"
        ) from None


def _validate_directory(value: Any, name: str) -> Path:
    path = validate_path(value, name)
    if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        raise Error(f"{name} must be a directory, not {path}")
    return path.resolve()
