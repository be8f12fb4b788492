"""Alpha blending, alpha masks and transmission."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ti_render as tr
from tests.support.scenes import (
    BLUE,
    GREEN,
    RED,
    compute_pixel_centers,
    make_front_camera,
    make_pbr_mesh,
    make_scene,
    make_square,
    make_unlit_mesh,
    render_frame,
    render_radiance,
)

RAMP = tr.Texture([[0.1, 0.4, 0.6, 0.9]], "nearest")


@pytest.mark.parametrize("msaa", [1, 4])
@pytest.mark.parametrize("order", [1, -1])
def test_blending_does_not_depend_on_draw_order(order, msaa):
    layers = (
        make_unlit_mesh(make_square(z=1), RED, opacity=0.5),
        make_unlit_mesh(make_square(), GREEN, opacity=0.5),
    )
    frame = render_frame(
        make_scene(*layers[::order], background=0), make_front_camera(), (8, 8), msaa
    )
    assert (frame.color == (188, 137, 0, 255)).all()
    assert_allclose(frame.depth, 4)


def test_intersecting_quads_blend_in_per_pixel_order():
    scene = tr.Scene(background=0)
    for color, degrees in ((RED, 30), (GREEN, -30)):
        scene.add(
            make_unlit_mesh(make_square(2), color, opacity=0.5),
            rotation=tr.rotation((0, 1, 0), degrees),
        )
    color = render_frame(scene, make_front_camera(), (8, 8), msaa=4).color[..., :3]
    assert (color[:, :4] == (188, 137, 0)).all() and (color[:, 4:] == (137, 188, 0)).all()


def test_many_layers_blend_back_to_front_and_stop_at_an_opaque_one(rng):
    colors, alphas, expected = rng.random((30, 3)), rng.uniform(0, 0.2, 30), np.zeros(3)
    alphas[4] = 1
    for color, alpha in zip(colors, alphas, strict=True):
        expected += alpha * (color - expected)
    layers = [
        make_unlit_mesh(make_square(z=k / 10), colors[k], opacity=alphas[k])
        for k in rng.permutation(30)
    ]
    assert_allclose(render_radiance(make_scene(*layers), msaa=4) - expected, 0, atol=1e-5)


def test_coincident_layers_all_blend():
    scene = make_scene(*[make_unlit_mesh(make_square(), opacity=0.5)] * 3)
    assert_allclose(render_radiance(scene), 0.875, atol=1e-6)


def test_alpha_is_straight_over_a_transparent_background():
    frame = render_frame(
        make_scene(make_unlit_mesh(make_square(), "#4080c0", opacity=0.4)),
        make_front_camera(),
        (4, 4),
        msaa=4,
    )
    assert (frame.color == (64, 128, 192, 102)).all()


def test_every_source_of_alpha_multiplies():
    square = make_square(colors=np.tile([1, 1, 1, 0.5], (4, 1)))
    mesh = make_unlit_mesh(square, texture=[[[1, 1, 1, 0.6]]], opacity=0.8, opacity_texture=RAMP)
    assert_allclose(
        render_radiance(make_scene(mesh), (4, 4))[0, :, 0], RAMP.pixels[0] * 0.24, atol=2e-3
    )
    mesh.material.alpha_mode = "opaque"
    assert_allclose(render_radiance(make_scene(mesh)), 1, atol=2e-3)


@pytest.mark.parametrize(
    ("cutoff", "discarded_count"), [(0, 0), (0.25, 1), (0.5, 2), (0.75, 3), (1.1, 4)]
)
def test_alpha_mask_applies_to_colour_depth_and_labels(cutoff, discarded_count):
    scene, passes_alpha_test = tr.Scene(), np.tile(np.arange(4) >= discarded_count, (4, 1))
    scene.add(make_unlit_mesh(make_square(), BLUE), label=1)
    front = make_unlit_mesh(
        make_square(z=1), RED, opacity_texture=RAMP, alpha_mode="mask", alpha_cutoff=cutoff
    )
    scene.add(front, label=2)
    assert_allclose(
        render_radiance(scene, (4, 4), msaa=4), np.where(passes_alpha_test[..., None], RED, BLUE)
    )
    unshaded = tr.render(scene, make_front_camera(), size=(4, 4), outputs=("depth", "label"))
    for frame in (render_frame(scene, make_front_camera(), (4, 4), msaa=4), unshaded):
        assert_allclose(frame.depth, 5 - passes_alpha_test)
        assert_array_equal(frame.label, 1 + passes_alpha_test)


def test_transparent_triangle_edge_is_anti_aliased():
    scene = tr.Scene()
    scene.add(make_unlit_mesh(make_square(), opacity=0.5), position=(1, 0, 0))
    assert_allclose(render_radiance(scene, (1, 1), msaa=8), 0.25)


def render_through_glass(glass, behind=None, size=(8, 8)):
    """Render with no illumination, so that the glass reflects nothing."""
    return render_radiance(
        make_scene(glass, behind or make_unlit_mesh(make_square(3, -1)), ambient=1e-9), size
    )


@pytest.mark.parametrize("thickness", [0, 0.5])
@pytest.mark.parametrize("ior", [1, 1.5, 2])
def test_glass_transmits_the_tinted_complement_of_fresnel_reflectance(ior, thickness):
    tint = np.array([1, 0.5, 0.2])
    glass = make_pbr_mesh(
        make_square(), tint, transmission=0.8, roughness=0, ior=ior, thickness=thickness
    )
    assert_allclose(
        render_through_glass(glass) - 0.8 * tint * (1 - ((ior - 1) / (ior + 1)) ** 2), 0, atol=0.005
    )


def test_metal_transmits_nothing():
    assert_allclose(
        render_through_glass(make_pbr_mesh(make_square(), transmission=1, metallic=1, roughness=0)),
        0,
        atol=1e-6,
    )


@pytest.mark.parametrize("scale", [1, 3])
def test_a_volume_absorbs_by_beers_law_in_world_units(scale):
    attenuation, scene = np.array([0.9, 0.5, 0.1]), tr.Scene(background=1, ambient=1e-9)
    volume = {"thickness": 0.5, "attenuation_color": attenuation, "attenuation_distance": 2}
    scene.add(
        make_pbr_mesh(make_square(), transmission=1, roughness=0, ior=1, **volume), scale=scale
    )
    assert_allclose(render_radiance(scene) - attenuation ** (0.25 * scale), 0, atol=0.005)


def test_thick_glass_shifts_what_is_behind_it_by_snells_law():
    tilt = np.radians(40)
    glass = make_pbr_mesh(make_square(3), transmission=1, roughness=0, thickness=1, specular=0)
    glass.geometry.normals = np.tile([np.sin(tilt), 0, np.cos(tilt)], (4, 1))
    ramp = make_unlit_mesh(make_square(1, -1))
    ramp.geometry.colors = np.repeat(ramp.geometry.positions[:, :1] / 2 + 0.5, 3, axis=1)
    refracted_x = compute_pixel_centers((32, 32))[..., 0] - np.sin(
        tilt - np.arcsin(np.sin(tilt) / 1.5)
    )
    actual = render_through_glass(glass, ramp, (32, 32))[..., 0]
    assert_allclose(actual[:, 8:], refracted_x[:, 8:] / 2 + 0.5, atol=0.01)


def test_rough_transmission_blurs_and_conserves_energy():
    stripes = make_unlit_mesh(
        make_square(1, -1), texture=tr.Texture([np.arange(32) % 2.0], "nearest")
    )
    for roughness, contrast in ((0, 0.5), (0.8, 0)):
        glass = make_pbr_mesh(make_square(), transmission=1, roughness=roughness, specular=0)
        actual = render_through_glass(glass, stripes, (64, 64))
        assert_allclose([actual.mean(), actual.std()], [0.5, contrast], atol=0.03)


@pytest.mark.parametrize("thickness", [0, 0.5])
def test_a_transparent_background_shows_through_glass(thickness):
    glass = make_pbr_mesh(make_square(), transmission=1, roughness=0, thickness=thickness)
    frame = render_frame(make_scene(glass, ambient=1), make_front_camera(), (8, 8))
    assert_allclose(frame.color[..., 3], 0.04 * 255, atol=1.5)
    assert_allclose(frame.depth, 5)


@pytest.mark.parametrize("segments", [8, 120])
def test_decal_on_identical_vertices_does_not_z_fight(segments):
    sphere = tr.shapes.sphere(1, segments)  # the finer one's triangles are sub-pixel
    decal, wall = (tr.UnlitMaterial(1, opacity=0.25, double_sided=False), tr.UnlitMaterial(0))
    scene = make_scene(tr.Mesh(sphere, decal), tr.Mesh(sphere, wall))
    frame = render_frame(scene, tr.Camera.perspective((0.7, 1.1, 2.3)), (70, 60))
    assert (frame.depth > 0).mean() > 0.5
    assert_allclose(frame.radiance[frame.depth > 0], 0.25, atol=1e-6)


@pytest.mark.parametrize("z", [2.5, -2.5])
def test_glass_refracts_only_what_is_behind_it(z):
    glass = tr.PBRMaterial(transmission=1, thickness=1, roughness=0.5, specular=0)
    scene = make_scene(make_unlit_mesh(make_square(9, -3), (0, 0, 1)), ambient=1e-6)
    scene.add(tr.Mesh(tr.shapes.sphere(1), glass))
    scene.add(make_unlit_mesh(make_square(0.2, z), (1, 0, 0)))
    red = render_radiance(scene, (32, 32))[..., 0]
    red[12:20, 12:20] = 0  # the square itself
    assert (red.max() > 0.01) == (z < 0)
