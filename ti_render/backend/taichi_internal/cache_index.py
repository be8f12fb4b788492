"""Reads, verifies and writes the files of Taichi 1.7.4's offline kernel cache.

The index, `ticache.tcb`, lists the cache keys. Each key's compiled kernel is in `<key>.tic`.
"""

import hashlib
import struct
from pathlib import Path
from typing import NamedTuple

INDEX_NAME = "ticache.tcb"
KERNEL_SUFFIX = ".tic"

_NEVER_EVICTED = 1 << 62  # as a time: Taichi evicts the oldest entries first
_TAICHI_VERSION = (1, 7, 4)
_MAGIC = b"TIC\0"
_KEY_LENGTH = 65  # "T" and a hexadecimal SHA-256 digest
_DIGEST_LENGTH = 64
# Index size in bytes, Taichi's version, total size of the kernel files, entry count.
_INDEX_HEADER = struct.Struct("=Q3HQQ")
# The length-prefixed key, twice; file size; creation time; time of last use.
_INDEX_ENTRY = struct.Struct(f"=Q{_KEY_LENGTH}sQ{_KEY_LENGTH}sQqq")
# Magic number, architecture, metadata size, code size. Metadata, code and their digest follow.
_KERNEL_HEADER = struct.Struct("=4sIQQ")


class CacheEntry(NamedTuple):
    """One kernel in the index. `size` is in bytes; times are in seconds since the epoch."""

    key: str
    size: int
    created_at: int
    last_used_at: int

    @property
    def is_slot(self) -> bool:
        """Whether this is one of the entries of `cache_slots`, which have no file."""
        return self.created_at == _NEVER_EVICTED


def create_slot_entry(key: str) -> CacheEntry:
    return CacheEntry(key, 0, _NEVER_EVICTED, _NEVER_EVICTED)


def read_index(directory: Path) -> list[CacheEntry] | None:
    """Return the entries: none if there is no index, and `None` if it is unusable."""
    try:
        data = (directory / INDEX_NAME).read_bytes()
    except FileNotFoundError:
        return []
    try:
        records = _INDEX_ENTRY.iter_unpack(data[_INDEX_HEADER.size :])
        entries = [CacheEntry(record[1].decode("ascii"), *record[4:]) for record in records]
        size, *version, _, entry_count = _INDEX_HEADER.unpack_from(data)
    except (struct.error, UnicodeDecodeError):
        return None
    is_valid = (size, tuple(version), entry_count) == (len(data), _TAICHI_VERSION, len(entries))
    return entries if is_valid and all(entry.key.isalnum() for entry in entries) else None


def write_index(directory: Path, entries: list[CacheEntry]) -> None:
    """Replace the index. The caller holds Taichi's lock."""
    records = b"".join(
        _INDEX_ENTRY.pack(_KEY_LENGTH, key.encode(), _KEY_LENGTH, key.encode(), *fields)
        for key, *fields in entries
    )
    index_size, total_size = _INDEX_HEADER.size + len(records), sum(entry.size for entry in entries)
    header = _INDEX_HEADER.pack(index_size, *_TAICHI_VERSION, total_size, len(entries))
    index_path = directory / INDEX_NAME
    try:
        index_path.write_bytes(header + records)
    except OSError:
        index_path.unlink()  # the disk is still full, and Taichi must not read a truncated index
        raise


def get_kernel_path(directory: Path, key: str) -> Path:
    return directory / f"{key}{KERNEL_SUFFIX}"


def pack_kernel_file(arch: int, metadata: bytes, code: bytes) -> bytes:
    header = _KERNEL_HEADER.pack(_MAGIC, arch, len(metadata), len(code))
    return header + metadata + code + hashlib.sha256(metadata + code).hexdigest().encode()


def verify_kernel_file(path: Path) -> bool:
    """Return whether the file matches the sizes in its header and its trailing digest."""
    data = path.read_bytes()
    if len(data) < _KERNEL_HEADER.size + _DIGEST_LENGTH:
        return False
    magic, _, metadata_size, code_size = _KERNEL_HEADER.unpack_from(data)
    payload = data[_KERNEL_HEADER.size : -_DIGEST_LENGTH]
    return (
        magic == _MAGIC
        and len(payload) == metadata_size + code_size
        and hashlib.sha256(payload).hexdigest().encode() == data[-_DIGEST_LENGTH:]
    )
