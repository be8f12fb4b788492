"""BSDF evaluation and PDFs for a shading batch.

A material is a mixture of up to four lobes. Sampling selects one lobe at random; the PDF is that of
the whole mixture. A lobe with roughness below `MIN_ROUGHNESS` is a delta lobe: perfect specular
reflection or transmission.
"""

import math

from ti_render.backend.fastmath import clamp, dot, fast_max, max_component, normalize
from ti_render.backend.taichi_internal.records import CompileTime, Lanes, Record, Row
from ti_render.backend.types import F32, I32, Ref, Vec2, Vec3, Vec4, func, ti
from ti_render.device_scene import layout
from ti_render.device_scene.features import Feature
from ti_render.device_scene.layout import DeviceScene
from ti_render.lighting.dfg_table import MIN_ROUGHNESS
from ti_render.shading import pbr, phong
from ti_render.shading.batch import ShadingBatch
from ti_render.shading.ibl import compute_dfg_uv
from ti_render.shading.mip_chains import MipQuery, sample_mip_chain

DIFFUSE, SPECULAR, COAT, TRANSMISSION = range(4)
_MIN_N_DOT_V = 1e-3
# Selection weight floor, since a rough lobe's albedo at other angles is unknown.
_MIN_LOBE_WEIGHT = 0.05

_LobeMixture = Record(
    probabilities=Vec4,  # of selecting each lobe
    roughness=Vec4,
    diffuse_albedo=Vec3,
    specular_albedo=Vec3,
    transmission_albedo=Vec3,
    multiscatter_ratio=F32,  # see `pbr.compute_multiscatter_ratio`
    eta=F32,  # relative IOR: transmitted side over incident side
)
BSDFSample = Record(
    direction=Vec3,
    is_punctual=I32,  # the direction points at a punctual light, which BSDF sampling cannot hit
    includes_delta_lobes=I32,  # evaluate that light's highlight in delta lobes too
    value=Vec3,  # BSDF times cosine
    pdf=F32,
)
Boundary = Record(  # of a solid; for other materials, `eta` is 1 and `is_inside` is 0
    eta=F32,  # as in `_LobeMixture`; 1 between solids of equal IOR
    is_inside=I32,  # the point is hit from inside
)


class BSDFBatch(CompileTime):
    """The BSDFs of a `ShadingBatch` whose material samples, normals and `to_eye` are set."""

    def __init__(self, batch: ShadingBatch) -> None:
        self.batch, lane_count = batch, batch.schedule.shading_batch_size
        self.mixtures, self.lobes = _LobeMixture.lanes(lane_count), pbr.LobeTerms.lanes(lane_count)


@func
def bend_normal_to_eye(normal: Vec3, to_eye: Vec3) -> Vec3:
    """Normalise `normal`, and bend it towards `to_eye` if it faces away.

    Interpolation and normal mapping can both produce back-facing shading normals.
    """
    unit_normal = normalize(normal)
    return normalize(unit_normal + to_eye * fast_max(_MIN_N_DOT_V - dot(unit_normal, to_eye), 0.0))


@func
def _sum_channels(color: Vec3) -> F32:
    return color[0] + color[1] + color[2]


@func
def _normalize_weights(weights: Vec4) -> Vec4:
    return weights * (1 / (weights[0] + weights[1] + weights[2] + weights[3] + 1e-30))


@func
def _prepare_phong_lobes(bsdfs: Ref[BSDFBatch], count: I32, material: Ref[Row]) -> None:
    """Set the lobe mixture. The highlight is sampled as a GGX lobe of equal width (Walter et
    al., 2007)."""
    blinn_exponent = material.shininess * ti.select(material.highlight == phong.BLINN, 1, 4)
    roughness = fast_max(ti.sqrt(ti.sqrt(2 / (blinn_exponent + 2))), MIN_ROUGHNESS)
    for k in range(count):
        mixture, color = bsdfs.mixtures[k], bsdfs.batch.material_samples[k].color
        specular_weight = _sum_channels(bsdfs.batch.get_material_sample(k, material).specular)
        mixture.probabilities = _normalize_weights(
            ti.Vector([_sum_channels(color) + 0.1 * specular_weight, specular_weight, 0.0, 0.0])
        )
        mixture.roughness = [1.0, roughness, 1.0, 1.0]
        mixture.diffuse_albedo = color
        mixture.eta = 1.0


