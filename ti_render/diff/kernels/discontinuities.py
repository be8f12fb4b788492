"""Edge gradients (Pidhorskyi et al., 2024): the gradient of the borders between pixels.

Moving the border between adjacent pixels A and B towards B changes the loss by
(g_A + g_B) / 2 . (I_A - I_B) per pixel, where I is the image and g its gradient. Testing each
pixel's centre against the other's triangle tells what moves that border:

| A's triangle reaches B | B's reaches A | The border |
| no | yes | is the silhouette of A's triangle, and moves with it (and vice versa) |
| yes | yes | is where the two cross, and moves with their depths |
| no | no | is a shared edge, which hides nothing |

A triangle smaller than a pixel rarely reaches a neighbour. So in the last case, a depth step that
the two triangles' slopes cannot explain also counts as the nearer one's silhouette.
"""

from ti_render.backend.fastmath import dot
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import Record, Row
from ti_render.backend.types import F32, I32, FloatArray, IVec3, Ref, Vec2, Vec3, func, ti
from ti_render.diff.kernels.pixels import Pixel, PixelTasks, TaskPixels, add_gradient, get_neighbour
from ti_render.diff.kernels.triangles import (
    MeshArrays,
    add_corner_gradient,
    clamp_barycentrics,
    compute_edge_functions,
    compute_reciprocal,
    load_corners,
    load_position,
    load_triangle_index,
    load_vertex_indices,
)
from ti_render.raster.grid import SUBPIXELS

_INSIDE_MARGIN = 2 / SUBPIXELS  # pixels; a centre on a shared edge is in neither triangle
_DEPTH_EPSILON = 1e-6  # relative; several roundings of z/w
_MIN_RELATIVE_SLOPE = 1e-3  # surfaces more nearly parallel than this only z-fight

_Fragment = Record(
    vertices=IVec3,
    depth=F32,
    depth_slope=Vec2,  # of z/w, per pixel
    reaches_other=I32,
    weights=Vec3,  # the barycentrics of the triangle's point at the border, over its w
    border=Vec2,  # that point, in pixels from A's centre
    gradient=Vec3,  # of its X, Y and z/w
)


@func
def _load_fragment(
    fragment: Ref[Row],
    mesh: Ref[MeshArrays],
    pixel: Ref[Pixel],
    triangle: I32,
    other: Vec2,
    border: Vec2,
) -> None:
    """Fill `fragment`, given its `depth`. `other` and `border` are relative to `pixel`'s centre."""
    vertices = load_vertex_indices(mesh, triangle)
    a, b, c = load_corners(mesh, pixel, vertices)
    edge_a, edge_b, edge_c = compute_edge_functions(a, b, c)
    w = ti.Vector([a[2], b[2], c[2]])
    z = ti.Vector([load_position(mesh, pixel.image, vertices[k])[2] for k in ti.static(range(3))])
    # The edge functions over the determinant are the barycentrics over w, which are linear in X, Y.
    scale = compute_reciprocal(dot(edge_c, c - a))
    slope_x = ti.Vector([edge_a[0], edge_b[0], edge_c[0]]) * scale
    slope_y = ti.Vector([edge_a[1], edge_b[1], edge_c[1]]) * scale
    at_centre = ti.Vector([edge_a[2], edge_b[2], edge_c[2]]) * scale
    margin = _INSIDE_MARGIN * (ti.abs(slope_x) + ti.abs(slope_y))
    at_other = at_centre + slope_x * other[0] + slope_y * other[1]
    fragment.vertices, fragment.reaches_other = vertices, (at_other - margin).min() > 0
    relative_z = z - fragment.depth * w  # avoids cancellation where z/w is near 1
    fragment.depth_slope = [dot(slope_x, relative_z), dot(slope_y, relative_z)]
    at_border = at_centre + slope_x * border[0] + slope_y * border[1]
    u, v = clamp_barycentrics(at_border.xy * compute_reciprocal(at_border.sum()))
    point = c + u * (a - c) + v * (b - c)
    inverse_w = compute_reciprocal(point[2])
    fragment.weights = ti.Vector([u, v, 1 - u - v]) * inverse_w
    fragment.border = point.xy * inverse_w


