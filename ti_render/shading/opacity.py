"""Evaluates a material at one point, for rays that cannot wait for a shading batch."""

from ti_render.backend.fastmath import clamp, cross, dot, fast_max, normalize, normalize_l1
from ti_render.backend.schedule import GPU
from ti_render.backend.taichi_internal.records import Row
from ti_render.backend.types import F32, I32, Bool, IVec2, Ref, Vec2, Vec3, func, ti
from ti_render.device_scene.geometry.primitives import load_sphere
from ti_render.device_scene.layout import PBR, SPHERES, DeviceScene, get_vertex_indices
from ti_render.shading import pbr, surface
from ti_render.shading.batch import ShadingBatch
from ti_render.shading.sampler import evaluate_material

NO_GLASS, THIN_GLASS, ALL_GLASS, PLAIN_GLASS = range(4)
"""The glass that `evaluate_opacity` lets light straight through.

| NO_GLASS | None: only alpha is needed |
| THIN_GLASS | Smooth thin walls. Refracted paths carry the light through other glass |
| ALL_GLASS | All. A solid's tint applies on entry |
| PLAIN_GLASS | All, as at normal incidence, with the tint at every face |
"""


@func
def _evaluate_point(
    batch: Ref[ShadingBatch],
    scene: Ref[DeviceScene],
    instance_index: I32,
    triangle: I32,
    barycentrics: Vec2,
    position: Vec3,
    needs_all_maps: Bool,
) -> None:
    """Evaluate the material into lane 0 of `batch`, at mip level 0.

    `barycentrics` locate the point on a triangle, and `position` on a sphere. Unless
    `needs_all_maps`, only alpha and transmission maps are applied.
    """
    instance, tri = scene.instances[instance_index], surface.ShadingTriangle.one()
    shape, material = scene.shapes[instance.shape], scene.materials[instance.material]
    vertices = get_vertex_indices(scene, shape, triangle)
    if ti.static(len(scene.features.shaders)):  # shaders may read the position and normal
        if shape.kind != SPHERES:
            surface.load_shading_triangle(tri, scene, instance_index, triangle, True, material)
        else:
            tri.position = position
            tri.normal = position - load_sphere(scene, instance_index, triangle).xyz
        surface.interpolate_surface(batch, 0, tri, barycentrics)
    color_indices = ti.select(shape.has_face_colors, triangle, vertices)
    surface.load_colors(tri, scene, shape, color_indices, material)
    surface.interpolate_color(batch, 0, tri, barycentrics)
    for uv_set in range(1 + material.has_second_uvs):
        uv, uv_1, uv_2 = surface.load_uvs(scene, ti.select(uv_set, shape.uvs2, shape.uvs), vertices)
        footprint = batch.footprints[uv_set]
        footprint.uv = uv + barycentrics[0] * uv_1 + barycentrics[1] * uv_2
        footprint.dx = 0.0
        footprint.dy = 0.0
    map_count = ti.select(needs_all_maps, material.map_count, material.alpha_map_count)
    evaluate_material(batch, 1, material, material, map_count, scene)


@func
def apply_alpha_cutoff(alpha: F32, material: Ref[Row]) -> F32:
    """Return 0 or 1 for an alpha-masked material, else `alpha` clamped to [0, 1]."""
    mask_alpha = ti.select(alpha >= material.alpha_cutoff, 1.0, 0.0)
    return ti.select(material.alpha_cutoff < 0, clamp(alpha, 0.0, 1.0), mask_alpha)


@func
def evaluate_emission(
    scene: Ref[DeviceScene], instance_index: I32, triangle: I32, barycentrics: Vec2, position: Vec3
) -> Vec3:
    """Return the emitted radiance, multiplied by alpha."""
    batch = ShadingBatch(GPU, scene.features)
    _evaluate_point(batch, scene, instance_index, triangle, barycentrics, position, True)
    emission = batch.material_samples[0].emission
    if ti.static(scene.features.has_transparency):
        material = scene.materials[scene.instances[instance_index].material]
        emission *= apply_alpha_cutoff(batch.material_samples[0].alpha, material)
    return emission


@func
def evaluate_opacity(
    scene: Ref[DeviceScene],
    primitive: IVec2,
    barycentrics: Vec2,
    position: Vec3,
    direction: Vec3,
    is_front: Bool,
    glass_model: I32,
) -> tuple[F32, Vec3]:
    """Return the alpha, and the straight-line transmittance of the covered fraction.

    `primitive` is an instance and its triangle.
    """
    instance_index, triangle = primitive
    batch, instance = ShadingBatch(GPU, scene.features), scene.instances[instance_index]
    shape, material = scene.shapes[instance.shape], scene.materials[instance.material]
    is_glass = (glass_model != NO_GLASS) & (material.model == PBR) & (material.transmission > 0)
    is_glass &= (glass_model != THIN_GLASS) | (not pbr.is_solid(material))
    _evaluate_point(batch, scene, instance_index, triangle, barycentrics, position, is_glass)
    sample, transmittance = batch.material_samples[0], ti.Vector([0.0, 0.0, 0.0])
    if is_glass and (glass_model != THIN_GLASS or pbr.is_straight_transmission(sample, material)):
        cosine, lobes = 1.0, pbr.LobeTerms.one()
        if glass_model != PLAIN_GLASS and shape.kind != SPHERES:
            vertices = get_vertex_indices(scene, shape, triangle)
            _, edge_1, edge_2 = surface.load_corners(scene, instance_index, triangle, vertices)
            cosine = ti.abs(
                dot(normalize(normalize_l1(cross(edge_1, edge_2))), normalize(direction))
            )
        if (glass_model == ALL_GLASS) & pbr.is_solid(material) & (not is_front):
            sample.color = 1.0
        pbr.compute_lobe_terms(lobes, sample, material.ior, cosine, 0.0)
        _specular_albedo, body_albedo = pbr.compute_directional_albedos(
            lobes, sample, pbr.compute_smooth_dfg(cosine)
        )
        transmittance = fast_max(body_albedo * sample.transmission, 0.0)
    return apply_alpha_cutoff(sample.alpha, material), transmittance
