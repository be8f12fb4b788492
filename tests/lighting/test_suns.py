"""An environment's sun becomes a directional light of the same power, direction and size."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ti_render as tr
from tests.support.scenes import make_diffuse_mesh, make_scene, normalize, render_radiance
from ti_render.imaging import equirect
from ti_render.lighting.suns import separate_suns

SKY_RADIANCE, SUN_COLOR = 0.1, np.array([1, 0.8, 0.6])


def make_sky(direction, radius_degrees, height=256):
    """A uniform sky, and a disc that gives a surface facing it an irradiance of `SUN_COLOR`."""
    cosines = equirect.compute_directions(height) @ normalize(direction)
    disc = cosines > np.cos(np.radians(radius_degrees))
    irradiance = (disc * cosines * equirect.compute_solid_angles(height, 2 * height)[:, None]).sum()
    return np.float32(SKY_RADIANCE + disc[..., None] * SUN_COLOR / irradiance)


@pytest.mark.parametrize("direction", [(0, 1, 0), (0, 0.3, 1), (1, 1, -1)], ids=str)
@pytest.mark.parametrize("radius_degrees", [2, 8])
def test_disc_is_measured_at_a_pole_a_seam_or_between(direction, radius_degrees):
    sky, (sun,) = separate_suns(make_sky(direction, radius_degrees))
    assert_allclose(sun.direction, normalize(direction), atol=0.004)
    assert_allclose(sun.irradiance, SUN_COLOR, rtol=0.02)
    assert np.degrees(np.arctan(sun.size)) == pytest.approx(radius_degrees, abs=0.36)
    assert_allclose(equirect.compute_mean_radiance(sky), SKY_RADIANCE, rtol=0.01)


def test_broad_or_black_environments_have_no_sun():
    for pixels in make_sky((1, 1, 0), 30), tr.Environment.studio().pixels, np.zeros((64, 128, 3)):
        assert separate_suns(pixels)[1] == []


def test_sun_casts_a_shadow_that_turns_with_the_environment():
    environment = tr.Environment(make_sky((1, 1, 0), 2), intensity=2, degrees=90)
    scene = make_scene(make_diffuse_mesh(tr.shapes.plane(20)), environment=environment)
    scene.add(tr.shapes.sphere(0.5), position=(0, 2, 0))
    camera = tr.Camera.orthographic((0, 1, 0), up=(0, 0, -1), height=6)

    def render_floor():
        return render_radiance(scene, (9, 9), camera)[[1, 7], 4]  # at z = -2 and z = 2

    sunlit = 2 * (SKY_RADIANCE + SUN_COLOR * 0.5**0.5 / np.pi)
    assert_allclose(render_floor(), [sunlit, np.full(3, 2 * SKY_RADIANCE)], rtol=0.02)
    environment.shadows = False
    assert_allclose(render_floor(), [sunlit, sunlit], rtol=0.1)
