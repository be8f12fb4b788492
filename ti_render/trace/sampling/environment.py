"""Samples the environment as a light, by cells of an octahedral map, and evaluates the PDF."""

from ti_render.backend.fastmath import (
    transform_vector,
)
from ti_render.backend.hints import assume_below
from ti_render.backend.schedule import Schedule, round_up_to_simd
from ti_render.backend.taichi_internal.records import Lanes, LocalArray, Record, Row
from ti_render.backend.types import F32, I32, Ref, Vec2, Vec3, WordArray, func, ti
from ti_render.device_scene.layout import (
    ENVIRONMENT_MAP,
    DeviceScene,
)
from ti_render.shading.mip_chains import MipQuery, decode_octahedral, sample_mip_chain
from ti_render.trace.integrators.surfaces import TracedBatch
from ti_render.trace.sampling.cdf import bisect_cdf, get_probability, remap_sample
from ti_render.trace.sampling.light_distribution import ENVIRONMENT_SOURCE

_CellAddress = Record(row=I32, cell=I32)  # word indices in the marginal and conditional CDFs
_CDFSearch = Record(start=I32, index=I32, probability=F32, u=Vec2)


@func
def _compute_cell_pdf(direction: Vec3, size: I32) -> F32:
    """Return the solid-angle PDF of `direction` (environment space), uniform in its octahedral
    cell.
    """
    x, y, z = ti.abs(direction)
    return size * size / (4 * (x + y + z) * (x + y + z) * (x + y + z))


@func
def compute_environment_pdfs(
    pdfs: Ref[LocalArray],
    batch: Ref[TracedBatch],
    queries: Ref[Lanes],
    count: I32,
    distribution: Ref[WordArray],
    params: Ref[Row],
    scene: Ref[DeviceScene],
) -> None:
    """Write the environment sampling PDF of each ray of `batch` to `pdfs`.

    `queries` must have been through `sample_mip_chain`, which clamps `uv` in all `count` lanes.
    """
    size = params.environment_size
    marginal_start = params.environment_start
    probability = params.environment_probability
    rotation, cells = (
        scene.view.environment_from_world,
        _CellAddress.lanes(batch.schedule.shading_batch_size),
    )
    for k in range(count):
        column, row = ti.min(ti.cast(queries[k].uv * size, ti.i32), size - 1)
        cells[k].row = marginal_start + row
        cells[k].cell = marginal_start + (row + 1) * (size + 1) + column
        pdfs[k] = probability * _compute_cell_pdf(
            transform_vector(rotation, batch.paths[k].direction), size
        )
    for k in range(count):
        pdfs[k] = (
            pdfs[k]
            * get_probability(distribution, cells[k].row)
            * get_probability(distribution, cells[k].cell)
        )


@func
def sample_environment(
    light_samples: Ref[Lanes],
    point_count: I32,
    distribution: Ref[WordArray],
    params: Ref[Row],
    schedule: Ref[Schedule],
    scene: Ref[DeviceScene],
) -> None:
    """Complete the `light_samples` that selected the environment.

    All lanes search together, so that their memory latencies overlap: first the marginal CDF, then
    a conditional one. Each search consumes `u[1]`, and shifts its result into `u[0]`.
    """
    searches, queries = (
        _CDFSearch.lanes(schedule.shading_batch_size),
        MipQuery.lanes(schedule.shading_batch_size),
    )
    size, marginal_start = params.environment_size, params.environment_start
    count = round_up_to_simd(point_count, schedule)
    for k in range(count):
        search = searches[k]
        search.start = marginal_start
        search.index = 0
        search.probability = 1.0
        search.u = light_samples[k].u
    sign_shift = 31 + params.runtime_zero
    for _ in range(2 + params.runtime_zero):
        remaining = size
        while remaining > 1:
            k = 0
            while k < point_count:
                search = searches[k]
                cdf_word = distribution[search.start + search.index + (remaining >> 1)]
                search.index = bisect_cdf(
                    search.index, remaining >> 1, cdf_word, search.u[1], sign_shift
                )
                k = assume_below(k + 1, 64)
            remaining -= remaining >> 1
        for k in range(point_count):
            search = searches[k]
            probability, remapped_u = remap_sample(
                search.index, distribution, search.start, search.u[1]
            )
            search.probability = search.probability * probability
            search.u = [search.index + remapped_u, search.u[0]]
            search.start, search.index = marginal_start + (search.index + 1) * (size + 1), 0
    rotation, ambient = scene.view.environment_from_world, scene.view.ambient
    for k in range(count):
        light_sample, uv = light_samples[k], searches[k].u / size
        is_environment, direction = light_sample.source == ENVIRONMENT_SOURCE, decode_octahedral(uv)
        pdf = searches[k].probability * _compute_cell_pdf(direction, size)
        direction = transform_vector(rotation.transpose(), direction)
        light_sample.pdf = light_sample.pdf * ti.select(is_environment, pdf, 1.0)
        light_sample.direction = ti.select(is_environment, direction, light_sample.direction)
        light_sample.target = ti.select(is_environment, direction, light_sample.target)
        queries[k].uv, queries[k].level = uv, 0.0
    sample_mip_chain(queries, count, ENVIRONMENT_MAP, scene, schedule)
    for k in range(count):
        light_sample, radiance = light_samples[k], ambient + queries[k].radiance
        light_sample.radiance = ti.select(
            light_sample.source == ENVIRONMENT_SOURCE, radiance, light_sample.radiance
        )
