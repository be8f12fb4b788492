"""Morph targets and skinning on the device, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ti_render as tr
from tests.support.scenes import (
    assert_frames_close,
    make_diffuse_mesh,
    make_directional_light,
    make_front_camera,
    make_scene,
    make_square,
    normalize,
    render_frame,
    render_radiance,
)

pytestmark = pytest.mark.vulkan_smoke

SIZE = (48, 48)


def set_random_pose(geometry, rng, morphs, influences):
    count = len(geometry.positions)
    if morphs:
        geometry.morph_positions = np.sin(geometry.positions @ rng.normal(size=(morphs, 3, 3)))
        geometry.morph_weights = rng.uniform(-0.3, 0.3, morphs) * (np.arange(morphs) != 1)
    if influences:
        geometry.joints = rng.integers(0, 5, (count, influences))
        geometry.joint_weights = rng.dirichlet(np.ones(influences), count)
        geometry.joint_matrices = [
            tr.transform(rng.normal(0.3, 0.05, 3), tr.rotation(rng.normal(size=3), 10), 1.2)
            for _ in range(5)
        ]


@pytest.mark.parametrize(("morphs", "influences"), [(3, 0), (0, 4), (9, 8)])
def test_device_deformation_matches_host_posed_positions(rng, morphs, influences):
    torus = tr.shapes.torus(segments=12, sides=6)
    torus.normals = None
    scene, camera = make_scene(torus, make_directional_light()), tr.Camera.perspective((1, 3, 4))
    for _ in range(2):
        set_random_pose(torus, rng, morphs, influences)
        static_scene = make_scene(
            tr.Geometry(torus.compute_posed_positions(), torus.triangles), make_directional_light()
        )
        assert_frames_close(
            render_frame(scene, camera, SIZE), render_frame(static_scene, camera, SIZE)
        )


def test_vertex_welding_is_independent_of_joint_order(rng):
    indexed = tr.shapes.torus(segments=12, sides=10)
    indexed.normals, weight = None, (indexed.positions[:, :1] + 2) / 4
    unindexed = tr.Geometry(
        indexed.positions[indexed.triangles.ravel()], np.arange(720).reshape(-1, 3)
    )
    indexed.joints = np.tile([0, 1], (len(weight), 1))
    indexed.joint_weights = np.hstack([weight, 1 - weight])
    order = rng.permuted(np.tile([0, 1, 2], (720, 1)), axis=1)
    weights = np.pad(indexed.joint_weights[indexed.triangles.ravel()], ((0, 0), (0, 1)))
    unindexed.joints, unindexed.joint_weights = order, np.take_along_axis(weights, order, axis=1)
    indexed.joint_matrices = unindexed.joint_matrices = [tr.transform((0, y, 0)) for y in (0, 1, 9)]
    camera = tr.Camera.perspective((1, 3, 4))
    normals = [
        tr.render(make_scene(g), camera, size=SIZE, outputs="normal") for g in (indexed, unindexed)
    ]
    assert_allclose(normals[0].normal, normals[1].normal, atol=1e-4)


def attach_single_joint(geometry, matrix):
    geometry.joints, geometry.joint_weights = np.zeros((4, 1), int), np.ones((4, 1))
    geometry.joint_matrices = [matrix]
    return geometry


def test_pose_far_from_the_origin_keeps_depth_precision():
    sphere, frames = tr.shapes.sphere(20, 12), []
    sphere.positions = sphere.positions.round()
    sphere.joints = np.zeros((len(sphere.positions), 1), int)
    sphere.joint_weights = np.ones(sphere.joints.shape)
    for position in (np.zeros(3), np.full(3, 4e6)):
        sphere.joint_matrices = [tr.transform(position)]
        camera = tr.Camera.perspective(position + np.array([10.1, 20.3, 60.7]), position)
        frames.append(render_frame(make_scene(sphere, make_directional_light()), camera, SIZE))
    assert_allclose(frames[0].depth, frames[1].depth, rtol=1e-5)


def test_morph_targets_apply_before_skinning():
    square = attach_single_joint(make_square(), np.diag([1, 1, 3, 1]))
    square.morph_positions, square.morph_weights = np.tile([0, 0, 1], (1, 4, 1)), [0.5]
    assert_allclose(render_frame(make_scene(square), make_front_camera(), (4, 4)).depth, 5 - 1.5)


def test_normals_morph_then_transform_by_the_inverse_transpose():
    square = attach_single_joint(
        make_square(normals=np.tile([0, 0, 1], (4, 1))), np.diag([2, 1, 1, 1])
    )
    square.morph_normals, square.morph_weights = np.tile([2, 0, 0], (1, 4, 1)), [0.5]
    actual = render_radiance(
        make_scene(make_diffuse_mesh(square), make_directional_light((-1, 0, -1)))
    )
    assert_allclose(actual, normalize([0.5, 0, 1]) @ normalize([1, 0, 1]), rtol=1e-4)


def test_tangents_rotate_with_their_joints():
    rotation = tr.transform(rotation=tr.rotation((0, 0, 1), 90))
    square = attach_single_joint(make_square(tangents=np.tile([1, 0, 0, 1], (4, 1))), rotation)
    mesh = make_diffuse_mesh(square, normal_texture=[[[0.8, 0.5, 0.9]]])
    assert_allclose(
        render_radiance(make_scene(mesh, make_directional_light((0, -0.6, -0.8)))), 1, atol=1e-3
    )


def test_pose_outside_the_rest_bounds_is_drawn_and_casts_a_shadow():
    square = make_square(0.5, 1)
    square.positions = square.positions + np.array([100, 0, 0])
    scene = make_scene(
        make_diffuse_mesh(square, 0.5),
        make_diffuse_mesh(make_square(3)),
        tr.DirectionalLight((1, 0, -1)),
    )
    render_radiance(scene)
    attach_single_joint(square, tr.transform((-100.5, 0, 0)))
    assert_allclose(render_radiance(scene)[4, :, 0], np.repeat([0.5**1.5, 0], 4), atol=1e-4)
