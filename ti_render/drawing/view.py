"""Draws one view of a scene."""

import functools
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from ti_render.core import validation
from ti_render.core.color import Color
from ti_render.core.errors import Error
from ti_render.core.validation import Array, Size
from ti_render.drawing.display_list import AnyFill, DisplayList, Fill, Pen, Stroke, TranslucentFill
from ti_render.drawing.edges import select_feature_edges
from ti_render.drawing.fills import painter, regions
from ti_render.drawing.fills.flat_shading import compute_face_colors
from ti_render.drawing.hidden_lines import split_by_visibility
from ti_render.drawing.model import ViewSpaceModel
from ti_render.drawing.paths import join_segments, remove_collinear_overlaps
from ti_render.drawing.points import build_point_strokes
from ti_render.drawing.result import Drawing
from ti_render.drawing.screen import (
    REVERSED_DEPTH,
    ProjectedModel,
    ScreenTriangles,
    clip_parameter_range,
    slice_segments,
)
from ti_render.drawing.style import DEFAULT_CREASE_DEGREES, DEFAULT_EDGE_KINDS, DrawingStyle
from ti_render.scene.cameras import framing
from ti_render.scene.cameras.models import Camera
from ti_render.scene.scene import Scene

_MIN_OPAQUE_ALPHA = 0.95  # a face with less hides nothing
_FADE_OPACITIES = np.linspace(0.12, 0.6, 8)  # of hidden lines, from far to near
_HIDDEN_WIDTH_RATIO = 0.55  # to the visible line width; drafting standards specify about 0.5


def draw(
    scene: Scene,
    camera: Camera | None = None,
    size: Size | None = None,
    *,
    hidden: str = "dropped",
    fill: str | None = None,
    edges: Iterable[str] = DEFAULT_EDGE_KINDS,
    crease_degrees: float = DEFAULT_CREASE_DEGREES,
    color: Color | None = None,
    width: float = 1.5,
) -> Drawing:
    """Draw a vector image with exact hidden-line removal. Camera and size default as in `render`.

    Args:
        hidden: The style of hidden lines: `dropped`, `dashed`, or `faded` with depth.
        fill: Also shade the faces: back to front (`painter`), or only the visible part of each
            (`regions`), with no overdraw.
        edges: Any of `silhouette`, `crease`, `boundary`, `crossing` (surface intersections) and
            `all` (every triangle edge).
        crease_degrees: The minimum angle between face normals at a crease.
        color, width: The colour and the width in pixels of visible lines. The default colour is
            dark, or light on a dark background with no fill.
    """
    style = DrawingStyle(scene, hidden, fill, edges, crease_degrees, color, width)
    size = validation.allow_none(validation.validate_image_size)(size, "size")
    camera, size = framing.resolve_camera_and_size(scene, camera, size)
    if scene.placement().splats:
        raise Error("GaussianSplats have no edges to draw: hide their node, or use tr.render")
    return Drawing(build_display_list(scene, camera, size, style))


def build_display_list(
    scene: Scene, camera: Camera, size: Size, style: DrawingStyle
) -> DisplayList:
    """Project `scene` through `camera`, and resolve visibility into fills and strokes."""
    if (distortion := camera.compute_lens(size).distortion) is not None:
        raise Error(
            f"camera must have no lens distortion, which would curve the lines, not {distortion}"
        )
    model = ViewSpaceModel(scene, camera.view_from_world())
    projected = ProjectedModel(model, camera.compute_lens(size), size)
    all_faces = projected.project_triangles()
    is_opaque = model.opacity[all_faces.triangle_index] >= _MIN_OPAQUE_ALPHA
    faces = all_faces if is_opaque.all() else all_faces.select(is_opaque)
    display_list = DisplayList(
        size, scene.background if isinstance(scene.background, np.ndarray) else None
    )
    if style.fill is not None:
        colors = compute_face_colors(scene, model, projected.facing, camera.view_from_world())
        names = [model.names[instance] for instance in model.instance_index.tolist()]
        translucent = [
            TranslucentFill(names[index], colors[index], rings, float(model.opacity[index]), layer)
            for index, layer, rings in regions.compute_translucent_regions(
                all_faces.select(~is_opaque), faces
            )
        ]
        translucent.sort(key=lambda fill: (fill.depth_layer, *_get_sort_key(fill)))

        @functools.cache
        def get_regions() -> list[AnyFill]:
            return [*_build_region_fills(faces, names, colors), *translucent]

        display_list.get_regions = get_regions
        if style.fill == "regions":
            display_list.fills = display_list.get_regions()
        else:
            triangles, indices = painter.sort_back_to_front(faces)
            pairs = zip(triangles, indices.tolist(), strict=True)
            opaque = [Fill(names[index], colors[index], [ring]) for ring, index in pairs]
            display_list.fills = [*opaque, *translucent]
    display_list.strokes = _build_strokes(model, projected, faces, style)
    display_list.strokes += build_point_strokes(model, projected, faces, style.color)
    return display_list


