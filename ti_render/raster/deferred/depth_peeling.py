"""Order-independent transparency by depth peeling (Everitt, 2001), per tile and per sample.

Each iteration finds the nearest surface behind the previous one, which is shaded and blended front
to back. So draw order never matters, surfaces may intersect, and the layer count is unlimited. An
alpha mask is a layer whose alpha is 0 or 1.
"""

from typing import Any

from ti_render.backend.fastmath import clamp, max_component
from ti_render.backend.hints import assume_below
from ti_render.backend.taichi_internal.records import (
    CompileTime,
    Lanes,
    Record,
    Row,
    allocate_local_array,
)
from ti_render.backend.types import F32, I32, Bool, Ref, Vec3, func, ti
from ti_render.device_scene.layout import PBR, SHADOW_CATCHER, SHADOW_VIEW, DeviceScene
from ti_render.raster.deferred.fragments import FragmentInterpolator
from ti_render.raster.deferred.sample_groups import SAMPLE_ADDRESS_BOUND, get_fragment_coverage
from ti_render.raster.grid import MAX_SAMPLES_PER_PIXEL, SAMPLE_INDEX_BOUND
from ti_render.raster.target import NO_PRIMITIVE, RasterTarget
from ti_render.raster.visibility import bin_raster
from ti_render.raster.visibility.zbuffer import (
    NEAREST_DEPTH_CELL,
    PeelZBuffer,
    TileZBuffer,
    snap_to_bound,
)
from ti_render.shading.batch import ShadingBatch

_MIN_THROUGHPUT = 1e-5  # a sample with less throughput is not peeled further
_GLASS_SHADOW_OPACITY = 0.25  # relative to an opaque surface

_Ray = Record(throughput=Vec3)
_Blend = Record(coverage_mask=I32, transmittance=Vec3, throughput_sum=Vec3)


class PeelState(CompileTime):
    """In a kernel: the peel bound, throughput and opaque surface of each sample of a tile."""

    def __init__(self, tile: TileZBuffer) -> None:
        self.zbuffer = PeelZBuffer(tile)
        self.opaque = tile.initial_samples
        # Padded, because a pixel's samples would otherwise compete for one set of a CPU's cache.
        self.ray_stride = tile.area + 5 * (tile.simd_width & -2)
        self.rays = _Ray.lanes(MAX_SAMPLES_PER_PIXEL * self.ray_stride)
        self.is_centre_found = allocate_local_array(ti.i32, tile.area)

    def get_ray(self, sample_index: I32, pixel: I32) -> Any:
        return self.rays[assume_below(sample_index, SAMPLE_INDEX_BOUND) * self.ray_stride + pixel]


@func
def begin_peeling(
    peel_state: Ref[PeelState], pixels: Ref[Lanes], tile: Ref[TileZBuffer], grid: Ref[Row]
) -> None:
    """Save the opaque surfaces that `tile` holds, and reset the peel bounds and throughputs."""
    for k in range(assume_below(grid.samples_per_pixel, SAMPLE_INDEX_BOUND) * tile.area):
        peel_state.opaque[k].copy_from(tile.samples[k])
        peel_state.zbuffer.peel_bounds[k].depth_cell = NEAREST_DEPTH_CELL
        peel_state.zbuffer.peel_bounds[k].primitive_key = NO_PRIMITIVE
    for k in range(
        assume_below(grid.samples_per_pixel, SAMPLE_INDEX_BOUND) * peel_state.ray_stride
    ):
        peel_state.rays[k].throughput = 1.0
    for k in range(tile.area):
        peel_state.is_centre_found[k], pixels[k].background_transmittance = 0, 0.0


