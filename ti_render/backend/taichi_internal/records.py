"""Records: named columns, declared once for NumPy on the host and for kernels.

    Light = Record(position=Vec3, power=F32)

    rows = Light.zeros(3)                       # host: a structured array
    rows["power"] = 2
    words = as_words(rows)

    lights = Light.table(words)                 # kernel: the same rows
    lanes = Light.lanes(64)                     # kernel: a task's own rows, a column per array
    lanes[k].power = lights[k].power

The kernel half is plain Python that builds Taichi expressions while a kernel compiles.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ti_render.backend.hints import INDEX_MASK
from ti_render.backend.taichi_internal.pages import emit_if, get_ast_builder, subscript
from ti_render.backend.types import ti
from ti_render.core.validation import Array

_impl = ti.lang.impl
_Expr: Any = _impl.Expr
_MAX_ZERO_INITIALIZED = 32  # the longest local array that is worth letting Taichi clear


class CompileTime:
    """An object that kernels may keep in a variable. It exists only while they compile."""

    _data_oriented = True

    if TYPE_CHECKING:  # Taichi compiles an assignment to an element into `_assign` on the element

        def __setitem__(self, index: Any, value: Any) -> None: ...


class _Column(NamedTuple):
    dtype: Any
    shape: tuple[int, ...]
    words: range


class Record:
    """A row of 32-bit scalars, vectors and matrices."""

    def __init__(self, **types: Any) -> None:
        self.types = types
        self.columns: dict[str, _Column] = {}
        self.size = 0
        for name, column_type in types.items():
            shape = column_type.get_shape() if hasattr(column_type, "get_shape") else ()
            words = range(self.size, self.size + math.prod(shape))
            self.columns[name] = _Column(column_type.dtype if shape else column_type, shape, words)
            self.size = words.stop
        to_numpy = ti.lang.util.to_numpy_type
        self.dtype = np.dtype([(n, to_numpy(c.dtype), c.shape) for n, c in self.columns.items()])

    def zeros(self, count: int | tuple[()] = ()) -> Array:
        """Host rows; by default, a single one with no axis."""
        return np.zeros(count, self.dtype)

    def rows(self, words: Array) -> Array:
        """Return a view of host `words` as rows."""
        return words.view(self.dtype)

    def table(self, words: Any, start: Any = 0) -> "Table":
        """In a kernel: the rows that begin at word `start` of an int32 array."""
        return Table(self, words, materialize(start))

    def wide_table(self, words: Any, start: Any, width: int) -> "WideTable":
        """In a kernel: `width` rows that begin at word `start`, stored column by column."""
        return WideTable(self, words, materialize(start & INDEX_MASK), width)

    def one(self) -> Any:
        """In a kernel: a row of plain variables."""
        return self.lanes(1)[0]

    def local_table(self, count: int, is_largest: bool = False) -> "Table | Lanes":
        """In a kernel: a task's own rows, stored row by row. They start undefined.

        LLVM puts a task's largest array first on the stack, two words short of a vector on x86-64.
        Padding that one aligns all the lanes that follow it.
        """
        if count == 1:
            return self.lanes(1)
        words = allocate_local_array(ti.i32, count * self.size, 2 * is_largest, is_indexed=True)
        return Table(self, words.elements, 0)

    def lanes(self, count: int, paired: str = "", is_indexed: bool = False) -> "Lanes":
        """In a kernel: a task's own rows, stored column by column for SIMD, and not cleared.

        The words of the column that is `paired` lie two by two, so that one store can set both.
        """
        return Lanes(self, count, paired, is_indexed)

    def indexed_lanes(self, count: int) -> "IndexedLanes":
        """In a kernel: as `lanes`, for floats whose words are also chosen at run time."""
        return IndexedLanes(self, count)

    def get_word_offset(self, name: str) -> int:
        return self.columns[name].words.start


def as_words(values: Array) -> Array:
    """Rows, or any 32-bit values, as a flat int32 array that shares their memory."""
    return np.ascontiguousarray(values).reshape(-1).view(np.int32)


class Table(CompileTime):
    def __init__(self, record: Record, words: Any, start: Any) -> None:
        self._record, self._words, self._start = record, words, start

    def __getitem__(self, index: Any) -> Any:
        first = materialize(self._start + index * self._record.size & INDEX_MASK)
        return Row(self._record, lambda word: subscript(self._words, first + word), ti.i32)


class WideTable(CompileTime):
    def __init__(self, record: Record, words: Any, start: Any, width: int) -> None:
        self._record, self._words, self._start, self._width = record, words, start, width

    def __getitem__(self, index: Any) -> Any:
        lane = materialize(index)

        def get_word(word: Any) -> Any:
            column = self._start + word * self._width
            return subscript(
                self._words, (column if isinstance(word, int) else column & INDEX_MASK) + lane
            )

        return Row(self._record, get_word, ti.i32)


class Lanes(CompileTime):
    def __init__(self, record: Record, count: int, paired: str, is_indexed: bool) -> None:
        self._record, self._arrays = record, list[Any]()
        self._paired = record.columns[paired].words if paired and count > 1 else range(0)
        for column in record.columns.values():
            for word in column.words:
                if word in self._paired[1::2]:
                    self._arrays.append(self._arrays[-1])
                else:
                    length = count << (word in self._paired)
                    self._arrays.append(allocate_local_array(column.dtype, length, 0, is_indexed))

    def __getitem__(self, index: Any) -> Any:
        lane = materialize(index)

        def get_word(word: int) -> Any:
            if word in self._paired:
                return self._arrays[word][2 * lane + self._paired.index(word) % 2]
            return self._arrays[word][lane]

        return Row(self._record, get_word, None)


class IndexedLanes(CompileTime):
    """`lanes[k]` is a row, and `lanes[word, k]` one of its words."""

    def __init__(self, record: Record, count: int) -> None:
        # LLVM vectorises a loop that reads and writes one array only at distances of whole vectors.
        self._record, self._count = record, _pad_to_simd(count)
        self._array = allocate_local_array(ti.f32, record.size * self._count)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):
            return self._array[(index[0] & 63) * self._count + index[1]]
        lane = materialize(index) if self._count > 1 else 0
        return Row(self._record, lambda word: self._array[word * self._count + lane], None)


class Row(CompileTime):
    """One row. Each use of an attribute reads or writes the storage at that point."""

    def __init__(self, record: Record, get_word: Callable[[int], Any], stored_as: Any) -> None:
        self._record, self._get_word, self._stored_as = record, get_word, stored_as

    def __getattr__(self, name: str) -> Any:
        if name not in self._record.columns:
            raise AttributeError(name)
        column = self._record.columns[name]
        return LValue(column, [self._get_word(word) for word in column.words], self._stored_as)

    if TYPE_CHECKING:  # as for `__setitem__`

        def __setattr__(self, name: str, value: Any) -> None: ...

    def word(self, index: Any) -> Any:
        """Return the word at a run-time `index` of a table's row, as a float."""
        return ti.bit_cast(self._get_word(index), ti.f32)

    def words(self, indices: Any) -> Any:
        """As `word`, for three indices."""
        return ti.Vector([self.word(subscript(indices, component)) for component in range(3)])

    def snapshot(self) -> "Row":
        """A copy in plain variables. Lane loops need one: they vectorise only if they read no
        ndarray."""
        copy: Row = self._record.one()
        copy.copy_from(self)
        return copy

    def copy_from(self, other: "Row") -> None:
        for name in self._record.columns:
            getattr(self, name)._assign(getattr(other, name))

    def copy_to(self, other: "Row") -> None:
        """Unlike `copy_from`, for when it is the other row that has more columns."""
        for name in self._record.columns:
            getattr(other, name)._assign(getattr(self, name))


