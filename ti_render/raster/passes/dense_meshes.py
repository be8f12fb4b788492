"""Fills the z-buffer with rays for meshes that have many triangles per sample.

Rasterizing costs time for each triangle, and a ray for each sample. A kernel makes the choice for
each instance in each view, from its size on the screen. The other instances are rasterized.
"""

import functools
from collections.abc import Sequence

from ti_render.backend.buffers import Buffer, copy_words
from ti_render.backend.runtime import Device
from ti_render.backend.schedule import Schedule, round_up_to_simd
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import allocate_local_array
from ti_render.backend.types import I32, IVec2, Ref, WordArray, func, ti
from ti_render.device_scene import layout
from ti_render.device_scene.frame_setup import FrameSetup
from ti_render.device_scene.frame_uniforms import SceneArrays
from ti_render.device_scene.hit import MISS
from ti_render.device_scene.layout import ABSENT, DeviceScene, SceneBuffers
from ti_render.raster.grid import SUBPIXELS, GridUniforms, SampleGrid
from ti_render.raster.method import Raster
from ti_render.raster.passes import visibility
from ti_render.raster.passes.rasterize import PrimitiveSource, RasterPass, count_triangle_tasks
from ti_render.raster.passes.visibility import TaskRange
from ti_render.raster.target import RasterBuffers, RasterTarget, encode_primitive_key
from ti_render.raster.visibility.coverage import encode_depth_key
from ti_render.raster.visibility.zbuffer import SharedZBuffer
from ti_render.trace.bvh import nodes
from ti_render.trace.bvh.instance_bvh import (
    DENSE_MESHES,
    CandidateRay,
    InstanceBVH,
    Selection,
    TLASLayout,
    cull_rays,
    load_view_bvh,
    reserve_instance_bvh,
)
from ti_render.trace.bvh.traverse import RayPacket, trace_packet
from ti_render.trace.sampling.camera_rays import generate_pinhole_ray

MIN_TRIANGLES_PER_SAMPLE = 3.0  # of an instance's screen-space bounds; rays are then faster


