"""Runs the CUDA backend's host code and task shapes on the CPU, with a mock driver."""

import contextlib
import ctypes
from collections import Counter

from ti_render.backend import runtime, schedule


class MockCudaDriver:
    """`CudaDriver` for device memory that is really host memory. It counts calls by name."""

    def __init__(self):
        self.call_counts = Counter()
        self.pinned_addresses = set()

    def activate(self):
        return contextlib.nullcontext()

    def copy(self, target_address, source_address, size):
        self.call_counts.update(copy=1, copied_bytes=size)
        ctypes.memmove(target_address, source_address, size)

    def clear(self, address, size):
        ctypes.memset(address, 0, size)

    def synchronize(self):
        self.call_counts.update(synchronize=1)

    def pin(self, host_address, size):
        assert host_address not in self.pinned_addresses
        self.pinned_addresses.add(host_address)
        return True

    def unpin(self, host_address):
        self.pinned_addresses.remove(host_address)


def create_emulated_device(cpu_device):
    device = runtime.Device()
    device.backend, device.is_cpu, device.cuda = "cuda", False, MockCudaDriver()
    device.schedule = schedule.CUDA._replace(grid_size=1 << 10)  # so that threads take many steps
    return device


@contextlib.contextmanager
def emulate_cuda():
    """Make the emulated device current. It keeps its compiled kernels between uses."""
    with runtime.acquire_device() as cpu_device:
        runtime._current_device = cpu_device.get_or_create(create_emulated_device)
        try:
            yield runtime._current_device
        finally:
            runtime._current_device = cpu_device
