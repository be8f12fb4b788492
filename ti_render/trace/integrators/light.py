"""Light tracing: traces paths from the lights and connects each vertex to the camera (Dutre et al.,
1993).

A path's `weight` holds its flux, so that Russian roulette sees a throughput of about 1.
"""

import math

from ti_render.backend.fastmath import (
    cross,
    dot,
    fast_max,
    fast_min,
    max_component,
    normalize,
    normalize_l1,
)
from ti_render.backend.hints import assume_below
from ti_render.backend.schedule import Schedule, round_up_to_simd
from ti_render.backend.taichi_internal.records import Row, allocate_local_array
from ti_render.backend.types import F32, I32, Ref, Vec2, Vec3, WordArray, func, ti
from ti_render.device_scene import layout
from ti_render.device_scene.hit import MISS
from ti_render.device_scene.layout import DeviceScene
from ti_render.shading import bsdf
from ti_render.shading.direct_light import compute_shape_attenuation, compute_spot_falloff
from ti_render.shading.surface import transform_corners_to_world
from ti_render.shading.warps import (
    sample_concentric_disk,
    sample_ggx_visible_normal,
    sample_spherical_cap,
    transform_from_tangent_plane,
)
from ti_render.trace.bvh import nodes
from ti_render.trace.bvh.intersect import INFINITE_DISTANCE
from ti_render.trace.bvh.nodes import DeviceBVH
from ti_render.trace.bvh.rays import Ray
from ti_render.trace.integrators import bounce as scattering
from ti_render.trace.integrators.media import VACUUM
from ti_render.trace.integrators.path_state import NO_LIGHT, TaskPaths
from ti_render.trace.integrators.surfaces import TracedBatch, compute_ray_offset, offset_ray_origin
from ti_render.trace.sampling import environment, lights
from ti_render.trace.sampling.camera_rays import generate_pinhole_ray
from ti_render.trace.sampling.light_distribution import ENVIRONMENT_SOURCE
from ti_render.trace.sampling.sobol import hash_u32, reverse_bits, sample_sobol_2d

# 2D sampler dimensions.
_SOURCE_DIMENSION, _POSITION_DIMENSION, _DIRECTION_DIMENSION, _FIRST_BOUNCE_DIMENSION = range(4)
_MAX_NORMAL_CORRECTION = 16.0  # the correction is unbounded at grazing angles


@func
def _emit_from_distant_disk(
    path: Ref[Row], direction: Vec3, disk_sample: Vec2, params: Ref[Row]
) -> F32:
    """Start `path` on a disk that covers the scene's bounding sphere. Returns the disk's area."""
    path.origin = (
        params.scene_centre
        + (transform_from_tangent_plane(direction, disk_sample) - direction) * params.scene_radius
    )
    path.direction = direction
    return math.pi * params.scene_radius * params.scene_radius


@func
def _emit_from_punctual_light(
    path: Ref[Row],
    index: I32,
    position_sample: Vec2,
    direction_sample: Vec2,
    params: Ref[Row],
    scene: Ref[DeviceScene],
) -> Vec3:
    """Start `path` at light `index`. Returns its flux."""
    light, inverse_pdf = scene.lights[index], 0.0
    if light.position_homogeneous[3] == 0:
        direction = -normalize(
            light.position_homogeneous.xyz
            + transform_from_tangent_plane(
                light.position_homogeneous.xyz, direction_sample * light.size
            )
        )
        inverse_pdf = _emit_from_distant_disk(path, direction, position_sample, params)
    else:
        cone_scale = light.cone.xyz.norm()
        axis = ti.select(cone_scale > 0, -light.cone.xyz / cone_scale, ti.Vector([0.0, 0.0, 1.0]))
        cap_height = ti.select(cone_scale > 0, fast_min(1 + light.cone[3] / cone_scale, 2.0), 2.0)
        path.direction = sample_spherical_cap(axis, cap_height, direction_sample)
        path.origin = light.position_homogeneous.xyz + transform_from_tangent_plane(
            path.direction, position_sample * light.size
        )
        inverse_pdf = 2 * math.pi * cap_height * compute_spot_falloff(light, -path.direction) ** 2
    return light.intensity * inverse_pdf


