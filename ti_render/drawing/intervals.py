"""Sets of parameter intervals on segments, where 0 is a segment's start and 1 its end."""

from typing import NamedTuple

import numpy as np

from ti_render.core.validation import Array


class Intervals(NamedTuple):
    segment: Array
    start: Array
    stop: Array

    def select(self, keep_mask: Array) -> "Intervals":
        return Intervals(*(column[keep_mask] for column in self))

    def get_covered_segments(self) -> Array:
        """Return the indices of the segments that a single interval covers entirely."""
        return np.asarray(self.segment[self.stop - self.start == 1])


def make_full_intervals(segments: Array) -> Intervals:
    return Intervals(segments, np.zeros(len(segments)), np.ones(len(segments)))


def compute_union(interval_sets: list[Intervals], min_length: Array) -> Intervals:
    """Merge into sorted, disjoint intervals.

    Gaps shorter than the segment's `min_length` are closed, including gaps at its ends.
    """
    segment, start, stop = map(
        np.concatenate, zip(make_full_intervals(np.empty(0, int)), *interval_sets, strict=True)
    )
    start = np.where(start < min_length[segment], 0, start)
    stop = np.where(stop > 1 - min_length[segment], 1, stop)
    # With starts and stops sorted independently, a gap is a stop that precedes the next start.
    by_start, by_stop = np.lexsort((start, segment)), np.lexsort((stop, segment))
    segment, start, stop = segment[by_start], start[by_start], stop[by_stop]
    is_first = np.ones(len(segment), bool)
    is_first[1:] = (segment[1:] != segment[:-1]) | (start[1:] > stop[:-1] + min_length[segment[1:]])
    return Intervals(segment[is_first], start[is_first], stop[np.roll(is_first, -1)])


def compute_complement(intervals: Intervals, segment_count: int) -> Intervals:
    """Return the complement of sorted, disjoint `intervals` on `segment_count` segments."""
    full = make_full_intervals(np.arange(segment_count))
    by_start = np.argsort(np.concatenate([full.segment, intervals.segment]), kind="stable")
    segment = np.concatenate([intervals.segment, full.segment])
    by_stop = np.argsort(segment, kind="stable")
    start = np.concatenate([full.start, intervals.stop])[by_start]
    stop = np.concatenate([intervals.start, full.stop])[by_stop]
    return Intervals(segment[by_stop], start, stop).select(start < stop)
