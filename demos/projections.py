"""One house in the classical projections, drawn as vectors; and rasterized as a stereo pair."""

import numpy as np
import show

import ti_render as tr
from ti_render import projections

scene = tr.Scene(background="#39465a")


def add_box(size, position, color):
    scene.add(tr.Mesh(tr.shapes.box(size), tr.PhongMaterial(color, specular=0)), position=position)


add_box((3, 0.12, 3), (0, -0.06, 0), "#8fb57a")
add_box((2, 1.3, 2), (0, 0.65, 0), "#fff4e0")
add_box((0.3, 0.9, 0.3), (0.55, 2, -0.4), "#fff4e0")
add_box((0.45, 0.85, 0.04), (-0.45, 0.425, 1.02), "#3f7fc0")
add_box((0.5, 0.45, 0.04), (0.45, 0.75, 1.02), "#a8d8f0")
for z in (-0.45, 0.45):
    add_box((0.04, 0.45, 0.5), (1.02, 0.75, z), "#a8d8f0")
gables = [(x, y, z) for z in (-1.1, 1.1) for x, y in ((-1.15, 1.3), (1.15, 1.3), (0, 2.2))]
faces = [2, 1, 0, 3, 4, 5, 0, 1, 4, 0, 4, 3, 1, 2, 5, 1, 5, 4, 2, 0, 3, 2, 3, 5]
roof = tr.Geometry(gables, np.reshape(faces, (-1, 3)))
scene.add(tr.Mesh(roof, tr.PhongMaterial("#e0684a", specular=0)))

size, edges = (show.SIZE[0] // 4, show.SIZE[1] // 3), ("silhouette", "crease", "crossing")
names = "front", "right", "top", "isometric", "dimetric", "trimetric", "cavalier", "cabinet"
images = {}
for name in (*names, "one-point", "two-point", "three-point"):
    camera = projections.NAMED[name](scene, fill=0.72)
    images[name] = tr.draw(scene, camera, size, fill="regions", edges=edges, width=1).pixels()

eyes = projections.stereo_pair(projections.three_point(scene, fill=0.72), separation=0.5)
images["anaglyph"] = projections.anaglyph(*(tr.render(scene, eye, size=size) for eye in eyes)).color
show.show_image_grid(images, columns=4)
