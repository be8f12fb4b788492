"""Accumulates traced samples per pixel, and normalises the sums into an HDR image."""

from typing import NamedTuple

from ti_render.backend.buffers import Buffer, check_addressable
from ti_render.backend.device_array import DeviceArray
from ti_render.backend.fastmath import clamp, dot, fast_max
from ti_render.backend.runtime import Device
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import Record, Row
from ti_render.backend.transfer import allocate_array
from ti_render.backend.types import (
    F32,
    I32,
    UNUSED_ARRAY,
    OutputArray,
    Ref,
    Vec2,
    Vec3,
    WordArray,
    func,
    ti,
)
from ti_render.core.validation import Array, Size
from ti_render.film import atomic_accumulator
from ti_render.film.resolve import HDRPixel

_MIN_WEIGHT = 1.0  # with negative filter lobes, a few samples' weights can sum to 0

PixelSum = Record(
    radiance=Vec3,
    background_transmittance=F32,
    weight=F32,
    count=I32,
    second_moment=F32,  # the sum of the samples' squared radiance, over all channels
)
AuxiliarySum = Record(
    catcher_radiance=Vec3,  # the parts of a `PixelSum` that passed through a shadow catcher
    catcher_transmittance=F32,
    irradiance_sums=Vec2,  # at the catcher: unshadowed irradiance, and its occluded part
    albedo=Vec3,
    normal=Vec3,
)


class SumBuffers(NamedTuple):
    """The kernel arguments of `AccumulationBuffers`."""

    main: WordArray
    auxiliary: WordArray
    splats: WordArray
    has_auxiliary: I32
    has_splats: I32


class AccumulationBuffers:
    """Per-pixel sums of the samples traced so far."""

    def __init__(self, device: Device, size: Size, has_auxiliary: bool, has_splats: bool) -> None:
        self.device, self.size, pixel_count = device, size, size[0] * size[1]
        check_addressable(
            pixel_count * (AuxiliarySum if has_auxiliary else PixelSum).size,
            f"a traced image of {size[0]}x{size[1]}",
        )
        self.main = Buffer(device, pixel_count * PixelSum.size)
        self.auxiliary = Buffer(device, pixel_count * AuxiliarySum.size) if has_auxiliary else None
        self.splats = (
            Buffer(device, atomic_accumulator.get_word_count(pixel_count)) if has_splats else None
        )

    def get_buffers(self) -> SumBuffers:
        return SumBuffers(
            main=self.main.array,
            auxiliary=UNUSED_ARRAY if self.auxiliary is None else self.auxiliary.array,
            splats=UNUSED_ARRAY if self.splats is None else self.splats.array,
            has_auxiliary=self.auxiliary is not None,
            has_splats=self.splats is not None,
        )


@func
def add_sample(pixel_sum: Ref[Row], path: Ref[Row]) -> None:
    """Add `path` to its pixel. Huge, infinite or NaN radiance is skipped, as it would persist."""
    magnitude_bits = ti.bit_cast(path.radiance, ti.i32) & 0x7FFFFFFF
    if ti.max(*magnitude_bits) < 0x7E000000:
        pixel_sum.radiance = pixel_sum.radiance + path.radiance * path.weight
        pixel_sum.second_moment = pixel_sum.second_moment + dot(path.radiance, path.radiance)
    pixel_sum.background_transmittance = (
        pixel_sum.background_transmittance + path.background_transmittance * path.weight
    )
    pixel_sum.weight = pixel_sum.weight + path.weight
    pixel_sum.count = pixel_sum.count + 1


@func
def add_auxiliary_sample(auxiliary: Ref[Row], path: Ref[Row]) -> None:
    auxiliary.albedo = auxiliary.albedo + path.albedo * path.weight
    auxiliary.normal = auxiliary.normal + path.normal * path.weight
    if path.catcher_state:
        auxiliary.catcher_radiance = auxiliary.catcher_radiance + path.radiance * path.weight
        auxiliary.catcher_transmittance = (
            auxiliary.catcher_transmittance + path.background_transmittance * path.weight
        )
        auxiliary.irradiance_sums = auxiliary.irradiance_sums + path.irradiance_sums


@func
def _normalize_pixel(row: Ref[Row], pixel: I32, sums: Ref[SumBuffers]) -> None:
    pixel_sum = PixelSum.table(sums.main)[pixel]
    radiance, background_transmittance = pixel_sum.radiance, pixel_sum.background_transmittance
    if sums.has_auxiliary:
        catcher = AuxiliarySum.table(sums.auxiliary)[pixel]
        shadow_fraction = catcher.irradiance_sums[1] / fast_max(catcher.irradiance_sums[0], 1e-30)
        radiance -= catcher.catcher_radiance * shadow_fraction
        background_transmittance -= catcher.catcher_transmittance * shadow_fraction
    inverse_weight = 1 / fast_max(pixel_sum.weight, _MIN_WEIGHT)
    row.radiance = fast_max(radiance * inverse_weight, 0.0)
    row.coverage = clamp(1 - background_transmittance * inverse_weight, 0.0, 1.0)


@Kernel
def _normalize_sums(
    schedule: Ref[Schedule], sums: SumBuffers, pixel_count: I32, rows: OutputArray
) -> None:
    ti.loop_config(block_dim=schedule.get_block_size(4096))
    for thread in range(schedule.get_thread_count(pixel_count)):
        for step in range(schedule.count_steps(thread, pixel_count)):
            pixel, row = thread + step * schedule.grid_size, HDRPixel.one()
            _normalize_pixel(row, pixel, sums)
            if sums.has_splats:
                row.radiance = row.radiance + atomic_accumulator.compute_mean_radiance(
                    sums.splats, pixel, pixel_count, schedule
                )
            HDRPixel.table(rows)[pixel].copy_from(row)


def compute_hdr_image(
    buffers: AccumulationBuffers, applies_catcher_shadows: bool = True
) -> DeviceArray:
    """Return HxW `HDRPixel` rows, with the splats added."""
    width, height = buffers.size
    rows = allocate_array(buffers.device, (height, width), HDRPixel.dtype)
    sums = buffers.get_buffers()
    sums = sums._replace(has_auxiliary=sums.has_auxiliary and applies_catcher_shadows)
    _normalize_sums(buffers.device, sums, pixel_count=width * height, rows=rows)
    return rows


def compute_denoiser_aovs(sums: Buffer, auxiliary: Buffer, size: Size) -> tuple[Array, Array]:
    """Return the mean albedo and normal, each HxWx3."""
    weights = PixelSum.rows(sums.read())["weight"].reshape(*size[::-1], 1).clip(_MIN_WEIGHT)
    rows = AuxiliarySum.rows(auxiliary.read()).reshape(size[::-1])
    return (rows["albedo"] / weights).clip(0, 1), (rows["normal"] / weights).clip(-1, 1)
