"""Curves, fractals, voxels, patterns, transforms and colour spaces, as `tr.modelling`."""

from ti_render.modelling.bezier import BezierCurve, BezierPatch
from ti_render.modelling.color_spaces import convert_color
from ti_render.modelling.fractals import koch, terrain
from ti_render.modelling.matrices import apply, shear, shear_2d, transform_2d
from ti_render.modelling.patterns import checker, color_bars, noise, uv_grid, zone_plate
from ti_render.modelling.tubes import tube
from ti_render.modelling.voxel_meshes import voxels

__all__ = [
    "BezierCurve",
    "BezierPatch",
    "apply",
    "checker",
    "color_bars",
    "convert_color",
    "koch",
    "noise",
    "shear",
    "shear_2d",
    "terrain",
    "transform_2d",
    "tube",
    "uv_grid",
    "voxels",
    "zone_plate",
]
