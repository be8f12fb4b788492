"""A scene's surfaces as a bounded number of triangles, for estimates that need no device.

A scene that exceeds the budget is sampled by area, and small triangles are replaced by surfels.
"""

import math
from typing import NamedTuple

import numpy as np

from ti_render.core.validation import Array
from ti_render.scene.drawables import Drawable, Mesh, Spheres
from ti_render.scene.flat_scene import FlattenedScene, compute_mean_scale
from ti_render.scene.materials import ShadowCatcher

TRIANGLE_BUDGET = 4096
_SURFEL_OVERLAP = 3.0  # a surfel's area over the area that it represents; 95% of gaps are closed
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
_MAX_SPHERES = 1 << 14  # per drawable
_WALL_THICKNESS = 0.08  # relative to the bounds
_OCTANT_SIGNS = np.array(np.meshgrid(*[(-1, 1)] * 3)).reshape(3, 8).T
_OCTAHEDRON = _OCTANT_SIGNS[:, None] * np.eye(3)


class SimplifiedScene(NamedTuple):
    """T triangles in world space. Shadow catchers, points and lines are omitted."""

    corners: Array  # Tx3x3
    normals: Array  # Tx3, of unit length
    areas: Array  # T, the surface area that each represents
    errors: Array  # T, how far each may lie from the surface; 0 unless it is a surfel
    mesh_index: Array  # T, in `FlattenedScene.meshes`
    bounds: Array  # 2x3

    def compute_wall_coverage(self) -> Array:
        """Return 2x3: the fraction of each face of `bounds` that a nearby surface covers."""
        extents = np.ptp(self.bounds, axis=0)
        distances = np.abs(self.corners.mean(axis=1) - self.bounds[:, None])
        projected_areas = np.abs(self.normals) * self.areas[:, None]
        wall_areas = (projected_areas * (distances <= _WALL_THICKNESS * extents)).sum(axis=1)
        face_areas = np.roll(extents, 1) * np.roll(extents, 2)
        return np.asarray(wall_areas / np.where(face_areas > 0, face_areas, np.inf))

    def intersect_rays(self, origins: Array, directions: Array) -> Array:
        """Return RxT distances along Rx3 rays, with infinity where a ray misses a triangle.

        A line crosses a triangle if its Pluecker products with the three edges have one sign.
        """
        center, scale = self.bounds.mean(axis=0), float(np.ptp(self.bounds, axis=0).max())
        corners, origins = (self.corners - center) / scale, (origins - center) / scale
        origins = np.broadcast_to(origins, directions.shape)
        rays = np.hstack([directions, np.cross(origins, directions)]).astype(np.float32)
        following = np.roll(corners, -1, axis=1)
        edges = np.dstack([np.cross(corners, following), following - corners]).astype(np.float32)
        first, second, third = (rays @ edges[:, index].T > 0 for index in range(3))
        ray_index, triangle_index = np.nonzero((first == second) & (second == third))
        normals = self.normals[triangle_index]
        heights = ((corners[triangle_index, 0] - origins[ray_index]) * normals).sum(axis=1)
        cosines = (directions[ray_index] * normals).sum(axis=1)
        hit_distances = scale * heights / np.where(np.abs(cosines) > 1e-6, cosines, np.nan)
        distances = np.full(first.shape, np.inf, np.float32)
        distances[ray_index, triangle_index] = np.where(hit_distances > 0, hit_distances, np.inf)
        return distances


