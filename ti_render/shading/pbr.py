"""glTF's metallic-roughness BSDF (Appendix B of its specification).

Includes the specular, IOR, transmission, sheen and clearcoat extensions. Each function handles one
point and one pair of directions, and serves both engines. `roughness` is perceptual: GGX's alpha is
its square.
"""

import math

from ti_render.backend.fastmath import clamp, exp2, fast_max, fast_min, log2, max_component, mix
from ti_render.backend.taichi_internal.records import Record, Row
from ti_render.backend.types import F32, Bool, Ref, Vec2, Vec3, func, ti
from ti_render.lighting.dfg_table import MIN_ROUGHNESS, MIN_SHEEN_ROUGHNESS

_COAT_F0 = 0.04  # an IOR of 1.5
_MIN_N_DOT_V = 1e-4  # interpolated and mapped normals can face away from the eye

LobeTerms = Record(
    f0=Vec3,  # base layer's reflectance at normal incidence; `f90` is at grazing incidence
    f90=F32,
    dielectric_f0=F32,  # largest channel of the non-metallic F0
    body_color=Vec3,  # tint of the light that enters the dielectric
    coat_transmittance=F32,
    base_weight=F32,  # transmittance of the clearcoat and the sheen together
    coat_n_dot_v=F32,
)
"""The BSDF terms that do not depend on the light direction."""


@func
def compute_schlick_weight(cosine: F32) -> F32:
    """Return (1 - cosine)^5, which interpolates from F0 to F90 (Schlick, 1994)."""
    x = clamp(1 - cosine, 0.0, 1.0)
    return (x * x) * (x * x) * x


@func
def compute_lobe_terms(
    lobes: Ref[Row], sample: Ref[Row], ior: F32, coat_n_dot_v: F32, sheen_albedo: F32
) -> None:
    """Fill the `LobeTerms` row `lobes` from the `MaterialSample` row `sample`."""
    root_f0 = (ior - 1) / (ior + 1)
    dielectric_f0 = fast_min(root_f0 * root_f0 * sample.specular, 1.0) * sample.specular_weight
    lobes.f0 = mix(dielectric_f0, sample.color, sample.metallic)
    lobes.f90 = mix(sample.specular_weight, 1.0, sample.metallic)
    lobes.dielectric_f0 = max_component(dielectric_f0)
    lobes.body_color = sample.color * (1 - sample.metallic)
    lobes.coat_transmittance = 1 - sample.coat * mix(
        _COAT_F0, 1.0, compute_schlick_weight(coat_n_dot_v)
    )
    lobes.base_weight = lobes.coat_transmittance * fast_max(
        1 - max_component(sample.sheen) * sheen_albedo, 0.0
    )
    lobes.coat_n_dot_v = coat_n_dot_v


@func
def compute_refracted_cosine(cosine: F32, eta: F32) -> F32:
    """Apply Snell's law, or return 0 on total internal reflection.

    `eta` is the IOR of the transmitted side over that of the incident side.
    """
    return ti.sqrt(fast_max(1 - (1 - cosine * cosine) / (eta * eta), 0.0))


@func
def refract(to_eye: Vec3, normal: Vec3, cosine: F32, eta: F32) -> Vec3:
    """Return the refracted direction. `cosine` is `dot(normal, to_eye)`."""
    return (cosine / eta - compute_refracted_cosine(cosine, eta)) * normal - to_eye / eta


@func
def compute_fresnel_cosine(cosine: F32, eta: F32) -> F32:
    """Return the cosine in the medium of lower IOR, which Schlick's approximation requires."""
    return ti.select(eta < 1, compute_refracted_cosine(cosine, eta), cosine)


@func
def compute_smooth_dfg(cosine: F32) -> Vec3:
    """Return the DFG table's value for a perfectly smooth surface."""
    schlick_weight = compute_schlick_weight(cosine)
    return ti.Vector([1 - schlick_weight, schlick_weight, 0.0])


@func
def is_solid(material: Ref[Row]) -> Bool:
    """Whether the material is a refractive volume, as opposed to a thin wall."""
    return (material.thickness > 0) & (material.ior > 1) & (material.transmission > 0)


@func
def compute_transmission_roughness(sample: Ref[Row], material: Ref[Row]) -> F32:
    """Return the BTDF's roughness. A thin wall's falls to 0 as its IOR approaches 1."""
    return sample.roughness * ti.select(
        is_solid(material), 1.0, fast_min(2 * material.ior - 2, 1.0)
    )


@func
def is_straight_transmission(sample: Ref[Row], material: Ref[Row]) -> Bool:
    """Whether transmitted light keeps its direction: the material is a smooth thin wall."""
    return (not is_solid(material)) & (
        compute_transmission_roughness(sample, material) < MIN_ROUGHNESS
    )


@func
def compute_alpha_squared(roughness: F32) -> F32:
    clamped = fast_max(roughness, MIN_ROUGHNESS)
    return (clamped * clamped) * (clamped * clamped)


@func
def evaluate_ggx_ndf(alpha_squared: F32, n_dot_h_squared: F32) -> F32:
    """The GGX normal distribution function D (Trowbridge and Reitz, 1975)."""
    denominator = n_dot_h_squared * alpha_squared + (1 - n_dot_h_squared)
    return alpha_squared * (1 / math.pi) / (denominator * denominator)


