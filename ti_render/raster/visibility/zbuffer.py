"""The z-buffer, which finds each sample's nearest primitive whatever the draw order.

Depths are quantised to cells, and adjacent cells are tied, since rounding can separate coplanar
triangles by a cell boundary. The winner is the greatest primitive key in the nearest occupied cell
and in the cell behind it. Unlike a tolerance between pairs, this does not depend on order.

With 64-bit atomics a (cell, key) pair is one word, and a sample has a word in each half of the
buffer. A GPU chooses the half by the cell's parity. A CPU writes the second half only for a
fragment that loses by one cell and may still win the tie, so most of that half is never touched.

Otherwise all triangles are drawn twice with 32-bit atomics: first the cells, then the keys of the
fragments that are tied with the nearest. A tile also takes two passes, but needs the second only if
the first met a tie.
"""

from typing import Any

from ti_render.backend.fastmath import pop_lowest_bit
from ti_render.backend.hints import assume_array_index, assume_below
from ti_render.backend.schedule import round_up_to_simd
from ti_render.backend.taichi_internal.records import (
    CompileTime,
    Record,
    Row,
    allocate_local_array,
    materialize,
)
from ti_render.backend.types import I32, U32, Bool, Ref, func, ti
from ti_render.raster.grid import BIN_BITS, BIN_SIZE, MAX_SAMPLES_PER_PIXEL, SAMPLE_INDEX_BOUND
from ti_render.raster.target import RasterTarget

DepthSample = Record(depth_cell=I32, primitive_key=I32)
"""The nearest occupied cell, and the winning key. Both are 0 in an empty sample."""

NEAREST_DEPTH_CELL = 2**31 - 16  # nearer than any depth, with a margin for subtraction
_UNCOVERED_DEPTH_CELL = -2  # not even tied with an empty sample

# What one lane of a coverage loop has met. Unlike a reduction, this needs no shuffles.
_LaneSummary = Record(
    min_tie_distance=U32,  # of a fragment's cell minus the stored one, plus 1
    has_unpeeled_fragments=I32,
)
_TileState = Record(
    is_tie_pass=I32,
    min_stored_cell=I32,  # when peeling: a lower bound over the tile
    draw_count=I32,
)


@func
def compute_depth_cell(depth_key: U32, grid: Ref[Row]) -> I32:
    """Quantise a depth key. Any finite depth gives a cell above 1."""
    return ti.i32(depth_key >> ti.u32(grid.depth_cell_bits))


class SampleSink(CompileTime):
    """In a kernel: what a coverage loop writes its samples to.

    Attributes:
        simd_width: The number of adjacent samples that may be written as one vector.
        stride: The address step from a pixel to the next in its row.
        get_address: The func `(sink, sample_index, x, y)`.
        test_and_write: The func `(sink, address, is_covered, depth_key, primitive_key)`.
        is_tile: If true, `test_and_write` also takes the index of the SIMD lane.
    """

    is_tile = False
    simd_width: int
    stride: Any
    get_address: Any
    test_and_write: Any


@func
def write_sample(
    sink: Ref[SampleSink],
    address: I32,
    lane: I32,
    is_covered: Bool,
    depth_key: U32,
    primitive_key: I32,
) -> None:
    """Test and write the sample `lane` pixels to the right of `address`."""
    if ti.static(sink.is_tile):
        sink.test_and_write(sink, address + lane, is_covered, depth_key, primitive_key, lane)
    else:
        sink.test_and_write(
            sink, address + lane * sink.stride, is_covered, depth_key, primitive_key
        )


@func
def get_zbuffer_index(target: Ref[RasterTarget], x: I32, row: I32, sample_index: I32) -> I32:
    """Return a sample's index in the shared z-buffer.

    On a CPU a pixel's samples are adjacent, so that a small triangle touches few cache lines. On a
    GPU each sample index has its own image, so that neighbouring threads' atomics coalesce.
    """
    grid, pixel_index = target.grid, row * target.grid.pitch + x
    if ti.static(target.schedule.is_cpu):
        return target.first_sample + pixel_index * grid.samples_per_pixel + sample_index
    return target.first_sample + sample_index * grid.bin_count * BIN_SIZE**2 + pixel_index


@func
def _mark_dirty_row(target: Ref[RasterTarget], first_bin: I32, x: I32, row: I32) -> None:
    bin = target.bins[first_bin + (row >> BIN_BITS) * target.grid.bin_columns + (x >> BIN_BITS)]
    bit = 1 << (row & (BIN_SIZE - 1))
    if bin.dirty_row_mask & bit == 0:
        ti.atomic_or(bin.dirty_row_mask, bit)


