"""A point light's caustics, which only paths that start at the light can find."""

import show

import ti_render as tr

scene = tr.Scene(background=0.0)
scene.add(show.make_floor(size=12))
gold = tr.PBRMaterial("#ffd27a", metallic=1, roughness=0)
ring = tr.Mesh(tr.shapes.torus(0.9, 0.04, 128, 32), gold)
scene.add(ring, position=(-0.1, 0.14, 0.95), scale=(1, 4.5, 1))
for color, x, z, radius in [("#8fd0ff", -0.1, -1.25, 0.45), ("#ff6a5a", -1.3, -0.65, 0.3)]:
    glass = tr.PBRMaterial(color, transmission=1, roughness=0, thickness=1)
    scene.add(tr.Spheres([(x, radius, z)], radius, material=glass))
scene.add(
    tr.SpotLight((-4, 3.4, -2), (4, -3.4, 2), intensity=75, inner_degrees=20, outer_degrees=34)
)
scene.add(tr.SpotLight((3, 6, 3), (-3, -6, -3), color="#7f9fff", intensity=26, outer_degrees=30))

camera = tr.Camera.perspective((0.2, 5.4, 3.4), (0, 0, 0), fov=40)
methods = {"PathTrace": tr.PathTrace(8, bounces=5), "LightTrace": tr.LightTrace(32, bounces=5)}
frames = {
    name: tr.render(scene, camera, size=(640, 720), method=method, tonemap="neutral").color
    for name, method in methods.items()
}
show.show_image_grid(frames, columns=2)
