"""Studio lighting and exposure for models that bring their own lights and emitters."""

import copy
import math
import pickle

import numpy as np
import pytest

import ti_render as tr
from ti_render.apps.batch import cameras as batch_cameras
from ti_render.lighting import automatic
from ti_render.lighting.automatic import get_automatic_lighting
from ti_render.lighting.exposure import AutomaticExposure
from ti_render.scene.cameras import framing
from ti_render.scene.light_sources import mark_as_imported
from ti_render.scene.simplified_scene import TRIANGLE_BUDGET, simplify_scene

SIZE, CENTER = (16, 16), (8, 8)
ALBEDO = 0.5
SUN_LUX = 1024 * math.pi  # gives a white surface a radiance of 2^10
FACING_FRONT = tr.rotation((1, 0, 0), 90)
FRONT_CAMERA = tr.Camera.orthographic((0, 0, 5), (0, 0, 0), height=2)
SRGB_OF_ALBEDO = 188


def make_matte(emission=0):
    return tr.PhongMaterial(ALBEDO, specular=0, emission=emission)


def make_panel(*objects, is_imported=True):
    """Return a scene of `objects` and a square that faces +Z, as if from a model file."""
    scene = tr.Scene()
    scene.add(tr.Mesh(tr.shapes.plane(2), make_matte()), rotation=FACING_FRONT)
    for each in objects:
        scene.add(each)
    if is_imported:
        mark_as_imported(scene)
    return scene


def make_led():
    return tr.Spheres([(0.8, 0.8, 0.03)], 0.02, material=make_matte(emission=(0, 3, 0)))


def make_sun(direction=(0, 0, -1), intensity=SUN_LUX):
    return tr.DirectionalLight(direction, intensity=intensity, shadows=False)


def render_front(scene, **options):
    return tr.render(scene, FRONT_CAMERA, size=SIZE, outputs=("color", "radiance"), **options)


@pytest.mark.parametrize("is_imported", [True, False])
def test_led_keeps_studio_lighting(is_imported):
    expected = render_front(make_panel()).color[CENTER]
    actual = render_front(make_panel(make_led(), is_imported=is_imported)).color[CENTER]
    np.testing.assert_allclose(actual, expected, atol=1)


@pytest.mark.parametrize("intensity", [1, SUN_LUX])
def test_imported_light_behind_the_model_keeps_studio_lighting(intensity):
    expected = render_front(make_panel()).color[CENTER]
    actual = render_front(make_panel(make_sun((0, 0, 1), intensity))).color[CENTER]
    np.testing.assert_allclose(actual, expected, atol=1)


def test_occluded_light_does_not_count():
    scene = make_panel(tr.DirectionalLight((0, 0, -1)))
    assert not get_automatic_lighting(scene).has_studio
    scene = make_panel(tr.PointLight((0, 0, 1), intensity=10))
    assert not get_automatic_lighting(scene).has_studio
    scene.add(tr.shapes.box(0.2), position=(0, 0, 1))
    assert get_automatic_lighting(scene).has_studio


def test_polished_metal_needs_the_studio_environment():
    scene = make_panel(make_sun(intensity=3))
    scene.nodes[0].thing.material = tr.PBRMaterial(metallic=1, roughness=0.1)
    assert get_automatic_lighting(scene).has_studio


def test_cornell_box_keeps_its_lamp_and_is_framed_from_the_front():
    scene = tr.gallery.cornell()
    assert get_automatic_lighting(scene) == (0, False, None)
    scene = copy.deepcopy(scene)
    mark_as_imported(scene)
    assert get_automatic_lighting(scene) == (0, False, None)
    assert framing.choose_default_angles(scene) == (0, 0)
    assert framing.choose_default_angles(make_panel(make_led())) == (35, 20)


def test_closed_room_gets_studio_lighting_only_outside():
    scene = tr.Scene()
    scene.add(tr.Mesh(tr.shapes.box(4), make_matte()))
    scene.add(tr.PointLight(intensity=10))
    mark_as_imported(scene)
    lighting = get_automatic_lighting(scene)
    inside = tr.Camera.perspective((1, 0, 0), (0, 0, 0))
    assert lighting.has_studio_in_view(FRONT_CAMERA.view_from_world())
    assert not lighting.has_studio_in_view(inside.view_from_world())


def test_light_in_lux_sets_the_exposure_but_not_the_radiance():
    frame = render_front(make_panel(make_sun()))
    np.testing.assert_allclose(frame.radiance[CENTER], ALBEDO * 1024, rtol=1e-4)
    np.testing.assert_allclose(frame.color[CENTER][:3], SRGB_OF_ALBEDO, atol=1)


def test_model_keeps_its_exposure_when_added_to_a_scene_or_pickled():
    scene = tr.Scene()
    scene.add(pickle.loads(pickle.dumps(make_panel(make_sun()))))
    assert get_automatic_lighting(scene).exposure == -10


def test_light_in_display_units_is_not_exposed():
    assert get_automatic_lighting(make_panel(make_sun(intensity=5))) == (0, False, None)


def test_users_lighting_or_exposure_turns_automatic_exposure_off():
    assert (render_front(make_panel(make_sun()), exposure=0).color[CENTER] == 255).all()
    scenes = [make_panel(make_sun()) for _ in range(3)]
    scenes[0].ambient = 0.1
    scenes[1].environment = tr.Environment(np.ones((2, 4, 3), np.float32))
    scenes[2].add(make_sun(intensity=0))
    for scene in scenes:
        assert get_automatic_lighting(scene) == (0, False, None)


