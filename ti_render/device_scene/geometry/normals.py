"""Generates per-corner normals that are smooth below the crease angle and sharp above it."""

import math
from typing import Any, NamedTuple

import numpy as np

from ti_render.backend.buffers import Buffer
from ti_render.backend.fastmath import cross, dot, fast_min, normalize
from ti_render.backend.hints import assume_below
from ti_render.backend.runtime import Device
from ti_render.backend.schedule import Schedule, round_up_to_simd
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import Record, Row, Table, as_words
from ti_render.backend.types import F32, I32, InputArray, Ref, Vec3, WordArray, func, ti
from ti_render.core.validation import Array
from ti_render.device_scene.geometry.deform import DeformedAttribute
from ti_render.device_scene.layout import Point, Shape, Triangle
from ti_render.scene.external_arrays import ExternalArray

_MAX_FAN_FACES = 64  # a larger fan, such as a fine cone's tip, is subsampled
_HASH_FACTORS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], np.uint64)

_Face = Record(normal=Vec3, angles=Vec3)
_Fan = Record(first=I32, count=I32)  # the range of `fan_corners` that shares a vertex
_Corners = Record(a=Vec3, b=Vec3, c=Vec3)
_Settings = Record(crease_cosine=F32, half_crease_cosine=F32, triangle_count=I32)


class ViewShapes(NamedTuple):
    """Locates one geometry's `Shape` row in each view's table."""

    start: I32 = 0
    stride: I32 = 0
    view_count: I32 = 1


@func
def _approximate_acos(x: Vec3) -> Vec3:
    """The error is below 1e-4 (Abramowitz and Stegun, 4.4.45)."""
    magnitude = fast_min(ti.abs(x), 1.0)
    acute = ti.sqrt(1 - magnitude) * (
        1.5707288 + magnitude * (-0.2121144 + magnitude * (0.074261 - 0.0187293 * magnitude))
    )
    return ti.select(x < 0, math.pi - acute, acute)


@func
def _compute_faces(
    faces: Ref[Table], first: I32, shape: Ref[Row], pool: Ref[WordArray], schedule: Ref[Schedule]
) -> None:
    """Write the normal and corner angles of one batch of triangles, from index `first`."""
    corners, results = (
        _Corners.lanes(schedule.shading_batch_size),
        _Face.lanes(schedule.shading_batch_size),
    )
    positions = Point.table(pool, shape.positions)
    count = ti.min(shape.triangle_count - first, schedule.shading_batch_size)
    k = 0
    while k < count:  # `assume_below` prevents unrolling, which only adds compile time
        first_vertex, second_vertex, third_vertex = Triangle.table(pool, shape.triangles)[
            first + k
        ].vertices
        corners[k].a, corners[k].b = positions[first_vertex].xyz, positions[second_vertex].xyz
        corners[k].c = positions[third_vertex].xyz
        k = assume_below(k + 1, 64)
    for lane in range(round_up_to_simd(count, schedule)):
        a, b, c = corners[lane].a, corners[lane].b, corners[lane].c
        face = results[lane]
        ab, bc, ca = normalize(b - a), normalize(c - b), normalize(a - c)
        face.normal = normalize(cross(ab, bc))
        face.angles = _approximate_acos(-ti.Vector([dot(ca, ab), dot(ab, bc), dot(bc, ca)]))
    k = 0
    while k < count:
        faces[first + k].copy_from(results[k])
        k = assume_below(k + 1, 64)


