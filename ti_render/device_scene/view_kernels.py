"""Kernels that expand one view's tables into those of many views.

Their `floats` arguments hold float64 where the backend has it, so that map coordinates keep
their precision.
"""

import functools
from typing import Any, NamedTuple

from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.pages import emit_if
from ti_render.backend.taichi_internal.records import CompileTime, Record, assign, materialize
from ti_render.backend.types import F32, I32, InputArray, OutputArray, Ref, WordArray, ti
from ti_render.core.vec3 import dot
from ti_render.device_scene.arithmetic import (
    KERNEL_ARITHMETIC,
    KernelFloat,
    load_floats,
    store_float32,
)
from ti_render.device_scene.frame_uniforms import compute_camera_fields, compute_camera_origin
from ti_render.device_scene.instances import compute_instance_fields
from ti_render.device_scene.layout import FrameUniforms, Instance, Scalar
from ti_render.scene.cameras import batch
from ti_render.scene.views.poses import NO_POSE

ORIGIN_TERM_SIZE = 5
"""A word that is linear in the origin: its index, then the coefficients of (x, y, z, 1)."""
LINK_SIZE = 13
"""A `PoseLink`: its pose index, then the first three rows of its matrix."""
POSED_INSTANCE_SIZE = LINK_SIZE + 4
"""A link, then the instance's index and its shape's origin."""


class ViewTemplate(NamedTuple):
    """One view's per-frame tables, and `term_count` origin terms that patch them."""

    words: InputArray
    word_count: I32
    origin_term_floats: InputArray
    term_count: I32
    half_width: F32
    half_height: F32


class TableCopies(NamedTuple):
    """A copy for each view of `word_count` words of the scene tables, from word `start` on."""

    start: I32
    word_count: I32


class PoseArguments(NamedTuple):
    """`link_floats` has `pose_count` parent links, then `instance_count` posed instances."""

    matrix_floats: InputArray  # VxPx4x4
    link_floats: InputArray
    pose_count: I32
    instance_count: I32


OverrideTarget = Record(word_offset=I32, column=I32, mode=I32)
"""A word that takes a column's value."""
FLOAT, INTEGER, MASK, POSITION = range(4)
"""`OverrideTarget.mode`. A `MASK` is stored only if it is 0. `POSITION + axis` is a world
coordinate in the per-frame tables, which is stored relative to the view's origin."""


class OverrideArguments(NamedTuple):
    value_floats: InputArray  # V x `column_count`
    column_count: I32
    targets: InputArray
    target_count: I32


class _AffineMatrix(CompileTime):
    """In a kernel: the first three rows of a 4x4 matrix, in variables."""

    def __init__(self, floats: Any, first: Any, dtype: Any) -> None:
        elements = load_floats(floats, first, 12, dtype)
        self.rows: Any = [elements[start : start + 4] for start in range(0, 12, 4)]

    def premultiply(self, left: "_AffineMatrix") -> None:
        columns = list(zip(*self.rows, strict=True))
        products: Any = [
            [*(dot(row, column) for column in columns[:3]), dot(row, columns[3]) + row[3]]
            for row in left.rows
        ]
        for row, product_row in zip(self.rows, products, strict=True):
            for element, product in zip(row, product_row, strict=True):
                assign(element.value, product.value)


class _Camera(CompileTime):
    """In a kernel: the packed camera at `index` of `floats`."""

    def __init__(self, floats: Any, index: Any, dtype: Any) -> None:
        first = materialize(index * batch.PACKED_CAMERA_SIZE)
        self._view_rows = _AffineMatrix(floats, first + batch.VIEW_FROM_WORLD, dtype).rows
        self._ndc_rows = _AffineMatrix(floats, first + batch.NDC_FROM_VIEW, dtype).rows
        self._clip_range = load_floats(floats, first + batch.CLIP_RANGE, 2, dtype)
        self._origin: Any = compute_camera_origin(self._view_rows, KERNEL_ARITHMETIC)
        self._dtype = dtype

    def write_uniforms(self, words: Any, start: Any, template: ViewTemplate) -> None:
        half_size = [
            KernelFloat(value, self._dtype) for value in (template.half_width, template.half_height)
        ]

        def write_fields(is_perspective: bool) -> None:
            fields = compute_camera_fields(
                self._view_rows,
                self._origin,
                self._ndc_rows,
                is_perspective,
                self._clip_range,
                half_size,
                KERNEL_ARITHMETIC,
            )
            store_float32(words, start, fields.floats)
            assign(FrameUniforms.table(words, start)[0].handedness, fields.handedness.value)

        w_magnitude = sum(map(abs, self._ndc_rows[2][:3]), KernelFloat(0, self._dtype)).value
        emit_if(w_magnitude != 0, functools.partial(write_fields, True))
        emit_if(w_magnitude == 0, functools.partial(write_fields, False))

    def write_origin_term(self, words: Any, start: Any, term_floats: Any, index: Any) -> None:
        first = index * ORIGIN_TERM_SIZE
        term: Any = load_floats(term_floats, first, ORIGIN_TERM_SIZE, self._dtype)
        value = dot(term[1:], self._origin) + term[4]
        store_float32(words, start + ti.cast(term[0].value, ti.i32), [value])


