"""Evaluates the surface at either engine's hits: position, normal, albedo and UV."""

from collections.abc import Mapping
from typing import NamedTuple

from ti_render.backend.device_array import DeviceArray
from ti_render.backend.fastmath import dot, find_lowest_bit, normalize, normalize_l1
from ti_render.backend.hints import assume_array_index, assume_below
from ti_render.backend.schedule import Schedule, round_up_to_simd
from ti_render.backend.taichi_internal.records import Lanes, Record, Row, allocate_local_array
from ti_render.backend.types import I32, UNUSED_ARRAY, Bool, OutputArray, Ref, Vec2, Vec3, func, ti
from ti_render.device_scene.features import Features
from ti_render.device_scene.geometry.primitives import load_sphere
from ti_render.device_scene.hit import MISS
from ti_render.device_scene.layout import SPHERES, DeviceScene, Point, TexCoord
from ti_render.shading import surface
from ti_render.shading.batch import ShadingBatch
from ti_render.shading.direct_light import apply_normal_maps, compute_direction_to
from ti_render.shading.sampler import evaluate_material

_NAMES = "position", "relative_position", "normal", "albedo", "uv"
_POSITION, _RELATIVE_POSITION, _NORMAL, _ALBEDO, _UV = (1 << bit for bit in range(len(_NAMES)))
_MAX_CACHED_TRIANGLES = 128
_CACHE_LINE_WORDS = 16

_CacheKey = Record(instance=I32, triangle=I32)


class SurfaceBatch(ShadingBatch):
    """A task's working storage. The engine writes each hit's device-space `positions`.

    The triangles of one row are cached for the next, so call `clear_triangle_cache` first.
    """

    def __init__(self, schedule: Schedule, features: Features) -> None:
        super().__init__(schedule, features)
        self.positions = Point.lanes(schedule.shading_batch_capacity)
        self.cache_size = min(schedule.triangle_cache_size, _MAX_CACHED_TRIANGLES)
        self.cache_keys = _CacheKey.lanes(self.cache_size)
        self.cached_triangles = surface.ShadingTriangle.lanes(self.cache_size)
        # A bit for each hit that is the last of a run on one instance, and on one triangle.
        self.instance_ends = allocate_local_array(schedule.lane_mask_type, 1)
        self.triangle_ends = allocate_local_array(schedule.lane_mask_type, 1)


@func
def clear_triangle_cache(batch: Ref[SurfaceBatch]) -> None:
    for k in range(batch.cache_size):
        batch.cache_keys[k].instance = MISS


class SurfaceAOVBuffers(NamedTuple):
    """The kernel arguments that receive surface AOVs. Unless `is_enabled`, no code is compiled."""

    is_enabled: Ref[bool]
    requested_mask: I32
    position: OutputArray  # relative to the device's origin under `_RELATIVE_POSITION`
    normal: OutputArray
    albedo: OutputArray
    uv: OutputArray


def get_surface_buffers(arrays: Mapping[str, DeviceArray]) -> SurfaceAOVBuffers:
    """Select the surface AOVs in `arrays`, which has `position` or `relative_position` at most."""
    mask = sum(1 << bit for bit, name in enumerate(_NAMES) if name in arrays)
    return SurfaceAOVBuffers(
        is_enabled=mask != 0,
        requested_mask=mask,
        position=arrays.get("position", arrays.get("relative_position", UNUSED_ARRAY)),
        normal=arrays.get("normal", UNUSED_ARRAY),
        albedo=arrays.get("albedo", UNUSED_ARRAY),
        uv=arrays.get("uv", UNUSED_ARRAY),
    )


@func
def needs_positions(outputs: Ref[SurfaceAOVBuffers], scene: Ref[DeviceScene]) -> Bool:
    """Whether `write_surface_aovs` reads `SurfaceBatch.positions`."""
    is_read_by_surfaces = ti.static(
        scene.features.has_non_mesh_primitives or bool(scene.features.shaders)
    )
    return (outputs.requested_mask & (_POSITION | _RELATIVE_POSITION) != 0) | is_read_by_surfaces


@func
def prefetch_normals(outputs: Ref[SurfaceAOVBuffers], first_pixel: I32, count: I32) -> None:
    """On a CPU, write to each cache line of pixels that are about to be written, all at once."""
    index = assume_array_index(first_pixel * Point.size)
    end = index + ti.select(outputs.requested_mask & _NORMAL, count * Point.size, 0)
    while index < end:
        outputs.normal[index] = 0
        index = assume_array_index(index + _CACHE_LINE_WORDS)


