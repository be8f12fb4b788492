"""pyrender's side of thumbnails.py: SIDE DIRECTORY MODELS... It prints each model that it drew.

It keeps one context, skips trimesh's mesh processing and the shadows, and writes PNGs as we do.
"""

import sys

import numpy as np
import pyrender
import trimesh
from PIL import Image

FOV = np.radians(30)
VIEW_ROTATION = trimesh.transformations.euler_matrix(np.radians(-20), np.radians(35), 0)


def render_thumbnail(renderer: pyrender.OffscreenRenderer, path: str) -> np.ndarray:
    model = trimesh.load(path, force="scene", process=False)
    scene = pyrender.Scene.from_trimesh_scene(model, (0.0, 0.0, 0.0, 0.0), np.full(3, 0.2))
    radius, pose = model.scale / 2, VIEW_ROTATION.copy()
    distance = radius / np.sin(FOV / 2)
    pose[:3, 3] = model.bounds.mean(axis=0) + distance * VIEW_ROTATION[:3, 2]
    scene.add(pyrender.PerspectiveCamera(FOV, distance / 2, distance * 2), pose=pose)
    scene.add(pyrender.DirectionalLight(intensity=3), pose=pose)
    return renderer.render(scene, pyrender.RenderFlags.RGBA)[0]


def main() -> None:
    side, directory, *paths = sys.argv[1:]
    renderer = pyrender.OffscreenRenderer(int(side), int(side))
    for index, path in enumerate(paths):
        try:
            color = render_thumbnail(renderer, path)
        except Exception as cause:
            print(f"{path}: {cause!r}", file=sys.stderr)
            renderer.delete()  # a failed upload leaves its context unusable
            renderer = pyrender.OffscreenRenderer(int(side), int(side))
        else:
            Image.fromarray(color).save(f"{directory}/{index}.png", compress_level=3)
            print(path)


if __name__ == "__main__":
    main()
