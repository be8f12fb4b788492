"""Starts Taichi on the chosen backend, or joins the runtime that the user has started."""

import contextlib
import io
import logging
import math
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

from ti_render.backend import kernel_cache, schedule
from ti_render.backend.platform import cuda, forks, threads, vulkan
from ti_render.backend.platform.float_environment import preserve_float_environment
from ti_render.backend.taichi_internal.program import TaichiProgram, is_arch_supported
from ti_render.backend.types import ti
from ti_render.core import memory, validation
from ti_render.core.errors import Error

BACKENDS = ("cpu", "cuda", "vulkan", "metal")
UNAVAILABLE_REASONS = {
    "cuda": "no NVIDIA GPU and driver were found",
    "vulkan": "no Vulkan driver was found",
    "metal": "it needs macOS",
}
_MAX_PAGE_BYTES = 1 << 30

_log = logging.getLogger("ti_render")
_lock = threading.RLock()  # Taichi compiles and launches from one thread at a time
_current_device: "Device | None" = None


class Device:
    """One lifetime of Taichi's runtime. Everything stored on it is lost when `ti.init` runs again.

    Attributes:
        cuda: The driver on the CUDA backend, else `None`.
        page_words: The size of the largest GPU buffer, a power of two.
        uses: How many times the device has been acquired.
        compiling_seconds: The total time spent compiling kernels.
        before_compiling: Called before each compilation, so that a viewer can announce it.
        while_compiling: Wraps each compilation, so that a batch can suspend its timeout.
        while_waiting: If set, large kernels compile in another process, and this is called
            repeatedly meanwhile, so that a viewer can respond.
        timings: Seconds by kernel name, while `profile_kernels` is active.
    """

    def __init__(self) -> None:
        self.backend = _get_running_backend()
        self.taichi = TaichiProgram()
        self.is_cpu = self.backend == "cpu"
        self.cuda = cuda.CudaDriver() if self.backend == "cuda" else None
        self.schedule = {"cpu": schedule.CPU, "cuda": schedule.CUDA}.get(self.backend, schedule.GPU)
        if self.backend == "vulkan" and vulkan.is_software_driver():
            self.schedule = schedule.SOFTWARE_VULKAN
        max_bytes = vulkan.get_max_buffer_bytes() if self.backend == "vulkan" else math.inf
        self.page_words = 1 << (int(min(max_bytes, _MAX_PAGE_BYTES)) // 4).bit_length() - 1
        self.uses = 0
        self.compiling_seconds = 0.0
        self.before_compiling: Callable[[], object] | None = None
        self.while_compiling: Callable[[], contextlib.AbstractContextManager[None]]
        self.while_compiling = contextlib.nullcontext
        self.while_waiting: Callable[[], object] | None = None
        self.timings: dict[str, float] | None = None
        self._shared: dict[Callable[[Device], Any], Any] = {}

    def check_page_limit(self, word_count: int, max_page_count: int) -> None:
        if not self.schedule.is_cpu and word_count > max_page_count * self.page_words:
            raise Error(
                f"this scene needs an array of {word_count >> 18} MiB, but the GPU's limit is "
                f"{max_page_count * self.page_words >> 18}: use the cpu backend"
            )

    @property
    def is_alive(self) -> bool:
        return self.taichi.is_alive

    def synchronize(self) -> None:
        """Wait until all launched kernels have finished."""
        self.taichi.synchronize()

    def get_or_create[T](self, factory: Callable[["Device"], T]) -> T:
        """Return this device's one `factory(self)`, which is created on first use."""
        if factory not in self._shared:
            self._shared[factory] = factory(self)
        instance: T = self._shared[factory]
        return instance


def init(backend: str | None = None, *, gpu: int | None = None) -> str:
    """Start on `backend`, and return the name of the one in use. Calling this is optional.

    Args:
        backend: `auto`, `cpu`, `cuda`, `vulkan` or `metal`. The default is the environment's
            `TI_RENDER_BACKEND`, or else `auto`. `auto` keeps a running Taichi; otherwise it takes
            the first that starts of CUDA, a real GPU through Vulkan or Metal, and the CPU. Any
            other backend that does not start is an error.
        gpu: The index of the CUDA or Vulkan device to use. It must be given before Taichi starts.
    """
    global _current_device
    source = "backend" if backend is not None else "TI_RENDER_BACKEND"
    requested = backend if backend is not None else (os.environ.get(source) or "auto").lower()
    validation.make_choice_validator("auto", *BACKENDS)(requested, source)
    gpu = validation.allow_none(validation.make_int_validator(0))(gpu, "gpu")
    forks.check_not_forked()
    with _lock:
        if gpu is not None and ti.cfg is not None:
            raise Error(f"cannot select gpu={gpu}: Taichi is already running")
        if _current_device is None or not _current_device.is_alive:
            may_use_cuda = requested in ("auto", "cuda") or ti.cfg is not None
            with cuda.preserve_context() if may_use_cuda else contextlib.nullcontext():
                if ti.cfg is None:
                    _start_requested(requested, gpu)
                _current_device = Device()
        if backend not in (None, "auto", _current_device.backend):
            raise Error(
                f"cannot use the {backend} backend: Taichi is already running on "
                f"{_current_device.backend}. Choose a backend before the first render, or call "
                "taichi.reset() first"
            )
        return _current_device.backend


@contextlib.contextmanager
def acquire_device() -> Iterator[Device]:
    """Lock the device for the calling thread, starting it if necessary."""
    forks.check_not_forked()
    with _lock:
        if _current_device is None or not _current_device.is_alive:
            init()
        device = _current_device
        assert device is not None
        device.uses += 1
        with (
            device.cuda.activate() if device.cuda else contextlib.nullcontext(),
            memory.translate_memory_error(),
        ):
            yield device


def is_available(backend: str) -> bool:
    if backend == "cuda" and not cuda.count_devices():
        return False
    if backend == "vulkan" and not vulkan.has_driver():
        return False  # Taichi's own probe would print errors
    return is_arch_supported(backend)


def select_backend() -> str:
    """Return the backend that `auto` tries first."""
    return next(_iterate_automatic_backends())


def _iterate_automatic_backends() -> Iterator[str]:
    """Yield the available backends, fastest first. Software Vulkan is slower than the CPU."""
    if is_available("cuda"):
        yield "cuda"
    if vulkan.has_suitable_gpu() and is_available("vulkan"):
        yield "vulkan"
    if is_available("metal"):
        yield "metal"
    yield "cpu"


def _start_requested(requested: str, gpu: int | None) -> None:
    if gpu is not None:  # `auto` would otherwise hide a wrong index by falling back to the CPU
        if requested == "auto":
            requested = "cuda" if cuda.is_driver_installed() else "vulkan"
        if requested not in ("cuda", "vulkan"):
            raise Error(f"gpu={gpu} needs the cuda or vulkan backend, not {requested}")
        (cuda if requested == "cuda" else vulkan).select_device(gpu)
    if requested != "auto":
        if not is_available(requested):
            raise Error(
                f"the {requested} backend is not available: {UNAVAILABLE_REASONS[requested]}"
            )
        _start_backend(requested)
        return
    for backend in _iterate_automatic_backends():
        try:
            _start_backend(backend)
            return
        except Error as error:
            if backend == "cpu":
                raise
            _log.warning("ti_render: %s; trying the next backend", error)


def _start_backend(backend: str, is_restart: bool = False) -> None:
    arch_override = os.environ.pop("TI_ARCH", None)  # would silently replace the chosen backend
    try:
        with (
            contextlib.redirect_stdout(io.StringIO()),
            threads.pin_worker_threads(),
            preserve_float_environment(),
        ):
            ti.init(arch=getattr(ti, backend), enable_fallback=False, log_level="error")
    except RuntimeError as cause:
        ti.reset()
        raise Error(f"the {backend} backend failed to start: {cause}") from cause
    finally:
        if arch_override is not None:
            os.environ["TI_ARCH"] = arch_override
    if kernel_cache.prepare_directory() and not is_restart:
        _start_backend(backend, is_restart=True)


def _get_running_backend() -> str:
    for backend in BACKENDS:
        if ti.cfg.arch == getattr(ti, backend):
            return backend
    raise Error(f"Taichi is running on {ti.cfg.arch.name}; ti_render needs {', '.join(BACKENDS)}")
