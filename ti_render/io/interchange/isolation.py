"""Runs a reader in a child process, for native libraries that a file can crash or exhaust.

The child has the model's `ReadPolicy`, and returns the pickled scene. On Linux, the OS also holds
its address space and CPU time to the file's `ExpansionBudget`.
"""

import gc
import importlib
import io
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ti_render.core import memory
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.imaging.read import read_image
from ti_render.io.files import FileSignature, ModelFiles, record_input_files
from ti_render.io.gltf.document import BASE_BUDGET_BYTES, MAX_EXPANSION_RATIO
from ti_render.io.interchange.instancing import ExpansionBudget
from ti_render.io.interchange.libraries import translate_library_errors
from ti_render.io.read_policy import ReadPolicy
from ti_render.scene.scene import Scene

_BASE_CPU_SECONDS, _CPU_SECONDS_PER_BYTE = 30, 1e-5
_OUT_OF_MEMORY = "it is corrupt, or the scene is far too large for its file: out of memory"


class _Request(NamedTuple):
    module_name: str
    data: bytes
    model_path: Path
    root: Path | None
    policy: ReadPolicy


class _Response(NamedTuple):
    """`result` is the scene, or an error message."""

    result: Scene | str
    warnings: list[str]
    signatures: dict[Path, FileSignature]
    protected_references: set[tuple[str, Path]]


class ProcessBudget(ExpansionBudget):
    """An `ExpansionBudget` that also limits this process, and so what a library allocates."""

    def __init__(self, file_size: int) -> None:
        super().__init__(0)
        self._address_bytes = memory.get_address_space_bytes() + 2 * BASE_BUDGET_BYTES
        self._cpu_seconds = float(_BASE_CPU_SECONDS)
        self.add_input(file_size)

    def add_input(self, file_size: int) -> None:
        """Raise the limits for a further input file."""
        self._remaining_bytes += MAX_EXPANSION_RATIO * file_size
        self._address_bytes += MAX_EXPANSION_RATIO * file_size
        self._cpu_seconds += _CPU_SECONDS_PER_BYTE * file_size
        _set_limits(self._address_bytes, self._cpu_seconds)

    def decode_image(self, source: Path | bytes) -> Array:
        """Images have their own limits in every format, so they do not count against this one."""
        _set_limits(None, None)
        try:
            pixels = read_image(source if isinstance(source, Path) else io.BytesIO(source))
            self._address_bytes += 32 * pixels.size  # for converted copies and their pickles
            self._cpu_seconds += 1e-7 * pixels.size
        finally:
            self.add_input(0)
        return pixels


def _set_limits(address_bytes: int | None, cpu_seconds: float | None) -> None:
    """Set the soft limits. None restores the limit that the process inherited."""
    if sys.platform == "linux":
        import resource

        for name, limit in (resource.RLIMIT_AS, address_bytes), (resource.RLIMIT_CPU, cpu_seconds):
            soft, hard = _inherited_limits.setdefault(name, resource.getrlimit(name))
            if limit is not None and (soft == resource.RLIM_INFINITY or limit < soft):
                soft = int(limit)
            resource.setrlimit(name, (soft, hard))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


_inherited_limits: dict[int, tuple[int, int]] = {}


def read_in_child_process(module_name: str, data: bytes, files: ModelFiles) -> Scene:
    """Return `read_scene(data, files)` of the module `module_name`."""
    request = _Request(module_name, data, files.model_path, files.root, files.policy)
    search_path = [str(Path(__file__).parents[3]), *filter(os.path.isabs, sys.path)]
    variables = {"PYTHONPATH": os.pathsep.join(search_path), "OPENBLAS_NUM_THREADS": "1"}
    try:
        # A child that crashes cannot remove its temporary files.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
            process = subprocess.run(
                [sys.executable, "-P", "-c", f"import {__name__} as child; child.serve_request()"],
                input=pickle.dumps(request),
                capture_output=True,
                env={**os.environ, **variables, "TMPDIR": directory},
            )
    except OSError as cause:
        raise Error(f"cannot start the parser's process: {cause}") from cause
    if process.returncode:
        raise Error(_describe_exit(process))
    response: _Response = pickle.loads(process.stdout)
    files.adopt_inputs(response.signatures)
    for reference in response.protected_references:
        files.protect_file(*reference)
    if isinstance(response.result, str):
        raise Error(response.result)
    for message in response.warnings:
        files.add_warning(message)
    return response.result


def _describe_exit(process: subprocess.CompletedProcess[bytes]) -> str:
    if b"bad_alloc" in process.stderr or b"MemoryError" in process.stderr:
        return _OUT_OF_MEMORY
    if process.returncode < 0:
        cause = signal.strsignal(-process.returncode)
    else:
        last_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        cause = f"exit status {process.returncode}: {last_line[:200]}"
    return f"it is corrupt, or the scene is far too large for its file: the parser ended ({cause})"


def serve_request() -> None:
    """The child's entry point. It exits without running the libraries' destructors."""
    gc.disable()
    output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # libraries print diagnostics
    request: _Request = pickle.load(sys.stdin.buffer)
    with record_input_files() as signatures:
        files = ModelFiles(request.model_path, request.root, request.policy)
        try:
            with translate_library_errors("cannot parse it"), np.errstate(all="ignore"):
                module = importlib.import_module(request.module_name)
                result = module.read_scene(request.data, files)
        except Error as cause:
            result = str(cause)
        except MemoryError:
            result = _OUT_OF_MEMORY
    _set_limits(None, None)
    pickle.dump(
        _Response(result, files.warnings, signatures, files.protected_references),
        output,
        pickle.HIGHEST_PROTOCOL,
    )
    output.flush()
    os._exit(0)
