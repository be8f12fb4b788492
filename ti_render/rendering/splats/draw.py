"""The order of the splat passes: projection, sorting, blending and AOVs."""

import math
from collections.abc import Mapping
from weakref import WeakKeyDictionary

import numpy as np

from ti_render.backend.buffers import check_addressable
from ti_render.backend.device_array import DeviceArray
from ti_render.backend.runtime import Device
from ti_render.backend.transfer import allocate_array, upload_array
from ti_render.backend.types import UNUSED_ARRAY
from ti_render.core import color, memory
from ti_render.core.validation import MAX_MAGNITUDE, Array, Size
from ti_render.device_scene.frame_uniforms import pack_camera_uniforms
from ti_render.device_scene.geometry.distorted_strokes import pack_stroke_lens
from ti_render.film.aovs import HitAOVArrays
from ti_render.raster.grid import SampleGrid
from ti_render.rendering.splats.aovs import write_splat_aovs
from ti_render.rendering.splats.binning import sort_into_bins
from ti_render.rendering.splats.blending import BlendImages, BlendSettings, blend_splats
from ti_render.rendering.splats.projection import (
    PixelBounds,
    ProjectedArrays,
    ProjectedSplat,
    SplatArrays,
    SplatInstanceRow,
    project_splats,
)
from ti_render.scene.cameras.models import Camera, Lens
from ti_render.scene.scene import Scene
from ti_render.scene.splats import GaussianSplats, SplatInstance
from ti_render.shading.surface_aovs import get_surface_buffers
from ti_render.trace.sampling.ray_tables import get_ray_table


