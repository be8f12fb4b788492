"""Rotations and 4x4 transforms. Matrices act on column vectors."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ti_render.core import validation, vec3
from ti_render.core.errors import Error
from ti_render.core.validation import Array

_validate_angle = validation.make_float_validator()


class Quaternion:
    """A rotation, as the unit quaternion (x, y, z, w). `a @ b` applies `b`, then `a`."""

    def __init__(self, x: float = 0, y: float = 0, z: float = 0, w: float = 1) -> None:
        xyzw = validation.validate_float_array((x, y, z, w), "a quaternion", (4,))
        length = math.hypot(*xyzw)
        if length == 0:
            raise Error(f"a quaternion must not be zero, but is {xyzw.tolist()}")
        self._xyzw = validation.make_read_only(xyzw / length)

    @classmethod
    def from_matrix(cls, matrix: ArrayLike) -> "Quaternion":
        """The rotation nearest to a 3x3 matrix (Bar-Itzhack, 2000)."""
        m = validation.validate_float_array(matrix, "a rotation matrix", (3, 3))
        skew = np.array([m[2, 1] - m[1, 2], m[0, 2] - m[2, 0], m[1, 0] - m[0, 1]])
        trace = np.trace(m)
        profile = np.block([[m + m.T - trace * np.eye(3), skew[:, None]], [skew, trace]])
        xyzw = np.linalg.eigh(profile)[1][:, -1]
        return cls(*(xyzw if xyzw[3] >= 0 else -xyzw))

    @property
    def matrix(self) -> Array:
        """The same rotation as a 3x3 matrix."""
        return np.array(compute_rotation_rows(*self._xyzw.tolist()))

    def inverse(self) -> "Quaternion":
        """Return the inverse rotation."""
        return Quaternion(*(self._xyzw * (-1, -1, -1, 1)))

    def apply(self, points: ArrayLike) -> Array:
        """Rotate one point or Nx3 points about the origin."""
        return np.asarray(validation.validate_points(points, "points") @ self.matrix.T)

    def slerp(self, other: "Rotation", t: float) -> "Quaternion":
        """Interpolate spherically to `other` along the shorter arc, with `t` from 0 to 1."""
        end = validate_rotation(other, "other")
        return Quaternion(*slerp(self._xyzw, end._xyzw, validation.make_float_validator()(t, "t")))

    def __matmul__(self, other: "Quaternion") -> "Quaternion":
        if not isinstance(other, Quaternion):
            raise Error(
                f"a Quaternion composes only with another, not {validation.describe_value(other)}: "
                "see .apply and tr.transform"
            )
        (u, a), (v, b) = ((q._xyzw[:3], q._xyzw[3]) for q in (self, other))
        x, y, z = a * v + b * u + cross(u, v)
        return Quaternion(x, y, z, a * b - u @ v)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._xyzw, dtype)

    def __repr__(self) -> str:
        return f"Quaternion({', '.join(f'{value:.6g}' for value in self._xyzw)})"


type Rotation = Quaternion | ArrayLike
"""A `Quaternion`, its four numbers (x, y, z, w), a 3x3 matrix, a SciPy `Rotation`, or a rotation
vector: the axis times the angle in radians."""

IDENTITY = Quaternion()


def compute_rotation_rows(x: Any, y: Any, z: Any, w: Any) -> list[list[Any]]:
    """Return the matrix of a unit quaternion, whose components are numbers or arrays."""
    return [
        [1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w)],
        [2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w)],
        [2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)],
    ]


def cross(a: Array, b: Array) -> Array:
    """Return the cross product of two 3-vectors, ten times as fast as `np.cross`."""
    return np.array(vec3.cross(a.tolist(), b.tolist()))


def normalize(vector: Array) -> Array:
    return vector / math.hypot(*vector.tolist())


def rotation(axis: ArrayLike, degrees: float) -> Quaternion:
    """Return a rotation about `axis`, counter-clockwise when the axis points at the viewer."""
    half_angle = math.radians(_validate_angle(degrees, "degrees")) / 2
    x, y, z = normalize(validation.validate_direction(axis, "axis")) * math.sin(half_angle)
    return Quaternion(x, y, z, math.cos(half_angle))


def slerp(a: Array, b: Array, t: float) -> Array:
    """Interpolate two quaternions along the shorter arc at constant speed (Shoemake, 1985)."""
    a, b = a / math.hypot(*a.tolist()), b / math.hypot(*b.tolist())
    cosine = float(a @ b)
    angle = math.acos(min(abs(cosine), 1.0))
    if angle == 0:
        return a
    weight_b = math.copysign(math.sin(t * angle), cosine)
    return np.asarray((math.sin((1 - t) * angle) * a + weight_b * b) / math.sin(angle))


def validate_rotation(value: Rotation, name: str) -> Quaternion:
    if isinstance(value, Quaternion):
        return value
    values = validation.validate_matrix_like(value, name)
    if values.shape in ((3,), (3, 1), (1, 3)):  # OpenCV's `rvec` is a column
        return _convert_rotation_vector(validation.validate_vec3(values.ravel(), name), name)
    if values.shape == (4,):
        return Quaternion(*validation.validate_float_array(values, name, (4,)))
    if values.shape != (3, 3):
        raise Error(
            f"{name} must be tr.rotation(axis, degrees), a quaternion (x, y, z, w), "
            f"a rotation vector or a 3x3 matrix, not an array of shape {values.shape}"
        )
    nearest = Quaternion.from_matrix(validation.validate_float_array(values, name, (3, 3)))
    if not np.allclose(nearest.matrix, values, atol=1e-2):
        raise Error(
            f"{name} is not a rotation matrix: {values.round(3).tolist()}; "
            "use matrix= to scale, shear or mirror"
        )
    return nearest


def _convert_rotation_vector(vector: Array, name: str) -> Quaternion:
    angle = math.hypot(*vector.tolist())
    if angle > math.tau + 1e-6:
        raise Error(
            f"{name} is {vector.tolist()}, a rotation vector longer than 2 pi radians: for degrees "
            "or Euler angles, use tr.rotation(axis, degrees) or SciPy's Rotation.from_euler"
        )
    if angle < validation.MIN_VECTOR_LENGTH:
        return IDENTITY
    return rotation(vector, math.degrees(angle))


def validate_scale(value: ArrayLike, name: str) -> Array:
    values = validation.validate_numeric_array(value, name)
    return validation.validate_vec3(np.full(3, values) if values.ndim == 0 else values, name)


def transform(
    position: ArrayLike = (0, 0, 0), rotation: Rotation = IDENTITY, scale: ArrayLike = 1
) -> Array:
    """Return the 4x4 matrix that scales, then rotates, then translates."""
    matrix = np.eye(4)
    matrix[:3, :3] = validate_rotation(rotation, "rotation").matrix * validate_scale(scale, "scale")
    matrix[:3, 3] = validation.validate_vec3(position, "position")
    return matrix


def decompose_rotation_scale(matrix: Array) -> tuple[Quaternion, Array]:
    """Return a 4x4 matrix's rotation and scale. Shear is lost; a reflection negates x's scale."""
    linear = matrix[:3, :3]
    scale = np.linalg.norm(linear, axis=0) * (-1 if np.linalg.det(linear) < 0 else 1, 1, 1)
    return Quaternion.from_matrix(
        linear / np.where(scale == 0, 1, scale)
    ), validation.make_read_only(scale)


def compute_look_at_matrix(eye: Array, target: Array, up: Array) -> Array:
    """Return the 4x4 `view_from_world` of a camera that looks down -Z, with +Y closest to `up`."""
    eye_xyz, target_xyz = eye.tolist(), target.tolist()
    if math.dist(eye_xyz, target_xyz) < validation.MIN_VECTOR_LENGTH:
        raise Error(f"a camera's eye and target must differ, but both are {eye_xyz}")
    back = vec3.normalize(
        [eye_xyz[0] - target_xyz[0], eye_xyz[1] - target_xyz[1], eye_xyz[2] - target_xyz[2]]
    )
    right = vec3.cross(vec3.normalize(up.tolist()), back)
    if math.hypot(*right) < 1e-9:  # parallel to `up`: roll is arbitrary, so keep +X to the right
        right = vec3.cross(back, vec3.cross((0, 1, 0) if abs(back[0]) > 0.9 else (1, 0, 0), back))
    right = vec3.normalize(right)
    axes = right, vec3.cross(back, right), back
    return np.array([*((*axis, -vec3.dot(axis, eye_xyz)) for axis in axes), (0.0, 0.0, 0.0, 1.0)])
