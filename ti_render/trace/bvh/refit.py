"""Computes primitive bounds, and refits the leaves and nodes of a BVH bottom-up."""

from typing import Any, NamedTuple

from ti_render.backend.fastmath import fast_max, fast_min, transform_vector
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import CompileTime, Record, Row, materialize
from ti_render.backend.types import F32, I32, Ref, Vec3, WordArray, func, ti
from ti_render.device_scene.geometry.primitives import compute_stroke_triangle, load_sphere
from ti_render.device_scene.layout import (
    ABSENT,
    SPHERES,
    TRIANGLES,
    DeviceScene,
    Point,
    SceneBuffers,
    compute_instance_offset,
    get_vertex_indices,
)
from ti_render.trace.bvh import nodes
from ti_render.trace.bvh.nodes import BVH_WIDTH, KIND_BITS, KIND_MASK, LeafPrimitive, NodeChild
from ti_render.trace.bvh.ploc import UNSHARED_LEAF_COUNT, Cluster, compute_half_area

BLAS_INSTANCE = -1  # as a triangle index: the TLAS entry is an instance of a BLAS
_EMPTY_BOX_COORDINATE = 1e37  # the position of a node's unused child boxes
_BOUNDS_EPSILON = 1e-6  # relative padding of a transformed box, for rounding

TLASEntry = Record(instance=I32, triangle=I32)
RefitResult = Record(low=Vec3, high=Vec3, link=I32, area_ratio=F32)
"""One row per node, then one per leaf. `area_ratio` is its area over the sum of its children's."""


class PrimitiveBuffers(NamedTuple):
    """The primitives of a BVH: the triangles of `shape` in object space, or `tlas_entries` in world
    space if `shape` is ABSENT.
    """

    shape: I32
    tlas_entries: WordArray


class RefitTarget(NamedTuple):
    """Where a BVH is written: its nodes from word `start` of `words`, and then its leaves."""

    words: WordArray
    start: I32
    node_count: I32
    results: WordArray  # `RefitResult` rows
    leaf_count: I32
    view_count: I32  # each view of the scene has a copy, `view_word_count` words after the last
    view_word_count: I32


def _select_view(target: RefitTarget, view: Any) -> tuple[Any, Any]:
    """In a kernel: the start word of one view's BVH, and its `RefitResult` table."""
    first_result = view * (target.node_count + target.leaf_count)
    results = RefitResult.table(target.results, first_result * RefitResult.size)
    return materialize(target.start + view * target.view_word_count), results


class _PrimitiveSource(CompileTime):
    """In a kernel: `PrimitiveBuffers`, and the scene that they refer to."""

    def __init__(self, buffers: SceneBuffers, primitives: PrimitiveBuffers, view: Any = 0) -> None:
        self.scene, self.shape = DeviceScene(buffers, view), primitives.shape
        self.tlas_entries = TLASEntry.table(primitives.tlas_entries)


@func
def _load_primitive(
    primitive: Ref[Row], source: Ref[_PrimitiveSource], primitive_index: I32
) -> tuple[Vec3, Vec3]:
    """Load `primitive` and return its AABB.

    A shared vertex goes through the same arithmetic in every triangle, which keeps meshes
    watertight.
    """
    scene, shape_index = source.scene, source.shape
    primitive.instance, primitive.triangle, primitive.radius = ABSENT, primitive_index, 0.0
    if shape_index == ABSENT:
        primitive.instance = source.tlas_entries[primitive_index].instance
        primitive.triangle = source.tlas_entries[primitive_index].triangle
        shape_index = scene.instances[primitive.instance].shape
    shape, extent = scene.shapes[shape_index], ti.Vector([0.0, 0.0, 0.0])
    a = b = c = shape.box_centre
    if primitive.triangle != BLAS_INSTANCE:
        positions = Point.table(scene.geometry, shape.positions)
        i, j, k = get_vertex_indices(scene, shape, primitive.triangle)
        a, b, c = positions[i].xyz, positions[j].xyz, positions[k].xyz
    if primitive.instance != ABSENT:
        linear = scene.instances[primitive.instance].linear
        offset = compute_instance_offset(scene, primitive.instance)
        a = transform_vector(linear, a) + offset
        b = transform_vector(linear, b) + offset
        c = transform_vector(linear, c) + offset
        if primitive.triangle == BLAS_INSTANCE:
            extent = transform_vector(ti.abs(linear), shape.box_half_size)
            extent += _BOUNDS_EPSILON * (extent + ti.abs(offset) + ti.abs(a))
        elif ti.static(scene.features.has_non_mesh_primitives):
            if shape.kind == SPHERES:
                primitive.radius = load_sphere(scene, primitive.instance, primitive.triangle)[3]
                extent = primitive.radius + _BOUNDS_EPSILON * (primitive.radius + ti.abs(a))
            elif shape.kind != TRIANGLES:
                a, b, c = compute_stroke_triangle(
                    a, c, shape.radius, primitive.triangle & 1, scene.lens
                )
    primitive.a, primitive.b, primitive.c = a, b, c
    return fast_min(fast_min(a, b), c) - extent, fast_max(fast_max(a, b), c) + extent


