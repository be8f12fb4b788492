"""Recognises key presses, clicks and drags in a window's raw events."""

import math
import time
from collections.abc import Iterator
from typing import NamedTuple

from ti_render.apps.viewer.windows.interface import BUTTONS, MODIFIERS, Event, Point

_CLICK_TOLERANCE_PIXELS = 4
_DOUBLE_CLICK_SECONDS = 0.4


class KeyPress(NamedTuple):
    key: str
    is_shift_held: bool


class ButtonPress(NamedTuple):
    """A mouse button was pressed."""

    button: str
    position: Point


class Drag(NamedTuple):
    button: str
    start: Point
    end: Point


class Click(NamedTuple):
    position: Point
    is_double: bool


class Scroll(NamedTuple):
    scroll_steps: float


class Close(NamedTuple):
    pass


Gesture = KeyPress | ButtonPress | Drag | Click | Scroll | Close


class GestureRecognizer:
    """`held_keys` contains the keys that are down as of the most recently yielded gesture."""

    def __init__(self) -> None:
        self.held_keys: set[str] = set()
        self._button: str | None = None
        self._anchor: Point = (0, 0)
        self._is_dragging = False
        self._last_click: tuple[float, Point] | None = None

    def recognize(self, events: list[Event]) -> Iterator[Gesture]:
        # X11 reports auto-repeat as a release followed by a press.
        is_down_at_end = {event.key: event.kind == "press" for event in events}
        repeating = {key for key in self.held_keys if is_down_at_end.get(key)}
        for event in events:
            if event.kind == "close":
                yield Close()
            elif event.kind == "wheel":
                yield Scroll(event.scroll_steps)
            elif event.kind == "move" or event.key in BUTTONS:
                yield from self._recognize_mouse(event)
            elif event.key in repeating and event.key not in MODIFIERS:
                continue
            elif event.kind == "release":
                self.held_keys.discard(event.key)
            else:
                self.held_keys.add(event.key)
                if event.key not in MODIFIERS:
                    yield KeyPress(event.key, "shift" in self.held_keys)

    def restart_double_click_timer(self) -> None:
        """Call after slow handling of a first click, during which no events were polled."""
        if self._last_click is not None:
            self._last_click = time.perf_counter(), self._last_click[1]

    def _recognize_mouse(self, event: Event) -> Iterator[Gesture]:
        if self._button is not None and event.position != self._anchor:
            self._is_dragging |= math.dist(event.position, self._anchor) > _CLICK_TOLERANCE_PIXELS
            if self._is_dragging:
                yield Drag(self._button, self._anchor, event.position)
                self._anchor = event.position
        if event.kind == "press":
            self._button, self._anchor, self._is_dragging = event.key, event.position, False
            yield ButtonPress(event.key, event.position)
        elif event.kind == "release" and event.key == self._button:
            self._button = None
            if event.key == "lmb" and not self._is_dragging:
                now, previous_click = time.perf_counter(), self._last_click
                is_double = previous_click is not None and (
                    now - previous_click[0] < _DOUBLE_CLICK_SECONDS
                    and math.dist(previous_click[1], event.position) <= _CLICK_TOLERANCE_PIXELS
                )
                self._last_click = None if is_double else (now, event.position)
                yield Click(event.position, is_double)
