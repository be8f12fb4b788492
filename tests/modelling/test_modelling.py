"""Curves, fractals, voxels, patterns, transforms and colour spaces, against known answers."""

import colorsys
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ti_render as tr
from ti_render import modelling

SADDLE = [[(0, 1, 0), (1, 1, 1)], [(0, 0, 1), (1, 0, 0)]]


def compute_volume(geometry):
    """The signed volume about an exterior point: correct only for a closed, outward-facing mesh."""
    return np.linalg.det(geometry.positions[geometry.triangles] + (3, 5, 7)).sum() / 6


def is_watertight(geometry):
    corners = np.unique(geometry.positions + 0.0, axis=0, return_inverse=True)[1].ravel()
    starts, ends = corners[geometry.triangles], corners[np.roll(geometry.triangles, 1, axis=1)]
    edges = sorted(zip(starts.flat, ends.flat, strict=True))
    return edges == sorted((b, a) for a, b in edges)


def test_a_quadratic_is_a_parabola():
    curve, t = modelling.BezierCurve([(0, 0), (0.5, 0), (1, 1)]), np.linspace(0, 1, 7)
    assert_allclose(curve.at(t), np.c_[t, t * t])
    assert_allclose(curve.derivative().at(t), np.c_[t**0, 2 * t])
    assert_allclose(curve.lines(6).positions, np.c_[t, t * t, 0 * t])
    assert is_watertight(curve.tube(0.1))


@pytest.mark.parametrize("degree", [0, 1, 3, 1200])
def test_split_curves_coincide_with_the_original(degree, rng):
    curve, t = modelling.BezierCurve(rng.random((degree + 1, 3))), np.linspace(0, 1, 5)
    before, after = curve.split(0.3)
    assert_allclose(before.at(t), curve.at(0.3 * t))
    assert_allclose(after.at(t), curve.at(0.3 + 0.7 * t))


def test_a_patch_has_analytic_front_facing_normals():
    geometry = modelling.BezierPatch(SADDLE).geometry(4)
    u, v = geometry.uvs.T
    assert_allclose(geometry.positions, np.c_[u, 1 - v, u + v - 2 * u * v])
    normals = np.c_[2 * v - 1, 1 - 2 * u, u**0]
    assert_allclose(geometry.normals / geometry.normals[:, 2:], normals, atol=1e-5)
    a, b, c = geometry.positions[geometry.triangles].swapaxes(0, 1)
    assert (np.cross(b - a, c - a)[:, 2] > 0).all()
    fan = modelling.BezierPatch([[(0, 1, 0)] * 2, [(0, 0, 0), (1, 0, 0)]]).geometry(2)
    assert_allclose(fan.normals, [(0, 0, 1)] * 9)


@pytest.mark.parametrize("closed", [False, True])
def test_a_tube_is_watertight_and_its_volume_is_area_times_length(closed):
    angle = np.linspace(0, 2 * np.pi if closed else 4, 400)
    path = np.c_[np.cos(2 * angle), np.sin(2 * angle), 0 * angle] * (2 + np.cos(3 * angle))[:, None]
    path[:, 2] = np.sin(3 * angle)
    geometry = modelling.tube(path, 0.1, 64, closed=closed, colors=np.abs(path))
    length = np.linalg.norm(np.diff(path, axis=0), axis=1).sum()
    assert is_watertight(geometry)
    assert compute_volume(geometry) == pytest.approx(np.pi * 0.01 * length, rel=0.003)


def test_a_tube_is_finite_with_duplicate_points_and_a_reversal():
    path = [(0, 0, 0), (0, 0, 0), (0, 0, 1), (0, 0, 0.5)]
    assert np.isfinite(modelling.tube(path, [1, 1, 0.5, 0]).positions).all()


def test_the_snowflake_has_its_known_length_and_area():
    x, y = modelling.koch(6).T
    assert np.hypot(np.diff(x), np.diff(y)).sum() == pytest.approx(3 * (4 / 3) ** 6)
    area = (x[1:] @ y[:-1] - x[:-1] @ y[1:]) / 2
    assert area == pytest.approx(np.sqrt(3) / 20 * (8 - 3 * (4 / 9) ** 6))
    custom_curve = modelling.koch(1, [(1, 1), (1, 3)], [(5, 5), (6, 6), (7, 5)])
    assert_allclose(custom_curve, [(1, 1), (0, 2), (1, 3)], atol=1e-12)


def test_terrain_spans_its_bounds_and_follows_roughness():
    smooth, rough = (modelling.terrain(5, (4, 2), 0.5, each, seed=3) for each in (0.3, 0.7))
    assert_allclose([rough.positions.min(0), rough.positions.max(0)], [(-2, 0, -1), (2, 0.5, 1)])
    steps = [np.abs(np.diff(g.positions[:, 1].reshape(33, 33), 2)).mean() for g in (smooth, rough)]
    assert steps[1] > 5 * steps[0]
    assert_array_equal(rough.positions, modelling.terrain(5, (4, 2), 0.5, 0.7, seed=3).positions)


def test_voxels_enclose_their_cells_with_no_inner_faces(rng):
    filled = rng.random((5, 6, 7)) < 0.5
    geometry = modelling.voxels(filled, size=0.5)
    assert is_watertight(geometry)
    assert compute_volume(geometry) == pytest.approx(filled.sum() / 8)
    assert len(modelling.voxels(np.ones((2, 2, 2), bool)).triangles) == 48
    assert len(modelling.voxels(np.zeros((2, 2, 2), bool), np.ones((2, 2, 2, 3))).triangles) == 0


