"""MuJoCo's unit primitives. Lighting is per vertex, so their tessellation is part of their look."""

import math
from typing import NamedTuple

import numpy as np

from ti_render.core.validation import Array
from ti_render.io.mjcf.surfaces import Surface, concatenate_surfaces, make_grid

_ARROW_HEAD_RADIUS = 1.75
_DISC_SLICE_COUNT = 64
# Per face: the normal, then the directions of increasing u and decreasing v.
_BOX_FACES = (
    ((0, 0, 1), (1, 0, 0), (0, 1, 0)),
    ((0, 0, -1), (1, 0, 0), (0, 1, 0)),
    ((1, 0, 0), (0, 1, 0), (0, 0, 1)),
    ((-1, 0, 0), (0, 1, 0), (0, 0, 1)),
    ((0, -1, 0), (1, 0, 0), (0, 0, 1)),
    ((0, 1, 0), (1, 0, 0), (0, 0, 1)),
)


class Quality(NamedTuple):
    """The `numslices`, `numstacks` and `numquads` of a model's `visual/quality`."""

    slice_count: int
    stack_count: int
    quad_count: int


def _sample_circle(slice_count: int) -> tuple[Array, Array, Array]:
    """Return u, cosine and sine. The last point repeats the first exactly, to leave no crack."""
    steps = np.arange(slice_count + 1)
    angles = steps % slice_count * (2 * math.pi / slice_count)
    return steps / slice_count, np.cos(angles), np.sin(angles)


def _make_sphere_zone(quality: Quality, south: int, north: int) -> Surface:
    """`south` and `north` are latitudes in right angles. v runs from north to south."""
    u, cosine, sine = _sample_circle(quality.slice_count)
    t = np.linspace(0, 1, max(quality.stack_count // 2, 1) * (north - south) + 1)[:, None]
    latitude = south + t * (north - south)
    radius = np.where(np.abs(latitude) == 1, 0, np.cos(latitude * math.pi / 2))
    position = radius * cosine, radius * sine, np.sin(latitude * math.pi / 2)
    return make_grid(position, position, (u, 1 - t))


def make_sphere(quality: Quality) -> Surface:
    return _make_sphere_zone(quality, -1, 1)


def make_top_cap(quality: Quality) -> Surface:
    return _make_sphere_zone(quality, 0, 1).transform(height=1)


def make_bottom_cap(quality: Quality) -> Surface:
    return _make_sphere_zone(quality, -1, 0).transform(height=-1)


def make_tube(quality: Quality) -> Surface:
    """Return the side of a cylinder of radius 1, from z = -1 to 1."""
    u, cosine, sine = _sample_circle(quality.slice_count)
    t = np.linspace(0, 1, quality.stack_count + 1)[:, None]
    return make_grid((cosine, sine, 2 * t - 1), (cosine, sine, 0), (u, 1 - t))


def _make_annulus(slice_count: int, ring_count: int, inner_radius: float = 0.0) -> Surface:
    _, cosine, sine = _sample_circle(slice_count)
    radius = np.linspace(1, inner_radius, max(ring_count, 1) + 1)[:, None]
    x, y = radius * cosine, radius * sine
    return make_grid((x, y, 0), (0, 0, 1), (0.5 + x / 2, 0.5 + y / 2))


def make_disc(inner_radius: float) -> Surface:
    """Return both sides of an annulus of outer radius 1."""
    top = _make_annulus(_DISC_SLICE_COUNT, 1, inner_radius)
    return concatenate_surfaces([top, top.transform((1, 1, -1))])


def make_cylinder(quality: Quality) -> Surface:
    cap = _make_annulus(quality.slice_count, quality.stack_count // 2)
    return concatenate_surfaces(
        [cap.transform((1, 1, -1), -1), make_tube(quality), cap.transform(height=1)]
    )


def _make_cone(quality: Quality) -> Surface:
    """Return a closed cone, from radius 1 at z = 0 to its apex at z = 1."""
    u, cosine, sine = _sample_circle(quality.slice_count)
    radius = np.linspace(1, 0, quality.stack_count + 1)[:, None]
    side = make_grid((radius * cosine, radius * sine, 1 - radius), (cosine, sine, 1), (u, radius))
    base = _make_annulus(quality.slice_count, 1).transform((1, 1, -1))
    return concatenate_surfaces([side, base])


def make_arrow(quality: Quality, head_radius: float = _ARROW_HEAD_RADIUS) -> Surface:
    """Return an arrow from z = 0 to 3, whose shaft has radius 1."""
    head = _make_cone(quality).transform((head_radius, head_radius, 1), 2)
    return concatenate_surfaces([make_cylinder(quality).transform(height=1), head])


def make_flush_arrow(quality: Quality) -> Surface:
    return make_arrow(quality, 1.0)


def make_double_arrow(quality: Quality) -> Surface:
    """Return an arrow with a head at each end, from z = -1.5 to 1.5."""
    head = _make_cone(quality).transform((_ARROW_HEAD_RADIUS, _ARROW_HEAD_RADIUS, 0.5), 1)
    return concatenate_surfaces([make_tube(quality), head, head.transform((1, 1, -1))])


def _make_box_faces(quality: Quality, faces: slice) -> Surface:
    t = np.linspace(0, 1, quality.quad_count + 1)
    surfaces = []
    for normal, u_axis, v_axis in np.array(_BOX_FACES[faces]):
        is_mirrored = np.cross(u_axis, v_axis) @ normal < 0
        u, v = t, t[::-1, None] if is_mirrored else t[:, None]
        position = [normal[i] + (2 * u - 1) * u_axis[i] + (2 * v - 1) * v_axis[i] for i in range(3)]
        surfaces.append(make_grid(position, list(normal), (u, 1 - v)))
    return concatenate_surfaces(surfaces)


def make_box(quality: Quality) -> Surface:
    return _make_box_faces(quality, slice(None))


def make_square(quality: Quality) -> Surface:
    return _make_box_faces(quality, slice(1)).transform(height=-1)


def make_triangle(_: Quality) -> Surface:
    positions, uvs = np.array([(0, 0, 0), (1, 0, 0), (0, 1, 0)]), np.array([(0, 1), (1, 1), (0, 0)])
    return Surface(positions, np.array([(0, 1, 2)]), np.array([(0, 0, 1)] * 3), uvs)
