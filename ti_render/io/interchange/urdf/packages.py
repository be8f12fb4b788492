"""Resolves a URDF file's `package://` and `file://` references, without ROS."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from ti_render.core.errors import Error
from ti_render.io.files import ModelFiles

_PACKAGE_REFERENCE = re.compile(
    r"(?:(?:package|model):/+([^/]+)|(?:file://)?\$\(find\s+([^/)\s]+)\s*\))/+(.+)", re.IGNORECASE
)
_WORKSPACE_PATTERNS = ("*", "*/*")  # `src` and `src/repository`, for example


class PackageResolver:
    """Also allows `../meshes`, and the directory of the nearest `package.xml` above the model."""

    def __init__(self, files: ModelFiles) -> None:
        self._files, directory = files, files.model_directory
        self._ancestors = [directory, *directory.parents]
        packages = (each for each in self._ancestors if os.path.isfile(each / "package.xml"))  # noqa: PTH113
        self._package_directory = next(
            packages, directory.parent if files.policy.has_siblings else directory
        )
        files.policy.allow_sibling("meshes")
        if os.path.isfile(self._package_directory / "package.xml"):  # noqa: PTH113
            files.policy.allow_directory(self._package_directory)
        self._directories_by_package: dict[str, list[Path]] = {}

    def find_file(self, reference: str) -> Path:
        """Return the existing, allowed file that `reference` names, or raise with the cause."""
        reference = reference.strip().replace("\\", "/")
        if (match := _PACKAGE_REFERENCE.fullmatch(reference)) is None:
            is_uri = reference.startswith("file://")
            name = unquote(reference.removeprefix("file://")) if is_uri else reference
            try:
                return self._files.find_data_file(name)
            except Error as cause:  # exporters also write paths relative to the package
                try:
                    return self._files.find_in_directories(
                        name.lstrip("/"), [self._package_directory]
                    )
                except Error:
                    raise cause from cause.__cause__
        package = match[1] or match[2]
        if package not in self._directories_by_package:
            self._directories_by_package[package] = self._list_directories(package)
        return self._files.find_in_directories(match[3], self._directories_by_package[package])

    def _list_directories(self, package: str) -> list[Path]:
        """Return the directories that may be `package`, in search order."""
        parents, root = list(self._ancestors), self._files.root
        if root is not None:
            parents += [
                root,
                *(
                    each
                    for pattern in _WORKSPACE_PATTERNS
                    for each in sorted(root.glob(f"{pattern}/"))
                ),
            ]
        named = [each for each in self._ancestors if each.name == package]
        named += [each / package for each in parents if os.path.isdir(each / package)]  # noqa: PTH112
        # A downloaded package is often renamed, so the model's own is the last resort.
        fallbacks = [self._package_directory, self._ancestors[0], *([root] if root else [])]
        return list(dict.fromkeys(named + fallbacks))
