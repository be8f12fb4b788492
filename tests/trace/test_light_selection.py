"""The light tree: unbiased for any lights, and far less noisy than selection by power."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ti_render as tr
from tests.support.scenes import make_diffuse_mesh, make_scene, make_square
from tests.support.traced import make_point_camera, trace_radiance

pytestmark = pytest.mark.tracer


def compute_form_factors(triangles):
    """Lambert's formula, from the origin facing +Z to Nx3x3 triangles. Back faces are negative."""
    starts = triangles / np.linalg.norm(triangles, axis=2, keepdims=True)
    ends = np.roll(starts, -1, axis=1)
    normals = np.cross(ends, starts)
    angles = np.arccos((starts * ends).sum(axis=2))
    return (angles * normals[..., 2] / np.linalg.norm(normals, axis=2)).sum(axis=1) / (2 * np.pi)


def trace_origin(scene, sample_count):
    method = tr.PathTrace(sample_count, 1, adaptive=False)
    return trace_radiance(scene, method, make_point_camera(), (16, 16))[..., 0]


@pytest.mark.parametrize("light_count", [2, 9, 64, 65, 700])
def test_point_and_spot_lights_sum_exactly(rng, light_count):
    scene, expected = make_scene(make_diffuse_mesh(make_square())), 0.0
    for index, position in enumerate(rng.uniform((-9, -9, 0.5), (9, 9, 2), (light_count, 3))):
        distance, intensity = np.linalg.norm(position), rng.uniform(0.5, 2)
        is_lit = index % 3 < 2
        if index % 3:
            direction = -position if is_lit else position
            scene.add(tr.SpotLight(position, direction, intensity=intensity, inner_degrees=10))
        else:
            scene.add(tr.PointLight(position, intensity=intensity))
        expected += is_lit * intensity * position[2] / distance**3 / np.pi
    actual = trace_origin(scene, 16)
    assert actual.mean() == pytest.approx(expected, rel=0.03)
    assert actual.std() < 0.3 * expected


@pytest.mark.parametrize("is_one_mesh", [False, True])
def test_many_panels_match_their_form_factors(rng, is_one_mesh):
    """The panels lie in one plane, so none hides another. Some face away from the floor."""
    square, scene = make_square(0.2), make_scene(make_diffuse_mesh(make_square()))
    centres = np.array([(x - 5.7, y - 5.6, 1) for x in range(12) for y in range(12)])
    signs = np.where(rng.random((len(centres), 1)) < 0.8, (1, -1, -1), 1)
    corners = square.positions * signs[:, None] + centres[:, None]
    triangles = corners[:, square.triangles].reshape(-1, 3, 3)
    material = tr.PhongMaterial(0, specular=0, emission=3, double_sided=False)
    if is_one_mesh:
        indices = np.arange(triangles.size // 3).reshape(-1, 3)
        scene.add(tr.Mesh(tr.Geometry(triangles.reshape(-1, 3), indices), material))
    else:
        for centre, sign in zip(centres, signs, strict=True):
            scene.add(tr.Mesh(square, material), position=centre, scale=sign)
    expected, actual = 3 * compute_form_factors(triangles).clip(0).sum(), trace_origin(scene, 16)
    assert actual.mean() == pytest.approx(expected, rel=0.02)
    assert actual.std() < 0.15 * expected


def test_mis_weights_sum_to_one_in_an_emissive_room():
    """Both strategies matter here. The walls have thousands of triangles, in two tree levels."""
    scene = make_scene(make_diffuse_mesh(tr.shapes.sphere(6, 64), 0.5, emission=2))
    assert_allclose(trace_radiance(scene, tr.PathTrace(128, 1)).mean(), 3, rtol=0.01)
