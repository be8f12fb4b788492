"""Validation of 2D and 3D polylines."""

from typing import Any

import numpy as np

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array


def validate_path_points(value: Any, name: str, min_count: int = 2) -> Array:
    """Return `value` as an Nx2 or Nx3 float array, with N >= `min_count`."""
    points = validation.validate_float_array(value, name, (None, None))
    if points.shape[1] not in (2, 3) or len(points) < min_count:
        raise Error(f"{name} must be {min_count} or more points, Nx2 or Nx3, not {points.shape}")
    return points


def pad_to_3d(points: Array) -> Array:
    """Return Nx3 points. 2D points get z = 0."""
    return np.pad(points, ((0, 0), (0, 3 - points.shape[1])))
