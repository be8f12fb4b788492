"""glTF animations, skins and morph targets."""

import copy
import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ti_render as tr
from ti_render.scene.graph import make_invertible

pytestmark = pytest.mark.filterwarnings("error")


def find_node(scene, name):
    return next(node for node in scene.nodes if node.name == name)


def compute_world_z(node):
    """The world z of each vertex."""
    return (
        node.thing.geometry.compute_posed_positions() @ node.world_matrix[2, :3]
    ) + node.world_matrix[2, 3]


def test_cubic_keyframes_store_in_tangent_value_out_tangent(builder):
    values = [[x, 0, 0] for x in (99, 0, 4, 0, 1, 99)]
    builder.add_animation(
        builder.add_mesh_node(), "translation", [1, 3], values, "CUBICSPLINE", name="slide"
    )
    scene = builder.load()
    assert [(clip.name, clip.duration) for clip in scene.animations] == [("slide", 3)]
    scene.pose(2)
    assert_allclose(scene.nodes[0].position, [0.5 + 2 * 4 / 8, 0, 0])


def test_skin_follows_animation_and_ignores_its_node_transform(builder):
    arm = builder.add_skinned_arm()
    builder.json["nodes"][arm].update(translation=[5, 6, 7], scale=[2, 2, 2])
    scene = builder.load()
    assert_allclose(scene.bounds, [[0, 0, 0], [1, 1, 0]], atol=1e-6)
    scene.pose(0.5)
    assert_allclose(compute_world_z(find_node(scene, "arm")), [0, 2, 1], atol=1e-6)


def test_skin_updates_only_when_a_joint_moves(builder):
    builder.add_skinned_arm()
    scene = builder.load()
    other, geometry = scene.add(), find_node(scene, "arm").thing.geometry
    revision = geometry.revision
    scene.placement()
    other.position = (1, 1, 1)
    scene.placement()
    assert geometry.revision == revision
    find_node(scene, "shoulder").rotation = tr.rotation((0, 0, 1), 90)
    assert_allclose(scene.bounds, [[-1, 0, 0], [0, 1, 0]], atol=1e-6)


def test_joints_outside_the_scene_move_the_skin(builder):
    builder.add("scenes", nodes=[builder.add_skinned_arm()])
    scene = builder.load()
    scene.pose(1)
    assert scene.bounds[1, 2] == 4


def test_all_weight_sets_are_used_and_normalized(builder):
    builder.add_mesh_node(
        JOINTS_0=np.uint8([[0, 200, 200, 200]] * 3),
        WEIGHTS_0=builder.add_accessor(np.uint8([[30, 0, 0, 0]] * 3), normalized=True),
        JOINTS_1=np.uint8([[1, 0, 0, 0]] * 3),
        WEIGHTS_1=builder.add_accessor(np.uint8([[90, 0, 0, 0]] * 3), normalized=True),
    )
    joints = [builder.add("nodes"), builder.add("nodes", translation=[0, 0, 4])]
    builder.json["nodes"][0]["skin"] = builder.add("skins", joints=joints)
    assert_allclose(builder.load().bounds[:, 2], 3, rtol=1e-6)


def test_morph_weights_are_per_node(builder):
    up = builder.add_accessor([[0, 0, 1]] * 3)
    mesh = builder.add_mesh(NORMAL=up, targets=[{"POSITION": up}, {"NORMAL": up}])
    builder.json["meshes"][mesh]["weights"] = [0.5, 0]
    builder.add("nodes", mesh=mesh)
    builder.add_animation(
        builder.add("nodes", mesh=mesh, weights=[2, 0]), "weights", [0, 1], [0, 0, 8, 4]
    )
    scene = builder.load()
    static, animated = (node.thing.geometry for node in scene.nodes)
    assert scene.bounds[:, 2].tolist() == [0.5, 2]
    assert static.morph_positions is animated.morph_positions
    assert animated.morph_normals[:, 0, 2].tolist() == [0, 1]
    outer = tr.Scene()
    outer.add(scene).pose(1)
    scene.pose(0.5)
    assert (static.morph_weights.tolist(), animated.morph_weights.tolist()) == ([0.5, 0], [4, 2])
    assert outer.bounds[1, 2] == 8


