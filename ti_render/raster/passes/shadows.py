"""Draws a frame's shadow maps, and caches them until a caster or the light changes."""

import math
from typing import NamedTuple

import numpy as np

from ti_render.core.validation import Array, Size
from ti_render.device_scene import layout
from ti_render.device_scene.frame_setup import FrameSetup
from ti_render.device_scene.frame_uniforms import pack_camera_uniforms
from ti_render.device_scene.tables import SceneTables
from ti_render.lighting import shadow_receivers
from ti_render.lighting.detail_frusta import DetailWindow, create_detail_frustum, fit_detail_windows
from ti_render.lighting.shadow_frusta import ShadowFrustum, fit_shadow_frusta
from ti_render.lighting.shadow_receivers import CameraRays, Receivers
from ti_render.lighting.world_lights import WorldLight
from ti_render.raster.method import Raster
from ti_render.raster.passes.shadow_receivers import rasterize_depth, sample_receivers
from ti_render.raster.passes.shadow_updates import find_stale_bands
from ti_render.raster.passes.targets import ShadowMapTarget
from ti_render.raster.ray_choice import should_trace_shadows
from ti_render.raster.workspace import Workspace

MIN_MAP_SIZE, MAX_MAP_SIZE = 1024, 4096
TEXEL_BUDGET = 1 << 25  # 128 MiB for base maps, and as much for detail maps
_MIN_BUDGETED_MAP_SIZE = 48
_MAX_DETAIL_MAPS = 8  # per light
_MAX_MOVED_BOXES = 512  # beyond this, the maps are drawn again in full
_CAMERA_FIELDS = ("clip_from_world", "reversed_depth_range", "origin", "origin_error")
# Of the largest plane's diagonal. Its depths have float32 errors that smaller texels would show.
_MIN_RELATIVE_TEXEL_SIZE = 2e-7


class _PlannedMap(NamedTuple):
    frustum: ShadowFrustum
    row: Array  # a `ShadowMap` row, without `start` and `texel_from_world`
    texel_from_world: Array  # float64, from the user's world
    key: object  # equal for maps that have equal texels


class _LightMaps:
    """One light's planned maps: `base_maps` for any camera, and `detail_maps` for the last one."""

    def __init__(self, light: WorldLight, frusta: list[ShadowFrustum]) -> None:
        self.light, self.base_frusta = light, frusta
        self.base_maps = [_build_planned_map(frustum, light) for frustum in frusta]
        self.detail_maps: dict[DetailWindow, _PlannedMap] = {}

    def set_detail_windows(self, windows: list[DetailWindow]) -> None:
        light, base = self.light, self.base_frusta[-1]
        self.detail_maps = {
            window: self.detail_maps.get(window)
            or _build_planned_map(create_detail_frustum(light, window, base), light)
            for window in windows
        }

    def list_maps(self) -> list[_PlannedMap]:
        """Return the maps in the order of lookup, finest first."""
        maps = [*self.base_maps, *self.detail_maps.values()]
        return sorted(maps, key=lambda each: each.frustum.precision) if self.detail_maps else maps


