"""Samples light sources for next-event estimation, and evaluates their PDFs for MIS."""

import math

from ti_render.backend.fastmath import (
    cross,
    dot,
    fast_max,
    fast_min,
    normalize,
    normalize_l1,
)
from ti_render.backend.taichi_internal.records import Record, Row, Table
from ti_render.backend.types import F32, I32, Bool, Ref, Vec2, Vec3, WordArray, func, ti
from ti_render.device_scene.geometry.primitives import compute_sphere_chord, load_sphere
from ti_render.device_scene.layout import (
    ABSENT,
    SPHERES,
    DeviceScene,
    Scalar,
    get_vertex_indices,
)
from ti_render.shading.direct_light import (
    compute_direction_to,
    compute_shape_attenuation,
    compute_spot_falloff,
)
from ti_render.shading.opacity import evaluate_emission
from ti_render.shading.surface import TriangleCorners, gather_corners
from ti_render.shading.warps import (
    sample_concentric_disk,
    sample_spherical_cap,
    sample_uniform_triangle,
    transform_from_tangent_plane,
)
from ti_render.trace.bvh.nodes import DeviceBVH
from ti_render.trace.integrators.surfaces import TracedBatch, compute_ray_offset
from ti_render.trace.sampling.cdf import get_probability, remap_sample, search_cdf
from ti_render.trace.sampling.light_distribution import ENVIRONMENT_SOURCE, LightSource
from ti_render.trace.sampling.light_tree import descend_light_tree

LightSample = Record(
    source=I32,
    source_index=I32,  # its `LightSource` row
    u=Vec2,  # the random pair, remapped after each choice
    primitive=I32,  # of an emitter
    primitive_cdf=Vec2,  # the bounds of its interval in the area CDF
    direction=Vec3,
    radiance=Vec3,  # irradiance, for a punctual light
    pdf=F32,  # per solid angle; the selection probability, for a punctual light
    target=Vec3,  # the shadow ray's end point, or its direction if `is_distant`
    is_distant=I32,
    casts_shadows=I32,
    is_triangle=I32,  # if so, `finish_triangle_sample` completes it from the fields below
    **TriangleCorners.types,
    barycentrics=Vec2,
    axis_mixing=F32,
    radius=F32,  # of a sphere, whose centre is `position`
    emitting_side=F32,  # 1 for the counter-clockwise side, -1 for the other, 0 for both
)
PER_SOURCE_COLUMNS = ("radiance", "axis_mixing", "is_triangle", "emitting_side", "linear", "offset")


def _get_sources(distribution: WordArray, params: Row) -> Table:
    return LightSource.table(distribution, params.source_count + 1)


@func
def _compute_cap_height(to_centre: Vec3, radius: F32) -> F32:
    """Return 1 - cos(half-angle) of the cone that a sphere subtends; 0 from inside the sphere."""
    sine_squared = radius * radius / dot(to_centre, to_centre)
    cap_height = sine_squared / (1 + ti.sqrt(fast_max(1 - sine_squared, 0.0)))
    return ti.select(sine_squared < 1, cap_height, 0.0)


