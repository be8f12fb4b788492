"""Smooth balls under a sky. Height maps perturb their normals, and so what they reflect."""

import numpy as np
import show

import ti_render as tr

v, u = np.mgrid[0:1:512j, 0:2:1024j]
dimples = np.minimum((u * 16 % 1 - 0.5) ** 2 + (v * 16 % 1 - 0.5) ** 2, 0.16) / 0.16
ripples = 0.5 + 0.5 * np.sin(2 * np.pi * (5 * u + 9 * v))
materials = [
    tr.PBRMaterial("#f5b070", metallic=1, roughness=0.15, bump_texture=dimples, bump_height=0.012),
    tr.PBRMaterial("#f4f4f6", metallic=1, roughness=0),
    tr.PBRMaterial("#a01824", roughness=0.1, bump_texture=ripples, bump_height=0.03),
]

sun_direction = np.array([-0.7, 0.55, 0.45])
sky = tr.Environment.sky(
    sun_direction, sun_intensity=1.5, haze=0.1, ground=(0.85, 0.6, 0.38), intensity=1.3
)
scene = tr.Scene(background=sky, environment=sky)
scene.add(tr.DirectionalLight(-sun_direction, color="#ffe2bd", intensity=2, size_degrees=2))
ball = tr.shapes.sphere(1, 96)
nodes = [
    scene.add(tr.Mesh(ball, material), position=(x, 1, 0))
    for x, material in zip((-2.3, 0, 2.3), materials, strict=True)
]
scene.add_ground()


def step(time):
    for node in nodes:
        node.rotation = tr.rotation((0, 1, 0), 15 * time)


show.show_scene(
    scene, tr.Camera.perspective((1.2, 1.9, 8), (0, 1, 0), fov=30), step, tonemap="neutral"
)
