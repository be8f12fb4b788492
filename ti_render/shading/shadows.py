"""Shadow map lookups: percentage-closer soft shadows (Fernando, 2005) with receiver-plane bias.

Each texel is compared with the depth of the receiver's plane at that texel's centre. Both are exact
there, so a flat surface never shadows itself, at any angle or scale. The penumbra widens with the
distance to the blocker. Depths are reversed: larger is nearer to the light.
"""

import math
from typing import TYPE_CHECKING

from ti_render.backend.fastmath import clamp, dot, fast_max, fast_min
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.records import Lanes, Record, Row
from ti_render.backend.types import F32, I32, Bool, Ref, Vec2, func, ti
from ti_render.device_scene.geometry.primitives import compute_offset_to, transform_to_clip
from ti_render.device_scene.layout import DeviceScene
from ti_render.shading.bilinear import allocate_quad_lanes, compute_bilinear_weights, gather_quads

if TYPE_CHECKING:
    from ti_render.shading.batch import ShadingBatch

_NORMAL_BIAS = 0.7  # in texels; avoids self-shadowing beside a concave crease
# Depth bias per texel of tap offset, for surfaces that curve towards the light.
_CURVATURE_BIAS = 0.25
_MIN_N_DOT_L = 0.03
_HORIZON_RATIO = 0.5  # of the mean distance to the blockers, some of which are nearer
_BLOCKER_SEARCH, _PCF = range(2)
_SEARCH_TAPS, _SOFT_TAPS, _HARD_TAPS = 8, 12, 4
# Crease taps spiral outwards from this radius in texels, until one is entirely on the blocker.
_CREASE_TAPS, _CREASE_TAP_RADIUS, _CREASE_TAP_GROWTH = 16, 2.0, 1.06
_MAX_CREASE_DISTANCE = 2.5  # in texels, from the receiver
_MAX_CONTACT_DEPTH = 32.0  # in texels, from the receiver to a blocker that may form a crease
_PLANE_TOLERANCE = 0.02  # in texels, across the slope
_CREASE_EPSILON = 0.02  # in texels; vertex snapping can put a sample this far beyond a crease
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
_GOLDEN_ROTATION = (math.cos(_GOLDEN_ANGLE), math.sin(_GOLDEN_ANGLE))

_Receiver = Record(
    is_pending=I32,  # no shadow map has contained the point yet
    is_in_map=I32,  # the current shadow map contains it
    position=Vec2,  # in texels, with centres at integers
    reversed_depth=F32,
    depth_gradient=Vec2,  # of the receiver's plane, per texel
    texel_depth=F32,  # one texel's width, in reversed depth
    filter_vector=Vec2,  # filter radius, rotated by the point's noise
    horizon_depth=F32,  # the receiver's plane hides the light at taps where it rises above this
    depth_threshold=F32,  # a blocker's minimum reversed depth in the current tap's first texel
    occlusion=F32,
    blocker_distance_sum=F32,  # weighted by occlusion, in reversed depth
    center_blocker_distance=F32,  # for the blocker on the ray to the light's centre
    search_occlusion=F32,  # occluded fraction of the blocker search
    is_near_blocker=I32,  # the first search tap found a blocker just above it
)


@func
def _multiply_complex(vector: Vec2, rotation: Vec2) -> Vec2:
    """Rotate and scale `vector` by `rotation`, treating both as complex numbers."""
    return ti.Vector(
        [
            vector[0] * rotation[0] - vector[1] * rotation[1],
            vector[0] * rotation[1] + vector[1] * rotation[0],
        ]
    )


