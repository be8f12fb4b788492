"""Runs kernels on tensors.

Each operation first moves its tensors to the working device: the GPU on the CUDA backend, and else
the host. The CPU and CUDA backends then use their memory in place. Vulkan and Metal copy it at each
launch.
"""

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ti_render.backend import torch_interop
from ti_render.backend.buffers import Buffer, allocate_result_array, check_addressable
from ti_render.backend.device_array import DeviceArray
from ti_render.backend.runtime import Device, acquire_device
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.types import UNUSED_ARRAY
from ti_render.core import memory
from ti_render.diff.kernels.pixels import CPU_BLOCK_PADDING, CPU_RUN_PIXELS, PixelTasks

_MAX_SCATTER_TASKS = 32
# Clearing and summing this many floats of gradient blocks costs a small part of one pixel's work.
_BLOCK_FLOATS_PER_PIXEL = 8
_READY_TYPES = frozenset([int, bool, float, DeviceArray, np.ndarray])
_NUMPY_TYPES = {torch.float32: np.float32, torch.int32: np.int32}


class Launcher:
    """Allocates tensors on the working device of `device`, and passes them to kernels."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.torch_device = torch.device(torch_interop.get_torch_device(device))

    def move(self, tensor: Tensor) -> Tensor:
        """Return `tensor`, contiguous and on the working device. Gradients pass through."""
        return tensor.to(self.torch_device).contiguous()

    def launch(self, kernel: Kernel[...], *arguments: Any) -> None:
        """Call `kernel`. Arrays, also in argument groups, are tensors, or `None` if unused."""
        converted = convert_arguments(arguments)
        with acquire_device(), torch_interop.order_with_current_stream(self.device):
            kernel(self.device, *converted)

    def allocate(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """Return an uninitialised tensor."""
        self._check_size(shape)
        if self.torch_device.type != "cpu" or 0 in shape:
            return torch.empty(shape, dtype=dtype, device=self.torch_device)
        with acquire_device():  # NumPy asks for huge pages, and PyTorch does not
            return torch.from_numpy(allocate_result_array(self.device, shape, _NUMPY_TYPES[dtype]))

    def allocate_zeros(self, *shape: int) -> Tensor:
        self._check_size(shape)
        if self.torch_device.type != "cpu" or 0 in shape:
            return torch.zeros(shape, dtype=torch.float32, device=self.torch_device)
        return torch.from_numpy(np.zeros(shape, np.float32))  # new pages need no clearing

    def _check_size(self, shape: tuple[int, ...]) -> None:
        word_count = math.prod(shape)
        subject = f"a result of shape {shape}"
        check_addressable(word_count, subject)
        if self.torch_device.type == "cpu":
            memory.check_available(4 * word_count, subject)

    def plan_tasks(
        self, shape: torch.Size, group_count: int = 1, block_size: int = 0
    ) -> PixelTasks:
        """Return the tasks for images of `shape`, which starts with N, H, W.

        Args:
            group_count: 1, or N if each image scatters to a gradient of its own.
            block_size: The floats in each of those gradients; 0 if nothing is scattered.
        """
        image_count, height, width = shape[:3]
        pixel_count = image_count * height * width
        if pixel_count == 0:
            return PixelTasks(1, 1, 1, 1, 0)
        group_size = pixel_count // group_count
        if not self.device.schedule.is_cpu:
            return PixelTasks(width, height, group_size, 1, pixel_count)
        part_count = -(-group_size // CPU_RUN_PIXELS)
        if block_size:  # this depends on shapes alone, so sums do not vary with the thread count
            affordable_count = _BLOCK_FLOATS_PER_PIXEL * group_size // block_size
            part_count = min(part_count, _MAX_SCATTER_TASKS // group_count, affordable_count)
            part_count = 1 << max(part_count, 1).bit_length() - 1
        return PixelTasks(width, height, group_size, part_count, group_count * part_count)

    def upload_integers(self, values: tuple[int, ...]) -> Tensor:
        """Return a cached int32 tensor, which must not be edited."""
        return _upload_integers(values, self.torch_device)

    @functools.cached_property
    def error_flag(self) -> Buffer:
        """One word, which a kernel sets if it reads an invalid index."""
        return Buffer(self.device, 1)

    def pop_error_flag(self) -> bool:
        """Wait for the launched kernels, clear `error_flag`, and return whether it was set."""
        is_set = bool(self.error_flag.read()[0])
        if is_set:
            self.error_flag.clear(1)
        return is_set


def get_launcher() -> Launcher:
    with acquire_device() as device:
        return device.get_or_create(Launcher)


class GradientSum:
    """The gradient of a tensor of `shape`, to which the pixels of `tasks` add.

    Attributes:
        blocks: The array for the kernel: zeros, for each of `group_count` groups and each part.
    """

    def __init__(
        self, launcher: Launcher, tasks: PixelTasks, shape: torch.Size, group_count: int
    ) -> None:
        self._shape, self._block_size = shape, math.prod(shape) // max(group_count, 1)
        padding = CPU_BLOCK_PADDING if launcher.device.schedule.is_cpu else 0
        self.blocks = launcher.allocate_zeros(
            group_count, tasks.part_count, self._block_size + padding
        )

    def compute_total(self) -> Tensor:
        parts = self.blocks[..., : self._block_size]
        return (parts.sum(dim=1) if parts.shape[1] > 1 else parts).reshape(self._shape)


def plan_vertex_gradient(
    launcher: Launcher, rast: Tensor, values: Tensor
) -> tuple[PixelTasks, GradientSum]:
    """Return the tasks over `rast`'s pixels, and the gradient of VxC or NxVxC `values`."""
    group_count = len(values) if values.ndim == 3 else 1
    tasks = launcher.plan_tasks(rast.shape, group_count, math.prod(values.shape[-2:]))
    return tasks, GradientSum(launcher, tasks, values.shape, group_count)


@functools.lru_cache(maxsize=256)
def _upload_integers(values: tuple[int, ...], torch_device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=torch.int32, device=torch_device)


def convert_arguments(values: Iterable[Any]) -> list[Any]:
    """Return `values` with tensors and `None` as kernel arrays, also within argument groups."""
    return [value if type(value) in _READY_TYPES else _convert_argument(value) for value in values]


def _convert_argument(value: Any) -> Any:
    if isinstance(value, tuple):
        return type(value)(*convert_arguments(value))
    if isinstance(value, Tensor):
        if value.numel() == 0:
            return UNUSED_ARRAY
        return torch_interop.wrap_tensor(value.contiguous(), _NUMPY_TYPES[value.dtype])
    return UNUSED_ARRAY if value is None else value
