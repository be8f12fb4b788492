"""Primitive assembly: how each glTF mode groups indices into points, lines or triangles."""

from collections.abc import Callable

import numpy as np

from ti_render.core.validation import Array


def _assemble_list(indices: Array, corner_count: int) -> Array:
    """Leftover indices are dropped, as in OpenGL."""
    return indices[: len(indices) // corner_count * corner_count].reshape(-1, corner_count)


def _assemble_line_strip(indices: Array) -> Array:
    return np.column_stack([indices[:-1], indices[1:]])


def _assemble_triangle_strip(indices: Array) -> Array:
    triangles = np.column_stack([indices[:-2], indices[1:-1], indices[2:]])
    triangles[1::2] = triangles[1::2][:, [0, 2, 1]]
    return triangles


def _assemble_triangle_fan(indices: Array) -> Array:
    return np.column_stack([indices[1:-1], indices[2:], indices[:1].repeat(len(indices[2:]))])


TRIANGLES = 4
# Mode: (vertices per element, assembly function).
MODES: dict[int, tuple[int, Callable[[Array], Array]]] = {
    0: (1, lambda indices: _assemble_list(indices, 1)),
    1: (2, lambda indices: _assemble_list(indices, 2)),
    2: (2, lambda indices: _assemble_line_strip(np.append(indices, indices[:1]))),
    3: (2, _assemble_line_strip),
    TRIANGLES: (3, lambda indices: _assemble_list(indices, 3)),
    5: (3, _assemble_triangle_strip),
    6: (3, _assemble_triangle_fan),
}
