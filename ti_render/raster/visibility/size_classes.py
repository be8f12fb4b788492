"""A GPU's size classes, which give each primitive threads in proportion to its bounding box.

| Class | Pixels in its box | Drawn by |
| Small | Up to `MAX_SMALL_AREA` | The thread that set it up |
| Medium | Up to `MAX_MEDIUM_AREA` | 32 threads, which take the pixels in turn |
| Large | More | A thread for each column of each bin that it overlaps |

If a queue is full, the thread that found it so draws the opaque primitive or the bin itself. An
opaque frame is therefore always complete, and the host need not wait to check. Transparent
primitives are always binned as large ones, because tiles peel them later.
"""

from ti_render.backend.taichi_internal.records import Row
from ti_render.backend.types import I32, Bool, IVec2, Ref, func, ti
from ti_render.device_scene.layout import DeviceScene
from ti_render.raster.grid import BIN_BITS, BIN_SIZE
from ti_render.raster.target import RasterBuffers, RasterTarget, count_queued_rows
from ti_render.raster.visibility import binning
from ti_render.raster.visibility.bin_raster import draw_primitive
from ti_render.raster.visibility.zbuffer import SharedZBuffer

MAX_SMALL_AREA, MAX_MEDIUM_AREA = 32, 1024
MEDIUM_THREAD_BITS, LARGE_THREAD_BITS = 5, 6  # log2 of the threads for one queued primitive


def count_queue_tasks(raster: RasterBuffers) -> I32:
    """In a kernel: the threads for all medium primitives, and then for all large ones."""
    medium_task_count = count_queued_rows(raster, "medium_primitives") << MEDIUM_THREAD_BITS
    return medium_task_count + (count_queued_rows(raster, "primitives") << LARGE_THREAD_BITS)


def count_entry_tasks(raster: RasterBuffers) -> I32:
    """In a kernel: a thread for each column of each bin entry."""
    return count_queued_rows(raster, "entries") << BIN_BITS


@func
def _draw_rectangle(
    primitive: Ref[Row],
    first: IVec2,
    last: IVec2,
    sink: Ref[SharedZBuffer],
    scene: Ref[DeviceScene],
) -> None:
    """Draw the pixels from `first` to `last`, in windows no larger than a bin."""
    corner = first
    while corner[1] <= last[1]:
        window_last = ti.min(corner + (BIN_SIZE - 1), last)
        width = window_last[0] - corner[0] + 1
        if binning.may_overlap_bin(primitive, corner):
            draw_primitive(primitive, corner, window_last, width, sink.target, sink, scene)
        corner[0] += BIN_SIZE
        if corner[0] > last[0]:
            corner = ti.Vector([first[0], corner[1] + BIN_SIZE])


@func
def _requires_queue(primitive: Ref[Row], target: Ref[RasterTarget]) -> Bool:
    """Whether a thread that finds the queue full cannot draw this large primitive itself.

    Lavapipe ends a thread's loops after 65,535 iterations in total.
    """
    return (primitive.is_transparent != 0) | ti.static(not target.schedule.has_many_threads)


@func
def dispatch_primitive(
    primitive: Ref[Row], sink: Ref[SharedZBuffer], scene: Ref[DeviceScene]
) -> None:
    """Draw a small opaque primitive, or queue any other."""
    target = sink.target
    first, last, is_visible = binning.compute_band_bounds(primitive, target.grid)
    width, height = last - first + 1
    is_large = (width * height > MAX_MEDIUM_AREA) | (primitive.is_transparent != 0)
    if is_visible:
        queue_index = -1
        if is_large:
            index = ti.atomic_add(target.counters.primitives, 1)
            queue_index = ti.select(ti.u32(index) < ti.u32(target.capacity.primitives), index, -1)
        elif width * height > MAX_SMALL_AREA:
            index = ti.atomic_add(target.counters.medium_primitives, 1)
            has_capacity = ti.u32(index) < ti.u32(target.capacity.medium_primitives)
            queue_index = ti.select(has_capacity, target.first_medium + index, -1)
        if queue_index >= 0:
            queued = target.primitives[queue_index]
            primitive.copy_to(queued)
            queued.view_index = target.view_index
            if is_large:
                _, _, bin_count = binning.compute_bin_range(primitive, target.grid)
                queued.first_entry = ti.atomic_add(target.counters.entries, bin_count)
        elif is_large & _requires_queue(primitive, target):
            binning.flag_overflow(target)
        else:
            _draw_rectangle(primitive, first, last, sink, scene)


@func
def draw_medium_primitive(
    primitive: Ref[Row], lane: I32, sink: Ref[SharedZBuffer], scene: Ref[DeviceScene]
) -> None:
    """Draw pixels `lane`, `lane` + 32, ... of the primitive's bounding box."""
    first, last, _ = binning.compute_band_bounds(primitive, sink.target.grid)
    width, height = last - first + 1
    index = lane
    while index < width * height:
        row = ti.i32(ti.u32(index) // ti.u32(width))
        pixel = first + ti.Vector([index - row * width, row])
        draw_primitive(primitive, pixel, pixel, 1, sink.target, sink, scene)
        index += 1 << MEDIUM_THREAD_BITS


@func
def bin_large_primitive(
    primitive: Ref[Row],
    queue_index: I32,
    lane: I32,
    sink: Ref[SharedZBuffer],
    scene: Ref[DeviceScene],
) -> None:
    """Write the entries for bins `lane`, `lane` + 64, ... of the primitive's bounding box."""
    target = sink.target
    first_bin, column_count, bin_count = binning.compute_bin_range(primitive, target.grid)
    box_index = lane
    while box_index < bin_count:
        bin_index, origin = binning.locate_box_bin(first_bin, column_count, box_index, target.grid)
        overlaps = binning.may_overlap_bin(primitive, origin)
        entry_index = primitive.first_entry + box_index
        if ti.u32(entry_index) < ti.u32(target.capacity.entries):
            entry = target.entries[entry_index]
            entry.queue_index, entry.bin = queue_index, target.first_bin + bin_index
            entry.list_offset = ti.select(overlaps, 0, binning.NO_OVERLAP)
        elif _requires_queue(primitive, target):
            binning.flag_overflow(target)
        elif overlaps:
            first, last, _ = binning.compute_band_bounds(primitive, target.grid)
            first, last = ti.max(first, origin), ti.min(last, origin + (BIN_SIZE - 1))
            draw_primitive(primitive, first, last, last[0] - first[0] + 1, target, sink, scene)
        box_index += 1 << LARGE_THREAD_BITS
