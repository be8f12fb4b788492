"""The row widgets of a panel. They compare by value, so a panel is redrawn only on a change."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np
from PIL import Image

from ti_render.apps.viewer.ui import paint
from ti_render.apps.viewer.ui.paint import (
    ACCENT_COLOR,
    CONTROL_COLOR,
    RGBA,
    SECONDARY_TEXT_COLOR,
    TEXT_COLOR,
    Box,
)
from ti_render.apps.viewer.windows.interface import Point
from ti_render.core.validation import Array

PADDING = 14
_GAP = 12
_KNOB_SIZE = 14
_SINGLE_ROW_PANEL_HEIGHT = 36

Callback = Callable[[float], object]


class HitRegion(NamedTuple):
    """A clickable area of a panel.

    A click calls `callback(value)`. If `value` is `None`, the area is a slider: while the button is
    held, `callback` receives the cursor's horizontal position from 0 to 1.
    """

    box: Box
    callback: Callback
    value: int | None = None

    def translate(self, dx: int, dy: int) -> "HitRegion":
        left, top, width, height = self.box
        return self._replace(box=(left + dx, top + dy, width, height))

    def handle_pointer(self, position: Point) -> None:
        fraction = (position[0] - self.box[0] - _KNOB_SIZE / 2) / max(self.box[2] - _KNOB_SIZE, 1)
        self.callback(min(max(fraction, 0.0), 1.0) if self.value is None else self.value)


def contains_point(box: Box, position: Point) -> bool:
    return 0 <= position[0] - box[0] < box[2] and 0 <= position[1] - box[1] < box[3]


class Row:
    height: ClassVar[int] = 22

    def get_min_width(self) -> int:
        return 0

    def draw(self, image: Image.Image, left: int, top: int, width: int) -> list[HitRegion]:
        return []


@dataclass
class Label(Row):
    """Left-aligned `text`, and right-aligned `secondary_text` in a dimmer colour."""

    text: str
    secondary_text: str = ""
    color: RGBA = TEXT_COLOR

    def get_min_width(self) -> int:
        return paint.measure_text(self.text) + (
            paint.measure_text(self.secondary_text) + _GAP
        ) * bool(self.secondary_text)

    def draw(self, image: Image.Image, left: int, top: int, width: int) -> list[HitRegion]:
        available_width = width - (paint.measure_text(self.secondary_text) + _GAP) * bool(
            self.secondary_text
        )
        paint.draw_text(
            image, paint.truncate_text(self.text, available_width), left, top + 11, self.color
        )
        paint.draw_text(
            image, self.secondary_text, left + width, top + 11, SECONDARY_TEXT_COLOR, "right"
        )
        return []


@dataclass
class Spacer(Row):
    height = 10


@dataclass
class Shortcut(Row):
    """A key binding and its description. With a `callback`, the row is also a button."""

    keys: str
    description: str
    callback: Callback | None = field(default=None, compare=False)
    height = 25

    def get_min_width(self) -> int:
        return paint.measure_text(self.description) + paint.measure_text(self.keys) + 2 * _GAP

    def draw(self, image: Image.Image, left: int, top: int, width: int) -> list[HitRegion]:
        label_width = _draw_key_label(image, self.keys, left + width, top + 12)
        paint.draw_text(
            image, paint.truncate_text(self.description, width - label_width - 4), left, top + 12
        )
        return (
            [HitRegion((left, top, width, self.height), self.callback, 0)] if self.callback else []
        )


@dataclass
class SegmentedControl(Row):
    """A row of mutually exclusive options."""

    name: str
    keys: str
    options: Sequence[str]
    selected_index: int
    callback: Callback = field(compare=False)
    height = 57

    def draw(self, image: Image.Image, left: int, top: int, width: int) -> list[HitRegion]:
        paint.draw_text(image, self.name, left, top + 11, SECONDARY_TEXT_COLOR)
        _draw_key_label(image, self.keys, left + width, top + 11)
        paint.draw_rounded_rect(image, (left, top + 24, width, 26), 7, CONTROL_COLOR)
        widths = np.array([paint.measure_text(option) for option in self.options])
        edges = left + np.cumsum([0, *widths + (width - widths.sum()) / len(widths)]).round()
        hit_regions = []
        for index, option in enumerate(self.options):
            box = int(edges[index]), top + 24, int(edges[index + 1] - edges[index]), 26
            if index == self.selected_index:
                paint.draw_rounded_rect(image, box, 7, ACCENT_COLOR)
            paint.draw_text(image, option, box[0] + box[2] // 2, top + 37, TEXT_COLOR, "center")
            hit_regions.append(HitRegion(box, self.callback, index))
        return hit_regions


@dataclass
class Switch(Row):
    name: str
    keys: str
    is_on: bool
    callback: Callback = field(compare=False)
    height = 29

    def draw(self, image: Image.Image, left: int, top: int, width: int) -> list[HitRegion]:
        paint.draw_text(image, self.name, left, top + 12, SECONDARY_TEXT_COLOR)
        start = left + width - _draw_key_label(image, self.keys, left + width, top + 12) - 42
        paint.draw_rounded_rect(
            image, (start, top + 3, 34, 18), 9, ACCENT_COLOR if self.is_on else CONTROL_COLOR
        )
        paint.draw_rounded_rect(
            image, (start + 2 + 16 * self.is_on, top + 5, _KNOB_SIZE, _KNOB_SIZE), 7, TEXT_COLOR
        )
        return [HitRegion((left, top, width, self.height), self.callback, int(not self.is_on))]


@dataclass
class SliderRow(Row):
    """A labelled slider."""

    name: str
    keys: str
    value_text: str
    fraction: float
    callback: Callback = field(compare=False)
    height = 45

    def draw(self, image: Image.Image, left: int, top: int, width: int) -> list[HitRegion]:
        end = left + width
        if self.keys:
            end -= _draw_key_label(image, self.keys, end, top + 11) + 8
        available_width = end - left - paint.measure_text(self.value_text) - _GAP
        paint.draw_text(
            image,
            paint.truncate_text(self.name, available_width),
            left,
            top + 11,
            SECONDARY_TEXT_COLOR,
        )
        paint.draw_text(image, self.value_text, end, top + 11, TEXT_COLOR, "right")
        return [_draw_slider_track(image, left, top + 32, width, self.fraction, self.callback)]


@dataclass
class Timeline(Row):
    clip: str
    value_text: str
    fraction: float
    is_playing: bool
    on_toggle: Callback = field(compare=False)
    on_next_clip: Callback = field(compare=False)
    on_seek: Callback = field(compare=False)
    height = 26

    def draw(self, image: Image.Image, left: int, top: int, width: int) -> list[HitRegion]:
        paint.draw_play_pause_icon(image, left + 2, top + 13, self.is_playing)
        clip_box = left + 28, top + 1, 112, 24
        paint.draw_rounded_rect(image, clip_box, 7, CONTROL_COLOR)
        paint.draw_text(
            image, paint.truncate_text(self.clip, 100), left + 84, top + 13, TEXT_COLOR, "center"
        )
        paint.draw_text(
            image, self.value_text, left + width, top + 13, SECONDARY_TEXT_COLOR, "right"
        )
        return [
            HitRegion((left - 8, top, 32, self.height), self.on_toggle, 0),
            HitRegion(clip_box, self.on_next_clip, 0),
            _draw_slider_track(
                image, left + 152, top + 13, width - 240, self.fraction, self.on_seek
            ),
        ]


class Panel(NamedTuple):
    pixels: Array
    hit_regions: list[HitRegion]


def draw_panel(columns: Sequence[Sequence[Row]], width: int | None) -> Panel:
    """Draw `columns` side by side, each `width` pixels wide, or its minimum width if `None`."""
    widths = [width or max(row.get_min_width() for row in column) for column in columns]
    content_height = max(sum(row.height for row in column) for column in columns)
    height = (
        _SINGLE_ROW_PANEL_HEIGHT
        if content_height < _SINGLE_ROW_PANEL_HEIGHT
        else content_height + 20
    )
    margin = (height - content_height) // 2
    image = paint.create_panel_image(sum(widths) + 2 * PADDING * len(columns), height, 10)
    left, hit_regions = PADDING, []
    for column, column_width in zip(columns, widths, strict=True):
        top = margin
        for row in column:
            hit_regions += row.draw(image, left, top, column_width)
            top += row.height
        left += column_width + 2 * PADDING
    return Panel(np.asarray(image), hit_regions)


def _draw_key_label(image: Image.Image, keys: str, right: int, center_y: int) -> int:
    """Draw `keys` in a key-shaped box that ends at `right`. Returns the box's width."""
    if not keys:
        return 0
    width = max(paint.measure_text(keys) + _GAP, 22)
    paint.draw_rounded_rect(image, (right - width, center_y - 10, width, 20), 5, CONTROL_COLOR)
    paint.draw_text(image, keys, right - width // 2, center_y, (200, 206, 216, 255), "center")
    return width


def _draw_slider_track(
    image: Image.Image, left: int, center_y: int, width: int, fraction: float, callback: Callback
) -> HitRegion:
    knob_offset = round(min(max(fraction, 0), 1) * (width - _KNOB_SIZE))
    paint.draw_rounded_rect(image, (left, center_y - 2, width, 4), 2, CONTROL_COLOR)
    paint.draw_rounded_rect(
        image, (left, center_y - 2, knob_offset + _KNOB_SIZE // 2, 4), 2, ACCENT_COLOR
    )
    paint.draw_rounded_rect(
        image,
        (left + knob_offset, center_y - _KNOB_SIZE // 2, _KNOB_SIZE, _KNOB_SIZE),
        _KNOB_SIZE // 2,
        TEXT_COLOR,
    )
    return HitRegion((left, center_y - 11, width, 22), callback)
