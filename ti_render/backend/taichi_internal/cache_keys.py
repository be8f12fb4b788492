"""Finds the keys under which Taichi caches kernels. It reveals them only in its debug log."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator

from ti_render.backend.types import ti

# On Windows, the logger keeps its own handle to the console, which cannot be redirected.
CAN_CAPTURE_KEYS = os.name == "posix"

_LOG_LEVELS = ("trace", "debug", "info", "warn", "error", "critical", "off")
_DEBUG_MESSAGE = re.compile(rb"(?:\x1b\[\d+m)*\[D \d\d/\d\d/\d\d .*\n")
_KEY = re.compile(rb"\[kernel_compilation_manager.*\(key='(T\w{64})'\)")
_STDERR = 2


@contextlib.contextmanager
def set_log_level(level: str) -> Iterator[None]:
    core = ti._lib.core
    previous_level = next(filter(core.logging_effective, _LOG_LEVELS))
    core.set_logging_level(level)
    try:
        yield
    finally:
        core.set_logging_level(previous_level)


@contextlib.contextmanager
def capture_keys() -> Iterator[list[str]]:
    """Yield a list that afterwards holds the key of each kernel that the block compiled or loaded.

    Whatever other threads write to stderr meanwhile is forwarded afterwards, so the block should be
    brief. Raises `OSError` if stderr cannot be redirected.
    """
    keys: list[str] = []
    with tempfile.TemporaryFile() as log:
        original_stderr = os.dup(_STDERR)
        try:
            os.dup2(log.fileno(), _STDERR)
            with set_log_level("debug"):
                yield keys
        finally:
            os.dup2(original_stderr, _STDERR)
            os.close(original_stderr)
            log.seek(0)
            output = log.read()
            keys += map(bytes.decode, _KEY.findall(output))
            if other_output := _DEBUG_MESSAGE.sub(b"", output):
                os.write(_STDERR, other_output)
