"""Analytic anti-aliasing (Laine et al., 2020), which gives silhouettes a gradient.

Of two adjacent pixels with different triangles, call the nearer one the front. If a silhouette edge
of its triangle passes between their centres, a fraction t of the way from the front, then
(t - 1/2) (front colour - back colour) is added: to the back if t > 1/2, and else to the front.

`find_crossings` records those edges. The other two kernels gather from a pixel's four neighbours,
so no two threads write one pixel.
"""

from typing import NamedTuple

from ti_render.backend.fastmath import clamp, cross, dot
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import Record, Row
from ti_render.backend.types import (
    F32,
    I32,
    Bool,
    FloatArray,
    IVec2,
    Ref,
    Vec3,
    WordArray,
    func,
    ti,
)
from ti_render.diff.kernels.pixels import Pixel, PixelTasks, TaskPixels, get_neighbour
from ti_render.diff.kernels.triangles import (
    MeshArrays,
    add_corner_gradient,
    compute_reciprocal,
    flag_invalid_id,
    load_corner,
    load_corners,
    load_position,
    load_triangle_index,
    load_vertex_index,
    load_vertex_indices,
)
from ti_render.raster.grid import SUBPIXELS

# Coverage uses snapped corners, so the true edge can be just beyond either pixel's centre.
_SNAP_TOLERANCE = 2 / SUBPIXELS
_EDGE_ON_EPSILON = 1e-5  # relative; a neighbour this near to edge-on hides no silhouette
_MAX_EDGE_NEIGHBOURS = 16  # bounds the search round a non-manifold edge

# A crossing, seen from one of its two pixels. `line` is the edge function of `a` and `b`.
_Crossing = Record(other=I32, vertices=IVec2, a=Vec3, b=Vec3, line=Vec3, fraction=F32)


class EdgeArrays(NamedTuple):
    """A `Topology`, and a word for each triangle of each set of positions."""

    next_half_edges: WordArray
    silhouette_masks: WordArray


class ColorImages(NamedTuple):
    """`crossings` has two bits for each direction from a front pixel: its edge + 1, or 0."""

    color: FloatArray
    channel_count: I32
    rast: FloatArray
    crossings: WordArray


@func
def _align_with_direction(vector: Vec3, direction: I32) -> Vec3:
    """Swap and negate a corner's or a line's X and Y, so that `direction` becomes +X."""
    x, y = ti.select(direction >= 2, vector.yx, vector.xy)
    return ti.Vector([x * (2 * (direction & 1) - 1), y, vector[2]])


@func
def _load_edge_vertices(mesh: Ref[MeshArrays], triangle: I32, edge: I32) -> IVec2:
    """Return the ends of the edge opposite corner `edge`."""
    first, second = ti.select(edge == 2, 0, edge + 1), ti.select(edge == 0, 2, edge - 1)
    first, second = 3 * triangle + first, 3 * triangle + second
    return ti.Vector([load_vertex_index(mesh, first), load_vertex_index(mesh, second)])


@func
def _load_homogeneous(mesh: Ref[MeshArrays], image: I32, corner_index: I32) -> Vec3:
    return load_position(mesh, image, load_vertex_index(mesh, corner_index)).xyw


@func
def _compute_line(a: Vec3, b: Vec3, c: Vec3) -> Vec3:
    """Return the edge function of `a` and `b` that is positive at `c`."""
    line = cross(a, b - a)
    return line * ti.select(dot(line, c - a) < 0, -1.0, 1.0)


@func
def _find_silhouette_edges(
    mesh: Ref[MeshArrays], next_half_edges: Ref, image: I32, triangle: I32
) -> I32:
    """Return a bit for each edge that has no triangle on its other side, in this image.

    Half-edge 3 t + k is opposite corner k of triangle t, so it also indexes that corner.
    """
    corners = [_load_homogeneous(mesh, image, 3 * triangle + k) for k in ti.static(range(3))]
    edge_mask = 0
    for edge in ti.static(range(3)):
        a, half_edge = corners[ti.static((edge + 1) % 3)], 3 * triangle + edge
        line = _compute_line(a, corners[ti.static((edge + 2) % 3)], corners[edge])
        is_silhouette, neighbour, visit_count = True, next_half_edges[half_edge], 0
        while is_silhouette & (neighbour != half_edge) & (visit_count < _MAX_EDGE_NEIGHBOURS):
            x, y, z = line * (_load_homogeneous(mesh, image, neighbour) - a)
            is_silhouette = x + y + z >= -_EDGE_ON_EPSILON * (ti.abs(x) + ti.abs(y) + ti.abs(z))
            neighbour, visit_count = next_half_edges[neighbour], visit_count + 1
        edge_mask |= ti.select(is_silhouette, 1 << edge, 0)
    return edge_mask


