"""Quads for points and lines that keep their size in pixels through a distorting lens.

Positions are in lens space: OpenCV's axes, with the eye at the origin.
"""

import math

import numpy as np

from ti_render.backend.fastmath import clamp, cross, dot, fast_max, normalize, transform_vector
from ti_render.backend.taichi_internal.records import Row
from ti_render.backend.types import F32, I32, Ref, Vec2, Vec3, func, ti
from ti_render.core.validation import Array, Size
from ti_render.scene.cameras.models import Lens, convert_pixels_to_ndc

_MAX_ENLARGEMENT = 12.0  # relative to a stroke on the optical axis; unbounded near a fold
_MIN_SEGMENT_PIXELS = 1e-3  # a shorter segment is a point
_MIN_DEPTH_RATIO = 1e-4  # a segment is clipped where its depth falls to this fraction
# A pixel centre on the edge of a point is inside only its top and left sides, as when rasterizing.
_TIE_BREAK_PIXELS = 1 / 1024
_WIDTH_SAMPLE_COUNT = 5  # directions along a segment at which its width is measured
_MIN_FISHEYE_COSINE = 0.35  # limits how much wider a very long arc's middle is than its ends
_BORDER_SAMPLE_COUNT = 9  # per side of the image


def pack_stroke_lens(uniforms: Array, view_from_world: Array, lens: Lens, size: Size) -> None:
    """Set the distortion fields of a `FrameUniforms` row, for an image of `size`."""
    assert lens.distortion is not None
    grid = np.meshgrid(*(np.linspace(-0.5, side - 0.5, _BORDER_SAMPLE_COUNT) for side in size))
    rays = lens.generate_rays(convert_pixels_to_ndc(np.stack(grid, axis=-1), size))[1]
    angles = np.nan_to_num(np.arccos(np.clip(-rays[..., 2], -1, 1)), nan=math.pi)
    max_angle = min(float(angles.max()), lens.distortion.get_max_angle())
    distortion = lens.distortion.remove_spikes(max_angle)
    if distortion.is_fisheye:
        numerator = distortion.coefficients or (0.0,) * 4
        denominator, tangential = (0.0, 0.0, 0.0), (0.0, 0.0)
    else:
        k1, k2, p1, p2, k3, k4, k5, k6 = distortion.coefficients
        numerator, denominator, tangential = (k1, k2, k3, 0.0), (k4, k5, k6), (p2, p1)
    lens_from_world = view_from_world[:3, :3] * [[1], [-1], [-1]]
    (fx, skew), (_, fy) = lens.ndc_from_view[:2, :2] * np.divide(size, 2)[:, None]
    uniforms["lens_from_world"] = lens_from_world
    uniforms["world_from_lens"] = np.linalg.inv(lens_from_world)
    uniforms["focal_terms"] = fx, -skew, fy
    uniforms["radial_numerator"], uniforms["radial_denominator"] = numerator, denominator
    uniforms["tangential"], uniforms["is_fisheye"] = tangential, distortion.is_fisheye
    uniforms["is_equirectangular"] = lens.is_equirectangular
    uniforms["max_radius_squared"] = (
        min(math.tan(min(lens.distortion.get_fold_angle(), math.pi / 2)), 1e3) ** 2
    )
    uniforms["min_axis_cosine"] = math.cos(max_angle)


@func
def _divide_safely(numerator: Ref, denominator: F32) -> Ref:
    return numerator / ti.select(ti.abs(denominator) > 1e-12, denominator, 1e-12)


