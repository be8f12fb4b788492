"""Stereo camera pairs, and compositing of their two images."""

import copy
import math
from typing import Any

import numpy as np

from ti_render.core import transforms, validation
from ti_render.core.color import LINEAR_FROM_SRGB8, encode_srgb8
from ti_render.core.errors import Error
from ti_render.core.validation import Array, Size
from ti_render.film.frame import Frame
from ti_render.scene.cameras.models import DEFAULT_SIZE, Camera, Lens

_LUMINANCE_WEIGHTS = np.array([0.2126, 0.7152, 0.0722])  # of the sRGB primaries
_DEFAULT_SEPARATION_RATIO = 1 / 30  # separation over distance: stereo photography's 1/30 rule


class _EyeCamera(Camera):
    """A snapshot of `center_camera`, translated by `offset` along its view-space +X axis."""

    def __init__(
        self, center_camera: Camera, offset: float, convergence: float, toed_in: bool
    ) -> None:
        self._center_camera, self._shear = copy.copy(center_camera), np.eye(4)
        self.size, self.aperture = center_camera.size, center_camera.aperture
        self.focus = center_camera.focus or convergence
        self._eye_from_center = transforms.transform(position=(-offset, 0, 0))
        if toed_in:
            rotation = transforms.rotation(
                (0, 1, 0), -math.degrees(math.atan2(offset, convergence))
            )
            self._eye_from_center = transforms.transform(rotation=rotation) @ self._eye_from_center
        else:
            self._shear[0, 2] = -offset / convergence

    def view_from_world(self) -> Array:
        return np.asarray(self._eye_from_center @ self._center_camera.view_from_world())

    def _build_lens(self, size: Size) -> Lens:
        lens = self._center_camera.compute_lens(size)
        return lens._replace(ndc_from_view=lens.ndc_from_view @ self._shear)


def stereo_pair(
    camera: Camera,
    separation: float | None = None,
    convergence: float | None = None,
    *,
    toed_in: bool = False,
) -> tuple[Camera, Camera]:
    """Return the left and right eye cameras of a perspective `camera`.

    Args:
        separation: Between the eyes, in world units. By default a thirtieth of `convergence`.
        convergence: The depth of zero parallax. By default the camera's focus,
            target or view plane.
        toed_in: Rotate the eyes inwards. Otherwise they stay parallel and their lenses are shifted
            (off-axis), which avoids vertical parallax.
    """
    lens = validation.make_type_validator(Camera)(camera, "camera").compute_lens(DEFAULT_SIZE)
    if not lens.is_perspective:
        raise Error("camera must have a perspective projection, not a parallel one")
    if lens.distortion is not None:
        raise Error("camera must have no lens distortion")
    if convergence is None:
        try:
            convergence = camera.get_focus_depth()
        except Error:
            raise Error("convergence is required, as camera has no focus or target") from None
    depth = validation.validate_positive(convergence, "convergence")
    baseline = depth * _DEFAULT_SEPARATION_RATIO if separation is None else separation
    offset = validation.make_float_validator(0)(baseline, "separation") / 2
    toed_in = validation.validate_bool(toed_in, "toed_in")
    return _EyeCamera(camera, -offset, depth, toed_in), _EyeCamera(camera, offset, depth, toed_in)


def side_by_side(left: Frame, right: Frame, *, cross_eyed: bool = False) -> Frame:
    """Concatenate the outputs that both frames have horizontally. `cross_eyed` swaps the halves."""
    _validate_pair(left, right)
    pair = (right, left) if validation.validate_bool(cross_eyed, "cross_eyed") else (left, right)
    names = [name for name in left.outputs if name in right.outputs and name != "objects"]
    if not names:
        raise Error(
            f"left has outputs {left.outputs} and right {right.outputs}: no image is in both"
        )
    return Frame({name: np.hstack([eye[name] for eye in pair]) for name in names})


def anaglyph(left: Frame, right: Frame, colors: str = "half") -> Frame:
    """Return a red (left) and cyan (right) anaglyph, composited over white.

    `colors` is `full`, `half` (the left eye sees luminance, so that both eyes see red objects) or
    `grey`.
    """
    _validate_pair(left, right)
    colors = validation.make_choice_validator("full", "half", "grey")(colors, "colors")
    red, cyan = (_composite_linear_over_white(eye.color) for eye in (left, right))
    mixed = np.empty_like(cyan)
    mixed[..., 0] = red[..., 0] if colors == "full" else red @ _LUMINANCE_WEIGHTS
    mixed[..., 1:] = (cyan @ _LUMINANCE_WEIGHTS)[..., None] if colors == "grey" else cyan[..., 1:]
    alpha = np.full(mixed.shape[:2], 255, np.uint8)
    return Frame({"color": np.dstack([encode_srgb8(mixed), alpha])})


def _validate_pair(left: Any, right: Any) -> None:
    validate_frame = validation.make_type_validator(Frame)
    if validate_frame(left, "left").view_count or validate_frame(right, "right").view_count:
        raise Error("left and right must be single views: use `frame.view(0)` and `frame.view(1)`")
    if left.size != right.size:
        raise Error(f"left.size {left.size} must match right.size {right.size}")


def _composite_linear_over_white(rgba: Array) -> Array:
    alpha = rgba[..., 3:] / 255
    return np.asarray(LINEAR_FROM_SRGB8[rgba[..., :3]] * alpha + 1 - alpha)
