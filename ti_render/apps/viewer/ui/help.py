"""Builds the help panel, which lists the keyboard and mouse bindings."""

from collections.abc import Iterable

from ti_render.apps.viewer.controls import Controls
from ti_render.apps.viewer.state import ViewerState
from ti_render.apps.viewer.ui.paint import RGBA
from ti_render.apps.viewer.ui.widgets import Label, Row, Shortcut, Spacer

_HEADING_COLOR: RGBA = (124, 172, 255, 255)
_KEY_LABELS = {"escape": "Esc"}


def format_key_label(key: str) -> str:
    return _KEY_LABELS.get(key, key.title())


def build_help_columns(state: ViewerState, controls: Controls, has_wheel: bool) -> list[list[Row]]:
    """Return the panel's columns. A key that the user rebinds is listed only with that action."""

    def make_command_rows(*keys: str) -> list[Row]:
        unbound = [key for key in keys if key not in state.keys]
        return [
            Shortcut(format_key_label(key), controls.commands[key].description) for key in unbound
        ]

    def make_held_key_rows(description: str, keys: str) -> list[Row]:
        unbound = " ".join(key for key in keys.upper() if key.lower() not in state.keys)
        return [Shortcut(unbound, description)] if unbound else []

    camera_rows = [
        Shortcut("Drag or arrows", "Orbit"),
        Shortcut("Right-drag or Shift+drag", "Pan"),
        Shortcut("Scroll or middle-drag" if has_wheel else "Middle-drag", "Zoom"),
        *make_held_key_rows("Zoom in, out", "zx"),
        *make_held_key_rows("Fly; Shift is faster", "wasd"),
        *make_held_key_rows("Fly down, up", "qe"),
        Shortcut("Ctrl+drag", "Look around"),
        *make_command_rows("f"),
        Shortcut("Click", "Pick an object"),
        Shortcut("Double-click", "Orbit a point"),
        *make_command_rows("c"),
    ]
    image_rows: list[Row] = [
        Shortcut(format_key_label(setting.key), setting.name)
        for setting in controls.settings.items
        if setting.key not in state.keys
    ]
    image_rows += [Shortcut("Shift+key", "The other way"), *make_command_rows("backspace")]
    time_rows = _make_section("Time", make_command_rows("space", "j", "k", "n"))
    window_rows = _make_section(
        "Window", make_command_rows("tab", "i", "p", "enter", "h", "escape")
    )
    columns = [
        _make_section("Camera", camera_rows),
        _make_section("Picture", image_rows),
        [*time_rows, Spacer(), *window_rows],
    ]
    user_rows: list[Row] = [
        Shortcut(format_key_label(key), binding.help) for key, binding in state.keys.items()
    ]
    user_rows += [Shortcut("Slider", name) for name in state.sliders]
    return [*columns, _make_section("This program", user_rows)] if user_rows else columns


def _make_section(title: str, rows: Iterable[Row]) -> list[Row]:
    return [Label(title, color=_HEADING_COLOR), *rows]
