"""Finds the emitters that enclose a point or spot light, like a bulb, and do not block it."""

import numpy as np

from ti_render.core.validation import Array
from ti_render.lighting.emitter_proxies import (
    compute_world_spheres,
    compute_world_triangles,
    find_emitter_instances,
)
from ti_render.lighting.world_lights import WorldLight, compute_sphere_directions
from ti_render.scene.drawables import Drawable, Mesh, Spheres
from ti_render.scene.flat_scene import FlattenedScene
from ti_render.scene.shaded_shapes import apply_vertex_shader

_RAY_COUNT = 32
_MIN_HIT_FRACTION = 0.6  # of the rays from the light; a plane is hit by at most half of them
_SURFACE_TOLERANCE = 1e-3  # of an emitter's diagonal; a light this near to a flat one is on it
_TRIANGLES_PER_CHUNK = 1 << 15


class EnclosingEmitterFinder:
    """Sets `WorldLight.ignored_instances` for one state of a scene's geometry and materials."""

    def __init__(self, flat_scene: FlattenedScene) -> None:
        self._instances = find_emitter_instances(flat_scene)
        self._drawables = [flat_scene.meshes[i] for i in flat_scene.mesh_index[self._instances]]
        self._matrices = flat_scene.world_matrices[self._instances]
        local_spheres = {each: _compute_bounding_sphere(each) for each in set(self._drawables)}
        spheres = np.reshape([local_spheres[each] for each in self._drawables], (-1, 4))
        linear, translations = self._matrices[:, :3, :3], self._matrices[:, :3, 3]
        self._centers = np.einsum("nij,nj->ni", linear, spheres[:, :3]) + translations
        self._radii = spheres[:, 3] * np.linalg.norm(linear, axis=(1, 2))
        self._enclosers: dict[object, tuple[int, ...]] = {}

    def assign_ignored_emitters(self, lights: list[WorldLight]) -> list[WorldLight]:
        """Return `lights`, each point or spot light ignoring the emitters that enclose it."""
        cached, self._enclosers, assigned = self._enclosers, {}, []
        for light in lights:
            if light.shadows and light.position_homogeneous[3] and light.emitter_normal is None:
                key = light.position_homogeneous, light.size
                self._enclosers[key] = cached[key] if key in cached else self._find_enclosers(light)
                assigned.append(light._replace(ignored_instances=self._enclosers[key]))
            else:
                assigned.append(light)
        return assigned

    def _find_enclosers(self, light: WorldLight) -> tuple[int, ...]:
        position = np.array(light.position_homogeneous[:3])
        is_near = np.linalg.norm(self._centers - position, axis=1) <= self._radii + light.size
        return tuple(
            int(self._instances[index])
            for index in np.flatnonzero(is_near)
            if _encloses_light(self._drawables[index], self._matrices[index], position, light.size)
        )


def _compute_bounding_sphere(drawable: Drawable) -> Array:
    """Return (x, y, z, radius) in local space."""
    points = apply_vertex_shader(drawable.geometry).compute_drawn_positions()
    if not len(points):
        return np.zeros(4)
    low, high = points.min(axis=0), points.max(axis=0)
    padding = np.max(drawable.radii) if isinstance(drawable, Spheres) else 0
    return np.append((low + high) / 2, np.linalg.norm(high - low) / 2 + padding)


def _encloses_light(
    drawable: Drawable, world_from_local: Array, position: Array, light_radius: float
) -> bool:
    """Whether `drawable` surrounds `position`, or is flat and touches the light."""
    if isinstance(drawable, Spheres):
        centers, radii = compute_world_spheres(drawable, world_from_local)
        return bool((np.linalg.norm(centers - position, axis=1) <= radii).any())
    assert isinstance(drawable, Mesh)
    corners = compute_world_triangles(drawable, world_from_local) - position
    if not len(corners):
        return False
    return _is_flat_at_origin(corners.reshape(-1, 3), light_radius) or (
        _compute_hit_fraction(corners) >= _MIN_HIT_FRACTION
    )


def _is_flat_at_origin(points: Array, light_radius: float) -> bool:
    """Whether `points` are coplanar, and their bounds within `light_radius` of the origin."""
    offsets = points - points.mean(axis=0)
    coordinates = points @ np.linalg.eigh(offsets.T @ offsets)[1]
    low, high = coordinates.min(axis=0), coordinates.max(axis=0)
    tolerance = _SURFACE_TOLERANCE * np.linalg.norm(high - low)
    distance = np.linalg.norm(np.clip(0, low, high))
    return bool(high[0] - low[0] <= tolerance and distance <= light_radius + tolerance)


def _compute_hit_fraction(corners: Array) -> float:
    """Return the fraction of uniformly distributed rays from the origin that hit Tx3x3 `corners`.

    Unlike a winding number, it does not depend on the triangles' orientation.
    """
    directions, is_hit = compute_sphere_directions(_RAY_COUNT), np.zeros(_RAY_COUNT, bool)
    for start in range(0, len(corners), _TRIANGLES_PER_CHUNK):
        chunk = corners[start : start + _TRIANGLES_PER_CHUNK]
        edge_normals = np.cross(chunk, np.roll(chunk, 1, axis=1))
        edge_normals *= np.sign((edge_normals[:, 0] * chunk[:, 1]).sum(axis=1))[:, None, None]
        edge_values = (edge_normals.reshape(-1, 3) @ directions.T).reshape(len(chunk), 3, -1)
        is_hit |= (edge_values > 0).all(axis=1).any(axis=0)
    return float(is_hit.mean())