@func
def _project_receiver(
    receiver: Ref[Row], point: Ref[Row], light: Ref[Row], shadow_map: Ref[Row]
) -> None:
    """Project `point` into `shadow_map`, and compute its plane's depth gradient there."""
    w = transform_to_clip(shadow_map.texel_from_world, point.position)[3]
    biased_position = (
        point.position
        + point.shadow_offset
        + point.normal * point.smooth_height
        + point.face_normal * (_NORMAL_BIAS * shadow_map.texel_size * w)
    )
    column, row, reversed_depth, w = transform_to_clip(shadow_map.texel_from_world, biased_position)
    inverse_w = 1 / fast_max(w, 1e-30)
    position = ti.Vector([column, row]) * inverse_w
    is_inside = (position >= shadow_map.max_filter_radius) & (
        position <= shadow_map.size - shadow_map.max_filter_radius
    )
    receiver.is_in_map = receiver.is_pending & (w > 0) & is_inside[0] & is_inside[1]
    receiver.position, receiver.reversed_depth = position - 0.5, reversed_depth * inverse_w
    to_light = compute_offset_to(light.position_homogeneous, biased_position)
    n_dot_l = fast_max(dot(point.face_normal, to_light), _MIN_N_DOT_L * w)
    receiver.depth_gradient = (
        -ti.Vector(
            [
                dot(point.face_normal, shadow_map.texel_step_x),
                dot(point.face_normal, shadow_map.texel_step_y),
            ]
        )
        / n_dot_l
    )
    receiver.texel_depth = shadow_map.texel_size * inverse_w


@func
def _accumulate_tap(
    receivers: Ref[Lanes],
    count: I32,
    offset: Vec2,
    tap_weight: F32,
    shadow_map: Ref[Row],
    scene: Ref[DeviceScene],
    schedule: Ref[Schedule],
) -> None:
    """Depth-test 2x2 texels per receiver, displaced by `offset` times its `filter_vector`."""
    quads = allocate_quad_lanes(schedule.shading_batch_size)
    for k in range(count):
        receiver = receivers[k]
        step = _multiply_complex(receiver.filter_vector, offset)
        # No blocker can be above the plane at a tap below the horizon, which would leak light.
        rise_x, rise_y = step * receiver.depth_gradient
        step = ti.select(rise_x + rise_y > receiver.horizon_depth, -step, step)
        position = clamp(receiver.position + step, 0.0, shadow_map.size - 1.001)
        corner = ti.floor(position)
        quads[k].address = ti.i32(corner[1]) * shadow_map.size[0] + ti.i32(corner[0])
        quads[k].weights = compute_bilinear_weights(position - corner, tap_weight)
        x, y = (corner - receiver.position) * receiver.depth_gradient
        bias = receiver.texel_depth * (0.1 + _CURVATURE_BIAS * (ti.abs(step[0]) + ti.abs(step[1])))
        receiver.depth_threshold = receiver.reversed_depth + x + y + bias
    gather_quads(quads, count, scene.shadow_texels, shadow_map.start, shadow_map.size[0])
    for k in range(count):
        receiver = receivers[k]
        gradient_x, gradient_y = receiver.depth_gradient
        thresholds = receiver.depth_threshold + ti.Vector(
            [0.0, gradient_x, gradient_y, gradient_x + gradient_y]
        )
        distances = ti.bit_cast(quads[k].texels, ti.f32) - thresholds
        occlusion = ti.select(distances > 0, quads[k].weights, 0.0)
        distances *= occlusion
        receiver.occlusion = receiver.occlusion + (
            (occlusion[0] + occlusion[1]) + (occlusion[2] + occlusion[3])
        )
        receiver.blocker_distance_sum = receiver.blocker_distance_sum + (
            (distances[0] + distances[1]) + (distances[2] + distances[3])
        )


@func
def _is_near_blocker(receiver: Ref[Row]) -> I32:
    """Whether the taps so far found blockers, and their mean distance is a few texels."""
    max_distance = _MAX_CONTACT_DEPTH * receiver.texel_depth
    return ti.i32(receiver.blocker_distance_sum < max_distance * receiver.occlusion)


@func
def _load_relative_depth(
    receiver: Ref[Row], texel: Vec2, shadow_map: Ref[Row], scene: Ref[DeviceScene]
) -> F32:
    """Return the height of `texel` above the receiver, in texels. It is finite even if empty."""
    x, y = ti.cast(clamp(texel, 0.0, shadow_map.size - 1.0), ti.i32)
    word = scene.shadow_texels[shadow_map.start + y * shadow_map.size[0] + x]
    limit = 1e6 * receiver.texel_depth
    depth = clamp(ti.bit_cast(word, ti.f32) - receiver.reversed_depth, -limit, limit)
    return depth / receiver.texel_depth


