"""Reports whether Taichi is running, without importing it."""

import sys


def is_taichi_running() -> bool:
    runtime = getattr(sys.modules.get("taichi.lang.impl"), "pytaichi", None)
    return getattr(runtime, "prog", None) is not None
