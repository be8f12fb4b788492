"""Signatures of input files, which show whether a rerun would read the same bytes."""

import contextlib
import functools
import hashlib
import os
from pathlib import Path
from typing import NamedTuple

from ti_render.io.files import FileSignature, get_file_signature

_MAX_CACHED_DIRECTORIES = 256


class InputSignature(NamedTuple):
    """The state of one path.

    Attributes:
        size_and_mtime: Bytes and nanoseconds, or None if the path does not exist.
        sha256: None unless the path is a readable regular file.
        case_variants: Existing paths that differ from it only in letter case. Texture lookups
            ignore case, so a new variant can change the result. None if the lookup is exact.
    """

    size_and_mtime: FileSignature
    sha256: str | None
    case_variants: list[str] | None = None


def hash_file(path: Path) -> str | None:
    """Return the SHA-256 digest, or None unless `path` is a readable regular file."""
    with contextlib.suppress(OSError, ValueError):
        if path.is_file():  # opening a pipe can block for ever
            with path.open("rb") as stream:
                return hashlib.file_digest(stream, "sha256").hexdigest()
    return None


def compute_signature(path: Path) -> InputSignature:
    """For a file that is opened by its exact path."""
    return InputSignature(get_file_signature(path), hash_file(path))


class SignatureCache:
    """Computes and verifies signatures. It hashes each file once, so it serves one batch run."""

    def __init__(self) -> None:
        self._digests: dict[tuple[Path, tuple[int, ...]], str | None] = {}
        self._list_names = functools.lru_cache(_MAX_CACHED_DIRECTORIES)(_group_names_by_case)

    def compute_for_reference(self, path: Path, size_and_mtime: FileSignature) -> InputSignature:
        """For a file that a model refers to. `size_and_mtime` is from before the model read it."""
        if size_and_mtime is None:  # a variant that exists by now was not read
            return InputSignature(None, None, [])
        digest = self._hash_file(path, size_and_mtime)
        return InputSignature(size_and_mtime, digest, self._find_case_variants(path))

    def matches(self, path: Path, expected: InputSignature) -> bool:
        return (
            get_file_signature(path) == expected.size_and_mtime
            and self._hash_file(path, expected.size_and_mtime) == expected.sha256
            and (
                expected.case_variants is None
                or self._find_case_variants(path) == expected.case_variants
            )
        )

    def _hash_file(self, path: Path, size_and_mtime: FileSignature) -> str | None:
        key = path, tuple(size_and_mtime or ())
        if key not in self._digests:
            self._digests[key] = hash_file(path)
        return self._digests[key]

    def _find_case_variants(self, path: Path) -> list[str]:
        candidates = [Path(path.anchor)]
        for part in path.parts[1:]:
            candidates = [
                directory / name
                for directory in candidates
                for name in {part, *self._get_matching_names(directory, part)}
            ]
        return sorted(
            str(each)
            for each in candidates
            if each != path and get_file_signature(each) is not None
        )

    def _get_matching_names(self, directory: Path, name: str) -> list[str]:
        version = tuple(get_file_signature(directory) or ())
        return self._list_names(directory, version).get(name.casefold(), [])


def _group_names_by_case(directory: Path, version: tuple[int, ...]) -> dict[str, list[str]]:
    """Map each case-folded name in `directory` to its spellings. `version` is only a cache key."""
    groups: dict[str, list[str]] = {}
    with contextlib.suppress(OSError, ValueError):
        for name in os.listdir(directory):  # noqa: PTH208 (a Path for each entry is slow)
            groups.setdefault(name.casefold(), []).append(name)
    return groups
