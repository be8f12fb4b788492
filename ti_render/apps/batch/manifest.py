"""`.done.json`: which files a batch wrote in one directory, and what it made them from."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ti_render.apps.batch.signatures import InputSignature, SignatureCache

MANIFEST_NAME = ".done.json"
CAMERAS_NAME = "cameras.json"
CAMERAS_FORMAT = "ti_render.cameras"
_VERSION = 2  # version 1 has no `dependencies`, and only a size and an mtime for each input
_PARSE_ERRORS = (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError)


@dataclass
class Manifest:
    """The record of one model at rest, or of one animation frame.

    Attributes:
        fingerprint: Of the job's settings. None if the outputs cannot be verified: they are being
            replaced, or their manifest is missing or of another version.
        inputs: The files that loading the model looked for.
        dependencies: The modules and data files that `prepare` and `views` read.
        output_sizes: Bytes, by file name. A batch replaces or deletes only these files.
        warnings: The model's `AssetWarning` messages.
    """

    fingerprint: str | None = None
    inputs: dict[Path, InputSignature] = field(default_factory=dict)
    dependencies: dict[Path, InputSignature] = field(default_factory=dict)
    output_sizes: dict[str, int | None] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return {
            "version": _VERSION,
            "settings": self.fingerprint,
            "inputs": {str(path): each for path, each in sorted(self.inputs.items())},
            "dependencies": {str(path): each for path, each in sorted(self.dependencies.items())},
            "sizes": self.output_sizes,
            "warnings": self.warnings,
        }

    def matches_job(self, fingerprint: str, cache: SignatureCache) -> bool:
        """Whether the settings and every input file are unchanged."""
        signatures = (*self.inputs.items(), *self.dependencies.items())
        return self.fingerprint == fingerprint and all(cache.matches(*each) for each in signatures)

    def has_intact_outputs(self, directory: Path) -> bool:
        try:
            sizes = self.output_sizes.items()
            return all((directory / name).stat().st_size == size for name, size in sizes)
        except OSError:
            return False


def _is_file_name(name: str) -> bool:
    """Whether `name` is a single path component, so that it cannot leave its directory."""
    return Path(name).name == name and name not in ("", "..") and "\0" not in name


def read_manifest(directory: Path) -> Manifest:
    """Return the manifest of `directory`, which is empty if no batch has written there."""
    for parse, name in ((_parse_manifest, MANIFEST_NAME), (_parse_cameras, CAMERAS_NAME)):
        try:
            manifest = parse(json.loads((directory / name).read_bytes()))
            if all(map(_is_file_name, manifest.output_sizes)):
                return manifest
        except _PARSE_ERRORS:
            continue
    return Manifest()


def _parse_manifest(document: Any) -> Manifest:
    output_sizes = dict(document["sizes"].items())
    if document["version"] != _VERSION:
        inputs = {Path(path): InputSignature(None, None) for path in document["inputs"]}
        return Manifest(inputs=inputs, output_sizes=output_sizes)
    inputs, dependencies = (
        {Path(path): InputSignature(*fields) for path, fields in document[key].items()}
        for key in ("inputs", "dependencies")
    )
    warnings = list(document["warnings"])
    return Manifest(document["settings"], inputs, dependencies, output_sizes, warnings)


def _parse_cameras(document: Any) -> Manifest:
    """`cameras.json` also lists the outputs, so deleting `.done.json` just forces a rerender."""
    if document["format"] != CAMERAS_FORMAT:
        raise ValueError(f"format is not {CAMERAS_FORMAT}")
    names = [CAMERAS_NAME]
    for view in document["views"]:
        for output, name in view["files"].items():
            names.append(name)
            if output != "color":
                names.append(format_preview_name(name.partition(".")[0], output))
    return Manifest(output_sizes=dict.fromkeys(names))


def format_preview_name(view_name: str, output: str) -> str:
    return f"{view_name}.{output}.preview.png"
