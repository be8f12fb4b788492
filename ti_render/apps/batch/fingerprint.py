"""A digest of a job's settings that is the same in every process.

A pickle is unsuitable: it holds revisions, caches, the iteration order of sets and the internal
names of ti_render, and it refers to importable code by name alone.

| Value | Hashed by |
|---|---|
| The user's functions and classes | Bytecode, and every value, method and module that they use |
| Those of an installed library | Name, and the contents of the defining file |
| Those of ti_render | Public name. The caller adds the package version |
| Instances | Class and pickled state |
"""

import contextlib
import functools
import hashlib
import os
import secrets
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import ti_render
from ti_render.apps.batch.dependencies import is_library_file
from ti_render.apps.batch.signatures import hash_file
from ti_render.scene.shaders import Code

_PRIMITIVE_TYPES = (type(None), bool, int, float, complex, str, bytes, range, type(...))
_PICKLE_PROTOCOL = 4
_PUBLIC_NAMES = frozenset(dir(ti_render))
# Caches and source metadata, which differ between equivalent classes.
_IGNORED_CLASS_ATTRIBUTES = frozenset(
    {"__dict__", "__doc__", "__firstlineno__", "__slotnames__", "__weakref__", "_abc_impl"}
)
_ENVIRONMENT_ACCESSORS = frozenset({"environ", "getenv"})


def compute_fingerprint(value: Any) -> str:
    """Return a hex digest. It is random if `value` is too deeply nested to compare."""
    try:
        return hashlib.sha256(_Hasher().hash_value(value).encode()).hexdigest()
    except RecursionError:
        return secrets.token_hex(32)


class _Hasher:
    """Hashes an object graph, which may have shared nodes and cycles."""

    def __init__(self) -> None:
        self._ancestor_depths: dict[int, int] = {}
        self._digests: dict[int, tuple[Any, str]] = {}  # holds each object, so ids stay unique

    def hash_value(self, value: Any) -> str:
        if type(value) in _PRIMITIVE_TYPES or isinstance(value, np.generic):
            return repr(value)
        key = id(value)
        if key in self._ancestor_depths:
            return f"cycle {len(self._ancestor_depths) - self._ancestor_depths[key]}"
        if key not in self._digests:
            self._ancestor_depths[key] = len(self._ancestor_depths)
            digests = [self.hash_value(part) for part in self._get_parts(value)]
            del self._ancestor_depths[key]
            self._digests[key] = value, hashlib.sha256(repr(digests).encode()).hexdigest()
        return self._digests[key][1]

    def _get_parts(self, value: Any) -> list[Any]:
        if isinstance(value, type):
            return ["class", *_get_class_parts(value)]
        if isinstance(value, types.ModuleType):
            return ["module", *_get_module_parts(value)]
        if isinstance(value, set | frozenset):
            return [type(value), *sorted(map(self.hash_value, value))]
        return [type(value), *_get_instance_parts(value)]


def _is_internal(module_name: object) -> bool:
    return str(module_name).partition(".")[0] == ti_render.__name__


@functools.cache
def _is_library(module_name: str) -> bool:
    """Whether the module is built in or installed, rather than the user's own."""
    module = sys.modules.get(module_name)
    if module is None or module_name == "__main__":
        return False
    file = getattr(module, "__file__", None)
    if isinstance(file, str):
        return is_library_file(file)
    return module_name.partition(".")[0] in sys.stdlib_module_names


@functools.cache
def _identify_library(module_name: str) -> tuple[str | None, ...]:
    """The standard library counts by name, so that a patch release of Python changes nothing."""
    package_name = module_name.partition(".")[0]
    if package_name in sys.stdlib_module_names:
        return (module_name,)
    version = getattr(sys.modules.get(package_name), "__version__", None)
    return module_name, str(version), hash_file(Path(sys.modules[module_name].__file__ or ""))


def _get_public_class_name(cls: type) -> str | None:
    """The name of the nearest base class that ti_render exports."""
    names = (base.__name__ for base in cls.__mro__ if _is_internal(base.__module__))
    return next((name for name in names if name in _PUBLIC_NAMES), None)


def _get_module_parts(module: types.ModuleType) -> list[Any]:
    """Attributes are hashed with the functions that use them, and source files by the worker."""
    name = module.__name__
    if _is_internal(name):
        return [name.rpartition(".")[2]]
    return [_identify_library(name) if _is_library(name) else name]