@Kernel
def _exclude_cast_instances(
    schedule: Ref[Schedule],
    buffers: SceneBuffers,
    bvh_words: WordArray,
    tlas: TLASLayout,
    spare_start: I32,
    instance_count: I32,
    task_count: I32,
) -> None:
    """Give each of the TLASes' instances a shape row with an inverted box, which is always culled.

    `buffers.tables` must have memory for `task_count + 1` rows from word `spare_start` on.
    """
    ti.loop_config(block_dim=schedule.get_block_size(4096))
    for thread in range(schedule.get_thread_count(task_count)):
        for step in range(schedule.count_steps(thread, task_count)):
            task = thread + step * schedule.grid_size
            scene, index = DeviceScene(buffers, task // instance_count), task % instance_count
            if load_view_bvh(bvh_words, tlas, scene.view_index).instances[index].root != ABSENT:
                instance = scene.instances[index]
                row = (spare_start - scene.view.shapes - 1) // layout.Shape.size + 1 + task
                scene.shapes[row].copy_from(scene.shapes[instance.shape])
                scene.shapes[row].box_half_size, instance.shape = -1e30, row


def _get_block_size(schedule: Schedule) -> tuple[int, int]:
    """Return the width and height of the pixels in one task, which has one sample of each."""
    return schedule.simd_width, schedule.shading_batch_size // schedule.simd_width


@func
def _get_lane_pixel(corner: IVec2, lane: I32, schedule: Ref[Schedule]) -> IVec2:
    row = ti.i32(ti.u32(lane) // schedule.simd_width)
    return corner + ti.Vector([lane - row * schedule.simd_width, row])


@func
def _cast_block(
    corner: IVec2,
    sample_index: I32,
    packet: Ref[RayPacket],
    sink: Ref[SharedZBuffer],
    scene: Ref[DeviceScene],
) -> None:
    """Cast a ray through one sample of each pixel of a block, and depth-test the hits."""
    schedule, size = ti.static(packet.schedule, packet.schedule.shading_batch_size)
    grid, lens = sink.target.grid, scene.lens.snapshot()
    offset = sink.target.offsets[sample_index].xy / SUBPIXELS
    candidates, lanes, count = CandidateRay.lanes(size), allocate_local_array(ti.i32, size), 0
    lane_count = round_up_to_simd(sink.target.hide_constant(size), schedule)
    for k in range(lane_count):
        pixel = _get_lane_pixel(corner, k, schedule)
        generate_pinhole_ray(candidates[k], pixel + offset, grid.size, lens)
        is_inside = (pixel[0] < grid.size[0]) & (pixel[1] < grid.bottom)
        candidates[k].is_pending = ti.select(is_inside, 1, 0)
    cull_rays(candidates, lane_count, packet)
    for k in range(lane_count):
        lanes[count] = k
        count += candidates[k].is_pending
    for k in range(count):
        ray, candidate = packet.rays[k], candidates[lanes[k]]
        ray.origin, ray.direction = candidate.origin, candidate.direction
        ray.near, ray.far = candidate.near, candidate.far
        ray.kind, ray.origin_primitive = nodes.CAMERA_RAY, MISS
    if count:
        trace_packet(packet, count, scene)
    for k in range(count):
        hit = packet.hits[k]
        if hit.instance != MISS:
            first_cluster = scene.instances[hit.instance].first_cluster
            primitive_id = layout.encode_primitive_id(first_cluster, hit.triangle)
            x, y = _get_lane_pixel(corner, lanes[k], schedule)
            sink.test_and_write(
                sink,
                sink.get_address(sink, sample_index, x, y),
                True,
                encode_depth_key(ti.select(lens.eye[3] != 0, 1 / hit.distance, -hit.distance)),
                encode_primitive_key(primitive_id, hit.is_front != 0),
            )


@Kernel
def cast_dense_meshes(
    schedule: Ref[Schedule],
    buffers: SceneBuffers,
    raster: RasterBuffers,
    bvh_words: WordArray,
    tlas: TLASLayout,
    tasks: TaskRange,
) -> None:
    """A task casts one sample index of one block of pixels."""
    ti.loop_config(block_dim=schedule.get_block_size(32, has_atomics=True, limits_registers=True))
    for thread in range(schedule.get_thread_count(tasks.task_count)):
        for step in range(schedule.count_steps(thread, tasks.task_count)):
            task, grid = thread + step * schedule.grid_size, GridUniforms.table(raster.grid)[0]
            block_size = ti.Vector(_get_block_size(schedule))
            columns, rows = (
                ti.Vector([grid.size[0], grid.bottom - grid.top]) - 1
            ) // block_size + 1
            block = task // grid.samples_per_pixel
            view_index = block // (columns * rows)
            if view_index < grid.view_count:  # a band has fewer tasks than the full image
                corner = ti.Vector([block % columns, block // columns % rows]) * block_size
                _cast_block(
                    corner + ti.Vector([0, grid.top]),
                    task % grid.samples_per_pixel,
                    RayPacket(schedule, load_view_bvh(bvh_words, tlas, view_index)),
                    SharedZBuffer(RasterTarget(schedule, raster, view_index), tasks.phase),
                    DeviceScene(buffers, view_index),
                )


def add_dense_mesh_rays(
    setup: FrameSetup,
    scene: SceneArrays,
    method: Raster,
    passes: Sequence[RasterPass],
    bvh: InstanceBVH | None = None,
    copied_word_count: int = 0,
) -> list[RasterPass]:
    """Select the dense instances of each view of `scene`, and return passes that cast them.

    Several views must each have an instance table, among `copied_word_count` words that follow
    the scene's own tables.
    """
    device, view_count = setup.device, passes[0].grid.view_count
    bvh, scratch = (
        bvh or reserve_instance_bvh(setup, view_count),
        device.get_or_create(_ScratchTables),
    )
    min_density = MIN_TRIANGLES_PER_SAMPLE * method.msaa * method.ssaa**2
    bvh.fit(scene, view_count, Selection(DENSE_MESHES, min_density))
    word_count = setup.tables.word_count + copied_word_count
    row_count = view_count * bvh.instance_count
    scratch.buffer = scratch.buffer.ensure_capacity(
        word_count + (row_count + 1) * layout.Shape.size
    )
    copy_words(device, scene.buffers.tables, scratch.buffer.array, 0, word_count)
    sparse_buffers = scene.geometry_buffers._replace(tables=scratch.buffer.array)
    bvh_arguments = bvh.buffer.array, bvh.get_layout(DENSE_MESHES)
    _exclude_cast_instances(
        device, sparse_buffers, *bvh_arguments, word_count, bvh.instance_count, row_count
    )

    def draw(
        grid: SampleGrid, buffers: SceneBuffers, raster: RasterBuffers, tasks: TaskRange
    ) -> None:
        visibility.draw_triangles(device, sparse_buffers, raster, tasks)
        if tasks.first == 0:
            width, height = _get_block_size(device.schedule)
            block_count = -(-grid.size[0] // width) * -(-grid.size[1] // height) * view_count
            tasks = tasks._replace(task_count=block_count * len(grid.offsets))
            cast_dense_meshes(device, buffers, raster, *bvh_arguments, tasks)

    task_count = count_triangle_tasks(device, scene) * view_count
    return [
        each._replace(
            source=each.source or PrimitiveSource(task_count, functools.partial(draw, each.grid))
        )
        for each in passes
    ]


class _ScratchTables:
    """A copy of the scene tables, from which the instances that rays find are excluded."""

    def __init__(self, device: Device) -> None:
        self.buffer = Buffer(device, 0)