@func
def evaluate_smith_visibility(alpha_squared: F32, n_dot_l: F32, n_dot_v: F32) -> tuple[F32, F32]:
    """Return height-correlated G2 / (4 n.l n.v), and G1(v) / (4 n.v) (Heitz, 2014)."""
    cos_l, cos_v = fast_max(n_dot_l, 0.0), fast_max(n_dot_v, _MIN_N_DOT_V)
    root_l = ti.sqrt(cos_l * cos_l * (1 - alpha_squared) + alpha_squared)
    root_v = ti.sqrt(cos_v * cos_v * (1 - alpha_squared) + alpha_squared)
    return 0.5 / (cos_l * root_v + cos_v * root_l), 0.5 / (cos_v + root_v)


@func
def _compute_n_dot_h_squared(n_dot_l: F32, n_dot_v: F32, l_dot_v: F32) -> F32:
    cosine_sum = fast_max(n_dot_l + n_dot_v, 0.0)
    return fast_min(cosine_sum * cosine_sum / (2.0000002 + 2 * l_dot_v), 1.0)


@func
def evaluate_ggx(roughness: F32, n_dot_l: F32, n_dot_v: F32, l_dot_v: F32) -> Vec2:
    """Return the specular lobe without its Fresnel term, and the PDF of visible normal sampling."""
    alpha_squared = compute_alpha_squared(roughness)
    ndf = evaluate_ggx_ndf(alpha_squared, _compute_n_dot_h_squared(n_dot_l, n_dot_v, l_dot_v))
    visibility, eye_visibility = evaluate_smith_visibility(alpha_squared, n_dot_l, n_dot_v)
    return ti.Vector([visibility, eye_visibility]) * ndf


@func
def compute_v_dot_h(l_dot_v: F32) -> F32:
    """Return the cosine between the view direction and the half vector."""
    return ti.sqrt(fast_max(0.5 + 0.5 * l_dot_v, 0.0))


@func
def compute_body_transmittance(lobes: Ref[Row], sample: Ref[Row], schlick_weight: F32) -> Vec3:
    """Return the fraction of light that one microfacet transmits into the dielectric."""
    fresnel_transmittance = 1 - mix(lobes.dielectric_f0, sample.specular_weight, schlick_weight)
    return lobes.body_color * (fresnel_transmittance * lobes.base_weight)


@func
def evaluate_diffuse_brdf(lobes: Ref[Row], sample: Ref[Row], schlick_weight: F32) -> Vec3:
    return compute_body_transmittance(lobes, sample, schlick_weight) * (
        (1 - sample.transmission) * (1 / math.pi)
    )


@func
def evaluate_specular_brdf(lobes: Ref[Row], ggx_value: F32, schlick_weight: F32) -> Vec3:
    """Apply the Fresnel term to `ggx_value`, the first component of `evaluate_ggx`."""
    return mix(lobes.f0, lobes.f90, schlick_weight) * (ggx_value * lobes.base_weight)


@func
def evaluate_sheen_brdf(
    lobes: Ref[Row], sample: Ref[Row], n_dot_l: F32, n_dot_v: F32, l_dot_v: F32
) -> Vec3:
    """The Charlie NDF (Conty and Kulla, 2017) with Neubelt and Pettineo's (2013) visibility
    term."""
    clamped = fast_max(sample.sheen_roughness, MIN_SHEEN_ROUGHNESS)
    inverse_alpha = 1 / (clamped * clamped)
    sine_squared = fast_max(1 - _compute_n_dot_h_squared(n_dot_l, n_dot_v, l_dot_v), 1e-6)
    ndf = (2 + inverse_alpha) * exp2(0.5 * inverse_alpha * log2(sine_squared)) * (0.5 / math.pi)
    cos_l, cos_v = fast_max(n_dot_l, 0.0), fast_max(n_dot_v, _MIN_N_DOT_V)
    return sample.sheen * (lobes.coat_transmittance * ndf / (4 * (cos_l + cos_v - cos_l * cos_v)))


@func
def evaluate_coat_brdf(lobes: Ref[Row], sample: Ref[Row], coat_n_dot_l: F32, l_dot_v: F32) -> Vec2:
    """Return the clearcoat lobe's value and PDF."""
    value_and_pdf = evaluate_ggx(sample.coat_roughness, coat_n_dot_l, lobes.coat_n_dot_v, l_dot_v)
    return value_and_pdf * ti.Vector([1 - lobes.coat_transmittance, 1.0])


@func
def compute_multiscatter_ratio(dfg: Vec3) -> F32:
    """Return the ratio of multiple-scattering to single-scattering energy between microfacets."""
    return 1 / fast_max(dfg[0] + dfg[1], 0.1) - 1


@func
def compute_directional_albedos(lobes: Ref[Row], sample: Ref[Row], dfg: Vec3) -> tuple[Vec3, Vec3]:
    """Return the base layer's specular albedo, and the fraction of light that enters the
    dielectric.

    `dfg` is a sample of the DFG table. Multiple scattering is compensated (Turquin, 2019), so a
    white surface of any roughness conserves energy.
    """
    multiscatter = compute_multiscatter_ratio(dfg)
    specular = (lobes.f0 * dfg[0] + lobes.f90 * dfg[1]) * (1 + lobes.f0 * multiscatter)
    dielectric = lobes.dielectric_f0 * dfg[0] + sample.specular_weight * dfg[1]
    transmitted = fast_max(1 - dielectric * (1 + lobes.dielectric_f0 * multiscatter), 0.0)
    return specular * lobes.base_weight, lobes.body_color * (transmitted * lobes.base_weight)