def _get_class_parts(cls: type) -> list[Any]:
    if _is_internal(cls.__module__):
        return [_get_public_class_name(cls)]
    if _is_library(cls.__module__):
        return [cls.__qualname__, _identify_library(cls.__module__)]
    attributes = [item for item in vars(cls).items() if item[0] not in _IGNORED_CLASS_ATTRIBUTES]
    return [cls.__qualname__, type(cls), cls.__bases__, attributes]


def _get_instance_parts(value: Any) -> list[Any]:
    if type(value) in (list, tuple):
        return list(value)
    if type(value) in (dict, types.MappingProxyType):
        return list(value.items())
    if type(value) is np.ndarray:
        if value.dtype.hasobject:
            return [value.tolist()]
        return [value.shape, str(value.dtype), hashlib.sha256(value.tobytes()).digest()]
    if isinstance(value, types.FunctionType):
        return _get_function_parts(value)
    if isinstance(value, types.CodeType):
        names = value.co_names, value.co_varnames, value.co_freevars
        return [value.co_code, value.co_exceptiontable, value.co_consts, value.co_argcount, names]
    if isinstance(value, types.MethodType):
        return [value.__self__, value.__func__]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget, value.fset, value.fdel]
    if isinstance(value, Code):
        return [value.function]
    return _get_pickled_parts(value)


def _get_pickled_parts(value: Any) -> list[Any]:
    try:
        reduced = value.__reduce_ex__(_PICKLE_PROTOCOL)
    except Exception:  # a lock, a stream, or an object that holds one
        return [getattr(value, "__dict__", None)]
    if isinstance(reduced, str):  # a global's name: a built-in, or a `functools.cache` wrapper
        return [reduced, getattr(value, "__wrapped__", None)]
    constructor, arguments, state, list_items, dict_items = [*list(reduced), None, None, None][:5]
    if isinstance(state, dict) and any(_is_internal(cls.__module__) for cls in type(value).__mro__):
        state = _strip_internal_names(type(value), state)
    return [constructor, arguments, state, list(list_items or ()), list(dict_items or ())]


def _strip_internal_names(cls: type, state: dict[str, Any]) -> list[Any]:
    """Public attributes count by name, and the others by their order of creation."""
    is_public_class = _get_public_class_name(cls) is not None
    named, positional = {}, []
    for name, value in state.items():
        if name == "revision" or isinstance(getattr(cls, name, None), functools.cached_property):
            continue
        if is_public_class and not name.startswith("_"):
            named[name] = value
        else:
            positional.append(value)
    return [sorted(named.items()), positional]


def _get_function_parts(function: types.FunctionType) -> list[Any]:
    code = function.__code__
    module_name = str(function.__globals__.get("__name__"))  # `functools.wraps` sets `__module__`
    closure = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # the variable is not assigned yet
            closure.append(cell.cell_contents)
    if _is_internal(module_name):
        is_private = function.__name__.startswith(("_", "<"))
        return [code.co_code if is_private else function.__name__, closure]
    bound_values = [closure, function.__defaults__, function.__kwdefaults__]
    if _is_library(module_name):
        identity = [code.co_qualname, _identify_library(module_name)]
        return [*identity, bound_values, getattr(function, "__wrapped__", None)]

    code_objects = list(_walk_code(code))
    names = {name for each in code_objects for name in each.co_names}
    global_values = [
        (name, function.__globals__[name]) for name in _select_names(names, function.__globals__)
    ]
    roots = [*closure, *(function.__defaults__ or ()), *(value for _, value in global_values)]
    parts = [code, bound_values, vars(function), global_values, _get_module_values(roots, names)]
    if names & _ENVIRONMENT_ACCESSORS:
        constants = [*roots, *(constant for each in code_objects for constant in each.co_consts)]
        strings = {constant for constant in constants if isinstance(constant, str)}
        parts.append([(name, os.environ[name]) for name in _select_names(strings, os.environ)])
    return parts


def _select_names(names: set[str], namespace: Any) -> list[str]:
    return sorted(names.intersection(namespace))


def _get_module_values(roots: list[Any], names: set[str]) -> list[tuple[str, str, Any]]:
    """Return the attributes called `names` of the user's modules in `roots`, recursively."""
    pending, visited, values = list(roots), set(), []
    while pending:
        module = pending.pop()
        if not isinstance(module, types.ModuleType) or module in visited:
            continue
        visited.add(module)
        if not _is_internal(module.__name__) and not _is_library(module.__name__):
            for name in _select_names(names, vars(module)):
                values.append((module.__name__, name, vars(module)[name]))
                pending.append(vars(module)[name])
    return values


def _walk_code(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _walk_code(constant)
