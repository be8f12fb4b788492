"""Attribute interpolation: from a tile's sample groups to surface points in a `ShadingBatch`.

Fragments of one material are packed into a batch, triangle after triangle, so that the SIMD shading
loops stay full however small the triangles are.
"""

from ti_render.backend.fastmath import clamp, fast_max, fast_min, mix, normalize
from ti_render.backend.hints import assume_below
from ti_render.backend.schedule import Schedule, round_up_to_simd
from ti_render.backend.taichi_internal.records import CompileTime, Record, Row, allocate_local_array
from ti_render.backend.types import F32, I32, Bool, Ref, Vec2, Vec3, func, ti
from ti_render.device_scene.features import Features
from ti_render.device_scene.geometry.primitives import intersect_pixel_sphere
from ti_render.device_scene.layout import SPHERES, TRIANGLES, DeviceScene
from ti_render.raster.deferred.barycentrics import evaluate_barycentric_planes
from ti_render.raster.deferred.sample_groups import (
    END_OF_LIST,
    RUN_LENGTH_BITS,
    SampleGroups,
    get_fragment_coverage,
)
from ti_render.raster.deferred.triangle_setup import TriangleSetupBatch
from ti_render.raster.visibility.zbuffer import TileZBuffer
from ti_render.shading import surface
from ti_render.shading.batch import ShadingBatch
from ti_render.shading.fixed_function import store_triangle

_MAX_EXTRAPOLATION = 0.5  # in barycentrics
_SHADOW_SPREAD = 0.2  # in pixels along each axis: within the hull of every MSAA pattern

_Fragment = Record(
    sample=I32,
    row_length=I32,  # on the first fragment of a row: its length, at most one SIMD vector
    centre=Vec2,  # of its pixel, in pixels from the image centre
    sample_offset=Vec2,
    is_partial=I32,  # it does not cover all the samples of its pixel
    barycentrics=Vec2,
    inverse_denominator=F32,  # of the barycentrics
    corner_weight=F32,  # under Gouraud shading; otherwise 1
    is_last_corner=I32,
    wire_coverage=F32,  # the fraction that the wireframe covers
)
_Cursor = Record(
    slot=I32,
    run=I32,  # within the slot's sample group
    run_offset=I32,  # fragments of the run already consumed
    point_count=I32,  # fragments in the shading batch
    row_count=I32,  # rows of adjacent fragments in the shading batch
)


class FragmentInterpolator(CompileTime):
    """In a kernel: the triangles being interpolated, and the shading batch that they fill.

    Attributes:
        slot_starts: The first lane of each slot in the shading batch, then the end of the last.
    """

    def __init__(self, schedule: Schedule, features: Features) -> None:
        self.schedule, self.features = schedule, features
        self.cursor, self.setup_batch = _Cursor.one(), TriangleSetupBatch(schedule)
        self.slot_starts = allocate_local_array(ti.i32, schedule.shading_batch_size + 1)
        self.shading_batch = ShadingBatch(schedule, features)
        self.fragments = _Fragment.lanes(schedule.shading_batch_capacity)