class LValue(_Expr):  # type: ignore[misc]
    """A column of one row: an expression that can also be assigned to."""

    def __init__(self, column: _Column, elements: list[Any], stored_as: Any) -> None:
        self._column, self._elements = column, elements
        self._stored_as = None if stored_as is column.dtype else stored_as
        values = (
            [ti.bit_cast(word, column.dtype) for word in elements] if self._stored_as else elements
        )
        if column.shape:
            gather = ti.lang.matrix.make_matrix_with_shape
            values = [gather(values, list(column.shape), column.dtype)]
        super().__init__(values[0])

    def _assign(self, value: Any) -> None:
        value = _Expr(ti.cast(_Expr(value), self._column.dtype))
        if value.is_tensor():
            parts = [
                _Expr(part) for part in get_ast_builder().expand_exprs([materialize(value).ptr])
            ]
        else:
            parts = [value] * len(self._elements)
        for word, part in zip(self._elements, parts, strict=True):
            word._assign(ti.bit_cast(part, self._stored_as) if self._stored_as else part)


class LocalArray(CompileTime):
    def __init__(self, elements: Any) -> None:
        self.elements = elements

    def __getitem__(self, index: Any) -> Any:
        return subscript(self.elements, index) if self.elements.is_tensor() else self.elements


def allocate_local_array(dtype: Any, count: int, padding: int = 0, is_indexed: bool = False) -> Any:
    """In a kernel: a task's own array, which starts undefined. One element is a plain variable.

    A short array is zeroed, which is free if it ends up in registers. One that `is_indexed` at run
    time stays in a GPU's local memory, so it is not.
    """
    assert isinstance(count, int), "the length must be known at compile time"
    count = _pad_to_simd(count) + padding
    zero = _Expr(0.0 if dtype is ti.f32 else 0, dtype=dtype)
    if count == 1 or (count <= _MAX_ZERO_INITIALIZED and not is_indexed):
        return LocalArray(_impl.expr_init(zero if count == 1 else _Expr([zero] * count)))
    # Taichi clears a local vector with one statement per element, which is slow to compile and
    # to run. A variable whose only assignment is unreachable gets its type, and no such code.
    elements = _impl.expr_init(None)
    emit_if(0, lambda: elements._assign(_Expr(_impl.expr_init_shared_array((count,), dtype))))
    return LocalArray(elements)


def _pad_to_simd(count: int) -> int:
    """Round `count` up so that consecutive arrays on the stack stay aligned for SIMD."""
    return count if count == 1 else -(-count // 8) * 8


def assign(target: Any, value: Any) -> None:
    """In a kernel: `target = value`, for plain Python that runs at compile time."""
    target._assign(value)


def materialize(value: Any) -> Any:
    """Evaluate `value` now, into a variable that later assignments to its operands leave alone."""
    return value if isinstance(value, int) else _impl.expr_init(value)
