"""Computes exact `Hit`s from the primitive keys at pixel centres, using the unsnapped vertices."""

from ti_render.backend.fastmath import clamp, cross, dot, fast_max, normalize_l1, transform_vector
from ti_render.backend.hints import assume_below
from ti_render.backend.schedule import Schedule, round_up_to_simd
from ti_render.backend.taichi_internal.records import Lanes, Record, Row
from ti_render.backend.types import I32, Ref, Vec2, Vec3, WordArray, func, ti
from ti_render.device_scene.geometry.primitives import intersect_pixel_sphere, load_sphere
from ti_render.device_scene.hit import MISS
from ti_render.device_scene.layout import (
    SPHERES,
    DeviceScene,
    decode_primitive_id,
    get_vertex_indices,
)
from ti_render.raster.deferred.barycentrics import (
    BarycentricPlanes,
    compute_pixel_from_world,
    evaluate_barycentric_planes,
    set_barycentric_planes,
)
from ti_render.raster.target import NO_PRIMITIVE, decode_primitive_key
from ti_render.shading.surface import load_corners

CachedTriangle = Record(
    **BarycentricPlanes.types,
    primitive_key=I32,
    instance=I32,
    triangle=I32,
    is_front=I32,
    kind=I32,  # of its shape
    depth_numerator=Vec3,  # depth is the ratio of these two, each dotted with NDC (x, y, 1)
    depth_denominator=Vec3,
    depth_range=Vec2,
)
"""A triangle that a task has set up, cached for its next rows."""


@func
def _set_up_triangle(
    cached: Ref[Row], primitive_key: I32, scene: Ref[DeviceScene], grid: Ref[Row]
) -> None:
    primitive_id, is_front = decode_primitive_key(primitive_key)
    instance_index, triangle = decode_primitive_id(scene, primitive_id)
    shape = scene.shapes[scene.instances[instance_index].shape]
    cached.primitive_key, cached.instance, cached.triangle = primitive_key, instance_index, triangle
    cached.is_front, cached.kind = is_front, shape.kind
    if ti.static(not scene.features.has_non_mesh_primitives) or shape.kind != SPHERES:
        vertices, matrix = get_vertex_indices(scene, shape, triangle), scene.view.clip_from_world
        corner, edge_1, edge_2 = load_corners(scene, instance_index, triangle, vertices)
        set_barycentric_planes(
            cached, corner, edge_1, edge_2, compute_pixel_from_world(matrix, grid)
        )
        forward = ti.select(scene.view.eye[3] != 0, matrix[3, :].xyz, -matrix[2, :].xyz)
        corner_depth = dot(forward, corner)
        edge_1_depth = dot(forward, edge_1)
        edge_2_depth = dot(forward, edge_2)
        cached.depth_range = corner_depth + ti.Vector(
            [min(edge_1_depth, edge_2_depth, 0.0), max(edge_1_depth, edge_2_depth, 0.0)]
        )
        # Depth comes from the world-space plane, which stays precise for a huge triangle.
        normal = normalize_l1(cross(edge_1, edge_2))
        numerator = transform_vector(scene.view.origin_from_ndc.transpose(), -normal)
        numerator[2] += dot(normal, corner)
        cached.depth_numerator = numerator
        cached.depth_denominator = transform_vector(scene.view.ray_from_ndc.transpose(), normal)


@func
def _compute_sphere_hits(
    hits: Ref[Lanes],
    first: I32,
    count: I32,
    cached: Ref[Row],
    centre: Vec2,
    scene: Ref[DeviceScene],
    grid: Ref[Row],
) -> None:
    sphere, lens = load_sphere(scene, cached.instance, cached.triangle), scene.lens.snapshot()
    for k in range(count):
        ndc = (centre + ti.Vector([k, 0])) * (ti.Vector([2.0, -2.0]) / grid.size)
        _is_hit, depth, _point, _is_inside = intersect_pixel_sphere(
            sphere, ndc, lens, cached.is_front == 0
        )
        hits[first + k].barycentrics, hits[first + k].depth = 0.0, depth


@func
def _compute_triangle_hits(
    hits: Ref[Lanes], first: I32, count: I32, cached: Ref[Row], centre: Vec2, grid: Ref[Row]
) -> None:
    """Fill `count` adjacent hits on one triangle. `centre` is the first one's pixel centre."""
    ndc_per_pixel = ti.Vector([2.0, -2.0]) / grid.size
    for k in range(count):
        position, hit = centre + ti.Vector([k, 0]), hits[first + k]
        x, y = position * ndc_per_pixel
        homogeneous, ndc = evaluate_barycentric_planes(cached, position), ti.Vector([x, y, 1.0])
        depth = dot(cached.depth_numerator, ndc) / dot(cached.depth_denominator, ndc)
        # Snapping lets a triangle cover centres up to 1/512 pixel outside its true edges.
        b = clamp(homogeneous.xy / fast_max(homogeneous[2], 1e-30), 0.0, 1e9)
        hit.depth = clamp(depth, cached.depth_range[0], cached.depth_range[1])
        hit.barycentrics = b / fast_max(b[0] + b[1], 1.0)


@func
def compute_row_hits(
    hits: Ref[Lanes],
    cache: Ref[Lanes],
    count: I32,
    primitive_keys: Ref[WordArray],
    first: I32,
    centre: Vec2,
    scene: Ref[DeviceScene],
    grid: Ref[Row],
    schedule: Ref[Schedule],
) -> None:
    """Fill `hits` for `count` pixels in a row, whose keys start at `primitive_keys[first]`.

    `centre` is the first pixel's, in pixels from the image centre. `cache` holds `CachedTriangle`
    rows, whose keys must start as `NO_PRIMITIVE`.
    """
    start = 0
    while start < count:
        primitive_key, end = primitive_keys[first + start], start + 1
        while end < count:
            if primitive_keys[first + end] != primitive_key:
                break
            end += 1
        lane, lane_count = assume_below(start, 64), round_up_to_simd(end - start, schedule)
        if primitive_key == NO_PRIMITIVE:
            for k in range(lane_count):
                hits[lane + k].instance = MISS
                hits[lane + k].barycentrics = 0.0
                hits[lane + k].depth = 0.0
        else:
            cache_entry = cache[primitive_key & (schedule.triangle_cache_size - 1)]
            if cache_entry.primitive_key != primitive_key:
                _set_up_triangle(cache_entry, primitive_key, scene, grid)
            cached, position = cache_entry.snapshot(), centre + ti.Vector([start, 0])
            for k in range(lane_count):
                hit = hits[lane + k]
                hit.instance = cached.instance
                hit.triangle = cached.triangle
                hit.is_front = cached.is_front
            if ti.static(not scene.features.has_non_mesh_primitives) or cached.kind != SPHERES:
                _compute_triangle_hits(hits, lane, lane_count, cached, position, grid)
            elif ti.static(scene.features.has_non_mesh_primitives):
                _compute_sphere_hits(hits, lane, lane_count, cached, position, scene, grid)
        start = end
    ray_from_ndc, half_size = scene.view.ray_from_ndc, grid.size * ti.Vector([0.5, -0.5])
    for k in range(round_up_to_simd(count, schedule)):
        x, y = (centre + ti.Vector([k, 0])) / half_size
        ray = transform_vector(ray_from_ndc, ti.Vector([x, y, 1.0]))
        hits[k].distance = hits[k].depth * ti.sqrt(dot(ray, ray))