@func
def adapt_to_boundary(sample: Ref[Row], boundary: Ref[Row]) -> None:
    """From inside, a solid is plain glass: its tint was applied on entry. Between solids of equal
    IOR, a dielectric neither reflects nor scatters.
    """
    is_inside, is_matched = boundary.is_inside != 0, boundary.eta == 1
    sample.color = ti.select(is_inside, 1.0, sample.color)
    sample.sheen = ti.select(is_inside, 0.0, sample.sheen)
    sample.metallic = ti.select(is_inside, 0.0, sample.metallic)
    sample.coat = ti.select(is_inside, 0.0, sample.coat)
    sample.transmission = ti.select(is_inside, 1.0, sample.transmission)
    specular_weight = ti.select(is_inside, 1.0, sample.specular_weight)
    sample.specular_weight = ti.select(is_matched, 0.0, specular_weight)
    sample.roughness = sample.roughness * ti.select(is_matched, sample.metallic, 1.0)


@func
def _prepare_pbr_lobes(
    bsdfs: Ref[BSDFBatch],
    count: I32,
    material: Ref[Row],
    boundaries: Ref[Lanes],
    scene: Ref[DeviceScene],
) -> None:
    """Set the lobe terms, albedos and selection probabilities from the DFG table."""
    batch = bsdfs.batch
    dfg_queries = MipQuery.lanes(batch.schedule.shading_batch_size)
    sheen_dfg = MipQuery.lanes(batch.schedule.shading_batch_size)
    for k in range(count):
        bsdfs.mixtures[k].eta, sheen_dfg[k].radiance = 1.0, 0.0
    if ti.static(batch.features.has_transparency):
        if pbr.is_solid(material):
            for k in range(count):
                bsdfs.mixtures[k].eta = boundaries[k].eta
                adapt_to_boundary(batch.material_samples[k], boundaries[k])
    for is_base in range(ti.select(max_component(material.sheen) > 0, 0, 1), 2):
        for k in range(count):
            material_sample = batch.material_samples[k]
            roughness = ti.select(
                is_base, material_sample.roughness, material_sample.sheen_roughness
            )
            dfg_queries[k].uv = compute_dfg_uv(batch.shading_geometry[k].n_dot_v, roughness)
            dfg_queries[k].level = 0.0
        sample_mip_chain(dfg_queries, count, layout.DFG_TABLE, scene, batch.schedule)
        for k in range(count * (1 - is_base)):
            sheen_dfg[k].radiance = dfg_queries[k].radiance
    for k in range(count):
        geometry, sheen_albedo = batch.shading_geometry[k], sheen_dfg[k].radiance[2]
        coat_n_dot_v = dot(geometry.coat_normal, geometry.to_eye)
        ior = ti.select(pbr.is_solid(material), bsdfs.mixtures[k].eta, material.ior)
        pbr.compute_lobe_terms(
            bsdfs.lobes[k], batch.material_samples[k], ior, coat_n_dot_v, sheen_albedo
        )
    for k in range(count):
        material_sample = batch.material_samples[k]
        lobes = bsdfs.lobes[k]
        mixture = bsdfs.mixtures[k]
        is_delta, is_solid = material_sample.roughness < MIN_ROUGHNESS, mixture.eta != 1
        smooth_dfg = pbr.compute_smooth_dfg(
            pbr.compute_fresnel_cosine(batch.shading_geometry[k].n_dot_v, mixture.eta)
        )
        dfg = ti.select(is_delta | (mixture.eta < 1), smooth_dfg, dfg_queries[k].radiance)
        mixture.specular_albedo, body_albedo = pbr.compute_directional_albedos(
            lobes, material_sample, dfg
        )
        mixture.diffuse_albedo = body_albedo * (1 - material_sample.transmission)
        mixture.transmission_albedo = body_albedo * material_sample.transmission
        mixture.multiscatter_ratio = pbr.compute_multiscatter_ratio(dfg)
        weight_floor = ti.select(is_delta, 0.0, 3 * _MIN_LOBE_WEIGHT)
        diffuse_weight = _sum_channels(
            mixture.diffuse_albedo
            + material_sample.sheen * (sheen_dfg[k].radiance[2] + _MIN_LOBE_WEIGHT)
        )
        mixture.probabilities = _normalize_weights(
            ti.Vector(
                [
                    diffuse_weight,
                    _sum_channels(mixture.specular_albedo)
                    + weight_floor * lobes.f90 * (1 + max_component(lobes.f0)) / 4,
                    3 * (1 - lobes.coat_transmittance),
                    _sum_channels(mixture.transmission_albedo)
                    + ti.select(is_solid, weight_floor * material_sample.transmission, 0.0),
                ]
            )
        )
        transmission_roughness = pbr.compute_transmission_roughness(material_sample, material)
        mixture.roughness = [
            1.0,
            material_sample.roughness,
            material_sample.coat_roughness,
            transmission_roughness,
        ]


