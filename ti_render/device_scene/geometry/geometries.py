"""The geometry pool: vertex data of meshes, points, lines and spheres. Uploads only changed
arrays."""

import operator
from typing import Any

import numpy as np

from ti_render.backend.buffers import Buffer
from ti_render.backend.pool import Block, Pool
from ti_render.backend.runtime import Device
from ti_render.backend.taichi_internal.records import as_words
from ti_render.backend.types import UNUSED_ARRAY
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.device_scene import layout
from ti_render.device_scene.geometry import clusters, deform, external_arrays
from ti_render.device_scene.geometry.deform import DeformedAttribute
from ti_render.device_scene.geometry.normals import NormalGenerator
from ti_render.device_scene.geometry.vertex_shading import shade_vertices
from ti_render.device_scene.layout import ABSENT
from ti_render.device_scene.shaders import pack_parameters
from ti_render.scene.drawables import Lines, NonMeshPrimitives, Points, Spheres
from ti_render.scene.external_arrays import ExternalArray
from ti_render.scene.geometry import Geometry, Shape
from ti_render.scene.procedural.displacement import compute_smooth_normals
from ti_render.scene.shaders import Shader

_BOUNDS_PADDING = 2.0**-20  # so that rounding cuts nothing off a box that one far vertex stretches
_RECENTER_DISTANCE = 32  # a shape more than this many diameters from the origin is recentred
_ARRAY_NAMES = (
    "positions",
    "triangles",
    "normals",
    "uvs",
    "uvs2",
    "colors",
    "alphas",
    "tangents",
    "radii",
    "clusters",
)
_SHADER_OUTPUTS = ("positions", "colors")


class _ResidentShape:
    """The state of a shape's block in the pool."""

    def __init__(self, sizes: dict[str, int], start: int) -> None:
        self.sizes = sizes
        self.revision = 0
        self.sources: dict[str, Any] = {}  # read-only host arrays, so `is` detects an edit
        self.origin = np.zeros(3)
        self.normal_generator = NormalGenerator()
        self.deformation_inputs = deform.DeformationInputCache()
        self.was_shaded = False
        self.cluster_revision = 0  # the `revision` for which the cluster table was built
        self.normal_cache: tuple[Any, ...] = ()  # (*inputs, buffer) of `_get_vertex_normals`
        self.row = layout.Shape.zeros()
        for name in _ARRAY_NAMES:
            self.row[name] = start if sizes.get(name) else ABSENT
            start += sizes.get(name, 0)

    def set_bounds(self, low: Array, high: Array, origin_dtype: Any) -> None:
        """Set the bounding box, and `origin` to its centre in `origin_dtype` if it is far from
        zero.

        Other shapes keep a zero origin, so that the edges of adjacent shapes still match exactly.
        """
        center, half_size = (low + high) / 2, (high - low) / 2
        is_far = (
            origin_dtype is not None
            and np.abs(center).max() > _RECENTER_DISTANCE * 2 * half_size.max()
        )
        self.origin = center.astype(origin_dtype).astype(np.float64) if is_far else np.zeros(3)
        self.row["box_centre"], self.row["box_half_size"] = center - self.origin, half_size
        self.row["box_half_size"] *= 1 + _BOUNDS_PADDING


