"""Lights a shading batch: ambient and image-based light, then each direct light.

Each step is a separate lane loop. A CPU overlaps the iterations of a short loop, but is mostly idle
on one long dependency chain.
"""

import math

from ti_render.backend.fastmath import (
    clamp,
    cross,
    dot,
    fast_max,
    fast_min,
    max_component,
    normalize,
    transform_vector,
)
from ti_render.backend.taichi_internal.records import Lanes, Record, Row
from ti_render.backend.types import F32, I32, Bool, Ref, Vec2, Vec3, Vec4, func, ti
from ti_render.device_scene.features import Feature
from ti_render.device_scene.geometry.primitives import compute_offset_to
from ti_render.device_scene.layout import (
    OCCLUSION_VIEW,
    PBR,
    PHONG,
    SHADOW_CATCHER,
    UNLIT,
    DeviceScene,
)
from ti_render.shading import pbr, phong
from ti_render.shading.batch import ShadingBatch
from ti_render.shading.fixed_function import compute_fixed_function_color
from ti_render.shading.ibl import evaluate_ibl
from ti_render.shading.mip_chains import evaluate_sh_irradiance
from ti_render.shading.occlusion_buffer import (
    UNKNOWN_OCCLUSION,
    sample_occlusion_buffer,
    write_occlusion_samples,
)

_IrradianceSums = Record(
    direct=Vec2,  # (unshadowed, shadowed)
    unshadowed_ao=Vec3,  # the AO lights' irradiance is this vector's component along the normal
    shadowed_ao=Vec3,
    buffered_occlusion=F32,
)


@func
def compute_direction_to(target: Vec4, position: Vec3) -> tuple[Vec3, F32]:
    """Return the unit vector from `position` to the homogeneous `target`, and the inverse
    distance."""
    offset = compute_offset_to(target, position)
    inverse_distance = ti.rsqrt(dot(offset, offset) + 1e-30)
    return offset * inverse_distance, inverse_distance


@func
def compute_spot_falloff(light: Ref[Row], to_light: Vec3) -> F32:
    """Return the square root of a spot light's angular attenuation, or 1 for other lights."""
    return clamp(dot(light.cone.xyz, to_light) + light.cone[3], 0.0, 1.0)


@func
def compute_shape_attenuation(
    light: Ref[Row], to_light: Vec3, inverse_distance_squared: F32
) -> F32:
    """Return the range window times an emitter proxy's angular and finite-size terms.

    Applies only if `light.has_shape_attenuation`. The inverse-square law is not included.
    """
    cosine = -dot(light.emitter_normal, to_light)
    # KHR_lights_punctual's range window.
    range_ratio_squared = light.falloff[1] / inverse_distance_squared
    window = fast_max(1 - range_ratio_squared * range_ratio_squared, 0.0) / (
        1 + light.falloff[0] * inverse_distance_squared
    )
    return (fast_max(cosine, -light.back_face_weight * cosine) + light.isotropic_weight) * window


@func
def apply_normal_maps(batch: Ref[ShadingBatch], count: I32) -> None:
    """Transform the tangent-space base and clearcoat normals to world space."""
    for k in range(count):
        point, sample = batch.points[k], batch.material_samples[k]
        normal = normalize(point.normal)
        tangent = normalize(point.tangent - normal * dot(normal, point.tangent))
        x_axis = tangent * point.normal_map_scale[0]
        y_axis = cross(normal, tangent) * point.normal_map_scale[1]
        point.normal = (
            x_axis * sample.normal[0] + y_axis * sample.normal[1] + normal * sample.normal[2]
        )
        coat_normal = sample.coat_normal
        batch.shading_geometry[k].coat_normal = normalize(
            x_axis * coat_normal[0] + y_axis * coat_normal[1] + normal * coat_normal[2]
        )


@func
def _prepare_view_geometry(
    batch: Ref[ShadingBatch], count: I32, material: Ref[Row], scene: Ref[DeviceScene]
) -> None:
    """Normalise the normals, and set `to_eye` and `n_dot_v`.

    Also sets `indirect` to the radiance of a white Lambertian surface under ambient and environment
    light.
    """
    eye, ambient = scene.view.eye, scene.view.ambient
    for k in range(count):
        point, geometry = batch.points[k], batch.shading_geometry[k]
        normal = normalize(point.normal)
        if ti.static(not batch.is_traced):
            geometry.to_eye, _ = compute_direction_to(eye, point.position)
        point.normal = normal
        geometry.indirect = ambient
        geometry.n_dot_v = dot(normal, geometry.to_eye)
        if ti.static(batch.features.has_extended_shading):
            geometry.coat_normal = ti.select(material.has_tangents, geometry.coat_normal, normal)
    if scene.view.has_environment:
        coefficients = scene.view.irradiance
        environment_from_world = scene.view.environment_from_world
        for k in range(count):
            batch.shading_geometry[k].indirect = ambient + evaluate_sh_irradiance(
                coefficients, transform_vector(environment_from_world, batch.points[k].normal)
            )


