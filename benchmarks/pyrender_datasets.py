"""pyrender's side of datasets.py: a line of input asks for a round, and gets its seconds."""

import pickle
import sys
from pathlib import Path
from time import perf_counter

import numpy as np
import pyrender


def make_mesh(positions: np.ndarray, triangles: np.ndarray) -> pyrender.Mesh:
    corners = positions[triangles]
    faces = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    sums = [np.bincount(triangles.ravel(), axis.repeat(3), len(positions)) for axis in faces.T]
    normals = np.stack(sums, axis=1)
    normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-20)
    material = pyrender.MetallicRoughnessMaterial(metallicFactor=0.0, roughnessFactor=0.6)
    return pyrender.Mesh(
        [pyrender.Primitive(positions, normals, indices=triangles, material=material)]
    )


def main() -> None:
    directory = Path(sys.argv[1])
    job = pickle.loads((directory / "job").read_bytes())
    meshes = [(np.array(p, np.float32), np.array(t)) for p, t in job["meshes"]]
    frames, poses = np.array(job["frames"], np.float32), np.array(job["poses"])
    scene = pyrender.Scene(bg_color=(0, 0, 0, 0), ambient_light=np.full(3, job["ambient"]))
    nodes = [scene.add(make_mesh(*arrays)) for arrays in meshes]
    labels = {node: (index + 1, 0, 0) for index, node in enumerate(nodes)}
    camera = scene.add(pyrender.PerspectiveCamera(np.radians(45), 0.1, 20), pose=poses[0])
    scene.add(pyrender.DirectionalLight(intensity=3.0), pose=np.array(job["sun"]))
    renderer = pyrender.OffscreenRenderer(*job["size"])
    for _ in sys.stdin:
        start, results = perf_counter(), []
        for positions in frames:
            scene.remove_node(nodes[0])
            nodes[0] = scene.add(make_mesh(positions, meshes[0][1]))
            results = [renderer.render(scene, pyrender.RenderFlags.RGBA)]
        for pose in () if len(frames) else poses:
            scene.set_pose(camera, pose)
            color, depth = renderer.render(scene)
            results.append(
                (color, depth, renderer.render(scene, pyrender.RenderFlags.SEG, labels)[0])
            )
        seconds = perf_counter() - start
        np.save(directory / "depth", results[-1][1])
        print(seconds, flush=True)


if __name__ == "__main__":
    main()
