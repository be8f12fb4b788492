"""Points and lines keep their size in pixels through a distorting lens."""

import numpy as np
import pytest

import ti_render as tr
from tests.support.scenes import make_scene

SIZE = 64, 48
POSE = tr.transform((0.1, -0.2, 0.3), tr.rotation((1, 2, 3), 20))
LENSES = {
    "barrel": (60, {"distortion": (-0.3, 0.05, 4e-3, -3e-3)}),
    "pincushion": (50, {"distortion": (0.5, 0, 0, 0)}),
    "rational": (50, {"distortion": (0.3, -0.05, 1e-3, 2e-3, 0.01, 0.7, 0.02, 1e-3)}),
    "fisheye": (24, {"distortion": (0.02, 0, 0, 0), "fisheye": True}),
}


@pytest.fixture(params=LENSES)
def camera(request):
    focal_length, options = LENSES[request.param]
    K = [[focal_length, 2, 31.2], [0, 1.1 * focal_length, 23.9], [0, 0, 1]]
    return tr.Camera.from_opencv(K, POSE, SIZE, **options)


def render_coverage(drawable, camera):
    frame = tr.render(make_scene(drawable), camera, outputs=("color", "instance"))
    return frame.instance >= 0, frame.color[..., 3] / 255


def test_one_pixel_point_covers_exactly_its_nearest_pixel(camera, rng):
    centers = np.stack(np.meshgrid(range(5, 60, 4), range(5, 44, 4)), axis=-1).reshape(-1, 2)
    pixels = centers + rng.uniform(-0.49, 0.49, centers.shape)
    points = camera.unproject(pixels, rng.uniform(1, 9, len(pixels)))
    mask, alpha = render_coverage(tr.Points(points, size=1), camera)
    assert np.argwhere(mask)[:, ::-1].tolist() == centers.tolist()
    assert min(alpha[y - 1 : y + 2, x - 1 : x + 2].sum() for x, y in centers) > 0.3
    assert alpha.sum() == pytest.approx(len(points), rel=0.15)


def test_point_keeps_its_size_beyond_the_fold_of_a_rational_model():
    K = [[40, 0, 31.5], [0, 40, 23.5], [0, 0, 1]]
    camera = tr.Camera.from_opencv(K, size=(64, 48), distortion=(0, 0, 0, 0, 0, 1))
    mask, _ = render_coverage(tr.Points(camera.unproject([(56, 33)], 2), size=3), camera)
    assert mask.sum() == mask[32:35, 55:58].sum() == 9


def test_point_between_pixel_centers_covers_one_pixel(camera):
    mask, _ = render_coverage(tr.Points(camera.unproject([(40.5, 30.5)], 2), size=1), camera)
    assert np.argwhere(mask).tolist() == [[30, 40]]


@pytest.mark.parametrize("ends", [[(12, 11), (52, 12)], [(8, 30), (56, 36)]])
def test_one_pixel_line_has_no_gaps(camera, ends):
    points = camera.unproject(ends, (1, 3))
    mask, alpha = render_coverage(tr.Lines(points, width=1), camera)
    columns = slice(ends[0][0], ends[1][0])
    assert mask.sum(axis=0)[columns].min() >= 1
    assert alpha.sum(axis=0)[columns].min() > 0.5
    assert alpha.sum(axis=0)[columns].mean() < 2.5


def test_line_from_behind_the_camera_stays_thin(camera):
    points = (np.array([(-3, 0.3, -5), (6, 0.3, 13)]) - POSE[:3, 3]) @ POSE[:3, :3]
    mask, _ = render_coverage(tr.Lines(points, width=1), camera)
    curve = camera.project(points[0] + np.linspace(0, 1, 4000)[:, None] * (points[1] - points[0]))
    distances = np.linalg.norm(np.argwhere(mask)[:, None, ::-1] - curve, axis=-1)
    assert mask.sum() > 10 and np.nanmin(distances, axis=1).max() < 2
