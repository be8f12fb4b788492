"""Clips triangles in homogeneous space, before the division by w (Sutherland and Hodgman, 1974).

Only the near plane, the far plane and a guard band far outside the image need clipping. At the
image's own edges, the rasterizer just does not visit the pixels beyond them.
"""

from ti_render.backend.taichi_internal.records import Lanes, Record
from ti_render.backend.types import I32, Ref, Vec2, Vec4, func, ti

_PLANE_COUNT = 6
_MAX_POLYGON_VERTICES = 16  # nine in theory; rounding can add more
OUTSIDE_FRUSTUM = (1 << _PLANE_COUNT) - 1
OUTSIDE_GUARD_BAND = 0b1110000  # the far plane, the near plane, or any side of the guard band

_Vertex = Record(clip=Vec4)


@func
def _compute_plane_distances(clip: Vec4, half_extent: Vec2, reversed_depth_range: Vec2) -> Ref:
    """Return distances to the left, right, bottom, top, far and near planes; negative outside.

    The sides come first, because they bring w close to the near plane without losing precision.
    """
    x, y, z, w = clip
    half_width, half_height = half_extent * w
    far, near = reversed_depth_range * w
    return ti.Vector(
        [half_width + x, half_width - x, half_height + y, half_height - y, z - far, near - z]
    )


@func
def compute_outcode(clip: Vec4, guard_band: Vec2, reversed_depth_range: Vec2) -> I32:
    """Return a bit for each frustum plane that a vertex is outside, and one for the guard band."""
    distances = _compute_plane_distances(clip, ti.Vector([1.0, 1.0]), reversed_depth_range)
    is_outside_guard_band = ti.abs(clip.xy) > guard_band * clip[3]
    outcode = ti.select(is_outside_guard_band[0] | is_outside_guard_band[1], 1 << _PLANE_COUNT, 0)
    for plane in ti.static(range(_PLANE_COUNT)):
        outcode |= ti.select(distances[plane] < 0, 1 << plane, 0)
    return outcode


@func
def clip_triangle(
    corners: Ref[Lanes],
    lane: I32,
    stride: Ref[int],
    fan_index: I32,
    guard_band: Vec2,
    reversed_depth_range: Vec2,
) -> I32:
    """Replace corners `lane`, `lane + stride`, ... with triangle `fan_index` of the clipped
    polygon.

    Returns the number of triangles in the polygon's fan. If that is not above `fan_index`, the
    corners are unchanged.
    """
    polygons = _Vertex.local_table(2 * _MAX_POLYGON_VERTICES)  # one half is read, the other written
    vertex_count, input_start = 3, 0
    if ti.static(stride == 1):  # with constant indices, a GPU keeps the corners in registers
        lane = 0
    for corner in ti.static(range(3)):
        polygons[corner].clip = corners[lane + corner * stride].clip
    for plane in range(_PLANE_COUNT):
        output_count, output_start = 0, _MAX_POLYGON_VERTICES - input_start
        previous, previous_distance = ti.Vector([0.0, 0.0, 0.0, 0.0]), 0.0
        for step in range(ti.select(vertex_count > 0, vertex_count + 1, 0)):
            current = polygons[input_start + ti.select(step == 0, vertex_count, step) - 1].clip
            distance = _compute_plane_distances(current, guard_band, reversed_depth_range)[plane]
            is_inside = distance >= 0
            if step > 0 and output_count < _MAX_POLYGON_VERTICES - 1:
                if is_inside != (previous_distance >= 0):
                    # Interpolate from the inner end, so that both triangles on an edge get the same
                    # point.
                    inner = ti.select(is_inside, current, previous)
                    outer = ti.select(is_inside, previous, current)
                    inner_distance = ti.max(distance, previous_distance)
                    t = inner_distance / (inner_distance - ti.min(distance, previous_distance))
                    polygons[output_start + output_count].clip = inner + t * (outer - inner)
                    output_count += 1
                if is_inside:
                    polygons[output_start + output_count].clip = current
                    output_count += 1
            previous, previous_distance = current, distance
        vertex_count, input_start = output_count, output_start
    if fan_index < vertex_count - 2:
        for corner in ti.static(range(3)):
            fan_corner = fan_index + corner if ti.static(corner) else 0
            corners[lane + corner * stride].clip = polygons[input_start + fan_corner].clip
    return vertex_count - 2
