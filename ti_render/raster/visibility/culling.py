"""Lists the triangles that a CPU task must set up, from a mesh's cluster table.

A cluster is dropped if it is outside the band's frustum, or behind what the shared z-buffer already
holds. That holds only small triangles, so occlusion culling applies where a mesh is dense. The
z-buffer only moves nearer, so a thread's timing changes the work but never the image.

A single-sided mesh also loses each triangle that clearly faces away. A double-sided mesh's clusters
that face away are deferred until all others are drawn, by when most are occluded.
"""

from ti_render.backend.fastmath import clamp, cross, dot, fast_max, max_component, transform_vector
from ti_render.backend.hints import assume_array_index, assume_below
from ti_render.backend.schedule import round_up_to_simd
from ti_render.backend.taichi_internal.records import (
    CompileTime,
    LocalArray,
    Record,
    Row,
    allocate_local_array,
)
from ti_render.backend.types import F32, I32, Bool, IVec2, Mat3, Mat4, Ref, Vec3, func, ti
from ti_render.device_scene.geometry.clusters import (
    ClusterBounds,
    compute_box_radius,
    decode_plane,
    get_first_plane_index,
)
from ti_render.device_scene.geometry.primitives import transform_to_clip
from ti_render.device_scene.layout import (
    ABSENT,
    CLUSTER_SIZE,
    TRIANGLES,
    DeviceScene,
    compute_clip_from_object,
)
from ti_render.raster.grid import SUBPIXELS
from ti_render.raster.target import RasterTarget
from ti_render.raster.visibility import setup
from ti_render.raster.visibility.coverage import encode_depth_key
from ti_render.raster.visibility.zbuffer import compute_depth_cell, get_zbuffer_index

CLUSTERS_PER_TASK = 16
_MAX_OCCLUSION_SAMPLES = 1024  # reading more costs about as much as drawing the cluster
_DEPTH_EPSILON = 1e-5  # relative; the rounding error of a box's depth

_Cluster = Record(
    **ClusterBounds.types,
    is_listed=I32,
    facing_normal=Vec3,  # a triangle faces away if its plane, dotted with these two, is negative
    facing_offset=F32,
    first_pixel=IVec2,  # this field and the next two bound the cluster on screen
    last_pixel=IVec2,
    nearest_cell=I32,
    tests_occlusion=I32,
)


class TriangleList(CompileTime):
    """In a kernel: indices of one instance's triangles, in order."""

    def __init__(self) -> None:
        self.indices: LocalArray = allocate_local_array(
            ti.i32, (CLUSTERS_PER_TASK + 1) * CLUSTER_SIZE
        )


@func
def _crop_to_band(clip_from_object: Mat4, grid: Ref[Row]) -> Mat4:
    """Return the matrix whose frustum is that of the band's rows, and one more on either side."""
    matrix, height = clip_from_object, grid.bottom - grid.top + 2
    centre = (grid.size[1] - grid.top - grid.bottom) / height
    matrix[1, :] = (
        clip_from_object[1, :] * (grid.size[1] / height) - clip_from_object[3, :] * centre
    )
    return matrix


@func
def _compute_facing_terms(clip_from_object: Mat4, sign: F32) -> tuple[Mat3, F32]:
    """Return the adjugate and determinant of the linear map to (x, y, w), both times one factor.

    A triangle with normal n through a point p is counter-clockwise on screen if
    n . (adjugate @ clip(centre).xyw) + determinant * n . (p - centre) is positive. That needs no
    inverse, so it holds for any camera and any transform. The factor has `sign`'s sign.
    """
    x, y, w = clip_from_object[0, :3], clip_from_object[1, :3], clip_from_object[3, :3]
    scale = 1 / (max_component(ti.abs(x) + ti.abs(y) + ti.abs(w)) + 1e-30)
    x, y, w = x * scale, y * scale, w * scale
    adjugate = ti.Matrix.cols([cross(y, w), cross(w, x), cross(x, y)])
    return adjugate * (scale * sign), dot(x, cross(y, w)) * sign


