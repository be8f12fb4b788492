"""Turns the z-buffer into perspective-correct barycentrics and their screen-space derivatives.

With edge functions e_i and their sum s (see `triangles.py`), b_i = e_i.z / s.z, and its derivative
per pixel is (e_i.xy - b_i s.xy) / s.z. The backward kernel applies the chain rule to those.
"""

from typing import NamedTuple

from ti_render.backend.fastmath import cross
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.types import (
    F32,
    I32,
    FloatArray,
    Ref,
    UntypedArray,
    Vec2,
    Vec3,
    Vec4,
    func,
    ti,
)
from ti_render.diff.kernels.coverage import load_nearest_sample
from ti_render.diff.kernels.pixels import PixelTasks, TaskPixels, load_vector, store_vector
from ti_render.diff.kernels.triangles import (
    MeshArrays,
    add_corner_gradient,
    clamp_barycentrics,
    compute_edge_functions,
    compute_reciprocal,
    load_corners,
    load_triangle_index,
    load_vertex_indices,
)

# Snapping lets a sliver cover a pixel far outside it, where derivatives are huge and meaningless.
_MAX_BARYCENTRIC = 4.0


class RastArrays(NamedTuple):
    """`rast` and `rast_db`, or their gradients. An array whose flag is 0 is unused."""

    rast: FloatArray
    has_rast: I32
    rast_db: FloatArray
    has_rast_db: I32


@func
def _compute_barycentrics(a: Vec3, b: Vec3, c: Vec3) -> tuple[Vec2, Vec4, Vec2, F32]:
    """Return (u, v), (du/dX, du/dY, dv/dX, dv/dY), s.xy, and 1 / s.z, which is 0 for a sliver."""
    edge_a, edge_b, edge_c = compute_edge_functions(a, b, c)
    total = edge_a + edge_b + edge_c
    scale = compute_reciprocal(total[2])
    u, v = edge_a[2] * scale, edge_b[2] * scale
    scale = ti.select(ti.abs(u) + ti.abs(v) < _MAX_BARYCENTRIC, scale, 0.0)
    du, dv = (edge_a.xy - u * total.xy) * scale, (edge_b.xy - v * total.xy) * scale
    return ti.Vector([u, v]), ti.Vector([du[0], du[1], dv[0], dv[1]]), total.xy, scale


@Kernel
def resolve_barycentrics(
    schedule: Ref[Schedule],
    tasks: PixelTasks,
    mesh: MeshArrays,
    zbuffer: UntypedArray,
    outputs: RastArrays,
) -> None:
    ti.loop_config(block_dim=schedule.get_block_size())
    for task in range(schedule.get_thread_count(tasks.task_count)):
        pixels = TaskPixels(schedule, tasks, task)
        for step in range(pixels.count):
            pixel = pixels[step]
            triangle, depth = load_nearest_sample(schedule, zbuffer, pixel.index)
            rast, rast_db = ti.Vector.zero(ti.f32, 4), ti.Vector.zero(ti.f32, 4)
            if triangle >= 0:
                a, b, c = load_corners(mesh, pixel, load_vertex_indices(mesh, triangle))
                uv, derivatives, _, _ = _compute_barycentrics(a, b, c)
                u, v = clamp_barycentrics(uv)
                rast, rast_db = ti.Vector([u, v, depth, triangle + 1.0]), derivatives
            store_vector(outputs.rast, 4 * pixel.index, rast, 4)
            if outputs.has_rast_db:
                store_vector(outputs.rast_db, 4 * pixel.index, rast_db, 4)


@Kernel
def backpropagate_barycentrics(
    schedule: Ref[Schedule],
    tasks: PixelTasks,
    mesh: MeshArrays,
    rast: FloatArray,
    gradients: RastArrays,
    pos_gradient: FloatArray,
) -> None:
    ti.loop_config(block_dim=schedule.get_block_size(has_atomics=True))
    for task in range(schedule.get_thread_count(tasks.task_count)):
        pixels = TaskPixels(schedule, tasks, task)
        for step in range(pixels.count):
            pixel = pixels[step]
            triangle = load_triangle_index(rast, pixel.index, mesh)
            if triangle >= 0:
                uv_gradient, db_gradient = ti.Vector.zero(ti.f32, 2), ti.Vector.zero(ti.f32, 4)
                if gradients.has_rast:
                    uv_gradient = load_vector(gradients.rast, 4 * pixel.index, 2)
                if gradients.has_rast_db:
                    db_gradient = load_vector(gradients.rast_db, 4 * pixel.index, 4)
                vertices = load_vertex_indices(mesh, triangle)
                a, b, c = load_corners(mesh, pixel, vertices)
                uv, derivatives, total_slope, scale = _compute_barycentrics(a, b, c)
                du_gradient, dv_gradient = db_gradient.xy * scale, db_gradient.zw * scale
                u_gradient = (uv_gradient[0] - du_gradient.dot(total_slope)) * scale
                v_gradient = (uv_gradient[1] - dv_gradient.dot(total_slope)) * scale
                x, y = uv[0] * du_gradient + uv[1] * dv_gradient
                z = u_gradient * uv[0] + v_gradient * uv[1] + db_gradient.dot(derivatives) * scale
                edge_c = -ti.Vector([x, y, z])  # the gradient of s, and so of each edge function
                edge_a = edge_c + ti.Vector([du_gradient[0], du_gradient[1], u_gradient])
                edge_b = edge_c + ti.Vector([dv_gradient[0], dv_gradient[1], v_gradient])
                a_gradient = cross(b, edge_c) - cross(c, edge_b)
                b_gradient = cross(c, edge_a) - cross(a, edge_c)
                c_gradient = cross(a, edge_b) - cross(b, edge_a)
                add_corner_gradient(mesh, pixel, vertices[0], a_gradient, pos_gradient)
                add_corner_gradient(mesh, pixel, vertices[1], b_gradient, pos_gradient)
                add_corner_gradient(mesh, pixel, vertices[2], c_gradient, pos_gradient)
