"""`Kernel`: compiles each variant of a kernel once, and launches it.

Taichi's own call path costs more than a small frame, and compiles under whatever settings the
user's `ti.init` chose. This package uses the layer just below it, which is why Taichi is pinned.
"""

import contextlib
import inspect
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, Concatenate

from ti_render.backend.runtime import Device, acquire_device
from ti_render.backend.taichi_internal.compile_errors import translate_compile_error
from ti_render.backend.taichi_internal.compiler import KernelVariant, get_argument_type
from ti_render.backend.taichi_internal.launch import CompiledKernel
from ti_render.backend.taichi_internal.loader import KernelLoader
from ti_render.backend.taichi_internal.pages import Pages
from ti_render.backend.taichi_internal.parameters import is_argument_group, split_into_pages
from ti_render.backend.types import Ref


class Kernel[**P]:
    """A Taichi kernel, called as `kernel(device, ...)`. Its first parameter gets the schedule.

    The other parameters are scalars (`I32`, `F32`), flat arrays, `Ref` constants, and argument
    groups: `NamedTuple`s whose fields are annotated likewise. Each set of constants compiles once.
    """

    def __init__(self, function: Callable[Concatenate[Any, P], None]) -> None:
        self.name = function.__name__
        self._function = function
        annotations = inspect.get_annotations(function)
        del annotations["return"]
        self._names = list(annotations)[1:]
        self._groups = [kind if is_argument_group(kind) else None for kind in annotations.values()]
        self._kinds = [
            kind
            for annotation, group in zip(annotations.values(), self._groups, strict=True)
            for kind in (inspect.get_annotations(group).values() if group else [annotation])
        ]
        self._is_constant = [kind is Ref for kind in self._kinds]
        self._is_runtime = [kind is not Ref for kind in self._kinds]
        self._runtime_kinds = [kind for kind in self._kinds if kind is not Ref]

    def __call__(self, device: Device, /, *positional: P.args, **keywords: P.kwargs) -> None:
        arguments = self._flatten(device, positional, keywords)
        key = (self, *itertools.compress(arguments, self._is_constant))
        values = list(itertools.compress(arguments, self._is_runtime))
        if not device.schedule.is_cpu:
            values = split_into_pages(device, values, self._runtime_kinds)
            if Pages in map(type, values):
                page_counts = (len(value) if type(value) is Pages else 1 for value in values)
                key = (*key, device.page_words, *page_counts)
        variants = device.get_or_create(create_variant_cache)
        if key not in variants:
            self._compile_and_launch(device, key, arguments, values)
        elif device.timings is None:
            variants[key].launch(device, values)
        else:
            start_time = time.perf_counter()
            variants[key].launch(device, values)
            device.synchronize()
            device.timings[self.name.strip("_")] += time.perf_counter() - start_time

    def create_variant(self, arguments: list[Any]) -> KernelVariant:
        return KernelVariant(self._function, self._groups, self._kinds, arguments)

    def predict_variant(self, device: Device, *leading: Any) -> KernelVariant | None:
        """Return the variant for a call that starts with `leading`, unless it is already loaded.

        The omitted parameters must not be constants or untyped arrays. No array may have pages.
        """
        omitted = [
            group and group._make([None] * len(group._fields))
            for group in self._groups[1 + len(leading) :]
        ]
        arguments = self._flatten(device, (*leading, *omitted), {})
        key = (self, *itertools.compress(arguments, self._is_constant))
        if key in device.get_or_create(create_variant_cache):
            return None
        values = list(itertools.compress(arguments, self._is_runtime))
        return self._describe_call(arguments, values)

    def _describe_call(self, arguments: list[Any], values: list[Any]) -> KernelVariant:
        argument_types = map(get_argument_type, self._runtime_kinds, values)
        return self.create_variant(
            [
                argument if is_constant else next(argument_types)
                for argument, is_constant in zip(arguments, self._is_constant, strict=True)
            ]
        )

    def _flatten(
        self, device: Device, positional: tuple[Any, ...], keywords: dict[str, Any]
    ) -> list[Any]:
        """Return the arguments in declaration order, with each group replaced by its fields."""
        assert len(positional) + len(keywords) == len(self._names), f"{self.name}{self._names}"
        by_keyword = map(keywords.__getitem__, self._names[len(positional) :])
        arguments: list[Any] = []
        for group, argument in zip(
            self._groups, (device.schedule, *positional, *by_keyword), strict=True
        ):
            if group is None:
                arguments.append(argument)
            else:
                assert type(argument) is group, f"{self.name} needs {group}, not {type(argument)}"
                arguments += argument
        return arguments

    def _compile_and_launch(
        self, device: Device, key: tuple[Any, ...], arguments: list[Any], values: list[Any]
    ) -> None:
        with _announce_and_time_compilation(device):
            try:
                source, binary = device.get_or_create(KernelLoader).load_or_compile(
                    self._describe_call(arguments, values)
                )
            except Exception as failure:  # Taichi raises unrelated types from Python and from C++
                raise translate_compile_error(failure) or failure from None
            variant = CompiledKernel(source, binary, self._runtime_kinds)
            device.get_or_create(create_variant_cache)[key] = variant
            variant.launch(device, values)  # the first launch links the machine code


def compile_concurrently(device: Device, *calls: tuple[Any, ...]) -> None:
    """With a cold cache, compile kernels that are about to be called, in parallel.

    Each of `calls` is a kernel and the arguments for its `predict_variant`.
    """
    loader = device.get_or_create(KernelLoader)
    if loader.is_cold:
        variants = [kernel.predict_variant(device, *leading) for kernel, *leading in calls]
        if all(variants):
            with _announce_and_time_compilation(device):
                loader.compile_concurrently(variants)


@contextlib.contextmanager
def _announce_and_time_compilation(device: Device) -> Iterator[None]:
    if device.before_compiling is not None:
        device.before_compiling()
    with device.while_compiling():
        start_time, previous_seconds = time.perf_counter(), device.compiling_seconds
        yield
        device.compiling_seconds = previous_seconds + time.perf_counter() - start_time


@contextlib.contextmanager
def profile_kernels() -> Iterator[dict[str, float]]:
    """Yield the seconds spent in each kernel, by name. Each launch then waits for its kernel."""
    with acquire_device() as device:
        previous_timings, device.timings = device.timings, defaultdict(float)
        try:
            yield device.timings
        finally:
            device.timings = previous_timings


def create_variant_cache(_: Device) -> dict[tuple[Any, ...], CompiledKernel]:
    """For `Device.get_or_create`: every compiled variant, by its kernel and its constants."""
    return {}
