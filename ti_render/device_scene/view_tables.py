"""Gives each view of a batch its own per-frame tables, instances and materials, on the device."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from ti_render.backend import torch_interop
from ti_render.backend.buffers import Buffer
from ti_render.backend.device_array import DeviceArray
from ti_render.backend.runtime import Device
from ti_render.backend.transfer import allocate_array, upload_array
from ti_render.backend.types import ti
from ti_render.core.tensors import is_tensor
from ti_render.core.validation import Array
from ti_render.device_scene import layout, view_kernels
from ti_render.device_scene.frame_setup import FrameSetup
from ti_render.device_scene.frame_uniforms import SceneArrays
from ti_render.device_scene.geometry.view_geometry import ViewGeometry
from ti_render.device_scene.view_kernels import (
    OverrideArguments,
    OverrideTarget,
    PoseArguments,
    TableCopies,
    ViewTemplate,
)
from ti_render.device_scene.view_lights import ViewLights
from ti_render.device_scene.view_overrides import TableOverrides, WordOverrides
from ti_render.lighting.shadow_receivers import CameraRays
from ti_render.scene.cameras import batch
from ti_render.scene.views import arrays
from ti_render.scene.views.arrays import ViewArray
from ti_render.scene.views.batch import ViewBatch
from ti_render.scene.views.poses import PoseLink


class _ViewWorkspace:
    """A device's widest float type, and its buffer of scene tables with per-view copies."""

    def __init__(self, device: Device) -> None:
        self._device, self.tables = device, Buffer(device, 0)
        has_float64 = device.get_or_create(supports_float64)
        self.dtype = ti.f64 if has_float64 else ti.f32
        self._host_dtype = np.float64 if has_float64 else np.float32

    @contextlib.contextmanager
    def upload_floats(self, values: ViewArray) -> Iterator[DeviceArray]:
        """Yield contiguous float64 `values` for kernels. A tensor on the device is not copied."""
        device = self._device
        if is_tensor(values) and torch_interop.shares_memory(device, values):
            contiguous = values.contiguous()
            with torch_interop.order_with_current_stream(device):
                yield torch_interop.wrap_tensor(contiguous, np.float64)
        else:
            yield self.upload_host_floats(arrays.convert_to_host(values))

    def upload_host_floats(self, values: Array) -> DeviceArray:
        values = values if values.size else np.zeros(1)  # a GPU takes no empty array
        return upload_array(self._device, values.astype(self._host_dtype, copy=False))


def supports_float64(device: Device) -> bool:
    if device.backend != "vulkan":
        return device.backend != "metal"
    try:
        view_kernels.probe_float64(device, allocate_array(device, (2,), np.int32))
    except RuntimeError:
        return False
    return True


