"""References to a user's Taichi fields, ndarrays and tensors, which are read in every frame."""

import math
import sys
from typing import Any

import numpy as np

from ti_render.core.errors import Error
from ti_render.core.tensors import convert_to_numpy, is_tensor
from ti_render.core.validation import Array, Validator, describe_value


class ExternalArray:
    """A reference to a Taichi field or ndarray, which `np.asarray` reads as float32 rows.

    Attributes:
        source: The field or ndarray. Its axes are flattened into rows, last axis fastest.
        shape: (rows,) for scalars, or (rows, width).
    """

    dtype = np.dtype(np.float32)

    def __init__(self, source: Any, width: int, name: str) -> None:
        if not hasattr(source, "dtype") or getattr(source, "m", 1) != 1:
            raise Error(
                f"{name} must be a field or ndarray of scalars or vectors, "
                f"not {describe_value(source)}"
            )
        axes = tuple(source.shape)
        if hasattr(source, "n"):
            axes += (source.n,)
        is_scalar = width == 1 and getattr(source, "n", 1) == 1
        if not (len(axes) > (width > 1) and (is_scalar or axes[-1] == width)):
            expected = "a scalar" if width == 1 else f"{width} values"
            raise Error(f"{name} must have {expected} for each element, not shape {axes}")
        self.source, self.name, self._runtime = source, name, _get_taichi_runtime()
        self.shape = (math.prod(axes),) if width == 1 else (math.prod(axes[:-1]), width)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the current values, because a field is valid only in its own process."""
        return np.asarray, (np.asarray(self),)

    def check_runtime_alive(self) -> None:
        if self._runtime is not _get_taichi_runtime():
            raise Error(
                f"{self.name} was made before the last ti.init: assign a new field or ndarray"
            )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        self.check_runtime_alive()
        return np.asarray(self.source.to_numpy().reshape(self.shape), dtype or self.dtype)


class ExternalTensor(ExternalArray):
    """A reference to a PyTorch tensor, whose first axis indexes the rows."""

    def __init__(self, source: Any, name: str) -> None:
        self.source, self.name, self.shape = source.detach(), name, tuple(source.shape)

    def check_runtime_alive(self) -> None:
        pass

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(convert_to_numpy(self.source), dtype or self.dtype)


def is_taichi_array(value: Any) -> bool:
    return (
        type(value).__module__.startswith("taichi.")
        and hasattr(value, "to_numpy")
        and hasattr(value, "shape")
    )


def allow_external_array(validator: Validator[Array], width: int) -> Validator[Any]:
    """Extend `validator` to accept external arrays with `width` values per row."""

    def validate(value: Any, name: str) -> Any:
        row_shape = (width,) if width > 1 else ()
        if isinstance(value, ExternalArray) and value.shape[1:] == row_shape:
            return value
        if (
            is_tensor(value)
            and value.is_floating_point()
            and value.ndim
            and value.shape[1:] == row_shape
        ):
            return ExternalTensor(value, name)
        if not is_taichi_array(value):
            return validator(value, name)
        if "f" not in str(getattr(value, "dtype", "f")):
            raise Error(f"{name} must be a field or ndarray of floats, not of {value.dtype}")
        return ExternalArray(value, width, name)

    return validate


def _get_taichi_runtime() -> Any:
    """Return Taichi's current runtime. Any caller that has a field has imported Taichi."""
    return sys.modules["taichi"].lang.impl.get_runtime()
