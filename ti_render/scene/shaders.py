"""User shaders: Taichi functions that modify a surface point or a vertex."""

import ast
import copy
import functools
import importlib
import inspect
import pickle
import sys
import textwrap
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from ti_render.core import validation
from ti_render.core.color import validate_rgb
from ti_render.core.errors import Error
from ti_render.core.revisions import Editable
from ti_render.core.validation import Array


class Code:
    """A shader's parsed function. Kernels compile once per `Code`, for any parameter values.

    Attributes:
        defaults: The parameters' defaults, in order: ints, floats, or vectors of 2 to 4 floats.
        used_fields, written_fields: The record fields that the function accesses, and assigns.
    """

    def __init__(self, function: Callable[..., None], fields: dict[str, bool]) -> None:
        self.function, self._fields = function, fields
        try:
            lines, self._first_line = inspect.getsourcelines(function)
            definition = ast.parse(textwrap.dedent("".join(lines))).body[0]
        except (OSError, TypeError, SyntaxError):
            definition = None
        if not isinstance(definition, ast.FunctionDef):
            raise Error(
                "a shader must be a function that is defined in a file or a notebook, "
                f"not {validation.describe_value(function)}"
            )
        parameters = list(inspect.signature(function).parameters.values())
        if not parameters or any(
            parameter.kind != parameter.POSITIONAL_OR_KEYWORD for parameter in parameters
        ):
            raise self._make_error(
                definition, "it must take its record, then only plain parameters"
            )
        self.defaults = {
            parameter.name: self._validate_default(parameter, definition)
            for parameter in parameters[1:]
        }
        self._analyze_field_accesses(definition, parameters[0].name, fields)

    def _validate_default(self, parameter: inspect.Parameter, definition: ast.stmt) -> Any:
        if parameter.default is parameter.empty:
            raise self._make_error(
                definition, f"{parameter.name} needs a default, to give its type"
            )
        is_integer = parameter.annotation in (int, "int")
        return validate_parameter(parameter.default, parameter.name, 0 if is_integer else None)

    def _analyze_field_accesses(
        self, definition: ast.FunctionDef, record: str, fields: dict[str, bool]
    ) -> None:
        """Validate the uses of the record parameter, and collect the accessed fields."""

        def is_record_name(node: ast.AST) -> bool:
            return isinstance(node, ast.Name) and node.id == record

        nodes = list(ast.walk(definition))
        uses = [n for n in nodes if isinstance(n, ast.Attribute) and is_record_name(n.value)]
        targets = [n for n in nodes if isinstance(getattr(n, "ctx", None), ast.Store)]
        written_ids = {id(_find_field_access(target, uses)) for target in targets}
        for node in uses:
            if node.attr not in fields:
                raise self._make_error(
                    node, f"{record} has no {node.attr}, only {', '.join(fields)}"
                )
            if id(node) in written_ids and not fields[node.attr]:
                raise self._make_error(node, f"{record}.{node.attr} cannot be changed")
        for statement in nodes:
            if isinstance(statement, ast.Return):
                raise self._make_error(
                    statement, f"it must assign to {record}'s fields, and not return"
                )
        if sum(map(is_record_name, nodes)) > len(uses):
            raise self._make_error(
                definition, f"pass {record}'s fields to other functions, not itself"
            )
        self.used_fields = tuple(name for name in fields if any(n.attr == name for n in uses))
        self.written_fields = {node.attr for node in uses if id(node) in written_ids}

    def _make_error(self, node: ast.expr | ast.stmt, cause: str) -> Error:
        line = self._first_line + node.lineno - 1
        return Error(f"{self.function.__code__.co_filename}:{line}: in {self!r}: {cause}")

    def __repr__(self) -> str:
        return f"shader {self.function.__name__}"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle by the shader's name, or else by value: the decorator rebinds the function's name.

        In both cases repeated unpickling in one process gives one `Code`, so it compiles once.
        """
        module, name = self.function.__module__, self.function.__qualname__
        shader = getattr(sys.modules.get(module), name, None)
        if module != "__main__" and isinstance(shader, Shader) and shader.code is self:
            return _import_code, (module, name)
        import cloudpickle

        file = self.function.__code__.co_filename
        return _unpickle_code, (cloudpickle.dumps((self.function, self._fields)), file)


def _import_code(module: str, name: str) -> Code:
    shader: Shader = getattr(importlib.import_module(module), name)
    return shader.code


@functools.cache
def _unpickle_code(pickled: bytes, file: str) -> Code:
    function, fields = pickle.loads(pickled)
    # cloudpickle may drop the file's name, and Taichi compiles from the text.
    function.__code__ = function.__code__.replace(co_filename=file)
    return Code(function, fields)


def _find_field_access(target: Any, uses: list[ast.Attribute]) -> Any:
    """Return the record field access in an assignment target such as `surface.color[0]`."""
    while isinstance(target, ast.Attribute | ast.Subscript) and target not in uses:
        target = target.value
    return target


def validate_parameter(value: Any, name: str, prototype: Any) -> Any:
    """Convert `value` to the type and shape of `prototype`; `None` allows any float or vector."""
    if isinstance(prototype, int):
        return validation.make_int_validator(-(2**31))(value, name)
    values = (
        validate_rgb(value, name)
        if isinstance(value, str)
        else validation.validate_numeric_array(value, name)
    )
    shape = values.shape if prototype is None else np.shape(prototype)
    if shape not in ((), (2,), (3,), (4,)):
        raise Error(f"{name} must be a number, a colour, or two to four numbers, not shape {shape}")
    array = validation.validate_float_array(
        values if values.ndim else np.full(shape, values), name, shape or (), np.float32
    )
    return array if shape else float(array)


class Shader(Editable):
    """A function with values for its parameters, which are attributes: `shader.time = 2`.

    Calling it with keywords gives a copy with other values, which shares its compiled code.
    """

    FIELDS: ClassVar[dict[str, bool]]  # record field name to whether it is writable

    def __init__(self, function: Callable[..., None]) -> None:
        self._code = Code(function, self.FIELDS)
        if reserved := [
            name for name in self._code.defaults if hasattr(type(self), name) or name[0] == "_"
        ]:
            raise Error(f"{self._code!r} cannot have a parameter called {reserved[0]}")
        vars(self).update(self._code.defaults)

    @property
    def code(self) -> Code:
        return self._code

    def __setattr__(self, name: str, value: Any) -> None:
        if name[0] == "_" or name == "revision":
            vars(self)[name] = value
        elif name in self._code.defaults:
            prototype = self._code.defaults[name]
            vars(self)[name] = validate_parameter(value, f"{self._code!r}'s {name}", prototype)
            self._increment_revision()
        else:
            raise Error(f"{self._code!r} has no parameter {name!r}")

    def __call__(self, **values: Any) -> "Shader":
        shader = copy.copy(self)
        for name, value in values.items():
            setattr(shader, name, value)
        return shader

    def __repr__(self) -> str:
        return f"<{self._code!r}>"


class SurfaceShader(Shader):
    FIELDS: ClassVar[dict[str, bool]] = {
        **dict.fromkeys(("position", "uv", "to_eye"), False),
        **dict.fromkeys(("normal", "color", "alpha", "emission"), True),
        **dict.fromkeys(("specular", "metallic", "roughness"), True),
    }


class VertexShader(Shader):
    FIELDS: ClassVar[dict[str, bool]] = {
        **dict.fromkeys(("index", "uv"), False),
        **dict.fromkeys(("position", "normal", "color"), True),
    }

    def _compute_positions(self, shape: Any) -> Array:
        """Return the Vx3 positions that it gives `shape`. `vertex_shader`'s subclass runs it."""
        raise NotImplementedError


def surface_shader(function: Callable[..., None]) -> SurfaceShader:
    """Make a Taichi function into a shader, to assign to a material's `shader`.

        @tr.surface_shader
        def stripes(surface, frequency=8.0):
            surface.color *= 0.5 + 0.5 * ti.sin(frequency * surface.position.y)

    It runs after the material's textures and before lighting. It may read `position` (in the
    world), `uv` and `to_eye`, and change `normal`, `color`, `alpha`, `emission`, `specular`,
    `metallic` and `roughness`.
    """
    return SurfaceShader(function)
