"""`vertex_shader`, whose shaders can report the positions that they give, for framing."""

from collections.abc import Callable

import numpy as np

from ti_render.core.validation import Array
from ti_render.scene.geometry import Shape
from ti_render.scene.shaders import VertexShader


class _DeviceVertexShader(VertexShader):
    def _compute_positions(self, shape: Shape) -> Array:
        # Imported lazily: defining a shader does not start a backend.
        from ti_render.backend import runtime
        from ti_render.device_scene.geometry.geometries import GeometryPool

        shape.refresh()
        with runtime.acquire_device() as device:
            pool = device.get_or_create(GeometryPool)
            rows, origins = pool.upload([shape])
            start = int(rows["positions"][0])
            words = pool.buffer.read(start + 3 * len(shape.positions))[start:]
            return np.asarray(words.view(np.float32).reshape(-1, 3) + origins)


def vertex_shader(function: Callable[..., None]) -> VertexShader:
    """Make a Taichi function into a shader, to assign to a geometry's `shader`.

    It may read `index` and `uv`, and change `position`, `normal` and `color`, in the geometry's
    local space. Unless it sets `normal`, normals are generated from the resulting positions.
    """
    return _DeviceVertexShader(function)
