"""3-vector arithmetic on Python floats, for per-frame camera setup.

With cold CPU caches, one NumPy call costs as much as a hundred scalar additions.
"""

import math
from collections.abc import Sequence

type Vec3 = Sequence[float]


def dot(a: Vec3, b: Vec3) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def cross(a: Vec3, b: Vec3) -> Vec3:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


def divide(a: Vec3, divisor: float) -> Vec3:
    return a[0] / divisor, a[1] / divisor, a[2] / divisor


def normalize(a: Vec3) -> Vec3:
    return divide(a, math.hypot(a[0], a[1], a[2]))


def combine_rows(rows: Sequence[Vec3], weights: Vec3) -> Vec3:
    """Return `weights @ rows` for a 3x3 matrix."""
    (a, b, c), i, j, k = rows, weights[0], weights[1], weights[2]
    return (
        i * a[0] + j * b[0] + k * c[0],
        i * a[1] + j * b[1] + k * c[1],
        i * a[2] + j * b[2] + k * c[2],
    )
