"""Gives each view of a launch its own vertices for the geometries that a batch varies.

The copies live in a block of the geometry pool, and each view has its own shape table.
"""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ti_render.backend import torch_interop
from ti_render.backend.device_array import DeviceArray
from ti_render.backend.fastmath import fast_max, fast_min
from ti_render.backend.runtime import Device
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.transfer import upload_array
from ti_render.backend.types import I32, Ref, WordArray, ti
from ti_render.core.errors import Error
from ti_render.core.tensors import is_tensor
from ti_render.core.validation import MAX_MAGNITUDE
from ti_render.device_scene import layout
from ti_render.device_scene.geometry import deform
from ti_render.device_scene.geometry.deform import DeformedAttribute, ViewPoses
from ti_render.device_scene.geometry.normals import NormalGenerator, ViewShapes
from ti_render.device_scene.layout import ABSENT, DeviceScene, FrameUniforms, Point, SceneBuffers
from ti_render.device_scene.tables import SceneTables
from ti_render.device_scene.view_kernels import TableCopies
from ti_render.scene.animation.constraints import Skin
from ti_render.scene.geometry import Geometry
from ti_render.scene.views import arrays
from ti_render.scene.views.arrays import ViewArray
from ti_render.scene.views.batch import ViewBatch
from ti_render.scene.views.overrides import Override

_VERTEX_WIDTHS = {"positions": 3, "normals": 3, "uvs": 2, "colors": 3, "tangents": 4}
_POSE_ATTRIBUTES = ("morph_weights", "joint_matrices")
_BOUNDS_PADDING = 2.0**-20
_MAX_SOFTWARE_VULKAN_VERTICES = 1 << 14  # it cuts off a thread's longer loops


class _VertexCopies(NamedTuple):
    """The first view's word offset of each array that varies, or `ABSENT`."""

    positions: I32
    normals: I32
    uvs: I32
    colors: I32
    tangents: I32
    vertex_count: I32
    has_corner_normals: I32


@Kernel
def _copy_shape_tables(
    schedule: Ref[Schedule],
    uniforms: WordArray,
    tables: WordArray,
    source_start: I32,
    shapes: TableCopies,
    task_count: I32,
) -> None:
    """Give each view a copy of the shape table."""
    ti.loop_config(block_dim=schedule.get_block_size(4096))
    for task in range(task_count):
        view, word = task // shapes.word_count, task % shapes.word_count
        tables[shapes.start + task] = tables[source_start + word]
        if word == 0:
            start = view * FrameUniforms.table(uniforms)[0].word_count
            FrameUniforms.table(uniforms, start)[0].shapes = shapes.start + task


@Kernel
def _bind_vertices(
    schedule: Ref[Schedule],
    buffers: SceneBuffers,
    shape_index: I32,
    copies: _VertexCopies,
    view_count: I32,
) -> None:
    """Point one row of each view's shape table at that view's vertices, and bound those."""
    ti.loop_config(block_dim=schedule.get_block_size(1))
    for view in range(view_count):
        shape, first = DeviceScene(buffers, view).shapes[shape_index], view * copies.vertex_count
        if copies.normals != ABSENT:
            first_normal = ti.select(
                copies.has_corner_normals, 3 * view * shape.triangle_count, first
            )
            shape.normals = copies.normals + 3 * first_normal
            shape.has_corner_normals = copies.has_corner_normals
        if copies.uvs != ABSENT:
            shape.uvs = copies.uvs + 2 * first
        if copies.colors != ABSENT:
            shape.colors = copies.colors + 3 * first
        if copies.tangents != ABSENT:
            shape.tangents = copies.tangents + 4 * first
        if copies.positions != ABSENT:
            shape.positions, shape.clusters = copies.positions + 3 * first, ABSENT
            positions = Point.table(buffers.geometry, shape.positions)
            low = high = positions[0].xyz
            for vertex in range(copies.vertex_count):
                low = fast_min(low, positions[vertex].xyz)
                high = fast_max(high, positions[vertex].xyz)
            padding = (ti.abs(low) + ti.abs(high)) * _BOUNDS_PADDING
            shape.box_centre, shape.box_half_size = (low + high) / 2, (high - low) / 2 + padding


