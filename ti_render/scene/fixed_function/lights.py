"""Directional and spot lights with the parameters of `glLight`."""

from ti_render.core import validation
from ti_render.core.revisions import Attribute
from ti_render.scene.fixed_function.material import make_vector_attribute
from ti_render.scene.lights import DirectionalLight, Light, SpotLight


class FixedFunctionLight(Light):
    """`color` times `intensity` is the diffuse colour.

    Attributes:
        falloff_terms: The constant, linear and quadratic attenuation, and the spot exponent.
        shadow_extent: The half width of the square frustum outside which nothing is shadowed: a
            tangent for a spot light. If it is positive, the light is clamped on its own.
        shadow_origin: The world position of a directional light's frustum.
    """

    ambient = make_vector_attribute(0, 0, 0)
    specular = make_vector_attribute(0, 0, 0)
    falloff_terms = make_vector_attribute(1, 0, 0, 0)
    shadow_extent = Attribute(validation.make_float_validator(0), 0.0)
    shadow_origin = make_vector_attribute(0, 0, 0)


class FixedFunctionDirectionalLight(FixedFunctionLight, DirectionalLight):
    pass


class FixedFunctionSpotLight(FixedFunctionLight, SpotLight):
    """`inner_degrees` and `outer_degrees` are both the cutoff angle."""
