"""Ambient occlusion that is upsampled from a small buffer still matches analytic form factors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ti_render as tr
from tests.support.scenes import (
    compute_pixel_centers,
    make_diffuse_mesh,
    make_front_camera,
    make_scene,
    make_square,
    render_radiance,
)
from ti_render.raster.passes import occlusion

SIZE, WIDTH = (96, 96), 4
X, Y, _ = np.moveaxis(compute_pixel_centers(SIZE, WIDTH), 2, 0)
SPHERE_FORM_FACTOR = 1.5 / (X**2 + Y**2 + 1.5**2) ** 1.5  # of a unit sphere at height 1.5
CAMERAS = {
    "orthographic": tr.Camera.orthographic((0, 0, 0.01), height=WIDTH, near=0.001),
    "perspective": tr.Camera.perspective((0, 0, 0.4), fov=2 * np.degrees(np.arctan(2 / 0.4))),
}


@pytest.fixture(autouse=True)
def _shrink_buffer(monkeypatch):
    monkeypatch.setattr(occlusion, "TEXEL_COUNT", 24 * 24)


def render_visibility(*objects, camera):
    scene = make_scene(*objects, ambient=1)
    return render_radiance(scene, SIZE, camera, ambient_occlusion=True)[..., 0]


def make_transformed_mesh(geometry, offset, scale=1):
    return make_diffuse_mesh(tr.Geometry(geometry.positions * scale + offset, geometry.triangles))


def make_sphere():
    return make_transformed_mesh(tr.shapes.sphere(1, 32), (0, 0, 1.5))


@pytest.mark.parametrize("camera", CAMERAS.values(), ids=CAMERAS)
def test_floor_under_a_sphere_matches_the_form_factor_without_noise(camera):
    actual = render_visibility(make_diffuse_mesh(make_square(9)), make_sphere(), camera=camera)
    error = actual - (1 - SPHERE_FORM_FACTOR)
    assert abs(error.mean()) < 0.02 and abs(error).max() < 0.08
    assert abs(np.diff(error, 2)).max() < 0.01


def test_shadow_catcher_shows_the_form_factor_as_alpha():
    scene = make_scene(tr.Mesh(make_square(9), tr.ShadowCatcher()), make_sphere(), ambient=1)
    method = tr.Raster(ambient_occlusion=True)
    alpha = tr.render(scene, CAMERAS["orthographic"], size=SIZE, method=method).color[..., 3]
    assert_allclose(alpha / 255, SPHERE_FORM_FACTOR, atol=0.08)


def test_surface_thinner_than_a_texel_has_its_own_occlusion():
    """A strip far in front of a deep, dark well is unoccluded."""
    well = make_transformed_mesh(tr.shapes.box((6, 6, 60)), (0, 0, -20))
    well.geometry.triangles = well.geometry.triangles[
        well.geometry.positions[well.geometry.triangles, 2].min(axis=1) < 0
    ]
    strip = make_transformed_mesh(make_square(), (1 / 48, 0, 12), (1 / 48, 3, 1))
    camera = tr.Camera.orthographic((0, 0, 20), height=WIDTH)
    actual = render_visibility(well, strip, camera=camera)
    assert_allclose(actual[:, 48], 1, atol=0.02)
    assert np.delete(actual, 48, axis=1).max() < 0.2


def test_convex_shape_is_unoccluded():
    sphere = make_diffuse_mesh(tr.shapes.sphere(1.5, 32))
    assert_allclose(render_visibility(sphere, camera=make_front_camera()), 1, atol=0.02)


def test_closed_room_is_dark():
    ball = make_diffuse_mesh(tr.shapes.sphere(0.5, 32))
    room = make_diffuse_mesh(tr.shapes.box(6))
    actual = render_visibility(ball, room, camera=tr.Camera.perspective((0, 0, 2.5), fov=30))
    assert actual[36:60, 36:60].max() < 0.01  # the ball
    assert actual.max() < 0.1
