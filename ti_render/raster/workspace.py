"""Allocates the rasterizer's buffers, and recovers when the primitive queue overflows."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ti_render.backend.buffers import Buffer
from ti_render.backend.runtime import Device
from ti_render.backend.transfer import upload_array
from ti_render.core.errors import Error
from ti_render.raster.grid import BIN_SIZE, SampleGrid, pack_grid
from ti_render.raster.target import (
    COUNTER_WORD_COUNT,
    Bin,
    BinEntry,
    BinListItem,
    QueueCounters,
    QueuedPrimitive,
    RasterBuffers,
)

INITIAL_QUEUE_CAPACITY = 1 << 18  # primitives; the other tables start twice as long
BAND_ENTRIES = 1 << 22  # above this, a band is halved instead of growing the queue
BAND_LIST_ITEMS = 1 << 25  # likewise, for a GPU's per-pixel lists of transparent primitives
_MAX_QUEUE_WORDS = 1 << 28


class ViewBatchOverflowError(Exception):
    """A batch of views exceeds the queue budget. Unlike a band, it cannot be halved here."""


class Workspace:
    """A device's z-buffer, bins and primitive queue, shared by all renderers.

    Attributes:
        epoch: Incremented when earlier results, such as cached shadow maps, may be incomplete.
    """

    def __init__(self, device: Device) -> None:
        self._device = device
        self._zbuffers: dict[bool, Buffer] = {}
        self._bins, self._bin_word_count = Buffer(device, 0, is_contiguous=True), 0
        self._checks_bands, self._was_band_split, self.epoch = True, False, 0
        self._has_unchecked_band = False
        self.get_grid_words = functools.lru_cache(maxsize=64)(
            lambda grid: upload_array(device, pack_grid(grid))
        )
        self._allocate_queue(
            INITIAL_QUEUE_CAPACITY, 2 * INITIAL_QUEUE_CAPACITY, 2 * INITIAL_QUEUE_CAPACITY
        )

    def draw_with_overflow_retry[T](self, draw: Callable[[], T]) -> T:
        """Return `draw()`, without synchronising with a GPU between views and bands.

        On a hardware GPU only transparent primitives can overflow the queue. If an overflow is
        possible, its flag is read once, at the end. If it is set, or if the previous frame had to
        split a band, `draw` runs with a check after each band.
        """
        if not (self._device.schedule.is_cpu or self._was_band_split):
            self._checks_bands, self._has_unchecked_band, is_complete = False, False, False
            try:
                result = draw()
                is_complete = not (
                    self._has_unchecked_band and _read_counters(self._queue)["has_overflowed"]
                )
            finally:
                self._checks_bands = True
                if not is_complete:
                    self.epoch += 1
                    self._clear_overflow_flag()
            if is_complete:
                return result
        self._was_band_split = False
        return draw()

    def iterate_bands(
        self, grid: SampleGrid, row_count: int, row_alignment: int, has_transparency: bool
    ) -> Iterator[tuple[SampleGrid, RasterBuffers]]:
        """Yield bands and their buffers until every row of `grid` is drawn without overflow.

        Bands have `row_count` rows, or a smaller multiple of `row_alignment`. The caller must call
        `clear_bins` before each drawing pass, and end by loading and clearing every tile. A band is
        repeated if the queue overflowed.
        """
        top, may_overflow = grid.top, has_transparency or not self._device.schedule.has_many_threads
        self._has_unchecked_band |= may_overflow
        while top < grid.bottom:
            band = grid.get_band(top, top + row_count)
            yield from self._lend_buffers(band, has_transparency)
            height = band.bottom - band.top
            is_checked = may_overflow and self._checks_bands
            if not (is_checked and _read_counters(self._queue)["has_overflowed"]):
                top = band.bottom
                continue
            counters = _read_counters(self._bins)  # of the last pass; the flag covers all passes
            self._clear_overflow_flag()
            primitive_count, entry_count, list_item_count = self._compute_required_rows(counters)
            is_over_budget = self._exceeds_band_budget(entry_count, list_item_count)
            if is_over_budget and grid.view_count > 1:
                raise ViewBatchOverflowError
            if is_over_budget and height > row_alignment:
                row_count = -(-height // (2 * row_alignment)) * row_alignment
                self._was_band_split = True
            else:
                self._grow_queue(primitive_count, entry_count, list_item_count)

    def clear_bins(self) -> None:
        self._bins.clear(self._bin_word_count)

    def _lend_buffers(
        self, band: SampleGrid, has_transparency: bool
    ) -> Iterator[tuple[SampleGrid, RasterBuffers]]:
        schedule = self._device.schedule
        is_64_bit = schedule.has_64_bit_atomics
        # Drawing leaves the z-buffer cleared. If it is interrupted, the buffer is discarded.
        zbuffer = self._zbuffers.pop(is_64_bit, None) or Buffer(
            self._device, 0, np.uint64 if is_64_bit else np.uint32, is_contiguous=True
        )
        zbuffer = zbuffer.ensure_capacity(2 * band.sample_count)
        bins_per_square = 2 if schedule.is_cpu else has_transparency * (1 + BIN_SIZE**2)
        bin_count = bins_per_square * band.bin_count * band.view_count
        self._bin_word_count = COUNTER_WORD_COUNT + bin_count * Bin.size
        self._bins = self._bins.ensure_capacity(self._bin_word_count)
        grid_words = self.get_grid_words(band)
        yield band, RasterBuffers(grid_words, zbuffer.array, self._bins.array, self._queue.array)
        self._zbuffers[is_64_bit] = zbuffer

    def _compute_required_rows(self, counters: Any) -> list[int]:
        """Return the rows that an overflowed band needs in each of the queue's three tables."""
        counts = [int(counters[name]) for name in ("primitives", "entries", "list_items")]
        has_wrapped = min(counts) < 0 or all(map(operator.le, counts, self._capacity))
        return [_MAX_QUEUE_WORDS] * 3 if has_wrapped else counts

    def _exceeds_band_budget(self, entry_count: int, list_item_count: int) -> bool:
        max_list_items = min(BAND_LIST_ITEMS, self._device.page_words // (4 * BinListItem.size))
        return entry_count > BAND_ENTRIES or list_item_count > max_list_items

    def _clear_overflow_flag(self) -> None:
        self._queue.write(self._queue_header)

    def _grow_queue(self, *required_counts: int) -> None:
        padded = (count + count // 4 for count in required_counts)
        primitive_count, entry_count, list_item_count = map(max, padded, self._capacity)
        self._allocate_queue(primitive_count, entry_count, max(entry_count, list_item_count))

    def _allocate_queue(self, primitive_count: int, entry_count: int, list_item_count: int) -> None:
        medium_count = 0 if self._device.schedule.is_cpu else 2 * INITIAL_QUEUE_CAPACITY
        word_count = (
            QueueCounters.size
            + (primitive_count + medium_count) * QueuedPrimitive.size
            + entry_count * BinEntry.size
            + list_item_count * BinListItem.size
        )
        if word_count > _MAX_QUEUE_WORDS:
            raise Error(
                f"bin queue needs {word_count:,} words, limit {_MAX_QUEUE_WORDS:,}: "
                f"too many large triangles overlap one {BIN_SIZE}-row band"
            )
        queue, capacity = (
            Buffer(self._device, word_count),
            (primitive_count, entry_count, list_item_count),
        )
        header = np.array((*capacity, medium_count, False), QueueCounters.dtype)
        queue.write(header)
        self._queue, self._capacity, self._queue_header = queue, capacity, header


def _read_counters(buffer: Buffer) -> Any:
    return QueueCounters.rows(buffer.read(QueueCounters.size))[0].copy()
