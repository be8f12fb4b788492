"""Colour space conversions, and validation of colour arguments into linear RGB."""

import re
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array

type Color = ArrayLike
"""Linear floats (one for a grey, or three), a uint8 array in sRGB, or `"#rrggbb"` in sRGB. A fourth
value, or `"#rrggbbaa"`, adds alpha."""


def decode_srgb(encoded: Array) -> Array:
    """Convert sRGB values in [0, 1] to linear (the IEC 61966-2-1 transfer function)."""
    return np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)


def encode_srgb(linear: Array) -> Array:
    """Convert non-negative linear values to sRGB, without clamping."""
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def convert_hsv_to_rgb(hue: Array, saturation: Array, value: Array) -> Array:
    """Return [..., 3] RGB from three arrays of one shape. `hue` is in [0, 1], with red at 0."""
    sector = (6 * hue[..., None] + (5, 3, 1)) % 6
    ramp = np.minimum(sector, 4 - sector).clip(0, 1)
    return np.asarray(value[..., None] * (1 - saturation[..., None] * ramp))


LINEAR_FROM_SRGB8 = decode_srgb(np.arange(256) / 255)
_SRGB8_THRESHOLDS = decode_srgb(np.arange(0.5, 255) / 255)


def encode_srgb8(linear: Array) -> Array:
    """Convert linear values to the nearest uint8 sRGB codes."""
    return np.asarray(np.searchsorted(_SRGB8_THRESHOLDS, linear), np.uint8)


def _validate_linear(values: Array, name: str, shape: tuple[int | None, ...], dtype: Any) -> Array:
    """Return non-negative linear floats of `shape`, decoding uint8 as sRGB."""
    if values.dtype == np.uint8:
        values = LINEAR_FROM_SRGB8[values]
    elif values.dtype.kind in "iu" and values.size and values.max() > 1 and len(shape) > 1:
        raise Error(
            f"{name} holds integers above 1 (up to {values.max()}, as {values.dtype}): "
            "use uint8 for sRGB bytes, or linear floats"
        )
    result = validation.validate_float_array(values, name, shape, dtype)
    if result.size and result.min() < 0:
        raise Error(f"{name} must not be negative, but holds {result.min():g}")
    return result


def split_alpha(value: Color, name: str) -> tuple[Array, float | None]:
    """Return one colour's numbers without its alpha, and the alpha from 0 to 1 if it has one."""
    if isinstance(value, str):
        if not re.fullmatch("#([0-9a-fA-F]{2}){3,4}", value):
            raise Error(f'{name} must be numbers or "#rrggbb", not {value!r}')
        value = np.frombuffer(bytes.fromhex(value[1:]), np.uint8)
    values = validation.validate_numeric_array(value, name)
    if values.shape != (4,):
        return values, None
    alpha = float(values[3]) / (255 if values.dtype == np.uint8 else 1)
    if not 0 <= alpha <= 1:
        raise Error(f"{name}: alpha must be from 0 to 1, not {alpha:g}; for sRGB bytes use uint8")
    return values[:3], alpha


def validate_rgb(value: Color, name: str) -> Array:
    """Return one opaque colour as three linear float64 values."""
    values, alpha = split_alpha(value, name)
    if alpha not in (None, 1):
        raise Error(f"{name} cannot be transparent, but its alpha is {alpha:g}")
    return _validate_linear(
        np.full(3, values) if values.ndim == 0 else values, name, (3,), np.float64
    )


def validate_reflectance(value: Color, name: str) -> Array:
    """Like `validate_rgb`, but reject integers such as (255, 0, 0), meant as sRGB bytes."""
    color = validate_rgb(value, name)
    if color.max() > 16 and np.asarray(value).dtype.kind == "i" and np.ndim(value):
        raise Error(
            f"{name} holds large integers (up to {color.max():g}): "
            'use "#rrggbb" or uint8 for sRGB, or floats'
        )
    return color


def validate_color_array(value: ArrayLike, name: str) -> Array:
    """Return Nx3 or Nx4 linear float32 colours. The alpha column is dropped if it is all 1."""
    values = validation.validate_numeric_array(value, name)
    if values.ndim != 2 or values.shape[1] != 4:
        return _validate_linear(values, name, (None, 3), np.float32)
    colors, alphas = validate_color_array(values[:, :3], name), values[:, 3:]
    alphas = validation.validate_float_array(
        alphas / 255 if values.dtype == np.uint8 else alphas, name, (None, 1)
    )
    if (alphas >= 1).all():
        return colors
    return validation.make_read_only(np.hstack([colors, alphas.clip(0, 1)], dtype=np.float32))


def drop_unset_alpha(colors: Array) -> Array:
    """Drop the alpha column of Nx4 `colors` if it is all 0, as 3D scanners write an unset alpha."""
    return colors if colors[:, 3:].any() else colors[:, :3]
