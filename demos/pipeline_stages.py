"""One triangle through each stage of the rasterizer, on a grid of 48 by 27 pixels."""

import numpy as np
import show
from PIL import Image, ImageDraw

import ti_render as tr

WIDTH, HEIGHT, ZOOM = 48, 27, 13

corners = [(-1.5, -0.5, -0.6), (0.9, -0.9, 1.6), (0.6, 1.2, -1.2)]
geometry = tr.Geometry(corners, [(0, 1, 2)], uvs=[(0, 1), (1, 1), (0.5, 0)])
texture = show.make_checkerboard(4, (250, 240, 220), (230, 90, 40))
scene = tr.Scene(ambient=0.1)
scene.add(tr.Mesh(geometry, tr.PhongMaterial(texture=texture)))
scene.add(tr.PointLight((0, 1, 1.5), intensity=7))
camera = tr.Camera.perspective((0, 0, 4.2), near=3.4, fov=38)  # the near plane cuts off a corner

pipeline = tr.Pipeline((WIDTH, HEIGHT), tr.Raster(msaa=1))
vertices = pipeline.transform(scene, camera)
triangles = pipeline.clip(vertices)
hits = pipeline.rasterize(triangles)
weights = pipeline.interpolate(hits, np.eye(3))
frame = pipeline.tonemap(pipeline.shade(hits))


def draw_outlines(polygons):
    image = Image.new("RGBA", (WIDTH * ZOOM, HEIGHT * ZOOM))
    for polygon in polygons:
        points = ((polygon + 0.5) * ZOOM).ravel().tolist()
        ImageDraw.Draw(image).polygon(points, "#26364f", "#8fc1ff", width=2)
    return np.asarray(image)


images = {
    "1. transform": draw_outlines([vertices.screen]),
    "2. clip": draw_outlines(triangles.screen),
    "3. rasterize and interpolate": np.uint8(255 * np.dstack([np.sqrt(weights), hits.mask])),
    "4. shade": frame.color,
}
show.show_image_grid(images, columns=2)
