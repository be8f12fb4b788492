"""The state of rays during traversal, and the steps that do not depend on the traversal order."""

from ti_render.backend.fastmath import dot, max_component, transform_vector
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.records import CompileTime, Record, Row
from ti_render.backend.types import F32, I32, Bool, IVec2, Ref, Vec2, Vec3, func, ti
from ti_render.device_scene.hit import MISS
from ti_render.device_scene.layout import (
    ABSENT,
    DeviceScene,
    compute_instance_offset,
    is_ignored_emitter,
)
from ti_render.shading import pbr
from ti_render.shading.opacity import ALL_GLASS, NO_GLASS, PLAIN_GLASS, THIN_GLASS, evaluate_opacity
from ti_render.trace.bvh import intersect, nodes
from ti_render.trace.bvh.intersect import DISTANCE_EPSILON
from ti_render.trace.bvh.nodes import KIND_BITS

Ray = Record(
    origin=Vec3,
    direction=Vec3,
    near=F32,
    far=F32,
    kind=I32,
    origin_primitive=IVec2,
    origin_is_front=I32,  # only if `origin_primitive` is set and `near` is not 0
    ignored_emitters=IVec2,  # only for a WHITTED_SHADOW_RAY: as in its `Light`
)
"""`origin_primitive` is the (instance, triangle) that the ray starts on and cannot hit.

If `near` is not 0, the ray has passed through that triangle just beyond `near`, and hits coplanar
ones only if they come later in the tie order.
"""
ClosestHit = Record(
    instance=I32,
    triangle=I32,
    barycentrics=Vec2,
    distance=F32,
    is_front=I32,
    exited_instance=I32,  # one whose back face coincides with this hit, or MISS
    transmittance=Vec3,
    absorption=Vec3,  # for a PUNCTUAL_SHADOW_RAY: log2 of a further transmittance, in solids
)
"""The closest hit that passes the alpha test, and for a shadow ray its `transmittance`."""

_TraversalState = Record(
    next_entry=I32,  # in a packet: the index of the stack entry to visit next
    link=I32,
    hit_mask=I32,  # in a packet, at a leaf: one bit per intersected primitive
    level=I32,  # the top of the stack
    base_level=I32,  # the stack level at which the current BVH begins
    blas_instance=I32,  # the instance whose BLAS is being traversed, or ABSENT
)
TIE_EPSILON = DISTANCE_EPSILON / 2
STACK_LEVELS = 2 * nodes.MAX_BVH_DEPTH  # the TLAS and one BLAS


class RayLanes(CompileTime):
    """Kernel-side state of `schedule.shading_batch_size` rays."""

    def __init__(self, schedule: Schedule, bvh: nodes.DeviceBVH) -> None:
        self.schedule, self.bvh, size = schedule, bvh, schedule.shading_batch_size
        self.rays, self.hits = Ray.lanes(size), ClosestHit.lanes(size)
        self.traversal_rays = intersect.TraversalRay.lanes(size)
        self.states = _TraversalState.lanes(size)


@func
def start_traversal(packet: Ref[RayLanes], lane: I32, root: I32, scene: Ref[DeviceScene]) -> None:
    """Put a ray at the `root` of the TLAS, with no hit and an empty stack."""
    ray = packet.rays[lane]
    traversal_ray = packet.traversal_rays[lane]
    hit = packet.hits[lane]
    state = packet.states[lane]
    intersect.precompute_ray(traversal_ray, ray.origin, ray.direction)
    traversal_ray.near, traversal_ray.origin_primitive = ray.near, ray.origin_primitive
    intersect.shorten_ray(traversal_ray, ray.far)
    hit.instance, hit.distance, hit.transmittance = MISS, ray.far, 1.0
    state.link, state.level, state.base_level, state.blas_instance = root, -1, 0, ABSENT
    if ti.static(scene.features.has_transparency):
        hit.exited_instance, hit.absorption = MISS, 0.0


