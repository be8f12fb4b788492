"""A pixel's triangle: its vertices, its barycentrics, and their derivatives.

Everything is in homogeneous coordinates (Olano and Greer, 1997), so a triangle that crosses the
near plane needs no special case. A corner is (X w, Y w, w), where X and Y are in pixels from the
pixel's centre. The cross product of two corners is then the edge function of the line through them:
(change per pixel in X, change per pixel in Y, value at the centre).
"""

from typing import NamedTuple

from ti_render.backend.fastmath import clamp, cross, fast_max
from ti_render.backend.types import (
    F32,
    I32,
    FloatArray,
    IVec3,
    Ref,
    Vec2,
    Vec3,
    Vec4,
    WordArray,
    func,
    ti,
)
from ti_render.diff.kernels.pixels import Pixel, add_gradient, add_gradients, load_vector

MIN_DIVISOR = 1e-30


class MeshArrays(NamedTuple):
    """Per-vertex `values`, which are clip-space positions or attributes, and vertex indices.

    Attributes:
        image_stride: The floats from one image's `values` to the next's; 0 if they are shared.
    """

    values: FloatArray
    triangles: WordArray
    vertex_count: I32
    triangle_count: I32
    image_stride: I32


@func
def load_triangle_index(rast: Ref, pixel_index: I32, mesh: Ref[MeshArrays]) -> I32:
    """Return a pixel's triangle, or -1 on the background and for an ID that `mesh` lacks."""
    triangle_id = rast[4 * pixel_index + 3]
    is_valid = (triangle_id >= 1) & (triangle_id <= mesh.triangle_count)
    return ti.i32(ti.select(is_valid, triangle_id, 0.0)) - 1


@func
def flag_invalid_id(rast: Ref, pixel_index: I32, mesh: Ref[MeshArrays], error_flag: Ref) -> None:
    """Set `error_flag` if a pixel's ID is NaN or above `mesh.triangle_count`."""
    if not rast[4 * pixel_index + 3] <= mesh.triangle_count:
        error_flag[0] = 1


@func
def load_vertex_index(mesh: Ref[MeshArrays], corner_index: I32) -> I32:
    """The host checks indices, but NumPy can edit them unnoticed before the backward pass."""
    return ti.i32(ti.min(ti.u32(mesh.triangles[corner_index]), ti.u32(mesh.vertex_count - 1)))


@func
def load_vertex_indices(mesh: Ref[MeshArrays], triangle: I32) -> IVec3:
    return ti.Vector([load_vertex_index(mesh, 3 * triangle + k) for k in ti.static(range(3))])


@func
def load_position(mesh: Ref[MeshArrays], image: I32, vertex: I32) -> Vec4:
    return load_vector(mesh.values, image * mesh.image_stride + 4 * vertex, 4)


@func
def load_corner(mesh: Ref[MeshArrays], pixel: Ref[Pixel], vertex: I32) -> Vec3:
    """Return a vertex as (X w, Y w, w), in pixels from `pixel`'s centre."""
    position = load_position(mesh, pixel.image, vertex)
    x, y = (position.xy - pixel.centre * position[3]) * pixel.half_size
    return ti.Vector([x, y, position[3]])


@func
def load_corners(
    mesh: Ref[MeshArrays], pixel: Ref[Pixel], vertices: IVec3
) -> tuple[Vec3, Vec3, Vec3]:
    return (
        load_corner(mesh, pixel, vertices[0]),
        load_corner(mesh, pixel, vertices[1]),
        load_corner(mesh, pixel, vertices[2]),
    )


@func
def add_corner_gradient(
    mesh: Ref[MeshArrays], pixel: Ref[Pixel], vertex: I32, gradient: Vec3, pos_gradient: Ref
) -> None:
    """The backward pass of `load_corner`."""
    start = pixel.get_gradient_offset(4 * mesh.vertex_count) + 4 * vertex
    x, y = gradient.xy * pixel.half_size
    w = gradient[2] - x * pixel.centre[0] - y * pixel.centre[1]
    add_gradients(pixel, pos_gradient, start, ti.Vector([x, y]), 2)
    add_gradient(pixel, pos_gradient, start + 3, w)


@func
def compute_reciprocal(value: F32) -> F32:
    """Return 1 / `value`, or 0 where that would overflow."""
    is_divisor = ti.abs(value) > MIN_DIVISOR
    return ti.select(is_divisor, 1 / ti.select(is_divisor, value, 1.0), 0.0)


@func
def compute_edge_functions(a: Vec3, b: Vec3, c: Vec3) -> tuple[Vec3, Vec3, Vec3]:
    """Return the edge functions opposite a, b and c. Each over their sum is a barycentric."""
    return cross(b, c - b), cross(c, a - c), cross(a, b - a)


@func
def clamp_barycentrics(uv: Vec2) -> Vec2:
    """Move (u, v) into the triangle."""
    clamped = clamp(uv, 0.0, 1.0)
    return clamped / fast_max(clamped[0] + clamped[1], 1.0)
