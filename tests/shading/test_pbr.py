"""The PBR material against the formulas of the glTF specification and its extensions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ti_render as tr
from tests.support.scenes import (
    compute_pixel_centers,
    make_directional_light,
    make_pbr_mesh,
    make_scene,
    make_square,
    normalize,
    render_radiance,
)

SIZE, COLOR = (24, 24), np.array([0.8, 0.4, 0.1])
Z = np.array([0, 0, 1.0])


def dot(a, b):
    return np.sum(a * b, axis=-1, keepdims=True)


def evaluate_ggx(roughness, light, view):
    """GGX times height-correlated Smith visibility, for the normal +Z."""
    a2, n_l, n_v = roughness**4, dot(Z, light), dot(Z, view)
    distribution = a2 / (np.pi * (dot(Z, normalize(light + view)) ** 2 * (a2 - 1) + 1) ** 2)
    masking = n_l * np.sqrt(a2 + (1 - a2) * n_v**2) + n_v * np.sqrt(a2 + (1 - a2) * n_l**2)
    return distribution / (2 * masking)


def evaluate_sheen(roughness, light, view):
    """The Charlie distribution, with Ashikhmin's visibility."""
    power, n_l, n_v = roughness**-2, dot(Z, light), dot(Z, view)
    sine = np.sqrt((1 - dot(Z, normalize(light + view)) ** 2).clip(0))
    return (2 + power) * sine**power / (2 * np.pi) / (4 * (n_l + n_v - n_l * n_v))


def sample_cosine_hemisphere(steps=48):
    """Return `steps` squared stratified, cosine-weighted directions about +Z."""
    u, v = (np.mgrid[:steps, :steps].reshape(2, -1) + 0.5) / steps
    z, azimuth = np.sqrt(1 - u), 2 * np.pi * v
    return np.stack([np.sqrt(u) * np.cos(azimuth), np.sqrt(u) * np.sin(azimuth), z], axis=-1)


def evaluate_gltf_brdf(material, light, view):
    schlick = (1 - dot(view, normalize(light + view))) ** 5
    specular = evaluate_ggx(material.roughness, light, view)
    f0 = np.minimum(((material.ior - 1) / (material.ior + 1)) ** 2 * material.specular_color, 1)
    fresnel = material.specular * (f0 + (1 - f0) * schlick)
    dielectric = (1 - fresnel.max(-1, keepdims=True)) * material.color / np.pi + fresnel * specular
    metal = (material.color + (1 - material.color) * schlick) * specular
    value = dielectric + material.metallic * (metal - dielectric)
    if material.sheen.any():
        albedo = np.pi * evaluate_sheen(
            material.sheen_roughness, sample_cosine_hemisphere(), view[..., None, :]
        ).mean(axis=-2)
        value = value * (1 - material.sheen.max() * albedo) + material.sheen * evaluate_sheen(
            material.sheen_roughness, light, view
        )
    if material.clearcoat:
        coat = material.clearcoat * (0.04 + 0.96 * (1 - dot(Z, view)) ** 5)
        value = value + coat * (evaluate_ggx(material.clearcoat_roughness, light, view) - value)
    return value


@pytest.mark.parametrize(
    "options",
    [
        {"metallic": 1, "roughness": 0.25},
        {"metallic": 1, "roughness": 1},
        {"roughness": 0.3},
        {"metallic": 0.4},
        {"specular": 0},
        {"specular": 0.6, "specular_color": (3, 1, 0.2)},
        {"ior": 1},
        {"ior": 2.4, "specular_color": (9, 1, 1)},
        {"clearcoat": 0.7, "clearcoat_roughness": 0.2},
        {"sheen": (0.2, 0.5, 0.9), "sheen_roughness": 0.5},
        {"sheen": 1, "sheen_roughness": 0.9, "clearcoat": 1, "clearcoat_roughness": 0.4},
    ],
    ids=str,
)
def test_direct_light_follows_the_gltf_brdf(options):
    mesh = make_pbr_mesh(make_square(99), COLOR, **options)
    eye = np.array([0, 0, 0.5])
    light_position = (0.7, -0.3, 0.4)
    camera = tr.Camera.perspective(eye, fov=np.degrees(2 * np.arctan(2)))
    actual = render_radiance(
        make_scene(mesh, tr.PointLight(light_position, intensity=1)), SIZE, camera
    )
    offset = light_position - compute_pixel_centers(SIZE)
    irradiance = dot(Z, normalize(offset)) / dot(offset, offset)
    expected = (
        evaluate_gltf_brdf(
            mesh.material, normalize(offset), normalize(eye - compute_pixel_centers(SIZE))
        )
        * irradiance
    )
    assert_allclose(actual, expected, rtol=0.015 if "sheen" in options else 2e-3)


@pytest.mark.parametrize(
    "options",
    [
        *({"metallic": m, "roughness": r} for m in (0, 1) for r in (0, 0.4, 1)),
        {"ior": 2.5, "specular": 0.5},
        {"clearcoat": 1, "clearcoat_roughness": 0.5},
        {"sheen": 1, "sheen_roughness": 0.3},
        {"transmission": 1, "roughness": 0},
        {"transmission": 1, "thickness": 1},
    ],
    ids=str,
)
def test_white_sphere_passes_the_white_furnace_test(options):
    scene = make_scene(make_pbr_mesh(tr.shapes.sphere(1, 24), **options), ambient=1, background=1)
    assert_allclose(render_radiance(scene, SIZE), 1, atol=0.01)


def test_half_metallic_sphere_gains_no_energy_in_a_white_furnace():
    actual = render_radiance(
        make_scene(make_pbr_mesh(tr.shapes.sphere(1.5, 24), metallic=0.5), ambient=1), SIZE
    )
    assert actual.min() > 0.9 and actual.max() < 1.01


@pytest.mark.parametrize("roughness", [0.4, 0.7])
def test_ambient_reflection_equals_the_directional_albedo(roughness):
    mesh, view = make_pbr_mesh(make_square(9), 0, roughness=roughness), normalize([1, 0, 0.8])
    actual = render_radiance(
        make_scene(mesh, ambient=1), camera=tr.Camera.orthographic(view, height=0.5)
    )
    expected = np.pi * evaluate_gltf_brdf(mesh.material, sample_cosine_hemisphere(300), view).mean()
    assert_allclose(actual, expected, rtol=0.05)


def test_emission_is_additive_and_attenuated_by_clearcoat():
    mesh = make_pbr_mesh(make_square(), emission=COLOR)
    scene = make_scene(mesh, make_directional_light(intensity=0))
    assert_allclose(render_radiance(scene) - COLOR, 0, atol=1e-6)
    mesh.material.clearcoat = 1
    assert_allclose(render_radiance(scene) - 0.96 * COLOR, 0, atol=1e-6)


def test_zero_roughness_is_finite_at_the_highlight_and_silhouette():
    sphere = tr.Spheres(
        [(0, 0, 0)], 1, material=tr.PBRMaterial(metallic=1, roughness=0, clearcoat=1)
    )
    actual = render_radiance(
        make_scene(sphere, make_directional_light(), make_directional_light((0, 0, 1))),
        (33, 33),
        msaa=4,
    )
    assert np.isfinite(actual).all() and actual.min() >= 0 and actual[16, 16, 0] > 100