@func
def _prepare_light_geometry(batch: Ref[ShadingBatch], count: I32, light: Ref[Row]) -> I32:
    """Set each point's light cosines and `attenuation`. Return nonzero if any point is lit.

    `scratch` holds the squared distance, then the inverse distance, then its square.
    """
    for k in range(count):
        point, geometry = batch.points[k], batch.shading_geometry[k]
        offset = compute_offset_to(light.position_homogeneous, point.position)
        geometry.n_dot_l, geometry.l_dot_v = dot(point.normal, offset), dot(geometry.to_eye, offset)
        geometry.scratch, geometry.to_light = dot(offset, offset) + 1e-30, offset
    is_any_lit = 0
    for k in range(count):
        geometry = batch.shading_geometry[k]
        inverse_distance = ti.rsqrt(geometry.scratch)
        geometry.n_dot_l = geometry.n_dot_l * inverse_distance
        geometry.l_dot_v = geometry.l_dot_v * inverse_distance
        geometry.attenuation = ti.select(
            geometry.n_dot_l > 0, inverse_distance * inverse_distance, 0.0
        )
        geometry.scratch = inverse_distance
        is_any_lit |= ti.bit_cast(geometry.attenuation, ti.i32)
    if is_any_lit and (
        ti.static(batch.features.includes(Feature.LIGHT_ATTENUATION))
        or max_component(ti.abs(light.cone.xyz)) > 0
    ):
        is_any_lit = 0
        for k in range(count):
            geometry = batch.shading_geometry[k]
            geometry.to_light = geometry.to_light * geometry.scratch
            geometry.scratch = geometry.scratch * geometry.scratch
            spot_falloff = compute_spot_falloff(light, geometry.to_light)
            geometry.attenuation = geometry.attenuation * (spot_falloff * spot_falloff)
            is_any_lit |= ti.bit_cast(geometry.attenuation, ti.i32)
    if ti.static(batch.features.includes(Feature.LIGHT_ATTENUATION)):
        if light.has_shape_attenuation:
            for k in range(count):
                geometry = batch.shading_geometry[k]
                geometry.attenuation = geometry.attenuation * compute_shape_attenuation(
                    light, geometry.to_light, geometry.scratch
                )
    return is_any_lit


@func
def _add_phong_reflection(
    batch: Ref[ShadingBatch], count: I32, material: Ref[Row], intensity: Vec3
) -> None:
    for k in range(count):
        geometry = batch.shading_geometry[k]
        geometry.scratch = phong.compute_log2_highlight(
            material, geometry.n_dot_l, geometry.n_dot_v, geometry.l_dot_v
        )
    for k in range(count):
        point = batch.points[k]
        sample = batch.material_samples[k]
        geometry = batch.shading_geometry[k]
        brdf = phong.evaluate_brdf(
            material,
            sample.color,
            batch.get_material_sample(k, material).specular,
            geometry.scratch,
        )
        point.radiance = point.radiance + brdf * (
            intensity * (geometry.attenuation * geometry.n_dot_l)
        )


@func
def _add_pbr_reflection(
    batch: Ref[ShadingBatch],
    lobe_terms: Ref[Lanes],
    count: I32,
    material: Ref[Row],
    intensity: Vec3,
) -> None:
    for k in range(count):
        geometry = batch.shading_geometry[k]
        roughness = batch.material_samples[k].roughness
        geometry.scratch = pbr.evaluate_ggx(
            roughness, geometry.n_dot_l, geometry.n_dot_v, geometry.l_dot_v
        )[0]
    for k in range(count):
        point, geometry = batch.points[k], batch.shading_geometry[k]
        schlick_weight = pbr.compute_schlick_weight(pbr.compute_v_dot_h(geometry.l_dot_v))
        brdf = pbr.evaluate_specular_brdf(lobe_terms[k], geometry.scratch, schlick_weight)
        brdf += pbr.evaluate_diffuse_brdf(lobe_terms[k], batch.material_samples[k], schlick_weight)
        point.radiance = point.radiance + brdf * (
            intensity * (geometry.attenuation * geometry.n_dot_l)
        )
    if max_component(material.sheen) > 0:
        for k in range(count):
            point, geometry = batch.points[k], batch.shading_geometry[k]
            brdf = pbr.evaluate_sheen_brdf(
                lobe_terms[k],
                batch.material_samples[k],
                geometry.n_dot_l,
                geometry.n_dot_v,
                geometry.l_dot_v,
            )
            point.radiance = point.radiance + brdf * (
                intensity * (geometry.attenuation * geometry.n_dot_l)
            )
    if material.coat > 0:
        for k in range(count):
            point, geometry = batch.points[k], batch.shading_geometry[k]
            n_dot_l = fast_max(dot(geometry.coat_normal, geometry.to_light), 0.0)
            brdf = pbr.evaluate_coat_brdf(
                lobe_terms[k], batch.material_samples[k], n_dot_l, geometry.l_dot_v
            )[0]
            point.radiance = point.radiance + intensity * (brdf * geometry.attenuation * n_dot_l)


