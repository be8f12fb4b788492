"""Times the command line and the window on small and large files, each in a new process.

It needs a display, such as `xvfb-run -s "-screen 0 1280x720x24"`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from time import perf_counter

from large_files import FILE_WRITERS
from scores import Score

RUNS = [
    *((name, name, ()) for name in FILE_WRITERS),
    ("2k triangles, 4K", "2k triangles", ("--size", "3840x2160")),
    ("2k triangles, 16K", "2k triangles", ("--size", "15360x8640")),
    ("2.5M triangles, path, 4 samples", "2.5M triangles", ("--method", "path", "--samples", "4")),
]

ORBIT_SCRIPT = """
import statistics, sys, time
started = time.perf_counter()
import ti_render as tr
import numpy as np
from ti_render.apps.viewer.camera_motion import orbit_camera

steps = []
with tr.Viewer(tr.load(sys.argv[1])) as viewer:
    for tick in viewer:
        if tick.index == 0:
            opening = time.perf_counter() - started
        elif tick.time > 2 and tick.index > 8:
            break
        steps.append(tick.dt)
        orbit_camera(viewer.camera, np.array([0.01, 0]))
    step, (width, height) = statistics.median(steps[4:]) * 1e3, viewer.frame.size
print(f"{opening:.1f} s; {step:,.0f} ms at {width}x{height}")
"""


def measure_process(*arguments: object) -> tuple[float, int]:
    """The seconds and the peak MiB of a new Python process."""
    start_time = perf_counter()
    child = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"WRONG RESULT: {arguments} failed")
    return perf_counter() - start_time, usage.ru_maxrss >> 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    args = parser.parse_args()
    os.environ["TI_RENDER_BACKEND"] = args.backend
    for name, file, options in (run for run in RUNS if args.only in run[0]):
        with tempfile.TemporaryDirectory() as directory:
            with ProcessPoolExecutor(1) as writer:  # a child's peak counts its parent's memory
                model = writer.submit(FILE_WRITERS[file], Path(directory)).result()
            command = "-m", "ti_render", "render", model, "-o", Path(directory, "out.png"), *options
            seconds, peak = min(
                measure_process(*command) for _ in range(2)
            )  # the first may compile
            note = f"{peak:,} MiB"
            if not options:
                viewer_summary = subprocess.check_output(
                    [sys.executable, "-c", ORBIT_SCRIPT, model], text=True
                )
                note += f"; {viewer_summary.strip()}"
            print(Score(name, seconds * 1e3, note=note), flush=True)


if __name__ == "__main__":
    main()
