"""Split-sum image-based lighting (IBL) and screen-space refraction for PBR materials."""

from ti_render.backend.fastmath import (
    clamp,
    dot,
    exp2,
    fast_max,
    fast_min,
    log2,
    max_component,
    mix,
)
from ti_render.backend.hints import assume_below
from ti_render.backend.taichi_internal.records import Lanes, Record, Row
from ti_render.backend.types import F32, I32, Ref, Vec2, Vec3, func, ti
from ti_render.device_scene import layout
from ti_render.device_scene.geometry.primitives import transform_to_clip
from ti_render.device_scene.images.mip_chains import SPECULAR_IBL_SIZES
from ti_render.device_scene.layout import DeviceScene
from ti_render.lighting.dfg_table import DFG_TABLE_SIZE
from ti_render.shading import pbr
from ti_render.shading.batch import ShadingBatch
from ti_render.shading.mip_chains import MipQuery, encode_octahedral, sample_mip_chain

# The mip chain lookups of a batch. They share one loop, so that the sampler is inlined only once.
_LOOKUPS = range(7)
_BASE_DFG, _SHEEN_DFG, _BASE, _COAT, _SHEEN, _TRANSMISSION, _BACKGROUND = _LOOKUPS
_MIRROR_ROUGHNESS, _GLOSSY_ROUGHNESS = 0.1, 0.3  # traced reflections fade out over this range
_MAX_BLUR = 0.5  # at roughness 1, as a fraction of the image's half-height

_LookupResult = Record(radiance=Vec3)


@func
def compute_dfg_uv(n_dot_v: F32, roughness: F32) -> Vec2:
    """Return the DFG table's texture coordinate, with the parameter limits on texel centres."""
    return (
        ti.Vector([ti.sqrt(fast_max(n_dot_v, 0.0)), roughness]) * (DFG_TABLE_SIZE - 1) + 0.5
    ) * (1 / DFG_TABLE_SIZE)


@func
def _is_lookup_needed(lookup: I32, material: Ref[Row], scene: Ref[DeviceScene]) -> I32:
    has_sheen, has_environment = max_component(material.sheen) > 0, scene.view.has_environment != 0
    is_refracting = (material.is_refracting != 0) & (scene.view.has_transmission_buffer != 0)
    is_needed = [
        True,
        has_sheen,
        has_environment,
        has_environment & (material.coat > 0),
        has_environment & has_sheen,
        is_refracting,
        is_refracting & (scene.view.has_skybox == 0),
    ]
    return ti.cast(ti.Vector(is_needed), ti.i32)[lookup]


@func
def _compute_mirror_fraction(roughness: F32) -> F32:
    """Return the fraction of a lobe that one mirror ray approximates."""
    return clamp(
        (_GLOSSY_ROUGHNESS - roughness) / (_GLOSSY_ROUGHNESS - _MIRROR_ROUGHNESS), 0.0, 1.0
    )


@func
def _prepare_queries(
    queries: Ref[Lanes],
    lookup: I32,
    batch: Ref[ShadingBatch],
    count: I32,
    material: Ref[Row],
    scene: Ref[DeviceScene],
) -> None:
    """Set each query's `uv` and `level` for one of `_LOOKUPS`."""
    is_sheen = (lookup == _SHEEN_DFG) | (lookup == _SHEEN)
    if lookup <= _SHEEN_DFG:
        for k in range(count):
            roughness = ti.select(
                is_sheen,
                batch.material_samples[k].sheen_roughness,
                batch.material_samples[k].roughness,
            )
            queries[k].uv = compute_dfg_uv(batch.shading_geometry[k].n_dot_v, roughness)
            queries[k].level = 0.0
    elif lookup <= _SHEEN:
        environment_from_world = scene.view.environment_from_world
        for k in range(count):
            sample, geometry = batch.material_samples[k], batch.shading_geometry[k]
            normal = ti.select(lookup == _COAT, geometry.coat_normal, batch.points[k].normal)
            roughness = ti.select(lookup == _COAT, sample.coat_roughness, sample.roughness)
            roughness = ti.select(is_sheen, 0.6 + 0.4 * sample.sheen_roughness, roughness)
            reflected = 2 * dot(normal, geometry.to_eye) * normal - geometry.to_eye
            # A rough lobe's dominant direction is nearer the normal (Lagarde and de Rousiers,
            # 2014).
            queries[k].uv = encode_octahedral(
                environment_from_world, mix(reflected, normal, roughness * roughness * roughness)
            )
            queries[k].level = roughness * (len(SPECULAR_IBL_SIZES) - 1)
    elif ti.static(batch.features.has_transparency and not batch.is_traced):
        clip_from_world = scene.view.clip_from_world
        blur = _MAX_BLUR * scene.view.transmission_half_height * fast_min(2 * material.ior - 2, 1.0)
        for k in range(count):
            point = batch.points[k]
            sample = batch.material_samples[k]
            geometry = batch.shading_geometry[k]
            refracted = pbr.refract(geometry.to_eye, point.normal, geometry.n_dot_v, material.ior)
            x, y, _, w = transform_to_clip(
                clip_from_world, point.position + refracted * (sample.thickness * point.scale)
            )
            queries[k].uv = ti.Vector([x, -y]) * (0.5 / fast_max(w, 1e-30)) + 0.5
            queries[k].level = log2(1 + blur * sample.roughness * sample.roughness)


