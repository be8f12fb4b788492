"""The interface that every window backend implements: a pixel surface and input events."""

import string
from typing import Any, Literal, NamedTuple, Protocol

from ti_render.core.validation import Size

Point = tuple[float, float]
"""(x, y) in pixels from a window's top-left corner."""

BUTTONS = ("lmb", "mmb", "rmb")
MODIFIERS = ("shift", "control")
NAMED_KEYS = ("space", "tab", "enter", "backspace", "up", "down", "left", "right")
PORTABLE_KEYS = (*string.ascii_lowercase, *NAMED_KEYS)  # GGUI reports only these and Escape

_KEY_ALIASES = {" ": "space", "return": "enter"}


class Event(NamedTuple):
    kind: Literal["press", "release", "move", "wheel", "close"]
    key: str = ""  # a key or mouse button name
    position: Point = (0.0, 0.0)
    scroll_steps: float = 0.0  # positive when the wheel turns away from the user


class Surface(NamedTuple):
    """A window's pixel buffer, with one packed 32-bit word per pixel."""

    words: Any  # a NumPy array, or a `ti.ndarray` if the window shares the device
    size: Size
    is_bgr: bool = False
    is_column_major: bool = False  # columns run bottom to top; otherwise rows, top to bottom


class Window(Protocol):
    has_wheel: bool

    def get_surface(self) -> Surface:
        """Return the buffer that `show` presents. A resize replaces it."""

    def show(self) -> None:
        """Present the surface, without waiting for vsync."""

    def poll_events(self) -> list[Event]:
        """Return the events since the last call. New ones may arrive only during `show`."""

    def close(self) -> None: ...


def normalize_key_name(taichi_name: str) -> str:
    name = taichi_name.lower().removesuffix("_l").removesuffix("_r")
    return _KEY_ALIASES.get(name, name)
