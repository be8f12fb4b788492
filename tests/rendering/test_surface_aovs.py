"""Position, normal, albedo, UV, flow, attributes and objects, under every method."""

import numpy as np
import pytest

import ti_render as tr
from tests.support.scenes import (
    BLUE,
    RED,
    assert_frames_equal,
    compute_pixel_centers,
    decode_srgb,
    make_diffuse_mesh,
    make_front_camera,
    make_pinhole_camera,
    make_quad,
    make_scene,
    make_square,
    normalize,
)

METHODS = [tr.Raster(), tr.Whitted(), tr.PathTrace(samples=1)]
pytestmark = pytest.mark.parametrize("method", METHODS, ids=lambda item: type(item).__name__)


def make_wall(z, half_size=9.0):
    return make_square(half_size, z)


def compute_pinhole_rays():
    rows, columns = np.mgrid[:480, :640]
    return np.stack([(columns - 319.5) / 500, (rows - 239.5) / 500, np.ones((480, 640))], axis=-1)


def test_depth_distance_and_position_of_a_wall(method):
    outputs = "depth", "distance", "position", "normal"
    frame = tr.render(
        make_scene(make_wall(1)), make_pinhole_camera(near=0.1), method=method, outputs=outputs
    )
    np.testing.assert_allclose(frame.depth, 1, rtol=1e-6)
    np.testing.assert_allclose(
        frame.distance, np.linalg.norm(compute_pinhole_rays(), axis=-1), rtol=2e-6
    )
    np.testing.assert_allclose(frame.position, compute_pinhole_rays(), atol=3e-6)
    np.testing.assert_allclose(frame.normal, np.broadcast_to((0, 0, -1), (480, 640, 3)), atol=1e-6)


@pytest.mark.parametrize("sphere", [tr.shapes.sphere(0.8, 128), tr.Spheres([(0, 0, 0)], 0.8)])
def test_sphere_has_radial_normals_and_a_zero_background(method, sphere):
    scene = tr.Scene()
    scene.add(sphere, position=(0.1, 0, 0), rotation=tr.rotation((1, 2, 3), 40))
    outputs = "position", "normal", "albedo", "uv", "instance"
    frame = tr.render(scene, make_front_camera(), size=(40, 40), method=method, outputs=outputs)
    is_hit, offsets = frame.instance >= 0, frame.position - (0.1, 0, 0)
    assert is_hit.mean() == pytest.approx(np.pi * 0.64 / 4, abs=0.01)
    np.testing.assert_allclose(np.linalg.norm(offsets[is_hit], axis=1), 0.8, atol=1e-3)
    np.testing.assert_allclose(frame.normal[is_hit], normalize(offsets[is_hit]), atol=2e-3)
    assert not any(frame[name][~is_hit].any() for name in outputs[:4])


def test_albedo_and_uv_follow_the_texture(method, rng):
    pixels = rng.integers(0, 256, (8, 8, 3), np.uint8)
    scene = make_scene(make_diffuse_mesh(make_square(), 0.5, texture=tr.Texture(pixels)))
    frame = tr.render(
        scene, make_front_camera(), size=(8, 8), method=method, outputs=("albedo", "uv")
    )
    np.testing.assert_allclose(frame.albedo, decode_srgb(pixels) / 2, atol=1e-3)
    np.testing.assert_allclose(
        frame.uv, compute_pixel_centers((8, 8))[..., :2] * (0.5, -0.5) + 0.5, atol=1e-6
    )


def test_normal_aov_includes_the_normal_map(method):
    tilted = normalize((0.6, 0, 0.8))
    material = tr.PBRMaterial(normal_texture=np.tile(tilted / 2 + 0.5, (2, 2, 1)))
    scene = make_scene(tr.Mesh(make_square(), material))
    frame = tr.render(scene, make_front_camera(), size=(4, 4), method=method, outputs=("normal",))
    np.testing.assert_allclose(frame.normal, np.tile(tilted, (4, 4, 1)), atol=1e-2)


