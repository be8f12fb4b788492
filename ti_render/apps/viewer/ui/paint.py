"""Draws anti-aliased text and rounded rectangles for the overlay, from cached masks."""

import functools
from typing import Literal

from PIL import Image, ImageDraw, ImageFont

RGBA = tuple[int, int, int, int]
Box = tuple[int, int, int, int]
"""(left, top, width, height) in pixels."""

PANEL_COLOR: RGBA = (20, 22, 27, 240)
CONTROL_COLOR: RGBA = (46, 50, 59, 255)
TEXT_COLOR: RGBA = (236, 238, 242, 255)
SECONDARY_TEXT_COLOR: RGBA = (152, 159, 172, 255)
ACCENT_COLOR: RGBA = (58, 122, 240, 255)
ERROR_COLOR: RGBA = (255, 150, 135, 255)

_TEXT_SIZE = 14
_SUPERSAMPLING = 4  # Pillow's hinting spaces small glyphs unevenly
_LINE_HEIGHT = 20


def create_panel_image(width: int, height: int, radius: int) -> Image.Image:
    image = Image.new("RGBA", (width, height), (*PANEL_COLOR[:3], 0))
    draw_rounded_rect(image, (0, 0, width, height), radius, PANEL_COLOR)
    return image


def draw_rounded_rect(image: Image.Image, box: Box, radius: int, color: RGBA) -> None:
    left, top, width, height = box
    if width > 0:
        image.paste(
            color,
            (left, top),
            _make_rounded_rect_mask(width, height, min(radius, width // 2, height // 2)),
        )


def draw_text(
    image: Image.Image,
    text: str,
    x: int,
    center_y: int,
    color: RGBA = TEXT_COLOR,
    align: Literal["left", "center", "right"] = "left",
) -> None:
    mask = _make_text_mask(text)
    left = x - {"left": 0, "center": mask.width // 2, "right": mask.width}[align]
    image.paste(color, (left, center_y - _LINE_HEIGHT // 2), mask)


def draw_play_pause_icon(image: Image.Image, left: int, center_y: int, is_playing: bool) -> None:
    """Draw a 12-pixel-wide pause icon if `is_playing`, otherwise a play icon."""
    if is_playing:
        for bar in (left, left + 8):
            draw_rounded_rect(image, (bar, center_y - 7, 4, 14), 1, TEXT_COLOR)
    else:
        image.paste(TEXT_COLOR, (left, center_y - 7), _make_triangle_mask(12, 14))


@functools.lru_cache(1024)
def measure_text(text: str) -> int:
    return int(_load_font().getlength(text) / _SUPERSAMPLING) + 1


def truncate_text(text: str, max_width: int) -> str:
    """Return `text` on one line, with an ellipsis if it is wider than `max_width` pixels."""
    text = " ".join(text[:400].split())
    if measure_text(text) <= max_width:
        return text
    text = text[: len(text) * max_width // measure_text(text) + 1]
    while text and measure_text(text + "…") > max_width:
        text = text[:-1]
    return text + "…"


@functools.cache
def _load_font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(_TEXT_SIZE * _SUPERSAMPLING)


@functools.lru_cache(1024)
def _make_text_mask(text: str) -> Image.Image:
    mask = Image.new("L", (measure_text(text) * _SUPERSAMPLING, _LINE_HEIGHT * _SUPERSAMPLING))
    baseline = (_LINE_HEIGHT // 2 + 5) * _SUPERSAMPLING
    ImageDraw.Draw(mask).text((0, baseline), text, 255, _load_font(), anchor="ls")
    return mask.reduce(_SUPERSAMPLING)


@functools.lru_cache(128)
def _make_rounded_rect_mask(width: int, height: int, radius: int) -> Image.Image:
    mask, disc = Image.new("L", (width, height), 255), _make_disc_mask(max(radius, 1))
    for x, left in ((0, 0), (radius, width - radius)):
        for y, top in ((0, 0), (radius, height - radius)):
            mask.paste(disc.crop((x, y, x + radius, y + radius)), (left, top))
    return mask


@functools.cache
def _make_disc_mask(radius: int) -> Image.Image:
    diameter = 2 * radius * _SUPERSAMPLING
    mask = Image.new("L", (diameter, diameter))
    ImageDraw.Draw(mask).ellipse((0, 0, diameter - 1, diameter - 1), 255)
    return mask.reduce(_SUPERSAMPLING)


@functools.cache
def _make_triangle_mask(width: int, height: int) -> Image.Image:
    mask = Image.new("L", (width * _SUPERSAMPLING, height * _SUPERSAMPLING))
    ImageDraw.Draw(mask).polygon([(0, 0), (mask.width, mask.height / 2), (0, mask.height)], 255)
    return mask.reduce(_SUPERSAMPLING)
