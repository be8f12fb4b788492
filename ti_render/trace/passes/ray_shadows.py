"""Shadow rays for the rasterizer, which then needs no shadow maps."""

import math
from typing import Any

import numpy as np

from ti_render.backend.fastmath import dot, fast_min, max_component, normalize, normalize_l1
from ti_render.backend.taichi_internal.records import Lanes, Record, Row, allocate_local_array
from ti_render.backend.types import F32, I32, Ref, Vec2, Vec3, func, ti
from ti_render.device_scene.frame_setup import FrameSetup
from ti_render.device_scene.geometry.primitives import compute_offset_to, transform_to_clip
from ti_render.device_scene.hit import MISS
from ti_render.device_scene.layout import DeviceScene
from ti_render.lighting.world_lights import AO_RAY_COUNT, SOFT_RAY_COUNT
from ti_render.shading.batch import ShadingBatch
from ti_render.shading.warps import sample_concentric_disk, transform_from_tangent_plane
from ti_render.trace.bvh import nodes
from ti_render.trace.bvh.instance_bvh import (
    CASTERS,
    CandidateRay,
    InstanceBVH,
    TLASHeader,
    compute_axis_mixing,
    cull_rays,
    load_view_bvh,
)
from ti_render.trace.bvh.intersect import INFINITE_DISTANCE
from ti_render.trace.bvh.traverse import RayPacket, trace_packet
from ti_render.trace.integrators.surfaces import compute_ray_offset

# In pixels. Snapped vertices let a triangle cover samples up to 1/512 pixel beyond a crease.
_NORMAL_BIAS = 1 / 64
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2

_Receiver = Record(origin=Vec3, ray_count=I32, blocked_count=F32)


@func
def _offset_origins(points: Ref[Lanes], first: I32, count: I32, triangle: Ref[Row]) -> None:
    """Lift the `shadow_offset` of points on `triangle` above their positions' rounding error."""
    distance = compute_ray_offset(
        triangle.position,
        triangle.position_1,
        triangle.position_2,
        triangle.face_normal,
        triangle.offset,
        compute_axis_mixing(triangle.linear),
    )
    offset = triangle.face_normal * distance
    for k in range(count):
        points[first + k].shadow_offset = points[first + k].shadow_offset + offset


@func
def _prepare_receivers(
    receivers: Ref[Lanes],
    batch: Ref[ShadingBatch],
    count: I32,
    soft_ray_count: I32,
    scene: Ref[DeviceScene],
) -> I32:
    """Return the most rays that a point needs. `soft_ray_count` is 0 for a hard light."""
    view, point_count, any_spread = scene.view, batch.point_count[0], 0
    clip_from_world = view.clip_from_world
    ndc_step = view.origin_from_ndc[:, 1] + view.ray_from_ndc[:, 1]  # one of the two is zero
    bias = ti.abs(ndc_step).sum() * _NORMAL_BIAS / view.half_size[1]
    for k in range(count):
        point, receiver = batch.points[k], receivers[k]
        w = transform_to_clip(clip_from_world, point.position)[3]
        receiver.origin = (
            point.position
            + point.shadow_offset
            + point.normal * point.smooth_height
            + point.face_normal * (bias * w)
        )
        is_lit = (k < point_count) & (batch.shading_geometry[k].attenuation > 0)
        has_spread = is_lit & (max_component(ti.abs(batch.shadow_spreads[k].xyz)) > 0)
        ray_count = ti.select(soft_ray_count, soft_ray_count, ti.select(has_spread, 2, 1))
        receiver.ray_count, receiver.blocked_count = ti.select(is_lit, ray_count, 0), 0.0
        any_spread |= ti.select(has_spread, 1, 0)
    return ti.select(soft_ray_count, soft_ray_count, 1 + any_spread)