class ShadowAtlas:
    """One scene's shadow maps. `SceneTables.get_or_compute` replaces it when the casters change.

    Base maps are fitted to the casters. Where a camera magnifies their texels, detail maps are
    fitted to the surfaces that it sees. Neither depends on earlier frames. If a few instances
    move and a map's frustum stays the same, only the rows that they left or entered are redrawn.
    """

    def __init__(self, tables: SceneTables, previous: "ShadowAtlas | None") -> None:
        self._version = tables.version
        self._light_maps: dict[object, _LightMaps] = {}
        self._map_starts: dict[object, int] = {}  # the first texel of each map that is drawn
        self._epoch = 0  # `Workspace.epoch` when they were drawn
        self._detail_key: object = None  # what the current detail maps were fitted to
        self._moved_corners = np.zeros((0, 8, 3))  # of the boxes within which the maps are stale
        if previous is None or not self._reuse_maps(previous, tables):
            self._boxes = tables.compute_instance_boxes()
        self._coarse_boxes = self._boxes.merge_small_boxes()

    def _reuse_maps(self, previous: "ShadowAtlas", tables: SceneTables) -> bool:
        """Take over the boxes and maps of `previous`, if only a few instances have moved since."""
        rows, boxes = tables.list_moved_instances(previous._version), previous._boxes
        if rows is None or len(boxes.centers) != len(tables.instance_rows):  # some are empty
            return False
        if 2 * len(rows) + len(previous._moved_corners) > _MAX_MOVED_BOXES:
            return False
        previous._version = -1  # its boxes are about to change, so it cannot be reused again
        old_corners = boxes.compute_corners(rows)
        boxes.assign_rows(rows, tables.compute_instance_boxes(rows))
        corners = np.concatenate([old_corners, boxes.compute_corners(rows)]).reshape(-1, 8, 3)
        self._moved_corners = np.concatenate([previous._moved_corners, corners])
        self._boxes, self._map_starts, self._epoch = boxes, previous._map_starts, previous._epoch
        return True

    def update(self, setup: FrameSetup, lights: list[WorldLight]) -> list[tuple[_PlannedMap, int]]:
        """Draw any missing maps, and return each with its offset in `tables.shadow_texels`.

        Also sets `first_map` and `map_count` in `setup.light_rows`.
        """
        epoch = setup.device.get_or_create(Workspace).epoch
        if epoch != self._epoch:
            self._map_starts, self._detail_key, self._epoch = {}, None, epoch
        light_maps = self._plan_base_maps(lights, setup.size)
        self._plan_detail_maps(setup, light_maps)
        map_lists = {each: each.list_maps() for each in light_maps if each}
        self._draw_missing_maps(setup, map_lists)
        allocated_maps: list[tuple[_PlannedMap, int]] = []
        for light_row, each in zip(setup.light_rows, light_maps, strict=True):
            maps = map_lists[each] if each else []
            light_row["first_map"], light_row["map_count"] = len(allocated_maps), len(maps)
            allocated_maps += [
                (shadow_map, self._map_starts[shadow_map.key]) for shadow_map in maps
            ]
        return allocated_maps

    def may_need_detail_maps(self, lights: list[WorldLight], rays: CameraRays) -> Array:
        """Return a bool for each view. Those for which it is False all use the base maps alone."""
        light_maps = [each for each in self._plan_base_maps(lights, rays.size) if each]
        return np.asarray(self._test_magnification(light_maps, rays).any(axis=0))

    def _plan_base_maps(self, lights: list[WorldLight], size: Size) -> list[_LightMaps | None]:
        """Return the maps of each light, or `None` if it has none."""
        map_size, cached, self._light_maps = _choose_map_size(lights, size), self._light_maps, {}
        light_maps: list[_LightMaps | None] = []
        for light in lights:
            maps = None
            if light.shadows and any(light.intensity):
                key = light._replace(intensity=()), map_size
                maps = self._light_maps.get(key) or cached.get(key)
                maps = maps or _LightMaps(light, fit_shadow_frusta(light, self._boxes, map_size))
                self._light_maps[key] = maps
            light_maps.append(maps if maps and maps.base_maps else None)
        return light_maps

    def _test_magnification(self, light_maps: list[_LightMaps], rays: CameraRays) -> Array:
        """Return LxV bools: whether each view may magnify each light's base maps."""
        boxes = self._coarse_boxes
        may_magnify = np.zeros((len(light_maps), len(rays.ray_from_ndc)), bool)
        if light_maps:
            depths = shadow_receivers.compute_min_depths(rays, boxes)
            pixel_sizes = rays.compute_pixel_sizes(depths)
            for index, each in enumerate(light_maps):
                may_magnify[index] = shadow_receivers.may_magnify_maps(
                    each.light, each.base_frusta, boxes, rays, depths, pixel_sizes
                )
        return may_magnify

    def _plan_detail_maps(self, setup: FrameSetup, all_maps: list[_LightMaps | None]) -> None:
        light_maps = [each for each in dict.fromkeys(all_maps) if each]
        key = light_maps, setup.size, [setup.uniforms[name].tobytes() for name in _CAMERA_FIELDS]
        if key == self._detail_key or not light_maps:
            return
        self._detail_key = None  # invalidate first, in case of an interrupt
        view_from_world, ndc_from_view = setup.camera.view_from_world(), setup.lens.ndc_from_view
        rays = CameraRays.from_matrices(view_from_world[None, :3], ndc_from_view[None], setup.size)
        may_magnify = self._test_magnification(light_maps, rays)[:, 0]
        receivers = sample_receivers(setup, rays) if may_magnify.any() else None
        texel_count = sum(each.base_frusta[-1].resolution ** 2 for each in light_maps)
        max_count = min(max(int(TEXEL_BUDGET / texel_count), 1), _MAX_DETAIL_MAPS)
        for each, is_candidate in zip(light_maps, may_magnify.tolist(), strict=True):
            each.set_detail_windows(
                self._fit_windows(each, receivers, max_count) if receivers and is_candidate else []
            )
        self._detail_key = key

    def _fit_windows(
        self, maps: _LightMaps, receivers: Receivers, max_count: int
    ) -> list[DetailWindow]:
        receivers = shadow_receivers.select_magnified_receivers(
            maps.light, maps.base_frusta, self._coarse_boxes, receivers
        )
        resolution = max(round(maps.base_frusta[-1].resolution), _MIN_BUDGETED_MAP_SIZE)
        min_texel_size = _MIN_RELATIVE_TEXEL_SIZE * self._boxes.max_planar_diagonal
        return fit_detail_windows(maps.light, receivers, resolution, min_texel_size, max_count)

    def _draw_missing_maps(
        self, setup: FrameSetup, map_lists: dict[_LightMaps, list[_PlannedMap]]
    ) -> None:
        """Maps that are already drawn keep their offsets, and new ones fill the gaps."""
        tables = setup.tables
        maps = {
            each.key: (each, owner.light)
            for owner, planned in map_lists.items()
            for each in planned
        }
        areas = {key: math.prod(each.frustum.size) for key, (each, _) in maps.items()}
        self._map_starts = {key: start for key, start in self._map_starts.items() if key in areas}
        if len(self._moved_corners):
            for key, start in self._map_starts.items():
                (frustum, _, texel_from_world, _), light = maps[key]
                for band in find_stale_bands(
                    texel_from_world, frustum.size[1], self._moved_corners
                ):
                    _draw_map(setup, light, frustum, start, band)
            self._moved_corners = self._moved_corners[:0]
        if len(self._map_starts) == len(areas):
            return
        starts = _allocate_first_fit(areas, self._map_starts, tables.shadow_texels.size)
        if starts is None:
            self._map_starts, total = {}, sum(areas.values())
            tables.shadow_texels = tables.shadow_texels.ensure_capacity(total + total // 4)
            starts = _allocate_first_fit(areas, {}, total)
        assert starts is not None
        for key, start in starts.items():
            shadow_map, light = maps[key]
            _draw_map(setup, light, shadow_map.frustum, start)
            self._map_starts[key] = start


def set_up_shadows(setup: FrameSetup, method: Raster) -> None:
    """Draw one view's shadow maps, or fit the BVH for its shadow rays."""
    if should_trace_shadows(setup, method):
        # Imported lazily, to keep start-up short.
        from ti_render.trace.bvh.instance_bvh import CASTERS, Selection, reserve_instance_bvh
        from ti_render.trace.passes.ray_shadows import set_up_shadow_rays

        bvh = reserve_instance_bvh(setup, 1)
        set_up_shadow_rays(setup, bvh)
        bvh.fit(setup.upload(), 1, Selection(CASTERS))
    else:
        draw_shadow_maps(setup)


def get_shadow_atlas(setup: FrameSetup) -> ShadowAtlas | None:
    """Return the scene's atlas, or `None` if no light casts shadows."""
    if setup.lighting is None or not any(light.shadows for light in setup.lighting.world_lights):
        return None
    tables = setup.tables
    return tables.get_or_compute(
        "shadows", lambda: ShadowAtlas(tables, tables.get_cached("shadows"))
    )


def draw_shadow_maps(setup: FrameSetup) -> list[tuple[_PlannedMap, int]]:
    """Draw the maps that are not cached, and add them all to `setup`. Return them with offsets."""
    if setup.lighting is None or (atlas := get_shadow_atlas(setup)) is None:
        return []
    allocated_maps = atlas.update(setup, setup.lighting.world_lights)
    setup.shadow_map_rows = _pack_shadow_maps(allocated_maps, setup.origin)
    return allocated_maps


def _pack_shadow_maps(allocated_maps: list[tuple[_PlannedMap, int]], origin: Array) -> Array:
    """Return `ShadowMap` rows, for a device world space centred on `origin`."""
    rows = layout.ShadowMap.zeros(len(allocated_maps))
    for index, (shadow_map, _) in enumerate(allocated_maps):
        rows[index] = shadow_map.row
    rows["texel_from_world"] = compute_shadow_matrices(allocated_maps, origin[None])[0]
    rows["start"] = [start for _, start in allocated_maps]
    return rows


def compute_shadow_matrices(allocated_maps: list[tuple[_PlannedMap, int]], origins: Array) -> Array:
    """Return VxMx4x4: the `texel_from_world` of each of M maps, for each of V `origins`."""
    matrices = np.tile(
        np.reshape([shadow_map.texel_from_world for shadow_map, _ in allocated_maps], (-1, 4, 4)),
        (len(origins), 1, 1, 1),
    )
    matrices[..., 3] += (matrices[..., :3] * origins[:, None, None]).sum(axis=-1)
    return matrices


def _allocate_first_fit(
    areas: dict[object, int], allocated: dict[object, int], capacity: int
) -> dict[object, int] | None:
    """Return an offset for each of `areas` that is not `allocated`, or None if they do not fit."""
    intervals = [(start, start + areas[key]) for key, start in allocated.items()]
    edges = [0, *(edge for pair in sorted(intervals) for edge in pair), capacity]
    gaps, starts = [list(gap) for gap in zip(edges[::2], edges[1::2], strict=True)], {}
    for key, area in areas.items():
        if key not in allocated:
            gap = next((gap for gap in gaps if gap[1] - gap[0] >= area), None)
            if gap is None:
                return None
            starts[key], gap[0] = gap[0], gap[0] + area
    return starts


def _choose_map_size(world_lights: list[WorldLight], size: Size) -> int:
    """Slightly above the image's resolution, within budget. A cube map counts as three maps."""
    is_small_directional = max(size) <= MIN_MAP_SIZE // 4 and not any(
        world_light.position_homogeneous[3] for world_light in world_lights
    )
    # A small image with only directional lights needs less resolution.
    min_size = MIN_MAP_SIZE // 2 if is_small_directional else MIN_MAP_SIZE
    preferred_size = min(max(-(-max(size) // 512) * 512, min_size), MAX_MAP_SIZE)
    map_count = sum(
        3 if world_light.position_homogeneous[3] else 2
        for world_light in world_lights
        if world_light.shadows and not world_light.is_ao_light
    )
    return max(
        min(preferred_size, math.isqrt(TEXEL_BUDGET // max(map_count, 1))), _MIN_BUDGETED_MAP_SIZE
    )


def _build_planned_map(frustum: ShadowFrustum, world_light: WorldLight) -> _PlannedMap:
    x, y, w = frustum.lens.ndc_from_view @ frustum.view_from_world
    reversed_depth = (
        np.array([0.0, 0, 0, 1]) if frustum.lens.is_perspective else frustum.view_from_world[2]
    )
    width, height = frustum.size
    matrix = np.array([(w + x) * (width / 2), (w - y) * (height / 2), reversed_depth, w])
    texel_size = 2 / (width * frustum.lens.ndc_from_view[0, 0])
    row = layout.ShadowMap.zeros()
    row["texel_step_x"], row["texel_step_y"] = frustum.view_from_world[:2, :3] * [
        [texel_size],
        [-texel_size],
    ]
    row["texel_size"] = texel_size
    row["size"] = frustum.size
    row["softness"] = world_light.size / texel_size
    row["max_filter_radius"] = frustum.max_filter_radius
    row["max_reversed_depth"] = frustum.max_reversed_depth
    key = matrix.tobytes(), frustum.size, frustum.lens.near, world_light.ignored_instances
    return _PlannedMap(frustum, row, matrix, key)


def _draw_map(
    setup: FrameSetup,
    light: WorldLight,
    frustum: ShadowFrustum,
    start: int,
    band: tuple[int, int] | None = None,
) -> None:
    """Rasterize the shadow map that starts at texel `start` of the atlas, or one `band` of it."""
    uniforms, _ = pack_camera_uniforms(frustum.view_from_world, frustum.lens, frustum.size)
    uniforms["ignored_emitters"] = light.ignored_emitters
    target = ShadowMapTarget(setup.tables.shadow_texels, start)
    rasterize_depth(setup, uniforms, frustum.size, target, band)
