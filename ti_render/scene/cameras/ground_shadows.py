"""The extent of a scene together with its shadow on a horizontal `ShadowCatcher`, for framing."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from ti_render.core.validation import Array
from ti_render.imaging import equirect
from ti_render.scene import light_sources
from ti_render.scene.axes import MODEL_AXES
from ti_render.scene.flat_scene import FlattenedScene
from ti_render.scene.lights import DirectionalLight, PointLight
from ti_render.scene.materials import ShadowCatcher
from ti_render.scene.scene import Scene

_MAX_SLOPE = 2.0  # shadow length over height; framing a longer one would leave the model tiny
_PENUMBRA_WIDTH = 0.1  # as a fraction of the model's height above the ground
_MAX_LIGHT_COUNT = 4  # the most intense; each costs a pass over the vertices
_MIN_SUN_CONTRAST = 4.0  # of an environment's brightest texel, over the mean of its upper half


def compute_framed_support(scene: Scene, view_rotation: Array, directions: Array) -> Array:
    """As `FlattenedScene.compute_support`, but including the ground's shadow.

    `view_rotation` is the camera's 3x3 `view_from_world`, which studio lighting follows.
    """
    flat_scene, up = scene.placement(), MODEL_AXES[scene.up].up
    support = flat_scene.compute_support(directions)
    ground_height = _find_ground_height(flat_scene, up)
    if ground_height is None or view_rotation[2] @ up <= 0 or not np.isfinite(support).all():
        return support
    bounds = scene.bounds
    height = max((bounds @ up).max() - ground_height, 0.0)
    horizontal = directions - np.outer(directions @ up, up)
    penumbra = _PENUMBRA_WIDTH * height * np.linalg.norm(horizontal, axis=1)
    for ray in _list_shadow_rays(scene, view_rotation, bounds):
        if (descent := -ray @ up) > 1e-6:
            drift = ray + descent * up
            # The shadow of p is p + step * (p . up - ground_height), an affine map.
            step = drift / max(descent, math.hypot(*drift) / _MAX_SLOPE) - up
            gains = directions @ step
            shadow = flat_scene.compute_support(directions + np.outer(gains, up))
            support = np.maximum(support, shadow - gains * ground_height + penumbra)
    return support


def _find_ground_height(flat_scene: FlattenedScene, up: Array) -> float | None:
    """Return the height of the highest horizontal shadow catcher, if there is one."""
    heights = []
    for index, mesh in enumerate(flat_scene.meshes):
        if isinstance(mesh.material, ShadowCatcher):
            positions = mesh.geometry.compute_drawn_positions()
            for matrix in flat_scene.world_matrices[flat_scene.mesh_index == index]:
                points = positions @ matrix[:3, :3].T + matrix[:3, 3]
                if len(points) and np.ptp(points @ up) <= 1e-3 * np.ptp(points, axis=0).max():
                    heights.append(float((points @ up).mean()))
    return max(heights, default=None)


def _list_shadow_rays(scene: Scene, view_rotation: Array, bounds: Array) -> Iterator[Array]:
    """Yield directions of light whose shadows together bound the scene's."""
    up = MODEL_AXES[scene.up].up
    yield -up  # ambient occlusion
    if not light_sources.has_user_lighting(scene):
        yield light_sources.STUDIO_KEY_DIRECTION @ view_rotation
    if (environment := scene.environment) is not None:
        height, width, channel_count = environment.pixels.shape
        sky = environment.pixels[: (height + 1) // 2]
        brightest = int(sky.argmax())
        if sky.flat[brightest] > _MIN_SUN_CONTRAST * sky[::8, ::8].mean():
            row, column = divmod(brightest // channel_count, width)
            to_sun = equirect.compute_directions(height, width, slice(row, row + 1))[0, column]
            yield -to_sun @ light_sources.compute_environment_from_world(environment, scene.up)
    corners = np.array(list(itertools.product(*bounds.T)))
    top_corners = corners[corners @ up == (corners @ up).max()]
    casters = [each for each in scene.placement().lights.values() if each[0].shadows]
    casters.sort(key=lambda each: -each[0].intensity)
    for light, matrix in casters[:_MAX_LIGHT_COUNT]:
        if isinstance(light, DirectionalLight):
            yield matrix[:3, :3] @ light.direction
        elif isinstance(light, PointLight):
            yield from top_corners - (matrix[:3, :3] @ light.position + matrix[:3, 3])
