"""Draws a batch's small triangles directly into the shared z-buffer.

SIMD lanes are triangles here, not pixels: each gets a coverage mask over a window of 4x4 pixels.
Only set bits cost scalar work, so sub-pixel triangles that cover no sample are cheap.
"""

from ti_render.backend.fastmath import pop_lowest_bit
from ti_render.backend.hints import assume_below
from ti_render.backend.taichi_internal.records import LocalArray, Record
from ti_render.backend.types import I32, IVec2, IVec3, Ref, func, ti
from ti_render.raster.grid import SUBPIXELS
from ti_render.raster.target import RasterTarget
from ti_render.raster.visibility.coverage import (
    compute_depth_key,
    compute_edge_steps,
    compute_pixel_bounds,
    evaluate_edge_functions,
)
from ti_render.raster.visibility.triangle_batch import TriangleBatch
from ti_render.raster.visibility.zbuffer import SharedZBuffer

SMALL_WINDOW_BITS = 2
SMALL_WINDOW_SIZE = 1 << SMALL_WINDOW_BITS

_Window = Record(first=IVec2, edge_values=IVec3, coverage_mask=I32)


@func
def draw_small_triangles(
    batch: Ref[TriangleBatch],
    is_small: Ref[LocalArray],
    target: Ref[RasterTarget],
    sink: Ref[SharedZBuffer],
) -> None:
    """Draw the lanes flagged in `is_small`, which span at most `SMALL_WINDOW_SIZE` pixels."""
    grid, primitives = target.grid, batch.primitives
    windows = _Window.lanes(batch.size)
    for sample_index in range(grid.samples_per_pixel):
        offset = target.offsets[sample_index].xy
        row_count = 0
        for k in range(batch.lane_count):
            primitive = primitives[k]
            first, last = compute_pixel_bounds(primitive, offset, offset)
            step_x, step_y = compute_edge_steps(primitive)
            edge_values, _ = evaluate_edge_functions(
                primitive, step_x, step_y, first * SUBPIXELS + offset, ti.i32
            )
            windows[k].first = first
            windows[k].edge_values = edge_values
            windows[k].coverage_mask = 0
            row_count = ti.max(row_count, ti.select(is_small[k], last[1] - first[1] + 1, 0))
        for row in range(row_count):
            for k in range(batch.lane_count):
                step_x, step_y = compute_edge_steps(primitives[k])
                row_values, row_mask = windows[k].edge_values, 0
                windows[k].edge_values = row_values + step_y
                for column in ti.static(range(SMALL_WINDOW_SIZE)):
                    row_mask |= ti.select(
                        row_values[0] | row_values[1] | row_values[2] >= 0, 1 << column, 0
                    )
                    row_values += step_x
                row_mask = ti.select(is_small[k], row_mask, 0) << (row << SMALL_WINDOW_BITS)
                windows[k].coverage_mask = windows[k].coverage_mask | row_mask
        active_lanes = ti.cast(0, target.schedule.lane_mask_type)
        for k in range(batch.lane_count):
            active_lanes |= (
                ti.cast(ti.select(windows[k].coverage_mask, 1, 0), target.schedule.lane_mask_type)
                << k
            )
        offset_pixels = offset * (1 / SUBPIXELS)
        while active_lanes:
            lane = assume_below(pop_lowest_bit(active_lanes), 64)
            primitive, coverage_mask = primitives[lane], windows[lane].coverage_mask
            while coverage_mask:
                bit = pop_lowest_bit(coverage_mask)
                x, y = windows[lane].first + ti.Vector(
                    [bit & (SMALL_WINDOW_SIZE - 1), bit >> SMALL_WINDOW_BITS]
                )
                if (x >= 0) & (x < grid.size[0]) & (y >= grid.top) & (y < grid.bottom):
                    depth_key = compute_depth_key(
                        primitive, x + offset_pixels[0], y + offset_pixels[1]
                    )
                    sink.test_and_write(
                        sink,
                        sink.get_address(sink, sample_index, x, y),
                        True,
                        depth_key,
                        primitive.primitive_key,
                    )
