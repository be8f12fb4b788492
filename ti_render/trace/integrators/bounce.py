"""Scatters a batch of camera or light paths: BSDF sampling, transparency and Russian roulette."""

from ti_render.backend.fastmath import dot, fast_max, fast_min, max_component, mix
from ti_render.backend.hints import assume_below
from ti_render.backend.schedule import round_up_to_simd
from ti_render.backend.taichi_internal.records import CompileTime, Record, Row
from ti_render.backend.types import F32, I32, Bool, Ref, Vec2, Vec3, func, ti
from ti_render.device_scene import layout
from ti_render.device_scene.layout import DeviceScene
from ti_render.shading import bsdf, bsdf_sampling, pbr
from ti_render.shading.direct_light import apply_normal_maps
from ti_render.shading.warps import sample_concentric_disk
from ti_render.trace.bvh import nodes
from ti_render.trace.bvh.intersect import INFINITE_DISTANCE
from ti_render.trace.integrators.path_state import (
    DELTA_PDF,
    FIRST_BOUNCE_DIMENSION,
    TaskPaths,
)
from ti_render.trace.integrators.surfaces import (
    TracedBatch,
    compute_near_past_hit,
    offset_ray_origin,
)
from ti_render.trace.sampling import lights
from ti_render.trace.sampling.sobol import sample_sobol_2d

# 2D samples per bounce; the last decides lobe, alpha and Russian roulette.
LIGHT_PAIR, _DIRECTION_PAIR, _DECISION_PAIR = _BOUNCE_PAIRS = range(3)
_ROULETTE_THRESHOLD = 0.3  # paths with at least this throughput always survive
_LONG_PATH_DEPTH = 32  # bounces
_LONG_PATH_MAX_SURVIVAL = 0.95  # so that every path terminates
_ROUGH_CONE_SPREAD = 0.1  # added to the ray cone's angle at roughness 1
SHADOW_RAY_FAR = 1 - 1e-5  # as a fraction of the distance to the light sample

_RandomPair = Record(u=Vec2)
_BounceWeights = Record(light_contribution=Vec3, bsdf_weight=Vec3, passes_through=I32)


class BounceState(CompileTime):
    """Kernel-side working storage for one bounce of a batch."""

    def __init__(self, batch: TracedBatch) -> None:
        self.batch, self.size = batch, batch.schedule.shading_batch_size
        self.bsdf = bsdf.BSDFBatch(batch)
        self.random_pairs = _RandomPair.lanes(len(_BOUNCE_PAIRS) * self.size)
        self.light_samples = lights.LightSample.lanes(self.size)
        self.weights = _BounceWeights.lanes(self.size)
        self.lobe_selections = bsdf_sampling.LobeSelection.lanes(self.size)
        # Towards the light samples, then the sampled directions.
        self.bsdf_samples = bsdf.BSDFSample.lanes(2 * self.size)


@func
def begin_bounce(bounce: Ref[BounceState], count: I32, params: Ref[Row]) -> None:
    """Generate each path's random numbers for this bounce, and advance its sampler."""
    for pair in range(len(_BOUNCE_PAIRS) + params.runtime_zero):
        for k in range(count):
            path = bounce.batch.paths[k]
            u = sample_sobol_2d(path.sample_index, path.seed, path.dimension)
            bounce.random_pairs[assume_below(pair, 4) * bounce.size + k].u = u
            path.dimension = path.dimension + 1


@func
def get_light_normal(batch: Ref[TracedBatch], k: I32, material: Ref[Row]) -> Vec3:
    return ti.select(material.transmission > 0, 0.0, batch.points[k].normal)


