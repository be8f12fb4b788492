"""The path tracing kernel: each task traces its paths from start to termination."""

from typing import Any

from ti_render.backend.fastmath import clamp, max_component
from ti_render.backend.hints import assume_below
from ti_render.backend.schedule import Schedule, round_up_to_simd
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import Row
from ti_render.backend.types import I32, Bool, Ref, WordArray, func, ti
from ti_render.device_scene.hit import MISS
from ti_render.device_scene.layout import DeviceScene, SceneBuffers
from ti_render.film import atomic_accumulator
from ti_render.film.accumulator import SumBuffers
from ti_render.shading.sampler import evaluate_material
from ti_render.trace.bvh import nodes
from ti_render.trace.bvh.intersect import INFINITE_DISTANCE
from ti_render.trace.bvh.traverse import RayPacket, trace_packet
from ti_render.trace.integrators import light, media, path_state, wavefront, whitted
from ti_render.trace.integrators import path as path_tracing
from ti_render.trace.integrators.miss import shade_misses
from ti_render.trace.integrators.path_state import (
    BACKGROUND_MISS,
    CAMERA_PATH,
    CATCHER_PASSED,
    CATCHER_SHADOW_PENDING,
    LIGHT_PATH,
    QUEUE_INDEX_BOUND,
    WHITTED_PATH,
    TaskPaths,
)
from ti_render.trace.integrators.surfaces import (
    TracedBatch,
    compute_surface_interactions,
    copy_columns,
)
from ti_render.trace.passes import path_tasks
from ti_render.trace.passes.path_tasks import IntegratorBuffers


@Kernel
def trace_paths(
    schedule: Ref[Schedule],
    kind: Ref[int],
    buffers: SceneBuffers,
    bvh: nodes.BVHBuffers,
    tables: IntegratorBuffers,
    sums: SumBuffers,
    task_count: I32,
) -> None:
    """Trace paths of one `kind`, and add them to `sums`. `path_tasks` describes the schedules."""
    ti.loop_config(
        block_dim=schedule.get_block_size(1, has_atomics=kind == LIGHT_PATH, limits_registers=True)
    )
    for thread in range(path_tasks.get_thread_count(schedule, kind, task_count)):
        scene = DeviceScene(buffers)
        paths = TaskPaths(schedule, kind, scene.features, tables.parameter_words, thread)
        packet = RayPacket(schedule, nodes.DeviceBVH(bvh), has_largest_array=True)
        has_task = path_tasks.acquire_first_task(paths, thread, task_count, tables)
        active_count, iteration_count = 0, 0
        while has_task:
            if active_count == 0:
                active_count = path_tasks.begin_task(paths, tables, sums, packet.bvh, scene)
            _trace_rays(paths, active_count, iteration_count == 0, packet, sums.splats, scene)
            first = wavefront.sort_by_material(paths, active_count, tables.shading_keys)
            active_count = _shade_paths(paths, first, active_count, tables, packet, scene)
            paths.swap_queues()
            iteration_count += 1
            if path_tasks.is_task_over(paths, active_count, iteration_count):
                path_tasks.end_task(paths, active_count, tables, sums)
                has_task = path_tasks.acquire_next_task(paths, task_count, tables)
    if ti.static(not schedule.is_cpu and kind != LIGHT_PATH):
        ti.loop_config(block_dim=schedule.get_block_size())
        for thread in range(schedule.get_thread_count(task_count)):
            path_tasks.accumulate_saved_paths(schedule, thread, tables, sums)


@func
def _load_shadow_rays(
    paths: Ref[TaskPaths], first: I32, count: I32, packet: Ref[RayPacket], scene: Ref[DeviceScene]
) -> Bool:
    """Fill `packet` from the queue's path `first` on. Returns whether any path has a shadow ray."""
    front, far_bits = assume_below(paths.front + first, QUEUE_INDEX_BOUND), 0
    for k in range(round_up_to_simd(count, paths.schedule)):
        far = paths.shadow_rays[first + k].shadow_far
        far_bits |= ti.select(k < count, ti.bit_cast(far, ti.i32), 0)
    if far_bits:
        for k in range(round_up_to_simd(count, paths.schedule)):
            shadow_ray, ray = paths.shadow_rays[first + k], packet.rays[k]
            ray.origin, ray.direction = shadow_ray.shadow_origin, shadow_ray.shadow_direction
            ray.near, ray.far, ray.kind = 0.0, shadow_ray.shadow_far, nodes.SHADOW_RAY
            ray.origin_primitive = paths.queue[front + k].origin_primitive
            if ti.static(paths.kind == LIGHT_PATH):
                ray.kind = nodes.CAMERA_RAY
            elif ti.static(scene.features.has_transparency):
                ray.kind = shadow_ray.shadow_kind
    return far_bits != 0