@func
def _is_crossed(a: Vec3, b: Vec3, line: Vec3, direction: I32) -> Bool:
    """Whether edge ab passes between the pixel and its neighbour, at 45 degrees or more.

    `line` is positive inside the triangle. A diagonal edge belongs to horizontal pairs.
    """
    along, across, value = _align_with_direction(line, direction)
    is_steep = ti.select(direction >= 2, -along > ti.abs(across), -along >= ti.abs(across))
    is_between = (value >= along * _SNAP_TOLERANCE) & (value <= -along * (1 + _SNAP_TOLERANCE))
    a_side, b_side = _align_with_direction(a, direction)[1], _align_with_direction(b, direction)[1]
    straddles = (ti.min(a_side, b_side) <= 0) & (ti.max(a_side, b_side) >= 0)
    is_before_eye = a[2] * ti.abs(b_side) + b[2] * ti.abs(a_side) > 0
    return is_steep & is_between & straddles & is_before_eye


@func
def _find_front_directions(
    mesh: Ref[MeshArrays], rast: Ref, pixel: Ref[Pixel], triangle: I32
) -> I32:
    """Return a bit for each neighbour that shows the background or another triangle, farther."""
    depth, front_mask = rast[4 * pixel.index + 2], 0
    for direction in range(4):
        other = get_neighbour(pixel, direction)
        other_triangle, other_depth = load_triangle_index(rast, other, mesh), rast[4 * other + 2]
        is_front = (other_triangle < 0) | (depth < other_depth)
        is_front |= (depth == other_depth) & (triangle < other_triangle)
        front_mask |= ti.select(is_front & (other_triangle != triangle), 1 << direction, 0)
    return front_mask


@Kernel
def find_crossings(
    schedule: Ref[Schedule],
    tasks: PixelTasks,
    mesh: MeshArrays,
    edges: EdgeArrays,
    triangle_tasks: PixelTasks,
    images: ColorImages,
    error_flag: WordArray,
) -> None:
    """`triangle_tasks` covers `edges.silhouette_masks` as if it were an image of one row each."""
    ti.loop_config(block_dim=schedule.get_block_size())
    for task in range(schedule.get_thread_count(triangle_tasks.task_count)):
        elements = TaskPixels(schedule, triangle_tasks, task)
        for step in range(elements.count):
            element = elements[step]
            edges.silhouette_masks[element.index] = _find_silhouette_edges(
                mesh, edges.next_half_edges, element.image, element.x
            )
    ti.loop_config(block_dim=schedule.get_block_size())
    for task in range(schedule.get_thread_count(tasks.task_count)):
        pixels = TaskPixels(schedule, tasks, task)
        for step in range(pixels.count):
            pixel, edge_mask, crossings = pixels[step], 0, 0
            triangle = load_triangle_index(images.rast, pixel.index, mesh)
            if triangle >= 0:
                first = ti.select(mesh.image_stride, pixel.image * mesh.triangle_count, 0)
                edge_mask = edges.silhouette_masks[first + triangle]
            else:
                flag_invalid_id(images.rast, pixel.index, mesh, error_flag)
            if edge_mask:
                front_mask = _find_front_directions(mesh, images.rast, pixel, triangle)
                a, b, c = load_corners(mesh, pixel, load_vertex_indices(mesh, triangle))
                for edge in range(ti.select(front_mask, 3, 0)):
                    a, b, c = b, c, a  # `c` is now corner `edge`
                    line = _compute_line(a, b, c)
                    for direction in range(ti.select(edge_mask >> edge & 1, 4, 0)):
                        if (front_mask >> direction & 1 != 0) & _is_crossed(a, b, line, direction):
                            crossings |= edge + 1 << 2 * direction
                            front_mask ^= 1 << direction
            images.crossings[pixel.index] = crossings


@func
def _has_crossings(images: Ref[ColorImages], pixel: Ref[Pixel]) -> Bool:
    """Whether the pixel or a neighbour is the front of any crossing."""
    crossings = images.crossings[pixel.index]
    for direction in ti.static(range(4)):
        crossings |= images.crossings[get_neighbour(pixel, direction)]
    return crossings != 0