@func
def switch_bvh_level(packet: Ref[RayLanes], lane: I32, scene: Ref[DeviceScene]) -> Bool:
    """Follow a ray's INSTANCE or EXIT_BLAS link. Returns whether it is now at a BLAS's root."""
    state = packet.states[lane]
    ray = packet.rays[lane]
    traversal_ray = packet.traversal_rays[lane]
    origin, direction = ray.origin, ray.direction
    state.base_level = 0
    state.blas_instance = ABSENT
    traversal_ray.origin_primitive = ray.origin_primitive
    is_entering = state.link != nodes.EXIT_BLAS
    if is_entering:
        instance = state.link >> KIND_BITS
        trace_instance = packet.bvh.instances[instance]
        origin = transform_vector(
            trace_instance.object_from_world, origin - compute_instance_offset(scene, instance)
        )
        direction = transform_vector(trace_instance.object_from_world, direction)
        traversal_ray.origin_primitive = [
            ABSENT,
            ti.select(ray.origin_primitive[0] == instance, ray.origin_primitive[1], MISS),
        ]
        state.link = trace_instance.root
        state.base_level = state.level + 1
        state.blas_instance = instance
    intersect.precompute_ray(traversal_ray, origin, direction)
    return is_entering


@func
def _precedes(primitive: IVec2, is_front: Bool, other: IVec2, is_other_front: Bool) -> Bool:
    """Order ties as the z-buffer does: a front face comes first, then the earlier triangle."""
    is_earlier = ti.select(
        primitive[0] == other[0], primitive[1] < other[1], primitive[0] < other[0]
    )
    return ti.select(is_front == is_other_front, is_earlier, is_front)


@func
def _is_passed(ray: Ref[Row], primitive: IVec2, is_front: Bool, distance: F32) -> Bool:
    """Whether a ray that resumes behind a transparent surface has already met this hit."""
    is_passed = False
    if (ray.kind <= nodes.SCATTERED_RAY) & (ray.near != 0) & (ray.origin_primitive[0] != MISS):
        gap, margin = distance - ray.near, 2 * TIE_EPSILON * ti.abs(ray.near)
        is_passed = (gap <= margin) & _precedes(
            primitive, is_front, ray.origin_primitive, ray.origin_is_front != 0
        )
    return is_passed


@func
def _get_glass_model(kind: I32) -> I32:
    model = ti.select(kind == nodes.SHADOW_RAY, THIN_GLASS, NO_GLASS)
    model = ti.select(kind == nodes.PUNCTUAL_SHADOW_RAY, ALL_GLASS, model)
    return ti.select(kind == nodes.WHITTED_SHADOW_RAY, PLAIN_GLASS, model)


@func
def _absorb_in_solid(
    ray: Ref[Row], hit: Ref[Row], material: Ref[Row], distance: F32, is_front: Bool
) -> None:
    """Add the absorption from an entry to the ray's end, or subtract it from an exit on.

    The sum does not depend on the order of the hits. For an infinite ray, any end serves.
    """
    end = ti.select(ray.far < intersect.INFINITE_DISTANCE, ray.far, 0.0)
    length = (end - distance) * ti.sqrt(dot(ray.direction, ray.direction))
    hit.absorption = hit.absorption + material.absorption * ti.select(is_front, length, -length)


