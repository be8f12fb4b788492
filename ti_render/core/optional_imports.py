"""Imports of optional dependencies."""

import importlib
from typing import Any

from ti_render.core.errors import Error


def import_optional(module: str, extra: str, purpose: str) -> Any:
    """Import `module`, or raise an `Error` that names `purpose` and the `extra` to install."""
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as cause:
        raise Error(
            f"{purpose} needs an extra: pip install 'ti-render[{extra}]' ({cause})"
        ) from None
