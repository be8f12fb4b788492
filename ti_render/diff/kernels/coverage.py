"""Finds each pixel's nearest triangle, with the renderer's own clipping, snapping and coverage.

Only the input and the z-buffer differ from `raster/`: corners are given in clip space, and a sample
may have a depth bound for peeling. As there, a primitive gets threads according to its size. If a
queue is full, the task that set up the primitive draws it.
"""

from typing import Any, NamedTuple

from ti_render.backend.fastmath import clamp
from ti_render.backend.hints import assume_below
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.pages import subscript
from ti_render.backend.taichi_internal.records import (
    Record,
    Row,
    allocate_local_array,
    materialize,
)
from ti_render.backend.types import (
    F32,
    I32,
    U32,
    Bool,
    FloatArray,
    InputArray,
    Ref,
    UntypedArray,
    WordArray,
    func,
    ti,
)
from ti_render.diff.kernels.pixels import CPU_RUN_PIXELS, divide
from ti_render.diff.kernels.triangles import MeshArrays, load_position, load_vertex_indices
from ti_render.raster.grid import BIN_SIZE, SUBPIXELS
from ti_render.raster.target import NO_PRIMITIVE, DeviceGrid, ScreenPrimitive
from ti_render.raster.visibility.binning import compute_band_bounds, may_overlap_bin
from ti_render.raster.visibility.coverage import decode_depth_key, draw_triangle
from ti_render.raster.visibility.setup import (
    ClipResult,
    clip_and_snap_triangles,
    store_clockwise_corners,
)
from ti_render.raster.visibility.size_classes import (
    MAX_MEDIUM_AREA,
    MAX_SMALL_AREA,
    MEDIUM_THREAD_BITS,
)
from ti_render.raster.visibility.small_triangles import SMALL_WINDOW_SIZE, draw_small_triangles
from ti_render.raster.visibility.triangle_batch import TriangleBatch
from ti_render.raster.visibility.zbuffer import SampleSink

MAX_TRIANGLE_COUNT = 1 << 24  # float32 holds every ID up to this
_MAX_COORDINATE_SUM = 1e38  # NaN and infinity fail a comparison with this
_MEDIUM, _LARGE = 0, 1  # the size classes, which index the queue's counters
_COUNTER_WORD_COUNT = 2

TriangleRange = Record(first=I32, count=I32)
_QueuedTriangle = Record(**ScreenPrimitive.types, image=I32)


class CoverageBuffers(NamedTuple):
    """The z-buffer of all images, the depth bounds, and a queue for each size class.

    Attributes:
        grid: A packed `SampleGrid`.
        depth_bounds: If `has_depth_bounds`, each pixel accepts only a z/w above its bound.
    """

    grid: InputArray
    zbuffer: UntypedArray
    pixel_count: I32
    depth_bounds: FloatArray
    has_depth_bounds: I32
    queue: WordArray
    queue_capacity: I32


class TriangleTasks(NamedTuple):
    """A `TriangleRange` for each image, and the batches of triangles that cover the longest."""

    ranges: InputArray
    tasks_per_image: I32
    task_count: I32


def count_queue_words(queue_capacity: int) -> int:
    return _COUNTER_WORD_COUNT + 2 * queue_capacity * _QueuedTriangle.size


@func
def _decode_depth(depth_key: U32) -> F32:
    """Return z/w. The reversed depth is its negative."""
    return clamp(-decode_depth_key(depth_key), -1.0, 1.0)


@func
def load_nearest_sample(schedule: Ref[Schedule], zbuffer: Ref, index: I32) -> tuple[I32, F32]:
    """Return a pixel's triangle, or -1 if it has none, and its z/w."""
    depth_key, primitive_key = ti.u32(0), 0
    if ti.static(schedule.has_64_bit_atomics):
        depth_key, primitive_key = ti.u32(zbuffer[index] >> 32), ti.i32(zbuffer[index])
    else:
        depth_key, primitive_key = zbuffer[2 * index + 1], ti.i32(zbuffer[2 * index])
    triangle = ti.select(primitive_key == NO_PRIMITIVE, -1, MAX_TRIANGLE_COUNT - primitive_key)
    return triangle, _decode_depth(depth_key)