def test_voxels_take_a_palette_or_a_colour_for_each_cell():
    cells, palette = np.array([[[1]], [[0]], [[2]]]), np.eye(3)
    for colors in (palette, palette[cells]):
        geometry = modelling.voxels(cells, colors)
        assert_array_equal(geometry.colors, palette[1 + (geometry.positions[:, 0] > 0)])


def test_patterns_have_their_documented_values():
    assert_array_equal(modelling.checker(2, 2, 1, 0)[..., 0], np.eye(2))
    luminance = modelling.convert_color(modelling.color_bars(8)[0], "rgb", "xyz")[:, 1]
    assert (np.diff(luminance) < 0).all()
    assert len(np.unique(modelling.uv_grid(16, 4).reshape(-1, 3), axis=0)) == 16
    assert modelling.zone_plate(33)[16, 16] == 1
    for pattern in (
        modelling.checker,
        modelling.color_bars,
        modelling.uv_grid,
        modelling.zone_plate,
        modelling.noise,
    ):
        assert tr.Texture(pattern(20)).pixels.shape[:2] == (20, 20)


def test_noise_tiles_smoothly():
    noise = modelling.noise(128, octaves=2)
    assert np.ptp(noise) > 0.7
    for axis in (0, 1):
        assert np.abs(noise - np.roll(noise, 1, axis)).max() < 0.07
    assert not np.array_equal(noise, modelling.noise(128, octaves=2, seed=1))


def test_transforms_and_shears_map_known_points():
    matrix = modelling.transform_2d((10, 0), 90, (2, 3), about=(1, 1))
    assert_allclose(modelling.apply(matrix, [(1, 1), (2, 1), (1, 2)]), [(11, 1), (11, 3), (8, 1)])
    assert_allclose(modelling.apply(modelling.shear_2d(xy=2), (1, 3)), (7, 3))
    assert_allclose(modelling.apply(modelling.shear(yz=2, zx=1), (1, 2, 3)), (1, 8, 4))
    assert_allclose(modelling.apply(np.diag([1, 1, 2]), (4, 6)), (2, 3))


def test_slerp_follows_the_shorter_arc_at_constant_speed():
    interpolated = tr.rotation((1, 2, 3), 10).slerp(tr.rotation((1, 2, 3), 290), 0.25)
    assert_allclose(interpolated.matrix, tr.rotation((1, 2, 3), -10).matrix)


def test_color_conversions_match_references_and_round_trip(rng):
    colors = np.vstack([rng.random((50, 3)), np.eye(3), [(0, 0, 0), (0.5, 0.5, 0.5)]])
    assert_allclose(
        modelling.convert_color(colors, "rgb", "hsv"), [colorsys.rgb_to_hsv(*c) for c in colors]
    )
    assert_allclose(
        modelling.convert_color("#ff0000", "rgb", "xyz"), (0.4124, 0.2126, 0.0193), atol=1e-4
    )
    assert_allclose(modelling.convert_color(np.uint8([255, 0, 0]), "srgb", "cmy"), (0, 1, 1))
    for a, b in itertools.permutations(("rgb", "srgb", "cmy", "hsv", "xyz"), 2):
        converted = modelling.convert_color(modelling.convert_color(colors, "rgb", a), a, b)
        assert_allclose(modelling.convert_color(converted, b, "rgb"), colors, atol=1e-7)


@pytest.mark.parametrize(
    ("call", "expected_message"),
    [
        (lambda: modelling.BezierCurve([]), "points"),
        (lambda: modelling.BezierCurve([(0, 0)]).at(np.nan), "t must"),
        (lambda: modelling.BezierPatch(SADDLE[:1]), "2 rows"),
        (lambda: modelling.BezierPatch(SADDLE).at([0, 1], [0, 0, 0]), "u and v"),
        (lambda: modelling.tube([(1, 1), (1, 1)], 1), "distinct"),
        (lambda: modelling.tube(np.eye(3), [1, 2]), "radius"),
        (lambda: modelling.tube(np.eye(3), 1, colors=[(1, 0, 0)]), "colors"),
        (lambda: modelling.koch(40), "levels"),
        (lambda: modelling.koch(1, generator=[(0, 0), (1, 1), (0, 0)]), "generator"),
        (lambda: modelling.terrain(20), "levels"),
        (lambda: modelling.voxels(np.ones((2, 2, 2))), "threshold"),
        (lambda: modelling.voxels([[[3]]], np.eye(3)), "colors"),
        (lambda: modelling.noise(4, 8), "cells"),
        (lambda: modelling.checker(0), "size"),
        (lambda: modelling.apply(np.eye(4), (1, 2)), "matrix"),
        (lambda: modelling.apply(np.zeros((3, 3)), (1, 2)), "infinity"),
        (lambda: modelling.convert_color((1, 0, 0), "rgb", "lab"), "target"),
        (lambda: modelling.convert_color("#ff0000", "hsv", "rgb"), "sRGB"),
    ],
)
def test_invalid_input_raises_an_error_that_names_it(call, expected_message):
    with pytest.raises(tr.Error, match=expected_message):
        call()


def test_the_module_imports_lazily_and_without_taichi(run_python):
    run_python(
        "-c",
        "import sys, ti_render as tr; assert 'ti_render.modelling' not in sys.modules; "
        "tr.modelling.koch(1); assert 'taichi' not in sys.modules",
    )


def test_mitred_corners_preserve_the_cross_section():
    geometry = modelling.tube([(0, 0, 0), (2, 0, 0), (2, 2, 0), (2, 1, 1)], 0.1, 128)
    assert compute_volume(geometry) == pytest.approx(np.pi * 0.01 * (4 + 2**0.5), rel=0.002)
