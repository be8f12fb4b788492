"""Prepares a scene for visibility queries, and launches the ray casting kernel."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ti_render.backend.device_array import DeviceArray
from ti_render.backend.runtime import Device
from ti_render.backend.taichi_internal.records import as_words
from ti_render.backend.types import UNUSED_ARRAY
from ti_render.core.validation import MAX_MAGNITUDE, Array, Size
from ti_render.device_scene.features import Features
from ti_render.device_scene.frame_setup import FrameSetup
from ti_render.device_scene.frame_uniforms import SceneArrays, pack_scene_arrays
from ti_render.device_scene.hit import MISS
from ti_render.device_scene.layout import SceneBuffers
from ti_render.device_scene.tables import SceneTables
from ti_render.film.aovs import HitAOVArrays
from ti_render.scene.cameras.models import Camera, Lens, convert_pixels_to_ndc
from ti_render.scene.cameras.pixel_rays import compute_world_from_view
from ti_render.scene.scene import Scene
from ti_render.shading.surface_aovs import get_surface_buffers
from ti_render.trace.bvh import nodes
from ti_render.trace.bvh.instance_bvh import SURFACES, InstanceBVH, Selection
from ti_render.trace.bvh.two_level import get_or_create_scene_bvh
from ti_render.trace.passes.ray_casting import RayBuffers, RayCastParameters, cast_rays
from ti_render.trace.sampling.ray_tables import get_ray_table

RAYS_PER_LAUNCH = 1 << 21
SOFTWARE_VULKAN_RAYS_PER_LAUNCH = 1 << 17


class RayCaster:
    """Casts rays in the device's world space, whose `origin` and `uniforms` are given."""

    def __init__(
        self, tables: SceneTables, features: Features, uniforms: Array, origin: Array
    ) -> None:
        self._device = device = tables.device
        self.tables = tables
        # Shading is compiled in only for the alpha test.
        features = features if features.has_transparency else features.geometry_only
        arrays = pack_scene_arrays(features, tables, uniforms)
        scene_bvh = get_or_create_scene_bvh(device, tables)
        scene_bvh.update(tables, arrays, origin)
        self._scene_buffers, self._bvh_buffers = arrays.buffers, scene_bvh.upload()

    def cast(
        self,
        params: Array,
        hits: HitAOVArrays,
        rays: Sequence[Array] = (),
        pixel_directions: Any = UNUSED_ARRAY,
    ) -> None:
        """Fill `hits` for the `RayCastParameters` row `params`.

        `rays` is (origins, directions, far distances), each with one row per ray or one row for
        all. It is empty for the rays through pixel centres.
        """
        _launch(
            self._device,
            self._scene_buffers,
            self._bvh_buffers,
            params,
            hits,
            rays,
            pixel_directions,
        )


def get_launch_size(device: Device) -> int:
    return SOFTWARE_VULKAN_RAYS_PER_LAUNCH if device.schedule.fixed_launch_size else RAYS_PER_LAUNCH


