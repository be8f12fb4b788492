"""One bounce of the path tracer for a batch: emission, next-event estimation and scattering."""

from ti_render.backend.fastmath import dot, max_component
from ti_render.backend.hints import assume_below
from ti_render.backend.schedule import round_up_to_simd
from ti_render.backend.taichi_internal.records import Row
from ti_render.backend.types import I32, Bool, Ref, WordArray, func, ti
from ti_render.device_scene import layout
from ti_render.device_scene.layout import DeviceScene
from ti_render.shading import bsdf
from ti_render.shading.surface import transform_corners_to_world
from ti_render.trace.bvh import nodes
from ti_render.trace.bvh.intersect import INFINITE_DISTANCE
from ti_render.trace.integrators.bounce import (
    LIGHT_PAIR,
    SHADOW_RAY_FAR,
    BounceState,
    begin_bounce,
    compute_bsdf_weights,
    continue_paths,
    get_alpha,
    get_light_normal,
    is_first_hit,
    sample_bsdf_directions,
)
from ti_render.trace.integrators.path_state import (
    CATCHER_PASSED,
    CATCHER_SHADOW_PENDING,
    DELTA_PDF,
    TaskPaths,
    clamp_radiance,
)
from ti_render.trace.integrators.surfaces import (
    TracedBatch,
    copy_columns,
    offset_ray_origin,
)
from ti_render.trace.sampling import environment, lights
from ti_render.trace.sampling.light_distribution import ENVIRONMENT_SOURCE


@func
def _load_light_sources(
    bounce: Ref[BounceState],
    point_count: I32,
    count: I32,
    material: Ref[Row],
    distribution: Ref[WordArray],
    params: Ref[Row],
    scene: Ref[DeviceScene],
) -> None:
    """Select a source for each point of the batch, and load it."""
    batch, light_samples, previous_source = bounce.batch, bounce.light_samples, ENVIRONMENT_SOURCE
    for k in range(count):
        light_sample = light_samples[k]
        light_sample.u = bounce.random_pairs[LIGHT_PAIR * bounce.size + k].u
        light_sample.source_index, light_sample.pdf = 0, 1.0
    for k in range(ti.select(params.source_count > 1, point_count, 0)):
        position, normal = batch.points[k].position, get_light_normal(batch, k, material)
        lights.select_source(light_samples[k], position, normal, distribution, params)
    for k in range(point_count):
        lights.load_source(
            light_samples[k], previous_source, distribution, params, batch.bvh, scene
        )
        if ti.static(batch.schedule.is_cpu):
            if (k == 0) & (light_samples[k].source > ENVIRONMENT_SOURCE):
                previous_source, first = light_samples[0].source, light_samples[0].snapshot()
                for lane in range(count):
                    copy_columns(light_samples[lane], first, lights.PER_SOURCE_COLUMNS)


@func
def _sample_lights(
    bounce: Ref[BounceState],
    point_count: I32,
    count: I32,
    material: Ref[Row],
    distribution: Ref[WordArray],
    params: Ref[Row],
    scene: Ref[DeviceScene],
) -> None:
    """Sample one light for each point of the batch. A PDF of 0 means no contribution."""
    batch, light_samples = bounce.batch, bounce.light_samples
    _load_light_sources(bounce, point_count, count, material, distribution, params, scene)
    for k in range(count):
        lights.sample_primitive(light_samples[k])
    for k in range(point_count):
        lights.apply_emission_maps(light_samples[k], batch.bvh, scene)
        lights.finish_source(light_samples[k], batch.points[k].position, scene)
    if params.has_emitters:
        for k in range(count):
            transform_corners_to_world(light_samples[k])
        for k in range(count):
            lights.finish_triangle_sample(light_samples[k], batch.points[k].position)
    if params.environment_probability > 0:
        environment.sample_environment(
            light_samples, point_count, distribution, params, batch.schedule, scene
        )
    for k in range(count):
        bsdf_sample = bounce.bsdf_samples[k]
        is_punctual = light_samples[k].source < ENVIRONMENT_SOURCE
        bsdf_sample.direction, bsdf_sample.is_punctual = light_samples[k].direction, is_punctual
        # Delta lobes reflect punctual lights only on specular chains from the camera; on other
        # paths they cause fireflies.
        bsdf_sample.includes_delta_lobes = is_punctual & (batch.paths[k].kind <= nodes.SPECULAR_RAY)


