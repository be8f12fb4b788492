"""Random triangles of every size, against an independent rasterizer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ti_render as tr
from tests.support.reference_rasterizer import STANDARD_SAMPLE_POSITIONS, PinholeCamera, rasterize
from tests.support.scenes import make_scene, make_triangle_soup, make_unlit_mesh, render_frame

pytestmark = pytest.mark.vulkan_smoke

CAMERA = PinholeCamera((75, 45), 60.0)  # neither dimension is a multiple of the bin size


def unproject_at_random_depth(rng, screen):
    """Corners are jittered off the sub-pixel grid by too little to make rounding ambiguous."""
    screen = (np.rint(screen * 256) + rng.uniform(-0.4, 0.4, screen.shape)) / 256
    depth = rng.uniform(1, 9, (len(screen), 1)) * rng.uniform(0.9, 1.1, screen.shape[:2])
    return CAMERA.unproject(screen, depth)


def scatter_triangles(rng, count, spread):
    centres = rng.uniform(-0.05, 1.05, (count, 1, 2)) * CAMERA.size
    return centres + rng.uniform(-spread, spread, (count, 3, 2))


def make_slivers(rng):
    screen = scatter_triangles(rng, 80, 40)
    screen[:, 2] = (screen[:, 0] + screen[:, 1]) / 2 + rng.normal(0, 0.3, (80, 2))
    return unproject_at_random_depth(rng, screen)


def make_triangles_through_samples(rng):
    """Corners on a coarse grid, so that many edges and corners lie exactly on samples."""
    screen = np.rint(np.concatenate([scatter_triangles(rng, 60, 2), scatter_triangles(rng, 40, 9)]))
    return unproject_at_random_depth(
        rng, screen + rng.choice([0.5, 0.25, 0.375, 0.125], (100, 1, 2))
    )


def make_triangles_around_eye(rng):
    return rng.normal(0, 2, (40, 3, 3)) + rng.normal((0, 0, 1), 2, (40, 1, 3))


def make_triangles_beyond_guard_band(rng):
    screen = scatter_triangles(rng, 30, 15)
    screen[:, 0] += rng.normal(size=(30, 2)) * 10 ** rng.uniform(2, 4, (30, 1))
    return unproject_at_random_depth(rng, screen)


CASES = {
    "sub-pixel": (
        lambda rng: unproject_at_random_depth(rng, scatter_triangles(rng, 250, 0.8)),
        CAMERA,
    ),
    "small": (
        lambda rng: unproject_at_random_depth(rng, scatter_triangles(rng, 150, 3)),
        CAMERA,
    ),
    "medium": (
        lambda rng: unproject_at_random_depth(rng, scatter_triangles(rng, 60, 14)),
        CAMERA,
    ),
    "huge": (
        lambda rng: unproject_at_random_depth(rng, scatter_triangles(rng, 12, 90)),
        CAMERA,
    ),
    "slivers": (make_slivers, CAMERA),
    "through samples": (make_triangles_through_samples, CAMERA),
    "beyond the guard band": (make_triangles_beyond_guard_band, CAMERA),
    "around the eye": (make_triangles_around_eye, CAMERA),
    "across near and far": (make_triangles_around_eye, CAMERA._replace(near=1.0, far=3.0)),
}


def render_triangles(triangles, colors, camera, msaa=1, double_sided=True):
    (width, height), f = camera.size, camera.focal_length
    K = [[f, 0, (width - 1) / 2], [0, f, (height - 1) / 2], [0, 0, 1]]
    geometry = make_triangle_soup(triangles, colors=np.repeat(colors, 3, axis=0))
    view = tr.Camera.from_opencv(K, size=camera.size, near=camera.near, far=camera.far)
    return render_frame(
        make_scene(make_unlit_mesh(geometry, double_sided=double_sided)), view, msaa=msaa
    )


@pytest.mark.parametrize("double_sided", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_ids_depth_and_barycentrics(rng, case, double_sided):
    make_triangles, camera = CASES[case]
    triangles = make_triangles(rng)
    frame = render_triangles(
        triangles, np.ones((len(triangles), 3)), camera, double_sided=double_sided
    )
    expected = rasterize(triangles, camera, double_sided=double_sided)
    is_unambiguous = expected.is_unambiguous
    assert is_unambiguous.mean() > 0.97
    assert (expected.triangle >= 0).sum() > 10
    assert_array_equal(frame.triangle[is_unambiguous], expected.triangle[is_unambiguous])
    # Excludes pixels covered only through snapping.
    is_unambiguous = is_unambiguous & (expected.barycentric >= 0).all(axis=-1)
    assert_allclose(frame.depth[is_unambiguous], expected.depth[is_unambiguous], rtol=2e-4)
    assert_allclose(
        frame.barycentric[is_unambiguous], expected.barycentric[is_unambiguous], atol=2e-3
    )


@pytest.mark.parametrize("msaa", [1, 2, 4, 8])
@pytest.mark.parametrize("case", CASES)
def test_multisampled_coverage_and_colour(rng, case, msaa):
    make_triangles, camera = CASES[case]
    triangles = make_triangles(rng)
    colors = rng.random((len(triangles), 3))
    frame = render_triangles(triangles, colors, camera, msaa)
    samples = [rasterize(triangles, camera, offset) for offset in STANDARD_SAMPLE_POSITIONS[msaa]]
    visible_triangles = np.array([sample.triangle for sample in samples])
    is_unambiguous = np.all([sample.is_unambiguous for sample in samples], axis=0)
    assert is_unambiguous.mean() > 0.85
    radiance = np.vstack([colors, (0, 0, 0)])[visible_triangles].mean(axis=0)
    assert_allclose(frame.radiance[is_unambiguous], radiance[is_unambiguous], atol=1e-5)
    assert_allclose(
        frame.color[is_unambiguous, 3],
        255 * (visible_triangles >= 0).mean(axis=0)[is_unambiguous],
        atol=0.5,
    )
