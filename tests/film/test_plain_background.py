"""Exposure and tone mapping apply to the scene, and leave a plain background colour unchanged."""

import numpy as np
import pytest

import ti_render as tr
from ti_render.core.color import decode_srgb

BACKGROUND_RGBA = (255, 128, 32, 255)
METHODS = [
    tr.Raster(),
    tr.Raster(ssaa=2),
    pytest.param(tr.Whitted(samples=4), marks=pytest.mark.tracer),
]
FILM_OPTIONS = [
    {"tonemap": "aces"},
    {"tonemap": "neutral", "exposure": -1},
    {"tonemap": "reinhard", "exposure": 1},
    {"exposure": -2},
]


def render_square(material, background, **options):
    """Render a rotated square, whose edges cover pixels by many different fractions."""
    scene = tr.Scene(background=background)
    node = scene.add()
    node.rotation = tr.rotation((0, 0, 1), 20)
    square = tr.Mesh(tr.shapes.plane(1), material)
    scene.add(square, rotation=tr.rotation((1, 0, 0), 90), parent=node)
    camera = tr.Camera.orthographic((0, 0, 5), (0, 0, 0), height=2)
    return tr.render(scene, camera, size=(24, 24), **options)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("film_options", FILM_OPTIONS)
@pytest.mark.parametrize("opacity", [1, 0.5])
def test_image_equals_the_transparent_image_over_the_background(method, film_options, opacity):
    material = tr.UnlitMaterial((0.2, 0.5, 0.9), opacity=opacity)
    transparent = render_square(material, None, method=method, **film_options).color / 255
    actual = render_square(material, "#ff8020", method=method, **film_options).color
    alpha = transparent[..., 3:]
    background = decode_srgb(np.array(BACKGROUND_RGBA[:3]) / 255)
    expected = decode_srgb(transparent[..., :3]) * alpha + background * (1 - alpha)

    assert len(np.unique(alpha)) > 3
    assert (actual[alpha[..., 0] == 0] == BACKGROUND_RGBA).all()
    assert (actual[..., 3] == 255).all()
    np.testing.assert_allclose(decode_srgb(actual[..., :3] / 255), expected, atol=0.012)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("thickness", [0, 0.1])
def test_background_behind_clear_glass_is_not_tone_mapped(method, thickness):
    glass = tr.PBRMaterial(transmission=1, roughness=0, ior=1.001, thickness=thickness)
    color = render_square(glass, "#ff8020", method=method, tonemap="aces", exposure=-4).color
    np.testing.assert_allclose(color[12, 12], BACKGROUND_RGBA, atol=2)


@pytest.mark.parametrize("method", METHODS)
def test_large_exposure_keeps_the_background_and_its_radiance(method):
    frame = render_square(
        tr.UnlitMaterial(), "#ff8020", method=method, exposure=30, outputs=("color", "radiance")
    )
    assert tuple(frame.color[0, 0]) == BACKGROUND_RGBA
    expected = decode_srgb(np.array(BACKGROUND_RGBA[:3]) / 255)
    np.testing.assert_allclose(frame.radiance[0, 0], expected, rtol=1e-4)


def test_skybox_is_tone_mapped():
    skybox = tr.Environment(np.ones((4, 8, 3), np.float32))
    color = render_square(tr.UnlitMaterial(), skybox, tonemap="reinhard").color
    np.testing.assert_allclose(color[0, 0], (188, 188, 188, 255), atol=1)  # sRGB of 0.5


def test_pipeline_keeps_the_background_and_reports_it_as_opaque():
    pipeline = tr.Pipeline(size=(8, 8))
    vertices = pipeline.transform(tr.Scene(background="#ff8020"))
    shaded = pipeline.shade(pipeline.rasterize(pipeline.clip(vertices)))
    assert (shaded.coverage == 1).all()
    assert (pipeline.tonemap(shaded, "aces", -1).color == BACKGROUND_RGBA).all()
