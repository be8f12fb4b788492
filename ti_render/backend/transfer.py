"""Allocates `DeviceArray`s, and copies them to and from the host."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ti_render.backend.buffers import allocate_result_array, copy_words
from ti_render.backend.device_array import DeviceArray, DeviceMemory, DeviceMemoryPool
from ti_render.backend.platform.pinned_memory import PinnedMemoryPool
from ti_render.backend.runtime import Device
from ti_render.backend.taichi_internal.records import as_words
from ti_render.core.validation import Array


def allocate_array(device: Device, shape: tuple[int, ...], dtype: Any) -> DeviceArray:
    """Return an uninitialised array. Its size must be a whole number of 32-bit words."""
    word_count = math.prod(shape) * np.dtype(dtype).itemsize // 4
    if device.is_cpu or word_count > device.page_words:
        return DeviceArray(allocate_result_array(device, (word_count,), np.int32), shape, dtype)
    return DeviceArray(device.get_or_create(DeviceMemoryPool).allocate(word_count), shape, dtype)


def upload_array(device: Device, values: Array) -> DeviceArray:
    """Return `values` on the device. The CPU backend shares their memory: do not edit them."""
    words = as_words(values)
    if device.is_cpu or len(words) > device.page_words:
        return DeviceArray(words, values.shape, values.dtype)
    array = allocate_array(device, values.shape, values.dtype)
    if device.cuda:
        device.cuda.copy(array.address, words.ctypes.data, words.nbytes)
    elif len(words):
        copy_words(device, words, array, target_start=0, count=len(words))
    return array


def download_arrays(device: Device, arrays: Mapping[str, DeviceArray]) -> dict[str, Array]:
    """Return `arrays` in NumPy, with one wait on CUDA. The CPU backend copies nothing."""
    results = {name: _start_download(device, array) for name, array in arrays.items()}
    if device.cuda:
        device.cuda.synchronize()
    return results


def download_array(device: Device, array: DeviceArray) -> Array:
    return download_arrays(device, {"": array})[""]


def _start_download(device: Device, array: DeviceArray) -> Array:
    if not isinstance(array.memory, DeviceMemory):
        return np.ndarray(array.shape, array.dtype, array.memory)
    if device.cuda:
        size = 4 * array.word_count
        result = device.get_or_create(_create_pinned_pool).allocate(array.shape, array.dtype, size)
        device.cuda.copy(result.ctypes.data, array.address, size)
        return result
    result = allocate_result_array(device, array.shape, array.dtype)
    if array.word_count:
        copy_words(device, array, as_words(result), target_start=0, count=array.word_count)
    return result


def _create_pinned_pool(device: Device) -> PinnedMemoryPool:
    assert device.cuda is not None
    return PinnedMemoryPool(device.cuda)
