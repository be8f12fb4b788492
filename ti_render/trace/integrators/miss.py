"""Shades rays that miss the scene, with the background or the environment."""

from ti_render.backend.fastmath import fast_min
from ti_render.backend.schedule import round_up_to_simd
from ti_render.backend.taichi_internal.records import allocate_local_array
from ti_render.backend.types import I32, Bool, Ref, WordArray, func, ti
from ti_render.device_scene import layout
from ti_render.device_scene.layout import DeviceScene
from ti_render.shading.mip_chains import MipQuery, encode_octahedral, sample_mip_chain
from ti_render.trace.bvh import nodes
from ti_render.trace.integrators.path_state import (
    DELTA_PDF,
    WHITTED_PATH,
    TaskPaths,
    clamp_radiance,
)
from ti_render.trace.integrators.surfaces import TracedBatch
from ti_render.trace.sampling import environment, lights


@func
def shade_misses(
    batch: Ref[TracedBatch],
    point_count: I32,
    paths: Ref[TaskPaths],
    is_background: Bool,
    distribution: Ref[WordArray],
    scene: Ref[DeviceScene],
) -> None:
    """Add the background or MIS-weighted environment radiance to each path."""
    queries = MipQuery.lanes(batch.schedule.shading_batch_size)
    count = round_up_to_simd(point_count, batch.schedule)
    params = paths.params
    view = scene.view
    has_image = ti.select(is_background, view.has_skybox, view.has_environment)
    if has_image:
        rotation = ti.select(is_background, view.skybox_from_world, view.environment_from_world)
        for k in range(count):
            queries[k].uv = encode_octahedral(rotation, batch.paths[k].direction)
            queries[k].level = 0.0
        mip_chain = ti.select(is_background, layout.SKYBOX, layout.ENVIRONMENT_MAP)
        sample_mip_chain(queries, count, mip_chain, scene, batch.schedule)
    pdfs = allocate_local_array(ti.f32, batch.schedule.shading_batch_size)
    is_sampled = (params.environment_probability > 0) & (not is_background)
    if ti.static(paths.kind != WHITTED_PATH):
        if is_sampled:
            environment.compute_environment_pdfs(
                pdfs, batch, queries, count, distribution, params, scene
            )
    uniform_radiance, limit = (
        ti.select(is_background, view.background.xyz, view.ambient),
        params.clamp,
    )
    for k in range(count):
        radiance = uniform_radiance + ti.select(has_image, queries[k].radiance, 0.0)
        queries[k].radiance = radiance * batch.paths[k].throughput
    for k in range(ti.select(params.has_auxiliary, point_count, 0)):
        if batch.paths[k].kind <= nodes.SPECULAR_RAY:
            paths.results[batch.paths[k].index].albedo = fast_min(queries[k].radiance, 1.0)
    is_plain_background = is_background & (has_image == 0)
    is_transparent = is_plain_background & (view.background[3] == 0)
    transmittances = allocate_local_array(ti.f32, batch.schedule.shading_batch_size)
    for k in range(count):
        path = batch.paths[k]
        x, y, z = path.throughput
        min_throughput = fast_min(fast_min(x, y), z)
        transmittances[k] = ti.select(is_plain_background, min_throughput, 0.0)
        # Alpha has no colour, so tinted glass is made exact over white.
        radiance = ti.select(is_transparent, path.throughput - min_throughput, queries[k].radiance)
        if ti.static(paths.kind != WHITTED_PATH):
            mis_weight = lights.compute_mis_weight(path.pdf, pdfs[k])
            radiance *= ti.select(is_sampled & (path.pdf < DELTA_PDF), mis_weight, 1.0)
            is_scattered = (path.depth > 1) & (path.kind > nodes.SPECULAR_RAY)
            radiance = clamp_radiance(radiance, is_scattered, limit)
        queries[k].radiance = radiance
    for k in range(point_count):
        result = paths.results[batch.paths[k].index]
        result.radiance = result.radiance + queries[k].radiance
        result.background_transmittance = result.background_transmittance + transmittances[k]
