"""Colour maps for scalar values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ti_render.core import validation
from ti_render.core.color import Color, validate_reflectance
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.scene.external_arrays import ExternalArray, is_taichi_array

# Evenly spaced stops. The first two are Smith and van der Walt's (CC0), and the third Moreland's.
COLORMAPS = {
    "viridis": "440154 482878 3e4989 31688e 26828e 1f9e89 35b779 6ece58 b5de2b fde725",
    "inferno": "000004 1b0c41 4a0c6b 781c6d a52c60 cf4446 ed6925 fb9b06 f7d13d fcffa4",
    "coolwarm": "3b4cc0 8db0fe dddddd f49a7b b40426",
    "grey": "000000 404040 808080 bfbfbf ffffff",
}


class ColormappedArray(ExternalArray):
    """An external array of scalars with a colour map applied, so that it reads as Nx3 colours."""

    def __init__(self, source: Any, stops: Array, limits: tuple[float | None, ...]) -> None:
        super().__init__(source, 1, "the colour map's values")
        self.values, self.stops, self.limits = ExternalArray(source, 1, self.name), stops, limits
        self.shape = len(self.values), 3

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return _apply_colormap(np.asarray(self.values), self.stops, self.limits).astype(
            dtype or self.dtype
        )


def colormap(
    values: Any,
    colors: str | Sequence[Color] = "viridis",
    low: float | None = None,
    high: float | None = None,
) -> Any:
    """Linear colours, [..., 3], for scalars: to assign to `colors` or to use as a texture.

    Args:
        values: An array; or a Taichi field or ndarray, which is then read in every frame.
        colors: `viridis`, `inferno`, `coolwarm` or `grey`, or a sequence of two or more colours.
        low, high: The values at the map's two ends. By default, the minimum and the maximum.
    """
    if isinstance(colors, str):
        colors = [
            f"#{stop}"
            for stop in COLORMAPS[
                validation.make_choice_validator(*COLORMAPS)(colors, "colors")
            ].split()
        ]
    if not isinstance(colors, Sequence | np.ndarray) or len(colors) < 2:
        raise Error(
            "colors must name a colour map, or be two or more colours, "
            f"not {validation.describe_value(colors)}"
        )
    stops = np.array([validate_reflectance(stop, "colors") for stop in colors], np.float32)
    validate_limit = validation.allow_none(validation.make_float_validator())
    limits = validate_limit(low, "low"), validate_limit(high, "high")
    if is_taichi_array(values):
        return ColormappedArray(values, stops, limits)
    array = validation.validate_numeric_array(values, "values")
    return _apply_colormap(
        validation.validate_float_array(array, "values", array.shape), stops, limits
    )


def compute_normalization(
    limits: tuple[float | None, ...], minimum: float, maximum: float
) -> tuple[float, float]:
    """Return (low, scale) such that `(value - low) * scale` is the position in the map, 0 to 1.

    `minimum` and `maximum` of the data replace the `limits` that are `None`.
    """
    low, high = (
        default if limit is None else limit
        for limit, default in zip(limits, (minimum, maximum), strict=True)
    )
    return low, 1 / (high - low) if abs(high - low) > 1e-30 else 0.0


def _apply_colormap(values: Array, stops: Array, limits: tuple[float | None, ...]) -> Array:
    """Interpolate `stops` in gamma-2 space, which is approximately perceptually uniform."""
    low, scale = compute_normalization(
        limits, *((values.min(), values.max()) if values.size else (0, 0))
    )
    stop_positions = np.linspace(0, 1, len(stops))
    encoded = [
        np.interp((values - low) * scale, stop_positions, channel) for channel in np.sqrt(stops.T)
    ]
    return np.stack(encoded, axis=-1).astype(np.float32) ** 2
