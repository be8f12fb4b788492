"""The pass that computes a rasterized frame's hit AOVs: depth, IDs, normals and so on."""

from typing import Any

from ti_render.backend.fastmath import transform_vector
from ti_render.backend.hints import assume_array_index
from ti_render.backend.runtime import Device
from ti_render.backend.schedule import Schedule, round_up_to_simd
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import CompileTime, Lanes, Row
from ti_render.backend.types import I32, InputArray, Ref, Vec2, func, ti
from ti_render.device_scene.frame_uniforms import SceneArrays
from ti_render.device_scene.hit import Hit
from ti_render.device_scene.layout import DeviceScene, SceneBuffers
from ti_render.film.aovs import DeviceHitAOVs, HitAOVArrays, HitAOVBuffers, write_hit_aovs
from ti_render.raster.deferred.hits import CachedTriangle, compute_row_hits
from ti_render.raster.grid import GridUniforms, SampleGrid
from ti_render.raster.target import NO_PRIMITIVE
from ti_render.raster.workspace import Workspace
from ti_render.shading.surface_aovs import (
    SurfaceAOVBuffers,
    SurfaceBatch,
    clear_triangle_cache,
    get_surface_buffers,
    needs_positions,
    prefetch_normals,
    write_surface_aovs,
)


@func
def _compute_row_positions(
    positions: Ref[Lanes],
    hits: Ref[Lanes],
    count: I32,
    centre: Vec2,
    grid: Ref[Row],
    lens: Ref[Row],
) -> None:
    """Unproject `count` adjacent `hits`. `centre` is the first one's pixel centre."""
    for k in range(count):
        x, y = (centre + ti.Vector([k, 0])) * 2 / grid.size
        ndc = ti.Vector([x, -y, 1.0])
        positions[k].xyz = (
            transform_vector(lens.origin_from_ndc, ndc)
            + transform_vector(lens.ray_from_ndc, ndc) * hits[k].depth
        )


def _create_surface_batch(
    schedule: Schedule, scene: DeviceScene, surface_buffers: SurfaceAOVBuffers
) -> Any:
    return SurfaceBatch(schedule, scene.features) if surface_buffers.is_enabled else CompileTime()


@Kernel
def _resolve_hits(
    schedule: Ref[Schedule],
    buffers: SceneBuffers,
    band_words: InputArray,
    primitive_keys: InputArray,
    hit_buffers: HitAOVBuffers,
    surface_buffers: SurfaceAOVBuffers,
    task_count: I32,
    is_precleared: I32,
) -> None:
    """Each task handles `shading_batch_size` columns of `tile_size` rows; see `Schedule`."""
    ti.loop_config(block_dim=schedule.get_block_size(2, limits_registers=True))
    for thread in range(schedule.get_thread_count(task_count)):
        for step in range(schedule.count_steps(thread, task_count)):
            task = thread + step * schedule.grid_size
            grid = GridUniforms.table(band_words)[0].snapshot()
            width, height = grid.size[0], grid.bottom - grid.top
            column_count = (width + schedule.shading_batch_size - 1) // schedule.shading_batch_size
            row_count = (height + schedule.tile_size - 1) // schedule.tile_size
            view_index, left = (
                task // column_count // row_count,
                task % column_count * schedule.shading_batch_size,
            )
            top = task // column_count % row_count * schedule.tile_size
            count = ti.min(width - left, schedule.shading_batch_size)
            scene, outputs = DeviceScene(buffers, view_index), DeviceHitAOVs(hit_buffers)
            hits = Hit.lanes(schedule.shading_batch_capacity)
            cache = CachedTriangle.lanes(schedule.triangle_cache_size)
            for k in range(schedule.triangle_cache_size):
                cache[k].primitive_key = NO_PRIMITIVE
            batch = _create_surface_batch(schedule, scene, surface_buffers)
            if ti.static(surface_buffers.is_enabled):
                clear_triangle_cache(batch)
            for row in range(top, ti.min(top + schedule.tile_size, height)):
                first = assume_array_index((view_index * height + row) * width + left)
                needs_write = 1 - is_precleared
                for k in range(count):
                    needs_write |= primitive_keys[first + k]
                if needs_write:
                    if ti.static(surface_buffers.is_enabled and schedule.is_cpu):
                        prefetch_normals(surface_buffers, first, count)
                    centre = ti.Vector([left, grid.top + row]) + 0.5 - grid.size * 0.5
                    compute_row_hits(
                        hits, cache, count, primitive_keys, first, centre, scene, grid, schedule
                    )
                    write_hit_aovs(outputs, first, hits, count, scene)
                    if ti.static(surface_buffers.is_enabled):
                        if needs_positions(surface_buffers, scene):
                            lane_count, lens = (
                                round_up_to_simd(count, schedule),
                                scene.lens.snapshot(),
                            )
                            _compute_row_positions(
                                batch.positions, hits, lane_count, centre, grid, lens
                            )
                        write_surface_aovs(surface_buffers, first, hits, count, batch, scene)


def resolve_hits(
    device: Device,
    scene: SceneArrays,
    band: SampleGrid,
    primitive_keys: Any,
    hits: HitAOVArrays,
    is_precleared: bool = False,
) -> None:
    """Fill `hits`, which has the rows of `band`, from the primitive key at each pixel centre.

    If `is_precleared`, `hits` already holds misses, and empty rows of a block are skipped.
    """
    column_count = -(-band.size[0] // device.schedule.shading_batch_size)
    row_count = -(-(band.bottom - band.top) // device.schedule.tile_size) * band.view_count
    buffers = scene.geometry_buffers
    if hits.material_features is not None:
        buffers = scene.buffers._replace(features=hits.material_features)
    _resolve_hits(
        device,
        buffers,
        device.get_or_create(Workspace).get_grid_words(band),
        primitive_keys,
        hits.get_buffers(),
        get_surface_buffers(hits.arrays),
        task_count=column_count * row_count,
        is_precleared=is_precleared,
    )
