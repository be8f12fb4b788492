"""A drawing's display list. Points are in pixels from the image's top-left corner."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from ti_render.core.validation import Array, Size


class Pen(NamedTuple):
    color: Array  # linear
    width: float
    opacity: float = 1.0
    dashes: tuple[float, float] | None = None  # (dash length, gap length) in pixels


class Stroke(NamedTuple):
    """Polylines that share a node name and a pen."""

    layer: str  # visible, hidden, points or sheet
    name: str
    pen: Pen | None  # None for hidden lines that are not drawn
    paths: list[Array]


class Fill(NamedTuple):
    """A polygon of one colour. Outer rings have positive signed area, and holes negative."""

    name: str
    color: Array  # linear
    rings: list[Array]

    @property
    def opacity(self) -> float:
        return 1.0


class TranslucentFill(NamedTuple):
    """A `Fill` that is blended over the opaque ones, and over those of a lower `depth_layer`."""

    name: str
    color: Array
    rings: list[Array]
    opacity: float
    depth_layer: int  # fills in one layer do not overlap


type AnyFill = Fill | TranslucentFill


class Label(NamedTuple):
    text: str
    position: tuple[float, float]  # anchor point on the text baseline
    height: float
    color: Array
    is_centered: bool = True


@dataclass
class DisplayList:
    """Strokes, fills and labels. `get_regions` returns `fills` with disjoint opaque ones."""

    size: Size
    background: Array | None
    strokes: list[Stroke] = field(default_factory=list)
    fills: list[AnyFill] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)
    get_regions: Callable[[], list[AnyFill]] = list
    title: str = ""
