"""Validates a drawing's options."""

from collections.abc import Iterable

import numpy as np

from ti_render.core import validation
from ti_render.core.color import Color, validate_rgb
from ti_render.core.errors import Error
from ti_render.drawing.edges import EDGE_KINDS
from ti_render.drawing.model import count_primitives
from ti_render.scene.scene import Scene

DEFAULT_EDGE_KINDS = ("silhouette", "crease", "boundary")
DEFAULT_CREASE_DEGREES = 44.0  # so that a 45-degree chamfer is a crease
_DARK_LINE_COLOR, _LIGHT_LINE_COLOR = "#16181d", "#e8eaef"
MAX_LINE_PRIMITIVES, MAX_FILLED_PRIMITIVES = 5_000_000, 200_000  # triangles and segments
MAX_POINTS = 5_000_000


class DrawingStyle:
    """The validated options of `draw`."""

    def __init__(
        self,
        scene: Scene,
        hidden: str,
        fill: str | None,
        edges: Iterable[str],
        crease_degrees: float,
        color: Color | None,
        width: float,
    ) -> None:
        self.hidden = validation.make_choice_validator("dropped", "dashed", "faded")(
            hidden, "hidden"
        )
        self.fill = validation.allow_none(validation.make_choice_validator("painter", "regions"))(
            fill, "fill"
        )
        is_collection = isinstance(edges, Iterable) and not isinstance(edges, str)
        kinds = validation.validate_bounded_list(edges if is_collection else [edges], "edges")
        self.edges = tuple(
            validation.make_choice_validator(*EDGE_KINDS)(kind, "edges") for kind in kinds
        )
        if not self.edges and self.fill is None:
            raise Error("edges=() with fill=None leaves nothing to draw")
        _check_primitive_count(scene, self.fill)
        if color is None:
            is_dark = isinstance(scene.background, np.ndarray) and scene.background.mean() < 0.1
            color = _LIGHT_LINE_COLOR if is_dark and self.fill is None else _DARK_LINE_COLOR
        self.crease_degrees = validation.make_float_validator(0, 180)(
            crease_degrees, "crease_degrees"
        )
        self.color, self.width = (
            validate_rgb(color, "color"),
            validation.make_float_validator(0.01, 1024)(width, "width"),
        )


def _check_primitive_count(scene: Scene, fill: str | None) -> None:
    count = count_primitives(validation.make_type_validator(Scene)(scene, "scene"))
    if scene.point_count > MAX_POINTS:
        raise Error(
            f"the scene has {scene.point_count:,} points; a drawing takes at most {MAX_POINTS:,}"
        )
    kind, limit = (
        ("line", MAX_LINE_PRIMITIVES) if fill is None else ("filled", MAX_FILLED_PRIMITIVES)
    )
    if count > limit:
        raise Error(
            f"the scene has {count:,} triangles and lines, and a {kind} drawing takes at most "
            f"{limit:,}"
        )
