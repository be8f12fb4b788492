"""Fractal terrain, voxels, a Koch curve, Bezier curves, a Bezier patch and a noise texture."""

import numpy as np
import show

import ti_render as tr
from ti_render import modelling


def render_panel(*scene_objects, eye, target=(0, 0, 0)):
    scene = tr.Scene(background="#1d2230", environment=tr.Environment.studio(0.6))
    scene.add(tr.DirectionalLight((0.8, -0.7, -0.35), color="#fff0dc", intensity=2.4))
    for scene_object in scene_objects:
        scene.add(scene_object)
    camera = tr.Camera.perspective(eye, target, fov=30)
    method = tr.Raster(ssaa=2)
    return tr.render(scene, camera, size=(426, 360), method=method, tonemap="neutral").color


def apply_color_ramp(values, stops):
    colors = np.array([modelling.convert_color(color, "srgb", "rgb") for color in stops.values()])
    return np.stack([np.interp(values, list(stops), channel) for channel in colors.T], axis=-1)


def make_hue_gradient(count, turns=1.0, start=0.0):
    hues = start + np.linspace(0, turns, count)
    return modelling.convert_color(np.c_[hues, np.full((count, 2), (0.92, 0.85))], "hsv", "rgb")


def make_glossy_mesh(geometry, color=1.0, texture=None):
    return tr.Mesh(geometry, tr.PBRMaterial(color, texture, roughness=0.3))


terrain = modelling.terrain(8, size=2, height=0.85, roughness=0.5, seed=4)
heights = terrain.positions[:, 1]
terrain.positions = np.maximum(terrain.positions, (-1, 0.3, -1))
stops = {0.1: "#0c3660", 0.29: "#2c93ad", 0.305: "#d9c690", 0.34: "#5c8c3c", 0.48: "#35602f"}
terrain.colors = apply_color_ramp(
    heights, {**stops, 0.58: "#77695c", 0.68: "#8d8580", 0.73: "#ffffff"}
)

cells = np.indices((27, 27, 27))
is_solid = np.all([(cells // 3**level % 3 == 1).sum(axis=0) < 2 for level in range(3)], axis=0)
depths = np.linalg.norm(cells - 13, axis=0)
sponge = modelling.voxels(
    is_solid, apply_color_ramp(depths, {8: "#ff3818", 15: "#ffa030", 21: "#fff0d0"}), 1 / 27
)

flakes = []
for level in range(5):
    path = modelling.koch(level) * (0.22 + 0.25 * level + 0.04 * level**2)
    colors = make_hue_gradient(len(path), 0, 0.72 - 0.055 * level) + 0.12
    flakes.append(tr.Lines(np.c_[path, np.zeros(len(path))], colors=colors, width=2))

curve = modelling.BezierCurve(
    [
        (-1, -0.7, 0),
        (-0.6, 1.1, -0.5),
        (1.25, 0.9, -0.5),
        (0.9, -1, 0.5),
        (-1.1, -0.9, 0.8),
        (0.3, 0.25, 0.8),
    ]
)
steps = np.linspace(0, 1, 200)
horn = modelling.tube(
    curve.at(steps), 0.02 + 0.11 * np.sin(np.pi * steps), colors=make_hue_gradient(200, 0.6)
)

control_points = np.stack(
    [*np.meshgrid(np.linspace(-1, 1, 4), np.linspace(-1, 1, 4)), np.zeros((4, 4))], -1
)
control_points = control_points[..., (0, 2, 1)]
control_points[..., 1] = [
    (0, 0.7, -0.3, 0.3),
    (0.2, 1.1, -0.5, 0),
    (-0.2, -0.4, 0.9, 0.2),
    (0, -0.6, 0.4, -0.3),
]
sheet = make_glossy_mesh(
    modelling.BezierPatch(control_points).geometry(48), texture=modelling.uv_grid()
)


def make_control_polygon(*rows):
    lines = [tr.Lines(row, colors="#9aa6bd", width=1) for row in rows]
    return [*lines, tr.Spheres(np.vstack(rows), 0.028, colors="#ffffff")]


veins = np.abs(np.sin(np.linspace(0, 4 * np.pi, 1024) + 9 * modelling.noise(1024, 4, 7, 0.5)))
marble = apply_color_ramp(veins, {0: "#e8c070", 0.08: "#0b3b3c", 0.5: "#2a8a7c", 1: "#dcefe6"})

images = {
    "Terrain": render_panel(
        tr.Mesh(terrain, tr.PhongMaterial(specular=0)), eye=(2.4, 3, 3.7), target=(0, 0.3, 0)
    ),
    "Voxels": render_panel(make_glossy_mesh(sponge), eye=(1.9, 1.6, 2.6)),
    "Koch curves": render_panel(*flakes, eye=(0, 0.08, 4.8), target=(0, 0.08, 0)),
    "Bezier curve": render_panel(
        make_glossy_mesh(horn), *make_control_polygon(curve.points), eye=(0, 0, 5.3)
    ),
    "Bezier patch": render_panel(
        sheet,
        *make_control_polygon(*control_points, *control_points.swapaxes(0, 1)),
        eye=(1.6, 3.2, 4),
        target=(0, 0.1, 0),
    ),
    "Noise": render_panel(
        make_glossy_mesh(tr.shapes.sphere(1, 96), texture=marble), eye=(0, 0.5, 4.8)
    ),
}
show.show_image_grid(images, columns=3)