@func
def _compute_light_contributions(bounce: Ref[BounceState], count: I32, material: Ref[Row]) -> None:
    """Compute the unoccluded, MIS-weighted contribution of each light sample.

    A non-punctual sample is dropped if the shading and geometric normals disagree on its side. A
    shadow catcher samples no BSDF direction, so its MIS weight is 1.
    """
    for k in range(count):
        point = bounce.batch.points[k]
        light_sample = bounce.light_samples[k]
        bsdf_sample = bounce.bsdf_samples[k]
        bsdf_pdf = ti.select(material.model == layout.SHADOW_CATCHER, 0.0, bsdf_sample.pdf)
        mis_weight = lights.compute_mis_weight(light_sample.pdf, bsdf_pdf)
        cosine_product = dot(point.face_normal, bsdf_sample.direction) * dot(
            point.normal, bsdf_sample.direction
        )
        mis_weight = ti.select(
            bsdf_sample.is_punctual, 1.0, ti.select(cosine_product > 0, mis_weight, 0.0)
        )
        contribution = bsdf_sample.value * light_sample.radiance * (mis_weight / light_sample.pdf)
        bounce.weights[k].light_contribution = ti.select(light_sample.pdf > 0, contribution, 0.0)


@func
def _add_emission(
    batch: Ref[TracedBatch],
    point_count: I32,
    paths: Ref[TaskPaths],
    material: Ref[Row],
    distribution: Ref[WordArray],
    scene: Ref[DeviceScene],
) -> None:
    """Add the MIS-weighted emission at each hit, or the colour of an unlit material."""
    for k in range(point_count):
        path, radiance = batch.paths[k], batch.material_samples[k].color * scene.view.unlit_gain
        if material.model != layout.UNLIT:
            mis_weight = 1.0
            if path.pdf < DELTA_PDF:
                light_pdf = lights.compute_emitter_pdf(batch, k, distribution, paths.params, scene)
                mis_weight = lights.compute_mis_weight(path.pdf, light_pdf)
            is_emitting = batch.hits[k].is_front | material.is_double_sided
            radiance = batch.get_material_sample(k, material).emission * ti.select(
                is_emitting, mis_weight, 0.0
            )
        radiance *= path.throughput * get_alpha(batch, k)
        result = paths.results[path.index]
        result.radiance = result.radiance + clamp_radiance(
            radiance, path.depth > 1, paths.params.clamp
        )


