"""Colours, against OpenGL's lighting equation and MuJoCo's order of passes."""

import mujoco
import numpy as np
import pytest

from tests.support.mujoco_models import (
    AMBIENT_HEADLIGHT,
    NO_HEADLIGHT,
    TOP_CAMERA,
    build_model,
    compute_pixel_rays,
    render_state,
)
from ti_render.mujoco import Renderer

FLOOR = '<geom type="plane" size="1 1 .02" rgba="1 1 1 1"/>'


def assert_color(actual, expected, tolerance=1.0):
    np.testing.assert_allclose(actual, np.clip(expected, 0, 1) * 255, atol=tolerance)


def normalize(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@pytest.mark.parametrize("light_type", ["spot", "directional"])
def test_plane_follows_the_lighting_equation(light_type, rng):
    model, data = build_model(
        f'<camera pos="0 0 2"/><light type="{light_type}" pos=".3 -.2 1.5" dir=".1 .2 -1"'
        ' cutoff="80" exponent="3" attenuation=".5 .2 .1"/>'
        '<geom type="plane" size="1 1 .02" material="paint"/>',
        NO_HEADLIGHT,
        '<material name="paint" emission=".1" specular=".6" shininess=".1" rgba=".8 .5 .3 1"/>',
    )
    ambient, diffuse, specular = rng.uniform(0.1, 0.5, (3, 3))
    model.light_ambient, model.light_diffuse, model.light_specular = ambient, diffuse, specular
    points, axis = (0, 0, 2) + 2 * compute_pixel_rays(model, data, 32), data.light_xdir[0]
    to_light, factor = -axis, 1
    if light_type == "spot":
        distance = np.linalg.norm(data.light_xpos[0] - points, axis=-1, keepdims=True)
        to_light = (data.light_xpos[0] - points) / distance
        factor = (to_light @ -axis)[..., None] ** 3 / (0.5 + 0.2 * distance + 0.1 * distance**2)
    highlight = normalize(to_light + normalize((0, 0, 2) - points))[..., 2:] ** 12.8
    color = np.array([0.8, 0.5, 0.3])
    lit = color * (ambient + diffuse * to_light[..., 2:]) + 0.6 * specular * highlight
    assert_color(render_state(model, data), 0.1 * color + factor * lit, 1.5)


def test_lighting_is_per_vertex():
    """A spot light that reaches no vertex of a coarse plane leaves it black."""
    light = '<light pos=".5 .5 1" dir="0 0 -1" cutoff="20" exponent="0" specular="0 0 0"/>'
    for spacing, expected in (0.02, 0.7), (1, 0):
        plane = f'<geom type="plane" size="1 1 {spacing}" rgba="1 1 1 1"/>'
        image = render_state(*build_model(TOP_CAMERA + light + plane, NO_HEADLIGHT))
        assert_color(image[[8, 24], 24, 0], (expected, 0))


def test_headlight_shines_along_the_camera_axis():
    visual = '<headlight ambient=".1 .2 .3" diffuse=".6 .6 .6" specular="0 0 0"/>'
    model, data = build_model(f'<camera pos="0 -{3**0.5} 1" euler="60 0 0"/>{FLOOR}', visual)
    assert_color(render_state(model, data)[16, 16], np.add((0.1, 0.2, 0.3), 0.6 * 0.5))


def test_scene_without_lights_has_ambient_light_and_a_black_background():
    image = render_state(
        *build_model(f'{TOP_CAMERA}<geom size=".5" rgba="1 .5 0 1"/>', NO_HEADLIGHT)
    )
    assert_color(image[[16, 0], 16], [(0.3, 0.15, 0), (0, 0, 0)])


def test_shadow_removes_a_light_only_inside_its_frustum():
    model, data = build_model(
        f'{TOP_CAMERA}{FLOOR}<geom type="box" size=".1 1 .001" pos="-.5 0 .5"/>'
        '<light directional="true" pos="-1 0 1" dir="1 0 -1" diffuse=".5 .5 .5" ambient=".1 .1 .1"'
        ' specular="0 0 0"/>',
        '<headlight ambient=".2 .2 .2" diffuse="0 0 0" specular="0 0 0"/><map shadowclip=".25"/>',
    )
    lit = 0.2 + 0.1 + 0.5 * 0.5**0.5
    image = render_state(model, data, shadow=True)
    assert_color(image[[16, 16, 2], [16, 20, 16], 0], (0.2, lit, lit))
    assert_color(render_state(model, data)[16, 16, 0], lit)


@pytest.mark.parametrize(
    "mirror", ['type="plane" size="1 1 .1"', 'type="box" size="1 1 .1" pos="0 0 -.1"']
)
def test_mirror_adds_the_scaled_reflection(mirror):
    model, data = build_model(
        f'<camera pos="0 -2 2" euler="45 0 0"/><geom {mirror} material="mirror"/>'
        '<geom size=".2" pos="0 .5 .5" rgba="1 .5 0 1"/><geom size=".3" pos="0 -.6 -.6"/>',
        AMBIENT_HEADLIGHT,
        '<material name="mirror" rgba=".2 .2 .2 1" reflectance=".4"/>',
    )
    assert_color(render_state(model, data)[16, [16, 8]], [(0.6, 0.4, 0.2), (0.2, 0.2, 0.2)])
    assert_color(render_state(model, data, reflection=False)[16, 16], (0.2, 0.2, 0.2))


@pytest.mark.parametrize("attributes", ['texrepeat="2 2"', 'texrepeat="1 1" texuniform="true"'])
def test_texture_modulates_the_clamped_color(attributes, rng):
    model, data = build_model(
        f'{TOP_CAMERA}<geom type="plane" size="2 2 1" material="tiles"/>',
        AMBIENT_HEADLIGHT,
        '<texture name="tiles" type="2d" builtin="flat" width="32" height="32"/>'
        f'<material name="tiles" texture="tiles" emission="1" rgba="1 1 .25 1" {attributes}/>',
    )
    model.tex_data[:] = rng.integers(0, 256, len(model.tex_data))
    texels = np.roll(model.tex_data.reshape(32, 32, 3), 16, axis=(0, 1))
    assert_color(render_state(model, data), texels / 255 * (1, 1, 0.5))


@pytest.mark.parametrize(
    ("texture_type", "geom", "faces"),
    [("skybox", "", (1, 0, 3)), ("cube", '<geom size=".5" material="cube"/>', (0, 1, 4))],
)
def test_cube_map_faces(texture_type, geom, faces):
    """The cameras are on +X, -X and +Z. A skybox's +Y face is the world's +Z."""
    model, data = build_model(
        '<camera pos="2 0 0" zaxis="1 0 0"/><camera pos="-2 0 0" zaxis="-1 0 0"/>'
        f'<camera pos="0 0 2"/>{geom}',
        AMBIENT_HEADLIGHT,
        f'<texture name="cube" type="{texture_type}" builtin="flat" width="8" height="48"/>'
        '<material name="cube" texture="cube"/>',
    )
    model.tex_data.reshape(6, -1)[:] = 40 * np.arange(1, 7)[:, None]
    actual = [render_state(model, data, camera)[16, 16, 0] for camera in range(3)]
    assert actual == [40 * (face + 1) for face in faces]


def test_fog_is_linear_in_depth():
    visual = f'{AMBIENT_HEADLIGHT}<map fogstart=".5" fogend="2.5"/><rgba fog="0 0 .4 1"/>'
    image = render_state(*build_model(f'<camera pos="0 0 2"/>{FLOOR}', visual), fog=True)
    assert_color(image[[16, 1], 16], [(0.75, 0.75, 0.85)] * 2)


def test_haze_covers_the_floor_from_its_inner_radius_to_the_sky():
    model, data = build_model(
        '<camera pos="0 0 1" euler="90 0 0" fovy="6"/>'
        '<geom type="plane" size="0 0 1" rgba="0 0 0 1"/>',
        f'{AMBIENT_HEADLIGHT}<map haze=".5"/><rgba haze="1 0 0 1"/>',
        '<texture type="skybox" builtin="flat" rgb1="0 0 0" rgb2="0 0 0" width="2" height="12"/>',
    )
    slopes = -compute_pixel_rays(model, data, 64)[:, 32, 2] * 70  # the sky's radius is 70
    # The cone's radius is 0.5 at the floor and 1 at eye level, and it is opaque a third of the way.
    heights = 1 - slopes / (1 + 0.5 * slopes)
    expected = np.interp(heights, (0, 1 / 3, 1), (0, 1, 0)) * (slopes > 0)
    assert expected.max() > 0.9
    assert_color(render_state(model, data, size=64)[:, 32, 0], expected, 3)
    assert not render_state(model, data, size=64, haze=False).any()


def test_segment_flags_color_geoms_by_id():
    model, data = build_model(f'{TOP_CAMERA}{FLOOR}<geom size=".5"/>')
    image = render_state(model, data, segment=True, idcolor=True)
    assert image[[0, 16], 16].tolist() == [[1, 0, 0], [2, 0, 0]]


def test_label_is_drawn_above_and_right_of_its_geom():
    model, data = build_model(
        f'{TOP_CAMERA}<geom name="ball" size=".01" pos="-.5 -.5 0" rgba="0 0 0 1"/>',
        AMBIENT_HEADLIGHT,
    )
    option = mujoco.MjvOption()
    option.label = mujoco.mjtLabel.mjLABEL_GEOM
    rows, columns = np.nonzero(render_state(model, data, size=64, option=option)[..., 0] > 128)
    assert len(rows) > 20 and rows.max() < 48 and columns.min() >= 16


def test_edited_colors_appear_in_the_next_frame():
    model, data = build_model(TOP_CAMERA + FLOOR, AMBIENT_HEADLIGHT)
    renderer = Renderer(model, 8, 8)
    for red, ambient in (1, 1), (0.5, 1), (0.5, 0.4):
        model.geom_rgba[0, 0], model.vis.headlight.ambient = red, ambient
        renderer.update_scene(data, "top")
        assert_color(renderer.render()[4, 4], np.multiply((red, 1, 1), ambient))


@pytest.mark.sweep
def test_transparent_geom_is_blended_twice():
    box = '<geom type="box" size=".5 .5 .1" pos="0 0 .5" rgba="1 0 0 .4"/>'
    model, data = build_model(TOP_CAMERA + FLOOR + box, AMBIENT_HEADLIGHT)
    assert_color(render_state(model, data)[16, 16], (1, 0.6**2, 0.6**2))
    model.geom_rgba[0, :3] = 0.2
    assert_color(render_state(model, data, additive=True)[16, 16], (0.6, 0.2, 0.2))


@pytest.mark.sweep
def test_wireframe_draws_only_edges():
    plane = '<geom type="plane" size=".5 .5 1" rgba="0 1 0 1"/>'
    image = render_state(*build_model(TOP_CAMERA + plane), wireframe=True)
    assert int(image[12, 6:10, 1].sum()) == pytest.approx(255, abs=1)
    assert not image[10, 13].any()
