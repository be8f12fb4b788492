"""Rasterizes through a distorting lens, by resampling supersampled pinhole views.

An ordinary lens needs one view, and a fisheye up to six cube faces.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ti_render.backend.buffers import check_addressable
from ti_render.backend.device_array import DeviceArray
from ti_render.backend.runtime import Device
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import Record, as_words
from ti_render.backend.transfer import allocate_array, upload_array
from ti_render.backend.types import I32, InputArray, OutputArray, Ref, Vec2, Vec4, ti
from ti_render.core.validation import Array, Size
from ti_render.device_scene.frame_setup import FrameSetup
from ti_render.device_scene.hit import MISS
from ti_render.film.aovs import HitAOVArrays
from ti_render.film.resolve import HDRPixel
from ti_render.raster.grid import SampleGrid
from ti_render.raster.method import Raster
from ti_render.raster.passes.frame import rasterize_view
from ti_render.raster.passes.rasterize import RasterPass
from ti_render.raster.passes.targets import HDRTarget
from ti_render.raster.ray_choice import should_share_blases
from ti_render.scene.cameras.distortion import Distortion
from ti_render.scene.cameras.models import Camera, Lens
from ti_render.scene.cameras.pixel_rays import get_pixel_rays
from ti_render.scene.scene import Scene, get_engine_background
from ti_render.scene.views.cameras import PinholeCamera
from ti_render.trace.bvh.instance_bvh import reserve_instance_bvh
from ti_render.trace.passes import ray_launch

_OVERSAMPLING = 2  # per axis, so that a bilinear lookup spans about one output pixel
_MIN_SINGLE_VIEW_COSINE = 0.45  # if all rays are nearer the axis, the front view suffices
_MAX_VIEW_SCALE = 1.5  # a view's longer side, relative to the image's
_FACE_DIRECTIONS = np.array(
    [(0, 0, -1), (0, 0, 1), (1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0)], float
)

# `address` is within its face, or `MISS` for a pixel with no ray.
_Lookup = Record(address=I32, pitch=I32, fraction=Vec2, face_start=I32, face_texel_count=I32)
_Texel = Record(value=Vec4)


class _WarpPlan(NamedTuple):
    # Each view's `ndc_from_view`, and its size before `_OVERSAMPLING`.
    views: list[tuple[Array, Size]]
    lookups: Array
    texel_count: int


class _Face(NamedTuple):
    """A pinhole view. `size` is that of `grid` in the final image's pixels."""

    lens: Lens
    size: Size
    grid: SampleGrid


@Kernel
def _resample_views(
    schedule: Ref[Schedule],
    lookups: InputArray,
    texels: InputArray,
    background: InputArray,
    view_count: I32,
    pixels: OutputArray,
) -> None:
    """Bilinearly sample `texels` for each pixel. One with no ray gets `background`.

    `texels` holds the first face of every view, then the second face of every view, and so on.
    """
    ti.loop_config(block_dim=schedule.get_block_size(4096))
    for index in range(pixels.shape[0] >> 2):
        pixel_count = lookups.shape[0] // _Lookup.size
        lookup, table = _Lookup.table(lookups)[index % pixel_count], _Texel.table(texels)
        value = _Texel.table(background)[0].value
        if lookup.address != MISS:
            start = lookup.face_start * view_count + index // pixel_count * lookup.face_texel_count
            top, bottom = start + lookup.address, start + lookup.address + lookup.pitch
            fraction_x, fraction_y = lookup.fraction
            upper = table[top].value + (table[top + 1].value - table[top].value) * fraction_x
            lower = (
                table[bottom].value + (table[bottom + 1].value - table[bottom].value) * fraction_x
            )
            value = upper + (lower - upper) * fraction_y
        _Texel.table(pixels)[index].value = value


