"""The `mujoco` module, and NumPy views of the struct arrays in an `MjvScene`.

The bindings create a Python object for each field that is read, which costs more than rendering.
"""

import ctypes
import functools
from typing import Any

import numpy as np

from ti_render.core.errors import Error
from ti_render.core.optional_imports import import_optional
from ti_render.core.validation import Array

mujoco = import_optional("mujoco", "mujoco", "a MuJoCo model")

_SCALAR_TYPES = {"int": np.int32, "float": np.float32, "mjtByte": np.uint8, "mjtBool": np.uint8}


@functools.cache
def get_struct_dtype(name: str) -> np.dtype[Any]:
    """Return the layout of a C struct, from the declarations that the bindings ship."""
    structs = import_optional("mujoco.introspect.structs", "mujoco", "a MuJoCo model").STRUCTS
    fields: list[Any] = []
    for field in structs[name].fields:
        extents: tuple[int, ...] = getattr(field.type, "extents", ())
        scalar = (field.type.inner_type if extents else field.type).name
        is_text = scalar == "char"
        fields.append(
            (field.name, f"S{extents[0]}")
            if is_text
            else (field.name, _SCALAR_TYPES[scalar], extents)
        )
    return np.dtype(fields, align=True)


def _view_structs(first: Any, name: str, count: int) -> Array:
    """Return `count` consecutive structs from `first` on. The array keeps their owner alive."""
    dtype = get_struct_dtype(name)
    addresses = {
        getattr(first, field).ctypes.data - offset
        for field, (field_dtype, offset, *_) in (dtype.fields or {}).items()
        if field_dtype.shape
    }
    if len(addresses) != 1:
        raise Error(f"MuJoCo {mujoco.__version__} declares a layout of {name} that it does not use")
    memory: Any = (ctypes.c_char * (count * dtype.itemsize)).from_address(addresses.pop())
    memory.owner = first
    return np.frombuffer(memory, dtype)


class SceneStructs:
    """Live views of an `MjvScene`'s `mjvGeom`, `mjvLight` and `mjvGLCamera` structs."""

    def __init__(self, scene: Any) -> None:
        self.scene = scene
        self._geoms = _view_structs(scene.geoms[0], "mjvGeom", scene.maxgeom)
        self._lights = _view_structs(scene.lights[0], "mjvLight", len(scene.lights))
        self.cameras = _view_structs(scene.camera[0], "mjvGLCamera", 2)

    @property
    def geoms(self) -> Array:
        return self._geoms[: max(self.scene.ngeom, 0)]

    @property
    def lights(self) -> Array:
        return self._lights[: max(self.scene.nlight, 0)]
