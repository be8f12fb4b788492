"""The classical projections and stereo pairs, as cameras for every method that draws."""

from ti_render.projections.fitted import (
    NAMED,
    cabinet,
    cavalier,
    dimetric,
    elevation,
    isometric,
    oblique,
    one_point,
    three_point,
    trimetric,
    two_point,
)
from ti_render.projections.stereo import anaglyph, side_by_side, stereo_pair
from ti_render.projections.view_plane import ViewPlaneCamera

__all__ = [
    "NAMED",
    "ViewPlaneCamera",
    "anaglyph",
    "cabinet",
    "cavalier",
    "dimetric",
    "elevation",
    "isometric",
    "oblique",
    "one_point",
    "side_by_side",
    "stereo_pair",
    "three_point",
    "trimetric",
    "two_point",
]
