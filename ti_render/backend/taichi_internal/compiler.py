"""Compiles a kernel, under Taichi settings that apply to our kernels only."""

import contextlib
import gc
import inspect
import itertools
import warnings
from collections.abc import Callable, Iterator
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple

from ti_render.backend import types
from ti_render.backend.runtime import Device
from ti_render.backend.taichi_internal import front_end
from ti_render.backend.taichi_internal.pages import Pages
from ti_render.backend.taichi_internal.parameters import declare_parameter
from ti_render.backend.types import AnyArray, Ref, UntypedArray, ti

_SETTINGS = {
    "default_fp": ti.f32,
    "default_ip": ti.i32,
    "debug": False,  # its overflow checks would stop at arithmetic that is meant to wrap
    "make_cpu_multithreading_loop": False,  # hand out tasks on demand, not in equal shares
    "fast_math": False,  # reordered sums would let rays slip between neighbouring triangles
    "advanced_optimization": True,
    # These two passes take quadratic time on long kernels, and the back ends do the same work.
    "cfg_optimization": False,
    "opt_level": 0,
    # Both are part of the cache key, and are fixed so that one entry serves every value. The
    # thread pool clamps a kernel's thread count to its own size; the seed is used only by ti.init.
    "cpu_max_num_threads": 1 << 16,
    "random_seed": 0,
}
# Settings that do not affect a kernel's code. Taichi leaves `print_ir_dbg_info` uninitialised.
_UNHASHED_SETTING_PREFIXES = ("_", "device_memory", "num_compile", "offline_cache", "print_")

_variant_numbers = itertools.count()


class KernelVariant(NamedTuple):
    """A kernel with one set of constants.

    Attributes:
        groups: For each parameter of `function`, its argument group's type, or `None`.
        kinds: The annotation of each parameter, with groups flattened.
        arguments: For each of `kinds`, the constant, or the result of `get_argument_type`.
    """

    function: Callable[..., None]
    groups: list[Any]
    kinds: list[Any]
    arguments: list[Any]


class ArrayType(NamedTuple):
    """All that `declare_parameter` may know of an array."""

    dtype: Any = None
    element_type: Any = None
    shape: tuple[None, ...] = (None,)


class KernelSource(NamedTuple):
    """Taichi's kernel object, with its name and a flag for each parameter that it declares."""

    kernel: Any
    name: str
    is_array_parameter: list[bool]


def get_argument_type(kind: Any, value: Any) -> Any:
    """Return a substitute for the run-time argument `value`, without its contents or its size."""
    if type(value) is Pages:
        return Pages([None] * len(value))
    if kind is AnyArray:
        return ArrayType(element_type=value.element_type, shape=(None,) * len(value.shape))
    return ArrayType(dtype=value.dtype) if kind is UntypedArray else None


def describe_arguments(variant: KernelVariant) -> tuple[Any, ...]:
    """Return the variant's parameters and constants. Array kinds differ only in their names."""
    kind_names = {id(value): name for name, value in vars(types).items()}
    kinds = [kind_names.get(id(kind), kind) for kind in variant.kinds]
    return variant.groups, kinds, variant.arguments


def describe_settings(device: Device) -> list[str]:
    """Return the settings that the user controls, and that kernels are compiled with."""
    config = device.taichi.program.config()
    settings = [
        f"{name}={getattr(config, name)}"
        for name in dir(config)
        if name not in _SETTINGS and not name.startswith(_UNHASHED_SETTING_PREFIXES)
    ]
    return [*settings, f"short_circuit={device.taichi.runtime.short_circuit_operators}"]


def declare_kernel(device: Device, variant: KernelVariant) -> KernelSource:
    """Return a kernel with the variant's parameters and no body, for making launch contexts."""
    return _create_kernel(device, variant, lambda _: None)


def run_front_end(device: Device, variant: KernelVariant) -> KernelSource:
    def generate_body(parameters: list[Any]) -> None:
        _as_inlined_function(variant.function)(*_regroup(parameters, variant.groups))

    device.taichi.runtime.materialize()  # fields that the user has created since the last kernel
    return _create_kernel(device, variant, generate_body)


