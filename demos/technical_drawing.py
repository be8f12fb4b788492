"""A bearing block on the standard sheet. With -o NAME.svg it is written as vectors."""

import numpy as np
import show
from mapbox_earcut import triangulate_float64

import ti_render as tr


def make_arc(x, y, radius, start=0, stop=360):
    angles = np.radians(np.arange(start, stop + (stop - start < 360), 7.5))
    return np.column_stack([x + radius * np.cos(angles), y + radius * np.sin(angles)])


def extrude_polygon(outline, holes, depth):
    """A plate from z = 0 to `depth`."""
    rings = [np.asarray(outline, float), *(hole[::-1] for hole in holes)]
    points, stops = np.vstack(rings), np.cumsum([len(ring) for ring in rings])
    cap = triangulate_float64(points, stops.astype(np.uint32)).reshape(-1, 3).astype(int)
    count = len(points)
    a = np.arange(count)
    b = np.concatenate([np.roll(ring, -1) for ring in np.split(a, stops[:-1])])
    walls = np.column_stack([a, b, b + count, a, b + count, a + count]).reshape(-1, 3)
    positions = np.vstack([np.column_stack([points, np.full(count, z)]) for z in (0, depth)])
    return tr.Geometry(positions, np.vstack([cap[:, ::-1], cap + count, walls]))


scene = tr.Scene(background="#fbfaf6")
steel, brass = tr.PhongMaterial("#c4d6ea"), tr.PhongMaterial("#f2c060")
foot = [*make_arc(48, 16, 12, 0, 90), *make_arc(-48, 16, 12, 90, 180)]
foot += [*make_arc(-48, -16, 12, 180, 270), *make_arc(48, -16, 12, 270, 360)]
bolts = [make_arc(x, y, 5) for x in (-48, 48) for y in (-16, 16)]
base = tr.Mesh(extrude_polygon(foot, bolts, 10), steel)
scene.add(base, rotation=tr.rotation((1, 0, 0), -90), name="base")
wall = [(-36, 10), (36, 10), *make_arc(0, 46, 24, 22.5, 157.5)]
cheek = tr.Mesh(extrude_polygon(wall, [make_arc(0, 46, 15)], 10), steel)
bush = tr.Mesh(extrude_polygon(make_arc(0, 46, 15), [make_arc(0, 46, 10)], 16), brass)
for z in (-22, 12):
    scene.add(cheek, position=(0, 0, z), name="cheek")
    scene.add(bush, position=(0, 0, z - 3), name="bush")

drawing = tr.draw_sheet(scene, show.SIZE, title="Bearing block", fill="regions")
if show.options.output is not None and show.options.output.suffix == ".svg":
    drawing.save(show.options.output)
else:
    show.show_image_grid({"": drawing.pixels()}, columns=1)