def simplify_scene(flat_scene: FlattenedScene) -> SimplifiedScene | None:
    """Return about `TRIANGLE_BUDGET` triangles at most, or `None` if the scene has no area."""
    local_triangles = [_get_local_triangles(mesh) for mesh in flat_scene.meshes]
    local_areas = [
        np.linalg.norm(_compute_vector_areas(positions[triangles]), axis=1)
        for positions, triangles in local_triangles
    ]
    area_scales = compute_mean_scale(flat_scene.world_matrices) ** 2
    triangle_counts = np.array([len(areas) for areas in local_areas], int)[flat_scene.mesh_index]
    mesh_areas = np.array([areas.sum() for areas in local_areas])
    instance_areas = mesh_areas[flat_scene.mesh_index] * area_scales
    if not 0 < instance_areas.sum() < np.inf:
        return None
    is_exact = triangle_counts.sum() <= TRIANGLE_BUDGET
    if is_exact:
        instances = np.repeat(np.arange(len(triangle_counts)), triangle_counts)
        offsets = np.arange(len(instances)) - np.searchsorted(instances, instances)
    else:
        instances, offsets = sample_stratified(instance_areas, TRIANGLE_BUDGET)

    mesh_index = flat_scene.mesh_index[instances]
    corners, triangle_index = np.empty((len(instances), 3, 3)), np.empty(len(instances), int)
    for index in np.unique(mesh_index).tolist():
        rows, (positions, triangles) = mesh_index == index, local_triangles[index]
        triangle_index[rows] = (
            offsets[rows] if is_exact else _invert_cdf(local_areas[index], offsets[rows])[0]
        )
        corners[rows] = positions[triangles[triangle_index[rows]]]
    matrices = flat_scene.world_matrices[instances]
    corners = corners @ matrices[:, :3, :3].transpose(0, 2, 1) + matrices[:, None, :3, 3]
    vector_areas = _compute_vector_areas(corners)
    areas = np.linalg.norm(vector_areas, axis=1)
    keys = instances * triangle_counts.max() + triangle_index
    kept = np.unique(keys, return_index=True)[1]
    kept = kept[areas[kept] > 0]
    if not len(kept):
        return None
    corners, areas, normals = corners[kept], areas[kept], vector_areas[kept] / areas[kept, None]
    bounds = np.array([corners.min(axis=(0, 1)), corners.max(axis=(0, 1))])

    sample_area = 0.0 if is_exact else instance_areas.sum() / TRIANGLE_BUDGET
    is_surfel = areas < sample_area
    radius = math.sqrt(_SURFEL_OVERLAP * sample_area * 4 / math.sqrt(27))
    corners[is_surfel] = _create_surfels(corners[is_surfel], normals[is_surfel], radius)
    return SimplifiedScene(
        corners, normals, areas.clip(sample_area), radius * is_surfel, mesh_index[kept], bounds
    )


def sample_stratified(weights: Array, count: int) -> tuple[Array, Array]:
    """Return `count` indices in proportion to `weights`, and a fraction within each stratum."""
    return _invert_cdf(weights, (np.arange(count) + 0.5) / count)


def sample_triangle_points(corners: Array, fractions: Array) -> Array:
    """Return one point in each of Nx3x3 `corners`, uniform for uniform `fractions` in [0, 1]."""
    sqrt_u, v = np.sqrt(fractions), (np.arange(len(corners)) + 0.5) * _GOLDEN_RATIO % 1
    barycentrics = np.stack([1 - sqrt_u, sqrt_u * v, sqrt_u * (1 - v)], axis=1)
    return np.asarray(np.einsum("nc,ncd->nd", barycentrics, corners))


def _invert_cdf(weights: Array, fractions: Array) -> tuple[Array, Array]:
    cumulative = np.cumsum(weights)
    targets = fractions * cumulative[-1]
    indices = np.searchsorted(cumulative, targets).clip(max=len(weights) - 1)
    return indices, (1 - (cumulative[indices] - targets) / weights[indices].clip(1e-300)).clip(0, 1)


def _get_local_triangles(drawable: Drawable) -> tuple[Array, Array]:
    """Return Vx3 positions and Tx3 indices. A sphere becomes an octahedron."""
    if not isinstance(drawable.material, ShadowCatcher):
        if isinstance(drawable, Mesh):
            positions = drawable.geometry.compute_posed_positions()
            return positions.astype(np.float64), np.asarray(drawable.geometry.triangles)
        if isinstance(drawable, Spheres):
            centers = np.asarray(drawable.centers, np.float64)
            step = len(centers) // _MAX_SPHERES + 1
            radii = np.broadcast_to(drawable.radii, len(centers))[::step] * math.sqrt(step)
            corners = centers[::step, None, None] + radii[:, None, None, None] * _OCTAHEDRON
            return corners.reshape(-1, 3), np.arange(corners.size // 3).reshape(-1, 3)
    return np.zeros((0, 3)), np.zeros((0, 3), int)


def _compute_vector_areas(corners: Array) -> Array:
    """Return zero for a triangle with a non-finite corner, which is not drawn."""
    products = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    return np.where(np.isfinite(products).all(axis=1, keepdims=True), products / 2, 0.0)


def _create_surfels(corners: Array, normals: Array, radius: float) -> Array:
    """Return an equilateral triangle of circumradius `radius` in the plane of each of `corners`."""
    centers = sample_triangle_points(corners, np.arange(len(corners)) * math.sqrt(2) % 1)
    tangents = corners[:, 1] - corners[:, 0]
    tangents /= np.linalg.norm(tangents, axis=1, keepdims=True)
    angles = np.radians([0, 120, 240])[:, None]
    offsets = np.cos(angles) * tangents[:, None]
    offsets += np.sin(angles) * np.cross(normals, tangents)[:, None]
    return np.asarray(centers[:, None] + radius * offsets)
