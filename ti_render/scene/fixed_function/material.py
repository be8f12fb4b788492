"""A material that is lit per vertex by the OpenGL 1.x lighting equation."""

from typing import Any

import numpy as np

from ti_render.core import validation
from ti_render.core.revisions import Attribute
from ti_render.core.validation import Array
from ti_render.scene.materials import Material


def make_vector_attribute(*default: float) -> Attribute[Array]:
    """Return an attribute for finite floats of any sign, as many as in `default`."""

    def validate(value: Any, name: str) -> Array:
        return validation.validate_float_array(value, name, (len(default),))

    return Attribute(validate, validation.make_read_only(np.array(default, np.float64)))


class FixedFunctionMaterial(Material):
    """`color` and `texture` multiply the lit colour, including its highlight (`GL_MODULATE`).

    Attributes:
        diffuse: The ambient and diffuse colour.
        lighting_terms: (emission as a multiple of `diffuse`, specular reflectance, exponent).
        is_lit: If False, only the emission counts.
        is_texture_srgb: Whether integer texels are decoded as sRGB, instead of used as they are.
        casts_shadow: A transparent surface casts a full shadow, and receives none.
        ground_plane: (normal, offset) in world space. Points on its negative side are black if
            `is_clipped`. The haze stands on it.
        is_mirror: The visible fraction of its faces that are parallel to `ground_plane` becomes the
            image's alpha, as the weight of a reflection.
        haze_shape: (radius at eye level, relative reduction of the radius at the ground, relative
            height at which it is opaque) of a truncated cone round the camera. A radius of 0
            disables it.
        fog_ramp: (slope, offset) of the fog's weight as a function of depth.
    """

    diffuse = make_vector_attribute(1, 1, 1)
    lighting_terms = make_vector_attribute(0, 0, 0)
    is_lit = Attribute(validation.validate_bool, True)
    is_texture_srgb = Attribute(validation.validate_bool, False)
    casts_shadow = Attribute(validation.validate_bool, True)
    is_additive = Attribute(validation.validate_bool, False)
    ground_plane = make_vector_attribute(0, 0, 1, 0)
    is_clipped = Attribute(validation.validate_bool, False)
    is_mirror = Attribute(validation.validate_bool, False)
    haze_color = make_vector_attribute(0, 0, 0)
    haze_shape = make_vector_attribute(0, 0, 0)
    fog_color = make_vector_attribute(0, 0, 0)
    fog_ramp = make_vector_attribute(0, 0)