@func
def _emit_from_surface(
    path: Ref[Row],
    light_sample: Ref[Row],
    position_sample: Vec2,
    direction_sample: Vec2,
    side_sample: F32,
) -> F32:
    """Start `path` on an emitter, cosine-weighted. Returns pi times the emitting area."""
    point = face_normal = light_sample.position
    area = ray_offset = 0.0
    if light_sample.is_triangle:
        transform_corners_to_world(light_sample)
        corner = light_sample.position
        edge_1 = light_sample.position_1
        edge_2 = light_sample.position_2
        normal = cross(edge_1, edge_2)
        face_normal, area = normalize(normalize_l1(normal)), normal.norm() / 2
        ray_offset = compute_ray_offset(
            corner, edge_1, edge_2, face_normal, light_sample.offset, light_sample.axis_mixing
        )
        point = (
            corner + light_sample.barycentrics[0] * edge_1 + light_sample.barycentrics[1] * edge_2
        )
        face_normal *= ti.select(
            light_sample.emitting_side == 0,
            ti.select(side_sample < 0.5, 1.0, -1.0),
            light_sample.emitting_side,
        )
        area *= ti.select(light_sample.emitting_side == 0, 2.0, 1.0)
    else:
        face_normal = sample_spherical_cap(ti.Vector([0.0, 0.0, 1.0]), 2.0, position_sample)
        radius = light_sample.radius
        ray_offset, area = radius * 1.001, 4 * math.pi * radius * radius
    path.origin = point + face_normal * ray_offset
    path.direction = sample_ggx_visible_normal(face_normal, face_normal, 1.0, direction_sample)
    return math.pi * area


@func
def _sample_emission(
    path: Ref[Row],
    result: Ref[Row],
    distribution: Ref[WordArray],
    params: Ref[Row],
    bvh: Ref[DeviceBVH],
    schedule: Ref[Schedule],
    scene: Ref[DeviceScene],
) -> Vec3:
    """Select a light source and set the first ray of `path`. Returns flux over selection PDF."""
    light_samples = lights.LightSample.lanes(schedule.shading_batch_size)
    index = path.sample_index
    seed = path.seed
    light_sample = light_samples[0]
    light_sample.u = sample_sobol_2d(index, seed, _SOURCE_DIMENSION)
    lights.select_source_by_power(light_sample, params.source_count, distribution, params)
    lights.load_source(light_sample, ENVIRONMENT_SOURCE, distribution, params, bvh, scene)
    lights.sample_primitive(light_sample)
    lights.apply_emission_maps(light_sample, bvh, scene)
    u = sample_sobol_2d(index, seed, _POSITION_DIMENSION)
    direction_sample = sample_concentric_disk(sample_sobol_2d(index, seed, _DIRECTION_DIMENSION))
    flux = light_sample.radiance
    if light_sample.source > ENVIRONMENT_SOURCE:
        flux *= _emit_from_surface(
            path, light_sample, sample_concentric_disk(u), direction_sample, u[0]
        )
    elif light_sample.source == ENVIRONMENT_SOURCE:
        environment.sample_environment(light_samples, 1, distribution, params, schedule, scene)
        flux = light_sample.radiance * _emit_from_distant_disk(
            path, -light_sample.direction, sample_concentric_disk(u), params
        )
    else:
        result.light_index = ENVIRONMENT_SOURCE - 1 - light_sample.source
        flux = _emit_from_punctual_light(
            path,
            result.light_index,
            sample_concentric_disk(u),
            direction_sample,
            params,
            scene,
        )
    return ti.select(light_sample.pdf > 0, flux / light_sample.pdf, 0.0)