@func
def _get_pixel_index(sink: Ref["_ImageZBuffer"], sample_index: I32, x: I32, y: I32) -> I32:
    return sink.first_pixel + y * sink.width + x


@func
def _keep_nearest(
    sink: Ref["_ImageZBuffer"], index: I32, is_covered: Bool, depth_key: U32, primitive_key: I32
) -> None:
    zbuffer = ti.static(sink.buffers.zbuffer)
    is_accepted = is_covered
    if is_covered & (sink.buffers.has_depth_bounds != 0):
        is_accepted = _decode_depth(depth_key) > sink.buffers.depth_bounds[index]
    if is_accepted:
        if ti.static(sink.schedule.has_64_bit_atomics):
            sample = ti.u64(depth_key) << 32 | ti.u64(primitive_key)
            if ti.static(not sink.schedule.is_cpu) or sample > zbuffer[index]:
                ti.atomic_max(zbuffer[index], sample)
        elif sink.phase == 0:
            ti.atomic_max(zbuffer[2 * index + 1], depth_key)
        elif depth_key == zbuffer[2 * index + 1]:
            ti.atomic_max(zbuffer[2 * index], ti.u32(primitive_key))


class _ImageZBuffer(SampleSink):
    """In a kernel: one image's part of the z-buffer."""

    simd_width, stride = 1, 1
    get_address, test_and_write = staticmethod(_get_pixel_index), staticmethod(_keep_nearest)

    def __init__(
        self, target: DeviceGrid, buffers: CoverageBuffers, image: Any, phase: Any
    ) -> None:
        self.target: Any = target  # the coverage loops use only this part of a `RasterTarget`
        self.schedule = target.schedule
        self.buffers, self.image, self.phase = buffers, image, phase
        self.width, height = (materialize(subscript(target.grid.size, axis)) for axis in (0, 1))
        self.first_pixel = materialize(image * self.width * height)


@func
def _fetch_corners(
    batch: Ref[TriangleBatch], mesh: Ref[MeshArrays], image: I32, first_triangle: I32
) -> None:
    """Load the corners, with y and z negated: `raster/` has rows downwards and reversed depth."""
    k = 0
    while k < batch.lane_count:
        vertices = load_vertex_indices(mesh, first_triangle + ti.min(k, batch.count - 1))
        for corner in ti.static(range(3)):
            x, y, z, w = load_position(mesh, image, vertices[corner])
            batch.corners[corner * batch.size + k].clip = [x, -y, -z, w]
        k = assume_below(k + 1, 64)


@func
def _set_up_batch(
    batch: Ref[TriangleBatch], grid: Ref[Row], first_triangle: I32, fan_index: I32
) -> I32:
    """Fill `batch.primitives` with triangle `fan_index` of each fan; return the largest size."""
    size = ti.static(batch.size)
    corners, primitives = batch.corners, batch.primitives
    for k in range(batch.lane_count):
        a, b, c = corners[k], corners[k + size], corners[k + 2 * size]
        x, y, z, w = ti.abs(a.clip) + ti.abs(b.clip) + ti.abs(c.clip)
        for corner in ti.static(range(3)):  # a triangle that is not finite becomes a point
            vertex = corners[k + corner * size]
            vertex.clip = ti.select(x + y + z + w < _MAX_COORDINATE_SUM, vertex.clip, 1.0)
    clip_results = ClipResult.lanes(size)
    fan_size = clip_and_snap_triangles(batch, clip_results, grid, ti.Vector([-1.0, 1.0]), fan_index)
    for k in range(batch.lane_count):
        is_drawn = (store_clockwise_corners(batch, k) != 0) & (clip_results[k].is_accepted != 0)
        # At equal depth the higher key wins, which is the lower triangle index.
        primitive_key = MAX_TRIANGLE_COUNT - first_triangle - k
        primitives[k].primitive_key = ti.select(is_drawn, primitive_key, NO_PRIMITIVE)
        primitives[k].is_transparent, primitives[k].is_sphere = False, False
    return fan_size


