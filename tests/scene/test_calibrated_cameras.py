"""Lens models against OpenCV's projection, and compositing over photos."""

import numpy as np
import pytest

import ti_render as tr
from tests.support.scenes import (
    decode_srgb,
    encode_srgb,
    make_pinhole_camera,
    make_scene,
    make_square,
    make_unlit_mesh,
    normalize,
)

K = np.array([[110.0, 0, 81.3], [0, 105, 57.9], [0, 0, 1]])
SIZE = 160, 120
POSE = tr.transform((0.1, -0.2, 0.3), tr.rotation((1, 2, 3), 20))
LENSES = {
    "pinhole": {},
    "barrel": {"distortion": (-0.25, 0.06, 2e-3, -1e-3, -4e-3)},
    "rational": {"distortion": (0.3, -0.05, 1e-3, 2e-3, 0.01, 0.1, 0.02, 1e-3)},
    "fisheye": {"distortion": (0.05, -0.01, 3e-3, -4e-4), "fisheye": True},
}
METHODS = [tr.Raster(), tr.Whitted(), tr.PathTrace(samples=16)]
parametrize_lens = pytest.mark.parametrize("lens", LENSES.values(), ids=LENSES)
parametrize_method = pytest.mark.parametrize(
    "method", METHODS, ids=lambda method: type(method).__name__
)


def project_with_opencv(points, distortion=(0, 0, 0, 0), fisheye=False):
    cv2 = pytest.importorskip("cv2")
    project = cv2.fisheye.projectPoints if fisheye else cv2.projectPoints
    pose = cv2.Rodrigues(POSE[:3, :3])[0], POSE[:3, 3].copy()
    flat = np.reshape(points, (-1, 1, 3)).astype(float)
    return project(flat, *pose, K, np.array(distortion, float))[0].reshape(*points.shape[:-1], 2)


def make_pixel_grid(size=SIZE):
    return np.stack(np.meshgrid(*map(np.arange, size)), axis=-1)


def make_position_cube():
    """Return a cube around the camera whose vertex colours encode world position."""
    cube = tr.shapes.box(8)
    cube.colors = cube.positions / 8 + 0.5
    return make_scene(make_unlit_mesh(cube))


@parametrize_lens
def test_project_matches_opencv_and_unproject_inverts_it(lens, rng):
    points_view = np.column_stack([rng.uniform(-0.6, 0.6, (500, 2)), np.ones(500)])
    points_view *= rng.uniform(0.5, 20, (500, 1))
    points = (points_view - POSE[:3, 3]) @ POSE[:3, :3]
    camera = tr.Camera.from_opencv(K, POSE, SIZE, **lens)
    pixels = camera.project(points)
    np.testing.assert_allclose(pixels, project_with_opencv(points, **lens), atol=1e-6)
    np.testing.assert_allclose(camera.unproject(pixels, points_view[:, 2]), points, atol=1e-6)


@parametrize_method
@parametrize_lens
def test_position_aov_reprojects_to_its_pixel_with_opencv(lens, method):
    camera = tr.Camera.from_opencv(K, POSE, SIZE, **lens)
    frame = tr.render(
        make_position_cube(), camera, method=method, outputs=("position", "radiance", "depth")
    )
    np.testing.assert_allclose(
        project_with_opencv(frame.position, **lens), make_pixel_grid(), atol=0.01
    )
    np.testing.assert_allclose(frame.depth, frame.position @ POSE[2, :3] + POSE[2, 3], atol=1e-4)
    assert np.abs(frame.radiance - (frame.position / 8 + 0.5)).mean() < 3e-4


@parametrize_method
def test_point_renders_at_its_distorted_column(method):
    camera, scene = make_pinhole_camera(distortion=(-0.2, 0, 0, 0)), tr.Scene()
    np.testing.assert_allclose(camera.project([0.5, 0, 1]), (557, 239.5))
    scene.add(make_unlit_mesh(make_square(0.01)), position=(0.5, 0, 1))
    frame = tr.render(scene, camera, method=method, outputs=("color", "depth"))
    for weights in frame.color[..., 3], frame.depth:
        assert np.average(range(640), weights=weights.sum(axis=0)) == pytest.approx(557, abs=0.1)


@parametrize_method
def test_fisheye_field_of_view_exceeds_180_degrees(method):
    wide_angle_K = [[32, 0, 63.5], [0, 32, 63.5], [0, 0, 1]]
    camera = tr.Camera.from_opencv(wide_angle_K, size=(128, 128), fisheye=True)
    frame = tr.render(make_position_cube(), camera, method=method, outputs=("position", "radiance"))
    radius = np.linalg.norm(make_pixel_grid((128, 128)) - 63.5, axis=-1)
    np.testing.assert_allclose(normalize(frame.position)[..., 2], np.cos(radius / 32), atol=1e-4)
    assert np.abs(frame.radiance - (frame.position / 8 + 0.5)).mean() < 1e-3


