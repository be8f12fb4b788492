"""Presents the image and the overlay in a window, and paces the loop."""

import contextlib
import time
from collections.abc import Iterator, Sequence

from ti_render.apps.viewer.progressive_image import ProgressiveImage
from ti_render.apps.viewer.ui.overlay import Overlay
from ti_render.apps.viewer.windows import compositor
from ti_render.apps.viewer.windows.compositor import Sprite
from ti_render.apps.viewer.windows.interface import Event, Window
from ti_render.backend import runtime

_ACTIVE_PERIOD = 1 / 60
# `ti.GUI` polls events only when it presents a full image, so an idle window polls less often.
_IDLE_PERIOD, _IDLE_AFTER_SECONDS = 1 / 10, 1.0
_COMPILING_TEXT = "Compiling kernels…"


class CloseRequested(BaseException):
    """Abandons a frame that is waiting for a kernel. Like `KeyboardInterrupt`, it is no error."""


class Presenter:
    def __init__(self, window: Window, image: ProgressiveImage, overlay: Overlay) -> None:
        self.window, self._image, self._overlay = window, image, overlay
        self._last_composite: tuple[Sequence[object], object] = (), None
        self._iteration_start = self._last_active_time = time.perf_counter()
        self._deferred_events: list[Event] = []
        self.is_open = True
        compositor.compile_kernels(window.get_surface())

    def close(self) -> None:
        self.is_open = False
        self.window.close()

    def show(self, priority_text: str | None = None) -> None:
        """Present the window, compositing first if the image, surface or sprites changed."""
        surface, color = self.window.get_surface(), self._image.color
        sprites: list[Sprite] = self._overlay.layout(priority_text)
        arrays = [surface.words, color, *(sprite.pixels for sprite in sprites)]
        cache_key = list(map(id, arrays)), [sprite[1:] for sprite in sprites]
        if cache_key != self._last_composite[1]:
            # Referencing the arrays prevents reuse of their ids.
            self._last_composite = arrays, cache_key
            compositor.composite_window(surface, color, sprites)
        self.window.show()

    def poll_events(self) -> list[Event]:
        """Return the window's events, starting with any that arrived during a compilation."""
        events, self._deferred_events = self._deferred_events, []
        return events + self.window.poll_events()

    def wait_for_next_iteration(self, is_active: bool) -> None:
        """Sleep for the rest of the current period, which is longer when the viewer is idle."""
        now = time.perf_counter()
        if is_active:
            self._last_active_time = now
        period = (
            _ACTIVE_PERIOD if now - self._last_active_time < _IDLE_AFTER_SECONDS else _IDLE_PERIOD
        )
        time.sleep(max(self._iteration_start + period - now, 0))
        self._iteration_start = max(self._iteration_start + period, now)

    @contextlib.contextmanager
    def notify_on_compile(self) -> Iterator[None]:
        """Show a notification while kernels compile in this block, and keep the window responding.

        Raises:
            CloseRequested: The user closed the window meanwhile.
        """
        start_time: float | None = None

        def show_notification() -> None:
            nonlocal start_time
            device.before_compiling = None  # avoids recursion: drawing the notification may compile
            start_time = time.perf_counter()
            if self.is_open:
                self.show(_COMPILING_TEXT)

        def respond() -> None:
            if not self.is_open or start_time is None:
                return
            self.show(f"{_COMPILING_TEXT} {int(time.perf_counter() - start_time)} s")
            events = self.window.poll_events()
            if any(event.kind == "close" or event[:2] == ("press", "escape") for event in events):
                raise CloseRequested
            self._deferred_events += events  # a handler could change the scene in mid-frame

        with runtime.acquire_device() as device:
            device.before_compiling, device.while_waiting = show_notification, respond
        try:
            yield
        finally:
            device.before_compiling = device.while_waiting = None
