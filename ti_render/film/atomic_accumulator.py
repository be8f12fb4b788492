"""Pixel sums that any thread can splat into.

They are 32.32 fixed point, so the order of additions does not affect the result.
"""

from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.pages import apply_atomic
from ti_render.backend.types import F32, I32, Ref, Vec3, WordArray, func, ti

_MAX_SPLAT = 2.0**24  # larger contributions are dropped


def get_word_count(pixel_count: int) -> int:
    """Return the buffer size: one 64-bit sum for the path count, then three per pixel."""
    return 2 + 6 * pixel_count


@func
def _add_fixed_point(words: Ref[WordArray], index: I32, value: F32) -> None:
    """Add `value` to sum `index` with two 32-bit atomics, propagating the carry."""
    integer_part = ti.i32(value)
    fraction = ti.i32((value - integer_part) * 2.0**31) << 1
    old_fraction = apply_atomic(ti.atomic_add, words[2 * index], fraction)
    integer_part += ti.i32(ti.u32(old_fraction) + ti.u32(fraction) < ti.u32(old_fraction))
    if integer_part:
        apply_atomic(ti.atomic_add, words[2 * index + 1], integer_part)


@func
def add_path_count(words: Ref[WordArray], count: I32) -> None:
    _add_fixed_point(words, 0, count * 2.0**-24)


@func
def splat_radiance(words: Ref[WordArray], pixel: I32, radiance: Vec3) -> None:
    for channel in ti.static(range(3)):
        if 0 < radiance[channel] < _MAX_SPLAT:
            _add_fixed_point(words, 1 + 3 * pixel + channel, radiance[channel])


@func
def _read_fixed_point(words: Ref[WordArray], index: I32, schedule: Ref[Schedule]) -> F32:
    """Return sum `index` times 2^32, in float64 where the backend has 64-bit types."""
    low, high = ti.u32(words[2 * index]), ti.u32(words[2 * index + 1])
    if ti.static(schedule.has_64_bit_atomics):
        return ti.f64(high) * 2.0**32 + ti.f64(low)
    return ti.f32(high) * 2.0**32 + ti.f32(low)


@func
def compute_mean_radiance(
    words: Ref[WordArray], pixel: I32, pixel_count: I32, schedule: Ref[Schedule]
) -> Vec3:
    """Return the mean radiance per sample, where a sample is one light path per pixel."""
    scale = pixel_count / ti.max(_read_fixed_point(words, 0, schedule), 1) * 2.0**-24
    radiance = ti.Vector([0.0, 0.0, 0.0])
    for channel in ti.static(range(3)):
        radiance[channel] = ti.f32(
            _read_fixed_point(words, 1 + 3 * pixel + channel, schedule) * scale
        )
    return radiance
