"""A two-level BVH for many views of one scene: shared BLASes under a TLAS for each view.

Every mesh has a BLAS, so posing a view moves no triangle. A TLAS is a complete tree in heap order,
whose topology all views share: slot `s` (child `s % 8` of node `s // 8`) holds node `s + 1`, and
the slots after the last node hold the instances. A kernel fits the boxes, a level at a time.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ti_render.backend.buffers import Buffer
from ti_render.backend.fastmath import (
    clamp,
    cross,
    dot,
    fast_max,
    fast_min,
    max_component,
    transform_vector,
)
from ti_render.backend.runtime import Device
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import Lanes, Record, Row, materialize
from ti_render.backend.types import F32, I32, Bool, Mat3, Ref, WordArray, func, ti
from ti_render.core.validation import Array
from ti_render.device_scene import layout
from ti_render.device_scene.frame_setup import FrameSetup
from ti_render.device_scene.frame_uniforms import SceneArrays
from ti_render.device_scene.geometry.primitives import transform_to_clip
from ti_render.device_scene.layout import ABSENT, DeviceScene, SceneBuffers
from ti_render.device_scene.tables import SceneTables
from ti_render.trace.bvh import intersect, nodes
from ti_render.trace.bvh.intersect import TraversalRay
from ti_render.trace.bvh.nodes import BVH_WIDTH, NODE_WORDS, NodeChild, TraceInstance
from ti_render.trace.bvh.traverse import RayPacket
from ti_render.trace.bvh.two_level import BVHPool
from ti_render.trace.mirrored_buffer import MirroredBuffer

_EMPTY_BOX_COORDINATE = 1e37
_BOUNDS_EPSILON = 1e-6  # relative padding of a transformed box, for rounding
_MIN_THICKNESS = 1e-6  # of a transform that flattens its mesh, relative to its largest element
_CACHE_LINE_WORDS = 16
_MAX_UNSORTED_INSTANCES = BVH_WIDTH**2  # a robot's links are adjacent in the scene's own order
_MORTON_BITS = 10

CASTERS, SURFACES, DENSE_MESHES = range(3)
"""`Selection.kind`: the meshes that cast shadows, those that AOVs show, or those that are opaque
and have at least `Selection.min_density` triangles per pixel of their screen-space bounds."""


class Selection(NamedTuple):
    """The instances in a TLAS. A view has one TLAS of `CASTERS`, and one of either other kind."""

    kind: I32
    min_density: F32 = 0.0


class TLASLayout(NamedTuple):
    """Locates each view's TLAS in the BVH pool: its nodes, then a `TraceInstance` per instance."""

    start: I32
    view_word_count: I32
    node_count: I32


TLASHeader = Record(**TLASLayout.__annotations__)
"""The layout of the `CASTERS`, which replaces the `ShadowMap` rows in the per-frame tables."""

CandidateRay = Record(**TraversalRay.types, is_pending=I32, enters_bvh=I32)


def load_view_bvh(words: Any, tlas: Any, view_index: Any) -> nodes.DeviceBVH:
    """In a kernel: one view's BVH. `tlas` is a `TLASLayout` or a `TLASHeader` row."""
    root = materialize(tlas.start + view_index * tlas.view_word_count)
    bvh = nodes.DeviceBVH(nodes.BVHBuffers(words, words, root))
    bvh.instances = TraceInstance.table(words, root + tlas.node_count * NODE_WORDS)
    return bvh


@func
def cull_rays(rays: Ref[Lanes], count: I32, packet: Ref[RayPacket]) -> None:
    """On a CPU, clear `is_pending` of the `CandidateRay`s that miss all the root's children.

    One ray per SIMD lane costs a fraction of a traversal step, and most rays end here.
    """
    if ti.static(packet.schedule.is_cpu):
        for k in range(count):
            intersect.precompute_ray(rays[k], rays[k].origin, rays[k].direction)
            rays[k].enters_bvh = False
        children, index = NodeChild.wide_table(packet.bvh.words, packet.bvh.root, BVH_WIDTH), 0
        while index < BVH_WIDTH:
            box = children[index].snapshot()
            index += 1
            if box.link != nodes.EMPTY:
                for k in range(count):
                    is_hit = intersect.intersect_box(box, rays[k], 0) != intersect.MISS_KEY
                    rays[k].enters_bvh = rays[k].enters_bvh | ti.select(is_hit, 1, 0)
        for k in range(count):
            rays[k].is_pending = rays[k].is_pending & rays[k].enters_bvh


