"""Light tracing, against analytic results and path tracing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ti_render as tr
from tests.support.scenes import (
    compute_pixel_centers,
    make_diffuse_mesh,
    make_front_camera,
    make_scene,
    make_square,
)
from ti_render.gallery import SCENES

pytestmark = pytest.mark.tracer


def render_radiance(scene, method, camera=None, size=(32, 32)):
    return tr.render(scene, camera, size=size, method=method, outputs="radiance").radiance


def average_blocks(image, side=8):
    height, width, _ = image.shape
    return image.reshape(height // side, side, width // side, side, 3).mean(axis=(1, 3))


def assert_converge(scene, camera=None, rtol=0.04, **options):
    light_traced = render_radiance(scene, tr.LightTrace(2048, **options), camera)
    path_traced = render_radiance(scene, tr.PathTrace(512, **options), camera)
    assert_allclose(
        average_blocks(light_traced),
        average_blocks(path_traced),
        rtol=rtol,
        atol=0.004 * path_traced.mean(),
    )


@pytest.mark.parametrize("bounces", [1, None])
def test_the_cornell_box_converges_to_the_path_tracer(bounces):
    assert_converge(SCENES["cornell"](), bounces=bounces)


def test_a_point_light_falls_off_by_the_cube_of_the_distance():
    scene = make_scene(make_diffuse_mesh(make_square()), tr.PointLight((0, 0, 1), intensity=np.pi))
    expected = (
        np.linalg.norm(compute_pixel_centers((32, 32)) - (0, 0, 1), axis=-1, keepdims=True) ** -3
    )
    actual = render_radiance(scene, tr.LightTrace(1024), make_front_camera())
    assert_allclose(average_blocks(actual), average_blocks(expected.repeat(3, axis=2)), rtol=0.01)


SOURCES = {
    "sun": tr.DirectionalLight((1, -1, -2), size_degrees=5),
    "spot": tr.SpotLight((0.3, 0, 2), (0, 0, -1), intensity=9, outer_degrees=40, range=3),
    "ball": tr.Spheres([(0.5, 0.5, 1.5)], 0.2, material=tr.PhongMaterial(0, emission=30)),
    "sky": tr.Environment(np.linspace(0, 2, 32).reshape(4, 8)),
    "ambient": 1.0,
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.sweep] * (name == "ball")) for name in SOURCES]
)
def test_each_source_matches_path_tracer_on_mixed_materials(name):
    options = {"sky": {"environment": SOURCES[name]}, "ambient": {"ambient": 1}}.get(name, {})
    scene = make_scene(
        make_diffuse_mesh(make_square(1.5), 0.7), *[SOURCES[name]] * (not options), **options
    )
    sphere = tr.Mesh(
        tr.shapes.sphere(0.4, 24), tr.PhongMaterial("#c08040", specular=0.2, shininess=9)
    )
    scene.add(sphere, position=(-0.4, 0, 0.4))
    scene.add(
        make_diffuse_mesh(make_square(0.3), (0, 1, 0), opacity=0.5), position=(0.5, -0.4, 0.3)
    )
    scene.add(
        make_diffuse_mesh(make_square(0.3), double_sided=False),
        position=(0, 0.6, 0.5),
        scale=(1, 1, -1),
    )
    assert_converge(scene, tr.Camera.perspective((0.3, -1, 3), fov=35), rtol=0.06)


def test_mirror_casts_point_light_caustic():
    """No path from the camera can find this light."""
    mirror = tr.Mesh(make_square(9, z=2), tr.PBRMaterial(1, metallic=1, roughness=0))
    scene = make_scene(
        make_diffuse_mesh(make_square()), mirror, tr.PointLight((0, 0, 1), intensity=np.pi)
    )
    camera = tr.Camera.orthographic((0, 0, 1.5), height=0.4)
    actual = [
        render_radiance(scene, tr.LightTrace(2048, bounces), camera).mean() for bounces in (1, 2)
    ]
    assert actual[1] - actual[0] == pytest.approx(1 / 3**2, rel=0.03)


@pytest.mark.on_software_vulkan
def test_image_depends_only_on_seed_and_sample_count():
    scene, renderer = SCENES["cornell"](), tr.Renderer((16, 16), tr.LightTrace(8))
    image = renderer.accumulate(scene)
    image.add(3)
    image.add(5)
    single_batch = renderer.render(scene, outputs="radiance").radiance
    np.testing.assert_array_equal(image.frame("radiance").radiance, single_batch)
    assert not np.array_equal(
        render_radiance(scene, tr.LightTrace(8, seed=1), size=(16, 16)), single_batch
    )


def test_aperture_is_rejected():
    with pytest.raises(tr.Error, match="no aperture or distortion"):
        tr.render(tr.Scene(), tr.Camera.perspective((0, 0, 1), aperture=1), method=tr.LightTrace())
