"""Binning: small primitives go directly to the z-buffer, the rest to the bins that they overlap.

Transparent primitives are always queued, in separate bins. A GPU dispatches primitives in
`size_classes.py`, with the bounds and overlap tests from here.
"""

from ti_render.backend.taichi_internal.records import LocalArray, Row, allocate_local_array
from ti_render.backend.types import I32, Bool, IVec2, Ref, func, ti
from ti_render.raster.grid import BIN_BITS, BIN_SIZE, SUBPIXELS
from ti_render.raster.target import NO_PRIMITIVE, RasterTarget
from ti_render.raster.visibility import prefetch
from ti_render.raster.visibility.coverage import (
    compute_edge_steps,
    compute_pixel_bounds,
    evaluate_edge_functions,
)
from ti_render.raster.visibility.small_triangles import SMALL_WINDOW_SIZE, draw_small_triangles
from ti_render.raster.visibility.triangle_batch import TriangleBatch
from ti_render.raster.visibility.zbuffer import SharedZBuffer

NO_OVERLAP = -1
_MAX_CACHED_SAMPLES = 1 << 20  # a smaller z-buffer stays in a CPU's cache


@func
def compute_band_bounds(primitive: Ref[Row], grid: Ref[Row]) -> tuple[IVec2, IVec2, Bool]:
    """Return the bounding box's first and last pixel in the band, and whether it has any."""
    first, last = compute_pixel_bounds(primitive, grid.min_offset, grid.max_offset)
    first = ti.max(first, ti.Vector([0, grid.top]))
    last = ti.min(last, ti.Vector([grid.size[0], grid.bottom]) - 1)
    is_empty = (first[0] > last[0]) | (first[1] > last[1])
    return first, last, (primitive.primitive_key != NO_PRIMITIVE) & (not is_empty)


@func
def compute_bin_range(primitive: Ref[Row], grid: Ref[Row]) -> tuple[IVec2, I32, I32]:
    """Return the first bin of the bounding box, its width in bins, and its bin count (maybe 0)."""
    first, last, is_visible = compute_band_bounds(primitive, grid)
    band_origin = ti.Vector([0, grid.top])
    first, last = (first - band_origin) >> BIN_BITS, (last - band_origin) >> BIN_BITS
    column_count, row_count = last - first + 1
    return first, column_count, ti.select(is_visible, column_count * row_count, 0)


