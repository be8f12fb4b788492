"""Gives GGUI packed pixels. Its public `set_image` would convert them again, on the host."""

from typing import Any

import numpy as np

from ti_render.backend.types import ti
from ti_render.core.validation import Size


def set_canvas_image(canvas: Any, words: Any, size: Size) -> None:
    """Show RGBA8 `words`, by columns from the bottom up.

    They are a NumPy array, or a `ti.ndarray` on the Vulkan or Metal device that GGUI shares.
    """
    core = ti._lib.core
    image = core.FieldInfo()
    image.valid, image.dtype = True, ti.u32
    image.shape, image.num_elements = size, size[0] * size[1]
    if isinstance(words, np.ndarray):
        image.field_source = core.FieldSource.HostMappedPtr
        image.dev_alloc = core.DeviceAllocation(0, words.ctypes.data)
    else:
        image.field_source = core.FieldSource.TaichiNDarray
        image.dev_alloc = words.arr.device_allocation()
    canvas.canvas.set_image(image)
