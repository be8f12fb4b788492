"""`DeviceArray`: the type in which passes exchange images and other per-frame data."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from ti_render.backend.platform.pinned_memory import round_up_to_size_class
from ti_render.backend.runtime import Device
from ti_render.backend.taichi_internal.program import allocate_ndarray
from ti_render.core.errors import Error
from ti_render.core.validation import Array

MAX_IDLE_WORDS = 1 << 28
_MIN_BLOCK_WORDS = 1 << 10


class DeviceMemory:
    """A block of GPU memory.

    Attributes:
        owner: The `ti.ndarray` or the tensor that holds the memory.
        address: Its device address on CUDA; 0 on Vulkan and Metal, which have none.
    """

    __slots__ = ("_free_list", "address", "owner")

    def __init__(self, owner: Any, address: int, free_list: list[Any] | None = None) -> None:
        self.owner, self.address, self._free_list = owner, address, free_list

    def __del__(self) -> None:
        if self._free_list is not None:
            self._free_list.append((self.owner, self.address))


class DeviceMemoryPool:
    """Reuses freed blocks, since allocating one costs more than drawing a small frame.

    Launches run in order, so a block can be reused while earlier launches still refer to it.
    """

    def __init__(self, device: Device) -> None:
        self._device = device
        self._free_lists: defaultdict[int, list[Any]] = defaultdict(list)  # by word count

    def allocate(self, word_count: int) -> DeviceMemory:
        """Return at least `word_count` uninitialised words, which must fit in one page."""
        device = self._device
        capacity = max(round_up_to_size_class(word_count), _MIN_BLOCK_WORDS)
        free_list = self._free_lists[capacity]
        if free_list:
            owner, address = free_list.pop()
            return DeviceMemory(owner, address, free_list)
        self._trim()
        try:
            owner = allocate_ndarray(np.int32, capacity)
        except RuntimeError as cause:
            raise Error(f"cannot allocate {capacity >> 18} MiB on {device.backend}") from cause
        return DeviceMemory(
            owner, device.taichi.get_address(owner) if device.cuda else 0, free_list
        )

    def _trim(self) -> None:
        if sum(size * len(blocks) for size, blocks in self._free_lists.items()) > MAX_IDLE_WORDS:
            self._device.synchronize()  # Vulkan leaks a buffer that is freed while in use
            for blocks in self._free_lists.values():
                blocks.clear()


class DeviceArray:
    """A C-contiguous array that kernels take as an `InputArray` or an `OutputArray` of words.

    Create one with `backend.transfer.allocate_array` or `upload_array`, and read it with
    `download_array`. A slice shares memory, and must start and end on a word boundary.

    Attributes:
        memory: Flat int32 NumPy words, or `DeviceMemory`. It is NumPy's on the CPU backend, and
            for an array too large for one GPU buffer, whose slices then cross at each launch.
        start: The index of this array's first word in `DeviceMemory`.
    """

    __slots__ = ("dtype", "memory", "shape", "start", "word_count")

    def __init__(
        self, memory: Array | DeviceMemory, shape: tuple[int, ...], dtype: Any, start: int = 0
    ) -> None:
        dtype = np.dtype(dtype)
        self.memory, self.start = memory, start
        self.shape, self.dtype = (*shape, *dtype.shape), dtype.base
        self.word_count = math.prod(shape) * dtype.itemsize // 4

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> "DeviceArray":
        """Return a view of consecutive rows."""
        first, end, _ = rows.indices(len(self))
        if (first, end) == (0, len(self)):
            return self
        shape = (end - first, *self.shape[1:])
        row_bytes = math.prod(shape[1:]) * self.dtype.itemsize
        first_word, end_word = first * row_bytes // 4, end * row_bytes // 4
        if isinstance(self.memory, DeviceMemory):
            return DeviceArray(self.memory, shape, self.dtype, self.start + first_word)
        return DeviceArray(self.memory[first_word:end_word], shape, self.dtype)

    def reshape(self, *shape: int) -> "DeviceArray":
        assert math.prod(shape) == math.prod(self.shape), f"cannot reshape {self.shape} to {shape}"
        return DeviceArray(self.memory, shape, self.dtype, self.start)

    @property
    def address(self) -> int:
        """The address of the first word, on the CPU or on CUDA."""
        if isinstance(self.memory, DeviceMemory):
            return self.memory.address + 4 * self.start
        return self.memory.ctypes.data

    def fill_on_cpu(self, word: int) -> None:
        """Set every word. NumPy does this faster than a kernel, which cannot store in SIMD."""
        assert isinstance(self.memory, np.ndarray)
        self.memory.fill(word)


type Allocate = Callable[[tuple[int, ...], Any], DeviceArray]
"""Returns an uninitialised array of a shape and a dtype."""