@func
def prepare_bsdfs(
    bsdfs: Ref[BSDFBatch],
    count: I32,
    material: Ref[Row],
    boundaries: Ref[Lanes],
    scene: Ref[DeviceScene],
) -> None:
    """Set up the first `count` BSDFs. `boundaries` has a `Boundary` for each."""
    batch = bsdfs.batch
    for k in range(count):
        point, geometry = batch.points[k], batch.shading_geometry[k]
        point.normal = bend_normal_to_eye(point.normal, geometry.to_eye)
        geometry.n_dot_v = dot(point.normal, geometry.to_eye)
    if material.model != layout.PBR:
        _prepare_phong_lobes(bsdfs, count, material)
    elif ti.static(batch.features.includes(Feature.PBR)):
        for k in range(count):
            geometry = batch.shading_geometry[k]
            coat_normal = bend_normal_to_eye(geometry.coat_normal, geometry.to_eye)
            geometry.coat_normal = ti.select(
                material.has_tangents, coat_normal, batch.points[k].normal
            )
        _prepare_pbr_lobes(bsdfs, count, material, boundaries, scene)


@func
def _weight_lobe(
    bsdf_sample: Ref[Row], mixture: Ref[Row], lobe: Ref[int], value_and_pdf: Vec2, cosine: F32
) -> Vec2:
    """Return a lobe's value times `cosine`, and its PDF times its selection probability.

    Both are 0 for a delta lobe, except that `includes_delta_lobes` keeps the value.
    """
    is_rough = mixture.roughness[lobe] >= MIN_ROUGHNESS
    value = ti.select(
        (is_rough | (bsdf_sample.includes_delta_lobes != 0)) & (cosine > 0),
        value_and_pdf[0] * cosine,
        0.0,
    )
    return ti.Vector(
        [
            value,
            ti.select(is_rough & (cosine > 0), value_and_pdf[1] * mixture.probabilities[lobe], 0.0),
        ]
    )