@func
def _mark_run_ends(batch: Ref[SurfaceBatch], hits: Ref[Lanes], count: I32) -> None:
    one = ti.cast(1, batch.schedule.lane_mask_type)
    instance_ends = triangle_ends = one << count - 1
    if ti.static(batch.schedule.is_cpu):
        for k in range(round_up_to_simd(count, batch.schedule)):
            instance_ends |= ti.select(hits[k].instance != hits[k + 1].instance, one << k, 0)
            triangle_ends |= ti.select(hits[k].triangle != hits[k + 1].triangle, one << k, 0)
    batch.instance_ends[0], batch.triangle_ends[0] = instance_ends, instance_ends | triangle_ends


@func
def _get_material_index(hit: Ref[Row], scene: Ref[DeviceScene]) -> I32:
    material_index = MISS
    if hit.instance != MISS:
        material_index = scene.instances[hit.instance].material
    return material_index


@func
def _load_sphere_point(
    triangle_data: Ref[Row], hit: Ref[Row], position: Vec3, scene: Ref[DeviceScene]
) -> None:
    """Set `triangle_data` to the constant attributes of a sphere at `position`."""
    instance = scene.instances[hit.instance]
    outward_normal = normalize_l1(position - load_sphere(scene, hit.instance, hit.triangle).xyz)
    to_eye, _ = compute_direction_to(scene.view.eye, position)
    is_inside = dot(outward_normal, to_eye) < -1e-3 * outward_normal.norm()
    triangle_data.normal = ti.select(is_inside, -outward_normal, outward_normal)
    triangle_data.uv = 0.0
    surface.load_colors(
        triangle_data,
        scene,
        scene.shapes[instance.shape],
        ti.Vector([hit.triangle, hit.triangle, hit.triangle]),
        scene.materials[instance.material],
    )


@func
def _interpolate_material_inputs(
    batch: Ref[SurfaceBatch], lane: I32, triangle_data: Ref[Row], weights: Vec2
) -> None:
    """Set the UVs and the tangent in `lane`. Footprints are points, which select mip level 0."""
    for uv_set in ti.static(range(1 + batch.features.has_extended_shading)):
        uv, uv_1, uv_2 = triangle_data.uv, triangle_data.uv_1, triangle_data.uv_2
        if ti.static(uv_set):
            uv, uv_1, uv_2 = surface.get_uvs(triangle_data, 1)
        footprint = batch.footprints[uv_set * batch.capacity + lane]
        footprint.uv = uv + weights[0] * uv_1 + weights[1] * uv_2
        footprint.dx = 0.0
        footprint.dy = 0.0
    if ti.static(batch.features.has_extended_shading):
        surface.interpolate_tangent(batch.points[lane], triangle_data, weights)


@func
def _fill_batch(
    batch: Ref[SurfaceBatch],
    hits: Ref[Lanes],
    first: I32,
    end: I32,
    needs_material_inputs: I32,
    scene: Ref[DeviceScene],
) -> None:
    """Interpolate `hits` [`first`, `end`) into `batch`, one run of equal triangles at a time."""
    start = first
    while start < end:
        hit, run_end = hits[start], start + 1
        instance, slot = scene.instances[hit.instance], hit.triangle & batch.cache_size - 1
        key, cached = batch.cache_keys[slot], batch.cached_triangles[slot]
        if ti.static(not scene.features.has_non_mesh_primitives) or (
            scene.shapes[instance.shape].kind != SPHERES
        ):
            run_end += find_lowest_bit(batch.triangle_ends[0] >> start)
            if (key.triangle != hit.triangle) | (key.instance != hit.instance):
                key.copy_from(hit)
                material, loaded = scene.materials[instance.material], surface.ShadingTriangle.one()
                surface.load_shading_triangle(
                    loaded, scene, hit.instance, hit.triangle, hit.is_front != 0, material
                )
                cached.copy_from(loaded)
        elif ti.static(scene.features.has_non_mesh_primitives):
            key.instance, point = MISS, surface.ShadingTriangle.one()
            _load_sphere_point(point, hit, batch.positions[start].xyz, scene)
            cached.copy_from(point)
        source, target = assume_below(start, 64), assume_below(start - first, 64)
        lane_count = round_up_to_simd(run_end - start, batch.schedule)
        if needs_material_inputs:
            triangle_data = cached.snapshot()
            for k in range(lane_count):
                surface.interpolate_surface(
                    batch, target + k, triangle_data, hits[source + k].barycentrics
                )
            for k in range(lane_count):
                _interpolate_material_inputs(
                    batch, target + k, triangle_data, hits[source + k].barycentrics
                )
                batch.points[target + k].position = batch.positions[source + k].xyz
        else:
            for k in range(lane_count):
                barycentrics = hits[source + k].barycentrics
                batch.points[target + k].normal = surface.interpolate_normal(cached, barycentrics)
        start = run_end


