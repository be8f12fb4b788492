"""Writes a batch's JSON records: the report, the manifests and the cameras."""

import json
from pathlib import Path
from typing import Any

from ti_render.imaging.write import translate_write_errors, write_atomically


def write_json(document: Any, path: Path) -> None:
    with write_atomically(path) as temporary_path, translate_write_errors(path):
        temporary_path.write_text(json.dumps(document, indent=1, allow_nan=False) + "\n")
