"""Baked light against known answers, and against the path tracer."""

import numpy as np
import pytest

import ti_render as tr
from tests.support.scenes import (
    make_diffuse_mesh,
    make_directional_light,
    make_front_camera,
    make_scene,
    make_square,
    make_unlit_mesh,
    render_radiance,
)

FAST_OPTIONS = {"patch_size": 0.5, "detail": 2, "rays": 64}


def make_cornell_box():
    scene, wall = tr.Scene(), tr.shapes.plane(2)
    for color, position, axis, degrees in [
        (0.7, (0, -1, 0), (1, 0, 0), 0),
        (0.7, (0, 1, 0), (1, 0, 0), 0),  # its back faces the room
        (0.7, (0, 0, -1), (1, 0, 0), 90),
        ((0.6, 0.06, 0.05), (-1, 0, 0), (0, 0, 1), -90),
        ((0.1, 0.5, 0.1), (1, 0, 0), (0, 0, 1), 90),
    ]:
        scene.add(
            make_diffuse_mesh(wall, color), position=position, rotation=tr.rotation(axis, degrees)
        )
    rotation = tr.rotation((0, 1, 0), 20)
    scene.add(
        make_diffuse_mesh(tr.shapes.box((0.6, 1.2, 0.6)), 0.7),
        position=(-0.3, -0.4, -0.3),
        rotation=rotation,
    )
    light = make_diffuse_mesh(tr.shapes.plane(0.5), 0, emission=15, double_sided=False)
    scene.add(light, position=(0, 0.99, 0), rotation=tr.rotation((1, 0, 0), 180))
    return scene


def compute_relative_error(scene, camera, bounces=None, **options):
    """Return the mean absolute error relative to path tracing, excluding pixels of emitters."""
    view = {"size": (24, 24), "outputs": ("radiance",)}
    reference = tr.render(scene, camera, method=tr.PathTrace(512, bounces), **view).radiance
    baked = tr.bake_radiosity(scene, bounces=bounces, **options)
    actual = tr.render(baked, camera, method=tr.Raster(4, 4), **view).radiance
    is_dim = np.maximum(reference, actual).max(axis=-1) < 1
    return np.abs(actual - reference)[is_dim].mean() / reference[is_dim].mean()


def test_cornell_box_converges_to_path_tracer():
    scene, camera = make_cornell_box(), tr.Camera.perspective((0, 0, 3.7), fov=39)
    coarse = compute_relative_error(scene, camera, patch_size=0.8, detail=1, rays=32)
    fine = compute_relative_error(scene, camera, patch_size=0.15, detail=2, rays=256)
    assert fine < min(0.03, coarse / 3)
    assert compute_relative_error(scene, camera, 1, patch_size=0.15, detail=2, rays=1) < 0.04


@pytest.mark.parametrize(
    ("light", "scene_options"),
    [
        (tr.PointLight((1, 2, 1), intensity=5, range=6, radius=0.1), {}),
        (tr.SpotLight((1, 2, 1), (-1, -2, -1), intensity=9, inner_degrees=10), {}),
        (tr.DirectionalLight((1, -2, -1), intensity=2, size_degrees=10), {}),
        (None, {"ambient": (0.8, 0.5, 0.3)}),
        (None, {"environment": tr.Environment.sky(degrees=70)}),
    ],
    ids=["point", "spot", "sun", "ambient", "sky"],
)
def test_each_light_type_matches_path_tracer(light, scene_options):
    scene = make_scene(make_diffuse_mesh(tr.shapes.plane(3), 0.7), light, **scene_options)
    sphere = make_diffuse_mesh(tr.shapes.sphere(0.5, 32), (0.8, 0.4, 0.2))
    scene.add(sphere, position=(0, 0.6, 0), scale=(-1, 1, 0.7))
    camera = tr.Camera.perspective((0, 3, 3), fov=40)
    assert compute_relative_error(scene, camera, patch_size=0.2, rays=128) < 0.03