def run_back_end(device: Device, source: KernelSource, bypasses_cache: bool = False) -> Any:
    """Return the compiled data of `source`. Only its first compilation can bypass the cache."""
    program = device.taichi.program
    # A new seed makes a new key, which even Taichi's in-memory cache does not have.
    overrides = {"offline_cache": False, "random_seed": next(_variant_numbers) + 1}
    with _apply_compiler_settings(device, overrides if bypasses_cache else {}):
        return program.compile_kernel(program.config(), program.get_device_caps(), source.kernel)


def _create_kernel(
    device: Device, variant: KernelVariant, generate_body: Callable[[list[Any]], None]
) -> KernelSource:
    runtime, no_autodiff = device.taichi.runtime, ti._lib.core.AutodiffMode.NONE
    is_array_parameter: list[bool] = []

    def generate_kernel(kernel: Any) -> None:
        runtime.inside_kernel = True
        runtime.compiling_callable = _ParameterRecorder(kernel, is_array_parameter)
        runtime.current_kernel = SimpleNamespace(
            ast_builder=kernel.ast_builder, autodiff_mode=no_autodiff
        )
        try:
            kernel.finalize_rets()
            parameters = [
                value if kind is Ref else declare_parameter(device, kind, value)
                for kind, value in zip(variant.kinds, variant.arguments, strict=True)
            ]
            kernel.finalize_params()
            runtime.compiling_callable = kernel
            generate_body(parameters)
        finally:
            runtime.inside_kernel, runtime.compiling_callable = False, None
            runtime.current_kernel = None

    name = f"{variant.function.__name__}_c{next(_variant_numbers)}_0"  # in Taichi's own pattern
    with _apply_compiler_settings(device, {}), runtime.src_info_guard(""):
        kernel = device.taichi.program.create_kernel(generate_kernel, name, no_autodiff)
    return KernelSource(kernel, name, is_array_parameter)


class _ParameterRecorder:
    """Forwards to a Taichi kernel, and records whether each declared parameter is an array."""

    def __init__(self, kernel: Any, is_array_parameter: list[bool]) -> None:
        self._kernel, self._is_array_parameter = kernel, is_array_parameter

    def __getattr__(self, name: str) -> Any:
        if name.startswith("insert_"):
            self._is_array_parameter.append(name != "insert_scalar_param")
        return getattr(self._kernel, name)


def _as_inlined_function(function: Callable[..., None]) -> Any:
    """Return `function` as a `ti.func` that takes every argument by reference.

    Taichi inlines it, so its outermost loops are the kernel's parallel loops.
    """
    copy = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    copy.__annotations__ = dict.fromkeys(inspect.signature(function).parameters, Ref)
    return ti.lang.kernel_impl.Func(copy)


def _regroup(parameters: list[Any], groups: list[Any]) -> list[Any]:
    remaining = iter(parameters)
    return [
        group._make(itertools.islice(remaining, len(group._fields))) if group else next(remaining)
        for group in groups
    ]


@contextlib.contextmanager
def _apply_compiler_settings(device: Device, overrides: dict[str, Any]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:

        def replace(owner: Any, name: str, value: Any) -> None:
            # `getattr` would unwrap a class's static method.
            previous = vars(owner)[name] if isinstance(owner, type) else getattr(owner, name)
            if isinstance(previous, type(ti.f32)):  # the config hands out references to its members
                previous = getattr(ti, previous.to_string())
            stack.callback(setattr, owner, name, previous)
            setattr(owner, name, value)

        for name, value in (_SETTINGS | overrides).items():
            replace(device.taichi.program.config(), name, value)
            if name.startswith("default_"):
                replace(device.taichi.runtime, name, value)
        for replacement in front_end.list_replacements():
            replace(*replacement)
        if gc.isenabled():
            stack.callback(gc.enable)
            gc.disable()
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore", DeprecationWarning)  # of Python's own `ast`, in Taichi
        yield
