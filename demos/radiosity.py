"""A room lit through its windows. The light is baked once, and then only rasterized."""

import numpy as np
import show

import ti_render as tr

room = tr.Scene(background=(1.6, 2.0, 2.6), ambient=(2.8, 3.4, 4.4))
room.add(tr.DirectionalLight((1, -0.72, -0.42), color="#ffe9cc", intensity=9, size_degrees=5))


def add_mesh(geometry, color, position, texture=None, **transform):
    material = tr.PhongMaterial(color, texture, specular=0, double_sided=False)
    room.add(tr.Mesh(geometry, material), position=position, **transform)


def add_wall(size, color, position, axis, degrees, texture=None):
    add_mesh(tr.shapes.plane(size), color, position, texture, rotation=tr.rotation(axis, degrees))


PLASTER, X, Z = "#e6e1d8", (1, 0, 0), (0, 0, 1)
add_wall(6, 1.0, (0, 0, 0), X, 0, tr.modelling.checker(1024, 12, "#d9cdb8", "#a8937a"))
add_wall(6, PLASTER, (0, 3, 0), X, 180)
add_wall((6, 3), PLASTER, (0, 1.5, -3), X, 90)
add_wall((6, 3), PLASTER, (0, 1.5, 3), X, -90)
add_wall((3, 6), "#c8553a", (3, 1.5, 0), Z, 90)
for y, height in ((0.3, 0.6), (2.85, 0.3)):
    add_mesh(tr.shapes.box((0.2, height, 6)), PLASTER, (-3.1, y, 0))
for z in (-2.7, -0.9, 0.9, 2.7):
    add_mesh(tr.shapes.box((0.2, 2.1, 0.6)), PLASTER, (-3.1, 1.65, z))

add_mesh(tr.shapes.box((0.8, 1, 0.8)), PLASTER, (1.6, 0.5, -1.6))
add_mesh(
    tr.shapes.torus(0.4, 0.14, 48, 20), "#e8b030", (1.6, 1.54, -1.6), rotation=tr.rotation(X, 90)
)
add_mesh(tr.shapes.sphere(0.55, 48), PLASTER, (-0.1, 0.55, -1.1))
add_mesh(tr.shapes.box(0.7), "#2a8f9c", (-1.35, 0.35, -1.9), rotation=tr.rotation((0, 1, 0), 30))

baked = tr.bake_radiosity(room, patch_size=0.35, detail=6, rays=768)
camera = tr.Camera.perspective((0, 1.5, 2.8), (0, 1.2, -2), fov=52)


def step(time):
    camera.eye = (0.6 + 1.5 * np.sin(time / 2), 1.5, 2.8)


show.show_scene(baked, camera, step, seconds=0, tonemap="neutral")
