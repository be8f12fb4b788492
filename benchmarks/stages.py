"""Splits a frame's time among its kernels, by waiting for each one to finish."""

from collections.abc import Callable
from time import perf_counter

import numpy as np

from ti_render.backend.taichi_internal.kernel import profile_kernels


def measure_stage_times(draw: Callable[[int], object], rounds: int) -> str:
    """Median milliseconds in each kernel that `draw(step)` launches, and in Python."""
    frames = []
    for step in range(rounds):
        with profile_kernels() as kernels:
            start = perf_counter()
            draw(step)
            frames.append({"Python": perf_counter() - start - sum(kernels.values()), **kernels})
    medians = {name: np.median([frame.get(name, 0) for frame in frames]) for name in frames[-1]}
    return ", ".join(f"{name} {seconds * 1e3:.1f}" for name, seconds in medians.items())
