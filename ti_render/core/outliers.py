"""Finds the stray points of a scan, which framing ignores."""

import numpy as np

from ti_render.core.validation import Array

_MIN_POINT_COUNT = 100  # fewer points were probably placed on purpose
_MAX_SAMPLE_COUNT = 1 << 14
_INLIER_QUANTILE, _MAX_DISTANCE_RATIO = 0.95, 2.0
_MIN_BACKDROP_RATIO, _SUBJECT_RATIO = 5.0, 1.25  # relative to the median distance


def select_inliers(points: Array, may_have_backdrop: bool = False) -> Array | slice:
    """Return an index into Nx3 `points` that omits those far beyond the rest.

    An outlier is over twice as far from the median as 95% of the points are. With
    `may_have_backdrop`, if those 95% reach far beyond the nearest half, only the subject is kept.
    """
    if len(points) < _MIN_POINT_COUNT:
        return slice(None)
    sample_indices = np.random.default_rng(0).integers(len(points), size=_MAX_SAMPLE_COUNT)
    samples = points if len(points) <= _MAX_SAMPLE_COUNT else points[sample_indices]
    centre = np.median(samples, axis=0)
    distances = np.linalg.norm(samples.astype(np.float64) - centre, axis=1)
    median, quantile = np.quantile(distances, [0.5, _INLIER_QUANTILE])
    has_backdrop = may_have_backdrop and quantile > _MIN_BACKDROP_RATIO * median
    limit = _SUBJECT_RATIO * median if has_backdrop else _MAX_DISTANCE_RATIO * quantile
    offsets = points - centre
    is_inlier = np.einsum("ij,ij->i", offsets, offsets, dtype=np.float64) <= limit * limit
    return slice(None) if limit == 0 or is_inlier.all() else np.flatnonzero(is_inlier)
