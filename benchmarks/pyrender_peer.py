"""pyrender's side of pbr.py, run by the Python that has it.

Each line of input is a JSON request for a frame, and is answered with the seconds that it took.
"""

import json
import sys
from time import perf_counter

import numpy as np
import pyrender
import trimesh
from OpenGL import GL


def make_light(settings: dict) -> pyrender.Light:
    if "cone" in settings:
        inner, outer = np.radians(settings["cone"])
        return pyrender.SpotLight(None, settings["intensity"], None, inner, outer)
    return pyrender.DirectionalLight(intensity=settings["intensity"])


def main() -> None:
    setup = json.loads(sys.argv[1])
    scene = pyrender.Scene.from_trimesh_scene(
        trimesh.load(setup["model"], force="scene"),
        bg_color=(0.0, 0.0, 0.0),
        ambient_light=np.full(3, setup["ambient"]),
    )
    camera = pyrender.PerspectiveCamera(np.radians(setup["fov"]), setup["near"], setup["far"])
    nodes = [scene.add(camera), *(scene.add(make_light(settings)) for settings in setup["lights"])]
    renderer = pyrender.OffscreenRenderer(*setup["size"])  # always with 4x MSAA
    renderer._platform.make_current()
    print(GL.glGetString(GL.GL_RENDERER).decode(), flush=True)
    shadows = pyrender.RenderFlags.SHADOWS_DIRECTIONAL | pyrender.RenderFlags.SHADOWS_SPOT
    for line in sys.stdin:
        request = json.loads(line)
        start = perf_counter()
        for node, pose in zip(nodes, request["poses"], strict=True):
            scene.set_pose(node, np.array(pose))
        color, depth = renderer.render(scene, shadows if request["shadows"] else 0)
        seconds = perf_counter() - start
        if request["save"]:
            np.savez(request["save"], color=color, depth=depth)
        print(seconds, flush=True)


if __name__ == "__main__":
    main()
