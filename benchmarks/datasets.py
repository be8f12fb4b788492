"""Dataset jobs against pyrender on llvmpipe, with PBR materials, one light and 4x MSAA.

views: 256 cameras at 128x128, each giving colour, depth and labels.
new vertices: a 14,000-triangle mesh that is given new positions for each 1280x720 frame.
A case counts only if the last depth maps agree.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
from scores import ScoreTable
from stages import measure_stage_times
from workloads import MODELS_DIRECTORY, make_argument_parser

import ti_render as tr

AMBIENT, SUN = 0.1, tr.Camera.perspective((1, 2, 3))
Job = tuple[dict, Callable[[], np.ndarray]]


def compute_camera_pose(camera: tr.Camera) -> list:
    return np.linalg.inv(camera.view_from_world()).tolist()


def build_scene_and_job(
    geometries: list[tr.Geometry], cameras: list[tr.Camera], size
) -> tuple[tr.Scene, dict]:
    scene = tr.Scene(ambient=AMBIENT)
    scene.add(tr.DirectionalLight(-SUN.eye, intensity=3.0, shadows=False))
    for index, geometry in enumerate(geometries):
        scene.add(tr.Mesh(geometry, tr.PBRMaterial(1, metallic=0, roughness=0.6)), label=index + 1)
    meshes = [(source.positions.tolist(), source.triangles.tolist()) for source in geometries]
    job = {
        "meshes": meshes,
        "poses": [*map(compute_camera_pose, cameras)],
        "frames": [],
        "size": size,
    }
    return scene, job | {"ambient": AMBIENT, "sun": compute_camera_pose(SUN)}


def make_views_job() -> Job:
    spot = tr.load(MODELS_DIRECTORY / "spot/spot.obj").placement().meshes[0].geometry
    shapes = [
        (spot, 0),
        (tr.shapes.torus(0.4, 0.15), (1, 0, 0)),
        (tr.shapes.box(0.5), (-0.9, 0, 0)),
    ]
    geometries = [
        tr.Geometry(source.positions + offset, source.triangles) for source, offset in shapes
    ]
    eyes = np.random.default_rng(0).normal(size=(256, 3))
    cameras = [tr.Camera.perspective(3.5 * eye / np.linalg.norm(eye)) for eye in eyes]
    scene, job = build_scene_and_job(geometries, cameras, (128, 128))
    renderer = tr.Renderer(job["size"])
    return job, lambda: renderer.render_views(scene, cameras, ("color", "depth", "label")).depth[-1]


def make_deformation_job() -> Job:
    torus = tr.shapes.torus(1, 0.35, 140, 50)
    geometry, camera = (
        tr.Geometry(torus.positions, torus.triangles),
        tr.Camera.perspective((0, 2.5, 3)),
    )
    frames = [torus.positions + 0.1 * np.sin(3 * torus.positions[:, ::-1] + t) for t in range(30)]
    scene, job = build_scene_and_job([geometry], [camera], (1280, 720))
    renderer = tr.Renderer(job["size"])

    def run() -> np.ndarray:
        for geometry.positions in frames:
            frame = renderer.render(scene, camera, ("color", "depth"))
        return frame.depth

    return job | {"frames": np.array(frames).tolist()}, run


def time_against_pyrender(python: str, job: dict, run: Callable[[], np.ndarray], round_count: int):
    """Seconds [round, ours or peer], and the fraction of covered pixels whose depths agree."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "job").write_bytes(pickle.dumps(job))
        command = [python, Path(__file__).with_name("pyrender_datasets.py"), directory]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(
            command, env=os.environ | {"PYOPENGL_PLATFORM": "egl"}, **pipes
        ) as peer:
            seconds = []
            for _ in range(round_count + 1):
                start = perf_counter()
                depth, our_seconds = run(), perf_counter() - start
                print(file=peer.stdin, flush=True)
                seconds.append((our_seconds, float(peer.stdout.readline())))
        peer_depth = np.load(Path(directory, "depth.npy"))
    is_covered = (depth > 0) | (peer_depth > 0)
    return np.array(seconds[1:]), np.isclose(depth, peer_depth, rtol=0.01)[is_covered].mean()


def main() -> int:
    parser = make_argument_parser(__doc__, has_meshes=False)
    parser.add_argument("peer_python", help="the Python that has pyrender")
    parser.add_argument("--stages", action="store_true", help="also print the time per kernel")
    parser.set_defaults(rounds=5)
    args = parser.parse_args()
    tr.init(backend=args.backend)
    scores = ScoreTable()
    for name, make_job in {"views": make_views_job, "new vertices": make_deformation_job}.items():
        if args.only in name:
            job, run = make_job()
            seconds, agreement = time_against_pyrender(args.peer_python, job, run, args.rounds)
            draw = partial(lambda run, _: run(), run)
            stage_summary = measure_stage_times(draw, args.rounds) if args.stages else ""
            scores.add(name, seconds.T, agreement >= 0.9, stage_summary)
    return scores.print_summary(args.mean, args.worst)


if __name__ == "__main__":
    sys.exit(main())
