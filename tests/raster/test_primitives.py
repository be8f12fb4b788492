"""Points, lines, analytic spheres and the wireframe overlay."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ti_render as tr
from tests.support.scenes import (
    BLUE,
    GREEN,
    RED,
    compute_pixel_centers,
    make_directional_light,
    make_front_camera,
    make_scene,
    make_square,
    make_unlit_mesh,
    normalize,
    render_frame,
    render_radiance,
)

SIZE = (32, 32)
WIDE_CAMERA = tr.Camera.perspective((0, 0, 0), (0, 0, -1), fov=90)
RAYS = compute_pixel_centers(SIZE) - (0, 0, 1)


@pytest.mark.parametrize("ssaa", [1, 2])
@pytest.mark.parametrize("size", [2, 6])
def test_a_point_is_a_square_of_its_size_at_any_distance(size, ssaa):
    scene, expected = tr.Scene(), np.full(SIZE, -1)
    scene.add(tr.Points([(-1, 1, -2), (50, 0, -100), (0, 0, 3)], np.eye(3), size), label=4)
    for index, (row, column) in enumerate([(8, 8), (16, 24)]):
        expected[row - size // 2 : row + size // 2, column - size // 2 : column + size // 2] = index
    frame = render_frame(scene, WIDE_CAMERA, SIZE, msaa=4, ssaa=ssaa)
    assert_array_equal(frame.triangle, expected)
    assert_array_equal(frame.label, np.where(expected < 0, -1, 4))
    assert_allclose(frame.depth, np.array([2, 100, 0])[expected], rtol=1e-5)
    assert_allclose(frame.radiance, np.array([RED, GREEN, 0 * BLUE])[expected], atol=1e-5)


def test_points_lines_and_meshes_are_depth_tested_together():
    points = tr.Points([(-0.5, 0, 1), (0.5, 0, -1)], RED, 4)
    line = tr.Lines([(-1, 0.5, -1), (1, 0.5, 1)], width=2)
    frame = render_frame(make_scene(make_square(), points, line), make_front_camera(), SIZE)
    assert frame.instance[16, [8, 24]].tolist() == [1, 0]
    assert_array_equal(frame.instance[8], np.repeat([0, 2], 16))


@pytest.mark.parametrize("width", [0.5, 1.5, 5])
@pytest.mark.parametrize("slope", [0.13, 0.6])
def test_a_line_covers_its_width(width, slope):
    line = tr.Lines([(-2, -2 * slope, 0), (2, 2 * slope, 0)], colors=1, width=width)
    columns = render_radiance(make_scene(line), SIZE, msaa=8)[..., 0].sum(axis=0)
    assert_allclose(columns.mean(), width * np.hypot(1, slope), rtol=0.03)
    assert columns.std() < 0.2


def test_segments_report_their_index_and_blend_their_colours():
    ends = [(-1, 0.5, 0), (1, 0.5, 0), (-1, -0.5, 0), (1, -0.5, 0)]
    lines = tr.Lines(ends, [(2, 3), (0, 1)], [RED, BLUE, GREEN, GREEN], width=2)
    frame = render_frame(make_scene(lines), make_front_camera(), SIZE)
    t = (np.arange(32) + 0.5) / 32
    assert (frame.triangle[7:9] == 1).all() and (frame.triangle[23:25] == 0).all()
    assert (frame.triangle >= 0).sum() == 4 * 32
    assert_allclose(frame.radiance[8], np.outer(1 - t, RED) + np.outer(t, BLUE), atol=0.04)


@pytest.mark.parametrize("order", [1, -1])
def test_line_crossing_the_eye_plane_keeps_its_width_and_depth(order):
    line = tr.Lines([(1, 0, 5), (1, 0, -4)][::order], width=2)
    frame = render_frame(make_scene(line), WIDE_CAMERA, SIZE)
    assert_array_equal((frame.depth[:, 20:] > 0).sum(axis=0), 2)
    assert not frame.depth[:, :19].any()
    assert_allclose(1 / frame.depth[16, 20:], RAYS[16, 20:, 0], atol=1 / 16)  # a pixel


def intersect_spheres(origins, rays, centers, radii):
    """Return each ray's nearest sphere index, its hit parameter t, and its normal."""
    offsets, rays = centers - origins[..., None, :], rays[..., None, :]
    a, b = (rays * rays).sum(-1), (offsets * rays).sum(-1)
    discriminant = b * b - a * ((offsets * offsets).sum(-1) - radii**2)
    distances = np.where(discriminant > 0, (b - np.sqrt(abs(discriminant))) / a, np.inf)
    index, distance = distances.argmin(axis=-1), np.nan_to_num(distances.min(axis=-1), posinf=0)
    normals = normalize(origins + rays[..., 0, :] * distance[..., None] - centers[index])
    return np.where(distance > 0, index, -1), distance, normals


