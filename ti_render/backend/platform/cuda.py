"""Calls the CUDA driver that Taichi loads, for what Taichi does slowly or not at all.

Copies use Taichi's context and its stream, the legacy default stream, so they stay ordered with
its launches.
"""

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Iterator
from typing import Any

from ti_render.core.errors import Error

_SUCCESS, _NOT_INITIALIZED = 0, 3  # CUresult
_DEFAULT_STREAM = 0
_MEMORY_TYPE_ATTRIBUTE, _PINNED_HOST_MEMORY = 2, 1  # CUpointer_attribute, CUmemorytype


@functools.cache
def _load_library() -> Any:
    """Return the driver library, or `None` if it is not installed."""
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None


def is_driver_installed() -> bool:
    return _load_library() is not None


def count_devices() -> int:
    """Return the number of visible GPUs. Taichi's own probe only checks that the library loads."""
    library, count = _load_library(), ctypes.c_int()
    if library is None or library.cuInit(0) or library.cuDeviceGetCount(ctypes.byref(count)):
        return 0
    return count.value


def select_device(index: int) -> None:
    """Make GPU `index`, among those that are visible, the only visible one.

    Taichi always uses the first visible GPU, and the driver reads the list once, when it starts.
    """
    library = _load_library()
    if library is None:
        return
    if library.cuCtxGetCurrent(ctypes.byref(ctypes.c_void_p())) != _NOT_INITIALIZED:
        if index == 0:
            return
        raise Error(
            f"cannot select gpu={index}: CUDA has already started in this process. Call tr.init "
            "before any other use of CUDA, or set CUDA_VISIBLE_DEVICES"
        )
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        os.environ["CUDA_VISIBLE_DEVICES"] = str(index)
    elif index < len(names := visible.split(",")):
        os.environ["CUDA_VISIBLE_DEVICES"] = names[index]
    else:
        raise Error(f"gpu={index} is not among CUDA_VISIBLE_DEVICES={visible}")


def get_current_context() -> int | None:
    """Return the calling thread's CUDA context, or `None` if it has none."""
    library, context = _load_library(), ctypes.c_void_p()
    if library is not None:
        library.cuCtxGetCurrent(ctypes.byref(context))
    return context.value


@contextlib.contextmanager
def preserve_context() -> Iterator[None]:
    """Restore the calling thread's context, which is also PyTorch's current device.

    Taichi makes its own context current when it starts and at each launch.
    """
    context = get_current_context()
    try:
        yield
    finally:
        if context is not None:
            _load_library().cuCtxSetCurrent(ctypes.c_void_p(context))


@contextlib.contextmanager
def use_context(context: int | None) -> Iterator[None]:
    with preserve_context():
        _load_library().cuCtxSetCurrent(ctypes.c_void_p(context))
        yield


class CudaDriver:
    """Memory operations in the primary context of the first visible GPU. Sizes are in bytes."""

    def __init__(self) -> None:
        self._library, self._context = _load_library(), ctypes.c_void_p()
        self._call("cuDevicePrimaryCtxRetain", ctypes.addressof(self._context), 0)

    def activate(self) -> contextlib.AbstractContextManager[None]:
        """Make Taichi's context current. The other methods must be called within this."""
        return use_context(self._context.value)

    def copy(self, target_address: int, source_address: int, size: int) -> None:
        """Enqueue a copy. A source in host memory has been read when this returns."""
        self._call("cuMemcpyAsync", target_address, source_address, size, _DEFAULT_STREAM)
        memory_type = ctypes.c_uint()  # the query fails for pageable memory, which is read at once
        self._library.cuPointerGetAttribute(
            ctypes.byref(memory_type), _MEMORY_TYPE_ATTRIBUTE, ctypes.c_void_p(source_address)
        )
        if memory_type.value == _PINNED_HOST_MEMORY:
            self.synchronize()

    def clear(self, address: int, size: int) -> None:
        self._call("cuMemsetD8_v2", address, 0, size)

    def synchronize(self) -> None:
        self._call("cuStreamSynchronize", _DEFAULT_STREAM)

    def pin(self, host_address: int, size: int) -> bool:
        """Page-lock host memory, and return whether the driver could."""
        try:
            self._call("cuMemHostRegister_v2", host_address, size, 0)
        except (Error, AttributeError):
            return False
        return True

    def unpin(self, host_address: int) -> None:
        self._call("cuMemHostUnregister", host_address)

    def _call(self, name: str, *arguments: int) -> None:
        """Each argument is an address, a size, a handle or a small integer."""
        status = getattr(self._library, name)(*map(ctypes.c_void_p, arguments))
        if status != _SUCCESS:
            raise Error(f"the GPU failed: {name} returned CUDA error {status}")