@func
def _get_shared_address(zbuffer: Ref["SharedZBuffer"], sample_index: I32, x: I32, y: I32) -> I32:
    """Return a sample's z-buffer index, and on a CPU mark its row of its bin as dirty."""
    row = y - zbuffer.target.grid.top
    if ti.static(zbuffer.target.schedule.is_cpu):
        _mark_dirty_row(zbuffer.target, 0, x, row)
    return get_zbuffer_index(zbuffer.target, x, row, sample_index)


@func
def _write_with_tie_spill(target: Ref[RasterTarget], address: I32, word: Ref) -> None:
    """On a CPU, keep the greater word in the first half, and a loser that is tied in the second.

    Of two fragments in adjacent cells, the later one always meets the other's cell here.
    """
    words = ti.static(target.zbuffer)
    grid = target.grid
    stored = words[address]  # reading first avoids the atomic for an occluded sample
    if word > stored:
        stored = ti.atomic_max(words[address], word)
    winner, loser = ti.max(word, stored), ti.min(word, stored)
    if (winner - loser) >> 32 == 0 and winner >> 32 != loser >> 32:  # a cell behind, a greater key
        ti.atomic_max(words[target.second_half + address], loser)
        pixel = ti.u32(address - target.first_sample) // ti.u32(grid.samples_per_pixel)
        row = ti.i32(pixel // ti.u32(grid.pitch))
        x = ti.i32(pixel) - row * grid.pitch
        _mark_dirty_row(target, grid.bin_count * grid.view_count, x, row)


@func
def _test_and_write_atomic(
    zbuffer: Ref["SharedZBuffer"],
    address: I32,
    is_covered: Bool,
    depth_key: U32,
    primitive_key: I32,
) -> None:
    target = zbuffer.target
    words = ti.static(target.zbuffer)
    if is_covered:
        cell = compute_depth_cell(depth_key, target.grid)
        if ti.static(target.schedule.has_64_bit_atomics):
            word = ti.u64(ti.u32(cell)) << 32 | ti.u64(ti.u32(primitive_key))
            if ti.static(target.schedule.is_cpu):
                _write_with_tie_spill(target, address, word)
            else:  # a GPU thread would wait for a read, but does not wait for the atomic
                ti.atomic_max(words[address + (cell & 1) * target.second_half], word)
        elif zbuffer.phase == 0:
            if ti.u32(cell) > words[2 * address + 1]:
                ti.atomic_max(words[2 * address + 1], ti.u32(cell))
        elif ti.u32(cell + 1) >= words[2 * address + 1]:
            ti.atomic_max(words[2 * address], ti.u32(primitive_key))


class SharedZBuffer(SampleSink):
    """In a kernel: the full z-buffer, which any task may write with atomics."""

    simd_width, accepts_transparent = 1, 0
    get_address = staticmethod(_get_shared_address)
    test_and_write = staticmethod(_test_and_write_atomic)

    def __init__(self, target: RasterTarget, phase: Any) -> None:
        self.target, self.phase = target, phase
        self.stride = target.grid.samples_per_pixel if target.schedule.is_cpu else 1


@func
def _get_row_bit(sink: Ref["CoveredRows"], sample_index: I32, x: I32, y: I32) -> I32:
    return 1 << (y - sink.top & BIN_SIZE - 1)


@func
def _mark_row(
    sink: Ref["CoveredRows"], bit: I32, is_covered: Bool, depth_key: U32, primitive_key: I32
) -> None:
    sink.row_mask |= ti.select(is_covered, bit, 0)


class CoveredRows(SampleSink):
    """In a kernel: for one column of a bin, a bit for each row that has a covered sample."""

    simd_width, accepts_transparent, stride = 1, 1, 0
    get_address, test_and_write = staticmethod(_get_row_bit), staticmethod(_mark_row)

    def __init__(self, target: RasterTarget) -> None:
        self.top, self.row_mask = target.grid.top, allocate_local_array(ti.i32, 1)[0]


@func
def _get_tile_address(zbuffer: Ref["TileZBuffer"], sample_index: I32, x: I32, y: I32) -> I32:
    side = ti.static(zbuffer.side)  # the masks also prove to LLVM that a row cannot overflow
    return (
        assume_below(sample_index, SAMPLE_INDEX_BOUND) * side
        + ((y - zbuffer.corner[1]) & (side - 1))
    ) * side + (x & (side - 1))


@func
def _write_cell(
    zbuffer: Ref["TileZBuffer"], address: I32, depth_cell: I32, primitive_key: I32, lane: I32
) -> None:
    """Keep the nearest cell or, in the tie pass, the greatest key that is tied with it."""
    sample, summary = zbuffer.samples[address], zbuffer.summaries[lane]
    stored_cell, stored_key = sample.depth_cell, sample.primitive_key
    tie_distance = depth_cell - stored_cell + 1
    # No branch on the pass: LLVM may turn one into masked stores, which are many times slower.
    is_tie_pass = zbuffer.state.is_tie_pass  # 0 or 1
    passes = tie_distance > 1 - 2 * is_tie_pass
    sample.primitive_key = ti.select(
        passes, ti.max(primitive_key, stored_key & -is_tie_pass), stored_key
    )
    sample.depth_cell = ti.max(depth_cell, stored_cell)
    summary.min_tie_distance = ti.min(summary.min_tie_distance, ti.u32(tie_distance))


@func
def _test_and_write_tile(
    zbuffer: Ref["TileZBuffer"],
    address: I32,
    is_covered: Bool,
    depth_key: U32,
    primitive_key: I32,
    lane: I32,
) -> None:
    depth_cell = compute_depth_cell(depth_key, zbuffer.grid)
    depth_cell = ti.select(is_covered, depth_cell, _UNCOVERED_DEPTH_CELL)
    _write_cell(zbuffer, address, depth_cell, primitive_key, lane)


class TileZBuffer(SampleSink):
    """In a kernel: one task's tile of the z-buffer, which stays in cache and needs no atomics.

    Attributes:
        initial_samples: What `samples` held before a bin was drawn, for the tie pass.
    """

    get_address = staticmethod(_get_tile_address)
    test_and_write: Any = staticmethod(_test_and_write_tile)
    stride, is_tile, is_peeling = 1, True, False

    def __init__(self, target: RasterTarget, corner: Any) -> None:
        self.simd_width, self.side = target.schedule.simd_width, target.schedule.tile_size
        self.area = self.side**2
        self.corner, self.grid = corner, target.grid
        # The trip count of a lane loop along one row.
        self.row_lane_count = materialize(
            round_up_to_simd(target.hide_constant(self.side), target.schedule)
        )
        # Padded, because a SIMD vector may start at any sample.
        self.capacity = MAX_SAMPLES_PER_PIXEL * self.area + self.simd_width - 1
        self.samples = DepthSample.lanes(self.capacity, is_indexed=True)
        self.initial_samples = DepthSample.lanes(self.capacity, is_indexed=True)
        self.summaries, self.state = _LaneSummary.lanes(self.side), _TileState.one()
        self.lane_indices = allocate_local_array(ti.i32, self.side, is_indexed=True)

    def count_samples(self) -> I32:
        return assume_below(self.grid.samples_per_pixel, SAMPLE_INDEX_BOUND) * self.area


@func
def begin_depth_pass(tile: Ref[TileZBuffer]) -> None:
    tile.state.is_tie_pass = 0
    for k in range(tile.row_lane_count):
        tile.summaries[k].min_tie_distance, tile.lane_indices[k] = ~ti.u32(0), k


@func
def begin_tie_pass(tile: Ref[TileZBuffer], has_initial_samples: Bool) -> Bool:
    """After the depth pass, return whether it met a tie. If so, the bin must be drawn again."""
    min_tie_distance = ~ti.u32(0)
    for k in range(tile.row_lane_count):
        min_tie_distance = ti.min(min_tie_distance, tile.summaries[k].min_tie_distance)
    has_ties = min_tie_distance <= 2
    tile.state.is_tie_pass = ti.select(has_ties, 1, 0)
    for k in range(ti.select(has_ties & has_initial_samples, tile.count_samples(), 0)):
        sample, initial = tile.samples[k], tile.initial_samples[k]
        is_tied = initial.depth_cell + 1 >= sample.depth_cell
        tied_key = ti.select(is_tied, initial.primitive_key, 0)
        sample.primitive_key = ti.max(sample.primitive_key, tied_key)
    return has_ties


@func
def snap_to_bound(depth_cell: I32, bound: Ref[Row]) -> I32:
    """Move a cell that is tied with a peel bound into the bound's own, where keys set the order."""
    return ti.select(depth_cell + 1 == bound.depth_cell, bound.depth_cell, depth_cell)


@func
def _test_and_write_peeled(
    zbuffer: Ref["PeelZBuffer"],
    address: I32,
    is_covered: Bool,
    depth_key: U32,
    primitive_key: I32,
    lane: I32,
) -> None:
    bound, summary = zbuffer.peel_bounds[address], zbuffer.summaries[lane]
    depth_cell = snap_to_bound(compute_depth_cell(depth_key, zbuffer.grid), bound)
    is_unpeeled = is_covered & (
        depth_cell < bound.depth_cell + ti.select(primitive_key < bound.primitive_key, 1, 0)
    )
    summary.has_unpeeled_fragments = summary.has_unpeeled_fragments | ti.select(is_unpeeled, -1, 0)
    depth_cell = ti.select(is_unpeeled, depth_cell, _UNCOVERED_DEPTH_CELL)
    _write_cell(zbuffer, address, depth_cell, primitive_key, lane)


class PeelZBuffer(TileZBuffer):
    """In a kernel: a tile that accepts only fragments behind each sample's peel bound."""

    test_and_write, is_peeling = staticmethod(_test_and_write_peeled), True

    def __init__(self, tile: TileZBuffer) -> None:
        vars(self).update(vars(tile))
        self.peel_bounds = DepthSample.lanes(MAX_SAMPLES_PER_PIXEL * tile.area)


@func
def _take_word(target: Ref[RasterTarget], index: I32) -> tuple[I32, I32]:
    """Return the cell and the key at `index` of the shared z-buffer, and clear them."""
    words = ti.static(target.zbuffer)
    depth_cell, primitive_key = 0, 0
    if ti.static(target.schedule.has_64_bit_atomics):
        word = words[index]
        depth_cell, primitive_key = ti.i32(word >> 32), ti.i32(word)
        if ti.static(target.schedule.is_cpu) or word != 0:
            words[index] = ti.u64(0)
    else:
        word_index = 2 * index
        depth_cell, primitive_key = ti.i32(words[word_index + 1]), ti.i32(words[word_index])
        words[word_index], words[word_index + 1] = ti.u32(0), ti.u32(0)
    return depth_cell, primitive_key


@func
def load_and_clear_pixel(tile: Ref[TileZBuffer], target: Ref[RasterTarget]) -> Bool:
    """On a GPU, load a one-pixel tile. Return whether any of its samples is covered."""
    x, row, any_key = tile.corner[0], tile.corner[1] - target.grid.top, 0
    for sample_index in range(target.grid.samples_per_pixel):
        sample = tile.samples[sample_index]
        index = get_zbuffer_index(target, x, row, sample_index)
        depth_cell, primitive_key = _take_word(target, index)
        if ti.static(target.schedule.has_64_bit_atomics):
            odd_cell, odd_key = _take_word(target, target.second_half + index)
            primitive_key = ti.max(
                ti.select(depth_cell + 1 >= odd_cell, primitive_key, 0),
                ti.select(odd_cell + 1 >= depth_cell, odd_key, 0),
            )
            depth_cell = ti.max(depth_cell, odd_cell)
        sample.depth_cell, sample.primitive_key = depth_cell, primitive_key
        any_key |= primitive_key
    return any_key != 0


@func
def _load_and_clear_rows(
    tile: Ref[TileZBuffer], target: Ref[RasterTarget], bin_index: I32, is_second_half: Ref[bool]
) -> None:
    """Move the tile's dirty rows out of one half of the shared z-buffer."""
    grid = target.grid
    top = tile.corner[1] - grid.top
    tile_row_mask = ti.static(-1 if tile.side == BIN_SIZE else (1 << tile.side) - 1)
    bin = target.bins[bin_index + is_second_half * grid.bin_count * grid.view_count]
    row_mask = bin.dirty_row_mask >> (top & BIN_SIZE - 1) & tile_row_mask
    while row_mask:
        row = top + pop_lowest_bit(row_mask)
        for sample_index in range(grid.samples_per_pixel):
            shared_address = get_zbuffer_index(target, tile.corner[0], row, sample_index)
            shared_address += is_second_half * target.second_half
            tile_address = tile.get_address(tile, sample_index, 0, row + grid.top)
            k = 0
            while k < target.hide_constant(tile.side):
                index = assume_array_index(shared_address + k * grid.samples_per_pixel)
                sample = tile.samples[tile_address + k]
                depth_cell, primitive_key = _take_word(target, index)
                if ti.static(not is_second_half):
                    sample.depth_cell, sample.primitive_key = depth_cell, primitive_key
                elif depth_cell + 1 == sample.depth_cell:
                    sample.primitive_key = ti.max(sample.primitive_key, primitive_key)
                k = assume_below(k + 1, 64)


@func
def load_and_clear_tile(tile: Ref[TileZBuffer], target: Ref[RasterTarget], bin_index: I32) -> None:
    """On a CPU, load the dirty rows of `tile`, and clear its other rows."""
    for k in range(tile.count_samples()):
        tile.samples[k].depth_cell, tile.samples[k].primitive_key = 0, 0
    _load_and_clear_rows(tile, target, bin_index, False)
    if ti.static(target.schedule.has_64_bit_atomics):
        _load_and_clear_rows(tile, target, bin_index, True)
