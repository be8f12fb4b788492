"""Built-in procedural scenes, each with a camera. `SCENES` maps names to factory functions."""

from collections.abc import Callable

from ti_render.gallery.scenes import cornell, glass, knot, lights, materials, shapes
from ti_render.scene.scene import Scene

__all__ = ["SCENES", "cornell", "glass", "knot", "lights", "materials", "shapes"]

SCENES: dict[str, Callable[[], Scene]] = {
    "shapes": shapes,
    "materials": materials,
    "knot": knot,
    "lights": lights,
    "cornell": cornell,
    "glass": glass,
}
