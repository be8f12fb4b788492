"""Coverage and depth of a triangle at each sample, by edge functions (Pineda, 1988).

Coverage is exact integer arithmetic with the top-left fill rule, so triangles that share an edge
leave no crack and never both cover a sample.
"""

from typing import Any

from ti_render.backend.fastmath import clamp
from ti_render.backend.hints import assume_below
from ti_render.backend.schedule import round_up_to_simd
from ti_render.backend.taichi_internal.records import Record, Row
from ti_render.backend.types import F32, I32, U32, IVec2, IVec3, Ref, func, ti
from ti_render.raster.grid import SAMPLE_INDEX_BOUND, SUBPIXEL_BITS, SUBPIXELS
from ti_render.raster.target import RasterTarget
from ti_render.raster.visibility.zbuffer import SampleSink, write_sample

EMPTY_REVERSED_DEPTH = -1e37  # of a sample that no primitive covers
_MAX_EDGE_VALUE = 1 << 30  # an edge value clamped to this keeps its sign across a bin
# A column of a window, at its current row. `y` is that of its sample, in pixels.
_Column = Record(edge_values=IVec3, depth_term=F32, y=F32)


@func
def compute_edge_steps(primitive: Ref[Row]) -> tuple[IVec3, IVec3]:
    """Return the change in the three edge functions per pixel in x, and per pixel in y."""
    x, y = primitive.x, primitive.y
    return y - y.yzx, x.yzx - x


@func
def evaluate_edge_functions(
    primitive: Ref[Row], step_x: IVec3, step_y: IVec3, sample: IVec2, integer_type: Ref[Any]
) -> tuple[IVec3, IVec3]:
    """Return the edge values at `sample` (in sub-pixels), and their sub-pixel remainders.

    The sample is covered if no value is negative. Values are divided by `SUBPIXELS`, which keeps
    whole-pixel steps exact. `integer_type` may be i32 if the primitive and the sample are within a
    few pixels of each other.
    """
    is_top_left = (step_x > 0) | ((step_x == 0) & (step_y > 0))
    value = ti.cast(step_x, integer_type) * (sample[0] - primitive.x)
    value += ti.cast(step_y, integer_type) * (sample[1] - primitive.y)
    value -= ti.select(is_top_left, 0, 1)
    quotient = ti.min(ti.max(value >> SUBPIXEL_BITS, -_MAX_EDGE_VALUE), _MAX_EDGE_VALUE)
    return ti.cast(quotient, ti.i32), ti.cast(value, ti.i32) & (SUBPIXELS - 1)


@func
def _compute_sample_edge_offsets(
    remainder: IVec3, step_x: IVec3, step_y: IVec3, offset: IVec2
) -> IVec3:
    """Return what a sample `offset` adds to edge values. It is in sixteenths, so i32 is exact."""
    x, y = offset >> (SUBPIXEL_BITS - 4)
    return ((remainder >> (SUBPIXEL_BITS - 4)) + step_x * x + step_y * y) >> 4


@func
def compute_pixel_bounds(
    primitive: Ref[Row], min_offset: IVec2, max_offset: IVec2
) -> tuple[IVec2, IVec2]:
    """Return the first and last pixels with a sample, in the offset range, in the bounding box."""
    x, y = primitive.x, primitive.y
    low, high = ti.Vector([ti.min(*x), ti.min(*y)]), ti.Vector([ti.max(*x), ti.max(*y)])
    first = (low - max_offset + (SUBPIXELS - 1)) >> SUBPIXEL_BITS
    return first, (high - min_offset) >> SUBPIXEL_BITS


@func
def _compute_depth_term(primitive: Ref[Row], axis: Ref[int], coordinate: F32) -> F32:
    """Return one coordinate's term of the depth plane, rounded to float32.

    A GPU compiler may fuse the product into a multiply-add in one kernel and not in another, which
    would make coplanar decals z-fight. The XOR prevents fusion: the compiler cannot prove that
    `primitive_key` is never negative.
    """
    bits = ti.bit_cast(primitive.depth_plane[axis] * coordinate, ti.i32)
    return ti.bit_cast(bits ^ primitive.primitive_key >> 31, ti.f32)


@func
def compute_depth_key(primitive: Ref[Row], x: F32, y: F32) -> U32:
    """Return the depth key at (x, y), in pixels."""
    return _compute_row_depth_key(primitive, _compute_depth_term(primitive, 0, x), y)


