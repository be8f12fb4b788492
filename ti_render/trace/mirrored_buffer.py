"""`MirroredBuffer`: a device copy of a table that the host rebuilds for every frame."""

import numpy as np

from ti_render.backend.buffers import Buffer
from ti_render.backend.runtime import Device
from ti_render.backend.taichi_internal.records import as_words
from ti_render.core.validation import Array


class MirroredBuffer:
    """Keeps the words that it last uploaded, so that an unchanged table is not uploaded again."""

    def __init__(self, device: Device) -> None:
        self._buffer = Buffer(device, 0)
        self._words: Array | None = None

    def update(self, values: Array) -> Buffer:
        """Return a buffer that starts with `values`, until the next call."""
        words = as_words(values)
        if self._words is None or not np.array_equal(words, self._words):
            self._words = None  # in case of an interrupt
            self._buffer = self._buffer.ensure_capacity(len(words))
            self._buffer.write(words)
            self._words = words.copy()
        return self._buffer
