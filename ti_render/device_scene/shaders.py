"""Inlines user-defined shaders into kernels. These functions run at kernel compile time."""

import functools
import types
from typing import Any

import numpy as np

from ti_render.backend.taichi_internal.records import Record, as_words, materialize
from ti_render.backend.types import F32, I32, Ref, ti
from ti_render.core.validation import Array
from ti_render.scene.shaders import Code, Shader


@functools.cache
def get_parameter_record(code: Code) -> Record:
    """Return the record of the shader's parameters. `padding` keeps it from being empty."""

    def get_field_type(value: Any) -> Any:
        return (
            ti.types.vector(len(value), F32)
            if np.ndim(value)
            else {int: I32, float: F32}[type(value)]
        )

    return Record(
        **{f"parameter_{name}": get_field_type(value) for name, value in code.defaults.items()},
        padding=I32,
    )


def pack_parameters(shader: Shader) -> Array:
    """Return the shader's current parameter values as words."""
    values = (*(getattr(shader, name) for name in shader.code.defaults), 0)
    return as_words(np.array(values, get_parameter_record(shader.code).dtype))


def load_parameters(code: Code, words: Any, start: Any) -> Any:
    return get_parameter_record(code).table(words, start)[0].snapshot()


def call_shader(code: Code, parameters: Any, fields: dict[str, Any]) -> Any:
    """Call the shader on a struct of `fields`, and return the modified struct."""
    record = materialize(ti.Struct({"padding": 0, **fields}))
    _make_taichi_func(code)(
        record, *(getattr(parameters, f"parameter_{name}") for name in code.defaults)
    )
    return record


@functools.cache
def _make_taichi_func(code: Code) -> Any:
    """Return a `ti.func` copy of the shader that takes its first parameter by reference."""
    original = code.function
    function = types.FunctionType(
        original.__code__, original.__globals__, original.__name__, None, original.__closure__
    )
    function.__module__ = original.__module__
    function.__annotations__ = {original.__code__.co_varnames[0]: Ref}
    return ti.func(function)
