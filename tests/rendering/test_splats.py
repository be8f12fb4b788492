"""Gaussian splats match a NumPy twin, alone and among meshes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ti_render as tr
from tests.support.emulated_cuda import emulate_cuda
from tests.support.reference_splats import blend_splats, make_random_splats
from tests.support.scenes import decode_srgb, encode_srgb, make_scene, make_square, make_unlit_mesh

SIZE = (70, 50)
FRONT = tr.Camera.perspective((0, 0, 4), fov=45)
POSE = np.array([[1, 0, 0, 0], [0, -1, 0, 0], [0, 0, -1, 4], [0, 0, 0, 1.0]])
K = [[60, 0, 31], [0, 55, 26], [0, 0, 1]]
CAMERAS = {
    "perspective": tr.Camera.perspective((2, 1, 4), fov=45),
    "orthographic": tr.Camera.orthographic((2, 1, 4), height=3),
    "calibrated": tr.Camera.from_opencv(K, POSE, size=SIZE),
    "distorted": tr.Camera.from_opencv(K, POSE, size=SIZE, distortion=(-0.2, 0.05, 0.01, 0)),
}


def assert_color_close(actual, expected):
    """A splat whose alpha is 1/255 within rounding may or may not be blended."""
    error = np.abs(actual[..., :3] - np.clip(expected, 0, 255))
    assert error.max() < 2 and np.mean(error > 0.6) < 0.01


@pytest.mark.vulkan_smoke
@pytest.mark.parametrize("camera", CAMERAS.values(), ids=CAMERAS)
def test_transformed_splats_match_the_twin(camera, rng):
    splats, scene = make_random_splats(rng), tr.Scene(background="#204060")
    node = scene.add(splats, rotation=tr.rotation((1, 2, 3), 50), scale=(1, 0.6, 0.8), label=7)
    outputs = "color", "depth", "distance", "label", "instance", "triangle", "position"
    frame = tr.render(scene, camera, size=SIZE, outputs=outputs, tonemap="aces", exposure=2)
    color, transmittance, indices, depths = blend_splats(splats, camera, SIZE, node.matrix)
    assert_color_close(frame.color, 255 * color + transmittance[..., None] * (0x20, 0x40, 0x60))
    is_same, is_hit = frame.triangle == indices, frame.triangle >= 0
    assert is_same.mean() > 0.995 and is_hit.mean() > 0.02
    actual_depths = frame.distance if camera is CAMERAS["distorted"] else frame.depth
    assert_allclose(actual_depths[is_same], depths[is_same], rtol=1e-5)
    assert_array_equal(frame.label, np.where(is_hit, 7, -1))
    assert_array_equal(frame.instance, np.where(is_hit, node.id, -1))
    pixels = np.argwhere(is_hit)[:, ::-1]
    assert_allclose(camera.project(frame.position[is_hit], SIZE), pixels, atol=0.01)


@pytest.mark.parametrize(
    "options",
    [
        {"coefficient_count": 1, "antialiased": True},
        {"coefficient_count": 4, "sort_by": "distance"},
        {"coefficient_count": 9, "count": 3000},
    ],
    ids=str,
)
def test_options_match_the_twin(options, rng):
    splats = make_random_splats(rng, **options)
    actual = tr.render(make_scene(splats, background=0), FRONT, size=SIZE).color
    assert_color_close(actual, 255 * blend_splats(splats, FRONT, SIZE)[0])


def test_linear_splats_blend_in_linear_light(rng):
    splats = make_random_splats(rng, color_space="linear")
    frame = tr.render(make_scene(splats), FRONT, size=SIZE, outputs=("color", "radiance"))
    color, transmittance, *_ = blend_splats(splats, FRONT, SIZE)
    assert_allclose(frame.radiance, color, atol=0.006)
    assert_allclose(frame.color[..., 3], 255 * (1 - transmittance), atol=1.6)


@pytest.mark.parametrize("opacity", [1.0, 0.4])
def test_tilted_mesh_divides_the_splats_at_each_pixels_depth(opacity, rng):
    splats, scene = make_random_splats(rng, coefficient_count=1), tr.Scene(background=0)
    scene.add(
        make_unlit_mesh(make_square(9), "#bcbcbc", opacity=opacity),
        rotation=tr.rotation((0, 1, 0), 40),
    )
    mesh_depth = tr.render(scene, FRONT, size=SIZE, outputs=["depth"]).depth
    scene.add(splats)
    frame = tr.render(scene, FRONT, size=SIZE, outputs=("color", "depth"))
    front, transmittance, indices, depths = blend_splats(splats, FRONT, SIZE, None, (0, mesh_depth))
    back = blend_splats(splats, FRONT, SIZE, None, (mesh_depth, np.inf))[0]
    behind = encode_srgb(decode_srgb(0xBC) * opacity + (1 - opacity) * decode_srgb(255 * back))
    assert_color_close(frame.color, 255 * front + transmittance[..., None] * behind)
    assert np.isclose(frame.depth, np.where(indices >= 0, depths, mesh_depth)).mean() > 0.995


def test_mesh_behind_opaque_splats_leaves_no_outline():
    wall = tr.GaussianSplats(
        [(0, 0, 1)] * 3, [(99, 99, 0)] * 3, [(0, 0, 0, 1)] * 3, [1] * 3, np.zeros((3, 3))
    )
    scene = make_scene(wall, make_unlit_mesh(tr.shapes.sphere(0.7)), background=0)
    assert_allclose(tr.render(scene, FRONT, size=SIZE).color[..., :3], 127.5, atol=0.6)


def test_instances_are_sorted_together_and_keep_their_ids(rng):
    splats, scene = make_random_splats(rng), tr.Scene(background=0)
    nodes = [scene.add(splats, position=(offset, 0, 0)) for offset in (0, 0.3)]
    scene.add(tr.GaussianSplats([], [], [], [], []))
    names = "scales", "rotations", "opacities", "sh_coefficients"
    merged = tr.GaussianSplats(
        np.vstack([splats.positions, splats.positions + np.array([0.3, 0, 0])]),
        *(np.concatenate([getattr(splats, name)] * 2) for name in names),
    )
    camera = CAMERAS["perspective"]
    frame = tr.render(scene, camera, size=SIZE, outputs=("color", "instance"))
    color, _, indices, _ = blend_splats(merged, camera, SIZE)
    assert_color_close(frame.color, 255 * color)
    expected_ids = np.array([nodes[0].id, nodes[1].id, -1])[indices // 60]
    assert (frame.instance == expected_ids).mean() > 0.995


def test_edits_and_per_view_poses_take_effect(rng):
    splats, scene = make_random_splats(rng), tr.Scene(background=0)
    node, renderer = scene.add(splats), tr.Renderer(SIZE)
    renderer.render(scene, FRONT)
    revision, splats.opacities = scene.get_revision(), splats.opacities / 2
    assert scene.get_revision() > revision
    poses = np.array([tr.transform(rotation=tr.rotation((0, 1, 0), angle)) for angle in (0, 70)])
    views = renderer.render_views(scene, FRONT, poses={node: poses}).color
    for actual, pose in zip(views, poses, strict=True):
        assert_color_close(actual, 255 * blend_splats(splats, FRONT, SIZE, pose)[0])


@pytest.mark.tracer
def test_splats_are_drawn_over_a_traced_image(rng):
    splats = make_random_splats(rng)
    scene = make_scene(splats, make_unlit_mesh(make_square(9), 0.0), background=1)
    actual = tr.render(scene, FRONT, size=SIZE, method=tr.PathTrace(1)).color
    assert_color_close(actual, 255 * blend_splats(splats, FRONT, SIZE, None, (0, 4))[0])


@pytest.mark.sweep
def test_gpu_task_shapes_match_the_twin(rng, backend):
    if backend != "cpu":
        pytest.skip("the other tests run on this GPU")
    splats = make_random_splats(rng)
    with emulate_cuda():
        actual = tr.render(make_scene(splats, background=0), FRONT, size=SIZE).color
    assert_color_close(actual, 255 * blend_splats(splats, FRONT, SIZE)[0])


def test_splats_behind_the_camera_or_beyond_far_leave_the_background(rng):
    scene = make_scene(make_random_splats(rng), background="#204060")
    for camera in (
        tr.Camera.perspective((0, 0, 2), (0, 0, 3)),
        tr.Camera.perspective((0, 0, 9), far=5),
    ):
        assert (tr.render(scene, camera, size=SIZE).color == (0x20, 0x40, 0x60, 255)).all()


@pytest.mark.parametrize("is_splats", [True, False])
def test_framing_ignores_outliers(is_splats, rng):
    splats = make_random_splats(rng, 500)
    splats.positions = np.vstack([splats.positions[5:], rng.normal(size=(5, 3)) * 1e3])
    camera = tr.framing_camera(make_scene(splats if is_splats else tr.Points(splats.positions)))
    assert np.linalg.norm(camera.eye) < 12
    assert (
        np.abs(camera.project(splats.positions[:-5], (1024, 768)) - (512, 384)) < (512, 384)
    ).all()


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("scales", -np.ones((60, 3)), r"scales must be in \[0, inf\], but holds -1"),
        ("opacities", np.full(60, 2.5), r"opacities must be in \[0, 1\], but holds 2.5"),
        ("rotations", np.zeros((60, 4)), "quaternion 0 has length 0"),
        ("sh_coefficients", np.zeros((60, 5, 3)), r"K in \(1, 4, 9, 16\)"),
        ("positions", np.zeros((59, 3)), "scales has 60 rows for 59 positions"),
    ],
)
def test_bad_arrays_are_named(name, value, message, rng):
    splats = make_random_splats(rng)
    with pytest.raises(tr.Error, match=message):
        setattr(splats, name, value)
        tr.render(make_scene(splats), FRONT, size=SIZE)
