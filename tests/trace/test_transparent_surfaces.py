"""Textures, masks, transparency, points, lines and shadow catchers under the tracers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ti_render as tr
from tests.support.scenes import (
    BLUE,
    GREEN,
    RED,
    compute_pixel_centers,
    make_diffuse_mesh,
    make_front_camera,
    make_pbr_mesh,
    make_scene,
    make_square,
    make_unlit_mesh,
    render_frame,
)
from tests.support.traced import (
    make_glass_mesh,
    make_point_camera,
    parametrize_tracers,
    trace_frame,
    trace_mean_radiance,
    trace_radiance,
)

pytestmark = [pytest.mark.tracer, parametrize_tracers]
# Below what casts a shadow from z = 1.
BELOW_OCCLUDER_CAMERA = tr.Camera.orthographic((0, 0, 0.5), height=2)


def test_an_unlit_texture_comes_back_unchanged(tracer):
    pixels = np.arange(256, dtype=np.uint8).reshape(16, 16)
    scene = make_scene(make_unlit_mesh(make_square(), texture=tr.Texture(pixels, "nearest")))
    assert_array_equal(
        trace_frame(scene, tracer(4), make_front_camera(), (16, 16)).color[..., 0], pixels
    )


def test_white_mesh_has_no_dark_fringe(tracer):
    color = trace_frame(
        make_scene(make_unlit_mesh(tr.shapes.sphere(0.8))),
        tracer(16),
        make_front_camera(),
        (24, 24),
    ).color
    assert len(np.unique(color[..., 3])) > 5
    assert (color[color[..., 3] > 0, :3] == 255).all()


def test_a_factor_and_a_texture_give_one_colour(tracer):
    for mesh in (
        make_unlit_mesh(make_square(), (1, 0.2176, 0)),
        make_unlit_mesh(make_square(), texture=np.array([[[255, 128, 0]]], np.uint8)),
    ):
        color = trace_frame(make_scene(mesh), tracer(1), make_front_camera(), (4, 4)).color
        assert abs(color - np.array([255, 128.5, 0, 255])).max() <= 0.5


@pytest.mark.parametrize("is_mirrored", [False, True])
def test_minified_checkerboard_filters_to_grey(tracer, is_mirrored):
    checker = np.indices((512, 512)).sum(axis=0) % 2.0
    scene = make_scene(make_unlit_mesh(make_square(2, 6 * is_mirrored), texture=checker))
    if is_mirrored:
        scene.add(make_pbr_mesh(make_square(2), metallic=1, roughness=0))
    for camera in (make_front_camera(), tr.Camera.perspective((0, 0, 5), fov=15)):
        assert abs(trace_frame(scene, tracer(1), camera, (13, 13)).color[..., :3] - 187.5).max() < 1


@pytest.mark.parametrize("order", [1, -1])
def test_layers_blend_in_order_of_depth(tracer, bvh_layout, order):
    layers = (
        make_unlit_mesh(make_square(2, 1), RED, opacity=0.5),
        make_unlit_mesh(make_square(2), GREEN, opacity=0.5),
    )
    scene = make_scene(*layers[::order], background=0)
    assert_allclose(
        trace_radiance(scene, tracer(256)), np.tile((0.5, 0.25, 0), (8, 8, 1)), atol=0.01
    )
    scene.background = None
    assert_allclose(
        trace_frame(scene, tracer(256), make_front_camera(), (4, 4)).color[..., 3].mean(),
        191,
        atol=4,
    )


def test_crossing_layers_are_right_on_both_sides(tracer):
    scene = make_scene(make_unlit_mesh(make_square(2), GREEN, opacity=0.5), background=0)
    scene.add(
        make_unlit_mesh(make_square(2), RED, opacity=0.5), rotation=tr.rotation((0, 1, 0), 30)
    )
    actual = trace_radiance(scene, tracer(256), size=(2, 2))
    assert_allclose(actual[0], [(0.5, 0.25, 0), (0.25, 0.5, 0)], atol=0.01)


def test_a_hundred_layers_are_all_blended(tracer):
    scene = make_scene(
        *(make_unlit_mesh(make_square(2, z / 50), opacity=0.01) for z in range(100)), background=0
    )
    assert_allclose(trace_mean_radiance(scene, tracer(64)), 1 - 0.99**100, rtol=0.02)


def test_alpha_mask_applies_to_camera_and_shadow_rays(tracer, bvh_layout):
    holes = tr.Texture(np.array([[[1, 1, 1, 0.2], [1, 1, 1, 0.8]]]), "nearest")
    screen = make_diffuse_mesh(make_square(1, 1), RED, texture=holes, alpha_mode="mask")
    scene = make_scene(make_diffuse_mesh(make_square(2), GREEN), screen, tr.DirectionalLight())
    frame = trace_frame(scene, tracer(4, 1), make_front_camera(), (2, 2))
    assert_array_equal(frame.instance, [[0, 1]] * 2)
    assert_allclose(frame.radiance, [[GREEN, RED]] * 2, atol=1e-4)
    assert_allclose(
        trace_radiance(scene, tracer(4, 1), BELOW_OCCLUDER_CAMERA, (2, 2)),
        [[GREEN, 0 * RED]] * 2,
        atol=1e-4,
    )


def test_transparent_sheet_attenuates_once_at_shared_edges(tracer, bvh_layout):
    scene = make_scene(make_diffuse_mesh(make_square(2)), tr.DirectionalLight())
    sheet = make_diffuse_mesh(tr.shapes.plane(4, 16), 0, opacity=0.5)
    scene.add(sheet, matrix=[[1, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 1], [0, 0, 0, 1]])
    for size in ((8, 8), (4, 4)):  # pixels' centres lie under diagonals, and under vertices
        assert_allclose(
            trace_radiance(scene, tracer(1, 1), BELOW_OCCLUDER_CAMERA, size), 0.5, rtol=1e-4
        )


@pytest.mark.parametrize("is_exact", [False, True])
@pytest.mark.parametrize(("light_height", "crossing_count"), [(5, 2), (2, 1)])
def test_each_transparent_sphere_crossing_attenuates(
    tracer, is_exact, light_height, crossing_count
):
    material = tr.PhongMaterial(0, specular=0, opacity=0.5)
    light = tr.PointLight((0, 0, light_height), intensity=np.pi * light_height**2)
    scene = make_scene(make_diffuse_mesh(make_square()), light)
    exact_sphere = tr.Spheres([(0, 0, 0)], 1, material=material)
    sphere = exact_sphere if is_exact else tr.Mesh(tr.shapes.sphere(), material)
    scene.add(sphere, position=(0.13, 0.21, 2))
    assert_allclose(
        trace_mean_radiance(scene, tracer(1, 1), make_point_camera()),
        0.5**crossing_count,
        rtol=1e-3,
    )


def test_thin_glass_transmits_direct_light(tracer):
    scene = make_scene(
        make_diffuse_mesh(make_square(2)),
        make_glass_mesh(make_square(2, 1), thickness=0),
        tr.DirectionalLight(),
    )
    assert_allclose(trace_radiance(scene, tracer(1, 1), BELOW_OCCLUDER_CAMERA), 0.96, rtol=1e-3)


@pytest.mark.parametrize(
    "camera",
    [make_front_camera(), tr.Camera.perspective((0, 0, 2), fov=50)],
    ids=["parallel", "perspective"],
)
def test_points_and_lines_are_as_rasterized(rng, tracer, camera):
    positions, colors = rng.uniform(-1, 1, (2, 12, 3)), rng.random((12, 3))
    primitives = tr.Points(positions[0], colors, 4), tr.Lines(positions[1], colors=colors, width=3)
    scene = make_scene(make_unlit_mesh(make_square(0.5), BLUE), *primitives)
    for size in ((48, 48), (30, 20)):  # they keep their size in pixels
        traced = trace_frame(scene, tracer(64), camera, size)
        rasterized = render_frame(scene, camera, size, 8, 2)
        assert (
            (traced.instance != rasterized.instance) | (traced.triangle != rasterized.triangle)
        ).mean() < 0.02
        assert abs(traced.radiance - rasterized.radiance).mean() < 0.004


def test_points_and_lines_cast_no_shadows(tracer):
    primitives = tr.Points([(0, 0, 1)], size=9), tr.Lines([(-1, 0, 1), (1, 0, 1)], width=9)
    scene = make_scene(make_diffuse_mesh(make_square(2)), *primitives, tr.DirectionalLight())
    assert_allclose(trace_radiance(scene, tracer(4), BELOW_OCCLUDER_CAMERA), 1, rtol=1e-4)


@pytest.mark.parametrize("background", [None, (0.2, 0.4, 0.8)])
@pytest.mark.parametrize("strength", [1, 0.5])
def test_a_catcher_shows_only_its_shadows(tracer, background, strength):
    catcher = tr.Mesh(make_square(2), tr.ShadowCatcher(opacity=strength))
    scene = make_scene(
        catcher,
        make_diffuse_mesh(make_square(0.5, 1)),
        tr.DirectionalLight(),
        background=background,
    )
    frame = trace_frame(scene, tracer(4), BELOW_OCCLUDER_CAMERA, (8, 8))
    shadow = strength * (abs(compute_pixel_centers((8, 8))).max(axis=-1) < 0.5)
    assert_allclose(frame.color[..., 3], 255 if background else 255 * shadow, atol=1)
    assert_allclose(frame.radiance, (1 - shadow[..., None]) * (background or (0, 0, 0)), atol=1e-4)
    assert_array_equal(frame.instance, render_frame(scene, BELOW_OCCLUDER_CAMERA, (8, 8)).instance)


def test_catcher_alpha_is_occluded_fraction_of_irradiance(tracer):
    """A small, high blocker hides the sun, and next to none of the ambient light."""
    catcher = tr.Mesh(make_square(2), tr.ShadowCatcher())
    blocker = make_diffuse_mesh(make_square(1.5, 50))
    scene = make_scene(catcher, blocker, tr.DirectionalLight(intensity=2), ambient=0.5)
    alpha = trace_frame(scene, tracer(256), BELOW_OCCLUDER_CAMERA, (4, 4)).color[..., 3] / 255
    assert alpha.mean() == pytest.approx(2 / (2 + 0.5 * np.pi), abs=0.02)
