"""Samples 2D textures and cube maps.

A sample blends two mip levels, and four bilinear taps in each. The level is log2 of the major axis
of the pixel's footprint in texels (Heckbert, 1989), plus a bias.

A CPU task takes its pixels in batches, so that levels and taps are computed in SIMD.
"""

from typing import NamedTuple

from ti_render.backend.fastmath import clamp, fast_max, log2
from ti_render.backend.hints import assume_array_index, assume_below
from ti_render.backend.schedule import Schedule, round_up_to_simd
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import CompileTime, Record, Row, materialize
from ti_render.backend.types import F32, I32, FloatArray, IVec2, Ref, Vec2, Vec3, Vec4, func, ti
from ti_render.diff.kernels.cube import (
    find_cube_texel,
    rotate_to_face,
    select_face,
)
from ti_render.diff.kernels.mipmaps import TextureArrays
from ti_render.diff.kernels.pixels import (
    Pixel,
    PixelTasks,
    TaskPixels,
    divide,
    load_vector,
    store_vector,
)
from ti_render.diff.kernels.triangles import MIN_DIVISOR, compute_reciprocal

FILTER_MODES = ("nearest", "linear", "linear-mipmap-nearest", "linear-mipmap-linear")
BOUNDARY_MODES = ("wrap", "clamp", "zero", "cube")
_NEAREST, _, _MIPMAP_NEAREST, MIPMAP_LINEAR = range(len(FILTER_MODES))
_WRAP, _, _ZERO, _ = range(len(BOUNDARY_MODES))
CHANNEL_GROUP_WIDTHS = (3, 1)  # channels in a group share their address arithmetic

_Lookup = Record(
    uv=Vec2,
    uv_dx=Vec2,  # per pixel
    uv_dy=Vec2,
    level=F32,  # not yet clamped
    first_level=I32,
    level_count=I32,  # 1 or 2; 0 for a pixel that has no gradient
    blend=F32,  # the weight of the second level
    scale=F32,  # 0 for a direction with no length, else 1
    face=I32,  # this and the rest are for a cube map, in the face's frame
    inverse_major=F32,
    direction_dx=Vec3,
    direction_dy=Vec3,
)
_Taps = Record(texels=ti.types.vector(4, ti.i32), weights=Vec4, weights_du=Vec4, weights_dv=Vec4)


class LookupArrays(NamedTuple):
    """Each pixel's coordinates, their derivatives and a level bias; or the gradients of those."""

    uv: FloatArray
    has_uv: I32
    uv_da: FloatArray
    has_uv_da: I32
    bias: FloatArray
    has_bias: I32


class Sampler(NamedTuple):
    """The modes are indices into `FILTER_MODES` and `BOUNDARY_MODES`."""

    filter_mode: I32
    boundary_mode: I32
    is_cube: Ref[bool]


class LookupBatch(CompileTime):
    """In a kernel: `count` consecutive pixels of a task, with a lane for each."""

    def __init__(self, schedule: Schedule, pixels: TaskPixels, batch_index: I32) -> None:
        size = schedule.shading_batch_size
        self._pixels, self._first = pixels, materialize(batch_index * size)
        self.count = materialize(ti.min(pixels.count - self._first, size)) if size > 1 else 1
        self.lane_count = materialize(round_up_to_simd(self.count, schedule))
        self.lookups, self.taps = _Lookup.lanes(size), _Taps.lanes(size)

    def get_pixel(self, lane: I32) -> Pixel:
        return self._pixels[self._first + lane]


def count_batches(schedule: Schedule, pixels: TaskPixels) -> I32:
    return divide(pixels.count + schedule.shading_batch_size - 1, schedule.shading_batch_size)


@func
def _load_direction(lookup: Ref[Row], lookups: Ref[LookupArrays], index: I32) -> None:
    """Project a direction and its derivatives onto its cube face."""
    direction = load_vector(lookups.uv, 3 * index, 3)
    lookup.face = select_face(direction)
    local = rotate_to_face(direction, lookup.face)
    lookup.inverse_major = compute_reciprocal(local[2])
    lookup.scale = ti.select(lookup.inverse_major > 0, 1.0, 0.0)
    position = clamp(local.xy * lookup.inverse_major, -1.0, 1.0)
    lookup.uv = 0.5 * position + 0.5
    lookup.direction_dx, lookup.direction_dy = 0.0, 0.0
    if lookups.has_uv_da:
        values = load_vector(lookups.uv_da, 6 * index, 6)
        dx = rotate_to_face(ti.Vector([values[0], values[2], values[4]]), lookup.face)
        dy = rotate_to_face(ti.Vector([values[1], values[3], values[5]]), lookup.face)
        lookup.direction_dx, lookup.direction_dy = dx, dy
        lookup.uv_dx = (dx.xy - position * dx[2]) * (0.5 * lookup.inverse_major)
        lookup.uv_dy = (dy.xy - position * dy[2]) * (0.5 * lookup.inverse_major)


