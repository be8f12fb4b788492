"""Traced depth, IDs and shadows, against analytic geometry and the rasterizer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ti_render as tr
from tests.support.scenes import (
    ALL_OUTPUTS,
    BLUE,
    RED,
    SQUARE_CORNERS,
    compute_pixel_centers,
    make_diffuse_mesh,
    make_directional_light,
    make_feature_scene,
    make_front_camera,
    make_pbr_mesh,
    make_phong_scene,
    make_pinhole_camera,
    make_quad,
    make_scene,
    make_square,
    make_triangle_soup,
    make_unlit_mesh,
    normalize,
    render_frame,
)
from tests.support.traced import (
    on_software_vulkan,
    parametrize_tracers,
    trace_frame,
    trace_radiance,
)

pytestmark = pytest.mark.tracer

K0_Y, K0_X = (np.indices((480, 640)) - np.array([239.5, 319.5])[:, None, None]) / 500


def make_sloped_quad(z, dz_dx, half_size):
    return make_quad(
        np.column_stack([SQUARE_CORNERS * half_size, z + dz_dx * SQUARE_CORNERS[:, 0] * half_size])
    )


def trace_aovs(scene, camera, size=None):
    """All tracing methods compute AOVs with the same kernel, so one method is enough."""
    return trace_frame(scene, tr.PathTrace(), camera, size, ALL_OUTPUTS[2:])


def test_orthographic_depth_is_metric():
    frame = trace_aovs(
        make_scene(make_square(5)), tr.Camera.orthographic((0, 0, 1), near=0.05, far=100), (9, 7)
    )
    assert_allclose([frame.depth, frame.distance], 1, rtol=1e-6)


@pytest.mark.parametrize("depths", [(50, 50.001), (50.001, 50)])
def test_planes_a_millimetre_apart_sort_at_fifty_metres(bvh_layout, depths):
    scene = make_scene(make_sloped_quad(depths[0], 0.4, 60), make_sloped_quad(depths[1], 0.4, 70))
    frame = trace_aovs(scene, make_pinhole_camera(near=1e-4, far=1e12))
    assert (frame.instance == np.argmin(depths)).all()
    assert_allclose(frame.depth, 50 / (1 - 0.4 * K0_X), rtol=1e-5)


def test_depth_is_along_the_axis_at_pixel_centres():
    frame = trace_aovs(make_scene(make_square(2, z=1)), make_pinhole_camera(near=0.1))
    assert_allclose(frame.depth, 1, rtol=1e-6)
    assert_allclose(frame.distance, np.sqrt(1 + K0_X**2 + K0_Y**2), rtol=1e-6)
    depth = trace_aovs(make_scene(make_sloped_quad(2, 1, 1.5)), make_pinhole_camera()).depth
    assert_allclose(depth[240, 319:321], [1.998002, 2.002002], rtol=1e-6)


@parametrize_tracers
def test_the_optical_axis_lands_on_the_principal_point(tracer):
    camera = tr.Camera.from_opencv([[500, 0, 100], [0, 500, 50], [0, 0, 1]], size=(128, 96))
    frame = trace_frame(make_scene(make_unlit_mesh(make_square(0.001, z=1))), tracer(4), camera)
    assert np.argwhere(frame.instance == 0).tolist() == [[50, 100]]
    assert np.argwhere(frame.radiance[..., 0] > 0.01).tolist() == [[50, 100]]


@parametrize_tracers
def test_samples_never_blend_depths_or_labels(tracer):
    scene = tr.Scene()
    scene.add(make_square(0.6, z=2), label=1)
    scene.add(make_square(0.2, z=1), label=70000, rotation=tr.rotation((0, 0, 1), 20))
    frame = trace_frame(scene, tracer(4, filter="gaussian"), make_pinhole_camera(), (40, 30))
    assert set(frame.label.flat) == {-1, 1, 70000}
    assert set(frame.depth.round(5).flat) == {0, 1, 2}


@parametrize_tracers
@pytest.mark.parametrize(("far", "first_row"), [(None, 290), (5, 340)])
def test_a_floor_that_passes_behind_the_camera(tracer, far, first_row):
    frame = trace_frame(
        make_scene(make_unlit_mesh(make_quad(np.insert(SQUARE_CORNERS * 10, 1, 1, 1)))),
        tracer(1),
        make_pinhole_camera(far=far),
    )
    assert_array_equal(frame.instance == 0, np.indices((480, 640))[0] >= first_row)
    assert np.mean((frame.color[..., 3] > 0) != frame.instance + 1) < 1e-5
    assert_allclose(frame.depth[479], 2.08768, rtol=1e-5)


@parametrize_tracers
@pytest.mark.parametrize(("near", "far"), [(4.5, 5.5), (None, 5.25), (-0.5, 0.5), (-0.5, 0)])
def test_orthographic_near_and_far_clip_exactly(tracer, bvh_layout, near, far):
    middle = 5 if far > 1 else 0
    camera = tr.Camera.orthographic((0, 0, middle), (0, 0, -1), near=near, far=far)
    frame = trace_frame(
        make_scene(make_unlit_mesh(make_sloped_quad(0, -1, 1))), tracer(1), camera, (16, 16)
    )
    depth = middle + (np.arange(16) - 7.5) / 8
    for is_visible in (frame.instance[8] == 0, frame.color[8, :, 3] > 0):
        assert_array_equal(is_visible, (depth > (near or 0)) & (depth < far))


@parametrize_tracers
def test_a_camera_inside_a_cube_sees_no_background(rng, tracer):
    scene = make_scene(make_unlit_mesh(tr.shapes.box(2)))
    for _ in range(100):
        eye, (direction, up) = rng.uniform(-0.999, 0.999, 3), rng.normal(size=(2, 3))
        camera = tr.Camera.perspective(eye, eye + direction, up, rng.uniform(10, 150))
        frame = trace_frame(scene, tracer(2), camera, (24, 16))
        assert (frame.color == 255).all()
        assert 0 <= frame.barycentric.min() <= frame.barycentric.max() <= 1


@parametrize_tracers
def test_a_sphere_of_200_000_triangles_in_16_pixels_has_no_holes(tracer):
    scene = make_scene(make_unlit_mesh(tr.shapes.sphere(1, 448), double_sided=False))
    frame = trace_frame(scene, tracer(64), make_front_camera(3), (24, 24))
    radius = np.hypot(*compute_pixel_centers((24, 24), 24).T[:2])
    assert (frame.color[radius < 7.25] == 255).all()
    assert frame.radiance[..., 0].sum() == pytest.approx(np.pi * 64, rel=0.01)


@parametrize_tracers
@pytest.mark.parametrize("double_sided", [True, False])
@pytest.mark.parametrize("order", [1, -1])
def test_at_equal_depth_a_front_face_wins(rng, tracer, bvh_layout, double_sided, order):
    back = tr.Geometry(make_square().positions, make_square().triangles[:, ::-1])
    meshes = [
        make_unlit_mesh(g, c, double_sided=double_sided)
        for g, c in ((make_square(), RED), (back, BLUE))
    ]
    scene = make_scene(*meshes[::order])
    for side, color in [(1, RED), (-1, BLUE)] * 6:
        camera = tr.Camera.perspective((*rng.uniform(-2, 2, 2), side * rng.uniform(0.2, 3)))
        pixels = trace_frame(scene, tracer(4), camera, (32, 32), "color").color
        assert pixels[..., 3].any()
        assert (pixels[pixels[..., 3] > 0, :3] == 255 * color).all()


@parametrize_tracers
@pytest.mark.parametrize("moved", ["vertices", "node"])
def test_map_coordinates_render_like_the_origin(tracer, bvh_layout, moved):
    def trace_at_offset(offset):
        scene, torus, baked = tr.Scene(), tr.shapes.torus(), offset * (moved == "vertices")
        geometry = tr.Geometry(torus.positions + baked, torus.triangles, torus.normals)
        scene.add(geometry, position=offset - baked)
        scene.add(tr.PointLight(offset + 2, intensity=20))
        camera = tr.Camera.perspective(offset + np.array([1, 2, 3]), offset)
        return trace_frame(scene, tracer(1, 1), camera, (48, 36))

    at_origin, far_away = trace_at_offset(np.zeros(3)), trace_at_offset(np.full(3, 3e7))
    assert_array_equal(far_away.triangle, at_origin.triangle)
    assert_allclose(far_away.depth, at_origin.depth, atol=1e-5)
    assert_allclose(far_away.radiance, at_origin.radiance, atol=1e-3)


@parametrize_tracers
def test_zero_area_and_edge_on_triangles_keep_outputs_finite(rng, tracer):
    a, b = rng.uniform((-1, -1, 1), (1, 1, 3), (2, 100, 3))
    kinds = [(a, a, a), (a, b, b), (a, b, (a + b) / 2), (a, b, a + b), (a, b, 0 * a)]
    geometry = make_triangle_soup(
        [np.stack(each, axis=1) for each in kinds], uvs=rng.random((1500, 2))
    )
    scene = make_scene(
        make_diffuse_mesh(geometry, texture=np.eye(8), emission=2), make_square(9, z=9)
    )
    frame = trace_frame(scene, tracer(4), make_pinhole_camera(), (64, 48))
    assert all(np.isfinite(frame[name]).all() for name in ALL_OUTPUTS)


def test_triangles_through_the_eye_occlude_nothing(rng):
    a, b = rng.uniform((-1, -1, 1), (1, 1, 3), (2, 100, 3))
    scene = make_scene(make_triangle_soup(np.stack([a, b, 0 * a], axis=1)), make_square(9, z=9))
    assert (trace_aovs(scene, make_pinhole_camera(), (64, 48)).instance == 1).mean() > 0.99


@parametrize_tracers
def test_new_positions_show_in_the_next_frame_only(tracer, bvh_layout):
    square = make_square(5, z=1)
    scene = make_scene(square)
    before = trace_frame(scene, tracer(1), make_pinhole_camera(), (8, 6))
    square.positions = square.positions * (1, 1, 2)
    assert_allclose(
        trace_frame(scene, tracer(1), make_pinhole_camera(), (8, 6)).depth,
        2 * before.depth,
        rtol=1e-6,
    )
    assert_allclose(before.depth, 1, rtol=1e-6)


@parametrize_tracers
@pytest.mark.parametrize("scale", [1e-6, 1e-3, 1, 1e3, 1e6])
@pytest.mark.parametrize("shift", [0, 3e7])
def test_plane_has_no_self_shadowing(tracer, bvh_layout, scale, shift):
    rotation, position = tr.rotation((1, 2, 3), 50), np.full(3, shift * min(scale, 1))
    scene, light = tr.Scene(), tr.DirectionalLight()
    scene.add(
        make_diffuse_mesh(tr.shapes.plane(20, 12)),
        position=position,
        rotation=rotation,
        scale=scale,
    )
    scene.add(light)
    camera = tr.Camera.perspective(position + rotation.matrix @ (1, 3, 1) * scale, position)
    for angle in np.radians([1, 5, 30, 90]):
        light.direction = rotation.matrix @ (np.cos(angle), -np.sin(angle), 0)
        assert_allclose(
            trace_radiance(scene, tracer(4), camera, (24, 24)), np.sin(angle), rtol=1e-3
        )


@parametrize_tracers
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize("is_exact", [False, True])
def test_sphere_has_no_shadow_terminator_artifacts(tracer, scale, is_exact):
    material, scene = tr.PhongMaterial(1, specular=0), make_scene(tr.DirectionalLight((-1, 0, 0)))
    exact_sphere = tr.Spheres([(0, 0, 0)], 1, material=material)
    scene.add(exact_sphere if is_exact else tr.Mesh(tr.shapes.sphere(1, 24), material), scale=scale)
    camera = tr.Camera.orthographic((0, 0, 5 * scale), height=scale)
    actual = trace_radiance(scene, tracer(16, 1), camera, (32, 32))[..., 0]
    assert_allclose(actual, compute_pixel_centers((32, 32), 1)[..., 0].clip(0), atol=0.015)


@parametrize_tracers
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_point_light_shadow_has_expected_size(tracer, bvh_layout, scale):
    light = tr.PointLight((0, 0, 2 * scale), intensity=scale**2)
    scene = make_scene(
        make_diffuse_mesh(make_square(3 * scale)),
        make_diffuse_mesh(make_square(scale / 2, scale), double_sided=False),
        light,
    )
    camera = tr.Camera.orthographic((0, 0, scale / 2), height=4 * scale)
    actual = trace_radiance(scene, tracer(1, 1), camera, (16, 16))[..., 0]
    assert_array_equal(actual == 0, abs(compute_pixel_centers((16, 16), 4)).max(axis=-1) < 1)


@parametrize_tracers
def test_a_mirrored_single_sided_mesh_is_its_mirror_image(tracer, bvh_layout):
    def trace_mirrored(side):
        scene = make_scene(tr.DirectionalLight((side, -1, -1)))
        mesh = make_diffuse_mesh(tr.shapes.sphere(0.7), double_sided=False)
        scene.add(mesh, position=(0.2 * side, 0, 0), scale=(side, 1, 1))
        return trace_radiance(scene, tracer(256), size=(12, 12))

    assert trace_mirrored(1).max() > 0.9
    assert_allclose(trace_mirrored(-1)[:, ::-1], trace_mirrored(1), atol=0.03)


@pytest.mark.parametrize(
    "make_test_scene",
    [pytest.param(make_phong_scene, marks=on_software_vulkan), make_feature_scene],
)
def test_depth_and_ids_match_rasterizer(bvh_layout, make_test_scene):
    traced = trace_aovs(make_test_scene(), None, (120, 90))
    rasterized = render_frame(make_test_scene(), size=(120, 90))
    is_same_triangle = (traced.instance == rasterized.instance) & (
        traced.triangle == rasterized.triangle
    )
    assert is_same_triangle.mean() > 0.99
    assert_array_equal(traced.label[is_same_triangle], rasterized.label[is_same_triangle])
    for name in ("depth", "distance"):
        assert_allclose(
            traced[name][is_same_triangle], rasterized[name][is_same_triangle], rtol=1e-3
        )
    assert_allclose(
        traced.barycentric[is_same_triangle], rasterized.barycentric[is_same_triangle], atol=0.02
    )


@parametrize_tracers
@pytest.mark.parametrize(
    "material",
    [
        tr.PhongMaterial((0.8, 0.4, 0.2), specular=0.2),
        tr.PhongMaterial(0.5, specular=0.3, highlight="phong", emission=0.1),
        tr.PBRMaterial((0.9, 0.6, 0.2), metallic=1, roughness=0.4),
        tr.PBRMaterial(
            RED, clearcoat=1, clearcoat_roughness=0.4, normal_texture=[[[0.7, 0.5, 0.9]]]
        ),
        tr.PBRMaterial(0.3, sheen=BLUE, sheen_roughness=0.5, specular=0.5),
    ],
)
def test_direct_lighting_matches_rasterizer(tracer, material):
    scene = make_scene(
        tr.Mesh(make_square(3), material), make_directional_light((1, -1, -2), intensity=1)
    )
    scene.add(tr.PointLight((1, 1, 2), intensity=3, color=(1, 0.5, 0.2), range=6))
    scene.add(tr.SpotLight((-1, 0, 2), (0.3, 0, -1), intensity=4, outer_degrees=60))
    camera = tr.Camera.perspective((0.5, -1, 3), fov=30)
    method = tr.PathTrace(16384, 1) if tracer is tr.PathTrace else tr.Whitted(16)
    expected = render_frame(scene, camera, (8, 8), ssaa=4).radiance
    assert_allclose(trace_radiance(scene, method, camera), expected, rtol=0.02, atol=0.003)


@parametrize_tracers
def test_specular_highlight_matches_rasterizer(tracer):
    scene = make_scene(
        make_pbr_mesh(make_square(), 0, roughness=0),
        make_directional_light(normalize((0, 0.01, -1))),
    )
    expected = render_frame(scene, make_front_camera(), (8, 8)).radiance
    assert_allclose(trace_radiance(scene, tracer(4)), expected, rtol=0.02)
