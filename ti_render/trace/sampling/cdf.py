"""Samples discrete distributions from their CDFs, which run from 0 to 1."""

from ti_render.backend.fastmath import (
    fast_min,
)
from ti_render.backend.taichi_internal.records import Row
from ti_render.backend.types import F32, I32, Ref, WordArray, func, ti
from ti_render.device_scene.layout import (
    Scalar,
)


@func
def bisect_cdf(index: I32, half: I32, cdf_word: I32, u: F32, sign_shift: I32) -> I32:
    """One binary search step. Non-negative floats order like their bit patterns.

    `sign_shift` is 31, as a run-time value: with a constant, LLVM emits an unpredictable branch.
    """
    return index + (half & ~(ti.bit_cast(u, ti.i32) - cdf_word >> sign_shift))


@func
def remap_sample(index: I32, distribution: Ref[WordArray], start: I32, u: F32) -> tuple[F32, F32]:
    """Return the probability of CDF interval `index`, and `u` remapped to [0, 1) within it."""
    probability = get_probability(distribution, start + index)
    return probability, fast_min(
        (u - Scalar.table(distribution, start)[index].value) / probability, 1 - 2.0**-24
    )


@func
def search_cdf(
    distribution: Ref[WordArray], start: I32, count: I32, u: F32, params: Ref[Row]
) -> I32:
    """Return the interval that holds `u`, in the CDF of `count` intervals at word `start`."""
    index, remaining, sign_shift = 0, count, 31 + params.runtime_zero
    while remaining > 1:
        half = remaining >> 1
        index = bisect_cdf(index, half, distribution[start + index + half], u, sign_shift)
        remaining = remaining - half
    return index


@func
def get_probability(distribution: Ref[WordArray], start: I32) -> F32:
    return Scalar.table(distribution)[start + 1].value - Scalar.table(distribution)[start].value