@func
def _accumulate_irradiance(
    irradiance_sums: Ref[Lanes],
    batch: Ref[ShadingBatch],
    count: I32,
    light: Ref[Row],
    is_shadowed: Ref[bool],
) -> None:
    """Add the light's irradiance to the unshadowed or the shadowed sums."""
    mean_intensity = dot(light.intensity, ti.Vector([1.0, 1.0, 1.0])) * (1 / 3)
    for k in range(count):
        sums = irradiance_sums[k]
        irradiance = (
            batch.shading_geometry[k].attenuation
            * batch.shading_geometry[k].n_dot_l
            * mean_intensity
        )
        increment = ti.Vector([irradiance * (not is_shadowed), irradiance * is_shadowed])
        sums.direct = sums.direct + ti.select(light.is_ao_light, 0.0, increment)
        vector = light.position_homogeneous.xyz * (
            batch.shading_geometry[k].attenuation * light.is_ao_light
        )
        if ti.static(is_shadowed):
            sums.shadowed_ao = sums.shadowed_ao + vector
        else:
            sums.unshadowed_ao = sums.unshadowed_ao + vector


@func
def _apply_occlusion(
    irradiance_sums: Ref[Lanes], batch: Ref[ShadingBatch], count: I32, material: Ref[Row]
) -> None:
    """Apply ambient occlusion, and scale a shadow catcher's alpha by its shadowed fraction.

    The occlusion is left in `scratch`, and its gradient with respect to the normal in `to_light`.
    """
    for k in range(count):
        point = batch.points[k]
        sums = irradiance_sums[k]
        indirect = batch.shading_geometry[k].indirect
        blocked = sums.unshadowed_ao - sums.shadowed_ao
        scale = 1 / (dot(sums.unshadowed_ao, point.normal) + 1e-30)
        occlusion = fast_max(dot(blocked, point.normal), 0.0) * scale
        batch.shading_geometry[k].to_light = (blocked - sums.unshadowed_ao * occlusion) * scale
        occlusion = ti.select(sums.buffered_occlusion < 0, occlusion, sums.buffered_occlusion)
        batch.shading_geometry[k].scratch = occlusion
        point.radiance = point.radiance - indirect * occlusion
        if ti.static(batch.features.has_transparency):
            indirect_irradiance = (indirect[0] + indirect[1] + indirect[2]) * (math.pi / 3)
            shadowed_fraction = (
                sums.direct[0] - sums.direct[1] + indirect_irradiance * occlusion
            ) / (sums.direct[0] + indirect_irradiance + 1e-30)
            batch.material_samples[k].alpha = batch.material_samples[k].alpha * ti.select(
                material.model == SHADOW_CATCHER, shadowed_fraction, 1.0
            )
            point.radiance = ti.select(material.model == SHADOW_CATCHER, 0.0, point.radiance)


@func
def _compute_bounding_sphere(batch: Ref[ShadingBatch]) -> tuple[Vec3, F32]:
    """Return the centre and radius of a sphere that encloses the batch, for light culling."""
    low = high = batch.points[0].position
    for k in range(batch.point_count[0]):
        low = fast_min(low, batch.points[k].position)
        high = fast_max(high, batch.points[k].position)
    return (low + high) / 2, ti.sqrt(dot(high - low, high - low)) / 2


@func
def _is_out_of_range(offset: Vec3, light_range: F32, radius: F32) -> Bool:
    """Whether spheres of `light_range` and `radius`, `offset` apart, are disjoint. Range 0 is
    unlimited."""
    return (light_range > 0) & (
        dot(offset, offset) > (light_range + radius) * (light_range + radius)
    )


