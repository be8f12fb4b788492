"""Every change that a batch makes to its output directory.

A file is replaced or deleted only if a manifest lists it and no model was loaded from it.
"""

import contextlib
import dataclasses
import itertools
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock

from ti_render.apps.batch.manifest import MANIFEST_NAME, Manifest, read_manifest
from ti_render.apps.batch.records import write_json
from ti_render.core import source_files
from ti_render.core.errors import Error
from ti_render.imaging.write import translate_write_errors, write_atomically

_LOCK_NAME = ".batch.lock"
_STAGING_NAME = ".unfinished"


@contextlib.contextmanager
def lock_output_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and hold its lock, which the OS releases if the process is killed."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as cause:
        raise Error(f"{directory}: cannot create the output directory: {cause}") from cause
    lock = filelock.FileLock(directory / _LOCK_NAME, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise Error(
            f"{directory}: another batch is writing to this directory; wait until it ends, or "
            "choose another output directory"
        ) from None
    except OSError as cause:
        raise Error(f"{directory}: cannot lock the output directory: {cause}") from cause
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def stage_outputs(directory: Path, manifest: Manifest) -> Iterator[Path]:
    """Yield a staging directory, whose files then replace the earlier outputs in `directory`.

    `manifest` is written last, with the sizes of those files.
    """
    discard_staged_outputs(directory)
    # The name is unique because a killed batch's task may still be running on a cluster.
    staging_directory = directory / _STAGING_NAME / secrets.token_hex(4)
    with translate_write_errors(directory):
        staging_directory.mkdir(parents=True)
    yield staging_directory
    with translate_write_errors(directory):
        _commit_outputs(staging_directory, directory, manifest)
    discard_staged_outputs(directory)


def _commit_outputs(staging_directory: Path, directory: Path, manifest: Manifest) -> None:
    sizes = {path.name: path.stat().st_size for path in sorted(staging_directory.iterdir())}
    previous_names = read_manifest(directory).output_sizes
    require_no_source_files(directory, previous_names)
    for name in sizes:
        if name not in previous_names and os.path.lexists(directory / name):
            raise Error(
                f"{directory / name}: refusing to overwrite a file that no batch wrote; move it, "
                "or choose another output directory"
            )

    def write_manifest(contents: Manifest) -> None:
        write_json(contents.to_json(), staging_directory / MANIFEST_NAME)
        _move_file(staging_directory / MANIFEST_NAME, directory / MANIFEST_NAME)

    # If the process is killed from here on, the rerun finds both old and new files listed.
    write_manifest(Manifest(output_sizes={**previous_names, **sizes}))
    for name in previous_names.keys() - sizes.keys():
        (directory / name).unlink(missing_ok=True)
    for name in sizes:
        _move_file(staging_directory / name, directory / name)
    write_manifest(dataclasses.replace(manifest, output_sizes=dict(sizes)))


def _move_file(staged_path: Path, path: Path) -> None:
    """Keep the permissions of `path`. A symlink is replaced, as its target is not the batch's."""
    if os.path.lexists(path) and not path.is_symlink():
        with write_atomically(path) as temporary_path:
            staged_path.replace(temporary_path)
    else:
        staged_path.replace(path)


def require_no_source_files(directory: Path, names: Iterable[str]) -> None:
    for name in names:
        source_files.require_not_source(directory / name)


def discard_staged_outputs(directory: Path) -> None:
    """Also removes `directory` if it is then empty."""
    shutil.rmtree(directory / _STAGING_NAME, ignore_errors=True)
    with contextlib.suppress(OSError):
        directory.rmdir()


def delete_outputs(directory: Path, manifest: Manifest) -> None:
    require_no_source_files(directory, manifest.output_sizes)
    with translate_write_errors(directory):
        for name in (*manifest.output_sizes, MANIFEST_NAME):
            (directory / name).unlink(missing_ok=True)
    discard_staged_outputs(directory)


def archive_outputs(directory: Path, manifest: Manifest, archive_directory: Path) -> None:
    """Move the outputs to `archive_directory`, which gets a numeric suffix if it already exists."""
    require_no_source_files(directory, manifest.output_sizes)
    suffixed = (Path(f"{archive_directory}-{number}") for number in itertools.count(2))
    candidates = itertools.chain([archive_directory], suffixed)
    destination = next(path for path in candidates if not os.path.lexists(path))
    with translate_write_errors(destination):
        destination.mkdir(parents=True)
        for name in (*manifest.output_sizes, MANIFEST_NAME):
            with contextlib.suppress(FileNotFoundError):
                (directory / name).rename(destination / name)
    discard_staged_outputs(directory)
