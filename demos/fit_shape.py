"""Gradients: deforms a sphere into a duck, from eight views. It needs the `torch` extra."""

import itertools

import numpy as np
import show
import torch

import ti_render as tr
import ti_render.diff as dr

ball, cone = tr.shapes.sphere(1, 32), tr.shapes.cone(1, 1, 32)
PARTS = [
    (ball, tr.transform((-0.1, -0.3, 0), scale=(0.8, 0.5, 0.58))),
    (ball, tr.transform((0.35, 0.38, 0), scale=0.38)),
    (cone, tr.transform((0.85, 0.32, 0), tr.rotation((0, 0, 1), -95), (0.14, 0.45, 0.24))),
    (cone, tr.transform((-0.78, 0.02, 0), tr.rotation((0, 0, 1), 45), (0.3, 0.6, 0.34))),
]
offsets = np.cumsum([0, *(len(part.positions) for part, _ in PARTS)])
duck = (
    np.vstack([part.positions @ matrix[:3, :3].T + matrix[:3, 3] for part, matrix in PARTS]),
    np.vstack([part.triangles + offsets[index] for index, (part, _) in enumerate(PARTS)]),
)

# A sphere with shared vertices, so that it cannot tear.
sphere = tr.shapes.sphere(0.6, 56)
points, indices = np.unique(sphere.positions.round(5) + 0, axis=0, return_inverse=True)
points, triangles = torch.tensor(points).float(), torch.tensor(indices[sphere.triangles])

# Offsets pass through (I + 20 L)^-1, where L is the graph Laplacian, so that each step is smooth
# (Nicolet et al., 2021).
adjacency = torch.zeros(len(points), len(points))
adjacency[triangles, triangles.roll(1, dims=1)] = 1
smoothing = torch.linalg.inv(torch.diag(1 + 20 * adjacency.sum(dim=1)) - 20 * adjacency)

directions = np.array(list(itertools.product((-1, 1), (-0.6, 0.6), (-1, 1))))
cameras = tr.CameraBatch.perspective(2.2 * tr.rotation((0, 1, 0), 20).apply(directions), fov=38)
# A coloured light along each axis makes the images show the normals.
lights = [dr.TensorLight(-axis, intensity=2 * axis) for axis in np.eye(3)]


def render_views(vertices, faces):
    frame = dr.render(cameras, vertices, faces, (80, 80), lights=lights, ambient=0.3)
    return torch.cat([frame.radiance, frame.mask[..., None], frame.depth[..., None] / 2], dim=-1)


def compute_loss():
    return (render_views(points + smoothing @ latent, triangles) - targets).abs().mean()


targets, latent = render_views(*duck), torch.zeros_like(points, requires_grad=True)
losses = show.minimize(compute_loss, [latent], 0.06, 8)

camera = tr.Camera.perspective((1.6, 1, 3.2), fov=32)
style = {"colors": "#f2c230", "specular": 0.08, "ambient": 0.15, "background": 0.012}
style |= {"lights": tr.DirectionalLight((-1, -2, -2), intensity=2.6), "antialias": True}
meshes = {
    "Start": (points, triangles),
    "Target": duck,
    "Fitted": (points + smoothing @ latent, triangles),
}
panels = {
    name: show.convert_radiance(dr.render(camera, *mesh, (640, 360), **style).radiance)
    for name, mesh in meshes.items()
}
show.show_image_grid(panels | {"Loss": show.plot_losses(losses)}, columns=2)
