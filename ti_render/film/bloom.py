"""Bloom: scatters part of the radiance above display white, before tone mapping.

The point spread function is the mean of six Gaussians, each twice as wide as the last, which falls
off roughly as 1 / r^2 like the glare of an eye or a lens. Their widths are fractions of the image's
shorter side. Each is computed on a grid of its own, and the grids form a pyramid.
"""

import functools
import math

import numpy as np

from ti_render.backend.device_array import DeviceArray
from ti_render.backend.fastmath import clamp, fast_max, fast_min
from ti_render.backend.runtime import Device
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import Record, Row, as_words
from ti_render.backend.transfer import allocate_array
from ti_render.backend.types import (
    F32,
    I32,
    UNUSED_ARRAY,
    InputArray,
    OutputArray,
    Ref,
    Vec3,
    func,
    ti,
)
from ti_render.core import memory
from ti_render.core.validation import Array
from ti_render.device_scene.layout import Point
from ti_render.film.resolve import FilmSettings, HDRPixel, subtract_background

_GRID_SIZES = (256, 128, 64, 32, 16, 8)  # cells along the image's shorter side
_SIGMA = 0.7  # in cells of the coarser grid; any less would show the grid
_MAX_RADIANCE = 1e9
_BYTES_PER_PIXEL = 40

Tap = Record(source=I32, weight=F32)


@functools.lru_cache(maxsize=64)
def _compute_taps(input_count: int, output_count: int, sigma: float) -> Array:
    """Return `output_count` rows of `Tap`s, for a Gaussian of `sigma` times the axis's length.

    The axis is mirrored at its ends, and every input has the same total weight. A filter therefore
    keeps the mean of an image exactly, and leaves a uniform one uniform.
    """
    sigma = max(sigma * input_count, 0.1)
    radius = math.ceil(3.5 * sigma)
    centers = (np.arange(output_count)[:, None] + 0.5) * (input_count / output_count) - 0.5
    positions = np.floor(centers).astype(np.int64) + np.arange(1 - radius, radius + 1)
    weights = np.exp(-0.5 * ((positions - centers) / sigma) ** 2)
    sources = positions % (2 * input_count)
    sources = np.minimum(sources, 2 * input_count - 1 - sources)
    weights /= weights.sum(axis=1, keepdims=True)
    totals = np.bincount(sources.ravel(), weights.ravel())
    taps = np.empty(sources.shape, Tap.dtype)
    taps["source"], taps["weight"] = sources, weights / totals[sources] * output_count / input_count
    return taps


@func
def _get_background(film: Ref[FilmSettings]) -> Vec3:
    return ti.Vector([film.background_red, film.background_green, film.background_blue])


@func
def _compute_excess(pixel: Ref[Row], film: Ref[FilmSettings]) -> Vec3:
    """Return the part of a pixel's foreground that is brighter than white, with the same hue."""
    foreground = fast_min(subtract_background(pixel, _get_background(film)), _MAX_RADIANCE)
    peak = fast_max(fast_max(foreground[0], foreground[1]), foreground[2]) * film.gain
    return foreground * fast_max(1 - pixel.coverage / fast_max(peak, 1e-9), 0.0)


@Kernel
def _extract_highlights(
    schedule: Ref[Schedule],
    film: FilmSettings,
    hdr_pixels: InputArray,
    pixel_count: I32,
    highlights: OutputArray,
) -> None:
    ti.loop_config(block_dim=schedule.get_block_size(4096))
    for thread in range(schedule.get_thread_count(pixel_count)):
        for step in range(schedule.count_steps(thread, pixel_count)):
            index = thread + step * schedule.grid_size
            Point.table(highlights)[index].xyz = _compute_excess(
                HDRPixel.table(hdr_pixels)[index], film
            )


@Kernel
def _filter_axis(
    schedule: Ref[Schedule],
    source: InputArray,
    taps: InputArray,
    addend: InputArray,
    tap_count: I32,
    input_count: I32,
    output_count: I32,
    stride: I32,
    pixel_count: I32,
    result: OutputArray,
) -> None:
    """Resample the axis whose elements are `stride` pixels apart, and add any `addend`."""
    ti.loop_config(block_dim=schedule.get_block_size(1024))
    for thread in range(schedule.get_thread_count(pixel_count)):
        for step in range(schedule.count_steps(thread, pixel_count)):
            index = thread + step * schedule.grid_size
            line, position = index // stride // output_count, index // stride % output_count
            first = line * input_count * stride + index % stride
            total = ti.Vector([0.0, 0.0, 0.0])
            if addend.shape[0] > 1:
                total = Point.table(addend)[index].xyz
            for k in range(tap_count):
                tap = Tap.table(taps)[position * tap_count + k]
                total += tap.weight * Point.table(source)[first + tap.source * stride].xyz
            Point.table(result)[index].xyz = total


