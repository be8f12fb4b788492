"""Gets a kernel variant from the fastest cache level that has it, and fills the others.

1. The store maps a kernel's fingerprint to Taichi's key for it, which skips Taichi's front end.
2. The store maps that key to machine code, on x86-64 Linux, which skips LLVM's code generator.
3. Taichi's own cache maps that key to LLVM IR or SPIR-V, which skips the optimisers.
"""

import contextlib
import functools
import hashlib
import os
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from ti_render.backend import kernel_cache
from ti_render.backend.cold_start import ColdStartNotice
from ti_render.backend.runtime import Device
from ti_render.backend.taichi_internal import (
    cache_index,
    compiler,
    front_end,
    machine_code,
    object_code,
    parameters,
)
from ti_render.backend.taichi_internal.cache_keys import capture_keys
from ti_render.backend.taichi_internal.cache_slots import SlotLoader
from ti_render.backend.taichi_internal.compiler import KernelSource, KernelVariant
from ti_render.backend.taichi_internal.fingerprint import (
    Fingerprint,
    UnsupportedValueError,
    compute_fingerprint,
)
from ti_render.backend.types import ti

# A kernel with fewer lines compiles in less time than another process takes to start.
_MIN_DELEGATED_LINE_COUNT = 500
_KEY_SUFFIX = ".key"
_POLL_SECONDS = 1 / 30
# Several times the compile time. It limits the delay that a suspended process can cause.
_LOCK_TIMEOUT_SECONDS_PER_LINE = 0.01