@func
def _list_fragments(interpolator: Ref[FragmentInterpolator], groups: Ref[SampleGroups]) -> I32:
    """List fragments until the shading batch is full or no slot remains. Return the slot count."""
    cursor = interpolator.cursor
    setup_batch = interpolator.setup_batch
    point_count = 0
    slot_count = 0
    first_slot, interpolator.slot_starts[0], cursor.row_count = cursor.slot, 0, 0
    while (cursor.slot < setup_batch.queue.count) & (
        point_count < interpolator.schedule.shading_batch_size
    ):
        run_index = ti.select(
            cursor.run == END_OF_LIST, setup_batch.slots[cursor.slot].first_run, cursor.run
        )
        run = groups.runs[run_index]
        remaining = (run.start_and_length & ((1 << RUN_LENGTH_BITS) - 1)) - cursor.run_offset
        row_length = ti.min(
            remaining,
            interpolator.schedule.shading_batch_size - point_count,
            interpolator.schedule.simd_width,
        )
        first = (run.start_and_length >> RUN_LENGTH_BITS) + cursor.run_offset
        for k in range(interpolator.schedule.simd_width):
            interpolator.fragments[assume_below(point_count, 64) + k].sample = first + k
        interpolator.fragments[assume_below(point_count, 64)].row_length = row_length
        point_count, slot_count = point_count + row_length, cursor.slot - first_slot + 1
        interpolator.slot_starts[slot_count], cursor.row_count = point_count, cursor.row_count + 1
        cursor.run_offset = ti.select(row_length == remaining, 0, cursor.run_offset + row_length)
        cursor.run = ti.select(row_length == remaining, run.next, run_index)
        cursor.slot = cursor.slot + (cursor.run == END_OF_LIST)
    cursor.point_count = point_count
    return slot_count


@func
def _set_fragment_position(fragment: Ref[Row], tile: Ref[TileZBuffer], grid: Ref[Row]) -> None:
    sample = ti.u32(fragment.sample)
    x, y, sample_index = sample % tile.side, sample // tile.side % tile.side, sample // tile.area
    fragment.centre = (tile.corner + 0.5 - grid.size * 0.5) + ti.Vector([ti.i32(x), ti.i32(y)])
    fragment.sample_offset = (grid.packed_sixteenths >> 4 * ti.i32(sample_index & 7) & 15) * (
        1 / 16
    ) - 0.5


@func
def _compute_barycentrics(
    interpolator: Ref[FragmentInterpolator], first: I32, count: I32, planes: Ref[Row]
) -> None:
    """Compute the barycentrics at which to shade each fragment."""
    for k in range(count):
        fragment = interpolator.fragments[first + k]
        centre, sample_offset = fragment.centre, fragment.sample_offset
        # Shade at the pixel centre, even just outside the triangle, so that textures are continuous
        # across edges. Far outside a tiny triangle, use its covered sample instead.
        homogeneous = evaluate_barycentric_planes(planes, centre)
        min_weight = fast_min(
            fast_min(homogeneous[0], homogeneous[1]),
            homogeneous[2] - homogeneous[0] - homogeneous[1],
        )
        shift = planes.step_x * sample_offset[0] + planes.step_y * sample_offset[1]
        homogeneous += ti.select(min_weight > -_MAX_EXTRAPOLATION * homogeneous[2], 0.0, shift)
        scale = 1 / fast_max(homogeneous[2], 1e-30)
        fragment.barycentrics = clamp(homogeneous.xy * scale, -1.0, 2.0)
        fragment.inverse_denominator = scale


@func
def _compute_uv_footprints(
    interpolator: Ref[FragmentInterpolator], first: I32, count: I32, slot: I32, uv_set: I32
) -> None:
    """Interpolate UVs, and their screen-space derivatives by the quotient rule."""
    triangle = interpolator.setup_batch.triangles[slot]
    planes = interpolator.setup_batch.barycentric_planes[slot]
    uv, uv_1, uv_2 = triangle.uv, triangle.uv_1, triangle.uv_2
    if ti.static(interpolator.features.has_extended_shading):
        uv, uv_1, uv_2 = surface.get_uvs(triangle, uv_set)
    step_x, step_y = planes.step_x, planes.step_y
    uv_step_x, uv_step_y = step_x[0] * uv_1 + step_x[1] * uv_2, step_y[0] * uv_1 + step_y[1] * uv_2
    for k in range(count):
        footprint = interpolator.shading_batch.footprints[
            (uv_set & 1) * interpolator.shading_batch.capacity + first + k
        ]
        fragment = interpolator.fragments[first + k]
        uv_offset = fragment.barycentrics[0] * uv_1 + fragment.barycentrics[1] * uv_2
        footprint.uv = uv + uv_offset
        footprint.dx = (uv_step_x - uv_offset * step_x[2]) * fragment.inverse_denominator
        footprint.dy = (uv_step_y - uv_offset * step_y[2]) * fragment.inverse_denominator


