"""A window backed by Taichi's `ti.GUI`, which needs no graphics driver."""

import sys
from typing import Any

from ti_render.apps.viewer.windows.interface import Event, Surface, normalize_key_name
from ti_render.backend.taichi_internal.records import as_words
from ti_render.backend.types import ti
from ti_render.core.validation import Size

_WHEEL_DELTA_PER_STEP = 120


class GuiWindow:
    has_wheel = True

    def __init__(self, title: str, size: Size) -> None:
        self._gui = ti.GUI(title, size, fast_gui=True)
        self._gui.fps_limit = None  # Taichi's limiter busy-waits instead of sleeping
        self._surface = Surface(as_words(self._gui.img), size, is_bgr=sys.platform != "darwin")

    def get_surface(self) -> Surface:
        return self._surface

    def show(self) -> None:
        self._gui.core.update()
        self._gui.core.should_close = 0  # otherwise Taichi throws five frames after a close request

    def poll_events(self) -> list[Event]:
        return [self._convert_event(event) for event in self._gui.get_events()]

    def close(self) -> None:
        self._gui.close()

    def _convert_event(self, event: Any) -> Event:
        gui, (width, height) = self._gui, self._surface.size
        position = round(event.pos[0] * width), round((1 - event.pos[1]) * height) - 1
        if event.key == gui.EXIT:
            return Event("close")
        if event.key == gui.MOVE:
            return Event("move", position=position)
        if event.key == gui.WHEEL:
            return Event(
                "wheel", position=position, scroll_steps=event.delta[1] / _WHEEL_DELTA_PER_STEP
            )
        return Event(
            "press" if event.type == gui.PRESS else "release",
            normalize_key_name(event.key),
            position,
        )
