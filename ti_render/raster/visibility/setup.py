"""The geometry stages: vertex fetch, transform, culling, clipping and viewport snapping.

Each stage is one loop over a `TriangleBatch`'s corners, so a vertex gets bit-identical arithmetic
in every triangle that shares it.
"""

from ti_render.backend.fastmath import clamp, cross, dot, fast_max, fast_min, transform_vector
from ti_render.backend.hints import assume_below
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.records import Lanes, Record, Row
from ti_render.backend.types import I32, Bool, Mat4, Ref, Vec2, Vec3, Vec4, func, ti
from ti_render.device_scene.geometry.primitives import compute_stroke_triangle, transform_to_clip
from ti_render.device_scene.layout import (
    CLUSTER_BITS,
    CLUSTER_SIZE,
    FIXED_FUNCTION,
    SHADOW_VIEW,
    SPHERES,
    TRANSMISSION_VIEW,
    TRIANGLES,
    DeviceScene,
    Point,
    compute_clip_from_object,
    compute_instance_offset,
    decode_primitive_id,
    encode_primitive_id,
    get_vertex_indices,
    is_ignored_emitter,
    is_transparent_shape,
)
from ti_render.raster.grid import SUBPIXELS
from ti_render.raster.target import (
    NO_PRIMITIVE,
    encode_primitive_key,
)
from ti_render.raster.visibility.clipping import (
    OUTSIDE_FRUSTUM,
    OUTSIDE_GUARD_BAND,
    clip_triangle,
    compute_outcode,
)
from ti_render.raster.visibility.spheres import set_up_spheres
from ti_render.raster.visibility.triangle_batch import TriangleBatch

# A determinant below this fraction of its terms' magnitude is only rounding error.
_EDGE_ON_EPSILON = 2e-7

MAX_DEPTH_RANGE_MARGIN = 1 / 16  # of a triangle's own range of reversed depth

ClipResult = Record(is_accepted=I32, needs_clipping=I32)


