"""Quaternions and 4x4 transforms, against Rodrigues' formula."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import ti_render as tr
from tests.support.scenes import normalize

axis_strategy = st.tuples(*[st.integers(-9, 9)] * 3).filter(any)
angle_strategy = st.sampled_from([0, 90, 180, -180, 360]) | st.floats(
    -720, 720, allow_subnormal=False
)
deterministic = settings(derandomize=True, deadline=None, database=None, max_examples=40)


def compute_rodrigues_matrix(axis, degrees):
    k, angle = np.cross(np.eye(3), normalize(axis)), np.radians(degrees)
    return np.eye(3) + np.sin(angle) * k + (1 - np.cos(angle)) * k @ k


def test_90_degree_rotation_about_z_maps_x_to_y():
    quaternion = tr.rotation((0, 0, 5), 90)
    assert_allclose(quaternion.apply((1, 0, 0)), (0, 1, 0), atol=1e-12)
    assert_allclose(quaternion, np.sqrt([0, 0, 0.5, 0.5]))


@deterministic
@given(axis_strategy, angle_strategy)
def test_matrix_inverse_and_from_matrix_match_rodrigues(axis, degrees):
    quaternion, matrix = tr.rotation(axis, degrees), compute_rodrigues_matrix(axis, degrees)
    assert_allclose(quaternion.matrix, matrix, atol=1e-12)
    assert_allclose(quaternion.inverse().matrix, matrix.T, atol=1e-12)
    assert_allclose(tr.Quaternion.from_matrix(matrix).matrix, matrix, atol=1e-12)


@deterministic
@given(axis_strategy, angle_strategy, axis_strategy, angle_strategy)
def test_quaternions_compose_like_matrices(axis, degrees, other_axis, other_degrees):
    product = tr.rotation(axis, degrees) @ tr.rotation(other_axis, other_degrees)
    expected = compute_rodrigues_matrix(axis, degrees) @ compute_rodrigues_matrix(
        other_axis, other_degrees
    )
    assert_allclose(product.matrix, expected, atol=1e-12)


@pytest.mark.parametrize(
    "rotation", [tr.rotation((0, 0, 1), 90), (0, 0, 3, 3), compute_rodrigues_matrix((0, 0, 1), 90)]
)
def test_transform_applies_scale_then_rotation_then_translation(rotation):
    matrix = tr.transform((10, 20, 30), rotation, (2, 3, 4))
    assert_allclose(matrix @ (1, 1, 1, 1), (7, 22, 34, 1))


@pytest.mark.parametrize("scale", [(1, 2, 3), (-1, 2, 3), (1, -2, 3), (-1, -1, -1)])
def test_node_trs_decomposition_round_trips(scale):
    matrix = tr.transform((1, 2, 3), tr.rotation((3, 1, 2), 130), scale)
    node = tr.Scene().add(matrix=matrix)
    assert_allclose(tr.transform(node.position, node.rotation, node.scale), matrix, atol=1e-12)


def test_node_trs_components_are_assigned_independently():
    quaternion = tr.rotation((1, 1, 0), 70)
    node = tr.Scene().add(position=(1, 2, 3), rotation=quaternion, scale=2)
    node.scale = 0
    node.position = (4, 5, 6)
    node.scale = (1, -2, 3)
    assert_allclose(node.matrix, tr.transform((4, 5, 6), quaternion, (1, -2, 3)))
