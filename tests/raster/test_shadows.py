"""Shadows match analytic geometry, and shadow maps are redrawn only when necessary."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ti_render as tr
from tests.support.scenes import (
    compute_pixel_centers,
    make_diffuse_mesh,
    make_front_camera,
    make_pbr_mesh,
    make_scene,
    make_square,
    normalize,
    render_frame,
    render_radiance,
)
from ti_render.raster.passes import shadows

SIZE, WIDTH = (64, 64), 4
FLOOR = compute_pixel_centers(SIZE, WIDTH)
X, Y = FLOOR[..., 0], FLOOR[..., 1]
BELOW_CASTERS = tr.Camera.orthographic((0, 0, 0.01), height=WIDTH, near=0.001)


def render_light_visibility(light, *casters, size=SIZE, camera=BELOW_CASTERS):
    """Return the fraction of `light` that reaches each point of the floor z = 0."""
    scene, images = make_scene(make_diffuse_mesh(make_square(9)), light, *casters), []
    for light.shadows in (True, False):
        images.append(render_radiance(scene, size, camera)[..., 0])
    return images[0] / images[1]


def assert_shadow(visibility, outside, margin=0.04):
    """`outside` is each point's signed distance beyond the shadow's edge."""
    assert_allclose(visibility[outside < -margin], 0, atol=1e-5)
    assert_allclose(visibility[outside > margin], 1, atol=1e-5)


@pytest.mark.parametrize(
    "light",
    [
        tr.PointLight((0, 0, 2)),
        tr.SpotLight((0, 0, 2), inner_degrees=58, outer_degrees=60),
        tr.SpotLight((0, 0, 2), inner_degrees=80, outer_degrees=100),
    ],
)
def test_unit_square_halfway_to_a_point_light_casts_a_2x2_shadow(light):
    assert_shadow(
        render_light_visibility(light, make_square(0.5, 1)), np.maximum(abs(X), abs(Y)) - 1
    )


def test_back_facing_caster_shadows_an_oblique_directional_light():
    square = make_square(0.5, 1)
    square.triangles = square.triangles[:, ::-1]
    visibility = render_light_visibility(
        tr.DirectionalLight((0.75, -0.25, -1)), make_diffuse_mesh(square, double_sided=False)
    )
    assert_shadow(visibility, np.maximum(abs(X - 0.75), abs(Y + 0.25)) - 0.5)


def test_point_light_casts_shadows_in_every_direction():
    point_light = np.array([0, 0, 1])
    centres = [(0, 0, 0.5), (0.7, 0.1, 0.5), (-0.4, -0.6, 0.6), (0, 0, 2)]
    rays, offsets = normalize(FLOOR - point_light), np.array(centres[:3]) - point_light
    angles = np.arccos(rays @ normalize(offsets).T) - np.arcsin(
        0.15 / np.linalg.norm(offsets, axis=1)
    )
    assert_shadow(
        render_light_visibility(tr.PointLight(point_light), tr.Spheres(centres, 0.15)),
        angles.min(axis=-1),
    )


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
@pytest.mark.parametrize("degrees", [5, 30, 90])
def test_a_plane_never_shadows_itself(scale, degrees):
    elevation = np.radians(degrees)
    to_light = np.array([0.8 * np.cos(elevation), 0.6 * np.cos(elevation), np.sin(elevation)])
    camera = tr.Camera.orthographic((0, 0, scale), height=1.9 * scale)
    lights = tr.DirectionalLight(-to_light), tr.PointLight(to_light * 3 * scale, intensity=scale**2)
    scene = make_scene(
        make_diffuse_mesh(make_square(scale)),
        *lights,
        tr.DirectionalLight(-to_light, size_degrees=8),
    )
    offsets = to_light * 3 - compute_pixel_centers(SIZE, 1.9)
    expected = 2 * to_light[2] + offsets[..., 2] / np.linalg.norm(offsets, axis=-1) ** 3 / np.pi
    assert_allclose(render_radiance(scene, SIZE, camera)[..., 0], expected, rtol=1e-3)
    # A receiver, so that the plane is drawn into the shadow maps.
    scene.add(make_square(scale, -scale / 4))
    assert_allclose(render_radiance(scene, SIZE, camera)[..., 0], expected, rtol=1e-3)


@pytest.mark.parametrize("degrees", [0, 10])
@pytest.mark.parametrize("sphere", [tr.shapes.sphere(1, 24), tr.Spheres([(0, 0, 0)], 1)])
def test_sphere_has_no_acne_or_terminator_artifacts(sphere, degrees):
    light = tr.DirectionalLight((1, -0.4, -0.5), size_degrees=degrees)
    scene = make_scene(sphere, light)
    shadowed = render_radiance(scene, SIZE)
    light.shadows = False
    assert_allclose(shadowed, render_radiance(scene, SIZE), atol=0.02)


@pytest.mark.parametrize(
    ("light", "radius"),
    [
        (tr.DirectionalLight(size_degrees=20), np.tan(np.radians(10))),
        (tr.PointLight((0, 0, 5), radius=0.8), 0.2),
    ],
)
def test_a_penumbra_is_the_visible_part_of_the_lights_disc(light, radius):
    edge = make_square(1.5, 1)
    edge.positions = edge.positions - (1.5, 0, 0)
    camera = tr.Camera.orthographic((0, 0, 0.01), height=0.8, near=0.001)
    t = (compute_pixel_centers(SIZE, 0.8)[0, :, 0] / radius).clip(-1, 1)
    expected = 0.5 + (t * np.sqrt(1 - t * t) + np.arcsin(t)) / np.pi
    assert_allclose(
        render_light_visibility(light, edge, camera=camera).mean(axis=0), expected, atol=0.08
    )


def test_far_blocker_penumbra_does_not_leak_into_near_blocker_umbra():
    near, far = make_square(1.5, 0.05), make_square(1.5, 3)
    near.positions, far.positions = near.positions - (1.5, 0, 0), far.positions - (0, -1.5, 0)
    camera = tr.Camera.orthographic((0, 0, 0.01), height=0.8, near=0.001)
    x, y = np.moveaxis(compute_pixel_centers(SIZE, 0.8)[..., :2], -1, 0)
    visibility = render_light_visibility(
        tr.DirectionalLight(size_degrees=10), near, far, camera=camera
    )
    assert_allclose(visibility[(x < -0.04) & (y < -0.04)], 0, atol=1e-5)


def test_alpha_mask_applies_to_shadows():
    holes = tr.Texture(np.eye(2), "nearest")
    visibility = render_light_visibility(
        tr.DirectionalLight(),
        make_diffuse_mesh(make_square(1, 1), opacity_texture=holes, alpha_mode="mask"),
    )
    squares = [np.maximum(abs(X - x), abs(Y + x)) - 0.5 for x in (-0.5, 0.5)]
    assert_shadow(visibility, np.minimum(*squares))


@pytest.mark.parametrize("opacity", [0, 0.25, 0.5])
def test_blended_surface_shadows_in_proportion_to_opacity(opacity):
    visibility = render_light_visibility(
        tr.DirectionalLight(), make_diffuse_mesh(make_square(1, 1), opacity=opacity)
    )
    assert_allclose(visibility[20:44, 20:44], 1 - opacity, atol=0.02)


def test_light_passes_through_glass():
    assert (
        render_light_visibility(
            tr.DirectionalLight(), make_pbr_mesh(make_square(1, 1), transmission=1, roughness=0)
        ).min()
        > 0.7
    )


def test_spheres_cast_shadows_but_points_and_lines_do_not():
    points_and_lines = (
        tr.Points([(1, 1, 1)], size=50),
        tr.Lines([(-2, -1, 1), (2, -1, 1)], width=50),
    )
    visibility = render_light_visibility(
        tr.DirectionalLight(), tr.Spheres([(0, 0, 1)], 0.7), *points_and_lines
    )
    assert_shadow(visibility, np.hypot(X, Y) - 0.7)


@pytest.fixture
def drawn_maps(monkeypatch):
    """Grows by one for each shadow map that is drawn."""
    calls, draw = [], shadows._draw_map
    monkeypatch.setattr(shadows, "_draw_map", lambda *arguments: calls.append(draw(*arguments)))
    return calls


def make_shadow_scene():
    return make_scene(
        make_diffuse_mesh(make_square(0.5, 1)),
        tr.PointLight((0, 1, 3)),
        tr.DirectionalLight(),
        make_diffuse_mesh(make_square(9)),
    )


def test_shadow_maps_stay_cached_across_colour_and_camera_edits(drawn_maps):
    scene = make_shadow_scene()
    render_radiance(scene)
    caster, point_light = (node.thing for node in scene.nodes[:2])
    assert len(drawn_maps) == 2
    caster.material.color, point_light.intensity, scene.ambient = 0.3, 9, 0.1
    render_radiance(scene, camera=tr.Camera.perspective((3, 1, 4)))
    assert len(drawn_maps) == 2
    point_light.position = (1, 0, 3)
    render_radiance(scene)
    assert len(drawn_maps) == 3


EDITS = {
    "move": lambda scene, node: setattr(node, "position", (1, 0, 0)),
    "hide": lambda scene, node: setattr(node, "visible", False),
    "remove": lambda scene, node: scene.remove(node),
    "add": lambda scene, node: scene.add(node.thing, position=(1, 1, 0)),
    "reshape": lambda scene, node: setattr(
        node.thing.geometry, "positions", make_square(1, 1).positions
    ),
    "fade": lambda scene, node: setattr(node.thing.material, "opacity", 0),
    "swap": lambda scene, node: setattr(node.thing, "material", tr.UnlitMaterial(opacity=0)),
    "move the point light": lambda scene, node: setattr(scene.nodes[1], "position", (1, 0, 0)),
    "rotate the directional light": lambda scene, node: setattr(
        scene.nodes[2].thing, "direction", (1, 0, -1)
    ),
    "soften": lambda scene, node: setattr(scene.nodes[2].thing, "size_degrees", 30),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_scene_edit_invalidates_cached_shadow_maps(edit):
    cached_scene, fresh_scene = make_shadow_scene(), make_shadow_scene()
    before = render_radiance(cached_scene, SIZE, BELOW_CASTERS)
    for scene in (cached_scene, fresh_scene):
        edit(scene, scene.nodes[0])
    after = render_radiance(cached_scene, SIZE, BELOW_CASTERS)
    assert_array_equal(after, render_radiance(fresh_scene, SIZE, BELOW_CASTERS))
    assert abs(after - before).max() > 0.05


def test_ambient_occlusion_under_a_sphere_matches_its_form_factor():
    scene = make_scene(make_diffuse_mesh(make_square(9)), tr.Spheres([(0, 0, 1.5)], 1), ambient=1)
    actual = render_radiance(scene, SIZE, BELOW_CASTERS, ambient_occlusion=True)[..., 0]
    error = actual - (1 - 1.5 / (X**2 + Y**2 + 1.5**2) ** 1.5)
    assert abs(error.mean()) < 0.02
    assert abs(error.reshape(16, 4, 16, 4).mean(axis=(1, 3))).max() < 0.06  # no streaks


def test_convex_shape_has_no_ambient_occlusion():
    scene = make_scene(make_diffuse_mesh(tr.shapes.sphere(1.5, 32)), ambient=1)
    assert_allclose(render_radiance(scene, (16, 16), ambient_occlusion=True), 1, atol=0.02)


@pytest.mark.parametrize(("strength", "ambient", "alpha"), [(1, 0, 1), (0.4, 0, 0.4), (1, 3, 0.25)])
def test_shadow_catcher_alpha_is_the_occluded_fraction_of_light(strength, ambient, alpha):
    catcher = tr.Mesh(make_square(9), tr.ShadowCatcher(opacity=strength))
    scene = make_scene(catcher, make_square(1, 1), tr.DirectionalLight(), ambient=ambient)
    frame, outside = render_frame(scene, BELOW_CASTERS, SIZE), np.maximum(abs(X), abs(Y)) > 1
    assert_allclose(frame.color[..., 3], np.where(outside, 0, 255 * alpha), atol=1)
    assert not frame.radiance.any() and not frame.depth.any()


def test_the_ground_changes_no_ids():
    scene = make_scene(tr.shapes.box())
    camera = tr.framing_camera(scene, SIZE)
    bare = render_frame(scene, camera, SIZE)
    scene.add_ground()
    grounded = render_frame(scene, camera, SIZE)
    assert_array_equal(grounded.instance, bare.instance)
    assert grounded.color[bare.instance < 0, 3].max() > 30


def compute_square_form_factor(half_size, height):
    """From each point of the floor to a level square above the origin (Howell's case B-3)."""

    def compute_corner_term(x, y):
        a, b = np.hypot(x, height), np.hypot(y, height)
        return (x / a * np.arctan(y / a) + y / b * np.arctan(x / b)) / (2 * np.pi)

    return sum(
        i * j * compute_corner_term(i * half_size - X, j * half_size - Y)
        for i in (1, -1)
        for j in (1, -1)
    )


@pytest.mark.parametrize("mirror", [1, -1])
@pytest.mark.parametrize("double_sided", [True, False])
def test_an_emissive_panel_lights_the_floor_by_its_form_factor(double_sided, mirror):
    no_studio_lighting = tr.DirectionalLight(intensity=0)
    scene = make_scene(make_diffuse_mesh(make_square(9)), no_studio_lighting)
    panel = make_diffuse_mesh(make_square(0.4), 0, emission=10)
    panel.material.double_sided = double_sided
    node = scene.add(panel, position=(0, 0, 1.5), scale=(mirror, 1, 1))
    expected = 10 * compute_square_form_factor(0.4, 1.5)
    assert_allclose(
        render_radiance(scene, SIZE, BELOW_CASTERS)[..., 0], expected * double_sided, 0.04
    )
    node.rotation = tr.rotation((1, 0, 0), 180)
    assert_allclose(render_radiance(scene, SIZE, BELOW_CASTERS)[..., 0], expected, rtol=0.04)


@pytest.mark.parametrize("is_analytic", [True, False])
def test_emissive_sphere_lights_the_floor_by_its_form_factor(is_analytic):
    scene = make_scene(make_diffuse_mesh(make_square(9)))
    emissive = tr.PhongMaterial(0, emission=20)
    mesh = tr.Mesh(tr.shapes.sphere(), emissive)
    analytic = tr.Spheres([(0, 0, 0)], 1, material=emissive)
    scene.add(analytic if is_analytic else mesh, position=(0, 0, 2), scale=0.25)
    expected = 20 * 0.25**2 * 2 / (X**2 + Y**2 + 4) ** 1.5
    assert_allclose(render_radiance(scene, SIZE, BELOW_CASTERS)[..., 0], expected, rtol=0.03)


def test_emissive_slab_lights_the_floor_by_its_underside_form_factor():
    scene = make_scene(make_diffuse_mesh(make_square(9)))
    scene.add(
        make_diffuse_mesh(tr.shapes.box((0.8, 0.8, 0.002)), 0, emission=10), position=(0, 0, 1.5)
    )
    expected = 10 * compute_square_form_factor(0.4, 1.5)
    assert_allclose(render_radiance(scene, SIZE, BELOW_CASTERS)[..., 0], expected, rtol=0.05)


def test_emissive_surface_light_is_shadowed():
    scene = make_scene(
        make_diffuse_mesh(make_square(9)),
        make_diffuse_mesh(make_square(0.1, 2), emission=100),
        make_square(0.5, 1),
    )
    actual = render_radiance(scene, SIZE, BELOW_CASTERS)[..., 0] / (
        100 * compute_square_form_factor(0.1, 2)
    )
    extent = np.maximum(abs(X), abs(Y))
    assert_allclose(actual[extent < 0.8], 0, atol=0.02)
    assert_allclose(actual[extent > 1.2], 1, atol=0.02)


def test_emitter_occludes_a_directional_light_but_not_an_enclosed_point_light():
    # It emits upwards.
    panel = make_diffuse_mesh(make_square(0.5, 1), emission=5, double_sided=False)
    assert_shadow(
        render_light_visibility(tr.DirectionalLight(), panel), np.maximum(abs(X), abs(Y)) - 0.5
    )
    bulb = tr.Spheres([(0, 0, 1)], 0.1, material=panel.material)
    assert_allclose(render_light_visibility(tr.PointLight((0, 0, 1)), bulb), 1)


def test_point_light_attenuates_to_zero_at_its_range():
    scene = make_scene(make_diffuse_mesh(make_square(9)), tr.PointLight((0, 0, 1), range=2))
    distance = np.sqrt(X**2 + Y**2 + 1)
    expected = (1 - (distance / 2) ** 4).clip(0) / distance**3
    assert_allclose(
        render_radiance(scene, SIZE, make_front_camera(WIDTH))[..., 0], expected, atol=1e-4
    )