@func
def locate_batch(
    scene: Ref[DeviceScene], task: I32, schedule: Ref[Schedule]
) -> tuple[I32, I32, Mat4]:
    """Return a task's first primitive ID, triangle count (0 if culled) and `clip_from_object`."""
    tasks_per_cluster = ti.static(CLUSTER_SIZE // schedule.triangle_batch_size)
    primitive_id = (
        task // tasks_per_cluster << CLUSTER_BITS
        | task % tasks_per_cluster * schedule.triangle_batch_size
    )
    instance_index, first_triangle = decode_primitive_id(scene, primitive_id)
    instance = scene.instances[instance_index]
    matrix = compute_clip_from_object(scene, instance_index)
    shape = scene.shapes[instance.shape]
    may_be_visible = is_in_frustum(shape, matrix, scene.view.reversed_depth_range) | (
        shape.kind != TRIANGLES
    )
    count = ti.min(shape.triangle_count - first_triangle, schedule.triangle_batch_size)
    return (
        primitive_id,
        ti.select(may_be_visible & is_included_in_view(instance_index, scene), count, 0),
        matrix,
    )


@func
def is_in_frustum(shape: Ref[Row], clip_from_object: Mat4, reversed_depth_range: Vec2) -> Bool:
    """False only if the shape's bounding box is entirely outside one frustum plane."""
    x, y = clip_from_object[0, :], clip_from_object[1, :]
    z, w = clip_from_object[2, :], clip_from_object[3, :]
    far, near = reversed_depth_range
    is_inside = True
    for plane in ti.static([w + x, w - x, w + y, w - y, z - far * w, near * w - z]):
        max_terms = plane.xyz * shape.box_centre + ti.abs(plane.xyz) * shape.box_half_size
        is_inside &= max_terms[0] + max_terms[1] + max_terms[2] + plane[3] >= 0
    return is_inside


@func
def is_included_in_view(instance_index: I32, scene: Ref[DeviceScene]) -> Bool:
    """Whether an instance is drawn in this kind of view: main, transmission or shadow."""
    instance = scene.instances[instance_index]
    material, kind = scene.materials[instance.material], scene.shapes[instance.shape].kind
    casts_shadow = (
        ((material.casts_shadow != 0) | (scene.view.is_receiver_view != 0))
        & ((kind == TRIANGLES) | (kind == SPHERES))
        & (not is_ignored_emitter(scene, instance_index, scene.view.ignored_emitters))
    )
    is_excluded_refractor = (scene.view.view_kind == TRANSMISSION_VIEW) & (
        material.is_refracting != 0
    )
    return ti.select(scene.view.view_kind == SHADOW_VIEW, casts_shadow, not is_excluded_refractor)


@func
def _is_shadow_map(scene: Ref[DeviceScene]) -> Bool:
    return (scene.view.view_kind == SHADOW_VIEW) & (scene.view.is_receiver_view == 0)


@func
def is_drawn_double_sided(instance: Ref[Row], scene: Ref[DeviceScene]) -> Bool:
    """Whether this view draws an instance's back faces."""
    is_double_sided = scene.materials[instance.material].is_double_sided != 0
    return (
        is_double_sided | _is_shadow_map(scene) | (scene.shapes[instance.shape].kind != TRIANGLES)
    )


@func
def fetch_corners(
    batch: Ref[TriangleBatch], scene: Ref[DeviceScene], shape: Ref[Row], first_triangle: I32
) -> None:
    """Load the corners' object-space positions. Lanes past the last triangle repeat it."""
    positions = Point.table(scene.geometry, shape.positions)
    k = 0
    while k < batch.lane_count:
        triangle = batch.get_triangle_index(first_triangle, ti.min(k, batch.count - 1))
        indices = get_vertex_indices(scene, shape, triangle)
        for corner in ti.static(range(3)):
            batch.corners[corner * batch.size + k].position = positions[indices[corner]].xyz
        k = assume_below(k + 1, 64)


@func
def expand_strokes(
    batch: Ref[TriangleBatch], scene: Ref[DeviceScene], instance_index: I32, first_triangle: I32
) -> None:
    """Replace the endpoints of points and lines with the world-space corners of their quads."""
    instance, lens = scene.instances[instance_index], scene.lens.snapshot()
    linear, offset = instance.linear, compute_instance_offset(scene, instance_index)
    radius = scene.shapes[instance.shape].radius
    for k in range(batch.lane_count):
        a, b, c = batch.corners[k], batch.corners[k + batch.size], batch.corners[k + 2 * batch.size]
        start = transform_vector(linear, a.position) + offset
        end = transform_vector(linear, c.position) + offset
        a.position, b.position, c.position = compute_stroke_triangle(
            start, end, radius, first_triangle + k & 1, lens
        )


@func
def transform_corners(batch: Ref[TriangleBatch], clip_from_space: Mat4) -> None:
    """Transform the batch's corners to clip space."""
    for corner in range(batch.corner_count):
        for k in range(batch.lane_count):
            vertex = batch.corners[assume_below(corner, 4) * batch.size + k]
            vertex.clip = transform_to_clip(clip_from_space, vertex.position)


@func
def compute_depth_plane(a: Vec4, b: Vec4, c: Vec4) -> tuple[Vec3, Vec2, Bool]:
    """Return a clip-space triangle's reversed-depth plane, its range, and whether it is edge-on.

    The plane is a linear function of (x, y, 1) in normalised device coordinates, from the
    unclipped, unsnapped corners (Olano and Greer, 1997). They are sorted first, so that two faces
    on the same vertices get identical bits regardless of winding.
    """
    corners = [a, b, c]
    for i, j in ti.static([(0, 1), (1, 2), (0, 1)]):
        step = corners[j] - corners[i]
        # An arbitrary, uncommon sort axis.
        is_out_of_order = step[0] + 0.618 * step[1] + 0.414 * step[3] < 0
        corners[i], corners[j] = (
            ti.select(is_out_of_order, corners[j], corners[i]),
            ti.select(is_out_of_order, corners[i], corners[j]),
        )
    first = corners[0]
    edge_1, edge_2 = corners[1] - first, corners[2] - first
    normal = cross(edge_1.xyw, edge_2.xyw)
    gradient_term = cross(edge_1[2] * edge_2.xyw - edge_2[2] * edge_1.xyw, first.xyw)
    determinant = dot(normal, first.xyw)
    plane = (first[2] * normal + gradient_term) / ti.select(
        ti.abs(determinant) > 1e-30, determinant, 1e30
    )
    terms = ti.abs(edge_1.ywx * edge_2.wxy) + ti.abs(edge_1.wxy * edge_2.ywx)
    is_edge_on = ti.abs(determinant) <= _EDGE_ON_EPSILON * dot(terms, ti.abs(first.xyw))
    corner_depths = ti.Vector([a[2], b[2], c[2]]) / fast_max(ti.Vector([a[3], b[3], c[3]]), 1e-30)
    minimum = fast_min(fast_min(corner_depths[0], corner_depths[1]), corner_depths[2])
    maximum = fast_max(fast_max(corner_depths[0], corner_depths[1]), corner_depths[2])
    return plane, ti.Vector([minimum, maximum]), is_edge_on


@func
def clip_and_snap_triangles(
    batch: Ref[TriangleBatch],
    clip_results: Ref[Lanes],
    grid: Ref[Row],
    reversed_depth_range: Vec2,
    fan_index: I32,
) -> I32:
    """Fill the depth planes, `clip_results` and the corners' `screen`; see `set_up_triangles`."""
    size = ti.static(batch.size)
    corners, primitives = batch.corners, batch.primitives
    half_size = grid.size * ti.Vector([0.5, -0.5])

    for corner in range(batch.corner_count):
        for k in range(batch.lane_count):
            vertex = corners[assume_below(corner, 4) * size + k]
            vertex.outcode = compute_outcode(vertex.clip, grid.guard_band, reversed_depth_range)
    any_crossing = 0
    for k in range(batch.lane_count):
        a, b, c = corners[k], corners[k + size], corners[k + 2 * size]
        plane, depth_range, is_edge_on = compute_depth_plane(a.clip, b.clip, c.clip)
        slope = plane.xy / half_size
        primitives[k].depth_plane = [slope[0], slope[1], plane[2] - plane[0] + plane[1]]
        # Snapping moves an edge by up to half a sub-pixel. Clamping the samples just outside the
        # true triangle would take them off its plane, and break their ties with coplanar ones.
        margin = fast_min(
            (ti.abs(slope[0]) + ti.abs(slope[1])) * (1 / SUBPIXELS),
            (depth_range[1] - depth_range[0]) * MAX_DEPTH_RANGE_MARGIN,
        )
        primitives[k].reversed_depth_range = depth_range + ti.Vector([-margin, margin])
        is_in_view = (k < batch.count) & (a.outcode & b.outcode & c.outcode & OUTSIDE_FRUSTUM == 0)
        is_unclipped = (a.outcode | b.outcode | c.outcode) & OUTSIDE_GUARD_BAND == 0
        clip_results[k].is_accepted = is_in_view & is_unclipped & (fan_index == 0)
        clip_results[k].needs_clipping = is_in_view & (not is_unclipped) & (not is_edge_on)
        any_crossing |= clip_results[k].needs_clipping

    fan_size = 1
    for k in range(ti.select(any_crossing, batch.count, 0)):
        if clip_results[k].needs_clipping:
            clipped_count = clip_triangle(
                corners, k, size, fan_index, grid.guard_band, reversed_depth_range
            )
            clip_results[k].is_accepted = fan_index < clipped_count
            fan_size = ti.max(fan_size, clipped_count)

    for corner in range(batch.corner_count):  # the viewport transform, and snapping
        for k in range(batch.lane_count):
            vertex = corners[assume_below(corner, 4) * size + k]
            clip = vertex.clip
            ndc = clamp(clip.xy * (1 / fast_max(clip[3], 1e-30)), -grid.guard_band, grid.guard_band)
            from_centre = ti.cast(ti.floor(ndc * (half_size * SUBPIXELS) + 0.5), ti.i32)
            vertex.screen = from_centre + grid.size * (SUBPIXELS // 2)
    return fan_size


@func
def store_clockwise_corners(batch: Ref[TriangleBatch], k: I32) -> Ref:
    """Copy lane `k`'s snapped corners to its primitive, and return twice their signed area."""
    size = ti.static(batch.size)
    corners = batch.corners
    a, b, c = corners[k].screen, corners[k + size].screen, corners[k + 2 * size].screen
    ab, ac = ti.cast(b - a, ti.i64), ti.cast(c - a, ti.i64)
    area = ab[0] * ac[1] - ab[1] * ac[0]
    b, c = ti.select(area > 0, b, c), ti.select(area > 0, c, b)
    batch.primitives[k].x, batch.primitives[k].y = [a[0], b[0], c[0]], [a[1], b[1], c[1]]
    return area


@func
def set_up_triangles(
    batch: Ref[TriangleBatch],
    scene: Ref[DeviceScene],
    grid: Ref[Row],
    instance: Ref[Row],
    primitive_id: I32,
    fan_index: I32,
) -> I32:
    """Cull, clip and snap the batch's corners into `batch.primitives`.

    Clipping may split a triangle into a fan. This outputs triangle `fan_index` of each fan and
    returns the largest fan size. The caller repeats from `transform_corners` for the others.
    """
    primitives, clip_results = batch.primitives, ClipResult.lanes(batch.size)
    fan_size = clip_and_snap_triangles(
        batch, clip_results, grid, scene.view.reversed_depth_range, fan_index
    )
    is_mirrored = instance.handedness != scene.view.handedness
    shape, material = scene.shapes[instance.shape], scene.materials[instance.material]
    is_double_sided, first_cluster = is_drawn_double_sided(instance, scene), instance.first_cluster
    _, first_triangle = decode_primitive_id(scene, primitive_id)
    is_transparent = is_transparent_shape(shape, material)
    is_transparent &= not (_is_shadow_map(scene) & (material.model == FIXED_FUNCTION))
    for k in range(batch.lane_count):
        area = store_clockwise_corners(batch, k)
        is_front = (area > 0) == is_mirrored
        is_drawn = (clip_results[k].is_accepted != 0) & (area != 0) & (is_front | is_double_sided)
        lane_id = encode_primitive_id(first_cluster, batch.get_triangle_index(first_triangle, k))
        primitives[k].primitive_key = ti.select(
            is_drawn, encode_primitive_key(lane_id, is_front), NO_PRIMITIVE
        )
        primitives[k].is_transparent, primitives[k].is_sphere = is_transparent, False
    return fan_size


@func
def build_screen_primitives(
    batch: Ref[TriangleBatch],
    scene: Ref[DeviceScene],
    grid: Ref[Row],
    primitive_id: I32,
    fan_index: I32,
    matrix: Mat4,
) -> I32:
    """Run all geometry stages on the batch that starts at `primitive_id`.

    `matrix` is its instance's `clip_from_object`. `set_up_triangles` describes `fan_index` and the
    result.
    """
    instance_index, first_triangle = decode_primitive_id(scene, primitive_id)
    instance, fan_size = scene.instances[instance_index], 1
    shape = scene.shapes[instance.shape].snapshot()
    if ti.static(not scene.features.has_non_mesh_primitives) or shape.kind != SPHERES:
        fetch_corners(batch, scene, shape, first_triangle)
        if ti.static(scene.features.has_non_mesh_primitives):
            if shape.kind != TRIANGLES:
                expand_strokes(batch, scene, instance_index, first_triangle)
                matrix = scene.view.clip_from_world
        transform_corners(batch, matrix)
        fan_size = set_up_triangles(batch, scene, grid, instance, primitive_id, fan_index)
    elif ti.static(scene.features.has_non_mesh_primitives):
        set_up_spheres(batch, scene, grid, primitive_id)
    return fan_size
