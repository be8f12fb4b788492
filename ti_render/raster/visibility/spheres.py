"""Analytic spheres: each is a screen-space bounding box whose samples are tested by ray casting."""

from ti_render.backend.fastmath import clamp, cross, dot, fast_max
from ti_render.backend.taichi_internal.records import Record, Row
from ti_render.backend.types import F32, I32, IVec2, Mat4, Ref, Vec2, Vec4, func, ti
from ti_render.device_scene.geometry.primitives import (
    intersect_pixel_sphere,
    load_sphere,
    transform_to_clip,
)
from ti_render.device_scene.layout import DeviceScene, decode_primitive_id, is_transparent_shape
from ti_render.raster.grid import SUBPIXELS
from ti_render.raster.target import (
    NO_PRIMITIVE,
    RasterTarget,
    decode_primitive_key,
    encode_primitive_key,
)
from ti_render.raster.visibility.coverage import encode_depth_key
from ti_render.raster.visibility.triangle_batch import TriangleBatch
from ti_render.raster.visibility.zbuffer import SampleSink, write_sample

_BOX_PADDING = 16  # in sub-pixels, to cover rounding error

_Sphere = Record(xyzr=Vec4)


@func
def _compute_ndc_extent(centre: Vec4, radius: Ref[F32], axis: Ref[int], matrix: Ref[Mat4]) -> Vec2:
    """Return a sphere's NDC interval on `axis`, from its two tangent planes through the eye.

    `centre` is in clip space. A sphere that extends behind the eye gets the whole image.
    """
    axis_row, w_row, coordinate, w = matrix[axis, :].xyz, matrix[3, :].xyz, centre[axis], centre[3]
    tangent_term, normal = axis_row * w - w_row * coordinate, cross(axis_row, w_row)
    denominator = w * w - radius * radius * dot(w_row, w_row)
    middle = coordinate * w - radius * radius * dot(axis_row, w_row)
    half_extent = radius * ti.sqrt(
        fast_max(dot(tangent_term, tangent_term) - radius * radius * dot(normal, normal), 0.0)
    )
    ends = ti.Vector([middle - half_extent, middle + half_extent]) / fast_max(denominator, 1e-30)
    return ti.select((denominator > 0) & (w > 0), clamp(ends, -1.5, 1.5), ti.Vector([-1.0, 1.0]))


@func
def set_up_spheres(
    batch: Ref[TriangleBatch], scene: Ref[DeviceScene], grid: Ref[Row], primitive_id: I32
) -> None:
    """Fill `batch.primitives` with the bounding boxes of the spheres from `primitive_id` on."""
    instance_index, first_sphere = decode_primitive_id(scene, primitive_id)
    instance = scene.instances[instance_index]
    spheres = _Sphere.lanes(batch.size)
    lens = scene.lens.snapshot()
    is_transparent = is_transparent_shape(
        scene.shapes[instance.shape], scene.materials[instance.material]
    )
    for k in range(batch.lane_count):
        spheres[k].xyzr = load_sphere(
            scene, instance_index, first_sphere + ti.min(k, batch.count - 1)
        )
    matrix, is_perspective = lens.clip_from_world, lens.eye[3] != 0
    forward = ti.select(is_perspective, matrix[3, :].xyz, matrix[2, :].xyz)
    depth_scale, half_size = ti.sqrt(dot(forward, forward)), grid.size * (SUBPIXELS / 2)
    for k in range(batch.lane_count):
        primitive, radius = batch.primitives[k], spheres[k].xyzr[3]
        centre = transform_to_clip(matrix, spheres[k].xyzr.xyz)
        left, right = ti.cast(
            (1 + _compute_ndc_extent(centre, radius, 0, matrix)) * half_size[0], ti.i32
        )
        bottom, top = ti.cast(
            (1 - _compute_ndc_extent(centre, radius, 1, matrix)) * half_size[1], ti.i32
        )
        primitive.x = [left - _BOX_PADDING, right + _BOX_PADDING, right]
        primitive.y = [top - _BOX_PADDING, top, bottom + _BOX_PADDING]
        depth, depth_radius = ti.select(is_perspective, centre[3], -centre[2]), radius * depth_scale
        depths = depth + ti.Vector([depth_radius, -depth_radius]) * 1.001
        farthest, nearest = ti.select(is_perspective, 1 / fast_max(depths, 1e-30), -depths)
        primitive.depth_plane = spheres[k].xyzr.xyz
        primitive.reversed_depth_range = [radius, nearest]
        is_in_depth_range = (nearest >= lens.reversed_depth_range[0]) & (
            farthest <= lens.reversed_depth_range[1]
        )
        is_drawn = (k < batch.count) & is_in_depth_range & (radius > 0)
        primitive.primitive_key = ti.select(
            is_drawn, encode_primitive_key(primitive_id + k, True), NO_PRIMITIVE
        )
        primitive.is_transparent, primitive.is_sphere = is_transparent, True


@func
def draw_sphere(
    primitive: Ref[Row],
    first_sphere: IVec2,
    last: IVec2,
    width: I32,
    target: Ref[RasterTarget],
    sink: Ref[SampleSink],
    scene: Ref[DeviceScene],
) -> None:
    """Test and write each sample of a window from `compute_raster_window`."""
    lens, grid = scene.lens.snapshot(), target.grid
    x, y, z = primitive.depth_plane
    sphere = ti.Vector([x, y, z, primitive.reversed_depth_range[0]])
    ndc_per_pixel = ti.Vector([2.0, -2.0]) / grid.size
    # A transparent sphere is drawn twice: its near surface and its far one.
    for iteration in range(grid.samples_per_pixel << primitive.is_transparent):
        sample_index = iteration >> primitive.is_transparent
        is_far = iteration & primitive.is_transparent != 0
        primitive_key = encode_primitive_key(
            decode_primitive_key(primitive.primitive_key)[0], not is_far
        )
        offset_pixels = target.offsets[sample_index].xy * (1 / SUBPIXELS) - grid.size * 0.5
        for row in range(first_sphere[1], last[1] + 1):
            address = sink.get_address(sink, sample_index, first_sphere[0], row)
            for k in range(width):
                ndc = (ti.Vector([first_sphere[0] + k, row]) + offset_pixels) * ndc_per_pixel
                is_hit, depth, _point, _is_inside = intersect_pixel_sphere(
                    sphere, ndc, lens, is_far
                )
                reversed_depth = ti.select(lens.eye[3] != 0, 1 / fast_max(depth, 1e-30), -depth)
                is_hit &= reversed_depth >= lens.reversed_depth_range[0]
                depth_key = encode_depth_key(reversed_depth)
                write_sample(sink, address, k, is_hit, depth_key, primitive_key)