def test_closed_emissive_box_sums_geometric_series():
    room = make_diffuse_mesh(tr.shapes.box(2), (0.5, 0.75, 0), emission=0.2)
    scene = make_scene(room, tr.PointLight(intensity=0))
    actual = render_radiance(
        tr.bake_radiosity(scene, **FAST_OPTIONS), camera=tr.Camera.perspective((0, 0, 0.5))
    )
    np.testing.assert_allclose(actual / (0.4, 0.8, 0.2), 1, rtol=0.01)


def test_textures_labels_and_unlit_drawables_are_preserved(rng):
    texture = tr.Texture(rng.integers(0, 256, (32, 32, 3), np.uint8), "nearest")
    scene = make_scene(
        make_directional_light(intensity=2), tr.Points([(0.5, 0.5, 1)], size=4), background=0.2
    )
    scene.add(make_diffuse_mesh(make_square(), (1, 0.5, 0.8), texture=texture), label=7)
    scene.add(make_unlit_mesh(make_square(0.25, -1), 0.3), position=(1.25, 0, 0))
    baked, view = tr.bake_radiosity(scene, **FAST_OPTIONS), {"size": (48, 32)}
    np.testing.assert_allclose(
        render_radiance(baked, **view), render_radiance(scene, **view), atol=0.01
    )
    assert tr.render(baked, make_front_camera(), outputs="label", **view).label[20, 20] == 7


def test_bake_is_deterministic_and_defaults_to_studio_lighting():
    scene = make_scene(tr.shapes.box())
    first, second = (
        tr.bake_radiosity(scene, **FAST_OPTIONS).nodes[0].thing.geometry for _ in range(2)
    )
    np.testing.assert_array_equal(first.colors, second.colors)
    assert first.colors.max() > 0.3
    assert tr.bake_radiosity(tr.Scene()).nodes == ()


@pytest.mark.parametrize(
    "options", [{"patch_size": 1e-5}, {"patch_size": 0}, {"rays": 1 << 16}, {"bounces": 0}]
)
def test_invalid_or_oversized_options_are_rejected(options):
    with pytest.raises(tr.Error, match=next(iter(options))):
        tr.bake_radiosity(make_scene(make_square()), **options)


def test_analytic_spheres_are_rejected():
    with pytest.raises(tr.Error, match="Spheres"):
        tr.bake_radiosity(make_scene(tr.Spheres([(0, 0, 0)], 1)))


def test_large_floor_does_not_blur_the_shadow_of_a_small_object():
    """A unit square at height 1, under a light at 45 degrees, shadows x from 0.5 to 1.5."""
    scene = make_scene(make_diffuse_mesh(tr.shapes.plane(300)), tr.DirectionalLight((1, -1, 0)))
    scene.add(make_diffuse_mesh(tr.shapes.plane(1)), position=(0, 1, 0))
    baked = tr.bake_radiosity(scene, detail=1, rays=1, bounces=1)
    camera = tr.Camera.orthographic((1, 0.5, 1e-6), (1, 0, 0), height=2)
    radiance = render_radiance(baked, (4, 4), camera)[..., 0]
    expected = np.pad(np.zeros((2, 2)), 1, constant_values=0.5**0.5)
    np.testing.assert_allclose(radiance, expected, atol=0.02)
    assert baked.triangle_count < 100_000


def test_emissive_material_keeps_the_texture_that_shows_sharp():
    """The left half is a black screen that emits stripes. The right half reflects them."""
    stripes, is_left = np.tile([0.25, 1], (1, 16)), np.arange(32) < 16
    mesh = make_diffuse_mesh(
        make_square(uvs=[(0, 1), (1, 1), (1, 0), (0, 0)]),
        texture=tr.Texture(stripes * ~is_left, "nearest", "clamp"),
        emission=1,
        emission_texture=tr.Texture(stripes * is_left, "nearest", "clamp"),
    )
    baked = tr.bake_radiosity(make_scene(mesh, make_directional_light()), 0.5, detail=1, rays=4)
    radiance = render_radiance(baked, (32, 32))[5, :, 0]
    columns = np.r_[:8, 24:32]
    np.testing.assert_allclose(radiance[columns], stripes[0, columns], atol=0.02)
