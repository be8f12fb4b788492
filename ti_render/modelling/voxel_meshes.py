"""The surface of a grid of voxels."""

import itertools

import numpy as np
from numpy.typing import ArrayLike

from ti_render.core import validation
from ti_render.core.color import validate_color_array
from ti_render.core.errors import Error
from ti_render.scene.geometry import Geometry
from ti_render.scene.procedural.displacement import MAX_TRIANGLES

_UNIT_SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])


def voxels(filled: ArrayLike, colors: ArrayLike | None = None, size: float = 1.0) -> Geometry:
    """The faces between filled and empty cells of a grid `[x, y, z]`, centred on the origin.

    Args:
        filled: Booleans or integers; 0 is empty.
        colors: A colour for each cell (X x Y x Z x 3), or a palette (Nx3) that `filled` indexes.
        size: The edge length of a cell.
    """
    cells = validation.validate_numeric_array(filled, "filled")
    size = validation.validate_positive(size, "size")
    validation.check_shape(cells, "filled", (None, None, None))
    if cells.dtype.kind == "f":
        raise Error(f"filled must hold booleans or integers, not {cells.dtype}: apply a threshold")
    is_solid, face_directions = np.pad(cells != 0, 1), list(itertools.product(range(3), (1, -1)))
    exposed_masks = [
        (is_solid & ~np.roll(is_solid, -sign, axis))[1:-1, 1:-1, 1:-1]
        for axis, sign in face_directions
    ]
    if (triangle_count := 2 * sum(map(np.count_nonzero, exposed_masks))) > MAX_TRIANGLES:
        raise Error(f"filled gives {triangle_count:,} triangles: the limit is {MAX_TRIANGLES:,}")

    cells_by_direction, corners, normals = [np.argwhere(each) for each in exposed_masks], [], []
    for (axis, sign), face_cells in zip(face_directions, cells_by_direction, strict=True):
        axis_vector, *face_axes = np.roll(np.eye(3), -axis, axis=0)
        square = _UNIT_SQUARE[::sign] @ face_axes + axis_vector * (sign > 0)
        corners.append((face_cells[:, None] + square).reshape(-1, 3))
        normals.append(np.tile(sign * axis_vector, (4 * len(face_cells), 1)))
    positions = (np.vstack(corners) - np.divide(cells.shape, 2)) * size
    triangles = np.arange(0, len(positions), 4)[:, None] + (0, 1, 2, 0, 2, 3)
    uvs = np.tile(_UNIT_SQUARE, (len(triangles), 1))
    geometry = Geometry(positions, triangles.reshape(-1, 3), np.vstack(normals), uvs)
    if colors is not None:
        values = validation.validate_numeric_array(colors, "colors")
        cell_indices = tuple(np.vstack(cells_by_direction).T)
        if values.ndim != 2:
            validation.check_shape(values, "colors", (*cells.shape, None))
        elif cells.min(initial=0) < 0 or cells.max(initial=0) >= len(values):
            raise Error(
                f"filled must index the {len(values)} colors, but ranges from {cells.min()} to "
                f"{cells.max()}"
            )
        face_colors = (
            values[cells[cell_indices].astype(np.intp)]
            if values.ndim == 2
            else values[cell_indices]
        )
        geometry.colors = np.repeat(validate_color_array(face_colors, "colors"), 4, axis=0)
    return geometry
