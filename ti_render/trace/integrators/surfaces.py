"""Builds shading batches from ray hits: the tracer's counterpart of fragment interpolation."""

from collections.abc import Iterable

from ti_render.backend.fastmath import cross, dot, fast_max, normalize, normalize_l1
from ti_render.backend.hints import assume_below
from ti_render.backend.schedule import round_up_to_simd
from ti_render.backend.taichi_internal.records import Lanes, Record, Row, assign
from ti_render.backend.types import F32, I32, Bool, IVec2, Ref, Vec2, Vec3, func, ti
from ti_render.device_scene.features import Features
from ti_render.device_scene.geometry.primitives import load_sphere
from ti_render.device_scene.hit import MISS
from ti_render.device_scene.layout import SPHERES, DeviceScene
from ti_render.shading import surface
from ti_render.shading.batch import ShadingBatch
from ti_render.trace.bvh.rays import TIE_EPSILON, ClosestHit
from ti_render.trace.bvh.traverse import RayPacket
from ti_render.trace.integrators.media import Interface
from ti_render.trace.integrators.path_state import PathState, ShadowRay, TaskPaths

_POSITION_EPSILON = 6e-7  # relative error bound of a hit position: several float32 ULPs

SurfaceInteraction = Record(
    ray_offset=F32,  # along the normal, to avoid self-intersection
    origin_primitive=IVec2,  # for rays that leave this point
    area=F32,  # the triangle's area, or a sphere's negated radius
)


_HitFootprint = Record(barycentrics=Vec2, cone_width=F32, axis_mixing=F32)


class TracedBatch(ShadingBatch):
    """A `ShadingBatch` with a path, its hit and a `SurfaceInteraction` for each point."""

    is_traced = True

    def __init__(self, paths: TaskPaths, scene: DeviceScene, packet: RayPacket) -> None:
        super().__init__(paths.schedule, scene.features)
        self.bvh, self.packet = packet.bvh, packet
        size = paths.schedule.shading_batch_size
        self.interactions, self.interfaces = SurfaceInteraction.lanes(size), Interface.lanes(size)
        self.paths, self.hits, self.shadow_rays = paths.queue, paths.hits, paths.shadow_rays
        if paths.schedule.is_cpu:  # a GPU thread shades its path in place
            self.paths, self.hits = PathState.lanes(size), ClosestHit.lanes(size)
            self.shadow_rays = ShadowRay.lanes(size)


def copy_columns(target: Row, source: Row, names: Iterable[str]) -> None:
    """In a kernel: copy the columns `names`."""
    for name in names:
        assign(getattr(target, name), getattr(source, name))


@func
def compute_ray_offset(
    corner: Vec3, edge_1: Vec3, edge_2: Vec3, face_normal: Vec3, offset: Vec3, axis_mixing: F32
) -> F32:
    """Bound the rounding error of a point on a triangle, along its normal (Pharr et al., 2023).

    The bound scales with the scene, and along an axis depends only on that axis's coordinates.
    `offset` and `axis_mixing` are the instance's.
    """
    magnitudes = ti.abs(corner) + ti.abs(edge_1) + ti.abs(edge_2) + 2 * ti.abs(offset)
    return _POSITION_EPSILON * dot(ti.abs(face_normal) + axis_mixing, magnitudes) + 1e-30


@func
def _compute_barycentric_delta(triangle_data: Ref[Row], displacement: Vec3) -> Vec2:
    area = dot(cross(triangle_data.position_1, triangle_data.position_2), triangle_data.face_normal)
    perpendicular = cross(triangle_data.face_normal, displacement)
    return (
        ti.Vector(
            [
                dot(perpendicular, triangle_data.position_2),
                -dot(perpendicular, triangle_data.position_1),
            ]
        )
        / area
    )


