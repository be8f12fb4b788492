"""Each tone map against its published formula."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ti_render as tr
from tests.support.scenes import (
    encode_srgb,
    make_front_camera,
    make_scene,
    make_square,
    make_unlit_mesh,
    render_frame,
)


def tonemap_neutral(color):
    """From Khronos's reference shader."""
    x = color.min()
    color = color - (x - 6.25 * x * x if x < 0.08 else 0.04)
    peak, start = color.max(), 0.8 - 0.04
    if peak < start:
        return color
    new_peak = 1 - (1 - start) ** 2 / (peak + (1 - start) - start)
    g = 1 - 1 / (0.15 * (peak - new_peak) + 1)
    return (1 - g) * color * new_peak / peak + g * new_peak


def tonemap_aces(color):
    """Stephen Hill's fit."""
    aces_from_srgb = [
        (0.59719, 0.35458, 0.04823),
        (0.076, 0.90834, 0.01566),
        (0.0284, 0.13383, 0.83777),
    ]
    srgb_from_aces = [
        (1.60475, -0.53108, -0.07367),
        (-0.10208, 1.10813, -0.00605),
        (-0.00327, -0.07276, 1.07602),
    ]
    v = aces_from_srgb @ color
    return srgb_from_aces @ (
        (v * (v + 0.0245786) - 0.000090537) / (v * (0.983729 * v + 0.432951) + 0.238081)
    )


CURVES = {
    "none": lambda c: c,
    "neutral": tonemap_neutral,
    "aces": tonemap_aces,
    "reinhard": lambda c: c / (1 + c),
}


@pytest.mark.parametrize("exposure", [0, -1.5])
@pytest.mark.parametrize("name", CURVES)
def test_colours_follow_the_curve_after_exposure(rng, name, exposure):
    radiance = rng.random((16, 16, 3)) * 10 ** rng.uniform(-2.5, 2, (16, 16, 1))
    radiance[0, 0] = 0
    scene = make_scene(make_unlit_mesh(make_square(), texture=tr.Texture(radiance, "nearest")))
    options = {"tonemap": name, "exposure": exposure}
    frame = render_frame(scene, make_front_camera(), (16, 16), **options)
    assert_allclose(frame.radiance, radiance, rtol=0.01, atol=2e-3)
    expected = encode_srgb(np.apply_along_axis(CURVES[name], -1, frame.radiance * 2.0**exposure))
    for color in (
        frame.color,
        tr.render(scene, make_front_camera(), size=(16, 16), **options).color,
    ):
        assert_allclose(color[..., :3], expected, atol=0.6)


@pytest.mark.parametrize("name", CURVES)
def test_huge_radiance_maps_to_white(name):
    scene = make_scene(tr.Mesh(make_square(), tr.PhongMaterial(specular=0)), ambient=1e25)
    assert (render_frame(scene, make_front_camera(), (4, 4), tonemap=name).color == 255).all()


def test_tonemap_applies_to_unpremultiplied_colour():
    frame = render_frame(
        make_scene(make_unlit_mesh(make_square(), opacity=0.4)),
        make_front_camera(),
        (4, 4),
        tonemap="reinhard",
    )
    assert (frame.color == (188, 188, 188, 102)).all()
