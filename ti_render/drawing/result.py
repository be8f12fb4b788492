"""The result of `draw`."""

import os
from pathlib import Path

import numpy as np

from ti_render.core.validation import Array, Size
from ti_render.drawing.display_list import AnyFill, DisplayList
from ti_render.drawing.rasterize import rasterize_display_list
from ti_render.drawing.svg import format_svg
from ti_render.imaging import write


def validate_drawing_path(path: str | os.PathLike[str]) -> Path:
    """Return `path` as a `Path`, or raise `Error` if a drawing cannot be written to it."""
    return write.validate_output_path(path, "drawings", [".svg", *write.LDR_SAVE_OPTIONS])


class Drawing:
    """A vector image. Coordinates are pixels with centres at integers, as in `camera.project`."""

    def __init__(self, display_list: DisplayList) -> None:
        self._display_list = display_list

    @property
    def size(self) -> Size:
        """(width, height)."""
        return self._display_list.size

    @property
    def visible(self) -> Array:
        """Nx2x2 visible segments."""
        return self._get_segments("visible")

    @property
    def hidden(self) -> Array:
        """Nx2x2 hidden segments, whether drawn or not. None coincides with a visible segment."""
        return self._get_segments("hidden")

    @property
    def visible_points(self) -> Array:
        """Nx2, the visible ones of the scene's `Points`."""
        return np.asarray(np.reshape(self._get_paths("points"), (-1, 2, 2)).mean(axis=1))

    @property
    def visible_paths(self) -> list[Array]:
        """`visible` joined into Kx2 polylines. A closed polyline repeats its first point."""
        return self._get_paths("visible")

    @property
    def hidden_paths(self) -> list[Array]:
        """`hidden` joined into Kx2 polylines."""
        return self._get_paths("hidden")

    @property
    def polygons(self) -> list[AnyFill]:
        """The filled polygons in painting order, with `name`, `color`, `rings` and `opacity`."""
        return [
            fill._replace(rings=[ring - 0.5 for ring in fill.rings])
            for fill in self._display_list.fills
        ]

    def svg(self) -> str:
        """Return the drawing as an SVG document."""
        return format_svg(self._display_list)

    def pixels(self) -> Array:
        """Return HxWx4 uint8, like `Frame.color`, with exact area coverage."""
        return rasterize_display_list(self._display_list)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write SVG, or `pixels()` as PNG, JPEG or WebP, by the extension."""
        target = validate_drawing_path(path)
        if target.suffix.lower() == ".svg":
            write.save_text(self.svg(), target)
        else:
            write.save_image(self.pixels(), target)

    def _get_paths(self, layer: str) -> list[Array]:
        return [
            path - 0.5
            for stroke in self._display_list.strokes
            if stroke.layer == layer
            for path in stroke.paths
        ]

    def _get_segments(self, layer: str) -> Array:
        pairs = [np.stack([path[:-1], path[1:]], axis=1) for path in self._get_paths(layer)]
        return np.concatenate([np.empty((0, 2, 2)), *pairs])

    def _repr_svg_(self) -> str:
        """Display the drawing in a notebook."""
        return self.svg()

    def __repr__(self) -> str:
        counts = f"{len(self.visible)} visible segments, {len(self.hidden)} hidden"
        (width, height), fills = self.size, self._display_list.fills
        return f"Drawing({width}x{height}: {counts}, {len(fills)} polygons)"
