"""Sets a compiled kernel's arguments, in the order that `parameters.py` declared, and runs it."""

import weakref
from typing import Any

import numpy as np

from ti_render.backend.device_array import DeviceArray, DeviceMemory, DeviceMemoryPool
from ti_render.backend.runtime import Device
from ti_render.backend.taichi_internal.pages import Pages
from ti_render.backend.taichi_internal.parameters import takes_slices
from ti_render.backend.taichi_internal.program import allocate_ndarray
from ti_render.backend.types import F32, I32, UNUSED_ARRAY, InputArray, OutputArray
from ti_render.core.validation import Array


class CompiledKernel:
    """One variant of a kernel. `kinds` are the annotations of its run-time parameters."""

    def __init__(self, source: Any, binary: Any, kinds: list[Any]) -> None:
        self._source, self._binary, self._kinds = source, binary, kinds
        self._cpu_context = source.make_launch_context()
        self._bound_arrays: dict[int, weakref.ref[Array]] = {}  # in `_cpu_context`, by slot

    def launch(self, device: Device, values: list[Any]) -> None:
        if device.is_cpu:
            self._launch_on_cpu(device, values)
        else:
            self._launch_on_gpu(device, values)

    def _launch_on_cpu(self, device: Device, values: list[Any]) -> None:
        """Arrays stay bound between launches: binding them all costs a tenth of a small frame."""
        context, bound_arrays, kinds = self._cpu_context, self._bound_arrays, self._kinds
        if not device.schedule.is_cpu:
            values, kinds = _expand_pages(values, kinds)
        for slot, (value, kind) in enumerate(zip(values, kinds, strict=True)):
            if kind is I32:
                context.set_arg_int((slot,), value)
                continue
            if type(value) is DeviceArray:
                value = value.memory
            if kind is F32:
                context.set_arg_float((slot,), value)
            elif not isinstance(value, np.ndarray):
                bound_arrays.pop(slot, None)
                context.set_arg_ndarray((slot,), value.arr)
            elif slot not in bound_arrays or bound_arrays[slot]() is not value:
                bound_arrays.pop(slot, None)  # in case of an interrupt
                _bind_host_array(context, slot, value)
                bound_arrays[slot] = weakref.ref(value)
        device.taichi.program.launch_kernel(self._binary, context)

    def _launch_on_gpu(self, device: Device, values: list[Any]) -> None:
        binder = _GpuBinder(device, self._source.make_launch_context())
        for value, kind in zip(values, self._kinds, strict=True):
            if kind is I32:
                binder.bind_integer(value)
            elif kind is F32:
                binder.bind_float(value)
            elif type(value) is Pages:
                for page in value:
                    binder.bind_array(page, kind)
            else:
                binder.bind_array(value, kind)
                if takes_slices(device, kind):
                    binder.bind_slice(value)
        device.taichi.program.launch_kernel(self._binary, binder.context)
        binder.download_outputs()


class _GpuBinder:
    """Sets the arguments of one GPU launch.

    Taichi would allocate, upload, wait for, download and free each host array. On CUDA, an
    `InputArray` or an `OutputArray` is instead one copy, in the direction that is needed.
    """

    def __init__(self, device: Device, context: Any) -> None:
        self._device, self.context, self._slot = device, context, 0
        self._staged_memory: list[DeviceMemory] = []
        self._downloads: list[tuple[int, int, int]] = []

    def bind_integer(self, value: int) -> None:
        self.context.set_arg_int((self._slot,), value)
        self._slot += 1

    def bind_float(self, value: float) -> None:
        self.context.set_arg_float((self._slot,), value)
        self._slot += 1

    def bind_array(self, value: Any, kind: Any) -> None:
        device, context, slot = self._device, self.context, self._slot
        self._slot += 1
        if type(value) is DeviceArray:
            if device.cuda:
                _bind_address(context, slot, value.address, value.word_count)
            else:
                assert value.start == 0 or takes_slices(device, kind)
                context.set_arg_ndarray((slot,), value.memory.owner.arr)  # type: ignore[union-attr]
        elif value is UNUSED_ARRAY:
            context.set_arg_ndarray((slot,), device.get_or_create(_allocate_placeholder).arr)
        elif not isinstance(value, np.ndarray):
            context.set_arg_ndarray((slot,), value.arr)
        elif device.cuda and (kind is InputArray or kind is OutputArray):
            assert value.flags.c_contiguous
            memory = device.get_or_create(DeviceMemoryPool).allocate(value.size)
            self._staged_memory.append(memory)
            _bind_address(context, slot, memory.address, value.size)
            if kind is InputArray:
                device.cuda.copy(memory.address, value.ctypes.data, value.nbytes)
            else:
                self._downloads.append((value.ctypes.data, memory.address, value.nbytes))
        else:
            _bind_host_array(context, slot, value)

    def bind_slice(self, value: Any) -> None:
        is_device_array = type(value) is DeviceArray
        self.bind_integer(value.start if is_device_array else 0)
        self.bind_integer(value.word_count if is_device_array else int(np.prod(value.shape)))

    def download_outputs(self) -> None:
        if self._downloads and self._device.cuda:
            for download in self._downloads:
                self._device.cuda.copy(*download)
            self._device.cuda.synchronize()


def _bind_host_array(context: Any, slot: int, array: Array) -> None:
    assert array.flags.c_contiguous
    shape = (array.size,)
    context.set_arg_external_array_with_shape((slot,), array.ctypes.data, array.nbytes, shape, 0)


def _bind_address(context: Any, slot: int, address: int, word_count: int) -> None:
    context.set_arg_external_array_with_shape((slot,), address, 4 * word_count, (word_count,), 0)


def _expand_pages(values: list[Any], kinds: list[Any]) -> tuple[list[Any], list[Any]]:
    pages = [value if type(value) is Pages else (value,) for value in values]
    page_kinds = [kind for kind, group in zip(kinds, pages, strict=True) for _ in group]
    return [page for group in pages for page in group], page_kinds


def _allocate_placeholder(_: Device) -> Any:
    return allocate_ndarray(np.int32, len(UNUSED_ARRAY))
