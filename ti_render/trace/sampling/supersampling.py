"""Adaptive supersampling (Whitted, 1980): where a pilot shows no contrast, it is the final image.

The pilot is a quarter of the sample pattern. Along a row or a column, pixels take each quarter in
turn, so a line that the full pattern would hit is hit within four pixels.
"""

import numpy as np

from ti_render.backend.buffers import Buffer
from ti_render.backend.fastmath import fast_max, fast_min, max_component
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.types import I32, IVec2, OutputArray, Ref, WordArray, func, ti
from ti_render.film.accumulator import AccumulationBuffers, PixelSum
from ti_render.trace.sampling.adaptive import PixelGroup, get_block_window

_MAX_CONTRAST = 0.04  # over a window of 6x6 pixels; at most about four sRGB levels
_MAX_COVERAGE_RANGE = 0.004


def choose_pilot_samples(sample_count: int) -> int:
    """Return the pilot's length; 0 if a pattern of `sample_count` has no quarters."""
    return 0 if sample_count % 4 else sample_count // 4


@func
def get_pattern_index(sample: I32, pattern_size: I32, pixel: IVec2) -> I32:
    """Return the pattern's point for `sample`, so that each quarter is spread over the pixel."""
    quarter_size = pattern_size >> 2
    quarter = ti.i32((sample + 0.5) / quarter_size)
    rotation = pixel[0] + 2 * pixel[1] + (pixel[1] >> 1)
    index = 4 * (sample - quarter * quarter_size) + (quarter + rotation & 3)
    return ti.select((pattern_size & 3 == 0) & (sample < pattern_size), index, sample)


@Kernel
def _find_contrast(
    schedule: Ref[Schedule], sums: WordArray, width: I32, height: I32, flags: OutputArray
) -> None:
    """Flag each 2x2 block whose window's sums differ by more than one sample may."""
    ti.loop_config(block_dim=schedule.get_block_size(1024))
    for block in range((width + 1 >> 1) * (height + 1 >> 1)):
        left, top, right, bottom = get_block_window(block, width, height)
        low, high = ti.Vector([1e38] * 4), ti.Vector([-1e38] * 4)
        for row in range(top, bottom):
            for column in range(left, right):
                pixel_sum = PixelSum.table(sums)[row * width + column]
                r, g, b = pixel_sum.radiance
                value = ti.Vector([r, g, b, pixel_sum.background_transmittance])
                low, high = fast_min(value, low), fast_max(value, high)
        brightness = (high.xyz + 0.1 * max_component(high.xyz)) / PixelSum.table(sums)[0].count
        excess = max_component(high.xyz - low.xyz - _MAX_CONTRAST * brightness)
        flags[block] = (excess > 0) | (high[3] - low[3] > _MAX_COVERAGE_RANGE)


def group_pixels(buffers: AccumulationBuffers) -> tuple[Buffer, list[PixelGroup]]:
    """Return a list of the pixels that need more than the pilot in `buffers`, as one group."""
    width, height = buffers.size
    flags = np.empty(((height + 1) // 2, (width + 1) // 2), np.int32)
    _find_contrast(buffers.device, buffers.main.array, width, height, flags.reshape(-1))
    is_refined = (flags != 0).repeat(2, axis=1).repeat(2, axis=0)[:height, :width]
    is_refined[0, 0] = True  # so that no pass is empty
    pixels = np.flatnonzero(is_refined).astype(np.int32)
    return Buffer.from_array(buffers.device, pixels), [PixelGroup(0, len(pixels))]
