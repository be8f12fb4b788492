"""A multiview drawing sheet: front, top, side and isometric views, aligned and at one scale."""

import copy
from collections.abc import Iterable

import numpy as np

from ti_render.core import validation
from ti_render.core.color import Color
from ti_render.core.validation import Array, Size
from ti_render.drawing.display_list import AnyFill, DisplayList, Label, Pen, Stroke
from ti_render.drawing.result import Drawing
from ti_render.drawing.style import DEFAULT_CREASE_DEGREES, DEFAULT_EDGE_KINDS, DrawingStyle
from ti_render.drawing.view import build_display_list
from ti_render.projections.fitted import NAMED
from ti_render.scene.scene import Scene

_VIEW_CELLS = {  # (column, row)
    "third": {"top": (0, 0), "isometric": (1, 0), "front": (0, 1), "right": (1, 1)},
    "first": {"front": (0, 0), "left": (1, 0), "top": (0, 1), "isometric": (1, 1)},
}
_UNITS_PER_SHORT_SIDE = 50  # margins and text heights are measured in these units
_BORDER, _TITLE_STRIP, _PADDING = 1.0, 2.4, 3.2


def draw_sheet(
    scene: Scene,
    size: Size = (1400, 990),
    *,
    title: str = "",
    angle: str = "third",
    hidden: str = "dashed",
    fill: str | None = None,
    edges: Iterable[str] = DEFAULT_EDGE_KINDS,
    crease_degrees: float = DEFAULT_CREASE_DEGREES,
    color: Color | None = None,
    width: float = 1.5,
) -> Drawing:
    """Draw four views with overall dimensions, in `third` or `first` angle projection.

    The other options are those of `draw`. By drafting convention, the isometric view has no hidden
    lines.
    """
    style = DrawingStyle(scene, hidden, fill, edges, crease_degrees, color, width)
    cells = _VIEW_CELLS[validation.make_choice_validator(*_VIEW_CELLS)(angle, "angle")]
    size, title = (
        validation.validate_image_size(size, "size"),
        validation.make_type_validator(str)(title, "title"),
    )
    cameras = {name: NAMED[name](scene, fill=1.0) for name in cells}
    extents = {name: camera.window[1::2] - camera.window[::2] for name, camera in cameras.items()}
    unit = min(size) / _UNITS_PER_SHORT_SIDE
    scale, view_centers = _compute_layout(cells, extents, size, unit)

    background = scene.background if isinstance(scene.background, np.ndarray) else None
    sheet = DisplayList(size, background, title=title)
    isometric_style = copy.copy(style)
    isometric_style.hidden = "dropped"
    views, annotation_lines = [], _make_border_lines(size, unit)
    for name, camera in cameras.items():
        # Each camera's window spans the full sheet, offset so that the model falls in its cell.
        shift = (np.divide(size, 2) - view_centers[name]) * (1, -1) / scale
        center = camera.center[:2] + shift
        camera.center = (*center, camera.center[2])
        camera.window = (center[:, None] + np.outer(size, (-0.5, 0.5)) / scale).ravel()
        views.append(
            build_display_list(
                scene, camera, size, isometric_style if name == "isometric" else style
            )
        )
        sheet.strokes += views[-1].strokes
        sheet.fills += views[-1].fills
        half_extent = extents[name] * scale / 2
        position = view_centers[name][0], view_centers[name][1] + half_extent[1] + 1.8 * unit
        sheet.labels.append(Label(name.upper(), position, 0.7 * unit, style.color))
        for axis in {"front": (0, 1), "top": (1,)}.get(name, ()):
            lines, position = _make_dimension_lines(
                view_centers[name] - half_extent, view_centers[name] + half_extent, axis, unit
            )
            annotation_lines += lines
            sheet.labels.append(
                Label(f"{extents[name][axis]:.4g}", position, 0.65 * unit, style.color, axis == 0)
            )

    def get_regions() -> list[AnyFill]:
        return [region for view in views for region in view.get_regions()]

    sheet.get_regions = get_regions
    sheet.strokes.append(Stroke("sheet", "", Pen(style.color, style.width / 2.5), annotation_lines))
    baseline = size[1] - (_BORDER + _TITLE_STRIP / 3) * unit
    caption = f"{angle.upper()} ANGLE PROJECTION"
    sheet.labels.append(
        Label(caption, (size[0] - (_BORDER + 7) * unit, baseline), 0.7 * unit, style.color)
    )
    if title:
        available_width = size[0] - (3 * _BORDER + 15) * unit
        # 0.6 is a typical glyph's width over its height.
        height = min(1.1 * unit, max(available_width, unit) / (0.6 * len(title)))
        sheet.labels.append(
            Label(title, (2 * _BORDER * unit, baseline), height, style.color, False)
        )
    return Drawing(sheet)


def _compute_layout(
    cells: dict[str, tuple[int, int]], extents: dict[str, Array], size: Size, unit: float
) -> tuple[float, dict[str, Array]]:
    """Return the scale in pixels per world unit, and the centre of each view in pixels."""
    cell_extents = np.zeros((2, 2))  # column widths, then row heights, in world units
    for name, cell in cells.items():
        cell_extents[(0, 1), cell] = np.maximum(cell_extents[(0, 1), cell], extents[name])
    available_size = np.subtract(size, unit * (2 * _BORDER + np.array([0, _TITLE_STRIP])))
    scale = float(((available_size - 3.5 * _PADDING * unit) / cell_extents.sum(axis=1)).min())
    gaps = (available_size - scale * cell_extents.sum(axis=1))[:, None] / 3.5
    view_centers = (
        _BORDER * unit + gaps * (1, 2.5) + scale * (cell_extents.cumsum(axis=1) - cell_extents / 2)
    )
    return scale, {name: view_centers[(0, 1), cell] for name, cell in cells.items()}


def _make_border_lines(size: Size, unit: float) -> list[Array]:
    left = top = _BORDER * unit
    right, bottom = size[0] - left, size[1] - top
    title_top, caption_left = bottom - _TITLE_STRIP * unit, right - 14 * unit
    return [
        np.array([(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]),
        np.array([(left, title_top), (right, title_top)]),
        np.array([(caption_left, title_top), (caption_left, bottom)]),
    ]


def _make_dimension_lines(
    low: Array, high: Array, axis: int, unit: float
) -> tuple[list[Array], tuple[float, float]]:
    """Return the dimension lines for a view's bounds, and the position of their label.

    `axis` 0 measures the width, above the view; 1 measures the height, to its right.
    """
    outward = np.array([(0, -1), (1, 0)][axis]) * unit
    corner = np.array([high[0], low[1]])
    endpoints = np.array([low if axis == 0 else high, corner])
    tick = np.array([(-0.2, 0.2), (0.2, -0.2)]) * unit
    lines = [endpoints + 1.2 * outward]
    for endpoint in endpoints:
        lines += [endpoint + np.outer((0.3, 1.55), outward), endpoint + 1.2 * outward + tick]
    x, y = endpoints.mean(axis=0) + 1.55 * outward + (0, 0.23 * unit * axis)
    return lines, (x, y)
