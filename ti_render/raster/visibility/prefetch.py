"""Software prefetching on a CPU, by dummy loads, since Taichi has no prefetch instruction.

These short loops overlap many cache misses, which drawing and shading would take one at a time.
Each function returns 0, which the caller must use so that the loads are not eliminated.
"""

from ti_render.backend.hints import assume_array_index, assume_below
from ti_render.backend.taichi_internal.records import Record, Row
from ti_render.backend.types import I32, Ref, func, ti
from ti_render.device_scene.layout import POINTS, DeviceScene, Point, decode_primitive_id
from ti_render.raster.deferred.sample_groups import END_OF_LIST, SampleGroups
from ti_render.raster.target import RasterTarget, decode_primitive_key
from ti_render.raster.visibility.coverage import compute_pixel_bounds
from ti_render.raster.visibility.triangle_batch import TriangleBatch
from ti_render.raster.visibility.zbuffer import get_zbuffer_index

_PREFETCH_ROW_COUNT = 3  # the height of a typical point or small triangle, in pixels

_Box = Record(left=I32, right=I32, last_row=I32)  # left and right: z-buffer indices in the top row


@func
def prefetch_zbuffer(batch: Ref[TriangleBatch], target: Ref[RasterTarget]) -> I32:
    """Prefetch the z-buffer under every second primitive of a batch; a point is two primitives."""
    grid, boxes, loaded_bits = target.grid, _Box.lanes(batch.size), ti.u64(0)
    low, high = ti.Vector([0, grid.top]), ti.Vector([grid.size[0], grid.bottom]) - 1
    for k in range(batch.lane_count):
        first, last = compute_pixel_bounds(batch.primitives[k], grid.min_offset, grid.max_offset)
        left, top = ti.max(ti.min(first, high), low) - low
        right, bottom = ti.max(ti.min(last, high), low) - low
        box = boxes[k]
        box.left = get_zbuffer_index(target, left, top, 0)
        box.right = get_zbuffer_index(target, right, top, 0)
        box.last_row = ti.max(bottom - top, 0)
    for row in range(target.hide_constant(_PREFETCH_ROW_COUNT)):
        k = 0
        while k < batch.count:
            row_offset = ti.min(row, boxes[k].last_row) * grid.pitch * grid.samples_per_pixel
            loaded_bits |= (
                target.zbuffer[boxes[k].left + row_offset]
                | target.zbuffer[boxes[k].right + row_offset]
            )
            k = assume_below(k + 2, 64)
    return ti.i32(loaded_bits) & grid.runtime_zero


@func
def prefetch_bin(bin: Ref[Row], target: Ref[RasterTarget]) -> I32:
    """Prefetch a bin's primitives, which other threads wrote."""
    item_index, loaded_bits = bin.first_entry, 0
    while item_index < bin.first_entry + bin.entry_count:
        primitive = target.primitives[target.bin_lists[item_index].queue_index]
        loaded_bits |= primitive.x[0] | primitive.is_sphere
        item_index = assume_array_index(item_index + 1)
    return loaded_bits & target.grid.runtime_zero


@func
def prefetch_points(
    groups: Ref[SampleGroups], first_group: I32, max_count: Ref[int], scene: Ref[DeviceScene]
) -> I32:
    """Prefetch the positions and colours of consecutive sample groups that are points."""
    group_index, count, loaded_bits = first_group, 0, 0
    while (group_index != END_OF_LIST) & (count < max_count):
        instance_index, triangle = decode_primitive_id(
            scene, decode_primitive_key(groups.groups[group_index].primitive_key)[0]
        )
        shape = scene.shapes[scene.instances[instance_index].shape]
        word_offset = (triangle >> 1) * Point.size
        if shape.kind != POINTS:
            break
        loaded_bits |= scene.geometry[shape.positions + word_offset]
        # `colors` may be `ABSENT`.
        loaded_bits |= scene.geometry[ti.max(shape.colors, shape.positions) + word_offset]
        group_index, count = groups.groups[group_index].next, count + 1
    return loaded_bits & scene.view.runtime_zero
