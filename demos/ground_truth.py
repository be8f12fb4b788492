"""One call gives an image and its exact labels: depth, normals, masks, boxes and optical flow."""

import numpy as np
import show
from PIL import Image, ImageDraw

import ti_render as tr

rng = np.random.default_rng(4)
scene = tr.Scene(environment=tr.Environment.studio())
scene.add(show.make_floor(size=(6.5, 4)))
scene.add(tr.DirectionalLight((1, -2, -0.5), intensity=1.5, size_degrees=8))
shapes = [tr.shapes.box(0.8), tr.shapes.sphere(0.45), tr.shapes.cone(0.45, 0.9)]
nodes = []
for index, (x, z) in enumerate(np.ndindex(4, 2)):
    mesh = tr.Mesh(shapes[index % 3], tr.PBRMaterial(rng.random(3) ** 2, roughness=0.35))
    nodes.append(scene.add(mesh, position=(1.2 * x - 1.8, 0.44, 1.4 * z - 0.7), label=index + 1))
starts, steps = [node.position for node in nodes], rng.normal(0, 0.1, (len(nodes), 3))


def motion(time):
    for node, start, step in zip(nodes, starts, steps, strict=True):
        node.position = start + time * step


previews = "depth", "normal", "label", "flow"
camera = tr.Camera.perspective((2.2, 4.6, 4.4), (0.1, 0.3, 0), fov=41)
outputs = "color", "objects", *previews
frame = tr.render(scene, camera, size=(426, 360), outputs=outputs, motion=motion)

annotated = Image.fromarray(frame.color).copy()
canvas = ImageDraw.Draw(annotated)
for visible_object in (entry for entry in frame.objects if entry.label):
    canvas.rectangle(visible_object.whole_box, outline="white", width=2)
    canvas.text(
        visible_object.whole_box[:2],
        f" {visible_object.visible_fraction:.0%}",
        stroke_width=2,
        stroke_fill="#101820",
    )

images = {name: frame.preview(name).color for name in previews}
show.show_image_grid({"color": frame.color, "objects": np.asarray(annotated), **images}, columns=3)