class KernelLoader:
    """For `Device.get_or_create`.

    Attributes:
        is_cold: Whether the cache was empty, or has lacked a kernel in this process.
    """

    def __init__(self, device: Device) -> None:
        self._device, self._program = device, device.taichi.program
        self._directory = Path(ti.cfg.offline_cache_file_path)
        self._store = kernel_cache.open_store()
        self._slot_keys = kernel_cache.prepare_slots(self._store).keys
        self._slots = SlotLoader(self._program, self._directory, self._slot_keys)
        self._notice = ColdStartNotice(device.backend)
        self._has_checked_cache = False
        self.is_cold = not self._store.has_entries(_KEY_SUFFIX)
        self._can_delegate = bool(ti.cfg.offline_cache)
        is_cacheable = device.is_cpu and not ti.cfg.print_kernel_asm
        self._cpu = machine_code.describe_cpu() if is_cacheable else None

    def load_or_compile(self, variant: KernelVariant) -> tuple[Any, Any]:
        """Return a Taichi kernel that has the variant's parameters, and the compiled data."""
        fingerprint = self.compute_fingerprint(variant)
        binary = None if fingerprint is None else self._load(fingerprint.digest)
        if binary is None and (fingerprint is not None or not ti.cfg.offline_cache):
            self._notice.log_once()
            self.is_cold = True
            if fingerprint is not None and (on_wait := self._device.while_waiting) is not None:
                binary = self._compile_in_other_process(variant, fingerprint, on_wait)
        if binary is None:
            with self._lock_variant(fingerprint):
                if fingerprint is None or (binary := self._load(fingerprint.digest)) is None:
                    return self._compile(variant, fingerprint)
        return compiler.declare_kernel(self._device, variant).kernel, binary

    def compile_concurrently(self, variants: list[KernelVariant]) -> None:
        """Compile the largest uncached variant here, while another process compiles the rest."""
        if self._device.while_waiting is not None or _count_usable_cores() == 1:
            return
        missing = [
            (variant, fingerprint)
            for variant in variants
            if (fingerprint := self.compute_fingerprint(variant)) is not None
            and self._should_delegate(fingerprint)
            and not self._has_key(fingerprint)
        ]
        if len(missing) > 1:
            *smaller, largest = sorted(missing, key=lambda each: each[1].inlined_line_count)
            self._notice.log_once()
            with self._start_compile_process(smaller) as process:
                with self._lock_variant(largest[1]):
                    if not self._has_key(largest[1]):
                        self._compile(*largest)
                if process is not None:
                    process.wait()

    def compute_fingerprint(self, variant: KernelVariant) -> Fingerprint | None:
        """Return `None` if the variant has none, or if there is no cache to use it with."""
        if not self._slot_keys:
            return None
        device = self._device
        # A slot's key covers the GPU's capabilities. Taichi builds the CPU count into each loop.
        platform = device.backend, device.page_words, self._slot_keys[0], os.cpu_count()
        inputs = (
            platform,
            compiler.describe_settings(device),
            compiler.describe_arguments(variant),
            parameters.declare_parameter,
            _hash_module_files(compiler, front_end),
        )
        try:
            return compute_fingerprint(variant.function, inputs)
        except UnsupportedValueError:
            return None

    def _has_key(self, fingerprint: Fingerprint) -> bool:
        return self._store.read(fingerprint.digest + _KEY_SUFFIX) is not None

    def _lock_variant(
        self, fingerprint: Fingerprint | None
    ) -> contextlib.AbstractContextManager[None]:
        """Wait for any process that is compiling this variant, if its result could be loaded."""
        if fingerprint is None or not self._can_save_machine_code():
            return contextlib.nullcontext()
        timeout_seconds = fingerprint.inlined_line_count * _LOCK_TIMEOUT_SECONDS_PER_LINE
        return self._store.lock(fingerprint.digest, timeout_seconds)

    def _load(self, digest: str) -> Any | None:
        if (stored_key := self._store.read(digest + _KEY_SUFFIX)) is None:
            return None
        key = stored_key.decode()
        if kernel_file := self._read_machine_code(key):
            return self._slots.load_kernel(kernel_file)
        if kernel_file is None and self._can_save_machine_code():
            return None
        for directory in self._store.cache_directories:
            with contextlib.suppress(OSError):  # Taichi verifies the file's digest
                kernel_file = cache_index.get_kernel_path(directory, key).read_bytes()
                return self._slots.load_kernel(kernel_file)
        return None

    def _compile_in_other_process(
        self, variant: KernelVariant, fingerprint: Fingerprint, on_wait: Callable[[], object]
    ) -> Any | None:
        """Return `None` if the variant is too small for that, or if the process fails."""
        if not self._should_delegate(fingerprint):
            return None
        with self._start_compile_process([(variant, fingerprint)]) as process:
            while process is not None and process.poll() is None:
                on_wait()
                time.sleep(_POLL_SECONDS)
        binary = self._load(fingerprint.digest)
        self._can_delegate = binary is not None
        return binary

    def _should_delegate(self, fingerprint: Fingerprint) -> bool:
        return self._can_delegate and fingerprint.inlined_line_count >= _MIN_DELEGATED_LINE_COUNT

    def _start_compile_process(self, variants: list[tuple[KernelVariant, Fingerprint]]) -> Any:
        from ti_render.backend.taichi_internal import compile_process  # deferred: rarely needed

        requests = [
            compile_process.CompileRequest(
                function.__module__, function.__name__, arguments, digest
            )
            for (function, _, _, arguments), (digest, _) in variants
        ]
        return compile_process.start_compile_process(self._device.backend, requests)

    def _compile(self, variant: KernelVariant, fingerprint: Fingerprint | None) -> tuple[Any, Any]:
        if not self._has_checked_cache and ti.cfg.offline_cache:
            self._has_checked_cache = True
            kernel_cache.remove_damaged_entries(self._directory)
            self._store.evict_least_recently_used(ti.cfg.offline_cache_max_size_of_files)
        device = self._device
        source = compiler.run_front_end(device, variant)
        binary, assembly = self._run_back_end(source)
        if not self._slot_keys or (key := self._get_key(source)) is None:
            return source.kernel, binary
        if not cache_index.get_kernel_path(self._directory, key).exists():
            self._notice.log_once()
        kernel_file = self._read_machine_code(key)
        if kernel_file is None and self._can_save_machine_code():
            if assembly is None:  # Taichi had the IR, and prints assembly only when it optimises
                source = compiler.run_front_end(device, variant)
                binary, assembly = self._run_back_end(source, bypasses_cache=True)
            if assembly is not None:
                kernel_file = self._create_kernel_file(source, assembly)
                self._store.write(self._get_machine_code_name(key), kernel_file)
        # The digest would be wrong if another thread had changed a constant meanwhile.
        if fingerprint is not None and fingerprint == self.compute_fingerprint(variant):
            self._store.write(fingerprint.digest + _KEY_SUFFIX, key.encode())
        loaded_binary = self._slots.load_kernel(kernel_file) if kernel_file else None
        return source.kernel, binary if loaded_binary is None else loaded_binary

    def _create_kernel_file(self, source: KernelSource, text: str) -> bytes:
        """Return `b""` if the assembly `text` is unsuitable."""
        if (assembly := machine_code.prepare_assembly(text, source.name)) is None:
            return b""
        return object_code.create_kernel_file(
            self._program, self._slots.load_kernel, assembly, source.is_array_parameter
        )

    def _run_back_end(
        self, source: KernelSource, bypasses_cache: bool = False
    ) -> tuple[Any, str | None]:
        """Return the compiled data, and the assembly if it was captured."""
        run = functools.partial(compiler.run_back_end, self._device, source, bypasses_cache)
        if not self._can_save_machine_code():
            return run(), None
        return machine_code.capture_assembly(self._program.config(), run)

    def _get_key(self, source: KernelSource) -> str | None:
        """Request a compiled kernel again, which only logs its key."""
        with contextlib.suppress(OSError):
            with capture_keys() as keys:
                compiler.run_back_end(self._device, source)
            return keys[0] if len(keys) == 1 else None
        return None

    def _can_save_machine_code(self) -> bool:
        return (
            self._cpu is not None
            and ti.cfg.offline_cache
            and self._slots.has_unused_slots
            and machine_code.can_capture_assembly()
        )

    def _read_machine_code(self, key: str) -> bytes | None:
        """Return a kernel file, `b""` if the assembly was unsuitable, or else `None`."""
        return None if self._cpu is None else self._store.read(self._get_machine_code_name(key))

    def _get_machine_code_name(self, key: str) -> str:
        identity = f"{key} {self._cpu} {_hash_module_files(machine_code, object_code)}"
        return f"{hashlib.sha256(identity.encode()).hexdigest()}.code"


def _count_usable_cores() -> int:
    """Taichi's thread count is lower than the machine's in a batch worker."""
    return min(
        int(ti.cfg.cpu_max_num_threads), getattr(os, "process_cpu_count", os.cpu_count)() or 1
    )


@functools.cache
def _hash_module_files(*modules: ModuleType) -> str:
    sources = (Path(str(module.__file__)).read_bytes() for module in modules)
    return hashlib.sha256(b"".join(sources)).hexdigest()
