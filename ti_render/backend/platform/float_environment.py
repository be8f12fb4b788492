"""Keeps `ti.init` from changing the calling thread's floating-point environment.

It enables flush-to-zero, after which the user's own Python and NumPy code would lose denormals.
"""

import contextlib
import ctypes
import sys
from collections.abc import Iterator

_FENV_BYTES = 256  # larger than any platform's fenv_t


@contextlib.contextmanager
def preserve_float_environment() -> Iterator[None]:
    """Restore the environment on exit. Threads that start in between keep Taichi's."""
    c_library = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    environment = ctypes.create_string_buffer(_FENV_BYTES)
    c_library.fegetenv(environment)
    try:
        yield
    finally:
        c_library.fesetenv(environment)