@Kernel
def compute_primitive_bounds(
    schedule: Ref[Schedule],
    buffers: SceneBuffers,
    primitives: PrimitiveBuffers,
    count: I32,
    clusters: WordArray,
) -> None:
    """Write one initial `Cluster` per primitive."""
    ti.loop_config(block_dim=schedule.get_block_size(4096))
    for primitive_index in range(count):
        source = _PrimitiveSource(buffers, primitives)
        primitive = LeafPrimitive.one()
        cluster = Cluster.table(clusters)[primitive_index]
        cluster.low, cluster.high = _load_primitive(primitive, source, primitive_index)
        cluster.node = ~primitive_index
        cluster.count = ti.select(primitive.triangle == BLAS_INSTANCE, UNSHARED_LEAF_COUNT, 1)


@func
def _store_result(result: Ref[Row], low: Vec3, high: Vec3, child_area: F32, link: I32) -> None:
    result.low, result.high, result.link = low, high, link
    result.area_ratio = (compute_half_area(low, high) + 1e-30) / (child_area + 1e-30)


@Kernel
def refit_leaves(
    schedule: Ref[Schedule],
    buffers: SceneBuffers,
    primitives: PrimitiveBuffers,
    primitive_indices: WordArray,
    target: RefitTarget,
) -> None:
    """Write every leaf and its bounds.

    Unused slots hold a degenerate triangle, which no ray hits, with the previous slot's indices.
    """
    ti.loop_config(block_dim=schedule.get_block_size(256, limits_registers=True))
    for task in range(target.view_count * target.leaf_count):
        view, leaf = task // target.leaf_count, task % target.leaf_count
        source = _PrimitiveSource(buffers, primitives, view)
        start, results = _select_view(target, view)
        primitive = LeafPrimitive.one()
        address = start + target.node_count * nodes.NODE_WORDS + leaf * nodes.LEAF_WORDS
        child_area = 0.0
        low, high = ti.Vector([_EMPTY_BOX_COORDINATE] * 3), ti.Vector([-_EMPTY_BOX_COORDINATE] * 3)
        for k in range(BVH_WIDTH):
            if primitive_indices[leaf * BVH_WIDTH + k] != ABSENT:
                primitive_low, primitive_high = _load_primitive(
                    primitive, source, primitive_indices[leaf * BVH_WIDTH + k]
                )
                low, high = fast_min(low, primitive_low), fast_max(high, primitive_high)
                child_area += compute_half_area(primitive_low, primitive_high)
            else:
                primitive.b, primitive.c, primitive.radius = primitive.a, primitive.a, 0.0
            LeafPrimitive.wide_table(target.words, address, BVH_WIDTH)[k].copy_from(primitive)
        instance_link = primitive.instance << KIND_BITS | nodes.INSTANCE
        link = ti.select(primitive.triangle == BLAS_INSTANCE, instance_link, address | nodes.LEAF)
        _store_result(results[target.node_count + leaf], low, high, child_area, link)


@Kernel
def refit_nodes(
    schedule: Ref[Schedule],
    links: WordArray,
    first: I32,
    count: I32,
    target: RefitTarget,
) -> None:
    """Write the nodes of one level, whose children have been refitted."""
    ti.loop_config(block_dim=schedule.get_block_size(256))
    for task in range(target.view_count * count):
        start, results = _select_view(target, task // count)
        index = task % count
        address, child_area = start + (first + index) * nodes.NODE_WORDS, 0.0
        low, high = ti.Vector([_EMPTY_BOX_COORDINATE] * 3), ti.Vector([-_EMPTY_BOX_COORDINATE] * 3)
        for k in range(BVH_WIDTH):
            link, child = links[(first + index) * BVH_WIDTH + k], NodeChild.one()
            child.low = _EMPTY_BOX_COORDINATE
            child.high = _EMPTY_BOX_COORDINATE
            child.link = nodes.EMPTY
            if link != nodes.EMPTY:
                result_index = (link >> KIND_BITS) + (
                    link & KIND_MASK == nodes.LEAF
                ) * target.node_count
                child.copy_from(results[result_index])
                low, high = fast_min(low, child.low), fast_max(high, child.high)
                child_area += compute_half_area(child.low, child.high)
            NodeChild.wide_table(target.words, address, BVH_WIDTH)[k].copy_from(child)
        _store_result(
            results[first + index],
            low,
            high,
            child_area,
            address | nodes.NODE,
        )
