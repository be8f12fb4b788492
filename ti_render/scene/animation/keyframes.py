"""Keyframe interpolation, as glTF defines it for animation samplers."""

from typing import NamedTuple

import numpy as np

from ti_render.core.transforms import slerp
from ti_render.core.validation import Array

INTERPOLATIONS = ("STEP", "LINEAR", "CUBICSPLINE")


class Keyframes(NamedTuple):
    """An animation curve. Time is clamped to the range of `times`."""

    times: Array
    """K times in seconds, ascending."""
    values: Array
    """KxN; for `CUBICSPLINE` Kx3xN, each keyframe's in-tangent, value and out-tangent.
    A `STEP` curve may hold K booleans."""
    interpolation: str
    is_rotation: bool

    def evaluate(self, time: float) -> Array:
        """Return the N interpolated components at `time`."""
        is_cubic = self.interpolation == "CUBICSPLINE"
        keys = self.values[:, 1] if is_cubic else self.values
        next_index = int(self.times.searchsorted(time, side="right"))
        if next_index in (0, len(keys)) or self.interpolation == "STEP":
            key: Array = keys[max(next_index - 1, 0)]
            return key
        start, end = self.times[next_index - 1 : next_index + 1].tolist()
        t = (time - start) / (end - start)
        a, b = keys[next_index - 1 : next_index + 1]
        if is_cubic:
            out_tangent, in_tangent = self.values[next_index - 1, 2], self.values[next_index, 0]
            value = _evaluate_hermite(
                a, out_tangent * (end - start), b, in_tangent * (end - start), t
            )
            # q and -q are the same rotation, but the spline between them passes through zero.
            return a if self.is_rotation and not value.any() else value
        return slerp(a, b, t) if self.is_rotation else a + t * (b - a)


def _evaluate_hermite(a: Array, tangent_a: Array, b: Array, tangent_b: Array, t: float) -> Array:
    """Evaluate the cubic Hermite spline from `a` (t = 0) to `b` (t = 1) with the given tangents."""
    smoothstep = t * t * (3 - 2 * t)
    return np.asarray(
        a + smoothstep * (b - a) + t * (1 - t) * ((1 - t) * tangent_a - t * tangent_b)
    )
