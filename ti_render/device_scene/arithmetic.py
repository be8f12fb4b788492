"""Lets one formula run on Python floats, on NumPy arrays, and in a kernel.

Such a formula uses Python's operators, and takes an `Arithmetic` for its other operations.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ti_render.backend.taichi_internal.pages import subscript
from ti_render.backend.taichi_internal.records import CompileTime, assign, materialize
from ti_render.backend.types import ti

type Real = Any
"""A Python float, a float64 NumPy array or a `KernelFloat`."""


class Arithmetic(NamedTuple):
    compute_length: Callable[[Real, Real, Real], Real]
    maximum: Callable[[Real, Real], Real]
    compute_sign: Callable[[Real], Real]  # 1 for zero
    round_to_float32: Callable[[Real], Real]


SCALAR_ARITHMETIC = Arithmetic(
    math.hypot, max, lambda value: -1 if value < 0 else 1, lambda value: float(np.float32(value))
)
ARRAY_ARITHMETIC = Arithmetic(
    lambda x, y, z: np.sqrt(x * x + y * y + z * z),
    np.maximum,
    lambda values: np.where(values < 0, -1, 1),
    lambda values: values.astype(np.float32),
)


def _create_operator(operation: Callable[[Any, Any], Any], is_reflected: bool = False) -> Any:
    def apply(self: "KernelFloat", other: Real) -> "KernelFloat":
        operands = self.value, _get_expression(other, self.dtype)
        return KernelFloat(operation(*operands[:: -1 if is_reflected else 1]), self.dtype)

    return apply


class KernelFloat(CompileTime):
    """In a kernel: a variable of the float type `dtype`.

    Taichi evaluates an expression again for each use, so every operator stores its result.
    """

    def __init__(self, value: Any, dtype: Any) -> None:
        self.value, self.dtype = materialize(ti.cast(value, dtype)), dtype

    __add__ = __radd__ = _create_operator(operator.add)
    __mul__ = __rmul__ = _create_operator(operator.mul)
    __sub__, __rsub__ = _create_operator(operator.sub), _create_operator(operator.sub, True)
    __truediv__ = _create_operator(operator.truediv)
    __rtruediv__ = _create_operator(operator.truediv, True)

    def __neg__(self) -> "KernelFloat":
        return KernelFloat(-self.value, self.dtype)

    def __abs__(self) -> "KernelFloat":
        return KernelFloat(ti.abs(self.value), self.dtype)


def _get_expression(value: Real, dtype: Any) -> Any:
    """A constant is built from its words, because Taichi would round a literal to float32."""
    if isinstance(value, KernelFloat):
        return value.value
    words = np.array([value], np.float32 if dtype == ti.f32 else np.float64).view(np.int32)
    return _decode_float([ti.cast(word, ti.i32) for word in words.tolist()], dtype)


def _decode_float(words: list[Any], dtype: Any) -> Any:
    """Return the float whose bits are one int32 word, or a low and a high one."""
    if dtype == ti.f32:
        return ti.bit_cast(words[0], dtype)
    low, high = (ti.cast(ti.bit_cast(word, ti.u32), ti.u64) for word in words)
    return ti.bit_cast(low | high << 32, dtype)


def _compute_kernel_length(x: KernelFloat, y: KernelFloat, z: KernelFloat) -> KernelFloat:
    return KernelFloat(ti.sqrt((x * x + y * y + z * z).value), x.dtype)


KERNEL_ARITHMETIC = Arithmetic(
    _compute_kernel_length,
    _create_operator(ti.max),
    lambda real: KernelFloat(ti.select(real.value < 0, -1, 1), real.dtype),
    lambda real: KernelFloat(ti.cast(real.value, ti.f32), real.dtype),
)


def load_floats(words: Any, first: Any, count: int, dtype: Any) -> list[KernelFloat]:
    """In a kernel: read `count` floats of `dtype` from an int32 array, from float `first` on."""
    width = 1 if dtype == ti.f32 else 2
    start = materialize(first * width)
    elements = [subscript(words, start + offset) for offset in range(count * width)]
    return [
        KernelFloat(_decode_float(elements[offset : offset + width], dtype), dtype)
        for offset in range(0, len(elements), width)
    ]


def store_float32(words: Any, first: Any, values: Any) -> None:
    """In a kernel: write `Real` `values` as float32 to an int32 array, from word `first` on."""
    first = materialize(first)
    for offset, value in enumerate(values):
        rounded = ti.cast(_get_expression(value, ti.f32), ti.f32)
        assign(subscript(words, first + offset), ti.bit_cast(rounded, ti.i32))
