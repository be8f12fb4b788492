"""Writes images and arrays atomically."""

import contextlib
import io
import os
import stat
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ti_render.core import memory, source_files, validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.imaging import exr, rgbe
from ti_render.imaging.metadata import DisplayMetadata

_JPEG_OPTIONS: dict[str, Any] = {"format": "JPEG", "quality": 95, "subsampling": 0}
LDR_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    ".png": {"format": "PNG", "compress_level": 3},  # twice as fast as 6, slightly larger
    ".jpg": _JPEG_OPTIONS,
    ".jpeg": _JPEG_OPTIONS,
    ".webp": {"format": "WEBP", "quality": 95},
}
RADIANCE_WRITERS = {".exr": exr.write_exr, ".hdr": rgbe.write_rgbe}
_POSIX_ACL_ATTRIBUTE = "system.posix_acl_access"


def needs_radiance(path: str | os.PathLike[str]) -> bool:
    """Whether the format of `path` stores a frame's `radiance` instead of its `color`."""
    return Path(path).suffix.lower() in RADIANCE_WRITERS


def validate_image_path(path: str | os.PathLike[str]) -> Path:
    """Return `path` if an image can be saved there. Call it before a long render."""
    target = validate_output_path(path, "images", [*LDR_SAVE_OPTIONS, *RADIANCE_WRITERS])
    if target.suffix.lower() == ".exr":
        exr.import_openexr()
    return target


def validate_output_path(
    path: str | os.PathLike[str], content_name: str, extensions: Collection[str]
) -> Path:
    """Return `path` if it has one of `extensions` and passes `require_writable`.

    `content_name` is the plural noun for the error message, such as "videos".
    """
    if not isinstance(path, str | os.PathLike):
        raise Error(f"path must be a string or a Path, not {validation.describe_value(path)}")
    target = Path(path)
    if target.suffix.lower() not in extensions:
        raise Error(
            f"{target}: unknown extension; {content_name} are saved as {', '.join(extensions)}"
        )
    require_writable(target)
    return target


def require_writable(target: Path) -> None:
    """Raise `Error` if `target` has no directory, is a source file or is not a regular file."""
    # Path's predicates raise on a name that is too long, and those of os.path do not.
    if not os.path.isdir(target.parent):  # noqa: PTH112
        raise Error(f"{target}: the directory {target.parent} does not exist")
    _require_replaceable(target)


def _require_replaceable(target: Path) -> None:
    source_files.require_not_source(target)
    if os.path.exists(target) and not os.path.isfile(target):  # noqa: PTH110, PTH113
        raise Error(f"{target}: cannot write: it exists and is not a regular file")


def composite_on_white(rgba: Array) -> Image.Image:
    """Composite HxWx4 uint8 over white, for formats that have no alpha."""
    image = Image.fromarray(rgba)
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def encode_image(rgba: Array, extension: str, metadata: DisplayMetadata | None = None) -> bytes:
    """Encode HxWx4 uint8 in the format of `extension`. JPEG is composited over white."""
    options, contents = LDR_SAVE_OPTIONS[extension], io.BytesIO()
    image = composite_on_white(rgba) if options is _JPEG_OPTIONS else Image.fromarray(rgba)
    image.save(contents, **options, **(metadata.make_save_options() if metadata else {}))
    return contents.getvalue()


def save_image(
    pixels: Array, path: str | os.PathLike[str], metadata: DisplayMetadata | None = None
) -> None:
    """`pixels` is HxWx3 float radiance if `needs_radiance(path)`, and HxWx4 uint8 otherwise."""
    target = validate_image_path(path)
    extension = target.suffix.lower()
    with write_atomically(target) as temporary_path, translate_write_errors(target):
        if extension in RADIANCE_WRITERS:
            RADIANCE_WRITERS[extension](temporary_path, pixels)
        else:
            temporary_path.write_bytes(encode_image(pixels, extension, metadata))


def save_text(text: str, target: Path) -> None:
    with write_atomically(target) as temporary_path:
        temporary_path.write_bytes(text.encode())


def save_array(values: Array, target: Path) -> None:
    """Write `values` in NumPy's `.npy` format."""
    with (
        write_atomically(target) as temporary_path,
        translate_write_errors(target),
        temporary_path.open("wb") as stream,
    ):
        np.save(stream, values)


@contextlib.contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `target` once the block has written it.

    An existing `target` keeps its permissions, and a symlink keeps pointing to the new file.

    Raises:
        Error: `target` is a source file of a loaded scene, or cannot be written.
    """
    _require_replaceable(target)
    with translate_write_errors(target):
        resolved = target.resolve()
    temporary_path = resolved.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with translate_write_errors(target):
            if resolved.exists():  # it may be private, so the new contents start private too
                temporary_path.touch(0o600, exist_ok=False)
        yield temporary_path
        _require_replaceable(target)  # a video's frames may have loaded it meanwhile
        with translate_write_errors(target):
            _copy_permissions(resolved, temporary_path)
            temporary_path.replace(resolved)
        source_files.register_output(resolved)
    finally:
        with contextlib.suppress(OSError):
            temporary_path.unlink()


def _copy_permissions(source: Path, destination: Path) -> None:
    """Copy the owner, group, ACL and mode, where privileges and the file system allow it."""
    try:
        status = source.stat()
    except FileNotFoundError:
        return
    if hasattr(os, "chown"):
        for user_id, group_id in ((-1, status.st_gid), (status.st_uid, -1)):  # -1 keeps that ID
            with contextlib.suppress(OSError):
                os.chown(destination, user_id, group_id)
    if hasattr(os, "setxattr"):  # without its ACL, the mode would grant the ACL's mask to the group
        with contextlib.suppress(OSError):
            acl = os.getxattr(source, _POSIX_ACL_ATTRIBUTE)
            os.setxattr(destination, _POSIX_ACL_ATTRIBUTE, acl)
    with contextlib.suppress(OSError):  # FAT and some network file systems have no modes
        destination.chmod(stat.S_IMODE(status.st_mode))


@contextlib.contextmanager
def translate_write_errors(target: Path) -> Iterator[None]:
    """Re-raise an I/O or memory failure in the block as an `Error` that names `target`."""
    try:
        yield
    except MemoryError as cause:
        raise Error(f"{target}: cannot write: {memory.format_memory_error(cause)}") from cause
    except (OSError, ValueError, RuntimeError) as cause:  # RuntimeError comes from OpenEXR
        raise Error(f"{target}: cannot write: {getattr(cause, 'strerror', 0) or cause}") from cause
