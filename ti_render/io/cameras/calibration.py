"""COLMAP's camera models, whose names and conventions `transforms.json` shares."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array, Size
from ti_render.scene.cameras.models import Camera, OpenCVCamera

_PINHOLE_TERMS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
_FISHEYE_TERMS = ("k1", "k2", "k3", "k4")
_PROJECTION_TERMS = ("f", "fx", "fy", "cx", "cy")
_MAX_SIZE_ERROR = 1e-3


class Calibration:
    """Makes the cameras that share one set of intrinsics.

    Args:
        parameters: By COLMAP's names. The centre of the first pixel is (0.5, 0.5).
    """

    def __init__(self, model: str, size: Size, parameters: Mapping[str, float]) -> None:
        self._size, self._template = size, None
        if model != "EQUIRECTANGULAR":
            self._template = _create_template(model, size, parameters)

    def create_camera(self, camera_from_world: Array) -> Camera:
        """`camera_from_world` is 4x4, in OpenCV's axes."""
        if self._template is None:
            _, down, forward, eye = np.linalg.inv(camera_from_world)[:3].T
            panorama = Camera.equirectangular(eye, eye + forward, -down)
            panorama.size = self._size
            return panorama
        camera = copy.copy(self._template)
        camera.camera_from_world = camera_from_world
        return camera


def validate_float_size(width: Any, height: Any) -> Size:
    """Return an image size from numbers such as 1920.0."""
    values = validation.validate_float_array((width, height), "the image size", (2,))
    if np.abs(values - values.round()).max() > _MAX_SIZE_ERROR:
        raise Error(f"the image size must be in whole pixels, not {width}x{height}")
    return validation.validate_image_size(map(round, values.tolist()), "the image size")


def _create_template(model: str, size: Size, parameters: Mapping[str, float]) -> OpenCVCamera:
    is_fisheye = "FISHEYE" in model
    terms = _FISHEYE_TERMS if is_fisheye else _PINHOLE_TERMS
    for name, value in parameters.items():
        if value and name not in (*_PROJECTION_TERMS, *terms):
            raise Error(
                f"the {model} model's term {name}={value:g} is not supported: "
                "undistort the images, or use the OPENCV or OPENCV_FISHEYE model"
            )
    fx, fy = (parameters.get(name, parameters.get("f", 0)) for name in ("fx", "fy"))
    K = np.array([[fx, 0, parameters["cx"] - 0.5], [0, fy, parameters["cy"] - 0.5], [0, 0, 1]])
    distortion = [parameters.get(name, 0) for name in terms]
    return Camera.from_opencv(K, None, size, distortion, fisheye=is_fisheye)
