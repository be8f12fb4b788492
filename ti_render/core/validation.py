"""Argument validation.

`validate_*(value, name)` returns the converted value and `check_*` returns nothing. Both raise an
`Error` that names the argument. `make_*_validator` returns a `Validator`.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ti_render.core import memory
from ti_render.core.errors import Error
from ti_render.core.tensors import convert_to_numpy, is_tensor

type Array = NDArray[Any]
type Validator[T] = Callable[[Any, str], T]
type Size = tuple[int, int]

MAX_IMAGE_DIMENSION = 30_000  # pixels; keeps sub-pixel coordinates and edge steps within 32 bits
MAX_TEXELS = 16384 * 16384
MIN_VECTOR_LENGTH = 1e-300  # Taichi enables flush-to-zero, so denormals read as 0
MAX_MAGNITUDE = 1e30  # leaves float32 headroom for sums and products
_BYTES_PER_LIST_INTEGER = 48


def make_read_only(values: Array) -> Array:
    """Clear the writeable flag, so that an in-place edit fails instead of being ignored."""
    values.flags.writeable = False
    return values


def validate_numeric_array(value: Any, name: str) -> Array:
    """Return `value` as an array of real numbers, without a copy if it already is one."""
    if isinstance(value, range):  # NumPy would first expand it to a list of Python integers
        length = max((value.stop - value.start) // value.step, 0)
        memory.check_available(length * _BYTES_PER_LIST_INTEGER, f"{name}: {describe_value(value)}")
    try:
        values = convert_to_numpy(value) if is_tensor(value) else np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as cause:
        raise Error(f"{name} must be an array of numbers: {cause}") from cause
    if values.dtype.kind not in "fiub":
        raise Error(f"{name} must hold numbers, not {describe_value(value)}")
    return values


def describe_value(value: Any) -> str:
    """Return `repr(value)` for an error message, or its type if that is over 40 characters."""
    text = repr(value)
    return text if len(text) <= 40 else f"a {type(value).__name__}"


def check_shape(values: Array, name: str, shape: tuple[int | None, ...]) -> None:
    """Raise unless `values` has `shape`, in which `None` matches any length."""
    if values.shape != shape and (
        values.ndim != len(shape)
        or any(
            expected not in (None, actual)
            for expected, actual in zip(shape, values.shape, strict=True)
        )
    ):
        expected_shape = "x".join("N" if length is None else str(length) for length in shape)
        raise Error(f"{name} must have shape {expected_shape}, not {values.shape}")


def check_finite(values: Array, name: str) -> None:
    """Raise if an element is NaN, infinite or larger in magnitude than `MAX_MAGNITUDE`."""
    if values.size and not np.abs(values).max() <= MAX_MAGNITUDE:
        index = np.argwhere(~(np.abs(values) <= MAX_MAGNITUDE))[0].tolist()
        invalid_value = values[tuple(index)]
        cause = "too large" if np.isfinite(invalid_value) else "not finite (NaN or infinity)"
        raise Error(f"{name}{index or ''} is {invalid_value}, which is {cause}")


def validate_float_array(
    value: Any, name: str, shape: tuple[int | None, ...], dtype: Any = np.float64
) -> Array:
    """Return a finite, read-only, C-contiguous copy with the given `shape` and `dtype`."""
    values = validate_numeric_array(value, name)
    if values.size == 0 and shape[0] is None:
        values = np.empty((0, *(length or 0 for length in shape[1:])))
    check_shape(values, name, shape)
    memory.check_available(values.size * np.dtype(dtype).itemsize, name)
    check_finite(values.astype(np.result_type(values, np.float32), copy=False), name)
    return make_read_only(values.astype(dtype, order="C"))


def validate_vec3(value: Any, name: str) -> Array:
    values = validate_numeric_array(value, name)
    if values.shape == (3,) and math.hypot(*values.tolist()) <= MAX_MAGNITUDE:
        return make_read_only(values.astype(np.float64))  # fast path: 4x faster
    return validate_float_array(value, name, (3,))


def validate_points(value: Any, name: str) -> Array:
    """Return an array of shape [..., 3]."""
    values = validate_numeric_array(value, name)
    if values.shape[-1:] != (3,):
        raise Error(f"{name} must have shape Nx3, not {values.shape}")
    return values


def validate_direction(value: Any, name: str) -> Array:
    values = validate_vec3(value, name)
    if math.hypot(*values.tolist()) < MIN_VECTOR_LENGTH:
        raise Error(f"{name} must not be zero, but is {values.tolist()}")
    return values


def validate_matrix_like(value: Any, name: str) -> Array:
    """Like `validate_numeric_array`, but SciPy's `Rotation` and `RigidTransform` give a matrix."""
    return validate_numeric_array(value.as_matrix() if hasattr(value, "as_matrix") else value, name)


