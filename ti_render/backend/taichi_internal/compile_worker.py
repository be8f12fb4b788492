"""The process that `compile_process` starts. It reads a backend and requests from stdin."""

import gc
import importlib
import pickle
import sys

from ti_render.backend import runtime
from ti_render.backend.taichi_internal.loader import KernelLoader
from ti_render.backend.types import ti


def main() -> None:
    backend, requests = pickle.load(sys.stdin.buffer)
    runtime.init(backend)
    with runtime.acquire_device() as device:
        loader = device.get_or_create(KernelLoader)
        for request in requests:
            kernel = getattr(importlib.import_module(request.module_name), request.kernel_name)
            variant = kernel.create_variant(request.arguments)
            fingerprint = loader.compute_fingerprint(variant)
            if fingerprint is None or fingerprint.digest != request.digest:
                sys.exit(f"{request.kernel_name} has other source or settings in the parent")
            loader.load_or_compile(variant)
    ti.reset()  # writes Taichi's cache
    gc.freeze()  # skips the collection at exit
