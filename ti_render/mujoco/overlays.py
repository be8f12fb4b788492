"""What MuJoCo draws over a finished image: text labels and a border."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ti_render.mujoco.cameras import FrustumCameraBatch, compute_view_matrices
from ti_render.mujoco.snapshots import Snapshots
from ti_render.scene.views.arrays import ViewArray, convert_to_host, get_array_module

_FONT_PIXELS_PER_SCALE = 0.13


def draw_labels(images: ViewArray, states: Snapshots, font_scale: int) -> None:
    """Draw each geom's `label` at its position, into VxHxWx3 uint8 `images`."""
    labels = states.geoms["label"]
    has_label = labels.astype("S1") != b""
    if not has_label.any():
        return
    height, width = images.shape[1:3]
    cameras = FrustumCameraBatch(
        states.cameras, compute_view_matrices(states.cameras), (width, height)
    )
    font = ImageFont.load_default(font_scale * _FONT_PIXELS_PER_SCALE)
    for view, camera in enumerate(cameras):
        row = view % len(labels)
        indices = np.flatnonzero(has_label[row])
        pixels = camera.project(states.positions[view, indices], (width, height))
        image = Image.fromarray(convert_to_host(images[view]))
        draw = ImageDraw.Draw(image)
        for label, (x, y) in zip(labels[row, indices].tolist(), pixels.tolist(), strict=True):
            if 0 <= x < width and 0 <= y < height:
                text = " ".join(label.partition(b"\0")[0].decode(errors="replace").split())
                draw.text((x + 1, height - y + 1), text, "black", font, "ld")
                draw.text((x, height - y), text, "white", font, "ld")
        images[view] = get_array_module(images).asarray(np.array(image), device=images.device)


def draw_border(images: ViewArray, scene: Any) -> None:
    """Draw the `MjvScene`'s frame into VxHxWx3 uint8 `images`."""
    if (width := scene.framewidth) > 0:
        levels = np.rint(scene.framergb.clip(0, 1) * 255).astype(np.uint8)
        color = get_array_module(images).asarray(levels, device=images.device)
        images[:, :width] = images[:, -width:] = color
        images[:, :, :width] = images[:, :, -width:] = color
