"""One step of Whitted ray tracing for a batch: the rasterizer's lighting with shadow rays, plus
reflected, refracted and pass-through branches.
"""

from ti_render.backend.fastmath import dot, max_component, mix, pop_lowest_bit
from ti_render.backend.schedule import round_up_to_simd
from ti_render.backend.taichi_internal.records import Record, Row
from ti_render.backend.types import I32, Bool, Ref, Vec3, WordArray, func, ti
from ti_render.device_scene import layout
from ti_render.device_scene.layout import DeviceScene
from ti_render.shading import pbr
from ti_render.shading.bsdf import bend_normal_to_eye
from ti_render.shading.direct_light import compute_batch_radiance
from ti_render.trace.bvh import nodes
from ti_render.trace.bvh.intersect import INFINITE_DISTANCE
from ti_render.trace.bvh.traverse import trace_packet
from ti_render.trace.integrators.path_state import PathSegment, TaskPaths
from ti_render.trace.integrators.surfaces import (
    TracedBatch,
    compute_near_past_hit,
    copy_columns,
    offset_ray_origin,
)
from ti_render.trace.method import MAX_WHITTED_BOUNCES

MAX_PENDING_BRANCHES = 2 * MAX_WHITTED_BOUNCES + 3
_MIN_THROUGHPUT = 1e-3  # weaker branches are dropped
# Pushed in this order, so popped in reverse.
_PASS_THROUGH, _REFRACTED, _REFLECTED = range(3)

_BranchWeights = Record(passed=Vec3, refracted=Vec3, reflected=Vec3, normal=Vec3, kind_mask=I32)
"""The throughput of each kind of branch, and a bit for each kind that is traced."""


@func
def _cast_shadow_rays(
    batch: Ref[TracedBatch], count: I32, light: Ref[Row], scene: Ref[DeviceScene]
) -> None:
    packet = batch.packet
    for k in range(count):
        point, ray = batch.points[k], packet.rays[k]
        ray.origin = offset_ray_origin(batch, k, True) + point.normal * point.smooth_height
        ray.direction = light.position_homogeneous.xyz - light.position_homogeneous[3] * ray.origin
        far = ti.select(light.position_homogeneous[3] == 0, INFINITE_DISTANCE, 1 - 1e-5)
        ray.near, ray.far = 0.0, ti.select(batch.shading_geometry[k].attenuation > 0, far, 0.0)
        ray.kind, ray.ignored_emitters = nodes.WHITTED_SHADOW_RAY, light.ignored_emitters
        ray.origin_primitive = batch.interactions[k].origin_primitive
    trace_packet(packet, batch.point_count[0], scene, True)
    for k in range(count):
        geometry, transmittance = batch.shading_geometry[k], packet.hits[k].transmittance
        geometry.attenuation = geometry.attenuation * dot(transmittance, ti.Vector([1 / 3] * 3))


class WhittedBatch(TracedBatch):
    cast_shadows = staticmethod(_cast_shadow_rays)


@func
def _get_branch_index(paths: Ref[TaskPaths], path_index: I32, level: I32) -> I32:
    """Return the row of a pending branch.

    The layout is level-major, as deep levels are rarely used.
    """
    return level * paths.params.branch_stack_count + paths.first_stack + path_index


@func
def pop_branches(
    batch: Ref[TracedBatch], point_count: I32, paths: Ref[TaskPaths], branches: Ref[WordArray]
) -> None:
    """Continue each path with its most recently pushed branch, or terminate it if there is none."""
    for k in range(point_count):
        path = batch.paths[k]
        result = paths.results[path.index]
        path.is_alive = result.pending_count > 0
        if path.is_alive:
            result.pending_count = result.pending_count - 1
            index = _get_branch_index(paths, path.index, result.pending_count)
            copy_columns(path, PathSegment.table(branches)[index], paths.segment_columns)


@func
def _redirect_branch(
    branch: Ref[Row],
    batch: Ref[TracedBatch],
    k: I32,
    direction: Vec3,
    is_above: Bool,
) -> None:
    """Restart `branch` at point `k`, mirroring `direction` if it is on the wrong geometric side."""
    face_normal = batch.points[k].face_normal
    cosine = dot(face_normal, direction)
    branch.direction = direction - face_normal * ti.select(
        (cosine > 0) == is_above, 0.0, 2 * cosine
    )
    branch.origin = offset_ray_origin(batch, k, is_above)
    branch.cone = [branch.cone[0] + branch.cone[1] * batch.hits[k].distance, branch.cone[1]]
    branch.near = 0.0
    branch.far = INFINITE_DISTANCE
    branch.kind = nodes.SPECULAR_RAY
    branch.depth = branch.depth + 1


