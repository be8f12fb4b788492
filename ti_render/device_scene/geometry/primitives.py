"""Geometry of points, lines and spheres: camera-facing stroke quads and ray-sphere intersection."""

from ti_render.backend.fastmath import dot, fast_max, transform_vector
from ti_render.backend.taichi_internal.records import Row
from ti_render.backend.types import F32, I32, Bool, Mat4, Ref, Vec2, Vec3, Vec4, func, ti
from ti_render.device_scene.geometry.distorted_strokes import (
    compute_distorted_corner,
    compute_trim_fractions,
)
from ti_render.device_scene.layout import (
    ABSENT,
    DeviceScene,
    Point,
    Scalar,
    compute_instance_offset,
)


@func
def load_world_position(scene: Ref[DeviceScene], instance_index: I32, vertex: I32) -> Vec3:
    instance = scene.instances[instance_index]
    position = Point.table(scene.geometry, scene.shapes[instance.shape].positions)[vertex].xyz
    return transform_vector(instance.linear, position) + compute_instance_offset(
        scene, instance_index
    )


@func
def transform_to_clip(clip_from_space: Ref[Mat4], position: Vec3) -> Vec4:
    matrix = clip_from_space
    return transform_vector(matrix, position) + matrix[:, 3]


@func
def compute_offset_to(target: Vec4, position: Vec3) -> Vec3:
    """Return the unnormalised vector from `position` to a point (w = 1) or direction (w = 0)."""
    return target.xyz - target[3] * position


@func
def _compute_world_offset(lens: Ref[Row], pixels: Vec2, w: F32) -> Vec3:
    """Return the world-space displacement of `pixels` (right, up) at clip-space `w`."""
    x, y = pixels / lens.half_size
    step = lens.origin_from_ndc + lens.ray_from_ndc * w
    return step[:, 0] * x + step[:, 1] * y


@func
def compute_stroke_triangle(
    start: Vec3, end: Vec3, radius: F32, half: I32, lens: Ref[Row]
) -> tuple[Vec3, Vec3, Vec3]:
    """Return triangle `half` (0 or 1) of a segment's camera-facing quad, in world space.

    The quad extends `radius` pixels beyond the segment on every side. A point has `start` equal to
    `end`, and gives a square.
    """
    if ti.static(hasattr(lens, "lens_from_world")):  # see `DeviceScene.lens`
        corners, corner = ti.Matrix.zero(ti.f32, 3, 3), 0
        while corner < 3:  # in the order of `_compute_pinhole_triangle`
            is_end = (corner == 2) | ((corner == 1) & (half != 0))
            is_third = corner == 1 + (half != 0)
            side = ti.select(is_end != is_third, 1.0, -1.0)
            position = compute_distorted_corner(start, end, radius, is_end, side, lens)
            for row in ti.static(range(3)):
                corners[row, :] = ti.select(corner == row, position, corners[row, :])
            corner += 1
        return corners[0, :], corners[1, :], corners[2, :]
    return _compute_pinhole_triangle(start, end, radius, half, lens)


@func
def _compute_pinhole_triangle(
    start: Vec3, end: Vec3, radius: F32, half: I32, lens: Ref[Row]
) -> tuple[Vec3, Vec3, Vec3]:
    a = transform_to_clip(lens.clip_from_world, start)
    b = transform_to_clip(lens.clip_from_world, end)
    start_trim, end_trim = compute_trim_fractions(a[3], b[3])
    clipped_start, clipped_end = start + (end - start) * start_trim, end + (start - end) * end_trim
    a, b = a + (b - a) * start_trim, b + (a - b) * end_trim
    direction = (b.xy / fast_max(b[3], 1e-30) - a.xy / fast_max(a[3], 1e-30)) * lens.half_size
    length = ti.sqrt(direction[0] * direction[0] + direction[1] * direction[1])
    direction = (
        ti.select(length > 1e-3, direction / fast_max(length, 1e-3), ti.Vector([1.0, 0.0])) * radius
    )
    perpendicular = ti.Vector([-direction[1], direction[0]])
    # The halves share the diagonal from one side of the start to the other side of the end.
    diagonal_start = clipped_start + _compute_world_offset(lens, -direction - perpendicular, a[3])
    diagonal_end = clipped_end + _compute_world_offset(lens, direction + perpendicular, b[3])
    third_corner = ti.select(half, clipped_end, clipped_start) + _compute_world_offset(
        lens,
        ti.select(half, direction - perpendicular, perpendicular - direction),
        ti.select(half, b[3], a[3]),
    )
    return (
        diagonal_start,
        ti.select(half, diagonal_end, third_corner),
        ti.select(half, third_corner, diagonal_end),
    )


@func
def load_sphere(scene: Ref[DeviceScene], instance_index: I32, sphere: I32) -> Vec4:
    """Return the sphere's world-space (centre, radius)."""
    instance = scene.instances[instance_index]
    shape = scene.shapes[instance.shape]
    radius = shape.radius
    if shape.radii != ABSENT:
        radius = Scalar.table(scene.geometry, shape.radii)[sphere].value
    x, y, z = load_world_position(scene, instance_index, sphere)
    return ti.Vector([x, y, z, radius * instance.scale])


@func
def compute_sphere_chord(to_center: Vec3, radius: F32, ray: Vec3) -> tuple[F32, F32, Vec3]:
    """Return three values for a ray's closest approach to a sphere's centre.

    They are the ray parameter, the squared half chord in the same unit (negative on a miss), and
    the closest point relative to the centre. This form is precise for a small, distant sphere
    (Haines et al., 2019).
    """
    inverse_length_squared = 1 / dot(ray, ray)
    closest_t = dot(to_center, ray) * inverse_length_squared
    closest_offset = ray * closest_t - to_center
    return (
        closest_t,
        (radius * radius - dot(closest_offset, closest_offset)) * inverse_length_squared,
        closest_offset,
    )


@func
def intersect_pixel_sphere(
    sphere: Vec4, ndc: Vec2, lens: Ref[Row], is_far: Bool
) -> tuple[Bool, F32, Vec3, Bool]:
    """Intersect the camera ray through `ndc` with a sphere.

    Return (is_hit, depth, position relative to the centre, is_inside). The hit is the first one
    beyond the near plane or, if `is_far`, the second. A miss returns the ray's closest point.
    """
    ndc_homogeneous = ti.Vector([ndc[0], ndc[1], 1.0])
    ray = transform_vector(lens.ray_from_ndc, ndc_homogeneous)
    to_center = sphere.xyz - transform_vector(lens.origin_from_ndc, ndc_homogeneous)
    closest_t, half_chord_squared, closest_offset = compute_sphere_chord(to_center, sphere[3], ray)
    half_chord = ti.sqrt(fast_max(half_chord_squared, 0.0))
    near = ti.select(
        lens.eye[3] != 0, 1 / lens.reversed_depth_range[1], -lens.reversed_depth_range[1]
    )
    is_near_clipped = closest_t - half_chord < near
    is_inside = is_near_clipped | is_far
    step = ti.select(is_inside, half_chord, -half_chord)
    is_hit = (
        (half_chord_squared > 0) & (closest_t + step >= near) & (not (is_near_clipped & is_far))
    )
    return is_hit, closest_t + step, closest_offset + ray * step, is_inside
