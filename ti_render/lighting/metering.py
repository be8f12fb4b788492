"""Measures the direct light that a model's own lights and emitters cast on its visible surfaces.

It is an incident-light meter: it ignores base colours, so a black model is not overexposed.
"""

from typing import NamedTuple

import numpy as np

from ti_render.core.validation import Array
from ti_render.lighting.world_lights import WorldLight, compute_irradiance
from ti_render.scene.cameras.models import DEFAULT_SIZE, Camera
from ti_render.scene.flat_scene import FlattenedScene
from ti_render.scene.materials import LitMaterial, Material, PBRMaterial
from ti_render.scene.simplified_scene import (
    SimplifiedScene,
    sample_stratified,
    sample_triangle_points,
)
from ti_render.scene.texture import Texture

_GRID_SIZE = 16
_RAY_COUNT = _GRID_SIZE**2  # per view
_SHADOW_RAY_COUNT = 2  # per sample, towards its brightest lights
_SHADOW_EPSILON = 1e-4  # relative to the scene's diagonal
_MIRROR_ROUGHNESS = 0.6  # below it, a metal reflects a small light in only part of its surface
_RED, _GREEN, _BLUE = range(3)


class Reading(NamedTuple):
    """N samples of the lit surfaces in one view."""

    radiance: Array  # of a white Lambertian surface, in the brightest channel
    diffuse_fraction: Array  # how much of that the material scatters in all directions
    weights: Array  # the image area that each represents
    distances: Array  # along every ray of the view, with infinity for a miss

    def compute_quantile(self, quantile: float) -> float:
        """Return the radiance that a fraction `quantile` of the visible area does not exceed."""
        if not len(self.weights):
            return 0.0
        return float(
            np.quantile(self.radiance, quantile, weights=self.weights, method="inverted_cdf")
        )

    def compute_lit_fraction(self, min_radiance: float) -> float:
        """Return the fraction of the visible area above `min_radiance`; 1 if there is none."""
        fractions = (self.radiance >= min_radiance) * self.diffuse_fraction
        return float(np.average(fractions, weights=self.weights)) if len(fractions) else 1.0


