"""Tracks the modules and data files that the user's `prepare` and `views` read in a worker.

The fingerprint covers what the parent process can reach from those functions. This covers the
rest: imports inside a function, attributes that are looked up by a computed name, and data files.
"""

import contextlib
import functools
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ti_render
from ti_render.apps.batch.signatures import InputSignature, compute_signature

_PSEUDO_FILE_SYSTEMS = ("/proc", "/sys")


@functools.cache
def _get_library_prefixes() -> tuple[str, ...]:
    directories = [
        *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")),
        *site.getsitepackages(),
        site.getusersitepackages(),
        *ti_render.__path__,
        *_PSEUDO_FILE_SYSTEMS,
    ]
    return tuple({each + os.sep for each in (*directories, *map(os.path.realpath, directories))})


def is_library_file(path: str | Path) -> bool:
    """Whether `path` belongs to Python, an installed package, ti_render or the kernel."""
    spellings = os.path.normpath(path), os.path.realpath(path)  # installers may symlink each file
    return any(each.startswith(_get_library_prefixes()) for each in spellings)


def _is_data_file(path: Path) -> bool:
    """A missing file counts, as the user's code may have fallen back on a default."""
    is_special = os.path.exists(path) and not os.path.isfile(path)  # noqa: PTH110, PTH113
    return not (is_special or path.suffix == ".pyc" or is_library_file(path))


class DependencyTracker:
    """Installs an audit hook, which cannot be removed: create one for each worker process."""

    def __init__(self) -> None:
        self._is_recording = False
        self._read_paths: set[Path] = set()
        self._written_paths: set[Path] = set()
        self._known_modules = set(sys.modules)
        self._shared_signatures: dict[Path, InputSignature] = {}
        self._is_first_task = True
        sys.addaudithook(self._on_audit_event)

    @contextlib.contextmanager
    def record_reads(self) -> Iterator[None]:
        """Record the files that the block opens through Python."""
        self._is_recording = True
        try:
            yield
        finally:
            self._is_recording = False

    def collect_signatures(self) -> dict[Path, InputSignature]:
        """Return the dependencies of the current task, and start recording for the next.

        A module is read once in a process, and so is a file that the user's code caches. So all
        modules, and the files of a task that imports one or is the first, count for later tasks.
        """
        module_paths = self._find_new_module_paths()
        data_paths = set(filter(_is_data_file, self._read_paths - self._written_paths))
        signatures = {path: compute_signature(path) for path in data_paths | module_paths}
        signatures |= self._shared_signatures  # the state in which they were first read
        if self._is_first_task or module_paths:
            self._shared_signatures = signatures
        self._is_first_task = False
        self._read_paths = set()
        return signatures

    def _find_new_module_paths(self) -> set[Path]:
        names = sys.modules.keys() - self._known_modules
        self._known_modules |= names
        files = [getattr(sys.modules[name], "__dict__", {}).get("__file__") for name in names]
        paths = {Path(file).absolute() for file in files if isinstance(file, str)}
        return {path for path in paths if not is_library_file(path)}

    def _on_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and self._is_recording and not isinstance(arguments[0], int):
            file, _, flags = arguments
            is_write = flags & (os.O_WRONLY | os.O_RDWR)  # a log or a scratch file is no input
            paths = self._written_paths if is_write else self._read_paths
            paths.add(Path(os.fsdecode(file)).absolute())
