"""A cube map and a sphere map captured in a court, and a rasterized mirror that reflects it."""

import numpy as np
import show

import ti_render as tr

CENTRE, SIZE = (0, 1.3, 0), (640, 360)

sun_direction = np.array([-0.6, 0.7, 0.5])
sky = tr.Environment.sky(sun_direction, sun_intensity=0, haze=0.05, ground=(0.5, 0.42, 0.33))
scene = tr.Scene(background=sky, environment=sky)
scene.add(tr.DirectionalLight(-sun_direction, color="#fff0d8", intensity=2.4, size_degrees=1.5))
tiles = tr.Texture(tr.modelling.checker(1024, 16, "#e8dfcf", "#59636f"), "anisotropic")
scene.add(tr.Mesh(tr.shapes.plane(16), tr.PhongMaterial(1, tiles, specular=0)))
column = tr.Mesh(tr.shapes.cylinder(0.28, 2.2), tr.PhongMaterial("#efe6d6"))
for fraction in np.arange(0.5, 12) / 12:
    x, z = 5 * np.sin(2 * np.pi * fraction), 5 * np.cos(2 * np.pi * fraction)
    color = tr.modelling.convert_color((fraction, 0.95, 0.75), "hsv", "rgb")
    scene.add(column, position=(x, 1.1, z))
    scene.add(tr.Mesh(tr.shapes.sphere(0.5), tr.PhongMaterial(color)), position=(x, 2.7, z))

faces = tr.capture_cube(scene, CENTRE)
sphere_map = tr.capture_sphere_map(scene, CENTRE, size=330)

chrome = tr.PBRMaterial("#f4f4f6", metallic=1, roughness=0)
scene.add(tr.Mesh(tr.shapes.sphere(1.25, 96), chrome), position=CENTRE)
camera = tr.Camera.perspective((0.8, 1.9, 4.4), (0, 1.35, 0), fov=44)
before = tr.render(scene, camera, size=SIZE).color
scene.environment = tr.Environment.from_cube(faces)
after = tr.render(scene, camera, size=SIZE).color


def encode_rgba8(radiance):
    encoded = tr.modelling.convert_color(radiance.clip(0, 1), "rgb", "srgb")
    return np.uint8(255 * np.dstack([encoded, np.ones(radiance.shape[:2])]))


cross = np.zeros((810, 1440, 4), np.uint8)
for face, (row, grid_column) in zip(
    faces, ((1, 2), (1, 0), (0, 1), (2, 1), (1, 1), (1, 3)), strict=True
):
    cross[21 + 256 * row :, 208 + 256 * grid_column :][:256, :256] = encode_rgba8(face)
disc = encode_rgba8(sphere_map) * (np.hypot(*np.mgrid[:330, :330] - 164.5) < 165)[..., None]
images = {
    "Cube map": cross,
    "Sphere map": np.pad(disc, ((15, 15), (155, 155), (0, 0))),
    "The sky alone": before,
    "With the capture": after,
}
show.show_image_grid(images, columns=2)
