"""Writes a drawing as SVG: one group per layer, containing one path per node name and pen."""

import itertools
import re
from collections.abc import Iterator
from xml.sax.saxutils import escape

import numpy as np

from ti_render.core.color import encode_srgb8
from ti_render.core.validation import Array
from ti_render.drawing.display_list import AnyFill, DisplayList, Pen, Stroke, TranslucentFill

_SEAM_STROKE_WIDTH = 1  # pixels; stroking a fill in its own colour hides anti-aliasing seams
_INVALID_XML_CHARACTERS = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def format_svg(display_list: DisplayList) -> str:
    width, height = display_list.size
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" stroke-linejoin="round">',
        _format_title(display_list.title),
    ]
    if display_list.background is not None:
        background = _format_color(display_list.background)
        lines.append(f'<rect width="{width}" height="{height}" fill="{background}"/>')
    if display_list.fills:
        lines += [
            f'<g id="faces" stroke-width="{_SEAM_STROKE_WIDTH}">',
            *_format_fills(display_list.fills),
            "</g>",
        ]
    for layer in ("hidden", "visible", "points", "sheet"):
        paths = [
            _format_stroke(stroke, stroke.pen)
            for stroke in display_list.strokes
            if stroke.layer == layer and stroke.pen is not None
        ]
        if paths:
            lines += [f'<g id="{layer}" fill="none">', *paths, "</g>"]
    lines += [
        f'<text x="{position[0]:.2f}" y="{position[1]:.2f}" '
        f'font-family="sans-serif" font-size="{font_size:.1f}" '
        f'text-anchor="{"middle" if is_centered else "start"}" fill="{_format_color(color)}">'
        f"{_escape_text(text)}</text>"
        for text, position, font_size, color, is_centered in display_list.labels
    ]
    return "\n".join([*filter(None, lines), "</svg>\n"])


def _format_fills(fills: list[AnyFill]) -> Iterator[str]:
    """Yield SVG elements. Consecutive fills of one style share a path, so they have no seam."""
    colors = [f"#{row.tobytes().hex()}" for row in encode_srgb8(np.array([f.color for f in fills]))]
    for name, named_fills in itertools.groupby(
        zip(fills, colors, strict=True), lambda pair: pair[0].name
    ):
        yield f"<g>{_format_title(name)}" if name else ""
        for (style, _), styled_fills in itertools.groupby(named_fills, _get_fill_style):
            data = "".join(
                f"{_format_path_data(ring)}Z" for fill, _ in styled_fills for ring in fill.rings
            )
            yield f'<path {style} d="{data}"/>'
        yield "</g>" if name else ""


def _get_fill_style(fill_and_color: tuple[AnyFill, str]) -> tuple[str, int]:
    """Return the attributes and the depth layer. A translucent outline would be blended twice."""
    fill, color = fill_and_color
    if isinstance(fill, TranslucentFill):
        return f'fill="{color}" fill-opacity="{fill.opacity:.3g}"', fill.depth_layer
    return f'fill="{color}" stroke="{color}"', -1


def _format_stroke(stroke: Stroke, pen: Pen) -> str:
    style = f'stroke="{_format_color(pen.color)}" stroke-width="{pen.width:g}"'
    if pen.opacity < 1:
        style += f' stroke-opacity="{pen.opacity:.3g}"'
    if pen.dashes is not None:
        style += f' stroke-dasharray="{pen.dashes[0]:g} {pen.dashes[1]:g}"'
    elif pen.opacity == 1 and stroke.layer != "points":
        style += ' stroke-linecap="round"'
    data = "".join(
        f"{_format_path_data(path[:-1])}Z"
        if (path[0] == path[-1]).all()
        else _format_path_data(path)
        for path in stroke.paths
    )
    return f'<path {style} d="{data}">{_format_title(stroke.name)}</path>'


def _format_path_data(points: Array) -> str:
    x, y, *rest = (f"{value:.7g}" for value in (points.round(3) + 0.0).ravel().tolist())
    return f"M{x} {y}L{' '.join(rest)}"


def _format_color(color: Array) -> str:
    return f"#{encode_srgb8(color).tobytes().hex()}"


def _format_title(name: str) -> str:
    return f"<title>{_escape_text(name)}</title>" if name else ""


def _escape_text(text: str) -> str:
    return escape(_INVALID_XML_CHARACTERS.sub("\ufffd", text))
