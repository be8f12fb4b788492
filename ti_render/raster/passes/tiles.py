"""The second raster pass: each tile is rasterized, shaded and tone-mapped while it is in cache."""

from typing import NamedTuple

from ti_render.backend.fastmath import transform_vector
from ti_render.backend.hints import assume_array_index, assume_below
from ti_render.backend.schedule import Schedule, round_up_to_simd
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import Lanes, Row
from ti_render.backend.types import (
    I32,
    Bool,
    IVec2,
    OutputArray,
    Ref,
    WordArray,
    func,
    ti,
)
from ti_render.device_scene.layout import SHADOW_VIEW, SKYBOX, DeviceScene, SceneBuffers
from ti_render.film.resolve import (
    DisplayPixel,
    FilmSettings,
    HDRPixel,
    composite_over_background,
    tonemap_and_encode,
)
from ti_render.raster.deferred.shade_tile import PixelAccumulator, shade_tile
from ti_render.raster.grid import BIN_SIZE, SAMPLE_INDEX_BOUND, GridUniforms
from ti_render.raster.target import RasterBuffers, RasterTarget
from ti_render.raster.visibility import bin_raster, binning
from ti_render.raster.visibility.coverage import decode_depth_key
from ti_render.raster.visibility.zbuffer import (
    DepthSample,
    TileZBuffer,
    load_and_clear_pixel,
    load_and_clear_tile,
)
from ti_render.shading.fixed_function import pack_display_pixel
from ti_render.shading.mip_chains import MipQuery, encode_octahedral, sample_mip_chain


class TileOutputs(NamedTuple):
    """Where `finish_tiles` writes a band.

    Attributes:
        pixels: Receives RGBA8 if `writes_rgba8`, or else `HDRPixel` rows.
        centre_words: From index `first_centre` on, receives each pixel centre's primitive key or,
            in a shadow map, its reversed depth.
        is_precleared: Whether both already hold the background, so that empty tiles are skipped.
    """

    pixels: OutputArray
    writes_rgba8: I32
    centre_words: WordArray
    first_centre: I32
    is_precleared: I32


