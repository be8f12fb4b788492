"""A monotonic clock that excludes kernel compilation time."""

import time

from ti_render.backend import runtime
from ti_render.backend.runtime import Device

_device: Device | None = None
_compiling_seconds_before = 0.0  # total on devices that `ti.init` has since replaced


def get_time_excluding_compilation() -> float:
    """Return `time.perf_counter()` minus all the seconds spent compiling so far."""
    global _device, _compiling_seconds_before
    with runtime.acquire_device() as device:
        if _device is not None and _device is not device:
            _compiling_seconds_before += _device.compiling_seconds
        _device = device
        return time.perf_counter() - _compiling_seconds_before - device.compiling_seconds
