"""Packs lights into `Light` rows, grouped into blocks that a shading batch can cull together."""

import math
from typing import Any

import numpy as np

from ti_render.backend.runtime import Device
from ti_render.core.validation import Array
from ti_render.device_scene import layout
from ti_render.lighting.world_lights import WorldLight

MAX_UNSORTED_LIGHTS = 8  # with this few ranged lights, culling blocks saves nothing
_FLOAT32_MAX = float(np.finfo(np.float32).max)


class LightTableCache:
    """Caches the previous frame's rows, since lights move less often than the camera."""

    def __init__(self, _: Device) -> None:
        self._lights: list[WorldLight] | None = None

    def pack_lights(self, lights: list[WorldLight], origin: Array) -> Array:
        """Return `Light` rows with positions relative to `origin`, and no shadow maps assigned."""
        if lights != self._lights:
            self._lights = None  # invalidate first, in case of an interrupt
            self._rows = np.array(
                [_pack_light(*each) for each in enumerate(lights)], layout.Light.dtype
            )
            self._positions = np.array(
                [light.position_homogeneous for light in lights], np.float64
            ).reshape(-1, 4)
            _build_culling_blocks(self._rows, self._positions[:, :3])
            self._lights = lights
        rows = self._rows.copy()
        rows["position_homogeneous"][:, :3] = (
            self._positions[:, :3] - self._positions[:, 3:] * origin
        )
        return rows


def _pack_light(index: int, light: WorldLight) -> tuple[Any, ...]:
    """Return the light's values in the field order of `layout.Light`."""
    cone = (0.0, 0.0, 0.0, 1.0)
    if light.cone is not None:  # KHR_lights_punctual's falloff: a squared linear ramp in the cosine
        axis, inner, outer = light.cone
        slope = 1 / max(math.cos(inner) - math.cos(outer), 1e-6)
        cone = (-slope * axis[0], -slope * axis[1], -slope * axis[2], -slope * math.cos(outer))
    # A disk's on-axis irradiance is proportional to 1 / (distance^2 + radius^2).
    falloff = (
        min(light.size**2, _FLOAT32_MAX) if light.emitter_normal else 0,
        min(light.range**-2, 1e30) if light.range else 0,
    )
    shape_attenuation = (
        bool(light.emitter_normal or light.range),
        light.emitter_normal or (0, 0, 0),
        light.back_face_weight,
        light.isotropic_weight,
        falloff,
    )
    extent = light.size, light.range or 0
    no_maps, no_block = (0, 0), (0, (0, 0, 0), 0)
    return (
        light.position_homogeneous,
        [min(channel, _FLOAT32_MAX) for channel in light.intensity],
        cone,
        *shape_attenuation,
        light.is_ao_light,
        *extent,
        light.ignored_emitters,
        *no_maps,
        *light.fixed_function_terms,
        index,
        *no_block,
    )


def _build_culling_blocks(rows: Array, positions: Array) -> None:
    """Sort the lights that have a range so that each block is a node of a k-d tree.

    As in a Fenwick tree, an iteration that is an odd multiple of 2^n starts a block of 2^n lights.
    """
    order = np.flatnonzero(rows["range"])
    if len(order) <= MAX_UNSORTED_LIGHTS:
        return
    iterations = np.arange(len(order))
    centers = np.zeros((len(order), 3))
    radii = np.zeros(len(order))
    for level in range((len(order) - 1).bit_length(), 0, -1):
        sorted_positions = positions[order]
        blocks = iterations >> level
        block_starts = iterations[:: 1 << level]
        low = np.minimum.reduceat(sorted_positions, block_starts)
        high = np.maximum.reduceat(sorted_positions, block_starts)
        block_centers = (low + high) / 2
        extents = (
            np.linalg.norm(sorted_positions - block_centers[blocks], axis=1) + rows["range"][order]
        )
        odd_starts = block_starts[1::2]
        centers[odd_starts] = block_centers[1::2]
        radii[odd_starts] = np.maximum.reduceat(extents, block_starts)[1::2]
        order = order[
            np.lexsort((sorted_positions[iterations, (high - low).argmax(axis=1)[blocks]], blocks))
        ]
    ranged = rows[: len(order)]
    ranged["block_offset"], ranged["block_radius"] = centers - positions[order], radii * 1.001
    rows["sorted_index"] = np.concatenate([order, np.flatnonzero(rows["range"] == 0)])
    ranged["block_end"] = np.minimum(iterations + (iterations & -iterations), len(order))
