"""Folds a material's terms into the vertex colours of points and lines."""

import numpy as np

from ti_render.core.validation import Array
from ti_render.scene.animation.deformed_shapes import MorphedGeometry
from ti_render.scene.geometry import Geometry


def scale_vertex_colors(vertices: Geometry, scale: Array, offset: Array | float = 0.0) -> None:
    """Multiply the colours by RGBA `scale`, and add RGB `offset`.

    Each is one row, or one per vertex. Absent colours count as white.
    """
    colors = np.ones((len(vertices.positions), 4))
    width = 3 if vertices.colors is None else vertices.colors.shape[1]
    if vertices.colors is not None:
        colors[:, :width] = vertices.colors
    colors *= scale
    colors[:, :3] += offset
    new_width = 4 if colors[:, 3].min(initial=1) < 1 else width
    vertices.colors = colors[:, :new_width]
    if isinstance(vertices, MorphedGeometry) and vertices.morph_colors is not None:
        offsets = vertices.morph_colors * scale[..., :width]
        vertices.morph_colors = np.pad(offsets, ((0, 0), (0, 0), (0, new_width - width)))
