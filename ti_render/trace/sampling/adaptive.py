"""Unbiased adaptive sampling: noisy regions get two or four paths for each sample.

The first samples are a pilot. Pixels are coloured as a checkerboard, and a pixel's rate depends
only on the pilots of the other colour. It is thus independent of the pixel's own paths, whose plain
mean stays unbiased.
"""

from typing import NamedTuple

import numpy as np

from ti_render.backend.buffers import Buffer
from ti_render.backend.fastmath import dot, fast_max, fast_min
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import Record, as_words
from ti_render.backend.types import F32, I32, OutputArray, Ref, WordArray, func, ti
from ti_render.core.validation import Array
from ti_render.film.accumulator import AccumulationBuffers, PixelSum

_RATES = (1, 2, 4)
_MIN_PILOT_SAMPLES, _MAX_PILOT_SAMPLES = 4, 32
_WINDOW_MARGIN = 2  # pixels around a 2x2 block
_DARK_FRACTION = 0.3  # of the mean brightness; in darker regions, noise is relative to this instead
_MIN_NOISE = 0.02  # relative standard deviation of one path; a smoother region gets no more paths

_WindowStatistics = Record(variance=F32, brightness=F32)


class PixelGroup(NamedTuple):
    """The pixels from `start` to `end` of a pixel list, which get `rate` paths for each sample."""

    start: int
    end: int
    rate: int = 1

    def count_paths(self, sample_count: int, pilot_samples: int) -> int:
        """Return each pixel's paths after `sample_count` samples. The pilot's deficit is made up
        over as many further samples.
        """
        boosted_count = min(sample_count, max(2 * (sample_count - pilot_samples), 0))
        return sample_count + (self.rate - 1) * boosted_count


def choose_pilot_samples(sample_count: int) -> int:
    """Return the pilot's length, a power of two; 0 if `sample_count` is too low to adapt."""
    if sample_count < 4 * _MIN_PILOT_SAMPLES:
        return 0
    return min(1 << (sample_count // 4).bit_length() - 1, _MAX_PILOT_SAMPLES)


@func
def get_block_window(block: I32, width: I32, height: I32) -> tuple[I32, I32, I32, I32]:
    """Return the left, top, right and bottom of the window around a 2x2 block of pixels."""
    x, y = 2 * (block % (width + 1 >> 1)), 2 * (block // (width + 1 >> 1))
    return (
        ti.max(x - _WINDOW_MARGIN, 0),
        ti.max(y - _WINDOW_MARGIN, 0),
        ti.min(x + 2 + _WINDOW_MARGIN, width),
        ti.min(y + 2 + _WINDOW_MARGIN, height),
    )


@Kernel
def _measure_windows(
    schedule: Ref[Schedule], sums: WordArray, width: I32, height: I32, rows: OutputArray
) -> None:
    """For each colour of each 2x2 block, average the other colour's pixels around the block."""
    ti.loop_config(block_dim=schedule.get_block_size(1024))
    for index in range((width + 1 >> 1) * (height + 1 >> 1) * 2):
        left, top, right, bottom = get_block_window(index >> 1, width, height)
        variance, brightness, count = 0.0, 0.0, 1e-9
        for row in range(top, bottom):
            column = left + (row + index + 1 & 1)
            while column < right:
                pixel_sum = PixelSum.table(sums)[row * width + column]
                mean = pixel_sum.radiance / pixel_sum.count
                square = fast_min(dot(mean, mean), 1e30)
                variance += fast_max(
                    fast_min(pixel_sum.second_moment / pixel_sum.count, 1e30) - square, 0.0
                )
                brightness += ti.sqrt(square)
                count, column = count + 1, column + 2
        statistics = _WindowStatistics.table(rows)[index]
        statistics.variance, statistics.brightness = variance / count, brightness / count


def _choose_rate_indices(statistics: Array) -> Array:
    """Return an index into `_RATES` for each of one colour's `_WindowStatistics`.

    The optimal rate is proportional to the standard deviation, here relative to the brightness.
    """
    brightness = statistics["brightness"]
    dark_level = _DARK_FRACTION * float(brightness.mean(dtype=np.float64))
    noise = np.sqrt(statistics["variance"] / (brightness**2 + (dark_level**2 + 1e-30)))
    threshold = max(2**0.5 * float(noise.mean(dtype=np.float64)), _MIN_NOISE)
    return np.asarray((noise > threshold).astype(np.uint8) + (noise > 2 * threshold))


def group_pixels(buffers: AccumulationBuffers) -> tuple[Buffer, list[PixelGroup]]:
    """Return a list of all pixels, sorted by rate, and its non-empty groups.

    `buffers` must hold just the pilot samples.
    """
    width, height = buffers.size
    statistics = _WindowStatistics.zeros((height + 1) // 2 * ((width + 1) // 2) * 2)
    _measure_windows(buffers.device, buffers.main.array, width, height, as_words(statistics))
    indices = np.empty((height + height % 2, width + width % 2), np.uint8)
    for color in range(2):
        block_indices = _choose_rate_indices(statistics[color::2]).reshape(len(indices) // 2, -1)
        indices[::2, color::2] = indices[1::2, 1 - color :: 2] = block_indices
    pixels = [np.flatnonzero(indices[:height, :width] == index) for index in range(len(_RATES))]
    ends = np.cumsum([len(each) for each in pixels]).tolist()
    groups = map(PixelGroup, [0, *ends], ends, _RATES)
    pixel_list = Buffer.from_array(buffers.device, np.concatenate(pixels, dtype=np.int32))
    return pixel_list, [group for group in groups if group.end > group.start]
