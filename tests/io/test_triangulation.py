"""Triangulation of concave, degenerate and self-intersecting polygons."""

import numpy as np
import pytest

import ti_render as tr
from ti_render.io.polygons import triangulate

DART = [(0, 0), (2, 1), (4, 0), (2, 3)]
L_SHAPE = [(0, 0), (2, 0), (2, 1), (1, 1), (1, 2), (0, 2)]
L_SHAPE_WITH_REDUNDANT_VERTICES = [
    (0, 0),
    (1, 0),
    (2, 0),
    (2, 0),
    (2, 1),
    (1, 1),
    (1, 2),
    (0, 2),
    (0, 1),
]
KEYHOLE = [(0, 0), (3, 0), (3, 3), (0, 3), (0, 0), (1, 1), (1, 2), (2, 2), (2, 1), (1, 1)]


def compute_area_vectors(points, sizes):
    a, b, c = points[triangulate(points, np.arange(len(points)), np.array(sizes)).T]
    return np.cross(b - a, c - a) / 2


@pytest.mark.parametrize(
    ("outline", "area"),
    [(DART, 4), (L_SHAPE, 3), (L_SHAPE_WITH_REDUNDANT_VERTICES, 3), (KEYHOLE, 8)],
)
def test_area_and_winding_are_preserved_for_any_start_and_plane(outline, area):
    rng = np.random.default_rng(0)
    for start in range(len(outline)):
        for axes in [np.eye(3), *(tr.Quaternion(*q).matrix for q in rng.normal(size=(6, 4)))]:
            points = np.roll(outline, start, axis=0) @ axes[:2] + 1e6
            areas = compute_area_vectors(points, [len(points)]) @ axes[2]
            assert len(areas) == len(outline) - 2
            assert areas.min() > -1e-6
            assert areas.sum() == pytest.approx(area)


def test_star_polygons_of_mixed_size_keep_their_order():
    rng = np.random.default_rng(1)
    sizes, outlines, expected = rng.integers(3, 12, 200), [], []
    for size in sizes:
        angles = (np.arange(size) + rng.uniform(0, 0.4, size)) * 2 * np.pi / size
        x, y = rng.uniform(0.1, 1, size) * [np.cos(angles), np.sin(angles)]
        outlines.append(np.column_stack([x, y, 0 * x]))
        expected.append((x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2)
    areas = compute_area_vectors(np.vstack(outlines), sizes)[:, 2]
    assert areas.min() >= 0
    assert np.bincount(np.repeat(np.arange(200), sizes - 2), areas) == pytest.approx(expected)


def test_self_intersecting_and_degenerate_polygons_give_n_minus_2_triangles():
    self_intersecting = np.random.default_rng(2).normal(size=(30, 3))
    assert (
        len(compute_area_vectors(np.vstack([self_intersecting, np.zeros((6, 3))]), [30, 6])) == 32
    )