@func
def _is_behind_crease(receiver: Ref[Row], shadow_map: Ref[Row], scene: Ref[DeviceScene]) -> Bool:
    """Whether the receiver is just behind a flat blocker that meets its surface.

    Three texels on the blocker give its plane, which is extrapolated to the receiver. Two more
    must be on that plane: one beyond them, and the receiver's neighbour on the blocker's side.
    """
    offset, tap, is_behind = ti.Vector([_CREASE_TAP_RADIUS, 0.0]), 0, False
    while (tap < _CREASE_TAPS) & (not is_behind):
        corner = ti.floor(receiver.position + offset)
        depth = _load_relative_depth(receiver, corner, shadow_map, scene)
        gradient = ti.Vector([-depth, -depth])
        for axis in ti.static(range(2)):
            texel = corner + ti.Vector.unit(2, axis, ti.f32)
            gradient[axis] += _load_relative_depth(receiver, texel, shadow_map, scene)
        gap = depth + (gradient * (receiver.position - corner)).sum()
        gap_gradient = gradient - receiver.depth_gradient / receiver.texel_depth
        slope = gap_gradient.norm()
        if (
            (gap > -_CREASE_EPSILON * slope)
            & (gap < _MAX_CREASE_DISTANCE * slope)
            & (slope < _MAX_CONTACT_DEPTH)
            & ((gap_gradient * offset).sum() > 0)
        ):
            outer = corner + ti.select(offset > 0, 2.0, -1.0)
            neighbour = ti.floor(receiver.position) + ti.select(gap_gradient > 0, 1.0, 0.0)
            plane_error = 0.0
            for index in range(2):
                texel = ti.select(index == 0, outer, neighbour)
                expected = depth + (gradient * (texel - corner)).sum()
                actual = _load_relative_depth(receiver, texel, shadow_map, scene)
                plane_error += ti.abs(actual - expected)
            is_behind = plane_error < _PLANE_TOLERANCE * slope
        offset = _multiply_complex(offset, ti.Vector(_GOLDEN_ROTATION) * _CREASE_TAP_GROWTH)
        tap += 1
    return is_behind


@func
def _record_center_blockers(receivers: Ref[Lanes], count: I32) -> None:
    """Record the blocker distance of the first search tap, which is at the receiver itself.

    It limits the penumbra's width: more distant neighbouring blockers would otherwise leak light
    into the umbra.
    """
    for k in range(count):
        receiver = receivers[k]
        is_blocked = receiver.occlusion > 0.99 / _SEARCH_TAPS
        receiver.center_blocker_distance = ti.select(
            is_blocked, receiver.blocker_distance_sum * _SEARCH_TAPS, 1e30
        )
        receiver.is_near_blocker = _is_near_blocker(receiver)


