"""The viewer follows its own scene's edits and up axis, and ignores other objects."""

import numpy as np
import pytest

import ti_render as tr
from tests.support.viewer_harness import make_harness, make_two_shape_scene

__all__ = ["make_harness"]


def test_only_edits_to_displayed_objects_restart_the_image(make_harness):
    harness, other_scene = make_harness(), make_two_shape_scene()
    frame = harness.run_until_converged()
    tr.PhongMaterial().color = 0.5
    other_scene.nodes[0].position = 1, 2, 3
    tr.render(other_scene, size=(4, 4))
    harness.run_iterations(2)
    assert harness.viewer.frame is frame
    harness.viewer.scene.nodes[0].thing.material.color = 0.5
    harness.run_iterations(2)
    assert harness.viewer.frame is not frame


def test_orbit_keeps_a_negative_up_axis(make_harness):
    scene = make_two_shape_scene()
    scene.up = "-y"
    harness = make_harness(scene, tr.framing_camera(scene))
    initial_eye = harness.viewer.camera.eye
    harness.drag((20, 24), (40, 24))
    camera = harness.viewer.camera
    assert camera.eye[1] == pytest.approx(initial_eye[1]) and camera.eye[1] < 0
    assert np.linalg.norm(camera.eye - initial_eye) > 0.1
    assert camera.view_from_world()[1, 1] < 0