@func
def project_through_lens(direction: Vec3, meridian: Vec3, lens: Ref[Row]) -> Vec2:
    """Return pixels from the principal point, as `Distortion.distort` and `K` give them.

    An equirectangular lens measures longitude from `meridian`, which keeps its seam out of the way.
    """
    x, y, z = direction
    axis_distance = fast_max(ti.sqrt(x * x + y * y), 1e-12)
    radius = axis_distance / fast_max(z, 0.01 * axis_distance)
    if lens.is_fisheye:
        radius = ti.atan2(axis_distance, z)
    point, s = direction.xy * (radius / axis_distance), radius * radius
    n, d, p = lens.radial_numerator, lens.radial_denominator, lens.tangential
    t = ti.min(s, lens.max_radius_squared)
    scale = _divide_safely(
        1 + t * (n[0] + t * (n[1] + t * (n[2] + t * n[3]))), 1 + t * (d[0] + t * (d[1] + t * d[2]))
    )
    u, v = point * (scale + 2 * (p[0] * point[0] + p[1] * point[1])) + s * p
    if lens.is_equirectangular:
        u = ti.atan2(x * meridian[2] - z * meridian[0], z * meridian[2] + x * meridian[0] + 1e-20)
        v = ti.atan2(y, ti.sqrt(x * x + z * z))
    fx, skew, fy = lens.focal_terms
    return ti.Vector([fx * u + skew * v, fy * v])


@func
def _get_pixel_angle(lens: Ref[Row]) -> F32:
    """Return the angle that a pixel spans on the optical axis."""
    return 1 / ti.min(ti.abs(lens.focal_terms[0]), ti.abs(lens.focal_terms[2]))


@func
def _cross_2d(a: Vec2, b: Vec2) -> F32:
    return a[0] * b[1] - a[1] * b[0]


@func
def _compute_point_corner(position: Vec3, pixels: Vec2, lens: Ref[Row]) -> Vec3:
    """Return the offset from `position` that moves its image by `pixels`, by Newton's method.

    It keeps the point's depth or, for a fisheye, its distance.
    """
    distance = fast_max(ti.sqrt(dot(position, position)), 1e-30)
    direction, step = position / distance, _get_pixel_angle(lens)
    axis_1, axis_2 = ti.Vector([direction[2], 0.0, 0.0]), ti.Vector([0.0, direction[2], 0.0])
    if lens.is_fisheye:
        helper = ti.select(ti.abs(direction[1]) < 0.9, ti.Vector([0, 1, 0]), ti.Vector([1, 0, 0]))
        axis_1 = normalize(cross(ti.cast(helper, ti.f32), direction))
        axis_2 = cross(direction, axis_1)
    center = project_through_lens(direction, direction, lens)
    column_1 = project_through_lens(direction + axis_1 * step, direction, lens) - center
    column_2 = project_through_lens(direction + axis_2 * step, direction, lens) - center
    limit = _MAX_ENLARGEMENT * ti.abs(pixels[0])
    steps, residual, iteration = ti.Vector([0.0, 0.0]), pixels, 0
    offset = ti.Vector([0.0, 0.0, 0.0])
    while iteration < 3:
        cofactors = ti.Vector([_cross_2d(residual, column_2), _cross_2d(column_1, residual)])
        correction = _divide_safely(cofactors, _cross_2d(column_1, column_2))
        steps = clamp(steps + correction, -limit, limit)
        offset = (axis_1 * steps[0] + axis_2 * steps[1]) * step
        residual = pixels - (project_through_lens(direction + offset, direction, lens) - center)
        iteration += 1
    return offset * distance


@func
def _compute_visible_arc(start: Vec3, end: Vec3, normal: Vec3, lens: Ref[Row]) -> tuple[Vec3, F32]:
    """Return the middle direction and half angle of a segment's part in the lens's field of view.

    `start` and `end` are unit vectors, and `normal` is that of their great circle.
    """
    axis_projection = ti.Vector([0.0, 0.0, 1.0]) - normal * normal[2]
    max_cosine = ti.sqrt(dot(axis_projection, axis_projection))
    u = ti.select(max_cosine > 1e-3, axis_projection / fast_max(max_cosine, 1e-3), start)
    v = cross(normal, u)
    limit = ti.acos(clamp(lens.min_axis_cosine / fast_max(max_cosine, 1e-3), -1.0, 1.0))
    half_angle = ti.atan2(ti.abs(dot(cross(start, end), normal)), dot(start, end)) / 2
    middle = ti.atan2(dot(start, v), dot(start, u)) + half_angle
    middle -= ti.select(middle > math.pi, 2 * math.pi, 0.0)
    low, high = clamp(ti.Vector([middle - half_angle, middle + half_angle]), -limit, limit)
    return u * ti.cos((low + high) / 2) + v * ti.sin((low + high) / 2), (high - low) / 2


