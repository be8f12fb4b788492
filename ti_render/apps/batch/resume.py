"""Compares the output directory with a job: what is current, missing or left by another job."""

import contextlib
import os
import re
from collections.abc import Container, Sequence
from pathlib import Path

from ti_render.apps.batch import output_files, overview
from ti_render.apps.batch.job import SerializedJob, get_relative_directory
from ti_render.apps.batch.manifest import read_manifest
from ti_render.apps.batch.signatures import SignatureCache
from ti_render.core import source_files

_FRAME_DIRECTORY_PATTERN = re.compile(r"frame_\d{5,}")
_ARCHIVE_NAME = "superseded"


class ExistingOutputs:
    """The outputs of earlier runs, as seen by a job that renders `frames` of each model."""

    def __init__(self, serialized_job: SerializedJob, frames: Sequence[int | None]) -> None:
        self._output_directory = serialized_job.output_directory
        self._resolved_output_directory = serialized_job.output_directory.resolve()
        self._fingerprint = serialized_job.fingerprint
        self._frames = frames
        self._signatures = SignatureCache()

    def find_missing_frames(
        self, model_path: Path, redo: bool
    ) -> tuple[list[int | None], list[str]]:
        """Return the frames to render, and the warnings that were recorded with the others."""
        missing_frames, warnings = [], []
        inputs: set[Path] = set()
        for frame in self._frames:
            directory = self._get_directory(model_path, frame)
            manifest = read_manifest(directory)
            inputs.update(manifest.inputs)
            if (
                not redo
                and manifest.matches_job(self._fingerprint, self._signatures)
                and manifest.has_intact_outputs(directory)
            ):
                warnings = manifest.warnings
            else:
                missing_frames.append(frame)
        self._protect_inputs(inputs)
        return missing_frames, warnings

    def require_replaceable(self, model_path: Path, frames: Sequence[int | None]) -> None:
        """Raise `Error` if an output is a source file that the rendering worker may not know."""
        for frame in frames:
            directory = self._get_directory(model_path, frame)
            output_files.require_no_source_files(directory, read_manifest(directory).output_sizes)

    def remove_stale_frames(self, model_path: Path) -> None:
        """Remove the model's outputs that are outside `frames` and not current.

        Those from other settings or inputs are deleted. Those that cannot be verified may be
        valid, and so are archived.
        """
        model_directory = self._get_directory(model_path, None)
        directories = [model_directory]
        with contextlib.suppress(OSError):
            children = sorted(model_directory.iterdir())
            directories += [
                path
                for path in children
                if _FRAME_DIRECTORY_PATTERN.fullmatch(path.name) and not path.is_symlink()
            ]
        requested = {self._get_directory(model_path, frame) for frame in self._frames}
        for directory in (each for each in directories if each not in requested):
            manifest = read_manifest(directory)
            if not manifest.output_sizes:
                continue
            if manifest.fingerprint is None:
                name = "rest_pose" if directory == model_directory else directory.name
                output_files.archive_outputs(
                    directory, manifest, model_directory / _ARCHIVE_NAME / name
                )
            elif not manifest.matches_job(self._fingerprint, self._signatures):
                output_files.delete_outputs(directory, manifest)

    def collect_images(
        self, model_paths: Sequence[Path], failures: Container[Path], image_name: str
    ) -> dict[str, Path | None]:
        """Return the first frame's `image_name` by model name, or None for a model that failed."""
        image_paths = {}
        for model_path, name in overview.choose_model_names(model_paths).items():
            directory = self._get_directory(model_path, self._frames[0])
            self._protect_inputs({*read_manifest(directory).inputs})  # a texture may be a thumbnail
            image_paths[name] = None if model_path in failures else directory / image_name
        return image_paths

    def _get_directory(self, model_path: Path, frame: int | None) -> Path:
        return self._output_directory / get_relative_directory(model_path, frame)

    def _protect_inputs(self, paths: set[Path]) -> None:
        """One model's texture may be another model's output."""
        for path in paths:
            with contextlib.suppress(ValueError):  # the path contains a null byte
                if Path(os.path.realpath(path)).is_relative_to(self._resolved_output_directory):
                    source_files.register_source(path)