def test_attributes_are_perspective_correct(method):
    slope = make_quad([(-1, -9, 1), (9, -9, 11), (9, 9, 11), (-1, 9, 1)])
    attributes = {"custom_position": slope.positions, "z": slope.positions[:, 2]}
    frame = tr.render(
        make_scene(slope),
        make_pinhole_camera(),
        method=method,
        outputs=("depth",),
        attributes=attributes,
    )
    inner = np.s_[:, 100:600]
    np.testing.assert_allclose(frame["z"][inner], frame.depth[inner], rtol=2e-5)
    expected = compute_pinhole_rays() * frame.depth[..., None]
    np.testing.assert_allclose(frame["custom_position"][inner], expected[inner], atol=1e-4)


def test_flow_combines_node_motion_deformation_and_camera_motion(method):
    scene, camera, sheet = tr.Scene(), make_pinhole_camera(), make_square(0.2)
    node, rest = scene.add(sheet, position=(0, 0, 2), label=1), sheet.positions
    scene.add(make_wall(4), label=2)

    def motion(time):
        node.position = (0.1 * time, 0, 2)
        sheet.positions = rest * (1 + 0.5 * time)
        camera.camera_from_world = tr.transform((0, -0.04 * time, 0))

    frame = tr.render(scene, camera, method=method, outputs=("flow", "label"), motion=motion)
    on_sheet = frame.label == 1
    assert on_sheet.sum() == 100 * 100
    expected = (25, -10) + 250 * compute_pinhole_rays()[on_sheet][:, :2]
    np.testing.assert_allclose(frame.flow[on_sheet], expected, atol=2e-3)
    assert np.abs(frame.flow[~on_sheet] - (0, -5)).max() < 2e-3
    assert tuple(node.position) == (0, 0, 2)


def test_boxes_masks_and_visible_fractions(method):
    scene = tr.Scene()
    back = scene.add(make_diffuse_mesh(make_square(0.5), RED), label=7)
    front = scene.add(make_diffuse_mesh(make_square(0.5), BLUE), position=(0.5, 0.5, 1), label=8)
    hidden = scene.add(make_square(0.1), position=(0, 0, -1))
    scene.add(make_square(), position=(5, 0, 0))
    frame = tr.render(
        scene, make_front_camera(), size=(40, 40), method=method, outputs=("objects", "label")
    )
    objects = {seen_object.instance: seen_object for seen_object in frame.objects}
    assert set(objects) == {back.id, front.id, hidden.id}
    first, second, third = objects[back.id], objects[front.id], objects[hidden.id]
    assert (first.label, first.whole_box, first.visible_fraction) == (7, (10, 10, 30, 30), 0.75)
    assert (second.visible_box, second.visible_fraction) == ((20, 0, 40, 20), 1)
    assert (third.whole_box, third.visible_box) == ((18, 18, 22, 22), None)
    assert first.whole_mask.sum() == 400 and third.visible_fraction == 0
    np.testing.assert_array_equal(first.visible_mask, frame.label == 7)


@pytest.mark.parametrize("distortion", [None, (1e-9, 0, 0, 0)])
def test_truncation_is_the_fraction_outside_the_image(method, distortion):
    scene, intrinsics = tr.Scene(), [[20, 0, 19.5], [0, 20, 19.5], [0, 0, 1]]
    for position in (0, 0, 1), (1, 0, 1), (-1, -1, 1):  # inside, on an edge, on a corner
        scene.add(make_square(0.25), position=position)
    camera = tr.Camera.from_opencv(intrinsics, size=(40, 40), distortion=distortion)
    objects = tr.render(scene, camera, method=method, outputs="objects").objects
    assert [each.truncation for each in objects] == [0, 0.5, 0.75]
    assert [each.visible_fraction for each in objects] == [1, 1, 1]


