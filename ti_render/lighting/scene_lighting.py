"""The complete lighting of a frame: direct lights, ambient light and the environment."""

import functools
from typing import NamedTuple

import numpy as np

from ti_render.core.validation import Array
from ti_render.lighting.automatic import get_automatic_lighting
from ti_render.lighting.world_lights import WorldLight, get_world_lights, transform_light_to_world
from ti_render.scene.environment import Environment
from ti_render.scene.light_sources import STUDIO_KEY_DIRECTION, compute_environment_from_world
from ti_render.scene.lights import DirectionalLight
from ti_render.scene.scene import Scene


class SceneLighting(NamedTuple):
    world_lights: list[WorldLight]
    ambient: Array
    environment: Environment | None
    environment_from_world: Array
    follows_camera: bool = False


class StudioRig(NamedTuple):
    environment: Environment
    key_light: DirectionalLight


def resolve_scene_lighting(
    scene: Scene, view_from_world: Array, proxy_lights: list[WorldLight]
) -> SceneLighting:
    """Return the scene's lighting, plus studio lighting fixed in view space if it needs that."""
    world_lights = get_world_lights(scene.placement()) + proxy_lights
    automatic = get_automatic_lighting(scene)
    if not automatic.has_studio_in_view(view_from_world):
        rotation = compute_environment_from_world(scene.environment, scene.up)
        return SceneLighting(world_lights, scene.ambient, scene.environment, rotation)
    environment, key_light = get_studio_rig(automatic.exposure)
    rotation = view_from_world[:3, :3]
    rotation = rotation / np.linalg.norm(rotation, axis=1, keepdims=True)
    world_lights.insert(0, transform_light_to_world(key_light, rotation.T))
    return SceneLighting(world_lights, scene.ambient, environment, rotation, True)


@functools.lru_cache(maxsize=4)
def get_studio_rig(exposure: float) -> StudioRig:
    """Return the studio lighting that has its normal brightness under `exposure` stops."""
    scale = 2.0**-exposure
    key_light = DirectionalLight(
        STUDIO_KEY_DIRECTION, color=(1, 0.97, 0.93), intensity=1.4 * scale, size_degrees=7
    )
    return StudioRig(Environment.studio(scale), key_light)