def test_exposure_attribute_is_a_number_that_assignment_fixes():
    renderer, scene = tr.Renderer(SIZE), make_panel(make_sun())
    assert isinstance(pickle.loads(pickle.dumps(renderer)).exposure, AutomaticExposure)
    renderer.exposure -= 11
    assert renderer.render(scene, FRONT_CAMERA).color[CENTER][0] == 137  # sRGB of 0.25
    renderer.exposure = None
    assert renderer.render(scene, FRONT_CAMERA).color[CENTER][0] == SRGB_OF_ALBEDO


def test_views_share_one_exposure():
    scene = make_panel(make_sun())
    poses = [tr.transform(rotation=tr.rotation((0, 1, 0), degrees)) for degrees in (60, 0)]
    frame = tr.Renderer(SIZE).render_views(scene, FRONT_CAMERA, poses={scene.nodes[1]: poses})
    np.testing.assert_allclose(frame.color[:, 8, 8, 0], (137, SRGB_OF_ALBEDO), atol=1)


def test_video_keeps_the_exposure_of_its_first_frame():
    scene = make_panel(make_sun())
    footage = tr.turntable(scene, FRONT_CAMERA, tr.Renderer(SIZE))
    scene.nodes[1].thing.intensity /= 2
    assert footage.frame(0).color[CENTER][0] == 137


def test_motion_and_unrelated_edits_do_not_meter_again(monkeypatch):
    scene = make_panel(make_sun(), make_led())
    expected = get_automatic_lighting(scene)
    with monkeypatch.context() as patch:
        patch.setattr(automatic, "_meter_scene", None)
        scene.nodes[1].rotation = tr.rotation((0, 1, 0), 60)
        scene.nodes[0].thing.material.color = 0.2
        assert get_automatic_lighting(scene) is expected
    scene.nodes[1].thing.intensity *= 8
    assert get_automatic_lighting(scene).exposure == -12


def test_rendering_does_not_change_the_scene():
    scene = make_panel(make_sun((0, 0, 1)), make_led())
    nodes = scene.nodes
    render_front(scene)
    assert (scene.nodes, scene.environment, scene.ambient.any()) == (nodes, None, False)
    assert nodes[1].thing.intensity == SUN_LUX


def test_pipeline_uses_automatic_exposure():
    pipeline = tr.Pipeline(SIZE)
    hits = pipeline.rasterize(
        pipeline.clip(pipeline.transform(make_panel(make_sun()), FRONT_CAMERA))
    )
    assert pipeline.tonemap(pipeline.shade(hits)).color[CENTER][0] == SRGB_OF_ALBEDO


@pytest.mark.tracer
def test_baked_scene_keeps_the_exposure():
    baked = tr.bake_radiosity(make_panel(make_sun()), 1, detail=1, rays=4)
    np.testing.assert_allclose(render_front(baked).color[CENTER][:3], SRGB_OF_ALBEDO, atol=1)


def test_capture_gets_studio_lighting_despite_an_led():
    expected, actual = (
        tr.capture_cube(make_panel(*objects), (0, 0, 1), 4) for objects in ((), (make_led(),))
    )
    np.testing.assert_allclose(np.median(actual[5]), np.median(expected[5]), rtol=0.02)


def test_thumbnail_ignores_the_files_camera_unless_it_is_prepared_or_in_a_room():
    class Job:
        views, framing_options, renderer = 1, {}, tr.Renderer(SIZE)

    scene = make_panel()
    scene.cameras = [tr.Camera.perspective((0, 0, 0.1), (0, 0, 0))]
    file_camera = batch_cameras.get_camera_state(scene)
    (camera,) = batch_cameras.create_cameras(scene, Job, False, file_camera)
    corners = camera.project([(x, y, 0) for x in (-1, 1) for y in (-1, 1)], SIZE)
    assert ((corners > -0.5) & (corners < SIZE[0] - 0.5)).all()
    assert batch_cameras.create_cameras(scene, Job, True, file_camera) == scene.cameras
    room = scene.add(tr.shapes.box(3))
    assert batch_cameras.create_cameras(scene, Job, False, file_camera) == scene.cameras
    scene.remove(room)
    scene.cameras = [FRONT_CAMERA]
    assert batch_cameras.create_cameras(scene, Job, False, file_camera) == [FRONT_CAMERA]


def test_simplified_scene_keeps_the_area_and_shape_of_many_instances():
    scene, sphere = tr.Scene(), tr.Mesh(tr.shapes.sphere(1))
    for index in range(20):
        scene.add(sphere, position=(3 * index, 0, 0))
    surfaces = simplify_scene(scene.placement())
    assert scene.triangle_count > TRIANGLE_BUDGET >= len(surfaces.corners)
    assert surfaces.areas.sum() == pytest.approx(20 * 4 * math.pi, rel=0.02)
    origins = np.array([(3 * index, 0, 5) for index in range(20)], float)
    distances = surfaces.intersect_rays(origins, np.tile([0, 0, -1.0], (20, 1))).min(axis=1)
    assert np.median(distances) == pytest.approx(4, abs=0.1)


def test_lit_hall_with_a_central_pillar_gets_no_studio_lighting():
    scene = tr.Scene()
    scene.add(tr.shapes.box((16, 3, 16)))
    scene.add(tr.shapes.box((0.6, 2.99, 0.6)))
    for x in (-4, 4):
        scene.add(
            tr.Mesh(tr.shapes.sphere(0.3), tr.PhongMaterial(emission=200)), position=(x, 1, x)
        )
    assert not get_automatic_lighting(scene).has_studio