@func
def compute_emitter_pdf(
    batch: Ref[TracedBatch],
    k: I32,
    distribution: Ref[WordArray],
    params: Ref[Row],
    scene: Ref[DeviceScene],
) -> F32:
    """Return the solid-angle PDF with which the previous vertex samples point `k` as a light."""
    path, hit, area, pdf = batch.paths[k], batch.hits[k], batch.interactions[k].area, 0.0
    first_source = batch.bvh.instances[hit.instance].first_light_source
    if (first_source != ABSENT) & (params.source_count > 0):
        sources = _get_sources(distribution, params)
        source = sources[first_source + hit.triangle // sources[first_source].primitive_count]
        cosine = ti.abs(dot(batch.points[k].face_normal, path.direction))
        solid_angle = area * cosine / (hit.distance * hit.distance)
        if ti.static(scene.features.has_non_mesh_primitives):
            if area < 0:
                to_centre = load_sphere(scene, hit.instance, hit.triangle).xyz - path.origin
                solid_angle = 2 * math.pi * _compute_cap_height(to_centre, -area)
        if (source.leaf != ABSENT) & (solid_angle > 0):
            _light, probability, _u = descend_light_tree(
                distribution, params, path.origin, path.light_normal, 0.0, source.leaf
            )
            probability *= (1 - params.distant_probability) * get_probability(
                distribution, source.cdf_start + hit.triangle - source.first_primitive
            )
            pdf = probability / solid_angle
    return pdf


@func
def _sample_punctual_light(
    light_sample: Ref[Row], light: Ref[Row], position: Vec3, u: Vec2
) -> None:
    """The light's `size` only softens its shadow, as under `Raster`."""
    direction, inverse_distance = compute_direction_to(light.position_homogeneous, position)
    sqrt_attenuation = compute_spot_falloff(light, direction) * inverse_distance
    if light.has_shape_attenuation:
        sqrt_attenuation *= ti.sqrt(
            compute_shape_attenuation(light, direction, inverse_distance * inverse_distance)
        )
    light_sample.direction = direction
    light_sample.radiance = light.intensity * (sqrt_attenuation * sqrt_attenuation)
    light_sample.target = light.position_homogeneous.xyz + transform_from_tangent_plane(
        direction, sample_concentric_disk(u) * light.size
    )
    light_sample.is_distant = light.position_homogeneous[3] == 0
    light_sample.casts_shadows = light.map_count


@func
def _sample_sphere_light(light_sample: Ref[Row], position: Vec3, u: Vec2) -> None:
    """Sample the cone that an emissive sphere subtends at `position`."""
    to_centre, radius = light_sample.position - position, light_sample.radius
    cap_height = _compute_cap_height(to_centre, radius)
    direction = sample_spherical_cap(normalize(to_centre), cap_height, sample_concentric_disk(u))
    t_closest, half_chord_squared, _ = compute_sphere_chord(to_centre, radius * 1.001, direction)
    light_sample.direction = direction
    light_sample.target = position + direction * (
        t_closest - ti.sqrt(fast_max(half_chord_squared, 0.0))
    )
    light_sample.pdf = ti.select(cap_height > 0, light_sample.pdf / (2 * math.pi * cap_height), 0.0)


@func
def select_source_by_power(
    light_sample: Ref[Row], count: I32, distribution: Ref[WordArray], params: Ref[Row]
) -> None:
    """Set `source_index` and `pdf` from `u[0]`, which must select one of the first `count`."""
    u = light_sample.u
    index = search_cdf(distribution, 0, count, u[0], params)
    probability, u[0] = remap_sample(index, distribution, 0, u[0])
    light_sample.source_index, light_sample.pdf, light_sample.u = index, probability, u


@func
def select_source(
    light_sample: Ref[Row],
    position: Vec3,
    normal: Vec3,
    distribution: Ref[WordArray],
    params: Ref[Row],
) -> None:
    """As `select_source_by_power`, but local sources are weighted by the light tree."""
    u, distant_probability = light_sample.u, params.distant_probability
    has_tree = params.light_level_count > 0
    if has_tree & (u[0] >= distant_probability):
        local_u = (u[0] - distant_probability) / (1 - distant_probability)
        light, probability, u[0] = descend_light_tree(
            distribution, params, position, normal, local_u, ABSENT
        )
        light_sample.source_index = params.distant_source_count + light
        light_sample.pdf, light_sample.u = probability * (1 - distant_probability), u
    else:
        count = ti.select(has_tree, params.distant_source_count, params.source_count)
        select_source_by_power(light_sample, count, distribution, params)


@func
def _load_emitter(
    light_sample: Ref[Row],
    source: Ref[Row],
    is_same_source: Bool,
    distribution: Ref[WordArray],
    params: Ref[Row],
    bvh: Ref[DeviceBVH],
    scene: Ref[DeviceScene],
) -> None:
    """Select a primitive of an emitter's chunk by area, with `u[1]`, and load it."""
    index, instance = source.source, scene.instances[source.source]
    shape, material = scene.shapes[instance.shape], scene.materials[instance.material]
    cdf = Scalar.table(distribution, source.cdf_start)
    rank = search_cdf(
        distribution, source.cdf_start, source.primitive_count, light_sample.u[1], params
    )
    primitive = ti.min(source.first_primitive + rank, shape.triangle_count - 1)
    light_sample.primitive = primitive
    light_sample.primitive_cdf = [cdf[rank].value, cdf[rank + 1].value]
    if not is_same_source:
        light_sample.radiance = material.emission
        light_sample.axis_mixing = bvh.instances[index].axis_mixing
        light_sample.is_triangle = shape.kind != SPHERES
        light_sample.emitting_side = instance.handedness * (1 - material.is_double_sided)
    if ti.static(not scene.features.has_non_mesh_primitives) or shape.kind != SPHERES:
        vertices = get_vertex_indices(scene, shape, primitive)
        gather_corners(light_sample, scene, index, primitive, vertices, is_same_source, False)
    elif ti.static(scene.features.has_non_mesh_primitives):
        sphere = load_sphere(scene, index, primitive)
        light_sample.position, light_sample.radius = sphere.xyz, sphere[3]


@func
def load_source(
    light_sample: Ref[Row],
    previous_source: I32,
    distribution: Ref[WordArray],
    params: Ref[Row],
    bvh: Ref[DeviceBVH],
    scene: Ref[DeviceScene],
) -> None:
    """Load the selected source. `sample_primitive` must follow.

    If `previous_source` is an emitter, `light_sample` must hold an earlier sample of it, whose
    `PER_SOURCE_COLUMNS` are reused.
    """
    source = _get_sources(distribution, params)[light_sample.source_index]
    light_sample.source = source.source
    if source.source > ENVIRONMENT_SOURCE:
        is_same_source = source.source == previous_source
        _load_emitter(light_sample, source, is_same_source, distribution, params, bvh, scene)
    else:
        light_sample.is_triangle, light_sample.primitive_cdf = False, [0.0, 1.0]


@func
def sample_primitive(light_sample: Ref[Row]) -> None:
    """Select a uniform point on the loaded primitive. Lane loops over this func vectorise."""
    low, high = light_sample.primitive_cdf
    u = ti.Vector(
        [light_sample.u[0], fast_min((light_sample.u[1] - low) / (high - low), 1 - 2.0**-24)]
    )
    light_sample.u, light_sample.barycentrics = u, sample_uniform_triangle(u)
    light_sample.pdf = light_sample.pdf * (high - low)
    light_sample.is_distant = light_sample.source == ENVIRONMENT_SOURCE
    light_sample.casts_shadows = True


@func
def apply_emission_maps(
    light_sample: Ref[Row], bvh: Ref[DeviceBVH], scene: Ref[DeviceScene]
) -> None:
    """Evaluate `radiance` at the sampled point of an emitter, if it varies over the surface."""
    if ti.static(scene.features.has_extended_shading):
        index = light_sample.source
        if index > ENVIRONMENT_SOURCE:
            material = scene.materials[scene.instances[index].material]
            if material.is_varying | bvh.instances[index].is_transparent:
                light_sample.radiance = evaluate_emission(
                    scene,
                    index,
                    light_sample.primitive,
                    light_sample.barycentrics,
                    light_sample.position,
                )


@func
def finish_source(light_sample: Ref[Row], position: Vec3, scene: Ref[DeviceScene]) -> None:
    """Sample the incident light at `position`, from a punctual light or a sphere."""
    if light_sample.source < ENVIRONMENT_SOURCE:
        light = scene.lights[ENVIRONMENT_SOURCE - 1 - light_sample.source]
        _sample_punctual_light(light_sample, light, position, light_sample.u)
    elif ti.static(scene.features.has_non_mesh_primitives):
        if (light_sample.source > ENVIRONMENT_SOURCE) & (light_sample.is_triangle == 0):
            _sample_sphere_light(light_sample, position, light_sample.u)


@func
def finish_triangle_sample(light_sample: Ref[Row], position: Vec3) -> None:
    """As `finish_source`, for a triangle in world space. Lane loops over this func vectorise."""
    corner, edge_1, edge_2 = light_sample.position, light_sample.position_1, light_sample.position_2
    normal = cross(edge_1, edge_2)
    point = corner + light_sample.barycentrics[0] * edge_1 + light_sample.barycentrics[1] * edge_2
    direction, inverse_distance = compute_direction_to(
        ti.Vector([point[0], point[1], point[2], 1.0]), position
    )
    normal_dot_direction, face_normal = dot(normal, direction), normalize(normalize_l1(normal))
    ray_offset = compute_ray_offset(
        corner, edge_1, edge_2, face_normal, light_sample.offset, light_sample.axis_mixing
    )
    target = point + face_normal * ti.select(normal_dot_direction < 0, ray_offset, -ray_offset)
    is_emitting = (normal_dot_direction * light_sample.emitting_side <= 0) & (
        normal_dot_direction != 0
    )
    pdf = ti.select(
        is_emitting, 2 / (ti.abs(normal_dot_direction) * inverse_distance * inverse_distance), 0.0
    )
    light_sample.direction = ti.select(light_sample.is_triangle, direction, light_sample.direction)
    light_sample.target = ti.select(light_sample.is_triangle, target, light_sample.target)
    light_sample.pdf = light_sample.pdf * ti.select(light_sample.is_triangle, pdf, 1.0)


@func
def compute_mis_weight(pdf: F32, other_pdf: F32) -> F32:
    """Return the power heuristic weight of the strategy with `pdf` (Veach and Guibas, 1995)."""
    ratio = fast_min(other_pdf / pdf, 1e15)
    return 1 / (1 + ratio * ratio)
