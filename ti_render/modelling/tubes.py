"""A circle swept along a path."""

import numpy as np
from numpy.typing import ArrayLike

from ti_render.core import validation
from ti_render.core.color import validate_color_array
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.modelling.paths import pad_to_3d, validate_path_points
from ti_render.scene import shapes
from ti_render.scene.geometry import Geometry
from ti_render.scene.procedural.displacement import MAX_TRIANGLES

_MITRE_LIMIT = 4.0  # in radii; as in SVG, it bounds the spike at a sharp corner


def tube(
    path: ArrayLike,
    radius: ArrayLike,
    sides: int = 24,
    *,
    closed: bool = False,
    colors: ArrayLike | None = None,
) -> Geometry:
    """Sweep a circle along `path` (Nx2 or Nx3). The ends have flat caps, unless it is `closed`.

    `radius` is one number, or one for each point; `colors` has a row for each point. u goes around
    the tube, and v along it.
    """
    points = pad_to_3d(validate_path_points(path, "path"))
    sides = validation.make_int_validator(3, 8192)(sides, "sides")
    if 2 * len(points) * sides > MAX_TRIANGLES:
        raise Error(
            f"a path of {len(points):,} points with sides={sides} gives more than "
            f"{MAX_TRIANGLES:,} triangles"
        )
    radii = validation.validate_numeric_array(radius, "radius")
    radii = validation.validate_float_array(
        radii if radii.ndim else np.full(len(points), radii), "radius", (len(points),)
    )
    if radii.min() < 0 or not radii.any():
        raise Error(f"radius must be above 0, not {radii.min():g}")
    ring_indices = _find_distinct_indices(points, validation.validate_bool(closed, "closed"))
    directions = _compute_segment_directions(points[ring_indices], closed)
    frame_normals, binormals = (
        _project_onto_mitre(axis, directions) for axis in _compute_frames(directions[:-1], closed)
    )
    angle = np.linspace(0, 2 * np.pi, sides + 1)[:, None]
    angle[-1] = 0
    normals = np.cos(angle) * frame_normals[:, None] + np.sin(angle) * binormals[:, None]
    offsets = radii[ring_indices, None, None] * normals
    if not closed:  # a ring of zero radius caps each end
        offsets, ring_indices = (
            np.pad(offsets, ((1, 1), (0, 0), (0, 0))),
            np.pad(ring_indices, 1, "edge"),
        )
    arc_lengths = np.append(
        0, np.linalg.norm(np.diff(points[ring_indices], axis=0), axis=1).cumsum()
    )
    uvs = np.stack(
        np.meshgrid(np.linspace(0, 1, sides + 1), arc_lengths / arc_lengths[-1]), axis=-1
    )
    geometry = shapes.triangulate_grid(points[ring_indices, None] + offsets, offsets, uvs)
    geometry.normals = None  # generated normals follow a taper, and keep the caps' edges sharp
    geometry.crease_degrees = min(max(geometry.crease_degrees, 400 / sides), 80)
    if colors is not None:
        point_colors = validate_color_array(colors, "colors")
        validation.check_shape(point_colors, "colors", (len(points), None))
        geometry.colors = np.repeat(point_colors[ring_indices], sides + 1, axis=0)
    return geometry


def _find_distinct_indices(points: Array, closed: bool) -> Array:
    """Return the indices of points that differ from the previous one. A loop repeats its first."""
    distances = np.linalg.norm(points - np.roll(points, 1, axis=0), axis=1)
    is_distinct = distances > 1e-9 * distances.max()
    is_distinct[0] |= not closed
    indices = np.flatnonzero(is_distinct)
    if len(indices) < 2 + closed:
        raise Error(f"path must have {2 + closed} or more distinct points, not {len(indices)}")
    return np.append(indices, indices[0]) if closed else indices


def _compute_segment_directions(points: Array, closed: bool) -> Array:
    """Return N + 1 unit vectors: point i has incoming direction i and outgoing direction i + 1."""
    directions = np.diff(points, axis=0)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return np.pad(directions, ((1, 1), (0, 0)), "wrap" if closed else "edge")


def _project_onto_mitre(axis: Array, directions: Array) -> Array:
    """Project `axis` (Nx3) along each incoming direction onto the plane that bisects the corner."""
    incoming, bisectors = directions[:-1], (directions[:-1] + directions[1:]) / 2
    shift = _dot_rows(axis, bisectors) / np.maximum(
        _dot_rows(incoming, bisectors), _MITRE_LIMIT**-2
    )
    return np.asarray(axis - incoming * shift[:, None])


def _compute_frames(tangents: Array, closed: bool) -> tuple[Array, Array]:
    """Return the normals and binormals of rotation-minimising frames along unit `tangents`."""
    # Choose arbitrary axes at each point, then rotate them by the accumulated twist.
    frame_normals = np.cross(tangents, np.eye(3)[np.abs(tangents).argmin(axis=1)])
    frame_normals /= np.linalg.norm(frame_normals, axis=1, keepdims=True)
    binormals = np.cross(frame_normals, tangents)
    bisectors = tangents[:-1] + tangents[1:]  # reflecting along it transports a frame forwards
    squared_lengths = np.maximum(_dot_rows(bisectors, bisectors), 1e-12)
    transported = (
        frame_normals[:-1]
        - bisectors * (2 * _dot_rows(bisectors, frame_normals[:-1]) / squared_lengths)[:, None]
    )
    twist_steps = np.arctan2(
        _dot_rows(transported, binormals[1:]), _dot_rows(transported, frame_normals[1:])
    )
    twist = np.append(0, twist_steps.cumsum())[:, None]
    if closed:  # distribute the residual twist, so that the first and last frames match
        twist -= np.linspace(0, (twist[-1] + np.pi) % (2 * np.pi) - np.pi, len(twist))
        twist[-1] = 0
    return np.cos(twist) * frame_normals + np.sin(twist) * binormals, np.cos(
        twist
    ) * binormals - np.sin(twist) * frame_normals


def _dot_rows(a: Array, b: Array) -> Array:
    return np.asarray((a * b).sum(axis=1))
