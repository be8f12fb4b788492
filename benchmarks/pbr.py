"""PBR models against pyrender on llvmpipe: the same lights, 4x MSAA, and a camera that moves.

Both give colour and depth as new arrays. pyrender has no glass, clearcoat, sheen or light from
emitters, so ours are turned off. It draws its shadow maps in every frame, while we keep ours until
something moves: `shadows` has still lights, and `moving lights` makes us draw them too.
A case counts only if the two depth maps agree.

pyrender needs NumPy 1 and Python 3.11, so it gets its own venv: pip install pyrender 'numpy<2'
"""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
from PIL import Image
from scores import ScoreTable
from stages import measure_stage_times
from workloads import MODELS_DIRECTORY, make_argument_parser

import ti_render as tr

FILES = {
    "WaterBottle": "WaterBottle/WaterBottle.gltf",
    "ToyCar": "ToyCar/ToyCar.gltf",
    "staircase": "staircase/staircase.glb",
}
MODES = ("no shadows", "shadows", "moving lights")
AMBIENT, CONE = 0.08, (25.0, 50.0)
MIN_AGREEMENT = 0.95  # of covered pixels; pyrender's depth is one sample's, not the centre's


def compute_pose(eye: np.ndarray, target: np.ndarray) -> np.ndarray:
    return np.linalg.inv(tr.Camera.perspective(eye, target).view_from_world())


class Workload:
    """A model under two lights, each with its settings and position."""

    def __init__(self, name: str, size: tuple[int, int]) -> None:
        self.path, self.size = MODELS_DIRECTORY / FILES[name], size
        self.scene = scene = tr.load(self.path)
        scene.background, scene.ambient = 0.0, AMBIENT
        for material in {mesh.material for mesh in scene.placement().meshes}:
            material.transmission = material.clearcoat = material.sheen = 0
            material.emission = material.emission.clip(max=1)
        view = scene.cameras[0] if name == "staircase" else tr.framing_camera(scene, size)
        self.eye, self.target, self.fov = view.eye, view.target, view.fov
        self.target_distance = distance = float(np.linalg.norm(view.eye - view.target))
        self.near, self.far = distance / 50, distance * 10
        spot = {"intensity": (0.5 if name == "staircase" else 2) * distance**2, "cone": CONE}
        is_indoors = name == "staircase"  # where no directional light enters
        self.lights = [spot if is_indoors else {"intensity": 3.0}, spot]
        offsets = (
            [(-1, 1, -0.8), (0.8, 0.2, -0.5)] if is_indoors else [(-1, 1, 0), (0.5, 0.2, -0.4)]
        )
        self.light_positions = view.eye + np.array(offsets) * (1 if is_indoors else distance)
        self.nodes = [scene.add(self._make_light(settings)) for settings in self.lights]
        self.renderer = tr.Renderer(size, tr.Raster(msaa=4))

    @staticmethod
    def _make_light(settings: dict) -> tr.Light:
        if "cone" in settings:
            inner, outer = settings["cone"]
            intensity = settings["intensity"]
            return tr.SpotLight(intensity=intensity, inner_degrees=inner, outer_degrees=outer)
        return tr.DirectionalLight(intensity=settings["intensity"])

    def compute_poses(self, step: int, mode: str) -> list[np.ndarray]:
        """Return the world matrices of the camera, then of each light."""
        offset = np.array([0.003 * self.target_distance * step, 0, 0])
        positions = [
            self.eye + offset,
            *(self.light_positions + offset * (mode == "moving lights")),
        ]
        return [compute_pose(position, self.target) for position in positions]

    def draw(self, step: int, mode: str) -> tr.Frame:
        view, *light_poses = self.compute_poses(step, mode)
        for node, matrix in zip(self.nodes, light_poses, strict=True):
            if node.thing.shadows != (mode != "no shadows"):
                node.thing.shadows = not node.thing.shadows
            if not np.array_equal(node.matrix, matrix):
                node.matrix = matrix
        camera = tr.Camera.perspective(
            view[:3, 3], self.target, fov=self.fov, near=self.near, far=self.far
        )
        return self.renderer.render(self.scene, camera, ("color", "depth"))


class PyrenderProcess(subprocess.Popen):
    def __init__(self, python: str, workload: Workload) -> None:
        setup = {key: getattr(workload, key) for key in ("size", "fov", "near", "far", "lights")}
        setup |= {"model": str(workload.path), "ambient": AMBIENT}
        super().__init__(
            [python, Path(__file__).with_name("pyrender_peer.py"), json.dumps(setup)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "PYOPENGL_PLATFORM": "egl"},
        )
        self.driver = self._read_reply()

    def time_frame(
        self, poses: list[np.ndarray], has_shadows: bool, save_path: str | None
    ) -> float:
        request = {"poses": np.array(poses).tolist(), "shadows": has_shadows, "save": save_path}
        print(json.dumps(request), file=self.stdin, flush=True)
        return float(self._read_reply())

    def _read_reply(self) -> str:
        return self.stdout.readline().strip() or sys.exit("pyrender stopped")


def time_against_pyrender(
    workload: Workload, peer: PyrenderProcess, mode: str, rounds: int
) -> tuple[np.ndarray, tr.Frame, dict]:
    """Seconds [ours or peer, round], and the last frame of each."""
    seconds = np.zeros((2, rounds + 1))
    with tempfile.TemporaryDirectory() as directory:
        for step in range(rounds + 1):
            start = perf_counter()
            frame = workload.draw(step, mode)
            seconds[0, step] = perf_counter() - start
            save_path = f"{directory}/frame.npz" if step == rounds else None
            seconds[1, step] = peer.time_frame(
                workload.compute_poses(step, mode), mode != "no shadows", save_path
            )
        with np.load(save_path) as peer_frame:
            return seconds[:, 1:], frame, dict(peer_frame)  # step 0 compiles and uploads


def main() -> int:
    parser = make_argument_parser(__doc__, has_meshes=False)
    parser.add_argument("peer_python", help="the Python that has pyrender")
    parser.add_argument("--size", type=int, nargs=2, default=(1920, 1080))
    parser.add_argument("--stages", action="store_true", help="also print the time per kernel")
    parser.add_argument("--images", type=Path, help="a directory for side-by-side images")
    args = parser.parse_args()
    tr.init(backend=args.backend)
    scores = ScoreTable()
    for model in FILES:
        cases = {f"{model}, {mode}": mode for mode in MODES if args.only in f"{model}, {mode}"}
        if not cases:
            continue
        workload = Workload(model, tuple(args.size))
        with PyrenderProcess(args.peer_python, workload) as peer:
            print(f"peer: pyrender on {peer.driver}")
            for name, mode in cases.items():
                seconds, frame, peer_frame = time_against_pyrender(
                    workload, peer, mode, args.rounds
                )
                is_covered = (frame.depth > 0) | (peer_frame["depth"] > 0)
                agreement = np.isclose(frame.depth, peer_frame["depth"], rtol=0.01)[
                    is_covered
                ].mean()
                draw = partial(workload.draw, mode=mode)
                stage_summary = measure_stage_times(draw, args.rounds) if args.stages else ""
                scores.add(name, seconds, agreement >= MIN_AGREEMENT, stage_summary)
                if args.images:
                    pair = np.hstack([frame.color[..., :3], peer_frame["color"]])
                    Image.fromarray(pair).save(args.images / f"{name}.png")
    return scores.print_summary(args.mean, args.worst)


if __name__ == "__main__":
    sys.exit(main())