@func
def _compute_wire_coverage(
    interpolator: Ref[FragmentInterpolator], first: I32, count: I32, slot: I32, half_width: F32
) -> None:
    """A barycentric divided by its gradient is the distance to an edge, in pixels."""
    step_x = interpolator.setup_batch.barycentric_planes[slot].step_x
    step_y = interpolator.setup_batch.barycentric_planes[slot].step_y
    is_triangle = interpolator.setup_batch.slots[slot].kind == TRIANGLES
    for k in range(count):
        fragment = interpolator.fragments[first + k]
        b = fragment.barycentrics
        dx = (step_x.xy - b * step_x[2]) * fragment.inverse_denominator
        dy = (step_y.xy - b * step_y[2]) * fragment.inverse_denominator
        gradient_x = ti.Vector([dx[0], dx[1], dx[0] + dx[1]])
        gradient_y = ti.Vector([dy[0], dy[1], dy[0] + dy[1]])
        gradients = ti.sqrt(gradient_x * gradient_x + gradient_y * gradient_y)
        x, y, z = ti.Vector([b[0], b[1], 1 - b[0] - b[1]]) / (gradients + 1e-30)
        distance = ti.abs(fast_min(fast_min(x, y), z))
        wire_coverage = clamp(half_width + 0.5 - distance, 0.0, fast_min(2 * half_width, 1.0))
        fragment.wire_coverage = ti.select(is_triangle, wire_coverage, 0.0)


@func
def _interpolate_triangle(
    interpolator: Ref[FragmentInterpolator],
    first: I32,
    count: I32,
    slot: I32,
    material: Ref[Row],
    scene: Ref[DeviceScene],
    grid: Ref[Row],
) -> None:
    shading_batch = interpolator.shading_batch
    fragments = interpolator.fragments
    triangle = interpolator.setup_batch.triangles[slot]
    for k in range(count):
        surface.interpolate_surface(
            shading_batch, first + k, triangle, fragments[first + k].barycentrics
        )
    if material.has_uvs:
        if ti.static(interpolator.features.has_extended_shading):
            for uv_set in range(1 + material.has_second_uvs):
                _compute_uv_footprints(interpolator, first, count, slot, uv_set)
            if material.has_tangents:
                for k in range(count):
                    lane = first + k
                    surface.interpolate_tangent(
                        shading_batch.points[lane], triangle, fragments[lane].barycentrics
                    )
        else:
            _compute_uv_footprints(interpolator, first, count, slot, 0)
    if ti.static(interpolator.features.has_extended_shading):
        if scene.view.wireframe[3] > 0:
            half_width = 0.25 * scene.view.wireframe[3] * grid.size[0] / scene.view.half_size[0]
            _compute_wire_coverage(interpolator, first, count, slot, half_width)


@func
def _interpolate_sphere(
    interpolator: Ref[FragmentInterpolator],
    first: I32,
    count: I32,
    slot: I32,
    scene: Ref[DeviceScene],
    grid: Ref[Row],
) -> None:
    lens, sphere = scene.lens.snapshot(), interpolator.setup_batch.slots[slot].sphere
    triangle = interpolator.setup_batch.triangles[slot]
    for k in range(count):
        point = interpolator.shading_batch.points[first + k]
        material_sample = interpolator.shading_batch.material_samples[first + k]
        centre = interpolator.fragments[first + k].centre
        ndc = centre * (ti.Vector([2.0, -2.0]) / grid.size)
        _is_hit, _depth, outward_normal, is_inside = intersect_pixel_sphere(
            sphere, ndc, lens, triangle.side < 0
        )
        outward_normal = normalize(outward_normal)
        normal = ti.select(is_inside, -outward_normal, outward_normal)
        point.position = sphere.xyz + outward_normal * sphere[3]
        point.normal = normal
        point.face_normal = normal
        point.smooth_height = 0.0
        point.scale = triangle.scale
        material_sample.color = triangle.color
        material_sample.alpha = triangle.alpha
        interpolator.fragments[first + k].wire_coverage = 0.0


