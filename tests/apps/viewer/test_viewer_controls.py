"""Keyboard and mouse control of the camera, picking and animation playback."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ti_render as tr
from tests.support.viewer_harness import (
    LARGE_WINDOW_SIZE,
    SMALL_WINDOW_SIZE,
    add_animation_clips,
    make_harness,
    make_keystroke_events,
    make_two_shape_scene,
)
from ti_render.apps.viewer import camera_motion, picking
from ti_render.apps.viewer.gestures import GestureRecognizer, KeyPress
from ti_render.apps.viewer.windows.interface import Event

__all__ = ["make_harness"]

K = [[60, 0, 31.5], [0, 60, 23.5], [0, 0, 1]]
FRONT_CAMERA_FROM_WORLD = np.diag([1.0, -1, -1, 1]) @ tr.transform((0, 0, -5))
CAMERAS = {
    "perspective": tr.Camera.perspective((1, 1, 5)),
    "orthographic": tr.Camera.orthographic((1, 1, 5), height=4),
    "calibrated": tr.Camera.from_opencv(K, FRONT_CAMERA_FROM_WORLD),
}


@pytest.mark.parametrize("up", [(0, 1, 0), (0, 0, 1)])
def test_orbit_clamps_elevation(up):
    camera = tr.Camera.perspective((3, 0, 0), up=up)
    for _ in range(5):
        camera_motion.orbit_camera(camera, np.array([0, -0.3]))
    assert 2.99 < camera.eye @ up < 3
    assert camera.eye[0] > 0


@pytest.mark.parametrize("make_camera", [tr.Camera.perspective, tr.Camera.orthographic])
def test_pan_tracks_cursor_and_zoom_is_reversible(make_camera):
    camera = make_camera((1, 2, 3))
    camera_motion.pan_camera(camera, np.array([0.2, 0.1]))
    assert_allclose(camera.project((0, 0, 0), (101, 100)), (70, 39.5))
    camera_motion.zoom_camera(camera, 3)
    assert camera.project((0, 0, 0), (101, 100))[0] > 71
    camera_motion.zoom_camera(camera, -3)
    assert_allclose(camera.project((0, 0, 0), (101, 100)), (70, 39.5))


@pytest.mark.parametrize(
    ("keys", "eye", "target"),
    [
        ("w", (0, 0, -1), (0, 0, -1)),
        ("a", (-1, 0, 0), (-1, 0, 0)),
        ("e", (0, 1, 0), (0, 1, 0)),
        ("z", (0, 0, -1), (0, 0, 0)),
        ("x", (0, 0, 1), (0, 0, 0)),
        ("right", (-1, 0, -1), (0, 0, 0)),
        ("shift+up", (0, -1, 0), (0, -1, 0)),
        ("control+right", (0, 0, 0), (1, 0, 1)),
    ],
)
def test_key_press_moves_camera(make_harness, keys, eye, target):
    harness = make_harness()
    harness.run_iterations()
    harness.press_keys(keys)
    assert_array_equal(np.sign((harness.viewer.camera.eye - (0, 0, 5)).round(9)), eye)
    assert_array_equal(np.sign(harness.viewer.camera.target.round(9)), target)


def test_camera_flies_while_key_is_held(make_harness):
    harness = make_harness()
    harness.run_iterations()
    harness.send_events(Event("press", "d"))
    harness.run_iterations(60)
    harness.send_events(Event("release", "d"))
    final_eye = harness.viewer.camera.eye
    assert_allclose(final_eye, (3, 0, 5), atol=0.3)  # 0.6 of the target's distance in a second
    harness.run_iterations(5)
    assert_array_equal(harness.viewer.camera.eye, final_eye)


@pytest.mark.parametrize(("up", "axis"), [((0, 4, -3), (0, 1, 0)), ((0, 0, -1), (0, 0, -1))])
def test_pitched_up_vector_is_leveled_but_explicit_up_is_preserved(make_harness, up, axis):
    camera = tr.Camera.perspective((0, 3, 4), up=up)
    actual = make_harness(camera=camera).viewer.camera
    assert_array_equal(actual.up, axis)
    assert_allclose(actual.view_from_world(), camera.view_from_world(), atol=1e-12)


def test_auto_repeat_yields_one_key_press():
    gestures, down, up = GestureRecognizer(), Event("press", "m"), Event("release", "m")
    batches = [[down], [up, down, up, down], [up], [down, up, down, up]]
    assert [list(gestures.recognize(events)).count(KeyPress("m", False)) for events in batches] == [
        1,
        0,
        0,
        2,
    ]


@pytest.mark.parametrize("kind", CAMERAS)
def test_f_frames_the_model_from_the_same_side(make_harness, kind):
    scene = make_two_shape_scene()
    for node in scene.nodes:
        node.position = node.position + np.array([40, -9, 3])
    harness = make_harness(scene, CAMERAS[kind])
    harness.run_iterations()
    harness.press_keys("f")
    instance_ids = tr.render(
        scene, harness.viewer.camera, size=SMALL_WINDOW_SIZE, outputs="instance"
    ).instance
    columns = np.flatnonzero((instance_ids >= 0).any(axis=0))
    assert_allclose(columns[[0, -1]], (6, 57), atol=1.5)
    back = CAMERAS[kind].view_from_world()[2, :3]
    assert_allclose(harness.viewer.camera.view_from_world()[2, :3], back, atol=1e-9)


@pytest.mark.parametrize("kind", CAMERAS)
def test_every_key_works_on_empty_scene(make_harness, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    harness = make_harness(tr.Scene(), CAMERAS[kind], size=(200, 100))
    harness.run_iterations()
    harness.click((100, 50), click_count=2)
    harness.press_keys(*"wfcnbyvhiup", "tab", "enter", "backspace")
    assert not harness.state.notification.is_error


@pytest.mark.parametrize("kind", CAMERAS)
def test_a_click_picks_and_outlines_a_node(make_harness, kind):
    harness, received = make_harness(camera=CAMERAS[kind], overlay=True), []
    harness.viewer.on_pick(received.append)
    harness.run_iterations()
    position = tuple(CAMERAS[kind].project((1.1, 0.2, 0.5), SMALL_WINDOW_SIZE).round())
    harness.click(position)
    picked = harness.viewer.picked
    assert picked.node.name == "box"
    assert_allclose(picked.point[2], 0.5, atol=1e-4)
    assert_allclose(
        harness.viewer.camera.project(picked.point, SMALL_WINDOW_SIZE), position, atol=1e-3
    )
    outlined = np.argwhere((harness.window.pixels == picking.OUTLINE_COLOR[:3]).all(axis=2))
    assert outlined[:, 1].min() > SMALL_WINDOW_SIZE[0] / 2 - 2
    assert not (harness.viewer.frame.color == picking.OUTLINE_COLOR).all(axis=2).any()
    harness.click((1, 1))
    assert received == [picked, None]
    assert_array_equal(harness.window.pixels, harness.viewer.frame.color[..., :3])


def test_a_removed_node_is_no_longer_picked(make_harness):
    harness = make_harness()
    harness.run_iterations()
    harness.click((44, 24))
    harness.viewer.scene.remove(harness.viewer.picked.node)
    harness.run_iterations()
    assert harness.viewer.picked is None


@pytest.mark.parametrize("by_key", [False, True])
def test_picked_point_becomes_orbit_target(make_harness, by_key):
    harness = make_harness()
    harness.run_iterations()
    harness.click((44, 22), click_count=2 - by_key)
    harness.press_keys(*"c" * by_key)
    assert_array_equal(harness.viewer.camera.target, harness.viewer.picked.point)
    assert_allclose(harness.viewer.camera.eye[2], 5)


def test_a_drag_does_not_pick(make_harness):
    harness = make_harness()
    harness.run_iterations()
    harness.drag((44, 24), (44, 14), "mmb")
    assert harness.viewer.camera.eye[2] < 4
    harness.drag((44, 24), (50, 24))
    assert harness.viewer.picked is None


def test_clips_start_on_play_and_close_restores_pose(make_harness):
    scene = add_animation_clips(make_two_shape_scene())
    harness, (ball, box, _) = make_harness(scene), scene.nodes
    harness.run_iterations(5)
    assert ball.position[1] == 0
    harness.viewer.play("rise")
    first_tick, last_tick = harness.run_iterations(), harness.run_iterations(150)
    assert_allclose(ball.position[1], (last_tick.time - first_tick.time + first_tick.dt) % 2)
    harness.press_keys("n")
    assert ball.position[1] == 0 and box.position[2] < 0
    harness.viewer.close()
    assert_array_equal([ball.position, box.position], [(-1, 0, 0), (1, 0, 0)])


def test_run_resumes_from_current_pose_and_timeline_scrubs(make_harness):
    scene = add_animation_clips(make_two_shape_scene())
    scene.pose(0.5, "leave")
    harness, depths = make_harness(scene, size=LARGE_WINDOW_SIZE), []

    def generate_events():
        yield []
        left, top, width, _ = harness.get_hit_regions("timeline")[2]
        yield [Event("press", "lmb", (left + width / 2, top))]
        yield [Event("release", "lmb", (left + width + 99, top))]
        yield make_keystroke_events("j")
        yield make_keystroke_events("space")
        yield make_keystroke_events("escape")

    def on_poll(steps=generate_events()):  # noqa: B008
        depths.append(-scene.nodes[1].position[2])
        harness.window.pending_events += next(steps)

    harness.window.on_poll = on_poll
    harness.viewer.run()
    assert_allclose(depths[:5], [0.5, 0.5, 1, 2, 2 - 1 / 30])
    assert depths[5] != depths[4]
    assert scene.nodes[1].position[2] == -0.5
    assert_array_equal(harness.viewer.camera.eye, (0, 0, 5))


def test_escape_closes_the_help_first(make_harness):
    harness = make_harness(size=LARGE_WINDOW_SIZE)
    harness.run_iterations()
    before = harness.window.pixels[100:].copy()
    harness.press_keys("h")
    assert (harness.window.pixels[100:] != before).any()
    harness.press_keys("escape")
    assert_array_equal(harness.window.pixels[100:], before)
    harness.window.pending_events += make_keystroke_events("escape")
    assert list(harness.ticks) == [] and harness.window.is_closed