@func
def _compute_segment_frame(
    start: Vec3, end: Vec3, normal: Vec3, lens: Ref[Row]
) -> tuple[Vec3, Vec3, Vec3]:
    """Return a segment's depth axis, and the offsets of a pixel along and across it at depth 1.

    A quad's width is linear in depth, so it takes the greatest width that its visible part needs.
    """
    middle, half_angle = _compute_visible_arc(normalize(start), normalize(end), normal, lens)
    depth_axis = ti.select(lens.is_fisheye, middle, ti.Vector([0.0, 0.0, 1.0]))
    along = normalize(cross(normal, depth_axis))
    across, step = cross(along, depth_axis), _get_pixel_angle(lens)
    width, sample_index = 0.0, 0
    while sample_index < _WIDTH_SAMPLE_COUNT:
        angle = half_angle * (sample_index * (2 / (_WIDTH_SAMPLE_COUNT - 1)) - 1)
        direction = middle * ti.cos(angle) + cross(normal, middle) * ti.sin(angle)
        center = project_through_lens(direction, direction, lens)
        tangent = (
            project_through_lens(direction + cross(normal, direction) * step, direction, lens)
            - center
        )
        shift = project_through_lens(direction + across * step, direction, lens) - center
        depth = fast_max(dot(direction, depth_axis), lens.is_fisheye * _MIN_FISHEYE_COSINE)
        required = _divide_safely(tangent.norm(), ti.abs(_cross_2d(tangent, shift)) * depth)
        width = fast_max(width, ti.min(required, _MAX_ENLARGEMENT))
        sample_index += 1
    return depth_axis, along * (width * step), across * (width * step)


@func
def compute_trim_fractions(start_depth: F32, end_depth: F32) -> tuple[F32, F32]:
    """Return the fractions to cut from a segment's two ends, to keep it in front of the eye."""
    min_depth, delta = _MIN_DEPTH_RATIO * fast_max(start_depth, end_depth), end_depth - start_depth
    clip_t = clamp((min_depth - start_depth) / ti.select(delta == 0, 1.0, delta), 0.0, 1.0)
    return (
        ti.select(start_depth < min_depth, clip_t, 0.0),
        ti.select(end_depth < min_depth, 1 - clip_t, 0.0),
    )


@func
def compute_distorted_corner(
    start: Vec3, end: Vec3, radius: F32, is_end: I32, side: F32, lens: Ref[Row]
) -> Vec3:
    """Return a world-space corner of a stroke's quad. `side` is 1 for its left, or else -1."""
    a, b = (
        transform_vector(lens.lens_from_world, start),
        transform_vector(lens.lens_from_world, end),
    )
    normal = cross(normalize(a), (b - a) / fast_max(ti.sqrt(dot(b, b)), 1e-30))
    sine, forward = ti.sqrt(dot(normal, normal)), ti.select(is_end, 1.0, -1.0)
    base, offset = ti.select(is_end, end, start), ti.Vector([0.0, 0.0, 0.0])
    if sine > _MIN_SEGMENT_PIXELS * _get_pixel_angle(lens):
        depth_axis, along, across = _compute_segment_frame(a, b, normal / sine, lens)
        start_trim, end_trim = compute_trim_fractions(dot(a, depth_axis), dot(b, depth_axis))
        base += (end - start) * ti.select(is_end, -end_trim, start_trim)
        depth = dot(transform_vector(lens.lens_from_world, base), depth_axis)
        offset = (along * forward + across * side) * (radius * depth)
    else:
        pixels = ti.Vector([forward, -side]) * radius - _TIE_BREAK_PIXELS
        offset = _compute_point_corner(ti.select(is_end, b, a), pixels, lens)
    return base + transform_vector(lens.world_from_lens, offset)
