"""Samples directions from the lobe mixtures of `bsdf`, and weights the samples."""

from ti_render.backend.fastmath import dot, fast_max
from ti_render.backend.taichi_internal.records import Record, Row
from ti_render.backend.types import F32, I32, Ref, Vec2, Vec3, Vec4, func, ti
from ti_render.device_scene.features import Feature
from ti_render.lighting.dfg_table import MIN_ROUGHNESS
from ti_render.shading import pbr
from ti_render.shading.bsdf import COAT, DIFFUSE, SPECULAR, TRANSMISSION, BSDFBatch
from ti_render.shading.warps import sample_ggx_visible_normal, transform_from_tangent_plane

LobeSelection = Record(lobe=I32, is_delta=I32, is_invalid=I32)


@func
def _select_lobe_value(values: Vec4, lobe: I32) -> F32:
    low_value, high_value = ti.select(lobe & 1, values.yw, values.xz)
    return ti.select(lobe & 2, high_value, low_value)


@func
def sample_bsdf(
    bsdfs: Ref[BSDFBatch],
    k: I32,
    u_lobe: F32,
    disk_point: Vec2,
    bsdf_sample: Ref[Row],
    selection: Ref[Row],
) -> None:
    """Select a lobe with `u_lobe` in [0, 1), and sample a direction with `disk_point` in the
    unit disk.

    Call `evaluate_bsdfs` afterwards to set the sample's `value` and `pdf`.
    """
    mixture = bsdfs.mixtures[k]
    geometry = bsdfs.batch.shading_geometry[k]
    normal = bsdfs.batch.points[k].normal
    p_diffuse, p_specular, p_coat, p_transmission = mixture.probabilities
    lobe = ti.select((u_lobe >= p_diffuse) & (p_specular > 0), SPECULAR, DIFFUSE)
    if ti.static(bsdfs.batch.features.includes(Feature.PBR)):
        lobe = ti.select((u_lobe >= p_diffuse + p_specular) & (p_coat > 0), COAT, lobe)
        lobe = ti.select(
            (u_lobe >= p_diffuse + p_specular + p_coat) & (p_transmission > 0), TRANSMISSION, lobe
        )
        normal = ti.select(lobe == COAT, geometry.coat_normal, normal)
    roughness = _select_lobe_value(mixture.roughness, lobe)
    is_delta, to_eye = roughness < MIN_ROUGHNESS, ti.select(lobe, geometry.to_eye, normal)
    microfacet_normal = sample_ggx_visible_normal(
        normal, to_eye, ti.select(is_delta, 0.0, roughness * roughness), disk_point
    )
    v_dot_h = dot(microfacet_normal, to_eye)
    direction = ti.select(lobe, 2 * v_dot_h * microfacet_normal - to_eye, microfacet_normal)
    outgoing_cosine = dot(direction, normal)
    if ti.static(bsdfs.batch.features.has_transparency):
        refracted = pbr.refract(to_eye, microfacet_normal, v_dot_h, mixture.eta)
        is_refracted = mixture.eta != 1
        refracted_cosine = ti.select(
            pbr.compute_refracted_cosine(v_dot_h, mixture.eta) > 0, -dot(refracted, normal), 0.0
        )
        transmitted = ti.select(is_refracted, refracted, direction - 2 * outgoing_cosine * normal)
        direction = ti.select(lobe == TRANSMISSION, transmitted, direction)
        outgoing_cosine = ti.select(
            (lobe == TRANSMISSION) & is_refracted, refracted_cosine, outgoing_cosine
        )
    bsdf_sample.direction = direction
    bsdf_sample.is_punctual = False
    bsdf_sample.includes_delta_lobes = False
    selection.lobe, selection.is_delta, selection.is_invalid = lobe, is_delta, outgoing_cosine <= 0


@func
def sample_lambert(
    normal: Vec3, disk_point: Vec2, bsdf_sample: Ref[Row], selection: Ref[Row]
) -> None:
    """As `sample_bsdf`, but faster, for a BSDF whose only lobe is diffuse (Malley's method)."""
    cosine = ti.sqrt(
        fast_max(1 - disk_point[0] * disk_point[0] - disk_point[1] * disk_point[1], 1e-12)
    )
    bsdf_sample.direction = transform_from_tangent_plane(normal, disk_point) + normal * cosine
    bsdf_sample.is_punctual, bsdf_sample.includes_delta_lobes = False, False
    selection.lobe, selection.is_delta, selection.is_invalid = DIFFUSE, False, False


@func
def compute_sample_weight(
    bsdfs: Ref[BSDFBatch], k: I32, bsdf_sample: Ref[Row], selection: Ref[Row]
) -> Vec3:
    """Return the throughput multiplier of an evaluated sample: BSDF times cosine over PDF."""
    value, pdf = bsdf_sample.value, bsdf_sample.pdf
    if ti.static(bsdfs.batch.features.includes(Feature.PBR)):
        mixture = bsdfs.mixtures[k]
        albedo = ti.select(
            selection.lobe == TRANSMISSION, mixture.transmission_albedo, mixture.specular_albedo
        )
        albedo = ti.select(selection.lobe == COAT, 1 - bsdfs.lobes[k].coat_transmittance, albedo)
        value = ti.select(selection.is_delta, albedo, value)
        pdf = ti.select(
            selection.is_delta, _select_lobe_value(mixture.probabilities, selection.lobe), pdf
        )
    is_valid = (selection.is_invalid == 0) & (pdf > 1e-20)
    return ti.select(is_valid, value * (1 / pdf), 0.0)