@func
def _resolve_shadow_rays(
    paths: Ref[TaskPaths],
    first: I32,
    count: I32,
    packet: Ref[RayPacket],
    splats: Ref[WordArray],
    scene: Ref[DeviceScene],
) -> None:
    """Add each light sample, scaled by its ray's transmittance, to its path, pixel or catcher."""
    for k in range(round_up_to_simd(count, paths.schedule)):
        shadow_ray, hit = paths.shadow_rays[first + k], packet.hits[k]
        if ti.static(scene.features.has_transparency):
            hit.transmittance = hit.transmittance * media.compute_transmittance(
                shadow_ray.shadow_absorption + hit.absorption
            )
        shadow_ray.shadow_radiance = ti.select(
            shadow_ray.shadow_far > 0, shadow_ray.shadow_radiance * hit.transmittance, 0.0
        )
    for k in range(count):
        result = paths.results[paths.queue[paths.front + first + k].index]
        radiance = paths.shadow_rays[first + k].shadow_radiance
        if ti.static(paths.kind == LIGHT_PATH):
            atomic_accumulator.splat_radiance(splats, result.pixel, radiance)
        else:
            result.radiance = result.radiance + radiance
        if ti.static(scene.features.has_transparency):
            if result.catcher_state == CATCHER_SHADOW_PENDING:
                occlusion = 1 - max_component(packet.hits[k].transmittance)
                result.irradiance_sums = result.irradiance_sums * ti.Vector([1.0, occlusion])
                result.catcher_state = CATCHER_PASSED


@func
def _load_extension_rays(
    paths: Ref[TaskPaths], first: I32, count: I32, packet: Ref[RayPacket], scene: Ref[DeviceScene]
) -> None:
    """Fill `packet` from the queue's path `first` on. A terminated path's ray is empty."""
    front = assume_below(paths.front + first, QUEUE_INDEX_BOUND)
    for k in range(round_up_to_simd(count, paths.schedule)):
        path, ray = paths.queue[front + k], packet.rays[k]
        ray.origin, ray.direction, ray.origin_primitive = (
            path.origin,
            path.direction,
            path.origin_primitive,
        )
        ray.near, ray.far, ray.kind = (
            path.near,
            ti.select(path.is_alive, path.far, -INFINITE_DISTANCE),
            path.kind,
        )
        if ti.static(scene.features.has_transparency):
            ray.origin_is_front = path.origin_is_front


@func
def _record_hits(paths: Ref[TaskPaths], first: I32, count: I32, packet: Ref[RayPacket]) -> None:
    """Store the hits of `packet`, and their `ShadingKey` rows, from the queue's path `first` on."""
    front = assume_below(paths.front + first, QUEUE_INDEX_BOUND)
    max_bounces = paths.params.max_bounces
    for k in range(round_up_to_simd(count, paths.schedule)):
        path, hit = paths.queue[front + k], packet.hits[k]
        copy_columns(paths.hits[first + k], hit, paths.hit_columns)
        key, miss_key = path_state.FIRST_INSTANCE_KEY + 2 * hit.instance, path_state.TERMINATED_KEY
        if ti.static(paths.kind != WHITTED_PATH):
            key += ti.select(path.depth < max_bounces, 0, 1)
        if ti.static(paths.kind != LIGHT_PATH):
            miss_key = ti.select(
                path.sees_background, path_state.BACKGROUND_KEY, path_state.ENVIRONMENT_KEY
            )
        key = ti.select(hit.instance == MISS, miss_key, key)
        paths.keys[first + k] = ti.select(path.is_alive, key, path_state.TERMINATED_KEY)


