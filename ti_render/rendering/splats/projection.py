"""Projects 3D Gaussians to coloured 2D Gaussians in the image (Zwicker et al., 2002)."""

import math
from typing import NamedTuple

from ti_render.backend.fastmath import clamp, cross, dot, fast_max, log2, transform_vector
from ti_render.backend.hints import assume_below
from ti_render.backend.schedule import Schedule, round_up_to_simd
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import Record, Row
from ti_render.backend.types import (
    F32,
    I32,
    Bool,
    InputArray,
    IVec2,
    Mat3,
    OutputArray,
    Ref,
    Vec2,
    Vec3,
    Vec4,
    func,
    ti,
)
from ti_render.device_scene.geometry.distorted_strokes import project_through_lens
from ti_render.device_scene.geometry.primitives import compute_offset_to, transform_to_clip
from ti_render.device_scene.layout import CameraUniforms, Point, Scalar, Tangent
from ti_render.film.resolve import encode_srgb
from ti_render.scene.splats import SH_DC_BASIS

MIN_LOG2_ALPHA = -math.log2(255)
CULLED_KEY = 2**31 - 1
_DILATION = 0.3  # square pixels that are added to each variance
_MAX_JACOBIAN_NDC = 1.3  # the projection is linearised no further outside the image than this
_DIFFERENCE_ANGLE = 1e-3  # radians; the step of a distorting lens's finite differences

ProjectedSplat = Record(
    centre=Vec2,  # in pixels, with pixel centres at integers
    conic=Vec3,  # log2(alpha) is `log2_opacity` plus these times dx dx, dx dy and dy dy
    log2_opacity=F32,
    color=Vec3,
    depth=F32,  # or the distance, through a distorting lens
)
PixelBounds = Record(low=I32, high=I32)  # inclusive; each is x | y << 16
SortKey = Record(index=I32, key=I32)  # as one int64, it orders splats from front to back
_Lane = Record(
    position=Vec3,
    scales=Vec3,
    rotation=Vec4,
    opacity=F32,
    axes_x=Vec3,
    axes_y=Vec3,
    **ProjectedSplat.types,
    **PixelBounds.types,
    key=I32,
)

SplatInstanceRow = Record(
    linear=Mat3,  # device world from local
    translation=Vec3,
    eye=Vec4,  # in local space: (position, 1), or (direction towards the camera, 0)
    principal_point=Vec2,  # in pixels, for a distorting lens
    distance_range=Vec2,  # likewise: the near and far limits
    first=I32,  # the index of its first splat among the frame's
    label=I32,
    node_id=I32,
    coefficient_count=I32,
    is_antialiased=I32,
    encodes_color=I32,  # its colours are linear, but the frame blends in sRGB
    sorts_by_distance=I32,
)


class SplatArrays(NamedTuple):
    """The arrays of one `GaussianSplats`."""

    positions: InputArray
    scales: InputArray
    rotations: InputArray
    opacities: InputArray
    sh_coefficients: InputArray


class ProjectedArrays(NamedTuple):
    """A row for each splat: `ProjectedSplat`, `PixelBounds` and `SortKey`."""

    splats: OutputArray
    bounds: OutputArray
    keys: OutputArray


@func
def unpack_pixel(word: I32) -> IVec2:
    return ti.Vector([word & 0xFFFF, word >> 16])


@func
def _evaluate_color(arrays: Ref[SplatArrays], index: I32, count: I32, direction: Vec3) -> Vec3:
    """Evaluate real spherical harmonics, with the Condon-Shortley phase."""
    rows = Point.table(arrays.sh_coefficients, index * count * Point.size)
    x, y, z = direction
    xx, yy, zz = direction * direction
    color = 0.5 + SH_DC_BASIS * rows[0].xyz
    if count > 1:
        color += 0.48860251 * (z * rows[2].xyz - y * rows[1].xyz - x * rows[3].xyz)
    if count > 4:
        color += (1.09254843 * y) * (x * rows[4].xyz - z * rows[5].xyz)
        color += (0.31539157 * (2 * zz - xx - yy)) * rows[6].xyz
        color += (0.54627422 * (xx - yy)) * rows[8].xyz - (1.09254843 * x * z) * rows[7].xyz
    if count > 9:
        color -= (0.59004359 * y * (3 * xx - yy)) * rows[9].xyz
        color += (2.89061144 * x * y * z) * rows[10].xyz
        color -= (0.45704580 * (4 * zz - xx - yy)) * (y * rows[11].xyz + x * rows[13].xyz)
        color += (0.37317633 * z * (2 * zz - 3 * xx - 3 * yy)) * rows[12].xyz
        color += (1.44530572 * z * (xx - yy)) * rows[14].xyz
        color -= (0.59004359 * x * (xx - 3 * yy)) * rows[15].xyz
    return fast_max(color, 0.0)