class _VariedGeometry:
    """One geometry's per-view arrays. `is_supported` is false if a view needs the host.

    Attributes:
        word_counts: Of each array of which every view has a copy.
    """

    def __init__(self, geometry: Geometry, overrides: list[Override], skin: Skin | None) -> None:
        self._values, self._skin = {each.attribute: each.values for each in overrides}, skin
        self._template = template = copy.copy(geometry)  # as in the first view
        self.word_counts: dict[str, int] = {}
        self.is_supported = type(geometry) is Geometry and self._assign_first_view(overrides)
        if not self.is_supported:
            return
        self._deformed: dict[str, DeformedAttribute] = {}
        if skin is not None or self._values.keys() & _POSE_ATTRIBUTES:
            names = [
                name for name in deform.DEFORMED_ATTRIBUTES if getattr(template, name) is not None
            ]
            attributes = {name: DeformedAttribute(template, name) for name in names}
            self._deformed = {name: each for name, each in attributes.items() if each.is_deformed}
        self._deformation_inputs = deform.DeformationInputCache()
        self.word_counts = {
            name: width * len(template.positions)
            for name, width in _VERTEX_WIDTHS.items()
            if name in self._values or name in self._deformed
        }
        self._generator: NormalGenerator | None = None
        if "positions" in self.word_counts and template.normals is None and template.crease_degrees:
            self.word_counts["normals"] = 3 * template.triangles.size
            self._generator = NormalGenerator()

    def _assign_first_view(self, overrides: list[Override]) -> bool:
        template = self._template
        if template.is_live or template.shader is not None or not template.triangles.size:
            return False
        has_alphas = template.colors is not None and template.colors.shape[1] == 4
        for _, attribute, values in overrides:
            is_array = not isinstance(values, list) and "float" in str(values.dtype)
            is_rows = is_array and values.shape[2:] == (_VERTEX_WIDTHS.get(attribute),)
            if not (is_rows or (is_array and attribute in _POSE_ATTRIBUTES)):
                return False
            low, high = (np.nan, 0) if 0 in values.shape else (values.min(), values.max())
            if not (low >= -MAX_MAGNITUDE and high <= MAX_MAGNITUDE):
                return False
            if attribute == "colors" and (has_alphas or low < 0 or high > 1):
                return False
        try:
            for each in overrides:
                setattr(template, each.attribute, arrays.convert_to_host(each.values[0]))
            template.validate()
        except Error:  # raised again, with the view's index, when the host assigns it
            return False
        return not (template.is_deformed and self._values.keys() & deform.DEFORMED_ATTRIBUTES)

    def prepare_normals(self, device: Device) -> bool:
        """Build the vertex adjacency. Return false if a seam of the first view opens in another."""
        if self._generator is None:
            return True
        template, positions = self._template, self._values.get("positions")
        is_welded = not is_tensor(positions)  # as when a tensor is assigned to the geometry
        source = self._deformed.get("positions", template.positions)
        representatives = self._generator.update_fans(device, source, template.triangles, is_welded)
        seams = np.flatnonzero(representatives != np.arange(len(representatives)))
        if positions is None or not len(seams):
            return True
        return np.array_equal(positions[:, seams], positions[:, representatives[seams]])

    def write_vertices(
        self, tables: SceneTables, views: ViewBatch, view_slice: slice, start: int
    ) -> _VertexCopies:
        """Write the arrays of some views to the geometry pool, from word `start` on."""
        device, pool = tables.device, tables.geometry_pool.buffer
        view_count, starts = view_slice.stop - view_slice.start, {}
        for name, word_count in self.word_counts.items():
            starts[name], start = start, start + view_count * word_count
        values = {name: each[view_slice] for name, each in self._values.items()}
        if self._skin is not None:
            values["joint_matrices"] = _compute_joint_matrices(self._skin, views, view_slice)
        if "normals" in values:
            values["normals"] = _normalize_rows(values["normals"])
        with contextlib.ExitStack() as stack:
            floats = {
                name: stack.enter_context(_upload_float32(device, each))
                for name, each in values.items()
            }
            for name in floats.keys() & starts.keys():
                pool.write(floats[name], starts[name])
            poses = ViewPoses(view_count, *map(floats.get, _POSE_ATTRIBUTES))
            for name, attribute in self._deformed.items():
                attribute.write(device, self._deformation_inputs, pool, starts[name], poses=poses)
        offsets = {name: starts.get(name, ABSENT) for name in _VERTEX_WIDTHS}
        return _VertexCopies(
            **offsets,
            vertex_count=len(self._template.positions),
            has_corner_normals=self._generator is not None,
        )

    def generate_normals(self, tables: SceneTables, words: Any, shapes: ViewShapes) -> None:
        if self._generator is not None:
            pool, crease_degrees = tables.geometry_pool.buffer, self._template.crease_degrees
            self._generator.launch(tables.device, pool, words, shapes, crease_degrees)


