"""Memory over long jobs: renderers and meshes created and freed, and many tiny frames.

It exits with status 1 if memory grows over a run's second half, or a last frame is not its first.
Needs Linux.
"""

import argparse
import gc
import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

import numpy as np
from scores import Score

import ti_render as tr

OUTPUTS = ("color", "depth", "label")
CAMERA = tr.Camera.perspective((1, 2, 4))
MAX_GROWTH_MB = 4


def measure_resident_mb() -> float:
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def make_scene() -> tr.Scene:
    scene = tr.Scene(ambient=1)
    pixels = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    scene.add(tr.Mesh(tr.shapes.torus(), tr.PhongMaterial(texture=pixels)), label=3)
    return scene


def generate_frames_from_new_scenes() -> Iterator[tr.Frame]:
    while True:
        yield tr.Renderer((64, 48)).render(make_scene(), CAMERA, OUTPUTS)


def generate_tiny_frames() -> Iterator[tr.Frame]:
    """Every other frame is moved, so there is always something to upload."""
    scene, renderer = tr.Scene(ambient=1), tr.Renderer((16, 16))
    node = scene.add(tr.shapes.box())
    for offset in itertools.cycle((0.0, 0.1)):
        node.position = (offset, 0, 0)
        yield renderer.render(scene, CAMERA, OUTPUTS)


def check_stability(name: str, frames: Iterator[tr.Frame], count: int) -> bool:
    first = last = next(frames)
    memory, start = [measure_resident_mb()], perf_counter()
    for _ in range(4):
        for _ in range(count // 4):
            last = next(frames)
        memory.append(measure_resident_mb())
    is_same = all(np.array_equal(first[output], last[output]) for output in OUTPUTS)
    frame_seconds, note = (
        (perf_counter() - start) / count,
        ", ".join(f"{mb:.1f}" for mb in memory[1:]),
    )
    print(Score(f"each of {count:,} {name}", frame_seconds * 1e3, note=note), flush=True)
    if not is_same:
        print("WRONG RESULT: the last frame differs from the first")
    return is_same and memory[-1] - memory[2] < MAX_GROWTH_MB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend")
    parser.add_argument("--renderers", type=int, default=2000)
    parser.add_argument("--frames", type=int, default=140_000)
    options = parser.parse_args()
    print(f"backend: {tr.init(options.backend)}")
    results = [
        check_stability(
            "renderers and meshes", generate_frames_from_new_scenes(), options.renderers
        ),
        check_stability("tiny frames", generate_tiny_frames(), options.frames),
    ]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
