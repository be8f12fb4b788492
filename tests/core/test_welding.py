"""Vertex welding, against brute force."""

import numpy as np
import pytest

from ti_render.core.welding import MIN_TOLERANCE, weld_equal_rows, weld_points


@pytest.mark.parametrize("tolerance", [MIN_TOLERANCE, 1e-6])
def test_points_within_the_tolerance_are_welded_and_no_others(rng, tolerance):
    points = np.vstack([np.eye(3), rng.random((2000, 3))])
    neighbors = points + rng.uniform(-0.99, 0.99, points.shape) * tolerance
    first_indices = weld_points(np.vstack([points, neighbors]), tolerance)
    assert first_indices.tolist() == 2 * list(range(len(points)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rows_are_welded_only_if_equal(rng, dtype):
    rows = rng.choice([-1, -0.0, 0.0, 1], (300, 4)).astype(dtype)
    representatives, weld_ids = weld_equal_rows(rows)
    np.testing.assert_array_equal(rows[representatives][weld_ids], rows)
    assert len(representatives) == len(set(map(tuple, rows.tolist())))