@func
def start_light_paths(
    paths: Ref[TaskPaths],
    distribution: Ref[WordArray],
    bvh: Ref[DeviceBVH],
    scene: Ref[DeviceScene],
) -> None:
    """Start one light path per camera path.

    Paths with the same sample number are stratified together.
    """
    params = paths.params
    for path_index in range(paths.count):
        path, result = paths.queue[path_index], paths.results[path_index]
        launch_index = paths.first + path_index
        path.sample_index = reverse_bits(
            ti.u32(params.first_pixel + (launch_index >> params.sample_bits))
        )
        sample = params.first_sample + (launch_index & (1 << params.sample_bits) - 1)
        path.seed, result.light_index = hash_u32(ti.u32(~sample) ^ ti.u32(params.seed)), NO_LIGHT
        flux = _sample_emission(path, result, distribution, params, bvh, paths.schedule, scene)
        result.weight, path.is_alive = max_component(flux), max_component(flux) > 0
        path.throughput = flux / fast_max(result.weight, 1e-30)
        path.dimension = _FIRST_BOUNCE_DIMENSION
        path.near = 0.0
        path.far = INFINITE_DISTANCE
        path.origin_primitive = MISS
        path.kind = nodes.SCATTERED_RAY
        path.media, path.depth, path.cone, path.index = VACUUM, 0, 0.0, path_index
        paths.shadow_rays[path_index].shadow_far, result.catcher_state = 0.0, 0


@func
def _compute_shading_normal_correction(
    bounce: Ref[scattering.BounceState], k: I32, direction: Vec3
) -> F32:
    """Return the adjoint BSDF factor for shading normals (Veach, 1997, section 5.3)."""
    point, to_light = bounce.batch.points[k], bounce.batch.shading_geometry[k].to_eye
    numerator = dot(to_light, point.normal) * dot(direction, point.face_normal)
    denominator = dot(to_light, point.face_normal) * dot(direction, point.normal)
    return fast_min(
        ti.abs(numerator) / fast_max(ti.abs(denominator), 1e-12), _MAX_NORMAL_CORRECTION
    )


@func
def _connect_to_camera(
    bounce: Ref[scattering.BounceState],
    k: I32,
    result: Ref[Row],
    material: Ref[Row],
    params: Ref[Row],
    scene: Ref[DeviceScene],
) -> F32:
    """Set the path's shadow ray to the camera ray through point `k`.

    Returns the reciprocal of the image's area at that point, or 0 if the point is not visible.
    """
    point, ray, lens = bounce.batch.points[k], Ray.one(), scene.lens
    x, y, z = point.position
    clip = scene.view.clip_from_world @ ti.Vector([x, y, z, 1.0])
    pixel_position = (
        (ti.Vector([clip[0], -clip[1]]) / fast_max(clip[3], 1e-30) + 1) * params.size / 2
    )
    direction, latitude_cosine = normalize(point.position - lens.eye.xyz), 0.0
    if params.is_equirectangular:
        right, up, back = direction @ params.world_from_view
        latitude_cosine = ti.sqrt(right * right + back * back)
        angles = ti.Vector([ti.atan2(right, -back), -2 * ti.atan2(up, latitude_cosine)])
        pixel_position = (angles / math.pi + 1) * params.size / 2
    generate_pinhole_ray(ray, pixel_position, params.size, lens)
    ray.direction = ti.select(params.is_equirectangular, direction, ray.direction)
    depth = dot(point.position - ray.origin, ray.direction) / dot(ray.direction, ray.direction)
    to_eye = -normalize(ray.direction)
    world_from_ndc = lens.origin_from_ndc + lens.ray_from_ndc * depth
    area = ti.abs(dot(cross(world_from_ndc[:, 0], world_from_ndc[:, 1]), to_eye)) * 4
    if params.is_equirectangular:  # the image spans 2 pi by pi radians
        area = 2 * math.pi**2 * depth * depth * fast_max(latitude_cosine, 1e-6)
    is_above = dot(point.face_normal, to_eye) > 0
    is_visible = (is_above == (bounce.batch.hits[k].is_front != 0)) | (
        material.is_double_sided != 0
    )
    is_visible &= (ti.min(*pixel_position) >= 0) & (ti.max(*(pixel_position - params.size)) < 0)
    is_visible &= (depth > ray.near) & (depth < ray.far)
    is_visible &= is_above == (dot(point.normal, to_eye) > 0)
    shadow_ray = bounce.batch.shadow_rays[k]
    shadow_ray.shadow_origin = ray.origin + ray.direction * ray.near
    shadow_ray.shadow_direction = (
        offset_ray_origin(bounce.batch, k, is_above) - shadow_ray.shadow_origin
    )
    result.pixel = ti.i32(pixel_position[1]) * params.size[0]
    result.pixel, bsdf_sample = result.pixel + ti.i32(pixel_position[0]), bounce.bsdf_samples[k]
    bsdf_sample.direction, bsdf_sample.includes_delta_lobes = to_eye, False
    bsdf_sample.is_punctual = result.light_index != NO_LIGHT
    return ti.select(is_visible, 1 / area, 0.0)


