"""Gradients: recovers a texture from twelve lit views. It needs the `torch` extra."""

import numpy as np
import show
import torch

import ti_render as tr
import ti_render.diff as dr

torus = tr.shapes.torus(1, 0.45, 48, 24)
angles, heights = np.radians(30) * np.arange(12), np.tile([3, -3, 0.8, -0.8], 3)
eyes = np.column_stack([np.sin(angles), heights / 2, np.cos(angles)])
eyes *= 4.2 / np.linalg.norm(eyes, axis=1, keepdims=True)
cameras = tr.CameraBatch.perspective(eyes)
shared = {"uvs": torus.uvs, "normals": torus.normals, "ambient": 0.5, "background": 0.012}
shared["lights"] = tr.DirectionalLight((-1, -2, -1), intensity=1.8)


def render(camera, texture, size=(128, 128)):
    frame = dr.render(camera, torus.positions, torus.triangles, size, texture=texture, **shared)
    return frame.radiance


true_texture = tr.modelling.uv_grid(128)
photos = render(cameras, true_texture)
texture = torch.full((128, 128, 3), 0.2, requires_grad=True)
losses = show.minimize(
    lambda: (render(cameras, texture) - photos).square().mean(), [texture], 0.08, 2
)

new_camera = tr.Camera.perspective((1.2, 2.4, 2.6), (0, -0.15, 0), fov=40)
images = {
    "Eight of the views": torch.cat([torch.cat(list(row), 1) for row in photos[:8].split(4)]),
    "Fitted, from a new view": render(new_camera, texture, (640, 360)),
    "The fitted texture": texture,
}
panels = {name: show.convert_radiance(image) for name, image in images.items()}
show.show_image_grid(panels | {"Loss": show.plot_losses(losses)}, columns=2)
