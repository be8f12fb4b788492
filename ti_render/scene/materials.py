"""Materials.

Each `*_texture` multiplies the value that it is named after. Colours are read from sRGB or linear
RGB, as for any `Texture`; other values are read as they are, from the channel that glTF uses. A
grey image has the same value in every channel.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from ti_render.core import validation
from ti_render.core.color import split_alpha, validate_reflectance, validate_rgb
from ti_render.core.revisions import Attribute, Editable
from ti_render.core.validation import Array
from ti_render.scene.shaders import SurfaceShader
from ti_render.scene.texture import Texture

SHADING_MODES = ("phong", "gouraud", "flat")
HIGHLIGHT_MODELS = ("blinn", "phong")
ALPHA_MODES = ("auto", "opaque", "mask", "blend")

_validate_fraction = validation.make_float_validator(0, 1)


def _validate_texture(value: Any, name: str) -> Texture | None:
    return value if value is None or isinstance(value, Texture) else Texture(value)


def _make_texture_attribute() -> Attribute[Texture | None]:
    return Attribute(_validate_texture, None)


@dataclass(eq=False, repr=False)
class Material(Editable):
    """Base class of materials. The surface's colour is `color` x `texture` x vertex colours.

    Args:
        color: With an alpha, it multiplies the `opacity` argument; assigning it sets `opacity`.
        opacity: Multiplied by the alphas of `texture` and vertex colours, and by `opacity_texture`
            (its alpha, or its grey if it has none), to give the surface's alpha.
        alpha_mode: `blend` composites by alpha, `mask` discards alphas under `alpha_cutoff`, and
            `opaque` ignores alpha. `auto` blends if anything gives an alpha under 1.
        double_sided: If False, back faces are culled for the camera, but still cast shadows.
        shader: From `surface_shader`.
    """

    color: Attribute[Array] = Attribute(validate_reflectance, 1.0)
    texture: Attribute[Texture | None] = _make_texture_attribute()
    _: KW_ONLY
    opacity: Attribute[float] = Attribute(_validate_fraction, 1.0)
    opacity_texture: Attribute[Texture | None] = _make_texture_attribute()
    alpha_mode: Attribute[str] = Attribute(validation.make_choice_validator(*ALPHA_MODES), "auto")
    alpha_cutoff: Attribute[float] = Attribute(validation.make_float_validator(0), 0.5)
    double_sided: Attribute[bool] = Attribute(validation.validate_bool, True)
    shader: Attribute[SurfaceShader | None] = Attribute(
        validation.allow_none(validation.make_type_validator(SurfaceShader)), None
    )

    _is_imported = False  # whether it comes from a model file

    def __setattr__(self, name: str, value: Any) -> None:
        alpha = None
        if name == "color" and type(value) is not float:
            value, alpha = split_alpha(value, f"{type(self).__name__}.color")
        super().__setattr__(name, value)
        if alpha is not None:
            self.opacity = alpha
            self._color_alpha = alpha

    def __post_init__(self) -> None:
        # `__init__` assigns `opacity` after `color`.
        if (alpha := vars(self).get("_color_alpha")) is not None:
            self.opacity *= alpha

    def get_textures(self) -> dict[str, Texture]:
        """Return the textures that are set, by attribute name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Texture)}


class UnlitMaterial(Material):
    """A constant colour that ignores lighting."""


class ShadowCatcher(Material):
    """A surface that is transparent except for the shadows that it receives.

    `opacity` is the strength of a full shadow. It casts none, and framing includes only
    the shadows on it.
    """


@dataclass(eq=False, repr=False, kw_only=True)
class LitMaterial(Material):
    """Base class of `PhongMaterial` and `PBRMaterial`.

    Args:
        emission: Emitted radiance. Above 1, it also lights the scene.
        normal_texture: Tangent-space normals, +Y up; `normal_scale` scales their tilt.
        bump_texture: Heights (red), from 0 to `bump_height` in the geometry's local units. Ignored
            if there is a `normal_texture`.
        occlusion_texture: Attenuates ambient light and IBL (red), by `occlusion_strength`.
    """

    emission: Attribute[Array] = Attribute(validate_rgb, 0.0)
    emission_texture: Attribute[Texture | None] = _make_texture_attribute()
    normal_texture: Attribute[Texture | None] = _make_texture_attribute()
    normal_scale: Attribute[float] = Attribute(validation.make_float_validator(), 1.0)
    bump_texture: Attribute[Texture | None] = _make_texture_attribute()
    bump_height: Attribute[float] = Attribute(validation.make_float_validator(), 0.01)
    occlusion_texture: Attribute[Texture | None] = _make_texture_attribute()
    occlusion_strength: Attribute[float] = Attribute(_validate_fraction, 1.0)

    @property
    def is_light_source(self) -> bool:
        """Whether its emission is above 1, and so lights the scene."""
        return bool(max(self.emission.tolist()) > 1)


