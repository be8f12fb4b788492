"""The kernels that fill the z-buffer and the bins."""

from typing import NamedTuple

from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.types import I32, Mat4, Ref, func, ti
from ti_render.device_scene.geometry.clusters import count_clusters
from ti_render.device_scene.layout import (
    CLUSTER_SIZE,
    DeviceScene,
    FrameUniforms,
    SceneBuffers,
    encode_primitive_id,
)
from ti_render.raster.grid import BIN_BITS, BIN_SIZE, GridUniforms
from ti_render.raster.target import RasterBuffers, RasterTarget, count_queued_rows
from ti_render.raster.visibility import bin_raster, binning, setup, size_classes
from ti_render.raster.visibility.culling import CLUSTERS_PER_TASK, TriangleList, list_triangles
from ti_render.raster.visibility.size_classes import LARGE_THREAD_BITS, MEDIUM_THREAD_BITS
from ti_render.raster.visibility.triangle_batch import TriangleBatch
from ti_render.raster.visibility.zbuffer import SharedZBuffer


class TaskRange(NamedTuple):
    """The tasks of one launch. `phase` is 1 in a 32-bit z-buffer's second pass, else 0."""

    first: I32
    task_count: I32
    phase: I32


@func
def dispatch_batch(
    batch: Ref[TriangleBatch], scene: Ref[DeviceScene], target: Ref[RasterTarget], phase: I32
) -> None:
    """Draw the batch's small opaque primitives, and queue the others."""
    if ti.static(target.schedule.is_cpu):
        binning.dispatch_primitives(batch, target, SharedZBuffer(target, phase))
    else:
        size_classes.dispatch_primitive(batch.primitives[0], SharedZBuffer(target, phase), scene)


@func
def _draw_batch(
    batch: Ref[TriangleBatch],
    primitive_id: I32,
    clip_from_object: Mat4,
    scene: Ref[DeviceScene],
    target: Ref[RasterTarget],
    phase: I32,
) -> None:
    """Set up and dispatch the batch whose first triangle is `primitive_id`."""
    fan_index, fan_size = 0, ti.min(batch.count, 1)
    while fan_index < fan_size:
        fan_size = setup.build_screen_primitives(
            batch, scene, target.grid, primitive_id, fan_index, clip_from_object
        )
        dispatch_batch(batch, scene, target, phase)
        fan_index += 1


@func
def _draw_clusters(
    thread: I32,
    schedule: Ref[Schedule],
    buffers: Ref[SceneBuffers],
    raster: Ref[RasterBuffers],
    tasks: Ref[TaskRange],
) -> None:
    """On a CPU, cull several consecutive clusters, and draw their triangles in full batches."""
    threads_per_pass = _count_threads_per_pass(tasks)
    is_deferred_pass = thread >= threads_per_pass
    task = tasks.first + (thread - is_deferred_pass * threads_per_pass) * CLUSTERS_PER_TASK
    end = ti.min(task + CLUSTERS_PER_TASK, tasks.first + tasks.task_count)
    uniforms = FrameUniforms.table(buffers.uniforms)[0]
    clusters_per_view = uniforms.cluster_count
    end = ti.select(is_deferred_pass & (uniforms.has_cluster_tables == 0), task, end)
    while task < end:
        view_index = task // clusters_per_view
        scene, cluster = DeviceScene(buffers, view_index), task - view_index * clusters_per_view
        target, triangles = RasterTarget(schedule, raster, view_index), TriangleList()
        instance_index = scene.clusters[cluster].instance
        instance = scene.instances[instance_index]
        cluster -= instance.first_cluster
        remaining = count_clusters(scene.shapes[instance.shape].triangle_count) - cluster
        cluster_count = ti.max(ti.min(remaining, end - task), 1)
        count, clip_from_object = list_triangles(
            triangles, instance_index, cluster, cluster_count, is_deferred_pass, scene, target
        )
        start = 0
        while start < count:
            batch_size = ti.min(count - start, CLUSTER_SIZE)
            batch = TriangleBatch(target, batch_size, triangles.indices, start)
            primitive_id = encode_primitive_id(instance.first_cluster, triangles.indices[start])
            _draw_batch(batch, primitive_id, clip_from_object, scene, target, tasks.phase)
            start += CLUSTER_SIZE
        task += cluster_count


def _count_threads_per_pass(tasks: TaskRange) -> I32:
    return (tasks.task_count + (CLUSTERS_PER_TASK - 1)) >> (CLUSTERS_PER_TASK.bit_length() - 1)


