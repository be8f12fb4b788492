"""Four texture filters on a floor that runs to the horizon. Mip levels trade moire for blur."""

import show

import ti_render as tr

ground = tr.shapes.plane(400)
ground.uvs = ground.uvs * 100
texture = tr.Texture(show.make_checkerboard(8, (245, 240, 228), (30, 60, 110), side=256))
scene = tr.Scene(background="#a9c6e8")
scene.add(tr.Mesh(ground, tr.UnlitMaterial(texture=texture)))
camera = tr.Camera.perspective((0, 1, 0), (0.8, 0.2, -4))

images = {}
for name in ("nearest", "bilinear", "trilinear", "anisotropic"):
    texture.filter = name
    images[name] = tr.render(scene, camera, size=(640, 360)).color
show.show_image_grid(images, columns=2)
