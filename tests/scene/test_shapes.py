"""The built-in shapes are watertight, face outwards, and match analytic areas and volumes."""

from collections import Counter

import numpy as np
import pytest
from numpy import pi
from numpy.testing import assert_allclose

from tests.support.scenes import make_scene, normalize
from ti_render import shapes

SOLIDS = {  # name: (geometry, area, volume, half extents)
    "box": (shapes.box((1, 2, 3)), 22, 6, (0.5, 1, 1.5)),
    "sphere": (shapes.sphere(2), 16 * pi, 32 / 3 * pi, (2, 2, 2)),
    "cylinder": (shapes.cylinder(2, 3), 20 * pi, 12 * pi, (2, 1.5, 2)),
    "cone": (shapes.cone(3, 4), 24 * pi, 12 * pi, (3, 2, 3)),
    "torus": (shapes.torus(2, 0.5), 4 * pi**2, pi**2, (2.5, 0.5, 2.5)),
}
COARSEST = {
    "sphere": shapes.sphere(segments=3),
    "cylinder": shapes.cylinder(segments=3),
    "cone": shapes.cone(segments=3),
    "torus": shapes.torus(segments=3, sides=3),
}


def compute_area_vectors(geometry):
    a, b, c = geometry.positions[geometry.triangles].transpose(1, 0, 2)
    return np.cross(b - a, c - a) / 2


@pytest.mark.parametrize("name", SOLIDS)
def test_area_volume_and_bounds_match_analytic_values(name):
    geometry, area, volume, half_extents = SOLIDS[name]
    vectors, corners = compute_area_vectors(geometry), geometry.positions[geometry.triangles[:, 0]]
    assert np.linalg.norm(vectors, axis=1).sum() == pytest.approx(area, rel=0.01)
    assert (vectors * corners).sum() / 3 == pytest.approx(volume, rel=0.01)
    assert_allclose(make_scene(geometry).bounds, [np.negative(half_extents), half_extents])


@pytest.mark.parametrize(
    "geometry",
    [*(solid[0] for solid in SOLIDS.values()), *COARSEST.values()],
    ids=[*SOLIDS, *(f"coarsest {name}" for name in COARSEST)],
)
def test_each_half_edge_has_exactly_one_opposite(geometry):
    corners = [
        list(map(tuple, triangle)) for triangle in geometry.positions[geometry.triangles].tolist()
    ]
    edges = Counter((triangle[k - 1], triangle[k]) for triangle in corners for k in range(3))
    assert all(count == 1 == edges[end, start] for (start, end), count in edges.items())


@pytest.mark.parametrize("name", SOLIDS)
def test_normals_are_unit_and_agree_with_the_faces(name):
    geometry = SOLIDS[name][0]
    assert_allclose(np.linalg.norm(geometry.normals, axis=1), 1, rtol=1e-6)
    faces = normalize(compute_area_vectors(geometry))[:, None]
    assert (geometry.normals[geometry.triangles] * faces).sum(axis=-1).min() > 0.99


@pytest.mark.parametrize("name", SOLIDS)
def test_uvs_span_unit_square_and_are_not_mirrored(name):
    geometry = SOLIDS[name][0]
    assert_allclose([geometry.uvs.min(axis=0), geometry.uvs.max(axis=0)], [(0, 0), (1, 1)])
    uvs = geometry.uvs[geometry.triangles]
    assert (np.linalg.det(uvs[:, 1:] - uvs[:, :1]) < 0).all()  # v runs downwards


def test_plane_is_horizontal_and_faces_positive_y():
    plane = shapes.plane((2, 3), segments=4)
    assert_allclose(compute_area_vectors(plane), [(0, 6 / 32, 0)] * 32)
    assert_allclose(make_scene(plane).bounds, [(-1, 0, -1.5), (1, 0, 1.5)])
