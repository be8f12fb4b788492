"""Converts camera-relative positions to world space, in float64 where float32 is too coarse."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ti_render.backend.device_array import Allocate, DeviceArray
from ti_render.backend.runtime import Device
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.types import I32, InputArray, OutputArray, Ref, ti
from ti_render.device_scene.frame_uniforms import SceneArrays
from ti_render.device_scene.hit import MISS, HitPrimitive
from ti_render.device_scene.layout import FrameUniforms, Point
from ti_render.device_scene.tables import SceneTables
from ti_render.device_scene.view_tables import supports_float64

_MAX_FLOAT32_COORDINATE = 2.0**14  # beyond it, consecutive float32 values are 0.002 apart or more


def is_far_from_origin(tables: SceneTables) -> bool:
    """Whether float32 is too coarse for the position of an instance's centre."""

    def is_far() -> bool:
        centers = tables.compute_instance_boxes().centers
        return bool(np.abs(centers).max(initial=0) > _MAX_FLOAT32_COORDINATE)

    return tables.get_or_compute("is_far_from_origin", is_far)


def choose_position_dtype(tables: SceneTables) -> Any:
    """Return float64 if an instance's centre is far from the origin and the device has it."""
    is_float64 = is_far_from_origin(tables) and tables.device.get_or_create(supports_float64)
    return np.float64 if is_float64 else np.float32


@Kernel
def _add_origin(
    schedule: Ref[Schedule],
    is_float64: Ref[bool],
    uniforms: InputArray,
    sources: InputArray,
    relative_positions: InputArray,
    pixel_count: I32,
    view_pixel_count: I32,
    positions: OutputArray,
) -> None:
    ti.loop_config(block_dim=schedule.get_block_size(4096))
    for thread in range(schedule.get_thread_count(pixel_count)):
        for step in range(schedule.count_steps(thread, pixel_count)):
            pixel = thread + step * schedule.grid_size
            start = pixel // view_pixel_count * FrameUniforms.table(uniforms)[0].word_count
            view = FrameUniforms.table(uniforms, start)[0]
            is_hit = HitPrimitive.table(sources)[pixel].instance != MISS
            is_hit |= (
                Point.table(relative_positions)[pixel].xyz != 0
            ).any()  # a splat has no source
            origin = ti.select(is_hit, view.origin, 0.0)
            offset = ti.select(
                is_hit, Point.table(relative_positions)[pixel].xyz + view.origin_error, 0.0
            )
            if ti.static(is_float64):
                for axis in ti.static(range(3)):
                    bits = ti.bit_cast(ti.f64(origin[axis]) + ti.f64(offset[axis]), ti.i64)
                    positions[6 * pixel + 2 * axis] = ti.i32(bits)
                    positions[6 * pixel + 2 * axis + 1] = ti.i32(bits >> 32)
            else:
                Point.table(positions)[pixel].xyz = origin + offset


def compute_world_positions(
    device: Device,
    scene: SceneArrays,
    hits: Mapping[str, DeviceArray],
    dtype: Any,
    allocate: Allocate,
) -> DeviceArray:
    """Return the `position` AOV. `hits` holds `source` and `relative_position`."""
    shape = hits["relative_position"].shape
    positions = allocate(shape, dtype)
    _add_origin(
        device,
        is_float64=dtype is np.float64,
        uniforms=scene.buffers.uniforms,
        sources=hits["source"],
        relative_positions=hits["relative_position"],
        pixel_count=math.prod(shape[:-1]),
        view_pixel_count=math.prod(shape[-3:-1]),
        positions=positions,
    )
    return positions
