"""Primitive shapes, centred on the origin, with normals and UVs. Axes of revolution lie along Y."""

import numpy as np
from numpy.typing import ArrayLike

from ti_render.core import memory, validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.scene.geometry import Geometry

__all__ = ["box", "cone", "cylinder", "plane", "sphere", "torus"]

_MAX_SEGMENTS = 8192
_VERTEX_BYTES = 400  # peak memory per vertex while a grid is built
_validate_segments = validation.make_int_validator(3, _MAX_SEGMENTS)


def box(size: ArrayLike = 1.0) -> Geometry:
    """A box with sides of `size`: one length or three. Each face shows the whole texture."""
    x, y, z = np.eye(3)
    faces = [(x, y), (-z, y), (-x, y), (z, y), (x, -z), (x, z)]
    sides = _validate_lengths(size, 3)
    return _merge_geometries(
        [_create_rectangle(r * sides, u * sides, np.cross(r, u) * sides / 2) for r, u in faces]
    )


def plane(size: ArrayLike = 1.0, segments: int = 1) -> Geometry:
    """A horizontal rectangle that faces +Y. `size` is one length, or those along X and Z."""
    (width, depth), (x, _, z) = _validate_lengths(size, 2), np.eye(3)
    segments = validation.make_int_validator(1, _MAX_SEGMENTS)(segments, "segments")
    return _create_rectangle(x * width, -z * depth, np.zeros(3), segments)


def sphere(radius: float = 1.0, segments: int = 64, rings: int | None = None) -> Geometry:
    """A UV sphere with `segments` divisions in longitude and `rings` (default half) in latitude."""
    rings = max(_validate_segments(segments, "segments") // 2, 2) if rings is None else rings
    angle = np.linspace(
        0, np.pi, validation.make_int_validator(2, _MAX_SEGMENTS)(rings, "rings") + 1
    )
    normal = np.stack([np.sin(angle), np.cos(angle)], axis=1)
    normal[-1, 0] = 0
    return _revolve_profile(
        normal * validation.validate_positive(radius, "radius"), normal, segments
    )


def cylinder(radius: float = 0.5, height: float = 1.0, segments: int = 64) -> Geometry:
    """A cylinder, closed at both ends."""
    radius, half_height = (
        validation.validate_positive(radius, "radius"),
        validation.validate_positive(height, "height") / 2,
    )
    return _revolve_creased_profile(
        [(0, half_height), (radius, half_height), (radius, -half_height), (0, -half_height)],
        segments,
    )


def cone(radius: float = 0.5, height: float = 1.0, segments: int = 64) -> Geometry:
    """A cone with its tip up and its base closed."""
    radius, half_height = (
        validation.validate_positive(radius, "radius"),
        validation.validate_positive(height, "height") / 2,
    )
    # Each triangle has one normal at the apex; extra rings confine that shading error to the tip.
    slant = [
        (radius * fraction, half_height * (1 - 2 * fraction))
        for fraction in (0, 1 / 64, 1 / 16, 1 / 4, 1 / 2)
    ]
    side = np.array([*slant, (radius, -half_height)])
    normal = np.tile(
        np.array([2 * half_height, radius]) / np.hypot(2 * half_height, radius), (len(side), 1)
    )
    base = _revolve_creased_profile([(radius, -half_height), (0, -half_height)], segments)
    return _merge_geometries([_revolve_profile(side, normal, segments), base])


def torus(
    radius: float = 1.0, tube_radius: float = 0.3, segments: int = 64, sides: int = 32
) -> Geometry:
    """A torus around the Y axis. `radius` is the major radius, and `tube_radius` the minor one."""
    angle = np.linspace(0, 2 * np.pi, _validate_segments(sides, "sides") + 1)
    angle[-1] = 0
    normal = np.stack([np.sin(angle), np.cos(angle)], axis=1)
    profile = normal * validation.validate_positive(tube_radius, "tube_radius")
    return _revolve_profile(
        profile + np.array([validation.validate_positive(radius, "radius"), 0]), normal, segments
    )


def _validate_lengths(size: ArrayLike, count: int) -> Array:
    values = validation.validate_numeric_array(size, "size")
    lengths = validation.validate_float_array(
        np.full(count, values) if values.ndim == 0 else values, "size", (count,)
    )
    if lengths.min() <= 0:
        raise Error(f"size must be above 0, not {lengths.tolist()}")
    return lengths


def triangulate_grid(positions: Array, normals: Array, uvs: Array) -> Geometry:
    """Triangulate a rows x columns vertex grid, omitting degenerate triangles such as at poles."""
    index = np.arange(positions[..., 0].size).reshape(positions.shape[:2])
    a, b, c, d = index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]
    triangles = np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)
    positions = positions.reshape(-1, 3)
    corners = positions[triangles]
    has_area = (corners != np.roll(corners, 1, axis=1)).any(axis=2).all(axis=1)
    return Geometry(positions, triangles[has_area], normals.reshape(-1, 3), uvs.reshape(-1, 2))


def _create_uv_grid(rows: int, columns: int) -> Array:
    return np.stack(np.meshgrid(np.linspace(0, 1, columns), np.linspace(0, 1, rows)), axis=-1)


def _create_rectangle(right: Array, up: Array, center: Array, segments: int = 1) -> Geometry:
    memory.check_available(_VERTEX_BYTES * segments**2, "this shape")
    uvs = _create_uv_grid(segments + 1, segments + 1)
    positions = center + (uvs[..., :1] - 0.5) * right + (0.5 - uvs[..., 1:]) * up
    normal = np.cross(right, up)
    return triangulate_grid(
        positions, np.broadcast_to(normal / np.linalg.norm(normal), positions.shape), uvs
    )


def _revolve_profile(profile: Array, normals: Array, segments: int) -> Geometry:
    """Revolve a `profile` of (radius, y) rows, top first, around Y. The UV seam is at -Z."""
    angle = np.linspace(-np.pi, np.pi, _validate_segments(segments, "segments") + 1)
    memory.check_available(_VERTEX_BYTES * len(profile) * len(angle), "this shape")
    angle[-1] = angle[0]  # bit-identical positions on both sides of the seam
    radial_directions = np.stack([np.sin(angle), 0 * angle, np.cos(angle)], axis=1)

    def revolve(rows: Array) -> Array:
        return np.asarray(rows[:, None, :1] * radial_directions + rows[:, None, 1:] * (0, 1, 0))

    return triangulate_grid(
        revolve(profile), revolve(normals), _create_uv_grid(len(profile), len(angle))
    )


def _revolve_creased_profile(points: list[tuple[float, float]], segments: int) -> Geometry:
    """Revolve a polyline of (radius, y) `points`, with a hard crease at each point."""
    bands = []
    for band in np.stack([points[:-1], points[1:]], axis=1):
        outwards, down = band[1] - band[0]
        normal = np.array([-down, outwards]) / np.hypot(outwards, down)
        bands.append(_revolve_profile(band, np.array([normal, normal]), segments))
    return _merge_geometries(bands)


def _merge_geometries(parts: list[Geometry]) -> Geometry:
    vertex_offsets = np.cumsum([0] + [len(part.positions) for part in parts[:-1]])
    triangles = [
        part.triangles + offset for part, offset in zip(parts, vertex_offsets, strict=True)
    ]
    positions, normals, uvs = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("positions", "normals", "uvs")
    )
    return Geometry(positions, np.concatenate(triangles), normals, uvs)
