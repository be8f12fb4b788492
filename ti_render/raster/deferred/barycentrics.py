"""Perspective-correct barycentrics of a pixel, from a triangle's unclipped corners.

Each is a ratio of two functions that are linear in screen space (Olano and Greer, 1997), so the
z-buffer holds only a primitive key, and clipping never interpolates an attribute.
"""

from typing import Any

from ti_render.backend.fastmath import cross, dot, transform_vector
from ti_render.backend.taichi_internal.records import Record, Row
from ti_render.backend.types import Mat4, Ref, Vec2, Vec3, func, ti

BarycentricPlanes = Record(value_at_centre=Vec3, step_x=Vec3, step_y=Vec3)
"""Three linear functions of the pixel offset from the image centre.

They are the numerators of the second and third corners' barycentrics, and their common denominator,
which is positive where the triangle is in front of the eye.
"""


@func
def compute_pixel_from_world(clip_from_world: Mat4, grid: Ref[Row]) -> Ref:
    """Return the 3x4 matrix from world space to homogeneous pixels about the image centre."""
    half_width, half_height = grid.size * 0.5
    x, y = clip_from_world[0, :] * half_width, clip_from_world[1, :] * -half_height
    return ti.Matrix.rows([x, y, clip_from_world[3, :]])


@func
def set_barycentric_planes(
    planes: Ref[Row], corner: Vec3, edge_1: Vec3, edge_2: Vec3, pixel_from_world: Ref[Any]
) -> None:
    """Compute `planes` from a triangle's first corner and its two edges, in world space."""
    linear = pixel_from_world[:, :3]
    a = transform_vector(linear, corner) + pixel_from_world[:, 3]
    u = transform_vector(linear, edge_1)
    v = transform_vector(linear, edge_2)
    denominator = cross(u, v)
    sign = ti.select(dot(denominator, a) < 0, -1.0, 1.0)
    second, third, denominator = cross(v, a * sign), cross(a * sign, u), denominator * sign
    planes.step_x = [second[0], third[0], denominator[0]]
    planes.step_y = [second[1], third[1], denominator[1]]
    planes.value_at_centre = [second[2], third[2], denominator[2]]


@func
def evaluate_barycentric_planes(planes: Ref[Row], position: Vec2) -> Vec3:
    """Evaluate at `position`, in pixels from the image centre."""
    return planes.step_x * position[0] + (planes.step_y * position[1] + planes.value_at_centre)