_Leaf = Record(instance=I32, blas_root=I32, is_per_view=I32)


class _Topology(NamedTuple):
    """`leaves` has a `_Leaf` for each instance slot."""

    leaves: WordArray
    leaf_count: I32


class _Level(NamedTuple):
    first_slot: I32
    slot_count: I32


@func
def compute_axis_mixing(linear: Mat3) -> F32:
    """Return `TraceInstance.axis_mixing` for an instance's `linear`."""
    axis_mixing = 0.0
    for axis in ti.static(range(3)):
        row = ti.abs(linear[axis, :])
        axis_mixing = fast_max(axis_mixing, 1 - max_component(row) / (row.sum() + 1e-37))
    return axis_mixing


@func
def _compute_cofactors(matrix: Mat3) -> Mat3:
    x, y, z = matrix[0, :], matrix[1, :], matrix[2, :]
    return ti.Matrix.rows([cross(y, z), cross(z, x), cross(x, y)])


@func
def _invert_transform(trace_instance: Ref[Row], instance: Ref[Row]) -> Bool:
    """Set `object_from_world`. Return false if the transform leaves its mesh no area.

    One that flattens the mesh has no inverse, so it is thickened along the plane's normal.
    """
    inverse_scale = 1 / fast_max(ti.abs(instance.linear).max(), 1e-30)
    linear = instance.linear * inverse_scale
    cofactors = _compute_cofactors(linear)
    max_cofactor = ti.abs(cofactors).max()
    if ti.abs(dot(linear[0, :], cofactors[0, :])) < _MIN_THICKNESS * max_cofactor:
        linear += instance.normal_matrix * (2 * _MIN_THICKNESS)
        cofactors = _compute_cofactors(linear)
    determinant = dot(linear[0, :], cofactors[0, :])
    is_invertible = ti.abs(determinant) > 1e-20
    trace_instance.object_from_world = cofactors.transpose() * (
        inverse_scale / ti.select(is_invertible, determinant, 1.0)
    )
    return is_invertible


@func
def _compute_screen_area(index: I32, shape: Ref[Row], scene: Ref[DeviceScene]) -> F32:
    """Return the pixel count of the part of the image that bounds an instance's box."""
    clip_from_object = layout.compute_clip_from_object(scene, index)
    low, high = ti.Vector([1.0, 1.0]), ti.Vector([-1.0, -1.0])
    for corner in range(8):
        signs = (corner >> ti.Vector([0, 1, 2]) & 1) * 2 - 1
        clip = transform_to_clip(clip_from_object, shape.box_centre + shape.box_half_size * signs)
        ndc = clamp(clip.xy / fast_max(clip[3], 1e-30), -1.0, 1.0)
        low = ti.select(clip[3] > 0, fast_min(low, ndc), -1.0)
        high = ti.select(clip[3] > 0, fast_max(high, ndc), 1.0)
    width, height = (high - low) * scene.view.half_size
    return width * height


@func
def _fit_instance(
    child: Ref[Row],
    trace_instance: Ref[Row],
    index: I32,
    selection: Ref[Selection],
    scene: Ref[DeviceScene],
) -> None:
    """Fill `trace_instance`, and make `child` its box; or else set its `root` to `ABSENT`."""
    instance = scene.instances[index]
    shape, material = scene.shapes[instance.shape], scene.materials[instance.material]
    is_transparent = layout.is_transparent_shape(shape, material)
    is_selected = material.model != layout.SHADOW_CATCHER
    if selection.kind == CASTERS:
        is_selected = material.casts_shadow != 0
        is_transparent &= material.model != layout.FIXED_FUNCTION
    elif selection.kind == DENSE_MESHES:
        min_count = selection.min_density * _compute_screen_area(index, shape, scene)
        is_selected = (not is_transparent) & (shape.triangle_count >= min_count)
    trace_instance.last_ray_kind = nodes.WHITTED_SHADOW_RAY
    trace_instance.is_flipped, trace_instance.is_one_sided = False, material.is_double_sided == 0
    trace_instance.is_transparent = is_transparent
    if not (_invert_transform(trace_instance, instance) & is_selected):
        trace_instance.root = ABSENT
    if trace_instance.root != ABSENT:
        offset = layout.compute_instance_offset(scene, index)
        centre = transform_vector(instance.linear, shape.box_centre) + offset
        extent = transform_vector(ti.abs(instance.linear), shape.box_half_size)
        extent += _BOUNDS_EPSILON * (extent + ti.abs(offset) + ti.abs(centre))
        child.low, child.high = centre - extent, centre + extent
        child.link = index << nodes.KIND_BITS | nodes.INSTANCE


