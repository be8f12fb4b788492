"""`tr.load` against `trimesh.load`, on a small and a large file of each format.

trimesh runs without its welding, which is its quickest way. It leaves images unopened until they
are used, so it is also made to decode those that it keeps. A case counts only if both find the
same number of triangles.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import trimesh
from PIL import Image
from scores import ScoreTable
from workloads import MODELS_DIRECTORY, make_argument_parser, time_interleaved

import ti_render as tr

FILES = {
    "obj, tiny": "formats/obj/cube.OBJ",
    "obj, small": "formats/obj/spot_quadrangulated.obj",
    "obj, large": "models/skull/skull.obj",
    "obj, textured": "models/spot/spot.obj",
    "ascii ply, tiny": "formats/ply/float-color.ply",
    "ascii ply, small": "formats/ply/Wuson.ply",
    "ascii ply, large": "models/bunny/bun_zipper.ply",
    "binary ply, tiny": "formats/ply/points_bin.ply",
    "binary ply, textured": "formats/ply/fuze/fuze.ply",
    "binary ply, large": "models/lucy/lucy.ply",
    "binary ply, points": "formats/ply/pond.0.ply",
    "ascii stl, small": "formats/stl/sphereWithHole.stl",
    "binary stl, small": "formats/stl/angle_block.STL",
    "off, tiny": "formats/off/whitespace.off",
    "off, small": "formats/off/Wuson.off",
    "glb, tiny": "gltf/BoxInterleaved/BoxInterleaved.glb",
    "glb, animated": "gltf/Fox/Fox.glb",
    "glb, many meshes": "gltf/MetalRoughSpheresNoTextures/MetalRoughSpheresNoTextures.glb",
    "glb, large": "models/staircase/staircase.glb",
    "gltf, textured": "models/WaterBottle/WaterBottle.gltf",
    "gltf, large": "models/ToyCar/ToyCar.gltf",
}
CONVERTED = {"ascii stl, large": "stl_ascii", "binary stl, large": "stl", "off, large": "off"}


def generate_cases(directory: Path) -> Iterator[tuple[str, Path]]:
    """The test models, and the bunny in each format that they have no large file of."""
    yield from ((name, MODELS_DIRECTORY.parent / path) for name, path in FILES.items())
    bunny = trimesh.load_mesh(MODELS_DIRECTORY / "bunny/bun_zipper.ply", process=False)
    for name, file_type in CONVERTED.items():
        path = directory / f"{file_type}.{file_type[:3]}"
        bunny.export(path, file_type=file_type)
        yield name, path


def load_with_trimesh(path: Path) -> trimesh.Scene:
    scene = trimesh.load_scene(path, process=False)
    for geometry in scene.geometry.values():
        if material := getattr(geometry.visual, "material", None):
            for value in getattr(material, "_data", vars(material)).values():
                if isinstance(value, Image.Image):
                    value.load()
    return scene


def count_triangles(scene: trimesh.Scene) -> int:
    instances = (scene.geometry[scene.graph[node][1]] for node in scene.graph.nodes_geometry)
    return sum(len(getattr(geometry, "faces", ())) for geometry in instances)


def main() -> int:
    args = make_argument_parser(__doc__, has_meshes=False).parse_args()
    print(f"peer: trimesh {trimesh.__version__}")
    scores = ScoreTable()
    with tempfile.TemporaryDirectory() as directory:
        for name, path in generate_cases(Path(directory)):
            if args.only not in name:
                continue
            loaders = [
                lambda _, load=load, path=path: load(path) for load in (tr.load, load_with_trimesh)
            ]
            seconds, scenes = time_interleaved(loaders, args.rounds)
            is_correct = scenes[0][-1].triangle_count == count_triangles(scenes[1][-1])
            scores.add(name, seconds, is_correct, f"{path.stat().st_size / 1e3:,.1f} kB")
    return scores.print_summary(args.mean, args.worst)


if __name__ == "__main__":
    sys.exit(main())