@pytest.mark.parametrize("is_parallel", [True, False])
def test_spheres_match_a_ray_tracer(rng, is_parallel):
    centers, radii = rng.uniform((-2, -2, -5), (2, 2, -2), (40, 3)), rng.uniform(0.1, 0.7, 40)
    colors, light = rng.random((40, 3)), normalize([1, 2, 2])
    camera, origins, rays = WIDE_CAMERA, 0 * RAYS, RAYS
    if is_parallel:
        camera = tr.Camera.orthographic((0, 0, 0), (0, 0, -1), height=4)
        origins, rays = compute_pixel_centers(SIZE, 4), RAYS * (0, 0, 1)
    index, depth, normals = intersect_spheres(origins, rays, centers, radii)
    scene = make_scene(make_directional_light(-light))
    spheres = tr.Spheres(centers / 2, radii / 2, colors, tr.PhongMaterial(specular=0))
    scene.add(spheres, scale=2)
    frame = render_frame(scene, camera, SIZE)
    assert_array_equal(frame.triangle, index)
    assert_allclose(frame.depth, depth, rtol=1e-4)
    expected = colors[index] * ((normals @ light).clip(0) * (index >= 0))[..., None]
    assert_allclose(frame.radiance, expected, atol=2e-3)


def test_a_camera_inside_a_sphere_sees_its_far_side():
    assert_allclose(
        render_frame(make_scene(tr.Spheres([(0, 0, 0)], 3)), WIDE_CAMERA, SIZE).distance,
        3,
        rtol=1e-5,
    )


def test_a_sphere_beside_the_eye_is_still_drawn():
    centers = np.array([(1.2, 0, -0.3)])
    index, depth, _ = intersect_spheres(0 * RAYS, RAYS, centers, np.ones(1))
    assert (index == 0).any()
    assert_allclose(
        render_frame(make_scene(tr.Spheres(centers, 1)), WIDE_CAMERA, SIZE).depth, depth, rtol=1e-4
    )


def test_sphere_silhouette_is_anti_aliased():
    sphere = tr.Spheres([(0.03, 0.01, 0)], 0.3, material=tr.UnlitMaterial())
    assert_allclose(
        render_radiance(make_scene(sphere), SIZE, msaa=8)[..., 0].sum(), np.pi * 4.8**2, rtol=0.01
    )


@pytest.mark.parametrize("ssaa", [1, 2])
def test_the_wireframe_follows_visible_edges_at_its_width(ssaa):
    scene = make_scene(make_unlit_mesh(make_square(), BLUE), make_unlit_mesh(make_square(0.5, -1)))
    actual = render_radiance(scene, SIZE, ssaa=ssaa, wireframe=RED, wire_width=4)
    x, y, _ = np.moveaxis(compute_pixel_centers(SIZE, 32), -1, 0)
    distance = np.minimum(16 - np.maximum(abs(x), abs(y)), abs(x - y) / np.sqrt(2))
    assert_allclose(actual[distance < 1.45] - RED, 0, atol=0.1)
    assert_allclose(actual[distance > 2.6] - BLUE, 0, atol=1e-5)
    assert_allclose(actual[16, 4:-4, 0].sum(), 4 * np.sqrt(2), rtol=0.05)


@pytest.mark.parametrize(("distance", "surface_count", "depth"), [(3, 2, 2), (0.5, 1, 1.5)])
def test_both_surfaces_of_a_transparent_sphere_blend(distance, surface_count, depth):
    scene = make_scene(tr.Spheres([(0, 0, 0)], 1, material=tr.UnlitMaterial(1, opacity=0.5)))
    frame = render_frame(scene, tr.Camera.perspective((0, 0, distance)), (9, 9))
    assert frame.color[4, 4, 3] == round(255 * (1 - 0.5**surface_count))
    assert frame.depth[4, 4] == pytest.approx(depth)
