"""The status of each file of a batch."""

import contextlib
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ti_render.core.errors import Error

REPORT_NAME = "report.json"
_FORMAT = "ti_render.report"


@dataclass
class BatchReport:
    """Files are identified by absolute path. One that is in no list was not finished.

    Attributes:
        folders: The output directory of each file.
        rendered: The files that this run finished.
        skipped: The files whose outputs were up to date.
        failures: The error message of each file that failed.
        warnings: Each model's `AssetWarning` messages, such as for a missing texture.
    """

    folders: dict[Path, Path]
    rendered: list[Path] = field(default_factory=list)
    skipped: list[Path] = field(default_factory=list)
    failures: dict[Path, str] = field(default_factory=dict)
    warnings: dict[Path, list[str]] = field(default_factory=dict)

    def __str__(self) -> str:
        rendered, skipped, failed = map(len, (self.rendered, self.skipped, self.failures))
        return f"{rendered} rendered, {skipped} already done, {failed} failed"

    def to_json(self) -> dict[str, Any]:
        """Return the contents of `report.json`."""
        statuses = {
            **dict.fromkeys(self.rendered, "rendered"),
            **dict.fromkeys(self.skipped, "skipped"),
            **dict.fromkeys(self.failures, "failed"),
        }
        files = [
            {
                "source": str(model_path),
                "folder": directory.name,
                "status": statuses.get(model_path, "unfinished"),
                "error": self.failures.get(model_path),
                "warnings": self.warnings.get(model_path, []),
            }
            for model_path, directory in self.folders.items()
        ]
        return {"format": _FORMAT, "version": 1, "files": files}


def require_no_foreign_report(path: Path) -> None:
    """Raise `Error` if `path` exists and is not the report of an earlier batch."""
    if not os.path.lexists(path):
        return
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        if path.is_file() and json.loads(path.read_bytes())["format"] == _FORMAT:
            return
    raise Error(
        f"{path}: refusing to overwrite a file that is not a {_FORMAT} document; move it, or "
        "choose another output directory"
    )