class LensWarp:
    """The pinhole `faces` of a camera's distorted image, and the resampling of their texels.

    Attributes:
        texel_count, pixel_count: Of one view's faces together, and of its supersampled image.
    """

    def __init__(self, device: Device, camera: Camera, size: Size, method: Raster) -> None:
        lens, ssaa = camera.compute_lens(size), method.ssaa
        self._device, self._size = device, (size[0] * ssaa, size[1] * ssaa)
        self._plan_key = lens.ndc_from_view.tobytes(), lens.distortion, self._size
        plan = _plan_warp(*self._plan_key)
        self.texel_count, self.pixel_count = plan.texel_count, len(plan.lookups)
        self.faces = [
            _Face(
                Lens(matrix, *((lens.near, lens.far) if matrix[2, 2] < 0 else (None, None))),
                (max(base_size[0] // ssaa, 1), max(base_size[1] // ssaa, 1)),
                SampleGrid.for_image(base_size, _OVERSAMPLING, max(method.msaa // 2, 1), False),
            )
            for matrix, base_size in plan.views
        ]

    def create_passes(self, texels: DeviceArray, view_count: int) -> list[RasterPass]:
        """Return a pass for each face, whose target is its part of `texels`."""
        passes, start = [], 0
        for face in self.faces:
            pixels = texels[start : (start := start + view_count * face.grid.pixel_count)]
            width, height = face.grid.size
            passes.append(
                RasterPass(face.grid, HDRTarget(pixels.reshape(view_count * height, width)))
            )
        return passes

    def resample(self, texels: DeviceArray, view_count: int, scene: Scene) -> DeviceArray:
        """Return the views' `HDRPixel` images, stacked vertically."""
        device, (width, height) = self._device, self._size
        background = np.zeros(1, HDRPixel.dtype)
        if isinstance(color := get_engine_background(scene), np.ndarray):
            background[0] = color, 0
        pixels = allocate_array(device, (view_count * height, width), HDRPixel.dtype)
        lookups = device.get_or_create(_create_lookup_cache)(*self._plan_key)
        _resample_views(device, lookups, texels, as_words(background), view_count, pixels)
        return pixels


def rasterize_distorted(
    device: Device, scene: Scene, camera: Camera, size: Size, method: Raster
) -> DeviceArray:
    """Return HxW `HDRPixel` rows, `method.ssaa` times as wide and tall as `size`."""
    warp = LensWarp(device, camera, size, method)
    texels = allocate_array(device, (warp.texel_count,), HDRPixel.dtype)
    for face, raster_pass in zip(warp.faces, warp.create_passes(texels, 1), strict=True):
        view = PinholeCamera(camera, face.lens, size)
        rasterize_view(device, scene, view, face.size, method, [raster_pass])
    return warp.resample(texels, 1, scene)


def cast_distorted(device: Device, scene: Scene, camera: Camera, hits: HitAOVArrays) -> None:
    """Fill `hits` with rays, since resampling would make them inexact."""
    if not hits.arrays:
        return
    setup = FrameSetup(device, scene, camera, hits.size, is_rasterized=False)
    if should_share_blases(setup.tables):  # as a batch of views does, so that both round alike
        bvh = reserve_instance_bvh(setup, 1)
        ray_launch.cast_view_pixels(setup, setup.upload(), bvh, hits)
    else:
        ray_launch.cast_pixels(device, scene, camera, hits)


def _create_lookup_cache(device: Device) -> Callable[..., DeviceArray]:
    @functools.lru_cache(maxsize=4)
    def upload_lookups(matrix_bytes: bytes, distortion: Distortion, size: Size) -> DeviceArray:
        lookups = _plan_warp(matrix_bytes, distortion, size).lookups
        return upload_array(device, as_words(lookups))

    return upload_lookups


@functools.lru_cache(maxsize=4)
def _plan_warp(ndc_from_view_bytes: bytes, distortion: Distortion, size: Size) -> _WarpPlan:
    """Choose the pinhole views, and compute each pixel's lookup in them."""
    check_addressable(
        size[0] * size[1] * HDRPixel.size * _OVERSAMPLING**2,
        f"a distorted image of {size[0]}x{size[1]}",
    )
    lens = Lens(np.frombuffer(ndc_from_view_bytes).reshape(3, 4), None, None, distortion)
    rays = get_pixel_rays(lens, size)[1].reshape(-1, 3).astype(np.float64)
    has_ray, face = rays.any(axis=1), (rays @ _FACE_DIRECTIONS.T).argmax(axis=1)
    if -rays[has_ray, 2].max(initial=-1) > _MIN_SINGLE_VIEW_COSINE:
        face[:] = 0
    focal_length = float((np.abs(lens.ndc_from_view.diagonal()[:2]) * size).max()) / 2
    views, lookups, start = [], _Lookup.zeros(len(rays)), 0
    lookups["address"] = MISS
    for index in np.unique(face[has_ray]).tolist():
        forward, is_on_face = _FACE_DIRECTIONS[index], has_ray & (face == index)
        right = np.cross(forward, (0, 0, 1) if forward[1] else (0, 1, 0))
        axes = np.array([right, np.cross(right, forward)])
        slopes = rays[is_on_face] @ axes.T / (rays[is_on_face] @ forward)[:, None]
        low, high = slopes.min(axis=0), slopes.max(axis=0)
        scale = min(focal_length, _MAX_VIEW_SCALE * max(size) / max((high - low).max(), 1e-30))
        base_size = np.ceil((high - low) * scale).astype(int) + 2
        zoom = 2 * scale / base_size
        middle = (low + high) / 2
        supersampled_size = base_size * _OVERSAMPLING
        matrix = np.vstack([zoom[:, None] * (axes - middle[:, None] * forward), forward])
        views.append((np.column_stack([matrix, np.zeros(3)]), tuple(base_size.tolist())))
        corner, fraction = np.divmod(
            ((slopes - middle) * zoom * (1, -1) + 1) * supersampled_size / 2 - 0.5, 1
        )
        lookups["address"][is_on_face] = corner[:, 1] * supersampled_size[0] + corner[:, 0]
        lookups["face_start"][is_on_face] = start
        lookups["face_texel_count"][is_on_face] = supersampled_size.prod()
        lookups["pitch"][is_on_face] = supersampled_size[0]
        lookups["fraction"][is_on_face] = fraction
        start += int(supersampled_size.prod())
    return _WarpPlan(views, lookups, start)
