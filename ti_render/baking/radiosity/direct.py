"""Direct irradiance from punctual lights, bright emitters and the sun, using shadow rays."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ti_render.baking.radiosity import patches
from ti_render.baking.radiosity.receivers import Receivers, ReceiverSamples
from ti_render.core.validation import Array
from ti_render.imaging import equirect
from ti_render.lighting.enclosing_emitters import EnclosingEmitterFinder
from ti_render.lighting.scene_lighting import SceneLighting
from ti_render.lighting.world_lights import WorldLight
from ti_render.rendering.queries import occluded
from ti_render.scene.flat_scene import FlattenedScene
from ti_render.scene.scene import Scene

_ENVIRONMENT_ROWS = 128
# Times the mean radiance; anything brighter is sampled as a light, to avoid noise.
_ENVIRONMENT_CLAMP = 4
_PUNCTUAL_SAMPLES, _AREA_SAMPLES = 16, 32


class LightSamples(NamedTuple):
    """Samples of one light source, one for each of the `ReceiverSamples`."""

    directions: Array
    distance: Array
    irradiance: Array
    """RGB irradiance at normal incidence, estimated from this sample alone."""


class LightSource(NamedTuple):
    sample: Callable[[ReceiverSamples], LightSamples]
    sample_count: int
    casts_shadows: bool = True
    occluders: Scene | None = None
    """What blocks the light, if not the whole scene."""


def compute_irradiance(scene: Scene, sources: list[LightSource], receivers: Receivers) -> Array:
    """Return the direct irradiance at each vertex: V x 2 sides x RGB."""
    total = np.zeros((len(receivers), 2, 3), np.float32)
    for source in sources:
        for samples in receivers.generate_samples(source.sample_count, spread=0.8):
            directions, distance, sample_irradiance = source.sample(samples)
            cosines = np.einsum("vsk,vk->vs", directions, samples.normals[:, 0]).clip(0)
            is_lit = (cosines > 0) & sample_irradiance.any(axis=-1)
            if source.casts_shadows and is_lit.any():
                far = np.broadcast_to(distance - 4 * receivers.ray_offset, is_lit.shape)[is_lit]
                occluders = scene if source.occluders is None else source.occluders
                cosines[is_lit] *= ~occluded(
                    occluders, samples.origins[is_lit], directions[is_lit], far=far
                )
            sample_irradiance = np.broadcast_to(sample_irradiance, directions.shape)
            total[samples.vertices, samples.side] += (cosines[:, None] @ sample_irradiance)[
                :, 0
            ] / source.sample_count
    return total


def make_light_sources(lights: list[WorldLight], scene: Scene) -> list[LightSource]:
    """Return a source for each of `lights`, which the emitters that enclose it do not block."""
    flat_scene = scene.placement()
    return [
        LightSource(
            functools.partial(_sample_punctual_light, light),
            _AREA_SAMPLES if light.size else _PUNCTUAL_SAMPLES,
            light.shadows,
            _remove_emitters(flat_scene, light.ignored_instances),
        )
        for light in EnclosingEmitterFinder(flat_scene).assign_ignored_emitters(lights)
    ]


def _remove_emitters(flat_scene: FlattenedScene, instances: tuple[int, ...]) -> Scene | None:
    """Return a copy of the scene without `instances`, if there are any."""
    if not instances:
        return None
    scene, removed = Scene(), set(instances)
    for instance, mesh_index in enumerate(flat_scene.mesh_index):
        if instance not in removed:
            scene.add(flat_scene.meshes[mesh_index], matrix=flat_scene.world_matrices[instance])
    return scene


def _sample_punctual_light(light: WorldLight, samples: ReceiverSamples) -> LightSamples:
    """Evaluate attenuation once, at the vertex. Only the shadow rays vary between samples."""
    position, is_local = np.array(light.position_homogeneous[:3]), light.position_homogeneous[3]
    offsets = position - is_local * samples.centres
    distance = np.maximum(np.linalg.norm(offsets, axis=-1), 1e-12)
    directions, attenuation = offsets / distance[..., None], distance**-2
    if light.cone is not None:
        axis, inner, outer = light.cone
        width = max(math.cos(inner) - math.cos(outer), 1e-6)
        attenuation *= ((-directions @ axis - math.cos(outer)) / width).clip(0, 1) ** 2
    if light.range is not None:
        attenuation *= (1 - (distance / light.range) ** 4).clip(0)
    radius, angle = light.size * np.sqrt(samples.unit_square[0]), 2 * np.pi * samples.unit_square[1]
    disk_points = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=-1)
    offsets = (
        position
        + disk_points @ np.hstack(compute_tangent_frame(directions))
        - is_local * samples.origins
    )
    far = patches.compute_lengths(offsets) if is_local else np.array(np.inf)
    return LightSamples(patches.normalize(offsets), far, attenuation[..., None] * light.intensity)


def make_emitter_sources(
    corners: Array, radiance: Array, is_double_sided: bool
) -> list[LightSource]:
    """Return a source for triangles with per-triangle `radiance`, or none if all are black."""
    vectors, points = patches.compute_vector_areas(corners), corners[..., patches.POSITION]
    areas, normals = np.linalg.norm(vectors, axis=1), patches.normalize(vectors)
    flux = radiance * areas[:, None]
    if not flux.any():
        return []
    order = _compute_morton_order(points.mean(axis=1))
    weights = flux[order].sum(axis=1)
    # Each sample stands for a disk, which bounds the 1/r^2 term.
    disk_area = areas.sum() / (np.pi * _AREA_SAMPLES)

    def sample(samples: ReceiverSamples) -> LightSamples:
        indices, remapped_u, probability = _sample_discrete(weights, samples.unit_square[0])
        indices = order[indices]
        sqrt_u = np.sqrt(remapped_u)[..., None]
        v = samples.unit_square[1][..., None]
        a, b, c = (points[:, corner][indices] for corner in range(3))
        offsets = a + sqrt_u * (b + v * (c - b) - a) - samples.origins
        distance = np.maximum(patches.compute_lengths(offsets), 1e-12)
        directions = offsets / distance[..., None]
        cosines = -np.einsum("vsk,vsk->vs", directions, normals[indices])
        cosines = np.abs(cosines) if is_double_sided else cosines.clip(0)
        attenuation = cosines / (np.maximum(distance**2, disk_area) * probability)
        return LightSamples(directions, distance, flux[indices] * attenuation[..., None])

    return [LightSource(sample, _AREA_SAMPLES)]


def split_environment(
    lighting: SceneLighting,
) -> tuple[Callable[[Array], Array], list[LightSource]]:
    """Split the environment into a clamped part and a source for the excess, such as the sun.

    The first result maps Nx3 directions to radiance, for rays that miss the scene.
    """
    if lighting.environment is None:
        return lambda directions: lighting.ambient, []
    pixels = (
        equirect.resize_panorama(lighting.environment.pixels, _ENVIRONMENT_ROWS)
        * lighting.environment.intensity
    )
    clamped = np.minimum(pixels, _ENVIRONMENT_CLAMP * equirect.compute_mean_radiance(pixels).max())
    flux = (
        (pixels - clamped) * equirect.compute_solid_angles(*pixels.shape[:2])[:, None, None]
    ).reshape(-1, 3)
    environment_from_world = lighting.environment_from_world
    texel_directions = (
        equirect.compute_directions(_ENVIRONMENT_ROWS).reshape(-1, 3) @ environment_from_world
    )
    order = _compute_morton_order(texel_directions)

    def sample(samples: ReceiverSamples) -> LightSamples:
        indices, _, probability = _sample_discrete(flux[order].sum(axis=1), samples.unit_square[0])
        indices = order[indices]
        return LightSamples(
            texel_directions[indices], np.array(np.inf), flux[indices] / probability[..., None]
        )

    def evaluate_environment(directions: Array) -> Array:
        return np.asarray(
            lighting.ambient
            + equirect.sample_radiance(clamped, directions @ environment_from_world.T)
        )

    return evaluate_environment, [LightSource(sample, _AREA_SAMPLES)] if flux.any() else []


def compute_tangent_frame(normals: Array) -> tuple[Array, Array]:
    """Return two unit vectors that form an orthonormal basis with each normal."""
    helper_axis = np.where(np.abs(normals[..., :1]) < 0.7, (1, 0, 0), (0, 1, 0))
    tangent = patches.normalize(np.cross(normals, helper_axis))
    return tangent, np.cross(normals, tangent)


def _sample_discrete(weights: Array, u: Array) -> tuple[Array, Array, Array]:
    """Sample indices in proportion to `weights`.

    Returns them, `u` remapped, and their probabilities.
    """
    probabilities = weights.astype(np.float64) / weights.sum(dtype=np.float64)
    cdf = np.cumsum(probabilities)
    indices = np.searchsorted(cdf, u, side="right").clip(max=np.flatnonzero(probabilities)[-1])
    return indices, ((cdf[indices] - u) / probabilities[indices]).clip(0, 1), probabilities[indices]


def _compute_morton_order(points: Array) -> Array:
    """Return the Morton order of `points`, so that stratified indices are stratified in space."""
    cells = ((points - points.min(axis=0)) * (1023 / (np.ptp(points, axis=0).max() or 1))).astype(
        int
    )
    return np.argsort(sum((cells >> bit & 1) @ (1, 2, 4) << 3 * bit for bit in range(10)))
