"""Decides which directories a model may read its buffers, material libraries and images from."""

import os
from pathlib import Path

# ShapeNet has `models/../images`, and Gazebo has `meshes/../materials/textures`.
SIBLING_DIRECTORY_NAMES = ("textures", "images", "materials")


class ReadPolicy:
    """Allows the model's directory, its conventionally named siblings, and `root`.

    The siblings are excluded if the parent is the home directory: `~/images` is not part of a model
    in `~/Downloads`.

    Args:
        model_directory: Absolute, with symlinks resolved.
        root: Another allowed directory, in the same form.
    """

    def __init__(self, model_directory: Path, root: Path | None) -> None:
        self._directories = [model_directory] if root is None else [model_directory, root]
        self._parent = model_directory.parent
        self.has_siblings = not _is_home_directory(self._parent)
        self._sibling_names = list(SIBLING_DIRECTORY_NAMES) if self.has_siblings else []

    def allow_sibling(self, name: str) -> None:
        """Add a conventional sibling of a format, unless the parent is the home directory."""
        self._sibling_names += [name] * self.has_siblings

    def allow_directory(self, directory: Path) -> None:
        """Add a resolved directory, unless it is or contains the home directory."""
        home_directory = Path(os.path.realpath(os.path.expanduser("~")))  # noqa: PTH111
        if not home_directory.is_relative_to(directory):
            self._directories.append(directory)

    def allows(self, path: Path) -> bool:
        """Whether `path` is in an allowed directory. The test is lexical: resolve `path` first."""
        if any(map(path.is_relative_to, self._directories)):
            return True
        parts = path.relative_to(self._parent).parts if path.is_relative_to(self._parent) else ()
        return len(parts) > 1 and parts[0].casefold() in self._sibling_names

    def describe_refusal(self) -> str:
        """The cause and the remedy, to follow the subject of an error message."""
        directories = " and ".join(map(str, dict.fromkeys(self._directories)))
        if self._sibling_names:
            directories += f" (and ../{', ../'.join(self._sibling_names)})"
        return f"is outside {directories}; to allow it, pass a directory that contains it as root="


def _is_home_directory(directory: Path) -> bool:
    try:
        return directory.samefile(Path.home())
    except (OSError, RuntimeError):  # the account has no home directory
        return False