@func
def _fit_node(child: Ref[Row], words: Ref[WordArray], address: I32) -> None:
    """Make `child` the box of the node at `address`, unless that node is empty."""
    for k in range(BVH_WIDTH):
        box = NodeChild.wide_table(words, address, BVH_WIDTH)[k]
        if box.link != nodes.EMPTY:
            child.low = fast_min(child.low, box.low)
            child.high = ti.select(
                child.link == nodes.EMPTY, box.high, fast_max(child.high, box.high)
            )
            child.link = address | nodes.NODE


@Kernel
def fit_tlas_level(
    schedule: Ref[Schedule],
    buffers: SceneBuffers,
    words: WordArray,
    tlas: TLASLayout,
    topology: _Topology,
    selection: Selection,
    level: _Level,
    task_count: I32,
) -> None:
    """Write one level of each view's TLAS, after the level below it. A task writes one slot."""
    ti.loop_config(block_dim=schedule.get_block_size(1024, limits_registers=True))
    for thread in range(schedule.get_thread_count(task_count)):
        for step in range(schedule.count_steps(thread, task_count)):
            task = thread + step * schedule.grid_size
            scene = DeviceScene(buffers, task // level.slot_count)
            bvh = load_view_bvh(words, tlas, scene.view_index)
            slot, child = level.first_slot + task % level.slot_count, NodeChild.one()
            child.low, child.high = _EMPTY_BOX_COORDINATE, _EMPTY_BOX_COORDINATE
            child.link, leaf = nodes.EMPTY, slot + 1 - tlas.node_count
            if leaf < 0:
                _fit_node(child, words, bvh.root + (slot + 1) * NODE_WORDS)
            elif leaf < topology.leaf_count:
                row = _Leaf.table(topology.leaves)[leaf]
                index, view_offset = row.instance, scene.view_index * tlas.view_word_count
                bvh.instances[index].root = row.blas_root + row.is_per_view * view_offset
                _fit_instance(child, bvh.instances[index], index, selection, scene)
            address = bvh.root + slot // BVH_WIDTH * NODE_WORDS
            NodeChild.wide_table(words, address, BVH_WIDTH)[slot % BVH_WIDTH].copy_from(child)


class InstanceBVH:
    """The BLASes of one `SceneTables`. All scenes share one pool block for their TLASes."""

    def __init__(self, device: Device) -> None:
        self._device, self._pool = device, device.get_or_create(BVHPool)
        self._leaves = MirroredBuffer(device)
        self._state: object = None
        self._capacity = 0

    @property
    def buffer(self) -> Buffer:
        return self._pool.buffer

    def reserve(self, setup: FrameSetup, view_count: int, moved_shapes: Sequence[int]) -> None:
        """Update the BLASes, and allocate the TLASes of `view_count` views.

        Each view also gets a copy of the BLAS of each of `moved_shapes`, for `refit_blases`.
        """
        tables = setup.tables
        self.instance_count = len(tables.instance_rows)
        self._node_count, self._tlas_words = (
            _count_nodes(self.instance_count),
            _count_tlas_words(tables),
        )
        blases = [self._pool.get_blas(tables, setup.upload(), index)[0] for index in moved_shapes]
        offsets = np.cumsum([2 * self._tlas_words, *(each.word_count for each in blases)])
        self._view_words = int(offsets[-1])
        self._update_blases(setup, view_count * self._view_words)
        self._view_blases = list(
            zip(moved_shapes, blases, (self._start + offsets).tolist(), strict=False)
        )
        roots, is_per_view = self._blas_roots.copy(), np.zeros(len(self._blas_roots), np.int32)
        for index, _, start in self._view_blases:
            roots[index], is_per_view[index] = start, True
        order = tables.get_or_compute("tlas_order", lambda: _sort_instances(tables))
        shapes = tables.instance_rows["shape"][order]
        leaves = np.column_stack((order, roots[shapes], is_per_view[shapes]))
        self._topology = _Topology(self._leaves.update(leaves).array, self.instance_count)

    def _update_blases(self, setup: FrameSetup, word_count: int) -> None:
        tables, self._capacity = setup.tables, max(self._capacity, word_count)
        state = self._capacity, [(id(shape), shape.revision) for shape in tables.shapes]
        if (state, self._pool.epoch) != self._state:
            self._state, rows = None, tables.shape_rows
            shapes = np.flatnonzero(
                (rows["kind"] == layout.TRIANGLES) & (rows["triangle_count"] > 0)
            )
            self._blas_roots = np.full(len(rows), ABSENT, np.int32)
            self._blas_roots[shapes], block = self._pool.update_blases(
                tables, setup.upload(), shapes.tolist(), InstanceBVH, self._capacity
            )
            self._start, self._state = block.start, (state, self._pool.epoch)

    def refit_blases(self, tables: SceneTables, scene: SceneArrays, view_count: int) -> None:
        """Fit each view's own BLASes to its vertices."""
        for index, blas, start in self._view_blases:
            blas_input = self._pool.get_blas(tables, scene, index)[1]
            blas.write_views(blas_input, self.buffer, start, view_count, self._view_words)

    def get_layout(self, kind: int) -> TLASLayout:
        start = self._start + (kind != CASTERS) * self._tlas_words
        return TLASLayout(start, self._view_words, self._node_count)

    def fit(self, scene: SceneArrays, view_count: int, selection: Selection) -> None:
        """Write a TLAS for each view of `scene`."""
        starts = [0]
        while starts[-1] < self._node_count:
            starts.append(min(starts[-1] * BVH_WIDTH + 1, self._node_count))
        for first, end in zip(starts[-2::-1], starts[:0:-1], strict=True):
            level = _Level(first * BVH_WIDTH, (end - first) * BVH_WIDTH)
            fit_tlas_level(
                self._device,
                scene.geometry_buffers,
                self.buffer.array,
                self.get_layout(selection.kind),
                self._topology,
                selection,
                level,
                task_count=view_count * level.slot_count,
            )


def reserve_instance_bvh(
    setup: FrameSetup, view_count: int, moved_shapes: Sequence[int] = ()
) -> InstanceBVH:
    """Return the scene's up-to-date BLASes, with memory for the TLASes of `view_count` views."""
    tables = setup.tables
    cache = tables.device.get_or_create(_create_instance_bvh_cache)
    if tables not in cache:
        cache[tables] = InstanceBVH(tables.device)
    cache[tables].reserve(setup, view_count, moved_shapes)
    return cache[tables]


def _create_instance_bvh_cache(_: Device) -> WeakKeyDictionary[SceneTables, InstanceBVH]:
    return WeakKeyDictionary()


def estimate_view_words(tables: SceneTables, moved_shapes: Sequence[int]) -> int:
    """Return roughly the size of one view's TLASes and of its own BLASes."""
    triangle_count = int(tables.shape_rows["triangle_count"][list(moved_shapes)].sum())
    return 2 * _count_tlas_words(tables) + 2 * nodes.LeafPrimitive.size * triangle_count


def _count_tlas_words(tables: SceneTables) -> int:
    instance_count = len(tables.instance_rows)
    word_count = _count_nodes(instance_count) * NODE_WORDS + instance_count * TraceInstance.size
    return -(-word_count // _CACHE_LINE_WORDS) * _CACHE_LINE_WORDS


def _count_nodes(instance_count: int) -> int:
    return max(-(-(instance_count - 1) // (BVH_WIDTH - 1)), 1)


def _sort_instances(tables: SceneTables) -> Array:
    """Return the instance of each leaf, from the scene's own transforms and never from a view's.

    The largest come first, in the shallowest slots: a floor would enlarge any node that held it.
    """
    rows = tables.instance_rows
    shapes, order = tables.shape_rows[rows["shape"]], np.arange(len(rows), dtype=np.int32)
    if len(rows) <= BVH_WIDTH:
        return order
    if len(rows) > _MAX_UNSORTED_INSTANCES:
        centres = tables.translations + (rows["linear"] * shapes["box_centre"][:, None]).sum(axis=2)
        centres -= centres.min(axis=0)
        cells = (centres * ((2**_MORTON_BITS - 1) / (centres.max() or 1))).astype(np.int64)
        bits = np.arange(_MORTON_BITS)
        spread_cells: Array = ((cells[..., None] >> bits & 1) << 3 * bits).sum(axis=2)
        codes = spread_cells @ np.array([1, 2, 4])
        order = order[np.argsort(codes, kind="stable")]
    sizes = (rows["scale"] * shapes["box_half_size"].max(axis=1).astype(np.float64))[order]
    return np.asarray(order[np.argsort(sizes < sizes.max() / 2, kind="stable")])