@Kernel
def expand_uniforms(
    schedule: Ref[Schedule],
    dtype: Ref[Any],
    template: ViewTemplate,
    camera_floats: InputArray,
    camera_step: I32,
    instances: TableCopies,
    materials: TableCopies,
    view_count: I32,
    words: OutputArray,
) -> None:
    """Write every view's per-frame tables. `camera_step` is 0 if they share a camera, else 1."""
    ti.loop_config(block_dim=schedule.get_block_size(4096))
    for index in range(view_count * template.word_count):
        words[index] = template.words[index % template.word_count]
    ti.loop_config(block_dim=schedule.get_block_size(64, limits_registers=True))
    for view in range(view_count):
        start, source = view * template.word_count, FrameUniforms.table(template.words)[0]
        target = FrameUniforms.table(words, start)[0]
        target.shadow_maps = source.shadow_maps + start
        target.mip_chains = source.mip_chains + start
        target.instances = instances.start + view * instances.word_count
        target.materials = materials.start + view * materials.word_count
        camera = _Camera(camera_floats, view * camera_step, dtype)
        camera.write_uniforms(words, start, template)
        for term in range(template.term_count):
            camera.write_origin_term(words, start, template.origin_term_floats, term)


@Kernel
def copy_tables(
    schedule: Ref[Schedule],
    source: WordArray,
    instances_start: I32,
    materials_start: I32,
    word_count: I32,
    instances: TableCopies,
    materials: TableCopies,
    view_count: I32,
    tables: WordArray,
) -> None:
    """Copy `word_count` words of scene tables, then each view's instances, then its materials."""
    ti.loop_config(block_dim=schedule.get_block_size(4096))
    for index in range(word_count + view_count * (instances.word_count + materials.word_count)):
        source_index = index
        if index >= word_count + view_count * instances.word_count:
            source_index = materials_start + (index - materials.start) % materials.word_count
        elif index >= word_count:
            source_index = instances_start + (index - instances.start) % instances.word_count
        tables[index] = source[source_index]


def _load_float(floats: Any, index: Any, dtype: Any) -> Any:
    return load_floats(floats, index, 1, dtype)[0].value


def _load_index(floats: Any, index: Any, dtype: Any) -> Any:
    return ti.cast(_load_float(floats, index, dtype), ti.i32)


def _write_instance(
    tables: Any, start: Any, world: _AffineMatrix, floats: Any, origin_index: Any, dtype: Any
) -> None:
    origin = load_floats(floats, origin_index, 3, dtype)
    fields = compute_instance_fields(world.rows, origin, KERNEL_ARITHMETIC)
    store_float32(tables, start, fields.floats)
    row = Instance.table(tables, start)[0]
    assign(row.handedness, fields.handedness.value)
    assign(row.scale, fields.scale.value)


@Kernel
def pose_instances(
    schedule: Ref[Schedule],
    dtype: Ref[Any],
    poses: PoseArguments,
    tables: WordArray,
    instances: TableCopies,
    view_count: I32,
) -> None:
    """Compose each posed instance's world matrix, from the instance up to the root."""
    ti.loop_config(block_dim=schedule.get_block_size(64, limits_registers=True))
    for task in range(view_count * poses.instance_count):
        view = task // poses.instance_count
        first = poses.pose_count * LINK_SIZE + task % poses.instance_count * POSED_INSTANCE_SIZE
        pose_index = _load_index(poses.link_floats, first, dtype)
        world = _AffineMatrix(poses.link_floats, first + 1, dtype)
        while pose_index != NO_POSE:
            first_element = 16 * (view * poses.pose_count + pose_index)
            world.premultiply(_AffineMatrix(poses.matrix_floats, first_element, dtype))
            world.premultiply(_AffineMatrix(poses.link_floats, pose_index * LINK_SIZE + 1, dtype))
            pose_index = _load_index(poses.link_floats, pose_index * LINK_SIZE, dtype)
        row = _load_index(poses.link_floats, first + LINK_SIZE, dtype)
        start = instances.start + view * instances.word_count + row * Instance.size
        _write_instance(tables, start, world, poses.link_floats, first + LINK_SIZE + 1, dtype)


@Kernel
def probe_float64(schedule: Ref[Schedule], words: OutputArray) -> None:
    """Fails to compile on a device that lacks float64 or 64-bit integers."""
    store_float32(words, 0, load_floats(words, 0, 1, ti.f64))


@Kernel
def write_overrides(
    schedule: Ref[Schedule],
    dtype: Ref[Any],
    overrides: OverrideArguments,
    words: WordArray,
    copies: TableCopies,
    view_count: I32,
) -> None:
    """Store per-view values in each view's copy of a table."""
    ti.loop_config(block_dim=schedule.get_block_size(1024))
    for task in range(view_count * overrides.target_count):
        view = task // overrides.target_count
        target = OverrideTarget.table(overrides.targets)[task % overrides.target_count]
        index = view * overrides.column_count + target.column
        value = _load_float(overrides.value_floats, index, dtype)
        start = copies.start + view * copies.word_count
        if target.mode >= POSITION:
            origin_words = Scalar.table(words, start + target.mode - POSITION)
            value -= ti.cast(origin_words[FrameUniforms.get_word_offset("origin")].value, dtype)
            value -= origin_words[FrameUniforms.get_word_offset("origin_error")].value
        if target.mode == INTEGER:
            words[start + target.word_offset] = ti.i32(value)
        elif target.mode != MASK or value == 0:
            Scalar.table(words, start)[target.word_offset].value = ti.f32(value)