@func
def _add_direct_lights(
    batch: Ref[ShadingBatch],
    lobe_terms: Ref[Lanes],
    count: I32,
    material: Ref[Row],
    scene: Ref[DeviceScene],
) -> None:
    """Add each light's contribution, skipping lights and blocks of lights that are out of range."""
    features = ti.static(batch.features)
    irradiance_sums, needs_sums = _IrradianceSums.lanes(batch.schedule.shading_batch_size), False
    iteration, end = 0, scene.view.light_count
    if ti.static(features.includes(Feature.AMBIENT_OCCLUSION)):
        needs_sums = (material.model == SHADOW_CATCHER) | (scene.view.ao_light_count != 0)
        if needs_sums:
            for k in range(count):
                sums = irradiance_sums[k]
                sums.direct, sums.unshadowed_ao, sums.shadowed_ao = 0.0, 0.0, 0.0
                sums.buffered_occlusion = UNKNOWN_OCCLUSION
        if ti.static(not batch.is_traced):
            if scene.view.view_kind == OCCLUSION_VIEW:
                iteration = end - scene.view.ao_light_count
            if scene.view.has_occlusion_buffer:
                if sample_occlusion_buffer(irradiance_sums, batch, count, scene):
                    end -= scene.view.ao_light_count
    center, radius = ti.Vector([0.0, 0.0, 0.0]), 0.0
    if ti.static(features.includes(Feature.LIGHT_ATTENUATION)):
        if scene.view.has_light_ranges:
            center, radius = _compute_bounding_sphere(batch)
    while iteration < end:
        index, iteration = iteration, iteration + 1
        if ti.static(features.includes(Feature.LIGHT_ATTENUATION)):
            block = scene.lights[index]
            index = block.sorted_index
            offset = scene.lights[index].position_homogeneous.xyz - center
            light_range = scene.lights[index].range
            if _is_out_of_range(offset + block.block_offset, block.block_radius, radius):
                iteration = block.block_end
                continue
            if _is_out_of_range(offset, light_range, radius):
                continue
        light = scene.lights[index].snapshot()
        if _prepare_light_geometry(batch, count, light):
            if ti.static(features.includes(Feature.AMBIENT_OCCLUSION)):
                if needs_sums:
                    _accumulate_irradiance(irradiance_sums, batch, count, light, False)
            if ti.static(features.has_shadows):
                if light.map_count:
                    batch.cast_shadows(batch, count, light, scene)
            if ti.static(features.includes(Feature.AMBIENT_OCCLUSION)):
                if needs_sums:
                    _accumulate_irradiance(irradiance_sums, batch, count, light, True)
            if material.model == PHONG and not light.is_ao_light:
                _add_phong_reflection(batch, count, material, light.intensity)
            if ti.static(features.includes(Feature.PBR)):
                if material.model == PBR and not light.is_ao_light:
                    _add_pbr_reflection(batch, lobe_terms, count, material, light.intensity)
    if ti.static(features.includes(Feature.AMBIENT_OCCLUSION)):
        if needs_sums:
            _apply_occlusion(irradiance_sums, batch, count, material)


@func
def compute_batch_radiance(
    batch: Ref[ShadingBatch], count: I32, material: Ref[Row], scene: Ref[DeviceScene]
) -> None:
    """Set the radiance of the first `count` points. `evaluate_material` must have run."""
    features = ti.static(batch.features)
    if ti.static(features.has_transparency):
        for k in range(count):
            batch.points[k].transmittance, batch.points[k].background_transmittance = 0.0, 0.0
    if ti.static(features.has_fixed_function):
        compute_fixed_function_color(batch, count, material, scene)
    elif material.model == UNLIT:
        gain = scene.view.unlit_gain
        for k in range(count):
            batch.points[k].radiance = batch.material_samples[k].color * gain
    else:
        lobe_terms = pbr.LobeTerms.lanes(batch.schedule.shading_batch_size)
        if ti.static(features.has_extended_shading):
            if material.has_tangents:
                apply_normal_maps(batch, count)
        _prepare_view_geometry(batch, count, material, scene)
        if material.model != PBR:
            for k in range(count):
                sample, geometry = batch.material_samples[k], batch.shading_geometry[k]
                batch.points[k].radiance = batch.get_material_sample(k, material).emission
                geometry.indirect = geometry.indirect * sample.color
        elif ti.static(features.includes(Feature.PBR)):
            evaluate_ibl(batch, lobe_terms, count, material, scene)
        for k in range(count):
            point, geometry = batch.points[k], batch.shading_geometry[k]
            if ti.static(features.has_extended_shading):
                geometry.indirect = geometry.indirect * batch.material_samples[k].occlusion
            point.radiance = point.radiance + geometry.indirect
        _add_direct_lights(batch, lobe_terms, count, material, scene)
    if ti.static(features.includes(Feature.AMBIENT_OCCLUSION) and not batch.is_traced):
        if scene.view.view_kind == OCCLUSION_VIEW:
            write_occlusion_samples(batch, count, material, scene)
