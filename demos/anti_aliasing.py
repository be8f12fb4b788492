"""MSAA smooths edges; SSAA smooths highlights too. Each pixel is shown five times its size."""

import show

import ti_render as tr

scene = tr.Scene(background="#1d2230")
chrome = tr.PBRMaterial("#ffd27a", metallic=1, roughness=0.1)
scene.add(tr.Mesh(tr.shapes.torus(0.8, 0.3), chrome), rotation=tr.rotation((1, 0, 0.4), 55))
spoke = tr.Mesh(tr.shapes.box((0.012, 4, 0.012)), tr.UnlitMaterial())
for degrees in range(4, 180, 15):
    scene.add(spoke, position=(0, 0, -1), rotation=tr.rotation((0, 0, 1), degrees))
camera = tr.Camera.perspective((0, 0, 4), fov=35)

methods = {
    "none": tr.Raster(msaa=1),
    "4x MSAA": tr.Raster(msaa=4),
    "8x MSAA": tr.Raster(msaa=8),
    "4x MSAA and 3x3 SSAA": tr.Raster(msaa=4, ssaa=3),
}
images = {
    name: tr.render(scene, camera, size=(128, 72), method=m).color for name, m in methods.items()
}
show.show_image_grid(images, columns=2)
