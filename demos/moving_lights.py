"""Three hundred coloured lights drift among pillars. Each has a range, and costs nothing beyond."""

import colorsys

import numpy as np
import show

import ti_render as tr

rng = np.random.default_rng(2)
scene = tr.Scene(background=0.0, ambient=0.003)
scene.add(show.make_floor(0.6))
pillar = tr.Mesh(tr.shapes.cylinder(0.17, 1, 16), tr.PhongMaterial(0.7, specular=0.1, shininess=50))
for x, z in np.mgrid[-9.5:10, -9.5:10].reshape(2, -1).T:
    height = rng.uniform(0.2, 1.1)
    scene.add(pillar, position=(x, height / 2, z), scale=(1, height, 1))

colors = np.array([colorsys.hsv_to_rgb(hue, 0.95, 1) for hue in rng.random(300)])
lights = [tr.PointLight(color=color, intensity=0.7, range=1.6, shadows=False) for color in colors]
bulbs = tr.Points(np.zeros((300, 3)), 0.3 + colors, size=4)
for scene_object in (bulbs, *lights):
    scene.add(scene_object)
starts, speeds = rng.uniform(-9, 9, (300, 3)).round(), rng.uniform(-1, 1, (300, 1))
aisles = np.eye(3)[rng.choice((0, 2), 300)]


def step(time):
    positions = (starts + aisles * speeds * time + 10) % 20 - 10
    positions[:, 1] = 0.45
    bulbs.positions = positions
    for light, position in zip(lights, positions, strict=True):
        light.position = position


camera = tr.Camera.perspective((6, 7, 11), (0, -1.2, 1.8), fov=38)
show.show_scene(scene, camera, step, tonemap="neutral")