class _SplatMemory:
    """A device's copies of splat arrays, and its projected splats, which avoids page faults."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._uploads = WeakKeyDictionary[GaussianSplats, dict[str, tuple[Array, DeviceArray]]]()
        self._projected: list[DeviceArray] = []

    def upload(self, splats: GaussianSplats) -> SplatArrays:
        """Upload the arrays that were assigned since the last call."""
        uploads = self._uploads.setdefault(splats, {})
        for name in SplatArrays._fields:
            if name not in uploads or uploads[name][0] is not getattr(splats, name):
                uploads[name] = (
                    getattr(splats, name),
                    upload_array(self._device, getattr(splats, name)),
                )
        return SplatArrays(*(uploads[name][1] for name in SplatArrays._fields))

    def get_projected_arrays(self, count: int) -> ProjectedArrays:
        if not (self._projected and count <= len(self._projected[0]) <= 4 * count):
            subject = f"a scene of {count:,} Gaussian splats"
            check_addressable(count * ProjectedSplat.size, subject)
            dtypes = ProjectedSplat.dtype, PixelBounds.dtype, np.dtype(np.int64)
            memory.check_available(count * sum(each.itemsize for each in dtypes), subject)
            self._projected = [allocate_array(self._device, (count,), each) for each in dtypes]
        return ProjectedArrays(*(array[:count] for array in self._projected))


def draw_splats(
    device: Device,
    scene: Scene,
    camera: Camera,
    size: Size,
    arrays: Mapping[str, DeviceArray],
    writes_aovs: bool,
) -> None:
    """Add the scene's splats and plain background to `arrays`, which include depth and distance."""
    instances = list(scene.placement().splats.values())
    lens, view_from_world = camera.compute_lens(size), camera.view_from_world()
    is_distorted = lens.distortion is not None
    uniform_row, origin = pack_camera_uniforms(view_from_world, lens, size)
    if is_distorted:
        pack_stroke_lens(uniform_row, view_from_world, lens, size)
    uniforms = upload_array(device, uniform_row.reshape(1))
    is_linear = all(each.splats.color_space == "linear" for each in instances)
    rows = _pack_instances(instances, uniform_row["eye"], origin, lens, size, is_linear)
    instance_rows, splat_memory = upload_array(device, rows), device.get_or_create(_SplatMemory)

    total_count = sum(len(each.splats.positions) for each in instances)
    projected = splat_memory.get_projected_arrays(total_count)
    for index, (instance, first) in enumerate(zip(instances, rows["first"].tolist(), strict=True)):
        count, inputs = len(instance.splats.positions), splat_memory.upload(instance.splats)
        outputs = ProjectedArrays(*(array[first : first + count] for array in projected))
        instance_row = instance_rows[index : index + 1]
        counts = count, -(-count // device.schedule.shading_batch_size)
        if count:
            project_splats(device, is_distorted, uniforms, instance_row, inputs, *counts, outputs)

    bin_grid_size = SampleGrid.for_image(size, 1, 1, has_centres=False).bin_grid_size
    lists = sort_into_bins(device, projected.keys, projected.bounds, bin_grid_size)

    images = BlendImages(
        has_color="color" in arrays,
        has_radiance="radiance" in arrays,
        depths=arrays["distance" if is_distorted else "depth"],
        color=arrays.get("color", UNUSED_ARRAY),
        radiance=arrays.get("radiance", UNUSED_ARRAY),
        median_indices=allocate_array(device, size[::-1], np.int32),
    )
    is_sorted_by_depth = not rows["sorts_by_distance"].any()
    background = _convert_background(scene, is_linear)
    settings = BlendSettings(*size, is_linear, is_sorted_by_depth, *background)
    tile_count = math.prod(-(-side // device.schedule.tile_size) for side in size)
    blend_splats(device, projected.splats, projected.bounds, lists, images, settings, tile_count)

    if not writes_aovs:
        return
    write_splat_aovs(
        device,
        uniforms,
        instance_rows,
        projected.splats,
        images.median_indices,
        rays=get_ray_table(device, lens, size).array if is_distorted else UNUSED_ARRAY,
        is_distorted=is_distorted,
        hit_buffers=HitAOVArrays(dict(arrays), size).get_buffers(),
        surface_buffers=get_surface_buffers(arrays)._replace(is_enabled=True),
    )


def _pack_instances(
    instances: list[SplatInstance],
    eye: Array,
    origin: Array,
    lens: Lens,
    size: Size,
    is_linear: bool,
) -> Array:
    """Return `SplatInstanceRow`s. `eye` is homogeneous, and relative to `origin`."""
    rows, first = SplatInstanceRow.zeros(len(instances)), 0
    for row, (splats, world_matrix, label, node_id) in zip(rows, instances, strict=True):
        splats.validate()
        linear, translation = world_matrix[:3, :3], world_matrix[:3, 3] - origin
        row["linear"], row["translation"] = linear, translation
        row["eye"] = *np.linalg.pinv(linear) @ (eye[:3] - eye[3] * translation), eye[3]
        row["first"], row["label"], row["node_id"] = first, label, node_id
        row["coefficient_count"] = splats.sh_coefficients.shape[1]
        row["is_antialiased"] = splats.antialiased
        row["encodes_color"] = splats.color_space == "linear" and not is_linear
        first += len(splats.positions)
    is_pinhole = lens.is_perspective and lens.distortion is None
    rows["sorts_by_distance"] = is_pinhole and any(
        each.splats.sort_by == "distance" for each in instances
    )
    x, y = -lens.ndc_from_view[:2, 2]
    rows["principal_point"] = (1 + x) * size[0] / 2 - 0.5, (1 - y) * size[1] / 2 - 0.5
    rows["distance_range"] = lens.near or 0, lens.far or MAX_MAGNITUDE
    return rows


def _convert_background(scene: Scene, is_linear: bool) -> tuple[float, ...]:
    """Return a plain background's RGBA in the space in which the splats blend, or else zeros."""
    if not isinstance(scene.background, np.ndarray):
        return 0.0, 0.0, 0.0, 0.0
    return *(scene.background if is_linear else color.encode_srgb(scene.background)).tolist(), 1.0