@func
def _linearize_pinhole(position: Vec3, view: Ref[Row]) -> tuple[Bool, Vec2, F32, Vec3, Vec3]:
    """Return whether `position` is in the depth range, its pixel and depth, and the world-space
    gradients of the pixel's x and y."""
    matrix = view.clip_from_world
    clip = transform_to_clip(matrix, position)
    inverse_w, half_size = 1 / fast_max(clip[3], 1e-30), view.half_size * ti.Vector([1.0, -1.0])
    ndc, reversed_depth = clip.xy * inverse_w, clip[2] * inverse_w
    far, near = view.reversed_depth_range
    x, y = clamp(ndc, -_MAX_JACOBIAN_NDC, _MAX_JACOBIAN_NDC)
    return (
        (clip[3] > 0) & (reversed_depth >= far) & (reversed_depth <= near),
        ndc * half_size + (view.half_size - 0.5),
        ti.select(view.eye[3] != 0, clip[3], -clip[2]),
        (matrix[0, :3] - x * matrix[3, :3]) * (half_size[0] * inverse_w),
        (matrix[1, :3] - y * matrix[3, :3]) * (half_size[1] * inverse_w),
    )


@func
def _linearize_distorted(
    position: Vec3, instance: Ref[Row], view: Ref[Row]
) -> tuple[Bool, Vec2, F32, Vec3, Vec3]:
    """As `_linearize_pinhole`, by finite differences, with the distance in place of the depth."""
    distance = ti.sqrt(dot(position, position)) + 1e-30
    direction = transform_vector(view.lens_from_world, position / distance)
    pixels = ti.Matrix.zero(ti.f32, 2, 5)
    for sample in range(5):  # a step along each axis; no step; and the centre, from the meridian
        step = ti.select(ti.Vector([0, 1, 2]) == sample, _DIFFERENCE_ANGLE, 0.0)
        meridian = ti.select(sample < 4, direction, ti.Vector([0.0, 0.0, 1.0]))
        moved = direction + transform_vector(view.lens_from_world, step)
        pixel = project_through_lens(moved, meridian, view)
        for column in ti.static(range(5)):
            pixels[:, column] = ti.select(sample == column, pixel, pixels[:, column])
    near, far = instance.distance_range
    scale = 1 / (_DIFFERENCE_ANGLE * distance)
    return (
        (direction[2] >= view.min_axis_cosine) & (distance > near) & (distance <= far),
        pixels[:, 4] + instance.principal_point,
        distance,
        (pixels[0, :3] - pixels[0, 3]) * scale,
        (pixels[1, :3] - pixels[1, 3]) * scale,
    )


@func
def _project_centre(
    lane: Ref[Row], is_distorted: Ref[bool], instance: Ref[Row], view: Ref[Row]
) -> None:
    """Set `centre`, `depth` and `key`, and set the axes to the pixel's local-space gradients."""
    position = transform_vector(instance.linear, lane.position) + instance.translation
    is_visible, centre, depth, gradient_x, gradient_y = (
        _linearize_distorted(position, instance, view)
        if ti.static(is_distorted)
        else _linearize_pinhole(position, view)
    )
    lane.centre, lane.depth = centre, depth
    lane.axes_x, lane.axes_y = gradient_x @ instance.linear, gradient_y @ instance.linear
    order = ti.select(instance.sorts_by_distance, ti.sqrt(dot(position, position)), depth)
    bits = ti.bit_cast(order, ti.i32)
    lane.key = ti.select(is_visible, ti.select(bits < 0, bits ^ 0x7FFFFFFF, bits), CULLED_KEY)


@func
def _project_axes(gradient: Vec3, rotation: Vec4, scales: Vec3) -> Vec3:
    """Return how far each of a splat's three scaled axes moves the coordinate with `gradient`."""
    vector, w = rotation.xyz, rotation[3]
    twist = cross(gradient, vector) * (2 / (dot(vector, vector) + w * w))
    return (gradient + w * twist + cross(twist, vector)) * scales


