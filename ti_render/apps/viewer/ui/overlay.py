"""Lays out the UI panels drawn over the image, and hit-tests the cursor against them."""

import time
from collections.abc import Sequence

from ti_render.apps.viewer.controls import Controls
from ti_render.apps.viewer.frame_stats import FrameStats
from ti_render.apps.viewer.hooks import Slider
from ti_render.apps.viewer.settings import METHOD_NAMES, format_option
from ti_render.apps.viewer.state import ViewerState
from ti_render.apps.viewer.ui import paint, widgets
from ti_render.apps.viewer.ui.help import build_help_columns, format_key_label
from ti_render.apps.viewer.ui.widgets import (
    PADDING,
    HitRegion,
    Label,
    Panel,
    Row,
    Shortcut,
    SliderRow,
    Timeline,
)
from ti_render.apps.viewer.windows.compositor import Sprite
from ti_render.apps.viewer.windows.interface import Point
from ti_render.trace.method import LightTrace

_MARGIN, _TOP_BAR_HEIGHT = 12, 44
_SIDE_WIDTH, _SETTINGS_WIDTH, _TIMELINE_WIDTH = 220, 290, 520
_MIN_FULL_LAYOUT_WIDTH = 480  # a narrower window omits the top bar, pick panel and timeline
_MAX_STAGE_ROWS = 8


