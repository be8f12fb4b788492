"""A JSON object whose values are validated as they are read."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import Any

from ti_render.core import validation
from ti_render.core.errors import Error

_INTEGER_LIMIT = 2**53
_TYPE_NAMES = {dict: "an object", list: "a list", str: "a string", bool: "true or false"}


class JsonObject:
    """A JSON object of the file. `path` locates it, as in `meshes[2].primitives[0]`.

    A key that is read without a default is required. `null` counts as absent.
    """

    def __init__(self, values: Any, path: str = "") -> None:
        self.values: dict[str, Any] = _validate_type(values, dict, path or "the top level")
        self.path = path

    def __contains__(self, key: str) -> bool:
        return self.values.get(key) is not None

    def make_error(self, message: str) -> Error:
        return Error(f"{self.path}: {message}")

    @contextmanager
    def add_error_context(self) -> Iterator[None]:
        """Prefix `path` to any `Error` that the block raises."""
        try:
            yield
        except Error as cause:
            raise self.make_error(str(cause)) from cause.__cause__

    def get_string(self, key: str, default: str | None = None) -> str:
        return _validate_type(self._get_value(key, default), str, self._get_path(key))

    def get_strings(self, key: str) -> list[str]:
        return [_validate_type(value, str, name) for value, name in self._get_items(key)]

    def get_bool(self, key: str, default: bool = False) -> bool:
        if key not in self:
            return default
        return _validate_type(self.values[key], bool, self._get_path(key))

    def get_integer(self, key: str, default: int | None = None) -> int:
        value = self.values.get(key, default)
        if type(value) is int and 0 <= value < _INTEGER_LIMIT:  # fast path: formats no JSON path
            return value
        return _validate_integer(self._get_value(key, default), self._get_path(key))

    def get_number(
        self, key: str, default: float | None = None, low: float = -math.inf, high: float = math.inf
    ) -> float:
        """Return a finite number, clamped to [low, high] because exporters exceed the limits."""
        return min(
            max(_validate_number(self._get_value(key, default), self._get_path(key)), low), high
        )

    def get_numbers(
        self, key: str, default: Sequence[float], low: float = -math.inf
    ) -> list[float]:
        """Return a list of numbers, which must have the length of `default`."""
        if key not in self:
            return list(default)
        values = [max(_validate_number(value, name), low) for value, name in self._get_items(key)]
        if len(values) != len(default):
            raise Error(
                f"{self._get_path(key)} must hold {len(default)} numbers, not {len(values)}"
            )
        return values

    def get_choice[T](self, key: str, choices: Mapping[Any, T], default: Any = None) -> T:
        """Return `choices[value]` for the value of `key`."""
        value = self._get_value(key, default)
        if type(value) not in (int, float, str) or value not in choices:
            valid_choices = ", ".join(map(repr, choices))
            path = self._get_path(key)
            raise Error(
                f"{path} must be one of {valid_choices}, not {validation.describe_value(value)}"
            )
        return choices[value]

    def get_object(self, key: str) -> "JsonObject":
        """Return the object at `key`, or an empty one if it is absent."""
        return JsonObject(self._get_value(key, {}), self._get_path(key))

    def get_objects(self, key: str) -> list["JsonObject"]:
        return [JsonObject(value, name) for value, name in self._get_items(key)]

    def get_extension(self, name: str) -> "JsonObject":
        return (
            self.get_object("extensions").get_object(name) if "extensions" in self else EMPTY_OBJECT
        )

    def get_reference[T](self, key: str, table: Sequence[T]) -> T:
        """Return the item of `table` that the value of `key` indexes."""
        index = self.get_integer(key)
        return (
            table[index]
            if index < len(table)
            else _resolve_index(index, self._get_path(key), table)
        )

    def get_references[T](self, key: str, table: Sequence[T]) -> list[T]:
        return [_resolve_index(value, name, table) for value, name in self._get_items(key)]

    def _get_path(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key

    def _get_value(self, key: str, default: Any) -> Any:
        value = self.values.get(key)
        if value is None and default is None:
            raise Error(f"{self._get_path(key)} is missing")
        return default if value is None else value

    def _get_items(self, key: str) -> list[tuple[Any, str]]:
        if key not in self:
            return []
        name = self._get_path(key)
        values = _validate_type(self.values[key], list, name)
        return [(value, f"{name}[{index}]") for index, value in enumerate(values)]


def find_by_index_or_name(objects: Sequence[JsonObject], key: int | str, noun: str) -> JsonObject:
    """Return the object that a user's `key` selects. `noun` describes `objects` in an error."""
    names = [each.get_string("name", "") for each in objects]
    index = names.index(key) if isinstance(key, str) and key in names else key
    if isinstance(index, Integral) and 0 <= int(index) < len(objects):
        return objects[int(index)]
    valid_choices = ", ".join(f"{index} {name!r}" for index, name in enumerate(names)) or "none"
    raise Error(
        f"there is no {noun} {validation.describe_value(key)}: the file has {valid_choices}"
    )


def _validate_type[T](value: Any, expected_type: type[T], name: str) -> T:
    if not isinstance(value, expected_type):
        raise Error(
            f"{name} must be {_TYPE_NAMES[expected_type]}, not {validation.describe_value(value)}"
        )
    return value


def _validate_number(value: Any, name: str) -> float:
    if type(value) not in (int, float) or not abs(value) <= sys.float_info.max:
        raise Error(f"{name} must be a finite number, not {validation.describe_value(value)}")
    limit = validation.MAX_MAGNITUDE  # exporters write the largest float for "no limit"
    return min(max(float(value), -limit), limit)


def _validate_integer(value: Any, name: str) -> int:
    if type(value) not in (int, float) or not 0 <= value < _INTEGER_LIMIT or value % 1:
        raise Error(
            f"{name} must be a non-negative integer, not {validation.describe_value(value)}"
        )
    return int(value)


def _resolve_index[T](value: Any, name: str, table: Sequence[T]) -> T:
    index = _validate_integer(value, name)
    if index >= len(table):
        raise Error(f"{name} is {index}, which is out of range: there are {len(table)}")
    return table[index]


EMPTY_OBJECT = JsonObject({})
