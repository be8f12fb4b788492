"""Detects a fork of a process in which Taichi is running, whoever started it.

The child has none of Taichi's threads, so a kernel launch would block forever.
"""

import os

from ti_render.backend.taichi_internal.process_state import is_taichi_running
from ti_render.core.errors import Error

_has_inherited_taichi = False


def check_not_forked() -> None:
    if _has_inherited_taichi:
        raise Error(
            "this process was forked after Taichi had started, and a kernel would hang: "
            'start workers with multiprocessing\'s "spawn" method'
        )


def _record_fork() -> None:
    global _has_inherited_taichi
    _has_inherited_taichi |= is_taichi_running()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_record_fork)
