"""Maps keyboard and mouse gestures to changes of the viewer's state."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ti_render.apps.viewer import camera_motion
from ti_render.apps.viewer.gestures import (
    ButtonPress,
    Click,
    Close,
    Drag,
    GestureRecognizer,
    KeyPress,
    Scroll,
)
from ti_render.apps.viewer.settings import Settings
from ti_render.apps.viewer.state import ViewerState
from ti_render.apps.viewer.ui.widgets import HitRegion
from ti_render.apps.viewer.windows.interface import Event, Point
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.scene.cameras.framing import LookAtCamera

_FLY_DIRECTIONS = {"d": (1, 0, 0), "a": (-1, 0, 0), "e": (0, 1, 0), "q": (0, -1, 0)}
_FLY_DIRECTIONS |= {"w": (0, 0, 1), "s": (0, 0, -1)}
_ARROW_DIRECTIONS = {"right": (1, 0), "left": (-1, 0), "up": (0, 1), "down": (0, -1)}
_ZOOM_DIRECTIONS = {"z": 1, "x": -1}

_FLY_SPEED = 0.6  # eye-to-target distances per second
_ARROW_DRAG_SPEED = 0.4  # equivalent drag of a held arrow key, in window heights per second
_ZOOM_STEPS_PER_SECOND, _ZOOM_STEPS_PER_HEIGHT = 10.0, 20.0
_SHIFT_SPEED_FACTOR = 4.0
_STEP_SECONDS = 1 / 30
_MAX_MOVE_SECONDS = 0.25  # limits the camera's movement after a slow frame

HitTest = Callable[[Point], tuple[bool, HitRegion | None]]
"""Returns whether the overlay covers a point, and the hit region there, if any."""


class Command(NamedTuple):
    description: str
    action: Callable[[int], object]  # called with -1 if Shift is held, otherwise 1


class Controls:
    def __init__(self, state: ViewerState) -> None:
        self._state, self._gestures = state, GestureRecognizer()
        self.settings = Settings(state)
        self._is_on_overlay = False
        self._dragged_region: HitRegion | None = None
        self._continuous_keys: set[str] = set()
        self.commands = {
            "f": Command("Frame the model", lambda _: state.frame_scene()),
            "c": Command("Orbit the picked point", lambda _: self._center_on_pick()),
            "space": Command("Pause or play", lambda _: self._toggle("is_paused")),
            "j": Command("Step back", lambda _: self._step_time(-1)),
            "k": Command("Step forward", lambda _: self._step_time(1)),
            "n": Command("Next clip", self._cycle_clip),
            "backspace": Command("Reset the settings", lambda _: self._reset_settings()),
            "tab": Command("Settings", lambda _: self._toggle("shows_settings")),
            "i": Command("Stage times", lambda _: self._toggle_timings()),
            "p": Command("Save a screenshot", lambda _: self._save_screenshot()),
            "enter": Command("Hide the overlay", lambda _: self._toggle("shows_overlay")),
            "h": Command("Help", lambda _: self._toggle("shows_help")),
            "escape": Command("Close", lambda _: self._handle_escape()),
        }

    def handle_events(self, events: list[Event], elapsed_seconds: float, hit_test: HitTest) -> None:
        """Apply `events`, then the keys that were held during the last `elapsed_seconds`."""
        state, pressed_keys = self._state, set()
        for gesture in self._gestures.recognize(events):
            match gesture:
                case Close():
                    state.is_closing = True
                case KeyPress(key, is_shift_held):
                    if not self.handle_key_press(key, is_shift_held):
                        pressed_keys.add(key)
                        # The minimum movement for a key press.
                        self._apply_held_keys({key} - {"j", "k"}, _STEP_SECONDS)
                case ButtonPress(button, position):
                    self._handle_button_press(button, position, hit_test)
                case Drag():
                    self._handle_drag(gesture)
                case Click(position, is_double) if not self._is_on_overlay:
                    self._handle_click(position, is_double)
                case Scroll(scroll_steps) if camera := self._get_movable_camera():
                    camera_motion.zoom_camera(camera, scroll_steps)
        self._continuous_keys &= self._gestures.held_keys - pressed_keys
        self._apply_held_keys(self._continuous_keys, min(elapsed_seconds, _MAX_MOVE_SECONDS))
        self._continuous_keys |= pressed_keys & self._gestures.held_keys

    def handle_key_press(self, key: str, is_shift_held: bool = False) -> bool:
        """Run the action bound to `key`. Returns False if it has none or it repeats while held."""
        state, step = self._state, -1 if is_shift_held else 1
        if binding := (is_shift_held and state.keys.get(f"shift+{key}")) or state.keys.get(key):
            binding.action()
            state.request_step()
        elif setting := next(
            (candidate for candidate in self.settings.items if candidate.key == key), None
        ):
            setting.step(step)
            state.notify(f"{setting.name}: {setting.value_text}")
        elif key in self.commands:
            self.commands[key].action(step)
            return key not in ("j", "k")  # these two repeat while held
        else:
            return False
        return True

    def _apply_held_keys(self, keys: set[str], seconds: float) -> None:
        state, is_shift_held = self._state, "shift" in self._gestures.held_keys
        for key in keys & {"j", "k"}:
            self._scrub_time(seconds / 2 * (1 if key == "k" else -1))
        keys = keys & {*_FLY_DIRECTIONS, *_ARROW_DIRECTIONS, *_ZOOM_DIRECTIONS}
        if not keys or not (camera := self._get_movable_camera()):
            return
        for key in keys:
            if key in _ARROW_DIRECTIONS:
                drag = np.array(_ARROW_DIRECTIONS[key]) * _ARROW_DRAG_SPEED * seconds
                self._move_camera(camera, "lmb", drag)
            elif key in _ZOOM_DIRECTIONS:
                camera_motion.zoom_camera(
                    camera, _ZOOM_DIRECTIONS[key] * _ZOOM_STEPS_PER_SECOND * seconds
                )
            else:
                speed = math.dist(camera.eye, camera.target) * _FLY_SPEED
                speed_factor = _SHIFT_SPEED_FACTOR if is_shift_held else 1
                camera_motion.fly_camera(
                    camera, np.array(_FLY_DIRECTIONS[key]) * speed * speed_factor * seconds
                )
        state.shows_help = False

    def _handle_button_press(self, button: str, position: Point, hit_test: HitTest) -> None:
        self._is_on_overlay, region = hit_test(position)
        self._dragged_region = None
        if region is not None and button == "lmb":
            region.handle_pointer(position)
            self._dragged_region = region if region.value is None else None
        elif self._state.shows_help:
            self._state.shows_help, self._is_on_overlay = False, True

    def _handle_drag(self, drag: Drag) -> None:
        if self._dragged_region is not None:
            self._dragged_region.handle_pointer(drag.end)
        elif not self._is_on_overlay and (camera := self._get_movable_camera()):
            drag_in_heights = np.subtract(drag.end, drag.start) * (1, -1) / self._state.size[1]
            self._move_camera(camera, drag.button, drag_in_heights)

    def _move_camera(self, camera: LookAtCamera, button: str, drag: Array) -> None:
        held_keys = self._gestures.held_keys
        if button == "mmb":
            camera_motion.zoom_camera(camera, drag[1] * _ZOOM_STEPS_PER_HEIGHT)
        elif button == "rmb" or "shift" in held_keys:
            camera_motion.pan_camera(camera, drag)
        elif "control" in held_keys or self._continuous_keys & _FLY_DIRECTIONS.keys():
            camera_motion.look_camera(camera, drag)
        else:
            camera_motion.orbit_camera(camera, drag)

    def _get_movable_camera(self) -> LookAtCamera | None:
        if isinstance(self._state.camera, LookAtCamera):
            return self._state.camera
        self._state.notify("This camera is calibrated. Press F for one that moves")
        return None

    def _handle_click(self, position: Point, is_double: bool) -> None:
        if not is_double:
            self._state.pick(position)
            self._gestures.restart_double_click_timer()
        elif self._state.picked is not None:
            self._center_on_pick()

    def _center_on_pick(self) -> None:
        if self._state.picked is None:
            self._state.notify("Click on the model first")
        elif camera := self._get_movable_camera():
            camera_motion.center_camera_on(camera, self._state.picked.point)

    def _toggle(self, name: str) -> None:
        state = self._state
        is_hidden = not state.shows_overlay and name.startswith("shows_")
        setattr(state, name, is_hidden or not getattr(state, name))
        state.shows_overlay |= is_hidden

    def _toggle_timings(self) -> None:
        self._toggle("shows_timings")
        if self._state.shows_timings and not self._state.image.samples:
            self._state.image.invalidate()  # render one frame, to measure its stages

    def _step_time(self, direction: int) -> None:
        self._state.is_paused = True
        self._scrub_time(direction * _STEP_SECONDS)

    def _scrub_time(self, seconds: float) -> None:
        self._state.playback.advance(seconds)
        if seconds > 0:  # the user's loop cannot step backwards
            self._state.pending_step_seconds = seconds

    def _cycle_clip(self, step: int) -> None:
        playback = self._state.playback
        playback.cycle_clip(step)
        self._state.notify(playback.name or "This scene has no animation clips")

    def _reset_settings(self) -> None:
        self.settings.reset()
        self._state.picked = None
        self._state.notify("Settings reset")

    def _save_screenshot(self) -> None:
        try:
            self._state.notify(f"Saved {self._state.screenshot()}")
        except Error as error:
            self._state.notify(str(error), is_error=True)

    def _handle_escape(self) -> None:
        state = self._state
        state.is_closing |= not (state.shows_help and state.shows_overlay)
        state.shows_help = False
