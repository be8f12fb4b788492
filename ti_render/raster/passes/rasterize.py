"""Runs one raster pass, a band of rows at a time: visibility, shading and resolve."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ti_render.backend.runtime import Device
from ti_render.backend.taichi_internal.kernel import compile_concurrently
from ti_render.backend.types import UNUSED_ARRAY
from ti_render.device_scene.frame_uniforms import SceneArrays
from ti_render.device_scene.layout import CLUSTER_SIZE, SceneBuffers
from ti_render.film.resolve import FilmSettings
from ti_render.lighting.world_lights import SOFT_RAY_COUNT
from ti_render.raster.grid import BIN_SIZE, SampleGrid, pack_grid
from ti_render.raster.passes import visibility
from ti_render.raster.passes.targets import CentreTarget, ColorTarget, ImageTarget
from ti_render.raster.passes.tiles import TileOutputs, finish_tiles
from ti_render.raster.passes.visibility import TaskRange
from ti_render.raster.target import COUNTER_WORD_COUNT, Bin, RasterBuffers
from ti_render.raster.workspace import Workspace

BAND_SAMPLES = 1 << 25  # 256 MiB of z-buffer
BAND_PIXELS = 1 << 23  # 128 MiB of `HDRPixel` rows
TASKS_PER_LAUNCH = 1 << 22
_MAX_CPU_VIEW_BATCH_SAMPLES = 1 << 21  # more would evict the z-buffer from the cache
_MAX_VIEW_BATCH_TASKS = 1 << 26
_MIN_PRECLEAR_PIXELS = 1 << 15

# Software Vulkan silently ends a thread's loops after 65,535 iterations, and divides each launch
# among this many threads. Short launches also avoid a real GPU's watchdog timeout.
_GPU_THREAD_COUNT, _MAX_GPU_ITERATIONS = 131_072, 60_000
_TYPICAL_PEEL_LAYERS = 2


class PrimitiveSource(NamedTuple):
    """What fills the z-buffer: `draw` is called for ranges that cover `task_count` tasks."""

    task_count: int
    draw: Callable[[SceneBuffers, RasterBuffers, TaskRange], None]


class RasterPass(NamedTuple):
    """A sample grid and where its results go.

    Attributes:
        image: Receives the shaded samples, if the grid has any.
        centres: Receives the samples at the pixel centres, if the grid has them.
        source: Replaces the scene's triangles.
    """

    grid: SampleGrid
    image: ImageTarget | None = None
    centres: CentreTarget | None = None
    source: PrimitiveSource | None = None


def rasterize(device: Device, scene: SceneArrays, raster_pass: RasterPass) -> None:
    grid, image = raster_pass.grid, raster_pass.image
    source = raster_pass.source or PrimitiveSource(
        count_triangle_tasks(device, scene) * grid.view_count,
        functools.partial(visibility.draw_triangles, device),
    )
    row_alignment = BIN_SIZE * (image.ssaa if isinstance(image, ColorTarget) else 1)
    row_count = _compute_band_height(device, scene, grid, row_alignment)
    for band, buffers in device.get_or_create(Workspace).iterate_bands(
        grid, row_count, row_alignment, scene.features.has_transparency
    ):
        if raster_pass.source is None:
            compile_concurrently(
                device,
                (visibility.draw_triangles, scene.geometry_buffers, buffers),
                (finish_tiles, scene.buffers, buffers),
            )
        _fill_zbuffer(device, scene, buffers, source)
        _shade_and_resolve(device, scene, band, buffers, image, raster_pass.centres)


def count_triangle_tasks(device: Device, scene: SceneArrays) -> int:
    return int(scene.uniforms["cluster_count"]) * (
        CLUSTER_SIZE // device.schedule.triangle_batch_size
    )


def compute_max_view_count(device: Device, scene: SceneArrays, grid: SampleGrid) -> int:
    """Return how many full views of `grid` can be drawn in one band."""
    row_count = _compute_band_height(device, scene, grid, BIN_SIZE)
    max_task_count = _MAX_VIEW_BATCH_TASKS
    if not device.schedule.has_many_threads:
        samples_per_row = grid.bin_grid_size[0] * BIN_SIZE * len(grid.offsets)
        row_count = min(row_count, _MAX_CPU_VIEW_BATCH_SAMPLES // samples_per_row)
        max_task_count = TASKS_PER_LAUNCH
    return min(
        row_count // (grid.bin_grid_size[1] * BIN_SIZE),
        max_task_count // max(count_triangle_tasks(device, scene), 1),
    )


def _compute_band_height(
    device: Device, scene: SceneArrays, grid: SampleGrid, row_alignment: int
) -> int:
    """Return how many rows to draw at a time in bounded memory: a multiple of `row_alignment`."""
    max_samples = min(BAND_SAMPLES, device.page_words // 4)
    max_pixels = min(BAND_PIXELS, max_samples // len(grid.offsets))
    if not device.is_cpu:
        iterations_per_light = 150 if scene.features.has_shadows else 6
        iterations_per_light *= SOFT_RAY_COUNT if scene.features.traces_shadows else 1
        iterations = max(grid.msaa, 1) * (
            iterations_per_light * int(scene.uniforms["light_count"]) + 150
        )
        if scene.features.has_transparency:
            iterations = (
                iterations * _TYPICAL_PEEL_LAYERS
                if device.schedule.has_many_threads
                else _MAX_GPU_ITERATIONS
            )
        max_pixels = min(max_pixels, _GPU_THREAD_COUNT * max(_MAX_GPU_ITERATIONS // iterations, 1))
    return max(max_pixels // (grid.bin_grid_size[0] * BIN_SIZE * row_alignment), 1) * row_alignment


def _fill_zbuffer(
    device: Device, scene: SceneArrays, buffers: RasterBuffers, source: PrimitiveSource
) -> None:
    schedule, geometry = device.schedule, scene.geometry_buffers
    launch_size = min(schedule.fixed_launch_size or TASKS_PER_LAUNCH, TASKS_PER_LAUNCH)
    for phase in range(1 if schedule.has_64_bit_atomics else 2):
        device.get_or_create(Workspace).clear_bins()
        for first in range(0, source.task_count, launch_size):
            task_count = min(source.task_count - first, launch_size)
            source.draw(geometry, buffers, TaskRange(first, task_count, phase))
        if schedule.is_cpu:
            visibility.sort_queue_into_bins(device, buffers)
        else:
            visibility.draw_queued_primitives(device, geometry, buffers, phase=phase)
    if scene.features.has_transparency and not schedule.is_cpu:
        visibility.bin_transparent_primitives(device, geometry, buffers)


def _shade_and_resolve(
    device: Device,
    scene: SceneArrays,
    band: SampleGrid,
    buffers: RasterBuffers,
    image: ImageTarget | None,
    centres: CentreTarget | None,
) -> None:
    pixels = None if image is None else image.get_band_pixels(device, band)
    centre_words, first_centre = (
        (UNUSED_ARRAY, 0) if centres is None else centres.get_band_words(device, band)
    )
    film = image.film if isinstance(image, ColorTarget) else FilmSettings()
    writes_rgba8 = isinstance(image, ColorTarget) and image.is_written_by_tiles

    # On a CPU, NumPy fills memory several times as fast as a kernel, which cannot store in SIMD.
    is_precleared = device.is_cpu and band.pixel_count >= _MIN_PRECLEAR_PIXELS
    is_precleared &= image is None or (writes_rgba8 and not scene.uniforms["has_skybox"])
    if is_precleared and pixels is not None:
        pixels.fill_on_cpu(_get_background_rgba8(device, scene, film))
    if is_precleared and centres is not None:
        centre_words[first_centre : first_centre + band.pixel_count].fill(centres.empty_word)

    outputs = TileOutputs(
        pixels=UNUSED_ARRAY if pixels is None else pixels,
        writes_rgba8=writes_rgba8,
        centre_words=centre_words,
        first_centre=first_centre,
        is_precleared=is_precleared,
    )
    tile_count = band.bin_count * band.view_count * (BIN_SIZE // device.schedule.tile_size) ** 2
    finish_tiles(device, scene.buffers, buffers, outputs, film, tile_count=tile_count)

    if image is not None and pixels is not None:
        image.resolve_band(device, band, pixels)
    if centres is not None:
        centres.resolve_band(device, scene, band, centre_words, is_precleared)


def _create_background_cache(_: Device) -> dict[object, int]:
    return {}


def _get_background_rgba8(device: Device, scene: SceneArrays, film: FilmSettings) -> int:
    """Return an empty pixel's packed RGBA8, as `finish_tiles` itself computes it on a CPU."""
    cache = device.get_or_create(_create_background_cache)
    key = scene.uniforms["background"].tobytes(), film
    if key not in cache:
        pixel = np.empty(1, np.int32)
        empty_bins = np.zeros(COUNTER_WORD_COUNT + 2 * Bin.size, np.int32)
        grid = SampleGrid.for_image((1, 1), 1, 1, has_centres=False)
        zbuffer = np.zeros(2, np.uint64 if device.schedule.has_64_bit_atomics else np.uint32)
        buffers = RasterBuffers(pack_grid(grid), zbuffer, empty_bins, empty_bins)
        outputs = TileOutputs(pixel, True, UNUSED_ARRAY, 0, False)
        finish_tiles(device, scene.buffers, buffers, outputs, film, tile_count=1)
        cache.clear()
        cache[key] = int(pixel[0])
    return cache[key]
