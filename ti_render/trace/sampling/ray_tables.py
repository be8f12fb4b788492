"""Caches the ray directions of distorted lenses on the device."""

import functools
from collections.abc import Callable

import numpy as np

from ti_render.backend.buffers import Buffer
from ti_render.backend.runtime import Device
from ti_render.core.validation import Size
from ti_render.scene.cameras.distortion import Distortion
from ti_render.scene.cameras.models import Lens
from ti_render.scene.cameras.pixel_rays import get_pixel_rays


def get_ray_table(device: Device, lens: Lens, size: Size, at_corners: bool = False) -> Buffer:
    """Return the view-space directions from `get_pixel_rays`, uploaded once for each lens."""
    matrix = tuple(lens.ndc_from_view.ravel().tolist())
    return device.get_or_create(_create_ray_table_cache)(matrix, lens.distortion, size, at_corners)


def _create_ray_table_cache(device: Device) -> Callable[..., Buffer]:
    @functools.lru_cache(maxsize=4)
    def upload_table(
        matrix: tuple[float, ...], distortion: Distortion, size: Size, at_corners: bool
    ) -> Buffer:
        lens = Lens(np.reshape(matrix, (3, 4)), None, None, distortion)
        return Buffer.from_array(device, get_pixel_rays(lens, size, at_corners)[1])

    return upload_table
