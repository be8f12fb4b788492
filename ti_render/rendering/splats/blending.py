"""Blends each tile's splats from front to back, in front of the meshes and behind them."""

from typing import NamedTuple

from ti_render.backend.fastmath import clamp, exp2, fast_max, fast_min, pop_lowest_bit
from ti_render.backend.hints import assume_below
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import (
    CompileTime,
    Record,
    Row,
    allocate_local_array,
)
from ti_render.backend.types import (
    F32,
    I32,
    Bool,
    InputArray,
    IVec2,
    OutputArray,
    Ref,
    Vec2,
    Vec3,
    func,
    ti,
)
from ti_render.device_scene.hit import MISS
from ti_render.device_scene.layout import Point, Scalar
from ti_render.film.resolve import decode_srgb, encode_srgb, unpack_premultiplied
from ti_render.raster.grid import BIN_BITS
from ti_render.rendering.splats.binning import BinLists
from ti_render.rendering.splats.projection import (
    MIN_LOG2_ALPHA,
    PixelBounds,
    ProjectedSplat,
    unpack_pixel,
)

_MAX_ALPHA, _MIN_TRANSMITTANCE = 0.99, 1e-4
_INFINITE_DEPTH = 3e38
_MIN_CLIPPED_ROWS, _ROW_MARGIN = 5, 0.01
_FRONT, _BACK = range(2)

_Layer = Record(color=Vec3, transmittance=F32)  # `color` is premultiplied
_Pixel = Record(**_Layer.types, min_depth=F32, max_depth=F32, median_index=I32)
_Entry = Record(**ProjectedSplat.types, **PixelBounds.types, index=I32)


class BlendSettings(NamedTuple):
    """`background_*` is the plain background, in the space in which the splats blend."""

    width: I32
    height: I32
    is_linear: I32
    is_sorted_by_depth: I32
    background_red: F32
    background_green: F32
    background_blue: F32
    background_alpha: F32


class BlendImages(NamedTuple):
    """The images that the meshes were drawn into. An absent one has a single word.

    Attributes:
        depths: In the measure of `ProjectedSplat.depth`; 0 where there is no mesh.
        median_indices: Receives the splat at which a pixel becomes half opaque, or `MISS`.
    """

    has_color: I32
    has_radiance: I32
    depths: InputArray
    color: OutputArray
    radiance: OutputArray
    median_indices: OutputArray


class _Tile(CompileTime):
    """A task's pixels. A column is one SIMD vector wide, and `live_rows` has a bit set for each."""

    def __init__(self, schedule: Schedule) -> None:
        self.side, self.simd_width = schedule.tile_size, schedule.simd_width
        self.area, self.column_count = self.side**2, self.side // self.simd_width
        self.pixels, self.front = _Pixel.lanes(self.area), _Layer.lanes(self.area)
        self.all_rows = -1 if self.side == 32 else (1 << self.side) - 1
        self.batch_size = schedule.shading_batch_size
        self.entries = _Entry.local_table(self.batch_size)
        self.live_rows = allocate_local_array(ti.i32, self.column_count, is_indexed=True)


@func
def _find_mesh_depth(pixel: IVec2, images: Ref[BlendImages], settings: Ref[BlendSettings]) -> F32:
    """A mesh may cover part of a pixel but not its centre. A neighbour then has its depth."""
    index = pixel[1] * settings.width + pixel[0]
    depth, alpha_byte = Scalar.table(images.depths)[index].value, 0
    if depth == 0:
        depth = _INFINITE_DEPTH
        if images.has_color:
            alpha_byte = images.color[index] >> 24 & 255
    if (alpha_byte != 0) & (alpha_byte != 255):
        for y in range(ti.max(pixel[1] - 1, 0), ti.min(pixel[1] + 2, settings.height)):
            for x in range(ti.max(pixel[0] - 1, 0), ti.min(pixel[0] + 2, settings.width)):
                neighbour = Scalar.table(images.depths)[y * settings.width + x].value
                depth = ti.select(neighbour == 0, depth, fast_min(depth, neighbour))
    return depth


@func
def _update_live_rows(tile: Ref[_Tile], min_depth: F32) -> Bool:
    """Keep the rows that splats beyond `min_depth` can change. Return whether any is left."""
    any_rows = 0
    for column in range(tile.column_count):
        rows = tile.live_rows[column]
        remaining = rows
        while remaining:
            row, is_live = pop_lowest_bit(remaining), 0
            first = assume_below(row * tile.side + column * tile.simd_width, tile.area)
            for k in range(tile.simd_width):
                pixel = tile.pixels[first + k]
                is_open = (pixel.transmittance >= _MIN_TRANSMITTANCE) & (
                    pixel.max_depth > min_depth
                )
                is_live |= ti.select(is_open, 1, 0)
            rows ^= (1 - is_live) << row
        tile.live_rows[column] = rows
        any_rows |= rows
    return any_rows != 0


