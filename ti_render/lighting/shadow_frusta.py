"""Fits the frusta of a light's base shadow maps to the shadow casters, whatever the camera."""

import math
from typing import NamedTuple

import numpy as np

from ti_render.core import transforms
from ti_render.core.aabb import OrientedBoxes
from ti_render.core.validation import MAX_MAGNITUDE, Array, Size
from ti_render.lighting.world_lights import WorldLight
from ti_render.scene.cameras.models import Lens

MIN_FILTER_RADIUS = 2.0  # texels; the filter's footprint for a hard shadow
_MAX_PENUMBRA = 1 / 12  # as a fraction of the map's extent
# Any smaller and each AO light's shadow shows as a streak; any larger and light leaks into creases.
_MAX_AO_PENUMBRA = 1 / 5
_MAX_PENUMBRA_TEXELS = 48.0  # a wider penumbra lowers the map's resolution, invisibly
_MAX_TANGENT = math.tan(math.radians(62))  # of one frustum's half angle; wider needs a cube map
_DEPTH_PRECISION = 2.0**-20  # of an orthographic depth range: several float32 roundings
_UP = np.array([0.0, 1, 0])
CUBE_AXES = np.vstack([np.eye(3), -np.eye(3)])


class ShadowFrustum(NamedTuple):
    """The view and projection of one shadow map.

    A point samples the first of its light's frusta that contains it with a margin of
    `max_filter_radius` texels.
    """

    view_from_world: Array
    lens: Lens
    size: Size
    max_filter_radius: float
    max_reversed_depth: float  # of the caster nearest to the light
    resolution: float  # texels across its longer side, without the margins
    precision: float  # the texel size at w = 1, or the rounding error of depths if that is larger


class TexelGrid(NamedTuple):
    """Square texels over a rectangle of a light's image plane, in whose units all fields are."""

    low: Array
    high: Array
    texel_size: float
    penumbra: float  # the widest radius to filter

    def compute_projection(self) -> tuple[Array, Size, float, float]:
        """Add a margin for the penumbra and the filter.

        Return the 2x3 matrix from the plane to NDC, the map's size, and its `max_filter_radius`
        and `resolution`.
        """
        radius = MIN_FILTER_RADIUS + min(self.penumbra / self.texel_size, _MAX_PENUMBRA_TEXELS)
        texel_counts = (self.high - self.low) / self.texel_size
        width, height = np.ceil(texel_counts + 4 * radius + 2).astype(int).tolist()
        ndc_scale = 2 / (np.array([width, height]) * self.texel_size)
        matrix = np.column_stack([np.diag(ndc_scale), -ndc_scale * (self.low + self.high) / 2])
        return matrix, (width, height), radius, max(*texel_counts.tolist(), 1.0)


def fit_shadow_frusta(
    light: WorldLight, boxes: OrientedBoxes, resolution: int
) -> list[ShadowFrustum]:
    """Return the frusta of `light`, finest first, each of about `resolution` texels across."""
    light_position = np.array(light.position_homogeneous)
    groups = boxes.group_shadow_casters(light_position, light.ignored_instances)
    if not groups:
        return []
    if light_position[3] == 0:
        return _fit_directional_frusta(light, groups, resolution)
    position, frusta = light_position[:3], []
    for corners in groups:
        axis = (corners.min(axis=0) + corners.max(axis=0)) / 2 - position
        frusta.append(_fit_perspective_frustum(light, axis, corners, groups[-1], resolution))
        if frusta[-1] is None:
            return [frustum for frustum in frusta if frustum] + _create_cone_or_cube_frusta(
                light, groups[-1], resolution
            )
    return [frustum for frustum in frusta if frustum]


def compute_view_from_world(light: WorldLight, axis: Array) -> Array:
    """Return the view along `axis` from `light`, or from the origin if it is directional."""
    *position, w = light.position_homogeneous
    view_from_world = transforms.compute_look_at_matrix(np.zeros(3), axis, _UP)
    view_from_world[:3, 3] = -w * view_from_world[:3, :3] @ position
    return view_from_world


def create_orthographic_frustum(
    view_from_world: Array, grid: TexelGrid, max_reversed_depth: float, depth_range: float = 0.0
) -> ShadowFrustum:
    """`depth_range` is how far from the view's origin the receivers may be."""
    ndc_from_xy, size, filter_radius, resolution = grid.compute_projection()
    ndc_from_view = np.array([*np.insert(ndc_from_xy, 2, 0, axis=1), (0, 0, 0, 1)])
    lens = Lens(ndc_from_view, -MAX_MAGNITUDE, None)
    precision = max(grid.texel_size, depth_range * _DEPTH_PRECISION)
    return ShadowFrustum(
        view_from_world, lens, size, filter_radius, max_reversed_depth, resolution, precision
    )