@func
def _load_crossing(
    crossing: Ref[Row],
    mesh: Ref[MeshArrays],
    images: Ref[ColorImages],
    pixel: Ref[Pixel],
    direction: I32,
) -> Bool:
    """Fill `crossing` and return true if an edge passes between `pixel` and that neighbour.

    `crossing.fraction` is the edge's distance from `pixel`'s centre. Below 1/2, the neighbour's
    colour covers the rest of that half pixel.
    """
    other = get_neighbour(pixel, direction)
    own_edge = images.crossings[pixel.index] >> 2 * direction & 3
    edge = own_edge | images.crossings[other] >> 2 * (direction ^ 1) & 3
    triangle = load_triangle_index(images.rast, ti.select(own_edge, pixel.index, other), mesh)
    is_crossed = (other != pixel.index) & (edge != 0) & (triangle >= 0)
    if is_crossed:
        crossing.other = other
        crossing.vertices = _load_edge_vertices(mesh, triangle, edge - 1)
        crossing.a = load_corner(mesh, pixel, crossing.vertices[0])
        crossing.b = load_corner(mesh, pixel, crossing.vertices[1])
        crossing.line = cross(crossing.a, crossing.b - crossing.a)
        along, _, value = _align_with_direction(crossing.line, direction)
        crossing.fraction = clamp(-value * compute_reciprocal(along), 0.0, 1.0)
    return is_crossed


@Kernel
def blend_crossings(
    schedule: Ref[Schedule],
    tasks: PixelTasks,
    mesh: MeshArrays,
    images: ColorImages,
    output: FloatArray,
) -> None:
    ti.loop_config(block_dim=schedule.get_block_size())
    for task in range(schedule.get_thread_count(tasks.task_count)):
        pixels = TaskPixels(schedule, tasks, task)
        for step in range(pixels.count):
            pixel, crossing, channel_count = pixels[step], _Crossing.one(), images.channel_count
            start = pixel.index * channel_count
            for channel in range(channel_count):
                output[start + channel] = images.color[start + channel]
            for direction in range(ti.select(_has_crossings(images, pixel), 4, 0)):
                if _load_crossing(crossing, mesh, images, pixel, direction):
                    weight = 0.5 - crossing.fraction
                    for channel in range(ti.select(weight > 0, channel_count, 0)):
                        other_color = images.color[crossing.other * channel_count + channel]
                        difference = other_color - images.color[start + channel]
                        output[start + channel] = output[start + channel] + weight * difference


@func
def _add_edge_gradients(
    mesh: Ref[MeshArrays],
    pixel: Ref[Pixel],
    crossing: Ref[Row],
    direction: I32,
    fraction_gradient: F32,
    pos_gradient: Ref,
) -> None:
    """The backward pass of `crossing.fraction`, which is -line.z / `along`."""
    along, _, _ = _align_with_direction(crossing.line, direction)
    value_gradient = -fraction_gradient * compute_reciprocal(along)
    slope_gradient = value_gradient * crossing.fraction * (2 * (direction & 1) - 1)
    x, y = ti.select(direction >= 2, ti.Vector([0, 1]), ti.Vector([1, 0])) * slope_gradient
    line_gradient = ti.Vector([x, y, value_gradient])
    a_gradient, b_gradient = cross(crossing.b, line_gradient), cross(line_gradient, crossing.a)
    add_corner_gradient(mesh, pixel, crossing.vertices[0], a_gradient, pos_gradient)
    add_corner_gradient(mesh, pixel, crossing.vertices[1], b_gradient, pos_gradient)


@Kernel
def backpropagate_crossings(
    schedule: Ref[Schedule],
    tasks: PixelTasks,
    mesh: MeshArrays,
    images: ColorImages,
    output_gradient: FloatArray,
    color_gradient: FloatArray,
    pos_gradient: FloatArray,
    pos_gradient_boost: F32,
) -> None:
    """`pos_gradient` is unused if `pos_gradient_boost` is 0."""
    ti.loop_config(block_dim=schedule.get_block_size(has_atomics=True))
    for task in range(schedule.get_thread_count(tasks.task_count)):
        pixels = TaskPixels(schedule, tasks, task)
        for step in range(pixels.count):
            pixel, crossing, channel_count = pixels[step], _Crossing.one(), images.channel_count
            start = pixel.index * channel_count
            for channel in range(channel_count):
                color_gradient[start + channel] = output_gradient[start + channel]
            for direction in range(ti.select(_has_crossings(images, pixel), 4, 0)):
                if _load_crossing(crossing, mesh, images, pixel, direction):
                    other_start, weight = crossing.other * channel_count, 0.5 - crossing.fraction
                    blended_start = ti.select(weight > 0, start, other_start)
                    fraction_gradient = 0.0
                    for channel in range(channel_count):
                        gradient = output_gradient[blended_start + channel]
                        index = start + channel
                        color_gradient[index] = color_gradient[index] - weight * gradient
                        difference = images.color[index] - images.color[other_start + channel]
                        fraction_gradient += gradient * difference
                    # Both pixels see the crossing. The lower index adds its gradient.
                    if (pos_gradient_boost != 0) & (direction & 1 != 0):
                        fraction_gradient *= pos_gradient_boost
                        _add_edge_gradients(
                            mesh, pixel, crossing, direction, fraction_gradient, pos_gradient
                        )