@func
def _draw_windows(
    primitive: Ref[Row], lane: I32, lane_count: I32, side: Ref[int], sink: Ref[_ImageZBuffer]
) -> None:
    """Cut the bounding box into squares of `side` pixels; draw every `lane_count`th from `lane`."""
    first, last, _ = compute_band_bounds(primitive, sink.target.grid)
    column_count, row_count = (last - first) // side + 1
    window = lane
    while window < column_count * row_count:
        row = divide(window, column_count)
        low = first + ti.Vector([window - row * column_count, row]) * side
        high = ti.min(low + (side - 1), last)
        if ti.static(side == 1) or may_overlap_bin(primitive, low):
            draw_triangle(primitive, low, high, high[0] - low[0] + 1, sink.target, sink)
        window += lane_count


@func
def _draw_or_enqueue(primitive: Ref[Row], area: I32, sink: Ref[_ImageZBuffer]) -> None:
    buffers = ti.static(sink.buffers)
    is_queued = False
    if area > ti.static(MAX_MEDIUM_AREA if sink.schedule.is_cpu else MAX_SMALL_AREA):
        size_class = ti.select(area > MAX_MEDIUM_AREA, _LARGE, _MEDIUM)
        if buffers.queue[size_class] < buffers.queue_capacity:  # so that the counter cannot wrap
            index = ti.atomic_add(buffers.queue[size_class], 1)
            is_queued = index < buffers.queue_capacity
            if is_queued:
                queue = _QueuedTriangle.table(buffers.queue, _COUNTER_WORD_COUNT)
                queued = queue[size_class * buffers.queue_capacity + index]
                primitive.copy_to(queued)
                queued.image = sink.image
    if not is_queued:
        _draw_windows(primitive, 0, 1, BIN_SIZE, sink)


@func
def _dispatch_batch(batch: Ref[TriangleBatch], sink: Ref) -> None:
    """Draw a CPU's smallest primitives in SIMD, and each other one by its size."""
    is_small = allocate_local_array(ti.i32, batch.size)
    areas = allocate_local_array(ti.i32, batch.size)  # 0 if small or not visible
    any_small, any_area = 0, 0
    for k in range(batch.lane_count):
        first, last, is_visible = compute_band_bounds(batch.primitives[k], sink.target.grid)
        x, y = batch.primitives[k].x, batch.primitives[k].y
        extent = ti.max(ti.max(*x) - ti.min(*x), ti.max(*y) - ti.min(*y))
        fits_window = (extent < SMALL_WINDOW_SIZE * SUBPIXELS) & sink.schedule.is_cpu
        width, height = last - first + 1
        is_small[k] = ti.i32(is_visible & fits_window)
        areas[k] = ti.select(is_visible & (not fits_window), width * height, 0)
        any_small, any_area = any_small | is_small[k], any_area | areas[k]
    if ti.static(sink.schedule.is_cpu):
        if any_small:
            draw_small_triangles(batch, is_small, sink.target, sink)
    for k in range(ti.select(any_area, batch.lane_count, 0)):
        if areas[k]:
            _draw_or_enqueue(batch.primitives[k].snapshot(), areas[k], sink)


