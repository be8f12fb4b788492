"""Composites a window's pixels: the image, upscaled over a background, then the overlay sprites."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ti_render.apps.viewer.windows.interface import Surface
from ti_render.backend import runtime
from ti_render.backend.buffers import Buffer, copy_words
from ti_render.backend.device_array import DeviceArray
from ti_render.backend.runtime import Device
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import as_words
from ti_render.backend.transfer import upload_array
from ti_render.backend.types import I32, InputArray, IVec3, OutputArray, Ref, WordArray, func, ti
from ti_render.core.validation import Array

# Gray levels of the gradient behind transparent pixels.
_BACKGROUND_TOP, _BACKGROUND_BOTTOM = 72, 28
_RED_BLUE_MASK, _GREEN_MASK, _OPAQUE_ALPHA = 0xFF00FF, 0xFF00, -(1 << 24)
_ROWS_PER_TASK = 32


class Sprite(NamedTuple):
    """HxWx4 uint8 pixels with straight alpha, and the window position of the top-left corner."""

    pixels: Array
    left: int
    top: int


@func
def _get_task_span(schedule: Ref[Schedule], task: I32, width: I32) -> IVec3:
    """Return (row, first column, end column): a full row on a CPU, one pixel on a GPU."""
    if ti.static(schedule.is_cpu):
        return ti.Vector([task, 0, width])
    return ti.Vector([task // width, task % width, task % width + 1])


@func
def _lerp_rgb(first: I32, second: I32, weight: I32) -> I32:
    """Interpolate packed colours by `weight` / 256. Red and blue share one multiplication."""
    red_blue = (first & _RED_BLUE_MASK) * (256 - weight) + (second & _RED_BLUE_MASK) * weight
    green = (first & _GREEN_MASK) * (256 - weight) + (second & _GREEN_MASK) * weight
    return red_blue >> 8 & _RED_BLUE_MASK | green >> 8 & _GREEN_MASK | _OPAQUE_ALPHA


@func
def _swizzle(rgba: I32, is_bgr: Ref[bool]) -> I32:
    if ti.static(is_bgr):
        return (rgba & 255) << 16 | rgba & _GREEN_MASK | rgba >> 16 & 255
    return rgba


@func
def _blend_over(rgba: I32, background: I32, is_bgr: Ref[bool]) -> I32:
    alpha = rgba >> 24 & 255
    return _lerp_rgb(background, _swizzle(rgba, is_bgr), alpha + (alpha >> 7))


@func
def _compute_linear_taps(index: I32, step: I32, source_count: I32) -> IVec3:
    """Return two adjacent source indices and the second's weight in 256ths. `step` is 16.16."""
    position = ti.max(index * step + (step >> 1) - (1 << 15), 0)
    return ti.Vector(
        [position >> 16, ti.min((position >> 16) + 1, source_count - 1), position >> 8 & 255]
    )


