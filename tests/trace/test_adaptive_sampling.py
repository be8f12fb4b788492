"""Adaptive sampling puts paths where the noise is, without bias or dependence on batching."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ti_render as tr
from tests.support.scenes import (
    make_diffuse_mesh,
    make_front_camera,
    make_phong_scene,
    make_scene,
    make_square,
    make_unlit_mesh,
)
from tests.support.traced import parametrize_tracers, trace_radiance
from ti_render.film.accumulator import PixelSum
from ti_render.trace.passes import launch

pytestmark = pytest.mark.tracer


@pytest.fixture(autouse=True)
def adapt_small_images_on_a_gpu(monkeypatch):
    monkeypatch.setattr("ti_render.rendering.accumulation.MIN_ADAPTIVE_GPU_PATHS", 0)


def count_paths(scene, method, size):
    accumulation = tr.Renderer(size, method).accumulate(scene, make_front_camera())
    accumulation.finish()
    assert accumulation.samples == method.samples
    return PixelSum.rows(accumulation._buffers.main.read())["count"].reshape(size[::-1])


def make_rarely_lit_strip():
    """The image's left quarter is a white floor. Only BSDF sampling finds the unlit square over it.

    Its form factor is that of a square of half-size 1 at distance 3, which is 0.1233.
    """
    scene = make_scene(tr.PointLight(intensity=0), background=0)
    scene.add(make_diffuse_mesh(make_square()), position=(-1.5, 0, 0))
    scene.add(make_unlit_mesh(make_square(1000, 3000)))
    return scene


def test_only_noisy_regions_get_more_paths():
    scene = make_rarely_lit_strip()
    counts = count_paths(scene, tr.PathTrace(16, 1), (33, 31))
    assert set(counts[:, :7].ravel()) <= {16, 32, 64} and counts[:, :7].mean() > 32
    assert (counts[:, 13:] == 16).all()
    assert (count_paths(scene, tr.PathTrace(16, 1, adaptive=False), (33, 31)) == 16).all()


def test_rare_contributions_stay_unbiased():
    """Rates that depended on a pixel's own pilot would darken this by several percent."""
    scene, sine = make_rarely_lit_strip(), 0.1**0.5
    images = [trace_radiance(scene, tr.PathTrace(16, 1, seed), size=(64, 64)) for seed in range(4)]
    assert np.mean(images, axis=0)[:, :16].mean() == pytest.approx(
        4 / np.pi * sine * np.arctan(sine), rel=0.01
    )


@parametrize_tracers
@pytest.mark.parametrize("interrupted_launch", [2, 14, 20])
def test_the_image_is_independent_of_batching(tracer, monkeypatch, interrupted_launch):
    scene, renderer = make_phong_scene(), tr.Renderer((17, 13), tracer(20))
    expected = renderer.render(scene, outputs="radiance").radiance
    accumulation, fractions = renderer.accumulate(scene), []

    def interrupt(fraction):
        fractions.append(fraction)
        if len(fractions) == interrupted_launch:
            raise KeyboardInterrupt

    monkeypatch.setattr(launch, "PATHS_PER_LAUNCH", 128)
    monkeypatch.setattr(launch, "GPU_PATHS_PER_LAUNCH", 128)
    with pytest.raises(KeyboardInterrupt):
        accumulation.add(20, progress=interrupt)
    assert fractions == sorted(fractions)
    accumulation.add(1)
    accumulation.finish()
    assert_array_equal(accumulation.frame("radiance").radiance, expected)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("offset", [1 / 8, 3 / 8, 5 / 8, 7 / 8])
def test_whitted_keeps_a_line_that_only_one_sample_hits(axis, offset):
    pixel, scene = 2 / 24, make_scene(background=0)
    position, scale = np.zeros(3), np.ones(3)
    position[axis], scale[axis] = offset * pixel, 0.05 * pixel
    scene.add(make_unlit_mesh(make_square()), position=position, scale=scale)
    profile = trace_radiance(scene, tr.Whitted(4, adaptive=True), size=(24, 24))[..., 0].sum(
        axis=1 - axis
    )
    assert_allclose(profile, 0.25)
    counts = count_paths(scene, tr.Whitted(4, adaptive=True), (24, 24))
    assert 0.5 < (counts == 1).mean() < 0.9