@func
def peel_next_layer(
    peel_state: Ref[PeelState],
    tile: Ref[TileZBuffer],
    transparent_bin: I32,
    target: Ref[RasterTarget],
    scene: Ref[DeviceScene],
) -> Bool:
    """Put each sample's next surface in `tile`. Return whether any of them is transparent."""
    count = assume_below(target.grid.samples_per_pixel, SAMPLE_INDEX_BOUND) * tile.area
    bounds = peel_state.zbuffer.peel_bounds
    any_transparent = 0
    for sample_index in range(target.grid.samples_per_pixel):
        for pixel in range(tile.area):
            k = assume_below(sample_index, SAMPLE_INDEX_BOUND) * tile.area + pixel
            sample, opaque = tile.samples[k], peel_state.opaque[k]
            throughput = peel_state.get_ray(sample_index, pixel).throughput
            is_active = (bounds[k].depth_cell != 0) & (max_component(throughput) > _MIN_THROUGHPUT)
            depth_cell = snap_to_bound(opaque.depth_cell, bounds[k])
            primitive_key = ti.select(is_active, opaque.primitive_key, NO_PRIMITIVE)
            sample.depth_cell = ti.select(is_active, depth_cell, NEAREST_DEPTH_CELL)
            sample.primitive_key = primitive_key
    bin_raster.draw_bin(transparent_bin, target, peel_state.zbuffer, scene)
    is_shaded = target.grid.shaded_sample_count != 0
    for k in range(count):
        depth_cell, primitive_key = tile.samples[k].depth_cell, tile.samples[k].primitive_key
        is_transparent = (primitive_key != peel_state.opaque[k].primitive_key) & (
            primitive_key != NO_PRIMITIVE
        )
        bounds[k].depth_cell = ti.select(is_transparent, depth_cell, 0)
        bounds[k].primitive_key = primitive_key
        tile.samples[k].primitive_key = ti.select(
            is_transparent | is_shaded, primitive_key, NO_PRIMITIVE
        )
        any_transparent |= ti.i32(is_transparent)
    return any_transparent != 0


@func
def apply_alpha_cutoff(shading_batch: Ref[ShadingBatch], count: I32, material: Ref[Row]) -> None:
    """Make alpha 0 or 1 for an alpha-masked material, or else clamp it to [0, 1]."""
    for k in range(count):
        material_sample = shading_batch.material_samples[k]
        passes_alpha_test = ti.select(material_sample.alpha >= material.alpha_cutoff, 1.0, 0.0)
        material_sample.alpha = ti.select(
            material.alpha_cutoff < 0, clamp(material_sample.alpha, 0.0, 1.0), passes_alpha_test
        )


