"""Direct lights in world space: one record type for scene lights, emitter proxies and AO lights."""

import math
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ti_render.core.errors import Error
from ti_render.core.transforms import normalize
from ti_render.core.validation import Array
from ti_render.scene.fixed_function.lights import FixedFunctionLight
from ti_render.scene.flat_scene import FlattenedScene
from ti_render.scene.lights import DirectionalLight, Light, PointLight, SpotLight

_AO_LIGHT_COUNT = 24
SOFT_RAY_COUNT, AO_RAY_COUNT = 8, 2  # the rasterizer's shadow rays from a point to such a light


class WorldLight(NamedTuple):
    """A directional, point or spot light in world space. `intensity` is linear RGB."""

    position_homogeneous: tuple[float, ...]  # (position, 1), or (direction towards it, 0)
    intensity: tuple[float, ...]
    shadows: bool
    size: float = 0.0  # radius, or for a directional light the tangent of its angular radius
    cone: tuple[tuple[float, ...], float, float] | None = None  # axis; inner and outer radians
    range: float | None = None
    emitter_normal: tuple[float, ...] | None = None  # see `layout.Light` for this and the next two
    back_face_weight: float = 0.0
    isotropic_weight: float = 1.0
    is_ao_light: bool = False
    # The ascending instance indices of the emitters that do not block the light: those that a proxy
    # light stands for, or that enclose a point or spot light.
    ignored_instances: tuple[int, ...] = ()
    ignored_emitters: tuple[int, int] = (0, 0)  # the same set, as in `layout.Light`
    fixed_function_terms: tuple[tuple[float, ...] | float, ...] = (0.0,) * 5  # see `layout.Light`


def transform_light_to_world(light: Light, world_from_light: Array) -> WorldLight:
    """Return `light` in world space. `world_from_light` is its node's 3x3 or 4x4 matrix."""
    world_light = _transform_light(light, world_from_light)
    if not isinstance(light, FixedFunctionLight):
        return world_light
    vectors = light.ambient, light.specular, light.falloff_terms, light.shadow_origin
    *colors_and_falloff, origin = (tuple(vector.tolist()) for vector in vectors)
    terms: Any = *colors_and_falloff, light.shadow_extent, origin
    return world_light._replace(fixed_function_terms=terms)


def _transform_light(light: Light, world_from_light: Array) -> WorldLight:
    intensity = tuple((light.color * light.intensity).tolist())
    if isinstance(light, DirectionalLight):
        position = (*(-_transform_direction(light.direction, world_from_light)).tolist(), 0.0)
        return WorldLight(
            position, intensity, light.shadows, math.tan(math.radians(light.size_degrees) / 2)
        )
    if not isinstance(light, PointLight):
        raise Error(f"a {type(light).__name__} is not a point, directional or spot light")
    cone = None
    if isinstance(light, SpotLight):
        if light.inner_degrees > light.outer_degrees:
            raise Error(
                "a SpotLight's inner_degrees must not exceed its outer_degrees, "
                f"but {light.inner_degrees:g} > {light.outer_degrees:g}"
            )
        axis = tuple(_transform_direction(light.direction, world_from_light).tolist())
        cone = axis, math.radians(light.inner_degrees), math.radians(light.outer_degrees)
    position = (
        *(world_from_light[:3, :3] @ light.position + world_from_light[:3, 3]).tolist(),
        1.0,
    )
    return WorldLight(position, intensity, light.shadows, light.radius, cone, light.range)


def create_ao_lights() -> list[WorldLight]:
    """Return soft directional lights that tile the sphere.

    Ambient occlusion is the fraction of their irradiance that is shadowed.
    """
    size = math.tan(math.acos(1 - 2 / _AO_LIGHT_COUNT))
    return [
        WorldLight((*direction, 0.0), (1.0, 1.0, 1.0), True, size, is_ao_light=True)
        for direction in compute_sphere_directions(_AO_LIGHT_COUNT).tolist()
    ]


def compute_irradiance(light: WorldLight, points: Array, normals: Array) -> Array:
    """Return the irradiance from `light` at unit power, as the renderer's shading does."""
    offsets = np.subtract(light.position_homogeneous[:3], light.position_homogeneous[3] * points)
    distance_squared = np.maximum((offsets**2).sum(axis=1), 1e-30)
    to_light = offsets / np.sqrt(distance_squared)[:, None]
    irradiance = (normals * to_light).sum(axis=1).clip(0)
    irradiance /= distance_squared + (light.size**2 if light.emitter_normal else 0)
    if light.emitter_normal:
        cosine = -to_light @ light.emitter_normal
        irradiance *= np.maximum(cosine, -light.back_face_weight * cosine) + light.isotropic_weight
    if light.range:
        irradiance *= (1 - (distance_squared / light.range**2) ** 2).clip(0)
    if light.cone is not None:
        axis, inner, outer = light.cone
        ramp = (-to_light @ axis - math.cos(outer)) / max(math.cos(inner) - math.cos(outer), 1e-6)
        irradiance *= ramp.clip(0, 1) ** 2
    return np.asarray(irradiance)


def compute_sphere_directions(count: int) -> Array:
    """Return `count` unit vectors that cover the sphere evenly, on a Fibonacci lattice."""
    height = 1 - (2 * np.arange(count) + 1) / count
    angle, ring_radius = np.arange(count) * math.pi * (3 - math.sqrt(5)), np.sqrt(1 - height**2)
    return np.stack([ring_radius * np.cos(angle), height, ring_radius * np.sin(angle)], axis=1)


def _transform_direction(direction: Array, world_from_light: Array) -> Array:
    """Return the unit world direction, or the untransformed one if the matrix maps it to zero."""
    transformed = world_from_light[:3, :3] @ direction
    return normalize(transformed if any(transformed.tolist()) else direction)


_cache: WeakKeyDictionary[FlattenedScene, tuple[object, list[WorldLight]]] = WeakKeyDictionary()


def get_world_lights(flat_scene: FlattenedScene) -> list[WorldLight]:
    """Return the scene's lights in world space, cached until a light or its matrix changes."""
    revisions = Light.latest_revision, [each.tobytes() for _, each in flat_scene.lights.values()]
    cached = _cache.get(flat_scene)
    if cached is None or cached[0] != revisions:
        lights = [transform_light_to_world(*entry) for entry in flat_scene.lights.values()]
        cached = _cache[flat_scene] = revisions, lights
    return cached[1]
