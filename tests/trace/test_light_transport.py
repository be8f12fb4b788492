"""Light and materials under the tracers, against physics."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ti_render as tr
from tests.support.scenes import make_diffuse_mesh, make_scene, make_square, make_unlit_mesh
from tests.support.traced import (
    make_glass_mesh,
    make_point_camera,
    parametrize_tracers,
    trace_mean_radiance,
    trace_radiance,
)

pytestmark = pytest.mark.tracer

WHITE_MATERIALS = {
    "lambert": tr.PhongMaterial(1, specular=0),
    "plastic": tr.PBRMaterial(roughness=0.4),
    "mirror": tr.PBRMaterial(metallic=1, roughness=0),
    "rough metal": tr.PBRMaterial(metallic=1, roughness=0.8),
    "coat": tr.PBRMaterial(clearcoat=1, clearcoat_roughness=0.1),
    "sheen": tr.PBRMaterial(sheen=1, sheen_roughness=0.5),
    "window": tr.PBRMaterial(transmission=1, roughness=0),
    "frosted": tr.PBRMaterial(transmission=1, roughness=0.5),
    "solid": tr.PBRMaterial(transmission=1, roughness=0, thickness=1),
    "rough solid": tr.PBRMaterial(transmission=1, roughness=0.2, thickness=1),
}


@pytest.mark.parametrize("name", WHITE_MATERIALS)
@pytest.mark.parametrize("is_exact", [False, True])
@pytest.mark.parametrize("is_sampled", [False, True])
def test_white_furnace(name, is_exact, is_sampled):
    exact = tr.Spheres([(0, 0, 0)], 1, material=WHITE_MATERIALS[name])
    sphere = exact if is_exact else tr.Mesh(tr.shapes.sphere(1, 24), WHITE_MATERIALS[name])
    lighting = {"environment": tr.Environment(np.ones((2, 4)))} if is_sampled else {"ambient": 1}
    actual = trace_mean_radiance(make_scene(sphere, background=1, **lighting), tr.PathTrace(256))
    assert_allclose(actual, 1, atol=0.003 if name == "lambert" and not is_sampled else 0.025)


@pytest.mark.parametrize("kind", ["whole", "instanced", "mirrored", "textured", "turned away"])
def test_square_emitter_matches_form_factor(bvh_layout, kind):
    texture = tr.Texture([[0.0, 1.0]], "nearest") if kind == "textured" else None
    light = make_diffuse_mesh(
        make_square(), 0, emission=5, emission_texture=texture, double_sided=False
    )
    scene = make_scene(make_diffuse_mesh(make_square(9)))
    rotation = tr.rotation((1, 0, 0), 180 * (kind != "turned away"))
    for x in (-0.5, 0.5) if kind == "instanced" else (0,):
        width = {"instanced": 0.5, "mirrored": -1}.get(kind, 1)
        scene.add(light, position=(x, 0, 1), rotation=rotation, scale=(width, 1, 1))
    expected = 5 * 4 / np.pi * 0.5**0.5 * np.arctan(0.5**0.5)
    expected *= {"textured": 0.5, "turned away": 0}.get(kind, 1)
    assert_allclose(
        trace_mean_radiance(scene, tr.PathTrace(256, 1), make_point_camera()), expected, rtol=0.01
    )


def test_sphere_emitter_matches_form_factor():
    sphere = tr.Spheres([(0, 3, 4)], 2, material=tr.PhongMaterial(0, specular=0, emission=5))
    actual = trace_mean_radiance(
        make_scene(make_diffuse_mesh(make_square()), sphere),
        tr.PathTrace(256, 1),
        make_point_camera(),
    )
    assert_allclose(actual, 5 * (2 / 5) ** 2 * 0.8, rtol=0.01)


def test_point_lights_and_environment_are_additive(rng):
    sky = np.zeros((64, 128))
    sky[:32] = 2
    scene = make_scene(make_diffuse_mesh(make_square()), environment=tr.Environment(sky))
    expected = 1.0
    for position in rng.uniform((-2, -2, 1), (2, 2, 3), (50, 3)):
        intensity = rng.uniform(0, 1)
        scene.add(tr.PointLight(position, intensity=intensity))
        expected += intensity * position[2] / np.linalg.norm(position) ** 3 / np.pi
    assert_allclose(
        trace_mean_radiance(scene, tr.PathTrace(1024, 1), make_point_camera()), expected, rtol=0.015
    )


@pytest.mark.parametrize(("bounces", "expected"), [(0, 2), (1, 3), (2, 3.5), (None, 4)])
def test_each_bounce_adds_geometric_series_term(bounces, expected):
    scene = make_scene(make_diffuse_mesh(tr.shapes.box(12), 0.5, emission=2))
    assert_allclose(trace_mean_radiance(scene, tr.PathTrace(256, bounces)), expected, rtol=0.01)


@parametrize_tracers
def test_beers_law(tracer):
    tint = np.array([0.8, 0.5, 0.2])
    slab = make_glass_mesh(
        tr.shapes.box((9, 9, 2)), ior=1.01, attenuation_color=tint, attenuation_distance=1
    )
    assert_allclose(
        trace_mean_radiance(make_scene(slab, background=1), tracer(64)), tint**2, rtol=0.02
    )


@parametrize_tracers
def test_snells_law(tracer):
    """Through a slab, onto a ruler whose brightness is its x."""
    ruler = make_square(2, -1.5)
    ruler.colors = np.repeat(ruler.positions[:, :1] / 4 + 0.5, 3, axis=1)
    scene = make_scene(
        make_glass_mesh(tr.shapes.box((30, 30, 1))),
        make_unlit_mesh(ruler),
        tr.PointLight(intensity=0),
    )
    method = tr.Whitted(1, 2) if tracer is tr.Whitted else tr.PathTrace(1024, 2)
    actual = trace_radiance(scene, method, make_point_camera((-1, 0, 1.5), (0, 0, 0.5))).mean()
    x, transmittance = np.tan(np.arcsin(0.5**0.5 / 1.5)) + 1, 0.96 * (1 - (1 - 0.5**0.5) ** 5)
    assert_allclose(
        actual, (x / 4 + 0.5) * transmittance**2, rtol=0.01 + 0.04 * (tracer is tr.Whitted)
    )
