"""Cube maps, in OpenGL's layout: faces +x, -x, +y, -y, +z, -z.

A face's frame has the axes (s, t, m): along its columns, along its rows, and outwards.
"""

from ti_render.backend.types import I32, IVec2, Ref, func, ti


@func
def select_face(direction: Ref) -> I32:
    """Return the face that a float or an integer `direction` points at."""
    vector = direction
    x, y, z = ti.abs(vector)
    axis = ti.select((x >= y) & (x >= z), 0, ti.select(y >= z, 1, 2))
    major = ti.select(axis == 0, vector[0], ti.select(axis == 1, vector[1], vector[2]))
    return 2 * axis + ti.select(major < 0, 1, 0)


@func
def rotate_to_face(vector: Ref, face: I32) -> Ref:
    x, y, z = vector
    sign = 1 - 2 * (face & 1)
    on_x, on_y = ti.Vector([-sign * z, -y, sign * x]), ti.Vector([x, sign * z, sign * y])
    return ti.select(face < 2, on_x, ti.select(face < 4, on_y, ti.Vector([sign * x, -y, sign * z])))


@func
def rotate_from_face(vector: Ref, face: I32) -> Ref:
    s, t, m = vector
    sign = 1 - 2 * (face & 1)
    on_x, on_y = ti.Vector([sign * m, -t, -sign * s]), ti.Vector([s, sign * m, sign * t])
    return ti.select(face < 2, on_x, ti.select(face < 4, on_y, ti.Vector([sign * s, -t, sign * m])))


@func
def find_cube_texel(face: I32, texel: IVec2, size: I32) -> I32:
    """Return the index of `texel`, which may be one step beyond an edge of `face`.

    It is then on the adjacent face. Beyond a corner there is no texel, and the result is -1.
    """
    s, t = 2 * texel + 1 - size  # in half texels from the face's centre
    is_beyond_s, is_beyond_t = ti.abs(s) > size, ti.abs(t) > size
    m = ti.select(is_beyond_s | is_beyond_t, size - 1, size)  # folded over the edge
    s, t = ti.min(ti.max(ti.Vector([s, t]), -size), size)
    direction = rotate_from_face(ti.Vector([s, t, m]), face)
    actual_face = select_face(direction)
    x, y, _ = (rotate_to_face(direction, actual_face) + size - 1) >> 1
    return ti.select(is_beyond_s & is_beyond_t, -1, (actual_face * size + y) * size + x)
