"""Framing of the ground's shadow, checked against shadows that are projected here."""

import copy
import itertools
from types import SimpleNamespace

import numpy as np
import pytest

import ti_render as tr
from ti_render.apps.batch.cameras import create_cameras
from ti_render.apps.cli.camera_setup import create_camera
from ti_render.apps.cli.options import CameraOptions
from ti_render.lighting.scene_lighting import resolve_scene_lighting

SIZE = 200, 300
CORNERS = np.array(list(itertools.product((-0.5, 0.5), (-1.5, 1.5), (-0.5, 0.5))))


def make_tower(has_ground=True):
    scene = tr.Scene()
    scene.add(tr.shapes.box((1, 3, 1)))
    if has_ground:
        scene.add_ground()
    return scene


def compute_margin(camera, points):
    fractions = (camera.project(points, SIZE)[:, :2] + 0.5) / SIZE
    return min(fractions.min(), 1 - fractions.max())


def project_to_ground(rays):
    rays = np.broadcast_to(rays, CORNERS.shape)
    return CORNERS - rays * (CORNERS[:, 1:2] + 1.5) / rays[:, 1:2]


@pytest.mark.parametrize("lighting", ["studio", "directional", "point", "sun"])
@pytest.mark.parametrize("azimuth", [35, 200])
def test_the_shadow_is_in_the_image_and_the_image_is_filled(lighting, azimuth):
    scene, rays = make_tower(), np.array([1.0, -1, 0])
    if lighting == "directional":
        scene.add(tr.DirectionalLight(rays))
    elif lighting == "point":
        scene.add(tr.PointLight((-6, 8, 0)))
        rays = CORNERS - (-6, 8, 0)
    elif lighting == "sun":
        pixels = np.ones((64, 128, 3), np.float32)
        pixels[16, 32] = 1e4  # 45 degrees up, towards -X
        scene.environment = tr.Environment(pixels)
    camera = tr.framing_camera(scene, SIZE, azimuth=azimuth, margin=0.1)
    if lighting == "studio":
        key_light = resolve_scene_lighting(scene, camera.view_from_world(), []).world_lights[0]
        rays = key_light.position_homogeneous[:3]
    assert 0.1 - 1e-6 <= compute_margin(camera, np.vstack([CORNERS, project_to_ground(rays)])) < 0.2


def test_orbiting_cameras_keep_the_shadow_in_every_view():
    scene, rays = make_tower(), np.array([1.0, -1, 0])
    scene.add(tr.DirectionalLight(rays))
    job = SimpleNamespace(views=8, framing_options={"margin": 0.1}, renderer=tr.Renderer(SIZE))
    cameras = create_cameras(scene, job, False, None)
    assert 0.1 <= min(compute_margin(each, project_to_ground(rays)) for each in cameras) < 0.2

    cameras.clear()

    class RecordingRenderer(tr.Renderer):
        def render(self, scene, camera, *arguments, **options):
            cameras.append(copy.copy(camera))

    list(tr.turntable(scene, renderer=RecordingRenderer(SIZE), margin=0.1, duration=1, fps=8))
    assert 0.1 <= min(compute_margin(each, project_to_ground(rays)) for each in cameras) < 0.2


def test_a_low_sun_does_not_shrink_the_model_without_limit():
    scene = make_tower()
    scene.add(tr.DirectionalLight((1, -0.001, 0)))
    assert np.ptp(tr.framing_camera(scene, SIZE).project(CORNERS, SIZE)[:, 1]) > 50


def test_the_margin_is_exact_without_a_ground():
    scene = make_tower(has_ground=False)
    for camera in (
        tr.framing_camera(scene, SIZE, margin=0.2),
        create_camera(scene, CameraOptions(margin=0.2), SIZE),
        create_camera(scene, CameraOptions(margin=0.2, orthographic=True), SIZE),
    ):
        assert compute_margin(camera, CORNERS) == pytest.approx(0.2)


def test_an_invalid_margin_is_an_error():
    scene = make_tower()
    with pytest.raises(tr.Error, match="margin"):
        tr.framing_camera(scene, margin=0.5)
    with pytest.raises(tr.Error, match="either fill or margin"):
        tr.framing_camera(scene, fill=0.5, margin=0.1)
    with pytest.raises(tr.Error, match="--margin cannot be combined with --eye"):
        create_camera(scene, CameraOptions(margin=0.1, eye="1,2,3"), SIZE)
