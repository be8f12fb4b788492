"""Change tracking: validated attributes whose assignment increments a revision number."""

import itertools
from typing import Any, ClassVar

import numpy as np

from ti_render.core.errors import Error
from ti_render.core.validation import Validator, make_read_only

_revision_counter = itertools.count(1)
_last_revision = 0


def allocate_revision() -> int:
    """Return a revision greater than every earlier one in this process."""
    global _last_revision
    _last_revision = revision = next(_revision_counter)
    return revision


def get_last_revision() -> int:
    """Return the most recently allocated revision, which changes on any edit to any object."""
    return _last_revision


class Editable:
    """Base class for objects that get a new `revision` on each assignment to an `Attribute`.

    `latest_revision` is the maximum revision over all instances of a direct subclass (all
    materials, all lights), so a frame detects in O(1) that none of them has changed.
    """

    latest_revision: ClassVar[int] = 0
    _category: ClassVar[type["Editable"]]
    revision = 0

    def __init_subclass__(cls) -> None:
        if Editable in cls.__bases__:
            cls._category = cls

    def __setattr__(self, name: str, value: Any) -> None:
        """Reject unknown names, so that a misspelt assignment is not silently ignored."""
        if name[0] != "_" and not hasattr(type(self), name):
            raise Error(f"a {type(self).__name__} has no attribute {name!r}")
        object.__setattr__(self, name, value)

    def _increment_revision(self) -> None:
        self.__dict__["revision"] = self._category.latest_revision = allocate_revision()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Make the arrays of copied and unpickled objects read-only, and allocate a revision."""
        for name, value in state.items():
            self.__dict__[name] = make_read_only(value) if isinstance(value, np.ndarray) else value
        self.revision = allocate_revision()


class Attribute[T]:
    """Descriptor for an attribute of an `Editable`, whose values pass through `validator`.

    `default` is the value before the first assignment, and the default of a dataclass field.
    """

    def __init__(self, validator: Validator[T], default: Any = None) -> None:
        self._validator, self._default = validator, default
        self._validated_default: tuple[T, ...] = ()

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Editable | None, owner: type | None = None) -> T:
        value: T = (
            self._default if instance is None else instance.__dict__.get(self._name, self._default)
        )
        return value

    def __set__(self, instance: Editable, value: Any) -> None:
        is_default = value is self._default
        if is_default and self._validated_default:
            value = self._validated_default[0]
        else:
            value = self._validator(value, f"{type(instance).__name__}.{self._name}")
            if is_default:  # cached: a file may have thousands of materials, with dozens each
                self._validated_default = (value,)
        instance.__dict__[self._name] = value
        instance._increment_revision()
