"""Resolves linear HDR pixels: downsampling, exposure, tone mapping and sRGB encoding."""

from typing import NamedTuple

import numpy as np

from ti_render.backend.device_array import DeviceArray
from ti_render.backend.fastmath import clamp, evaluate_quartic, fast_max, fast_min
from ti_render.backend.hints import assume_array_index
from ti_render.backend.runtime import Device
from ti_render.backend.schedule import Schedule, round_up_to_simd
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import Lanes, Record, Row
from ti_render.backend.transfer import allocate_array
from ti_render.backend.types import (
    F32,
    I32,
    UNUSED_ARRAY,
    InputArray,
    OutputArray,
    Ref,
    Vec3,
    Vec4,
    func,
    ti,
)
from ti_render.device_scene.layout import Point
from ti_render.film.tonemaps import NONE, TONEMAPS, apply_tonemap
from ti_render.scene.environment import Environment
from ti_render.scene.scene import Background

# `radiance` is premultiplied, and includes the background's. A plain background colour contributes
# `1 - coverage` of itself; a skybox counts as covered.
HDRPixel = Record(radiance=Vec3, coverage=F32)
DisplayPixel = Record(root=Vec3, rgba8=I32)  # `root` is the fourth root of the display colour

# The sRGB curve above its linear toe, as a polynomial in x^(1/4). Error: under 0.003 / 255.
_SRGB_FROM_ROOT = (-0.061482912, 0.16349191, 1.2497912, -0.56740405, 0.28098209)
_SRGB_FIFTH_POWER = -0.065383405

_BACKGROUND_EPSILON = 1e-4  # relative rounding error of accumulated background radiance
_HIGHLIGHT_THRESHOLD = 4.0  # exposed radiance, above which partial coverage no longer limits it


class FilmSettings(NamedTuple):
    """The kernel arguments that map radiance to display values."""

    gain: F32 = 1.0
    tonemap: I32 = NONE
    background_red: F32 = 0.0
    background_green: F32 = 0.0
    background_blue: F32 = 0.0
    background_alpha: F32 = 0.0


def get_background_rgba(background: Background) -> tuple[float, ...]:
    """Return the plain colour of a scene's `background`. A skybox is opaque black.

    A photo is transparent here: `film/background.py` composites it afterwards.
    """
    if isinstance(background, np.ndarray):
        return (*background.tolist(), 1.0)
    return 0.0, 0.0, 0.0, float(isinstance(background, Environment))


def pack_film_settings(
    tonemap: str, exposure: float, background: Background = None
) -> FilmSettings:
    """`exposure` is in stops. Neither it nor `tonemap` changes a plain `background`."""
    return FilmSettings(2.0**exposure, TONEMAPS.index(tonemap), *get_background_rgba(background))


@func
def _encode_srgb_from_root(root: Vec3) -> Vec3:
    """Apply the sRGB curve (IEC 61966-2-1) to a value in [0, 1], given its fourth root."""
    linear = (root * root) * (root * root)
    curve = evaluate_quartic(root, _SRGB_FROM_ROOT) + _SRGB_FIFTH_POWER * root * linear
    return ti.select(linear <= 0.0031308, 12.92 * linear, curve)


