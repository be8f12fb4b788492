"""A window backed by Taichi's GGUI, which presents through Vulkan and is resizable."""

import numpy as np

from ti_render.apps.viewer.windows.interface import Event, Surface, normalize_key_name
from ti_render.backend import runtime
from ti_render.backend.taichi_internal.ggui import set_canvas_image
from ti_render.backend.taichi_internal.program import allocate_ndarray
from ti_render.backend.types import ti
from ti_render.core.validation import Size


class GguiWindow:
    has_wheel = False

    def __init__(self, title: str, size: Size) -> None:
        self._window = ti.ui.Window(title, size, vsync=False, fps_limit=65535, pos=(40, 40))
        self._canvas = self._window.get_canvas()
        self._surface = _allocate_surface(size)
        self._cursor = (0.0, 0.0)

    def get_surface(self) -> Surface:
        size = tuple(self._window.get_window_shape())
        if size != self._surface.size and min(size) > 0:  # a minimised window has no area
            self._surface = _allocate_surface(size)
        return self._surface

    def show(self) -> None:
        set_canvas_image(self._canvas, self._surface.words, self._surface.size)
        self._window.show()

    def poll_events(self) -> list[Event]:
        keys = [event.key for event in self._window.get_events()]
        (x, y), (width, height) = self._window.get_cursor_pos(), self._surface.size
        position = round(x * width), round((1 - y) * height)

        # GGUI events do not distinguish press from release. The two alternate, so infer them
        # backwards from each key's current state.
        is_down = {key: self._window.is_pressed(key) for key in keys}
        events = [] if self._window.running else [Event("close")]
        for key in reversed(keys):
            events.append(
                Event("press" if is_down[key] else "release", normalize_key_name(key), position)
            )
            is_down[key] = not is_down[key]
        if position != self._cursor:
            events.append(Event("move", position=position))
        self._cursor = position
        return events[::-1]

    def close(self) -> None:
        self._window.destroy()


def _allocate_surface(size: Size) -> Surface:
    """GGUI shares the Vulkan or Metal device. From CUDA, it can only take host memory."""
    with runtime.acquire_device() as device:
        word_count, is_shared = size[0] * size[1], device.backend in ("vulkan", "metal")
        device.synchronize()  # the previous surface may be in use, and is about to be freed
        words = (
            allocate_ndarray(np.int32, word_count) if is_shared else np.zeros(word_count, np.int32)
        )
    return Surface(words, size, is_column_major=True)
