"""Sorts a tile's samples into groups, one per visible triangle.

A fragment is one triangle in one pixel, and represents all the samples that the triangle won there.
A run is a horizontal sequence of a triangle's fragments, and a group is a linked list of runs.
Groups are linked into buckets, with all the groups of a material in one bucket.
"""

from ti_render.backend.fastmath import find_lowest_bit, pop_lowest_bit
from ti_render.backend.hints import assume_below
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.records import (
    CompileTime,
    Lanes,
    Record,
    allocate_local_array,
)
from ti_render.backend.types import F32, I32, Bool, Ref, func, ti
from ti_render.device_scene.layout import CLUSTER_BITS, DeviceScene
from ti_render.raster.grid import MAX_SAMPLES_PER_PIXEL, SAMPLE_INDEX_BOUND
from ti_render.raster.target import NO_PRIMITIVE, decode_primitive_key
from ti_render.raster.visibility.zbuffer import TileZBuffer

END_OF_LIST = -1
RUN_LENGTH_BITS = 6
SAMPLE_ADDRESS_BOUND = 1 << 14  # above any sample address in a tile, for `assume_below`

_Run = Record(start_and_length=I32, next=I32)  # first sample address << RUN_LENGTH_BITS | length
_SampleGroup = Record(primitive_key=I32, material=I32, first_run=I32, next=I32)
_GroupCacheEntry = Record(primitive_key=I32, group_index=I32)
# `coverage` is a bit per sample index, with the bit count at `_COUNT_SHIFT`.
_FragmentCoverage = Record(primitive_key=I32, coverage=I32)
_COUNT_SHIFT = 16


class SampleGroups(CompileTime):
    """In a kernel: the sample groups of one tile. `bucket_heads` holds each bucket's first."""

    def __init__(self, schedule: Schedule) -> None:
        area = schedule.tile_size**2
        self.schedule = schedule
        self.runs = _Run.local_table(MAX_SAMPLES_PER_PIXEL * area)
        self.groups = _SampleGroup.local_table(MAX_SAMPLES_PER_PIXEL * area, is_largest=True)
        self.bucket_heads = allocate_local_array(ti.i32, schedule.material_bucket_count)
        self.cache = _GroupCacheEntry.lanes(schedule.triangle_cache_size)
        self.fragments = _FragmentCoverage.lanes(area + 1)  # index 0 is a sentinel


@func
def _merge_samples(
    groups: Ref[SampleGroups],
    pixels: Ref[Lanes],
    tile: Ref[TileZBuffer],
    sample_index: I32,
    samples_per_pixel: I32,
    sample_weight: F32,
) -> Bool:
    """Merge into each sample at `sample_index` the pixel's later samples of the same triangle.

    Its depth cell, no longer needed, is overwritten with the fragment's coverage. Returns whether
    any sample at `sample_index` still has a primitive.
    """
    first_address, any_covered = assume_below(sample_index, SAMPLE_INDEX_BOUND) * tile.area, 0
    for row_index in range(tile.side):
        for k in range(row_index * tile.side, row_index * tile.side + tile.row_lane_count):
            fragment = groups.fragments[k + 1]
            primitive_key = tile.samples[first_address + k].primitive_key
            fragment.primitive_key = primitive_key
            fragment.coverage = 1 << sample_index | 1 << _COUNT_SHIFT
            any_covered |= primitive_key
    if any_covered:
        for later_index in range(sample_index + 1, samples_per_pixel):
            for row_index in range(tile.side):
                for k in range(row_index * tile.side, row_index * tile.side + tile.row_lane_count):
                    other = tile.samples[
                        assume_below(later_index, SAMPLE_INDEX_BOUND) * tile.area + k
                    ]
                    fragment = groups.fragments[k + 1]
                    is_same_triangle = other.primitive_key == fragment.primitive_key
                    added = ti.select(is_same_triangle, 1 << later_index | 1 << _COUNT_SHIFT, 0)
                    fragment.coverage = fragment.coverage + added
                    other.primitive_key = ti.select(
                        is_same_triangle, NO_PRIMITIVE, other.primitive_key
                    )
        for row_index in range(tile.side):
            for k in range(row_index * tile.side, row_index * tile.side + tile.row_lane_count):
                fragment = groups.fragments[k + 1]
                tile.samples[first_address + k].depth_cell = fragment.coverage
                covered_fraction = (
                    ti.select(fragment.primitive_key, fragment.coverage >> _COUNT_SHIFT, 0)
                    * sample_weight
                )
                pixels[k].background_transmittance = (
                    pixels[k].background_transmittance - covered_fraction
                )
    return any_covered != 0


