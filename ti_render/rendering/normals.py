"""Reads back the normals that the device generates for a geometry."""

import numpy as np

from ti_render.backend import runtime
from ti_render.core import validation
from ti_render.core.validation import Array
from ti_render.device_scene.geometry.geometries import GeometryPool
from ti_render.scene.geometry import Geometry


def compute_normals(geometry: Geometry, per_corner: bool = False) -> Array:
    """Return the unit normals that `geometry` is drawn with if it has none, in its local space.

    Args:
        per_corner: Return Tx3x3, a normal for each corner of each triangle, which keeps creases.
            Otherwise the result is Vx3: the normalised mean of the corners at each vertex, and
            zero for a vertex that no triangle uses.
    """
    validation.make_type_validator(Geometry)(geometry, "geometry")
    validation.validate_bool(per_corner, "per_corner")
    positions, triangles = geometry.compute_posed_positions(), geometry.triangles
    corner_normals = np.zeros((len(triangles), 3, 3), np.float32)
    if len(triangles):
        # With a crease angle of exactly 0, the device stores no normals.
        bare = Geometry(positions, triangles, crease_degrees=geometry.crease_degrees or 1e-6)
        with runtime.acquire_device() as device:
            pool = GeometryPool(device)
            start = int(pool.upload([bare])[0]["normals"][0])
            words = pool.buffer.read(start + corner_normals.size)[start:]
        corner_normals = words.view(np.float32).reshape(-1, 3, 3).copy()
    if per_corner:
        return corner_normals
    sums = np.column_stack(
        [
            np.bincount(triangles.ravel(), corner_normals[..., axis].ravel(), len(positions))
            for axis in range(3)
        ]
    )
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(1e-30), np.float32)