@func
def encode_srgb(linear: Vec3) -> Vec3:
    """Apply the sRGB curve to values that are not negative, and may exceed 1."""
    return ti.select(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


@func
def decode_srgb(encoded: Vec3) -> Vec3:
    return ti.select(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)


@func
def unpack_premultiplied(rgba8: I32) -> Vec4:
    """Decode sRGB bytes with straight alpha to linear, premultiplied values."""
    values = (ti.Vector([rgba8, rgba8 >> 8, rgba8 >> 16, rgba8 >> 24]) & 255) / 255
    red, green, blue = decode_srgb(values.xyz) * values[3]
    return ti.Vector([red, green, blue, values[3]])


@func
def composite_over_background(
    hdr_pixel: Ref[Row],
    radiance: Vec3,
    background_transmittance: Vec3,
    background: Vec4,
    has_skybox: I32,
) -> None:
    """Porter and Duff's (1984) "over", with a separate transmittance for each channel.

    Alpha has no colour, so over a transparent background, tinted glass is made exact for white.
    """
    min_transmittance = fast_max(
        fast_min(
            fast_min(background_transmittance[0], background_transmittance[1]),
            background_transmittance[2],
        ),
        0.0,
    )
    background_radiance = ti.select(
        background[3] != 0,
        background.xyz * background_transmittance,
        background_transmittance - min_transmittance,
    )
    hdr_pixel.radiance = fast_max(radiance + background_radiance, 0.0)
    hdr_pixel.coverage = ti.select(has_skybox, 1.0, fast_max(1 - min_transmittance, 0.0))


@func
def pack_rgba8(root: Vec3, coverage: F32) -> I32:
    """Pack sRGB and alpha into one word."""
    red, green, blue = ti.cast(_encode_srgb_from_root(root) * 255 + 0.5, ti.i32)
    return red | green << 8 | blue << 16 | ti.i32(coverage * 255 + 0.5) << 24


@func
def subtract_background(pixel: Ref[Row], background: Vec3) -> Vec3:
    """Return the premultiplied radiance of an `HDRPixel`, less that of a plain `background`."""
    foreground = pixel.radiance - background * (1 - pixel.coverage)
    return ti.select(foreground > _BACKGROUND_EPSILON * background, foreground, 0.0)


@func
def _composite_tonemapped(color: Vec3, foreground: Vec3, coverage: F32, background: Vec3) -> Vec3:
    """Blend the tone-mapped `color` over `background`. `foreground` is exposed and premultiplied.

    A highlight on glass has little coverage, so its excess radiance brightens the background.
    """
    excess = clamp(foreground - _HIGHLIGHT_THRESHOLD * coverage, 0.0, 1e9)
    return clamp(color, 0.0, 1.0) * coverage + (background + excess) * (1 - coverage) / (1 + excess)


@func
def tonemap_and_encode(
    display_pixels: Ref[Lanes],
    pixels: Ref[Lanes],
    count: I32,
    film: Ref[FilmSettings],
    background: Vec4,
) -> None:
    """Set `rgba8` in `count` lanes of `display_pixels`, from the `HDRPixel` lanes `pixels`."""
    if film.tonemap != NONE:
        for k in range(count):
            foreground = subtract_background(pixels[k], background.xyz) * film.gain
            coverage = pixels[k].coverage
            straight = fast_min(foreground / fast_max(coverage, 1e-6), 1e9)
            color = apply_tonemap(straight, film.tonemap)
            display_pixels[k].root = ti.select(
                background[3] != 0,
                _composite_tonemapped(color, foreground, coverage, background.xyz),
                color,
            )
    elif (film.gain != 1) & (background[3] != 0):
        for k in range(count):
            foreground = subtract_background(pixels[k], background.xyz) * film.gain
            display_pixels[k].root = foreground + background.xyz * (1 - pixels[k].coverage)
    else:
        min_alpha = fast_max(background[3], 1e-6)
        for k in range(count):
            pixel = pixels[k]
            scale = film.gain / fast_max(pixel.coverage, min_alpha)
            display_pixels[k].root = pixel.radiance * scale
    for k in range(count):
        display_pixels[k].root = ti.sqrt(ti.sqrt(clamp(display_pixels[k].root, 0.0, 1.0)))
    for k in range(count):
        alpha = fast_max(pixels[k].coverage, background[3])
        display_pixels[k].rgba8 = pack_rgba8(display_pixels[k].root, alpha)


@Kernel
def _downsample_and_encode(
    schedule: Ref[Schedule],
    film: FilmSettings,
    hdr_pixels: InputArray,
    width: I32,
    height: I32,
    factor: I32,
    color: OutputArray,
    radiance: OutputArray,
) -> None:
    ti.loop_config(block_dim=schedule.get_block_size(64))
    for task in range(
        height * ((width + schedule.shading_batch_size - 1) // schedule.shading_batch_size)
    ):
        tasks_per_row = (width + schedule.shading_batch_size - 1) // schedule.shading_batch_size
        row, left = task // tasks_per_row, task % tasks_per_row * schedule.shading_batch_size
        count, weight = ti.min(width - left, schedule.shading_batch_size), 1 / (factor * factor)
        means, display_pixels = (
            HDRPixel.lanes(schedule.shading_batch_size),
            DisplayPixel.lanes(schedule.shading_batch_size),
        )
        for k in range(schedule.shading_batch_size):
            means[k].radiance, means[k].coverage = 0.0, 0.0
        for y, x in ti.ndrange(factor, factor):
            first = ((row * factor + y) * width + left) * factor + x
            for k in range(count):
                subpixel, mean = HDRPixel.table(hdr_pixels)[first + k * factor], means[k]
                mean.radiance = mean.radiance + subpixel.radiance * weight
                mean.coverage = mean.coverage + subpixel.coverage * weight
        background = ti.Vector(
            [
                film.background_red,
                film.background_green,
                film.background_blue,
                film.background_alpha,
            ]
        )
        lane_count = round_up_to_simd(count, schedule)
        tonemap_and_encode(display_pixels, means, lane_count, film, background)
        first = assume_array_index(row * width + left)
        for k in range(count):
            color[first + k] = display_pixels[k].rgba8
        for k in range(ti.select(radiance.shape[0] > 1, count, 0)):
            Point.table(radiance)[first + k].xyz = means[k].radiance


def resolve_image(
    device: Device, film: FilmSettings, hdr_pixels: DeviceArray, factor: int, bloom: float = 0.0
) -> tuple[DeviceArray, DeviceArray]:
    """Return new (color, radiance) arrays; see `resolve_image_into`."""
    height, width = (side // factor for side in hdr_pixels.shape)
    color = allocate_array(device, (height, width, 4), np.uint8)
    radiance = allocate_array(device, (height, width, 3), np.float32)
    resolve_image_into(device, film, hdr_pixels, factor, color, radiance, bloom)
    return color, radiance


def resolve_image_into(
    device: Device,
    film: FilmSettings,
    hdr_pixels: DeviceArray,
    factor: int,
    color: DeviceArray,
    radiance: DeviceArray | None,
    bloom: float = 0.0,
) -> None:
    """Box-filter `hdr_pixels` by `factor` into HxWx4 uint8 `color` and HxWx3 float32 `radiance`.

    `bloom` needs the full image, and like the tone map it changes only `color`.
    """
    if bloom:
        from ti_render.film.bloom import apply_bloom  # imported lazily, to keep start-up short

        if radiance is not None:
            resolve_image_into(device, film, hdr_pixels, factor, color, radiance)
        hdr_pixels, radiance = apply_bloom(device, film, hdr_pixels, bloom), None
    height, width, _ = color.shape
    _downsample_and_encode(
        device,
        film,
        hdr_pixels,
        width=width,
        height=height,
        factor=factor,
        color=color,
        radiance=UNUSED_ARRAY if radiance is None else radiance,
    )
