"""The equirectangular projection, as a lens model: rays to and from longitude and latitude."""

import math

import numpy as np

from ti_render.core.validation import Array
from ti_render.scene.cameras.distortion import Distortion

_BORDER_TOLERANCE = 1e-9  # radians; rays through the image's border are valid despite rounding


class _Equirectangular(Distortion):
    """Points are (longitude to the right, latitude downwards), in radians."""

    def distort(self, rays: Array) -> Array:
        x, y, z = np.moveaxis(rays, -1, 0)
        points = np.stack([np.arctan2(x, z), np.arctan2(y, np.hypot(x, z))], axis=-1)
        return np.where(rays.any(axis=-1, keepdims=True), points, np.nan)

    def undistort(self, points: Array) -> Array:
        longitude, latitude = np.moveaxis(points, -1, 0)
        is_inside = np.maximum(abs(longitude), 2 * abs(latitude)) <= math.pi + _BORDER_TOLERANCE
        latitude = np.where(is_inside, latitude, np.nan)
        cosine = np.cos(latitude)
        return np.stack(
            [cosine * np.sin(longitude), np.sin(latitude), cosine * np.cos(longitude)], axis=-1
        )

    def get_max_angle(self) -> float:
        return math.pi

    def remove_spikes(self, max_angle: float) -> Distortion:
        return self

    def __repr__(self) -> str:
        return "equirectangular"


# No other model has an empty tuple of coefficients, so caches keyed by value tell it apart. Like a
# fisheye, it has rays behind the camera.
EQUIRECTANGULAR: Distortion = _Equirectangular((), True)
