"""Hashes everything that a kernel's syntax tree can depend on, without building the tree.

Starting from the kernel's function and constants, it follows each name that a function mentions to
its current value: a function, a class, a constant. So an edit elsewhere leaves the digest alone,
and a patched constant changes it. Any value that it does not understand has no digest, and neither
has code outside ti_render, which could read anything while it compiles.
"""

import enum
import functools
import hashlib
import re
import string
import sys
import typing
from collections.abc import Iterable
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ti_render.backend.taichi_internal.front_end import get_source_lines
from ti_render.backend.taichi_internal.records import Record
from ti_render.backend.types import ti

# Identified by name and version. Modules that expose the process's state, as `os` does, are absent.
_PURE_LIBRARIES = frozenset(
    [
        "_collections",
        "_functools",
        "_operator",
        "abc",
        "builtins",
        "collections",
        "contextlib",
        "dataclasses",
        "enum",
        "functools",
        "itertools",
        "math",
        "numpy",
        "operator",
        "taichi",
        "types",
        "typing",
    ]
)
_VERSIONS = f"{sys.version} {sys.platform} {np.__version__} {ti.__version__}"
_SCALAR_TYPES = {type(None), type(...), bool, int, float, str, bytes, range}
# Class attributes that cannot affect a kernel, and that vary with edits or with earlier calls.
_IGNORED_ATTRIBUTES = frozenset(
    [
        "__annotations__",
        "__dataclass_fields__",
        "__dataclass_params__",
        "__dict__",
        "__doc__",
        "__firstlineno__",
        "__orig_bases__",
        "__parameters__",
        "__slotnames__",
        "__static_attributes__",
        "__type_params__",
        "__weakref__",
        "_abc_impl",
    ]
)
# Docstrings, comments, decorators and `Ref[...]`, whose names Taichi does not evaluate.
_UNEVALUATED_TEXT = re.compile(r'""".*?"""|#[^\n]*|\n *@\w+|Ref\[\w+\]', re.DOTALL)
_PUNCTUATION_TO_SPACES = dict.fromkeys(map(ord, string.punctuation.replace("_", "")), " ")


class Fingerprint(NamedTuple):
    """`inlined_line_count` is the length of the Taichi source, which predicts the compile time."""

    digest: str
    inlined_line_count: int


class UnsupportedValueError(Exception):
    """A kernel depends on a value whose effect on it cannot be hashed."""


def compute_fingerprint(function: Any, inputs: object) -> Fingerprint:
    """Hash the kernel `function` with `inputs`. Raises `UnsupportedValueError`."""
    hasher = _Hasher()
    hasher.add_function(function, is_inlined=True)
    hasher.add(inputs)
    while hasher.pending:
        hasher.add_definition(hasher.pending.pop())
    return Fingerprint(_hash_tokens(hasher.tokens), hasher.inlined_line_count)


def _hash_tokens(tokens: list[str]) -> str:
    return hashlib.sha256("\0".join(tokens).encode()).hexdigest()


class _Hasher:
    def __init__(self) -> None:
        self.tokens = [_VERSIONS]
        self.inlined_line_count = 0
        self.pending: list[Any] = []  # functions and classes whose definitions are not yet added
        self._indices: dict[Any, int] = {}
        self._enclosing_ids: set[int] = set()
        self._digests_by_id: dict[int, tuple[Any, str]] = {}  # with the value, to reserve its ID

    def add(self, value: Any) -> None:
        kind = type(value)
        if kind in _SCALAR_TYPES:
            self.tokens.append(repr(value))
        elif kind is FunctionType or isinstance(value, type):
            if value not in self._indices:
                self._indices[value] = len(self._indices)
                self.pending.append(value)
            self.tokens.append(f"#{self._indices[value]}")
        elif isinstance(value, tuple):
            if kind is not tuple:
                self.add(kind)
            self._add_sequence(value)
        else:
            if id(value) not in self._digests_by_id:
                self._digests_by_id[id(value)] = value, self._hash_contents(value)
            self.tokens.append(self._digests_by_id[id(value)][1])

    def _hash_contents(self, value: Any) -> str:
        if id(value) in self._enclosing_ids:
            raise UnsupportedValueError(f"a {type(value)} contains itself")
        self._enclosing_ids.add(id(value))
        start = len(self.tokens)
        self.add(type(value))
        self._add_sequence(_get_contents(value))
        digest = _hash_tokens(self.tokens[start:])
        del self.tokens[start:]
        return digest

    def add_definition(self, value: Any) -> None:
        self.tokens.append(f"#{self._indices[value]} {value.__qualname__}")
        if isinstance(value, type):
            self._add_class(value)
        elif hasattr(value, "_is_taichi_function") and _is_ours(value.__module__):
            self.add_function(value.__wrapped__, is_inlined=True)
        elif _is_ours(module_name := value.__globals__.get("__name__")):
            self.add_function(value, is_inlined=False)
        else:
            self._add_library_name(module_name)
            if _is_ours(value.__module__):  # a library's decorator around one of our functions
                self.add(getattr(value, "__wrapped__", None))

    def add_function(self, function: Any, is_inlined: bool) -> None:
        """Taichi compiles an inlined function from its source text; any other runs as bytecode."""
        if not _is_ours(function.__module__):
            raise UnsupportedValueError(f"{function} is not part of ti_render")
        if is_inlined:
            lines, _ = get_source_lines(function)
            self.inlined_line_count += len(lines)
            text, names = _parse_source("".join(lines))
        else:
            text, names = _parse_code(function.__code__)
        self.tokens.append(text)
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        self._add_sequence([function.__defaults__, function.__kwdefaults__, *cells])
        # A kernel's source names the kernel itself, whose launcher is no dependency.
        own_name = function.__name__ if is_inlined else None
        self._add_globals(function.__globals__, tuple(name for name in names if name != own_name))

    def _add_globals(self, namespace: dict[str, Any], names: tuple[str, ...]) -> None:
        for name in names:
            if name in namespace:
                self.tokens.append(name)
                value = namespace[name]
                if not isinstance(value, ModuleType):
                    self.add(value)
                elif not _is_ours(value.__name__):
                    self._add_library_name(value.__name__)
                else:  # any of the other names may be one of this module's attributes
                    self._add_globals(vars(value), tuple(each for each in names if each != name))

    def _add_class(self, value: type) -> None:
        if not _is_ours(value.__module__):
            self._add_library_name(value.__module__)
            return
        self._add_sequence(value.__bases__)
        attributes = vars(value)
        if issubclass(value, enum.Enum):
            self._add_sequence(value.__members__.values())
        for name, attribute in attributes.items():
            is_enum_state = issubclass(value, enum.Enum) and name[0] == name[-1] == "_" != name[1]
            if not (name in _IGNORED_ATTRIBUTES or is_enum_state or _is_generated(attribute)):
                self.tokens.append(name)
                self.add(attribute)

    def _add_library_name(self, module_name: str | None) -> None:
        if str(module_name).partition(".")[0] not in _PURE_LIBRARIES:
            raise UnsupportedValueError(f"module {module_name} may have state")
        self.tokens.append(str(module_name))

    def _add_sequence(self, values: Iterable[Any]) -> None:
        append_token = self.tokens.append
        append_token("(")
        for value in values:
            if type(value) in _SCALAR_TYPES:  # most values, for which a call is the main cost
                append_token(repr(value))
            else:
                self.add(value)
        append_token(")")