@func
def _sum_fan_normals(
    faces: Ref[Table],
    fan_corners: Ref[WordArray],
    first: I32,
    count: I32,
    face_normal: Vec3,
    min_cosine: F32,
) -> Vec3:
    """Return the angle-weighted sum of a fan's normals within `min_cosine` of `face_normal`."""
    total, member = ti.Vector([0.0, 0.0, 0.0]), 0
    while member < count:
        corner = ti.u32(fan_corners[first + member])
        face = faces[ti.i32(corner // 3)]
        angle = face.word(_Face.get_word_offset("angles") + ti.i32(corner % 3))
        total += face.normal * ti.select(dot(face.normal, face_normal) >= min_cosine, angle, 0.0)
        member += 1 + count // _MAX_FAN_FACES
    return total


def _count_batches(settings: Any, schedule: Schedule) -> Any:
    return (_Settings.table(settings)[0].triangle_count - 1) // schedule.shading_batch_size + 1


@Kernel
def _generate_normals(
    schedule: Ref[Schedule],
    pool: WordArray,
    shape_words: InputArray,
    shapes: ViewShapes,
    settings: InputArray,
    fans: WordArray,
    fan_corners: WordArray,
    scratch: WordArray,
    vertex_normals: WordArray,
) -> None:
    """Write each corner's angle-weighted normal (Thürmer and Wüthrich, 1998).

    A corner sums the faces at its vertex that are within the crease angle of its own face. If all
    are within half that angle of their sum, the vertex's corners share that sum.
    """
    ti.loop_config(block_dim=schedule.get_block_size(32))
    for task in range(shapes.view_count * _count_batches(settings, schedule)):
        view, batch = (
            task // _count_batches(settings, schedule),
            task % _count_batches(settings, schedule),
        )
        shape = Shape.table(shape_words, shapes.start + view * shapes.stride)[0]
        faces = _Face.table(scratch, view * shape.triangle_count * _Face.size)
        _compute_faces(faces, batch * schedule.shading_batch_size, shape, pool, schedule)
    ti.loop_config(block_dim=schedule.get_block_size(1024))
    for index in range(shapes.view_count * (fans.shape[0] >> 1)):
        view, vertex = index // (fans.shape[0] >> 1), index % (fans.shape[0] >> 1)
        fan = _Fan.table(fans)[vertex].snapshot()
        faces = _Face.table(
            scratch, view * _Settings.table(settings)[0].triangle_count * _Face.size
        )
        count = ti.select(fan.count < _MAX_FAN_FACES, fan.count, 0)
        total = normalize(
            _sum_fan_normals(faces, fan_corners, fan.first, count, ti.Vector([0.0, 0.0, 0.0]), 0.0)
        )
        smallest_cosine = ti.select(count, 1.0, -1.0)
        for member in range(fan.first, fan.first + count):
            smallest_cosine = fast_min(
                smallest_cosine, dot(total, faces[ti.i32(ti.u32(fan_corners[member]) // 3)].normal)
            )
        is_smooth = smallest_cosine > _Settings.table(settings)[0].half_crease_cosine
        Point.table(vertex_normals)[index].xyz = ti.select(is_smooth, total, 0.0)
    ti.loop_config(block_dim=schedule.get_block_size(1024))
    for index in range(shapes.view_count * 3 * _Settings.table(settings)[0].triangle_count):
        corner_count = 3 * _Settings.table(settings)[0].triangle_count
        view, corner = index // corner_count, index % corner_count
        shape = Shape.table(shape_words, shapes.start + view * shapes.stride)[0]
        faces = _Face.table(scratch, view * shape.triangle_count * _Face.size)
        vertex = pool[shape.triangles + corner]
        normal = Point.table(vertex_normals)[view * (fans.shape[0] >> 1) + vertex].xyz
        if dot(normal, normal) == 0:
            fan, face_normal = _Fan.table(fans)[vertex], faces[ti.i32(ti.u32(corner) // 3)].normal
            min_cosine = _Settings.table(settings)[0].crease_cosine
            normal = normalize(
                face_normal * 1e-6
                + _sum_fan_normals(
                    faces, fan_corners, fan.first, fan.count, face_normal, min_cosine
                )
            )
        Point.table(pool, shape.normals)[corner].xyz = normal


def _hash_points(points: Array) -> Array:
    canonical = np.add(points, 0, dtype=np.float32)  # converts -0 to +0
    bits = canonical.view(np.uint32)
    bits ^= bits >> 15
    return np.asarray(np.einsum("ij,j", bits, _HASH_FACTORS))  # unlike `@`, makes no uint64 copy


def _weld_vertices(
    positions: Array, offsets: Any = None, joints: Any = None, weights: Any = None
) -> Array:
    """Return, for each vertex, the lowest index of a vertex that coincides with it in every
    pose.

    This connects triangles across UV seams and in unindexed meshes.
    """
    keys = _hash_points(positions)
    for morph in () if offsets is None else offsets:
        keys = keys * _HASH_FACTORS[0] + _hash_points(morph)
    if joints is not None:  # independent of joint order and of zero-weight joints
        factors = np.random.default_rng(0).integers(2**63, size=joints.max() + 1, dtype=np.uint64)
        keys += (factors[joints] * np.abs(weights).view(np.uint32)).sum(axis=1)
    order = np.argsort(keys)
    is_first = np.concatenate([[True], np.diff(keys[order]) != 0])
    representatives = np.arange(len(positions), dtype=np.int32)
    if not is_first.all():
        representatives[order] = np.minimum.reduceat(order, np.flatnonzero(is_first))[
            np.cumsum(is_first) - 1
        ]
    return representatives


class NormalGenerator:
    """Generates one geometry's normals, and caches its vertex adjacency between frames."""

    def __init__(self) -> None:
        self._triangles: Array | None = None
        self._weld_inputs: tuple[Any, ...] = ()
        self._representatives = np.empty(0, np.int32)

    def generate(
        self,
        device: Device,
        pool: Buffer,
        shape: Array,
        positions: Array | ExternalArray | DeformedAttribute,
        triangles: Array,
        crease_degrees: float,
    ) -> None:
        """Write one normal per corner. `pool` must already hold the positions and triangles.

        `positions` is used only to weld coincident vertices. An external array is not welded.
        """
        self.update_fans(device, positions, triangles, not isinstance(positions, ExternalArray))
        self.launch(device, pool, as_words(shape), ViewShapes(), crease_degrees)

    def update_fans(
        self,
        device: Device,
        positions: Array | ExternalArray | DeformedAttribute,
        triangles: Array,
        is_welded: bool,
    ) -> Array:
        """Update the vertex adjacency, and return the vertex to which each is welded."""
        weld_inputs: Any = (
            positions.inputs if isinstance(positions, DeformedAttribute) else (positions,)
        )
        if triangles is not self._triangles or [*map(id, weld_inputs)] != [
            *map(id, self._weld_inputs)
        ]:
            representatives = (
                _weld_vertices(*weld_inputs) if is_welded else np.arange(len(positions))
            )
            if triangles is not self._triangles or not np.array_equal(
                representatives, self._representatives
            ):
                self._build_fans(device, representatives, triangles)
            self._weld_inputs = weld_inputs
        return self._representatives

    def launch(
        self,
        device: Device,
        pool: Buffer,
        shape_words: Any,
        shapes: ViewShapes,
        crease_degrees: float,
    ) -> None:
        """Write the normals of the rows `shapes` of `shape_words`, after `update_fans`."""
        assert self._triangles is not None
        settings = _Settings.zeros()
        settings["triangle_count"] = len(self._triangles)
        settings["crease_cosine"] = math.cos(math.radians(crease_degrees)) - 1e-6
        settings["half_crease_cosine"] = math.cos(math.radians(crease_degrees / 2))
        scratch = Buffer(device, shapes.view_count * len(self._triangles) * _Face.size)
        vertex_normals = Buffer(device, shapes.view_count * 3 * len(self._representatives))
        _generate_normals(
            device,
            pool.array,
            shape_words,
            shapes,
            as_words(settings),
            self._fans.array,
            self._fan_corners.array,
            scratch.array,
            vertex_normals.array,
        )

    def _build_fans(self, device: Device, representatives: Array, triangles: Array) -> None:
        # Sorting packed pairs is stable, and several times as fast as a stable argsort.
        pairs = np.empty(triangles.size, [("corner", "<i4"), ("vertex", "<i4")])
        pairs["vertex"] = representatives[triangles.ravel()]
        pairs["corner"] = np.arange(triangles.size, dtype=np.int32)
        pairs.view("<i8").sort()
        counts = np.zeros(len(representatives), np.int32)
        np.add.at(counts, pairs["vertex"], np.int32(1))  # bincount would widen a copy
        fans = _Fan.zeros(len(representatives))
        fans["first"] = (np.cumsum(counts) - counts)[representatives]
        fans["count"] = counts[representatives]
        self._fans = Buffer.from_array(device, fans)
        self._fan_corners = Buffer.from_array(device, pairs["corner"])
        self._triangles, self._representatives = triangles, representatives
