"""The ray casting kernel, for rays through pixel centres or user-supplied rays."""

from typing import NamedTuple

from ti_render.backend.fastmath import (
    clamp,
    dot,
    fast_max,
    normalize,
    normalize_l1,
    transform_vector,
)
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import Record, Row, materialize
from ti_render.backend.types import (
    F32,
    I32,
    InputArray,
    IVec2,
    IVec3,
    Mat3,
    Ref,
    WordArray,
    func,
    ti,
)
from ti_render.device_scene.hit import MISS, Hit
from ti_render.device_scene.layout import DeviceScene, Point, Scalar, SceneBuffers
from ti_render.film.aovs import DeviceHitAOVs, HitAOVBuffers, write_hit_aovs
from ti_render.shading.surface_aovs import (
    SurfaceAOVBuffers,
    SurfaceBatch,
    clear_triangle_cache,
    write_surface_aovs,
)
from ti_render.trace.bvh import nodes
from ti_render.trace.bvh.traverse import RayPacket, trace_packet
from ti_render.trace.sampling.camera_rays import generate_pinhole_ray

RayCastParameters = Record(
    size=IVec2,  # of the image; 0 for user-supplied rays
    window=IVec3,  # the left, top and width of the requested crop
    first=I32,
    count=I32,  # in each view
    kind=I32,
    near=F32,
    is_distorted=I32,  # if so, pixel rays come from a table, and the next two fields apply
    far_depth=F32,
    ndc_from_view=Mat3,
    is_equirectangular=I32,  # if so, depth is the distance along the ray
    only_node_id=I32,  # the only scene node that can be hit, or MISS for all
    strides=IVec3,  # of origins, directions and far distances; 0 if all rays share one row
    view_word_count=I32,  # this field and the next locate the TLASes of an `InstanceBVH`
    first_instance_word=I32,
)


class RayBuffers(NamedTuple):
    """User-supplied rays, or the view-space direction of every pixel of a distorted image."""

    origins: InputArray
    directions: InputArray
    far_distances: InputArray
    pixel_directions: WordArray


@func
def _convert_hit(hit: Ref[Row], closest_hit: Ref[Row], ray: Ref[Row], depth_scale: F32) -> None:
    """Convert a `ClosestHit` to the `Hit` that both engines produce."""
    hit.instance, hit.barycentrics, hit.depth, hit.distance = closest_hit.instance, 0.0, 0.0, 0.0
    if closest_hit.instance != MISS:
        barycentrics = clamp(closest_hit.barycentrics, 0.0, 1.0)
        hit.triangle = closest_hit.triangle
        hit.is_front = closest_hit.is_front
        hit.barycentrics = barycentrics / fast_max(barycentrics[0] + barycentrics[1], 1.0)
        hit.depth = closest_hit.distance * depth_scale
        hit.distance = closest_hit.distance * ti.sqrt(dot(ray.direction, ray.direction))


@func
def _generate_ray(
    ray: Ref[Row], index: I32, rays: Ref[RayBuffers], params: Ref[Row], scene: Ref[DeviceScene]
) -> F32:
    """Set `ray` to the launch's ray `index`. Returns the depth per unit of its parameter."""
    depth_scale, ray.kind = 1.0, params.kind
    if params.size[0]:
        row = (params.first + index) // params.window[2]
        column = (params.first + index) % params.window[2]
        pixel = params.window.xy + ti.Vector([column, row])
        generate_pinhole_ray(ray, pixel + 0.5, params.size, scene.lens)
        if params.is_distorted:
            direction = Point.table(rays.pixel_directions)[pixel[1] * params.size[0] + pixel[0]].xyz
            depth_scale, ray.near, ray.far = -direction[2], params.near, 0.0
            depth_scale = ti.select(params.is_equirectangular, 1.0, depth_scale)
            if dot(direction, direction) > 0:  # the pixel is within the lens model's range
                ndc = transform_vector(params.ndc_from_view, direction)
                ray.direction = transform_vector(scene.lens.ray_from_ndc, ndc)
                ray.direction = normalize(normalize_l1(ray.direction))
                ray.far = params.far_depth / fast_max(depth_scale, 1e-6)
    else:
        rows = index * params.strides
        ray.origin, ray.origin_primitive = Point.table(rays.origins)[rows[0]].xyz, MISS
        ray.direction = normalize(normalize_l1(Point.table(rays.directions)[rows[1]].xyz))
        ray.near, ray.far = params.near, Scalar.table(rays.far_distances)[rows[2]].value
    return depth_scale


def _load_bvh(buffers: nodes.BVHBuffers, params: Row, scene: DeviceScene) -> nodes.DeviceBVH:
    offset = materialize(scene.view_index * params.view_word_count)
    bvh = nodes.DeviceBVH(buffers._replace(root=buffers.root + offset), params.only_node_id)
    bvh.instances = nodes.TraceInstance.table(
        buffers.trace_instances, params.first_instance_word + offset
    )
    return bvh


@Kernel
def cast_rays(
    schedule: Ref[Schedule],
    buffers: SceneBuffers,
    bvh: nodes.BVHBuffers,
    parameter_words: InputArray,
    rays: RayBuffers,
    hit_buffers: HitAOVBuffers,
    surface_buffers: SurfaceAOVBuffers,
    task_count: I32,
) -> None:
    ti.loop_config(block_dim=schedule.get_block_size(8, limits_registers=True))
    for thread in range(schedule.get_thread_count(task_count)):
        for step in range(schedule.count_steps(thread, task_count)):
            task = thread + step * schedule.grid_size
            params = RayCastParameters.table(parameter_words)[0].snapshot()
            tasks_per_view = (params.count - 1) // schedule.shading_batch_size + 1
            scene = DeviceScene(buffers, task // tasks_per_view)
            hits, depth_scales = (
                Hit.lanes(schedule.shading_batch_capacity),
                Scalar.lanes(schedule.shading_batch_size),
            )
            packet = RayPacket(schedule, _load_bvh(bvh, params, scene))
            first = task % tasks_per_view * schedule.shading_batch_size
            count = ti.min(params.count - first, schedule.shading_batch_size)
            for k in range(count):
                ray = packet.rays[k]
                depth_scales[k].value = _generate_ray(ray, first + k, rays, params, scene)
            trace_packet(packet, count, scene)
            for k in range(count):
                _convert_hit(hits[k], packet.hits[k], packet.rays[k], depth_scales[k].value)
            first += scene.view_index * params.count
            write_hit_aovs(DeviceHitAOVs(hit_buffers), first, hits, count, scene)
            if ti.static(surface_buffers.is_enabled):
                batch = SurfaceBatch(schedule, scene.features)
                clear_triangle_cache(batch)
                for k in range(count):
                    ray = packet.rays[k]
                    batch.positions[k].xyz = ray.origin + ray.direction * packet.hits[k].distance
                write_surface_aovs(surface_buffers, first, hits, count, batch, scene)