def _get_contents(value: Any) -> Iterable[Any]:
    """Return the values that, with its type, determine how `value` behaves."""
    if type(value) is Record:  # its other attributes derive from these, and are slow to hash
        return [*value.types, *value.types.values()]
    if isinstance(value, enum.Enum):
        return value.name, value.value
    if isinstance(value, list):
        return value
    if isinstance(value, slice):
        return value.start, value.stop, value.step
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, (set, frozenset)):
        return sorted(value, key=repr)
    if isinstance(value, (np.ndarray, np.generic)) and not value.dtype.hasobject:
        return value.dtype, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, np.dtype):  # the `repr` of a structured type is slow
        return value.str, value.subdtype, dict(value.fields or {})
    if isinstance(value, (np.ufunc, typing.TypeAliasType)):
        return [repr(value)]
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, functools.cached_property):
        return [value.func]
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, (staticmethod, classmethod, functools._lru_cache_wrapper)):
        return [value.__wrapped__]
    if isinstance(value, BuiltinFunctionType) and isinstance(value.__self__, ModuleType):
        if value.__module__ in _PURE_LIBRARIES:
            return value.__module__, value.__name__
    elif isinstance(value, ti._lib.core.DataType):
        return [value.to_string()]
    elif isinstance(value, ti.lang.matrix.MatrixType):
        return value.dtype, value.get_shape()
    elif isinstance(value, ti.types.ndarray):
        return value.dtype, value.ndim, value.needs_grad, str(value.layout), str(value.boundary)
    elif type(value) in (ti.Matrix, ti.Vector):
        return [value.entries]
    elif _is_ours(type(value).__module__) and not hasattr(value, "__slots__"):
        return [vars(value)]
    raise UnsupportedValueError(f"cannot hash a {type(value)}")


def _is_ours(module_name: object) -> bool:
    return str(module_name).startswith("ti_render.")


def _is_generated(attribute: Any) -> bool:
    """Return whether `NamedTuple` or `__slots__` made this class attribute from the field names."""
    function = getattr(attribute, "__func__", attribute)
    module_name = function.__globals__.get("__name__", "") if type(function) is FunctionType else ""
    return module_name.startswith("namedtuple_") or type(attribute).__name__ in (
        "_tuplegetter",
        "member_descriptor",
    )


@functools.cache
def _parse_source(text: str) -> tuple[str, tuple[str, ...]]:
    """Return the text, and the names that occur in it."""
    code = _UNEVALUATED_TEXT.sub(" ", f"\n{text}")
    return text, tuple(sorted(set(code.translate(_PUNCTUATION_TO_SPACES).split())))


@functools.cache
def _parse_code(code: CodeType) -> tuple[str, tuple[str, ...]]:
    """Return a description of the bytecode without line numbers, and the names that it uses."""
    if any(_is_ours(name) for name in code.co_names):
        raise UnsupportedValueError(f"{code.co_qualname} contains an import")
    names, constants = set(code.co_names), []
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            text, nested_names = _parse_code(constant)
            constants.append(text)
            names.update(nested_names)
        else:
            is_set = isinstance(constant, frozenset)
            constants.append(repr(sorted(constant, key=repr) if is_set else constant))
    signature = code.co_varnames, code.co_argcount, code.co_kwonlyargcount, code.co_flags
    fields = code.co_code, code.co_exceptiontable, code.co_names, signature, constants
    return repr(fields), tuple(sorted(names))
