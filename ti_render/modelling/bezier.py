"""Bezier curves and patches of any degree."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ti_render.core import validation
from ti_render.core.color import Color
from ti_render.core.errors import Error
from ti_render.core.revisions import Attribute, Editable
from ti_render.core.validation import Array
from ti_render.modelling.paths import pad_to_3d, validate_path_points
from ti_render.modelling.tubes import tube
from ti_render.scene import shapes
from ti_render.scene.drawables import Lines
from ti_render.scene.geometry import Geometry

# Inset in (u, v) for a patch's normals: a derivative is zero where an edge collapses to a point.
_NORMAL_INSET = 1e-6


class BezierCurve(Editable):
    """A curve of degree N - 1, for t in [0, 1], from Nx2 or Nx3 control `points`."""

    points = Attribute(lambda value, name: validate_path_points(value, name, min_count=1))

    def __init__(self, points: ArrayLike) -> None:
        self.points = points

    @property
    def degree(self) -> int:
        """One less than the number of control points."""
        return len(self.points) - 1

    def at(self, t: ArrayLike) -> Array:
        """Evaluate the curve. The result has shape `t.shape + (2 or 3,)`."""
        return np.asarray(
            _evaluate_bernstein(self.degree, _validate_parameters(t, "t")) @ self.points
        )

    def derivative(self) -> "BezierCurve":
        """Return the derivative with respect to t (the hodograph)."""
        differences = np.diff(self.points, axis=0) if self.degree else self.points
        return BezierCurve(self.degree * differences)

    def split(self, t: float = 0.5) -> tuple["BezierCurve", "BezierCurve"]:
        """Return the curves for [0, `t`] and [`t`, 1], by de Casteljau's algorithm."""
        t, levels = validation.make_float_validator(0, 1)(t, "t"), [self.points]
        while len(level := levels[-1]) > 1:
            levels.append(level[:-1] + t * (level[1:] - level[:-1]))
        return BezierCurve([level[0] for level in levels]), BezierCurve(
            [level[-1] for level in levels[::-1]]
        )

    def lines(self, segments: int = 64, colors: Color | None = None, width: float = 1.5) -> Lines:
        """Return a polyline to add to a scene. A 2D curve lies at z = 0."""
        return Lines(self._sample_points(segments), colors=colors, width=width)

    def tube(self, radius: ArrayLike, segments: int = 64, sides: int = 24) -> Geometry:
        """Sweep a circle along the curve. See `modelling.tube`."""
        return tube(self._sample_points(segments), radius, sides)

    def _sample_points(self, segments: int) -> Array:
        point_count = validation.make_int_validator(1, 1 << 20)(segments, "segments") + 1
        return pad_to_3d(self.at(np.linspace(0, 1, point_count)))

    def __repr__(self) -> str:
        return f"BezierCurve(degree {self.degree})"


def _validate_control_net(value: Any, name: str) -> Array:
    points = validation.validate_float_array(value, name, (None, None, 3))
    if min(points.shape[:2]) < 2:
        raise Error(f"{name} must have at least 2 rows and 2 columns, not {points.shape[:2]}")
    return points


class BezierPatch(Editable):
    """A tensor-product surface from control `points` of shape rows x columns x 3.

    Seen from the front, u increases to the right along a row and v downwards, as in a texture.
    """

    points = Attribute(_validate_control_net)

    def __init__(self, points: ArrayLike) -> None:
        self.points = points

    def at(self, u: ArrayLike, v: ArrayLike) -> Array:
        """Evaluate the surface. `u` and `v` broadcast; the result has a last axis of 3."""
        u_values, v_values = _validate_parameters(u, "u"), _validate_parameters(v, "v")
        try:
            np.broadcast_shapes(u_values.shape, v_values.shape)
        except ValueError:
            raise Error(
                f"u and v must broadcast, but have shapes {u_values.shape} and {v_values.shape}"
            ) from None
        return _evaluate_patch(self.points, u_values, v_values)

    def geometry(self, segments: int = 32) -> Geometry:
        """Tessellate into `segments` x `segments` quads, with analytic normals and UVs."""
        parameters = np.linspace(
            0, 1, validation.make_int_validator(1, 2048)(segments, "segments") + 1
        )
        inset = parameters.clip(_NORMAL_INSET, 1 - _NORMAL_INSET)
        dp_dv, dp_du = (
            _evaluate_patch(np.diff(self.points, axis=axis), inset, inset[:, None])
            for axis in (0, 1)
        )
        normals = np.cross(dp_dv, dp_du)
        normals /= np.maximum(np.linalg.norm(normals, axis=-1, keepdims=True), 1e-300)
        uvs = np.stack(np.meshgrid(parameters, parameters), axis=-1)
        return shapes.triangulate_grid(self.at(parameters, parameters[:, None]), normals, uvs)

    def __repr__(self) -> str:
        return f"BezierPatch({len(self.points)}x{self.points.shape[1]} points)"


def _validate_parameters(value: ArrayLike, name: str) -> Array:
    values = validation.validate_numeric_array(value, name).astype(np.float64)
    is_in_range = (values >= 0) & (values <= 1)
    if not is_in_range.all():
        raise Error(f"{name} must be from 0 to 1, not {values[~is_in_range].flat[0]:g}")
    return values


def _evaluate_bernstein(degree: int, t: Array) -> Array:
    """Return weights [..., degree + 1], by a recurrence that has no binomials to overflow."""
    weights, t = np.zeros((*t.shape, degree + 1)), t[..., None]
    weights[..., 0] = 1
    for _ in range(degree):
        weights = (1 - t) * weights + t * np.roll(weights, 1, axis=-1)
    return weights


def _evaluate_patch(points: Array, u: Array, v: Array) -> Array:
    curves = np.tensordot(_evaluate_bernstein(len(points) - 1, v), points, 1)
    return np.asarray(
        np.einsum("...c,...ck->...k", _evaluate_bernstein(points.shape[1] - 1, u), curves)
    )
