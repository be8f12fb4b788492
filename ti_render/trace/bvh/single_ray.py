"""Traverses the two-level BVH with one ray, nearest child first: the schedule for a GPU thread.

It visits the same nodes in the same order as a packet does, with a short stack. An entry is two
words: a node, and its unvisited children in order of distance, as a list of four-bit elements. The
top entry stays in registers. A child's box is tested again when it leaves the list, in case the ray
has become shorter.

Nodes and leaves have separate loops, so that the threads of a warp test triangles together (Aila
and Laine, 2009).
"""

from ti_render.backend.taichi_internal.records import Lanes, Record, Row
from ti_render.backend.types import I32, Ref, func, ti
from ti_render.device_scene.hit import MISS
from ti_render.device_scene.layout import ABSENT, DeviceScene
from ti_render.trace.bvh import intersect, nodes, rays
from ti_render.trace.bvh.intersect import INFINITE_DISTANCE
from ti_render.trace.bvh.nodes import BVH_WIDTH, KIND_MASK, LeafPrimitive, NodeChild
from ti_render.trace.bvh.rays import RayLanes

_StackEntry = Record(node=I32, children=I32)  # a list element is BVH_WIDTH | child index
_ELEMENT_BITS = BVH_WIDTH.bit_length()
_SORTING_NETWORK = (  # Batcher's odd-even merge sort of eight keys
    *((0, 1), (2, 3), (4, 5), (6, 7), (0, 2), (1, 3), (4, 6), (5, 7), (1, 2), (5, 6)),
    *((0, 4), (1, 5), (2, 6), (3, 7), (2, 4), (3, 5), (1, 2), (3, 4), (5, 6)),
)


@func
def _sort_children(packet: Ref[RayLanes], node: I32) -> I32:
    """Return the list of the children of `node` that the ray enters, with the nearest lowest."""
    boxes, ray = NodeChild.wide_table(packet.bvh.words, node, BVH_WIDTH), packet.traversal_rays[0]
    keys, children = ti.Vector([0] * BVH_WIDTH), 0
    for k in ti.static(range(BVH_WIDTH)):
        keys[k] = intersect.intersect_box(boxes[k], ray, k)
    for i, j in ti.static(_SORTING_NETWORK):
        keys[i], keys[j] = ti.min(keys[i], keys[j]), ti.max(keys[i], keys[j])
    for k in ti.static(range(BVH_WIDTH - 1, -1, -1)):
        element = BVH_WIDTH | keys[k] & BVH_WIDTH - 1
        children = ti.select(keys[k] < ray.key_limit, children << _ELEMENT_BITS | element, children)
    return children


@func
def _push_entry(top: Ref[Row], stack: Ref[Lanes], state: Ref[Row]) -> None:
    """Move `top` to `stack`, unless it has no children left."""
    if top.children:
        state.level = state.level + 1
        stack[state.level].copy_from(top)
        top.children = 0


@func
def _descend(packet: Ref[RayLanes], top: Ref[Row], stack: Ref[Lanes]) -> None:
    """Advance the ray's link to its next leaf or instance; to EXIT_BLAS if this BVH has none."""
    state, ray = packet.states[0], packet.traversal_rays[0]
    while True:
        nearest_children = 0
        if state.link & KIND_MASK == nodes.NODE:
            nearest_children = _sort_children(packet, state.link)
        if nearest_children:
            _push_entry(top, stack, state)
            top.node, top.children = state.link, nearest_children
        elif (top.children == 0) & (state.level >= state.base_level):
            top.copy_from(stack[state.level])
            state.level = state.level - 1
        state.link = nodes.EXIT_BLAS
        if top.children:
            child_index = top.children & BVH_WIDTH - 1
            child = NodeChild.wide_table(packet.bvh.words, top.node, BVH_WIDTH)[child_index]
            state.link, top.children = child.link, ti.bit_shr(top.children, _ELEMENT_BITS)
            if nearest_children == 0:
                if intersect.intersect_box(child, ray, 0) >= ray.key_limit:
                    state.link, top.children = nodes.EMPTY, 0  # the others are farther still
        kind = state.link & KIND_MASK
        if (kind != nodes.NODE) & (kind != nodes.EMPTY):
            break


@func
def _test_leaf(packet: Ref[RayLanes], scene: Ref[DeviceScene]) -> None:
    address, ray = packet.states[0].link - nodes.LEAF, packet.traversal_rays[0]
    primitives = LeafPrimitive.wide_table(packet.bvh.words, address, BVH_WIDTH)
    intersection, previous_instance, previous_triangle = intersect.Intersection.one(), ABSENT, MISS
    for k in range(BVH_WIDTH):
        primitive = primitives[k]
        if (primitive.instance == previous_instance) & (primitive.triangle == previous_triangle):
            break  # an unused slot
        previous_instance, previous_triangle = primitive.instance, primitive.triangle
        intersect.intersect_triangle(primitive, ray, intersection)
        if ti.static(scene.features.has_non_mesh_primitives):
            intersect.intersect_sphere(primitive, ray, intersection)
        is_pending = intersection.distance < INFINITE_DISTANCE
        while is_pending:
            rays.update_closest_hit(packet, 0, primitive, intersection, scene)
            is_pending = rays.advance_to_sphere_exit(primitive, intersection, scene)


@func
def trace_single_ray(packet: Ref[RayLanes], scene: Ref[DeviceScene]) -> None:
    """Trace `packet.rays[0]`, and write `packet.hits[0]`."""
    state, top, stack = packet.states[0], _StackEntry.one(), _StackEntry.lanes(rays.STACK_LEVELS)
    rays.start_traversal(packet, 0, packet.bvh.root, scene)
    top.children, is_traced = 0, packet.rays[0].far > packet.rays[0].near
    while is_traced:
        _descend(packet, top, stack)
        if state.link & KIND_MASK == nodes.LEAF:
            _test_leaf(packet, scene)
            if rays.is_terminated(packet, 0):
                break
        else:
            if (state.link == nodes.EXIT_BLAS) & (state.blas_instance == ABSENT):
                break
            _push_entry(top, stack, state)
            rays.switch_bvh_level(packet, 0, scene)
