"""Attributes a kernel's compile error to the user's own Taichi function, if one caused it."""

import re
from pathlib import Path

from ti_render.core.errors import Error

_SOURCE_LOCATION = re.compile(r'File "(.+)", line (\d+):$', re.MULTILINE)
_PACKAGE_DIRECTORY = str(Path(__file__).parents[2])


def translate_compile_error(failure: Exception) -> Error | None:
    """Return an `Error` if `failure` has a source location outside ti_render and Taichi."""
    text = str(failure)
    user_locations = [
        (path, line)
        for path, line in _SOURCE_LOCATION.findall(text)
        if not path.startswith(_PACKAGE_DIRECTORY) and "taichi" not in Path(path).parts[-3:]
    ]
    if not user_locations:
        return None
    path, line = user_locations[-1]
    cause = _SOURCE_LOCATION.sub("", text).strip().splitlines()[-1]
    return Error(f"{path}:{line}: in a shader: {cause}")