@func
def _weight_branches(
    weights: Ref[Row], batch: Ref[TracedBatch], k: I32, material: Ref[Row], max_bounces: I32
) -> None:
    """Set the branch `weights` of point `k`, and scale its radiance by the path's throughput."""
    point, path = batch.points[k], batch.paths[k]
    radiance, alpha, transmittance = point.radiance, 1.0, ti.Vector([0.0, 0.0, 0.0])
    if ti.static(batch.features.has_extended_shading):
        to_eye, is_solid, is_inside = batch.shading_geometry[k].to_eye, False, False
        weights.normal = bend_normal_to_eye(point.normal, to_eye)
        reflectance = ti.select(material.model == layout.PBR, point.mirror_reflectance, 0.0)
        if ti.static(batch.features.has_transparency):
            sample, eta = batch.material_samples[k], batch.interfaces[k].eta
            is_solid, is_inside = pbr.is_solid(material), batch.interfaces[k].is_inside != 0
            # From inside, or in another solid, the surface is a bare dielectric.
            is_bare = is_inside | is_solid & (batch.interfaces[k].incident_ior != 1)
            root_f0 = (eta - 1) / (eta + 1)
            cosine = pbr.compute_fresnel_cosine(dot(weights.normal, to_eye), eta)
            fresnel = mix(root_f0 * root_f0, 1.0, pbr.compute_schlick_weight(cosine))
            fresnel = ti.select(eta == 1, 0.0, fresnel)
            clarity = ti.select(is_inside, 1.0, sample.transmission * (1 - sample.metallic))
            tint = ti.select(is_inside, 1.0, sample.color) * (clarity * (1 - fresnel))
            alpha, transmittance = sample.alpha, ti.select(is_bare, tint, point.transmittance)
            reflectance = mix(reflectance, fresnel, ti.select(is_bare, clarity, 0.0))
            radiance = ti.select(is_inside, 0.0, radiance)
        # At the bounce limit, rays leave glass unrefracted, so that it is not black.
        is_last, covered = path.depth >= max_bounces, path.throughput * alpha
        transmittance += ti.select(is_last & is_inside, reflectance, 0.0)
        refracts = is_solid & (not is_last)
        weights.passed = path.throughput * (1 - alpha) + covered * ti.select(
            refracts, 0.0, transmittance
        )
        weights.refracted = covered * ti.select(refracts, transmittance, 0.0)
        weights.reflected = covered * ti.select(is_last, 0.0, reflectance)
        weights.kind_mask = (
            ti.select(max_component(weights.passed) > _MIN_THROUGHPUT, 1 << _PASS_THROUGH, 0)
            | ti.select(max_component(weights.refracted) > _MIN_THROUGHPUT, 1 << _REFRACTED, 0)
            | ti.select(max_component(weights.reflected) > _MIN_THROUGHPUT, 1 << _REFLECTED, 0)
        )
    point.radiance = path.throughput * radiance * alpha


@func
def _make_branch(
    branch: Ref[Row], kind: I32, weights: Ref[Row], batch: Ref[TracedBatch], k: I32
) -> None:
    """Turn `branch`, a copy of path `k`, into its branch of one `kind`."""
    to_eye, is_refracted = batch.shading_geometry[k].to_eye, kind == _REFRACTED
    branch.origin_primitive = batch.interactions[k].origin_primitive
    if kind == _PASS_THROUGH:
        if ti.static(batch.features.has_transparency):
            branch.throughput, branch.near = weights.passed, compute_near_past_hit(batch, k)
            branch.origin_is_front = batch.hits[k].is_front
            if batch.interfaces[k].is_inside:
                branch.media = batch.interfaces[k].transmitted_media
    else:
        cosine = dot(weights.normal, to_eye)
        branch.throughput, direction = weights.reflected, 2 * cosine * weights.normal - to_eye
        if ti.static(batch.features.has_transparency):
            if is_refracted:
                direction = pbr.refract(to_eye, weights.normal, cosine, batch.interfaces[k].eta)
                branch.throughput = weights.refracted
                branch.media = batch.interfaces[k].transmitted_media
        branch.sees_background = branch.sees_background & is_refracted
        _redirect_branch(branch, batch, k, direction, not is_refracted)


@func
def shade_batch(
    batch: Ref[TracedBatch],
    point_count: I32,
    paths: Ref[TaskPaths],
    material: Ref[Row],
    branches: Ref[WordArray],
    scene: Ref[DeviceScene],
) -> None:
    """Shade a batch whose materials have been evaluated, and push onto the stacks in `branches`."""
    batch.point_count[0], max_bounces = point_count, paths.params.max_bounces
    count = round_up_to_simd(point_count, batch.schedule)
    compute_batch_radiance(batch, count, material, scene)
    weights = _BranchWeights.lanes(batch.schedule.shading_batch_size)
    for k in range(count):
        _weight_branches(weights[k], batch, k, material, max_bounces)
    for k in range(point_count):
        path = batch.paths[k]
        result = paths.results[path.index]
        result.radiance = result.radiance + batch.points[k].radiance
        if ti.static(batch.features.has_extended_shading):
            kind_mask = weights[k].kind_mask
            while kind_mask:
                branch = PathSegment.one()
                copy_columns(branch, path, paths.segment_columns)
                _make_branch(branch, pop_lowest_bit(kind_mask), weights[k], batch, k)
                index = _get_branch_index(paths, path.index, result.pending_count)
                copy_columns(PathSegment.table(branches)[index], branch, paths.segment_columns)
                result.pending_count = result.pending_count + 1
