"""Writes a 6D pose dataset, as BOP and COCO, with random poses, lights and backgrounds."""

import json
import tempfile
from pathlib import Path

import numpy as np
import show
from PIL import Image, ImageDraw

import ti_render as tr

IMAGE_COUNT, SIZE = 6, (640, 540)
SHAPES = {
    "box": tr.shapes.box((0.12, 0.07, 0.04)),
    "can": tr.shapes.cylinder(0.033, 0.11),
    "cone": tr.shapes.cone(0.045, 0.11),
    "ring": tr.shapes.torus(0.045, 0.018),
}
rng = np.random.default_rng(1)
scene, light = tr.Scene(environment=tr.Environment.studio()), tr.DirectionalLight(size_degrees=4)
scene.add(light)
nodes = [
    scene.add(tr.Mesh(geometry, tr.PBRMaterial()), label=label)
    for label, geometry in 2 * list(enumerate(SHAPES.values(), 1))
]
camera = tr.Camera.from_opencv([[700, 0, 319.5], [0, 700, 269.5], [0, 0, 1]], size=SIZE)
scene.up = "-y"  # the world is the camera's frame
renderer = tr.Renderer(tonemap="neutral")


def randomize_scene():
    # One cell of a 3x3 grid each, at distinct depths, so that objects occlude but do not intersect.
    for node, cell in zip(nodes, rng.permutation(9), strict=False):
        slopes = (np.array(divmod(cell, 3)) - 1 + rng.uniform(-0.5, 0.5, 2)) * 0.26
        node.position = np.append(slopes, 1) * (0.42 + 0.14 * (cell % 2 + 2 * (cell // 3 % 2)))
        node.rotation = rng.normal(size=4)  # a uniformly random quaternion
        material = node.thing.material
        material.color, material.roughness = rng.random(3) ** 2, rng.uniform(0.2, 0.7)
    light.direction, light.intensity = (*rng.normal(0, 0.7, 2), 1), rng.uniform(0.5, 3)
    scene.environment.degrees = rng.uniform(0, 360)
    scene.background = rng.uniform(0.1, 0.7, (4, 5, 3))  # or a photo's file name


directory = Path(tempfile.mkdtemp(prefix="pose_dataset_"))
with (
    tr.datasets.BopWriter(directory / "bop", depth_scale=0.1) as bop,
    tr.datasets.CocoWriter(directory / "coco", dict(enumerate(SHAPES, 1))) as coco,
):
    for _ in range(IMAGE_COUNT):
        randomize_scene()
        frame = renderer.render(scene, camera, ("color", "depth", "objects"))
        bop.add(frame, camera)
        coco.add(frame, camera)
print(f"Wrote {IMAGE_COUNT} images to {directory}")

# Draw each pose's axes and visible fraction, from the files alone.
scene_directory, panels = directory / "bop/train/000000", {}
cameras, poses, statistics = (
    json.loads((scene_directory / f"scene_{name}.json").read_text())
    for name in ("camera", "gt", "gt_info")
)
for key in poses:
    image = Image.open(scene_directory / f"rgb/{int(key):06d}.png").convert("RGBA")
    canvas, K = ImageDraw.Draw(image), np.reshape(cameras[key]["cam_K"], (3, 3))
    for pose, entry in zip(poses[key], statistics[key], strict=True):
        axes = np.vstack([np.zeros(3), 50 * np.reshape(pose["cam_R_m2c"], (3, 3)).T])
        points = (axes + pose["cam_t_m2c"]) @ K.T
        origin, *tips = map(tuple, points[:, :2] / points[:, 2:])
        for tip, color in zip(tips, ("red", "lime", "blue"), strict=True):
            canvas.line([origin, tip], color, width=3)
        canvas.text(
            origin,
            f"{entry['visib_fract']:.0%}",
            font_size=22,
            stroke_width=2,
            stroke_fill="#101820",
        )
    panels[f"image {key}"] = np.asarray(image.resize((426, 360), Image.Resampling.LANCZOS))
show.show_image_grid(panels, columns=3)
