"""Intersects a ray with a box, a triangle or a sphere.

Each test is branch-free, so that LLVM turns a loop over a node or a leaf into SIMD.
"""

from ti_render.backend.fastmath import cross, dot, fast_max, fast_min, max_component
from ti_render.backend.hints import assume_below
from ti_render.backend.taichi_internal.records import Record, Row
from ti_render.backend.types import F32, I32, Bool, IVec2, IVec3, Ref, Vec2, Vec3, func, ti
from ti_render.device_scene.geometry.primitives import compute_sphere_chord
from ti_render.trace.bvh.nodes import BVH_WIDTH, LeafPrimitive

DISTANCE_EPSILON = 2e-6  # relative; bounds the rounding error of a distance (Ize, 2013)
_COPLANAR_EPSILON = 2.5e-7
_TIE_BREAKING_SHIFT = (0.5377, 0.2818, 0.7946)  # in no plane that a model is likely to have
INFINITE_DISTANCE = 1e37
MISS_KEY = 2**31 - 1  # sorts after every distance key
_A, _B, _C = map(LeafPrimitive.get_word_offset, "abc")

TraversalRay = Record(
    origin=Vec3,
    direction=Vec3,
    inverse_direction=Vec3,
    axes=IVec3,  # a cyclic permutation that puts the dominant direction axis last
    permuted_origin=Vec3,
    permuted_direction=Vec3,
    shear=Vec2,
    near=F32,
    far=F32,  # slightly beyond the closest hit so far
    key_limit=I32,  # the first distance key beyond `far`
    origin_primitive=IVec2,  # the `Ray`'s, as this BVH's leaves identify it
)
"""A ray in the space of one BVH, with values precomputed for the intersection tests."""

Intersection = Record(distance=F32, edge_values=Vec3, normal_dot_direction=F32)
"""A ray-primitive result.

`distance` is INFINITE_DISTANCE for a miss, `edge_values` are unnormalised barycentrics, and
`normal_dot_direction` is negative for a front face.
"""


@func
def precompute_ray(traversal_ray: Ref[Row], origin: Vec3, direction: Vec3) -> None:
    """Set the fields of `traversal_ray` that depend on `origin` and `direction`."""
    magnitudes = ti.abs(direction)
    max_magnitude = max_component(magnitudes)
    traversal_ray.origin, traversal_ray.direction = origin, direction
    traversal_ray.inverse_direction = ti.select(direction < 0, -1.0, 1.0) / fast_max(
        magnitudes, 1e-18 * max_magnitude
    )
    is_x, is_y = magnitudes[0] == max_magnitude, magnitudes[1] == max_magnitude
    permuted = _permute_axes(direction, is_x, is_y)
    traversal_ray.axes = _permute_axes(ti.Vector([0, 1, 2]), is_x, is_y)
    traversal_ray.permuted_origin = _permute_axes(origin, is_x, is_y)
    traversal_ray.permuted_direction, traversal_ray.shear = permuted, permuted.xy / permuted[2]


@func
def _permute_axes(vector: Ref[Vec3], is_x: Bool, is_y: Bool) -> Vec3:
    v = vector
    return ti.select(is_x, v.yzx, ti.select(is_y, v.zxy, v))


@func
def _encode_distance_key(distance: F32) -> I32:
    """Return an integer that sorts like `distance`, with its low bits free for a child index."""
    return ti.bit_cast(fast_max(distance, 0.0), ti.i32) & -BVH_WIDTH


@func
def shorten_ray(traversal_ray: Ref[Row], distance: F32) -> None:
    """Cull boxes and primitives beyond `distance` from now on."""
    traversal_ray.far = distance + ti.abs(distance) * DISTANCE_EPSILON
    traversal_ray.key_limit = _encode_distance_key(traversal_ray.far) + BVH_WIDTH


@func
def intersect_box(box: Ref[Row], ray: Ref[Row], child_index: I32) -> I32:
    """Slab test: return the entry distance's key, with `child_index` in it; or MISS_KEY."""
    t_low = (box.low - ray.origin) * ray.inverse_direction
    t_high = (box.high - ray.origin) * ray.inverse_direction
    x, y, z = fast_min(t_low, t_high)
    t_enter = fast_max(fast_max(x, y), fast_max(z, ray.near))
    x, y, z = fast_max(t_low, t_high)
    t_exit = fast_min(fast_min(x, y), z)
    is_hit = t_enter <= t_exit + ti.abs(t_exit) * DISTANCE_EPSILON
    return ti.select(is_hit, _encode_distance_key(t_enter) | child_index, MISS_KEY)