@func
def _compute_row_depth_key(primitive: Ref[Row], depth_term: F32, y: F32) -> U32:
    plane, depth_range = primitive.depth_plane, primitive.reversed_depth_range
    # After snapping, a sliver can cover samples far from its true plane, hence the clamp.
    return encode_depth_key(
        clamp(
            depth_term + (_compute_depth_term(primitive, 1, y) + plane[2]),
            depth_range[0],
            depth_range[1],
        )
    )


@func
def encode_depth_key(reversed_depth: F32) -> U32:
    """Map a reversed depth to an unsigned integer, above 0, that sorts in the same order."""
    bits = ti.bit_cast(reversed_depth, ti.i32)
    return ti.u32(bits ^ ((bits >> 31) | -(2**31)))


@func
def decode_depth_key(depth_key: U32) -> F32:
    """Invert `encode_depth_key`. Key 0, an empty sample, gives `EMPTY_REVERSED_DEPTH`."""
    bits = ti.i32(depth_key)
    return ti.select(
        depth_key == 0, EMPTY_REVERSED_DEPTH, ti.bit_cast(bits ^ ((~bits >> 31) | -(2**31)), ti.f32)
    )


@func
def compute_raster_window(
    primitive: Ref[Row], low: IVec2, high: IVec2, target: Ref[RasterTarget], simd_width: Ref[int]
) -> tuple[IVec2, IVec2, I32]:
    """Clip the bounding box to [`low`, `high`], and return its first pixel, last pixel and width.

    The width is rounded up to SIMD vectors. If the window is empty, its last row precedes its
    first.
    """
    first, last = compute_pixel_bounds(primitive, target.grid.min_offset, target.grid.max_offset)
    first, last = ti.max(first, low), ti.min(last, high)
    width = last[0] - first[0] + 1
    last[1] = ti.select(width > 0, last[1], first[1] - 1)
    if ti.static(simd_width > 1):
        width = round_up_to_simd(width, target.schedule)
    first[0] = ti.min(first[0], high[0] + 1 - width)
    return first, last, width


@func
def draw_triangle(
    primitive: Ref[Row],
    first: IVec2,
    last: IVec2,
    width: I32,
    target: Ref[RasterTarget],
    sink: Ref[SampleSink],
) -> None:
    """Test and write each sample of a window from `compute_raster_window`, within one bin.

    It is walked down one SIMD vector of columns at a time, whose terms then stay in registers.
    """
    step_x, step_y = compute_edge_steps(primitive)
    first_edge_values, remainder = evaluate_edge_functions(
        primitive, step_x, step_y, first * SUBPIXELS, ti.i64
    )
    columns = _Column.lanes(sink.simd_width)
    sample_index = 0
    while sample_index < target.grid.samples_per_pixel:
        offset = target.offsets[sample_index].xy
        top_edge_values = first_edge_values + _compute_sample_edge_offsets(
            remainder, step_x, step_y, offset
        )
        x, offset_pixels = first[0], offset * (1 / SUBPIXELS)
        while x < first[0] + width:
            for k in range(sink.simd_width):
                lane = k
                if ti.static(sink.simd_width > 1):
                    # Given constants, LLVM would simplify each lane differently, and not vectorise.
                    lane = sink.lane_indices[k]  # type: ignore[attr-defined]
                columns[k].edge_values = top_edge_values + step_x * lane
                columns[k].depth_term = _compute_depth_term(
                    primitive, 0, x + lane + offset_pixels[0]
                )
                columns[k].y = first[1] + offset_pixels[1]
            for y in range(first[1], last[1] + 1):
                address = sink.get_address(sink, sample_index, x, y)
                for k in range(sink.simd_width):
                    column = columns[k]
                    values = column.edge_values
                    is_covered = values[0] | values[1] | values[2] >= 0
                    depth_key = _compute_row_depth_key(primitive, column.depth_term, column.y)
                    write_sample(sink, address, k, is_covered, depth_key, primitive.primitive_key)
                    column.edge_values, column.y = values + step_y, column.y + 1
            x += sink.simd_width
            top_edge_values += step_x * sink.simd_width
        sample_index = assume_below(sample_index + 1, SAMPLE_INDEX_BOUND)
