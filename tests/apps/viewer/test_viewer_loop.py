"""The user's loop, key bindings and sliders."""

import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ti_render as tr
from tests.support.viewer_harness import LARGE_WINDOW_SIZE, make_harness, make_keystroke_events
from ti_render.apps.viewer.windows.interface import Event

__all__ = ["make_harness"]


def test_tick_index_and_time_accumulate(make_harness):
    harness = make_harness()
    ticks = [harness.run_iterations() for _ in range(5)]
    assert ticks[0] == (0, 0, 0)
    assert ticks[4].index == 4
    assert_allclose(ticks[4].time, sum(tick.dt for tick in ticks))
    assert_allclose(ticks[4].dt, 1 / 60)


def test_paused_loop_yields_only_for_steps_and_callbacks(make_harness):
    harness = make_harness()
    harness.viewer.on_key("r", lambda: None)
    first = harness.run_iterations()
    idle_polls = [[]] * 30
    batches = iter(
        [
            make_keystroke_events("space"),
            *idle_polls,
            make_keystroke_events("k"),
            *idle_polls,
            make_keystroke_events("r"),
            [Event("close")],
        ]
    )
    harness.window.on_poll = lambda: harness.window.pending_events.extend(next(batches))
    step, callback_tick = harness.ticks
    assert_allclose([step.time - first.time, step.dt, callback_tick.dt], [1 / 30, 1 / 30, 0])


def test_user_keys_override_built_in_bindings_and_appear_in_help(make_harness):
    harness, received = make_harness(size=LARGE_WINDOW_SIZE), []

    def drop_a_ball():
        received.append("w")

    harness.viewer.on_key("W", drop_a_ball)
    harness.viewer.on_key("shift+w", lambda: received.append("W"), help="Drop ten")
    harness.viewer.on_key("v", lambda: received.append("v"), help="Vanish")
    harness.run_iterations()
    harness.press_keys("w", "shift+w", "v")
    harness.click(harness.get_hit_regions("user")[1][:2])
    assert received == ["w", "W", "v", "W"]
    assert_array_equal(harness.viewer.camera.eye, (0, 0, 5))
    assert harness.viewer.view == "color"
    harness.press_keys("h")
    assert all(
        text in harness.get_panel_text("help") for text in ("Drop a ball", "Drop ten", "'A S D'")
    )
    assert "'Show'" not in harness.get_panel_text("help")


def test_slider_drag_continues_outside_its_panel(make_harness):
    harness, received = make_harness(size=LARGE_WINDOW_SIZE), []
    count = harness.viewer.slider("Count", 2, 13, 4, step=2, on_change=received.append)
    harness.run_iterations()
    left, top, width, _ = harness.get_hit_regions("user")[0]
    harness.drag((left + width / 2 + 5, top), (700, 400))
    assert received == [8, 12] and type(count.value) is int
    assert_array_equal(harness.viewer.camera.eye, (0, 0, 5))
    count.value = 6
    harness.run_iterations()
    assert "value_text='6'" in harness.get_panel_text("user") and len(received) == 2
    harness.press_keys("h")
    assert "Count" in harness.get_panel_text("help")


def test_callback_can_close_viewer(make_harness):
    harness = make_harness()
    harness.viewer.on_key("q", harness.viewer.close)
    harness.window.pending_events += [*make_keystroke_events("q"), *make_keystroke_events("v")]
    assert list(harness.ticks) == []
    assert list(harness.viewer) == []


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda viewer: viewer.on_key("1", print), "must be a letter"),
        (lambda viewer: viewer.on_key("escape", print), "must be a letter"),
        (lambda viewer: viewer.on_key("r", None), "must be a function"),
        (lambda viewer: viewer.slider("a", 1, 1), "high must be above 1"),
        (lambda viewer: viewer.slider("a", 0, 1, 2), "at most 1"),
        (lambda viewer: [viewer.slider("a", 0, 1) for _ in range(2)], "already a slider"),
        (lambda viewer: viewer.play("walk"), "no animations"),
        (lambda viewer: setattr(viewer, "view", "heat"), "Viewer.view must be one of"),
        (lambda viewer: setattr(viewer, "camera", None), "must be a Camera"),
        (lambda viewer: (setattr(viewer.renderer, "size", (9, 9)), viewer.run()), "cannot change"),
    ],
)
def test_invalid_call_raises(make_harness, invalid_call, message):
    with pytest.raises(tr.Error, match=message):
        invalid_call(make_harness().viewer)
