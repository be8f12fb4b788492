"""Writes the AOVs of pixels that splats make at least half opaque, from their median splats."""

from ti_render.backend.fastmath import dot, transform_vector
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import Row
from ti_render.backend.types import F32, I32, InputArray, IVec2, Ref, Vec3, func, ti
from ti_render.device_scene.hit import MISS
from ti_render.device_scene.layout import FrameUniforms, Point
from ti_render.film.aovs import DeviceHitAOVs, HitAOVBuffers
from ti_render.rendering.splats.projection import ProjectedSplat, SplatInstanceRow
from ti_render.shading.surface_aovs import SurfaceAOVBuffers, write_position_only


@func
def _find_instance(instances: Ref[InputArray], index: I32) -> I32:
    """Return the row of the instance that has splat `index`, by binary search."""
    low, high = 0, instances.shape[0] // SplatInstanceRow.size
    while high - low > 1:
        middle = (low + high) >> 1
        is_before = index < SplatInstanceRow.table(instances)[middle].first
        low, high = ti.select(is_before, low, middle), ti.select(is_before, middle, high)
    return low


@func
def _locate_hit(
    pixel: IVec2, splat_depth: F32, rays: Ref[InputArray], is_distorted: I32, view: Ref[Row]
) -> tuple[Vec3, F32, F32]:
    """Return the position, depth and distance of the point on a pixel's ray at `splat_depth`."""
    x, y = (pixel + 0.5) / view.half_size - 1
    ndc, depth = ti.Vector([x, -y, 1.0]), splat_depth
    offset = transform_vector(view.ray_from_ndc, ndc) * depth
    position = transform_vector(view.origin_from_ndc, ndc) + offset
    distance = ti.sqrt(dot(offset, offset)) * ti.select(depth < 0, -1.0, 1.0)
    if is_distorted:
        ray = Point.table(rays)[pixel[1] * ti.i32(2 * view.half_size[0]) + pixel[0]].xyz
        ray *= ti.Vector([1.0, -1.0, -1.0]) * splat_depth
        position, distance = transform_vector(view.world_from_lens, ray), splat_depth
        depth = ti.select(view.is_equirectangular, distance, ray[2])
    return position, depth, distance


@Kernel
def write_splat_aovs(
    schedule: Ref[Schedule],
    uniforms: InputArray,
    instances: InputArray,
    splats: InputArray,
    median_indices: InputArray,
    rays: InputArray,
    is_distorted: I32,
    hit_buffers: HitAOVBuffers,
    surface_buffers: SurfaceAOVBuffers,
) -> None:
    """`rays` holds a distorting lens's view-space direction for each pixel."""
    ti.loop_config(block_dim=schedule.get_block_size(4096))
    for pixel in range(median_indices.shape[0]):
        index = median_indices[pixel]
        if index != MISS:
            view, outputs = FrameUniforms.table(uniforms)[0], DeviceHitAOVs(hit_buffers)
            instance = SplatInstanceRow.table(instances)[_find_instance(instances, index)]
            width, splat_depth = (
                ti.i32(2 * view.half_size[0]),
                ProjectedSplat.table(splats)[index].depth,
            )
            position, depth, distance = _locate_hit(
                ti.Vector([pixel % width, pixel // width]), splat_depth, rays, is_distorted, view
            )
            if outputs.requested.depth:
                outputs.depth[pixel].value = depth
            if outputs.requested.distance:
                outputs.distance[pixel].value = distance
            if outputs.requested.label:
                outputs.label[pixel].value = instance.label
            if outputs.requested.instance:
                outputs.instance[pixel].value = instance.node_id
            if outputs.requested.triangle:
                outputs.triangle[pixel].value = index - instance.first
            if outputs.requested.barycentric:
                outputs.barycentric[pixel].value = 0.0
            if outputs.requested.source:
                outputs.source[pixel].value = MISS
            write_position_only(surface_buffers, pixel, position, view)
