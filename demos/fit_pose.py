"""Gradients: finds a chair's pose from one silhouette. It needs the `torch` extra."""

import numpy as np
import show
import torch

import ti_render as tr
import ti_render.diff as dr

PARTS = [  # each box's size and centre
    ((1, 0.14, 1), (0, 0, 0)),
    ((1, 0.9, 0.14), (0, 0.5, -0.43)),
    *(((0.16, 0.8, 0.16), (x, -0.45, z)) for x in (-0.42, 0.42) for z in (-0.42, 0.42)),
]
box = tr.shapes.box()
vertices = np.vstack([box.positions * size + center for size, center in PARTS])
triangles = np.vstack([box.triangles + index * len(box.positions) for index in range(len(PARTS))])
camera = tr.Camera.perspective((2.2, 1.3, 3), fov=38)


def render(pose, size=(160, 90), **options):
    """`pose` is a rotation vector and then a translation."""
    posed_vertices = dr.transform_points(vertices, pose[:3], pose[3:])
    return dr.render(camera, posed_vertices, triangles, size, **options)


true_pose = torch.tensor([0.15, 0.35, -0.3, 0.3, 0.05, -0.2])
silhouette = render(true_pose).mask
pose = torch.zeros(6, requires_grad=True)
losses = show.minimize(lambda: (render(pose).mask - silhouette).square().mean(), [pose], 0.03, 6)
print(f"largest error {(pose - true_pose).abs().max():.4f}")

outline = render(true_pose, (640, 360), background=0.012, colors=0.25, antialias=True).radiance
lights = [tr.PointLight((2, 4, 3), intensity=60)]
style = {"colors": "#e8903a", "lights": lights, "ambient": 0.2, "antialias": True}
images = {
    "The silhouette": outline,
    "Start": render(0 * pose, (640, 360), background=outline, **style).radiance,
    "Fitted": render(pose, (640, 360), background=outline, **style).radiance,
}
panels = {name: show.convert_radiance(image) for name, image in images.items()}
show.show_image_grid(panels | {"Loss": show.plot_losses(losses)}, columns=2)