@func
def _compute_uv_footprint(
    batch: Ref[TracedBatch], lane: I32, triangle_data: Ref[Row], hit: Ref[Row], uv_set: I32
) -> None:
    """Compute the ellipse where the ray cone meets the triangle (Akenine-Moller et al., 2021)."""
    direction = -batch.shading_geometry[lane].to_eye
    cosine = dot(direction, triangle_data.face_normal)
    major_direction = normalize(
        direction
        - triangle_data.face_normal * cosine
        + normalize_l1(triangle_data.position_1) * 1e-5
    )
    major_axis = _compute_barycentric_delta(
        triangle_data, major_direction * (hit.cone_width / fast_max(ti.abs(cosine), 1e-3))
    )
    minor_axis = _compute_barycentric_delta(
        triangle_data, cross(triangle_data.face_normal, major_direction) * hit.cone_width
    )
    uv, uv_1, uv_2 = triangle_data.uv, triangle_data.uv_1, triangle_data.uv_2
    if ti.static(batch.features.has_extended_shading):
        uv, uv_1, uv_2 = surface.get_uvs(triangle_data, uv_set)
    footprint = batch.footprints[assume_below(uv_set, 2) * batch.capacity + lane]
    footprint.uv = uv + hit.barycentrics[0] * uv_1 + hit.barycentrics[1] * uv_2
    footprint.dx = major_axis[0] * uv_1 + major_axis[1] * uv_2
    footprint.dy = minor_axis[0] * uv_1 + minor_axis[1] * uv_2


@func
def _set_offset_and_area(interaction: Ref[Row], triangle_data: Ref[Row], axis_mixing: F32) -> None:
    corner = triangle_data.position
    edge_1 = triangle_data.position_1
    edge_2 = triangle_data.position_2
    interaction.ray_offset = compute_ray_offset(
        corner, edge_1, edge_2, triangle_data.face_normal, triangle_data.offset, axis_mixing
    )
    interaction.area = ti.abs(dot(cross(edge_1, edge_2), triangle_data.face_normal)) / 2


@func
def _compute_sphere_interaction(
    batch: Ref[TracedBatch], lane: I32, scene: Ref[DeviceScene]
) -> None:
    path, hit = batch.paths[lane], batch.hits[lane]
    material = scene.materials[scene.instances[hit.instance].material]
    triangle_data = surface.ShadingTriangle.one()
    interaction = batch.interactions[lane]
    point = batch.points[lane]
    sphere, index = load_sphere(scene, hit.instance, hit.triangle), hit.triangle
    shape = scene.shapes[scene.instances[hit.instance].shape]
    surface.load_colors(triangle_data, scene, shape, ti.Vector([index, index, index]), material)
    surface.interpolate_color(batch, lane, triangle_data, hit.barycentrics)
    outward_normal = normalize(path.origin - sphere.xyz + path.direction * hit.distance)
    point.position, point.smooth_height = sphere.xyz + outward_normal * sphere[3], 0.0
    point.normal = point.face_normal = ti.select(hit.is_front, outward_normal, -outward_normal)
    interaction.ray_offset = (
        2 * _POSITION_EPSILON * (dot(ti.abs(outward_normal), ti.abs(sphere.xyz)) + 4 * sphere[3])
    )
    interaction.origin_primitive, interaction.area = MISS, -sphere[3]


@func
def _is_sphere(hit: Ref[Row], scene: Ref[DeviceScene]) -> Bool:
    if ti.static(scene.features.has_non_mesh_primitives):
        return scene.shapes[scene.instances[hit.instance].shape].kind == SPHERES
    return False


def _list_instance_columns(features: Features) -> tuple[str, ...]:
    """Return the columns that `gather_triangle` may leave as they are for the same instance."""
    per_triangle = ("position", "tangent", "uv", "side", "edge_curvature", "normal_map_scale")
    unused = () if features.has_transparency else ("alpha", "scale")
    return tuple(
        name
        for name in surface.ShadingTriangle.types
        if not name.startswith(per_triangle + unused) and name != "face_normal"
    )


@func
def _broadcast_instance(
    triangles: Ref[Lanes], batch: Ref[TracedBatch], k: I32, point_count: I32
) -> None:
    """Copy lane `k`'s per-instance columns to the following lanes that hit the same instance."""
    end = k + 1
    while end < point_count:
        if batch.hits[end].instance != batch.hits[k].instance:
            break
        end = assume_below(end + 1, 64)
    if end > k + 1:
        first = triangles[k].snapshot()
        for offset in range(round_up_to_simd(end - k - 1, batch.schedule)):
            copy_columns(
                triangles[assume_below(k + 1, 64) + offset],
                first,
                _list_instance_columns(batch.features),
            )