def _launch(
    device: Device,
    buffers: SceneBuffers,
    bvh: nodes.BVHBuffers,
    params: Array,
    hits: HitAOVArrays,
    rays: Sequence[Array],
    pixel_directions: Any,
    view_count: int = 1,
) -> None:
    """See `RayCaster.cast`. The rays of several views must fit in one launch."""
    if (shading := hits.material_features) is not None:
        features = buffers.features._replace(level=shading.level, shaders=shading.shaders)
        buffers = buffers._replace(features=features)
    params["strides"], launch_size = [len(each) > 1 for each in rays] or 0, get_launch_size(device)
    for first in range(0, hits.pixel_count, launch_size):
        end = min(first + launch_size, hits.pixel_count)
        params["first"], params["count"] = first, (count := (end - first) // view_count)
        inputs = [as_words(each[first:end] if len(each) > 1 else each) for each in rays]
        origins, directions, far_distances = inputs or [UNUSED_ARRAY] * 3
        outputs = hits.slice_pixels(first, end)
        cast_rays(
            device,
            buffers,
            bvh,
            as_words(params),
            RayBuffers(origins, directions, far_distances, pixel_directions),
            outputs.get_buffers(),
            get_surface_buffers(outputs.arrays),
            task_count=-(-count // device.schedule.shading_batch_size) * view_count,
        )


def _make_parameters(lens: Lens, only_node_id: int) -> Array:
    params = RayCastParameters.zeros()
    params["kind"], params["only_node_id"] = nodes.AOV_RAY, only_node_id
    params["near"], params["far_depth"] = lens.near or 0, lens.far or MAX_MAGNITUDE
    return params


def _set_pixel_rays(device: Device, params: Array, lens: Lens, size: Size) -> Any:
    """Make `params` cast through the pixel centres, and return `RayBuffers.pixel_directions`."""
    params["size"], params["window"] = size, (0, 0, size[0])
    if lens.distortion is None:
        return UNUSED_ARRAY
    params["is_distorted"], params["is_equirectangular"] = True, lens.is_equirectangular
    params["ndc_from_view"] = lens.ndc_from_view[:, :3]
    return get_ray_table(device, lens, size).array


def cast_view_pixels(
    setup: FrameSetup, scene: SceneArrays, bvh: InstanceBVH, hits: HitAOVArrays
) -> None:
    """Fill `hits`, in which the views of `scene` are stacked. They have the lens of `setup`."""
    device, view_count = setup.device, hits.size[1] // setup.size[1]
    bvh.fit(scene, view_count, Selection(SURFACES))
    params, tlas = _make_parameters(setup.lens, MISS), bvh.get_layout(SURFACES)
    directions = _set_pixel_rays(device, params, setup.lens, setup.size)
    params["view_word_count"] = tlas.view_word_count
    params["first_instance_word"] = tlas.start + tlas.node_count * nodes.NODE_WORDS
    bvh_buffers = nodes.BVHBuffers(bvh.buffer.array, bvh.buffer.array, tlas.start)
    _launch(device, scene.buffers, bvh_buffers, params, hits, (), directions, view_count)


class PixelCaster(RayCaster):
    """Casts a camera's rays. If `only_node_id` is not MISS, they hit only that node."""

    def __init__(self, device: Device, scene: Scene, camera: Camera, size: Size) -> None:
        setup = FrameSetup(device, scene, camera, size, is_rasterized=False)
        super().__init__(setup.tables, setup.features, setup.uniforms, setup.origin)
        self._lens, self._size, self._view_from_world = setup.lens, size, camera.view_from_world()

    def cast_window(
        self, hits: HitAOVArrays, top_left: tuple[int, int] = (0, 0), only_node_id: int = MISS
    ) -> None:
        """Fill `hits` for the window of the image whose first pixel is `top_left`."""
        params = _make_parameters(self._lens, only_node_id)
        directions = _set_pixel_rays(self._device, params, self._lens, self._size)
        params["window"] = *top_left, hits.size[0]
        self.cast(params, hits, pixel_directions=directions)

    def cast_through_pixels(self, hits: HitAOVArrays, pixels: Array, only_node_id: int) -> None:
        """Fill `hits` for Nx2 `pixels`, which may be fractional or outside the image."""
        params = _make_parameters(self._lens, only_node_id)
        origins, directions = self._lens.generate_rays(convert_pixels_to_ndc(pixels, self._size))
        origins, directions = np.atleast_2d(origins), np.atleast_2d(directions)
        is_valid = ~np.isnan(directions).any(axis=1, keepdims=True)
        directions = np.where(is_valid, directions, 1)
        far_distances = params["far_depth"] / (-directions[:, 2:]).clip(1e-6) * is_valid
        world_from_view = compute_world_from_view(self._view_from_world)
        rays = origins @ world_from_view, directions @ world_from_view, far_distances
        self.cast(params, hits, [each.astype(np.float32) for each in rays])


def cast_pixels(
    device: Device, scene: Scene, camera: Camera, hits: HitAOVArrays
) -> dict[str, DeviceArray]:
    """Fill `hits`, which covers the whole image, and return its arrays."""
    if hits.arrays:
        PixelCaster(device, scene, camera, hits.size).cast_window(hits)
    return dict(hits.arrays)
