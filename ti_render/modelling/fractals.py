"""Koch curves and fractal terrain."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.scene import shapes
from ti_render.scene.geometry import Geometry

_MAX_SEGMENTS = 1 << 24
_SNOWFLAKE_VERTICES = ((-0.5, -math.sqrt(3) / 6), (0, math.sqrt(3) / 3), (0.5, -math.sqrt(3) / 6))
_KOCH_GENERATOR = ((0, 0), (1, 0), (1.5, math.sqrt(3) / 2), (2, 0), (3, 0))


def koch(
    levels: int,
    initiator: ArrayLike = (*_SNOWFLAKE_VERTICES, _SNOWFLAKE_VERTICES[0]),
    generator: ArrayLike = _KOCH_GENERATOR,
) -> Array:
    """Replace each segment of `initiator` with `generator`, `levels` times. Returns Nx2 points.

    Both are Nx2 polylines. A similarity transform maps the generator's endpoints to each segment's.
    The defaults give the Koch snowflake.
    """
    levels = validation.make_int_validator(0, 64)(levels, "levels")
    points, motif = (
        _validate_complex_path(initiator, "initiator"),
        _validate_complex_path(generator, "generator"),
    )
    if motif[0] == motif[-1]:
        raise Error(
            f"generator must not end at its first point, ({motif[0].real:g}, {motif[0].imag:g})"
        )
    if (len(points) - 1) * (len(motif) - 1) ** levels > _MAX_SEGMENTS:
        raise Error(f"levels={levels} gives more than {_MAX_SEGMENTS:,} segments")
    motif = (motif[:-1] - motif[0]) / (motif[-1] - motif[0])
    for _ in range(levels):
        points = np.append(points[:-1, None] + np.diff(points)[:, None] * motif, points[-1])
    return np.column_stack([points.real, points.imag])


def _validate_complex_path(value: ArrayLike, name: str) -> Array:
    """Return Nx2 points as N complex numbers, so that a product rotates and scales them."""
    points = validation.validate_float_array(value, name, (None, 2))
    if len(points) < 2:
        raise Error(f"{name} must have 2 or more points, not {len(points)}")
    return np.asarray(points @ (1, 1j))


def terrain(
    levels: int = 8,
    size: ArrayLike = 1.0,
    height: float = 0.25,
    roughness: float = 0.5,
    seed: int = 0,
) -> Geometry:
    """`shapes.plane(size, 2**levels)`, with heights in [0, `height`] by midpoint displacement.

    `roughness` is the ratio of each level's standard deviation to that of the previous level.
    """
    levels = validation.make_int_validator(1, 11)(levels, "levels")
    height = validation.validate_positive(height, "height")
    roughness = validation.make_float_validator(0, 1)(roughness, "roughness")
    rng = np.random.default_rng(validation.make_int_validator(0, 2**63 - 1)(seed, "seed"))
    geometry, heights = shapes.plane(size, 2**levels), rng.normal(size=(3, 3))
    for level in range(1, levels):
        heights = _upsample_rows(_upsample_rows(heights).T).T
        heights += rng.normal(0, roughness**level, heights.shape)  # all points: avoids creases
    heights = (heights - heights.min()) * (height / np.ptp(heights))
    geometry.positions = geometry.positions + heights.reshape(-1, 1) * (0, 1, 0)
    geometry.normals, geometry.crease_degrees = None, 180
    return geometry


def _upsample_rows(rows: Array) -> Array:
    """Insert a row between each two, by cubic interpolation of the nearest four."""
    padded = np.pad(rows, ((1, 1), (0, 0)), "reflect", reflect_type="odd")
    midpoints = (9 * (padded[1:-2] + padded[2:-1]) - padded[:-3] - padded[3:]) / 16
    return np.insert(rows, np.arange(1, len(rows)), midpoints, axis=0)
