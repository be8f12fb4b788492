"""A low-resolution depth prepass, which samples the surfaces on which a view shows shadows."""

import math

import numpy as np

from ti_render.backend.buffers import Buffer
from ti_render.core.validation import Array, Size
from ti_render.device_scene import layout
from ti_render.device_scene.frame_setup import FrameSetup
from ti_render.device_scene.frame_uniforms import pack_scene_arrays
from ti_render.lighting.shadow_receivers import CameraRays, Receivers
from ti_render.raster.grid import SampleGrid
from ti_render.raster.passes.rasterize import RasterPass, rasterize
from ti_render.raster.passes.targets import ShadowMapTarget
from ti_render.raster.visibility.coverage import EMPTY_REVERSED_DEPTH

_MAX_SAMPLE_COUNT = 64 * 64


def rasterize_depth(
    setup: FrameSetup,
    uniforms: Array,
    size: Size,
    target: ShadowMapTarget,
    band: tuple[int, int] | None = None,
) -> None:
    """Write the reversed depths of the shadow view `uniforms`, or one `band` of rows, to `target`.

    A CPU uses the frame's own kernels, so shadows need no extra compilation. On a GPU each texel is
    a thread, which would pay for the size of a shading kernel.
    """
    features = setup.features
    if not (setup.device.is_cpu or features.has_transparency):
        features = features.geometry_only
    uniforms["view_kind"] = layout.SHADOW_VIEW
    grid = SampleGrid.for_image(size, 1, 0, has_centres=True)._replace(has_exact_depth=True)
    if band is not None:
        grid = grid.get_band(*band)
    scene_arrays = pack_scene_arrays(features, setup.tables, uniforms)
    rasterize(setup.device, scene_arrays, RasterPass(grid, None, target))


def sample_receivers(setup: FrameSetup, rays: CameraRays) -> Receivers:
    """Return a grid of the points that `setup`'s camera, which has `rays`, sees.

    Transparent surfaces are dithered as in a shadow map, so some samples are behind them.
    """
    spacing = max(math.sqrt(math.prod(setup.size) / _MAX_SAMPLE_COUNT), 1)
    width, height = (math.ceil(extent / spacing) for extent in setup.size)
    uniforms, depth_buffer = setup.uniforms.copy(), Buffer(setup.device, width * height)
    uniforms["is_receiver_view"] = True
    rasterize_depth(setup, uniforms, (width, height), ShadowMapTarget(depth_buffer, 0))
    reversed_depths = depth_buffer.read(width * height).view(np.float32).astype(np.float64)
    is_perspective = setup.lens.is_perspective
    indices = np.flatnonzero(reversed_depths > (0 if is_perspective else EMPTY_REVERSED_DEPTH / 2))
    depths = 1 / reversed_depths[indices] if is_perspective else -reversed_depths[indices]
    rows, columns = np.divmod(indices, width)
    ndc = np.array([(2 * columns + 1) / width - 1, 1 - (2 * rows + 1) / height, np.ones(len(rows))])
    positions = rays.origin_from_ndc[0] @ ndc + rays.ray_from_ndc[0] @ ndc * depths
    return Receivers(positions.T, rays.compute_pixel_sizes(depths)[0], spacing, max(setup.size))
