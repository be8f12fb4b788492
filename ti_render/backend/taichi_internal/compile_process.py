"""Compiles kernels into the cache from another process, since Taichi's compiler holds the GIL."""

import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ti_render.backend.types import ti

_PACKAGE_PARENT = Path(__file__).parents[3]
_WORKER_MODULE = "ti_render.backend.taichi_internal.compile_worker"


class CompileRequest(NamedTuple):
    """A kernel variant. The worker compiles it only if it computes the same `digest`."""

    module_name: str
    kernel_name: str
    arguments: list[Any]
    digest: str


@contextlib.contextmanager
def start_compile_process(
    backend: str, requests: list[CompileRequest]
) -> Iterator["subprocess.Popen[bytes] | None"]:
    """Yield the running process, or `None` if it cannot start. It is killed when the block ends."""
    process = None
    try:
        # An application that embeds Python may have its own program as `sys.executable`.
        if Path(sys.executable or "").name.startswith("python"):
            with contextlib.suppress(OSError, pickle.PicklingError, TypeError, AttributeError):
                message = pickle.dumps((backend, requests))
                process = _spawn_worker()
                assert process.stdin is not None
                with process.stdin:
                    process.stdin.write(message)
        yield process
    finally:
        if process is not None:
            process.kill()
            process.wait()


def _spawn_worker() -> "subprocess.Popen[bytes]":
    script = (
        f"import sys; sys.path[:] = {[*map(str, sys.path), str(_PACKAGE_PARENT)]!r}; "
        f"import {_WORKER_MODULE} as worker; worker.main()"
    )
    environment = {**os.environ, "TI_OFFLINE_CACHE_FILE_PATH": ti.cfg.offline_cache_file_path}
    return subprocess.Popen(
        [sys.executable, "-c", script],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,  # after a failure, the parent compiles and reports the error
        env=environment,
    )