@func
def _is_valid_hit(primitive: Ref[Row], traversal_ray: Ref[Row], distance: F32) -> Bool:
    """Whether `distance` is in range, and `primitive` is not the one that the ray starts on."""
    is_other = (primitive.instance != traversal_ray.origin_primitive[0]) | (
        primitive.triangle != traversal_ray.origin_primitive[1]
    )
    return (distance > traversal_ray.near) & (distance <= traversal_ray.far) & is_other


@func
def intersect_triangle(primitive: Ref[Row], ray: Ref[Row], intersection: Ref[Row]) -> None:
    """Watertight ray-triangle test in sheared ray space (Woop, Benthin and Wald, 2013).

    Adjacent triangles compare the same two products for their shared edge, so no ray passes between
    them. Testing the sign of the difference would fail: a fused multiply-add rounds the two
    products differently.

    The distance is computed to the plane, so its error is that of the vertex coordinates along the
    normal. A very large floor is therefore exact, and rays can start very close to it.
    """
    axes = assume_below(ray.axes, 4)
    a, b, c = primitive.words(axes + _A), primitive.words(axes + _B), primitive.words(axes + _C)
    normal = cross(b - a, c - a)
    a, b, c = a - ray.permuted_origin, b - ray.permuted_origin, c - ray.permuted_origin
    depths = ti.Vector([a[2], b[2], c[2]])
    x = ti.Vector([a[0], b[0], c[0]]) - ray.shear[0] * depths
    y = ti.Vector([a[1], b[1], c[1]]) - ray.shear[1] * depths
    first_products, second_products = x.yzx * y.zxy, y.yzx * x.zxy
    is_negative = first_products < second_products
    is_positive = first_products > second_products
    is_inside = (is_negative[0] | is_negative[1] | is_negative[2]) != (
        is_positive[0] | is_positive[1] | is_positive[2]
    )
    normal_dot_direction = dot(normal, ray.permuted_direction)
    distance = dot(normal, a) / normal_dot_direction
    intersection.distance = ti.select(
        is_inside & _is_valid_hit(primitive, ray, distance), distance, INFINITE_DISTANCE
    )
    intersection.edge_values = ti.select(
        first_products == second_products, 0.0, first_products - second_products
    )
    intersection.normal_dot_direction = normal_dot_direction


@func
def owns_hit(primitive: Ref[Row], intersection: Ref[Row], direction: Vec3) -> Bool:
    """Whether a ray would still hit the triangle after an infinitesimal shift in a fixed direction.

    So of the triangles that share an edge or a vertex, only one owns a hit there.
    """
    across = cross(ti.Vector(_TIE_BREAKING_SHIFT), direction)
    a, b, c = primitive.a, primitive.b, primitive.c
    slopes = ti.Vector([dot(c - b, across), dot(a - c, across), dot(b - a, across)])
    is_inward = (slopes > 0) == (intersection.normal_dot_direction > 0)
    is_owned = is_inward | (intersection.edge_values != 0)
    return is_owned[0] & is_owned[1] & is_owned[2] | (primitive.radius > 0)


@func
def is_edge_on(primitive: Ref[Row], eye: Vec3) -> Bool:
    """Whether `eye` is coplanar with the triangle, within rounding that could cause a hit."""
    edge_1 = primitive.b - primitive.a
    edge_2 = primitive.c - primitive.a
    from_eye = primitive.a - eye
    error = ti.abs(edge_1.yzx * edge_2.zxy) + ti.abs(edge_1.zxy * edge_2.yzx)
    return ti.abs(dot(cross(edge_1, edge_2), from_eye)) <= _COPLANAR_EPSILON * dot(
        error, ti.abs(from_eye)
    )


@func
def intersect_sphere(primitive: Ref[Row], ray: Ref[Row], intersection: Ref[Row]) -> None:
    """Overwrite the result for a sphere, which `intersect_triangle` must first report as a miss.

    For a sphere, `normal_dot_direction` holds the signed half chord.
    """
    t_closest, half_chord_squared, _ = compute_sphere_chord(
        primitive.a - ray.origin, primitive.radius, ray.direction
    )
    half_chord = ti.sqrt(fast_max(half_chord_squared, 0.0))
    t_offset = ti.select(t_closest - half_chord > ray.near, -half_chord, half_chord)
    is_hit = (half_chord_squared > 0) & _is_valid_hit(primitive, ray, t_closest + t_offset)
    intersection.distance = ti.select(is_hit, t_closest + t_offset, intersection.distance)
    intersection.normal_dot_direction = ti.select(
        is_hit, t_offset, intersection.normal_dot_direction
    )