def validate_affine_matrix(value: Any, name: str) -> Array:
    matrix = validate_float_array(validate_matrix_like(value, name), name, (4, 4))
    if np.abs(matrix[3] - (0, 0, 0, 1)).max() > 1e-6:
        raise Error(
            f"{name} must have (0, 0, 0, 1) as its last row, not {tuple(matrix[3].tolist())}; "
            "matrices act on column vectors, so this one may need transposing"
        )
    return matrix


def make_float_validator(
    low: float = -math.inf, high: float = math.inf, *, strict: bool = False
) -> Validator[float]:
    """Return a validator for a finite float in [low, high], or in (low, high) if `strict`."""

    def validate(value: Any, name: str) -> float:
        result = value if type(value) is float else float(validate_float_array(value, name, ()))
        if not abs(result) <= MAX_MAGNITUDE:
            raise Error(f"{name} must be finite, not {result}")
        if not (low < result < high if strict else low <= result <= high):
            lower_text = f"above {low:g}" if strict else f"at least {low:g}"
            upper_text = (
                f" and {'below' if strict else 'at most'} {high:g}" if high < math.inf else ""
            )
            raise Error(f"{name} must be {lower_text}{upper_text}, not {result:g}")
        return result

    return validate


validate_positive = make_float_validator(0, strict=True)


def make_int_validator(low: int, high: int = 2**31 - 1) -> Validator[int]:
    """Return a validator for an integer in [low, high]."""

    def validate(value: Any, name: str) -> int:
        try:
            result = operator.index(value)
        except TypeError:
            raise Error(f"{name} must be an integer, not {describe_value(value)}") from None
        if not low <= result <= high:
            raise Error(f"{name} must be from {low} to {high}, not {result}")
        return result

    return validate


def validate_bounded_list(value: Any, name: str, max_length: int = 10_000) -> list[Any]:
    """Return an iterable's items. A huge or endless one is refused without being exhausted."""
    if not isinstance(value, Iterable):
        raise Error(f"{name} must be a list, not {describe_value(value)}")
    items = list(itertools.islice(value, max_length + 1))
    if len(items) > max_length:
        description = describe_value(value) if isinstance(value, range) else "more"
        raise Error(f"{name} must have at most {max_length:,} items, not {description}")
    return items


def validate_bool(value: Any, name: str) -> bool:
    if not isinstance(value, int | np.bool_):
        raise Error(f"{name} must be True or False, not {describe_value(value)}")
    return bool(value)


def validate_callable(value: Any, name: str) -> Callable[..., Any]:
    if not callable(value):
        raise Error(f"{name} must be a function, not {describe_value(value)}")
    function: Callable[..., Any] = value
    return function


def make_choice_validator[T](*choices: T) -> Validator[T]:
    def validate(value: Any, name: str) -> T:
        if not np.isscalar(value) or value not in choices:
            choices_text = ", ".join(map(repr, choices))
            raise Error(f"{name} must be one of {choices_text}, not {describe_value(value)}")
        return choices[choices.index(value)]

    return validate


def make_type_validator[T](expected_type: type[T]) -> Validator[T]:
    def validate(value: Any, name: str) -> T:
        if not isinstance(value, expected_type):
            raise Error(f"{name} must be a {expected_type.__name__}, not {describe_value(value)}")
        return value

    return validate


def allow_none[T](validator: Validator[T]) -> Validator[T | None]:
    return lambda value, name: None if value is None else validator(value, name)


def check_texel_count(width: int, height: int, name: str) -> None:
    if width * height > MAX_TEXELS:
        raise Error(f"{name} is {width}x{height}: the limit is 16384x16384")


_validate_dimension = make_int_validator(1, MAX_IMAGE_DIMENSION)


def validate_image_size(value: Any, name: str) -> Size:
    try:
        width, height = value
    except (TypeError, ValueError):
        raise Error(f"{name} must be (width, height), not {describe_value(value)}") from None
    return _validate_dimension(width, f"{name}: the width"), _validate_dimension(
        height, f"{name}: the height"
    )
