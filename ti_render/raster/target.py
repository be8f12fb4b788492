"""The kernel-side view of the rasterizer's buffers: z-buffer, bins and primitive queue."""

from typing import Any, NamedTuple

from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.records import CompileTime, Record, materialize
from ti_render.backend.types import (
    I32,
    Bool,
    InputArray,
    IVec3,
    UntypedArray,
    Vec2,
    Vec3,
    WordArray,
    func,
    ti,
)
from ti_render.raster.grid import BIN_SIZE, GridUniforms, SampleOffset

NO_PRIMITIVE = 0
_FRONT_FACING_BIT = 1 << 30

ScreenPrimitive = Record(  # a screen-space triangle, a part of a clipped one, or a sphere
    x=IVec3,  # in sub-pixels; the corners run clockwise on screen, with y downwards
    y=IVec3,
    depth_plane=Vec3,  # reversed depth is its dot product with (x, y, 1), in pixels
    reversed_depth_range=Vec2,
    primitive_key=I32,  # `NO_PRIMITIVE` if culled
    is_transparent=I32,
    is_sphere=I32,  # if so, x and y span a box, the plane is its centre, and range[0] its radius
)

QueuedPrimitive = Record(**ScreenPrimitive.types, first_entry=I32, view_index=I32)
"""A primitive that is waiting to be drawn. A GPU queues medium ones after all the others."""

BinEntry = Record(queue_index=I32, bin=I32, list_offset=I32)
"""A queued primitive and one bin of its bounding box. `list_offset` may be `NO_OVERLAP`."""

BinListItem = Record(queue_index=I32, sort_key=I32)

Bin = Record(entry_count=I32, first_entry=I32, dirty_row_mask=I32)
"""A range of `bin_lists`, and a bit for each row that was written in the shared z-buffer.

All the opaque bins come first. The transparent bins follow: one per opaque bin on a CPU, and one
per pixel on a GPU. On a CPU their `dirty_row_mask` describes the z-buffer's second half.
"""

QueueCounters = Record(
    primitives=I32, entries=I32, list_items=I32, medium_primitives=I32, has_overflowed=I32
)
COUNTER_WORD_COUNT = 32  # keeps the contended counters off the bins' cache lines


@func
def encode_primitive_key(primitive_id: I32, is_front: Bool) -> I32:
    """Return the positive integer that identifies a primitive in the z-buffer.

    At equal depth the higher key wins: a front face, and then the primitive that was added first.
    """
    return ti.select(is_front, _FRONT_FACING_BIT, 0) | (_FRONT_FACING_BIT - 1 - primitive_id)


@func
def decode_primitive_key(primitive_key: I32) -> tuple[I32, Bool]:
    """Return the primitive ID and whether it is front-facing."""
    return ~primitive_key & (_FRONT_FACING_BIT - 1), primitive_key >= _FRONT_FACING_BIT


class RasterBuffers(NamedTuple):
    """The kernel arguments for one band: its packed `SampleGrid`, and a `Workspace`'s arrays.

    `bins` starts with the `QueueCounters`. `queue` is three tables, after a `QueueCounters` row of
    their capacities, which also records whether any band has overflowed since the host checked.
    """

    grid: InputArray
    zbuffer: UntypedArray
    bins: WordArray
    queue: WordArray


def count_queued_rows(raster: RasterBuffers, name: str) -> I32:
    """In a kernel: the written rows of the queue's table `name`; 0 if the band must be redrawn."""
    counters, capacity = (QueueCounters.table(words)[0] for words in (raster.bins, raster.queue))
    unsigned = (ti.cast(getattr(row, name), ti.u32) for row in (counters, capacity))  # may wrap
    return ti.select(counters.has_overflowed, 0, ti.cast(ti.min(*unsigned), ti.i32))


class DeviceGrid(CompileTime):
    """In a kernel: a packed `SampleGrid`, as its `GridUniforms` and its sample offsets."""

    def __init__(self, schedule: Schedule, grid_words: Any) -> None:
        self.schedule = schedule
        self.grid = GridUniforms.table(grid_words)[0].snapshot()
        self.offsets = SampleOffset.table(grid_words, GridUniforms.size)

    def hide_constant(self, constant: int) -> Any:
        """Return `constant`, on a CPU as a run-time value, so that LLVM unrolls no loop on it."""
        return materialize(constant + self.grid.runtime_zero) if self.schedule.is_cpu else constant


class RasterTarget(DeviceGrid):
    """In a kernel: `RasterBuffers` as tables.

    `bins` starts at the first bin of `view_index`, and continues into those of later views.
    """

    def __init__(self, schedule: Schedule, raster: RasterBuffers, view_index: Any = 0) -> None:
        super().__init__(schedule, raster.grid)
        self.view_index, self.zbuffer = view_index, raster.zbuffer
        self.first_bin = materialize(view_index * self.grid.bin_count)
        self.first_sample = materialize(
            view_index * self.grid.samples_per_pixel * self.grid.bin_count * BIN_SIZE**2
        )
        self.second_half = materialize(
            self.grid.view_count * self.grid.samples_per_pixel * self.grid.bin_count * BIN_SIZE**2
        )
        self.counters = QueueCounters.table(raster.bins)[0]
        self.bins = Bin.table(raster.bins, COUNTER_WORD_COUNT + self.first_bin * Bin.size)
        self.capacity = QueueCounters.table(raster.queue)[0]
        self.first_medium = self.capacity.primitives
        primitive_count = self.capacity.primitives + self.capacity.medium_primitives
        primitives_end = QueueCounters.size + QueuedPrimitive.size * primitive_count
        self.primitives = QueuedPrimitive.table(raster.queue, QueueCounters.size)
        self.entries = BinEntry.table(raster.queue, primitives_end)
        entries_end = primitives_end + BinEntry.size * self.capacity.entries
        self.bin_lists = BinListItem.table(raster.queue, entries_end)