@func
def _project_box(cluster: Ref[Row], matrix: Mat4, grid: Ref[Row]) -> None:
    """Set the cluster's bounds on screen, and whether they are small enough to test."""
    centre, half_size = transform_to_clip(matrix, cluster.box_centre), cluster.box_half_size
    w_row = matrix[3, :3]
    min_w = centre[3] - dot(ti.abs(w_row), half_size)
    ndc = centre.xyz * (1 / fast_max(centre[3], 1e-30))
    extents = ti.Vector(
        [dot(ti.abs(matrix[i, :3] - ndc[i] * w_row), half_size) for i in ti.static(range(3))]
    ) * (1 / fast_max(min_w, 1e-30))
    pixel = (ndc.xy * ti.Vector([0.5, -0.5]) + 0.5) * grid.size
    pixel_extents = extents.xy * grid.size * 0.5 + 4 / SUBPIXELS
    low, high = ti.Vector([0, grid.top]), ti.Vector([grid.size[0], grid.bottom]) - 1
    low_bound, high_bound = ti.cast(low, ti.f32), ti.cast(high, ti.f32)
    cluster.first_pixel = clamp(pixel - pixel_extents, low_bound, high_bound)
    cluster.last_pixel = clamp(pixel + pixel_extents, low_bound, high_bound)
    depth_extent = extents[2] * (1 + 2 * setup.MAX_DEPTH_RANGE_MARGIN)
    nearest = ndc[2] + depth_extent + ti.abs(ndc[2]) * _DEPTH_EPSILON
    cluster.nearest_cell = compute_depth_cell(encode_depth_key(nearest), grid)
    width, height = 2 * pixel_extents + 1
    cluster.tests_occlusion = (min_w > 0.5 * centre[3]) & (
        width * height * grid.samples_per_pixel < _MAX_OCCLUSION_SAMPLES
    )


@func
def _is_occluded(cluster: Ref[Row], target: Ref[RasterTarget]) -> Bool:
    """Whether the shared z-buffer is nearer than the cluster throughout its box."""
    first, last, grid = cluster.first_pixel, cluster.last_pixel, target.grid
    min_word = ti.i64(cluster.nearest_cell + 2) << 32
    row_length = assume_below((last[0] - first[0] + 1) * grid.samples_per_pixel, 4096)
    row, differences = first[1], ti.i64(0)
    while (row <= last[1]) & (differences >= 0):
        start = assume_array_index(get_zbuffer_index(target, first[0], row - grid.top, 0))
        for k in range(row_length):
            differences |= ti.i64(target.zbuffer[start + k]) - min_word
        row += 1
    return differences >= 0


@func
def _append_front_faces(
    triangles: Ref[TriangleList],
    count: Ref[I32],
    cluster: Ref[Row],
    cluster_index: I32,
    shape: Ref[Row],
    scene: Ref[DeviceScene],
    target: Ref[RasterTarget],
) -> None:
    """Append the cluster's triangles, but for those that face away by more than a plane's error."""
    first_triangle = cluster_index * CLUSTER_SIZE
    triangle_count = ti.min(shape.triangle_count - first_triangle, CLUSTER_SIZE)
    first_plane = get_first_plane_index(shape, cluster_index)
    is_listed = allocate_local_array(ti.i32, CLUSTER_SIZE)
    facing_normal, facing_offset = cluster.facing_normal, cluster.facing_offset
    x, y, z = ti.abs(facing_normal)
    margin = x + y + z + ti.abs(facing_offset)  # twice the planes' rounding error
    for k in range(round_up_to_simd(triangle_count, target.schedule)):
        normal, offset = decode_plane(scene.geometry[first_plane + k])
        is_back = dot(normal, facing_normal) + offset * facing_offset < -margin
        is_listed[k] = ti.select(is_back, 0, 1)
    lane = 0
    while lane < triangle_count:
        triangles.indices[count] = first_triangle + lane
        count += is_listed[lane]
        lane = assume_below(lane + 1, 64)


