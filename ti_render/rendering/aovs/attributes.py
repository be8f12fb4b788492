"""Evaluates per-vertex attributes at the hits of either engine."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ti_render.backend.buffers import check_addressable
from ti_render.backend.device_array import Allocate, DeviceArray
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import as_words
from ti_render.backend.types import I32, UNUSED_ARRAY, InputArray, OutputArray, Ref, ti
from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.device_scene.frame_setup import FrameSetup
from ti_render.device_scene.hit import MISS, HitPrimitive
from ti_render.device_scene.layout import DeviceScene, Point, SceneBuffers, get_vertex_indices
from ti_render.scene.geometry import Geometry, Shape
from ti_render.scene.materials import ShadowCatcher
from ti_render.scene.scene import Scene


class _VertexValues(NamedTuple):
    words: InputArray
    first_rows: InputArray  # the row of each instance's first vertex
    is_per_face: InputArray  # for each instance, whether its rows are those of triangles
    channel_count: I32
    is_integer: I32


@Kernel
def _interpolate_values(
    schedule: Ref[Schedule],
    buffers: SceneBuffers,
    sources: InputArray,
    barycentrics: InputArray,
    pixel_count: I32,
    values: _VertexValues,
    result: OutputArray,
) -> None:
    ti.loop_config(block_dim=schedule.get_block_size(1024))
    for thread in range(schedule.get_thread_count(pixel_count)):
        for step in range(schedule.count_steps(thread, pixel_count)):
            pixel, scene = thread + step * schedule.grid_size, DeviceScene(buffers)
            rows, weights = ti.Vector([0, 0, 0]), Point.table(barycentrics)[pixel].xyz
            source = HitPrimitive.table(sources)[pixel]
            is_hit = source.instance != MISS
            if is_hit:
                shape = scene.shapes[scene.instances[source.instance].shape]
                vertices = get_vertex_indices(scene, shape, source.triangle)
                if values.is_per_face[source.instance]:
                    vertices, weights = ti.Vector([source.triangle] * 3), ti.Vector([1.0, 0.0, 0.0])
                rows = (values.first_rows[source.instance] + vertices) * values.channel_count
            nearest_row = ti.select(weights[1] >= weights[2], rows[1], rows[2])
            nearest_row = ti.select(weights[0] >= ti.max(*weights), rows[0], nearest_row)
            for channel in range(values.channel_count):
                word = values.words[nearest_row + channel]
                if not values.is_integer:
                    total = 0.0
                    for corner in ti.static(range(3)):
                        value = ti.bit_cast(values.words[rows[corner] + channel], ti.f32)
                        total += weights[corner] * value
                    word = ti.bit_cast(total, ti.i32)
                result[pixel * values.channel_count + channel] = ti.select(is_hit, word, 0)


def interpolate_attribute(
    setup: FrameSetup, hits: Mapping[str, DeviceArray], values: Any, name: str, allocate: Allocate
) -> DeviceArray:
    """Evaluate per-vertex `values` (V x ...) at `hits`, which hold `source` and `barycentric`.

    Floats are interpolated, as float32. Integers are identifiers, so a pixel gets the int32 value
    of its nearest vertex. `hits` may have a leading axis of views. Values that have a row for each
    triangle, and not for each vertex, are constant across each triangle.
    """
    rows, first_rows, is_per_face = _pack_vertex_values(setup.scene, values, name)
    image_shape, channel_count = hits["source"].shape[:-1], math.prod(rows.shape[1:])
    check_addressable(math.prod(image_shape) * channel_count, f"{name} at every pixel")
    result = allocate((*image_shape, *rows.shape[1:]), rows.dtype)
    if channel_count:
        vertex_values = _VertexValues(
            words=as_words(rows) if rows.size else np.zeros(channel_count, np.int32),
            first_rows=first_rows if len(first_rows) else UNUSED_ARRAY,
            is_per_face=is_per_face if len(first_rows) else UNUSED_ARRAY,
            channel_count=channel_count,
            is_integer=rows.dtype == np.int32,
        )
        _interpolate_values(
            setup.device,
            setup.upload().geometry_buffers,
            sources=hits["source"],
            barycentrics=hits["barycentric"],
            pixel_count=math.prod(image_shape),
            values=vertex_values,
            result=result,
        )
    return result


def _pack_vertex_values(scene: Scene, values: Any, name: str) -> tuple[Array, Array, Array]:
    """Return all `values` as one float32 or int32 array, each instance's first row in it, and
    whether each instance's rows are per face.
    """
    flattened = scene.placement()
    meshes = [flattened.meshes[index] for index in flattened.mesh_index]
    is_included = [not isinstance(mesh.material, ShadowCatcher) for mesh in meshes]
    # In `Pipeline.transform`'s order, which includes shadow catchers.
    if not isinstance(values, Mapping):
        values = validation.validate_numeric_array(values, name)
        if values.shape[:1] == (sum(len(mesh.geometry.positions) for mesh in meshes),):
            is_included = [True] * len(meshes)
    first_rows, is_per_face = np.zeros((2, len(meshes)), np.int32)
    geometries = [mesh.geometry for mesh in itertools.compress(meshes, is_included)]
    indices = np.flatnonzero(is_included)
    rows, first_rows[indices], is_per_face[indices] = _concatenate_values(values, geometries, name)
    if rows.dtype.kind == "f":
        return rows.astype(np.float32, copy=False), first_rows, is_per_face
    integers = rows.astype(np.int32, copy=False)
    if len(overflowing := rows[integers != rows]):
        raise Error(f"{name} holds the integer {overflowing[0]}, which does not fit in int32")
    return integers, first_rows, is_per_face


def _count_rows(geometry: Shape, is_per_face: bool) -> int:
    has_faces = is_per_face and isinstance(geometry, Geometry)
    return len(getattr(geometry, "triangles" if has_faces else "positions"))


def _concatenate_values(
    values: Any, geometries: Sequence[Shape], name: str
) -> tuple[Array, ArrayLike, ArrayLike]:
    distinct = list(dict.fromkeys(geometries))
    if not isinstance(values, Mapping):
        totals = []
        for is_per_face in (False, True):
            counts = np.array([_count_rows(each, is_per_face) for each in geometries], np.int64)
            if values.shape[:1] == (counts.sum(),):
                flags = [is_per_face and isinstance(each, Geometry) for each in geometries]
                # One geometry's vertex count takes precedence over its instances' triangle count.
                if not (
                    is_per_face and len(distinct) == 1 and len(values) == len(distinct[0].positions)
                ):
                    return values, np.cumsum(counts) - counts, flags
            totals.append(counts.sum())
        if len(distinct) != 1:
            raise Error(
                f"{name} must have a row for each of {totals[0]} vertices or {totals[1]} "
                f"triangles: {values.shape}"
            )
        values = {distinct[0]: values}
    parts: list[Array] = []
    starts: dict[Shape, int] = {}
    per_face_geometries: set[Shape] = set()
    for geometry in distinct:
        if geometry not in values:
            raise Error(f"{name} has no entry for {geometry!r}")
        part = validation.validate_numeric_array(values[geometry], name)
        value_shape = parts[0].shape[1:] if parts else part.shape[1:]
        row_count = len(geometry.positions)
        if part.shape[:1] == (_count_rows(geometry, True),) != (row_count,):
            row_count = len(part)
            per_face_geometries.add(geometry)
        validation.check_shape(part, name, (row_count, *value_shape))
        starts[geometry] = sum(map(len, parts))
        parts.append(part)
    rows = np.concatenate(parts or [np.empty(0)])
    flags = [geometry in per_face_geometries for geometry in geometries]
    return rows, [starts[geometry] for geometry in geometries], flags
