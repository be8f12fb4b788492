"""A low sun and a lantern. Shadows soften with the size of the light and their distance."""

import math

import show

import ti_render as tr

scene = tr.Scene(background="#0d1424", ambient=(0.03, 0.045, 0.09))
scene.add(show.make_floor())
stone = tr.PhongMaterial("#e8e2d6", specular=0.02)
column = tr.Mesh(tr.shapes.cylinder(0.16, 2), stone)
lintel = tr.Mesh(tr.shapes.box((0.4, 0.2, 1.2)), stone)
for index in range(12):
    rotation = tr.rotation((0, 1, 0), 30 * index)
    scene.add(column, position=rotation.apply((2.2, 1, 0)))
    if index % 4:
        rotation = tr.rotation((0, 1, 0), 30 * index + 15)
        scene.add(lintel, position=rotation.apply((2.13, 2.1, 0)), rotation=rotation)

sun = tr.DirectionalLight((1, -0.45, 0.35), color="#7fa2ff", intensity=1.2, size_degrees=3)
scene.add(sun)
lantern = scene.add(tr.PointLight(color="#ffb866", intensity=26, radius=0.05))
scene.add(tr.Points([(0, 0, 0)], "#fff3d6", size=9), parent=lantern)


def step(time):
    lantern.position = (0.7 * math.cos(time), 1.1, 0.7 * math.sin(time))


show.show_scene(
    scene, tr.Camera.perspective((3.5, 5, 8), (0, 0.3, 0.4), fov=38), step, tonemap="neutral"
)