@func
def _append_cluster(
    triangles: Ref[TriangleList],
    count: Ref[I32],
    cluster_index: I32,
    shape: Ref[Row],
    target: Ref[RasterTarget],
) -> None:
    first_triangle, first = cluster_index * CLUSTER_SIZE, assume_below(count, 1024)
    triangle_count = ti.min(shape.triangle_count - first_triangle, CLUSTER_SIZE)
    for k in range(round_up_to_simd(triangle_count, target.schedule)):
        triangles.indices[first + k] = first_triangle + k
    count += triangle_count


@func
def list_triangles(
    triangles: Ref[TriangleList],
    instance_index: I32,
    first_cluster: I32,
    cluster_count: I32,
    is_deferred_pass: Bool,
    scene: Ref[DeviceScene],
    target: Ref[RasterTarget],
) -> tuple[I32, Mat4]:
    """List what may be visible of a range of an instance's clusters, numbered within its shape.

    Returns the number of triangles, and the instance's `clip_from_object` if that is not 0.
    """
    instance, grid = scene.instances[instance_index], target.grid
    shape, depth_range = scene.shapes[instance.shape].snapshot(), scene.view.reversed_depth_range
    is_double_sided = setup.is_drawn_double_sided(instance, scene)
    has_table, count, matrix = shape.clusters != ABSENT, 0, ti.Matrix.zero(ti.f32, 4, 4)
    if has_table & is_double_sided or not is_deferred_pass:
        matrix = compute_clip_from_object(scene, instance_index)
        band_matrix = _crop_to_band(matrix, grid)
        is_visible = setup.is_in_frustum(shape, band_matrix, depth_range) | (
            shape.kind != TRIANGLES
        )
        is_visible &= setup.is_included_in_view(instance_index, scene) & (shape.triangle_count > 0)
        cluster_count = ti.select(is_visible, cluster_count, 0)
        clusters = _Cluster.lanes(CLUSTERS_PER_TASK, is_indexed=True)
        if has_table & is_visible:
            lane = 0
            while lane < cluster_count:
                bounds = ClusterBounds.table(scene.geometry, shape.clusters)[first_cluster + lane]
                bounds.copy_to(clusters[lane])
                lane = assume_below(lane + 1, 64)
            sign = ti.select(instance.handedness != scene.view.handedness, -1.0, 1.0)
            adjugate, determinant = _compute_facing_terms(matrix, sign)
            for k in range(
                ti.min(round_up_to_simd(cluster_count, target.schedule), CLUSTERS_PER_TASK)
            ):
                cluster = clusters[k]
                centre = transform_to_clip(matrix, cluster.box_centre)
                cluster.facing_normal = transform_vector(adjugate, centre.xyw)
                cluster.facing_offset = determinant * compute_box_radius(cluster.box_half_size)
                normal, _ = decode_plane(cluster.middle_plane)
                is_deferred = is_double_sided & (dot(normal, cluster.facing_normal) < 0)
                cluster.is_listed = (is_deferred == is_deferred_pass) & setup.is_in_frustum(
                    cluster, band_matrix, depth_range
                )
                _project_box(cluster, matrix, grid)
        lane = 0
        while lane < cluster_count:
            cluster, index, is_listed = clusters[lane], first_cluster + lane, True
            if has_table:
                is_listed = cluster.is_listed != 0
                if ti.static(target.schedule.has_64_bit_atomics):
                    if cluster.is_listed & cluster.tests_occlusion:
                        is_listed = not _is_occluded(cluster, target)
            if is_listed:
                if has_table & (not is_double_sided):
                    _append_front_faces(triangles, count, cluster, index, shape, scene, target)
                else:
                    _append_cluster(triangles, count, index, shape, target)
            lane = assume_below(lane + 1, 64)
    return count, matrix
