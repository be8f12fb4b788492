"""Lets a kernel index several buffers as one array, since no GPU buffer of ours passes 1 GiB.

A kernel that is given `Pages` is compiled again, with a parameter for each of them. Its source is
the same, and arrays of one page pay nothing.
"""

import functools
from collections.abc import Callable
from typing import Any

from ti_render.backend.types import ti

MAX_PAGES = 4

_impl = ti.lang.impl
_Expr: Any = _impl.Expr


class Pages(tuple[Any, ...]):
    """Flat arrays. All but the last have the same length, which is a power of two."""


class PagedArray:
    """In a kernel: `Pages` of `page_words` words each, indexed as one array."""

    _data_oriented = True

    def __init__(self, arrays: list[Any], page_words: int) -> None:
        self.arrays, self.page_bits = arrays, page_words.bit_length() - 1

    @property
    def shape(self) -> list[Any]:
        return [self.arrays[-1].shape[0] + (len(self.arrays) - 1 << self.page_bits)]

    def __getitem__(self, index: Any) -> "_PagedElement":
        return _PagedElement(self, _impl.expr_init(_Expr(index)))


class _PagedElement(_Expr):  # type: ignore[misc]
    """An element that can be read or assigned. A read takes the other pages' first elements too,
    and drops them, so that it is an expression with no branch."""

    def __init__(self, paged: PagedArray, index: Any) -> None:
        page, offset = index >> paged.page_bits, index & (1 << paged.page_bits) - 1
        self._candidates = [
            (page == page_index, subscript(array, ti.select(page == page_index, offset, 0)))
            for page_index, array in enumerate(paged.arrays)
        ]
        value = self._candidates[0][1]
        for is_selected, element in self._candidates[1:]:
            value = ti.select(is_selected, element, value)
        super().__init__(value)

    def _assign(self, value: Any) -> None:
        stored_value = _impl.expr_init(value)
        self.emit_on_page(lambda element: element._assign(stored_value))

    def emit_on_page(self, emit: Callable[[Any], None]) -> None:
        for is_selected, element in self._candidates:
            emit_if(is_selected, functools.partial(emit, element))


def get_ast_builder() -> Any:
    return _impl.get_runtime().compiling_callable.ast_builder()


def emit_if(condition: Any, emit: Callable[[], None]) -> None:
    """In a kernel: the statements that `emit` creates run only if `condition` holds."""
    get_ast_builder().begin_frontend_if(_Expr(condition).ptr, ti._lib.core.DebugInfo(""))
    get_ast_builder().begin_frontend_if_true()
    emit()
    get_ast_builder().pop_scope()
    get_ast_builder().begin_frontend_if_false()
    get_ast_builder().pop_scope()


def subscript(array: Any, index: Any) -> Any:
    """In a kernel: `array[index]`, built faster than by Taichi's front end."""
    if not hasattr(array, "ptr"):  # one of our own array types
        return array[index]
    indices = ti._lib.core.ExprGroup()
    indices.push_back(_Expr(index).ptr)
    return _Expr(get_ast_builder().expr_subscript(array.ptr, indices, ti._lib.core.DebugInfo("")))


def apply_atomic(operation: Callable[[Any, Any], Any], target: Any, value: Any) -> Any:
    """In a kernel: apply one of Taichi's atomic operations, also to a paged array's element."""
    if not isinstance(target, _PagedElement):
        return operation(target, value)
    previous = _impl.expr_init(0)
    target.emit_on_page(lambda element: previous._assign(operation(element, value)))
    return previous
