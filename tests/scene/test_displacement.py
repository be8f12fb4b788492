"""Displacement mapping: sampling, subdivision and watertightness."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ti_render as tr

pytestmark = pytest.mark.filterwarnings("error")

NOISE = np.random.default_rng(0).random((16, 16))


def count_boundary_edges(geometry):
    """Count the half-edges with no opposite half-edge between identical positions."""
    corners = np.unique(geometry.positions, axis=0, return_inverse=True)[1].ravel()
    triangles = corners[geometry.triangles]
    edges = set(zip(triangles.ravel(), np.roll(triangles, 1, axis=1).ravel(), strict=True))
    return sum((b, a) not in edges for a, b in edges)


def test_linear_height_ramp_tilts_plane():
    plane = tr.displace(tr.shapes.plane(), [[-1.0, 1.0]], 0.5, subdivisions=3)
    assert len(plane.triangles) == 128 and len(plane.positions) == 81 and plane.normals is None
    assert_allclose(plane.positions[:, 1], (2 * plane.uvs[:, 0] - 1).clip(-0.5, 0.5), atol=1e-6)
    a, b, c = plane.positions[plane.triangles.T]
    assert_allclose(np.cross(b - a, c - a)[:, 1], 1 / 64)


def test_uint8_heights_are_not_srgb_decoded():
    sphere = tr.displace(tr.shapes.sphere(segments=16), np.uint8([[51]]), 5)
    assert_allclose(np.linalg.norm(sphere.positions, axis=1), 2, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"wrap": "repeat"}, [0.5, 0, 0.5, 1, 0.5]),
        ({"wrap": "clamp", "filter": "nearest"}, [0, 0, 1, 1, 1]),
        ({"wrap": "mirror", "transform": [(1, 0, 1), (0, 1, 0)]}, [1, 1, 0.5, 0, 0]),
    ],
)
def test_height_texture_uses_its_sampler_settings(options, expected):
    plane = tr.displace(tr.shapes.plane(), tr.Texture([[0.0, 1.0]], **options), 1, 2)
    assert_allclose(plane.positions[:, 1], np.take(expected, (4 * plane.uvs[:, 0]).astype(int)))


@pytest.mark.parametrize("has_normals", [True, False])
@pytest.mark.parametrize("shape", ["box", "sphere", "cylinder", "cone", "torus"])
def test_closed_shapes_stay_watertight(shape, has_normals):
    geometry = tr.shapes.box() if shape == "box" else getattr(tr.shapes, shape)(segments=8)
    if not has_normals:
        geometry.normals = None
    assert count_boundary_edges(tr.displace(geometry, NOISE, 0.2, subdivisions=2)) == 0


def test_box_corners_move_along_diagonals():
    box = tr.shapes.box()
    box.normals = None
    assert_allclose(np.abs(tr.displace(box, [[1.0]], 3**0.5).positions), 1.5, atol=1e-6)


def test_float64_positions_and_vertex_colors_are_preserved():
    plane = tr.shapes.plane()
    plane.positions, plane.colors = plane.positions.astype(float) + 1e7, np.ones((4, 3))
    displaced = tr.displace(plane, [[1.0]], 1e-3, 1)
    assert_allclose(displaced.positions[:, 1] - 1e7, 1e-3, rtol=1e-4)
    assert displaced.colors.shape == (9, 3)


def test_empty_geometry_stays_empty():
    assert not len(tr.displace(tr.Geometry([], [], uvs=[]), NOISE, 1, 1).triangles)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((None, NOISE, 1), "geometry must be"),
        ((tr.Geometry(np.eye(3), [(0, 1, 2)]), NOISE, 1), "no uvs"),
        ((tr.shapes.box(), [1, 2], 1), "heights must have shape"),
        ((tr.shapes.box(), NOISE, np.nan), "scale"),
        ((tr.shapes.box(), NOISE, 1, -1), "subdivisions"),
        ((tr.shapes.box(), NOISE, 1, 12), "the limit is"),
    ],
)
def test_invalid_argument_error_names_the_argument(arguments, message):
    with pytest.raises(tr.Error, match=message):
        tr.displace(*arguments)
