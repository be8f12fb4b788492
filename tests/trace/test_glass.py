"""Shadows of glass, nested solids and coplanar layers under the tracers, against physics."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ti_render as tr
from tests.support.scenes import (
    BLUE,
    GREEN,
    RED,
    make_diffuse_mesh,
    make_scene,
    make_square,
    make_unlit_mesh,
)
from tests.support.traced import (
    make_glass_mesh,
    make_point_camera,
    parametrize_tracers,
    trace_mean_radiance,
    trace_radiance,
)

pytestmark = pytest.mark.tracer

TINT = np.array([0.8, 0.5, 0.2])
DARK_ALBEDO = 0.01  # so that light which glass reflects back to the floor is negligible


def compute_transmittance(ior, other_ior=1.0):
    """Fresnel's equations at normal incidence."""
    return 1 - ((ior - other_ior) / (ior + other_ior)) ** 2


def add_slab(scene, bottom, top, width=30, color=1.0, **options):
    slab = make_glass_mesh(tr.shapes.box((width, width, top - bottom)), color, **options)
    scene.add(slab, position=(0, 0, (bottom + top) / 2))


def make_lit_floor(light_type):
    """A floor whose unshadowed radiance at the origin is `DARK_ALBEDO`."""
    lights = {"sun": tr.DirectionalLight(), "point": tr.PointLight((0, 0, 5), intensity=25 * np.pi)}
    return make_scene(make_diffuse_mesh(make_square(), DARK_ALBEDO), lights[light_type])


@pytest.mark.parametrize("light_type", ["sun", "point"])
@pytest.mark.parametrize("roughness", [0, 0.5])
@pytest.mark.parametrize("bounces", [1, None])
def test_a_solid_transmits_punctual_light_once(light_type, roughness, bounces):
    scene = make_lit_floor(light_type)
    add_slab(scene, 1, 3, roughness=roughness, attenuation_color=TINT, attenuation_distance=1)
    actual = trace_mean_radiance(scene, tr.PathTrace(16, bounces), make_point_camera())
    assert_allclose(actual / DARK_ALBEDO, 0.96**2 * TINT**2, rtol=0.01)


def test_a_rough_thin_wall_transmits_punctual_light_once():
    scene = make_lit_floor("sun")
    scene.add(make_glass_mesh(make_square(30, 1), TINT, thickness=0, roughness=0.5))
    actual = trace_mean_radiance(scene, tr.PathTrace(16), make_point_camera())
    assert_allclose(actual / DARK_ALBEDO, 0.96 * TINT, rtol=0.01)


def test_a_light_inside_a_solid_is_absorbed_up_to_its_surface():
    scene = make_lit_floor("point")
    add_slab(scene, 3, 9, attenuation_color=TINT, attenuation_distance=1)
    actual = trace_mean_radiance(scene, tr.PathTrace(4, 1), make_point_camera())
    assert_allclose(actual / DARK_ALBEDO, 0.96 * TINT**2, rtol=0.01)


def test_a_submerged_floor_is_dimmed_by_the_squared_ior():
    scene = make_lit_floor("sun")
    floor = scene.placement().meshes[0]
    add_slab(scene, -1, 1, ior=1.33, attenuation_color=TINT, attenuation_distance=1)
    # Two bounces exclude internal reflection. A black floor leaves only the surface's highlight.
    method, camera = tr.PathTrace(64, 2), make_point_camera((0.3, 0, 2))
    actual = trace_mean_radiance(scene, method, camera)
    floor.material.color = 0
    actual -= trace_mean_radiance(scene, method, camera)
    expected = (compute_transmittance(1.33) * TINT / 1.33) ** 2
    assert_allclose(actual / DARK_ALBEDO, expected, rtol=0.02)


