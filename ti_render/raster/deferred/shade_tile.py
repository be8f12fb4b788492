"""Deferred shading of one tile: from each sample's primitive key to each pixel's radiance."""

from ti_render.backend.fastmath import clamp, fast_max, fast_min, normalize
from ti_render.backend.hints import assume_below
from ti_render.backend.schedule import round_up_to_simd
from ti_render.backend.taichi_internal.records import Lanes, Record, Row
from ti_render.backend.types import F32, I32, Bool, Ref, Vec3, func, ti
from ti_render.device_scene.layout import SHADOW_CATCHER, DeviceScene
from ti_render.raster.deferred.depth_peeling import (
    PeelState,
    apply_alpha_cutoff,
    begin_peeling,
    blend_row,
    end_peeling,
    peel_next_layer,
    update_centre_sample,
)
from ti_render.raster.deferred.fragments import (
    FragmentInterpolator,
    draw_wireframe,
    fill_shading_batch,
)
from ti_render.raster.deferred.sample_groups import (
    END_OF_LIST,
    SAMPLE_ADDRESS_BOUND,
    SampleGroups,
    build_sample_groups,
    get_fragment_coverage,
)
from ti_render.raster.deferred.triangle_setup import load_setup_batch
from ti_render.raster.grid import BIN_SIZE
from ti_render.raster.method import DEBUG_VIEWS
from ti_render.raster.target import RasterTarget
from ti_render.raster.visibility.bin_raster import sort_bin
from ti_render.raster.visibility.zbuffer import TileZBuffer
from ti_render.shading.batch import ShadingBatch
from ti_render.shading.direct_light import compute_batch_radiance
from ti_render.shading.sampler import compute_mip_level, evaluate_material
from ti_render.shading.surface import is_gouraud

DEBUG_VIEW_NORMALS = DEBUG_VIEWS.index("normals")

PixelAccumulator = Record(radiance=Vec3, background_transmittance=Vec3)


@func
def _apply_debug_view(
    shading_batch: Ref[ShadingBatch], count: I32, material: Ref[Row], scene: Ref[DeviceScene]
) -> None:
    """Replace the radiance with the debug view that `Raster.show` selects."""
    is_normals, texture_size = scene.view.debug_view == DEBUG_VIEW_NORMALS, ti.Vector([0.0, 0.0])
    first_map = scene.maps[material.first_map]
    uv_set = 0
    if material.map_count:
        texture_size, uv_set = ti.cast(first_map.size, ti.f32), first_map.uv_set & 1
        texture_size *= ti.Vector([first_map.u_from_uv.xy.norm(), first_map.v_from_uv.xy.norm()])
    for k in range(count):
        footprint = shading_batch.footprints[uv_set * shading_batch.capacity + k]
        point = shading_batch.points[k]
        hue = clamp(
            compute_mip_level(footprint.dx * texture_size, footprint.dy * texture_size), 0.0, 5.0
        )
        ramp = ti.Vector([hue - 2, fast_min(hue, 4 - hue), fast_max(2 - hue, hue - 4)])
        color = ti.select(material.map_count, clamp(ramp, 0.0, 1.0), 0.5)
        color = ti.select(is_normals, normalize(point.normal) * 0.5 + 0.5, color)
        point.radiance = color * color  # approximately inverts the sRGB encoding
        if ti.static(shading_batch.features.has_transparency):
            point.transmittance, point.background_transmittance = 0.0, 0.0


@func
def _shade_batch(
    interpolator: Ref[FragmentInterpolator],
    material_index: I32,
    material: Ref[Row],
    scene: Ref[DeviceScene],
    grid: Ref[Row],
) -> None:
    """Evaluate the material and lighting. A visibility-only pass evaluates only opacity."""
    shading_batch = interpolator.shading_batch
    count = round_up_to_simd(interpolator.cursor.point_count, interpolator.schedule)
    shading_batch.point_count[0] = interpolator.cursor.point_count
    map_count = ti.select(grid.shaded_sample_count, material.map_count, material.alpha_map_count)
    evaluate_material(
        shading_batch, count, material, scene.materials[material_index], map_count, scene
    )
    if ti.static(interpolator.features.has_transparency):
        apply_alpha_cutoff(shading_batch, count, material)
    if grid.shaded_sample_count:
        compute_batch_radiance(shading_batch, count, material, scene)
        if ti.static(interpolator.features.has_extended_shading):
            if scene.view.debug_view and material.model != SHADOW_CATCHER:
                _apply_debug_view(shading_batch, count, material, scene)
            wireframe = scene.view.wireframe
            if wireframe[3] > 0 and material.model != SHADOW_CATCHER:
                draw_wireframe(interpolator, count, wireframe.xyz)


@func
def _accumulate_fragment(
    pixels: Ref[Lanes],
    point: Ref[Row],
    tile: Ref[TileZBuffer],
    sample: I32,
    k: I32,
    sample_weight: F32,
    has_mirrors: Ref[bool],
) -> None:
    """Add the fragment at address `sample + k`.

    If `sample_weight` is 0, `point` may be undefined.
    """
    _, sample_count = get_fragment_coverage(tile, sample + k)
    pixel = pixels[(sample & tile.area - 1) + k]
    pixel.radiance = pixel.radiance + ti.select(
        sample_weight > 0, point.radiance * (sample_count * sample_weight), 0.0
    )

    if ti.static(has_mirrors):  # see `pack_display_pixel`
        coverage = point.background_transmittance[1] * (sample_count * sample_weight)
        pixel.background_transmittance = pixel.background_transmittance + ti.Vector(
            [0.0, ti.select(sample_weight > 0, coverage, 0.0), 0.0]
        )


