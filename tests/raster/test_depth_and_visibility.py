"""Depth, IDs and depth-test results, on scenes with analytic answers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ti_render as tr
from tests.support.scenes import (
    ALL_OUTPUTS,
    BLUE,
    RED,
    SQUARE_CORNERS,
    assert_frames_equal,
    make_front_camera,
    make_phong_scene,
    make_pinhole_camera,
    make_quad,
    make_scene,
    make_square,
    make_triangle_soup,
    make_unlit_mesh,
    render_frame,
)

RAY_Y, RAY_X = (np.indices((480, 640)) - np.array([239.5, 319.5])[:, None, None]) / 500


def make_slope(z, slope_x, half_size):
    """The square part of the plane z + per_x * x."""
    return make_quad(
        np.column_stack(
            [SQUARE_CORNERS * half_size, z + slope_x * SQUARE_CORNERS[:, 0] * half_size]
        )
    )


def make_floor(half_size):
    """A square at y = 1, which is below `make_pinhole_camera`."""
    return make_quad(np.insert(SQUARE_CORNERS * half_size, 1, 1, axis=1))


def test_orthographic_depth_is_metric():
    camera = tr.Camera.orthographic((0, 0, 1), near=0.05, far=100)
    frame = render_frame(make_scene(make_square(5)), camera, (64, 48))
    assert_allclose(frame.depth, 1, rtol=1e-6)
    assert_allclose(frame.distance, 1, rtol=1e-6)


def test_depth_precision_does_not_depend_on_near_and_far():
    frame = render_frame(
        make_scene(make_slope(50, 0.4, 60)), make_pinhole_camera(near=1e-4, far=1e12)
    )
    assert_allclose(frame.depth, 50 / (1 - 0.4 * RAY_X), rtol=1e-5)


@pytest.mark.parametrize("depths", [(50, 50.001), (50.001, 50)])
def test_planes_a_millimetre_apart_sort_at_fifty_metres(depths):
    scene = make_scene(make_slope(depths[0], 0.4, 60), make_slope(depths[1], 0.4, 70))
    frame = tr.render(scene, make_pinhole_camera(near=1e-4, far=1e12), outputs="instance")
    assert (frame.instance == np.argmin(depths)).all()


def test_depth_is_along_the_axis_and_distance_along_the_ray():
    frame = render_frame(make_scene(make_square(2, z=1)), make_pinhole_camera(near=0.1))
    assert_allclose(frame.depth, 1, rtol=1e-6)
    assert_allclose(frame.distance, np.sqrt(1 + RAY_X**2 + RAY_Y**2), rtol=1e-6)


@pytest.mark.parametrize(("msaa", "ssaa"), [(4, 1), (8, 2)])
def test_anti_aliasing_never_blends_depths(msaa, ssaa):
    scene = make_scene(make_square(5, z=2))
    scene.add(make_square(0.2, z=1), rotation=tr.rotation((0, 0, 1), 20))
    assert set(
        np.unique(render_frame(scene, make_pinhole_camera(), (160, 120), msaa, ssaa).depth)
    ) == {1, 2}


def test_depth_is_taken_at_pixel_centres():
    depth = render_frame(make_scene(make_slope(2, 1, 1.5)), make_pinhole_camera(), msaa=4).depth
    assert_allclose(depth[240, 319:321], [1.998002, 2.002002], rtol=1e-6)


@pytest.mark.parametrize(("msaa", "ssaa"), [(4, 1), (2, 3)])
def test_anti_aliasing_never_blends_labels(msaa, ssaa):
    scene = tr.Scene()
    scene.add(make_slope(2, 0.5, 0.5), label=1)
    scene.add(make_slope(2, -0.5, 0.5), label=70000, rotation=tr.rotation((0, 0, 1), 20))
    assert set(
        np.unique(render_frame(scene, make_pinhole_camera(), (160, 120), msaa, ssaa).label)
    ) == {-1, 1, 70000}


@pytest.mark.parametrize(("far", "first_row"), [(None, 290), (5, 340)])
def test_floor_crossing_the_eye_plane_is_clipped(far, first_row):
    frame = render_frame(make_scene(make_floor(10)), make_pinhole_camera(far=far))
    assert (frame.instance[first_row:] == 0).all()
    assert (frame.instance[:first_row] == -1).all()
    assert_allclose(frame.depth[479], 2.08768, rtol=1e-5)


@pytest.mark.parametrize("half_size", [1e3, 1e4, 1e5, 1e6])
def test_huge_floor_reaches_the_horizon_and_occludes_geometry_below(half_size):
    scene = make_scene(make_floor(half_size))
    scene.add(make_floor(1), position=(0, 0.02, 4))
    frame = render_frame(scene, make_pinhole_camera())
    assert (frame.instance[241:] == 0).all()
    assert (frame.instance[:240] == -1).all()
    assert_allclose(frame.depth[241:], 1 / RAY_Y[241:], rtol=1e-4)


@pytest.mark.parametrize("half_size", [1e2, 1e5])
def test_huge_floor_has_exact_depth_under_a_rotated_camera(half_size):
    rotation = tr.rotation((1, 0, 0), 40) @ tr.rotation((0, 1, 0), 25)
    frame = render_frame(
        make_scene(make_floor(half_size)),
        make_pinhole_camera(camera_from_world=tr.transform(rotation=rotation)),
    )
    rays = np.stack([RAY_X, RAY_Y, np.ones_like(RAY_X)], axis=-1) @ rotation.matrix
    assert_allclose(frame.depth, 1 / rays[..., 1], rtol=1e-4)


@pytest.mark.parametrize(("near", "far"), [(4.5, 5.5), (None, 5.25), (-0.5, 0.5), (-0.5, 0)])
def test_orthographic_near_and_far_planes_clip_exactly(near, far):
    middle = 5 if far > 1 else 0
    camera = tr.Camera.orthographic((0, 0, middle), (0, 0, -1), near=near, far=far)
    frame = render_frame(make_scene(make_slope(0, -1, 1)), camera, (16, 16))
    depth = middle + (np.arange(16) - 7.5) / 8
    assert_array_equal(frame.instance[8] == 0, (depth > (near or 0)) & (depth < far))


@pytest.mark.parametrize("distance", [1e-9, 1e-4, 1e9])
def test_nothing_is_clipped_without_near_and_far(distance):
    frame = render_frame(
        make_scene(make_square(distance, z=distance)), make_pinhole_camera(), (32, 24)
    )
    assert_allclose(frame.depth, distance, rtol=1e-6)


@pytest.mark.parametrize("double_sided", [True, False])
@pytest.mark.parametrize("red_first", [True, False])
def test_depth_tie_goes_to_the_front_face(rng, double_sided, red_first):
    front = make_square()
    back = tr.Geometry(front.positions, front.triangles[:, ::-1])
    meshes = [
        make_unlit_mesh(g, c, double_sided=double_sided) for g, c in ((front, RED), (back, BLUE))
    ]
    scene = make_scene(*meshes[:: 1 if red_first else -1])
    for side, color in [(1, RED), (-1, BLUE)] * 6:
        eye = (*rng.uniform(-2, 2, 2), side * rng.uniform(0.2, 3))
        pixels = tr.render(scene, tr.Camera.perspective(eye), size=(48, 48)).color
        assert pixels[..., 3].any()
        assert (pixels[pixels[..., 3] > 0, :3] == 255 * color).all()


def test_depth_tie_goes_to_the_first_primitive():
    sphere = tr.shapes.sphere(1, 24)
    duplicated = tr.Geometry(sphere.positions, np.vstack([sphere.triangles] * 2))
    for size in ((24, 24), (200, 200)):  # small triangles, and large
        frame = render_frame(make_scene(duplicated, duplicated, duplicated), size=size)
        assert set(np.unique(frame.instance)) == {-1, 0}
        assert frame.triangle.max() < len(sphere.triangles)


def make_grid(half_size, cell_count):
    """A square at z = 0 that faces +Z, of `cell_count` x `cell_count` quads."""
    centres = np.indices((cell_count, cell_count)).reshape(2, -1).T * 2 + 1
    corners = ((centres[:, None] + SQUARE_CORNERS) / cell_count - 1) * half_size
    corners = np.insert(corners, 2, 0, axis=2)
    return make_triangle_soup(corners[:, [[0, 1, 2], [0, 2, 3]]].reshape(-1, 3, 3))


def make_tilted_stack(rng, meshes):
    """Return a scene of coplanar `meshes`, labelled in order, and a camera in front of them."""
    scene = tr.Scene(0)
    group = scene.add(rotation=tr.rotation(rng.normal(size=3), rng.uniform(10, 50)))
    for label, mesh in enumerate(meshes):
        scene.add(mesh, parent=group, label=label, rotation=tr.rotation((0, 0, 1), 25 * label))
    make_camera = rng.choice([tr.Camera.perspective, tr.Camera.orthographic])
    return scene, make_camera((*rng.uniform(-1, 1, 2), 4))


@pytest.mark.parametrize("cell_counts", [(1, 1, 1), (40, 70, 90), (1, 70, 3), (40, 1, 90)])
def test_first_of_tilted_coplanar_surfaces_wins(rng, cell_counts):
    grids = list(map(make_grid, (0.5, 0.9, 1.4), cell_counts))
    for _ in range(8):
        state, masks = rng.bit_generator.state, []
        for count in (1, 2, 3):
            rng.bit_generator.state = state
            labels = render_frame(*make_tilted_stack(rng, grids[:count]), (64, 64)).label
            masks.append(labels != -1)
        assert masks[0].any()
        assert_array_equal(labels, np.select(masks, [0, 1, 2], -1))


@pytest.mark.parametrize("opacities", [(0.5, 0.5, 1), (0.5, 1, 0.5), (1, 0.5, 0.5), (0.5,) * 3])
def test_tilted_coplanar_layers_blend_once_each_in_scene_order(rng, opacities):
    meshes = [
        make_unlit_mesh(make_grid(half_size, cell_count), color, opacity=opacity)
        for half_size, cell_count, color, opacity in zip(
            (9, 10, 11), (1, 30, 4), np.eye(3), opacities, strict=True
        )
    ]
    expected = opacities * np.cumprod([1, *np.subtract(1, opacities[:2])])
    for _ in range(4):
        radiance = render_frame(*make_tilted_stack(rng, meshes), (48, 48), msaa=4).radiance
        assert_allclose(radiance[12:36, 12:36], np.broadcast_to(expected, (24, 24, 3)), atol=1e-6)


def test_a_single_sided_face_is_invisible_from_behind():
    scene = make_scene(make_unlit_mesh(make_square(), double_sided=False))
    for make_camera in (tr.Camera.perspective, tr.Camera.orthographic):
        assert render_frame(scene, make_camera((0, 0, 2)), (8, 8)).color.all()
        assert not render_frame(scene, make_camera((0, 0, -2)), (8, 8)).color.any()


@pytest.mark.parametrize("moved", ["vertices", "node"])
def test_map_coordinates_render_like_the_origin(moved):
    torus, eye, shift = tr.shapes.torus(), np.array([1, 2, 3]), np.full(3, 3e7)

    def render_at_offset(offset):
        scene = tr.Scene()
        baked = offset * (moved == "vertices")
        geometry = tr.Geometry(torus.positions + baked, torus.triangles, torus.normals)
        scene.add(geometry, position=offset - baked)
        scene.add(tr.PointLight(offset + 2, intensity=20, shadows=False))
        return render_frame(scene, tr.Camera.perspective(eye + offset, offset), (96, 72))

    at_origin, shifted = render_at_offset(0 * shift), render_at_offset(shift)
    assert_array_equal(shifted.triangle, at_origin.triangle)
    assert_allclose(shifted.depth, at_origin.depth, atol=1e-5)
    assert_allclose(shifted.radiance, at_origin.radiance, atol=1e-4)


@pytest.mark.parametrize("shading", ["phong", "gouraud", "flat"])
def test_zero_area_and_edge_on_triangles_keep_outputs_finite(rng, shading):
    a, b = rng.uniform((-1, -1, 1), (1, 1, 3), (2, 100, 3))
    degenerate = [(a, a, a), (a, b, b), (a, b, (a + b) / 2)]
    edge_on = [(a, b, a + b), (a, b, 0 * a), (a, b, -a - b), (a, b, a + b + 1e-6)]
    corners = np.concatenate([np.stack(item, axis=1) for item in degenerate + edge_on])
    geometry = make_triangle_soup(corners, uvs=rng.random((corners.size // 3, 2)))
    material = tr.PhongMaterial(1, tr.Texture(np.eye(8), "anisotropic"), shading=shading)
    frame = render_frame(
        make_scene(tr.Mesh(geometry, material), make_square(9, z=9)),
        make_pinhole_camera(),
        (160, 120),
        msaa=8,
    )
    for name in ALL_OUTPUTS:
        assert np.isfinite(frame[name]).all(), name
    assert (frame.instance == 1).mean() > 0.99


def test_rendering_is_deterministic():
    first = render_frame(make_phong_scene(), size=(150, 100), msaa=4)
    for seed in (1, 2, 3):
        render_frame(make_phong_scene(seed), size=(70 * seed, 90), msaa=8)
        assert_frames_equal(render_frame(make_phong_scene(), size=(150, 100), msaa=4), first)


def test_the_order_of_triangles_does_not_matter(rng):
    corners = rng.uniform(-1, 1, (2000, 1, 3)) + rng.normal(0, 0.1, (2000, 3, 3))
    order = rng.permutation(2000)
    original, permuted = (
        render_frame(make_scene(make_triangle_soup(c)), make_front_camera(), (80, 80))
        for c in (corners, corners[order])
    )
    assert_array_equal(np.append(order, -1)[permuted.triangle], original.triangle)
    assert_array_equal(permuted.depth, original.depth)
