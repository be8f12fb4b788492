"""Page-locked host memory for results, which a GPU fills by DMA with no copy by the CPU."""

import functools
import mmap
import os
import weakref
from collections import defaultdict, deque
from typing import Any

import numpy as np

from ti_render.backend.platform.cuda import CudaDriver
from ti_render.core.validation import Array

MAX_PINNED_BYTES = 1 << 29
_MIN_BLOCK_BYTES = 1 << 17  # the driver copies smaller results to pageable memory as quickly


def round_up_to_size_class(size: int) -> int:
    """Round `size` up by at most a quarter, so that similar requests can reuse one block."""
    step = 1 << max(size.bit_length() - 3, 0)
    return -(-size // step) * step


class PinnedMemoryPool:
    """Blocks of ordinary memory that the driver has pinned. Each is reused once its array is freed.

    At most `MAX_PINNED_BYTES` are pinned, so a user who keeps many frames gets pageable ones.
    """

    def __init__(self, driver: CudaDriver) -> None:
        self._driver = driver
        self._pinned_bytes, self._can_pin = 0, True
        self._free_blocks: defaultdict[int, deque[Array]] = defaultdict(deque)  # by size
        self._blocks: dict[int, Array] = {}  # by address; memory must stay mapped while pinned
        self._shared_addresses: set[int] = set()
        if hasattr(os, "register_at_fork"):
            # After a fork, copy-on-write may detach a block from the pages that the GPU writes.
            mark_shared = functools.partial(self._shared_addresses.update, self._blocks)
            os.register_at_fork(after_in_parent=mark_shared)
        weakref.finalize(self, _unpin_blocks, driver, self._blocks, os.getpid()).atexit = False

    def allocate(self, shape: tuple[int, ...], dtype: Any, size: int) -> Array:
        """Return an uninitialised array of `size` bytes, pinned if that is possible and useful."""
        block = self._take_block(round_up_to_size_class(size)) if size >= _MIN_BLOCK_BYTES else None
        if block is None:
            return np.empty(shape, dtype)
        # Every view of the result has `root` as its base, because a memoryview ends the chain.
        root = np.frombuffer(block.data, np.uint8, size)
        weakref.finalize(root, self._free_blocks[block.size].append, block)
        return np.ndarray(shape, dtype, root)

    def _take_block(self, size: int) -> Array | None:
        free_blocks = self._free_blocks[size]
        while free_blocks:
            block = free_blocks.pop()
            if block.ctypes.data not in self._shared_addresses:
                return block
            self._release_block(block)
        for other_blocks in self._free_blocks.values():
            while other_blocks and self._pinned_bytes + size > MAX_PINNED_BYTES:
                self._release_block(other_blocks.pop())
        has_capacity = self._can_pin and self._pinned_bytes + size <= MAX_PINNED_BYTES
        return self._pin_block(size) if has_capacity else None

    def _pin_block(self, size: int) -> Array | None:
        memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
        block = np.frombuffer(memory, np.uint8)
        self._can_pin = self._driver.pin(block.ctypes.data, size)
        if not self._can_pin:
            return None
        if hasattr(mmap, "MADV_DOFORK"):  # a forked child must be able to read earlier frames
            memory.madvise(mmap.MADV_DOFORK)
        self._blocks[block.ctypes.data] = block
        self._pinned_bytes += size
        return block

    def _release_block(self, block: Array) -> None:
        self._driver.unpin(block.ctypes.data)
        self._shared_addresses.discard(block.ctypes.data)
        self._pinned_bytes -= self._blocks.pop(block.ctypes.data).size


def _unpin_blocks(driver: CudaDriver, blocks: dict[int, Array], process_id: int) -> None:
    """The driver's context outlives a pool. A forked child must not call the driver."""
    if os.getpid() == process_id:
        with driver.activate():
            while blocks:
                address, _block = blocks.popitem()
                driver.unpin(address)
