"""Ray queries against Embree through embreex, from NumPy arrays to NumPy arrays.

A million rays come from all round the bunny, as it is and subdivided to over a million triangles.
`build` is from the mesh's arrays to the first answer. Embree builds on every core, and answers on
one. Last comes the peak memory of path tracing 10,000 instances of a 100,000-triangle mesh.
"""

import subprocess
import sys

import numpy as np
import trimesh
from embreex import mesh_construction, rtcore_scene
from scores import Score, ScoreTable
from workloads import MODELS_DIRECTORY, make_argument_parser, time_interleaved

import ti_render as tr

RAY_COUNT = 1_000_000
INSTANCING_SCRIPT = """
import numpy as np, ti_render as tr
scene, mesh = tr.Scene(), tr.Mesh(tr.shapes.torus(0.3, 0.12, 500, 100))
for position in np.ndindex(100, 1, 100):
    scene.add(mesh, position=position)
assert tr.render(scene, method=tr.PathTrace(1)).color.any()
print(next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
"""


def make_cases(mesh: trimesh.Trimesh) -> dict[str, list]:
    rng, center = np.random.default_rng(0), mesh.bounds.mean(axis=0)
    positions, triangles = np.float32(mesh.vertices), np.int32(mesh.faces)
    origins = np.float32(center + trimesh.unitize(rng.normal(size=(RAY_COUNT, 3))) * mesh.scale)
    targets = center + rng.uniform(-0.5, 0.5, (RAY_COUNT, 3)) * mesh.extents
    rays, scenes = (origins, np.float32(trimesh.unitize(targets - origins))), {}
    first_rays = [array[:100] for array in rays]

    def build_ours(_: int) -> np.ndarray:
        scenes["ours"] = tr.Scene()
        scenes["ours"].add(tr.Geometry(positions, triangles, crease_degrees=0))
        return tr.cast_rays(scenes["ours"], *first_rays).triangle

    def build_peer(_: int) -> np.ndarray:
        scenes["peer"] = rtcore_scene.EmbreeScene()
        mesh_construction.TriangleMesh(scenes["peer"], positions, triangles)
        return scenes["peer"].run(*first_rays)

    return {
        "build": [build_ours, build_peer],
        "closest hit": [
            lambda _: tr.cast_rays(scenes["ours"], *rays).triangle,
            lambda _: scenes["peer"].run(*rays, output=1)["primID"],
        ],
        "occlusion": [
            lambda _: tr.occluded(scenes["ours"], *rays),
            lambda _: scenes["peer"].run(*rays, query="OCCLUDED") != -1,
        ],
    }


def main() -> int:
    args = make_argument_parser(__doc__, has_meshes=False).parse_args()
    tr.init(backend=args.backend)
    bunny, scores = (
        trimesh.load_mesh(MODELS_DIRECTORY / "bunny/bun_zipper.ply", process=False),
        ScoreTable(),
    )
    for mesh in bunny, bunny.subdivide().subdivide():
        for job, runners in make_cases(mesh).items():
            name, (seconds, results) = (
                f"{len(mesh.faces):,} triangles, {job}",
                time_interleaved(runners, args.rounds),
            )
            scores.add(name, seconds, np.mean(results[0][0] != results[1][0]) <= 1e-3)
    seconds, peaks = time_interleaved(
        [lambda _: subprocess.check_output([sys.executable, "-c", INSTANCING_SCRIPT])], 1
    )
    print(
        Score(
            "a billion triangles, whole process",
            seconds.max() * 1e3,
            note=f"{int(peaks[0][0]) >> 10} MiB",
        )
    )
    return scores.print_summary(args.mean, args.worst)


if __name__ == "__main__":
    sys.exit(main())
