"""Hidden-line drawing against our own rasterizer, and how its time grows with the triangles."""

import argparse
import sys
from pathlib import Path
from time import perf_counter

import numpy as np
from scores import Score
from workloads import MODELS_DIRECTORY, load_normalized_mesh, time_interleaved

import ti_render as tr

SIZE = (1920, 1080)
MAX_TIME_IN_FRAMES, MAX_TIME_GROWTH = 50, 15


def make_scene(positions: np.ndarray, triangles: np.ndarray) -> tr.Scene:
    scene = tr.Scene()
    scene.add(tr.Geometry(positions, triangles))
    return scene


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--model", type=Path, default=MODELS_DIRECTORY / "skull/skull.obj")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--fills", action="store_true", help="also time fills and crossings")
    args = parser.parse_args()
    tr.init(args.backend)

    mesh = load_normalized_mesh(args.model)
    single_scene = make_scene(mesh.positions, mesh.triangles)
    # Ten copies that occlude and intersect, as one geometry so that no work is shared.
    offsets = np.random.default_rng(0).uniform(-1.2, 1.2, (10, 1, 3))
    vertex_offsets = np.arange(10)[:, None, None] * len(mesh.positions)
    tenfold_scene = make_scene(
        (mesh.positions + offsets).reshape(-1, 3), (mesh.triangles + vertex_offsets).reshape(-1, 3)
    )
    single_camera, tenfold_camera = (
        tr.framing_camera(single_scene, SIZE),
        tr.framing_camera(tenfold_scene, SIZE),
    )

    def draw_lines(scene: tr.Scene, camera: tr.Camera, **options: object) -> np.ndarray:
        drawing = tr.draw(scene, camera, SIZE, hidden="dashed", **options)
        drawing.svg()
        return drawing.visible

    seconds, results = time_interleaved(
        [
            lambda _: tr.render(single_scene, single_camera, size=SIZE).color,
            lambda _: draw_lines(single_scene, single_camera),
            lambda _: draw_lines(tenfold_scene, tenfold_camera),
        ],
        args.rounds,
    )
    frame_seconds, single_seconds, tenfold_seconds = np.median(seconds, axis=1)
    print(
        Score(f"a raster frame of {single_scene.triangle_count:,} triangles", frame_seconds * 1e3)
    )
    print(
        Score(
            "lines, with hidden ones dashed",
            single_seconds * 1e3,
            note=f"{single_seconds / frame_seconds:.1f} frames",
        )
    )
    print(
        Score(
            "ten times the triangles",
            tenfold_seconds * 1e3,
            note=f"{tenfold_seconds / single_seconds:.1f} times as long",
        )
    )
    extras = {"edges": "crossing"}, {"fill": "painter"}, {"fill": "regions"}
    for options in extras if args.fills else ():
        start = perf_counter()
        draw_lines(single_scene, single_camera, **options)
        name = ", ".join(f"{key}={value}" for key, value in options.items())
        print(Score(name, (perf_counter() - start) * 1e3))

    covered, points = np.argwhere(results[0][0][..., 3])[:, ::-1], results[1][0].reshape(-1, 2)
    extent_errors = [
        np.abs(reduce(covered, axis=0) - reduce(points, axis=0)).max()
        for reduce in (np.min, np.max)
    ]
    if is_wrong := max(extent_errors) > 1:
        print("WRONG RESULT: the drawing and the frame differ in extent")
    return int(
        is_wrong
        or single_seconds > MAX_TIME_IN_FRAMES * frame_seconds
        or tenfold_seconds > MAX_TIME_GROWTH * single_seconds
    )


if __name__ == "__main__":
    sys.exit(main())
