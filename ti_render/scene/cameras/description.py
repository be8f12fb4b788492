"""Describes a camera as plain values, for JSON files."""

from typing import Any

import numpy as np

from ti_render.core.validation import Size
from ti_render.scene.cameras.models import Camera


def describe_camera(camera: Camera, size: Size) -> dict[str, Any]:
    """Return the camera's model, intrinsics and pose, in OpenCV's conventions."""
    lens = camera.compute_lens(size)
    if lens.is_equirectangular:  # `K` maps (longitude, latitude downwards, 1) to pixels
        model, matrix = "equirectangular", Camera.intrinsics(camera, size)
    elif lens.is_perspective:
        is_fisheye = lens.distortion is not None and lens.distortion.is_fisheye
        model, matrix = "fisheye" if is_fisheye else "pinhole", camera.intrinsics(size)
    else:
        width, height = size
        pixel_from_ndc = [[width / 2, 0, (width - 1) / 2], [0, -height / 2, (height - 1) / 2]]
        rows = pixel_from_ndc @ (lens.ndc_from_view / lens.ndc_from_view[2, 3])
        model, matrix = "orthographic", np.vstack([rows[:, [0, 1, 3]] * (1, -1, 1), (0, 0, 1)])
    return {
        "size": list(size),
        "model": model,
        "K": (matrix + 0.0).tolist(),
        "camera_from_world": (camera.extrinsics() + 0.0).tolist(),
        "distortion": None if lens.distortion is None else list(lens.distortion.coefficients),
        "near": lens.near,
        "far": lens.far,
    }