@func
def _count_queue_tasks(
    schedule: Ref[Schedule], buffers: Ref[CoverageBuffers]
) -> tuple[I32, I32, I32]:
    """Return the tasks for all queued primitives, for the medium ones, and for one large one.

    The fewer the large primitives, the more tasks each gets, so that two still fill the device.
    """
    medium_count = ti.min(buffers.queue[_MEDIUM], buffers.queue_capacity)
    large_count = ti.min(buffers.queue[_LARGE], buffers.queue_capacity)
    budget, minimum = ti.static((1 << 20, 128) if schedule.has_many_threads else (1 << 9, 1))
    lane_count = ti.max(divide(budget, ti.max(large_count, 1)), minimum)
    medium_task_count = medium_count << MEDIUM_THREAD_BITS
    return medium_task_count + large_count * lane_count, medium_task_count, lane_count


@Kernel
def cover_pixels(
    schedule: Ref[Schedule],
    mesh: MeshArrays,
    tasks: TriangleTasks,
    buffers: CoverageBuffers,
    phase: I32,
) -> None:
    """Clear and fill the z-buffer. Without 64-bit atomics, `phase` 1 then adds the triangles."""
    run = ti.static(CPU_RUN_PIXELS if schedule.is_cpu else 1)
    ti.loop_config(block_dim=schedule.get_block_size(4))
    for thread in range(schedule.get_thread_count(divide(buffers.pixel_count + run - 1, run))):
        if thread == 0:
            buffers.queue[_MEDIUM], buffers.queue[_LARGE] = 0, 0
        step_count = schedule.count_steps(thread, buffers.pixel_count)
        if ti.static(schedule.is_cpu):
            step_count = ti.min(buffers.pixel_count - thread * run, run)
        for step in range(step_count):
            index = thread * run + step * ti.static(max(schedule.grid_size, 1))
            if ti.static(schedule.has_64_bit_atomics):
                buffers.zbuffer[index] = ti.u64(0)
            elif phase == 0:
                buffers.zbuffer[2 * index], buffers.zbuffer[2 * index + 1] = ti.u32(0), ti.u32(0)

    ti.loop_config(block_dim=schedule.get_block_size(8, has_atomics=True, limits_registers=True))
    for thread in range(schedule.get_thread_count(tasks.task_count)):
        for step in range(schedule.count_steps(thread, tasks.task_count)):
            task = thread + step * schedule.grid_size
            image = divide(task, tasks.tasks_per_image)
            triangles = TriangleRange.table(tasks.ranges)[image]
            offset = (task - image * tasks.tasks_per_image) * schedule.triangle_batch_size
            count = ti.min(triangles.count - offset, schedule.triangle_batch_size)
            first_triangle, target = triangles.first + offset, DeviceGrid(schedule, buffers.grid)
            batch = TriangleBatch(target, count)
            fan_index, fan_size = 0, ti.min(count, 1)
            while fan_index < fan_size:
                _fetch_corners(batch, mesh, image, first_triangle)
                fan_size = _set_up_batch(batch, target.grid, first_triangle, fan_index)
                _dispatch_batch(batch, _ImageZBuffer(target, buffers, image, phase))
                fan_index += 1

    ti.loop_config(block_dim=schedule.get_block_size(has_atomics=True))
    for thread in range(schedule.get_thread_count(_count_queue_tasks(schedule, buffers)[0])):
        task_count, medium_task_count, large_lane_count = _count_queue_tasks(schedule, buffers)
        for step in range(schedule.count_steps(thread, task_count)):
            task = thread + step * schedule.grid_size
            is_medium = task < medium_task_count
            task -= ti.select(is_medium, 0, medium_task_count)
            lane_count = ti.select(is_medium, 1 << MEDIUM_THREAD_BITS, large_lane_count)
            index = divide(task, lane_count)
            queue = _QueuedTriangle.table(buffers.queue, _COUNTER_WORD_COUNT)
            primitive = queue[index + ti.select(is_medium, 0, buffers.queue_capacity)].snapshot()
            target = DeviceGrid(schedule, buffers.grid)
            sink = _ImageZBuffer(target, buffers, primitive.image, phase)
            side = ti.static(schedule.tile_size)
            _draw_windows(primitive, task - index * lane_count, lane_count, side, sink)
