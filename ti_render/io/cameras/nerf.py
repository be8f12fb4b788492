"""Reads the `transforms.json` of NeRF, Instant NGP and Nerfstudio."""

import functools
import json
import math
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array, Size
from ti_render.imaging.read import read_image
from ti_render.io.cameras.calibration import Calibration, validate_float_size
from ti_render.io.files import ModelFiles, read_bytes
from ti_render.scene.cameras.models import Camera, validate_pose

_MODELS = (
    *("OPENCV", "OPENCV_FISHEYE", "EQUIRECTANGULAR"),
    *("SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "FULL_OPENCV"),
)
_DISTORTION_KEYS = ("k1", "k2", "k3", "k4", "p1", "p2")  # the order of `distortion_params`
_NUMBER_KEYS = (
    *("w", "h", "fl_x", "fl_y", "cx", "cy", "camera_angle_x", "camera_angle_y", "k5", "k6"),
    *_DISTORTION_KEYS,
)
_INTRINSIC_KEYS = (*_NUMBER_KEYS, "camera_model", "is_fisheye", "distortion_params")
_validate_model = validation.make_choice_validator(*_MODELS)
_validate_number = validation.make_float_validator()
_validate_field_of_view = validation.make_float_validator(0, math.pi, strict=True)


def read_transforms(path: Path, size: Size | None) -> dict[str, Camera]:
    """Return a camera for each frame's `file_path`, in the file's order."""
    try:
        document = json.loads(read_bytes(path))
    except (ValueError, RecursionError) as cause:
        raise Error(f"truncated, or not valid JSON: {cause}") from cause
    if not isinstance(document, dict) or not isinstance(frames := document.get("frames"), list):
        raise Error("not a transforms.json: it has no list of frames")
    cameras: dict[str, Camera] = {}
    calibrations: dict[str, Calibration] = {}
    with closing(ModelFiles(path, None)) as files:
        for index, frame in enumerate(frames):
            try:
                if not isinstance(frame, dict) or not isinstance(
                    name := frame.get("file_path"), str
                ):
                    raise Error("it has no file_path")
                if name in cameras:
                    raise Error(f"file_path '{name}' is listed twice")
                values = {
                    key: value
                    for key in _INTRINSIC_KEYS
                    if (value := frame.get(key, document.get(key))) is not None
                }
                if (key := repr(values)) not in calibrations:
                    get_size = functools.partial(_resolve_size, size, files, name)
                    calibrations[key] = _create_calibration(values, get_size)
                cameras[name] = calibrations[key].create_camera(_read_pose(frame))
            except Error as cause:
                raise Error(f"frames[{index}]: {cause}") from cause.__cause__
    return cameras


def _read_pose(frame: Mapping[str, Any]) -> Array:
    """Return OpenCV's `camera_from_world`. The file has its inverse, in OpenGL's axes."""
    world_from_view = validate_pose(frame.get("transform_matrix"), "transform_matrix")
    axes = world_from_view[:3, :3]
    # A converter's scale of the world belongs to the positions alone, or depth would be scaled too.
    scale = np.linalg.norm(axes, axis=0).mean()
    world_from_camera = np.eye(4)
    world_from_camera[:3] = world_from_view[:3] * (1 / scale, -1 / scale, -1 / scale, 1)
    return np.linalg.inv(world_from_camera)


def _resolve_size(size: Size | None, files: ModelFiles, image_name: str) -> Size:
    if size is not None:
        return size
    for suffix in ("", ".png", ".jpg"):  # NeRF's own scenes leave out the extension
        with suppress(Error):
            height, width = read_image(files.find_image(image_name + suffix)).shape[:2]
            return width, height
    raise Error(f"there is no w and h, and image '{image_name}' is unreadable: pass size=")


def _create_calibration(values: Mapping[str, Any], get_size: Callable[[], Size]) -> Calibration:
    numbers = {key: _validate_number(values[key], key) for key in _NUMBER_KEYS if key in values}
    if "distortion_params" in values:
        terms = validation.validate_float_array(
            values["distortion_params"], "distortion_params", (6,)
        )
        numbers |= zip(_DISTORTION_KEYS, terms.tolist(), strict=True)
    has_size = "w" in numbers and "h" in numbers
    width, height = size = (
        validate_float_size(numbers["w"], numbers["h"]) if has_size else get_size()
    )
    model = _validate_model(values.get("camera_model", "OPENCV"), "camera_model")
    if model == "EQUIRECTANGULAR":
        return Calibration(model, size, {})
    model = "OPENCV_FISHEYE" if values.get("is_fisheye") else model
    if model not in ("OPENCV_FISHEYE", "FULL_OPENCV") and numbers.get("k4"):
        # Nerfstudio's is a term of degree 8, and OpenCV's is in the denominator.
        raise Error(f"k4={numbers['k4']:g} is ambiguous without a fisheye or FULL_OPENCV model")
    fx, fy = _read_focal_length(numbers, "x", width), _read_focal_length(numbers, "y", height)
    if not (fx or fy):
        raise Error("it has no focal length: fl_x or camera_angle_x")
    parameters = {key: value for key, value in numbers.items() if key[0] in "kp"}
    parameters |= {"fx": fx or fy, "fy": fy or fx}
    parameters |= {"cx": numbers.get("cx", width / 2), "cy": numbers.get("cy", height / 2)}
    return Calibration(model, size, parameters)


def _read_focal_length(numbers: Mapping[str, float], axis: str, length: int) -> float:
    """Return the focal length in pixels along `axis`, or 0 if the file has none."""
    if f"fl_{axis}" in numbers or (key := f"camera_angle_{axis}") not in numbers:
        return numbers.get(f"fl_{axis}", 0.0)
    return length / 2 / math.tan(_validate_field_of_view(numbers[key], key) / 2)