@func
def locate_box_bin(
    first_bin: IVec2, column_count: I32, box_index: I32, grid: Ref[Row]
) -> tuple[I32, IVec2]:
    """Return the index and the top-left pixel of bin `box_index` of a range of bins."""
    box_row = ti.i32(ti.u32(box_index) // ti.u32(column_count))
    column, row = first_bin + ti.Vector([box_index - box_row * column_count, box_row])
    origin = ti.Vector([column * BIN_SIZE, grid.top + row * BIN_SIZE])
    return row * grid.bin_columns + column, origin


@func
def dispatch_primitives(
    batch: Ref[TriangleBatch], target: Ref[RasterTarget], sink: Ref[SharedZBuffer]
) -> None:
    """Draw each of the batch's small opaque triangles, and queue its other primitives."""
    is_small = allocate_local_array(ti.i32, batch.size)
    entry_counts = allocate_local_array(ti.i32, batch.size)
    small_count, primitive_count, entry_count = 0, 0, 0
    for k in range(batch.lane_count):
        primitive = batch.primitives[k]
        _, _, bin_count = compute_bin_range(primitive, target.grid)
        x, y = primitive.x, primitive.y
        fits_window = (
            ti.max(ti.max(*x) - ti.min(*x), ti.max(*y) - ti.min(*y)) < SMALL_WINDOW_SIZE * SUBPIXELS
        )
        fits_window &= primitive.is_transparent | primitive.is_sphere == 0
        is_small[k] = ti.i32((bin_count != 0) & fits_window)
        entry_counts[k] = ti.select(fits_window, 0, bin_count)
        small_count += is_small[k]
        primitive_count += ti.min(entry_counts[k], 1)
        entry_count += entry_counts[k]
    if small_count:
        if target.second_half > _MAX_CACHED_SAMPLES:
            primitive_count += prefetch.prefetch_zbuffer(batch, target)  # always 0
        draw_small_triangles(batch, is_small, target, sink)
    if primitive_count:
        _enqueue_primitives(batch, entry_counts, primitive_count, entry_count, target)


@func
def flag_overflow(target: Ref[RasterTarget]) -> None:
    """Tell the host to grow the queue and draw the band again."""
    target.counters.has_overflowed, target.capacity.has_overflowed = 1, 1


@func
def _enqueue_primitives(
    batch: Ref[TriangleBatch],
    entry_counts: Ref[LocalArray],
    primitive_count: I32,
    entry_count: I32,
    target: Ref[RasterTarget],
) -> None:
    queue_index = ti.atomic_add(target.counters.primitives, primitive_count)
    entry_index = ti.atomic_add(target.counters.entries, entry_count)
    # A counter may wrap around to negative.
    remaining = ti.min(target.capacity.primitives - primitive_count - queue_index, queue_index)
    if ti.min(remaining, target.capacity.entries - entry_count - entry_index, entry_index) < 0:
        flag_overflow(target)
    else:
        for k in range(batch.lane_count):
            if entry_counts[k]:
                queued = target.primitives[queue_index]
                batch.primitives[k].copy_to(queued)
                queued.first_entry, queued.view_index = entry_index, target.view_index
                _write_bin_entries(queue_index, target)
                queue_index, entry_index = queue_index + 1, entry_index + entry_counts[k]


@func
def _write_bin_entries(queue_index: I32, target: Ref[RasterTarget]) -> None:
    """Write an entry for each bin of a queued primitive's box; count it in those it overlaps."""
    primitive, grid = target.primitives[queue_index].snapshot(), target.grid
    first_bin, column_count, bin_count = compute_bin_range(primitive, grid)
    box_index = 0
    while box_index < bin_count:
        bin_index, origin = locate_box_bin(first_bin, column_count, box_index, grid)
        transparent_bin = get_transparent_bin_index(bin_index, origin, target)
        bin_index = ti.select(primitive.is_transparent, transparent_bin, bin_index)
        list_offset = NO_OVERLAP
        if bin_count <= 2 or may_overlap_bin(primitive, origin):
            list_offset = ti.atomic_add(target.bins[bin_index].entry_count, 1)
        entry = target.entries[primitive.first_entry + box_index]
        entry.queue_index = queue_index
        entry.bin = target.first_bin + bin_index
        entry.list_offset = list_offset
        box_index += 1


@func
def may_overlap_bin(primitive: Ref[Row], bin_origin: IVec2) -> Bool:
    """Whether some of the bin at `bin_origin` is inside each edge. True for a sphere."""
    step_x, step_y = compute_edge_steps(primitive)
    edge_values, _ = evaluate_edge_functions(
        primitive, step_x, step_y, bin_origin * SUBPIXELS, ti.i64
    )
    edge_values += (ti.max(step_x, 0) + ti.max(step_y, 0)) * BIN_SIZE
    return (edge_values[0] | edge_values[1] | edge_values[2] >= 0) | (primitive.is_sphere != 0)


@func
def allocate_bin_list(bin_index: I32, target: Ref[RasterTarget]) -> None:
    """Reserve a bin's range of `target.bin_lists`."""
    bin = target.bins[bin_index]
    # A GPU sums all counts even after overflow, so that the host learns the required capacity.
    count = bin.entry_count
    if ti.static(target.schedule.is_cpu):
        count = ti.select(target.counters.has_overflowed, 0, count)
    if count:
        bin.first_entry = ti.atomic_add(target.counters.list_items, count)
        if ti.min(bin.first_entry, target.capacity.list_items - count - bin.first_entry) < 0:
            flag_overflow(target)
    bin.entry_count = count if ti.static(target.schedule.is_cpu) else 0  # a GPU counts them again


@func
def insert_into_bin(
    queue_index: I32, bin_index: I32, list_offset: I32, target: Ref[RasterTarget]
) -> None:
    target.bin_lists[target.bins[bin_index].first_entry + list_offset].queue_index = queue_index


@func
def get_transparent_bin_index(opaque_bin: I32, pixel: IVec2, target: Ref[RasterTarget]) -> I32:
    """Return the transparent bin of a `pixel` that lies in `opaque_bin`."""
    grid, index = target.grid, opaque_bin
    if ti.static(not target.schedule.is_cpu):
        x, y = pixel - ti.Vector([0, grid.top]) & BIN_SIZE - 1
        index = ((target.first_bin + opaque_bin) * BIN_SIZE + y) * BIN_SIZE + x - target.first_bin
    return grid.bin_count * grid.view_count + index


@func
def get_bin_origin(bin_index: I32, grid: Ref[Row]) -> IVec2:
    """Return a bin's top-left pixel."""
    row = bin_index // grid.bin_columns
    return ti.Vector([(bin_index - row * grid.bin_columns) * BIN_SIZE, grid.top + row * BIN_SIZE])
