"""An object's silhouette as BOP measures it: on a canvas three times as wide and tall."""

import numpy as np

from ti_render.core.validation import Array, Size
from ti_render.datasets.bop_models import PosedModel, transform_points
from ti_render.film.objects import Box, SeenObject, compute_mask_box
from ti_render.rendering.renderer import render
from ti_render.scene.cameras.models import Camera
from ti_render.scene.scene import Scene


def measure_silhouette(
    seen: SeenObject, model: PosedModel, camera: Camera, size: Size
) -> tuple[int, Box]:
    """Return the silhouette's pixel count and its box, which may exceed the image."""
    mask, pixels = (
        seen.whole_mask,
        camera.project(transform_points(model.world_from_model, model.corners), size),
    )
    low, high = np.negative(size), np.multiply(size, 2)
    if not np.isnan(pixels).any():  # otherwise the object reaches behind the camera
        low = np.maximum(low, np.floor(pixels.min(axis=0))).astype(int)
        high = np.minimum(high, np.ceil(pixels.max(axis=0)) + 1).astype(int)
    if (low >= 0).all() and (high <= size).all():
        return int(np.count_nonzero(mask)), seen.whole_box
    outside = _render_window(model, camera, size, low, high)
    (left, top), (right, bottom) = (-low).clip(0), (size - low).clip(0)
    outside[top:bottom, left:right] = False  # within the image, the frame's own mask counts
    outside_box: Box = compute_mask_box(outside, (int(low[0]), int(low[1]))) or seen.whole_box
    lefts, tops, rights, bottoms = zip(seen.whole_box, outside_box, strict=True)
    box = min(lefts), min(tops), max(rights), max(bottoms)
    return int(np.count_nonzero(mask) + np.count_nonzero(outside)), box


def _render_window(model: PosedModel, camera: Camera, size: Size, low: Array, high: Array) -> Array:
    """Return the mask of `model` alone, for the pixels from `low` to `high`."""
    scene, lens, K = Scene(), camera.compute_lens(size), camera.intrinsics(size)
    for mesh, matrix in model.parts:
        scene.add(mesh, matrix=matrix)
    K[:2, 2] -= low
    camera_from_model = camera.extrinsics() @ model.world_from_model
    window = Camera.from_opencv(
        K, camera_from_model, (high - low).tolist(), None, lens.near, lens.far
    )
    return np.asarray(render(scene, window, outputs="instance").instance >= 0)
