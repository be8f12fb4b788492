"""Checks for available memory before large allocations.

Linux overcommits: it grants almost any allocation, and the OOM killer ends the process when the
pages are touched. Large jobs therefore check first; `MemoryError` covers only underestimates.
"""

import contextlib
import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from ti_render.core.errors import Error

_MIN_CHECKED_BYTES = 64 << 20  # reading /proc takes as long as rendering a small frame
_CGROUP_LIMIT_PATHS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def check_available(byte_count: int, description: str) -> None:
    """Raise `Error`, naming `description`, if `byte_count` more bytes cannot be allocated."""
    if byte_count >= _MIN_CHECKED_BYTES and byte_count > (available := get_available_bytes()):
        raise Error(
            f"{description} needs about {_format_bytes(byte_count)} of memory, "
            f"but {_format_bytes(available)} is free"
        )


def format_memory_error(cause: MemoryError) -> str:
    return f"out of memory: {cause}" if str(cause) else "out of memory"


@contextlib.contextmanager
def translate_memory_error() -> Iterator[None]:
    """Convert a `MemoryError` into an `Error`."""
    try:
        yield
    except MemoryError as cause:
        raise Error(format_memory_error(cause)) from cause


def get_available_bytes() -> float:
    """Return the minimum of the headroom under physical memory, the cgroup limit and RLIMIT_AS."""
    if sys.platform == "win32":
        return math.inf  # Windows does not overcommit
    import resource

    meminfo, process_status = (
        _read_proc_sizes("/proc/meminfo"),
        _read_proc_sizes("/proc/self/status"),
    )
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    headrooms = [meminfo.get("MemAvailable", installed) + meminfo.get("SwapFree", 0)]
    for limit in map(_read_text, _CGROUP_LIMIT_PATHS):
        if limit.strip().isdigit():
            headrooms.append(int(limit) - process_status.get("RssAnon", 0))
    if (address_limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        headrooms.append(address_limit - process_status.get("VmSize", 0))
    return max(min(headrooms), 0)


def get_address_space_bytes() -> int:
    """Return this process's virtual size, or 0 on a system without /proc."""
    return _read_proc_sizes("/proc/self/status").get("VmSize", 0)


def _read_proc_sizes(path: str) -> dict[str, int]:
    """Parse the `Name: N kB` lines of a /proc file into bytes by name."""
    return {
        name: int(size) << 10 for name, size in re.findall(r"(\w+):\s+(\d+) kB", _read_text(path))
    }


def _read_text(path: str) -> str:
    """Return the file's text, or "" on a system that lacks it."""
    try:
        return Path(path).read_text("ascii", "replace")
    except OSError:
        return ""


def _format_bytes(byte_count: float) -> str:
    return (
        f"{byte_count / 2**30:,.1f} GiB" if byte_count >= 2**30 else f"{byte_count / 2**20:.0f} MiB"
    )