@func
def _add_specular_lobe(
    bsdfs: Ref[BSDFBatch], bsdf_samples: Ref[Lanes], first_lane: I32, count: I32, material: Ref[Row]
) -> None:
    for k in range(count):
        geometry = bsdfs.batch.shading_geometry[k]
        mixture = bsdfs.mixtures[k]
        bsdf_sample = bsdf_samples[first_lane + k]
        ggx = pbr.evaluate_ggx(
            mixture.roughness[SPECULAR], geometry.n_dot_l, geometry.n_dot_v, geometry.l_dot_v
        )
        geometry.scratch, pdf = _weight_lobe(bsdf_sample, mixture, SPECULAR, ggx, geometry.n_dot_l)
        bsdf_sample.pdf = bsdf_sample.pdf + pdf
    if material.model != layout.PBR:
        for k in range(count):
            geometry = bsdfs.batch.shading_geometry[k]
            specular = bsdfs.batch.get_material_sample(k, material).specular
            log2_highlight = phong.compute_log2_highlight(
                material, geometry.n_dot_l, geometry.n_dot_v, geometry.l_dot_v
            )
            brdf = phong.evaluate_brdf(
                material, bsdfs.mixtures[k].diffuse_albedo, specular, log2_highlight
            )
            bsdf_samples[first_lane + k].value = brdf * fast_max(geometry.n_dot_l, 0.0)
    elif ti.static(bsdfs.batch.features.includes(Feature.PBR)):
        # Punctual lights use glTF's formula unchanged, as in every method. Other light is
        # normalised to the energy-conserving albedos that the rasterizer uses for IBL.
        for k in range(count):
            geometry = bsdfs.batch.shading_geometry[k]
            mixture = bsdfs.mixtures[k]
            bsdf_sample = bsdf_samples[first_lane + k]
            lobes, v_dot_h = bsdfs.lobes[k], pbr.compute_v_dot_h(geometry.l_dot_v)
            schlick_weight = pbr.compute_schlick_weight(
                pbr.compute_fresnel_cosine(v_dot_h, mixture.eta)
            )
            specular = pbr.evaluate_specular_brdf(lobes, geometry.scratch, schlick_weight)
            gltf_diffuse = pbr.evaluate_diffuse_brdf(
                lobes, bsdfs.batch.material_samples[k], schlick_weight
            ) * fast_max(geometry.n_dot_l, 0.0)
            energy_conserving = bsdf_sample.value + specular * (
                lobes.f0 * mixture.multiscatter_ratio
            )
            bsdf_sample.value = specular + ti.select(
                bsdf_sample.is_punctual, gltf_diffuse, energy_conserving
            )


@func
def _add_sheen_and_coat_lobes(
    bsdfs: Ref[BSDFBatch], bsdf_samples: Ref[Lanes], first_lane: I32, count: I32, material: Ref[Row]
) -> None:
    if max_component(material.sheen) > 0:
        for k in range(count):
            geometry, bsdf_sample = bsdfs.batch.shading_geometry[k], bsdf_samples[first_lane + k]
            brdf = pbr.evaluate_sheen_brdf(
                bsdfs.lobes[k],
                bsdfs.batch.material_samples[k],
                geometry.n_dot_l,
                geometry.n_dot_v,
                geometry.l_dot_v,
            )
            bsdf_sample.value = bsdf_sample.value + brdf * fast_max(geometry.n_dot_l, 0.0)
    if material.coat > 0:
        for k in range(count):
            geometry, bsdf_sample = bsdfs.batch.shading_geometry[k], bsdf_samples[first_lane + k]
            cosine = dot(geometry.coat_normal, bsdf_sample.direction)
            ggx = pbr.evaluate_coat_brdf(
                bsdfs.lobes[k], bsdfs.batch.material_samples[k], cosine, geometry.l_dot_v
            )
            value, pdf = _weight_lobe(bsdf_sample, bsdfs.mixtures[k], COAT, ggx, cosine)
            bsdf_sample.value, bsdf_sample.pdf = bsdf_sample.value + value, bsdf_sample.pdf + pdf


