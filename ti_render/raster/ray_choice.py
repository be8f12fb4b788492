"""Chooses where the rasterizer uses rays, from its settings, the scene and the image size alone.

`render` and `render_views` therefore agree, and a view does not depend on its batch.
"""

import math
import os

from ti_render.core.errors import Error
from ti_render.device_scene import layout
from ti_render.device_scene.frame_setup import FrameSetup
from ti_render.device_scene.tables import SceneTables
from ti_render.lighting.world_lights import AO_RAY_COUNT, SOFT_RAY_COUNT, WorldLight
from ti_render.raster.method import Raster

_PIXEL_LIMIT_VARIABLE, _DEFAULT_PIXEL_LIMIT = "TI_RENDER_MAX_RAY_PIXELS", 128 * 128
_MAX_AUTOMATIC_RAYS = 16  # per point, over all lights
# Building the BLASes of a larger scene would delay its first frame by more than a second.
_MAX_SHAPES, _MAX_UNIQUE_TRIANGLES = 256, 1 << 20
_MIN_DENSE_SCENE_TRIANGLES = 1 << 16


def should_trace_shadows(setup: FrameSetup, method: Raster) -> bool:
    lights = setup.lighting.world_lights if setup.lighting else []
    casting_lights = [light for light in lights if light.shadows]
    if method.shadows == "maps" or not casting_lights:
        return False
    if method.shadows == "auto" and not (
        _is_small(setup) and sum(map(_count_rays, casting_lights)) <= _MAX_AUTOMATIC_RAYS
    ):
        return False
    # A BLAS is in object space, where a non-uniform scale would deform a sphere.
    return layout.SPHERES not in setup.tables.shape_rows["kind"]


def should_cast_dense_meshes(setup: FrameSetup, method: Raster) -> bool:
    if method.visibility != "auto":
        return method.visibility == "hybrid"
    triangle_count = setup.tables.cluster_count * layout.CLUSTER_SIZE
    return triangle_count >= _MIN_DENSE_SCENE_TRIANGLES and _is_small(setup)


def should_share_blases(tables: SceneTables) -> bool:
    """Whether a distorted image's hit AOVs use an `InstanceBVH`, which views can share."""
    return len(tables.shapes) <= _MAX_SHAPES and not tables.features.has_non_mesh_primitives


def _is_small(setup: FrameSetup) -> bool:
    size, tables = setup.camera.get_output_lens(setup.lens, setup.size)[1], setup.tables
    return (
        math.prod(size) <= _get_pixel_limit() * setup.camera._resolution_scale**2
        and len(tables.shapes) <= _MAX_SHAPES
        and tables.shape_rows["triangle_count"].sum() <= _MAX_UNIQUE_TRIANGLES
    )


def _get_pixel_limit() -> int:
    text = os.environ.get(_PIXEL_LIMIT_VARIABLE) or str(_DEFAULT_PIXEL_LIMIT)
    if not text.isdecimal():
        raise Error(
            f"{_PIXEL_LIMIT_VARIABLE} must be a pixel count, such as 0 or 65536, not {text!r}"
        )
    return int(text)


def _count_rays(light: WorldLight) -> int:
    return AO_RAY_COUNT if light.is_ao_light else SOFT_RAY_COUNT if light.size else 1
