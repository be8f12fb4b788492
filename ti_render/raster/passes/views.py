"""Rasterizes many views of one scene in each set of kernel launches."""

import bisect
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ti_render.backend.runtime import Device
from ti_render.device_scene.frame_setup import FrameSetup
from ti_render.device_scene.frame_uniforms import SceneArrays
from ti_render.device_scene.view_tables import ViewTables
from ti_render.raster import ray_choice
from ti_render.raster.method import Raster
from ti_render.raster.passes import occlusion
from ti_render.raster.passes.dense_meshes import add_dense_mesh_rays
from ti_render.raster.passes.frame import set_up_shading
from ti_render.raster.passes.rasterize import RasterPass, compute_max_view_count, rasterize
from ti_render.raster.passes.shadows import draw_shadow_maps, get_shadow_atlas
from ti_render.raster.passes.targets import HitTarget
from ti_render.raster.workspace import ViewBatchOverflowError
from ti_render.scene.views.batch import ViewBatch
from ti_render.trace.bvh import instance_bvh
from ti_render.trace.bvh.instance_bvh import CASTERS, Selection
from ti_render.trace.passes.ray_shadows import set_up_shadow_rays

MAX_TABLE_WORDS = 1 << 24  # of all the views that share a launch
MAX_GEOMETRY_WORDS = 1 << 25  # of their own vertices and BVHs


class ViewLauncher:
    """Divides a batch into launches, and expands the tables of each launch's views.

    Attributes:
        setup: That of the first view of the current launch's run of views.
        is_supported: False if the views must be drawn one by one.
    """

    def __init__(self, device: Device, views: ViewBatch, method: Raster, is_shaded: bool) -> None:
        self._device, self._views, self._method, self._is_shaded = device, views, method, is_shaded
        self.setup = setup = self._set_up_view(0)
        self._setup_index, self._shadow_map_changes = 0, list[int]()
        self._traces_shadows = ray_choice.should_trace_shadows(setup, method)
        self._casts_meshes = ray_choice.should_cast_dense_meshes(setup, method)
        self._tables = ViewTables(views, setup, self._traces_shadows, self._casts_meshes)
        self.is_supported = self._tables.is_supported and not _needs_prepass(setup)
        if self.is_supported and not self._traces_shadows and get_shadow_atlas(setup) is not None:
            self.is_supported = not self._tables.changes_shadows
            if self.is_supported:
                self._shadow_map_changes = _find_shadow_map_changes(setup, self._tables)

    def rasterize(self, indices: range, passes: Sequence[RasterPass]) -> None:
        """Fill targets in which the views at `indices` are stacked vertically."""
        device = self._device

        def draw(scene: SceneArrays, launch: range) -> None:
            view_count, first = len(launch), launch.start - indices.start
            if self._traces_shadows:
                self.bvh.fit(scene, view_count, Selection(CASTERS))
            sliced = [_slice_pass(each, first, view_count, len(indices)) for each in passes]
            if self._casts_meshes:
                word_count = self._tables.count_copied_words(view_count)
                sliced = add_dense_mesh_rays(
                    self.setup, scene, self._method, sliced, self.bvh, word_count
                )
            for each in sliced:
                rasterize(device, scene, each)

        def count_max_views(scene: SceneArrays) -> int:
            return min(compute_max_view_count(device, scene, each.grid) for each in passes)

        self.run_launches(
            indices, count_max_views, draw, self._traces_shadows or self._casts_meshes
        )

    def run_launches(
        self,
        indices: range,
        count_max_views: Callable[[SceneArrays], int],
        draw: Callable[[SceneArrays, range], None],
        uses_bvh: bool = False,
    ) -> None:
        """Call `draw` with the tables and the indices of each launch's views.

        `count_max_views` takes one view's tables. With `uses_bvh`, `bvh` has memory for a launch.
        """
        changes = self._shadow_map_changes
        first, end = (bisect.bisect_right(changes, each) for each in (indices[0], indices[-1]))
        for start, stop in itertools.pairwise((indices.start, *changes[first:end], indices.stop)):
            if changes and start != self._setup_index:
                self.setup, self._setup_index = self._set_up_view(start), start
            setup, limit = self.setup, stop - start
            geometry = self._tables.geometry
            word_count = geometry.vertex_word_count + uses_bvh * instance_bvh.estimate_view_words(
                setup.tables, geometry.moved_shapes
            )
            limit = max(min(limit, MAX_GEOMETRY_WORDS // max(word_count, 1)), 1)
            geometry.reserve(limit)
            if uses_bvh:
                self.bvh = instance_bvh.reserve_instance_bvh(setup, limit, geometry.moved_shapes)
            shadow_maps = []
            if self._traces_shadows:
                set_up_shadow_rays(setup, self.bvh)
            else:
                shadow_maps = draw_shadow_maps(setup)
            shadow_matrices = np.array([each.texel_from_world for each, _ in shadow_maps])
            scene = setup.upload()
            max_words = min(MAX_TABLE_WORDS, self._device.page_words // 2)
            limit = min(limit, max_words // self._tables.count_view_words(scene))
            limit = min(limit, count_max_views(scene))
            while start < stop:
                launch = range(start, min(start + max(limit, 1), stop))
                view_slice = slice(launch.start, launch.stop)
                stacked = self._tables.expand(setup, scene, shadow_matrices, view_slice)
                if uses_bvh:
                    self.bvh.refit_blases(setup.tables, stacked, len(launch))
                try:
                    draw(stacked, launch)
                    start = launch.stop
                except ViewBatchOverflowError:  # a single view is split into bands instead
                    limit = len(launch) // 2

    def _set_up_view(self, index: int) -> FrameSetup:
        views = self._views
        setup = FrameSetup(self._device, views.scene, views.get_camera(index), views.size)
        if self._is_shaded:
            set_up_shading(setup, self._method)
        return setup


def _slice_pass(raster_pass: RasterPass, first: int, count: int, total_count: int) -> RasterPass:
    """Return the pass for `count` of the `total_count` views in its targets, from `first` on."""
    grid, image, centres, _ = raster_pass
    assert isinstance(centres, HitTarget | None)
    if image is not None:
        height = image.height // total_count
        image = image.slice_rows(first * height, (first + count) * height)
    if centres is not None:
        centres = centres.slice_rows(first * grid.size[1], (first + count) * grid.size[1])
    return RasterPass(grid._replace(view_count=count), image, centres)


def _needs_prepass(setup: FrameSetup) -> bool:
    """Whether each view has a transmission buffer or an occlusion buffer."""
    is_large = math.prod(setup.size) >= occlusion.TEXEL_COUNT
    return setup.lighting is not None and (
        setup.tables.has_refraction or bool(is_large and setup.uniforms["ao_light_count"])
    )


def _find_shadow_map_changes(setup: FrameSetup, view_tables: ViewTables) -> list[int]:
    """Return the indices of the views whose shadow maps may differ from the previous one's."""
    if setup.lighting is None or (atlas := get_shadow_atlas(setup)) is None:
        return []
    rays, cameras = view_tables.compute_camera_rays()
    has_detail = atlas.may_need_detail_maps(setup.lighting.world_lights, rays)
    differs = (has_detail[1:] | has_detail[:-1]) & (cameras[1:] != cameras[:-1]).any(axis=1)
    return [index + 1 for index in np.flatnonzero(differs).tolist()]
