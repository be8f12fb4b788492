"""Prepares Taichi's cache directory, and keeps its state from slowing or crashing a run."""

import atexit
import contextlib
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ti_render.backend.kernel_store import KernelStore
from ti_render.backend.taichi_internal import cache_index, cache_keys, cache_slots
from ti_render.backend.types import ti
from ti_render.core.errors import escape_control_characters

_SIGNATURES_NAME = "ti_render.verified"
_LOCK_NAME = "ticache.lock"
_STALE_LOCK_SECONDS = 60  # Taichi holds its lock only while it reads or writes the cache
_LOCK_TIMEOUT_SECONDS = 3.0
_MAX_SLOT_SET_COUNT = 4  # for each backend; GPUs with different capabilities need different sets
_log = logging.getLogger("ti_render")
_read_only_directories: dict[Path, Path] = {}  # by the temporary directory that replaces each


class Slots(NamedTuple):
    """The keys of `cache_slots`. If they are new, Taichi can use them only after `ti.init`."""

    keys: list[str]
    are_new: bool = False


def prepare_directory() -> bool:
    """Create the cache directory and remove a stale lock, or else disable the cache.

    Call this between `ti.init` and the first kernel, which is when Taichi opens the cache. Returns
    whether Taichi should be started again, to read an index that has just been given its slots.
    """
    directory = Path(ti.cfg.offline_cache_file_path)
    with contextlib.suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
        lock_path = directory / _LOCK_NAME  # a killed process leaves it, which disables caching
        if _get_age_seconds(lock_path) > _STALE_LOCK_SECONDS:
            lock_path.unlink()
    if not os.access(directory, os.W_OK):
        _disable_cache(directory)
    return prepare_slots(open_store()).are_new and bool(ti.cfg.offline_cache)


def get_writable_directory() -> Path | None:
    """Return the cache directory, or `None` if new kernels are not saved."""
    return Path(ti.cfg.offline_cache_file_path) if ti.cfg.offline_cache else None


def open_store() -> KernelStore:
    directory = Path(ti.cfg.offline_cache_file_path)
    return KernelStore(directory, _read_only_directories.get(directory))


def prepare_slots(store: KernelStore) -> Slots:
    """Add the slots to Taichi's index, and make Taichi read it. With no cache, there are none."""
    if not (cache_keys.CAN_CAPTURE_KEYS and (ti.cfg.offline_cache or store.has_read_only_files)):
        return Slots([])
    directory, name = store.cache_directories[-1], f"{ti.cfg.arch.name}.slots"
    slot_sets = (store.read(name) or b"").decode().splitlines()
    try:
        _add_slots(directory, " ".join(slot_sets).split())
        _wait_until_unlocked(directory)  # if Taichi finds it locked, it ignores the whole cache
        first_keys = cache_slots.discover_slot_keys(1)
        for keys in map(str.split, slot_sets):
            if keys[:1] == first_keys:
                return Slots(keys)
        if keys := cache_slots.discover_slot_keys():
            slot_sets = [" ".join(keys), *slot_sets][:_MAX_SLOT_SET_COUNT]
            store.write(name, "\n".join(slot_sets).encode())
            _add_slots(directory, keys)
    except OSError:
        return Slots([])
    return Slots(keys, are_new=bool(keys))


def log_unwritable_directory() -> None:
    if directory := _read_only_directories.get(Path(ti.cfg.offline_cache_file_path)):
        _log.warning(
            "ti_render: cannot write %s, so kernels are compiled in every run; "
            "set TI_OFFLINE_CACHE_FILE_PATH to another directory",
            escape_control_characters(str(directory)),
        )


def remove_damaged_entries(directory: Path) -> None:
    """Remove truncated, corrupt and missing kernels from the cache, so that they are saved again.

    Taichi never rewrites a kernel whose key is in its index, even if the file does not load.
    """
    with contextlib.suppress(OSError):  # a read-only or full disk, or the lock is held
        signatures_path = directory / _SIGNATURES_NAME
        previous = _read_signatures(signatures_path)
        entries = cache_index.read_index(directory)
        current = _verify_entries(directory, entries or [], previous)
        if entries is None or len(current) < sum(not entry.is_slot for entry in entries):
            with _acquire_lock(directory):
                current = _rebuild_index(directory, current)
        if current != previous:
            signatures_path.write_text("".join(f"{key} {current[key]}\n" for key in current))