class LightMeter:
    """Takes `Reading`s of `surfaces`, the simplified `flat_scene`, under `lights`."""

    def __init__(
        self, flat_scene: FlattenedScene, surfaces: SimplifiedScene, lights: list[WorldLight]
    ) -> None:
        self._surfaces, self._lights = surfaces, lights
        self._diagonal = float(np.linalg.norm(np.ptp(surfaces.bounds, axis=0)))
        mesh_indices, inverse = np.unique(surfaces.mesh_index, return_inverse=True)
        materials = [flat_scene.meshes[index].material for index in mesh_indices]
        properties = {
            material: (_is_receiver(material), _is_occluder(material), material.double_sided)
            for material in materials
        }
        fractions = {material: _estimate_diffuse_fraction(material) for material in properties}
        columns = np.array([properties[material] for material in materials])[inverse].T
        self._is_receiver, self._is_occluder, self._is_double_sided = columns
        self._diffuse_fraction = np.array([fractions[material] for material in materials])[inverse]

    def measure_from_direction(self, to_eye: Array) -> Reading:
        """Measure the whole scene from outside, with parallel rays aimed at its surfaces."""
        surfaces = self._surfaces
        projected_areas = surfaces.areas * (np.abs(surfaces.normals @ to_eye) + 1e-9)
        triangles, fractions = sample_stratified(projected_areas, _RAY_COUNT)
        targets = sample_triangle_points(surfaces.corners[triangles], fractions)
        directions = np.broadcast_to(-to_eye, targets.shape)
        return self._measure(targets + 2 * self._diagonal * to_eye, directions, is_aimed=True)

    def measure_from_point(self, eye: Array) -> Reading:
        """Measure all directions around `eye`, on a Fibonacci lattice."""
        heights = 1 - (2 * np.arange(_RAY_COUNT) + 1) / _RAY_COUNT
        ring = np.sqrt(1 - heights**2) * np.exp(1j * np.pi * (3 - 5**0.5) * np.arange(_RAY_COUNT))
        return self._measure(eye, np.stack([ring.real, heights, ring.imag], axis=1))

    def measure_from_camera(self, camera: Camera) -> Reading:
        """Measure the image of `camera`, without its distortion."""
        lens = camera.compute_lens(camera.size or DEFAULT_SIZE)._replace(distortion=None)
        ndc = (np.indices((_GRID_SIZE, _GRID_SIZE)).reshape(2, -1).T + 0.5) * 2 / _GRID_SIZE - 1
        origins, directions = np.broadcast_arrays(*lens.generate_rays(ndc))
        world_from_view = np.linalg.inv(camera.view_from_world())
        origins = origins @ world_from_view[:3, :3].T + world_from_view[:3, 3]
        directions = directions @ world_from_view[:3, :3].T
        return self._measure(origins, directions / np.linalg.norm(directions, axis=1)[:, None])

    def _measure(self, origins: Array, directions: Array, is_aimed: bool = False) -> Reading:
        all_distances = self._surfaces.intersect_rays(origins, directions)
        # Rays that are aimed at surfaces are denser where more surfaces overlap.
        weights = 1 / np.isfinite(all_distances).sum(axis=1).clip(1, None if is_aimed else 1)
        is_back_facing = directions @ self._surfaces.normals.T > 0
        all_distances[is_back_facing & ~self._is_double_sided] = np.inf
        triangles, distances = all_distances.argmin(axis=1), all_distances.min(axis=1)
        rows = np.flatnonzero(np.isfinite(distances) & self._is_receiver[triangles])
        triangles = triangles[rows]
        points = np.broadcast_to(origins, directions.shape)[rows]
        points = points + distances[rows, None] * directions[rows]
        signs = np.where(is_back_facing[rows, triangles], -1, 1)
        normals = self._surfaces.normals[triangles] * signs[:, None]
        radiance = self._compute_shadowed_irradiance(points, normals) / np.pi
        return Reading(radiance, self._diffuse_fraction[triangles], weights[rows], distances)

    def _compute_shadowed_irradiance(self, points: Array, normals: Array) -> Array:
        """Dimmer lights are assumed to be as occluded as the brightest ones."""
        if not (self._lights and len(points)):
            return np.zeros(len(points))
        irradiances = np.array(
            [
                compute_irradiance(light, points, normals) * max(light.intensity)
                for light in self._lights
            ]
        )
        brightest = np.argsort(-irradiances, axis=0, kind="stable")[:_SHADOW_RAY_COUNT]
        tested = np.take_along_axis(irradiances, brightest, axis=0)
        origins = points + _SHADOW_EPSILON * self._diagonal * normals
        is_visible = np.array([self._test_visibility(origins, row) for row in brightest])
        visibility = (tested * is_visible).sum(axis=0) / tested.sum(axis=0).clip(1e-300)
        return np.asarray(irradiances.sum(axis=0) * visibility)

    def _test_visibility(self, origins: Array, light_indices: Array) -> Array:
        """Return whether each of Nx3 `origins` is unshadowed from its light."""
        lights = [self._lights[index] for index in light_indices]
        positions = np.array([light.position_homogeneous for light in lights])
        offsets = positions[:, :3] - positions[:, 3:] * origins
        lengths = np.linalg.norm(offsets, axis=1, keepdims=True).clip(1e-300)
        distances = self._surfaces.intersect_rays(origins, offsets / lengths)
        ends = np.where(positions[:, 3:], lengths - [[light.size] for light in lights], np.inf)
        errors = self._surfaces.errors.astype(np.float32)
        is_blocked = (distances > errors) & (distances + errors < ends) & self._is_occluder
        return np.asarray(~(is_blocked.any(axis=1) & [light.shadows for light in lights]))


def _is_receiver(material: Material) -> bool:
    """Whether it needs light to be visible. An emission texture may be black nearly everywhere."""
    return isinstance(material, LitMaterial) and not (
        material.is_light_source and material.emission_texture is None
    )


def _is_occluder(material: Material) -> bool:
    if isinstance(material, PBRMaterial) and material.transmission > 0.5:
        return False
    is_emitter = isinstance(material, LitMaterial) and material.is_light_source
    return not is_emitter and (material.opacity > 0.5 or material.alpha_mode == "opaque")


def _estimate_diffuse_fraction(material: Material) -> float:
    """Polished metal and glass stay dark under small lights: they need an environment."""
    if not isinstance(material, PBRMaterial):
        return 1.0
    metallic = material.metallic * _average_channel(material.metallic_texture, _BLUE)
    roughness = material.roughness * _average_channel(material.roughness_texture, _GREEN)
    transmission = material.transmission * _average_channel(material.transmission_texture, _RED)
    return (1 - metallic) * (1 - transmission) + metallic * min(
        roughness / _MIRROR_ROUGHNESS, 1
    ) ** 4


def _average_channel(texture: Texture | None, channel: int) -> float:
    if texture is None:
        return 1.0
    pixels = np.atleast_3d(texture.pixels)
    row_step, column_step = (side // 32 + 1 for side in pixels.shape[:2])
    mean = pixels[::row_step, ::column_step, channel if pixels.shape[2] >= 3 else 0].mean()
    return min(float(mean) / (1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max), 1.0)