@func
def _compute_footprint(lane: Ref[Row], is_antialiased: I32, size: Vec2) -> None:
    """Set the conic, the opacity and the bounds. Cull a splat that covers no pixel."""
    axes_x, axes_y = lane.axes_x, lane.axes_y
    xx, xy, yy = dot(axes_x, axes_x), dot(axes_x, axes_y), dot(axes_y, axes_y)
    # Lagrange's identity, since xx * yy - xy * xy cancels for a needle.
    determinant = dot(cross(axes_x, axes_y), cross(axes_x, axes_y))
    inverse = 1 / (determinant + _DILATION * (xx + yy + _DILATION))
    opacity = lane.opacity * ti.select(is_antialiased, ti.sqrt(determinant * inverse), 1.0)
    log2_opacity, variances = log2(fast_max(opacity, 1e-9)), ti.Vector([xx, yy]) + _DILATION
    radii = ti.sqrt(variances * fast_max((2 * math.log(2)) * (log2_opacity - MIN_LOG2_ALPHA), 0.0))
    left, top = ti.cast(ti.ceil(clamp(lane.centre - radii, 0.0, size)), ti.i32)
    right, bottom = ti.cast(ti.floor(clamp(lane.centre + radii, -1.0, size - 1)), ti.i32)
    is_visible = (log2_opacity > MIN_LOG2_ALPHA) & (inverse > 0) & (left <= right) & (top <= bottom)
    lane.conic = ti.Vector([variances[1], -2 * xy, variances[0]]) * (inverse * (-0.5 / math.log(2)))
    lane.log2_opacity, lane.low, lane.high = log2_opacity, left | top << 16, right | bottom << 16
    lane.key = ti.select(is_visible, lane.key, CULLED_KEY)


@func
def _write_splat(
    lane: Ref[Row],
    index: I32,
    arrays: Ref[SplatArrays],
    instance: Ref[Row],
    outputs: Ref[ProjectedArrays],
) -> None:
    """Only the key of a culled splat is written."""
    sort_key = SortKey.table(outputs.keys)[index]
    sort_key.index, sort_key.key = instance.first + index, lane.key
    if lane.key != CULLED_KEY:
        to_eye = compute_offset_to(instance.eye, lane.position)
        direction = to_eye * -ti.rsqrt(dot(to_eye, to_eye) + 1e-37)
        lane.color = _evaluate_color(arrays, index, instance.coefficient_count, direction)
        if instance.encodes_color:
            lane.color = encode_srgb(lane.color)
        ProjectedSplat.table(outputs.splats)[index].copy_from(lane)
        PixelBounds.table(outputs.bounds)[index].copy_from(lane)


@Kernel
def project_splats(
    schedule: Ref[Schedule],
    is_distorted: Ref[bool],
    uniforms: InputArray,
    instance_row: InputArray,
    arrays: SplatArrays,
    splat_count: I32,
    task_count: I32,
    outputs: ProjectedArrays,
) -> None:
    """Project one instance's splats, `shading_batch_size` in each task."""
    ti.loop_config(block_dim=schedule.get_block_size(64, limits_registers=True))
    for thread in range(schedule.get_thread_count(task_count)):
        for step in range(schedule.count_steps(thread, task_count)):
            first = (thread + step * schedule.grid_size) * schedule.shading_batch_size
            count = ti.min(splat_count - first, schedule.shading_batch_size)
            view = CameraUniforms.table(uniforms)[0].snapshot()
            instance = SplatInstanceRow.table(instance_row)[0].snapshot()
            lanes, index = _Lane.lanes(schedule.shading_batch_size), 0
            while index < count:
                lane = lanes[index]
                lane.position = Point.table(arrays.positions)[first + index].xyz
                lane.scales = Point.table(arrays.scales)[first + index].xyz
                lane.rotation = Tangent.table(arrays.rotations)[first + index].xyzw
                lane.opacity = Scalar.table(arrays.opacities)[first + index].value
                index = assume_below(index + 1, 64)
            lane_count = round_up_to_simd(count, schedule)
            for k in range(lane_count):
                _project_centre(lanes[k], is_distorted, instance, view)
            for k in range(lane_count):
                lane = lanes[k]
                lane.axes_x = _project_axes(lane.axes_x, lane.rotation, lane.scales)
                lane.axes_y = _project_axes(lane.axes_y, lane.rotation, lane.scales)
            for k in range(lane_count):
                _compute_footprint(lanes[k], instance.is_antialiased, 2 * view.half_size)
            for k in range(count):
                _write_splat(lanes[k], first + k, arrays, instance, outputs)