@func
def sample_bsdf_directions(
    bounce: Ref[BounceState], count: I32, material: Ref[Row], scene: Ref[DeviceScene]
) -> None:
    """Select a lobe and sample the next direction at each point."""
    if ti.static(bounce.batch.features.has_extended_shading):
        if material.has_tangents:
            apply_normal_maps(bounce.batch, count)
    bsdf.prepare_bsdfs(bounce.bsdf, count, material, bounce.batch.interfaces, scene)
    for k in range(count):
        pair = bounce.random_pairs[_DIRECTION_PAIR * bounce.size + k]
        pair.u = sample_concentric_disk(pair.u)
    if (material.model != layout.PBR) & (max_component(material.specular) == 0):
        for k in range(count):
            bsdf_sampling.sample_lambert(
                bounce.batch.points[k].normal,
                bounce.random_pairs[_DIRECTION_PAIR * bounce.size + k].u,
                bounce.bsdf_samples[bounce.size + k],
                bounce.lobe_selections[k],
            )
    else:
        for k in range(count):
            lobe_sample = bounce.random_pairs[_DECISION_PAIR * bounce.size + k].u[0]
            if ti.static(bounce.batch.features.has_transparency):
                lobe_sample /= fast_max(bounce.batch.material_samples[k].alpha, 1e-9)
            disk_sample = bounce.random_pairs[_DIRECTION_PAIR * bounce.size + k].u
            bsdf_sample = bounce.bsdf_samples[bounce.size + k]
            bsdf_sampling.sample_bsdf(
                bounce.bsdf, k, lobe_sample, disk_sample, bsdf_sample, bounce.lobe_selections[k]
            )


@func
def compute_bsdf_weights(bounce: Ref[BounceState], count: I32) -> None:
    """Compute each BSDF sample's throughput weight.

    A direction on the wrong side of the geometric surface is mirrored back, which conserves energy.
    """
    for k in range(count):
        face_normal, selection = bounce.batch.points[k].face_normal, bounce.lobe_selections[k]
        bsdf_sample = bounce.bsdf_samples[bounce.size + k]
        bounce.weights[k].bsdf_weight = bsdf_sampling.compute_sample_weight(
            bounce.bsdf, k, bsdf_sample, selection
        )
        cosine = dot(face_normal, bsdf_sample.direction)
        is_mirrored = (cosine < 0) != (selection.lobe == bsdf.TRANSMISSION)
        bsdf_sample.direction = bsdf_sample.direction - face_normal * ti.select(
            is_mirrored, 2 * cosine, 0.0
        )
        bsdf_sample.pdf = ti.select(
            is_mirrored | (selection.is_delta != 0), DELTA_PDF, bsdf_sample.pdf
        )


@func
def get_alpha(batch: Ref[TracedBatch], k: I32) -> F32:
    if ti.static(batch.features.has_transparency):
        return batch.material_samples[k].alpha
    return 1.0


@func
def is_first_hit(path: Ref[Row]) -> Bool:
    return path.dimension == FIRST_BOUNCE_DIMENSION + len(_BOUNCE_PAIRS)


@func
def _record_denoiser_aovs(
    bounce: Ref[BounceState], k: I32, result: Ref[Row], material: Ref[Row]
) -> None:
    """Record the albedo and normal of the first non-specular surface."""
    path = bounce.batch.paths[k]
    is_delta = (material.model != layout.UNLIT) & (bounce.lobe_selections[k].is_delta != 0)
    if (path.kind <= nodes.SPECULAR_RAY) & (not is_delta) & (bounce.weights[k].passes_through == 0):
        emission = fast_min(bounce.batch.get_material_sample(k, material).emission, 1.0)
        color = mix(bounce.batch.material_samples[k].color, 1.0, max_component(emission))
        result.albedo = fast_min(path.throughput * color, 1.0)
        result.normal = bounce.batch.points[k].normal


@func
def _decide_pass_through(bounce: Ref[BounceState], k: I32, material: Ref[Row]) -> None:
    """Set `passes_through`, for a path that misses the covered fraction or crosses thin glass."""
    weights = bounce.weights[k]
    weights.passes_through = False
    if ti.static(bounce.batch.features.has_transparency):
        sample = bounce.batch.material_samples[k]
        is_uncovered = bounce.random_pairs[_DECISION_PAIR * bounce.size + k].u[0] >= sample.alpha
        is_uncovered |= material.model == layout.SHADOW_CATCHER
        is_straight = (material.model == layout.PBR) & pbr.is_straight_transmission(
            sample, material
        )
        is_straight &= bounce.lobe_selections[k].lobe == bsdf.TRANSMISSION
        weights.passes_through = is_uncovered | is_straight
        weights.bsdf_weight = ti.select(is_uncovered, 1.0, weights.bsdf_weight)


