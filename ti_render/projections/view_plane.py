"""The general planar projection, specified as in PHIGS."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ti_render.core import transforms, validation
from ti_render.core.errors import Error
from ti_render.core.revisions import Attribute
from ti_render.core.validation import Array, Size
from ti_render.scene.cameras.models import Camera, Lens


def _validate_window(value: Any, name: str) -> Array:
    window = validation.validate_float_array(value, name, (4,))
    if (window[1::2] <= window[::2]).any():
        raise Error(f"{name} must be (u_min, u_max, v_min, v_max), not {tuple(window.tolist())}")
    return window


def _validate_projection_center(value: Any, name: str) -> Array:
    point = validation.validate_vec3(value, name)
    if point[2] <= 0:
        raise Error(f"{name} must be in front of the view plane (n > 0), not at n = {point[2]:g}")
    return point


class ViewPlaneCamera(Camera):
    """Projects onto a window in any plane, from any point or along any direction.

    The first three arguments are in world space. They define the axes of the other arguments:
    u to the right, v up and n towards the viewer.

    Args:
        reference: The view reference point (VRP): the origin, in the view plane.
        normal: The view plane normal (VPN): the n axis.
        up: The view up vector (VUP), whose projection onto the plane is the v axis.
        window: (u_min, u_max, v_min, v_max). It is widened to the image's aspect ratio.
        center: The centre of projection (PRP). Depth is measured from it, along -n.
        front, back: The n of the clipping planes. Nothing behind `center` is drawn.
        parallel: Project along the line from `center` to the centre of the window.
        stretch: Map the window onto the full image, even if their aspect ratios differ.
    """

    reference = Attribute(validation.validate_vec3)
    normal = Attribute(validation.validate_direction)
    up = Attribute(validation.validate_direction)
    window = Attribute(_validate_window)
    center = Attribute(_validate_projection_center)
    front = Attribute(validation.allow_none(validation.make_float_validator()))
    back = Attribute(validation.allow_none(validation.make_float_validator()))
    parallel = Attribute(validation.validate_bool)
    stretch = Attribute(validation.validate_bool)

    def __init__(
        self,
        reference: ArrayLike = (0, 0, 0),
        normal: ArrayLike = (0, 0, 1),
        up: ArrayLike = (0, 1, 0),
        window: ArrayLike = (-1, 1, -1, 1),
        center: ArrayLike = (0, 0, 1),
        front: float | None = None,
        back: float | None = None,
        *,
        parallel: bool = False,
        stretch: bool = False,
    ) -> None:
        self.reference, self.normal, self.up = reference, normal, up
        self.window, self.center, self.front, self.back = window, center, front, back
        self.parallel, self.stretch = parallel, stretch
        self._validate()

    def view_from_world(self) -> Array:
        matrix = transforms.compute_look_at_matrix(self.normal, np.zeros(3), self.up)
        matrix[:3, 3] = -matrix[:3, :3] @ self.reference - self.center
        return matrix

    def get_focus_depth(self) -> float:
        return self.focus or float(self.center[2])

    def _build_lens(self, size: Size) -> Lens:
        low, high = self.window[::2], self.window[1::2]
        half_size = (high - low) / 2
        if not self.stretch:
            half_size = np.multiply(size, (half_size / size).max())
        distance = float(self.center[2])
        near, far = (None if n is None else distance - n for n in (self.front, self.back))
        if near is not None and far is not None and far <= near:
            raise Error(f"a camera's back ({self.back:g}) must be below its front ({self.front:g})")
        ndc_from_view = np.zeros((3, 4))
        ndc_from_view[:2, :2] = np.eye(2)
        ndc_from_view[:2, 2] = ((low + high) / 2 - self.center[:2]) / distance  # centres the window
        ndc_from_view[:2] /= half_size[:, None]
        if self.parallel:
            ndc_from_view[2, 3] = 1
        else:
            ndc_from_view[:2] *= distance
            ndc_from_view[2, 2] = -1
        return Lens(ndc_from_view, near, far)