@func
def evaluate_ibl(
    batch: Ref[ShadingBatch],
    lobe_terms: Ref[Lanes],
    count: I32,
    material: Ref[Row],
    scene: Ref[DeviceScene],
) -> None:
    """Set `lobe_terms`, and each point's emitted, indirect and transmitted light.

    On entry `indirect` is the radiance of a white Lambertian surface; on return, that of the
    material.
    """
    lane_count = ti.static(batch.schedule.shading_batch_size)
    queries, results = MipQuery.lanes(lane_count), _LookupResult.lanes(lane_count * len(_LOOKUPS))
    for lookup in range(len(_LOOKUPS) + scene.view.runtime_zero):
        first_lane = assume_below(lookup, 8) * lane_count
        for k in range(count):
            results[first_lane + k].radiance = 0.0
        if _is_lookup_needed(lookup, material, scene):
            _prepare_queries(queries, lookup, batch, count, material, scene)
            slot = ti.select(
                lookup <= _SHEEN,
                layout.SPECULAR_IBL,
                layout.TRANSMISSION_COLOR + lookup - _TRANSMISSION,
            )
            sample_mip_chain(
                queries,
                count,
                ti.select(lookup <= _SHEEN_DFG, layout.DFG_TABLE, slot),
                scene,
                batch.schedule,
            )
            for k in range(count):
                results[first_lane + k].radiance = queries[k].radiance
    ambient = scene.view.ambient
    for k in range(count):
        geometry = batch.shading_geometry[k]
        sheen_albedo = results[_SHEEN_DFG * lane_count + k].radiance[2]
        pbr.compute_lobe_terms(
            lobe_terms[k],
            batch.material_samples[k],
            material.ior,
            dot(geometry.coat_normal, geometry.to_eye),
            sheen_albedo,
        )
    for k in range(count):
        point = batch.points[k]
        sample = batch.material_samples[k]
        geometry = batch.shading_geometry[k]
        lobes = lobe_terms[k]
        specular, body_albedo = pbr.compute_directional_albedos(
            lobes, sample, results[_BASE_DFG * lane_count + k].radiance
        )
        sheen = sample.sheen * (
            results[_SHEEN_DFG * lane_count + k].radiance[2] * lobes.coat_transmittance
        )
        coat = 1 - lobes.coat_transmittance
        if ti.static(batch.is_traced):
            mirror_fraction = _compute_mirror_fraction(sample.roughness)
            coat_mirror_fraction = _compute_mirror_fraction(sample.coat_roughness)
            point.mirror_reflectance = specular * mirror_fraction + coat * coat_mirror_fraction
            specular, coat = specular * (1 - mirror_fraction), coat * (1 - coat_mirror_fraction)
        geometry.indirect = (
            body_albedo * (1 - sample.transmission) * geometry.indirect
            + specular * (ambient + results[_BASE * lane_count + k].radiance)
            + sheen * (ambient + results[_SHEEN * lane_count + k].radiance)
            + coat * (ambient + results[_COAT * lane_count + k].radiance)
        )
        point.radiance = sample.emission * lobes.coat_transmittance
        point.transmittance = body_albedo * sample.transmission
    if ti.static(batch.features.has_transparency and not batch.is_traced):
        if material.is_refracting:
            # Beer-Lambert absorption. The transmission buffer replaces the peel layers behind this
            # point.
            for k in range(count):
                point = batch.points[k]
                log2_tint = material.absorption * (
                    batch.material_samples[k].thickness * point.scale
                )
                tint = point.transmittance * ti.Vector(
                    [exp2(log2_tint[0]), exp2(log2_tint[1]), exp2(log2_tint[2])]
                )
                point.radiance = (
                    point.radiance + tint * results[_TRANSMISSION * lane_count + k].radiance
                )
                point.transmittance = 0.0
                point.background_transmittance = (
                    tint * results[_BACKGROUND * lane_count + k].radiance
                )