@func
def update_closest_hit(
    packet: Ref[RayLanes],
    lane: I32,
    primitive: Ref[Row],
    intersection: Ref[Row],
    scene: Ref[DeviceScene],
) -> None:
    """Accept `intersection` if it passes the ray kind, culling, tie-break and alpha tests."""
    ray, hit, state = packet.rays[lane], packet.hits[lane], packet.states[lane]
    instance = ti.select(state.blas_instance == ABSENT, primitive.instance, state.blas_instance)
    triangle = primitive.triangle
    trace_instance = packet.bvh.instances[instance]
    distance = intersection.distance
    edge_values = intersection.edge_values
    is_front = (intersection.normal_dot_direction < 0) != (trace_instance.is_flipped != 0)
    margin = ti.abs(distance) * TIE_EPSILON
    is_visible = is_front | (trace_instance.is_one_sided == 0) | (ray.kind > nodes.AOV_RAY)
    is_visible &= (
        (ray.kind <= trace_instance.last_ray_kind)
        & (distance - margin < hit.distance)
        & (distance <= ray.far)
    )
    if ray.kind == nodes.WHITTED_SHADOW_RAY:
        is_visible &= not is_ignored_emitter(scene, instance, ray.ignored_emitters)
    if ti.static(packet.bvh.has_node_filter):
        if packet.bvh.only_node_id != MISS:
            is_visible &= scene.instances[instance].node_id == packet.bvh.only_node_id
    if (ray.kind <= nodes.AOV_RAY) & (primitive.radius == 0):
        is_visible &= not intersect.is_edge_on(primitive, packet.traversal_rays[lane].origin)
    identifiers, exited_instance = ti.Vector([instance, triangle]), MISS
    if ti.static(scene.features.has_transparency):
        is_visible &= not _is_passed(ray, identifiers, is_front, distance)
        # A layer counts once at a shared edge. Ray casts, which stop at it, keep all its edges.
        if ti.static(not packet.bvh.is_ray_cast):
            if is_visible & (trace_instance.is_transparent != 0):
                direction = packet.traversal_rays[lane].direction
                is_visible = intersect.owns_hit(primitive, intersection, direction)
    if is_visible & (distance + margin > hit.distance) & (hit.instance != MISS):
        is_hit_front = hit.is_front != 0
        is_visible = _precedes(
            identifiers, is_front, ti.Vector([hit.instance, hit.triangle]), is_hit_front
        )
        if ti.static(scene.features.has_transparency):
            is_loser_front = ti.select(is_visible, is_hit_front, is_front)
            if (instance != hit.instance) & (not is_loser_front):
                hit.exited_instance = ti.select(is_visible, hit.instance, instance)
            exited_instance = hit.exited_instance
    total = edge_values[0] + edge_values[1] + edge_values[2]
    barycentrics = edge_values.yz / ti.select(total == 0, 1.0, total)
    if ti.static(scene.features.has_transparency):
        if is_visible & (trace_instance.is_transparent != 0):
            is_shadow, position = (
                ray.kind >= nodes.SHADOW_RAY,
                ray.origin + ray.direction * distance,
            )
            glass_model = _get_glass_model(ray.kind)
            alpha, transmittance = evaluate_opacity(
                scene, identifiers, barycentrics, position, ray.direction, is_front, glass_model
            )
            if is_shadow:
                hit.transmittance = hit.transmittance * (1 - alpha + alpha * transmittance)
            material = scene.materials[scene.instances[instance].material]
            if (ray.kind == nodes.PUNCTUAL_SHADOW_RAY) & pbr.is_solid(material):
                _absorb_in_solid(ray, hit, material, distance, is_front)
            is_visible = ti.select(is_shadow, max_component(hit.transmittance) <= 0, alpha > 0)
    if is_visible:
        hit.instance, hit.triangle, hit.barycentrics = instance, triangle, barycentrics
        hit.distance, hit.is_front, hit.transmittance = distance, is_front, 0.0
        if ti.static(scene.features.has_transparency):
            hit.exited_instance = exited_instance
        intersect.shorten_ray(packet.traversal_rays[lane], distance)


@func
def advance_to_sphere_exit(
    primitive: Ref[Row], intersection: Ref[Row], scene: Ref[DeviceScene]
) -> Bool:
    """If `intersection` enters a sphere that may be transparent, move it to the exit point."""
    is_entry = False
    if ti.static(scene.features.has_non_mesh_primitives and scene.features.has_transparency):
        is_entry = (primitive.radius > 0) & (intersection.normal_dot_direction < 0)
        if is_entry:
            intersection.distance = intersection.distance - 2 * intersection.normal_dot_direction
            intersection.normal_dot_direction = -intersection.normal_dot_direction
    return is_entry


@func
def is_terminated(packet: Ref[RayLanes], lane: I32) -> Bool:
    """Whether a ray needs only some hit, and has one."""
    return (packet.rays[lane].kind >= nodes.ANY_HIT_RAY) & (packet.hits[lane].instance != MISS)
