"""Imports Taichi quietly, and names its types in a way that type checkers accept too."""

import contextlib
import inspect
import io
import os
import sys
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import numpy as np

from ti_render.backend.taichi_internal.deferred import create_deferred_func, defer_unused_imports
from ti_render.core.errors import Error

__all__ = [
    *("F32", "I32", "U32", "Bool", "IVec2", "IVec3", "Mat3", "Mat4", "Ref", "Vec2", "Vec3", "Vec4"),
    *(
        "UNUSED_ARRAY",
        "AnyArray",
        "FloatArray",
        "OutputArray",
        "InputArray",
        "UntypedArray",
        "WordArray",
        "func",
        "ti",
    ),
]


def _import_taichi() -> Any:
    os.environ.setdefault("TI_SKIP_VERSION_CHECK", "ON")  # or ti.init reports to Taichi's server
    if os.name == "posix" and not {"HOME", "XDG_CACHE_HOME"} & {*os.environ}:
        home = os.path.expanduser("~")  # noqa: PTH111 (Path's raises for a user with no home)
        # Without either variable, Taichi aborts the process.
        os.environ["XDG_CACHE_HOME"] = os.devnull if home == "~" else f"{home}/.cache"
    # For each func, Taichi asks `inspect` about the importer's frame. Without this entry in its
    # cache, that searches every module each time.
    inspect.modulesbyfile["<frozen importlib._bootstrap>"] = "_frozen_importlib"
    # Taichi would import `email` to read its own wheel's tag, for a message that is discarded.
    overrides = {"TI_LOG_LEVEL": "warn", "TI_MANYLINUX2014_OK": "1"}
    if sys.stdout is sys.__stdout__:
        overrides["TI_ENABLE_PYBUF"] = "0"  # or Taichi takes the redirection below for a notebook
    overrides = {name: value for name, value in overrides.items() if name not in os.environ}
    os.environ.update(overrides)
    try:
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            warnings.simplefilter("ignore", SyntaxWarning)  # where the installer made no bytecode
            with defer_unused_imports():
                import taichi
    except ImportError as cause:
        if "libX11" not in str(cause):
            raise
        raise Error(
            "Taichi needs libX11, even with no screen: install libx11-6 (apt) or libX11 (dnf)"
        ) from None
    finally:
        for name in overrides:
            del os.environ[name]
    return taichi


ti = _import_taichi()

UNUSED_ARRAY = np.zeros(1, np.int32)  # for an argument that a launch neither reads nor writes


def func[F: Callable[..., Any]](function: F) -> F:
    """`ti.func`, with the return type left for readers: Taichi fails on a tuple of scalars."""
    del function.__annotations__["return"]
    inlined: F = create_deferred_func(ti, function)
    return inlined


if TYPE_CHECKING:
    type Bool = Any
    type I32 = Any
    type U32 = Any
    type F32 = Any
    type IVec2 = Any
    type IVec3 = Any
    type Vec2 = Any
    type Vec3 = Any
    type Vec4 = Any
    type Mat3 = Any
    type Mat4 = Any
    _T = TypeVar("_T", default=Any)
    Ref = Annotated[_T, "by reference"]
    type WordArray = Any
    type FloatArray = Any
    type InputArray = Any
    type OutputArray = Any
    type UntypedArray = Any
    type AnyArray = Any
else:
    Bool, I32, U32, F32 = ti.u1, ti.i32, ti.u32, ti.f32
    IVec2, IVec3 = (ti.types.vector(n, ti.i32) for n in (2, 3))
    Vec2, Vec3, Vec4 = (ti.types.vector(n, ti.f32) for n in (2, 3, 4))
    Mat3, Mat4 = (ti.types.matrix(n, n, ti.f32) for n in (3, 4))

    class _Reference(ti.template):
        """A parameter that is passed by reference or known at compile time: `Ref[DeviceScene]`."""

        def __getitem__(self, _):
            return self

    Ref = _Reference()
    WordArray = ti.types.ndarray(ti.i32, 1)
    FloatArray = ti.types.ndarray(ti.f32, 1)  # as `WordArray`, and allows atomic float sums
    # As `WordArray`, but host memory is copied one way only, and a `DeviceArray` may be a slice:
    InputArray = ti.types.ndarray(ti.i32, 1)  # the kernel does not write it
    OutputArray = ti.types.ndarray(ti.i32, 1)  # the kernel writes all of it, and reads none
    AnyArray = ti.types.ndarray()
    UntypedArray = ti.types.ndarray(ndim=1)  # a constant argument determines its element type
