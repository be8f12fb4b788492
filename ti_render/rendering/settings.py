"""The settings that `Renderer` and `Pipeline` share."""

from typing import Any

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.revisions import Attribute, Editable
from ti_render.core.validation import Size
from ti_render.lighting.exposure import resolve_exposure
from ti_render.raster.method import DEBUG_VIEWS, Raster
from ti_render.scene.scene import Scene
from ti_render.trace.method import TraceMethod

type Method = Raster | TraceMethod


def _validate_method(value: Any, name: str) -> Method:
    if not isinstance(value, Raster | TraceMethod):
        raise Error(
            f"{name} must be a Raster, Whitted or PathTrace, not {validation.describe_value(value)}"
        )
    return value


def resolve_method_exposure(exposure: float, scene: Scene, method: Method) -> float:
    """As `resolve_exposure`, but debug views show no lighting, so they are not metered."""
    is_debug_view = isinstance(method, Raster) and DEBUG_VIEWS.index(method.show)
    return float(exposure) if is_debug_view else resolve_exposure(exposure, scene)


class RenderSettings(Editable):
    size = Attribute(validation.allow_none(validation.validate_image_size))
    method = Attribute(_validate_method)

    def __init__(self, size: Size | None = None, method: Method | None = None) -> None:
        self.size = size
        self.method = Raster() if method is None else method