class ViewGeometry:
    """The geometries that differ between a batch's views.

    Attributes:
        is_supported: False if a view's geometry needs the host.
        moved_shapes: The rows of the shape table whose positions vary.
        vertex_word_count, table_word_count: Of one view's vertices, and of its shape table.
    """

    def __init__(self, views: ViewBatch, tables: SceneTables) -> None:
        self._views, self._tables = views, tables
        overrides: dict[Any, list[Override]] = {}
        for each in views.overrides:
            if isinstance(each.target, Geometry):
                overrides.setdefault(each.target, []).append(each)
        skins = {each: skin for skin in views.find_moved_skins() for each in skin.geometries}
        self._geometries = {
            index: _VariedGeometry(shape, overrides.get(shape, []), skins.get(shape))
            for index, shape in enumerate(tables.shapes if overrides or skins else ())
            if isinstance(shape, Geometry) and (shape in overrides or shape in skins)
        }
        self.is_supported = all(map(self._is_supported, self._geometries)) and all(
            _keeps_winding(skin, views) for skin in {*skins.values()}
        )
        word_counts = {index: each.word_counts for index, each in self._geometries.items()}
        self.moved_shapes = [index for index, each in word_counts.items() if "positions" in each]
        self.vertex_word_count = sum(sum(each.values()) for each in word_counts.values())
        self.table_word_count = bool(self._geometries) * tables.shape_rows.nbytes // 4

    def _is_supported(self, index: int) -> bool:
        tables = self._tables
        instances = np.flatnonzero(tables.instance_rows["shape"] == index)
        is_emitter = tables.material_rows["is_emitter"][tables.instance_rows["material"][instances]]
        is_too_long = tables.device.schedule.fixed_launch_size and (
            len(tables.shapes[index].positions) > _MAX_SOFTWARE_VULKAN_VERTICES
        )
        return (
            self._geometries[index].is_supported
            and not (is_emitter.any() or is_too_long or tables.get_shape_origins(instances).any())
            and self._geometries[index].prepare_normals(tables.device)
        )

    def reserve(self, view_count: int) -> None:
        """Allocate the vertices of `view_count` views. This may move the scene's own."""
        if self._geometries:
            tables, word_count = self._tables, view_count * self.vertex_word_count
            self._start = tables.geometry_pool.reserve_scratch(tables.shapes, word_count)
            tables.update(self._views.scene.placement(), is_rasterized=True)

    def expand(self, buffers: SceneBuffers, table_start: int, view_slice: slice) -> None:
        """Write the views' vertices, and their shape tables from word `table_start` on."""
        tables, device, start = self._tables, self._tables.device, self._start
        view_count, word_count = view_slice.stop - view_slice.start, self.table_word_count
        _copy_shape_tables(
            device,
            buffers.uniforms,
            buffers.tables,
            source_start=tables.starts["shapes"],
            shapes=TableCopies(table_start, word_count),
            task_count=view_count * word_count,
        )
        for index, geometry in self._geometries.items():
            copies = geometry.write_vertices(tables, self._views, view_slice, start)
            _bind_vertices(device, buffers, index, copies, view_count)
            shapes = ViewShapes(table_start + index * layout.Shape.size, word_count, view_count)
            geometry.generate_normals(tables, buffers.tables, shapes)
            start += view_count * sum(geometry.word_counts.values())


@contextlib.contextmanager
def _upload_float32(device: Device, values: ViewArray) -> Iterator[DeviceArray]:
    if is_tensor(values) and torch_interop.shares_memory(device, values):
        contiguous = values.float().contiguous()
        with torch_interop.order_with_current_stream(device):
            yield torch_interop.wrap_tensor(contiguous, np.float32)
    else:
        yield upload_array(device, np.ascontiguousarray(arrays.convert_to_host(values), np.float32))


def _normalize_rows(vectors: ViewArray) -> ViewArray:
    if is_tensor(vectors):  # an external array is read as it is
        return vectors
    rounded = vectors.astype(np.float32).astype(np.float64)
    return rounded / np.maximum(np.linalg.norm(rounded, axis=-1, keepdims=True), 1e-300)


def _compute_joint_matrices(skin: Skin, views: ViewBatch, view_slice: slice) -> ViewArray:
    """Return VxJx4x4: what `skin` would assign to its geometries in each view."""
    nodes = skin.node, *skin.joints
    joint_from_mesh, world_from_node, *world_from_joints = arrays.convert_to_float64(
        [skin.joint_from_mesh, *(views.compute_world_matrices(each, view_slice) for each in nodes)]
    )
    joints = arrays.concatenate_columns(
        [each[:, None] for each in world_from_joints], view_slice.stop - view_slice.start
    )
    node_from_world = arrays.get_array_module(joints).linalg.inv(world_from_node)
    return node_from_world[:, None] @ joints @ joint_from_mesh


def _keeps_winding(skin: Skin, views: ViewBatch) -> bool:
    """Whether the skin's node is invertible, and no view reverses its triangles."""
    nodes = skin.node, skin.skeleton
    node, skeleton = arrays.convert_to_float64([*map(views.compute_world_matrices, nodes)])
    compute_determinant = arrays.get_array_module(node).linalg.det
    node, skeleton = compute_determinant(node), compute_determinant(skeleton)
    return bool(((node != 0) & (((node < 0) != (skeleton < 0)) == skin._is_reversed)).all())
