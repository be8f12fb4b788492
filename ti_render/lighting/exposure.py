"""The `exposure` setting: a number of stops, or automatic."""

import copy
from typing import Any, NamedTuple

from ti_render.core import validation
from ti_render.lighting.automatic import get_automatic_lighting
from ti_render.scene.scene import Scene

_validate_stops = validation.make_float_validator(-60, 60)


class AutomaticExposure(float):
    """Stops that are added to a scene's metered exposure. Arithmetic gives a fixed exposure."""

    __slots__ = ()


def validate_exposure(value: Any, name: str) -> float:
    """`None` selects automatic exposure, which reads as 0."""
    if value is None:
        return AutomaticExposure()
    stops = _validate_stops(value, name)
    return AutomaticExposure(stops) if isinstance(value, AutomaticExposure) else stops


def resolve_exposure(exposure: float, scene: Scene) -> float:
    """Return the fixed number of stops that a validated `exposure` gives for `scene`.

    The scene is metered in either case, so that later poses reuse the result for this one.
    """
    metered = get_automatic_lighting(scene).exposure or scene._baked_exposure
    return exposure + metered if isinstance(exposure, AutomaticExposure) else exposure


class DisplayGains(NamedTuple):
    """The factors that keep display colours unchanged by a scene's metered exposure."""

    unlit: float = 1.0
    skybox: float = 1.0


def compute_display_gains(scene: Scene) -> DisplayGains:
    """A baked scene's unlit materials hold radiance, which its exposure must apply to."""
    if scene._has_fixed_exposure:
        return DisplayGains()
    metered = get_automatic_lighting(scene).exposure
    return DisplayGains(2.0**-metered, 2.0 ** -(metered or scene._baked_exposure))


def bind_exposure(scene: Scene, exposure: float) -> Scene:
    """Return the scene to render under `exposure`: a fixed one has no `DisplayGains` to cancel."""
    if isinstance(exposure, AutomaticExposure) or compute_display_gains(scene) == DisplayGains():
        return scene
    bound = copy.copy(scene)
    bound._has_fixed_exposure = True
    return bound
