"""The backward pass of `sampling.py`: the gradients of texels, coordinates and levels."""

import math
from typing import NamedTuple

from ti_render.backend.hints import assume_array_index, assume_below
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import Lanes, Record, Row
from ti_render.backend.types import F32, I32, FloatArray, Ref, Vec2, Vec4, func, ti
from ti_render.diff.kernels.cube import rotate_from_face
from ti_render.diff.kernels.mipmaps import TextureArrays
from ti_render.diff.kernels.pixels import (
    PixelTasks,
    TaskPixels,
    add_gradients,
    load_vector,
    store_vector,
)
from ti_render.diff.kernels.sampling import (
    CHANNEL_GROUP_WIDTHS,
    MIPMAP_LINEAR,
    LookupArrays,
    LookupBatch,
    Sampler,
    compute_taps,
    count_batches,
    count_levels,
    load_lookups,
    locate_level,
    measure_footprint,
)
from ti_render.diff.kernels.triangles import compute_reciprocal

_LEVELS_PER_LOG_SQUARE = 0.5 / math.log(2)
_ISOTROPY_EPSILON = 1e-6  # relative; below this the major axis has no direction

_Gradients = Record(weights=Vec4, uv=Vec2, level=F32, uv_dx=Vec2, uv_dy=Vec2)


class TexelGradients(NamedTuple):
    """The gradient blocks of `TextureArrays.base` and `mips`, unused unless `is_requested`."""

    base: FloatArray
    mips: FloatArray
    is_requested: I32


@func
def _select_gradient_levels(
    batch: Ref[LookupBatch],
    texture: Ref[TextureArrays],
    sampler: Ref[Sampler],
    output_gradient: Ref,
) -> None:
    """Set each `level_count`: 0 for a masked pixel, and 2 wherever the level has a derivative.

    At an integer level the derivative is one-sided, so that a bias of 0 can still learn.
    """
    k = 0
    while k < batch.lane_count:
        index = batch.get_pixel(k).index * texture.channel_count
        end = index + ti.select(k < batch.count, texture.channel_count, 0)
        while index < end:
            if output_gradient[index] != 0:
                break
            index += 1
        batch.lookups[k].level_count = index < end
        k = assume_below(k + 1, 64)
    is_trilinear, max_level = sampler.filter_mode == MIPMAP_LINEAR, texture.max_level
    for lane in range(batch.lane_count):
        lookup = batch.lookups[lane]
        is_blended = is_trilinear & (lookup.level >= 0) & (lookup.first_level < max_level)
        lookup.level_count = lookup.level_count * ti.select(is_blended, 2, 1)


@func
def _scatter_level_gradients(
    batch: Ref[LookupBatch],
    gradients: Ref[Lanes],
    texture: Ref[TextureArrays],
    level_step: I32,
    output_gradient: Ref,
    texel_gradients: Ref[TexelGradients],
) -> None:
    """Add to one level's texels, and set `gradients.weights`, the gradient of its tap weights."""
    k = 0
    while k < batch.lane_count:
        lookup, pixel, total = batch.lookups[k], batch.get_pixel(k), ti.Vector.zero(ti.f32, 4)
        if level_step < lookup.level_count:
            level, texels = lookup.first_level + level_step, batch.taps[k].texels
            source, target = locate_level(texture, pixel, level)
            weights = batch.taps[k].weights * ti.select(level_step, lookup.blend, 1 - lookup.blend)
            channel = 0
            for width in ti.static(CHANNEL_GROUP_WIDTHS):
                while channel + width <= texture.channel_count:
                    index = pixel.index * texture.channel_count + channel
                    gradient = load_vector(output_gradient, index, width)
                    for is_base in ti.static((True, False)):
                        values = ti.static(texture.base if is_base else texture.mips)
                        sums = ti.static(texel_gradients.base if is_base else texel_gradients.mips)
                        if (level == 0) == is_base:
                            for tap in ti.static(range(4)):
                                start = texels[tap] + channel
                                total[tap] += gradient.dot(
                                    load_vector(values, source + start, width)
                                )
                                if texel_gradients.is_requested:
                                    value = weights[tap] * gradient
                                    add_gradients(pixel, sums, target + start, value, width)
                    channel = assume_array_index(channel + width)
        gradients[k].weights = total
        k = assume_below(k + 1, 64)


@func
def _backpropagate_weights(batch: Ref[LookupBatch], gradients: Ref[Lanes], level_step: I32) -> None:
    for lane in range(batch.lane_count):
        lookup, taps, gradient = batch.lookups[lane], batch.taps[lane], gradients[lane]
        weights = gradient.weights
        uv = ti.Vector([weights.dot(taps.weights_du), weights.dot(taps.weights_dv)])
        gradient.uv = gradient.uv + uv * ti.select(level_step, lookup.blend, 1 - lookup.blend)
        sign = ti.select(lookup.level_count == 2, 2.0 * level_step - 1, 0.0)
        gradient.level = gradient.level + sign * weights.dot(taps.weights)


