"""Writes the AOVs that come directly from hits: depth, distance, IDs and barycentrics."""

from collections.abc import Collection
from typing import Any, NamedTuple

from ti_render.backend.device_array import Allocate, DeviceArray
from ti_render.backend.taichi_internal.records import (
    CompileTime,
    Lanes,
    Record,
    Table,
    materialize,
)
from ti_render.backend.types import (
    F32,
    I32,
    UNUSED_ARRAY,
    IVec3,
    OutputArray,
    Ref,
    Vec2,
    Vec3,
    func,
    ti,
)
from ti_render.core.validation import Size
from ti_render.device_scene.features import Features
from ti_render.device_scene.hit import MISS
from ti_render.device_scene.layout import LINES, POINTS, DeviceScene, get_vertex_indices


class HitAOVBuffers(NamedTuple):
    """The kernel arguments that receive hits. Bit i of `requested_mask` enables array i."""

    requested_mask: I32
    depth: OutputArray
    distance: OutputArray
    label: OutputArray
    instance: OutputArray
    triangle: OutputArray
    barycentric: OutputArray
    source: OutputArray


_AOV_NAMES = HitAOVBuffers._fields[1:]
_AOV_TYPES = {"depth": F32, "distance": F32, "barycentric": Vec3, "source": IVec3}
_AOV_RECORDS = {name: Record(value=_AOV_TYPES.get(name, I32)) for name in _AOV_NAMES}
_SURFACE_AOV_RECORDS = {
    name: Record(value=Vec2 if name == "uv" else Vec3)
    for name in ("position", "relative_position", "normal", "albedo", "uv")
}


class HitAOVArrays(NamedTuple):
    """The images that an engine computes from its hits.

    Attributes:
        arrays: Any of the `HIT_OUTPUTS`; `source`, which holds `HitPrimitive` rows; and the surface
            AOVs: `normal`, `albedo`, `uv`, and either `position` or `relative_position`.
        material_features: With surface AOVs, the variant that evaluates the scene's materials.
    """

    arrays: dict[str, DeviceArray]
    size: Size
    material_features: Features | None = None

    @classmethod
    def allocate(cls, names: Collection[str], size: Size, allocate: Allocate) -> "HitAOVArrays":
        arrays = {
            name: allocate(size[::-1], record.dtype["value"])
            for name, record in (_AOV_RECORDS | _SURFACE_AOV_RECORDS).items()
            if name in names
        }
        return cls(arrays, size)

    @property
    def pixel_count(self) -> int:
        return self.size[0] * self.size[1]

    def slice_rows(self, top: int, bottom: int) -> "HitAOVArrays":
        """Return a view of image rows [`top`, `bottom`)."""
        arrays = {name: array[top:bottom] for name, array in self.arrays.items()}
        return self._replace(arrays=arrays, size=(self.size[0], bottom - top))

    def slice_pixels(self, first: int, end: int) -> "HitAOVArrays":
        """Return a view of flat pixel indices [`first`, `end`), as an image one pixel wide."""
        columns = {
            name: array.reshape(self.pixel_count, 1, *array.shape[2:])
            for name, array in self.arrays.items()
        }
        return self._replace(arrays=columns, size=(1, self.pixel_count)).slice_rows(first, end)

    def fill_with_misses(self) -> None:
        """On the CPU, store the background value: 0 for floats, -1 for integers."""
        for array in self.arrays.values():
            array.fill_on_cpu(0 if array.dtype.kind == "f" else MISS)

    def get_buffers(self) -> HitAOVBuffers:
        mask = sum(1 << bit for bit, name in enumerate(_AOV_NAMES) if name in self.arrays)
        return HitAOVBuffers(mask, *(self.arrays.get(name, UNUSED_ARRAY) for name in _AOV_NAMES))


class DeviceHitAOVs(CompileTime):
    """In a kernel: `HitAOVBuffers` as tables, and `requested`, which has a 0 or 1 for each."""

    depth: Table
    distance: Table
    label: Table
    instance: Table
    triangle: Table
    barycentric: Table
    source: Table

    def __init__(self, buffers: HitAOVBuffers) -> None:
        self.requested: Any = CompileTime()
        for bit, (name, record) in enumerate(_AOV_RECORDS.items()):
            setattr(self.requested, name, materialize(buffers.requested_mask >> bit & 1))
            setattr(self, name, record.table(getattr(buffers, name)))


@func
def write_hit_aovs(
    outputs: Ref[DeviceHitAOVs], first: I32, hits: Ref[Lanes], count: I32, scene: Ref[DeviceScene]
) -> None:
    """Write `count` lanes of `hits` to the pixels from flat index `first`."""
    requested = outputs.requested
    for k in range(count * requested.depth):
        outputs.depth[first + k].value = hits[k].depth
    for k in range(count * requested.distance):
        outputs.distance[first + k].value = hits[k].distance
    for k in range(count * (requested.label | requested.instance | requested.triangle)):
        label, node_id, triangle = MISS, MISS, MISS
        if hits[k].instance != MISS:
            instance = scene.instances[hits[k].instance]
            label, node_id, triangle = instance.label, instance.node_id, hits[k].triangle
            if ti.static(scene.features.has_non_mesh_primitives):
                # A point or a line segment is two triangles.
                shape = scene.shapes[instance.shape]
                if shape.kind == POINTS:  # its position's index, which counts NaN rows too
                    triangle = get_vertex_indices(scene, shape, triangle)[0]
                triangle >>= ti.i32(shape.kind == LINES)
        if requested.label:
            outputs.label[first + k].value = label
        if requested.instance:
            outputs.instance[first + k].value = node_id
        if requested.triangle:
            outputs.triangle[first + k].value = triangle
    for k in range(count * requested.barycentric):
        b_1, b_2 = hits[k].barycentrics
        b_0 = ti.select(hits[k].instance == MISS, 0.0, max(1 - b_1 - b_2, 0.0))
        outputs.barycentric[first + k].value = [b_0, b_1, b_2]
    for k in range(count * requested.source):
        outputs.source[first + k].value = [hits[k].instance, hits[k].triangle, hits[k].is_front]