@Kernel
def draw_triangles(
    schedule: Ref[Schedule], buffers: SceneBuffers, raster: RasterBuffers, tasks: TaskRange
) -> None:
    """Set up and dispatch triangles. A task is a cluster on a CPU, and a triangle on a GPU."""
    ti.loop_config(block_dim=schedule.get_block_size(1, has_atomics=True, limits_registers=True))
    for thread in range(
        2 * _count_threads_per_pass(tasks)
        if ti.static(schedule.is_cpu)
        else schedule.get_launch_size(schedule.get_thread_count(tasks.task_count))
    ):
        if ti.static(schedule.is_cpu):
            _draw_clusters(thread, schedule, buffers, raster, tasks)
        else:
            for step in range(schedule.count_steps(thread, tasks.task_count)):
                task = tasks.first + thread + step * schedule.grid_size
                cluster_count = FrameUniforms.table(buffers.uniforms)[0].cluster_count
                view_index = task // (cluster_count * CLUSTER_SIZE)
                scene = DeviceScene(buffers, view_index)
                target = RasterTarget(schedule, raster, view_index)
                primitive_id, count, clip_from_object = setup.locate_batch(
                    scene, task - view_index * cluster_count * CLUSTER_SIZE, schedule
                )
                batch = TriangleBatch(target, count)
                _draw_batch(batch, primitive_id, clip_from_object, scene, target, tasks.phase)


@Kernel
def sort_queue_into_bins(schedule: Ref[Schedule], raster: RasterBuffers) -> None:
    """On a CPU, list the queued primitives of each bin, for its tile to draw."""
    target = RasterTarget(schedule, raster)
    ti.loop_config(serialize=True)  # faster than waking the thread pool
    for index in range(2 * target.grid.bin_count * target.grid.view_count):
        binning.allocate_bin_list(index, target)
    ti.loop_config(serialize=True)
    for index in range(count_queued_rows(raster, "entries")):
        entry = target.entries[index]
        if entry.list_offset != binning.NO_OVERLAP:
            binning.insert_into_bin(entry.queue_index, entry.bin, entry.list_offset, target)


@Kernel
def draw_queued_primitives(
    schedule: Ref[Schedule], buffers: SceneBuffers, raster: RasterBuffers, phase: I32
) -> None:
    """On a GPU, draw the medium primitives and bin the large ones; then draw the bins' entries."""
    ti.loop_config(block_dim=schedule.get_block_size(has_atomics=True))
    for thread in range(schedule.get_thread_count(size_classes.count_queue_tasks(raster))):
        medium_task_count = count_queued_rows(raster, "medium_primitives") << MEDIUM_THREAD_BITS
        for step in range(schedule.count_steps(thread, size_classes.count_queue_tasks(raster))):
            task, queue = thread + step * schedule.grid_size, RasterTarget(schedule, raster)
            is_medium = task < medium_task_count
            thread_bits = ti.select(is_medium, MEDIUM_THREAD_BITS, LARGE_THREAD_BITS)
            task -= ti.select(is_medium, 0, medium_task_count)
            queue_index = (task >> thread_bits) + ti.select(is_medium, queue.first_medium, 0)
            primitive = queue.primitives[queue_index].snapshot()
            scene = DeviceScene(buffers, primitive.view_index)
            sink = SharedZBuffer(RasterTarget(schedule, raster, primitive.view_index), phase)
            lane = task & (1 << thread_bits) - 1
            if is_medium:
                size_classes.draw_medium_primitive(primitive, lane, sink, scene)
            else:
                size_classes.bin_large_primitive(primitive, queue_index, lane, sink, scene)
    ti.loop_config(block_dim=schedule.get_block_size(has_atomics=True))
    for thread in range(schedule.get_thread_count(size_classes.count_entry_tasks(raster))):
        for step in range(schedule.count_steps(thread, size_classes.count_entry_tasks(raster))):
            task, queue = thread + step * schedule.grid_size, RasterTarget(schedule, raster)
            entry = queue.entries[task >> BIN_BITS].snapshot()
            view_index = queue.primitives[entry.queue_index].view_index
            target = RasterTarget(schedule, raster, view_index)
            sink, scene = SharedZBuffer(target, phase), DeviceScene(buffers, view_index)
            bin_raster.draw_entry_column(entry, task & (BIN_SIZE - 1), target, sink, scene)


@Kernel
def bin_transparent_primitives(
    schedule: Ref[Schedule], buffers: SceneBuffers, raster: RasterBuffers
) -> None:
    """On a GPU, list the transparent primitives that cover each pixel: count, then insert."""
    for is_inserting in ti.static((False, True)):
        if ti.static(is_inserting):
            grid = GridUniforms.table(raster.grid)[0]
            ti.loop_config(block_dim=schedule.get_block_size(has_atomics=True))
            for pixel in range(grid.bin_count * grid.view_count * BIN_SIZE**2):
                bin_index = grid.bin_count * grid.view_count + pixel
                binning.allocate_bin_list(bin_index, RasterTarget(schedule, raster))
        ti.loop_config(block_dim=schedule.get_block_size(has_atomics=True))
        for task in range(size_classes.count_entry_tasks(raster)):
            queue = RasterTarget(schedule, raster)
            entry = queue.entries[task >> BIN_BITS]
            view_index = queue.primitives[entry.queue_index].view_index
            scene = DeviceScene(buffers, view_index)
            target = RasterTarget(schedule, raster, view_index)
            bin_raster.bin_entry_column_by_pixel(
                entry, task & (BIN_SIZE - 1), is_inserting, target, scene
            )