@parametrize_method
def test_skewed_intrinsics_reproject_to_pixel_centers(method):
    skewed = K + np.array([(0, 20, 0), (0, 0, 0), (0, 0, 0)])
    camera = tr.Camera.from_opencv(skewed, size=SIZE)
    projected = (
        tr.render(make_position_cube(), camera, method=method, outputs="position").position
        @ skewed.T
    )
    np.testing.assert_allclose(
        projected[..., :2] / projected[..., 2:], make_pixel_grid(), atol=0.01
    )


@parametrize_method
def test_weak_perspective_applies_scale_and_translation(method):
    camera = tr.Camera.weak_perspective(0.5, (0.4, -0.2), distance=10)
    scene = make_scene(make_square(0.4, z=1))
    depth = tr.render(scene, camera, size=(60, 40), method=method, outputs="depth").depth
    expected = np.zeros((40, 60))
    expected[14:22, 30:38] = 11
    np.testing.assert_allclose(depth, expected, rtol=1e-6)


def test_intrinsics_and_extrinsics_reproduce_projection(rng):
    camera, points = tr.Camera.perspective((1, 2, 5), fov=50), rng.uniform(-1, 1, (20, 3))
    projected = (
        points @ camera.extrinsics()[:3, :3].T + camera.extrinsics()[:3, 3]
    ) @ camera.intrinsics(SIZE).T
    np.testing.assert_allclose(
        projected[:, :2] / projected[:, 2:], camera.project(points, SIZE), atol=1e-9
    )
    np.testing.assert_allclose(tr.Camera.from_opencv(K, POSE, SIZE).intrinsics(), K, atol=1e-9)
    with pytest.raises(tr.Error, match="only a perspective camera"):
        tr.Camera.orthographic((0, 0, 1)).intrinsics()


@parametrize_method
def test_white_over_white_has_no_dark_fringe(method):
    frame = tr.render(make_scene(make_unlit_mesh(tr.shapes.torus())), size=(64, 48), method=method)
    assert len(np.unique(frame.color[..., 3])) > 2
    assert (frame.over(np.full((48, 64, 3), 255, np.uint8)).color == 255).all()


@pytest.mark.parametrize("channels", [2, 4])
def test_over_preserves_photo_alpha(channels):
    frame = tr.render(make_scene(make_unlit_mesh(tr.shapes.torus())), size=(64, 48))
    photo = np.zeros((48, 64, channels), np.uint8)
    np.testing.assert_array_equal(frame.over(photo).color, frame.color)
    photo[..., -1] = 102  # alpha 0.4: white at 0.5 gives alpha 0.7 and colour 5/7
    result, alpha = frame.over(photo, 0.5).color, frame.color[..., 3]
    assert (result[alpha == 0] == (0, 0, 0, 102)).all()
    assert (np.abs(result[alpha == 255] - [*[encode_srgb(np.array(5 / 7))] * 3, 178.5]) < 1).all()


def test_over_accepts_frame_as_photo():
    front = tr.render(make_scene(make_unlit_mesh(tr.shapes.torus())), size=(64, 48))
    back = tr.render(make_scene(make_unlit_mesh(tr.shapes.box(), "#e08020")), size=(64, 48))
    np.testing.assert_array_equal(front.over(back).color, front.over(back.color).color)


@pytest.mark.parametrize("opacity", [1, 0.6])
def test_over_blends_in_linear_space(rng, opacity):
    photo = rng.integers(0, 256, (48, 64, 3), np.uint8)
    frame = tr.render(make_scene(make_unlit_mesh(tr.shapes.torus(), "#e08020")), size=(64, 48))
    alpha = frame.color[..., 3:] / 255 * opacity
    expected = encode_srgb(
        alpha * decode_srgb(frame.color[..., :3]) + (1 - alpha) * decode_srgb(photo)
    )
    result = frame.over(photo, opacity).color
    np.testing.assert_allclose(result[..., :3], expected, atol=0.52)
    assert (result[..., 3] == 255).all()
    with pytest.raises(tr.Error, match="photo must be 64x48"):
        frame.over(photo[1:])


