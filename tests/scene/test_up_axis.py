"""Any signed axis can be `up`: a model that is rotated with the axis looks the same."""

import numpy as np
import pytest

import ti_render as tr
from ti_render import projections

SIZE = 24, 18
WORLD_FROM_MODEL = {
    "x": tr.rotation((0, 0, 1), -90),
    "-x": tr.rotation((0, 0, 1), 90),
    "+y": tr.rotation((1, 0, 0), 0),
    "-y": tr.rotation((1, 0, 0), 180),
    "z": tr.rotation((1, 0, 0), 90),
    "-z": tr.rotation((1, 0, 0), -90),
}
parametrize_up = pytest.mark.parametrize("up", WORLD_FROM_MODEL)


def make_upright_scene(up):
    """An asymmetric model under a sky, with its top along `up`."""
    sky = tr.Environment(np.linspace(2, 0, 96).reshape(4, 8, 3), degrees=30)
    scene = tr.Scene(background=sky, environment=sky, up=up)
    model = scene.add(rotation=WORLD_FROM_MODEL[up])
    scene.add(tr.shapes.cone(), parent=model)
    scene.add(tr.shapes.box(0.4), parent=model, position=(0.9, 0.1, 0.5))
    return scene


@parametrize_up
def test_framing_sky_and_turntable_follow_up(up):
    def render_frames(scene):
        frames = tr.turntable(scene, renderer=tr.Renderer(SIZE), fps=0.75)
        return np.array([frame.color for frame in (tr.render(scene, size=SIZE), *frames)], int)

    actual, expected = (render_frames(make_upright_scene(each)) for each in (up, "+y"))
    assert np.abs(actual - expected).mean() < 0.1


@parametrize_up
def test_ground_lies_below_the_model_and_faces_up(up):
    up_vector, bottom = WORLD_FROM_MODEL[up].apply((0, 1, 0)), make_upright_scene("+y").bounds[0, 1]
    matrix = make_upright_scene(up).add_ground().world_matrix
    np.testing.assert_allclose(matrix[:3, 1], up_vector, atol=1e-12)
    assert np.linalg.det(matrix) == pytest.approx(1)
    assert 0 < bottom - matrix[:3, 3] @ up_vector < 1e-3


@parametrize_up
@pytest.mark.parametrize("name", ["front", "top", "isometric", "cabinet"])
def test_projections_follow_up(up, name, rng):
    points, make_camera = rng.uniform(-1, 1, (5, 3)), projections.NAMED[name]
    actual = make_camera(make_upright_scene(up)).project(WORLD_FROM_MODEL[up].apply(points), SIZE)
    expected = make_camera(make_upright_scene("+y")).project(points, SIZE)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_unknown_axis_is_refused():
    with pytest.raises(tr.Error, match=r"Scene.up must be one of .*'-y'.*not '\+-y'"):
        tr.Scene(up="+-y")