class Overlay:
    def __init__(
        self, state: ViewerState, controls: Controls, stats: FrameStats, has_wheel: bool
    ) -> None:
        self._state, self._controls, self._stats = state, controls, stats
        self._has_wheel = has_wheel
        self._panel_cache: dict[str, tuple[object, Panel]] = {}
        self._placed_panels: list[tuple[Sprite, list[HitRegion]]] = []

    def layout(self, priority_text: str | None = None) -> list[Sprite]:
        """Return the sprites to draw.

        `priority_text` replaces any notification, and is shown even if the overlay is hidden.
        """
        state, self._placed_panels = self._state, []
        if state.shows_overlay:
            is_wide = state.size[0] >= _MIN_FULL_LAYOUT_WIDTH
            if is_wide:
                self._layout_top_bar()
            if not state.shows_help:
                self._layout_side_panels(is_wide)
            if is_wide:
                self._layout_timeline()
            if state.shows_help:
                columns = build_help_columns(state, self._controls, self._has_wheel)
                self._add_panel("help", self._reflow_columns(columns), (0.5, 0.5))
        notification = state.notification
        if notification is not None and time.perf_counter() >= notification.expiry_time:
            notification = None
        if priority_text is not None:
            self._layout_notification(priority_text, paint.TEXT_COLOR)
        elif notification is not None and (state.shows_overlay or notification.is_error):
            self._layout_notification(
                notification.text, paint.ERROR_COLOR if notification.is_error else paint.TEXT_COLOR
            )
        return [sprite for sprite, _ in self._placed_panels]

    def hit_test(self, position: Point) -> tuple[bool, HitRegion | None]:
        for (pixels, left, top), hit_regions in reversed(self._placed_panels):
            if widgets.contains_point((left, top, pixels.shape[1], pixels.shape[0]), position):
                for region in hit_regions:
                    window_region = region.translate(left, top)
                    if widgets.contains_point(window_region.box, position):
                        return True, window_region
                return True, None
        return False, None

    def _layout_top_bar(self) -> None:
        self._add_panel("status", [[self._make_status_row()]], (0, 0))
        self._add_panel("buttons", [[self._make_button(key)] for key in ("tab", "h")], (1, 0))

    def _layout_side_panels(self, is_wide: bool) -> None:
        state, y_offset = self._state, _TOP_BAR_HEIGHT * is_wide
        if state.shows_settings:
            rows = [setting.make_row() for setting in self._controls.settings.items]
            columns = self._wrap_rows([*rows, self._make_button("backspace")], y_offset)
            self._add_panel("settings", columns, (1, 0), _SETTINGS_WIDTH, y_offset)
        stack = {
            "user": self._make_user_rows(),
            "picked": self._make_pick_rows() if is_wide else [],
            "timings": self._make_timing_rows() if state.shows_timings else [],
        }
        for name, rows in stack.items():
            if rows:
                columns = self._wrap_rows(rows, y_offset)
                panel = self._add_panel(name, columns, (0, 0), _SIDE_WIDTH, y_offset)
                y_offset += len(panel.pixels) + 8

    def _layout_timeline(self) -> None:
        state, commands = self._state, self._controls.commands
        playback = state.playback
        if (clip := playback.clip) is None:
            return

        def seek(fraction: float) -> None:
            state.is_paused = True
            if state.playback.clip is not None:
                state.playback.seek(fraction * state.playback.clip.duration)

        row = Timeline(
            playback.name,
            f"{playback.time:.1f} / {clip.duration:.1f} s",
            playback.time / (clip.duration or 1),
            not state.is_paused,
            lambda _: commands["space"].action(1),
            lambda _: commands["n"].action(1),
            seek,
        )
        width = min(_TIMELINE_WIDTH, state.size[0] - 2 * (_MARGIN + PADDING))
        self._add_panel("timeline", [[row]], (0.5, 1), width)

    def _layout_notification(self, text: str, color: paint.RGBA) -> None:
        text = paint.truncate_text(text, self._state.size[0] - 2 * (_MARGIN + PADDING))
        self._add_panel("notification", [[Label(text, color=color)]], (0.5, 1), y_offset=-48)

    def _make_status_row(self) -> Row:
        state, image, rate = self._state, self._state.image, self._stats.frame_rate
        method = state.renderer.method
        name = next(name for kind, name in METHOD_NAMES.items() if isinstance(method, kind))
        if isinstance(method, LightTrace):  # it replaces the path tracer in the method cycle
            name = "Light tracing"
        if state.view != "color":
            name = format_option(state.view)
        if image.samples:
            details = [f"{image.samples} of {image.max_samples} samples"]
        elif rate is not None:
            details = [f"{rate:.0f} fps" if rate >= 10 else f"{rate:.1f} fps"]
        else:
            details = [f"{state.size[0]} x {state.size[1]}"] if image.is_full_resolution else []
        if image.size is not None and not image.is_full_resolution:
            details.append(f"{image.size[0] / state.size[0]:.0%} size")
        return Label(name, "  ·  ".join(details + ["paused"] * state.is_paused))

    def _make_user_rows(self) -> list[Row]:
        state = self._state

        def make_slider_row(slider: Slider) -> Row:
            def on_drag(fraction: float) -> None:
                state.sliders[slider.name].set_from_mouse(fraction)
                state.request_step()

            return SliderRow(slider.name, "", slider.value_text, slider.fraction, on_drag)

        def make_key_row(key: str) -> Row:
            name, is_shift_held = key.removeprefix("shift+"), key.startswith("shift+")
            return Shortcut(
                format_key_label(key),
                state.keys[key].help,
                lambda _: self._controls.handle_key_press(name, is_shift_held),
            )

        return [*map(make_slider_row, state.sliders.values()), *map(make_key_row, state.keys)]

    def _make_pick_rows(self) -> list[Row]:
        if self._state.picked is None:
            return []
        node, point, triangle = self._state.picked
        return [
            Label(node.name or type(node.thing or self._state.scene).__name__, f"id {node.id}"),
            Label("Label", str(node.effective_label), paint.SECONDARY_TEXT_COLOR),
            Label("Triangle", str(triangle), paint.SECONDARY_TEXT_COLOR),
            Label("At", ", ".join(f"{value:.3g}" for value in point), paint.SECONDARY_TEXT_COLOR),
        ]

    def _make_timing_rows(self) -> list[Row]:
        state, stages = self._state, self._stats.stages
        slowest = sorted(stages, key=stages.__getitem__, reverse=True)[:_MAX_STAGE_ROWS]
        size = state.image.size or state.size
        return [
            Label(f"{size[0]} x {size[1]}", f"{sum(stages.values()) * 1e3:.1f} ms"),
            *(
                Label(
                    name.replace("_", " "),
                    f"{stages[name] * 1e3:.1f} ms",
                    paint.SECONDARY_TEXT_COLOR,
                )
                for name in slowest
            ),
        ]

    def _make_button(self, key: str) -> Row:
        command = self._controls.commands[key]
        key_label = "" if key in self._state.keys else format_key_label(key)
        return Shortcut(key_label, command.description, lambda _: command.action(1))

    def _wrap_rows(self, rows: Sequence[Row], y_offset: int) -> list[list[Row]]:
        """Split `rows` into as many columns as the window's height requires."""
        available_height = self._state.size[1] - y_offset - 2 * (_MARGIN + 10)
        columns: list[list[Row]] = [[]]
        for row in rows:
            if (
                columns[-1]
                and sum(previous.height for previous in columns[-1]) + row.height > available_height
            ):
                columns.append([])
            columns[-1].append(row)
        return columns

    def _reflow_columns(self, columns: list[list[Row]]) -> list[list[Row]]:
        """Return `columns`, or concatenate and rewrap them if they exceed the window's width."""
        width = sum(max(row.get_min_width() for row in rows) + 2 * PADDING for rows in columns)
        if width <= self._state.size[0]:
            return columns
        return self._wrap_rows([row for column in columns for row in column], 0)

    def _add_panel(
        self,
        name: str,
        columns: list[list[Row]],
        anchor: tuple[float, float],
        width: int | None = None,
        y_offset: int = 0,
    ) -> Panel:
        """Add a panel to the layout, redrawing it only if `columns` or `width` changed.

        `anchor` is (0, 0) for the window's top-left corner and (1, 1) for its bottom-right.
        """
        if name not in self._panel_cache or self._panel_cache[name][0] != (columns, width):
            self._panel_cache[name] = (columns, width), widgets.draw_panel(columns, width)
        panel = self._panel_cache[name][1]
        window_width, window_height = self._state.size
        panel_height, panel_width, _ = panel.pixels.shape
        left = _MARGIN + round((window_width - 2 * _MARGIN - panel_width) * anchor[0])
        top = _MARGIN + round((window_height - 2 * _MARGIN - panel_height) * anchor[1]) + y_offset
        sprite = Sprite(panel.pixels, max(left, 0), max(top, 0))
        self._placed_panels.append((sprite, panel.hit_regions))
        return panel
