"""Parses the ASCII or binary body of a PLY file into one table per element."""

import struct
from typing import Any

import numpy as np

from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.io.ply_header import Element, Header, Property
from ti_render.io.ragged import Ragged, concatenate_ranges
from ti_render.io.text import TokenizedText

type Table = dict[str, Array | Ragged]
"""An element's columns by name. A list property is `Ragged`."""

_STRUCT_CODES = {1: "B", 2: "H", 4: "I", 8: "Q"}
_REQUIRED_SCALARS = ("x", "y", "z", "vertex1", "vertex2")
_EXCESS_DATA_MESSAGE = "the file holds more than its header declares"


def read_tables(data: bytes, header: Header) -> dict[str, Table]:
    if header.format == "ascii":
        return _read_ascii_tables(
            TokenizedText(data[header.size :], header.line_count), header.elements
        )
    return _read_binary_tables(data, header.size, header.elements)


def stack_columns(columns: list[Array]) -> Array:
    """Like `np.column_stack`, but columns that are adjacent in a binary file take one copy."""
    first = columns[0]
    is_adjacent = all(
        (column.dtype, column.strides, column.ctypes.data)
        == (first.dtype, first.strides, first.ctypes.data + index * first.itemsize)
        and column.base is first.base
        for index, column in enumerate(columns)
    )
    if not is_adjacent or first.base is None:
        return np.column_stack(columns)
    shape, strides = (len(first), len(columns)), (*first.strides, first.itemsize)
    return _copy_contiguous(np.lib.stride_tricks.as_strided(first, shape, strides))


def _copy_contiguous(rows: Array) -> Array:
    """Copy to a contiguous array. NumPy copies a short row much faster as one void item."""
    if not rows.size:
        return rows.copy()
    return rows.view(f"V{rows.shape[1] * rows.itemsize}").copy().view(rows.dtype)


def _make_truncation_error(element: Element) -> Error:
    return Error(f"truncated: the file ends within its {element.row_count:,} '{element.name}' rows")


def _read_ascii_tables(text: TokenizedText, elements: list[Element]) -> dict[str, Table]:
    numbers = text.parse_numbers(np.arange(text.token_counts.sum()), finite=False)
    tables, line = {}, 0
    for element in elements:
        if line + element.row_count > len(text):
            raise _make_truncation_error(element)
        tables[element.name] = _AsciiElementReader(text, numbers, line, element).read_table()
        line += element.row_count
    if line < len(text):
        raise text.make_line_error(line, _EXCESS_DATA_MESSAGE)
    return tables


class _AsciiElementReader:
    """Parses an element's rows (one per line) property by property, vectorized over rows."""

    def __init__(
        self, text: TokenizedText, numbers: Array, first_line: int, element: Element
    ) -> None:
        self._text, self._numbers = text, numbers
        self._first_line, self._element = first_line, element
        lines = slice(first_line, first_line + element.row_count)
        self._next_tokens = text.first_tokens[lines]
        self._end_tokens = self._next_tokens + text.token_counts[lines]

    def read_table(self) -> Table:
        table = {column.name: self._read_column(column) for column in self._element.properties}
        self._require_rows(self._next_tokens == self._end_tokens, "has too many numbers")
        return table

    def _read_column(self, column: Property) -> Array | Ragged:
        if column.size_type is None:
            is_optional = column.name not in _REQUIRED_SCALARS
            return self._convert_values(self._advance(1), column.type, is_optional=is_optional)
        # Exporters declare a list's size as uchar, and then write longer lists.
        sizes = self._convert_values(self._advance(1), np.dtype(np.uint32)).astype(np.intp)
        return Ragged(
            self._convert_values(concatenate_ranges(self._advance(sizes), sizes), column.type),
            sizes,
        )

    def _advance(self, counts: Array | int) -> Array:
        tokens, self._next_tokens = self._next_tokens, self._next_tokens + counts
        self._require_rows(
            self._next_tokens <= self._end_tokens, "is truncated: it has too few numbers"
        )
        return tokens

    def _convert_values(
        self, tokens: Array, declared: np.dtype[Any], *, is_optional: bool = False
    ) -> Array:
        """Convert `tokens` to the `declared` integer type. Floats stay float64, for precision.

        If `is_optional` values do not fit, they also stay float64, with NaN where out of range.
        """
        values = self._numbers.take(tokens)
        if declared.kind == "f":
            return values
        with np.errstate(invalid="ignore"):
            integers = values.astype(declared)
        for token in tokens[integers != values][:1]:
            if is_optional:
                limits = np.iinfo(declared)
                return np.where((values >= limits.min) & (values <= limits.max), values, np.nan)
            raise self._text.make_token_error(token, f"is not an integer that fits {declared}")
        return integers

    def _require_rows(self, is_valid: Array, problem: str) -> None:
        for row in np.flatnonzero(~is_valid)[:1].tolist():
            message = f"this '{self._element.name}' row {problem} for the header's properties"
            raise self._text.make_line_error(self._first_line + row, message)


