"""Automatic exposure leaves display colours unchanged, and is constant over a clip."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ti_render as tr
from tests.lighting.test_automatic_lighting import SRGB_OF_ALBEDO, make_panel, make_sun
from tests.support.gltf_builder import GltfBuilder
from tests.support.scenes import make_front_camera, make_square, make_unlit_mesh
from ti_render.lighting.automatic import get_automatic_lighting

UNLIT, SKY = (200, 100, 50), (40, 90, 160)
ROW, SKY_COLUMN, LIT_COLUMN, UNLIT_COLUMN = 8, 1, 5, 9


def make_sunlit_scene():
    scene = make_panel(make_sun())
    scene.add(make_unlit_mesh(make_square(0.4, z=0.1), np.uint8(UNLIT)), position=(0.4, 0, 0))
    scene.background = tr.Environment(np.full((4, 8, 3), SKY, np.uint8))
    return scene


def render_row(scene, **options):
    frame = tr.render(scene, make_front_camera(4), size=(16, 16), **options)
    return frame.color[ROW, [SKY_COLUMN, LIT_COLUMN, UNLIT_COLUMN], :3]


@pytest.mark.parametrize(
    "method", [tr.Raster(), pytest.param(tr.PathTrace(4), marks=pytest.mark.tracer)]
)
def test_unlit_material_and_skybox_keep_their_colors(method):
    scene = make_sunlit_scene()
    assert_allclose(render_row(scene, method=method), [SKY, [SRGB_OF_ALBEDO] * 3, UNLIT], atol=2)
    assert_allclose(render_row(scene, method=method, exposure=0), [SKY, [255] * 3, UNLIT], atol=2)
    assert render_row(scene, method=method, exposure=-10)[[0, 2]].max() <= 2


def test_drawing_keeps_an_unlit_color():
    drawing = tr.draw(make_sunlit_scene(), make_front_camera(4), (16, 16), fill="regions", edges=())
    actual = drawing.pixels()[ROW, [LIT_COLUMN, UNLIT_COLUMN], :3]
    assert_allclose(actual[1], UNLIT, atol=1)
    assert 180 < actual[0, 0] < 230


def test_views_follow_the_exposure_setting():
    for exposure in None, 0:
        renderer = tr.Renderer((16, 16), exposure=exposure)
        colors = renderer.render_views(make_sunlit_scene(), [make_front_camera(4)] * 2).color
        assert_allclose(colors[:, ROW, [SKY_COLUMN, UNLIT_COLUMN], :3], [[SKY, UNLIT]] * 2, atol=2)


@pytest.mark.tracer
def test_baked_scene_keeps_its_display_colors():
    baked = tr.bake_radiosity(make_sunlit_scene(), 1, detail=1, rays=4, bounces=1)
    assert_allclose(render_row(baked)[[0, 2]], [SKY, UNLIT], atol=2)
    assert_allclose(render_row(baked)[1], SRGB_OF_ALBEDO, atol=8)  # the unlit square adds light


@pytest.mark.parametrize(
    ("pointer", "values"),
    [
        ("/extensions/KHR_lights_punctual/lights/0/intensity", [0, 1024 * math.pi]),
        ("/nodes/1/extensions/KHR_node_visibility/visible", np.uint8([0, 1])),
    ],
)
def test_animated_light_is_metered_once_at_its_brightest(tmp_path, pointer, values):
    builder = GltfBuilder(tmp_path)
    builder.add_mesh_node(material=builder.add("materials"))
    sun = {"type": "directional", "intensity": 1024 * math.pi}
    builder.json["extensions"] = {"KHR_lights_punctual": {"lights": [sun]}}
    builder.add("nodes", extensions={"KHR_lights_punctual": {"light": 0}})
    builder.add_pointer_animation({pointer: values}, [0, 1])
    scene = builder.load()
    for time in 0, 0.5, 1, 0:
        scene.pose(time)
        assert get_automatic_lighting(scene)[:2] == (-10, False)
    scene.add(tr.shapes.box(0.1))
    scene.remove(scene.nodes[1])
    assert get_automatic_lighting(scene)[:2] == (0, True)