@func
def _backpropagate_levels(
    batch: Ref[LookupBatch], gradients: Ref[Lanes], texture: Ref[TextureArrays]
) -> None:
    """Set the gradients of `uv_dx` and `uv_dy`."""
    size = ti.Vector([texture.width, texture.height])
    for lane in range(batch.lane_count):
        lookup, gradient = batch.lookups[lane], gradients[lane]
        dx, dy = lookup.uv_dx * size, lookup.uv_dy * size
        major_squared, half_difference, c, radius = measure_footprint(dx, dy)
        has_axis = radius > _ISOTROPY_EPSILON * major_squared
        inverse_radius = compute_reciprocal(ti.select(has_axis, radius, 0.0))
        cosine, sine = half_difference * inverse_radius, c * inverse_radius
        scale = size * (gradient.level * _LEVELS_PER_LOG_SQUARE / major_squared)
        is_blended = lookup.level_count == 2
        gradient.uv_dx = ti.select(is_blended, ((1 + cosine) * dx + sine * dy) * scale, 0.0)
        gradient.uv_dy = ti.select(is_blended, ((1 - cosine) * dy + sine * dx) * scale, 0.0)


@func
def _store_direction_gradients(
    arrays: Ref[LookupArrays], index: I32, lookup: Ref[Row], gradient: Ref[Row]
) -> None:
    """The backward pass of the projection onto a cube face."""
    position, inverse_major = 2 * lookup.uv - 1, lookup.inverse_major
    dx, dy = gradient.uv_dx * (0.5 * inverse_major), gradient.uv_dy * (0.5 * inverse_major)
    if arrays.has_uv:
        s, t = 0.5 * gradient.uv - dx * lookup.direction_dx[2] - dy * lookup.direction_dy[2]
        terms = gradient.uv_dx * lookup.uv_dx + gradient.uv_dy * lookup.uv_dy
        major = s * position[0] + t * position[1] + terms[0] + terms[1]
        local = ti.Vector([s, t, -major]) * inverse_major
        store_vector(arrays.uv, 3 * index, rotate_from_face(local, lookup.face), 3)
    if arrays.has_uv_da:
        x = rotate_from_face(ti.Vector([dx[0], dx[1], -dx.dot(position)]), lookup.face)
        y = rotate_from_face(ti.Vector([dy[0], dy[1], -dy.dot(position)]), lookup.face)
        store_vector(arrays.uv_da, 6 * index, ti.Vector([x[0], y[0], x[1], y[1], x[2], y[2]]), 6)


@func
def _store_gradients(
    batch: Ref[LookupBatch], gradients: Ref[Lanes], sampler: Ref[Sampler], arrays: Ref[LookupArrays]
) -> None:
    k = 0
    while k < batch.count:
        gradient, index = gradients[k], batch.get_pixel(k).index
        if arrays.has_bias:
            arrays.bias[index] = gradient.level
        if ti.static(sampler.is_cube):
            _store_direction_gradients(arrays, index, batch.lookups[k], gradient)
        else:
            if arrays.has_uv:
                store_vector(arrays.uv, 2 * index, gradient.uv, 2)
            if arrays.has_uv_da:
                dx, dy = gradient.uv_dx, gradient.uv_dy
                store_vector(arrays.uv_da, 4 * index, ti.Vector([dx[0], dy[0], dx[1], dy[1]]), 4)
        k = assume_below(k + 1, 64)


@Kernel
def backpropagate_samples(
    schedule: Ref[Schedule],
    tasks: PixelTasks,
    texture: TextureArrays,
    sampler: Sampler,
    lookups: LookupArrays,
    output_gradient: FloatArray,
    texel_gradients: TexelGradients,
    lookup_gradients: LookupArrays,
) -> None:
    ti.loop_config(block_dim=schedule.get_block_size(has_atomics=True, limits_registers=True))
    for task in range(schedule.get_thread_count(tasks.task_count)):
        pixels = TaskPixels(schedule, tasks, task)
        for batch_index in range(count_batches(schedule, pixels)):
            batch = LookupBatch(schedule, pixels, batch_index)
            gradients = _Gradients.lanes(schedule.shading_batch_size)
            load_lookups(batch, texture, sampler, lookups)
            _select_gradient_levels(batch, texture, sampler, output_gradient)
            level_count = count_levels(batch)
            for lane in range(batch.lane_count):
                gradient = gradients[lane]
                gradient.uv, gradient.level, gradient.uv_dx, gradient.uv_dy = 0.0, 0.0, 0.0, 0.0
            for level_step in range(level_count):
                compute_taps(batch, texture, sampler, level_step)
                _scatter_level_gradients(
                    batch, gradients, texture, level_step, output_gradient, texel_gradients
                )
                _backpropagate_weights(batch, gradients, level_step)
            if level_count == 2:
                _backpropagate_levels(batch, gradients, texture)
            _store_gradients(batch, gradients, sampler, lookup_gradients)
