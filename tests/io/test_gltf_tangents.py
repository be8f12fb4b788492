"""MikkTSpace tangents for normal-mapped glTF meshes."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.gltf_builder import TRIANGLE

pytestmark = pytest.mark.filterwarnings("error")

UVS = [[0, 1], [1, 1], [0, 0]]  # u runs along +X, and v along -Y


def load_geometry(builder, positions=TRIANGLE, texture_info=None, **properties):
    texture = {"index": builder.add_texture(), **(texture_info or {})}
    properties = {"NORMAL": [[0, 0, 1]] * len(positions), "TEXCOORD_0": UVS, **properties}
    builder.add_mesh_node(
        POSITION=positions, material=builder.add("materials", normalTexture=texture), **properties
    )
    return builder.load_objects()[0].geometry


@pytest.mark.parametrize("is_indexed", [True, False])
def test_cylinder_tangents_follow_the_circle(builder, is_indexed):
    angles, heights = (each.ravel() for each in np.meshgrid(np.arange(9) / 2, [0, 1, 2]))
    normals = np.column_stack([np.sin(angles), 0 * angles, np.cos(angles)])
    first = np.array([row * 9 + column for row in range(2) for column in range(8)])
    indices = (first[:, None] + [0, 1, 10, 0, 10, 9]).ravel()
    rows = slice(None) if is_indexed else indices
    geometry = load_geometry(
        builder,
        np.float32(normals + np.outer(heights, [0, 1, 0]))[rows],
        NORMAL=np.float32(normals)[rows],
        TEXCOORD_0=np.float32([angles, -heights]).T[rows],
        **({"indices": np.uint16(indices)} if is_indexed else {}),
    )
    assert len(geometry.positions) == len(normals[rows])
    assert_allclose(geometry.tangents[:, :3], np.cross([0, 1, 0], normals[rows]), atol=1e-5)
    assert_array_equal(geometry.tangents[:, 3], 1)


@pytest.mark.parametrize("is_indexed", [True, False])
def test_adjacent_triangles_are_weighted_by_angle(builder, is_indexed):
    """At the origin, a 90-degree corner has dP/du = (1, 0), and a 45-degree one (1, 1)."""
    positions = np.float32([[0, 0, 0], [1, 0, 0], [0, 1, 0], [-1, 1, 0]])
    uvs, indices = np.float32([[0, 0], [1, 0], [0, -1], [-1, -2]]), np.uint8([0, 1, 2, 0, 2, 3])
    rows = slice(None) if is_indexed else indices
    geometry = load_geometry(
        builder,
        positions[rows],
        TEXCOORD_0=uvs[rows],
        **({"indices": indices} if is_indexed else {}),
    )
    expected = 2 * np.array([1, 0, 0]) + np.array([1, 1, 0]) / math.sqrt(2)
    assert_allclose(geometry.tangents[0, :3], expected / np.linalg.norm(expected), atol=1e-6)


def test_vertices_on_a_mirror_seam_are_split(builder):
    positions, indices = np.float32([*TRIANGLE, [-1, 0, 0]]), np.uint8([0, 1, 2, 0, 2, 3])
    geometry = load_geometry(builder, positions, TEXCOORD_0=[*UVS, [1, 1]], indices=indices)
    assert len(geometry.positions) == 6
    assert_array_equal(geometry.positions[:4], positions)
    assert_array_equal(geometry.positions[geometry.triangles.ravel()], positions[indices])
    expected = [[(1, 0, 0, 1)] * 3, [(-1, 0, 0, -1)] * 3]
    assert_allclose(geometry.tangents[geometry.triangles], expected, atol=1e-6)


def test_triangles_that_share_only_a_vertex_are_not_averaged(builder):
    positions = np.float32([*TRIANGLE, [-1, 0, 0], [0, -1, 0]])
    uvs = [*UVS, [0, 0], [-1, 1]]  # in the second triangle, u runs along +Y
    geometry = load_geometry(
        builder, positions, TEXCOORD_0=uvs, indices=np.uint8([0, 1, 2, 0, 3, 4])
    )
    expected = [[(1, 0, 0, 1)] * 3, [(0, 1, 0, 1)] * 3]
    assert_allclose(geometry.tangents[geometry.triangles], expected, atol=1e-6)


def test_tangents_use_the_normal_maps_uv_set_and_transform(builder):
    texture_info = {"texCoord": 1, "extensions": {"KHR_texture_transform": {"scale": [-2, 1]}}}
    geometry = load_geometry(
        builder, TRIANGLE, texture_info, TEXCOORD_0=[[0, 0]] * 3, TEXCOORD_1=UVS
    )
    assert_allclose(geometry.tangents, [(-1, 0, 0, -1)] * 3, atol=1e-6)


def test_morph_target_rotates_the_tangents(builder):
    offsets = builder.add_accessor([[0, 0, 0], [-1, 1, 0], [-1, -1, 0]])  # 90 degrees about Z
    geometry = load_geometry(builder, targets=[{"POSITION": offsets}])
    assert_allclose(
        geometry.tangents[:, :3] + geometry.morph_tangents[0], [(0, 1, 0)] * 3, atol=1e-6
    )


def test_unused_vertices_of_a_shared_buffer_are_dropped(builder):
    positions, uvs = np.tile(TRIANGLE, (3, 1)), UVS * 3
    geometry = load_geometry(builder, positions, TEXCOORD_0=uvs, indices=np.uint8([6, 7, 8]))
    assert_array_equal(geometry.positions[geometry.triangles], [TRIANGLE])
    assert_allclose(geometry.tangents, [(1, 0, 0, 1)] * 3, atol=1e-6)


def test_degenerate_uvs_give_zero_tangents(builder):
    assert not load_geometry(builder, TEXCOORD_0=[[0, 0]] * 3).tangents[:, :3].any()


def test_supplied_tangents_are_kept(builder):
    tangents = [[0, 1, 0, -1]] * 3
    assert_array_equal(load_geometry(builder, TANGENT=tangents).tangents, tangents)
