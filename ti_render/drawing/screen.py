"""Clips geometry to the view frustum and projects it from view space to screen space.

A screen point is a row of seven values, each of which varies linearly across a projected triangle.
Linear interpolation of screen points is therefore perspective-correct.
"""

from typing import NamedTuple

import numpy as np

from ti_render.core.validation import Array, Size
from ti_render.drawing.clipping import clip_triangles
from ti_render.drawing.model import ViewSpaceModel
from ti_render.scene.cameras.models import Lens

XY = slice(0, 2)  # pixels from the image's top-left corner
REVERSED_DEPTH = 2  # 1 / depth, or -depth in a parallel projection
XYZ = slice(0, 3)  # XY and REVERSED_DEPTH
VIEW_OVER_W = slice(3, 7)  # the point in view space, as (x, y, z, 1) / w
INVERSE_W = 6

PIXEL_EPSILON = 1e-7  # far above float64 rounding error, and far below any visible size
_EDGE_ON_COSINE = 1e-6  # below this, a face projects to a line
_MIN_NEAR_FRACTION = 1e-7  # of the maximum depth; replaces a near plane at the eye


class ScreenTriangles(NamedTuple):
    """Potential occluders, clipped to the frustum and projected."""

    corners: Array  # Fx3x7 screen points, in the order that gives a positive area
    planes: Array  # Fx4 in view space, with the camera on the positive side
    plane_epsilon: Array  # F; see `ViewSpaceModel`
    triangle_index: Array  # F, indices into the model's triangles

    def select(self, rows: Array) -> "ScreenTriangles":
        return ScreenTriangles(*(column[rows] for column in self))

    def compute_edge_equations(self, face_indices: Array) -> Array:
        """Return Nx3x3 normalised line equations (a, b, c) of the edges, positive inside."""
        starts = self.corners[face_indices, :, XY]
        edge_vectors = np.roll(starts, -1, axis=1) - starts
        equations = np.empty((len(face_indices), 3, 3))
        length = np.sqrt(edge_vectors[..., 0] ** 2 + edge_vectors[..., 1] ** 2)
        equations[..., 0], equations[..., 1] = (
            -edge_vectors[..., 1] / length,
            edge_vectors[..., 0] / length,
        )
        equations[..., 2] = -equations[..., 0] * starts[..., 0] - equations[..., 1] * starts[..., 1]
        return equations


