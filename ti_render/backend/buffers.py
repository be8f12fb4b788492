"""Growable flat buffers that stay on the device from frame to frame."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ti_render.backend.device_array import DeviceArray
from ti_render.backend.hints import INDEX_MASK
from ti_render.backend.runtime import Device
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.pages import MAX_PAGES, Pages
from ti_render.backend.taichi_internal.program import allocate_ndarray
from ti_render.backend.taichi_internal.records import as_words
from ti_render.backend.types import I32, InputArray, OutputArray, Ref, WordArray, ti
from ti_render.core.errors import Error
from ti_render.core.validation import Array

MAX_WORDS = INDEX_MASK
_CACHE_LINE_BYTES, _HUGE_PAGE_BYTES = 64, 2 << 20
_HOST_PAGE_WORDS = 1024


def check_addressable(word_count: int, subject: str) -> None:
    """Raise an `Error` that starts with `subject` if kernels cannot index `word_count` words."""
    if word_count > MAX_WORDS:
        raise Error(
            f"{subject} needs an array of {word_count >> 18} MiB; the limit is {MAX_WORDS >> 18}"
        )


def choose_capacity(device: Device, required_words: int, preferred_words: int) -> int:
    """Return `preferred_words`, reduced so that spare capacity takes no further GPU page."""
    page_count = max(-(-required_words // device.page_words), 1)
    return max(required_words, min(preferred_words, page_count * device.page_words, MAX_WORDS))


@Kernel
def copy_words(
    schedule: Ref[Schedule], source: InputArray, target: OutputArray, target_start: I32, count: I32
) -> None:
    """Copy `count` words. A `target` in host memory must be filled entirely."""
    ti.loop_config(block_dim=schedule.get_block_size(1024))
    for index in range(count):
        target[target_start + index] = source[index]


@Kernel
def _clear_words(schedule: Ref[Schedule], words: WordArray, count: I32) -> None:
    ti.loop_config(block_dim=schedule.get_block_size(1024))
    for index in range(count):
        words[index] = 0


@Kernel
def _touch_pages(schedule: Ref[Schedule], words: WordArray) -> None:
    ti.loop_config(block_dim=_HUGE_PAGE_BYTES // (4 * _HOST_PAGE_WORDS))
    for page in range(words.shape[0] // _HOST_PAGE_WORDS):
        words[page * _HOST_PAGE_WORDS] = 0


def _align(values: Array, alignment: int) -> Array:
    """Return `values` from its first element whose address is a multiple of `alignment` bytes."""
    return values[-values.ctypes.data % alignment // values.itemsize :]


def allocate_result_array(device: Device, shape: tuple[int, ...], dtype: Any) -> Array:
    """Return an uninitialised, aligned NumPy array for a kernel to fill.

    With alignment, tiles share no cache lines, and a large image takes a few huge page faults.
    Those can take longer than drawing the image, so a kernel spreads them over the cores.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    alignment = _HUGE_PAGE_BYTES if size >= 2 * _HUGE_PAGE_BYTES else _CACHE_LINE_BYTES
    array = np.ndarray(shape, dtype, _align(np.empty(size + 2 * alignment, np.uint8), alignment))
    if device.is_cpu and alignment == _HUGE_PAGE_BYTES:
        _touch_pages(device, as_words(array)[:MAX_WORDS])
    return array


class Buffer:
    """Zero-initialised device memory of `size` elements. Kernels take its `array`.

    On the CPU, `array` is a NumPy array, so nothing is copied and untouched pages cost nothing. On
    a GPU it is a `ti.ndarray`, or `Pages` if it is long and `is_contiguous` is false.
    """

    def __init__(
        self, device: Device, size: int, dtype: Any = np.int32, is_contiguous: bool = False
    ) -> None:
        self._device, self._dtype, self._is_contiguous = device, dtype, is_contiguous
        self.size = max(size, 1)
        self.array: Any = None
        word_count = self.size * np.dtype(dtype).itemsize // 4
        check_addressable(self.size, "this scene")
        device.check_page_limit(word_count, 1 if is_contiguous else MAX_PAGES)
        try:
            if device.is_cpu:
                padded = np.zeros(self.size + _CACHE_LINE_BYTES, dtype)
                self.array = _align(padded, _CACHE_LINE_BYTES)[: self.size]
            else:
                pages = Pages(
                    allocate_ndarray(dtype, min(self.size - start, device.page_words))
                    for start in range(0, self.size, device.page_words)
                )
                self.array = pages if len(pages) > 1 else pages[0]
                self._addresses = [device.taichi.get_address(page) for page in pages if device.cuda]
        except (MemoryError, RuntimeError) as cause:
            raise Error(f"cannot allocate {word_count >> 18} MiB on {device.backend}") from cause

    @classmethod
    def from_array(cls, device: Device, values: Array) -> "Buffer":
        buffer = cls(device, values.nbytes // 4)
        buffer.write(values)
        return buffer

    def ensure_capacity(self, size: int) -> "Buffer":
        """Return self if it holds `size` elements, else a new, larger Buffer. No data is copied."""
        if self.size >= size:
            return self
        element_words = np.dtype(self._dtype).itemsize // 4
        preferred_size = min(2 * self.size, size + (1 << 24))
        word_count = choose_capacity(
            self._device, size * element_words, preferred_size * element_words
        )
        return Buffer(self._device, word_count // element_words, self._dtype, self._is_contiguous)

    def write(self, values: Array | DeviceArray, start: int = 0) -> None:
        """Store 32-bit `values` from word `start` on."""
        device = self._device
        if not isinstance(values, DeviceArray):
            words = as_words(values)
            values = DeviceArray(words, words.shape, words.dtype)
        if device.is_cpu:
            self.array[start : start + values.word_count] = values.memory
        elif device.cuda:
            for address, offset, size in self._split_by_page(start, values.word_count):
                device.cuda.copy(address, values.address + offset, size)
        elif values.word_count:
            copy_words(device, values, self.array, start, values.word_count)

    def clear(self, count: int) -> None:
        """Set the first `count` words to zero."""
        device = self._device
        if device.is_cpu:
            self.array[:count] = 0
        elif device.cuda:
            for address, _, size in self._split_by_page(0, count):
                device.cuda.clear(address, size)
        else:
            _clear_words(device, self.array, count)

    def read(self, count: int | None = None) -> Array:
        """Return the first `count` words, or all, on the host. On the CPU this is not a copy."""
        device = self._device
        if device.is_cpu:
            return np.asarray(self.array[:count])
        words = np.empty(count or self.size, np.int32)
        if device.cuda:
            for address, offset, size in self._split_by_page(0, len(words)):
                device.cuda.copy(words.ctypes.data + offset, address, size)
            device.cuda.synchronize()
        else:
            copy_words(device, self.array, words, 0, len(words))
        return words

    def _split_by_page(self, start: int, count: int) -> Iterator[tuple[int, int, int]]:
        """For each page of a range of words, yield its address, and its byte offset and size."""
        assert start + count <= self.size, f"word {start + count} is beyond size {self.size}"
        page_words, index = self._device.page_words, start
        while index < start + count:
            page, within_page = divmod(index, page_words)
            length = min(start + count - index, page_words - within_page)
            yield self._addresses[page] + 4 * within_page, 4 * (index - start), 4 * length
            index += length

    def __del__(self) -> None:
        # Vulkan and Metal never free a buffer that is dropped while a launch may be using it.
        if self._device.backend in ("vulkan", "metal") and self._device.is_alive:
            self._device.synchronize()
