"""Divides a batch of images into tasks, and sums the gradients that its pixels scatter.

A CPU task takes runs of pixels, and adds to a gradient block of its own without atomics. The host
then sums the blocks in order, so the result does not depend on threads. A GPU adds atomically.
"""

from typing import Any, NamedTuple

from ti_render.backend.hints import assume_array_index
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.pages import apply_atomic
from ti_render.backend.taichi_internal.records import CompileTime, materialize
from ti_render.backend.types import F32, I32, Ref, func, ti

_RUN_BITS = 12
CPU_RUN_PIXELS = 1 << _RUN_BITS
CPU_BLOCK_PADDING = 32  # floats after a gradient block, so that two tasks share no cache line


class PixelTasks(NamedTuple):
    """The tasks over NxHxW pixels.

    Attributes:
        group_size: The pixels that add to one gradient: an image's if each image has its own input,
            and all of them if the input is shared.
        part_count: The CPU tasks in a group. They take its runs in turn, which balances them.
    """

    width: I32
    height: I32
    group_size: I32
    part_count: I32
    task_count: I32


def divide(dividend: Any, divisor: Any) -> Any:
    """In a kernel: the quotient of non-negative integers. Signed `//` costs a correction."""
    return materialize(ti.cast(ti.cast(dividend, ti.u32) // ti.cast(divisor, ti.u32), ti.i32))


class Pixel(CompileTime):
    """In a kernel: one pixel. The compiler drops the attributes that are not used.

    Attributes:
        index: Its flat index in NxHxW.
        centre: Its centre in normalised device coordinates.
        half_size: Pixels per unit of those coordinates.
        gradient_block: The index of the block that it adds gradients to.
    """

    def __init__(self, schedule: Schedule, tasks: PixelTasks, task: Any, index: Any) -> None:
        self.schedule, self.width, self.height = schedule, tasks.width, tasks.height
        self.index = materialize(index)
        row = divide(self.index, tasks.width)
        self.image = divide(self.index, tasks.width * tasks.height)
        self.x = materialize(self.index - row * tasks.width)
        self.y = materialize(row - self.image * tasks.height)
        self.half_size = materialize(ti.Vector([tasks.width * 0.5, tasks.height * 0.5]))
        self.centre = materialize(ti.Vector([self.x + 0.5, self.y + 0.5]) / self.half_size - 1)
        self.gradient_block = task if schedule.is_cpu else divide(self.index, tasks.group_size)

    def get_gradient_offset(self, block_size: Any) -> Any:
        """Return the start of this pixel's block, if each block has `block_size` floats."""
        padding = CPU_BLOCK_PADDING if self.schedule.is_cpu else 0
        return self.gradient_block * (block_size + padding)


class TaskPixels(CompileTime):
    """In a kernel: the `count` pixels of one task, or of one thread of a grid-stride loop."""

    def __init__(self, schedule: Schedule, tasks: PixelTasks, task: Any) -> None:
        self._schedule, self._tasks, self._task = schedule, tasks, task
        if schedule.is_cpu:
            group = divide(task, tasks.part_count)
            start = materialize((task - group * tasks.part_count) << _RUN_BITS)
            self._first = materialize(group * tasks.group_size + start)
            self._run_stride = materialize(tasks.part_count << _RUN_BITS)
            full_run_count = divide(tasks.group_size, self._run_stride)
            remainder = tasks.group_size - full_run_count * self._run_stride - start
            last_run = ti.min(ti.max(remainder, 0), CPU_RUN_PIXELS)
            self.count = materialize((full_run_count << _RUN_BITS) + last_run)
        else:
            self._first = task
            self.count = materialize(schedule.count_steps(task, tasks.task_count))

    def __getitem__(self, step: Any) -> Pixel:
        if self._schedule.is_cpu:
            offset = (step >> _RUN_BITS) * self._run_stride + (step & CPU_RUN_PIXELS - 1)
        else:
            offset = step * self._schedule.grid_size
        return Pixel(self._schedule, self._tasks, self._task, self._first + offset)


@func
def get_neighbour(pixel: Ref[Pixel], direction: I32) -> I32:
    """Return the pixel index towards -X, +X, -Y or +Y; at the image's border, the pixel's own."""
    sign, is_vertical = 2 * (direction & 1) - 1, direction >= 2
    coordinate = ti.select(is_vertical, pixel.y, pixel.x) + sign
    is_inside = ti.u32(coordinate) < ti.u32(ti.select(is_vertical, pixel.height, pixel.width))
    return pixel.index + ti.select(is_inside, sign * ti.select(is_vertical, pixel.width, 1), 0)


@func
def add_gradient(pixel: Ref[Pixel], gradient: Ref, index: I32, value: F32) -> None:
    """Add `value` to `gradient[index]`, which is in `pixel`'s block."""
    if ti.static(pixel.schedule.is_cpu):
        gradient[index] = gradient[index] + value
    elif value != 0:  # masked pixels would otherwise all contend for one texel
        apply_atomic(ti.atomic_add, gradient[index], value)


@func
def add_gradients(
    pixel: Ref[Pixel], gradient: Ref, start: I32, value: Ref, length: Ref[int]
) -> None:
    """Add the vector `value` to consecutive floats. A CPU reloads the array after each store."""
    vector = value
    if ti.static(pixel.schedule.is_cpu):
        store_vector(gradient, start, load_vector(gradient, start, length) + vector, length)
    else:
        for k in ti.static(range(length)):
            add_gradient(pixel, gradient, start + k, vector[k])


@func
def load_vector(array: Ref, start: I32, length: Ref[int]) -> Ref:
    first = assume_array_index(start)
    return ti.Vector([array[first + k] for k in ti.static(range(length))])


@func
def store_vector(array: Ref, start: I32, value: Ref, length: Ref[int]) -> None:
    vector, first = value, assume_array_index(start)
    for k in ti.static(range(length)):
        array[first + k] = vector[k]