@func
def _accumulate_opaque(
    pixels: Ref[Lanes],
    interpolator: Ref[FragmentInterpolator],
    material: Ref[Row],
    tile: Ref[TileZBuffer],
    sample_weight: F32,
) -> None:
    points, fragments = interpolator.shading_batch.points, interpolator.fragments
    has_mirrors = ti.static(interpolator.features.has_fixed_function)
    if is_gouraud(material, interpolator.features):
        for k in range(round_up_to_simd(interpolator.cursor.point_count, interpolator.schedule)):
            points[k].radiance = points[k].radiance * fragments[k].corner_weight
    if (
        ti.static(tile.simd_width == 1)
        or interpolator.cursor.point_count <= 2 * interpolator.cursor.row_count
    ):
        lane = 0
        while lane < interpolator.cursor.point_count:
            _accumulate_fragment(
                pixels, points[lane], tile, fragments[lane].sample, 0, sample_weight, has_mirrors
            )
            lane = assume_below(lane + 1, 64)
    elif ti.static(tile.simd_width > 1):  # long rows are faster in SIMD
        first = 0
        while first < interpolator.cursor.point_count:
            sample = assume_below(fragments[first].sample, SAMPLE_ADDRESS_BOUND)
            length = fragments[first].row_length
            for k in range(tile.simd_width):
                weight = ti.select(k < length, sample_weight, 0.0)
                _accumulate_fragment(
                    pixels, points[first + k], tile, sample, k, weight, has_mirrors
                )
            first = assume_below(first + length, 64)


@func
def _accumulate_peel_layer(
    peel_state: Ref[PeelState],
    pixels: Ref[Lanes],
    centres: Ref[Lanes],
    interpolator: Ref[FragmentInterpolator],
    material: Ref[Row],
    tile: Ref[TileZBuffer],
    scene: Ref[DeviceScene],
    grid: Ref[Row],
) -> None:
    for k in range(grid.has_centres * interpolator.cursor.point_count):
        material_sample = interpolator.shading_batch.material_samples[k]
        sample = interpolator.fragments[k].sample
        update_centre_sample(
            peel_state, centres, tile, material_sample, sample, material, scene, grid
        )
    first = 0
    while first < ti.select(grid.shaded_sample_count, interpolator.cursor.point_count, 0):
        blend_row(peel_state, pixels, tile, interpolator, first, grid)
        first = assume_below(first + interpolator.fragments[first].row_length, 64)


@func
def shade_tile(
    pixels: Ref[Lanes],
    centres: Ref[Lanes],
    tile: Ref[TileZBuffer],
    transparent_bin: I32,
    has_transparency: Bool,
    scene: Ref[DeviceScene],
    target: Ref[RasterTarget],
) -> None:
    """Shade the tile's samples, and any transparent layers in front of them, into `pixels`.

    Destroys the samples. A layer that covers a pixel centre replaces that entry of `centres`.
    """
    schedule, features = ti.static(target.schedule, scene.features)
    grid = target.grid
    interpolator = FragmentInterpolator(schedule, features)
    groups = SampleGroups(schedule)
    peel_state = PeelState(tile)
    cursor, queue = interpolator.cursor, interpolator.setup_batch.queue
    sample_weight, has_more_layers = 1 / ti.max(grid.shaded_sample_count, 1), True
    if ti.static(features.has_transparency):
        if has_transparency:
            begin_peeling(peel_state, pixels, tile, grid)
            if ti.static(tile.side == BIN_SIZE):  # then no other tile reads this bin
                sort_bin(transparent_bin, tile, target)
    while has_more_layers:
        has_more_layers = False
        if ti.static(features.has_transparency):
            if has_transparency:
                has_more_layers = peel_next_layer(peel_state, tile, transparent_bin, target, scene)
        sample_count = ti.select(has_transparency, grid.samples_per_pixel, grid.shaded_sample_count)
        build_sample_groups(
            groups,
            pixels,
            tile,
            scene,
            sample_count,
            ti.select(has_transparency, 0.0, sample_weight),
        )
        for bucket in range(schedule.material_bucket_count):
            queue.group_index, queue.corner, queue.count = groups.bucket_heads[bucket], 0, 0
            cursor.slot, cursor.run, cursor.run_offset = 0, END_OF_LIST, 0
            while (cursor.slot < queue.count) | (queue.group_index != END_OF_LIST):
                if cursor.slot == queue.count:
                    queue.material = groups.groups[queue.group_index].material
                material_index = queue.material
                material = scene.materials[material_index].snapshot()
                if cursor.slot == queue.count:
                    load_setup_batch(interpolator.setup_batch, groups, material, scene, grid)
                    cursor.slot = 0
                fill_shading_batch(interpolator, groups, material, tile, scene, grid)
                _shade_batch(interpolator, material_index, material, scene, grid)
                if ti.static(not features.has_transparency) or not has_transparency:
                    _accumulate_opaque(pixels, interpolator, material, tile, sample_weight)
                elif ti.static(features.has_transparency):
                    _accumulate_peel_layer(
                        peel_state, pixels, centres, interpolator, material, tile, scene, grid
                    )
    if ti.static(features.has_transparency):
        if has_transparency:
            end_peeling(peel_state, pixels, tile, grid, sample_weight)
