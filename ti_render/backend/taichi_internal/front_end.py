"""Replaces slow parts of Taichi's Python front end while one of our kernels compiles.

The front end spends much of its time on messages that are never shown. It also emits copies and
casts that have no effect, and several of Taichi's passes take quadratic time to remove those.
"""

import ast
import functools
import inspect
import linecache
import textwrap
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ti_render.backend.types import ti

_core = ti._lib.core
_transformer = ti.lang.ast.ast_transformer
_build_assignment_with_copy = _transformer.ASTTransformer.build_Assign
_create_cast_unconditionally = _core.value_cast


def list_replacements() -> list[tuple[Any, str, Any]]:
    """Return each replacement as an object, the name of its attribute, and the new value."""
    textwrap_without_fill = SimpleNamespace(
        fill=lambda line, **_: line.rstrip(), dedent=textwrap.dedent
    )
    return [
        (ti.lang.ast.ASTTransformerContext, "get_pos_info", _format_source_position),
        (ti.lang.kernel_impl, "getsourcelines", get_source_lines),
        (ti.lang.kernel_impl, "textwrap", textwrap_without_fill),
        (ti.lang.expr, "_check_in_range", _is_in_range),
        (ti.lang.expr, "_clamp_unsigned_to_range", _wrap_to_signed),
        (_transformer.ASTTransformer, "build_Assign", staticmethod(_build_assignment)),
        # Records and lanes are plain Python that runs at compile time, which Taichi warns about.
        (_transformer.ASTTransformer, "warn_if_is_external_func", staticmethod(lambda *_: None)),
        (_core, "value_cast", _create_cast),
    ]


def get_source_lines(function: Callable[..., Any]) -> tuple[list[str], int]:
    """Our functions end at the next unindented line, so they need no tokenizing."""
    if not str(function.__module__).startswith("ti_render."):
        return inspect.getsourcelines(function)
    first = function.__code__.co_firstlineno
    lines = linecache.getlines(function.__code__.co_filename, function.__globals__)[first - 1 :]
    end = 2  # past the decorator and `def`
    while end < len(lines) and lines[end][0] in " )\n":
        end += 1
    return lines[:end], first


def _format_source_position(context: Any, node: Any) -> str:
    """Replaces the underlined excerpt that Taichi formats for every syntax node."""
    return f'File "{context.file}", line {node.lineno + context.lineno_offset}:\n'


# Taichi constructs two `np.iinfo` objects for each integer literal.
_is_in_range = functools.cache(ti.lang.expr._check_in_range)
_wrap_to_signed = functools.cache(ti.lang.expr._clamp_unsigned_to_range)


def _build_assignment(context: Any, node: Any) -> None:
    """Initialise a new variable directly. Taichi first copies the value to a temporary."""
    target, *other_targets = node.targets
    if other_targets or not isinstance(target, ast.Name) or context.is_var_declared(target.id):
        _build_assignment_with_copy(context, node)
        return
    value = node.value
    _transformer.build_stmt(context, value)
    is_static = isinstance(value, ast.Call) and vars(value.func)["ptr"] is ti.static
    _transformer.ASTTransformer.build_assign_basic(context, target, value.ptr, is_static)


def _create_cast(expression: Any, dtype: Any) -> Any:
    """Omit a cast to the type that `expression` has, as Taichi emits for each func argument."""
    if expression.get_rvalue_type().element_type() == dtype and dtype in (ti.i32, ti.f32):
        return expression
    return _create_cast_unconditionally(expression, dtype)