@Kernel
def _add_glare(
    schedule: Ref[Schedule],
    film: FilmSettings,
    hdr_pixels: InputArray,
    glare: InputArray,
    strength: F32,
    pixel_count: I32,
    result: OutputArray,
) -> None:
    """Glare covers the background by its displayed brightness, so it survives in straight alpha."""
    ti.loop_config(block_dim=schedule.get_block_size(4096))
    for thread in range(schedule.get_thread_count(pixel_count)):
        for step in range(schedule.count_steps(thread, pixel_count)):
            index = thread + step * schedule.grid_size
            pixel, output = HDRPixel.table(hdr_pixels)[index], HDRPixel.table(result)[index]
            received = Point.table(glare)[index].xyz * (strength / len(_GRID_SIZES))
            peak = fast_max(fast_max(received[0], received[1]), received[2]) * film.gain
            added_coverage = (1 - pixel.coverage) * clamp(peak, 0.0, 1.0)
            lost = strength * _compute_excess(pixel, film) + added_coverage * _get_background(film)
            output.radiance = fast_max(pixel.radiance - lost + received, 0.0)
            output.coverage = pixel.coverage + added_coverage


def _resample_axis(
    device: Device,
    image: DeviceArray,
    axis: int,
    output_count: int,
    sigma: float,
    addend: DeviceArray | None = None,
) -> DeviceArray:
    """`sigma` is a fraction of the image's extent along `axis`."""
    height, width = image.shape
    shape = (height, output_count) if axis else (output_count, width)
    taps = _compute_taps(image.shape[axis], output_count, sigma)
    result = allocate_array(device, shape, Point.dtype)
    _filter_axis(
        device,
        image,
        as_words(taps),
        UNUSED_ARRAY if addend is None else addend,
        tap_count=taps.shape[1],
        input_count=image.shape[axis],
        output_count=output_count,
        stride=1 if axis else width,
        pixel_count=math.prod(shape),
        result=result,
    )
    return result


def _blur_highlights(device: Device, image: DeviceArray) -> DeviceArray:
    """Return the sum of the Gaussian blurs of `image`, one for each of `_GRID_SIZES`."""
    height, width = image.shape
    shorter_side = min(height, width)
    steps: list[tuple[tuple[int, ...], DeviceArray | None, tuple[float, float]]] = []
    for grid_size in _GRID_SIZES:
        cell_size = shorter_side / grid_size  # in pixels
        sigmas = _SIGMA * cell_size / height, _SIGMA * cell_size / width
        row_count, column_count = (round(side / max(cell_size, 1)) for side in (height, width))
        steps.append((image.shape, image if steps else None, sigmas))
        image = _resample_axis(device, image, 0, row_count, sigmas[0])
        image = _resample_axis(device, image, 1, column_count, sigmas[1])
    for (row_count, column_count), finer_level, sigmas in reversed(steps):
        image = _resample_axis(device, image, 1, column_count, sigmas[1])
        image = _resample_axis(device, image, 0, row_count, sigmas[0], finer_level)
    return image


def apply_bloom(
    device: Device, film: FilmSettings, hdr_pixels: DeviceArray, strength: float
) -> DeviceArray:
    """Return new HxW `HDRPixel` rows, with `strength` of the radiance above white scattered."""
    shape, pixel_count = hdr_pixels.shape, math.prod(hdr_pixels.shape)
    memory.check_available(pixel_count * _BYTES_PER_PIXEL, f"bloom at {shape[1]}x{shape[0]}")
    highlights = allocate_array(device, shape, Point.dtype)
    _extract_highlights(device, film, hdr_pixels, pixel_count=pixel_count, highlights=highlights)
    glare = _blur_highlights(device, highlights)
    result = allocate_array(device, shape, HDRPixel.dtype)
    _add_glare(
        device, film, hdr_pixels, glare, strength=strength, pixel_count=pixel_count, result=result
    )
    return result
