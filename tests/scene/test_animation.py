"""Keyframe interpolation, and clip selection and switching."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ti_render as tr
from ti_render.scene.animation.clips import Animation, Channel
from ti_render.scene.animation.keyframes import Keyframes


def make_keyframes(times, values, interpolation="LINEAR", is_rotation=False):
    return Keyframes(np.array(times, float), np.array(values, float), interpolation, is_rotation)


def make_z_rotation(degrees):
    return np.asarray(tr.rotation((0, 0, 1), degrees))


@pytest.fixture
def scene():
    """One mirrored node, with a translation clip and a rotation clip."""
    scene = tr.Scene()
    node = scene.add(position=(7, 0, 0), scale=(1, -2, 1))
    translation_tracks = {Channel(node, "position"): make_keyframes([0, 1], [[0, 0, 0], [0, 4, 0]])}
    rotation_tracks = {
        Channel(node, "rotation"): make_keyframes(
            [0, 1], [make_z_rotation(0), make_z_rotation(90)], is_rotation=True
        )
    }
    scene.add_rig(
        [Animation("slide", 1, translation_tracks), Animation("turn", 1, rotation_tracks)], []
    )
    return scene


@pytest.mark.parametrize(
    ("interpolation", "expected"),
    [("STEP", [10, 10, 10, 20, 20]), ("LINEAR", [10, 10, 12.5, 20, 20])],
)
def test_time_is_clamped_and_keyframes_are_interpolated(interpolation, expected):
    keyframes = make_keyframes([1, 3], [[10], [20]], interpolation)
    assert [keyframes.evaluate(time)[0] for time in (-5, 1, 1.5, 3, 9)] == expected


def test_repeated_keyframe_time_is_a_discontinuity():
    keyframes = make_keyframes([0, 1, 1, 2], [[0], [1], [5], [6]])
    assert [keyframes.evaluate(time)[0] for time in (0.5, 1, 1.5)] == [0.5, 5, 5.5]


def test_cubic_spline_reproduces_cubic_polynomial():
    keyframes = make_keyframes(
        [1, 3], [[[3 * t**2], [t**3], [3 * t**2]] for t in (1, 3)], "CUBICSPLINE"
    )
    assert_allclose(
        [keyframes.evaluate(time)[0] for time in (0, 1.5, 2.2, 4)], [1, 1.5**3, 2.2**3, 27]
    )


@pytest.mark.parametrize("sign", [1, -1])
def test_rotation_slerps_along_shorter_arc(sign):
    keyframes = make_keyframes(
        [0, 1], [make_z_rotation(0), sign * make_z_rotation(160)], is_rotation=True
    )
    assert_allclose(keyframes.evaluate(0.25), make_z_rotation(40))


def test_switching_clips_restores_rest_values(scene):
    (node,) = scene.nodes
    scene.pose(0.5)
    scene.pose(1, "slide")
    assert node.position.tolist() == [0, 4, 0]
    scene.pose(1, "turn")
    assert_allclose(node.matrix, tr.transform((7, 0, 0), make_z_rotation(90), (1, -2, 1)))
    scene.pose(0, 0)
    assert_allclose(node.matrix, tr.transform(scale=(1, -2, 1)))


def test_adding_posed_scene_preserves_rest_pose_and_negative_scale(scene):
    scene.pose(1, "slide")
    middle, outer = tr.Scene(), tr.Scene()
    middle.add(scene)
    outer.add(middle).pose(1, "turn")
    assert_allclose(
        outer.nodes[-1].matrix, tr.transform((7, 0, 0), make_z_rotation(90), (1, -2, 1))
    )
    assert middle.nodes[-1].position.tolist() == [0, 4, 0]


@pytest.mark.parametrize("clip", [2, "jump", 0.5, None])
def test_unknown_clip_error_lists_available_clips(scene, clip):
    with pytest.raises(tr.Error, match=r"no clip .*0 'slide', 1 'turn'"):
        scene.pose(0, clip)


def test_pose_requires_clip_and_finite_time(scene):
    with pytest.raises(tr.Error, match="no animations"):
        tr.Scene().pose(0)
    with pytest.raises(tr.Error, match="time must be finite"):
        scene.pose(math.nan)
