"""Fits detail shadow maps to visible receivers (sample distribution shadow maps: Lauritzen et al.,
2011).

Texel sizes are powers of two and bounds are snapped to a grid, so a map stays cached, and its
shadows do not shimmer, while the camera moves a little.
"""

import math
from typing import NamedTuple

import numpy as np

from ti_render.core.validation import Array
from ti_render.lighting import shadow_frusta
from ti_render.lighting.shadow_frusta import CUBE_AXES, ShadowFrustum
from ti_render.lighting.shadow_receivers import Receivers, compute_softness_factor
from ti_render.lighting.world_lights import WorldLight

_MAX_TEXEL_PIXELS = 2.5  # before rounding down to a power of two
_MIN_PIXELS_PER_TEXEL = 0.25  # scales that limit for an image that is smaller than the map
_AO_TEXEL_SCALE = 0.5  # with larger texels, the blocker search is so wide that it misses occluders
_CELLS_PER_MAP = 8
_PADDING_SPACINGS = 1.5  # covers the pixels between receiver samples
_MAX_TANGENT = 1.5  # a window may extend this far beyond the centre of its cube face
_MIN_TANGENT_TEXEL_SIZE = 2e-6  # any smaller and float32 depths exceed the bias
_BLOCKER_DEPTH_RATIO = 1 / 8  # of the receivers' depth; blockers are seldom nearer to the light


class DetailWindow(NamedTuple):
    """A rectangle in a light's image plane. With the light, it determines a detail map.

    The plane of a point or spot light is at distance 1 along `CUBE_AXES[face]`.
    """

    texel_size: float
    face: int
    low: tuple[float, ...]
    high: tuple[float, ...]
    depth: float  # of the receivers along the light's axis, quantized


def fit_detail_windows(
    light: WorldLight, receivers: Receivers, resolution: int, min_texel_size: float, max_count: int
) -> list[DetailWindow]:
    """Cover `receivers` with at most `max_count` windows of about `resolution` texels across.

    Each window grows around the remaining receiver that needs the smallest texels. The last one
    takes all that remain. `min_texel_size` is in world units.
    """
    is_local = bool(light.position_homogeneous[3])
    offsets = receivers.positions - np.multiply(light.position_homogeneous[:3], is_local)
    distances = np.linalg.norm(offsets, axis=1).clip(1e-30) if is_local else np.ones(len(offsets))
    pixels_per_texel = np.asarray(receivers.image_extent / resolution)
    if light.is_ao_light:
        pixels_per_texel = pixels_per_texel * _AO_TEXEL_SCALE
    else:  # larger texels allow a wider penumbra
        softness = np.sqrt(compute_softness_factor(light, distances))
        pixels_per_texel = np.maximum(pixels_per_texel * softness, _MIN_PIXELS_PER_TEXEL / softness)
    texel_sizes = np.maximum(
        receivers.pixel_sizes * pixels_per_texel * _MAX_TEXEL_PIXELS, 2 * min_texel_size
    )
    texel_sizes = np.maximum(texel_sizes / distances, 2 * _MIN_TANGENT_TEXEL_SIZE * is_local)
    paddings = receivers.pixel_sizes * (receivers.spacing * _PADDING_SPACINGS)
    remaining = np.argsort(texel_sizes, kind="stable")
    windows: list[DetailWindow] = []
    while len(remaining) and len(windows) < max_count:
        face = int(np.argmax(CUBE_AXES @ offsets[remaining[0]])) if is_local else 0
        x, y, z = _compute_rotation(light, face) @ offsets[remaining].T
        w = np.maximum(-z, 1e-30) if is_local else np.ones_like(z)
        points, padding = np.array([x, y]) / w, paddings[remaining] / w
        members = np.argsort(np.abs(points - points[:, :1]).max(axis=0), kind="stable")
        if is_local:
            members = members[np.abs(points[:, members]).max(axis=0) <= _MAX_TANGENT]
            padding = padding.clip(max=_MAX_TANGENT)
        lows = np.minimum.accumulate((points - padding)[:, members], axis=1)
        highs = np.maximum.accumulate((points + padding)[:, members], axis=1)
        extents = (highs - lows).max(axis=0)
        texel_size = 2.0 ** math.floor(math.log2(texel_sizes[remaining[0]]))
        required_extent = extents[-1 if len(windows) == max_count - 1 else 0]
        texel_size = max(texel_size, _round_up_to_power_of_two(required_extent / resolution))
        last = max(int(np.searchsorted(extents, texel_size * resolution, "right")) - 1, 0)
        cell_size = texel_size * 2 * math.ceil(resolution / _CELLS_PER_MAP / 2)
        low = np.floor(lows[:, last] / cell_size) * cell_size
        high = np.ceil(highs[:, last] / cell_size) * cell_size
        depth_step = texel_size * resolution * _CELLS_PER_MAP
        depth = (
            _round_up_to_power_of_two(w[0]) if is_local else round(-z[0] / depth_step) * depth_step
        )
        windows.append(DetailWindow(texel_size, face, (*low.tolist(),), (*high.tolist(),), depth))
        is_covered = (points - padding >= low[:, None]) & (points + padding <= high[:, None])
        remaining = remaining[~is_covered.all(axis=0)]
    return windows


def create_detail_frustum(
    light: WorldLight, window: DetailWindow, base: ShadowFrustum
) -> ShadowFrustum:
    """Return the frustum of `window`. `base` is the light's coarsest base frustum."""
    low, high, texel_size = np.array(window.low), np.array(window.high), window.texel_size
    if light.position_homogeneous[3]:
        blocker_depth = window.depth * _BLOCKER_DEPTH_RATIO
        return shadow_frusta.create_perspective_frustum(
            shadow_frusta.compute_view_from_world(light, CUBE_AXES[window.face]),
            shadow_frusta.TexelGrid(low, high, texel_size, light.size / blocker_depth),
            blocker_depth,
        )
    # The view's origin is among the receivers, where float32 is then precise.
    center, view_from_world = (low + high) / 2, base.view_from_world.copy()
    view_from_world[:3, 3] = -center[0], -center[1], window.depth
    max_reversed_depth = base.max_reversed_depth - base.view_from_world[2, 3] + window.depth
    max_distance = abs(max_reversed_depth) + texel_size * base.resolution * _CELLS_PER_MAP
    grid = shadow_frusta.TexelGrid(
        low - center, high - center, texel_size, light.size * max_distance
    )
    return shadow_frusta.create_orthographic_frustum(view_from_world, grid, max_reversed_depth)


def _compute_rotation(light: WorldLight, face: int) -> Array:
    """Return the 3x3 rotation from world space to the view space of a detail map."""
    position = np.array(light.position_homogeneous)
    axis = CUBE_AXES[face] if position[3] else -position[:3]
    return shadow_frusta.compute_view_from_world(light, axis)[:3, :3]


def _round_up_to_power_of_two(value: float) -> float:
    return float(2.0 ** math.ceil(math.log2(value)))
