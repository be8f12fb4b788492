"""A bump allocator over one device buffer, whose blocks live as long as their host objects."""

from typing import Any
from weakref import WeakKeyDictionary

from ti_render.backend.buffers import Buffer, choose_capacity
from ti_render.backend.runtime import Device

_MIN_WORDS = 1 << 20


class Block:
    """A range of words in a pool. `contents` records what its owner last wrote there."""

    def __init__(self, start: int, size: int) -> None:
        self.start, self.size = start, size
        self.contents: Any = None


class Pool[T]:
    """Allocates blocks consecutively. When the buffer is full, it starts again in a new one.

    Blocks are not freed individually: a restart drops them all, increments `epoch`, and sizes the
    new buffer for the objects that are still alive.
    """

    def __init__(self, device: Device) -> None:
        self._device = device
        self._blocks: WeakKeyDictionary[T, Block] = WeakKeyDictionary()
        self._used_words = 0
        self.buffer = Buffer(device, 0)
        self.epoch = 0

    def reserve(self, sizes: dict[T, int]) -> list[Block]:
        """Return a block of at least `sizes[owner]` words for each owner, reused if it fits."""
        unallocated = {
            owner: size
            for owner, size in sizes.items()
            if owner not in self._blocks or self._blocks[owner].size < size
        }
        if self._used_words + sum(unallocated.values()) > self.buffer.size:
            required = sum(sizes.values())
            other_words = sum(
                block.size for owner, block in self._blocks.items() if owner not in sizes
            )
            preferred = max(required + required // 4 + min(other_words, 4 * required), _MIN_WORDS)
            self._blocks.clear()
            self._used_words, self.epoch, unallocated = 0, self.epoch + 1, sizes
            self.buffer = Buffer(self._device, choose_capacity(self._device, required, preferred))
        for owner, size in unallocated.items():
            self._blocks[owner] = Block(self._used_words, size)
            self._used_words += size
        return [self._blocks[owner] for owner in sizes]
