"""Selects a window backend and opens the window."""

import contextlib
import ctypes
import os
import sys

from ti_render.apps.viewer.windows.ggui_window import GguiWindow
from ti_render.apps.viewer.windows.gui_window import GuiWindow
from ti_render.apps.viewer.windows.interface import Window
from ti_render.backend import runtime
from ti_render.backend.platform import vulkan
from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.validation import Size

WINDOW_KINDS = ("auto", "gui", "ggui")
_HEADLESS_HINT = "write an image with `ti-render render`, `ti-render demo -o FILE` or `tr.render`"


def open_window(title: str, size: Size, kind: str | None) -> Window:
    """Open a window of `kind`, one of `WINDOW_KINDS`; `None` reads `TI_RENDER_WINDOW`."""
    option_name = "window" if kind is not None else "TI_RENDER_WINDOW"
    kind = validation.make_choice_validator(*WINDOW_KINDS)(
        kind if kind is not None else (os.environ.get(option_name) or "auto").lower(), option_name
    )
    _require_display()
    with runtime.acquire_device() as device:
        if kind == "auto" and should_use_ggui(device.backend):
            with contextlib.suppress(RuntimeError):
                return GguiWindow(title, size)
        if kind == "ggui" and not vulkan.has_driver():
            raise Error(f"{option_name}=ggui needs a Vulkan driver, and none was found: use gui")
        try:
            return (GguiWindow if kind == "ggui" else GuiWindow)(title, size)
        except RuntimeError as cause:
            raise Error(f"cannot open a window ({cause}): {_HEADLESS_HINT}") from cause


def should_use_ggui(backend: str) -> bool:
    """Return whether a hardware GPU would present. On software Vulkan, GGUI is much slower."""
    return backend != "cpu" and not vulkan.is_software_driver()


def _require_display() -> None:
    """Raise `Error` if no X display is reachable. GGUI would abort the process instead."""
    if sys.platform != "linux":
        return
    if not (name := os.environ.get("DISPLAY")):
        raise Error(f"there is no display (DISPLAY is not set): {_HEADLESS_HINT}")
    x11 = ctypes.CDLL("libX11.so.6")  # Taichi links it
    x11.XOpenDisplay.restype = ctypes.c_void_p
    if not (connection := x11.XOpenDisplay(None)):
        raise Error(f"there is no display at {name}: {_HEADLESS_HINT}")
    x11.XCloseDisplay(ctypes.c_void_p(connection))
