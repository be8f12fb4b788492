"""Turns an environment's suns into directional lights, which cast shadows in any method."""

import copy
import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ti_render.core.validation import Array
from ti_render.imaging import equirect
from ti_render.lighting.scene_lighting import SceneLighting
from ti_render.lighting.world_lights import WorldLight
from ti_render.scene.environment import Environment

_MAX_SUN_COUNT = 2
_SEARCH_HEIGHT = 64
_SUN_ANGLE, _SURROUND_ANGLE = math.radians(14), math.radians(20)  # radii around the brightest spot
_MIN_CONTRAST = 6.0  # of the mean radiance within `_SUN_ANGLE`, over the surround's
_MIN_POWER_FRACTION = 0.04  # of the whole environment's


class Sun(NamedTuple):
    """In the environment's space, at intensity 1. `size` is the tangent of its angular radius."""

    direction: Array
    irradiance: Array
    size: float


class _Separation(NamedTuple):
    source_pixels: Array
    sky: Environment
    suns: list[Sun]


_separations: WeakKeyDictionary[Environment, _Separation] = WeakKeyDictionary()


def replace_suns_with_lights(lighting: SceneLighting) -> SceneLighting:
    """Return `lighting` with the same total light, and no sun in its environment."""
    environment = lighting.environment
    if environment is None or not environment.shadows or lighting.follows_camera:
        return lighting
    cached = _separations.get(environment)
    if cached is None or cached.source_pixels is not environment.pixels:
        sky, (pixels, suns) = copy.copy(environment), separate_suns(environment.pixels)
        if suns:
            sky.pixels = pixels
        cached = _separations[environment] = _Separation(environment.pixels, sky, suns)
    if not cached.suns:
        return lighting
    if cached.sky.intensity != environment.intensity:
        cached.sky.intensity = environment.intensity
    lights = [
        WorldLight(
            (*(sun.direction @ lighting.environment_from_world).tolist(), 0.0),
            tuple((sun.irradiance * environment.intensity).tolist()),
            shadows=True,
            size=sun.size,
        )
        for sun in cached.suns
    ]
    return lighting._replace(world_lights=lighting.world_lights + lights, environment=cached.sky)


def separate_suns(pixels: Array) -> tuple[Array, list[Sun]]:
    """Return an equirectangular image without its small, dominant sources, and those sources."""
    suns: list[Sun] = []
    min_power = _MIN_POWER_FRACTION * 4 * math.pi * equirect.compute_mean_radiance(pixels).mean()
    while len(suns) < _MAX_SUN_COUNT and min_power > 0 and len(pixels) >= _SEARCH_HEIGHT // 2:
        reduced = equirect.resize_panorama(pixels, _SEARCH_HEIGHT)
        brightness = equirect.blur_panorama(reduced, _SUN_ANGLE / 4).sum(axis=2)
        axis = equirect.compute_directions(_SEARCH_HEIGHT).reshape(-1, 3)[brightness.argmax()]
        rows, columns, directions = _find_texels_near(axis, *pixels.shape[:2])
        radiances, is_inside = pixels[rows, columns], directions @ axis > math.cos(_SUN_ANGLE)
        solid_angles = equirect.compute_solid_angles(*pixels.shape[:2])[rows]
        if is_inside.all() or not is_inside.any():
            break
        inner, surround = (
            np.average(radiances[mask], axis=0, weights=solid_angles[mask])
            for mask in (is_inside, ~is_inside)
        )
        excess = (radiances - 2 * surround).clip(0) * is_inside[:, None]
        powers = excess.mean(axis=1) * solid_angles
        if inner.mean() < _MIN_CONTRAST * surround.mean() or powers.sum() < min_power:
            break
        centroid = powers @ directions / powers.sum()
        # A uniform disc's mean cosine about its centre is (1 + cos(radius)) / 2.
        mean_cosine = min(float(np.linalg.norm(centroid)), 1.0)
        size = math.tan(math.acos(2 * mean_cosine - 1))
        suns.append(Sun(centroid / mean_cosine, solid_angles @ excess * mean_cosine, size))
        pixels = pixels.copy() if len(suns) == 1 else pixels
        pixels[rows, columns] = np.minimum(
            radiances, np.where(is_inside[:, None], 2 * surround, np.inf)
        )
    return pixels, suns


def _find_texels_near(axis: Array, height: int, width: int) -> tuple[Array, Array, Array]:
    """Return the rows, columns and directions of the texels within `_SURROUND_ANGLE` of `axis`."""
    polar_angles = equirect.compute_polar_angles(height)
    (rows,) = np.nonzero(np.abs(polar_angles - math.acos(axis[1])) < _SURROUND_ANGLE)
    directions = equirect.compute_directions(height, width, rows).astype(np.float64)
    row_indices, columns = np.nonzero(directions @ axis > math.cos(_SURROUND_ANGLE))
    directions = directions[row_indices, columns]
    return rows[row_indices], columns, directions / np.linalg.norm(directions, axis=1)[:, None]