@func
def _compute_gouraud_weights(
    interpolator: Ref[FragmentInterpolator], first: I32, count: I32, slot: I32
) -> None:
    corner, is_sphere = interpolator.setup_batch.slots[slot].corner, False
    if ti.static(interpolator.features.has_non_mesh_primitives):
        is_sphere = interpolator.setup_batch.slots[slot].kind == SPHERES
    for k in range(count):
        fragment = interpolator.fragments[first + k]
        second, third = ti.select(is_sphere, 0.0, fragment.barycentrics)
        weight = ti.select(corner == 1, second, third)
        fragment.corner_weight = ti.select(corner, weight, 1 - second - third)
        fragment.is_last_corner = corner == 2


@func
def _compute_shadow_offsets(
    interpolator: Ref[FragmentInterpolator],
    first: I32,
    count: I32,
    slot: I32,
    has_partial: Bool,
) -> None:
    """Sample a partly covered pixel's shadows at a covered sample (centroid sampling).

    The pixel's centre may be on the other side of a wall, in the light.
    """
    points, setup_batch = interpolator.shading_batch.points, interpolator.setup_batch
    triangle, planes = setup_batch.triangles[slot], setup_batch.barycentric_planes[slot]
    if ti.static(interpolator.features.has_non_mesh_primitives):
        has_partial &= setup_batch.slots[slot].kind != SPHERES
    if has_partial:
        for k in range(count):
            fragment = interpolator.fragments[first + k]
            position = fragment.centre + fragment.sample_offset
            homogeneous = evaluate_barycentric_planes(planes, position)
            barycentrics = clamp(homogeneous.xy / fast_max(homogeneous[2], 1e-30), -1.0, 2.0)
            u, v = ti.select(fragment.is_partial, barycentrics - fragment.barycentrics, 0.0)
            points[first + k].shadow_offset = triangle.position_1 * u + triangle.position_2 * v
    else:
        for k in range(count):
            points[first + k].shadow_offset = 0.0


@func
def _prepare_shadow_rays(
    interpolator: Ref[FragmentInterpolator], first: I32, count: I32, slot: I32, grid: Ref[Row]
) -> None:
    """Offset the origins, and under MSAA spread those of a fully covered pixel diagonally."""
    batch, triangle = interpolator.shading_batch, interpolator.setup_batch.triangles[slot]
    planes = interpolator.setup_batch.barycentric_planes[slot]
    interpolator.features.shadow_tracer.offset_origins(batch.points, first, count, triangle)
    is_spread = (grid.shaded_sample_count > 1) & (not interpolator.features.has_fixed_function)
    step = (planes.step_x + planes.step_y) * ti.select(is_spread, _SHADOW_SPREAD, 0.0)
    for k in range(count):
        fragment = interpolator.fragments[first + k]
        u, v = (step.xy - fragment.barycentrics * step[2]) * fragment.inverse_denominator
        spread = triangle.position_1 * u + triangle.position_2 * v
        batch.shadow_spreads[first + k].xyz = ti.select(fragment.is_partial, 0.0, spread)


@func
def _mark_partial_fragments(
    interpolator: Ref[FragmentInterpolator], tile: Ref[TileZBuffer], grid: Ref[Row]
) -> Bool:
    """Set each fragment's `is_partial`, and return whether any is."""
    has_partial, lane = 0, 0
    while lane < interpolator.cursor.point_count:
        fragment = interpolator.fragments[lane]
        _, sample_count = get_fragment_coverage(tile, fragment.sample)
        fragment.is_partial = sample_count < grid.shaded_sample_count
        has_partial |= fragment.is_partial
        lane = assume_below(lane + 1, 64)
    return has_partial != 0


