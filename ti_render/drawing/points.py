"""Draws the visible points of a scene as squares."""

import numpy as np

from ti_render.core.validation import Array
from ti_render.drawing.display_list import Pen, Stroke
from ti_render.drawing.hidden_lines import split_by_visibility
from ti_render.drawing.model import ViewSpaceModel
from ti_render.drawing.screen import XY, ProjectedModel, ScreenTriangles

_PROBE_PIXELS = 0.01  # a point is tested as a horizontal segment of this half length


def build_point_strokes(
    model: ViewSpaceModel, projected: ProjectedModel, occluders: ScreenTriangles, color: Array
) -> list[Stroke]:
    """Return a stroke for each instance. A square is a segment that is as long as it is wide."""
    if not model.point_sets:
        return []
    counts = [len(each.positions) for each in model.point_sets]
    points, rows = projected.project_points(
        np.concatenate([each.positions for each in model.point_sets])
    )
    probes = np.repeat(points[:, None], 2, axis=1)
    probes[..., 0] += -_PROBE_PIXELS, _PROBE_PIXELS
    is_front_facing = projected.facing[occluders.triangle_index] > 0
    visible, _ = split_by_visibility(probes, np.zeros(len(rows), bool), occluders, is_front_facing)
    indices = np.unique(visible.segment)
    centers = np.split(points[indices, XY], np.searchsorted(rows[indices], np.cumsum(counts)[:-1]))
    strokes = []
    pens: dict[float, Pen] = {}
    for point_set, positions in zip(model.point_sets, centers, strict=True):
        if len(positions):
            size, name = point_set.size, model.names[point_set.instance_index]
            squares = positions[:, None] + [(-size / 2, 0), (size / 2, 0)]
            pen = pens.setdefault(size, Pen(color, size))
            strokes.append(Stroke("points", name, pen, list(squares)))
    return strokes
