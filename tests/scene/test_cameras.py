"""Camera models, `project`, and automatic framing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ti_render as tr
from tests.support.scenes import (
    assert_frames_equal,
    interpolate_vertex_values,
    make_pinhole_camera,
    make_scene,
    make_square,
    make_unlit_mesh,
    normalize,
    render_frame,
)

SIZE = (80, 60)
EYE = np.array([1.0, 2, 3])


def make_look_at_matrix(eye):
    """gluLookAt, towards the origin with +Y up."""
    back = normalize(eye)
    right = normalize(np.cross((0, 1, 0), back))
    rotation = np.array([right, np.cross(back, right), back])
    return np.block([[rotation, -rotation @ eye[:, None]], [0, 0, 0, 1]])


def make_frustum_matrix(left, right, bottom, top, near, far):
    """glFrustum."""
    width, height, depth = right - left, top - bottom, far - near
    return [
        [2 * near / width, 0, (right + left) / width, 0],
        [0, 2 * near / height, (top + bottom) / height, 0],
        [0, 0, -(far + near) / depth, -2 * far * near / depth],
        [0, 0, -1, 0],
    ]


def make_ortho_matrix(width, height, near, far):
    """glOrtho, centred."""
    matrix = np.diag([2 / width, 2 / height, -2 / (far - near), 1])
    matrix[2, 3] = -(far + near) / (far - near)
    return matrix


VIEW = make_look_at_matrix(EYE)
POSE = np.diag([1, -1, -1, 1]) @ VIEW  # in OpenCV's axes
CENTERED = np.array([[60, 0, 39.5], [0, 60, 29.5], [0, 0, 1]])
SKEWED = np.array([[70, 9, 30], [0, 55, 35], [0, 0, 1]])
MIRRORED = np.array([[-60, 0, 39.5], [0, 60, 29.5], [0, 0, 1]])
OFF_AXIS = np.array([[60, 0, 29.5], [0, 60, 35.5], [0, 0, 1]])
CAMERAS = {  # name: (camera, equivalent K, or None for orthographic at 20 pixels per unit)
    "perspective": (tr.Camera.perspective(EYE, fov=2 * np.degrees(np.arctan(0.5))), CENTERED),
    "orthographic": (tr.Camera.orthographic(EYE, height=3), None),
    "opencv": (tr.Camera.from_opencv(SKEWED, POSE[:3], SIZE), SKEWED),
    "opencv, no size": (tr.Camera.from_opencv(SKEWED, POSE), SKEWED),
    "opencv, mirrored": (tr.Camera.from_opencv(MIRRORED, POSE, SIZE), MIRRORED),
    "glFrustum": (
        tr.Camera.from_matrices(VIEW, make_frustum_matrix(-0.5, 5 / 6, -0.4, 0.6, 1, 100)),
        OFF_AXIS,
    ),
    "glOrtho": (tr.Camera.from_matrices(VIEW, make_ortho_matrix(4, 3, 0.1, 100)), None),
}


def transform_to_view(points):
    return points @ POSE[:3, :3].T + POSE[:3, 3]


def compute_expected_pixels(points, K):
    points_view = transform_to_view(points)
    return (
        points_view[:, :2] * 20 + (39.5, 29.5)
        if K is None
        else (points_view @ K.T)[:, :2] / points_view[:, 2:]
    )


@pytest.mark.parametrize("name", CAMERAS)
def test_project_matches_pinhole_model(rng, name):
    (camera, K), points = CAMERAS[name], rng.uniform(-1, 1, (20, 3))
    assert_allclose(camera.project(points, SIZE), compute_expected_pixels(points, K), atol=1e-9)


@pytest.mark.parametrize("name", CAMERAS)
def test_rasterized_hits_reproject_to_their_pixels(name):
    (camera, K), sphere = CAMERAS[name], tr.shapes.sphere(1, 12)
    frame = render_frame(make_scene(make_unlit_mesh(sphere, double_sided=False)), camera, SIZE)
    hit = frame.triangle >= 0
    points = interpolate_vertex_values(frame, sphere, sphere.positions)[hit]
    assert hit.sum() > 500
    assert (points @ EYE > -1).all()  # back faces were culled
    assert_allclose(compute_expected_pixels(points, K), np.argwhere(hit)[:, ::-1], atol=0.01)
    depth = transform_to_view(points)[:, 2]
    assert_allclose(frame.depth[hit], depth, atol=1e-3)
    distance = depth if K is None else np.linalg.norm(points - EYE, axis=1)
    assert_allclose(frame.distance[hit], distance, atol=1e-3)


def test_optical_axis_projects_to_principal_point():
    camera = tr.Camera.from_opencv([[500, 0, 100], [0, 500, 50], [0, 0, 1]], size=(640, 480))
    frame = render_frame(make_scene(make_square(0.0005, z=1)), camera)
    assert np.argwhere(frame.instance == 0).tolist() == [[50, 100]]
    assert_allclose(camera.project((0, 0, 1)), (100, 50))


def test_intrinsics_rescale_with_image_size():
    assert_allclose(make_pinhole_camera().project((0.64, -0.48, 1), (32, 48)), (31.5, -0.5))


def test_a_point_behind_the_camera_projects_to_nan():
    assert np.isnan(make_pinhole_camera().project([(0, 0, -1), (1, 1, 0)])).all()


@pytest.mark.parametrize(
    "projection", [make_frustum_matrix(-1, 1, -1, 1, 2, 4), make_ortho_matrix(2, 2, 2, 4)]
)
@pytest.mark.parametrize("depth", [1.99, 2.01, 3.99, 4.01])
def test_projection_matrix_clip_planes_are_applied(projection, depth):
    camera = tr.Camera.from_matrices(np.eye(4), projection)
    frame = render_frame(make_scene(make_square(9, z=-depth)), camera, (4, 4))
    assert_allclose(frame.depth, depth if 2 < depth < 4 else 0, rtol=1e-6)


def test_an_infinite_projection_has_no_far_plane():
    projection = [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, -1, -0.2], [0, 0, -1, 0]]
    camera = tr.Camera.from_matrices(np.eye(4), projection)
    assert_allclose(
        render_frame(make_scene(make_square(1e8, z=-1e7)), camera, (4, 4)).depth, 1e7, rtol=1e-6
    )


@pytest.mark.parametrize("height", [2, -2])
def test_view_direction_parallel_to_up_renders_correct_depth(height):
    frame = render_frame(
        make_scene(tr.shapes.plane(9)), tr.Camera.perspective((0, height, 0)), (8, 8)
    )
    assert_allclose(frame.depth, 2, rtol=1e-6)


@pytest.mark.parametrize("size", [(120, 90), (60, 200)])
@pytest.mark.parametrize(
    "transform",
    [{}, {"scale": 1e-6}, {"scale": 1e6}, {"position": (3e7, 0, -3e7)}, {"scale": (0.3, 9, 0.3)}],
    ids=str,
)
def test_framing_centers_model_and_fills_image(transform, size):
    scene = tr.Scene()
    scene.add(tr.shapes.box((2, 1, 1.5)), **transform)
    pixels = np.argwhere(render_frame(scene, size=size).instance == 0)[:, ::-1]
    low, high = pixels.min(axis=0) / size, (pixels.max(axis=0) + 1) / size
    assert 0.02 < low.min() < high.max() < 0.98
    assert (high - low).max() > 0.8
    assert_allclose((low + high) / 2, 0.5, atol=0.05)


@pytest.mark.parametrize(("up", "top"), [("y", (0, 1, 0)), ("z", (0, 0, 1))])
def test_framing_keeps_the_up_axis_upright(up, top):
    camera = tr.framing_camera(make_scene(tr.shapes.sphere(), up=up), SIZE)
    above, below = camera.project([top, np.negative(top)], SIZE)
    assert above[0] == pytest.approx(below[0], abs=0.1)
    assert above[1] < below[1] - 30


def test_first_scene_camera_is_default():
    scene, camera = make_scene(tr.shapes.torus()), tr.Camera.perspective(EYE)
    scene.cameras += [camera, make_pinhole_camera()]
    assert_frames_equal(render_frame(scene, size=SIZE), render_frame(scene, camera, SIZE))


def test_camera_assignment_takes_effect_in_next_frame():
    scene, camera = make_scene(tr.shapes.torus()), tr.Camera.perspective((0, 0, 9))
    render_frame(scene, camera, SIZE)
    camera.eye, camera.fov = EYE, 60
    expected = render_frame(scene, tr.Camera.perspective(EYE, fov=60), SIZE)
    assert_array_equal(render_frame(scene, camera, SIZE).color, expected.color)
