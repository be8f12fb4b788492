"""An environment map as a skybox and as image-based lighting: orientation and intensity."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ti_render as tr
from tests.support.scenes import (
    compute_pixel_centers,
    make_diffuse_mesh,
    make_pbr_mesh,
    make_scene,
    make_square,
    normalize,
    render_frame,
    render_radiance,
)

SIZE = (24, 24)
XY = compute_pixel_centers(SIZE)[..., :2]
NORMALS = np.dstack([XY, np.sqrt((1 - (XY**2).sum(axis=-1)).clip(0))])
INTERIOR_MASK = NORMALS[..., 2] > 0.3


def make_gradient_environment(**options):
    """Return an environment whose radiance in direction d is (1 + d) / 2."""
    v, u = (np.mgrid[:64, :128] + 0.5) * np.pi / 64
    d = np.dstack([-np.sin(v) * np.sin(u), np.cos(v), np.sin(v) * np.cos(u)])
    return tr.Environment((1 + d) / 2, **options)


def make_unit_sphere(material):
    return tr.Spheres([(0, 0, 0)], 1, material=material)


@pytest.mark.parametrize("forward", [(0, 0, -1), (1, 0, 0), (0, 0, 1), (-1, 3, 0.5), (1, -4, 0)])
def test_skybox_shows_radiance_along_each_camera_ray(forward):
    right = normalize(np.cross(forward, (0, 1, 0)))
    rays = normalize(normalize(forward) + XY @ [right, normalize(np.cross(right, forward))])
    camera = tr.Camera.perspective((5, 6, 7), np.add((5, 6, 7), forward), fov=90)
    frame = render_frame(tr.Scene(background=make_gradient_environment(intensity=2)), camera, SIZE)
    assert_allclose(frame.radiance, 1 + rays, atol=0.03)
    assert (frame.color[..., 3] == 255).all() and not frame.depth.any()


@pytest.mark.parametrize(
    ("up", "degrees", "rotation"),
    [
        ("y", 0, np.eye(3)),
        ("y", 90, [(0, 0, -1), (0, 1, 0), (1, 0, 0)]),
        ("z", 0, [(1, 0, 0), (0, 0, 1), (0, -1, 0)]),
    ],
)
def test_skybox_diffuse_and_specular_ibl_share_one_rotation(up, degrees, rotation):
    environment = make_gradient_environment(degrees=degrees, intensity=2)
    rotation = np.transpose(rotation)
    mirrored = 2 * NORMALS[..., 2:] * NORMALS - (0, 0, 1)
    for material, lookup_direction in (
        (tr.PhongMaterial(specular=0), NORMALS * 2 / 3),
        (tr.PBRMaterial(specular=0), NORMALS * 2 / 3),
        (tr.PBRMaterial(metallic=1, roughness=0), mirrored),
    ):
        actual = render_radiance(
            make_scene(
                make_unit_sphere(material), environment=environment, background=environment, up=up
            ),
            SIZE,
        )
        assert_allclose(
            actual[INTERIOR_MASK], 1 + lookup_direction[INTERIOR_MASK] @ rotation, atol=0.03
        )
        assert_allclose(actual[0, 0], 1 - rotation[2], atol=0.03)


def test_specular_ibl_blurs_monotonically_with_roughness():
    scenes = [
        make_scene(
            make_pbr_mesh(make_square(), metallic=1, roughness=roughness),
            environment=make_gradient_environment(),
        )
        for roughness in (0, 0.4, 0.7, 1)
    ]
    sharpness = [2 * render_radiance(scene)[4, 4, 2] - 1 for scene in scenes]
    assert (np.diff(sharpness) < 0).all()
    assert_allclose(sharpness[::3], (1, 2 / 3), atol=0.03)


def test_uniform_environment_equals_ambient_light():
    sphere = make_unit_sphere(
        tr.PBRMaterial("#c08040", metallic=0.3, clearcoat=1, sheen=0.5, sheen_roughness=1)
    )
    lit = make_scene(sphere, environment=tr.Environment(np.full((4, 8), 0.5)), ambient=0.2)
    assert_allclose(
        render_radiance(lit, SIZE),
        render_radiance(make_scene(sphere, ambient=0.7), SIZE),
        atol=5e-3,
    )


def test_skybox_does_not_illuminate_and_environment_is_not_visible():
    scene = make_scene(
        make_diffuse_mesh(make_square(0.5)), background=make_gradient_environment(), ambient=0.25
    )
    assert_allclose(render_radiance(scene)[4, 4], 0.25)
    scene.background, scene.environment = None, make_gradient_environment()
    assert not render_radiance(scene)[0].any()


def test_environment_edits_affect_the_next_frame():
    environment = tr.Environment(np.ones((2, 4)))
    scene = make_scene(
        make_pbr_mesh(make_square(0.5), metallic=1), environment=environment, background=environment
    )
    assert_allclose(render_radiance(scene), 1, rtol=0.01)
    environment.intensity = 3
    assert_allclose(render_radiance(scene), 3, rtol=0.01)
    environment.pixels = np.full((3, 6), 2.0)
    assert_allclose(render_radiance(scene), 6, rtol=0.01)


def test_default_lighting_gives_metal_nonuniform_reflections():
    actual = render_radiance(
        make_scene(make_unit_sphere(tr.PBRMaterial(metallic=1, roughness=0.1))), SIZE
    )[INTERIOR_MASK]
    assert actual.mean() > 0.2 and actual.std() > 0.1
