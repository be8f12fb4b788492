"""From radiance to bytes: sRGB, exposure, background and alpha."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ti_render as tr
from tests.support.scenes import (
    decode_srgb,
    encode_srgb,
    make_front_camera,
    make_scene,
    make_square,
    make_unlit_mesh,
    render_frame,
)

pytestmark = pytest.mark.vulkan_smoke


@pytest.mark.parametrize("exposure", [0, -3, 1.5])
def test_colour_is_the_srgb_of_exposed_radiance(exposure):
    ramp = make_square(colors=np.outer((0, 1, 1, 0), (0.01, 0.2, 1.5)))
    camera = tr.Camera.from_matrices(tr.transform((0, 0, -0.5)), np.diag([1, 1, -1, 1]))
    frame = render_frame(make_scene(make_unlit_mesh(ramp)), camera, (4000, 1), exposure=exposure)
    radiance = np.outer((np.arange(4000) + 0.5) / 4000, (0.01, 0.2, 1.5))
    assert_allclose(frame.radiance[0], radiance, atol=1e-6)
    assert_allclose(frame.color[0, :, :3], encode_srgb(radiance * 2.0**exposure), atol=0.51)


@pytest.mark.parametrize(
    ("color", "expected"),
    [
        ("#FF8001", (255, 128, 1)),
        (np.uint8([3, 100, 254]), (3, 100, 254)),
        (0.5, (188, 188, 188)),
        ((1, 0, 1e20), (255, 0, 255)),
    ],
)
def test_colour_formats_are_accepted(color, expected):
    for scene in (make_scene(make_unlit_mesh(make_square(), color)), tr.Scene(background=color)):
        assert (tr.render(scene, make_front_camera(), size=(4, 4)).color == (*expected, 255)).all()


def test_byte_vertex_colours_are_decoded_before_blending():
    ramp = make_square(colors=np.uint8([[0] * 3, [200] * 3, [200] * 3, [0] * 3]))
    frame = render_frame(make_scene(make_unlit_mesh(ramp)), make_front_camera(), (1, 1))
    assert_allclose(frame.radiance, decode_srgb(200) / 2, rtol=1e-5)


def test_edges_keep_their_colour_under_straight_alpha():
    frame = render_frame(
        make_scene(make_unlit_mesh(tr.shapes.sphere(), "#c86432")), size=(40, 40), msaa=8
    )
    alpha = frame.color[..., 3]
    assert len(np.unique(alpha)) == 9
    assert (frame.color[alpha > 0, :3] == (200, 100, 50)).all()
    assert not frame.color[alpha == 0].any()


def test_background_is_composited_and_emits_no_light():
    scene = make_scene(tr.shapes.sphere(), ambient=0.5)
    transparent = render_frame(scene, size=(40, 40), msaa=4)
    scene.background = (0.1, 0.2, 3)
    opaque = render_frame(scene, size=(40, 40), msaa=4)
    transmittance = 1 - np.rint(transparent.color[..., 3:] / 255 * 4) / 4
    assert_allclose(
        opaque.radiance, transparent.radiance + transmittance * (0.1, 0.2, 3), atol=1e-6
    )
    assert (opaque.color[..., 3] == 255).all()
    assert_array_equal(opaque.label, transparent.label)


def make_empty_scenes():
    hidden = make_scene(make_square())
    hidden.nodes[0].visible = False
    return {
        "empty": tr.Scene(),
        "a light": make_scene(tr.PointLight()),
        "no vertices": make_scene(tr.Geometry([], [])),
        "no triangles": make_scene(tr.Geometry(np.eye(3), [])),
        "a point": make_scene(tr.Geometry(np.ones((3, 3)), [(0, 1, 2)])),
        "hidden": hidden,
    }


@pytest.mark.parametrize("name", make_empty_scenes())
def test_empty_scene_renders_background(name):
    scene = make_empty_scenes()[name]
    frame = render_frame(scene, size=(35, 20), msaa=4)
    for output in frame.outputs:
        assert (frame[output] == (-1 if frame[output].dtype == np.int32 else 0)).all(), output
    scene.background = "#102030"
    assert (tr.render(scene, size=(35, 20)).color == (16, 32, 48, 255)).all()