@func
def measure_footprint(dx: Vec2, dy: Vec2) -> tuple[F32, F32, F32, F32]:
    """Return the squared major axis, which is the larger eigenvalue of [[a, c], [c, b]].

    a, b and c are the dot products of `dx` and `dy`. Then come (a - b) / 2, c, and their norm.
    """
    a, b, c = dx.dot(dx), dy.dot(dy), dx.dot(dy)
    half_difference = 0.5 * (a - b)
    radius = ti.sqrt(half_difference * half_difference + c * c)
    return fast_max(0.5 * (a + b) + radius, MIN_DIVISOR), half_difference, c, radius


@func
def load_lookups(
    batch: Ref[LookupBatch],
    texture: Ref[TextureArrays],
    sampler: Ref[Sampler],
    arrays: Ref[LookupArrays],
) -> None:
    """Fill `batch.lookups`, and select their levels. Spare lanes repeat the last pixel."""
    k = 0
    while k < batch.lane_count:
        lookup, index = batch.lookups[k], batch.get_pixel(ti.min(k, batch.count - 1)).index
        lookup.level, lookup.uv_dx, lookup.uv_dy = 0.0, 0.0, 0.0
        if ti.static(sampler.is_cube):
            _load_direction(lookup, arrays, index)
        else:
            lookup.uv, lookup.scale = load_vector(arrays.uv, 2 * index, 2), 1.0
            if arrays.has_uv_da:
                derivatives = load_vector(arrays.uv_da, 4 * index, 4)
                lookup.uv_dx, lookup.uv_dy = derivatives.xz, derivatives.yw
        if arrays.has_bias:
            lookup.level = arrays.bias[index]
        k = assume_below(k + 1, 64)
    size, max_level = ti.Vector([texture.width, texture.height]), ti.f32(texture.max_level)
    has_uv_da, wraps = arrays.has_uv_da != 0, sampler.boundary_mode == _WRAP
    rounds_level = sampler.filter_mode == _MIPMAP_NEAREST
    for lane in range(batch.lane_count):
        lookup = batch.lookups[lane]
        lookup.uv = lookup.uv - ti.select(wraps, ti.floor(lookup.uv), 0.0)
        major_squared, _, _, _ = measure_footprint(lookup.uv_dx * size, lookup.uv_dy * size)
        lookup.level = lookup.level + ti.select(has_uv_da, 0.5 * log2(major_squared), 0.0)
        level = clamp(lookup.level, 0.0, max_level)
        first_level = ti.floor(level + ti.select(rounds_level, 0.5, 0.0))
        lookup.first_level = first_level
        lookup.blend = ti.select(rounds_level, 0.0, level - first_level)
        lookup.level_count = ti.select(lookup.blend > 0, 2, 1)


@func
def _find_plane_texels(first: IVec2, size: IVec2, boundary_mode: I32) -> tuple[Ref, Vec4]:
    """Return the indices of the 2x2 texels from `first`, and 0 for each that is absent, else 1."""
    low, high, wraps = first, first + 1, boundary_mode == _WRAP
    low_mask = ti.select((low >= 0) & (low < size) | (boundary_mode != _ZERO), 1.0, 0.0)
    high_mask = ti.select((high >= 0) & (high < size) | (boundary_mode != _ZERO), 1.0, 0.0)
    low = ti.min(ti.max(ti.select(wraps & (low < 0), size - 1, low), 0), size - 1)
    high = ti.min(ti.max(ti.select(wraps & (high >= size), 0, high), 0), size - 1)
    columns, rows = ti.Vector([low[0], high[0]]), ti.Vector([low[1], high[1]]) * size[0]
    column_mask = ti.Vector([low_mask[0], high_mask[0]])
    row_mask = ti.Vector([low_mask[1], high_mask[1]])
    return columns.xyxy + rows.xxyy, column_mask.xyxy * row_mask.xxyy


@func
def _find_cube_texels(face: I32, first: IVec2, size: I32) -> tuple[Ref, Vec4]:
    """As `_find_plane_texels`. Only the tap beyond a corner of the cube is absent."""
    texels = (face * size + first[1]) * size + first[0] + ti.Vector([0, 1, size, size + 1])
    if (ti.min(*first) < 0) | (ti.max(*first) >= size - 1):
        for tap in range(4):
            texel = find_cube_texel(face, first + ti.Vector([tap & 1, tap >> 1]), size)
            texels = ti.select(ti.Vector([0, 1, 2, 3]) == tap, texel, texels)
    return ti.select(texels < 0, ti.max(*texels), texels), ti.select(texels < 0, 0.0, 1.0)


@func
def _apply_mask(weights: Vec4, mask: Vec4, is_cube: Ref[bool]) -> Vec4:
    """Drop the absent taps. At a cube's corner, the absent texel is the mean of the other three."""
    if ti.static(is_cube):
        return (weights + weights.dot(1 - mask) * (1 / 3)) * mask
    return weights * mask


