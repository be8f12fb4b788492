"""Declares a kernel's parameters to Taichi. `launch.py` sets arguments in the same order."""

from typing import Any

import numpy as np

from ti_render.backend.device_array import DeviceArray
from ti_render.backend.runtime import Device
from ti_render.backend.taichi_internal.pages import MAX_PAGES, PagedArray, Pages, subscript
from ti_render.backend.types import (
    F32,
    I32,
    AnyArray,
    FloatArray,
    InputArray,
    OutputArray,
    UntypedArray,
    ti,
)

_declarations = ti.lang.kernel_arguments


class _ArraySlice:
    """In a kernel: `length` words of a buffer from word `start`, where buffers have no address."""

    _data_oriented = True

    def __init__(self, array: Any, start: Any, length: Any) -> None:
        self._array, self._start, self.shape = array, start, [length]

    def __getitem__(self, index: Any) -> Any:
        return subscript(self._array, self._start + index)


def is_argument_group(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, tuple)


def takes_slices(device: Device, kind: Any) -> bool:
    """Return whether an array parameter of `kind` is followed by a start and a length."""
    return (kind is InputArray or kind is OutputArray) and not (device.is_cpu or device.cuda)


def split_into_pages(device: Device, values: list[Any], kinds: list[Any]) -> list[Any]:
    """Return `values`, with each host array that is too long for a GPU buffer as `Pages`."""
    page_words, results = device.page_words, []
    for value, kind in zip(values, kinds, strict=True):
        if type(value) is DeviceArray and type(value.memory) is np.ndarray:
            value = value.memory
        if type(value) is np.ndarray and value.size > page_words and kind is not UntypedArray:
            device.check_page_limit(value.size, MAX_PAGES)
            value = Pages(np.split(value.ravel(), range(page_words, value.size, page_words)))
        results.append(value)
    return results


def declare_parameter(device: Device, kind: Any, value: Any) -> Any:
    """Declare the parameters that carry `value`, and return what the kernel's body sees."""
    if kind is I32 or kind is F32:
        return _declare_scalar(kind)
    if kind is AnyArray:
        return _declare_array(value.element_type, len(value.shape))
    dtype = F32 if kind is FloatArray else I32
    if kind is UntypedArray:
        dtype = ti.lang.util.to_taichi_type(value.dtype)
    if type(value) is Pages:
        return PagedArray([_declare_array(dtype) for _ in value], device.page_words)
    array = _declare_array(dtype)
    if takes_slices(device, kind):
        return _ArraySlice(array, _declare_scalar(I32), _declare_scalar(I32))
    return array


def _declare_scalar(dtype: Any) -> Any:
    return _declarations.decl_scalar_arg(dtype, "", 0)


def _declare_array(element_type: Any, dimension_count: int = 1) -> Any:
    boundary = ti.types.ndarray().boundary  # unchecked, which is Taichi's default
    return _declarations.decl_ndarray_arg(element_type, dimension_count, "", False, boundary)
