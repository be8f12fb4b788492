"""Makes Taichi load any compiled kernel file, which it has no function for.

Taichi loads a file only if it is named by the hash of a syntax tree, and was in the index at start.
So the index permanently lists some slots: the keys of tiny placeholder kernels, which have no file.
To load a kernel, its file is written under a slot's name while that placeholder is requested.

A placeholder has a type error. If Taichi does not load the file, it raises instead of compiling.
"""

import contextlib
import os
import time
from pathlib import Path
from typing import Any

from ti_render.backend.taichi_internal import cache_index
from ti_render.backend.taichi_internal.cache_keys import capture_keys
from ti_render.backend.types import ti

SLOT_COUNT = 768  # a slot serves one load in each process, since Taichi keeps what it has loaded
_STALE_FILE_SECONDS = 60

_core = ti._lib.core


def discover_slot_keys(count: int = SLOT_COUNT) -> list[str]:
    """Return the keys of the first `count` slots. They depend on the backend and the GPU's caps."""
    program = ti.lang.impl.get_runtime().prog
    config = _create_config(program)
    with capture_keys() as keys:
        for index in range(count):
            _request_placeholder(program, config, index)
    return keys if len(set(keys)) == len(keys) == count else []


class SlotLoader:
    """Loads kernel files through the slots `keys` of the cache in `directory`."""

    def __init__(self, program: Any, directory: Path, keys: list[str]) -> None:
        self._program, self._config = program, _create_config(program)
        self._directory, self._unused_slots = directory, list(enumerate(keys))

    @property
    def has_unused_slots(self) -> bool:
        return bool(self._unused_slots)

    def load_kernel(self, kernel_file: bytes) -> Any | None:
        """Return Taichi's compiled data for `kernel_file`, or `None` if it cannot be loaded."""
        for position in reversed(range(len(self._unused_slots))):
            index, key = self._unused_slots[position]
            path = cache_index.get_kernel_path(self._directory, key)
            try:
                file = path.open("xb", buffering=0)  # exclusive creation reserves the slot
            except FileExistsError:
                _remove_if_stale(path)
                continue
            except OSError:
                return None
            del self._unused_slots[position]
            with contextlib.suppress(OSError), file:
                try:
                    if _request_placeholder(self._program, self._config, index) is not None:
                        continue  # `discover_slot_keys` loaded another process's file here
                    file.write(kernel_file)
                    binary = _request_placeholder(self._program, self._config, index)
                finally:
                    # If the file was removed meanwhile, Taichi may have read another process's.
                    if is_same_file := os.path.samestat(os.fstat(file.fileno()), path.stat()):
                        path.unlink()
                return binary if is_same_file else None
            return None
        return None


def _create_config(program: Any) -> Any:
    config = _core.CompileConfig()
    config.arch, config.offline_cache, config.cpu_max_num_threads = program.config().arch, True, 1
    return config


def _request_placeholder(program: Any, config: Any, index: int) -> Any | None:
    def generate_body(source: Any) -> None:
        source.finalize_rets()
        source.finalize_params()
        condition = _core.make_const_expr_fp(ti.f32, float(index))  # must be an integer
        condition.type_check(config)
        builder = source.ast_builder()
        builder.begin_frontend_if(condition, _core.DebugInfo(""))
        for begin_branch in (builder.begin_frontend_if_true, builder.begin_frontend_if_false):
            begin_branch()
            builder.pop_scope()

    source = program.create_kernel(generate_body, "cache_slot", _core.AutodiffMode.NONE)
    try:
        return program.compile_kernel(config, program.get_device_caps(), source)
    except _core.TaichiTypeError:
        return None


def _remove_if_stale(path: Path) -> None:
    """A process that is killed during a load leaves its file."""
    with contextlib.suppress(OSError):
        if time.time() - path.stat().st_mtime > _STALE_FILE_SECONDS:
            path.unlink()
