"""False-colour previews of AOVs. Leading axes are preserved."""

import numpy as np

from ti_render.core.color import convert_hsv_to_rgb, encode_srgb
from ti_render.core.validation import Array
from ti_render.scene.colormaps import colormap

_GOLDEN_RATIO_HASH = 2654435769  # 2**32 over the golden ratio: successive ids get far-apart hues
_FIRST_HUE = 0.58  # blue; ID 0 is the default label, so it often fills the image


def make_preview(
    name: str, values: Array, colors: str, low: float | None, high: float | None
) -> Array:
    """[..., C] to [..., 4] sRGB bytes, transparent where the output has its background value."""
    if name == "color":
        return values
    if values.dtype.kind != "f":
        return _pack_rgba8(compute_id_colors(values[..., 0]), values[..., 0] >= 0)
    if values.shape[-1] == 1:
        values = values[..., 0]
        srgb, is_foreground = np.zeros((*values.shape, 3), np.float32), values != 0
        srgb[is_foreground] = _clamp_and_encode_srgb(
            colormap(values[is_foreground], colors, low, high)
        )
        return _pack_rgba8(srgb, is_foreground)
    is_foreground = np.asarray(values.any(axis=-1))
    if name in ("radiance", "albedo"):
        return _pack_rgba8(_clamp_and_encode_srgb(values), is_foreground | (name == "radiance"))
    if name == "flow":
        return _pack_rgba8(_compute_flow_colors(values, high), np.ones_like(is_foreground))
    if name == "normal":
        return _pack_rgba8(values / 2 + 0.5, is_foreground)
    if name == "uv":
        values = np.where(values == 1, 1, values % 1)
    elif name != "barycentric" and is_foreground.any():
        minimum = values[is_foreground].min(axis=0) if low is None else low
        value_range = (values[is_foreground].max(axis=0) if high is None else high) - minimum
        values = (values - minimum) / np.where(value_range == 0, 1, value_range)
    srgb = np.zeros((*is_foreground.shape, 3), np.float32)
    srgb[..., : values.shape[-1]] = values[..., :3]
    return _pack_rgba8(srgb, is_foreground)


def compute_id_colors(ids: Array) -> Array:
    """Return sRGB colours in [0, 1]. Each depends only on its ID, so it is stable across frames."""
    ids = ids.astype(np.int64)
    hue = _FIRST_HUE + ids * _GOLDEN_RATIO_HASH % 2**32 / 2**32
    return convert_hsv_to_rgb(hue, 0.7 - 0.2 * (ids % 2), 0.94 - 0.12 * (ids % 3))


def _compute_flow_colors(flow: Array, max_speed: float | None) -> Array:
    """Map direction to hue and speed to saturation, so that zero flow is white."""
    speed = np.hypot(flow[..., 0], flow[..., 1])
    hue = np.arctan2(flow[..., 1], flow[..., 0]) / (2 * np.pi)
    saturation = (speed / (max_speed or speed.max() or 1)).clip(0, 1)
    return convert_hsv_to_rgb(hue, saturation, np.ones_like(speed))


def _clamp_and_encode_srgb(linear: Array) -> Array:
    return encode_srgb(linear.clip(0, 1))


def _pack_rgba8(srgb: Array, is_foreground: Array) -> Array:
    rgba = np.full((*is_foreground.shape, 4), 255, np.uint8)
    rgba[..., :3] = np.rint(srgb.clip(0, 1) * 255)
    rgba[~is_foreground] = 0
    return rgba