@func
def _sample_light_disk(point: Ref[Row], light: Ref[Row], to_centre: Vec3, u: Vec2) -> Vec3:
    """Return the vector to a point on a soft light, mirrored if it is below the receiver.

    The light is a disk that faces the receiver or, for an emitter's proxy, lies in the emitter.
    """
    is_flat = dot(light.emitter_normal, light.emitter_normal) > 0
    axis = normalize(ti.select(is_flat, light.emitter_normal, normalize_l1(to_centre)))
    shifted = u + point.noise * ti.Vector([1.0, 7.0])
    disk_point = sample_concentric_disk(shifted - ti.floor(shifted)) * light.size
    direction = to_centre + transform_from_tangent_plane(axis, disk_point)
    height = fast_min(dot(direction, point.face_normal), 0.0)
    return direction - point.face_normal * (2 * height)


@func
def _cast_shadows(
    batch: Ref[ShadingBatch], count: I32, light: Ref[Row], scene: Ref[DeviceScene]
) -> None:
    """Multiply each point's `attenuation` by the mean transmittance of its rays to `light`."""
    size = ti.static(batch.schedule.shading_batch_size)
    receivers, candidates = _Receiver.lanes(size), CandidateRay.lanes(size)
    lanes = allocate_local_array(ti.i32, size)
    header = TLASHeader.table(scene.frame_words, scene.view.shadow_maps)[0]
    packet = RayPacket(batch.schedule, load_view_bvh(scene.shadow_texels, header, scene.view_index))
    far = ti.select(light.position_homogeneous[3] == 0, INFINITE_DISTANCE, 1 - 1e-5)
    soft_ray_count = ti.select(light.is_ao_light, AO_RAY_COUNT, SOFT_RAY_COUNT) * (light.size > 0)
    for ray_index in range(_prepare_receivers(receivers, batch, count, soft_ray_count, scene)):
        side = ti.select(ray_index & 1, -1.0, 1.0)
        for k in range(count):
            candidate, origin = (
                candidates[k],
                receivers[k].origin + batch.shadow_spreads[k].xyz * side,
            )
            candidate.origin, candidate.near = origin, 0.0
            candidate.direction = compute_offset_to(light.position_homogeneous, origin)
            candidate.is_pending = ti.select(ray_index < receivers[k].ray_count, 1, 0)
        if soft_ray_count:
            lattice_point = ti.Vector([ray_index / soft_ray_count, ray_index * _GOLDEN_RATIO])
            for k in range(count):
                candidates[k].direction = _sample_light_disk(
                    batch.points[k], light, candidates[k].direction, lattice_point
                )
        cull_rays(candidates, count, packet)
        ray_count = 0
        for k in range(batch.point_count[0]):
            lanes[ray_count] = k
            ray_count += candidates[k].is_pending
        for k in range(ray_count):
            ray, candidate = packet.rays[k], candidates[lanes[k]]
            ray.origin, ray.direction = candidate.origin, candidate.direction
            ray.near, ray.far, ray.origin_primitive = 0.0, far, MISS
            ray.kind, ray.ignored_emitters = nodes.WHITTED_SHADOW_RAY, light.ignored_emitters
        if ray_count:
            trace_packet(packet, ray_count, scene)
        for k in range(ray_count):
            receiver, opacity = receivers[lanes[k]], 1 - packet.hits[k].transmittance.sum() / 3
            receiver.blocked_count = receiver.blocked_count + opacity
    for k in range(count):
        geometry, receiver = batch.shading_geometry[k], receivers[k]
        occlusion = receiver.blocked_count / ti.max(receiver.ray_count, 1)
        geometry.attenuation = geometry.attenuation * (1 - occlusion)


class ShadowTracer:
    """The `Features.shadow_tracer` of a frame whose shadows are traced."""

    offset_origins: Any = staticmethod(_offset_origins)
    cast_shadows: Any = staticmethod(_cast_shadows)


def set_up_shadow_rays(setup: FrameSetup, bvh: InstanceBVH) -> None:
    """Make `setup` trace its shadows against `bvh`, whose `CASTERS` the caller must fit."""
    assert setup.lighting is not None
    setup.shadow_map_rows = np.array([bvh.get_layout(CASTERS)], TLASHeader.dtype)
    setup.shadow_words = bvh.buffer
    setup.light_rows["map_count"] = [light.shadows for light in setup.lighting.world_lights]
    setup.features = setup.features._replace(shadow_tracer=ShadowTracer)
