"""Three ways to find what a z-buffer finds, each shown at work, and Bresenham's lines."""

import numpy as np
import show
from PIL import Image, ImageDraw

import ti_render as tr
from ti_render.rendering.pipeline import depth_sort, warnock
from ti_render.rendering.pipeline.screen_triangles import ScreenTriangles

SIZE, LINE_COLOR = (640, 360), "#f4f1e8"

# No order paints this correctly: the bars overlap in a cycle, and the gem passes through them.
scene = tr.Scene(background="#1b2030", ambient=0.3)
bar = tr.Geometry([(-2, -0.95, -0.4), (2.3, -0.6, 0.4), (-2, -0.25, -0.4)], [(0, 1, 2)])
for index, color in enumerate(("#e4572e", "#f3b52f", "#2f9fd8")):
    mesh = tr.Mesh(bar, tr.PhongMaterial(color))
    scene.add(mesh, rotation=tr.rotation((0, 0, 1), 120 * index))
gem = tr.Mesh(
    tr.shapes.sphere(1.15, 4, 2), tr.PhongMaterial("#3cb88a", shading="flat", double_sided=False)
)
scene.add(gem, rotation=tr.rotation((1, 0.6, 0.5), 35))
scene.add(tr.DirectionalLight((0.5, -0.7, -1), intensity=2.3, shadows=False))
camera = tr.Camera.perspective((0, 0.3, 10), (0, 0.3, 0), fov=25)

pipeline = tr.Pipeline(SIZE)
triangles = pipeline.clip(pipeline.transform(scene, camera))
screen_triangles = ScreenTriangles.from_primitives(triangles.primitives, SIZE)


def render_with_algorithm(algorithm):
    hits = pipeline.rasterize(triangles, algorithm)
    image = Image.fromarray(pipeline.tonemap(pipeline.shade(hits)).color).convert("RGB")
    return hits, image, ImageDraw.Draw(image, "RGBA")


hits, scanline_image, canvas = render_with_algorithm("scanline")
for row in range(8, SIZE[1], 12):
    canvas.line((0, row, SIZE[0], row), LINE_COLOR + "38")
    for column in np.flatnonzero(np.diff(hits.instance[row]) | np.diff(hits.triangle[row])):
        canvas.ellipse((column - 1, row - 2, column + 3, row + 2), LINE_COLOR)

_, warnock_image, canvas = render_with_algorithm("warnock")
for side, corners, _ in warnock.iterate_leaf_squares(screen_triangles, SIZE):
    for x, y in corners.tolist() if side > 2 else []:
        canvas.rectangle((x, y, x + side, y + side), outline="#10131c90")

_, depth_sort_image, canvas = render_with_algorithm("depth_sort")
for polygon in depth_sort.sort_back_to_front(screen_triangles):
    canvas.polygon(polygon.points, outline=LINE_COLOR if polygon.split_lines else LINE_COLOR + "40")

coarse = np.full((72, 128, 3), (27, 32, 48), np.uint8)
edges = (np.stack([triangles.screen, np.roll(triangles.screen, 1, axis=1)], axis=2) - 2) / 5
for node in scene.nodes[3::-1]:
    pixels = tr.line_pixels(edges[triangles.instance == node.id].reshape(-1, 2, 2))
    columns, rows = pixels.clip(0, (127, 71)).T
    coarse[rows, columns] = 255 * tr.modelling.convert_color(
        node.thing.material.color, "rgb", "srgb"
    )

images = {
    "Scan-line spans": scanline_image,
    "Warnock's squares": warnock_image,
    "Newell's cuts": depth_sort_image,
    "Bresenham": Image.fromarray(coarse),
}
show.show_image_grid(
    {name: np.asarray(image.convert("RGBA")) for name, image in images.items()}, columns=2
)