@func
def _get_slot_lanes(interpolator: Ref[FragmentInterpolator], slot_offset: I32) -> tuple[I32, I32]:
    """Return a slot's first lane in the shading batch, and its lane count in whole SIMD vectors."""
    first = assume_below(interpolator.slot_starts[slot_offset], 64)
    return first, round_up_to_simd(
        interpolator.slot_starts[slot_offset + 1] - first, interpolator.schedule
    )


@func
def fill_shading_batch(
    interpolator: Ref[FragmentInterpolator],
    groups: Ref[SampleGroups],
    material: Ref[Row],
    tile: Ref[TileZBuffer],
    scene: Ref[DeviceScene],
    grid: Ref[Row],
) -> None:
    """Interpolate the next batch of fragments. Each step runs over all slots, so they pipeline."""
    first_slot, is_gouraud = interpolator.cursor.slot, surface.is_gouraud(material, scene.features)
    slot_count = _list_fragments(interpolator, groups)
    count = round_up_to_simd(interpolator.cursor.point_count, interpolator.schedule)
    for k in range(count):
        _set_fragment_position(interpolator.fragments[k], tile, grid)
    for slot_offset in range(slot_count):
        first, lane_count = _get_slot_lanes(interpolator, slot_offset)
        _compute_barycentrics(
            interpolator,
            first,
            lane_count,
            interpolator.setup_batch.barycentric_planes[first_slot + slot_offset],
        )
    for slot_offset in range(slot_count):
        first, lane_count = _get_slot_lanes(interpolator, slot_offset)
        slot = first_slot + slot_offset
        if (
            ti.static(not interpolator.features.has_non_mesh_primitives)
            or interpolator.setup_batch.slots[slot].kind != SPHERES
        ):
            _interpolate_triangle(interpolator, first, lane_count, slot, material, scene, grid)
        elif ti.static(interpolator.features.has_non_mesh_primitives):
            _interpolate_sphere(interpolator, first, lane_count, slot, scene, grid)
        if ti.static(interpolator.features.has_fixed_function):
            triangle = interpolator.setup_batch.triangles[slot]
            store_triangle(interpolator.shading_batch, slot_offset, triangle, first, lane_count)
        if is_gouraud:
            _compute_gouraud_weights(interpolator, first, lane_count, slot)
    if ti.static(interpolator.features.has_shadows):
        if scene.view.mip_chains > scene.view.shadow_maps:  # the shadow map table is not empty
            has_partial = _mark_partial_fragments(interpolator, tile, grid) & (not is_gouraud)
            for slot_offset in range(slot_count):
                first, lane_count = _get_slot_lanes(interpolator, slot_offset)
                slot = first_slot + slot_offset
                _compute_shadow_offsets(interpolator, first, lane_count, slot, has_partial)
                if ti.static(interpolator.features.traces_shadows):
                    _prepare_shadow_rays(interpolator, first, lane_count, slot, grid)
        for k in range(count):  # interleaved gradient noise (Jimenez, 2014)
            centre = interpolator.fragments[k].centre
            ramp = centre[0] * 0.06711056 + centre[1] * 0.00583715
            noise = 52.9829189 * (ramp - ti.floor(ramp))
            interpolator.shading_batch.points[k].noise = noise - ti.floor(noise)
    if ti.static(interpolator.features.has_transparency):
        if not is_gouraud:
            for k in range(count):
                interpolator.fragments[k].corner_weight = 1.0
                interpolator.fragments[k].is_last_corner = True


@func
def draw_wireframe(interpolator: Ref[FragmentInterpolator], count: I32, color: Ref[Vec3]) -> None:
    """Blend the wireframe over a shaded batch."""
    for k in range(count):
        point = interpolator.shading_batch.points[k]
        wire_coverage = interpolator.fragments[k].wire_coverage
        point.radiance = mix(point.radiance, color, wire_coverage)
        if ti.static(interpolator.features.has_transparency):
            point.transmittance = point.transmittance * (1 - wire_coverage)
            point.background_transmittance = point.background_transmittance * (1 - wire_coverage)
