"""Draws a batch of views through one distorting lens, as `distortion.py` draws a single view."""

import math

from ti_render.backend.runtime import Device
from ti_render.backend.transfer import allocate_array
from ti_render.device_scene.frame_uniforms import SceneArrays
from ti_render.film.aovs import HitAOVArrays
from ti_render.film.resolve import HDRPixel, resolve_image_into
from ti_render.raster import ray_choice
from ti_render.raster.method import Raster
from ti_render.raster.passes.distortion import LensWarp
from ti_render.raster.passes.targets import ColorTarget
from ti_render.raster.passes.views import ViewLauncher
from ti_render.scene.views.batch import ViewBatch
from ti_render.trace.passes import ray_launch

MAX_TEXELS = 1 << 23  # of the pinhole images that are held at once: 128 MiB


def draw_distorted_views(
    device: Device, views: ViewBatch, method: Raster, image: ColorTarget | None, hits: HitAOVArrays
) -> bool:
    """Fill `image` and `hits`, in which the views are stacked, if they can share launches."""
    launcher, height = ViewLauncher(device, views, method, is_shaded=False), views.size[1]
    if not (launcher.is_supported and ray_choice.should_share_blases(launcher.setup.tables)):
        return False
    if image is not None and not _draw_images(device, views, method, image):
        return False

    def cast(scene: SceneArrays, launch: range) -> None:
        launch_hits = hits.slice_rows(launch.start * height, launch.stop * height)
        ray_launch.cast_view_pixels(launcher.setup, scene, launcher.bvh, launch_hits)

    if hits.arrays:
        max_view_count = ray_launch.get_launch_size(device) // math.prod(views.size)
        launcher.run_launches(range(len(views)), lambda _: max_view_count, cast, uses_bvh=True)
    return True


def _draw_images(device: Device, views: ViewBatch, method: Raster, image: ColorTarget) -> bool:
    warp, height = LensWarp(device, views.get_camera(0), views.size, method), views.size[1]
    launchers = [
        ViewLauncher(device, views.replace_lens(face.lens, face.size), method, is_shaded=True)
        for face in warp.faces
    ]
    if not all(launcher.is_supported for launcher in launchers):
        return False
    chunk_size = max(MAX_TEXELS // max(warp.texel_count, warp.pixel_count), 1)
    for start in range(0, len(views), chunk_size):
        indices = range(start, min(start + chunk_size, len(views)))
        texels = allocate_array(device, (len(indices) * warp.texel_count,), HDRPixel.dtype)
        for launcher, raster_pass in zip(
            launchers, warp.create_passes(texels, len(indices)), strict=True
        ):
            launcher.rasterize(indices, [raster_pass])
        rows = image.slice_rows(indices.start * height, indices.stop * height)
        pixels = warp.resample(texels, len(indices), views.scene)
        resolve_image_into(device, image.film, pixels, method.ssaa, rows.color, rows.radiance)
    return True
