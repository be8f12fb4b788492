"""Flat shading: one Lambertian colour per triangle, without shadows."""

import math

import numpy as np

from ti_render.core.validation import Array
from ti_render.drawing.model import InstanceBatch, ViewSpaceModel
from ti_render.lighting import prefilter
from ti_render.lighting.emitter_proxies import create_proxy_lights, sample_nearest_texels
from ti_render.lighting.exposure import AutomaticExposure, compute_display_gains, resolve_exposure
from ti_render.lighting.scene_lighting import resolve_scene_lighting
from ti_render.lighting.world_lights import compute_irradiance
from ti_render.scene.drawables import Spheres
from ti_render.scene.geometry import Geometry
from ti_render.scene.light_sources import has_only_model_lighting
from ti_render.scene.materials import LitMaterial
from ti_render.scene.scene import Scene
from ti_render.scene.texture import Texture

_INDIRECT_LIGHT = 0.15  # approximates interreflection in an interior lit only by its own lights


def compute_face_colors(
    scene: Scene, model: ViewSpaceModel, facing: Array, view_from_world: Array
) -> Array:
    """Return Tx3 linear colours for the side of each triangle that `facing` selects."""
    if not model.batches:
        return np.empty((0, 3))
    world_from_view = np.linalg.inv(view_from_world)
    # Shade at the midpoint of the longest edge, so that both halves of a rectangle match.
    corners = model.positions[model.triangles]
    edges = np.roll(corners, -1, axis=1) - corners
    midpoints = (corners + edges / 2)[np.arange(len(edges)), (edges**2).sum(axis=2).argmax(axis=1)]
    midpoints = midpoints @ world_from_view[:3, :3].T + world_from_view[:3, 3]
    normals = _normalize(model.normals * facing[:, None] @ view_from_world[:3, :3])

    lighting = resolve_scene_lighting(
        scene, view_from_world, create_proxy_lights(scene.placement())
    )
    gain = 2.0 ** resolve_exposure(AutomaticExposure(), scene)
    diffuse_light = np.zeros_like(normals) + lighting.ambient
    if lighting.environment is None and has_only_model_lighting(scene):
        diffuse_light += _INDIRECT_LIGHT / gain
    for light in lighting.world_lights:
        diffuse_light += np.outer(
            compute_irradiance(light, midpoints, normals) / math.pi, light.intensity
        )
    if lighting.environment is not None:
        normals_environment = normals @ lighting.environment_from_world.T
        diffuse_light += lighting.environment.intensity * prefilter.compute_diffuse_radiance(
            lighting.environment.pixels, normals_environment
        )

    unlit_gain = compute_display_gains(scene).unlit
    colors = [_compute_albedo_and_emission(batch, unlit_gain) for batch in model.batches]
    albedo, emission = map(np.concatenate, zip(*colors, strict=True))
    return np.asarray((albedo * diffuse_light + emission) * gain)


def _compute_albedo_and_emission(batch: InstanceBatch, unlit_gain: float) -> tuple[Array, Array]:
    """Return Tx3 albedo and Tx3 emission. An unlit material's colour counts as emission."""
    drawable, geometry, instance_indices, *_ = batch
    material = drawable.material
    color = np.ones((len(instance_indices), len(geometry.triangles), 3)) * material.color
    color *= _average_texture(material.texture, geometry)
    if isinstance(drawable, Spheres):
        sphere_colors = np.broadcast_to(
            np.asarray(drawable.colors)[..., :3], (len(drawable.centers), 3)
        )
        color *= np.resize(sphere_colors, (len(instance_indices), 1, 3))
    elif geometry.face_colors is not None:
        color *= geometry.face_colors[:, :3]
    elif geometry.colors is not None:
        color *= np.asarray(geometry.colors)[geometry.triangles, :3].mean(axis=1)
    if not isinstance(material, LitMaterial):
        return 0 * color.reshape(-1, 3), unlit_gain * color.reshape(-1, 3)
    emission = np.zeros_like(color) + material.emission * _average_texture(
        material.emission_texture, geometry
    )
    return color.reshape(-1, 3), emission.reshape(-1, 3)


def _average_texture(texture: Texture | None, geometry: Geometry) -> Array | float:
    """Return the mean of four texture samples in each triangle, or 1 without a texture."""
    uvs = geometry.uvs2 if texture is not None and texture.uv_set else geometry.uvs
    if texture is None or uvs is None:
        return 1.0
    weights = np.vstack([np.eye(3) / 2 + 1 / 6, np.full(3, 1 / 3)])
    samples = sample_nearest_texels(texture, (weights @ uvs[geometry.triangles]).reshape(-1, 2))
    return np.asarray(samples.reshape(len(geometry.triangles), 4, -1).mean(axis=1))


def _normalize(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-300))
