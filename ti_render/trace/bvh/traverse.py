"""Traverses the two-level BVH with a packet of rays, nearest child first.

The rays advance in lockstep: all select their next child, then those at nodes test boxes, then
those at leaves test primitives. No branch depends on a single ray's route, and the CPU overlaps the
memory latency of many rays. On a GPU, a packet is one ray, which `single_ray` traces.

Each stack level holds the distance keys of one ancestor's unvisited children.
"""

import numpy as np

from ti_render.backend.fastmath import pop_lowest_bit
from ti_render.backend.hints import assume_below
from ti_render.backend.schedule import Schedule, round_up_to_simd
from ti_render.backend.taichi_internal.records import Lanes, WideTable, allocate_local_array
from ti_render.backend.types import I32, Bool, Ref, func, ti
from ti_render.device_scene.layout import DeviceScene
from ti_render.trace.bvh import beam, intersect, nodes, rays
from ti_render.trace.bvh.intersect import INFINITE_DISTANCE, MISS_KEY
from ti_render.trace.bvh.nodes import BVH_WIDTH, KIND_MASK, LeafPrimitive, NodeChild
from ti_render.trace.bvh.single_ray import trace_single_ray

_MIN_BEAM_RAYS = 8
_INFINITE_BITS = int(np.float32(INFINITE_DISTANCE).view(np.int32))

type _LaneMask = int  # one bit per ray of a packet, of type `Schedule.lane_mask_type`


class RayPacket(rays.RayLanes):
    """Kernel-side traversal state. Write `rays`, call `trace_packet`, then read `hits`.

    A stack entry is a child's link, and the distance key of its box or MISS_KEY. If the links are
    the kernel's largest array, `has_largest_array` pads them as in `Record.local_table`.
    """

    def __init__(
        self, schedule: Schedule, bvh: nodes.DeviceBVH, has_largest_array: bool = False
    ) -> None:
        super().__init__(schedule, bvh)
        if schedule.is_cpu:
            # Two sentinel entries follow the stack: EMPTY (no child to visit) and EXIT_BLAS.
            self.sentinel_index = rays.STACK_LEVELS * schedule.shading_batch_size * BVH_WIDTH
            self.keys = allocate_local_array(ti.i32, self.sentinel_index + 2)
            self.links = allocate_local_array(
                ti.i32, self.sentinel_index + 2, 2 * has_largest_array
            )
            self.intersections = intersect.Intersection.lanes(
                schedule.shading_batch_size * BVH_WIDTH
            )

    def assume_lane(self, lane: I32) -> I32:
        """Return `lane`, with its range made known to the compiler."""
        return assume_below(lane, 64)


@func
def _make_lane_mask(packet: Ref[RayPacket], lane: I32, is_set: Bool) -> _LaneMask:
    bit = ti.cast(ti.select(is_set, 1, 0), packet.schedule.lane_mask_type)
    return bit << lane  # type: ignore[no-any-return]


@func
def _get_stack_index(packet: Ref[RayPacket], lane: I32, level: I32) -> I32:
    return (
        assume_below(level, 64) * packet.schedule.shading_batch_size + packet.assume_lane(lane)
    ) * BVH_WIDTH


@func
def _select_next_children(packet: Ref[RayPacket], active: Ref[_LaneMask]) -> None:
    """Select each ray's nearest unvisited child, and pop its stack level if no other remains."""
    remaining = active
    while remaining:
        lane = pop_lowest_bit(remaining)
        state = packet.states[lane]
        first = _get_stack_index(packet, lane, state.level)
        nearest_key = MISS_KEY
        candidate_count = 0
        # A bit mask, because LLVM would branch on a condition.
        exit_mask = state.level - state.base_level >> 31
        key_limit = packet.traversal_rays[lane].key_limit & ~exit_mask
        for k in range(BVH_WIDTH):
            key = packet.keys[first + k]
            nearest_key = ti.min(nearest_key, key)
            candidate_count = candidate_count + (key < key_limit)
        state.next_entry = ti.select(
            nearest_key < key_limit,
            first + (nearest_key & BVH_WIDTH - 1),
            packet.sentinel_index - exit_mask,
        )
        state.level = state.level - ((candidate_count <= 1) & ~exit_mask)


@func
def _classify_rays(
    packet: Ref[RayPacket], active: Ref[_LaneMask]
) -> tuple[_LaneMask, _LaneMask, _LaneMask]:
    """Return the masks of rays at nodes, at leaves, and entering or leaving a BLAS.

    Rays whose stack is now empty are removed from `active`.
    """
    remaining = active
    at_nodes = at_leaves = at_transitions = active = _make_lane_mask(packet, 0, False)
    while remaining:
        lane = pop_lowest_bit(remaining)
        state = packet.states[lane]
        link = packet.links[state.next_entry]
        kind, state.link, packet.keys[state.next_entry] = link & KIND_MASK, link, MISS_KEY
        at_nodes |= _make_lane_mask(packet, lane, kind == nodes.NODE)
        at_leaves |= _make_lane_mask(packet, lane, kind == nodes.LEAF)
        at_transitions |= _make_lane_mask(packet, lane, kind >= nodes.INSTANCE)
        active |= _make_lane_mask(packet, lane, state.level >= 0)
    return at_nodes, at_leaves, at_transitions


@func
def _switch_bvh_level(
    packet: Ref[RayPacket],
    at_transitions: Ref[_LaneMask],
    at_nodes: Ref[_LaneMask],
    scene: Ref[DeviceScene],
) -> None:
    """Transform rays into or out of a BLAS. Those that enter one are added to `at_nodes`."""
    while at_transitions:
        lane = pop_lowest_bit(at_transitions)
        at_nodes |= _make_lane_mask(packet, lane, rays.switch_bvh_level(packet, lane, scene))


