"""The signed world axes that can be a scene's `up`, and the model orientation for each."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from ti_render.core import validation
from ti_render.core.validation import Array

type UpAxis = Literal["x", "y", "z", "-x", "-y", "-z", "+x", "+y", "+z"]


class ModelAxes(NamedTuple):
    """The world directions of a model's right side, top and front: a right-handed basis."""

    right: Array
    up: Array
    front: Array

    def compute_eye_direction(self, azimuth_degrees: float, elevation_degrees: float) -> Array:
        """Return the unit vector at an azimuth from `front` and an elevation above the horizon."""
        azimuth, elevation = math.radians(azimuth_degrees), math.radians(elevation_degrees)
        horizontal = math.sin(azimuth) * self.right + math.cos(azimuth) * self.front
        return np.asarray(math.cos(elevation) * horizontal + math.sin(elevation) * self.up)


_X, _Y, _Z = np.eye(3)
MODEL_AXES: dict[str, ModelAxes] = {
    "x": ModelAxes(-_Y, _X, _Z),
    "y": ModelAxes(_X, _Y, _Z),
    "z": ModelAxes(_X, _Z, -_Y),
    "-x": ModelAxes(_Y, -_X, _Z),
    "-y": ModelAxes(_X, -_Y, -_Z),  # the front faces an OpenCV camera with the identity pose
    "-z": ModelAxes(_X, -_Z, _Y),
}
_validate_axis_name = validation.make_choice_validator(*MODEL_AXES)


def validate_up_axis(value: Any, name: str) -> Any:
    """Return an `UpAxis` that is a key of `MODEL_AXES`: a leading plus sign is removed."""
    has_plus_sign = isinstance(value, str) and value in ("+x", "+y", "+z")
    return _validate_axis_name(value[1:] if has_plus_sign else value, name)
