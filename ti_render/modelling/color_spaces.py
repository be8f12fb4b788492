"""Converts colours among RGB, sRGB, CMY, HSV and CIE XYZ."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from ti_render.core import validation
from ti_render.core.color import Color, convert_hsv_to_rgb, decode_srgb, encode_srgb, validate_rgb
from ti_render.core.errors import Error
from ti_render.core.validation import Array

type ColorSpace = Literal["rgb", "srgb", "cmy", "hsv", "xyz"]

# The xyz chromaticities of the sRGB primaries, scaled so that they sum to the D65 white point.
_PRIMARIES = np.array([(0.64, 0.33, 0.03), (0.3, 0.6, 0.1), (0.15, 0.06, 0.79)]).T
_XYZ_FROM_RGB = _PRIMARIES * np.linalg.solve(_PRIMARIES, np.array([0.3127, 0.329, 0.3583]) / 0.329)


def convert_color(colors: Color, source: ColorSpace, target: ColorSpace) -> Array:
    """Convert `colors` [..., 3] from `source` to `target`, as float64, without gamut clipping.

    `rgb` is linear, and may also be given as sRGB uint8 or `"#rrggbb"`. `srgb` is its encoding, in
    [0, 1]. `cmy` and `hsv` are computed from linear `rgb`; hue is in [0, 1) with red at 0. In
    `xyz`, white has Y = 1.
    """
    validate_space = validation.make_choice_validator(*_CONVERSIONS)
    decode = _CONVERSIONS[validate_space(source, "source")].to_rgb
    encode = _CONVERSIONS[validate_space(target, "target")].from_rgb
    is_hex_string = isinstance(colors, str)
    values = (
        validate_rgb(colors, "colors")
        if is_hex_string
        else validation.validate_points(colors, "colors")
    )
    if is_hex_string or values.dtype == np.uint8:
        if source not in ("rgb", "srgb"):
            raise Error(f'uint8 and "#rrggbb" colors are sRGB: source cannot be {source!r}')
        return encode(values.copy() if is_hex_string else decode_srgb(values / 255))
    values = values.astype(np.float64)
    validation.check_finite(values, "colors")
    return encode(decode(values))


def _decode_signed_srgb(encoded: Array) -> Array:
    return np.asarray(np.copysign(decode_srgb(np.abs(encoded)), encoded))


def _encode_signed_srgb(linear: Array) -> Array:
    return np.asarray(np.copysign(encode_srgb(np.abs(linear)), linear))


def _convert_hsv_to_rgb(hsv: Array) -> Array:
    return convert_hsv_to_rgb(hsv[..., 0], hsv[..., 1], hsv[..., 2])


def _convert_rgb_to_hsv(colors: Array) -> Array:
    value, chroma, max_channel = (
        colors.max(axis=-1),
        np.ptp(colors, axis=-1),
        colors.argmax(axis=-1),
    )
    red, green, blue = np.moveaxis(colors, -1, 0)
    hue_offset = np.choose(max_channel, [green - blue, blue - red, red - green])
    hue = (2 * max_channel + hue_offset / np.where(chroma, chroma, 1)) / 6 % 1
    return np.stack([hue, chroma / np.where(value, value, 1), value], axis=-1)


class _Conversions(NamedTuple):
    to_rgb: Callable[[Array], Array]
    from_rgb: Callable[[Array], Array]


_CONVERSIONS = {
    "rgb": _Conversions(lambda colors: colors, lambda colors: colors),
    "srgb": _Conversions(_decode_signed_srgb, _encode_signed_srgb),
    "cmy": _Conversions(lambda cmy: 1 - cmy, lambda colors: 1 - colors),
    "hsv": _Conversions(_convert_hsv_to_rgb, _convert_rgb_to_hsv),
    "xyz": _Conversions(
        lambda xyz: xyz @ np.linalg.inv(_XYZ_FROM_RGB).T, lambda colors: colors @ _XYZ_FROM_RGB.T
    ),
}
