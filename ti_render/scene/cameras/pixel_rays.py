"""Per-pixel camera rays, with an LRU cache by lens and image size."""

import functools

import numpy as np

from ti_render.core.validation import Array, Size, make_read_only
from ti_render.scene.cameras.distortion import Distortion
from ti_render.scene.cameras.models import Lens, convert_pixels_to_ndc


def get_pixel_rays(lens: Lens, size: Size, at_corners: bool = False) -> tuple[Array, Array]:
    """Return float32 view-space ray origins and unit directions, each HxWx3 or a shared 3-vector.

    A pixel outside the distortion model's range has a zero direction. With `at_corners`, the rays
    pass through pixel corners, and there is one more row and column.
    """
    return _compute_pixel_rays(
        lens.ndc_from_view.astype(float).tobytes(), lens.distortion, size, at_corners
    )


@functools.lru_cache(maxsize=4)
def _compute_pixel_rays(
    matrix_bytes: bytes, distortion: Distortion | None, size: Size, at_corners: bool
) -> tuple[Array, Array]:
    lens = Lens(np.frombuffer(matrix_bytes).reshape(3, 4), None, None, distortion)
    grid = np.meshgrid(*(np.arange(length + at_corners) - at_corners / 2 for length in size))
    origins, directions = lens.generate_rays(convert_pixels_to_ndc(np.stack(grid, axis=-1), size))
    return make_read_only(origins.astype(np.float32)), make_read_only(
        np.nan_to_num(directions).astype(np.float32)
    )


def compute_world_from_view(view_from_world: Array) -> Array:
    """Return the 3x3 float32 matrix from view space to camera-relative world space, for row
    vectors.
    """
    return np.linalg.inv(view_from_world[:3, :3]).T.astype(np.float32)
