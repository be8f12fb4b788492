"""Lists the splats of each bin of pixels from front to back, by a stable counting sort."""

from typing import NamedTuple

import numpy as np

from ti_render.backend.buffers import check_addressable
from ti_render.backend.device_array import DeviceArray
from ti_render.backend.runtime import Device
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.transfer import allocate_array, download_array, upload_array
from ti_render.backend.types import I32, InputArray, OutputArray, Ref, ti
from ti_render.core import memory
from ti_render.raster.grid import BIN_BITS
from ti_render.rendering.splats.projection import CULLED_KEY, PixelBounds, SortKey, unpack_pixel

_CPU_CHUNK_COUNT, _GPU_CHUNK_COUNT = 64, 2048
_MAX_COUNTER_COUNT = 1 << 21


class BinLists(NamedTuple):
    """The splat indices of bin i are `entries[starts[i]:starts[i + 1]]`."""

    column_count: I32
    starts: InputArray
    entries: InputArray


@Kernel
def _scatter_to_bins(
    schedule: Ref[Schedule],
    keys: InputArray,
    splat_count: I32,
    bounds: InputArray,
    column_count: I32,
    chunk_count: I32,
    cursors: OutputArray,
    entries: OutputArray,
    writes_entries: I32,
) -> None:
    """Advance a chunk's own cursor for each bin that each of its splats overlaps."""
    ti.loop_config(block_dim=schedule.get_block_size(1))
    for chunk in range(chunk_count):
        chunk_size = (splat_count + chunk_count - 1) // chunk_count
        first_cursor = chunk * (cursors.shape[0] // chunk_count)
        for position in range(chunk * chunk_size, ti.min((chunk + 1) * chunk_size, splat_count)):
            index = SortKey.table(keys)[position].index
            left, top = unpack_pixel(PixelBounds.table(bounds)[index].low) >> BIN_BITS
            right, bottom = unpack_pixel(PixelBounds.table(bounds)[index].high) >> BIN_BITS
            column, row = left, top
            while row <= bottom:
                address = first_cursor + row * column_count + column
                cursor = cursors[address]
                cursors[address] = cursor + 1
                if writes_entries:
                    entries[cursor] = index
                row += column == right
                column = ti.select(column == right, left, column + 1)


def sort_into_bins(
    device: Device, keys: DeviceArray, bounds: DeviceArray, bin_grid_size: tuple[int, int]
) -> BinLists:
    """The host sorts `keys`, which are int64 `SortKey` rows, and sums the bins' sizes."""
    host_keys = download_array(device, keys)
    host_keys.sort()
    splat_count = int(np.searchsorted(host_keys, CULLED_KEY << 32))
    keys = upload_array(device, host_keys[: max(splat_count, 1)])
    column_count, bin_count = bin_grid_size[0], bin_grid_size[0] * bin_grid_size[1]
    chunk_count = min(
        _CPU_CHUNK_COUNT if device.is_cpu else _GPU_CHUNK_COUNT,
        _MAX_COUNTER_COUNT // bin_count,
        splat_count // 64 + 1,
    )

    def scatter(cursors: DeviceArray, entries: DeviceArray, writes_entries: bool) -> None:
        layout = column_count, chunk_count
        _scatter_to_bins(
            device, keys, splat_count, bounds, *layout, cursors, entries, writes_entries
        )

    counters = upload_array(device, np.zeros((chunk_count, bin_count), np.int32))
    scatter(counters, allocate_array(device, (1,), np.int32), writes_entries=False)
    counts = download_array(device, counters)
    starts = np.concatenate([[0], np.cumsum(counts.sum(axis=0, dtype=np.int64))])
    subject = f"an image of {splat_count:,} Gaussian splats"
    check_addressable(int(starts[-1]), subject)
    memory.check_available(4 * int(starts[-1]), subject)
    cursors = np.cumsum(counts, axis=0, dtype=np.int32) - counts + starts[:-1].astype(np.int32)
    entries = allocate_array(device, (max(int(starts[-1]), 1),), np.int32)
    scatter(upload_array(device, cursors), entries, writes_entries=True)
    return BinLists(column_count, upload_array(device, starts.astype(np.int32)), entries)
