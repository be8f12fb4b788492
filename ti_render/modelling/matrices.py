"""Homogeneous 2D transforms, and shears. They act on column vectors, and compose with `@`."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array

_validate_float = validation.make_float_validator()


def transform_2d(
    position: ArrayLike = (0, 0),
    degrees: float = 0.0,
    scale: ArrayLike = 1,
    about: ArrayLike = (0, 0),
) -> Array:
    """Return the 3x3 matrix that scales and rotates about the point `about`, then translates.

    `degrees` is counter-clockwise. `scale` is one factor or two; a negative one mirrors. The result
    also suits `Texture(transform=)`.
    """
    angle = math.radians(_validate_float(degrees, "degrees"))
    scales = validation.validate_numeric_array(scale, "scale")
    scales = validation.validate_float_array(
        scales if scales.ndim else np.full(2, scales), "scale", (2,)
    )
    pivot, matrix = validation.validate_float_array(about, "about", (2,)), np.eye(3)
    matrix[:2, :2] = [
        (math.cos(angle), -math.sin(angle)),
        (math.sin(angle), math.cos(angle)),
    ] * scales
    translation = validation.validate_float_array(position, "position", (2,))
    matrix[:2, 2] = translation + pivot - matrix[:2, :2] @ pivot
    return matrix


def shear_2d(xy: float = 0.0, yx: float = 0.0) -> Array:
    """Return the 3x3 matrix that adds `xy` times y to x, and `yx` times x to y."""
    return shear(xy=xy, yx=yx)[:3, :3]


def shear(
    *,
    xy: float = 0.0,
    xz: float = 0.0,
    yx: float = 0.0,
    yz: float = 0.0,
    zx: float = 0.0,
    zy: float = 0.0,
) -> Array:
    """Return the 4x4 matrix that adds `xy` times y to x, and so on, for a node's `matrix`."""
    matrix = np.eye(4)
    for name, value in {"xy": xy, "xz": xz, "yx": yx, "yz": yz, "zx": zx, "zy": zy}.items():
        matrix["xyz".index(name[0]), "xyz".index(name[1])] = _validate_float(value, name)
    return matrix


def apply(matrix: ArrayLike, points: ArrayLike) -> Array:
    """Transform `points` [..., 2] by a 3x3 `matrix`, or [..., 3] by a 4x4 one, and divide by w."""
    values = validation.validate_numeric_array(points, "points").astype(np.float64)
    if values.shape[-1:] not in ((2,), (3,)):
        raise Error(f"points must have shape Nx2 or Nx3, not {values.shape}")
    validation.check_finite(values, "points")
    rows = validation.validate_float_array(matrix, "matrix", (values.shape[-1] + 1,) * 2)
    homogeneous = values @ rows[:, :-1].T + rows[:, -1]
    if not homogeneous[..., -1].all():
        raise Error("matrix maps one of the points to infinity (w = 0)")
    return np.asarray(homogeneous[..., :-1] / homogeneous[..., -1:])
