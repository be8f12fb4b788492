"""A captured environment shows what a camera at that point sees."""

import numpy as np
import pytest

import ti_render as tr
from tests.support.scenes import make_scene, make_unlit_mesh, render_radiance

POSITION = np.array([0.2, -0.1, 0.3])


def make_colored_room(up="y"):
    box = tr.shapes.box(2)
    box.colors = box.positions / 2 + 0.5
    return make_scene(make_unlit_mesh(box), up=up)


def assert_environment_matches(environment, scene, tolerance):
    for direction in ((1, 0.3, 0.2), (-0.4, 1, 0.6), (-1, -0.8, 0.1)):
        camera = tr.Camera.perspective(POSITION, POSITION + direction, fov=60)
        actual = render_radiance(tr.Scene(background=environment, up=scene.up), camera=camera)
        np.testing.assert_allclose(actual, render_radiance(scene, camera=camera), atol=tolerance)


@pytest.mark.parametrize("up", ["y", "z"])
@pytest.mark.parametrize("method", [None, tr.PathTrace(4)], ids=["raster", "path"])
def test_cube_map_matches_scene(up, method):
    scene = make_colored_room(up)
    assert_environment_matches(tr.capture_environment(scene, POSITION, 48, method), scene, 0.03)


def test_sphere_map_matches_scene():
    sphere_map = tr.capture_sphere_map(make_colored_room(), POSITION, 128)
    assert sphere_map.shape == (128, 128, 3)
    assert_environment_matches(
        tr.Environment.from_sphere_map(sphere_map), make_colored_room(), 0.04
    )


def test_ambient_is_captured_without_background():
    np.testing.assert_allclose(tr.capture_cube(tr.Scene(ambient=3), POSITION, 2), 3, rtol=1e-3)


def test_automatic_lighting_is_continuous_across_faces():
    faces = tr.capture_cube(make_scene(tr.shapes.sphere(5)), (0, 0, 0), 32)
    np.testing.assert_allclose(faces[4, :, -1], faces[0, :, 0], atol=0.03)


@pytest.mark.parametrize(
    "overrides", [{"size": 0}, {"position": (1, 2)}, {"method": "path"}, {"scene": 1}]
)
def test_invalid_argument_is_named(overrides):
    with pytest.raises(tr.Error, match=next(iter(overrides))):
        tr.capture_sphere_map(**{"scene": tr.Scene(), "position": POSITION, **overrides})
