"""Finds where a packet of coherent rays can enter the BVH (after Reshetov et al., 2005).

One interval-arithmetic ray, the beam, bounds all the packet's rays. It replaces nodes with the
children that it may hit, as long as they fit in one node. The rays then start at that node, which
for rays through neighbouring pixels often holds only leaves.
"""

from ti_render.backend.fastmath import fast_max, fast_min, pop_lowest_bit
from ti_render.backend.hints import assume_below
from ti_render.backend.schedule import round_up_to_simd
from ti_render.backend.taichi_internal.records import Lanes, Record, Row, allocate_local_array
from ti_render.backend.types import F32, I32, Bool, Ref, Vec3, func, ti
from ti_render.trace.bvh import nodes
from ti_render.trace.bvh.intersect import DISTANCE_EPSILON, INFINITE_DISTANCE
from ti_render.trace.bvh.nodes import BVH_WIDTH, KIND_MASK, NodeChild
from ti_render.trace.bvh.rays import RayLanes

_Beam = Record(
    min_origin=Vec3,
    max_origin=Vec3,
    min_inverse_direction=Vec3,
    max_inverse_direction=Vec3,
    near=F32,
    far=F32,
)
_MAX_KEY = 2**31 - 1


@func
def _flip_negative(bits: Ref) -> Ref:
    """Map a float's bits to an integer that sorts like it, or back. Integer minima vectorise."""
    value = bits
    return value ^ value >> 31 & _MAX_KEY


@func
def _bound_rays(beam: Ref[Row], packet: Ref[RayLanes], count: I32) -> None:
    """Set `beam` to the bounds of the first `count` rays, except the empty ones."""
    lows, highs = ti.Vector([_MAX_KEY] * 7), ti.Vector([-_MAX_KEY] * 7)
    for k in range(round_up_to_simd(count, packet.schedule)):
        ray = packet.rays[k]
        is_used = (k < count) & (ray.far > ray.near)
        x, y, z = ray.origin
        inverse_x, inverse_y, inverse_z = packet.traversal_rays[k].inverse_direction
        values = ti.Vector([x, y, z, inverse_x, inverse_y, inverse_z, ray.near])
        lows = ti.min(
            lows, ti.select(is_used, _flip_negative(ti.bit_cast(values, ti.i32)), _MAX_KEY)
        )
        values[6] = packet.traversal_rays[k].far
        highs = ti.max(
            highs, ti.select(is_used, _flip_negative(ti.bit_cast(values, ti.i32)), -_MAX_KEY)
        )
    low, high = (
        ti.bit_cast(_flip_negative(lows), ti.f32),
        ti.bit_cast(_flip_negative(highs), ti.f32),
    )
    beam.min_origin, beam.min_inverse_direction, beam.near = low[:3], low[3:6], low[6]
    beam.max_origin, beam.max_inverse_direction, beam.far = high[:3], high[3:6], high[6]


@func
def _may_hit_box(beam: Ref[Row], box: Ref[Row]) -> Bool:
    """Rounding is monotonic, so this accepts every box that `intersect_box` does for some ray."""
    low, high = box.low - beam.max_origin, box.high - beam.min_origin
    a, b = low * beam.min_inverse_direction, low * beam.max_inverse_direction
    c, d = high * beam.min_inverse_direction, high * beam.max_inverse_direction
    x, y, z = fast_min(fast_min(a, b), fast_min(c, d))
    t_enter = fast_max(fast_max(x, y), fast_max(z, beam.near))
    x, y, z = fast_max(fast_max(a, b), fast_max(c, d))
    t_exit = fast_min(fast_min(x, y), fast_min(z, beam.far))
    return (t_enter <= t_exit + ti.abs(t_exit) * DISTANCE_EPSILON) & (box.link != nodes.EMPTY)


@func
def find_entry_points(entries: Ref[Lanes], packet: Ref[RayLanes], count: I32) -> Bool:
    """Fill the `NodeChild` lanes `entries` with subtrees that hold all that the rays can hit.

    Returns whether there are any. The rays must have been through `start_traversal`.
    """
    beam, is_hit = _Beam.one(), allocate_local_array(ti.i32, BVH_WIDTH)
    _bound_rays(beam, packet, count)
    for k in range(BVH_WIDTH):
        entry = entries[k]
        entry.low, entry.high, entry.link = INFINITE_DISTANCE, INFINITE_DISTANCE, nodes.EMPTY
    entries[0].link = packet.bvh.root
    unexpanded, free = 1, (1 << BVH_WIDTH) - 2  # one bit for each entry
    while unexpanded:
        parent = assume_below(pop_lowest_bit(unexpanded), BVH_WIDTH)
        children = NodeChild.wide_table(packet.bvh.words, entries[parent].link, BVH_WIDTH)
        for k in range(BVH_WIDTH):
            is_hit[k] = ti.select(_may_hit_box(beam, children[k]), 1 << k, 0)
        hit_mask = 0
        for k in range(BVH_WIDTH):
            hit_mask |= is_hit[k]
        if ti.math.popcnt(hit_mask) <= ti.math.popcnt(free) + 1:
            entry = entries[parent]
            entry.low, entry.high, entry.link = INFINITE_DISTANCE, INFINITE_DISTANCE, nodes.EMPTY
            free |= 1 << parent
            while hit_mask:
                slot = assume_below(pop_lowest_bit(free), BVH_WIDTH)
                entries[slot].copy_from(children[assume_below(pop_lowest_bit(hit_mask), BVH_WIDTH)])
                unexpanded |= ti.select(entries[slot].link & KIND_MASK == nodes.NODE, 1 << slot, 0)
    return free != (1 << BVH_WIDTH) - 1
