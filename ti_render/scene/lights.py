"""Point, directional and spot lights. Positions and directions are in their node's local space."""

import math

from numpy.typing import ArrayLike

from ti_render.core import validation
from ti_render.core.color import Color, validate_rgb
from ti_render.core.revisions import Attribute, Editable


class Light(Editable):
    """Base class of lights. With `shadows=False`, the light casts no shadows."""

    color = Attribute(validate_rgb)
    intensity = Attribute(validation.make_float_validator(0))
    shadows = Attribute(validation.validate_bool)
    _is_imported = False  # whether it comes from a model file

    def __init__(self, color: Color, intensity: float, shadows: bool) -> None:
        self.color = color
        self.intensity = intensity
        self.shadows = shadows


class DirectionalLight(Light):
    """Parallel light that travels along `direction`.

    `intensity` is its irradiance: at pi, a white matte surface that faces it has radiance 1.
    `size_degrees` is its angular diameter (0.5 for the sun), which softens its shadows.
    """

    direction = Attribute(validation.validate_direction)
    size_degrees = Attribute(validation.make_float_validator(0, 90))

    def __init__(
        self,
        direction: ArrayLike = (0, 0, -1),
        *,
        color: Color = 1.0,
        intensity: float = math.pi,
        shadows: bool = True,
        size_degrees: float = 0.0,
    ) -> None:
        super().__init__(color, intensity, shadows)
        self.direction = direction
        self.size_degrees = size_degrees


class PointLight(Light):
    """Light from one point. `intensity` is its irradiance at distance 1.

    `radius` is the source's radius, which softens shadows. Intensity falls to 0 at `range`, if set.
    """

    position = Attribute(validation.validate_vec3)
    radius = Attribute(validation.make_float_validator(0))
    range = Attribute(validation.allow_none(validation.validate_positive))

    def __init__(
        self,
        position: ArrayLike = (0, 0, 0),
        *,
        color: Color = 1.0,
        intensity: float = math.pi,
        shadows: bool = True,
        radius: float = 0.0,
        range: float | None = None,
    ) -> None:
        super().__init__(color, intensity, shadows)
        self.position, self.radius, self.range = position, radius, range


class SpotLight(PointLight):
    """A point light that shines along `direction`.

    Intensity is full within `inner_degrees` of that axis, and falls to 0 at `outer_degrees`.
    """

    direction = Attribute(validation.validate_direction)
    inner_degrees = Attribute(validation.make_float_validator(0, 180))
    outer_degrees = Attribute(validation.make_float_validator(0, 180))

    def __init__(
        self,
        position: ArrayLike = (0, 0, 0),
        direction: ArrayLike = (0, 0, -1),
        *,
        inner_degrees: float = 0.0,
        outer_degrees: float = 45.0,
        color: Color = 1.0,
        intensity: float = math.pi,
        shadows: bool = True,
        radius: float = 0.0,
        range: float | None = None,
    ) -> None:
        super().__init__(position, color=color, intensity=intensity, shadows=shadows)
        self.radius, self.range = radius, range
        self.direction = direction
        self.inner_degrees = inner_degrees
        self.outer_degrees = outer_degrees