class ViewTables:
    """What differs between the views of a batch.

    Attributes:
        is_supported: Whether kernels can apply all the poses and overrides.
        changes_shadows: Whether the views differ in their casters or shadow-casting lights.
    """

    def __init__(
        self, views: ViewBatch, setup: FrameSetup, traces_shadows: bool, copies_instances: bool
    ) -> None:
        """`setup` is the first view's. `copies_instances` gives even equal views a table each."""
        cameras = views.packed_cameras
        self._device, self._views, self._tables = setup.device, views, setup.tables
        self._workspace, self._cameras = setup.device.get_or_create(_ViewWorkspace), cameras
        tables = setup.tables
        self._overrides = overrides = TableOverrides(views, tables)
        self._lights = ViewLights(views, setup, traces_shadows)
        self.geometry = ViewGeometry(views, tables)
        self._hierarchy = hierarchy = None if views.poses is None else views.poses.hierarchy
        self._links, posed_rows = self._pack_links()
        self._posed_instance_count, moved_rows = len(posed_rows), posed_rows + overrides.hidden_rows
        # The host fits proxy lights to the emitters.
        moves_emitters = tables.has_light_sources and bool(
            tables.material_rows["is_emitter"][tables.instance_rows["material"][moved_rows]].any()
        )
        self.is_supported = (
            overrides.is_complete
            and self._lights.is_complete
            and (hierarchy is None or hierarchy.is_bounded)
            and self.geometry.is_supported
            and not (moves_emitters and setup.lighting is not None)
        )
        self.changes_shadows = (
            bool(moved_rows or self.geometry.table_word_count)
            or overrides.changes_casters
            or self._lights.changes_shadows
        )
        has_instance_copies = bool(copies_instances or posed_rows or overrides.instances.targets)
        self._instance_words = has_instance_copies * tables.instance_rows.nbytes // 4
        self._material_words = bool(overrides.materials.targets) * tables.material_rows.nbytes // 4

    def count_view_words(self, scene: SceneArrays) -> int:
        """Return the size of one view's tables."""
        return len(scene.uniform_words) + self.count_copied_words(1)

    def count_copied_words(self, view_count: int) -> int:
        """Return how many words `expand` appends to the scene tables."""
        return view_count * (
            self._instance_words + self._material_words + self.geometry.table_word_count
        )

    def compute_camera_rays(self) -> tuple[CameraRays, Array]:
        """Return the cameras' rays and their packed rows, on the host."""
        rows = arrays.convert_to_host(self._cameras)
        view_from_world, ndc_from_view = (
            rows[:, start : start + 12].reshape(-1, 3, 4)
            for start in (batch.VIEW_FROM_WORLD, batch.NDC_FROM_VIEW)
        )
        return CameraRays.from_matrices(view_from_world, ndc_from_view, self._views.size), rows

    def _pack_links(self) -> tuple[Array, list[int]]:
        """Return `PoseArguments.link_floats` and the posed instances' rows."""
        if (hierarchy := self._hierarchy) is None:
            return np.zeros(0), []
        links = {node.id: link for node, link in hierarchy.links.items()}
        node_ids = self._views.scene.placement().get_instance_node_ids()
        rows = [row for row, node_id in enumerate(node_ids) if node_id in links]
        instances = np.column_stack(
            (
                _pack_link_rows([links[node_ids[row]] for row in rows]),
                rows,
                self._tables.get_shape_origins(rows),
            )
        )
        parents = _pack_link_rows(hierarchy.parent_links)
        return np.concatenate((parents, instances), axis=None), rows

    def expand(
        self, setup: FrameSetup, scene: SceneArrays, shadow_matrices: Array, view_slice: slice
    ) -> SceneArrays:
        """Return `scene`, which is one view's, with the tables of the views in `view_slice`.

        `shadow_matrices` is Mx4x4: each shadow map's `texel_from_world`, for the user's world.
        """
        workspace, tables = self._workspace, self._tables
        view_count, word_count = view_slice.stop - view_slice.start, len(scene.uniform_words)
        end = tables.word_count
        instances = TableCopies(
            end if self._instance_words else tables.starts["instances"], self._instance_words
        )
        end += view_count * self._instance_words
        materials = TableCopies(
            end if self._material_words else tables.starts["materials"], self._material_words
        )
        shapes_start = end + view_count * self._material_words
        end = shapes_start + view_count * self.geometry.table_word_count

        terms = _build_origin_terms(setup, scene, shadow_matrices)
        words = self._expand_uniforms(
            scene.buffers.uniforms, terms, instances, materials, view_slice
        )
        self._write_overrides(self._lights.words, words, TableCopies(0, word_count), view_slice)
        buffers = scene.buffers._replace(uniforms=words)
        if end > tables.word_count:
            workspace.tables = workspace.tables.ensure_capacity(end)
            buffers = buffers._replace(tables=workspace.tables.array)
            self._expand_scene_tables(buffers.tables, instances, materials, view_slice)
        scene = scene._replace(buffers=buffers)
        if self.geometry.table_word_count:
            self.geometry.expand(scene.geometry_buffers, shapes_start, view_slice)
        return scene

    def _expand_uniforms(
        self,
        template_words: DeviceArray,
        origin_terms: Array,
        instances: TableCopies,
        materials: TableCopies,
        view_slice: slice,
    ) -> DeviceArray:
        device, workspace, (width, height) = self._device, self._workspace, self._views.size
        view_count, word_count = view_slice.stop - view_slice.start, template_words.word_count
        terms = workspace.upload_host_floats(origin_terms)
        template = ViewTemplate(
            template_words, word_count, terms, len(origin_terms), width / 2, height / 2
        )
        words = allocate_array(device, (view_count * word_count,), np.int32)
        camera_step = int(len(self._cameras) > 1)
        with workspace.upload_floats(arrays.slice_views(self._cameras, view_slice)) as cameras:
            view_kernels.expand_uniforms(
                device,
                workspace.dtype,
                template,
                cameras,
                camera_step=camera_step,
                instances=instances,
                materials=materials,
                view_count=view_count,
                words=words,
            )
        return words

    def _expand_scene_tables(
        self, words: Any, instances: TableCopies, materials: TableCopies, view_slice: slice
    ) -> None:
        device, workspace, tables = self._device, self._workspace, self._tables
        view_count = view_slice.stop - view_slice.start
        view_kernels.copy_tables(
            device,
            tables.buffer.array,
            instances_start=tables.starts["instances"],
            materials_start=tables.starts["materials"],
            word_count=tables.word_count,
            instances=instances,
            materials=materials,
            view_count=view_count,
            tables=words,
        )
        if (poses := self._views.poses) is not None and self._posed_instance_count:
            links = workspace.upload_host_floats(self._links)
            with workspace.upload_floats(poses.get_matrices(view_slice)) as matrices:
                arguments = PoseArguments(
                    matrices, links, len(poses.nodes), self._posed_instance_count
                )
                view_kernels.pose_instances(
                    device, workspace.dtype, arguments, words, instances, view_count=view_count
                )
        self._write_overrides(self._overrides.instances, words, instances, view_slice)
        self._write_overrides(self._overrides.materials, words, materials, view_slice)

    def _write_overrides(
        self, overrides: WordOverrides, words: Any, copies: TableCopies, view_slice: slice
    ) -> None:
        if not overrides.targets:
            return
        device, workspace = self._device, self._workspace
        view_count = view_slice.stop - view_slice.start
        columns = [arrays.slice_views(each, view_slice) for each in overrides.columns]
        values = arrays.concatenate_columns(columns, view_count)
        targets = upload_array(device, np.array(overrides.targets, OverrideTarget.dtype))
        with workspace.upload_floats(values) as floats:
            arguments = OverrideArguments(floats, values.shape[1], targets, len(targets))
            view_kernels.write_overrides(
                device, workspace.dtype, arguments, words, copies, view_count=view_count
            )


def _pack_link_rows(links: list[PoseLink]) -> Array:
    matrices = np.reshape([link.matrix[:3] for link in links], (-1, 12))
    return np.column_stack(([link.pose_index for link in links], matrices))


def _build_origin_terms(setup: FrameSetup, scene: SceneArrays, shadow_matrices: Array) -> Array:
    """Return the words that depend on a view's origin: light positions and shadow translations."""
    terms: list[tuple[float, ...]] = []
    for index, light in enumerate(setup.lighting.world_lights if setup.lighting else ()):
        x, y, z, w = light.position_homogeneous
        if w:
            word = layout.FrameUniforms.size + index * layout.Light.size
            word += layout.Light.get_word_offset("position_homogeneous")
            terms += (word, -1, 0, 0, x), (word + 1, 0, -1, 0, y), (word + 2, 0, 0, -1, z)
    for index, matrix in enumerate(shadow_matrices.tolist()):
        word = int(scene.uniforms["shadow_maps"]) + index * layout.ShadowMap.size
        word += layout.ShadowMap.get_word_offset("texel_from_world")
        terms += [(word + 4 * row + 3, *matrix[row]) for row in range(4)]
    return np.array(terms, np.float64)