@func
def _trace_rays(
    paths: Ref[TaskPaths],
    active_count: I32,
    is_first_iteration: Bool,
    packet: Ref[RayPacket],
    splats: Ref[WordArray],
    scene: Ref[DeviceScene],
) -> None:
    """Trace the queue's shadow rays, then its extension rays."""
    size, has_shadow_rays = ti.static(paths.schedule.shading_batch_size, paths.kind != WHITTED_PATH)
    is_coherent = is_first_iteration & (paths.kind == CAMERA_PATH) | (paths.kind == WHITTED_PATH)
    for is_extension in range(ti.static(int(not has_shadow_rays)), 2 + paths.params.runtime_zero):
        for block in range((active_count + size - 1) // size if ti.static(size > 1) else 1):
            first = assume_below(block * size, QUEUE_INDEX_BOUND)
            count, has_rays = ti.min(active_count - first, size), True
            if is_extension:
                _load_extension_rays(paths, first, count, packet, scene)
            elif ti.static(has_shadow_rays):
                has_rays = _load_shadow_rays(paths, first, count, packet, scene)
            if has_rays:
                trace_packet(packet, count, scene, is_coherent)
                if is_extension:
                    _record_hits(paths, first, count, packet)
                elif ti.static(has_shadow_rays):
                    _resolve_shadow_rays(paths, first, count, packet, splats, scene)


def _create_batch(paths: TaskPaths, *arguments: Any) -> TracedBatch:
    return (whitted.WhittedBatch if paths.kind == WHITTED_PATH else TracedBatch)(paths, *arguments)


@func
def _evaluate_surfaces(
    batch: Ref[TracedBatch],
    point_count: I32,
    material: Ref[Row],
    material_row: Ref[Row],
    scene: Ref[DeviceScene],
) -> None:
    """Set the batch's points, material samples and interfaces. `material` is a snapshot."""
    count = round_up_to_simd(point_count, batch.schedule)
    compute_surface_interactions(batch, point_count, material, scene)
    evaluate_material(batch, count, material, material_row, material.map_count, scene)
    if ti.static(scene.features.has_transparency):
        for k in range(count):  # traversal has already applied the alpha cutoff
            alpha = clamp(batch.material_samples[k].alpha, 0.0, 1.0)
            batch.material_samples[k].alpha = ti.select(material.alpha_cutoff < 0, alpha, 1.0)
        media.arrive_at_interfaces(batch, point_count, material, scene)


@func
def _shade_paths(
    paths: Ref[TaskPaths],
    first: I32,
    end: I32,
    tables: Ref[IntegratorBuffers],
    packet: Ref[RayPacket],
    scene: Ref[DeviceScene],
) -> I32:
    """Shade the sorted paths from `first` to `end` in batches. Returns the next queue's length."""
    batch, cursor, queued_count = _create_batch(paths, scene, packet), first, 0
    while cursor < end:
        material_index = paths.keys[paths.order[cursor]]
        point_count = wavefront.dequeue_batch(batch, paths, cursor, end)
        if material_index >= 0:
            material = scene.materials[material_index].snapshot()
            if (
                ti.static(scene.features.has_transparency or scene.features.has_non_mesh_primitives)
                or material.may_emit
            ):
                wavefront.dequeue_rays(batch, paths, cursor, point_count)
            _evaluate_surfaces(batch, point_count, material, scene.materials[material_index], scene)
            if ti.static(paths.kind == WHITTED_PATH):
                whitted.shade_batch(batch, point_count, paths, material, tables.branches, scene)
            elif ti.static(paths.kind == LIGHT_PATH):
                light.shade_batch(batch, point_count, paths, material, scene)
            else:
                path_tracing.shade_batch(
                    batch, point_count, paths, material, tables.distribution, scene
                )
        elif ti.static(paths.kind != LIGHT_PATH):
            is_background = material_index == BACKGROUND_MISS
            shade_misses(batch, point_count, paths, is_background, tables.distribution, scene)
        if ti.static(paths.kind == WHITTED_PATH):
            whitted.pop_branches(batch, point_count, paths, tables.branches)
        if ti.static(paths.kind == WHITTED_PATH) or material_index >= 0:
            wavefront.enqueue_batch(batch, paths, point_count, queued_count)
        cursor += point_count
    return queued_count