@func
def _set_shadow_rays(
    bounce: Ref[BounceState], count: I32, is_light_traced: Bool, params: Ref[Row]
) -> None:
    """Set each light sample's shadow ray and contribution, for the next iteration."""
    batch, max_bounces, limit = bounce.batch, params.max_bounces, params.clamp
    for k in range(count):
        point, light_sample = batch.points[k], bounce.light_samples[k]
        path, ray = batch.paths[k], batch.shadow_rays[k]
        contribution = bounce.weights[k].light_contribution
        is_above = dot(point.normal, light_sample.direction) > 0
        is_punctual = light_sample.source < ENVIRONMENT_SOURCE
        # Through glass, the camera sees the background instead of the environment.
        is_hidden = (path.sees_background != 0) & (light_sample.source == ENVIRONMENT_SOURCE)
        # After a rough reflection, that vertex's shadow ray has carried this light through glass.
        is_hidden |= is_punctual & (path.sees_background == 0) & (path.kind == nodes.SCATTERED_RAY)
        is_valid = (max_component(contribution) > 0) & (is_above | (not is_hidden))
        is_valid &= (path.depth < max_bounces) & (not (is_light_traced & is_first_hit(path)))
        origin = offset_ray_origin(batch, k, is_above)
        origin += point.normal * ti.select(is_above & is_punctual, point.smooth_height, 0.0)
        ray.shadow_origin = origin
        ray.shadow_direction = light_sample.target - ti.select(light_sample.is_distant, 0.0, origin)
        far = ti.select(light_sample.is_distant, INFINITE_DISTANCE, SHADOW_RAY_FAR)
        ray.shadow_far = ti.select(is_valid, ti.select(light_sample.casts_shadows, far, 1e-30), 0.0)
        radiance = path.throughput * contribution * get_alpha(batch, k)
        if ti.static(batch.features.has_transparency):
            interface = batch.interfaces[k]
            crosses_glass = is_punctual & is_above & (interface.is_inside == 0)
            ray.shadow_kind = ti.select(crosses_glass, nodes.PUNCTUAL_SHADOW_RAY, nodes.SHADOW_RAY)
            # Paths carry radiance over the squared IOR, which refraction does not change.
            radiance /= ti.select(
                crosses_glass, interface.incident_ior * interface.incident_ior, 1.0
            )
            is_absorbed = is_above & (ray.shadow_far == SHADOW_RAY_FAR)
            length = ti.sqrt(dot(ray.shadow_direction, ray.shadow_direction))
            ray.shadow_absorption = interface.incident_absorption * ti.select(
                is_absorbed, length, 0.0
            )
        ray.shadow_radiance = clamp_radiance(radiance, path.depth > 0, limit)


@func
def _record_catcher_samples(
    bounce: Ref[BounceState], point_count: I32, paths: Ref[TaskPaths], scene: Ref[DeviceScene]
) -> None:
    """Make each path's shadow ray measure a shadow catcher's irradiance, and add no light."""
    for k in range(point_count):
        ray, result = bounce.batch.shadow_rays[k], paths.results[bounce.batch.paths[k].index]
        result.catcher_state = ti.max(result.catcher_state, CATCHER_PASSED)
        if ray.shadow_far > 0:
            opacity = scene.materials[scene.instances[bounce.batch.hits[k].instance].material].alpha
            irradiance = max_component(bounce.weights[k].light_contribution)
            result.irradiance_sums = [irradiance, irradiance * opacity]
            result.catcher_state, ray.shadow_radiance = CATCHER_SHADOW_PENDING, 0.0


@func
def shade_batch(
    batch: Ref[TracedBatch],
    point_count: I32,
    paths: Ref[TaskPaths],
    material: Ref[Row],
    distribution: Ref[WordArray],
    scene: Ref[DeviceScene],
) -> None:
    """Shade a batch whose materials have been evaluated."""
    bounce = BounceState(batch)
    params = paths.params
    count = round_up_to_simd(point_count, batch.schedule)
    is_light_traced = (params.has_light_paths != 0) & (material.model != layout.SHADOW_CATCHER)
    if (material.model == layout.UNLIT) | (material.may_emit != 0):
        _add_emission(batch, point_count, paths, material, distribution, scene)
    begin_bounce(bounce, count, params)
    for k in range(count):
        batch.shadow_rays[k].shadow_far = 0.0
    if material.model != layout.UNLIT:
        sample_bsdf_directions(bounce, count, material, scene)
        if params.source_count:
            _sample_lights(bounce, point_count, count, material, distribution, params, scene)
        for strategy in range(params.source_count == 0, 2):
            first = assume_below(strategy, 2) * bounce.size
            bsdf.evaluate_bsdfs(bounce.bsdf, bounce.bsdf_samples, first, count, material)
        if params.source_count:
            _compute_light_contributions(bounce, count, material)
            _set_shadow_rays(bounce, count, is_light_traced, params)
        compute_bsdf_weights(bounce, count)
    if ti.static(batch.features.has_transparency):
        if material.model == layout.SHADOW_CATCHER:
            _record_catcher_samples(bounce, point_count, paths, scene)
    continue_paths(bounce, point_count, paths, material)
    for k in range(ti.select(is_light_traced, point_count, 0)):
        if is_first_hit(batch.paths[k]) & (batch.paths[k].kind == nodes.SCATTERED_RAY):
            batch.paths[k].is_alive = False
