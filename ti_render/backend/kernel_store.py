"""ti_render's own files in the kernel cache directory. Each is written atomically, and verified."""

import contextlib
import hashlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

DIRECTORY_NAME = "ti_render"

_CHECKSUM_SIZE = hashlib.sha256().digest_size
_BLOCK_SIZE = 4096
_LOCK_POLL_SECONDS = 0.02


class KernelStore:
    """Named byte strings. A file that is damaged, or was written under another name, is absent.

    Args:
        cache_directory: Taichi's cache directory.
        read_only_directory: Another cache directory, in which reads are tried first.
    """

    def __init__(self, cache_directory: Path, read_only_directory: Path | None = None) -> None:
        self.cache_directories = [*filter(None, [read_only_directory]), cache_directory]
        self._directory = cache_directory / DIRECTORY_NAME

    @property
    def has_read_only_files(self) -> bool:
        read_only_directories = self.cache_directories[:-1]
        return any(os.access(path / DIRECTORY_NAME, os.X_OK) for path in read_only_directories)

    def has_entries(self, suffix: str) -> bool:
        with contextlib.suppress(OSError), os.scandir(self._directory) as entries:
            return any(entry.name.endswith(suffix) for entry in entries)
        return False

    def read(self, name: str) -> bytes | None:
        for directory in self.cache_directories:
            path = directory / DIRECTORY_NAME / name
            with contextlib.suppress(OSError):
                data = path.read_bytes()
                checksum, payload = data[:_CHECKSUM_SIZE], data[_CHECKSUM_SIZE:]
                if checksum == _compute_checksum(name, payload):
                    with contextlib.suppress(OSError):
                        os.utime(path)  # for `evict_least_recently_used`
                    return payload
        return None

    def write(self, name: str, payload: bytes) -> None:
        """Save `payload`, unless the disk is full or read-only."""
        with contextlib.suppress(OSError):
            self._directory.mkdir(parents=True, exist_ok=True)
            temporary_path = self._directory / f"{os.urandom(8).hex()}.partial"
            try:
                temporary_path.write_bytes(_compute_checksum(name, payload) + payload)
                temporary_path.replace(self._directory / name)
            finally:
                temporary_path.unlink(missing_ok=True)

    @contextlib.contextmanager
    def lock(self, name: str, timeout_seconds: float) -> Iterator[None]:
        """Hold a lock between processes, which only avoids duplicate work. It is for POSIX only.

        After `timeout_seconds`, or where files cannot be locked, the block runs without it.
        """
        import fcntl

        path, deadline = self._directory / f"{name}.lock", time.monotonic() + timeout_seconds
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                file = stack.enter_context(path.open("ab"))
                while time.monotonic() < deadline:
                    with contextlib.suppress(BlockingIOError):
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        break
                    time.sleep(_LOCK_POLL_SECONDS)
            try:
                yield
            finally:
                with contextlib.suppress(OSError):
                    path.unlink()

    def evict_least_recently_used(self, max_total_size: int) -> None:
        """Remove files until they occupy at most `max_total_size` bytes."""
        with contextlib.suppress(OSError):
            files = [(path.stat(), path) for path in self._directory.iterdir()]
            total_size = 0
            for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
                total_size += max(status.st_size, _BLOCK_SIZE)
                if total_size > max_total_size:
                    path.unlink()


def _compute_checksum(name: str, payload: bytes) -> bytes:
    checksum = hashlib.sha256(f"{name}\0".encode())
    checksum.update(payload)
    return checksum.digest()
