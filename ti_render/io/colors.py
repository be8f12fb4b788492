"""Decodes vertex and face colours, which files store as sRGB scaled to 1, 255 or 65535."""

import numpy as np

from ti_render.core.color import decode_srgb, drop_unset_alpha
from ti_render.core.validation import Array
from ti_render.io import repair
from ti_render.io.faces import IndexedAttribute
from ti_render.io.files import ModelFiles
from ti_render.io.ragged import Ragged


def decode_colors(encoded: Array) -> Array:
    """Convert Nx3 or Nx4 sRGB colours to linear floats. uint8 stays sRGB-encoded."""
    encoded = drop_unset_alpha(encoded)
    if encoded.dtype == np.uint8:
        return encoded
    return np.hstack(
        [decode_srgb(_normalize_channels(encoded[:, :3])), _normalize_channels(encoded[:, 3:])]
    )


def decode_valid_colors(encoded: Array, name: str, files: ModelFiles) -> Array | None:
    """Like `decode_colors`, but a non-finite row is white. Returns None if no row is finite."""
    if repair.is_finite(encoded):
        return decode_colors(encoded)
    is_valid = repair.find_finite_rows(encoded)
    repair.warn_invalid_rows(is_valid, name, files)
    if not is_valid.any():
        return None
    valid_colors = decode_colors(encoded[is_valid])
    colors = np.ones((len(encoded), valid_colors.shape[1]))
    colors[is_valid] = valid_colors
    return colors


def extract_colors(
    numbers: Array, starts: Array, sizes: Array, name: str, files: ModelFiles
) -> Array | None:
    """Return linear Nx3 or Nx4 colours from the runs `numbers[start : start + size]`.

    A run of fewer than 3 values is white, as is a non-finite one. Returns None if all are.
    """
    has_color, has_alpha = sizes >= 3, sizes >= 4
    if not has_color.any():
        return None
    rgb = decode_valid_colors(numbers[starts[has_color, None] + np.arange(3)], name, files)
    if rgb is None:
        return None
    colors = np.ones((len(sizes), 4))
    colors[has_color, :3] = rgb
    alphas = numbers[starts[has_alpha, None] + 3]
    if not (is_valid := repair.find_finite_rows(alphas)).all():
        repair.warn_invalid_rows(is_valid, f"alpha of {name}", files)
    colors[np.flatnonzero(has_alpha)[is_valid], 3:] = _normalize_channels(alphas[is_valid])
    return drop_unset_alpha(colors)


def select_corner_colors(
    vertex_colors: Array | None, face_colors: Array | None, faces: Ragged
) -> IndexedAttribute | None:
    """Return per-corner colours, from the vertices if they have any.

    Face colours win if they vary while the vertex colours are uniform: an exporter's default.
    """
    if face_colors is not None and (
        vertex_colors is None or _is_uniform(vertex_colors) > _is_uniform(face_colors)
    ):
        return IndexedAttribute(face_colors, np.repeat(np.arange(len(face_colors)), faces.sizes))
    return None if vertex_colors is None else IndexedAttribute(vertex_colors, faces.values)


def _normalize_channels(encoded: Array) -> Array:
    """Scale to [0, 1], inferring the white level (1, 255 or 65535) from the largest value."""
    max_value = encoded.max(initial=0)
    if encoded.dtype.kind == "f" and max_value < 2:  # exporters slightly exceed 1
        white_level = 1
    else:
        white_level = 255 if max_value < 256 else 65535
    return np.asarray(np.clip(encoded / white_level, 0, 1))


def _is_uniform(colors: Array) -> bool:
    return bool((colors == colors[0]).all())