@func
def _filter_shadow_map(
    receivers: Ref[Lanes],
    batch: Ref["ShadingBatch"],
    count: I32,
    shadow_map: Ref[Row],
    scene: Ref[DeviceScene],
) -> None:
    """Set each receiver's `occlusion`.

    A hard shadow takes four taps, which form a tent filter three texels wide. A soft shadow
    searches a spiral for blockers, then filters over the penumbra unless every receiver is fully
    lit or fully occluded.
    """
    is_soft, is_in_penumbra = shadow_map.softness > 0, 1
    for stage in range(ti.select(is_soft, _BLOCKER_SEARCH, _PCF), _PCF + 1):
        tap_count = ti.select(
            stage == _BLOCKER_SEARCH, _SEARCH_TAPS, ti.select(is_soft, _SOFT_TAPS, _HARD_TAPS)
        )
        for k in range(count):
            receiver = receivers[k]
            search_occlusion = ti.select(is_soft & (stage == _PCF), receiver.occlusion, 0.5)
            blocker_distance = fast_min(
                receiver.blocker_distance_sum / (search_occlusion + 1e-9),
                receiver.center_blocker_distance,
            )
            distance = ti.select(
                stage == _BLOCKER_SEARCH,
                shadow_map.max_reversed_depth - receiver.reversed_depth,
                blocker_distance,
            )
            radius = clamp(shadow_map.softness * distance, 0.7, shadow_map.max_filter_radius - 1)
            x = 2 * batch.points[k].noise - 1  # rational parametrisation of the circle
            rotation = ti.Vector([1 - x * x, 2 * x]) / (1 + x * x)
            receiver.filter_vector = ti.select(
                is_soft, _multiply_complex(rotation, rotation) * radius, 0.5
            )
            receiver.horizon_depth = ti.select(
                is_soft & (stage == _PCF), _HORIZON_RATIO * blocker_distance, 1e30
            )
            receiver.search_occlusion = search_occlusion
            receiver.occlusion = 0.0
            receiver.blocker_distance_sum = 0.0
        direction = ti.Vector([1.0, 0.0])
        for tap in range(tap_count * is_in_penumbra):
            tap_radius = ti.select(
                is_soft, ti.sqrt((tap + 0.5 * stage) / (tap_count - 1 + stage)), 1.0
            )
            _accumulate_tap(
                receivers,
                count,
                direction * tap_radius,
                1 / tap_count,
                shadow_map,
                scene,
                batch.schedule,
            )
            if (stage == _BLOCKER_SEARCH) & (tap == 0):
                _record_center_blockers(receivers, count)
            direction = _multiply_complex(
                direction, ti.select(is_soft, ti.Vector(_GOLDEN_ROTATION), ti.Vector([0.0, 1.0]))
            )
        is_in_penumbra = 0
        for k in range(count):
            occlusion = receivers[k].occlusion
            is_in_penumbra |= receivers[k].is_in_map & (occlusion > 0) & (occlusion < 0.9999)
    # Taps beyond a crease are lit, so light would leak through the edges of a closed room.
    for k in range(count * is_in_penumbra):
        receiver = receivers[k]
        is_near_blocker = ti.select(is_soft, receiver.is_near_blocker, _is_near_blocker(receiver))
        if is_near_blocker & receiver.is_in_map & (receiver.occlusion < 0.9999):
            if _is_behind_crease(receiver, shadow_map, scene):
                receiver.occlusion = 1.0


@func
def cast_shadows(
    batch: Ref["ShadingBatch"], count: I32, light: Ref[Row], scene: Ref[DeviceScene]
) -> None:
    """Multiply each point's `attenuation` by its visibility in the first map that contains it."""
    receivers = _Receiver.lanes(batch.schedule.shading_batch_size)
    for k in range(count):
        receivers[k].is_pending = (batch.shading_geometry[k].attenuation > 0) & (
            batch.shading_geometry[k].n_dot_l > 0
        )
    for map_index in range(light.first_map, light.first_map + light.map_count):
        shadow_map, is_any_in_map, is_any_pending = scene.shadow_maps[map_index].snapshot(), 0, 0
        for k in range(count):
            receiver = receivers[k]
            _project_receiver(receiver, batch.points[k], light, shadow_map)
            receiver.is_pending = receiver.is_pending ^ receiver.is_in_map
            is_any_in_map = is_any_in_map | receiver.is_in_map
            is_any_pending = is_any_pending | receiver.is_pending
        if is_any_in_map:
            _filter_shadow_map(receivers, batch, count, shadow_map, scene)
            for k in range(count):
                receiver, geometry = receivers[k], batch.shading_geometry[k]
                occlusion = ti.select(receiver.search_occlusion > 0, receiver.occlusion, 0.0)
                occlusion = ti.select(
                    (receiver.search_occlusion >= 0.9999) | (occlusion >= 0.9999), 1.0, occlusion
                )
                geometry.attenuation = geometry.attenuation * (
                    1 - ti.select(receiver.is_in_map, occlusion, 0.0)
                )
        if not is_any_pending:
            break
