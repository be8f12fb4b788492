"""Imports OpenUSD, with its resolver plugins disabled. Only a child process imports this."""

import os
from typing import Any

import numpy as np

from ti_render.core.optional_imports import import_optional
from ti_render.core.validation import Array

os.environ.update(
    PXR_AR_DISABLE_PLUGIN_RESOLVER="1",
    PXR_AR_DISABLE_PLUGIN_URI_RESOLVERS="1",
    PXR_WORK_THREAD_LIMIT="1",  # each thread's stack and heap count against the memory limit
)
Sdf, Tf, Usd, UsdGeom, UsdShade, UsdSkel = (
    import_optional(f"pxr.{name}", "usd", "reading USD")
    for name in ("Sdf", "Tf", "Usd", "UsdGeom", "UsdShade", "UsdSkel")
)


def convert_array(values: Any, dtype: Any, *row_shape: int) -> Array:
    """Copy an array value. One that is not authored is empty."""
    return np.array(() if values is None else values, dtype).reshape(-1, *row_shape)


def convert_matrices(matrices: Any) -> Array:
    """USD's matrices act on row vectors. Its tools ignore their projective terms."""
    result = np.array(matrices, np.float64).swapaxes(-1, -2)
    result[..., 3, :] = 0, 0, 0, 1
    return result


def describe_library_error(cause: Exception) -> str:
    """Return the first message of a `Tf.ErrorException`, without its C++ source location."""
    return str(getattr(cause.args[0], "commentary", cause) if cause.args else cause).strip()