@func
def _add_transmission_lobe(
    bsdfs: Ref[BSDFBatch], bsdf_samples: Ref[Lanes], first_lane: I32, count: I32, material: Ref[Row]
) -> None:
    """Add the rough BTDF.

    A solid refracts at each microfacet (Walter et al., 2007). A thin wall mirrors the reflection
    lobe through the surface (KHR_materials_transmission). Radiance is not scaled by the change of
    IOR, which cancels on exit.
    """
    for k in range(count):
        geometry = bsdfs.batch.shading_geometry[k]
        mixture = bsdfs.mixtures[k]
        bsdf_sample = bsdf_samples[first_lane + k]
        n_dot_t, eta, roughness = -geometry.n_dot_l, mixture.eta, mixture.roughness[TRANSMISSION]
        ggx = pbr.evaluate_ggx(
            roughness, n_dot_t, geometry.n_dot_v, geometry.l_dot_v + 2 * n_dot_t * geometry.n_dot_v
        )
        thin_tint = mixture.transmission_albedo * ti.select(
            material.ior >= 1.5, 1 + mixture.multiscatter_ratio, 1.0
        )

        half_scale = ti.rsqrt(1 + eta * eta + 2 * eta * geometry.l_dot_v + 1e-12)
        half_scale *= ti.select(eta > 1, -1.0, 1.0)
        n_dot_h = (geometry.n_dot_v - eta * n_dot_t) * half_scale
        v_dot_h = (1 + eta * geometry.l_dot_v) * half_scale
        l_dot_h = (geometry.l_dot_v + eta) * half_scale
        alpha_squared = pbr.compute_alpha_squared(roughness)
        ndf = pbr.evaluate_ggx_ndf(alpha_squared, clamp(n_dot_h * n_dot_h, 0.0, 1.0))
        ndf *= -4 * v_dot_h * l_dot_h * (eta * half_scale) * (eta * half_scale)
        visibility, eye_visibility = pbr.evaluate_smith_visibility(
            alpha_squared, n_dot_t, geometry.n_dot_v
        )
        is_valid = (n_dot_h > 0) & (v_dot_h > 0) & (l_dot_h < 0)
        ggx = ti.select(
            eta == 1, ggx, ti.select(is_valid, ti.Vector([visibility, eye_visibility]) * ndf, 0.0)
        )
        schlick_weight = pbr.compute_schlick_weight(pbr.compute_fresnel_cosine(v_dot_h, eta))
        material_sample = bsdfs.batch.material_samples[k]
        solid_tint = (
            pbr.compute_body_transmittance(bsdfs.lobes[k], material_sample, schlick_weight)
            * material_sample.transmission
        )

        value, pdf = _weight_lobe(bsdf_sample, mixture, TRANSMISSION, ggx, n_dot_t)
        value = ti.select(roughness < MIN_ROUGHNESS, 0.0, value)
        bsdf_sample.value = bsdf_sample.value + ti.select(eta == 1, thin_tint, solid_tint) * value
        bsdf_sample.pdf = bsdf_sample.pdf + pdf


@func
def evaluate_bsdfs(
    bsdfs: Ref[BSDFBatch], bsdf_samples: Ref[Lanes], first_lane: I32, count: I32, material: Ref[Row]
) -> None:
    """Set `value` and `pdf` of `bsdf_samples[first_lane + k]` from its `direction`, over all
    non-delta lobes."""
    batch = bsdfs.batch
    for k in range(count):
        geometry = batch.shading_geometry[k]
        mixture = bsdfs.mixtures[k]
        bsdf_sample = bsdf_samples[first_lane + k]
        geometry.n_dot_l = dot(batch.points[k].normal, bsdf_sample.direction)
        geometry.l_dot_v = dot(geometry.to_eye, bsdf_sample.direction)
        lambert = fast_max(geometry.n_dot_l, 0.0) * (1 / math.pi)
        bsdf_sample.value = mixture.diffuse_albedo * lambert
        bsdf_sample.pdf = mixture.probabilities[DIFFUSE] * lambert
    if (material.model == layout.PBR) | (max_component(material.specular) > 0):
        _add_specular_lobe(bsdfs, bsdf_samples, first_lane, count, material)
    if ti.static(batch.features.includes(Feature.PBR)):
        _add_sheen_and_coat_lobes(bsdfs, bsdf_samples, first_lane, count, material)
    if ti.static(batch.features.has_transparency):
        if material.transmission > 0:
            _add_transmission_lobe(bsdfs, bsdf_samples, first_lane, count, material)