@Kernel
def finish_tiles(
    schedule: Ref[Schedule],
    buffers: SceneBuffers,
    raster: RasterBuffers,
    outputs: TileOutputs,
    film: FilmSettings,
    tile_count: I32,
) -> None:
    """Resolve visibility and shade each tile."""
    ti.loop_config(block_dim=schedule.get_block_size(2, limits_registers=True))
    for thread in range(schedule.get_thread_count(tile_count)):
        for step in range(schedule.count_steps(thread, tile_count)):
            task = thread + step * schedule.grid_size
            tiles_per_view = GridUniforms.table(raster.grid)[0].bin_count * ti.static(
                (BIN_SIZE // schedule.tile_size) ** 2
            )
            view_index = task // tiles_per_view
            scene = DeviceScene(buffers, view_index)
            target = RasterTarget(schedule, raster, view_index)
            _finish_tile(task - view_index * tiles_per_view, outputs, film, scene, target)


@func
def _finish_tile(
    tile_index: I32,
    outputs: Ref[TileOutputs],
    film: Ref[FilmSettings],
    scene: Ref[DeviceScene],
    target: Ref[RasterTarget],
) -> None:
    grid = target.grid
    bin_index, corner = _locate_tile(tile_index, grid, target.schedule)
    bin, tile = target.bins[bin_index], TileZBuffer(target, corner)
    centres = DepthSample.lanes(tile.area)
    pixels = PixelAccumulator.lanes(tile.area + tile.simd_width - 1)
    has_transparency = False
    transparent_bin = binning.get_transparent_bin_index(bin_index, corner, target)
    if ti.static(scene.features.has_transparency):
        has_transparency = target.bins[transparent_bin].entry_count != 0
    is_occupied = has_transparency
    if ti.static(target.schedule.is_cpu):
        is_occupied |= (bin.entry_count != 0) | (bin.dirty_row_mask != 0)
    else:
        is_occupied |= load_and_clear_pixel(tile, target)

    if is_occupied or not outputs.is_precleared:
        if ti.static(target.schedule.is_cpu):
            if is_occupied | (grid.has_centres != 0):
                load_and_clear_tile(tile, target, bin_index)
                bin_raster.draw_bin(bin_index, target, tile, scene)
        centre_index = assume_below(grid.samples_per_pixel - 1, SAMPLE_INDEX_BOUND)
        for k in range(grid.has_centres * tile.area):
            centres[k].copy_from(tile.samples[centre_index * tile.area + k])
        if ti.static(scene.features.is_shaded):
            # In an empty tile with a uniform background, one row is computed and repeated.
            row_count = ti.select(is_occupied | (scene.view.has_skybox != 0), tile.side, 1)
            for k in range(ti.select(grid.shaded_sample_count, row_count * tile.side, 0)):
                pixels[k].radiance, pixels[k].background_transmittance = 0.0, 1.0
            if has_transparency | (is_occupied & (grid.shaded_sample_count != 0)):
                shade_tile(pixels, centres, tile, transparent_bin, has_transparency, scene, target)
            if grid.shaded_sample_count:
                _write_pixels(outputs, film, pixels, row_count, tile, scene, target)
        if grid.has_centres:
            _write_centres(outputs, centres, scene.view.view_kind == SHADOW_VIEW, tile, target)


@func
def _locate_tile(task: I32, grid: Ref[Row], schedule: Ref[Schedule]) -> tuple[I32, IVec2]:
    """Return the bin that contains a task's tile, and the tile's top-left pixel."""
    tiles_per_side = ti.static(BIN_SIZE // schedule.tile_size)
    bin_index = task // (tiles_per_side * tiles_per_side)
    tile_index = task % (tiles_per_side * tiles_per_side)
    offset = (
        ti.Vector([tile_index % tiles_per_side, tile_index // tiles_per_side]) * schedule.tile_size
    )
    return bin_index, binning.get_bin_origin(bin_index, grid) + offset


@func
def _compute_clipped_size(tile: Ref[TileZBuffer], grid: Ref[Row]) -> IVec2:
    """Return the width and height of the part of `tile` that is inside the band."""
    return ti.math.clamp(ti.Vector([grid.size[0], grid.bottom]) - tile.corner, 0, tile.side)


@func
def _get_row_start(tile: Ref[TileZBuffer], target: Ref[RasterTarget], row_index: I32) -> I32:
    """Return the index, among the band's pixels, of the first pixel in a row of `tile`."""
    grid = target.grid
    row = target.view_index * (grid.bottom - grid.top) + tile.corner[1] - grid.top + row_index
    return row * grid.size[0] + tile.corner[0]


@func
def _write_centres(
    outputs: Ref[TileOutputs],
    centres: Ref[Lanes],
    is_shadow: Bool,
    tile: Ref[TileZBuffer],
    target: Ref[RasterTarget],
) -> None:
    width, height = _compute_clipped_size(tile, target.grid)
    if is_shadow:
        for k in range(tile.area):
            depth_key = ti.u32(centres[k].depth_cell) << ti.u32(target.grid.depth_cell_bits)
            centres[k].primitive_key = ti.bit_cast(decode_depth_key(depth_key), ti.i32)
    for row_index in range(height):
        tile_offset = row_index * tile.side & (tile.area - 1)
        first = _get_row_start(tile, target, row_index)
        first = assume_array_index(outputs.first_centre + first)
        for k in range(assume_below(width, 64)):
            outputs.centre_words[first + k] = centres[tile_offset + k].primitive_key


@func
def _sample_skybox(
    queries: Ref[Lanes],
    count: I32,
    row_index: I32,
    tile: Ref[TileZBuffer],
    scene: Ref[DeviceScene],
    target: Ref[RasterTarget],
) -> None:
    size = target.grid.size
    skybox_from_world = scene.view.skybox_from_world
    ray_from_ndc = scene.view.ray_from_ndc
    for k in range(count):
        x, y = (tile.corner + ti.Vector([k, row_index]) + 0.5) * 2 / size - 1
        queries[k].uv = encode_octahedral(
            skybox_from_world, transform_vector(ray_from_ndc, ti.Vector([x, -y, 1.0]))
        )
        queries[k].level = 0.0
    sample_mip_chain(queries, count, SKYBOX, scene, target.schedule)


@func
def _write_pixels(
    outputs: Ref[TileOutputs],
    film: Ref[FilmSettings],
    pixels: Ref[Lanes],
    row_count: I32,
    tile: Ref[TileZBuffer],
    scene: Ref[DeviceScene],
    target: Ref[RasterTarget],
) -> None:
    """Composite the tile's pixels over the background, and write them out."""
    writes_rgba8 = outputs.writes_rgba8
    hdr_pixels = HDRPixel.lanes(tile.side)
    display_pixels = DisplayPixel.lanes(tile.side)
    skybox_queries = MipQuery.lanes(tile.side)
    background, has_skybox = scene.view.background, scene.view.has_skybox
    width, height = _compute_clipped_size(tile, target.grid)
    count = round_up_to_simd(ti.max(width, 1), target.schedule)
    # Prefetch all the output cache lines at once, not row by row.
    if ti.static(target.schedule.is_cpu):
        for row_index in range(ti.select(writes_rgba8 and width, height, 0)):
            first = assume_array_index(_get_row_start(tile, target, row_index))
            outputs.pixels[first], outputs.pixels[first + assume_below(width - 1, 64)] = 0, 0
    for row_index in range(ti.select(width, height, 0)):
        if ti.static(scene.features.has_fixed_function):
            row_offset = ti.min(row_index, row_count - 1) * tile.side & (tile.area - 1)
            for k in range(count):
                pixel = pixels[row_offset + k]
                display_pixels[k].rgba8 = pack_display_pixel(
                    pixel.radiance, pixel.background_transmittance
                )
        elif row_index < row_count:
            if ti.static(scene.features.has_extended_shading):
                if has_skybox:
                    _sample_skybox(skybox_queries, count, row_index, tile, scene, target)
            tile_offset = row_index * tile.side & (tile.area - 1)
            for k in range(count):
                pixel_background = background
                if ti.static(scene.features.has_extended_shading):
                    pixel_background.xyz = ti.select(
                        has_skybox, skybox_queries[k].radiance, background.xyz
                    )
                composite_over_background(
                    hdr_pixels[k],
                    pixels[tile_offset + k].radiance,
                    pixels[tile_offset + k].background_transmittance,
                    pixel_background,
                    has_skybox,
                )
            if writes_rgba8:
                tonemap_and_encode(display_pixels, hdr_pixels, count, film, background)
        first = assume_array_index(_get_row_start(tile, target, row_index))
        if writes_rgba8:
            for k in range(assume_below(width, 64)):
                outputs.pixels[first + k] = display_pixels[k].rgba8
        else:
            for k in range(assume_below(width, 64)):
                HDRPixel.table(outputs.pixels)[first + k].copy_from(hdr_pixels[k])
