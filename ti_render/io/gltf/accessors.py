"""Reads accessors as NumPy arrays."""

import functools
from typing import Any, NamedTuple

import numpy as np

from ti_render.core import validation
from ti_render.core.validation import Array
from ti_render.io.gltf.document import Document
from ti_render.io.gltf.json_object import JsonObject

_INDEX_TYPES = {5121: "u1", 5123: "<u2", 5125: "<u4"}
_COMPONENT_TYPES = {5120: "i1", 5122: "<i2", 5126: "<f4", **_INDEX_TYPES}
_COLUMNS_AND_ROWS = {
    "SCALAR": (1, 1),
    **{f"VEC{side}": (1, side) for side in (2, 3, 4)},
    **{f"MAT{side}": (side, side) for side in (2, 3, 4)},
}


class _ElementLayout(NamedTuple):
    """The memory layout of one accessor element."""

    dtype: np.dtype[Any]
    columns: int = 1
    rows: int = 1

    @property
    def column_bytes(self) -> int:
        """Matrix columns are padded to a multiple of four bytes."""
        size = self.rows * self.dtype.itemsize
        return size if self.columns == 1 else size + -size % 4


@functools.cache
def _get_shapes(types: tuple[str, ...]) -> dict[str, tuple[int, int]]:
    return {name: _COLUMNS_AND_ROWS[name] for name in types}


def read(document: Document, accessor: JsonObject, *types: str) -> Array:
    """Return NxC components in their stored dtype, possibly as a view of the buffer.

    `types` lists the allowed accessor types. Matrices are column-major.
    """
    shape = accessor.get_choice("type", _get_shapes(types))
    layout = _ElementLayout(
        np.dtype(accessor.get_choice("componentType", _COMPONENT_TYPES)), *shape
    )
    count, component_count = accessor.get_integer("count"), layout.columns * layout.rows
    stored = (
        _get_strided_view(document, accessor, layout, count) if "bufferView" in accessor else None
    )
    document.reserve_memory(4 * count * component_count, accessor)
    values = np.zeros((count, *shape), layout.dtype) if stored is None else stored
    if "sparse" in accessor:
        values = _apply_sparse(document, accessor.get_object("sparse"), layout, values)
    return values.reshape(count, component_count)


def read_floats(document: Document, accessor: JsonObject, *types: str) -> Array:
    """Return NxC finite float32."""
    values = convert_to_floats(read(document, accessor, *types), accessor.get_bool("normalized"))
    validation.check_finite(values, accessor.path)
    return values


def convert_to_floats(values: Array, normalized: bool) -> Array:
    """Convert to float32. Normalized integers map to [0, 1], or to [-1, 1] if signed."""
    result = values.astype(np.float32, copy=False)
    if normalized and values.dtype.kind != "f":
        return np.asarray(np.maximum(result / np.float32(np.iinfo(values.dtype).max), -1))
    return result


def _get_strided_view(
    document: Document, owner: JsonObject, layout: _ElementLayout, count: int
) -> Array:
    """Return a count x columns x rows view, at the `bufferView` and `byteOffset` of `owner`."""
    view = owner.get_reference("bufferView", document.buffer_views)
    contents, start = document.get_view_bytes(view), owner.get_integer("byteOffset", 0)
    size = layout.columns * layout.column_bytes
    stride = view.get_integer("byteStride", 0) or size
    if stride < size:
        raise owner.make_error(f"its {size}-byte items overlap: {view.path}.byteStride is {stride}")
    padding = layout.column_bytes - layout.rows * layout.dtype.itemsize
    end = start + ((count - 1) * stride + size - padding if count else 0)
    if end > len(contents):
        raise owner.make_error(
            f"its {count} items end at byte {end} of {view.path}'s {len(contents)}"
        )
    strides = stride, layout.column_bytes, layout.dtype.itemsize
    shape = count, layout.columns, layout.rows
    return np.ndarray(shape, layout.dtype, contents, start, strides)


def _apply_sparse(
    document: Document, sparse: JsonObject, layout: _ElementLayout, values: Array
) -> Array:
    """Return a copy of `values` with the `sparse` substitutions applied."""
    count, indices = sparse.get_integer("count"), sparse.get_object("indices")
    index_layout = _ElementLayout(np.dtype(indices.get_choice("componentType", _INDEX_TYPES)))
    rows = _get_strided_view(document, indices, index_layout, count).ravel()
    if count > len(values) or (count and rows.max() >= len(values)):
        raise indices.make_error(f"indices or count out of range for {len(values)} items")
    values = values.copy()
    values[rows] = _get_strided_view(document, sparse.get_object("values"), layout, count)
    return values
