"""Checks and converts the tensors that the public functions are given."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ti_render.backend.buffers import check_addressable
from ti_render.backend.runtime import acquire_device
from ti_render.core.color import LINEAR_FROM_SRGB8, decode_srgb, validate_reflectance
from ti_render.core.errors import Error
from ti_render.core.validation import describe_value, validate_numeric_array
from ti_render.diff.kernels.triangles import MeshArrays
from ti_render.diff.launch import Launcher
from ti_render.scene.geometry import make_index_validator

type Shape = tuple[int | str, ...]
"""A string names an axis of any length."""


def check_tensor(value: Any, name: str, *shapes: Shape, dtype: torch.dtype = torch.float32) -> None:
    """Raise an `Error` unless `value` is a dense tensor of `dtype` with one of `shapes`."""
    if not isinstance(value, Tensor):
        raise Error(f"{name} must be a torch.Tensor, not {describe_value(value)}")
    if value.dtype != dtype:
        raise Error(f"{name} must have dtype {dtype}, not {value.dtype}")
    if value.layout != torch.strided or value.is_meta:
        raise Error(
            f"{name} must be a dense tensor with data, not {value.layout} on {value.device}"
        )
    if not any(_has_shape(value, shape) for shape in shapes):
        expected = " or ".join(dict.fromkeys(f"[{', '.join(map(str, s))}]" for s in shapes))
        raise Error(f"{name} must have shape {expected}, not {list(value.shape)}")
    check_addressable(value.numel(), name)


def _has_shape(tensor: Tensor, shape: Shape) -> bool:
    return tensor.ndim == len(shape) and all(
        isinstance(expected, str) or expected == actual
        for expected, actual in zip(shape, tensor.shape, strict=True)
    )


def check_triangles(tri: Any, vertex_count: int, values_name: str, name: str = "tri") -> None:
    """Raise an `Error` unless `tri` is Tx3 indices of the vertices in `values_name`."""
    check_tensor(tri, name, ("T", 3), dtype=torch.int32)
    if len(tri):
        low, high = torch.stack(torch.aminmax(tri)).tolist()
        if low < 0 or high >= vertex_count:
            index = torch.nonzero((tri < 0) | (tri >= vertex_count))[0].tolist()
            raise Error(
                f"{name}{index} is {tri[*index].item()}, "
                f"but {values_name} has {vertex_count} vertices"
            )


def convert_to_floats(value: Any, name: str, torch_device: torch.device, *shapes: Shape) -> Tensor:
    """Return a tensor, an array or a list as float32 with one of `shapes`."""
    if not (isinstance(value, Tensor) and value.is_floating_point()):
        value = torch.from_numpy(np.array(validate_numeric_array(value, name), np.float32))
    tensor: Tensor = value.to(torch_device, torch.float32)
    check_tensor(tensor, name, *shapes)
    return tensor


def convert_to_linear(value: Any, name: str, torch_device: torch.device, *shapes: Shape) -> Tensor:
    """As `convert_to_floats`, for colours: uint8 and uint16 are decoded as sRGB."""
    if not (isinstance(value, Tensor) and value.is_floating_point()):
        value = validate_numeric_array(value, name)
        if value.dtype == np.uint8:
            value = LINEAR_FROM_SRGB8[value]
        elif value.dtype == np.uint16:
            value = decode_srgb(value / 65535)
        elif value.dtype.kind in "iu" and value.ndim > 1 and (value > 1).any():
            raise Error(
                f"{name} holds integers above 1 (up to {value.max()}, as {value.dtype}): "
                "use uint8 for sRGB bytes, or linear floats"
            )
    return convert_to_floats(value, name, torch_device, *shapes)


def convert_to_color(value: Any, name: str, torch_device: torch.device, *shapes: Shape) -> Tensor:
    """As `convert_to_linear`, and one colour in any form becomes three linear floats."""
    is_one_color = isinstance(value, str) or (
        not isinstance(value, Tensor) and validate_numeric_array(value, name).ndim < 2
    )
    value = validate_reflectance(value, name) if is_one_color else value
    tensor = convert_to_linear(value, name, torch_device, (), (3,), *shapes)
    return tensor if tensor.ndim else tensor.expand(3)


def convert_to_indices(
    value: Any,
    name: str,
    torch_device: torch.device,
    vertex_count: int,
    values_name: str,
    triangle_count: int | str = "T",
) -> Tensor:
    """Return Tx3 indices of any integer type as int32, checked by `check_triangles`."""
    if not isinstance(value, Tensor):
        value = torch.from_numpy(make_index_validator(3)(value, name).copy())
    elif value.dtype == torch.int64:
        value = value.clamp(-(2**31), 2**31 - 1).int()  # so that no index wraps into range
    check_tensor(value, name, (triangle_count, 3), dtype=torch.int32)
    check_triangles(value, vertex_count, values_name, name)
    indices: Tensor = value.to(torch_device)
    return indices


def check_rast(rast: Any) -> tuple[int, int, int]:
    """Return the image count, height and width of `rast`."""
    check_tensor(rast, "rast", ("N", "H", "W", 4))
    image_count, height, width, _ = rast.shape
    return image_count, height, width


def check_triangle_ids(rast: Tensor, triangle_count: int) -> None:
    is_invalid = ~(rast[..., 3] <= triangle_count)
    if is_invalid.any():
        index = [*torch.nonzero(is_invalid)[0].tolist(), 3]
        raise Error(
            f"rast{index} is the triangle ID {rast[*index].item():g}, "
            f"but tri has {triangle_count} triangles"
        )


@contextlib.contextmanager
def report_invalid_ids(launcher: Launcher, rast: Tensor, tri: Tensor) -> Iterator[Any]:
    """Yield the error flag for a kernel that reads `rast`, and then raise if it was set."""
    with acquire_device():
        yield launcher.error_flag.array
        if launcher.pop_error_flag():
            check_triangle_ids(rast, len(tri))


def describe_mesh(values: Tensor, tri: Tensor) -> MeshArrays:
    """Return the kernel arguments for VxC, 1xVxC or NxVxC `values`."""
    vertex_count, channel_count = values.shape[-2:]
    image_stride = vertex_count * channel_count if values.ndim == 3 and len(values) > 1 else 0
    return MeshArrays(values, tri, vertex_count, len(tri), image_stride)