def calibrate_rational_model(seed):
    """Return `K` and eight coefficients that OpenCV fits to noisy views of a mild barrel lens."""
    cv2, rng = pytest.importorskip("cv2"), np.random.default_rng(seed)
    board = np.array([(x - 4, y - 2.5, 0) for y in range(6) for x in range(9)], np.float32)
    views = []
    while len(views) < 10:
        translation = np.array([*rng.uniform(-0.6, 0.6, 2), 1]) * rng.uniform(9, 18)
        pose = rng.normal(0, 0.35, 3), translation
        corners = cv2.projectPoints(board, *pose, K, np.array([-0.15, 0.06, 1e-3, 0]))[0]
        if (corners > 0).all() and (corners < SIZE).all():
            views.append((corners + rng.normal(0, 0.06, corners.shape)).astype(np.float32))
    fit = cv2.calibrateCamera([board] * 10, views, SIZE, None, None, flags=cv2.CALIB_RATIONAL_MODEL)
    return fit[1], fit[2].ravel()[:8]


@pytest.mark.parametrize("seed", range(12))
def test_fitted_rational_model_keeps_every_pixel(seed):
    cv2 = pytest.importorskip("cv2")
    fitted_K, coefficients = calibrate_rational_model(seed)
    camera = tr.Camera.from_opencv(fitted_K, size=SIZE, distortion=coefficients)
    pixels = make_pixel_grid().reshape(-1, 2)
    points = camera.unproject(pixels, 1)
    np.testing.assert_allclose(camera.project(points), pixels, atol=0.01)
    projected = cv2.projectPoints(points, np.zeros(3), np.zeros(3), fitted_K, coefficients)[0]
    assert (np.abs(projected[:, 0] - pixels).max(axis=1) < 0.01).mean() > 0.94


@pytest.mark.parametrize("pole", [0.1001, 0.0999, 0.1 + 1e-9])
def test_nearly_cancelled_pole_leaves_a_pinhole(pole):
    camera = tr.Camera.from_opencv(K, size=SIZE, distortion=(-10, 0, 0, 0, 0, -1 / pole))
    pixels = make_pixel_grid()
    actual = tr.Camera.from_opencv(K, size=SIZE).project(camera.unproject(pixels, 1))
    np.testing.assert_allclose(actual, pixels, atol=1)


def test_rational_model_continues_as_a_pinhole_beyond_its_fold():
    """r / (1 + r^2) has its maximum of 1/2 at r = 1, well inside the image."""
    camera = tr.Camera.from_opencv(K, size=SIZE, distortion=(0, 0, 0, 0, 0, 1))
    radii = np.array([0.5, 0.99, 1.01, 1.4])
    pixels = camera.project(np.column_stack([radii, 0 * radii, np.ones(4)]))
    expected = np.where(radii < 1, radii / (1 + radii**2), radii / 2)
    np.testing.assert_allclose(pixels[:, 0], 81.3 + 110 * expected, atol=0.01)
    position = tr.render(make_position_cube(), camera, outputs="position").position
    np.testing.assert_allclose(camera.project(position), make_pixel_grid(), atol=0.02)


def test_pixels_beyond_a_polynomial_fold_have_no_ray():
    """r (1 - r^2 / 3) has its maximum of 2/3 at r = 1."""
    camera = tr.Camera.from_opencv(K, size=SIZE, distortion=(-1 / 3, 0, 0, 0))
    points = camera.unproject([(81.3 + 110 * radius, 57.9) for radius in (0.66, 0.67)], 1)
    assert np.isnan(points[:, 0]).tolist() == [False, True]


def test_skew_applies_after_distortion():
    """`cv2.projectPoints` ignores `K[0][1]`, so its result is sheared by that term here."""
    skewed = K + np.array([(0, 20, 0), (0, 0, 0), (0, 0, 0)])
    camera = tr.Camera.from_opencv(skewed, POSE, SIZE, **LENSES["rational"])
    position = tr.render(make_position_cube(), camera, outputs="position").position
    pixels = project_with_opencv(position, **LENSES["rational"])
    pixels[..., 0] += 20 * (pixels[..., 1] - K[1, 2]) / K[1, 1]
    np.testing.assert_allclose(pixels, make_pixel_grid(), atol=0.01)
    np.testing.assert_allclose(camera.project(position), pixels, atol=1e-4)


def test_skew_matches_opencvs_fisheye_alpha(rng):
    cv2 = pytest.importorskip("cv2")
    skewed, coefficients = K + np.array([(0, 20, 0), (0, 0, 0), (0, 0, 0)]), np.full(4, 0.01)
    points = rng.uniform((-1, -1, 1), (1, 1, 2), (20, 1, 3))
    pose = np.zeros(3), np.zeros(3)
    expected = cv2.fisheye.projectPoints(points, *pose, K, coefficients, alpha=20 / K[0, 0])[0]
    camera = tr.Camera.from_opencv(skewed, size=SIZE, distortion=coefficients, fisheye=True)
    np.testing.assert_allclose(camera.project(points), expected, atol=1e-6)