def _add_slots(directory: Path, keys: list[str]) -> None:
    entries = cache_index.read_index(directory)
    if entries is not None and {entry.key for entry in entries}.issuperset(keys):
        return
    directory.mkdir(parents=True, exist_ok=True)
    with _acquire_lock(directory, _LOCK_TIMEOUT_SECONDS):
        if cache_index.read_index(directory) is None:
            _rebuild_index(directory, {})
        entries_by_key = {entry.key: entry for entry in cache_index.read_index(directory) or []}
        entries_by_key |= {key: cache_index.create_slot_entry(key) for key in keys}
        cache_index.write_index(directory, list(entries_by_key.values()))


def _read_signatures(path: Path) -> dict[str, str]:
    """Return the signature of each verified file by key. A damaged line matches no file."""
    try:
        lines = path.read_text(errors="replace").splitlines()
    except FileNotFoundError:
        return {}
    return dict(line.partition(" ")[::2] for line in lines)


def _verify_entries(
    directory: Path, entries: list[cache_index.CacheEntry], verified: dict[str, str]
) -> dict[str, str]:
    """Return the signature (size and modification time) of each intact kernel file, by key.

    Files whose signature is in `verified` are not hashed again: the cache holds up to 100 MB.
    """
    signatures = {}
    for entry in entries:
        if entry.is_slot:
            continue
        path = cache_index.get_kernel_path(directory, entry.key)
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            signature = f"{status.st_size} {status.st_mtime_ns}"
            if verified.get(entry.key) == signature or cache_index.verify_kernel_file(path):
                signatures[entry.key] = signature
    return signatures


def _rebuild_index(directory: Path, verified: dict[str, str]) -> dict[str, str]:
    """Keep only the intact entries and their files, and return their signatures."""
    entries = cache_index.read_index(directory) or []  # another process may have been writing it
    signatures = _verify_entries(directory, entries, verified)
    entries = [entry for entry in entries if entry.is_slot or entry.key in signatures]
    valid_keys = {entry.key for entry in entries}
    for path in directory.glob(f"T*{cache_index.KERNEL_SUFFIX}"):
        if path.stem not in valid_keys:
            path.unlink(missing_ok=True)
    cache_index.write_index(directory, entries)
    return signatures


@contextlib.contextmanager
def _acquire_lock(directory: Path, timeout_seconds: float = 0.0) -> Iterator[None]:
    """Hold Taichi's lock, which is the existence of a file. Raises `FileExistsError` if held."""
    lock_path = directory / _LOCK_NAME
    deadline = time.monotonic() + timeout_seconds
    while True:
        try:
            lock_path.touch(exist_ok=False)
            break
        except FileExistsError:
            if time.monotonic() >= deadline or _get_age_seconds(lock_path) > timeout_seconds:
                raise
            time.sleep(0.005)
    try:
        yield
    finally:
        lock_path.unlink()


def _get_age_seconds(path: Path) -> float:
    try:
        return time.time() - path.stat().st_mtime
    except FileNotFoundError:
        return 0.0


def _wait_until_unlocked(directory: Path) -> None:
    if (directory / _LOCK_NAME).exists():
        with _acquire_lock(directory, _LOCK_TIMEOUT_SECONDS):
            pass


def _disable_cache(directory: Path) -> None:
    """Even with its cache off, Taichi crashes at exit unless it can create a cache directory."""
    is_cache_requested, ti.cfg.offline_cache = ti.cfg.offline_cache, False
    with contextlib.suppress(OSError):
        temporary_directory = tempfile.mkdtemp(prefix="ti_render-")
        ti.cfg.offline_cache_file_path = temporary_directory
        if is_cache_requested:
            _read_only_directories[Path(temporary_directory)] = directory
        owner_pid = os.getpid()

        @atexit.register
        def remove_temporary_directory() -> None:
            if os.getpid() == owner_pid:
                ti.reset()  # otherwise Taichi would create the directory again at exit
                shutil.rmtree(temporary_directory, ignore_errors=True)
