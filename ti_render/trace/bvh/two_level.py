"""Keeps a scene's two-level BVH up to date.

A large or heavily instanced geometry has a BLAS, which all its instances share. The TLAS holds
those instances, and the world-space triangles of all other instances inline: a ray then crosses a
scene of small meshes without being transformed for each.
"""

from weakref import WeakKeyDictionary

import numpy as np

from ti_render.backend.buffers import Buffer, check_addressable
from ti_render.backend.pool import Block, Pool
from ti_render.backend.runtime import Device
from ti_render.core.validation import Array
from ti_render.device_scene import layout
from ti_render.device_scene.frame_uniforms import SceneArrays
from ti_render.device_scene.layout import ABSENT
from ti_render.device_scene.tables import SceneTables
from ti_render.scene.geometry import Shape
from ti_render.trace.bvh import nodes
from ti_render.trace.bvh.build import BVH, BVHInput
from ti_render.trace.bvh.refit import BLAS_INSTANCE, TLASEntry
from ti_render.trace.mirrored_buffer import MirroredBuffer

MAX_INLINED_TRIANGLES = 1 << 19  # in the TLAS, which is refitted whenever anything moves
_SMALL_GEOMETRY_TRIANGLES = 2048  # over all its instances; a geometry with no more gets no BLAS


class BVHPool(Pool[object]):
    """The memory of all of a device's BVHs. Scenes that share a geometry share its BLAS."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._blas_cache: WeakKeyDictionary[Shape, tuple[BVH, int]] = WeakKeyDictionary()
        self._no_entries = Buffer(device, 0)

    def update_blases(
        self,
        tables: SceneTables,
        scene: SceneArrays,
        shape_indices: list[int],
        tlas: object,
        tlas_word_count: int,
    ) -> tuple[list[int], Block]:
        """Build or refit the shapes' BLASes. Return their start words, and a block for `tlas`."""
        while True:
            jobs = dict(self.get_blas(tables, scene, index) for index in shape_indices)
            *blocks, tlas_block = self.reserve(
                {**{bvh: bvh.word_count for bvh in jobs}, tlas: tlas_word_count}
            )
            degraded_shapes = [
                tables.shapes[blas_input.shape]
                for (bvh, blas_input), block in zip(jobs.items(), blocks, strict=True)
                if not self.refit_block(bvh, blas_input, block, blas_input.revision)
            ]
            if not degraded_shapes:
                return [block.start for block in blocks], tlas_block
            for shape in degraded_shapes:
                del self._blas_cache[shape]

    def refit_block(self, bvh: BVH, bvh_input: BVHInput, block: Block, state: object) -> bool:
        """Write `bvh` to `block`, unless that holds `state`. Return false if it has degraded."""
        if block.contents != state:
            block.contents = None  # invalid if the refit is interrupted
            if not bvh.refit(bvh_input, self.buffer, block.start):
                return False
            block.contents = state
        return True

    def get_blas(self, tables: SceneTables, scene: SceneArrays, index: int) -> tuple[BVH, BVHInput]:
        shape, row, cache = tables.shapes[index], tables.shape_rows[index], self._blas_cache
        bounds = row["box_centre"] + np.outer([-1, 1], row["box_half_size"])
        count = int(row["triangle_count"])
        blas_input = BVHInput(scene, index, self._no_entries, count, bounds, shape.revision)
        if shape not in cache or cache[shape][1] != count:
            cache[shape] = BVH(self._device, blas_input), count
        return cache[shape][0], blas_input