def test_integer_attributes_take_the_nearest_vertex(method):
    square, identifiers = make_square(0.75), np.array([3, 2**24 + 1, -7, 900])
    options = {"size": (8, 8), "method": method, "outputs": ("triangle", "barycentric")}
    scene, camera = make_scene(square), make_front_camera()
    frame = tr.render(scene, camera, attributes={"part": identifiers}, **options)
    is_hit, weights = frame.triangle >= 0, np.sort(frame.barycentric)
    corners = frame.barycentric.argmax(axis=-1)
    is_unique = weights[..., 2] > weights[..., 1]
    expected = identifiers[square.triangles[frame.triangle, corners]]
    assert frame["part"].dtype == np.int32
    assert {*frame["part"][is_hit]} == {*identifiers} and not frame["part"][~is_hit].any()
    np.testing.assert_array_equal(frame["part"][is_unique], expected[is_unique])
    with pytest.raises(tr.Error, match=r"attributes\['part'\] holds the integer 4294967296"):
        tr.render(scene, camera, attributes={"part": [0, 0, 2**32, 0]}, **options)


def test_position_resolves_a_sphere_in_map_coordinates(method):
    scene, center = tr.Scene(), np.array([4.5e5, 5.4e6, 120.0])
    scene.add(tr.shapes.sphere(0.5, 128), position=center)
    camera = tr.Camera.perspective(center + np.array([0, 0, 2]), center)
    frame = tr.render(scene, camera, size=(16, 16), method=method, outputs=("position", "instance"))
    is_hit = frame.instance >= 0
    assert frame.position.dtype == np.float64 and is_hit.sum() > 50
    radii = np.linalg.norm(frame.position[is_hit] - center, axis=1)
    np.testing.assert_allclose(radii, 0.5, atol=5e-4)
    assert not frame.position[~is_hit].any()


@pytest.mark.parametrize("fisheye", [False, True])
def test_flow_through_a_distorted_lens_matches_its_projection(method, fisheye):
    intrinsics, scene = [[20, 0, 15.5], [0, 20, 11.5], [0, 0, 1]], tr.Scene()
    camera = tr.Camera.from_opencv(
        intrinsics, size=(32, 24), distortion=(0.1, 0.02, 0.01, -0.005), fisheye=fisheye
    )
    node = scene.add(make_wall(2))

    def render_with_translation(translation):
        def motion(time):
            node.position = np.multiply(translation, time)

        return tr.render(scene, camera, method=method, outputs=("flow", "position"), motion=motion)

    frame = render_with_translation((0.3, -0.2, 0.1))
    starts = np.stack(np.meshgrid(range(32), range(24)), axis=-1)
    expected = camera.project(frame.position + np.array([0.3, -0.2, 0.1])) - starts
    np.testing.assert_allclose(frame.flow, expected, atol=2e-3)
    if not fisheye:
        assert np.isnan(render_with_translation((0, 0, -3)).flow).all()


def test_surface_aovs_of_a_view_batch_equal_single_frames(method):
    scene, names = make_scene(tr.shapes.torus()), ("position", "normal", "albedo", "uv")
    cameras = [tr.Camera.perspective((x, 2, 3)) for x in (-2, 0, 3)]
    renderer = tr.Renderer((12, 10), method)
    views = renderer.render_views(scene, cameras, names)
    for view, camera in zip(views.views, cameras, strict=True):
        assert_frames_equal(view, renderer.render(scene, camera, names))


def test_invalid_requests_raise(method):
    scene = make_scene(make_square())
    with pytest.raises(tr.Error, match="flow needs motion"):
        tr.render(scene, method=method, outputs=("flow",))
    with pytest.raises(tr.Error, match=r"attributes\['heat'\]"):
        tr.render(scene, size=(4, 4), method=method, attributes={"heat": [1, 2, 3]})
    with pytest.raises(tr.Error, match="not add, remove"):
        tr.render(
            scene,
            size=(4, 4),
            method=method,
            outputs="flow",
            motion=lambda _: scene.add(make_square()),
        )


def test_attributes_need_no_values_for_a_shadow_catcher(method):
    geometry = make_square(0.5)
    scene = make_scene(tr.Mesh(make_square(2, -1), tr.ShadowCatcher()), geometry)
    for values in geometry.positions, {geometry: geometry.positions}:
        options = {"outputs": "position", "attributes": {"custom_position": values}}
        frame = tr.render(scene, make_front_camera(), size=(8, 8), method=method, **options)
        assert frame.position.any()
        np.testing.assert_allclose(frame["custom_position"], frame.position, atol=1e-5)
