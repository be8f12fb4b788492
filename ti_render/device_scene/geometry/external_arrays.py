"""Copies external arrays (Taichi fields, ndarrays, tensors) and computes bounds, on the device."""

from typing import Any

import numpy as np

from ti_render.backend import torch_interop
from ti_render.backend.buffers import Buffer
from ti_render.backend.fastmath import clamp, fast_max, fast_min, mix
from ti_render.backend.runtime import Device
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import Record, as_words
from ti_render.backend.types import (
    F32,
    I32,
    AnyArray,
    InputArray,
    OutputArray,
    Ref,
    WordArray,
    func,
    ti,
)
from ti_render.core.errors import Error
from ti_render.core.validation import MAX_MAGNITUDE, Array
from ti_render.device_scene.layout import Point, Scalar
from ti_render.scene.colormaps import ColormappedArray, compute_normalization
from ti_render.scene.external_arrays import ExternalArray, ExternalTensor

_CHUNK_SIZE = 512  # rows per task of the bounds reduction
_Range = Record(low=F32, high=F32)


@func
def _copy_element(
    source: Ref[Any], index: Ref[Any], component_count: Ref[int], target: Ref[WordArray], start: I32
) -> None:
    """Copy `source[index]` to its row-major position. `component_count` is 0 for scalars."""
    row = 0
    for axis in ti.static(range(len(source.shape))):
        row = row * source.shape[axis] + index[axis]
    if ti.static(component_count):
        for component in ti.static(range(component_count)):
            Scalar.table(target, start)[row * component_count + component].value = source[index][
                component
            ]
    else:
        Scalar.table(target, start)[row].value = source[index]


@Kernel
def _copy_field(
    schedule: Ref[Schedule],
    source: Ref[Any],
    component_count: Ref[int],
    target: WordArray,
    start: I32,
) -> None:
    ti.loop_config(block_dim=schedule.get_block_size(4096))
    for index in ti.grouped(ti.ndrange(*source.shape)):
        _copy_element(source, index, component_count, target, start)


@Kernel
def _copy_ndarray(
    schedule: Ref[Schedule],
    signature: Ref[tuple[str, int]],
    source: AnyArray,
    component_count: Ref[int],
    target: WordArray,
    start: I32,
) -> None:
    """`signature` is (dtype, ndim), which makes each kind of ndarray compile its own variant."""
    ti.loop_config(block_dim=schedule.get_block_size(4096))
    for index in ti.grouped(source):
        _copy_element(source, index, component_count, target, start)


@Kernel
def _reduce_bounds(
    schedule: Ref[Schedule],
    words: WordArray,
    start: I32,
    count: I32,
    width: I32,
    ranges: OutputArray,
) -> None:
    """Write each chunk's minimum and maximum per column. A non-finite value counts as 1e38."""
    ti.loop_config(block_dim=schedule.get_block_size(16))
    for task in range(ranges.shape[0] >> 1):
        first, column, low, high = task // width * _CHUNK_SIZE, task % width, 1e38, -1e38
        for row in range(first, ti.min(first + _CHUNK_SIZE, count)):
            bits = words[start + row * width + column]
            value = ti.select(bits & 0x7FFFFFFF < 0x7F800000, ti.bit_cast(bits, ti.f32), 1e38)
            low, high = fast_min(low, value), fast_max(high, value)
        _Range.table(ranges)[task].low, _Range.table(ranges)[task].high = low, high


@Kernel
def _apply_colormap(
    schedule: Ref[Schedule],
    values: InputArray,
    count: I32,
    normalization: InputArray,
    root_stops: InputArray,
    last_stop: I32,
    target: WordArray,
    start: I32,
) -> None:
    """`normalization` is (low, scale), and `root_stops` the square roots of the colormap's
    stops."""
    ti.loop_config(block_dim=schedule.get_block_size(4096))
    for row in range(count):
        low, scale = Scalar.table(normalization)[0].value, Scalar.table(normalization)[1].value
        position = clamp((Scalar.table(values)[row].value - low) * scale, 0.0, 1.0) * last_stop
        stop = ti.min(ti.max(ti.i32(position), 0), last_stop - 1)
        root = mix(
            Point.table(root_stops)[stop].xyz,
            Point.table(root_stops)[stop + 1].xyz,
            position - stop,
        )
        Point.table(target, start)[row].xyz = root * root


def copy_external_array(device: Device, array: ExternalArray, target: Buffer, start: int) -> None:
    """Copy `array` into `target` as float32 rows, from word `start`."""
    array.check_runtime_alive()
    source: Any = array.source
    component_count = getattr(source, "n", 0)
    if isinstance(array, ColormappedArray):
        values, limits = Buffer(device, len(array)), array.limits
        copy_external_array(device, array.values, values, 0)
        bounds = (
            compute_column_bounds(device, values, 0, len(array), 1, array.name)[:, 0]
            if None in limits
            else (0, 0)
        )
        normalization = np.array(compute_normalization(limits, *bounds), np.float32)
        root_stops = np.sqrt(array.stops)
        colormap_arguments = as_words(normalization), as_words(root_stops), len(root_stops) - 1
        _apply_colormap(device, values.array, len(array), *colormap_arguments, target.array, start)
    elif isinstance(array, ExternalTensor) and torch_interop.shares_memory(device, source):
        packed = source.float().contiguous()
        with torch_interop.order_with_current_stream(device):
            target.write(torch_interop.wrap_tensor(packed, np.float32), start)
    elif isinstance(array, ExternalTensor):
        target.write(np.asarray(array), start)
    elif isinstance(source, ti.Field):
        _copy_field(device, source, component_count, target.array, start)
    else:
        signature = str(source.dtype), len(source.shape)
        _copy_ndarray(device, signature, source, component_count, target.array, start)


def compute_column_bounds(
    device: Device, buffer: Buffer, start: int, count: int, width: int, name: str
) -> Array:
    """Return the 2 x `width` minima and maxima of `count` float32 rows. `name` is for errors."""
    ranges = np.empty((-(-count // _CHUNK_SIZE), width, 2), np.float32)
    _reduce_bounds(device, buffer.array, start, count, width, as_words(ranges))
    bounds = np.array([ranges[..., 0].min(axis=0), ranges[..., 1].max(axis=0)], np.float64)
    if np.abs(bounds).max() > MAX_MAGNITUDE:
        raise Error(f"{name}: a value is NaN, infinite or too large (above {MAX_MAGNITUDE:g})")
    return bounds