class SceneBVH:
    """The TLAS and BLASes of one `SceneTables`.

    Attributes:
        trace_instances: A `TraceInstance` row per instance, without the light sampling fields.
        root: The link to the TLAS root.
    """

    def __init__(self, device: Device) -> None:
        self._device, self._pool = device, device.get_or_create(BVHPool)
        self._tlas: BVH | None = None
        self._entry_layout: object = None
        self._state: object = None
        self._instance_buffer = MirroredBuffer(device)

    @property
    def buffer(self) -> Buffer:
        return self._pool.buffer

    def upload(self) -> nodes.BVHBuffers:
        """Return the kernel arguments. `trace_instances` is copied only if it has changed."""
        instances = self._instance_buffer.update(self.trace_instances)
        return nodes.BVHBuffers(self.buffer.array, instances.array, self.root)

    def update(self, tables: SceneTables, scene: SceneArrays, origin: Array) -> None:
        """Refit or rebuild what has changed.

        `origin` is the world position of the device's origin.
        """
        has_strokes = np.isin(tables.shape_rows["kind"], (layout.POINTS, layout.LINES)).any()
        lens = scene.uniform_words[: layout.CameraUniforms.size].tobytes() if has_strokes else None
        state = tables.version, origin.tobytes(), lens
        if (state, self._pool.epoch) != self._state:
            self._state = None
            self._refit(tables, scene, origin, (tables.version, lens))
            self._state = state, self._pool.epoch
        _set_material_flags(self.trace_instances, tables)

    def _refit(
        self, tables: SceneTables, scene: SceneArrays, origin: Array, revision: object
    ) -> None:
        shape_indices = tables.instance_rows["shape"]
        triangle_counts = tables.shape_rows["triangle_count"]
        inverses, is_invertible = _invert_transforms(tables.instance_rows["linear"])
        uses_blas = _select_blas_shapes(tables)[shape_indices] & is_invertible
        entry_layout = (
            np.where(uses_blas, 1, triangle_counts[shape_indices]).tobytes(),
            uses_blas.tobytes(),
        )
        if entry_layout != self._entry_layout:
            self._tlas_entries, self._entry_count = _build_tlas_entries(
                self._device, triangle_counts[shape_indices], uses_blas
            )
            self._tlas, self._entry_layout = None, entry_layout
        blas_shapes = np.unique(shape_indices[uses_blas]).tolist()
        self.trace_instances, self.root = nodes.TraceInstance.zeros(len(shape_indices)), nodes.EMPTY
        magnitudes = np.abs(tables.instance_rows["linear"])
        is_mesh = tables.shape_rows["kind"][shape_indices] == layout.TRIANGLES
        self.trace_instances["is_flipped"] = (
            (tables.instance_rows["handedness"] < 0) & is_mesh & ~uses_blas
        )
        self.trace_instances["object_from_world"] = inverses
        self.trace_instances["axis_mixing"] = (
            1 - magnitudes.max(axis=2) / (magnitudes.sum(axis=2) + 1e-37)
        ).max(axis=1)
        if self._entry_count:
            corners = tables.compute_instance_boxes().compute_corners(slice(None)) - origin
            bounds = np.array([corners.min(axis=0), corners.max(axis=0)])
            tlas_input = BVHInput(
                scene, ABSENT, self._tlas_entries, self._entry_count, bounds, revision
            )
            root_addresses = None
            while root_addresses is None:
                root_addresses = self._try_refit(
                    tables, blas_shapes, tlas_input, (revision, origin.tobytes())
                )
            roots = np.zeros(len(triangle_counts), np.int32)
            roots[blas_shapes], self.root = root_addresses[:-1], root_addresses[-1]
            self.trace_instances["root"] = roots[shape_indices]

    def _try_refit(
        self, tables: SceneTables, blas_shapes: list[int], tlas_input: BVHInput, state: object
    ) -> list[int] | None:
        """Return the start word of each BLAS, then of the TLAS.

        If the TLAS has degraded, discard it and return None, so that the next call rebuilds it.
        """
        self._tlas = tlas = self._tlas or BVH(self._device, tlas_input)
        starts, block = self._pool.update_blases(
            tables, tlas_input.scene, blas_shapes, tlas, tlas.word_count
        )
        if self._pool.refit_block(tlas, tlas_input, block, state):
            return [*starts, block.start]
        self._tlas = None
        return None


