"""Moves paths between a task's queue and its shading batches, sorted by material."""

from collections.abc import Iterable

from ti_render.backend.hints import assume_below
from ti_render.backend.schedule import round_up_to_simd
from ti_render.backend.taichi_internal.records import Row, allocate_local_array
from ti_render.backend.types import I32, Bool, Ref, WordArray, func, ti
from ti_render.trace.integrators.path_state import (
    MAX_BUCKETS,
    QUEUE_INDEX_BOUND,
    WHITTED_PATH,
    ShadingKey,
    TaskPaths,
)
from ti_render.trace.integrators.surfaces import TracedBatch, copy_columns

# What shading reads of a path: at a miss, at any hit, and where the old ray may be needed.
_MISS_COLUMNS = ("direction", "throughput", "kind", "depth", "index", "pdf")
_HIT_COLUMNS = ("cone", "sees_background", "sample_index", "seed", "dimension")
_RAY_COLUMNS = ("origin", "near", "far", "media", "light_normal")


def _copy_path_columns(target: Row, source: Row, names: Iterable[str], paths: TaskPaths) -> None:
    copy_columns(target, source, [name for name in names if name in paths.path_columns])


@func
def sort_by_material(paths: Ref[TaskPaths], count: I32, key_words: Ref[WordArray]) -> I32:
    """Counting-sort the queue's `count` paths by bucket, into `paths.order`.

    Replaces `paths.keys` with materials. Returns the number of paths that need no shading, which
    come first.
    """
    keys = ShadingKey.table(key_words)
    if ti.static(not paths.schedule.is_cpu):
        key = keys[paths.keys[0]]
        paths.keys[0] = key.material
        return ti.i32(key.bucket == 0)
    bucket_count = paths.params.bucket_count
    ends = allocate_local_array(ti.i32, MAX_BUCKETS)
    buckets = allocate_local_array(ti.i32, paths.capacity)
    for bucket in range(bucket_count):
        ends[bucket] = 0
    for index in range(count):
        key = keys[paths.keys[index]].snapshot()
        paths.keys[index], buckets[index] = key.material, key.bucket
        ends[key.bucket] = ends[key.bucket] + 1
    total = 0
    for bucket in range(bucket_count):
        size = ends[bucket]
        ends[bucket] = total
        total += size
    for index in range(count):
        position = ends[buckets[index]]
        ends[buckets[index]], paths.order[position] = position + 1, index
    return ends[0]


@func
def dequeue_batch(batch: Ref[TracedBatch], paths: Ref[TaskPaths], cursor: I32, end: I32) -> I32:
    """Gather the sorted paths from `cursor` on that have one material. Returns their count."""
    if ti.static(not paths.schedule.is_cpu):
        return 1
    material, k = paths.keys[paths.order[cursor]], 0
    max_count = ti.min(end - cursor, batch.schedule.shading_batch_size)
    front = assume_below(paths.front, QUEUE_INDEX_BOUND)
    while k < max_count:
        index = assume_below(paths.order[cursor + k], QUEUE_INDEX_BOUND)
        if paths.keys[index] != material:
            break
        _copy_path_columns(batch.paths[k], paths.queue[front + index], _MISS_COLUMNS, paths)
        if material >= 0:
            _copy_path_columns(batch.paths[k], paths.queue[front + index], _HIT_COLUMNS, paths)
            copy_columns(batch.hits[k], paths.hits[index], paths.hit_columns)
        k = assume_below(k + 1, 64)
    return k


@func
def dequeue_rays(
    batch: Ref[TracedBatch], paths: Ref[TaskPaths], cursor: I32, point_count: I32
) -> None:
    """Complete `dequeue_batch` with the columns that emitters, spheres and transparency need."""
    if ti.static(paths.schedule.is_cpu):
        k, front = 0, assume_below(paths.front, QUEUE_INDEX_BOUND)
        while k < point_count:
            index = assume_below(paths.order[cursor + k], QUEUE_INDEX_BOUND)
            _copy_path_columns(batch.paths[k], paths.queue[front + index], _RAY_COLUMNS, paths)
            k = assume_below(k + 1, 64)


@func
def _has_active_path(batch: Ref[TracedBatch], paths: Ref[TaskPaths], point_count: I32) -> Bool:
    active_bits = 0
    for k in range(round_up_to_simd(point_count, batch.schedule)):
        bits = batch.paths[k].is_alive
        if ti.static(paths.kind != WHITTED_PATH):
            bits |= ti.bit_cast(batch.shadow_rays[k].shadow_far, ti.i32)
        active_bits |= ti.select(k < point_count, bits, 0)
    return active_bits != 0


@func
def enqueue_batch(
    batch: Ref[TracedBatch], paths: Ref[TaskPaths], point_count: I32, queued_count: Ref[I32]
) -> None:
    """Append the shaded paths to the next iteration's queue, unless none has a ray to trace.

    Terminated paths are copied too, which is cheaper than compaction. The next sort drops them.
    """
    if _has_active_path(batch, paths, point_count):
        if ti.static(paths.schedule.is_cpu):
            first = assume_below(queued_count, QUEUE_INDEX_BOUND)
            back = assume_below(paths.stride - paths.front + first, QUEUE_INDEX_BOUND)
            for k in range(round_up_to_simd(point_count, batch.schedule)):
                copy_columns(paths.queue[back + k], batch.paths[k], paths.path_columns)
                copy_columns(
                    paths.shadow_rays[first + k], batch.shadow_rays[k], paths.shadow_columns
                )
        queued_count += point_count
