"""Interpolates vertex attributes: A = A2 + u (A0 - A2) + v (A1 - A2), and likewise dA/dX, dA/dY."""

from typing import NamedTuple

from ti_render.backend.hints import assume_array_index
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.types import I32, FloatArray, IVec3, Ref, Vec3, WordArray, func, ti
from ti_render.diff.kernels.barycentrics import RastArrays
from ti_render.diff.kernels.pixels import (
    Pixel,
    PixelTasks,
    TaskPixels,
    add_gradient,
    load_vector,
    store_vector,
)
from ti_render.diff.kernels.triangles import (
    MeshArrays,
    flag_invalid_id,
    load_triangle_index,
    load_vertex_indices,
)


class AttributeImages(NamedTuple):
    """Interpolated values and the derivatives of some channels, or the gradients of both.

    Attributes:
        derivative_channels: The attribute channel of each of `derivative_count` pairs.
    """

    values: FloatArray
    channel_count: I32
    derivatives: FloatArray
    derivative_channels: WordArray
    derivative_count: I32


@func
def _load_channel(mesh: Ref[MeshArrays], pixel: Ref[Pixel], indices: IVec3) -> Vec3:
    start = pixel.image * mesh.image_stride
    return ti.Vector([mesh.values[start + indices[k]] for k in ti.static(range(3))])


@func
def _add_channel_gradient(pixel: Ref[Pixel], gradient: Ref, indices: IVec3, values: Vec3) -> None:
    for k in ti.static(range(3)):
        add_gradient(pixel, gradient, indices[k], values[k])


@func
def _clear_floats(array: Ref, start: I32, count: I32) -> None:
    k = 0
    while k < count:
        array[start + k] = 0.0
        k = assume_array_index(k + 1)


@Kernel
def interpolate_attributes(
    schedule: Ref[Schedule],
    tasks: PixelTasks,
    mesh: MeshArrays,
    inputs: RastArrays,
    outputs: AttributeImages,
    error_flag: WordArray,
) -> None:
    ti.loop_config(block_dim=schedule.get_block_size())
    for task in range(schedule.get_thread_count(tasks.task_count)):
        pixels = TaskPixels(schedule, tasks, task)
        for step in range(pixels.count):
            pixel = pixels[step]
            triangle = load_triangle_index(inputs.rast, pixel.index, mesh)
            first_value = pixel.index * outputs.channel_count
            first_pair = pixel.index * outputs.derivative_count
            if triangle >= 0:
                starts = load_vertex_indices(mesh, triangle) * outputs.channel_count
                u, v = load_vector(inputs.rast, 4 * pixel.index, 2)
                channel, pair = 0, 0
                while channel < outputs.channel_count:
                    a, b, c = _load_channel(mesh, pixel, starts + channel)
                    # This form is exact for a constant attribute.
                    outputs.values[first_value + channel] = c + u * (a - c) + v * (b - c)
                    channel = assume_array_index(channel + 1)
                while pair < outputs.derivative_count:
                    rast_db = load_vector(inputs.rast_db, 4 * pixel.index, 4)
                    a, b, c = _load_channel(mesh, pixel, starts + outputs.derivative_channels[pair])
                    derivative = rast_db.xy * (a - c) + rast_db.zw * (b - c)
                    store_vector(outputs.derivatives, 2 * (first_pair + pair), derivative, 2)
                    pair = assume_array_index(pair + 1)
            else:
                flag_invalid_id(inputs.rast, pixel.index, mesh, error_flag)
                _clear_floats(outputs.values, first_value, outputs.channel_count)
                _clear_floats(outputs.derivatives, 2 * first_pair, 2 * outputs.derivative_count)


@Kernel
def backpropagate_attributes(
    schedule: Ref[Schedule],
    tasks: PixelTasks,
    mesh: MeshArrays,
    inputs: RastArrays,
    gradients: AttributeImages,
    input_gradients: RastArrays,
    attr_gradient: FloatArray,
    has_attr_gradient: I32,
) -> None:
    ti.loop_config(block_dim=schedule.get_block_size(has_atomics=True))
    for task in range(schedule.get_thread_count(tasks.task_count)):
        pixels = TaskPixels(schedule, tasks, task)
        for step in range(pixels.count):
            pixel, channel_count = pixels[step], gradients.channel_count
            triangle = load_triangle_index(inputs.rast, pixel.index, mesh)
            rast_gradient, db_gradient = ti.Vector.zero(ti.f32, 4), ti.Vector.zero(ti.f32, 4)
            if triangle >= 0:
                starts = load_vertex_indices(mesh, triangle) * channel_count
                targets = starts + pixel.get_gradient_offset(mesh.vertex_count * channel_count)
                u, v = load_vector(inputs.rast, 4 * pixel.index, 2)
                for channel in range(channel_count):
                    gradient = gradients.values[pixel.index * channel_count + channel]
                    a, b, c = _load_channel(mesh, pixel, starts + channel)
                    rast_gradient += gradient * ti.Vector([a - c, b - c, 0.0, 0.0])
                    if has_attr_gradient:
                        weighted = gradient * ti.Vector([u, v, 1 - u - v])
                        _add_channel_gradient(pixel, attr_gradient, targets + channel, weighted)
                for pair in range(gradients.derivative_count):
                    index = 2 * (pixel.index * gradients.derivative_count + pair)
                    x, y = load_vector(gradients.derivatives, index, 2)
                    channel = gradients.derivative_channels[pair]
                    a, b, c = _load_channel(mesh, pixel, starts + channel)
                    db_gradient += ti.Vector([x * (a - c), y * (a - c), x * (b - c), y * (b - c)])
                    if has_attr_gradient:
                        du_dx, du_dy, dv_dx, dv_dy = load_vector(inputs.rast_db, 4 * pixel.index, 4)
                        du, dv = x * du_dx + y * du_dy, x * dv_dx + y * dv_dy
                        weighted = ti.Vector([du, dv, -du - dv])
                        _add_channel_gradient(pixel, attr_gradient, targets + channel, weighted)
            if input_gradients.has_rast:
                store_vector(input_gradients.rast, 4 * pixel.index, rast_gradient, 4)
            if input_gradients.has_rast_db:
                store_vector(input_gradients.rast_db, 4 * pixel.index, db_gradient, 4)