@func
def _push_children(packet: Ref[RayPacket], lane: I32, children: Ref[Lanes | WideTable]) -> None:
    state = packet.states[lane]
    state.level = state.level + 1
    first = _get_stack_index(packet, lane, state.level)
    ray = packet.traversal_rays[lane].snapshot()
    for k in range(BVH_WIDTH):
        packet.keys[first + k] = intersect.intersect_box(children[k], ray, k)
        packet.links[first + k] = children[k].link


@func
def _test_nodes(packet: Ref[RayPacket], remaining: Ref[_LaneMask]) -> None:
    while remaining:
        lane = pop_lowest_bit(remaining)
        link = packet.states[lane].link
        _push_children(packet, lane, NodeChild.wide_table(packet.bvh.words, link, BVH_WIDTH))


@func
def _test_entry_points(packet: Ref[RayPacket], entries: Ref[Lanes], active: Ref[_LaneMask]) -> None:
    remaining = active
    while remaining:
        _push_children(packet, pop_lowest_bit(remaining), entries)


@func
def _test_leaves(
    packet: Ref[RayPacket], at_leaves: Ref[_LaneMask], scene: Ref[DeviceScene]
) -> _LaneMask:
    """Return the mask of rays that intersect at least one primitive."""
    remaining, intersecting = at_leaves, _make_lane_mask(packet, 0, False)
    while remaining:
        lane = pop_lowest_bit(remaining)
        primitives = LeafPrimitive.wide_table(
            packet.bvh.words, packet.states[lane].link - nodes.LEAF, BVH_WIDTH
        )
        first = packet.assume_lane(lane) * BVH_WIDTH
        ray = packet.traversal_rays[lane].snapshot()
        for k in range(BVH_WIDTH):
            intersect.intersect_triangle(primitives[k], ray, packet.intersections[first + k])
        if ti.static(scene.features.has_non_mesh_primitives):
            for k in range(BVH_WIDTH):
                intersect.intersect_sphere(primitives[k], ray, packet.intersections[first + k])
    while at_leaves:
        lane, hit_mask = pop_lowest_bit(at_leaves), 0
        for k in range(BVH_WIDTH):
            distance = packet.intersections[packet.assume_lane(lane) * BVH_WIDTH + k].distance
            # LLVM vectorises this comparison only for integers.
            hit_mask += ti.select(ti.bit_cast(distance, ti.i32) < _INFINITE_BITS, 1 << k, 0)
        packet.states[lane].hit_mask = hit_mask
        intersecting |= _make_lane_mask(packet, lane, hit_mask != 0)
    return intersecting


@func
def trace_packet(
    packet: Ref[RayPacket], count: I32, scene: Ref[DeviceScene], is_coherent: Ref[Bool] = False
) -> None:
    """Trace the first `count` of `packet.rays`, and write `packet.hits`.

    A ray whose `far` does not exceed its `near` misses, at almost no cost. `is_coherent` is a
    hint that the rays have similar origins and directions.
    """
    if ti.static(packet.schedule.is_cpu):
        _trace_in_lockstep(packet, count, scene, is_coherent)
    elif count:
        trace_single_ray(packet, scene)


def _may_be_true(flag: Bool) -> bool:
    return flag is not False


@func
def _trace_in_lockstep(
    packet: Ref[RayPacket], count: I32, scene: Ref[DeviceScene], is_coherent: Ref[Bool]
) -> None:
    root = packet.bvh.root
    packet.links[packet.sentinel_index] = nodes.EMPTY
    packet.links[packet.sentinel_index + 1] = nodes.EXIT_BLAS
    for k in range(round_up_to_simd(count, packet.schedule)):
        rays.start_traversal(packet, k, root, scene)
    active = _make_lane_mask(packet, 0, False)
    for k in range(round_up_to_simd(count, packet.schedule)):
        active |= _make_lane_mask(packet, k, packet.rays[k].far > packet.rays[k].near)
    active &= _make_lane_mask(packet, ti.select(root == nodes.EMPTY, 0, count), True) - 1
    at_nodes = active
    if ti.static(_may_be_true(is_coherent)):
        if is_coherent and ti.math.popcnt(active) >= _MIN_BEAM_RAYS:
            entries, at_nodes = NodeChild.lanes(BVH_WIDTH), _make_lane_mask(packet, 0, False)
            if beam.find_entry_points(entries, packet, count):
                _test_entry_points(packet, entries, active)
            else:
                active = at_nodes
    while active:
        _test_nodes(packet, at_nodes)
        _select_next_children(packet, active)
        at_nodes, at_leaves, at_transitions = _classify_rays(packet, active)
        _switch_bvh_level(packet, at_transitions, at_nodes, scene)
        active |= at_nodes
        intersecting = _test_leaves(packet, at_leaves, scene)
        while intersecting:
            ray = pop_lowest_bit(intersecting)
            hit_mask, first = packet.states[ray].hit_mask, packet.assume_lane(ray) * BVH_WIDTH
            primitives = LeafPrimitive.wide_table(
                packet.bvh.words, packet.states[ray].link - nodes.LEAF, BVH_WIDTH
            )
            while hit_mask:
                k = assume_below(pop_lowest_bit(hit_mask), BVH_WIDTH)
                intersection = packet.intersections[first + k]
                rays.update_closest_hit(packet, ray, primitives[k], intersection, scene)
                if rays.advance_to_sphere_exit(primitives[k], intersection, scene):
                    hit_mask = hit_mask | 1 << k
            active &= ~_make_lane_mask(packet, ray, rays.is_terminated(packet, ray))
