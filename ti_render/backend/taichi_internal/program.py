"""Taichi's running program, and the queries about it that have no public API."""

from typing import Any

from ti_render.backend.platform import cuda
from ti_render.backend.types import ti


class TaichiProgram:
    """One lifetime of Taichi's runtime, from `ti.init` to the next `ti.init` or `ti.reset`."""

    def __init__(self) -> None:
        self.runtime = ti.lang.impl.get_runtime()
        self.program = self.runtime.prog
        self.runtime.materialize()  # must happen on the thread that ran ti.init

    @property
    def is_alive(self) -> bool:
        return self.runtime is ti.lang.impl.get_runtime()

    def synchronize(self) -> None:
        self.program.synchronize()

    def get_address(self, ndarray: Any) -> int:
        """Return the address of a `ti.ndarray`'s memory, on the CPU or on CUDA."""
        return int(self.program.get_ndarray_data_ptr_as_int(ndarray.arr))


def is_arch_supported(name: str) -> bool:
    """Run Taichi's probe of the architecture `name`, without its log messages."""
    core = ti._lib.core
    was_quiet = not core.logging_effective("warn")
    core.set_logging_level("error")
    try:
        return bool(ti.lang.misc.is_arch_supported(getattr(ti, name)))
    finally:
        if not was_quiet:
            core.set_logging_level("info")


class _CudaNdarray(ti.ScalarNdarray):  # type: ignore[misc]
    """Is freed in the context that allocated it, on whichever thread drops it.

    Taichi frees in the thread's current context, and aborts the process if there is none.
    """

    def __init__(self, dtype: Any, length: int) -> None:
        self._context = cuda.get_current_context()
        super().__init__(dtype, (length,))

    def __del__(self) -> None:
        with cuda.use_context(self._context):
            super().__del__()


def allocate_ndarray(dtype: Any, length: int) -> Any:
    """Return a zeroed, flat `ti.ndarray` of the NumPy type `dtype`."""
    allocate = _CudaNdarray if ti.cfg.arch == ti.cuda else ti.ndarray
    return allocate(ti.lang.util.to_taichi_type(dtype), length)