@dataclass(eq=False, repr=False, kw_only=True)
class PhongMaterial(LitMaterial):
    """A matte colour with a highlight, normalised so that `shininess` does not change its energy.

    Args:
        specular: The highlight's colour; 0 gives a Lambert surface.
        shininess: The highlight's exponent.
        shading: Light each pixel with interpolated normals (`phong`) or with its triangle's
            normal (`flat`), or light each vertex and interpolate the result (`gouraud`).
        highlight: Measure the highlight from the half vector (`blinn`) or from the mirrored
            light direction (`phong`).
    """

    specular: Attribute[Array] = Attribute(validate_rgb, 0.04)
    specular_texture: Attribute[Texture | None] = _make_texture_attribute()
    shininess: Attribute[float] = Attribute(validation.make_float_validator(0, 1e6), 32.0)
    shading: Attribute[str] = Attribute(validation.make_choice_validator(*SHADING_MODES), "phong")
    highlight: Attribute[str] = Attribute(
        validation.make_choice_validator(*HIGHLIGHT_MODELS), "blinn"
    )


@dataclass(eq=False, repr=False, kw_only=True)
class PBRMaterial(LitMaterial):
    """glTF's metallic-roughness material, with its extensions.

    Args:
        metallic: 0 for a dielectric, 1 for a metal (blue of its texture).
        roughness: 0 for a mirror, to 1 (green).
        ior: The index of refraction, which sets how much a dielectric reflects.
        specular: Scales that reflection (alpha); `specular_color` tints it at normal incidence.
        transmission: The fraction of light that is transmitted, tinted by the colour (red).
        thickness: Of the solid beneath the surface, in the geometry's local units (green). At 0 the
            surface is thin-walled, and does not refract.
        attenuation_color: The transmittance over `attenuation_distance`, in world
            units, within the solid.
        clearcoat: The weight of a coat lobe (red), with its own roughness (green) and normals.
        sheen: The colour of a grazing-angle lobe for cloth, with its own roughness (alpha).
    """

    metallic: Attribute[float] = Attribute(_validate_fraction, 0.0)
    metallic_texture: Attribute[Texture | None] = _make_texture_attribute()
    roughness: Attribute[float] = Attribute(_validate_fraction, 0.5)
    roughness_texture: Attribute[Texture | None] = _make_texture_attribute()
    ior: Attribute[float] = Attribute(validation.make_float_validator(1, 1e6), 1.5)
    specular: Attribute[float] = Attribute(_validate_fraction, 1.0)
    specular_texture: Attribute[Texture | None] = _make_texture_attribute()
    specular_color: Attribute[Array] = Attribute(validate_rgb, 1.0)
    specular_color_texture: Attribute[Texture | None] = _make_texture_attribute()
    transmission: Attribute[float] = Attribute(_validate_fraction, 0.0)
    transmission_texture: Attribute[Texture | None] = _make_texture_attribute()
    thickness: Attribute[float] = Attribute(validation.make_float_validator(0), 0.0)
    thickness_texture: Attribute[Texture | None] = _make_texture_attribute()
    attenuation_color: Attribute[Array] = Attribute(validate_rgb, 1.0)
    attenuation_distance: Attribute[float | None] = Attribute(
        validation.allow_none(validation.validate_positive), None
    )
    clearcoat: Attribute[float] = Attribute(_validate_fraction, 0.0)
    clearcoat_texture: Attribute[Texture | None] = _make_texture_attribute()
    clearcoat_roughness: Attribute[float] = Attribute(_validate_fraction, 0.0)
    clearcoat_roughness_texture: Attribute[Texture | None] = _make_texture_attribute()
    clearcoat_normal_texture: Attribute[Texture | None] = _make_texture_attribute()
    clearcoat_normal_scale: Attribute[float] = Attribute(validation.make_float_validator(), 1.0)
    sheen: Attribute[Array] = Attribute(validate_rgb, 0.0)
    sheen_texture: Attribute[Texture | None] = _make_texture_attribute()
    sheen_roughness: Attribute[float] = Attribute(_validate_fraction, 0.0)
    sheen_roughness_texture: Attribute[Texture | None] = _make_texture_attribute()