@func
def _play_roulette(bounce: Ref[BounceState], k: I32, may_scatter: Bool) -> None:
    """Apply the BSDF's weight and Russian roulette to path `k`."""
    path, weights = bounce.batch.paths[k], bounce.weights[k]
    throughput = path.throughput * weights.bsdf_weight
    # Specular chains survive more often, or dim reflections would be noisy.
    is_specular = (bounce.lobe_selections[k].is_delta != 0) & (path.kind <= nodes.SPECULAR_RAY)
    survival_probability = fast_min(
        max_component(throughput) * (ti.select(is_specular, 16.0, 1.0) / _ROULETTE_THRESHOLD),
        ti.select(path.depth < _LONG_PATH_DEPTH, 1.0, _LONG_PATH_MAX_SURVIVAL),
    )
    u = bounce.random_pairs[_DECISION_PAIR * bounce.size + k].u[1]
    path.is_alive = (weights.passes_through != 0) | may_scatter & (u < survival_probability)
    path.throughput = throughput * ti.select(weights.passes_through, 1.0, 1 / survival_probability)


@func
def _set_next_ray(bounce: Ref[BounceState], k: I32, material: Ref[Row]) -> None:
    """Continue path `k` in the sampled direction, or straight on if it passes through."""
    batch, selection = bounce.batch, bounce.lobe_selections[k]
    path, bsdf_sample = batch.paths[k], bounce.bsdf_samples[bounce.size + k]
    is_transmitted, passes, near = selection.lobe == bsdf.TRANSMISSION, False, 0.0
    if ti.static(batch.features.has_transparency):
        passes = bounce.weights[k].passes_through != 0
        near = ti.select(passes, compute_near_past_hit(batch, k), 0.0)
        path.origin_is_front = batch.hits[k].is_front
        media = batch.interfaces[k].transmitted_media
        path.media = ti.select(is_transmitted & (not passes), media, path.media)
    roughness = ti.select(selection.lobe, bounce.bsdf.mixtures[k].roughness[bsdf.SPECULAR], 1.0)
    width = path.cone[0] + path.cone[1] * batch.hits[k].distance
    cone = ti.Vector([width, path.cone[1] + _ROUGH_CONE_SPREAD * roughness * roughness])
    kind = ti.max(path.kind, ti.select(selection.is_delta, nodes.SPECULAR_RAY, nodes.SCATTERED_RAY))
    path.origin = ti.select(passes, path.origin, offset_ray_origin(batch, k, not is_transmitted))
    path.direction = ti.select(passes, path.direction, bsdf_sample.direction)
    path.near, path.far = near, ti.select(passes, path.far, INFINITE_DISTANCE)
    path.origin_primitive = batch.interactions[k].origin_primitive
    path.cone, path.kind = ti.select(passes, path.cone, cone), ti.select(passes, path.kind, kind)
    path.pdf = ti.select(passes, path.pdf, bsdf_sample.pdf)
    path.light_normal = ti.select(passes, path.light_normal, get_light_normal(batch, k, material))
    path.depth = path.depth + ti.select(passes, 0, 1)
    path.sees_background = ti.select(passes | is_transmitted, path.sees_background, 0)


@func
def continue_paths(
    bounce: Ref[BounceState], point_count: I32, paths: Ref[TaskPaths], material: Ref[Row]
) -> None:
    """Scatter, terminate or pass each path through the surface.

    Passing straight through does not count as a bounce, because shadow rays do so too.
    """
    count = round_up_to_simd(point_count, paths.schedule)
    max_bounces = ti.select(material.model == layout.UNLIT, 0, paths.params.max_bounces)
    for k in range(count):
        _decide_pass_through(bounce, k, material)
    for k in range(ti.select(paths.params.has_auxiliary, point_count, 0)):
        _record_denoiser_aovs(bounce, k, paths.results[bounce.batch.paths[k].index], material)
    for k in range(count):
        _play_roulette(bounce, k, bounce.batch.paths[k].depth < max_bounces)
    for k in range(count):
        _set_next_ray(bounce, k, material)
