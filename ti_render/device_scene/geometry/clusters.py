"""Bounds of a mesh's clusters and planes of its triangles, by which a CPU culls them unread.

A shape's cluster table is a `ClusterBounds` row for each cluster, and then `CLUSTER_SIZE` plane
words for each. A plane word is four signed bytes, in units of 1 / `PLANE_SCALE`: a triangle's unit
normal, and its offset from the box's centre as a fraction of the box's radius.
"""

from ti_render.backend.fastmath import cross, dot, fast_max, fast_min, normalize, normalize_l1
from ti_render.backend.hints import assume_array_index, assume_below
from ti_render.backend.schedule import Schedule, round_up_to_simd
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import Record, Row
from ti_render.backend.types import F32, I32, Ref, Vec3, WordArray, func, ti
from ti_render.device_scene.layout import CLUSTER_SIZE, Point, Shape, Triangle

PLANE_SCALE = 127
_BOUNDS_PADDING = 2.0**-20  # of the coordinates, for the rounding of transformed vertices
_MIN_SQUARED_SINE = 1e-8  # of a triangle's first angle; below this its normal is not reliable

ClusterBounds = Record(box_centre=Vec3, box_half_size=Vec3, middle_plane=I32)
"""A cluster's object-space box, and a copy of the plane word of its middle triangle."""

_Corners = Record(a=Vec3, b=Vec3, c=Vec3)


def count_clusters(triangle_count: I32) -> I32:
    return (triangle_count + (CLUSTER_SIZE - 1)) // CLUSTER_SIZE


def count_table_words(triangle_count: int) -> int:
    return int(count_clusters(triangle_count) * (ClusterBounds.size + CLUSTER_SIZE))


@func
def get_first_plane_index(shape: Ref[Row], cluster: I32) -> I32:
    """Return the index in the geometry pool of a cluster's first plane word."""
    bounds_size = count_clusters(shape.triangle_count) * ClusterBounds.size
    return assume_array_index(shape.clusters + bounds_size + cluster * CLUSTER_SIZE)


@func
def compute_box_radius(half_size: Vec3) -> F32:
    """Return a bound on the distance from a box's centre to its corners."""
    return half_size[0] + half_size[1] + half_size[2]


@func
def decode_plane(word: I32) -> tuple[Vec3, F32]:
    """Return a plane word's normal and offset, both times `PLANE_SCALE`."""
    x, y, z, offset = ti.cast(word << ti.Vector([24, 16, 8, 0]) >> 24, ti.f32)
    return ti.Vector([x, y, z]), offset


@func
def _encode_plane(corners: Ref[Row], box_centre: Vec3, inverse_radius: F32) -> I32:
    """Return a triangle's plane word. That of a degenerate one is 0, which is never culled."""
    product = cross(normalize_l1(corners.b - corners.a), normalize_l1(corners.c - corners.a))
    normal = ti.select(dot(product, product) > _MIN_SQUARED_SINE, normalize(product), 0.0)
    offset = dot(normal, corners.a - box_centre) * inverse_radius
    plane = ti.Vector([normal[0], normal[1], normal[2], offset]) * PLANE_SCALE
    x, y, z, w = ti.cast(ti.floor(plane + 0.5), ti.i32) & 255
    return x | y << 8 | z << 16 | w << 24


@Kernel
def build_cluster_table(
    schedule: Ref[Schedule], pool: WordArray, shape_words: WordArray, cluster_count: I32
) -> None:
    """On a CPU, fill the cluster table of the `Shape` row `shape_words`."""
    ti.loop_config(block_dim=schedule.get_block_size(64))
    for cluster in range(cluster_count):
        shape, corners = Shape.table(shape_words)[0].snapshot(), _Corners.lanes(CLUSTER_SIZE)
        positions = Point.table(pool, shape.positions)
        triangles = Triangle.table(pool, shape.triangles)
        count = ti.min(shape.triangle_count - cluster * CLUSTER_SIZE, CLUSTER_SIZE)
        low = high = positions[triangles[cluster * CLUSTER_SIZE].vertices[0]].xyz
        lane = 0
        while lane < count:
            vertices = triangles[cluster * CLUSTER_SIZE + lane].vertices
            a, b, c = [positions[vertices[corner]].xyz for corner in ti.static(range(3))]
            corners[lane].a, corners[lane].b, corners[lane].c = a, b, c
            low = fast_min(fast_min(fast_min(a, b), c), low)
            high = fast_max(fast_max(fast_max(a, b), c), high)
            lane = assume_below(lane + 1, 64)
        centre = (low + high) * 0.5
        half_size = (high - low) * 0.5 + fast_max(high, -low) * _BOUNDS_PADDING
        inverse_radius = 1 / (compute_box_radius(half_size) + 1e-37)
        first_plane = get_first_plane_index(shape, cluster)
        for k in range(round_up_to_simd(count, schedule)):
            pool[first_plane + k] = _encode_plane(corners[k], centre, inverse_radius)
        bounds = ClusterBounds.table(pool, shape.clusters)[cluster]
        bounds.box_centre, bounds.box_half_size = centre, half_size
        bounds.middle_plane = pool[first_plane + (count >> 1)]