@func
def _evaluate_surfaces(
    batch: Ref[SurfaceBatch],
    hits: Ref[Lanes],
    first: I32,
    end: I32,
    material_index: I32,
    requested_mask: I32,
    scene: Ref[DeviceScene],
) -> None:
    """Set the unit normals, colours and UVs of `batch`, for `hits` that share a material."""
    material_row = scene.materials[material_index]
    lane_count = round_up_to_simd(end - first, batch.schedule)
    changes_normals = (material_row.has_tangents | material_row.shader) != 0
    needs_material = requested_mask & ti.select(changes_normals, _ALBEDO | _NORMAL, _ALBEDO)
    _fill_batch(batch, hits, first, end, needs_material | requested_mask & _UV, scene)
    if needs_material:
        material = material_row.snapshot()
        evaluate_material(batch, lane_count, material, material_row, material.map_count, scene)
        if ti.static(scene.features.has_extended_shading):
            if material.has_tangents:
                apply_normal_maps(batch, lane_count)
    for k in range(lane_count):
        batch.points[k].normal = normalize(batch.points[k].normal)


@func
def write_surface_aovs(
    outputs: Ref[SurfaceAOVBuffers],
    first_pixel: I32,
    hits: Ref[Lanes],
    count: I32,
    batch: Ref[SurfaceBatch],
    scene: Ref[DeviceScene],
) -> None:
    """Write the AOVs of `count` hits to the pixels from flat index `first_pixel`; 0 for a miss.

    `hits` has `batch.capacity` lanes of `Hit`.
    """
    mask, first = outputs.requested_mask, 0
    is_absolute = mask & _POSITION != 0
    origin = ti.select(is_absolute, scene.view.origin, 0.0)
    origin_error = ti.select(is_absolute, scene.view.origin_error, 0.0)
    for k in range(ti.select(mask & (_POSITION | _RELATIVE_POSITION), count, 0)):
        Point.table(outputs.position)[first_pixel + k].xyz = ti.select(
            hits[k].instance != MISS, batch.positions[k].xyz + origin_error + origin, 0.0
        )
    _mark_run_ends(batch, hits, count)
    while first < ti.select(mask & (_NORMAL | _ALBEDO | _UV), count, 0):
        material_index, end = _get_material_index(hits[first], scene), first
        while end < count:
            if _get_material_index(hits[end], scene) != material_index:
                break
            end += 1 + find_lowest_bit(batch.instance_ends[0] >> end)
        if material_index != MISS:
            _evaluate_surfaces(batch, hits, first, end, material_index, mask, scene)
        else:
            _clear_batch(batch)
        pixel = first_pixel + first
        for k in range(ti.select(mask & _NORMAL, end - first, 0)):
            Point.table(outputs.normal)[pixel + k].xyz = batch.points[k].normal
        for k in range(ti.select(mask & _ALBEDO, end - first, 0)):
            Point.table(outputs.albedo)[pixel + k].xyz = batch.material_samples[k].color
        for k in range(ti.select(mask & _UV, end - first, 0)):
            TexCoord.table(outputs.uv)[pixel + k].uv = batch.footprints[k].uv
        first = end


@func
def write_position_only(
    outputs: Ref[SurfaceAOVBuffers], pixel: I32, position: Vec3, view: Ref[Row]
) -> None:
    """Write the device-space `position` of a hit that has no normal, albedo or UV."""
    if outputs.requested_mask & _POSITION:
        Point.table(outputs.position)[pixel].xyz = position + view.origin_error + view.origin
    if outputs.requested_mask & _RELATIVE_POSITION:
        Point.table(outputs.position)[pixel].xyz = position
    if outputs.requested_mask & _NORMAL:
        Point.table(outputs.normal)[pixel].xyz = 0.0
    if outputs.requested_mask & _ALBEDO:
        Point.table(outputs.albedo)[pixel].xyz = 0.0
    if outputs.requested_mask & _UV:
        TexCoord.table(outputs.uv)[pixel].uv = 0.0


@func
def _clear_batch(batch: Ref[SurfaceBatch]) -> None:
    for k in range(batch.schedule.shading_batch_size):
        batch.points[k].normal = 0.0
        batch.material_samples[k].color = 0.0
        batch.footprints[k].uv = 0.0