class GeometryPool(Pool[Shape]):
    def upload(self, shapes: list[Shape]) -> tuple[Array, Array]:
        """Return G `Shape` rows, and the Gx3 origins that the uploaded positions are relative
        to."""
        blocks = self.reserve({shape: self._count_words(shape) for shape in shapes})
        rows, origins = layout.Shape.zeros(len(shapes)), np.empty((len(shapes), 3))
        for index, (shape, block) in enumerate(zip(shapes, blocks, strict=True)):
            if block.contents is None or block.contents.revision != shape.revision:
                self._update_block(shape, block)
            rows[index], origins[index] = block.contents.row, block.contents.origin
        return rows, origins

    def build_cluster_table(self, shape: Shape) -> None:
        """Fill an uploaded shape's cluster table, for which its row must have an offset."""
        resident = self._blocks[shape].contents
        if resident.cluster_revision != resident.revision:
            count = clusters.count_clusters(int(resident.row["triangle_count"]))
            row_words = as_words(resident.row)
            clusters.build_cluster_table(self._device, self.buffer.array, row_words, count)
            resident.cluster_revision = resident.revision

    def reserve_scratch(self, shapes: list[Shape], word_count: int) -> int:
        """Return the start of `word_count` words, which uploading `shapes` leaves in place."""
        sizes: dict[Any, int] = {shape: self._count_words(shape) for shape in shapes}
        sizes[GeometryPool] = word_count
        return self.reserve(sizes)[-1].start

    def _count_words(self, shape: Shape) -> int:
        block = self._blocks.get(shape)
        if block and block.contents and block.contents.revision == shape.revision:
            return block.size
        return sum(_compute_word_counts(shape, _collect_sources(shape), self._device).values())

    def _update_block(self, shape: Shape, block: Block) -> None:
        shape.validate()
        sources = _collect_sources(shape)
        sizes = _compute_word_counts(shape, sources, self._device)
        # An interrupted upload leaves the block invalid.
        resident, block.contents = block.contents, None
        if resident is None or resident.sizes != sizes:
            resident = _ResidentShape(sizes, block.start)
        if isinstance(shape, Geometry) and shape.is_deformed:
            for name in sources.keys() & deform.DEFORMED_ATTRIBUTES:
                if (
                    getattr(shape, name) is sources[name]
                    and (deformed := DeformedAttribute(shape, name)).is_deformed
                ):
                    sources[name] = deformed
        _fill_shape_row(resident.row, shape, sources)
        if len(sources["positions"]):
            self._write_arrays(shape, sources, resident)
        resident.sources, resident.revision, block.contents = sources, shape.revision, resident

    def _write_arrays(
        self, shape: Shape, sources: dict[str, Any], resident: _ResidentShape
    ) -> None:
        device, row, positions = self._device, resident.row, sources["positions"]
        is_computed_on_device = (
            isinstance(positions, ExternalArray | DeformedAttribute) or shape.shader is not None
        )
        if not is_computed_on_device:
            positions = _recenter_positions(positions, resident)
        is_overwritten = resident.was_shaded or shape.shader is not None
        for name, source in sources.items():
            if isinstance(source, ExternalArray):
                external_arrays.copy_external_array(device, source, self.buffer, int(row[name]))
            elif isinstance(source, DeformedAttribute):
                source.write(device, resident.deformation_inputs, self.buffer, int(row[name]))
            elif source is not resident.sources.get(name) or (
                is_overwritten and name in _SHADER_OUTPUTS
            ):
                values = positions if name == "positions" else source
                self.buffer.write(_convert_for_device(name, values), int(row[name]))
        resident.was_shaded = shape.shader is not None
        if shape.shader is not None:
            self._run_shader(shape, shape.shader, sources, resident)
        if isinstance(sources.get("radii"), ExternalArray):
            min_radius, row["radius"] = self._compute_bounds(shape, resident, "radii", 1)[:, 0]
            if min_radius < 0:
                raise Error(f"Spheres.radii must not be negative, but contains {min_radius:g}")
        if is_computed_on_device:
            low, high = self._compute_bounds(shape, resident, "positions", 3)
            can_recenter = isinstance(positions, DeformedAttribute) and shape.shader is None
            resident.set_bounds(low, high, np.float32 if can_recenter else None)
            if resident.origin.any():
                output = self.buffer, int(row["positions"]), resident.origin
                positions.write(device, resident.deformation_inputs, *output)
        row["box_half_size"] += isinstance(shape, Spheres) * row["radius"]
        if isinstance(shape, Geometry) and "normals" not in sources and resident.sizes["normals"]:
            mesh = positions, shape.triangles, shape.crease_degrees
            resident.normal_generator.generate(device, self.buffer, row, *mesh)

    def _compute_bounds(
        self, shape: Shape, resident: _ResidentShape, name: str, width: int
    ) -> Array:
        columns = self.buffer, int(resident.row[name]), len(shape.positions), width
        qualifier = "posed " * (isinstance(shape, Geometry) and shape.is_deformed)
        return external_arrays.compute_column_bounds(
            self._device, *columns, f"the {qualifier}{name} of {shape!r}"
        )

    def _run_shader(
        self, shape: Shape, shader: Shader, sources: dict[str, Any], resident: _ResidentShape
    ) -> None:
        normals = UNUSED_ARRAY
        if "uv" in shader.code.used_fields and "uvs" not in sources:
            raise Error(f"{shader.code!r} reads uv, but its {shape!r} has no uvs")
        if "normal" in shader.code.used_fields:
            if not isinstance(shape, Geometry):
                raise Error(f"{shader.code!r} uses normal, but its {shape!r} has no normals")
            normals = self._get_vertex_normals(shape, resident)
        words = pack_parameters(shader), self.buffer.array, as_words(resident.row), normals
        shade_vertices(self._device, shader.code, *words, len(shape.positions))

    def _get_vertex_normals(self, shape: Geometry, resident: _ResidentShape) -> Any:
        """Return the per-vertex normals that are the vertex shader's input."""
        inputs = shape.normals, shape.positions, shape.triangles, shape.is_deformed
        is_cached = resident.normal_cache and all(map(operator.is_, inputs, resident.normal_cache))
        if not is_cached or shape.is_live or shape.is_deformed:
            normals = Buffer(self._device, 3 * len(shape.positions))
            if (
                shape.normals is not None
                and (deformed := DeformedAttribute(shape, "normals")).is_deformed
            ):
                deformed.write(self._device, resident.deformation_inputs, normals, 0)
            else:
                host_normals = (
                    compute_smooth_normals(shape) if shape.normals is None else shape.normals
                )
                normals.write(_convert_for_device("normals", np.asarray(host_normals)))
            resident.normal_cache = *inputs, normals
        return resident.normal_cache[-1].array