@func
def _gather_triangles(
    triangles: Ref[Lanes],
    hits: Ref[Lanes],
    batch: Ref[TracedBatch],
    point_count: I32,
    scene: Ref[DeviceScene],
) -> None:
    """Each triangle takes the colour of its own material, which may differ from the batch's."""
    previous_index = MISS
    for k in range(point_count):
        hit, index = batch.hits[k], batch.hits[k].instance
        if not _is_sphere(hit, scene):
            material, is_same = (
                scene.materials[scene.instances[index].material],
                index == previous_index,
            )
            surface.gather_triangle(
                triangles[k], scene, index, hit.triangle, hit.is_front != 0, material, is_same
            )
            if ti.static(batch.schedule.is_cpu):
                if not is_same:
                    # With `k` itself, LLVM would keep a pointer to each column in this loop.
                    _broadcast_instance(triangles, batch, k ^ scene.view.runtime_zero, point_count)
        hits[k].axis_mixing, previous_index = batch.bvh.instances[index].axis_mixing, index


@func
def compute_surface_interactions(
    batch: Ref[TracedBatch], point_count: I32, material: Ref[Row], scene: Ref[DeviceScene]
) -> None:
    """Gather the hit triangles one by one, then interpolate their attributes in SIMD."""
    count = round_up_to_simd(point_count, batch.schedule)
    triangles = surface.ShadingTriangle.lanes(batch.capacity)
    hits = _HitFootprint.lanes(batch.schedule.shading_batch_size)
    _gather_triangles(triangles, hits, batch, point_count, scene)
    for k in range(count):
        path, hit = batch.paths[k], batch.hits[k]
        hits[k].barycentrics = hit.barycentrics
        hits[k].cone_width = path.cone[0] + path.cone[1] * hit.distance
        batch.shading_geometry[k].to_eye = -path.direction
        batch.interactions[k].origin_primitive = [hit.instance, hit.triangle]
    for k in range(count):
        surface.transform_triangle_to_world(triangles[k], batch.features)
    for k in range(count):
        surface.interpolate_surface(batch, k, triangles[k], hits[k].barycentrics)
        _set_offset_and_area(batch.interactions[k], triangles[k], hits[k].axis_mixing)
    for uv_set in range(material.has_uvs + material.has_second_uvs):
        for k in range(count):
            _compute_uv_footprint(batch, k, triangles[k], hits[k], uv_set)
    if ti.static(batch.features.has_extended_shading):
        for k in range(ti.select(material.has_tangents, point_count, 0)):
            index, triangle = batch.interactions[k].origin_primitive
            if not _is_sphere(batch.hits[k], scene):
                surface.load_tangents(triangles[k], scene, index, triangle, material)
                surface.interpolate_tangent(batch.points[k], triangles[k], hits[k].barycentrics)
    if ti.static(batch.features.has_non_mesh_primitives):
        for k in range(point_count):
            if _is_sphere(batch.hits[k], scene):
                _compute_sphere_interaction(batch, k, scene)


@func
def compute_near_past_hit(batch: Ref[TracedBatch], lane: I32) -> F32:
    """Return `near` for a ray that passes straight through point `lane`, from the same origin.

    On a triangle it lies just before the hit, so that the ray finds coplanar surfaces. The ray's
    `origin_primitive` and `origin_is_front` must be set to the hit's.
    """
    distance, is_sphere = (
        batch.hits[lane].distance,
        batch.interactions[lane].origin_primitive[0] == MISS,
    )
    margin = ti.abs(distance) * ti.select(is_sphere, 2 * TIE_EPSILON, -TIE_EPSILON)
    return fast_max(distance + margin, batch.paths[lane].near)


@func
def offset_ray_origin(batch: Ref[TracedBatch], lane: I32, is_above: Bool) -> Vec3:
    """Return the origin for a ray that leaves point `lane`, on the side given by `is_above`."""
    point, ray_offset = batch.points[lane], batch.interactions[lane].ray_offset
    return point.position + point.face_normal * ti.select(is_above, ray_offset, -ray_offset)
