"""Arrays with a leading axis of views. A tensor stays on its device; others become NumPy's."""

import sys
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.tensors import convert_to_numpy, is_tensor
from ti_render.core.validation import Array
from ti_render.scene.external_arrays import is_taichi_array

MAX_VIEWS = 1_000_000

type ViewArray = Any
"""A NumPy array or a tensor. Code that takes one uses only the operations that both have."""


def validate_view_array(value: Any, name: str) -> ViewArray:
    """Return `value` as a `ViewArray`, without a copy if it already is one."""
    if is_tensor(value) and (value.is_cpu or value.is_cuda) and not value.is_complex():
        return value.detach()
    return validation.validate_numeric_array(
        value.to_numpy() if is_taichi_array(value) else value, name
    )


def validate_shared_or_per_view(value: Any, name: str, *shapes: tuple[int, ...]) -> ViewArray:
    """Return `value`, which has one of `shapes` or a further axis of views, with that axis."""
    values = validate_view_array(value, name)
    shape = tuple(values.shape)
    if shape in shapes:
        return values[None]
    if not shape or shape[1:] not in shapes:
        expected = [format_shape(*axes, *each) for each in shapes for axes in ((), ("V",))]
        raise Error(f"{name} must have shape {' or '.join(expected)}, not {shape}")
    return values


def format_shape(*lengths: int | str) -> str:
    return "x".join(map(str, lengths)) or "()"


def resolve_view_count(shapes: Collection[tuple[str, tuple[int, ...]]]) -> int:
    """Return the common length of the first axes of (argument name, shape) pairs, or 1."""
    first_name, first_shape = next(iter(shapes), ("", (1,)))
    for name, shape in shapes:
        if shape[0] != first_shape[0]:
            raise Error(
                f"{name} has shape {shape}, but {first_name} has shape {first_shape}: "
                "they must be for one number of views"
            )
    if first_shape[0] == 0:
        raise Error(f"{first_name} has shape {first_shape}: give at least one view")
    if first_shape[0] > MAX_VIEWS:
        raise Error(f"{first_name} has too many views: the limit is {MAX_VIEWS:,}")
    return first_shape[0]


def get_array_module(values: ViewArray) -> Any:
    return sys.modules["torch"] if is_tensor(values) else np


def convert_to_float64(arrays: Sequence[ViewArray], copy: bool = False) -> list[ViewArray]:
    """Return `arrays` as float64: all as tensors on one device if any is one, preferring a GPU."""
    tensors = sorted(filter(is_tensor, arrays), key=lambda tensor: tensor.is_cpu)
    if not tensors:
        return [values.astype(np.float64, copy=copy) for values in arrays]
    torch = get_array_module(tensors[0])
    return [
        (values if is_tensor(values) else torch.from_numpy(values.astype(np.float64))).to(
            tensors[0].device, torch.float64, copy=copy
        )
        for values in arrays
    ]


def slice_views(values: ViewArray, view_slice: slice) -> ViewArray:
    """Return the rows of `view_slice`, or `values` itself if it has one row for all views."""
    return values if len(values) == 1 else values[view_slice]


def concatenate_columns(arrays: Sequence[ViewArray], view_count: int = 1) -> ViewArray:
    """Join `arrays` along axis 1 as float64. An array of one row is repeated for every view."""
    arrays, view_count = convert_to_float64(arrays), max(view_count, *map(len, arrays))
    module = get_array_module(arrays[0])
    if len(arrays) == 1 and len(arrays[0]) == view_count:
        return np.ascontiguousarray(arrays[0]) if module is np else arrays[0].contiguous()
    return module.concatenate(
        [
            values
            if len(values) == view_count
            else module.broadcast_to(values, (view_count, *values.shape[1:]))
            for values in arrays
        ],
        axis=1,
    )


def compute_range(values: ViewArray) -> Array:
    """Return the minimum and the maximum over the views, on the host. NaN propagates."""
    module = get_array_module(values)
    return convert_to_host(module.stack([module.amin(values, 0), module.amax(values, 0)]))


def convert_to_host(values: ViewArray) -> Array:
    return convert_to_numpy(values) if is_tensor(values) else np.asarray(values)