@func
def _compute_row_range(splat: Ref[Row], left: F32, right: F32) -> Vec2:
    """Return the range of y, from its centre, of a splat's ellipse between two values of x."""
    a, b, c = -splat.conic
    limit, slope = splat.log2_opacity - MIN_LOG2_ALPHA, -0.5 * b / c
    curvature = fast_max(a - c * slope * slope, 1e-12)  # of the exponent, along y = slope * x
    top_x = -0.5 * b * ti.rsqrt(a * c * curvature / limit)  # where y is greatest
    x = clamp(ti.Vector([-top_x, top_x]), left, right)
    half_heights = ti.sqrt(fast_max(limit - curvature * x * x, 0.0) / c) + _ROW_MARGIN
    return slope * x + half_heights * ti.Vector([-1.0, 1.0])


@func
def _blend_splat(tile: Ref[_Tile], splat: Ref[Row], corner: IVec2) -> None:
    left, top = ti.max(unpack_pixel(splat.low) - corner, 0)
    right, bottom = ti.min(unpack_pixel(splat.high) - corner, tile.side - 1)
    offset = corner - splat.centre
    for column in range(left // tile.simd_width, right // tile.simd_width + 1):
        first_x, first_row, last_row = offset[0] + column * tile.simd_width, top, bottom
        if ti.static(tile.simd_width > 1) and bottom - top >= _MIN_CLIPPED_ROWS:
            low, high = _compute_row_range(splat, first_x, first_x + (tile.simd_width - 1))
            first_row = ti.i32(ti.ceil(clamp(low - offset[1], top, bottom + 1)))
            last_row = ti.i32(ti.floor(clamp(high - offset[1], top - 1, bottom)))
        rows = (-1 << (first_row & 31)) & ~(-2 << (last_row & 31)) & tile.live_rows[column]
        rows = ti.select(first_row <= last_row, rows, 0)
        while rows:
            row = pop_lowest_bit(rows)
            first = assume_below(row * tile.side + column * tile.simd_width, tile.area)
            y = offset[1] + row
            slope, constant = splat.conic[1] * y, splat.conic[2] * y * y + splat.log2_opacity
            for k in range(tile.simd_width):
                pixel, x = tile.pixels[first + k], first_x + k
                exponent, before = (splat.conic[0] * x + slope) * x + constant, pixel.transmittance
                is_blended = (exponent >= MIN_LOG2_ALPHA) & (before >= _MIN_TRANSMITTANCE)
                is_blended &= (splat.depth >= pixel.min_depth) & (splat.depth < pixel.max_depth)
                weight = ti.select(is_blended, fast_min(exp2(exponent), _MAX_ALPHA) * before, 0.0)
                pixel.color = pixel.color + splat.color * weight
                pixel.transmittance = before - weight
                pixel.median_index = ti.select(before > 0.5, splat.index, pixel.median_index)


@func
def _blend_bin(
    tile: Ref[_Tile],
    corner: IVec2,
    lists: Ref[BinLists],
    splats: Ref[InputArray],
    bounds: Ref[InputArray],
    is_sorted_by_depth: I32,
) -> None:
    bin_index = (corner[1] >> BIN_BITS) * lists.column_count + (corner[0] >> BIN_BITS)
    position, end = lists.starts[bin_index], lists.starts[bin_index + 1]
    for column in range(tile.column_count):
        tile.live_rows[column] = tile.all_rows
    min_depth = -_INFINITE_DEPTH
    while position < end:
        if not _update_live_rows(tile, min_depth):
            break
        count, k = ti.min(end - position, tile.batch_size), 0
        while k < count:  # a loop of its own, so that the cache misses overlap
            index, entry = lists.entries[position + k], tile.entries[k]
            ProjectedSplat.table(splats)[index].copy_to(entry)
            PixelBounds.table(bounds)[index].copy_to(entry)
            entry.index = index
            k = assume_below(k + 1, 64)
        for slot in range(count):
            _blend_splat(tile, tile.entries[slot].snapshot(), corner)
        min_depth = ti.select(is_sorted_by_depth, tile.entries[count - 1].depth, min_depth)
        position += count


@func
def _convert_to_linear(color: Vec3, alpha: F32, settings: Ref[BlendSettings]) -> Vec3:
    """Convert a premultiplied `color` from the space in which the splats blend."""
    return ti.select(settings.is_linear, color, decode_srgb(color / fast_max(alpha, 1e-9)) * alpha)


@func
def _composite_pixel(
    index: I32,
    front: Ref[Row],
    back: Ref[Row],
    images: Ref[BlendImages],
    settings: Ref[BlendSettings],
) -> None:
    """Composite the front layer over the mesh, over the back layer, over the background."""
    background = ti.Vector(
        [settings.background_red, settings.background_green, settings.background_blue]
    )
    behind = back.color + background * back.transmittance
    alpha = 1 - back.transmittance * (1 - settings.background_alpha)
    has_mesh = images.color[index] >> 24 != 0
    if has_mesh:
        mesh = unpack_premultiplied(images.color[index])
        backdrop = _convert_to_linear(behind, alpha, settings) * (1 - mesh[3])
        behind, alpha = mesh.xyz + backdrop, mesh[3] + (1 - mesh[3]) * alpha
        behind = ti.select(settings.is_linear, behind, encode_srgb(behind / alpha) * alpha)
        if images.has_radiance:
            radiance = Point.table(images.radiance)[index]
            radiance.xyz = (radiance.xyz + backdrop) * front.transmittance + _convert_to_linear(
                front.color, 1 - front.transmittance, settings
            )
    color, alpha = front.color + behind * front.transmittance, 1 - front.transmittance * (1 - alpha)
    if images.has_radiance and not has_mesh:
        Point.table(images.radiance)[index].xyz = _convert_to_linear(color, alpha, settings)
    color = clamp(color / fast_max(alpha, 1e-9), 0.0, 1.0)
    if settings.is_linear:
        color = encode_srgb(color)
    red, green, blue = ti.cast(color * 255 + 0.5, ti.i32)
    images.color[index] = red | green << 8 | blue << 16 | ti.i32(alpha * 255 + 0.5) << 24


@func
def _start_layer(
    state: Ref[Row],
    layer: I32,
    pixel: IVec2,
    images: Ref[BlendImages],
    settings: Ref[BlendSettings],
) -> Bool:
    """Reset a pixel's `state`, and return whether it has anything to blend in `layer`.

    Splats are visible behind a mesh only where that is translucent, or covers part of the pixel.
    """
    min_depth, max_depth = -_INFINITE_DEPTH, -_INFINITE_DEPTH
    if (pixel[0] < settings.width) & (pixel[1] < settings.height):
        if layer == _FRONT:
            max_depth = _find_mesh_depth(pixel, images, settings)
        elif state.max_depth < _INFINITE_DEPTH:
            if images.color[pixel[1] * settings.width + pixel[0]] >> 24 != -1:
                min_depth, max_depth = state.max_depth, _INFINITE_DEPTH
    state.color, state.transmittance, state.median_index = 0.0, 1.0, MISS
    state.min_depth, state.max_depth = min_depth, max_depth
    return max_depth > min_depth


@Kernel
def blend_splats(
    schedule: Ref[Schedule],
    splats: InputArray,
    bounds: InputArray,
    lists: BinLists,
    images: BlendImages,
    settings: BlendSettings,
    tile_count: I32,
) -> None:
    ti.loop_config(block_dim=schedule.get_block_size(1, limits_registers=True))
    for thread in range(schedule.get_thread_count(tile_count)):
        for step in range(schedule.count_steps(thread, tile_count)):
            task, tile = thread + step * schedule.grid_size, _Tile(schedule)
            tiles_per_row = (settings.width + tile.side - 1) // tile.side
            corner = ti.Vector([task % tiles_per_row, task // tiles_per_row]) * tile.side
            size = ti.min(ti.Vector([settings.width, settings.height]) - corner, tile.side)
            for layer in range(1 + images.has_color):
                is_any_open, k = False, 0
                while k < tile.area:
                    pixel = corner + ti.Vector([k % tile.side, k // tile.side])
                    is_any_open |= _start_layer(tile.pixels[k], layer, pixel, images, settings)
                    k = assume_below(k + 1, 2 * tile.area)
                if is_any_open:
                    _blend_bin(tile, corner, lists, splats, bounds, settings.is_sorted_by_depth)
                for y, x in ti.ndrange(size[1], size[0]):
                    index = (corner[1] + y) * settings.width + corner[0] + x
                    state, front = tile.pixels[y * tile.side + x], tile.front[y * tile.side + x]
                    if layer == _FRONT:
                        front.copy_from(state)
                        is_hit = state.transmittance <= 0.5
                        images.median_indices[index] = ti.select(is_hit, state.median_index, MISS)
                    elif (front.transmittance < 1) | (images.color[index] >> 24 != -1):
                        _composite_pixel(index, front, state, images, settings)
