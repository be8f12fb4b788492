"""Rasterizes the primitives in bins.

A CPU task draws a bin's primitives into its own tile. A GPU has a thread per column of each
(primitive, bin) entry, so no thread traverses a large triangle. Transparent primitives are always
peeled per tile, so for those a GPU thread only adds the primitive to the list of each pixel that it
covers.
"""

from ti_render.backend.fastmath import pop_lowest_bit
from ti_render.backend.hints import assume_array_index
from ti_render.backend.taichi_internal.records import Row, allocate_local_array
from ti_render.backend.types import I32, Bool, IVec2, Ref, func, ti
from ti_render.device_scene.layout import DeviceScene
from ti_render.raster.grid import BIN_SIZE
from ti_render.raster.target import RasterTarget
from ti_render.raster.visibility import binning, prefetch
from ti_render.raster.visibility.coverage import (
    compute_depth_key,
    compute_raster_window,
    draw_triangle,
    encode_depth_key,
)
from ti_render.raster.visibility.spheres import draw_sphere
from ti_render.raster.visibility.zbuffer import (
    NEAREST_DEPTH_CELL,
    CoveredRows,
    PeelZBuffer,
    SampleSink,
    SharedZBuffer,
    TileZBuffer,
    begin_depth_pass,
    begin_tie_pass,
    compute_depth_cell,
)

_CELL_RANGE_UPDATE_INTERVAL = 8  # primitives drawn between rescans of a tile's depths
_FULLY_PEELED = -1  # replaces a `queue_index` in a bin's list


@func
def _compute_nearest_cell(
    primitive: Ref[Row], first: IVec2, last: IVec2, target: Ref[RasterTarget]
) -> I32:
    """Return a bound on the cells that a primitive can write in the pixels `first` to `last`.

    Rounding is monotonic, so a triangle's depth at a corner of the window is an exact bound.
    """
    x, y = ti.cast(ti.select(primitive.depth_plane.xy > 0, last + 1, first), ti.f32)
    depth_key = ti.select(
        primitive.is_sphere,
        encode_depth_key(primitive.reversed_depth_range[1]),
        compute_depth_key(primitive, x, y),
    )
    return compute_depth_cell(depth_key, target.grid)


@func
def _is_occluded(
    primitive: Ref[Row],
    first: IVec2,
    last: IVec2,
    width: I32,
    tile: Ref[TileZBuffer],
    target: Ref[RasterTarget],
) -> Bool:
    """Whether the whole primitive would fail the depth test at every sample of its window.

    This early-z test takes a tenth of the time of drawing, and one sample usually disproves it.
    """
    max_tied_cell = _compute_nearest_cell(primitive, first, last, target) + 1
    x, y = first + last >> 1
    is_occluded = tile.samples[tile.get_address(tile, 0, x, y)].depth_cell > max_tied_cell
    if is_occluded:
        margins = allocate_local_array(ti.i32, tile.simd_width)  # negative once a sample may pass
        for sample_index in range(target.grid.samples_per_pixel):
            left = first[0]
            while left < first[0] + width:
                row = first[1]
                while row <= last[1]:
                    address = tile.get_address(tile, sample_index, left, row)
                    for k in range(tile.simd_width):
                        margin = tile.samples[address + k].depth_cell - (max_tied_cell + 1)
                        margins[k] = margins[k] | margin
                    row = assume_array_index(row + 1)
                left += tile.simd_width
            any_margin = 0
            for k in range(tile.simd_width):
                any_margin |= margins[k]
            if any_margin < 0:
                is_occluded = False
                break
    return is_occluded


@func
def draw_primitive(
    primitive: Ref[Row],
    first: IVec2,
    last: IVec2,
    width: I32,
    target: Ref[RasterTarget],
    sink: Ref[SampleSink],
    scene: Ref[DeviceScene],
) -> None:
    if ti.static(not scene.features.has_non_mesh_primitives) or not primitive.is_sphere:
        draw_triangle(primitive, first, last, width, target, sink)
    elif ti.static(scene.features.has_non_mesh_primitives):
        draw_sphere(primitive, first, last, width, target, sink, scene)


@func
def _find_next_candidate(
    item_index: I32, end: I32, tile: Ref[PeelZBuffer], target: Ref[RasterTarget]
) -> I32:
    """Skip a sorted list's peeled primitives. Return `end` if the rest are behind all samples."""
    state, items = tile.state, target.bin_lists
    state.draw_count = state.draw_count + 1
    if state.draw_count & _CELL_RANGE_UPDATE_INTERVAL - 1 == 0:
        min_cell = NEAREST_DEPTH_CELL
        for k in range(tile.count_samples()):
            min_cell = ti.min(min_cell, tile.samples[k].depth_cell)
        state.min_stored_cell = min_cell
    while item_index < end:
        if items[item_index].queue_index != _FULLY_PEELED:
            is_occluded = items[item_index].sort_key + 1 < state.min_stored_cell
            item_index = ti.select(is_occluded, end, item_index)
            break
        item_index += 1
    return item_index


