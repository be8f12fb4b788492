"""Warps from uniform random numbers to points and directions."""

import math

from ti_render.backend.fastmath import dot, fast_max, normalize
from ti_render.backend.types import F32, Vec2, Vec3, func, ti


@func
def sample_concentric_disk(u: Vec2) -> Vec2:
    """Map [0, 1)^2 to the unit disk, preserving stratification (Shirley and Chiu, 1997)."""
    x, y = 2 * u - 1
    is_x_major = ti.abs(x) > ti.abs(y)
    radius = ti.select(is_x_major, x, y)
    angle = ti.select(is_x_major, y, x) * (math.pi / 4) / ti.select(radius == 0, 1.0, radius)
    angle_squared = angle * angle
    sine = angle * (
        1 + angle_squared * (-1 / 6 + angle_squared * (1 / 120 - angle_squared * (1 / 5040)))
    )
    direction = ti.Vector([ti.sqrt(1 - sine * sine), sine])
    return ti.select(is_x_major, direction, direction.yx) * radius


@func
def transform_from_tangent_plane(normal: Vec3, point: Vec2) -> Vec3:
    """Return the 3D vector for `point` in the plane perpendicular to the unit `normal`.

    The orthonormal basis is that of Duff et al. (2017).
    """
    x, y, z = normal
    sign = ti.select(z < 0, -1.0, 1.0)
    scale = -1 / (sign + z)
    tangent = ti.Vector([1 + sign * x * x * scale, sign * x * y * scale, -sign * x])
    return tangent * point[0] + ti.Vector([x * y * scale, sign + y * y * scale, -y]) * point[1]


@func
def sample_spherical_cap(axis: Vec3, height: F32, disk_point: Vec2) -> Vec3:
    """Map a uniform disk point to a uniform direction with cosine to `axis` of at least 1 -
    `height`."""
    one_minus_cosine = (disk_point[0] * disk_point[0] + disk_point[1] * disk_point[1]) * height
    return axis * (1 - one_minus_cosine) + transform_from_tangent_plane(
        axis, disk_point * ti.sqrt(fast_max(height * (2 - one_minus_cosine), 0.0))
    )


@func
def sample_ggx_visible_normal(normal: Vec3, to_eye: Vec3, alpha: F32, disk_point: Vec2) -> Vec3:
    """Sample the GGX distribution of visible normals (Dupuy and Benyoub, 2023).

    With `alpha` = 1 and `to_eye` = `normal`, this is cosine-weighted hemisphere sampling.
    """
    stretched_eye = normalize(to_eye * alpha + normal * (dot(normal, to_eye) * (1 - alpha)))
    half_vector = (
        sample_spherical_cap(normal, 1 + dot(normal, stretched_eye), disk_point) + stretched_eye
    )
    normal_component = dot(normal, half_vector)
    return normalize(
        (half_vector - normal * normal_component) * alpha
        + normal * fast_max(normal_component, 1e-6)
    )


@func
def sample_uniform_triangle(u: Vec2) -> Vec2:
    """Map [0, 1)^2 to two barycentrics with Heitz's (2019) low-distortion map."""
    x, y = u
    return ti.select(y > x, ti.Vector([x / 2, y - x / 2]), ti.Vector([x - y / 2, y / 2]))