@func
def _assign_border_gradient(a: Ref[Row], b: Ref[Row], step: Vec2, border_gradient: F32) -> None:
    """Set the `gradient` of two fragments. `step` leads from A's pixel to B's."""
    x, y = step * border_gradient
    if a.reaches_other & b.reaches_other:
        # The line where the depths are equal moves along its normal: by -slope / |slope|^2 for each
        # unit of A's depth. Moving a surface sideways changes its depth at a pixel too.
        slope = a.depth_slope - b.depth_slope
        steepness = ti.abs(a.depth_slope).sum() + ti.abs(b.depth_slope).sum()
        if ti.abs(slope).sum() > _MIN_RELATIVE_SLOPE * steepness:
            depth_gradient = -(x * slope[0] + y * slope[1]) * compute_reciprocal(slope.dot(slope))
            a.gradient = depth_gradient * ti.Vector([-a.depth_slope[0], -a.depth_slope[1], 1.0])
            b.gradient = depth_gradient * ti.Vector([b.depth_slope[0], b.depth_slope[1], -1.0])
    else:
        is_a_occluding, is_b_occluding = b.reaches_other != 0, a.reaches_other != 0
        if not (is_a_occluding | is_b_occluding):
            max_step = ti.abs(a.depth_slope).sum() + ti.abs(b.depth_slope).sum()
            max_step += _DEPTH_EPSILON * ti.abs(a.depth)
            is_a_occluding = b.depth - a.depth > max_step
            is_b_occluding = a.depth - b.depth > max_step
        a.gradient = ti.select(is_a_occluding, ti.Vector([x, y, 0.0]), 0.0)
        b.gradient = ti.select(is_b_occluding, ti.Vector([x, y, 0.0]), 0.0)


@func
def _add_fragment_gradient(
    fragment: Ref[Row], mesh: Ref[MeshArrays], pixel: Ref[Pixel], pos_gradient: Ref
) -> None:
    """Pass the gradient of (X, Y, z/w) through the division by w, to the three vertices."""
    x, y, z = fragment.gradient
    w = -dot(fragment.gradient, ti.Vector([fragment.border[0], fragment.border[1], fragment.depth]))
    if (x != 0) | (y != 0) | (z != 0):
        for k in ti.static(range(3)):
            vertex, weight = fragment.vertices[k], fragment.weights[k]
            add_corner_gradient(mesh, pixel, vertex, ti.Vector([x, y, w]) * weight, pos_gradient)
            index = pixel.get_gradient_offset(4 * mesh.vertex_count) + 4 * vertex + 2
            add_gradient(pixel, pos_gradient, index, z * weight)


@Kernel
def backpropagate_borders(
    schedule: Ref[Schedule],
    tasks: PixelTasks,
    mesh: MeshArrays,
    rast: FloatArray,
    color: FloatArray,
    color_gradient: FloatArray,
    channel_count: I32,
    pos_gradient: FloatArray,
) -> None:
    """Each pixel is A for its neighbours towards +X and +Y."""
    ti.loop_config(block_dim=schedule.get_block_size(has_atomics=True, limits_registers=True))
    for task in range(schedule.get_thread_count(tasks.task_count)):
        pixels = TaskPixels(schedule, tasks, task)
        for step in range(pixels.count):
            pixel = pixels[step]
            a_triangle = load_triangle_index(rast, pixel.index, mesh)
            for is_vertical in range(2):
                other = get_neighbour(pixel, 2 * is_vertical + 1)
                b_triangle, border_gradient = load_triangle_index(rast, other, mesh), 0.0
                for channel in range(ti.select(a_triangle != b_triangle, channel_count, 0)):
                    i, j = pixel.index * channel_count + channel, other * channel_count + channel
                    mean_gradient = 0.5 * (color_gradient[i] + color_gradient[j])
                    border_gradient += mean_gradient * (color[i] - color[j])
                if border_gradient != 0:
                    a, b = _Fragment.one(), _Fragment.one()
                    a.depth, b.depth = rast[4 * pixel.index + 2], rast[4 * other + 2]
                    offset = ti.Vector([1.0 - is_vertical, is_vertical])
                    if a_triangle >= 0:
                        _load_fragment(a, mesh, pixel, a_triangle, offset, 0.5 * offset)
                    if b_triangle >= 0:
                        _load_fragment(b, mesh, pixel, b_triangle, 0 * offset, 0.5 * offset)
                    if ti.min(a_triangle, b_triangle) < 0:  # the background is behind everything
                        a.reaches_other, b.reaches_other = a_triangle < 0, b_triangle < 0
                    _assign_border_gradient(a, b, offset, border_gradient)
                    _add_fragment_gradient(a, mesh, pixel, pos_gradient)
                    _add_fragment_gradient(b, mesh, pixel, pos_gradient)
