"""Rasterizes a display list with exact coverage, blending in linear light."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ti_render.core.color import encode_srgb8
from ti_render.core.errors import Error
from ti_render.core.validation import Array, Size
from ti_render.drawing.coverage import compute_coverage, get_ring_edges
from ti_render.drawing.display_list import AnyFill, DisplayList, Label, Pen, TranslucentFill

MAX_PIXELS = 4096 * 4096


def rasterize_display_list(display_list: DisplayList) -> Array:
    """Return HxWx4 uint8 sRGB with straight alpha, like `Frame.color`."""
    if display_list.size[0] * display_list.size[1] > MAX_PIXELS:
        raise Error(
            f"cannot rasterize a drawing of size {display_list.size}: "
            f"the limit is {MAX_PIXELS:,} pixels"
        )
    fills_by_layer: dict[int, list[AnyFill]] = {-1: []}
    for fill in display_list.get_regions():
        layer = fill.depth_layer if isinstance(fill, TranslucentFill) else -1
        fills_by_layer.setdefault(layer, []).append(fill)
    image = _rasterize_fills(fills_by_layer.pop(-1), display_list.size)
    if display_list.background is not None:
        image += (1 - image[..., 3:]) * (*display_list.background, 1)
    for layer in sorted(fills_by_layer):
        layer_image = _rasterize_fills(fills_by_layer[layer], display_list.size)
        image = layer_image + (1 - layer_image[..., 3:]) * image

    paths_by_pen: dict[int, tuple[Pen, list[Array]]] = {}
    for stroke in sorted(display_list.strokes, key=lambda stroke: stroke.layer != "hidden"):
        if stroke.pen is not None:
            paths_by_pen.setdefault(id(stroke.pen), (stroke.pen, []))[1].extend(stroke.paths)
    for pen, paths in paths_by_pen.values():
        _composite_over(
            image, pen.color, _rasterize_strokes(paths, pen, display_list.size) * pen.opacity
        )
    for label in display_list.labels:
        _composite_over(image, label.color, _rasterize_label(label, display_list.size))

    alpha = np.rint(image[..., 3:] * 255).astype(np.uint8)
    unpremultiplied = image[..., :3] / np.where(alpha > 0, image[..., 3:], np.inf)
    return np.dstack([encode_srgb8(unpremultiplied), alpha])


def _rasterize_fills(fills: list[AnyFill], size: Size) -> Array:
    """Return HxWx4 premultiplied colours of polygons that do not overlap."""
    colors = np.array([(*fill.color.clip(0, 1), 1) for fill in fills]).reshape(-1, 4)
    colors *= np.reshape([fill.opacity for fill in fills], (-1, 1))
    edge_counts = np.array([sum(map(len, fill.rings)) for fill in fills], int)
    edges = get_ring_edges([ring for fill in fills for ring in fill.rings])
    return compute_coverage(edges, colors.repeat(edge_counts, axis=0), size).clip(0, 1)


def _composite_over(image: Array, color: Array, alpha: Array) -> None:
    is_covered = alpha > 1e-6
    image[is_covered] += alpha[is_covered, None] * ((*color, 1) - image[is_covered])


def _rasterize_strokes(paths: list[Array], pen: Pen, size: Size) -> Array:
    """Return HxW coverage. Each segment is a rectangle; overlapping areas sum, clamped to 1."""
    segments = [
        _split_into_dashes(path, *pen.dashes) if pen.dashes else _get_segments(path)
        for path in paths
    ]
    start, stop = np.concatenate(segments).swapaxes(0, 1)
    direction = (stop - start) / np.hypot(*(stop - start).T).clip(1e-12)[:, None]
    half_width_normal = direction[:, ::-1] * (-1, 1) * pen.width / 2
    corners = np.stack(
        [
            start - half_width_normal,
            stop - half_width_normal,
            stop + half_width_normal,
            start + half_width_normal,
        ],
        axis=1,
    )
    edges = np.stack([corners, np.roll(corners, -1, axis=1)], axis=2).reshape(-1, 2, 2)
    return compute_coverage(edges, np.ones((len(edges), 1)), size)[..., 0].clip(0, 1)


def _get_segments(path: Array) -> Array:
    return np.stack([path[:-1], path[1:]], axis=1)


def _split_into_dashes(path: Array, dash: float, gap: float) -> Array:
    arc_lengths = np.append(0, np.hypot(*np.diff(path, axis=0).T).cumsum())
    dash_starts = np.arange(0, arc_lengths[-1], dash + gap)
    split_lengths = np.unique(
        np.concatenate([arc_lengths, dash_starts, dash_starts + dash]).clip(0, arc_lengths[-1])
    )
    points = np.column_stack([np.interp(split_lengths, arc_lengths, values) for values in path.T])
    return np.asarray(
        _get_segments(points)[(split_lengths[:-1] + split_lengths[1:]) / 2 % (dash + gap) < dash]
    )


def _rasterize_label(label: Label, size: Size) -> Array:
    mask, font = Image.new("L", size), ImageFont.load_default(max(label.height, 1))
    text = " ".join(label.text.split())
    ImageDraw.Draw(mask).text(label.position, text, 255, font, "ms" if label.is_centered else "ls")
    return np.asarray(np.asarray(mask) / 255)