def test_cameras_follow_their_nodes(builder):
    camera_index = builder.add(
        "cameras", type="perspective", perspective={"yfov": math.pi / 2, "znear": 1}
    )
    parent = builder.add(
        "nodes", children=[builder.add("nodes", camera=camera_index, translation=[0, 0, 2])]
    )
    builder.add_animation(parent, "rotation", [0, 1], [[0, 0, 0, 1], [0, 1, 0, 1]])
    scene = builder.load()
    scene.pose(1)
    assert_allclose(
        [scene.cameras[0].eye, scene.cameras[0].target], [[2, 0, 0], [1, 0, 0]], atol=1e-9
    )


def test_scene_instances_are_posed_independently(builder):
    builder.add_skinned_arm()
    original, scene = builder.load(), tr.Scene()
    left, right = scene.add(original), scene.add(original, position=(0, 0, 10))
    arms = [node for node in scene.nodes if node.name == "arm"]
    scene.pose(0.25, 0)
    right.pose(1, "raise")
    assert_allclose([compute_world_z(arm)[1] for arm in arms], [1, 14])
    scene.pose(0.5, "raise")
    assert_allclose([compute_world_z(arm)[1] for arm in arms], [2, 12])
    assert original.bounds[1, 2] == 0
    assert arms[0].thing.geometry.joints is find_node(original, "arm").thing.geometry.joints
    scene.remove(left)
    assert scene.animations == right.animations
    assert len(scene.animations) == 1


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s))])
def test_copies_of_a_deep_hierarchy_are_posed_independently(builder, duplicate):
    node = builder.add_skinned_arm()
    for _ in range(1200):
        node = builder.add("nodes", children=[node])
    original = builder.load()
    original.pose(0.25)
    scene = duplicate(original)
    scene.pose(1)
    assert (original.bounds[1, 2], scene.bounds[1, 2]) == (1, 4)
    assert np.array_equal(find_node(scene, "hand").parent.position, [0, 0, 0])


def compute_facing(node):
    """Return the world-space z of the first triangle's front normal and y of its bitangent."""
    geometry, linear = node.thing.geometry, make_invertible(node.world_matrix)[:3, :3]
    a, b, c = geometry.compute_posed_positions()[geometry.triangles[0]] @ linear.T
    handedness = np.sign(np.linalg.det(linear))
    tangent = linear @ geometry.joint_matrices[0, :3, :3] @ geometry.tangents[0, :3]
    bitangent = np.cross((0, 0, 1), tangent) * geometry.tangents[0, 3] * handedness
    return np.cross(b - a, c - a)[2] * handedness, bitangent[1]


def add_rigid_skin(builder, mesh_scale, root_scale):
    """Add a triangle that faces +Z, skinned to the first of two joints under a common root."""
    node = builder.add_mesh_node(
        NORMAL=[[0, 0, 1]] * 3,
        TANGENT=[[1, 0, 0, 1]] * 3,
        JOINTS_0=np.zeros((3, 4), np.uint8),
        WEIGHTS_0=[[1, 0, 0, 0]] * 3,
    )
    joints = [builder.add("nodes"), builder.add("nodes", scale=[1, -1, 1])]
    builder.add("nodes", name="root", children=joints, scale=[root_scale, 1, 1])
    skin = builder.add("skins", joints=joints)
    builder.json["nodes"][node].update(skin=skin, scale=[mesh_scale, 1, 1])


@pytest.mark.parametrize("mesh_scale", [1, -1, 0])
@pytest.mark.parametrize("root_scale", [1, -1])
def test_mirroring_keeps_a_skinned_mesh_front_facing(builder, mesh_scale, root_scale):
    add_rigid_skin(builder, mesh_scale, root_scale)
    scene = builder.load()
    assert_allclose(compute_facing(scene.nodes[0]), (1, 1))
    assert_allclose(scene.bounds[:, 0], sorted([0, root_scale]))
    scene.nodes[1].scale = (-root_scale, 1, 1)
    scene.refresh()
    assert_allclose(compute_facing(scene.nodes[0]), (1, 1))
    outer_scene = tr.Scene()
    outer_scene.add(scene, scale=(-1, 1, 1))
    outer_scene.refresh()
    assert_allclose(compute_facing(outer_scene.nodes[1]), (1, 1))


def test_skinned_mesh_ignores_a_scale_animation_through_zero(builder):
    add_rigid_skin(builder, 1, 1)
    builder.add_animation(0, "scale", [0, 2], [[1, 1, 1], [-1, -1, -1]])
    scene = builder.load()
    scene.pose(1)
    assert_allclose(scene.bounds, [(0, 0, 0), (1, 1, 0)])
