"""MSAA and SSAA average in linear light, and do not affect geometric AOVs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ti_render as tr
from tests.support.scenes import (
    GEOMETRIC_AOVS,
    encode_srgb,
    make_front_camera,
    make_phong_scene,
    make_scene,
    make_square,
    make_unlit_mesh,
    render_frame,
)


@pytest.mark.parametrize(("msaa", "ssaa"), [(1, 2), (4, 3), (2, 5)])
def test_ssaa_equals_a_larger_render_averaged(msaa, ssaa):
    scene = make_phong_scene()
    small = render_frame(scene, size=(50, 37), msaa=msaa, ssaa=ssaa)
    large = render_frame(scene, size=(50 * ssaa, 37 * ssaa), msaa=msaa)

    def downsample(pixels):
        return pixels.reshape(37, ssaa, 50, ssaa, -1).mean(axis=(1, 3))

    alpha = downsample(np.rint(large.color[..., 3] / 255 * msaa) / msaa)
    assert_allclose(small.radiance, downsample(large.radiance), rtol=1e-5, atol=1e-6)
    assert_allclose(small.color[..., 3:], 255 * alpha, atol=0.51)
    straight = downsample(large.radiance) / np.maximum(alpha, 1e-9)
    assert_allclose(small.color[..., :3], encode_srgb(straight), atol=0.51)


@pytest.mark.parametrize(("msaa", "ssaa"), [(2, 1), (4, 1), (8, 1), (1, 2), (4, 3)])
def test_geometric_aovs_do_not_depend_on_anti_aliasing(msaa, ssaa):
    scene = make_phong_scene()
    aliased = render_frame(scene, size=(70, 45))
    antialiased = render_frame(scene, None, (70, 45), msaa, ssaa)
    for name in GEOMETRIC_AOVS:
        assert_array_equal(antialiased[name], aliased[name], err_msg=name)


@pytest.mark.parametrize(("msaa", "ssaa"), [(2, 1), (4, 1), (8, 1), (1, 2)])
def test_half_covered_pixel_has_half_the_radiance(msaa, ssaa):
    scene = tr.Scene(background=0.0)
    scene.add(make_unlit_mesh(make_square(4)), position=(4, 0, 0))
    frame = render_frame(scene, make_front_camera(), (3, 3), msaa, ssaa)
    assert frame.color[1].tolist() == [[0, 0, 0, 255], [188, 188, 188, 255], [255] * 4]


@pytest.mark.parametrize(("msaa", "ssaa"), [(4, 1), (8, 1), (4, 3)])
def test_straight_alpha_composites_without_a_dark_fringe(msaa, ssaa):
    scene = make_scene(make_unlit_mesh(tr.shapes.torus()))
    color = tr.render(scene, size=(64, 48), method=tr.Raster(msaa, ssaa)).color
    alpha = color[..., 3:] / 255
    assert ((alpha > 0) & (alpha < 1)).any()
    assert (np.rint(color[..., :3] * alpha + 255 * (1 - alpha)) == 255).all()
