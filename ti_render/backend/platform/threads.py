"""Pins each of Taichi's CPU worker threads to its own core.

A launch wakes the workers and then sleeps. Linux often schedules two of them on one core and leaves
the launcher's core idle, and its load balancer takes longer to react than a small frame lasts.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from ti_render.backend.types import ti


@contextlib.contextmanager
def pin_worker_threads() -> Iterator[None]:
    """Wrap `ti.init`, which starts its compiler threads and then its worker threads."""
    previous_ids = _list_thread_ids()
    yield
    new_ids, worker_count = sorted(_list_thread_ids() - previous_ids), ti.cfg.cpu_max_num_threads
    if ti.cfg.arch == ti.cpu and len(new_ids) == ti.cfg.num_compile_threads + worker_count:
        cores = os.sched_getaffinity(0)
        if len(cores) == worker_count:  # with fewer workers, other processes would pick the same
            with contextlib.suppress(OSError):
                for thread_id, core in zip(new_ids[-worker_count:], cores, strict=True):
                    os.sched_setaffinity(thread_id, {core})


def _list_thread_ids() -> set[int]:
    """Return this process's thread IDs on Linux, and an empty set elsewhere."""
    return {int(task.name) for task in Path("/proc/self/task").glob("*")}
