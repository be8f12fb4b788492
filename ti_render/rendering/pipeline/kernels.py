"""The kernels of `Pipeline`: the same funcs as a frame's passes, stopping after each stage."""

from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import Record
from ti_render.backend.types import I32, InputArray, Ref, Vec4, WordArray, ti
from ti_render.device_scene.geometry.primitives import transform_to_clip
from ti_render.device_scene.layout import (
    TRIANGLES,
    DeviceScene,
    Point,
    SceneBuffers,
    compute_clip_from_object,
    decode_primitive_id,
    get_vertex_indices,
)
from ti_render.raster.passes.visibility import TaskRange, dispatch_batch
from ti_render.raster.target import (
    NO_PRIMITIVE,
    DeviceGrid,
    RasterBuffers,
    RasterTarget,
    ScreenPrimitive,
)
from ti_render.raster.visibility import setup
from ti_render.raster.visibility.triangle_batch import TriangleBatch

ClipVertex = Record(clip=Vec4)
PrimitiveOrigin = Record(instance=I32, triangle=I32, fan_index=I32)


@Kernel
def transform_vertices(
    schedule: Ref[Schedule],
    buffers: SceneBuffers,
    vertex_instances: WordArray,
    first_vertex: WordArray,
    clip: WordArray,
) -> None:
    """`vertex_instances` and `clip` have a row for each vertex of each instance."""
    ti.loop_config(block_dim=schedule.get_block_size(1024))
    for vertex in range(vertex_instances.shape[0]):
        scene, instance_index = DeviceScene(buffers), vertex_instances[vertex]
        positions = Point.table(
            scene.geometry, scene.shapes[scene.instances[instance_index].shape].positions
        )
        position = positions[vertex - first_vertex[instance_index]].xyz
        matrix = compute_clip_from_object(scene, instance_index)
        ClipVertex.table(clip)[vertex].clip = transform_to_clip(matrix, position)


@Kernel
def clip_triangles(
    schedule: Ref[Schedule],
    buffers: SceneBuffers,
    grid: InputArray,
    first_vertex: WordArray,
    clip: WordArray,
    primitives: WordArray,
    origins: WordArray,
    counter: WordArray,
    capacity: I32,
    task_count: I32,
) -> None:
    """List screen primitives in any order. `counter[0]` counts them, even beyond `capacity`."""
    ti.loop_config(block_dim=schedule.get_block_size(8, has_atomics=True))
    for task in range(task_count):
        scene, target = DeviceScene(buffers), DeviceGrid(schedule, grid)
        primitive_id, count, matrix = setup.locate_batch(scene, task, schedule)
        instance_index, first = decode_primitive_id(scene, primitive_id)
        instance, batch = scene.instances[instance_index], TriangleBatch(target, count)
        shape = scene.shapes[instance.shape]
        vertices = ClipVertex.table(clip, first_vertex[instance_index] * ClipVertex.size)
        fan_index, fan_size = 0, ti.min(count, 1)
        while fan_index < fan_size:
            if ti.static(not scene.features.has_non_mesh_primitives) or shape.kind == TRIANGLES:
                for k in range(batch.lane_count):
                    indices = get_vertex_indices(scene, shape, first + ti.min(k, count - 1))
                    for corner in ti.static(range(3)):
                        batch.corners[corner * batch.size + k].clip = vertices[indices[corner]].clip
                fan_size = setup.set_up_triangles(
                    batch, scene, target.grid, instance, primitive_id, fan_index
                )
            elif ti.static(
                scene.features.has_non_mesh_primitives
            ):  # their corners depend on the camera
                fan_size = setup.build_screen_primitives(
                    batch, scene, target.grid, primitive_id, fan_index, matrix
                )
            output_count = 0
            for k in range(count):
                output_count += batch.primitives[k].primitive_key != NO_PRIMITIVE
            output_index = ti.atomic_add(counter[0], output_count)
            for k in range(ti.select(output_index + output_count <= capacity, count, 0)):
                if batch.primitives[k].primitive_key != NO_PRIMITIVE:
                    ScreenPrimitive.table(primitives)[output_index].copy_from(batch.primitives[k])
                    origin = PrimitiveOrigin.table(origins)[output_index]
                    origin.instance = instance_index
                    origin.triangle = first + k
                    origin.fan_index = fan_index
                    output_index += 1
            fan_index += 1


@Kernel
def draw_screen_primitives(
    schedule: Ref[Schedule],
    buffers: SceneBuffers,
    raster: RasterBuffers,
    tasks: TaskRange,
    primitives: InputArray,
    primitive_count: I32,
) -> None:
    ti.loop_config(block_dim=schedule.get_block_size(8, has_atomics=True))
    for task in range(schedule.get_launch_size(tasks.task_count)):
        if task < tasks.task_count:
            target, first = (
                RasterTarget(schedule, raster),
                (tasks.first + task) * schedule.triangle_batch_size,
            )
            batch = TriangleBatch(
                target, ti.min(primitive_count - first, schedule.triangle_batch_size)
            )
            for k in range(batch.lane_count):
                batch.primitives[k].copy_from(
                    ScreenPrimitive.table(primitives)[first + ti.min(k, batch.count - 1)]
                )
                if k >= batch.count:
                    batch.primitives[k].primitive_key = NO_PRIMITIVE
            dispatch_batch(batch, DeviceScene(buffers), target, tasks.phase)