def get_or_create_scene_bvh(device: Device, tables: SceneTables) -> SceneBVH:
    """Return the `SceneBVH` of `tables`, which is cached for their lifetime."""
    cache = device.get_or_create(_create_scene_bvh_cache)
    if tables not in cache:
        cache[tables] = SceneBVH(device)
    return cache[tables]


def _create_scene_bvh_cache(_: Device) -> WeakKeyDictionary[SceneTables, SceneBVH]:
    return WeakKeyDictionary()


def _select_blas_shapes(tables: SceneTables) -> Array:
    """Return whether each shape gets a BLAS.

    Points, lines and spheres never do, because instance transforms must not deform them.
    """
    rows = tables.shape_rows
    instance_counts = np.bincount(tables.instance_rows["shape"], minlength=len(rows))
    total_triangles = instance_counts * rows["triangle_count"]
    order = np.argsort(total_triangles, kind="stable")
    exceeds_budget = np.empty(len(rows), bool)
    exceeds_budget[order] = np.cumsum(total_triangles[order]) > MAX_INLINED_TRIANGLES
    return np.asarray(
        exceeds_budget
        & (total_triangles > _SMALL_GEOMETRY_TRIANGLES)
        & (rows["kind"] == layout.TRIANGLES)
    )


def _invert_transforms(linear: Array) -> tuple[Array, Array]:
    """Return the Nx3x3 inverses and which are valid.

    An instance with a singular transform is inlined in the TLAS instead.
    """
    matrices = linear.astype(np.float64)
    volume = np.abs(np.linalg.det(matrices))
    is_invertible = volume > np.maximum(1e-9 * np.linalg.norm(matrices, axis=(1, 2)) ** 3, 1e-80)
    return np.linalg.inv(np.where(is_invertible[:, None, None], matrices, np.eye(3))), is_invertible


def _build_tlas_entries(
    device: Device, triangle_counts: Array, uses_blas: Array
) -> tuple[Buffer, int]:
    """Return the `TLASEntry` rows and their count: one per BLAS instance or inlined triangle."""
    entry_counts = np.where(uses_blas, 1, triangle_counts).astype(np.int64)
    check_addressable(int(entry_counts.sum()) * nodes.LeafPrimitive.size, "tracing this scene")
    rows = TLASEntry.zeros(int(entry_counts.sum()))
    rows["instance"] = np.repeat(np.arange(len(entry_counts)), entry_counts)
    first_entries = np.cumsum(entry_counts) - entry_counts - BLAS_INSTANCE * uses_blas
    rows["triangle"] = np.arange(len(rows)) - np.repeat(first_entries, entry_counts)
    return Buffer.from_array(device, rows), len(rows)


def _set_material_flags(trace_instances: Array, tables: SceneTables) -> None:
    """Fill in the fields of `trace_instances` that depend on materials."""
    instances = tables.instance_rows
    materials, shapes = tables.material_rows, tables.shape_rows

    def get_material_column(name: str) -> Array:
        column: Array = materials[name][instances["material"]]
        return column

    kind, has_alphas = shapes["kind"][instances["shape"]], shapes["alphas"] != ABSENT
    trace_instances["last_ray_kind"] = np.select(
        [
            get_material_column("model") == layout.SHADOW_CATCHER,
            np.isin(kind, (layout.POINTS, layout.LINES))
            | (get_material_column("casts_shadow") == 0),
        ],
        [nodes.CAMERA_RAY, nodes.SPECULAR_RAY],
        nodes.WHITTED_SHADOW_RAY,
    )
    trace_instances["is_one_sided"] = (get_material_column("is_double_sided") == 0) & (
        kind == layout.TRIANGLES
    )
    reads_alphas = get_material_column("reads_alpha") & has_alphas[instances["shape"]]
    trace_instances["is_transparent"] = get_material_column("is_transparent") | reads_alphas
