"""False-colour images of the depth and instance ID AOVs."""

import numpy as np

from ti_render.core.color import encode_srgb8
from ti_render.core.validation import Array
from ti_render.film.previews import compute_id_colors
from ti_render.scene.colormaps import colormap

_DEPTH_COLOR_STOPS = ["#fff4be", "#fa965a", "#c43e70", "#5c2080", "#181246"]  # near to far


def _pack_palette(colors: Array) -> Array:
    """Return 256 packed RGBA words: transparent, then the 255 `colors`."""
    rgba = np.zeros((256, 4), np.uint8)
    rgba[1:, :3], rgba[1:, 3] = colors, 255
    return rgba.view(np.uint32).ravel()


_DEPTH_PALETTE = _pack_palette(encode_srgb8(colormap(np.arange(255), _DEPTH_COLOR_STOPS)))
_ID_PALETTE = _pack_palette(np.rint(255 * compute_id_colors(np.arange(255))))


def colorize_depth(depth: Array) -> Array:
    """Return HxWx4 uint8: light at the minimum of `depth` and dark at its maximum.

    The scale is logarithmic, so that a floor extending to the horizon does not use up the range.
    """
    is_hit = depth != 0
    near = depth.min(where=is_hit, initial=np.inf)
    indices = np.zeros(depth.shape, np.uint8)
    if is_hit.any():
        values = np.log(depth[is_hit]) if near > 0 else depth[is_hit]
        low, high = values.min(), values.max()
        indices[is_hit] = 1 + (values - low) * (254 / max(high - low, 1e-6))
    return _apply_palette(_DEPTH_PALETTE, indices)


def colorize_ids(ids: Array) -> Array:
    return _apply_palette(_ID_PALETTE, (ids % 255 + 1) * (ids >= 0))


def _apply_palette(palette: Array, indices: Array) -> Array:
    return np.asarray(palette.take(indices).view(np.uint8).reshape(*indices.shape, 4))
