"""Flat, Gouraud and Phong shading, from left to right, on the same coarse ball."""

import show

import ti_render as tr

scene = tr.Scene(background="#14161c", ambient=0.04)
ball = tr.shapes.sphere(1, segments=20)
for x, shading in ((-2.3, "flat"), (0, "gouraud"), (2.3, "phong")):
    material = tr.PhongMaterial("#d8452e", specular=0.12, shininess=70, shading=shading)
    scene.add(tr.Mesh(ball, material), position=(x, 0, 0))
sun = scene.add(tr.DirectionalLight((0.3, -0.6, -1), intensity=2.6, shadows=False))
scene.add(tr.DirectionalLight((-1, 0.3, 0.4), color="#6f9bff", intensity=1.5, shadows=False))


def step(time):
    sun.rotation = tr.rotation((0, 0, 1), 40 * time)


show.show_scene(scene, tr.Camera.perspective((0, 0, 14), fov=17), step, seconds=0)
