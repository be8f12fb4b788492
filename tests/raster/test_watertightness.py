"""Triangles that share an edge leave no crack, and never both draw a sample."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ti_render as tr
from tests.support.scenes import (
    make_front_camera,
    make_scene,
    make_square,
    make_triangle_soup,
    make_unlit_mesh,
    render_frame,
)


def count_covered_samples(geometry, camera, size, msaa):
    """Return each pixel's covered sample count, summed over the triangles drawn separately."""
    single_triangle = make_triangle_soup(np.eye(3))
    scene, total = make_scene(make_unlit_mesh(single_triangle)), 0
    renderer = tr.Renderer(size, tr.Raster(msaa))
    for corners in geometry.positions[geometry.triangles]:
        single_triangle.positions = corners
        total += renderer.render(scene, camera, "radiance").radiance[..., 0] * msaa
    return np.rint(total)


@pytest.mark.parametrize("msaa", [1, 4, 8])
@pytest.mark.parametrize("step", [1 / 16, 1 / 128, 1e-9], ids=["on centres", "on samples", "free"])
def test_a_sheet_covers_each_sample_once(rng, is_software_vulkan, msaa, step):
    sheet = tr.shapes.plane(3, segments=2 if is_software_vulkan else 5)
    x, _, z = (sheet.positions + rng.uniform(-0.12, 0.12, sheet.positions.shape)).T
    sheet.positions = np.column_stack([np.rint(x / step) * step, np.rint(z / step) * step, x * z])
    assert (count_covered_samples(sheet, make_front_camera(), (16, 16), msaa) == msaa).all()


@pytest.mark.parametrize("near", [None, 0.01])
def test_clipped_neighbours_cover_each_sample_once(rng, is_software_vulkan, near):
    for shape in (tr.shapes.box(4), tr.shapes.sphere(2, 5, 3)):
        for _ in range(1 if is_software_vulkan else 3):
            camera = tr.Camera.perspective(*rng.uniform(-0.6, 0.6, (2, 3)), fov=30, near=near)
            assert (count_covered_samples(shape, camera, (70, 50), 4) == 4).all()


def test_edges_through_pixel_centres_follow_the_top_left_rule():
    frame = render_frame(
        make_scene(make_unlit_mesh(make_square(1.5))), make_front_camera(height=8), (8, 8)
    )
    expected = np.zeros((8, 8), bool)
    expected[2:5, 2:5] = True
    assert_array_equal(frame.instance >= 0, expected)


def test_a_camera_inside_a_cube_sees_no_background(rng, is_software_vulkan):
    scene, renderer = make_scene(make_unlit_mesh(tr.shapes.box(2))), tr.Renderer((32, 24))
    for pose in range(25 if is_software_vulkan else 1000):
        eye = rng.uniform(-0.999, 0.999, 3)
        camera = tr.Camera.perspective(
            eye, eye + rng.normal(size=3), rng.normal(size=3), rng.uniform(10, 150)
        )
        frame = renderer.render(scene, camera, ("color", "triangle", "barycentric"))
        assert (frame.color == 255).all(), pose
        assert frame.triangle.min() >= 0, pose
        assert 0 <= frame.barycentric.min() <= frame.barycentric.max() <= 1, pose


def test_a_sphere_of_200_000_triangles_in_16_pixels_has_no_holes():
    sphere = tr.shapes.sphere(1, 448)
    assert len(sphere.triangles) > 199_000
    frame = render_frame(
        make_scene(make_unlit_mesh(sphere, double_sided=False)),
        make_front_camera(3),
        (24, 24),
        msaa=8,
    )
    radius = np.hypot(*(np.indices((24, 24)) - 11.5))
    assert (frame.color[radius < 7.25] == 255).all()
    assert_array_equal(frame.instance >= 0, radius < 8)
    assert frame.radiance[..., 0].sum() == pytest.approx(np.pi * 64, rel=0.01)


@pytest.mark.parametrize("size", [(1, 1), (1, 70), (33, 1), (31, 33), (30_000, 2), (2, 30_000)])
def test_large_quad_covers_an_image_of_any_shape(size):
    camera = tr.Camera.perspective((0, 0, 2), fov=40 * min(1, size[1] / size[0]))
    frame = render_frame(make_scene(make_unlit_mesh(make_square(10))), camera, size, msaa=4)
    assert frame.color.shape == (size[1], size[0], 4)
    assert (frame.color == 255).all()
    np.testing.assert_allclose(frame.depth, 2, rtol=1e-5)


@pytest.mark.parametrize(("half_size", "fov"), [(1e3, 1), (1e5, 1), (1e4, 0.1)])
def test_huge_quad_is_not_culled_under_a_narrow_fov(half_size, fov):
    camera = tr.Camera.perspective((0, 0, 2), fov=fov)
    assert (
        render_frame(make_scene(make_unlit_mesh(make_square(half_size))), camera, (32, 24)).color
        == 255
    ).all()
