"""Translates the exceptions of third-party parsers."""

from collections.abc import Iterator
from contextlib import contextmanager

from ti_render.core.errors import Error


@contextmanager
def translate_library_errors(context: str) -> Iterator[None]:
    """Re-raise an exception as `Error` after `context`. Parsers raise many types on bad files."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as cause:
        raise Error(f"{context}: {str(cause) or type(cause).__name__}") from cause
