"""Supplied and generated normals, recovered from three coloured lights along the axes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ti_render as tr
from tests.support.scenes import (
    compute_pixel_centers,
    make_diffuse_mesh,
    make_directional_light,
    make_front_camera,
    make_scene,
    make_square,
    make_triangle_soup,
    normalize,
    render_frame,
)

SIZE = (48, 48)
POINTS = compute_pixel_centers(SIZE)


def make_normal_reader(geometry):
    """Return a function that renders the current HxWx3 normals of `geometry`."""
    lights = [make_directional_light(color=(1, 1, 1), direction=(0, 0, -1)) for _ in range(3)]
    scene = make_scene(make_diffuse_mesh(geometry), *lights)

    def read_normals():
        halves = []
        for sign in (1, -1):
            for light, axis in zip(lights, np.eye(3), strict=True):
                light.color, light.direction = axis, -sign * axis
            halves.append(render_frame(scene, make_front_camera(), SIZE).radiance)
        return halves[0] - halves[1]

    return read_normals


def make_ridge(dihedral_degrees, **options):
    """Two slopes that meet along x = 0."""
    drop = np.tan(np.radians(dihedral_degrees / 2))
    positions = [(x, y, -drop * abs(x)) for x in (-1, 0, 1) for y in (-1, 1)]
    return tr.Geometry(positions, [(0, 2, 3), (0, 3, 1), (2, 4, 5), (2, 5, 3)], **options)


def compute_ridge_normals(dihedral_degrees, is_smooth):
    x, half = POINTS[..., :1], np.radians(dihedral_degrees / 2)
    face = np.sign(x) * (np.sin(half), 0, 0) + (0, 0, np.cos(half))
    return normalize(np.abs(x) * face + (1 - np.abs(x)) * (0, 0, 1)) if is_smooth else face


@pytest.mark.parametrize(
    ("dihedral_degrees", "options", "is_smooth"),
    [
        (30, {}, True),
        (60, {}, False),
        (90, {}, False),
        (60, {"crease_degrees": 70}, True),
        (30, {"crease_degrees": 0}, False),
    ],
)
def test_edges_are_smoothed_only_below_the_crease_angle(dihedral_degrees, options, is_smooth):
    normals = make_normal_reader(make_ridge(dihedral_degrees, **options))()
    assert_allclose(normals, compute_ridge_normals(dihedral_degrees, is_smooth), atol=1e-3)


@pytest.mark.parametrize("is_unindexed", [False, True])
def test_indexed_and_unindexed_spheres_get_radial_normals(is_unindexed):
    sphere = tr.shapes.sphere(1.6, 48)
    sphere.normals = None
    geometry = make_triangle_soup(sphere.positions[sphere.triangles]) if is_unindexed else sphere
    expected = POINTS / 1.6
    expected[..., 2] = np.sqrt(1 - (expected**2).sum(axis=-1))
    assert_allclose(make_normal_reader(geometry)(), expected, atol=0.012)


def test_generated_normals_follow_edits():
    geometry = make_ridge(30)
    read_normals = make_normal_reader(geometry)
    read_normals()
    geometry.positions = make_ridge(80).positions
    assert_allclose(read_normals(), compute_ridge_normals(80, is_smooth=False), atol=1e-3)
    geometry.crease_degrees = 100
    assert_allclose(read_normals(), compute_ridge_normals(80, is_smooth=True), atol=1e-3)
    geometry.normals = np.tile((0, 3, 4), (6, 1))
    assert_allclose(read_normals() - (0, 0.6, 0.8), 0, atol=1e-3)
    geometry.normals = None
    assert_allclose(read_normals(), compute_ridge_normals(80, is_smooth=True), atol=1e-3)


@pytest.mark.parametrize("length", [1e-25, 1, 1e25])
def test_supplied_normals_may_have_any_length(length):
    normals = make_normal_reader(make_square(normals=np.tile((3, 0, 4), (4, 1)) * length))()
    assert_allclose(normals - (0.6, 0, 0.8), 0, atol=1e-4)


def test_zero_normals_fall_back_to_the_face():
    assert_allclose(
        make_normal_reader(make_square(normals=np.zeros((4, 3))))() - (0, 0, 1), 0, atol=1e-4
    )


def test_subsampled_fan_has_an_axial_apex_normal():
    angle = np.linspace(0, 2 * np.pi, 1000, endpoint=False)
    rim = np.column_stack([2 * np.cos(angle), 2 * np.sin(angle), np.full(1000, -0.4)])
    index = np.arange(1000)
    triangles = np.column_stack([np.full(1000, 1000), index, (index + 1) % 1000])
    normals = make_normal_reader(tr.Geometry(np.vstack([rim, (0, 0, 0)]), triangles))()
    assert_allclose(normals[23:25, 23:25] - (0, 0, 1), 0, atol=0.01)


def test_mesh_with_zero_scale_on_one_axis_is_lit():
    scene = make_scene(make_directional_light())
    scene.add(make_diffuse_mesh(make_square()), scale=(1, 1, 0))
    assert_allclose(render_frame(scene, make_front_camera(), SIZE).radiance, 1, atol=1e-5)
