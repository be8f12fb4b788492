"""Lets kernels read and write PyTorch's memory in place, ordered with its current stream.

Taichi launches on CUDA's legacy default stream, which is also PyTorch's default stream.
"""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ti_render.backend.device_array import DeviceArray, DeviceMemory
from ti_render.backend.runtime import Device
from ti_render.backend.taichi_internal.records import as_words
from ti_render.backend.transfer import allocate_array, download_arrays
from ti_render.core.optional_imports import import_optional


def _import_torch() -> Any:
    return import_optional("torch", "torch", "tensors=True")


def get_torch_device(device: Device) -> str:
    """Taichi uses the first visible CUDA device."""
    return "cuda:0" if device.cuda and _import_torch().cuda.is_available() else "cpu"


def shares_memory(device: Device, tensor: Any) -> bool:
    """Return whether kernels can address `tensor`'s memory."""
    return device.is_cpu if tensor.is_cpu else str(tensor.device) == get_torch_device(device)


def wrap_tensor(tensor: Any, dtype: Any) -> DeviceArray:
    """Return a view of a contiguous tensor of the NumPy type `dtype`. See `shares_memory`."""
    if tensor.is_cpu:
        return DeviceArray(as_words(tensor.detach().numpy()), tuple(tensor.shape), dtype)
    return DeviceArray(DeviceMemory(tensor, tensor.data_ptr()), tuple(tensor.shape), dtype)


@contextlib.contextmanager
def order_with_current_stream(device: Device) -> Iterator[None]:
    """Run launches after the work on PyTorch's current stream, and its later work after them.

    The host waits for neither.
    """
    if get_torch_device(device) == "cpu":
        yield
        return
    cuda = _import_torch().cuda
    current_stream = cuda.current_stream(0)
    if current_stream.cuda_stream == 0:
        yield
        return
    cuda.default_stream(0).wait_stream(current_stream)
    try:
        yield
    finally:
        current_stream.wait_stream(cuda.default_stream(0))


class TensorOutputs:
    """Allocates outputs as tensors, on the GPU under CUDA. Use in `order_with_current_stream`."""

    def __init__(self, device: Device) -> None:
        self._device, self._torch = device, _import_torch()
        self._torch_device = get_torch_device(device)

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> DeviceArray:
        if self._torch_device == "cpu":
            return allocate_array(self._device, shape, dtype)
        dtype = np.dtype(dtype)
        torch_dtype = getattr(self._torch, dtype.base.name)
        tensor = self._torch.empty(
            (*shape, *dtype.shape), dtype=torch_dtype, device=self._torch_device
        )
        cuda = self._torch.cuda
        if (current_stream := cuda.current_stream(0)).cuda_stream != 0:
            # The memory is from that stream's pool, so work queued there may still be using it.
            cuda.default_stream(0).wait_stream(current_stream)
            tensor.record_stream(cuda.default_stream(0))
        return wrap_tensor(tensor, dtype.base)

    def convert_to_tensors(self, arrays: Mapping[str, DeviceArray]) -> dict[str, Any]:
        """Return entire arrays from `allocate` as tensors."""
        if self._torch_device == "cpu":
            results = download_arrays(self._device, arrays)
            return {name: self._torch.from_numpy(values) for name, values in results.items()}
        return {name: self._get_tensor(array) for name, array in arrays.items()}

    def _get_tensor(self, array: DeviceArray) -> Any:
        assert isinstance(array.memory, DeviceMemory)
        return array.memory.owner.view(array.shape)