@Kernel
def _composite_background(
    schedule: Ref[Schedule],
    is_bgr: Ref[bool],
    color: InputArray,
    composited: WordArray,
    width: I32,
    height: I32,
    task_count: I32,
) -> None:
    ti.loop_config(block_dim=schedule.get_block_size(_ROWS_PER_TASK))
    for task in range(task_count):
        row, first, end = _get_task_span(schedule, task, width)
        gray = (_BACKGROUND_TOP - (_BACKGROUND_TOP - _BACKGROUND_BOTTOM) * row // height) * 0x010101
        for index in range(row * width + first, row * width + end):
            rgba, result = color[index], gray | _OPAQUE_ALPHA
            if rgba >> 24 == -1:  # most pixels are opaque or empty, and this loop is not vectorised
                result = _swizzle(rgba, is_bgr) | _OPAQUE_ALPHA
            elif rgba >> 24 != 0:
                result = _blend_over(rgba, gray, is_bgr)
            composited[index] = result


@Kernel
def _resample_horizontal(
    schedule: Ref[Schedule],
    source: WordArray,
    target: WordArray,
    source_width: I32,
    width: I32,
    task_count: I32,
) -> None:
    ti.loop_config(block_dim=schedule.get_block_size(_ROWS_PER_TASK))
    for task in range(task_count):
        row, first, end = _get_task_span(schedule, task, width)
        step, start = (source_width << 16) // width, row * source_width
        for column in range(first, end):
            left, right, weight = _compute_linear_taps(column, step, source_width)
            target[row * width + column] = _lerp_rgb(
                source[start + left], source[start + right], weight
            )


@Kernel
def _resample_vertical(
    schedule: Ref[Schedule],
    source: WordArray,
    target: WordArray,
    source_height: I32,
    width: I32,
    height: I32,
    task_count: I32,
) -> None:
    ti.loop_config(block_dim=schedule.get_block_size(_ROWS_PER_TASK))
    for task in range(task_count):
        row, first, end = _get_task_span(schedule, task, width)
        upper, lower, weight = _compute_linear_taps(
            row, (source_height << 16) // height, source_height
        )
        for column in range(first, end):
            above, below = source[upper * width + column], source[lower * width + column]
            target[row * width + column] = _lerp_rgb(above, below, weight)


@Kernel
def _blit_sprite(
    schedule: Ref[Schedule],
    is_bgr: Ref[bool],
    sprite: InputArray,
    rows: WordArray,
    origin_index: I32,
    stride: I32,
    width: I32,
    task_count: I32,
) -> None:
    ti.loop_config(block_dim=schedule.get_block_size(4 * _ROWS_PER_TASK))
    for task in range(task_count):
        row, first, end = _get_task_span(schedule, task, width)
        for column in range(first, end):
            index = origin_index + row * stride + column
            rows[index] = _blend_over(sprite[row * width + column], rows[index], is_bgr)


@Kernel
def _transpose(
    schedule: Ref[Schedule],
    rows: WordArray,
    columns: OutputArray,
    width: I32,
    height: I32,
    task_count: I32,
) -> None:
    ti.loop_config(block_dim=schedule.get_block_size(_ROWS_PER_TASK))
    for task in range(task_count):
        column, first, end = _get_task_span(schedule, task, height)
        for row_from_bottom in range(first, end):
            columns[column * height + row_from_bottom] = rows[
                (height - 1 - row_from_bottom) * width + column
            ]


class _ScratchBuffers:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._buffers: dict[str, Buffer] = {}

    def get_array(self, name: str, word_count: int) -> Any:
        buffer = self._buffers.get(name) or Buffer(self._device, word_count)
        self._buffers[name] = buffer.ensure_capacity(word_count)
        return self._buffers[name].array


def composite_window(
    surface: Surface, color: Array | DeviceArray, sprites: Iterable[Sprite]
) -> None:
    """Draw HxWx4 uint8 `color`, of any size, into `surface`; then `sprites`, clipped to it."""
    with runtime.acquire_device() as device:
        scratch, (width, height) = device.get_or_create(_ScratchBuffers), surface.size
        is_direct = device.is_cpu and not surface.is_column_major
        rows: Any = surface.words if is_direct else scratch.get_array("rows", width * height)
        image = color if isinstance(color, DeviceArray) else upload_array(device, color)
        _draw_image(device, surface, image, rows)
        for pixels, left, top in sprites:
            clipped = pixels[
                max(-top, 0) : max(height - top, 0), max(-left, 0) : max(width - left, 0)
            ]
            if clipped.size:
                origin_index, clipped_width = max(top, 0) * width + max(left, 0), clipped.shape[1]
                task_count = _count_tasks(device, clipped_width, len(clipped))
                _blit_sprite(
                    device,
                    surface.is_bgr,
                    as_words(clipped),
                    rows,
                    origin_index,
                    width,
                    clipped_width,
                    task_count,
                )
        if surface.is_column_major:
            _transpose(
                device, rows, surface.words, width, height, _count_tasks(device, height, width)
            )
        elif not is_direct:
            copy_words(device, rows, surface.words, target_start=0, count=width * height)
        device.synchronize()


def compile_kernels(surface: Surface) -> None:
    """Compile the kernels now, so that a notification can be drawn while others compile."""
    pixel = np.zeros((1, 1, 4), np.uint8)
    composite_window(surface, pixel, [Sprite(pixel, 0, 0)])


def _draw_image(device: Device, surface: Surface, color: DeviceArray, rows: Any) -> None:
    (width, height), (image_height, image_width, _) = surface.size, color.shape
    scratch, is_full_resolution = (
        device.get_or_create(_ScratchBuffers),
        (image_width, image_height) == surface.size,
    )
    composited = (
        rows if is_full_resolution else scratch.get_array("composited", image_width * image_height)
    )
    task_count = _count_tasks(device, image_width, image_height)
    _composite_background(
        device, surface.is_bgr, color, composited, image_width, image_height, task_count
    )
    if not is_full_resolution:
        resampled = scratch.get_array("resampled", width * image_height)
        _resample_horizontal(
            device,
            composited,
            resampled,
            image_width,
            width,
            _count_tasks(device, width, image_height),
        )
        _resample_vertical(
            device,
            resampled,
            rows,
            image_height,
            width,
            height,
            _count_tasks(device, width, height),
        )


def _count_tasks(device: Device, row_length: int, row_count: int) -> int:
    return row_count if device.schedule.is_cpu else row_count * row_length