def create_perspective_frustum(
    view_from_world: Array, grid: TexelGrid, blocker_depth: float
) -> ShadowFrustum:
    """`grid` is in tangents. Blockers nearer than `blocker_depth` get too narrow a penumbra."""
    ndc_from_tangent, size, filter_radius, resolution = grid.compute_projection()
    ndc_from_view = np.zeros((3, 4))
    ndc_from_view[:2, :3], ndc_from_view[2, 2] = ndc_from_tangent * (1, 1, -1), -1
    lens = Lens(ndc_from_view, None, None)
    return ShadowFrustum(
        view_from_world, lens, size, filter_radius, 1 / blocker_depth, resolution, grid.texel_size
    )


def _fit_directional_frusta(
    light: WorldLight, groups: list[Array], resolution: int
) -> list[ShadowFrustum]:
    """Return an orthographic frustum for each group of casters."""
    view_from_world = compute_view_from_world(light, -np.array(light.position_homogeneous[:3]))
    view_from_world[:3, 3] = -view_from_world[:3, :3] @ groups[0].mean(axis=0)
    corners_view = [
        corners @ view_from_world[:3, :3].T + view_from_world[:3, 3] for corners in groups
    ]
    frusta, max_reversed_depth = [], float(corners_view[-1][:, 2].max())
    for points in corners_view:
        low, high = points.min(axis=0), points.max(axis=0)
        grid = _fit_texel_grid(
            light, low[:2], high[:2], light.size * (high - low).max(), resolution
        )
        frusta.append(
            create_orthographic_frustum(view_from_world, grid, max_reversed_depth, high[2] - low[2])
        )
    return frusta


def _fit_perspective_frustum(
    light: WorldLight, axis: Array, corners: Array, casters: Array, resolution: int
) -> ShadowFrustum | None:
    """Return one perspective frustum containing `corners`, or `None` if it would be too wide."""
    if not axis.any():
        return None
    view_from_world = compute_view_from_world(light, axis)
    corners_view = corners @ view_from_world[:3, :3].T + view_from_world[:3, 3]
    depths = -corners_view[:, 2:]
    if not (np.abs(corners_view[:, :2]) < _MAX_TANGENT * depths).all():
        return None
    tangents = corners_view[:, :2] / depths
    return _fit_tangent_window(
        light, view_from_world, tangents.min(axis=0), tangents.max(axis=0), casters, resolution
    )


def _create_cone_or_cube_frusta(
    light: WorldLight, casters: Array, resolution: int
) -> list[ShadowFrustum]:
    """Return a spot light's frustum, or the cube faces that are lit and contain casters."""
    if light.cone is not None and 0 < light.cone[2] < math.atan(_MAX_TANGENT):
        max_tangent = np.full(2, math.tan(light.cone[2]))
        return [
            _fit_tangent_window(
                light,
                compute_view_from_world(light, np.array(light.cone[0])),
                -max_tangent,
                max_tangent,
                casters,
                resolution,
            )
        ]
    frusta, max_tangent = [], np.ones(2)
    for axis in CUBE_AXES:
        is_unlit = (
            light.emitter_normal is not None
            and not light.back_face_weight
            and light.isotropic_weight < 1e-4
            and axis @ light.emitter_normal < -0.99
        )
        if not is_unlit and ((casters - light.position_homogeneous[:3]) @ axis).max() > 0:
            frusta.append(
                _fit_tangent_window(
                    light,
                    compute_view_from_world(light, axis),
                    -max_tangent,
                    max_tangent,
                    casters,
                    resolution * 2 // 3,
                )
            )
    return frusta


def _fit_tangent_window(
    light: WorldLight,
    view_from_world: Array,
    low: Array,
    high: Array,
    casters: Array,
    resolution: int,
) -> ShadowFrustum:
    depths = -(casters @ view_from_world[2, :3] + view_from_world[2, 3])
    distances = np.sort(np.linalg.norm(casters - light.position_homogeneous[:3], axis=1))
    # Blockers are seldom any nearer. The lower quartile keeps distant casters from raising that.
    typical_depth = min(np.abs(depths).max() / 6, distances[len(distances) // 4])
    blocker_depth = max(depths.min(), typical_depth, 1e-30)
    grid = _fit_texel_grid(light, low, high, light.size / blocker_depth, resolution)
    return create_perspective_frustum(view_from_world, grid, blocker_depth)


def _fit_texel_grid(
    light: WorldLight, low: Array, high: Array, penumbra: float, resolution: int
) -> TexelGrid:
    extent = float((high - low).max()) or 1.0
    penumbra = min(penumbra, (_MAX_AO_PENUMBRA if light.is_ao_light else _MAX_PENUMBRA) * extent)
    texel_size = max(extent / resolution, penumbra / _MAX_PENUMBRA_TEXELS)
    return TexelGrid(low, high, texel_size, penumbra)
