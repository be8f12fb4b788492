"""Dynamic resolution: chooses the render scale that holds a target frame time."""

import math

from ti_render.core.validation import Size

_SCALE_STEP = 1 / 16
_SMOOTHING = 0.4  # weight of a new timing in the moving average, which damps outliers


class DynamicResolution:
    """Models frame time as a fixed cost, such as geometry, plus a cost proportional to area."""

    def __init__(self, min_scale: float) -> None:
        self._min_scale, self._scale = min_scale, 1.0
        self._full_resolution_seconds: float | None = None
        self._fixed_seconds, self._area_seconds = 0.0, 0.0

    @property
    def has_timings(self) -> bool:
        return self._area_seconds > 0 or self._fixed_seconds > 0

    def record(self, scale: float, seconds: float) -> None:
        area = scale * scale
        expected = self._fixed_seconds + self._area_seconds * area
        if 0 < expected < seconds:
            seconds = expected + _SMOOTHING * (seconds - expected)
        if scale == 1:
            self._full_resolution_seconds = seconds
        # Nearer to 1, timing noise dominates the estimate.
        elif self._full_resolution_seconds is not None and area < 0.6:
            fixed_estimate = (seconds - self._full_resolution_seconds * area) / (1 - area)
            self._fixed_seconds += _SMOOTHING * (max(fixed_estimate, 0) - self._fixed_seconds)
        self._fixed_seconds = min(self._fixed_seconds, seconds)
        self._area_seconds = (seconds - self._fixed_seconds) / area

    def choose_scale(self, budget_seconds: float) -> float:
        """Return the factor for width and height at which a frame takes about `budget_seconds`."""
        if self._area_seconds <= 0:
            return 1.0
        # If the fixed cost alone exceeds the budget, a lower resolution would gain little.
        area_budget = max(budget_seconds - self._fixed_seconds, self._fixed_seconds / 2)
        ideal_scale = math.sqrt(area_budget / self._area_seconds)
        if ideal_scale > 0.85:  # upscaling has a cost too
            self._scale = 1.0
        # hysteresis: an oscillating size would flicker.
        elif abs(ideal_scale - self._scale) > _SCALE_STEP:
            self._scale = max(round(ideal_scale / _SCALE_STEP) * _SCALE_STEP, self._min_scale)
        return self._scale


def scale_size(size: Size, scale: float) -> Size:
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)
