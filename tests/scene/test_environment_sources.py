"""The constructors of `Environment`."""

import numpy as np
import pytest
from PIL import Image

import ti_render as tr


def assert_encodes_directions(environment, tolerance, select_pixels=lambda directions: ...):
    """Assert that each pixel's colour is 1 + its direction."""
    height = len(environment.pixels)
    polar, longitude = (np.mgrid[:height, : 2 * height] + 0.5) * np.pi / height
    directions = np.dstack(
        [-np.sin(polar) * np.sin(longitude), np.cos(polar), np.sin(polar) * np.cos(longitude)]
    )
    assert np.abs(environment.pixels - 1 - directions)[select_pixels(directions)].max() < tolerance


def make_direction_cube_faces():
    t, s = (np.mgrid[:32, :32] + 0.5) / 16 - 1
    one = np.ones_like(s)
    axes = [(one, -t, -s), (-one, -t, s), (s, one, t), (s, -one, -t), (s, -t, one), (-s, -t, -one)]
    return [
        1 + np.dstack(components) / np.sqrt(1 + s * s + t * t)[..., None] for components in axes
    ]


def test_srgb_sources_are_decoded_to_linear_rgb(tmp_path):
    grey = np.full((2, 4), 188, np.uint8)
    Image.fromarray(grey).convert("RGBA").save(tmp_path / "a.png")
    for source in (grey, grey * np.uint16(257), Image.fromarray(grey), tmp_path / "a.png"):
        pixels = tr.Environment(source).pixels
        assert pixels.shape == (2, 4, 3) and pixels.dtype == np.float32
        assert np.allclose(pixels, 0.5029, atol=1e-4) and not pixels.flags.writeable


def test_cube_faces_are_oriented_as_in_opengl():
    assert_encodes_directions(tr.Environment.from_cube(make_direction_cube_faces()), 0.025)
    assert_encodes_directions(
        tr.Environment.from_cube(np.array(make_direction_cube_faces())), 0.025
    )


def test_horizontal_cross_matches_cube_faces():
    px, nx, py, ny, pz, nz = make_direction_cube_faces()
    blank = np.zeros_like(px)
    cross = np.vstack(
        [
            np.hstack(r)
            for r in ([blank, py, blank, blank], [nx, pz, px, nz], [blank, ny, blank, blank])
        ]
    )
    assert_encodes_directions(tr.Environment.from_cube(cross), 0.025)


def test_sphere_map_decodes_reflections_and_excludes_background():
    y_down, x = (np.mgrid[:256, :256] + 0.5) / 128 - 1
    z = np.sqrt((1 - x * x - y_down * y_down).clip(0))
    ball = np.dstack([1 + 2 * z * x, 1 - 2 * z * y_down, 2 * z * z])
    environment = tr.Environment.from_sphere_map(np.where(z[..., None] > 0, ball, 99))
    assert_encodes_directions(environment, 0.01, lambda directions: directions[..., 2] > -0.9)
    assert environment.pixels.max() <= 2


def test_the_sky_is_blue_by_day_red_at_sunset_and_dark_at_night():
    day, dusk, night = (tr.Environment.sky((0, y, -1)).pixels for y in (1, 0.03, -1))
    assert day[20, 0, 2] > 2 * day[20, 0, 0]
    assert dusk[124, 270, 0] > 2 * dusk[124, 270, 2]
    assert 0 < night.min() < night.max() < 0.01


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: tr.Environment(np.full((2, 4, 3), -1.0)), "pixels must not be negative"),
        (lambda: tr.Environment(np.full((2, 4, 3), np.nan)), "not finite"),
        (lambda: tr.Environment(np.ones((0, 4, 3))), "must have shape"),
        (lambda: tr.Environment("absent.png"), "absent.png"),
        (lambda: tr.Environment.from_cube([np.ones((2, 2))] * 5), "six images"),
        (lambda: tr.Environment.from_cube([np.ones((2, 3))] * 6), "squares of one size"),
        (lambda: tr.Environment.from_cube(np.ones((4, 3))), "4 faces wide"),
        (lambda: tr.Environment.from_cube(None), "faces must hold numbers"),
        (lambda: tr.Environment.sky((0, 0, 0)), "sun_direction must not be zero"),
        (lambda: tr.Environment.sky(haze=2), "haze"),
    ],
)
def test_invalid_argument_error_names_the_argument(construct, message):
    with pytest.raises(tr.Error, match=message):
        construct()