@func
def get_fragment_coverage(tile: Ref[TileZBuffer], sample: I32) -> tuple[I32, I32]:
    """Return the coverage mask and sample count of the fragment at tile address `sample`."""
    coverage = tile.samples[sample].depth_cell
    return coverage & ((1 << _COUNT_SHIFT) - 1), coverage >> _COUNT_SHIFT


@func
def _get_or_create_group(
    groups: Ref[SampleGroups], primitive_key: I32, group_count: Ref[I32], scene: Ref[DeviceScene]
) -> I32:
    """Return a triangle's group index. One that was evicted from `cache` gets a second group."""
    cached = groups.cache[primitive_key & (groups.schedule.triangle_cache_size - 1)]
    if cached.primitive_key != primitive_key:
        primitive_id, _ = decode_primitive_key(primitive_key)
        material = scene.instances[scene.clusters[primitive_id >> CLUSTER_BITS].instance].material
        group = groups.groups[group_count]
        bucket = material & (groups.schedule.material_bucket_count - 1)
        group.primitive_key, group.material, group.first_run = primitive_key, material, END_OF_LIST
        group.next, groups.bucket_heads[bucket] = groups.bucket_heads[bucket], group_count
        cached.primitive_key, cached.group_index = primitive_key, group_count
        group_count += 1
    return cached.group_index


@func
def build_sample_groups(
    groups: Ref[SampleGroups],
    pixels: Ref[Lanes],
    tile: Ref[TileZBuffer],
    scene: Ref[DeviceScene],
    samples_per_pixel: I32,
    sample_weight: F32,
) -> None:
    """Group the tile's samples, destroying them. Each covers `sample_weight` of its pixel."""
    for bucket in range(groups.schedule.material_bucket_count):
        groups.bucket_heads[bucket] = END_OF_LIST
    for cache_index in range(groups.schedule.triangle_cache_size):
        groups.cache[cache_index].primitive_key = NO_PRIMITIVE
    groups.fragments[0].primitive_key = NO_PRIMITIVE
    run_count, group_count = 0, 0
    for sample_index in range(samples_per_pixel):
        if _merge_samples(groups, pixels, tile, sample_index, samples_per_pixel, sample_weight):
            for row_index in range(tile.side):
                first = row_index * tile.side
                change_mask, start_mask = 0, 0  # a bit for each pixel
                for k in range(tile.row_lane_count):
                    primitive_key = groups.fragments[first + k + 1].primitive_key
                    is_change = (primitive_key != groups.fragments[first + k].primitive_key) | (
                        k == 0
                    )
                    bit = ti.select(is_change, 1 << k, 0)
                    change_mask |= bit
                    start_mask |= ti.select(primitive_key, bit, 0)
                while start_mask:
                    x = pop_lowest_bit(start_mask)
                    length = ti.min(find_lowest_bit(change_mask & -2 << x), tile.side) - x
                    primitive_key = groups.fragments[first + x + 1].primitive_key
                    group = groups.groups[
                        _get_or_create_group(groups, primitive_key, group_count, scene)
                    ]
                    run = groups.runs[run_count]
                    run.start_and_length = (
                        sample_index * tile.area + first + x
                    ) << RUN_LENGTH_BITS | length
                    run.next, group.first_run = group.first_run, run_count
                    run_count += 1