@parametrize_tracers
@pytest.mark.parametrize("layout", ["nested", "touching", "overlapping"])
def test_each_interface_reflects_by_the_ratio_of_its_iors(tracer, layout):
    """A stack of lossless interfaces transmits 1 / (1 + sum(R / T)) (Stokes, 1862)."""
    scene = make_scene(
        make_unlit_mesh(make_square(1, -1)), tr.PointLight(intensity=0), background=0
    )
    if layout == "nested":
        add_slab(scene, 0, 3, ior=2)
    else:
        overlap = 0.01 * (layout == "overlapping")
        add_slab(scene, 0, 0.5 + overlap, ior=2)
        add_slab(scene, 2.5 - overlap, 3, ior=2)
    add_slab(scene, 0.5, 2.5, 20, ior=1.6)
    add_slab(scene, 1, 2, 10, ior=1.3)
    pairs = (1, 2), (2, 1.6), (1.6, 1.3)
    expected = 1 / (1 + 2 * sum(1 / compute_transmittance(*pair) - 1 for pair in pairs))
    method = tr.Whitted(1, 12) if tracer is tr.Whitted else tr.PathTrace(256)
    actual = trace_mean_radiance(scene, method, make_point_camera((0.1, 0.2, 4), (0.1, 0.2, 0)))
    assert_allclose(actual, expected, rtol=0.025)


@parametrize_tracers
def test_the_outer_medium_absorbs_again_after_an_inner_solid(tracer):
    scene = make_scene(background=1)
    add_slab(scene, -3, 0, ior=1.01, attenuation_color=TINT, attenuation_distance=1)
    add_slab(scene, -2, -1, 20, ior=1.02)
    assert_allclose(trace_mean_radiance(scene, tracer(16)), TINT**2, rtol=0.02)


@parametrize_tracers
def test_a_solid_of_the_same_ior_is_invisible(tracer):
    ruler = make_square(2, -3)
    ruler.colors = np.repeat(ruler.positions[:, :1] / 4 + 0.5, 3, axis=1)
    scene = make_scene(make_unlit_mesh(ruler), tr.PointLight(intensity=0), background=0)
    add_slab(scene, -1, 1)
    method = tr.Whitted(4) if tracer is tr.Whitted else tr.PathTrace(256)
    expected = trace_radiance(scene, method)
    scene.add(make_glass_mesh(tr.shapes.sphere(0.9, 16)))
    assert_allclose(trace_radiance(scene, method), expected, atol=0.02)


@parametrize_tracers
@pytest.mark.parametrize("degrees", [0, 30])
@pytest.mark.parametrize("is_one_mesh", [False, True])
def test_coplanar_layers_blend_in_scene_order(tracer, bvh_layout, degrees, is_one_mesh):
    square = make_square(3)
    layers = [
        make_unlit_mesh(square, RED, opacity=0.5),
        make_unlit_mesh(square, GREEN, opacity=0.5),
    ]
    if is_one_mesh:
        both = tr.Geometry(
            np.tile(square.positions, (2, 1)), [*square.triangles, *square.triangles + 4]
        )
        both.colors = np.repeat([RED, GREEN], 4, axis=0)
        layers = [make_unlit_mesh(both, opacity=0.5)]
    scene = make_scene(background=0)
    for layer in (*layers, make_unlit_mesh(square, BLUE)):
        scene.add(layer, rotation=tr.rotation((1, 2, 0), degrees))
    # With one sample, Whitted's rays pass through the squares' diagonals.
    actual = trace_radiance(scene, tr.Whitted(1) if tracer is tr.Whitted else tr.PathTrace(256))
    assert_allclose(actual, np.tile((0.5, 0.25, 0.25), (8, 8, 1)), atol=0.1)
    assert_allclose(actual.mean(axis=(0, 1)), (0.5, 0.25, 0.25), atol=0.01)


@parametrize_tracers
def test_coplanar_layers_each_attenuate_a_shadow_ray(tracer, bvh_layout):
    sheets = [make_diffuse_mesh(make_square(2, 1), 0, opacity=0.5) for _ in range(3)]
    scene = make_scene(make_diffuse_mesh(make_square(2)), *sheets, tr.DirectionalLight())
    camera = tr.Camera.orthographic((0, 0, 0.5), height=2)
    assert_allclose(trace_radiance(scene, tracer(1, 1), camera), 0.125, rtol=1e-4)
