"""Graded patch sizes: small around the objects on a large floor, and growing with the distance."""

import math
from typing import NamedTuple

import numpy as np

from ti_render.baking.radiosity import patches
from ti_render.core.validation import Array

DEFAULT_SQUARE_COUNT = 1500  # squares of side `patch_size` in the scene's total area
_MIN_SIZE_RATIO = 3  # of a floor's diagonal to that of the bounds of everything smaller
_GROWTH_RATE = 0.15  # of an edge's length, per unit of distance from the objects


class PatchSizes(NamedTuple):
    """Edge lengths: `min_length` within the 2x3 `bounds`, and up to `max_length` far from them."""

    bounds: Array
    min_length: float
    max_length: float

    def compute_limits(self, midpoints: Array, lengths: Array) -> Array:
        """Return each edge's maximum length. It depends only on that edge, so no crack opens."""
        offsets = midpoints - midpoints.clip(*self.bounds)
        distances = (patches.compute_lengths(offsets) - lengths / 2).clip(0)
        return np.asarray(np.minimum(self.min_length + _GROWTH_RATE * distances, self.max_length))


def choose_patch_sizes(
    instances: list[Array], is_emitter: list[bool], patch_size: float | None
) -> PatchSizes:
    """`instances` are Tx3x3 triangles. Emitters do not count as objects that need small patches."""
    points = np.concatenate(instances)
    areas = patches.compute_lengths(patches.compute_vector_areas(points))
    length = patch_size or math.sqrt(areas.sum() / DEFAULT_SQUARE_COUNT)
    lows, highs = points.min(axis=1), points.max(axis=1)
    if patch_size is None:
        counts = [len(each) for each in instances]
        instance_sizes = [np.linalg.norm(np.ptp(each, axis=(0, 1))) for each in instances]
        receivers = np.flatnonzero(~np.repeat(is_emitter, counts))
        # A floor is a large instance, or else the large triangles of one.
        for sizes in np.repeat(instance_sizes, counts), patches.compute_lengths(highs - lows):
            rows = receivers[np.argsort(sizes[receivers], kind="stable")]
            if len(rows := rows[: _count_small_items(lows[rows], highs[rows], sizes[rows])]):
                bounds = np.array([lows[rows].min(axis=0), highs[rows].max(axis=0)])
                footprint = np.sort(np.ptp(bounds, axis=0))[1:].prod()
                min_length = math.sqrt((areas[rows].sum() + footprint) / DEFAULT_SQUARE_COUNT)
                return PatchSizes(bounds, min(min_length, length), length)
    return PatchSizes(np.array([lows.min(axis=0), highs.max(axis=0)]), length, length)


def _count_small_items(lows: Array, highs: Array, sizes: Array) -> int:
    """Return the length of the longest prefix of ascending `sizes` that the next one dwarfs."""
    diagonals = patches.compute_lengths(np.maximum.accumulate(highs) - np.minimum.accumulate(lows))
    return int(np.flatnonzero(sizes[1:] > _MIN_SIZE_RATIO * diagonals[:-1]).max(initial=-1)) + 1
