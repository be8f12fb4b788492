"""Turns a `RenderRequest` into raster passes, for one frame or for a batch of views."""

from collections.abc import Mapping

import numpy as np

from ti_render.backend.device_array import DeviceArray
from ti_render.backend.runtime import Device
from ti_render.backend.transfer import allocate_array
from ti_render.core.validation import Size
from ti_render.film.resolve import FilmSettings, HDRPixel, resolve_image_into
from ti_render.raster.grid import SampleGrid
from ti_render.raster.method import Raster
from ti_render.raster.passes.frame import rasterize_view
from ti_render.raster.passes.rasterize import RasterPass
from ti_render.raster.passes.targets import ColorTarget, HDRTarget, HitTarget
from ti_render.raster.workspace import Workspace
from ti_render.rendering.request import RenderRequest
from ti_render.scene.cameras.models import Camera
from ti_render.scene.scene import Scene


def rasterize_frame(
    device: Device,
    scene: Scene,
    camera: Camera,
    size: Size,
    method: Raster,
    film: FilmSettings,
    request: RenderRequest,
    targets: Mapping[str, DeviceArray] | None = None,
) -> dict[str, DeviceArray]:
    """Return the image, if requested, and the arrays in `request.hit_names`.

    Without distortion, those that are in `targets` are filled instead of being allocated.
    """

    def draw() -> dict[str, DeviceArray]:
        if camera.compute_lens(size).distortion is not None:
            return _rasterize_distorted(device, scene, camera, size, method, film, request)
        passes, arrays = create_passes(size, 1, method, film, request, targets or {})
        if not (method.bloom and request.is_shaded):
            rasterize_view(device, scene, camera, size, method, passes)
            return arrays
        shape = size[1] * method.ssaa, size[0] * method.ssaa
        hdr_pixels = allocate_array(device, shape, HDRPixel.dtype)
        passes[-1] = passes[-1]._replace(image=HDRTarget(hdr_pixels))
        rasterize_view(device, scene, camera, size, method, passes)
        color, radiance = arrays["color"], arrays.get("radiance")
        resolve_image_into(device, film, hdr_pixels, method.ssaa, color, radiance, method.bloom)
        return arrays

    return device.get_or_create(Workspace).draw_with_overflow_retry(draw)


def allocate_color_target(
    size: Size,
    method: Raster,
    film: FilmSettings,
    request: RenderRequest,
    targets: Mapping[str, DeviceArray],
) -> tuple[ColorTarget, dict[str, DeviceArray]]:
    arrays = {"color": targets.get("color") or request.allocate((*size[::-1], 4), np.uint8)}
    if "radiance" in request.names:
        radiance = targets.get("radiance") or request.allocate((*size[::-1], 3), np.float32)
        arrays["radiance"] = radiance
    return ColorTarget(arrays["color"], arrays.get("radiance"), film, method.ssaa), arrays


def create_passes(
    size: Size,
    view_count: int,
    method: Raster,
    film: FilmSettings,
    request: RenderRequest,
    targets: Mapping[str, DeviceArray],
) -> tuple[list[RasterPass], dict[str, DeviceArray]]:
    """Return the passes, and their outputs by name, with `view_count` images stacked vertically.

    Hit AOVs need centre samples, which share the image's grid unless it is supersampled.
    """
    stacked_size, passes, arrays = (size[0], size[1] * view_count), [], dict[str, DeviceArray]()
    centres = None
    if request.hit_names:
        centres = HitTarget(request.allocate_hits(stacked_size, targets))
        arrays |= centres.hits.arrays
    if centres is not None and not (request.is_shaded and method.ssaa == 1):
        passes.append(RasterPass(SampleGrid.for_image(size, 1, 0, has_centres=True), None, centres))
        centres = None
    if request.is_shaded:
        grid = SampleGrid.for_image(size, method.ssaa, method.msaa, centres is not None)
        image, image_arrays = allocate_color_target(stacked_size, method, film, request, targets)
        passes.append(RasterPass(grid, image, centres))
        arrays |= image_arrays
    return passes, arrays


def _rasterize_distorted(
    device: Device,
    scene: Scene,
    camera: Camera,
    size: Size,
    method: Raster,
    film: FilmSettings,
    request: RenderRequest,
) -> dict[str, DeviceArray]:
    # Imported lazily, to keep start-up short.
    from ti_render.raster.passes.distortion import cast_distorted, rasterize_distorted

    hits = request.allocate_hits(size)
    cast_distorted(device, scene, camera, hits)
    arrays = dict(hits.arrays)
    if request.is_shaded:
        hdr_pixels = rasterize_distorted(device, scene, camera, size, method)
        image, image_arrays = allocate_color_target(size, method, film, request, {})
        resolve_image_into(
            device, film, hdr_pixels, method.ssaa, image.color, image.radiance, method.bloom
        )
        arrays |= image_arrays
    return arrays
