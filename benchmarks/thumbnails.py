"""Thumbnails of every test model: `ti-render batch` against a pyrender script on llvmpipe.

Each side is timed as a whole command, from start-up to its last PNG, with 4x MSAA and all cores.
A first pass finds the files that both can draw, and only those are timed, with warm caches.

pyrender needs NumPy 1 and Python 3.11, so it gets its own venv: pip install pyrender 'numpy<2'
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from scores import ScoreTable
from workloads import MODELS_DIRECTORY, make_argument_parser, time_interleaved

from ti_render.apps.batch.discovery import find_models

PEER_SCRIPT = Path(__file__).with_name("thumbnails_peer.py")


def run_command(command: list[object], **variables: str) -> str:
    result = subprocess.run(
        list(map(str, command)), env={**os.environ, **variables}, capture_output=True, text=True
    )
    return result.stdout or sys.exit(result.stderr)


def main() -> int:
    parser = make_argument_parser(__doc__, has_meshes=False)
    parser.add_argument("peer_python", help="the Python that has pyrender")
    parser.add_argument("--side", type=int, default=256)
    parser.set_defaults(rounds=3)
    args = parser.parse_args()
    models = find_models(MODELS_DIRECTORY.parent)

    def run_ours(_: int) -> set[str]:
        with tempfile.TemporaryDirectory() as directory:
            options = "--size", f"{args.side}x{args.side}", "--backend", args.backend, "--quiet"
            run_command(
                [sys.executable, "-m", "ti_render", "batch", *options, "-o", directory, *models]
            )
            report = json.loads(Path(directory, "report.json").read_text())["files"]
        return {entry["source"] for entry in report if entry["status"] == "rendered"}

    def run_peer(_: int) -> set[str]:
        with tempfile.TemporaryDirectory() as directory:
            command = [args.peer_python, PEER_SCRIPT, args.side, directory, *models]
            return set(run_command(command, PYOPENGL_PLATFORM="egl").splitlines())

    our_models, peer_models, scores = run_ours(0), run_peer(0), ScoreTable()
    note = f"of {len(models)}, we draw {len(our_models)} and pyrender {len(peer_models)}"
    models[:] = [entry for entry in models if str(entry) in our_models & peer_models]
    seconds, rendered = time_interleaved([run_ours, run_peer], args.rounds)
    scores.add(f"{len(models)} models", seconds, rendered[0][-1] == rendered[1][-1], note)
    return scores.print_summary(args.mean, args.worst)


if __name__ == "__main__":
    sys.exit(main())