def _collect_sources(shape: Shape) -> dict[str, Any]:
    """Return the source array for each of `_ARRAY_NAMES` that the shape has."""
    arrays = {name: getattr(shape, name, None) for name in _ARRAY_NAMES}
    if isinstance(shape, NonMeshPrimitives):
        arrays["triangles"] = getattr(shape, "segments", None)
        arrays["colors"] = shape.colors if shape.colors.ndim == 2 else None
        if shape.colors.shape == (4,):  # `tint` has no alpha
            arrays["colors"] = np.broadcast_to(np.float32(shape.colors), (len(shape.positions), 4))
        if isinstance(shape, Points) and (indices := shape.valid_indices) is not None:
            # Only the valid positions are referenced. The others copy one, which keeps the bounds.
            arrays["triangles"] = np.column_stack([indices, indices])
            filler = shape.positions[indices[0]] if len(indices) else 0
            arrays["positions"] = np.where(np.isnan(shape.positions), filler, shape.positions)
        arrays["radii"] = shape.radii if isinstance(shape, Spheres) and shape.radii.ndim else None
    elif isinstance(shape, Geometry) and shape.face_colors is not None:
        if shape.shader is not None and "color" in shape.shader.code.used_fields:
            raise Error(f"{shape.shader.code!r} uses color, but its {shape!r} has face_colors")
        arrays["colors"] = shape.face_colors
    if shape.shader is not None:
        written, count = shape.shader.code.written_fields, len(shape.positions)
        if "color" in shape.shader.code.used_fields and arrays["colors"] is None:
            arrays["colors"] = np.ones((count, 3), np.float32)
        # Reserves storage for the shader's output.
        if "normal" in written and isinstance(shape, Geometry):
            arrays["normals"] = np.broadcast_to(np.float32(0), (count, 3))
        elif "position" in written:
            arrays["normals"] = arrays["tangents"] = None
    if arrays["colors"] is not None and arrays["colors"].shape[1] == 4:
        arrays["alphas"] = arrays["colors"]
    return {name: values for name, values in arrays.items() if values is not None}


def _compute_word_counts(shape: Shape, sources: dict[str, Any], device: Device) -> dict[str, int]:
    """In words."""
    widths = {"colors": 3, "alphas": 1}
    sizes = {n: len(rows) * widths[n] if n in widths else rows.size for n, rows in sources.items()}
    if isinstance(shape, Geometry) and "normals" not in sources:  # flat shading needs none
        sizes["normals"] = 3 * shape.triangles.size if shape.crease_degrees > 0 else 0
    # A table would cost more than it saves if it were rebuilt for every frame.
    is_static = isinstance(shape, Geometry) and not (
        shape.is_deformed or shape.is_live or shape.shader
    )
    if is_static and device.schedule.is_cpu and len(sources["triangles"]) > layout.CLUSTER_SIZE:
        sizes["clusters"] = clusters.count_table_words(len(sources["triangles"]))
    return sizes


def _convert_for_device(name: str, rows: Array) -> Array:
    if name == "positions":
        return rows.astype(np.float32, copy=False)
    if name == "normals":
        lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
        return np.asarray(rows / np.maximum(lengths, 1e-300)[:, None], np.float32)
    return rows[:, :3] if name == "colors" else rows[:, 3] if name == "alphas" else rows


def _fill_shape_row(row: Array, shape: Shape, sources: dict[str, Any]) -> None:
    row["tint"] = (
        shape.colors if isinstance(shape, NonMeshPrimitives) and shape.colors.shape == (3,) else 1
    )
    if isinstance(shape, Geometry):
        row["triangle_count"] = len(shape.triangles)
        row["has_corner_normals"] = "normals" not in sources
        row["has_face_colors"] = shape.face_colors is not None
    elif isinstance(shape, Points):
        row["kind"], row["radius"] = layout.POINTS, shape.size / 2
        row["triangle_count"] = 2 * len(sources.get("triangles", shape.positions))
    elif isinstance(shape, Lines):
        segment_count = len(shape.positions) - 1 if shape.segments is None else len(shape.segments)
        row["kind"], row["radius"] = layout.LINES, shape.width / 2
        row["triangle_count"] = 2 * max(segment_count, 0)
    elif isinstance(shape, Spheres):
        row["kind"] = layout.SPHERES
        row["radius"] = 0 if isinstance(shape.radii, ExternalArray) else shape.radii.max(initial=0)
        row["triangle_count"] = len(shape.centers)


def _recenter_positions(positions: Array, resident: _ResidentShape) -> Array:
    """Set `resident`'s bounds and origin, and return float32 positions relative to that origin."""
    columns = np.ascontiguousarray(positions.T)  # min and max are several times as fast along rows
    low, high = columns.min(axis=1).astype(np.float64), columns.max(axis=1).astype(np.float64)
    resident.set_bounds(low, high, np.float64)
    shifted = positions - resident.origin if resident.origin.any() else positions
    return shifted.astype(np.float32, copy=False)