@func
def _compute_arriving_flux(
    batch: Ref[TracedBatch], k: I32, result: Ref[Row], scene: Ref[DeviceScene]
) -> F32:
    """Return the path's flux at point `k`, with the range of a light that it has just left."""
    flux = result.weight
    if result.light_index != NO_LIGHT:
        light = scene.lights[result.light_index]
        if light.has_shape_attenuation:
            flux *= compute_shape_attenuation(
                light, -batch.paths[k].direction, batch.hits[k].distance ** -2
            )
    return flux


@func
def shade_batch(
    batch: Ref[TracedBatch],
    point_count: I32,
    paths: Ref[TaskPaths],
    material: Ref[Row],
    scene: Ref[DeviceScene],
) -> None:
    """Shade a batch whose materials have been evaluated.

    Its `to_eye` points back towards the light.
    """
    bounce = scattering.BounceState(batch)
    params = paths.params
    count = round_up_to_simd(point_count, batch.schedule)
    scattering.begin_bounce(bounce, count, params)
    if material.model != layout.UNLIT:
        scattering.sample_bsdf_directions(bounce, count, material, scene)
        for k in range(point_count):
            result = paths.results[batch.paths[k].index]
            bounce.weights[k].light_contribution = _connect_to_camera(
                bounce, k, result, material, params, scene
            )
        for strategy in range(2 + params.runtime_zero):
            first = assume_below(strategy, 2) * bounce.size
            bsdf.evaluate_bsdfs(bounce.bsdf, bounce.bsdf_samples, first, count, material)
        scattering.compute_bsdf_weights(bounce, count)
        for k in range(count):
            weights = bounce.weights[k]
            camera_sample = bounce.bsdf_samples[k]
            bsdf_sample = bounce.bsdf_samples[bounce.size + k]
            weights.light_contribution = (
                weights.light_contribution
                * camera_sample.value
                * _compute_shading_normal_correction(bounce, k, camera_sample.direction)
            )
            weights.bsdf_weight = weights.bsdf_weight * _compute_shading_normal_correction(
                bounce, k, bsdf_sample.direction
            )
    fluxes = allocate_local_array(ti.f32, bounce.size)
    for k in range(point_count):
        path, shadow_ray = batch.paths[k], batch.shadow_rays[k]
        contribution = bounce.weights[k].light_contribution * scattering.get_alpha(batch, k)
        is_valid = (material.model != layout.UNLIT) & (path.depth < params.max_bounces)
        is_valid &= max_component(contribution) > 0
        fluxes[k] = _compute_arriving_flux(batch, k, paths.results[path.index], scene)
        shadow_ray.shadow_radiance = path.throughput * contribution * fluxes[k]
        shadow_ray.shadow_far = ti.select(is_valid, scattering.SHADOW_RAY_FAR, 0.0)
        shadow_ray.shadow_absorption = 0.0
    scattering.continue_paths(bounce, point_count, paths, material)
    for k in range(point_count):
        if not bounce.weights[k].passes_through:
            result = paths.results[batch.paths[k].index]
            result.weight, result.light_index = fluxes[k], NO_LIGHT
            batch.paths[k].cone = 0.0
