"""Builds mip levels with a box filter, and passes their gradients back to the base level.

A level has half the size of the one before, rounded down and at least 1. Along an odd axis a texel
covers parts of three finer ones, weighted by overlap, so every level has the same mean.
"""

from typing import NamedTuple

from ti_render.backend.hints import assume_array_index
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.types import F32, I32, FloatArray, IVec2, Ref, Vec3, WordArray, func, ti
from ti_render.diff.kernels.pixels import divide


class TextureArrays(NamedTuple):
    """`image_count` textures or their gradients, each `face_count` x `height` x `width` texels.

    Attributes:
        base: Level 0, `base_size` floats for each texture.
        mips: Levels 1 to `max_level`, `mips_size` floats for each texture.
        level_offsets: Where each level starts in one texture's `mips`; 0 for level 0.
    """

    base: FloatArray
    mips: FloatArray
    level_offsets: WordArray
    image_count: I32
    face_count: I32
    width: I32
    height: I32
    channel_count: I32
    max_level: I32
    base_size: I32
    mips_size: I32


def get_levels_per_launch(schedule: Schedule) -> int:
    """A small level costs less than a launch from Python, except on software Vulkan."""
    return 4 if schedule.is_cpu or schedule.has_many_threads else 1


@func
def _get_level_size(texture: Ref[TextureArrays], level: I32) -> IVec2:
    return ti.max(ti.Vector([texture.width, texture.height]) >> level, 1)


@func
def _count_tasks(schedule: Ref[Schedule], texture: Ref[TextureArrays], level: I32) -> I32:
    """Return the rows (on a CPU) or the texels in `level`, or 0 if there is no such level."""
    width, height = _get_level_size(texture, ti.min(ti.max(level, 0), texture.max_level))
    row_count = texture.image_count * texture.face_count * height
    task_count = row_count if ti.static(schedule.is_cpu) else row_count * width
    return ti.select((level >= 0) & (level <= texture.max_level), task_count, 0)


@func
def _locate_row(texture: Ref[TextureArrays], level: I32, layer: I32, y: I32) -> I32:
    """Return where a row starts: in `base` at level 0, and else in `mips`.

    `layer` counts the faces of all textures.
    """
    width, height = _get_level_size(texture, level)
    image = divide(layer, texture.face_count)
    start = image * ti.select(level == 0, texture.base_size, texture.mips_size)
    row = (layer - image * texture.face_count) * height + y
    return start + texture.level_offsets[level] + row * width * texture.channel_count


@func
def _find_overlaps(index: I32, fine_size: I32, is_backward: Ref[bool]) -> tuple[I32, I32, Vec3]:
    """Along one axis, return the first texel that `index` overlaps, their count and their weights.

    `index` is coarse and they are fine, or the reverse if `is_backward`. Coarse texel j of n weighs
    the fine texels from 2j by (1/2, 1/2), or if there are 2n + 1, by (n - j, n, j + 1) / (2n + 1).
    """
    n, is_odd = ti.max(fine_size >> 1, 1), fine_size & 1
    first, count = 2 * index, ti.min(2 + is_odd, fine_size)
    overlaps = ti.Vector([n - index, n, index + 1])
    if ti.static(is_backward):
        first = ti.max(index - is_odd, 0) >> 1
        count, tap = ti.min(index >> 1, n - 1) - first + 1, index - 2 * first
        overlaps = ti.Vector([ti.select(tap == 2, first + 1, n), n - first - 1, 0])
    return first, count, ti.select(is_odd, overlaps * (1 / fine_size), 0.5)


@func
def _add_row(
    texture: Ref[TextureArrays],
    source: Ref,
    target: Ref,
    starts: IVec2,
    columns: IVec2,
    fine_width: I32,
    row_weight: F32,
    is_backward: Ref[bool],
) -> None:
    """Add the filtered row of `source` at `starts[0]` to `columns` of `target`'s at `starts[1]`."""
    for x in range(columns[0], columns[1]):
        first, count, weights = _find_overlaps(x, fine_width, is_backward)
        channel_count, channel = texture.channel_count, 0
        while channel < channel_count:
            start = starts[0] + first * channel_count + channel
            value = weights[0] * source[start]
            for tap in ti.static((1, 2)):
                if tap < count:
                    value += weights[tap] * source[start + tap * channel_count]
            index = starts[1] + x * channel_count + channel
            target[index] = target[index] + row_weight * value
            channel = assume_array_index(channel + 1)


@func
def _filter_texels(
    schedule: Ref[Schedule],
    texture: Ref[TextureArrays],
    level: I32,
    task: I32,
    is_backward: Ref[bool],
) -> None:
    """Add to one task's texels of `level`, from the finer level or, backward, the coarser."""
    width, height = _get_level_size(texture, level)
    row, columns = task, ti.Vector([0, width])
    if ti.static(not schedule.is_cpu):
        row = divide(task, width)
        columns = task - row * width + ti.Vector([0, 1])
    layer = divide(row, height)
    y, fine_level = row - layer * height, level if ti.static(is_backward) else level - 1
    fine_width, fine_height = _get_level_size(texture, fine_level)
    first, count, weights = _find_overlaps(y, fine_height, is_backward)
    for tap in range(count):
        source_level = level + 1 if ti.static(is_backward) else level - 1
        source_start = _locate_row(texture, source_level, layer, first + tap)
        starts = ti.Vector([source_start, _locate_row(texture, level, layer, y)])
        weight = ti.select(tap == 0, weights[0], ti.select(tap == 1, weights[1], weights[2]))
        for has_base in ti.static((False, True)):
            source = ti.static(texture.base if has_base and not is_backward else texture.mips)
            target = ti.static(texture.base if has_base and is_backward else texture.mips)
            if (fine_level == 0) == has_base:
                _add_row(texture, source, target, starts, columns, fine_width, weight, is_backward)


@Kernel
def filter_levels(
    schedule: Ref[Schedule], texture: TextureArrays, first_level: I32, is_backward: Ref[bool]
) -> None:
    """Add to `get_levels_per_launch` levels from `first_level` on, each from the one before.

    If `is_backward`, `texture` holds gradients, and the levels descend to 0.
    """
    for distance in ti.static(range(get_levels_per_launch(schedule))):
        offset = ti.static(-distance if is_backward else distance)
        ti.loop_config(block_dim=schedule.get_block_size(16))
        for thread in range(
            schedule.get_thread_count(_count_tasks(schedule, texture, first_level + offset))
        ):
            level = first_level + offset
            for step in range(schedule.count_steps(thread, _count_tasks(schedule, texture, level))):
                task = thread + step * schedule.grid_size
                _filter_texels(schedule, texture, level, task, is_backward)