@func
def sort_bin(bin_index: I32, tile: Ref[TileZBuffer], target: Ref[RasterTarget]) -> None:
    """Sort a bin's list front to back (Shell, 1959), so that early-z rejects most of it."""
    items, bin = target.bin_lists, target.bins[bin_index]
    first, count = bin.first_entry, bin.entry_count
    for item_index in range(first, first + count):
        items[item_index].sort_key = _compute_nearest_cell(
            target.primitives[items[item_index].queue_index],
            tile.corner,
            tile.corner + (tile.side - 1),
            target,
        )
    gap = count
    while gap > 1:
        gap = ti.max(gap * 2 // 5, 1)
        for item_index in range(first + gap, first + count):
            item, hole = items[item_index].snapshot(), item_index
            while hole - gap >= first:
                if items[hole - gap].sort_key >= item.sort_key:
                    break
                items[hole].copy_from(items[hole - gap])
                hole -= gap
            items[hole].copy_from(item)


@func
def _take_unpeeled_flag(tile: Ref[TileZBuffer]) -> Bool:
    """Return whether any fragment since the last call was behind its sample's peel bound."""
    any_unpeeled = 0
    for k in range(tile.side):
        any_unpeeled |= tile.summaries[k].has_unpeeled_fragments
        tile.summaries[k].has_unpeeled_fragments = 0
    return any_unpeeled != 0


@func
def _draw_list(
    bin: Ref[Row], target: Ref[RasterTarget], tile: Ref[TileZBuffer], scene: Ref[DeviceScene]
) -> None:
    owns_list = ti.static(tile.is_peeling and tile.side == BIN_SIZE)
    item_index, end = bin.first_entry, bin.first_entry + bin.entry_count
    while item_index < end:
        if ti.static(owns_list):
            item_index = _find_next_candidate(item_index, end, tile, target)  # type: ignore[arg-type]
            if item_index == end:
                break
        item = target.bin_lists[item_index]
        primitive = target.primitives[item.queue_index].snapshot()
        if ti.static(target.schedule.is_cpu):  # removes the XOR of `_compute_depth_term`
            primitive.primitive_key = ti.max(primitive.primitive_key, 0)
        first, last, width = compute_raster_window(
            primitive, tile.corner, tile.corner + (tile.side - 1), target, tile.simd_width
        )
        if first[1] <= last[1] and not _is_occluded(primitive, first, last, width, tile, target):
            draw_primitive(primitive, first, last, width, target, tile, scene)
            if ti.static(owns_list):
                if not _take_unpeeled_flag(tile):
                    item.queue_index = _FULLY_PEELED
        item_index += 1


@func
def draw_bin(
    bin_index: I32, target: Ref[RasterTarget], tile: Ref[TileZBuffer], scene: Ref[DeviceScene]
) -> None:
    """Draw a bin's primitives into a tile that lies within the bin.

    When peeling, `tile.initial_samples` must hold the opaque surfaces. A tile that is the whole bin
    then needs the list sorted by `sort_bin`, and removes each primitive that is fully peeled.
    """
    bin = target.bins[bin_index]
    needs_pass, has_initial_samples = bin.entry_count != 0, True
    if ti.static(not tile.is_peeling):
        has_initial_samples = bin.dirty_row_mask + prefetch.prefetch_bin(bin, target) != 0
        for k in range(ti.select(needs_pass & has_initial_samples, tile.count_samples(), 0)):
            tile.initial_samples[k].copy_from(tile.samples[k])
    begin_depth_pass(tile)
    tile.state.min_stored_cell, tile.state.draw_count = 0, 0
    while needs_pass:
        _draw_list(bin, target, tile, scene)
        needs_pass = False
        if not tile.state.is_tie_pass:
            needs_pass = begin_tie_pass(tile, has_initial_samples)


@func
def draw_entry_column(
    entry: Ref[Row],
    column: I32,
    target: Ref[RasterTarget],
    sink: Ref[SharedZBuffer | CoveredRows],
    scene: Ref[DeviceScene],
) -> IVec2:
    """Draw one column of an entry, if `sink` accepts its transparency. Return the top pixel."""
    top_pixel = binning.get_bin_origin(entry.bin - target.first_bin, target.grid) + ti.Vector(
        [column, 0]
    )
    if (
        entry.list_offset != binning.NO_OVERLAP
        and target.primitives[entry.queue_index].is_transparent == sink.accepts_transparent
    ):
        primitive = target.primitives[entry.queue_index].snapshot()
        first, last, width = compute_raster_window(
            primitive, top_pixel, top_pixel + ti.Vector([0, BIN_SIZE - 1]), target, sink.simd_width
        )
        draw_primitive(primitive, first, last, width, target, sink, scene)
    return top_pixel


@func
def bin_entry_column_by_pixel(
    entry: Ref[Row],
    column: I32,
    is_inserting: Ref[bool],
    target: Ref[RasterTarget],
    scene: Ref[DeviceScene],
) -> None:
    """Count a transparent primitive in each covered pixel's bin.

    If `is_inserting`, also list it.
    """
    covered_rows = CoveredRows(target)
    top_pixel = draw_entry_column(entry, column, target, covered_rows, scene)
    while covered_rows.row_mask:
        pixel = top_pixel + ti.Vector([0, pop_lowest_bit(covered_rows.row_mask)])
        bin_index = binning.get_transparent_bin_index(entry.bin - target.first_bin, pixel, target)
        list_offset = ti.atomic_add(target.bins[bin_index].entry_count, 1)
        if ti.static(is_inserting):
            binning.insert_into_bin(entry.queue_index, bin_index, list_offset, target)