@func
def compute_taps(
    batch: Ref[LookupBatch], texture: Ref[TextureArrays], sampler: Ref[Sampler], level_step: I32
) -> None:
    """Fill `batch.taps` for the first or the second level. `texels` index that level's floats.

    The `nearest` filter takes one texel four times. A weight of 0 would turn infinity into NaN.
    """
    is_nearest, boundary_mode = sampler.filter_mode == _NEAREST, sampler.boundary_mode
    base_size, channel_count = ti.Vector([texture.width, texture.height]), texture.channel_count
    for lane in range(batch.lane_count):
        lookup, taps = batch.lookups[lane], batch.taps[lane]
        size = ti.max(base_size >> lookup.first_level + level_step, 1)
        position = clamp(lookup.uv * size - ti.select(is_nearest, 0.0, 0.5), -2.0, size + 1.0)
        first = ti.cast(ti.floor(position), ti.i32)
        x, y = ti.select(is_nearest, 0.5, position - first)
        texels, mask = ti.Vector([0, 0, 0, 0]), ti.Vector([0.0, 0.0, 0.0, 0.0])
        if ti.static(sampler.is_cube):
            texels, mask = _find_cube_texels(lookup.face, ti.min(first, size - 1), size[0])
        else:
            texels, mask = _find_plane_texels(first, size, boundary_mode)
        mask = ti.select(is_nearest, mask.xxxx, mask)
        taps.texels = ti.select(is_nearest, texels.xxxx, texels) * channel_count
        columns, rows = ti.Vector([1 - x, x, 1 - x, x]), ti.Vector([1 - y, 1 - y, y, y])
        slope = ti.select(is_nearest, 0.0, size * lookup.scale)
        weights_du = ti.Vector([-1, 1, -1, 1]) * rows * slope[0]
        weights_dv = ti.Vector([-1, -1, 1, 1]) * columns * slope[1]
        taps.weights = _apply_mask(columns * rows * lookup.scale, mask, sampler.is_cube)
        taps.weights_du = _apply_mask(weights_du, mask, sampler.is_cube)
        taps.weights_dv = _apply_mask(weights_dv, mask, sampler.is_cube)


@func
def count_levels(batch: Ref[LookupBatch]) -> I32:
    level_count = 0
    for lane in range(batch.lane_count):
        level_count = ti.max(level_count, batch.lookups[lane].level_count)
    return level_count


@func
def locate_level(texture: Ref[TextureArrays], pixel: Ref[Pixel], level: I32) -> tuple[I32, I32]:
    """Return where `level` starts for `pixel`: in `base` or `mips`, and in their gradients."""
    size, offset = (
        ti.select(level == 0, texture.base_size, texture.mips_size),
        texture.level_offsets[level],
    )
    image = ti.min(pixel.image, texture.image_count - 1)
    return image * size + offset, pixel.get_gradient_offset(size) + offset


@func
def _filter_channels(
    array: Ref, texels: Ref, weights: Vec4, channel_count: I32, output: Ref, start: I32, adds: I32
) -> None:
    """Store or, if `adds`, add the weighted sum of four texels to `output`, from index `start`."""
    channel, indices = 0, texels
    for width in ti.static(CHANNEL_GROUP_WIDTHS):
        while channel + width <= channel_count:
            a, b, c, d = [
                weights[k] * load_vector(array, indices[k] + channel, width)
                for k in ti.static(range(4))
            ]
            value = (a + b) + (c + d)  # exact for four equal terms
            if adds:
                value += load_vector(output, start + channel, width)
            store_vector(output, start + channel, value, width)
            channel = assume_array_index(channel + width)


@func
def _add_level_samples(
    batch: Ref[LookupBatch], texture: Ref[TextureArrays], level_step: I32, output: Ref
) -> None:
    k = 0
    while k < batch.count:
        lookup, pixel = batch.lookups[k], batch.get_pixel(k)
        if level_step < lookup.level_count:
            level = lookup.first_level + level_step
            texels = batch.taps[k].texels + locate_level(texture, pixel, level)[0]
            weights = batch.taps[k].weights * ti.select(level_step, lookup.blend, 1 - lookup.blend)
            count, start = texture.channel_count, pixel.index * texture.channel_count
            if level == 0:
                _filter_channels(texture.base, texels, weights, count, output, start, level_step)
            else:
                _filter_channels(texture.mips, texels, weights, count, output, start, level_step)
        k = assume_below(k + 1, 64)


@Kernel
def sample_texture(
    schedule: Ref[Schedule],
    tasks: PixelTasks,
    texture: TextureArrays,
    sampler: Sampler,
    lookups: LookupArrays,
    output: FloatArray,
) -> None:
    ti.loop_config(block_dim=schedule.get_block_size())
    for task in range(schedule.get_thread_count(tasks.task_count)):
        pixels = TaskPixels(schedule, tasks, task)
        for batch_index in range(count_batches(schedule, pixels)):
            batch = LookupBatch(schedule, pixels, batch_index)
            load_lookups(batch, texture, sampler, lookups)
            for level_step in range(count_levels(batch)):
                compute_taps(batch, texture, sampler, level_step)
                _add_level_samples(batch, texture, level_step, output)