def _read_binary_tables(data: bytes, offset: int, elements: list[Element]) -> dict[str, Table]:
    tables = {}
    for element in elements:
        min_row_bytes = sum(
            (item if size is None else size).itemsize for _, item, size in element.properties
        )
        if offset + min_row_bytes * element.row_count > len(data):
            raise _make_truncation_error(element)
        fixed_size = _read_fixed_size_rows(data, offset, element)
        tables[element.name], offset = fixed_size or _read_variable_size_rows(data, offset, element)
    if data[offset:].strip(b"\0 \r\n"):
        raise Error(f"{_EXCESS_DATA_MESSAGE}: {len(data) - offset:,} bytes are left over")
    return tables


def _read_fixed_size_rows(data: bytes, offset: int, element: Element) -> tuple[Table, int] | None:
    """Return (table, end offset) by strided views, or None unless all rows have equal size."""
    count = element.row_count
    stride = _scan_row_offsets(data, offset, element, min(count, 1))[-1] - offset
    end = offset + count * stride
    if count == 0 or end > len(data):
        return None
    table: Table = {}
    for name, item, size_type in element.properties:
        if size_type is None:
            table[name] = np.ndarray(count, item, data, offset, (stride,))
            offset += item.itemsize
            continue
        sizes = np.ndarray(count, size_type, data, offset, (stride,)).astype(np.intp)
        if (sizes != sizes[0]).any():
            return None
        offset += size_type.itemsize
        lists = np.ndarray((count, sizes[0]), item, data, offset, (stride, item.itemsize))
        table[name] = Ragged(_copy_contiguous(lists).ravel(), sizes)
        offset += int(sizes[0]) * item.itemsize
    return table, end


def _read_variable_size_rows(data: bytes, offset: int, element: Element) -> tuple[Table, int]:
    """Return (table, end offset), gathering from rows of varying size."""

    def gather(offsets: Array, item: np.dtype[Any]) -> Array:
        unaligned_view = np.ndarray(len(data) - item.itemsize + 1, item, data, strides=(1,))
        return np.asarray(unaligned_view[offsets])

    row_offsets = _scan_row_offsets(data, offset, element, element.row_count)
    offsets = np.array(row_offsets[:-1], np.intp)
    table: Table = {}
    for name, item, size_type in element.properties:
        if size_type is None:
            table[name] = gather(offsets, item)
            offsets += item.itemsize
        else:
            sizes = gather(offsets, size_type).astype(np.intp)
            offsets += size_type.itemsize
            table[name] = Ragged(
                gather(concatenate_ranges(offsets, sizes, item.itemsize), item), sizes
            )
            offsets += sizes * item.itemsize
    return table, row_offsets[-1]


def _scan_row_offsets(data: bytes, offset: int, element: Element, row_count: int) -> list[int]:
    """Return the byte offset of each row, then the end offset. Each depends on the one before."""
    lists, scalar_bytes = [], 0
    for _, item, size_type in element.properties:
        if size_type is None:
            scalar_bytes += item.itemsize
        else:
            code = _STRUCT_CODES[size_type.itemsize]
            size = struct.Struct(f"{size_type.str[0].replace('|', '<')}{scalar_bytes}x{code}")
            lists.append((size.unpack_from, size.size, item.itemsize))
            scalar_bytes = 0
    row_offsets = [offset]
    try:
        for _ in range(row_count):
            for unpack, prefix_bytes, item_size in lists:
                offset += prefix_bytes + unpack(data, offset)[0] * item_size
            offset += scalar_bytes
            row_offsets.append(offset)
    except (struct.error, OverflowError):
        raise _make_truncation_error(element) from None
    if offset > len(data):
        raise _make_truncation_error(element)
    return row_offsets