def _get_sort_key(fill: AnyFill) -> tuple[str, list[float]]:
    return fill.name, fill.color.round(4).tolist()


def _build_region_fills(faces: ScreenTriangles, names: list[str], colors: Array) -> list[Fill]:
    """Return the visible regions. They are disjoint, so they can be sorted by name and colour."""
    fills = [
        Fill(names[index], colors[index], rings)
        for index, rings in regions.compute_visible_regions(faces)
    ]
    return sorted(fills, key=_get_sort_key)


def _build_strokes(
    model: ViewSpaceModel, projected: ProjectedModel, faces: ScreenTriangles, style: DrawingStyle
) -> list[Stroke]:
    segments_view, instance_indices, is_culled = select_feature_edges(
        model, projected, style.edges, style.crease_degrees
    )
    segments, indices = projected.project_segments(segments_view)
    is_front_facing = projected.facing[faces.triangle_index] > 0
    visible, hidden = split_by_visibility(segments, is_culled[indices], faces, is_front_facing)
    segment_indices, start, stop = map(np.concatenate, zip(visible, hidden, strict=True))
    is_hidden = np.arange(len(segment_indices)) >= len(visible.segment)
    segments, interval_indices = remove_collinear_overlaps(
        slice_segments(segments[segment_indices], start, stop), is_hidden
    )

    names, name_indices = np.unique(np.array(model.names, object), return_inverse=True)
    drawn_segments: Array = segment_indices[interval_indices]
    drawn_instances: Array = instance_indices[indices[drawn_segments]]
    groups, is_hidden = name_indices[drawn_instances], is_hidden[interval_indices]
    layers = [("visible", Pen(style.color, style.width), segments[~is_hidden], groups[~is_hidden])]
    hidden_segments, groups, hidden_width = (
        segments[is_hidden],
        groups[is_hidden],
        style.width * _HIDDEN_WIDTH_RATIO,
    )
    if style.hidden == "faded":
        for opacity, (band, indices) in zip(
            _FADE_OPACITIES.tolist(), _split_into_depth_bands(hidden_segments), strict=True
        ):
            layers.append(
                ("hidden", Pen(style.color, hidden_width, opacity), band, groups[indices])
            )
    else:
        dashes = 4 * style.width, 2.5 * style.width
        layers.append(
            ("hidden", Pen(style.color, hidden_width, dashes=dashes), hidden_segments, groups)
        )

    strokes = []
    for layer, pen, layer_segments, groups in layers:
        paths = defaultdict(list)
        for group, path in join_segments(layer_segments, groups):
            paths[group].append(path)
        is_drawn = layer == "visible" or style.hidden != "dropped"
        strokes += [
            Stroke(layer, names[name_index], pen if is_drawn else None, paths[name_index])
            for name_index in sorted(paths)
        ]
    return strokes


def _split_into_depth_bands(segments: Array) -> list[tuple[Array, Array]]:
    """Return for each fade opacity the sub-segments in its depth band, and their parent indices."""
    reversed_depth = segments[..., REVERSED_DEPTH]
    low, high = (reversed_depth.min(), reversed_depth.max()) if len(segments) else (0, 0)
    is_constant_depth = high - low <= 1e-9 * abs(high)
    band_coordinate = (
        np.ones_like(reversed_depth) if is_constant_depth else (reversed_depth - low) / (high - low)
    )
    # Keeps round depths away from band boundaries.
    band_coordinate = band_coordinate * (len(_FADE_OPACITIES) - 0.618) + 0.25
    bands = []
    for band in range(len(_FADE_OPACITIES)):
        start, stop = clip_parameter_range(
            *np.dstack([band_coordinate - band, band + 1 - band_coordinate]).swapaxes(0, 1)
        )
        indices = np.flatnonzero(start < stop)
        bands.append((slice_segments(segments[indices], start[indices], stop[indices]), indices))
    return bands