class ProjectedModel:
    """A model under one camera's projection.

    Attributes:
        facing: T, 1 for a front-facing triangle, -1 for back-facing and 0 for edge-on.
        is_culled: T, whether the triangle is single-sided and back-facing.
        depth_planes: The near plane, and the far plane if any. The positive sides are inside.
    """

    def __init__(self, model: ViewSpaceModel, lens: Lens, size: Size) -> None:
        self._model, self._lens, self._size = model, lens, size
        x, y, w = lens.ndc_from_view
        near = lens.near or 0.0
        if lens.is_perspective:
            arrays = (
                model.positions,
                model.line_segments,
                *(each.positions for each in model.point_sets),
            )
            max_depth = max(-points[..., 2].min(initial=0) for points in arrays)
            near = max(near, _MIN_NEAR_FRACTION * (max_depth or 1))
        self.depth_planes = [np.array([0, 0, -1, -near])]
        if lens.far is not None:
            self.depth_planes.append(np.array([0, 0, 1, lens.far]))
        self._frustum_planes = np.array([*self.depth_planes, w + x, w - x, w + y, w - y])

        self._first_vertices = model.positions[model.triangles[:, 0]]
        if lens.is_perspective:
            to_eye = np.linalg.solve(lens.ndc_from_view[:, :3], -lens.ndc_from_view[:, 3])
            to_eye = to_eye - self._first_vertices
        else:
            to_eye = np.cross(x[:3], y[:3])[None]
            to_eye = to_eye * np.sign(to_eye[0, 2])
        cosines = (model.normals * to_eye).sum(axis=1)
        is_not_edge_on = np.abs(cosines) > _EDGE_ON_COSINE * np.linalg.norm(to_eye, axis=1)
        self.facing = (np.sign(cosines) * is_not_edge_on).astype(np.int8)
        self.is_culled = (self.facing < 0) & ~model.is_double_sided

    def project_triangles(self) -> ScreenTriangles:
        """Return the triangles that remain after back-face culling and frustum clipping."""
        model = self._model
        triangle_index = np.flatnonzero((self.facing != 0) & ~self.is_culled)
        is_outside = model.positions @ self._frustum_planes[:, :3].T < -self._frustum_planes[:, 3]
        outcodes = np.packbits(is_outside, axis=1)[:, 0][model.triangles[triangle_index].T]
        unclipped = triangle_index[np.bitwise_or.reduce(outcodes) == 0]
        clipped = triangle_index[
            (np.bitwise_or.reduce(outcodes) != 0) & (np.bitwise_and.reduce(outcodes) == 0)
        ]
        sub_faces = model.positions[model.triangles[clipped]]
        for plane in self._frustum_planes:
            sub_faces, parents = clip_triangles(sub_faces, sub_faces @ plane[:3] + plane[3])
            clipped = clipped[parents]
        with np.errstate(divide="ignore", invalid="ignore"):  # unused vertices may be at the eye
            points = self._project_points(
                np.concatenate([model.positions, sub_faces.reshape(-1, 3)])
            )
        new_vertex_indices = np.arange(len(model.positions), len(points)).reshape(-1, 3)
        triangle_index, vertex_indices = (
            np.concatenate([unclipped, clipped]),
            np.vstack([model.triangles[unclipped], new_vertex_indices]),
        )
        areas = compute_signed_areas(
            np.ascontiguousarray(points[:, XY]).take(vertex_indices, axis=0)
        )
        vertex_indices = np.where(areas[:, None] < 0, vertex_indices[:, ::-1], vertex_indices)
        has_area = np.abs(areas) > PIXEL_EPSILON**2
        corners, triangle_index = (
            points.take(vertex_indices[has_area], axis=0),
            triangle_index[has_area],
        )
        normals = model.normals[triangle_index] * self.facing[triangle_index, None]
        planes = np.column_stack(
            [normals, -(normals * self._first_vertices[triangle_index]).sum(axis=1)]
        )
        return ScreenTriangles(corners, planes, model.plane_epsilon[triangle_index], triangle_index)

    def project_segments(self, segments_view: Array) -> tuple[Array, Array]:
        """Clip and project Nx2x3 segments. Returns Mx2x7 segments and their input indices."""
        start, stop = clip_parameter_range(
            *(segments_view @ self._frustum_planes[:, :3].T + self._frustum_planes[:, 3]).swapaxes(
                0, 1
            )
        )
        segment_indices = np.flatnonzero(start < stop)
        points = self._project_points(
            slice_segments(
                segments_view[segment_indices], start[segment_indices], stop[segment_indices]
            )
        )
        has_length = compute_lengths(points) > PIXEL_EPSILON
        return points[has_length], segment_indices[has_length]

    def project_points(self, points_view: Array) -> tuple[Array, Array]:
        """Return the Mx7 projections of the Nx3 points within the frustum, and their rows."""
        distances = points_view @ self._frustum_planes[:, :3].T + self._frustum_planes[:, 3]
        rows = np.flatnonzero((distances >= 0).all(axis=1))
        return self._project_points(points_view[rows]), rows

    def _project_points(self, points: Array) -> Array:
        matrix, points_view = self._lens.ndc_from_view, points.reshape(-1, 3)
        xyw = points_view @ matrix[:, :3].T + matrix[:, 3]
        points_screen = np.empty((len(points_view), 7))
        points_screen[:, INVERSE_W] = inverse_w = 1 / xyw[:, 2]
        points_screen[:, XY] = (xyw[:, :2] * inverse_w[:, None] * (1, -1) + 1) * np.divide(
            self._size, 2
        )
        points_screen[:, REVERSED_DEPTH] = (
            inverse_w if self._lens.is_perspective else points_view[:, 2]
        )
        points_screen[:, VIEW_OVER_W][:, :3] = points_view * inverse_w[:, None]
        return points_screen.reshape(*points.shape[:-1], 7)


def compute_signed_areas(corners: Array) -> Array:
    u, v = corners[:, 1, XY] - corners[:, 0, XY], corners[:, 2, XY] - corners[:, 0, XY]
    return np.asarray((u[:, 0] * v[:, 1] - u[:, 1] * v[:, 0]) / 2)


def compute_lengths(segments: Array) -> Array:
    return np.asarray(np.hypot(*(segments[:, 1, XY] - segments[:, 0, XY]).T))


def slice_segments(segments: Array, start: Array, stop: Array) -> Array:
    """Return each segment's part between parameters `start` and `stop`. 0 and 1 are exact."""
    t = np.stack([start, stop], axis=1)[..., None]
    return np.asarray(segments[:, :1] * (1 - t) + segments[:, 1:] * t)


def clip_parameter_range(start_values: Array, end_values: Array) -> tuple[Array, Array]:
    """Return the range of N segments where K linear functions are >= 0 (Liang and Barsky 1984).

    The arguments are the NxK function values at the two endpoints. An empty range has `start >=
    stop`.
    """
    start, stop = np.zeros(len(start_values)), np.ones(len(start_values))
    for first, last in zip(start_values.T, end_values.T, strict=True):
        with np.errstate(divide="ignore", invalid="ignore"):
            root = first / (first - last)
        start = np.maximum(start, np.where(first < 0, np.where(last < 0, 1, root), 0))
        stop = np.minimum(stop, np.where(last < 0, np.where(first < 0, 0, root), 1))
    return start, stop


def snap_to_zero(values: Array, tolerance: Array | float) -> Array:
    return np.where(np.abs(values) <= tolerance, 0.0, values)