@func
def _is_centre_hit(
    material_sample: Ref[Row],
    pixel: I32,
    tile: Ref[TileZBuffer],
    material: Ref[Row],
    scene: Ref[DeviceScene],
) -> Bool:
    """Whether a fragment counts as its pixel centre's hit: any that passes the alpha test.

    In a shadow map, opacity is dithered over 2x2 texels, which the shadow filter averages.
    """
    is_hit = (material_sample.alpha > 0) & (material.model != SHADOW_CATCHER)
    if scene.view.view_kind == SHADOW_VIEW:
        x, y = tile.corner + ti.Vector([pixel % tile.side, pixel // tile.side])
        transmission = ti.select(
            material.model == PBR,
            material_sample.transmission * (1 - material_sample.metallic),
            0.0,
        )
        opacity = material_sample.alpha * (1 - transmission * (1 - _GLASS_SHADOW_OPACITY))
        # Only a receiver view draws shadow catchers, and it must also find what is behind them.
        opacity = ti.select(material.model == SHADOW_CATCHER, 0.5, opacity)
        is_hit = opacity * 4 > ((x ^ y) & 1) * 2 + (y & 1) + 0.5
    return is_hit


@func
def update_centre_sample(
    peel_state: Ref[PeelState],
    centres: Ref[Lanes],
    tile: Ref[TileZBuffer],
    material_sample: Ref[Row],
    sample: I32,
    material: Ref[Row],
    scene: Ref[DeviceScene],
    grid: Ref[Row],
) -> None:
    """Replace the pixel centre's opaque hit with this fragment, if it is the first to count."""
    pixel = sample & (tile.area - 1)
    coverage_mask, _ = get_fragment_coverage(tile, sample)
    centre = (grid.samples_per_pixel - 1) * tile.area + pixel
    if coverage_mask >> (grid.samples_per_pixel - 1) & 1 and not peel_state.is_centre_found[pixel]:
        if peel_state.zbuffer.peel_bounds[centre].depth_cell != 0 and _is_centre_hit(
            material_sample, pixel, tile, material, scene
        ):
            centres[pixel].copy_from(peel_state.zbuffer.peel_bounds[centre])
            peel_state.is_centre_found[pixel] = 1
    if grid.shaded_sample_count == 0:
        ray = peel_state.get_ray(grid.samples_per_pixel - 1, pixel)
        ray.throughput = 1.0 - peel_state.is_centre_found[pixel]


@func
def blend_row(
    peel_state: Ref[PeelState],
    pixels: Ref[Lanes],
    tile: Ref[TileZBuffer],
    interpolator: Ref[FragmentInterpolator],
    first: I32,
    grid: Ref[Row],
) -> None:
    """Blend the row of adjacent fragments that starts at lane `first` of the shading batch."""
    shading_batch = interpolator.shading_batch
    fragments = interpolator.fragments
    blends = _Blend.lanes(tile.simd_width)
    sample = assume_below(fragments[first].sample, SAMPLE_ADDRESS_BOUND)
    length = fragments[first].row_length
    pixel = sample & (tile.area - 1)
    for k in range(tile.simd_width):
        blend, alpha = blends[k], shading_batch.material_samples[first + k].alpha
        coverage_mask, _ = get_fragment_coverage(tile, sample + k)
        transmittance = 1 - alpha + shading_batch.points[first + k].transmittance * alpha
        blend.coverage_mask, blend.throughput_sum = ti.select(k < length, coverage_mask, 0), 0.0
        blend.transmittance = ti.select(fragments[first + k].is_last_corner, transmittance, 1.0)
    for sample_index in range(sample // tile.area, grid.samples_per_pixel):
        for k in range(tile.simd_width):
            blend = blends[k]
            ray = peel_state.get_ray(sample_index, pixel + k)
            is_covered, throughput = blend.coverage_mask >> sample_index & 1, ray.throughput
            is_shaded = is_covered & (sample_index < grid.shaded_sample_count)
            blend.throughput_sum = blend.throughput_sum + ti.select(is_shaded, throughput, 0.0)
            ray.throughput = ti.select(is_covered, throughput * blend.transmittance, throughput)
    for k in range(tile.simd_width):
        point, accumulator = shading_batch.points[first + k], pixels[pixel + k]
        weight = (
            shading_batch.material_samples[first + k].alpha * fragments[first + k].corner_weight
        )
        weighted_throughput = blends[k].throughput_sum * (weight / grid.shaded_sample_count)
        accumulator.radiance = accumulator.radiance + ti.select(
            k < length, weighted_throughput * point.radiance, 0.0
        )
        accumulator.background_transmittance = accumulator.background_transmittance + ti.select(
            k < length, weighted_throughput * point.background_transmittance, 0.0
        )


@func
def end_peeling(
    peel_state: Ref[PeelState],
    pixels: Ref[Lanes],
    tile: Ref[TileZBuffer],
    grid: Ref[Row],
    sample_weight: F32,
) -> None:
    """Add each sample's remaining throughput to its pixel's background transmittance."""
    for sample_index in range(grid.shaded_sample_count):
        for k in range(tile.area):
            throughput = peel_state.get_ray(sample_index, k).throughput
            pixels[k].background_transmittance = (
                pixels[k].background_transmittance + throughput * sample_weight
            )
