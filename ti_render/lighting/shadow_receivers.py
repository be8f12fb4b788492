"""Decides where a view magnifies a light's base shadow maps, so that it needs detail maps.

`may_magnify_maps` is a conservative test on bounding boxes, for many views at once. Views that it
does not rule out sample their visible surfaces, which `select_magnified_receivers` then tests.
"""

from typing import NamedTuple

import numpy as np

from ti_render.core.aabb import OrientedBoxes
from ti_render.core.validation import Array, Size
from ti_render.lighting.shadow_frusta import ShadowFrustum
from ti_render.lighting.world_lights import WorldLight

_MAX_TEXEL_PIXELS = 4.0  # a hard shadow's texel may appear this wide before it is refined
# A detail map limits the penumbra's width, so soft lights tolerate larger texels.
_MAX_SOFTNESS_FACTOR, _SOFTNESS_FACTOR_PER_RADIAN = 4.0, 32.0
_MIN_PIXELS_PER_TEXEL = 0.375  # scales that limit for an image that is smaller than the map
# Beyond this multiple of the limit, a caster's shadow may blur onto points that it does not cover.
_BLUR_MAGNIFICATION = 4.0
_NDC_CORNERS = np.array([[-1.0, -1, 1, 1], [-1, 1, -1, 1], [1, 1, 1, 1]])


class CameraRays(NamedTuple):
    """The rays of V pinhole or orthographic cameras with one image `size`, in the user's world.

    Each Vx3x3 matrix takes (x, y, 1) in NDC. Directions are scaled to one unit of depth.
    """

    origin_from_ndc: Array
    ray_from_ndc: Array
    size: Size

    @staticmethod
    def from_matrices(view_from_world: Array, ndc_from_view: Array, size: Size) -> "CameraRays":
        """Both are Vx3x4; the second is `Lens.ndc_from_view`."""
        is_perspective = ndc_from_view[:, 2:, :3].any(axis=2, keepdims=True)
        rows = ndc_from_view[..., :3] @ view_from_world
        rows[..., 3] += ndc_from_view[..., 3]
        rows[:, 2:] = np.where(is_perspective, rows[:, 2:], -view_from_world[:, 2:])  # the depth
        inverse = np.linalg.inv(rows[..., :3])
        is_ray_column = is_perspective | (np.arange(3) == 2)
        origin_from_ndc = inverse * ~is_ray_column
        origin_from_ndc[..., 2:] = -inverse @ rows[..., 3:]
        return CameraRays(origin_from_ndc, inverse * is_ray_column, size)

    def compute_pixel_sizes(self, depths: Array) -> Array:
        """Return the width of a pixel, in world units, at VxN `depths`."""
        matrices = np.stack([self.origin_from_ndc, self.ray_from_ndc])[..., :2]
        steps = np.sqrt((matrices * matrices).sum(axis=2)) / self.size
        constant, slope = 2 * steps.min(axis=2, keepdims=True)
        return np.asarray(constant + slope * depths)


class Receivers(NamedTuple):
    """N samples of the surfaces that one view shows, `spacing` pixels apart."""

    positions: Array
    pixel_sizes: Array  # in world units
    spacing: float
    image_extent: int  # the image's longer side, in pixels


def compute_min_depths(rays: CameraRays, boxes: OrientedBoxes) -> Array:
    """Return VxB lower bounds on the depth at which each view sees each box; 0 if orthographic.

    To enter a box, a ray must cross the gap to each of its slabs, and no ray approaches a slab
    faster than one of the image's four corner rays.
    """
    normals, centers, half_extents = boxes.slabs
    normals = normals.reshape(-1, 3)
    offsets = centers.ravel() - rays.origin_from_ndc[:, :, 2] @ normals.T
    rates = (normals @ (rays.ray_from_ndc @ _NDC_CORNERS) * np.sign(offsets)[..., None]).max(axis=2)
    gaps = np.maximum(np.abs(offsets) - half_extents.ravel(), 0)
    depths = (gaps / np.maximum(rates, 1e-30)).reshape(len(gaps), -1, 3).max(axis=2)
    return np.asarray(depths * rays.ray_from_ndc[:, :, :2].any(axis=(1, 2))[:, None])


def may_magnify_maps(
    light: WorldLight,
    frusta: list[ShadowFrustum],
    boxes: OrientedBoxes,
    rays: CameraRays,
    min_depths: Array,
    min_pixel_sizes: Array,
) -> Array:
    """Return V bools, False where `select_magnified_receivers` is certain to select nothing.

    `min_depths` is from `compute_min_depths`, and `min_pixel_sizes` are the sizes at those depths.
    """
    distances: Array | float = 1.0
    if light.position_homogeneous[3]:
        position = np.array(light.position_homogeneous[:3])
        # A visible point is no farther from the light than by way of its ray's origin.
        origins = rays.origin_from_ndc @ _NDC_CORNERS - position[:, None]
        origin_distances, ray_lengths = np.linalg.norm(
            [origins, rays.ray_from_ndc @ _NDC_CORNERS], axis=2
        ).max(axis=2, keepdims=True)
        is_perspective = rays.ray_from_ndc[:, :, :2].any(axis=(1, 2))[:, None]
        distances = np.minimum(
            np.where(is_perspective, origin_distances + ray_lengths * min_depths, np.inf),
            np.linalg.norm(boxes.centers - position, axis=1) + boxes.diagonals / 2,
        ).clip(max=light.range or np.inf)
    texel_size = max(frustum.precision for frustum in frusta)
    limits = min_pixel_sizes * _compute_max_texel_pixels(light, frusta, max(rays.size), distances)
    return np.asarray((texel_size * distances > limits).any(axis=1))


def select_magnified_receivers(
    light: WorldLight, frusta: list[ShadowFrustum], boxes: OrientedBoxes, receivers: Receivers
) -> Receivers:
    """Return the `receivers` that may be in shadow, and where texels of `frusta` are too large."""
    positions, distances = receivers.positions, np.ones(len(receivers.positions))
    if light.position_homogeneous[3]:
        distances = np.linalg.norm(positions - light.position_homogeneous[:3], axis=1)
    map_indices, texel_sizes = _locate_points(frusta, positions)
    magnifications = texel_sizes / (
        receivers.pixel_sizes
        * _compute_max_texel_pixels(light, frusta, receivers.image_extent, distances)
    )
    rows = np.flatnonzero((magnifications > 1) & (distances < (light.range or np.inf)))
    if len(rows):
        filter_radii = np.array([frustum.max_filter_radius for frustum in frusta])
        paddings = texel_sizes * filter_radii[map_indices]
        paddings += receivers.pixel_sizes * receivers.spacing
        is_near, is_separated = boxes.test_occlusion(
            positions[rows],
            np.array(light.position_homogeneous),
            paddings[rows],
            receivers.pixel_sizes[rows],
        )
        box_maps, box_texel_sizes = _locate_points(frusta, boxes.centers)
        is_nested = (box_maps < map_indices[rows, None]) & (
            boxes.diagonals < 2 * frusta[0].resolution * box_texel_sizes
        )
        may_blur = (magnifications[rows, None] > _BLUR_MAGNIFICATION) & ~boxes.is_planar
        may_occlude = is_near & (may_blur | ~(is_nested | is_separated))
        may_occlude &= boxes.select_shadow_casters(light.ignored_instances)
        rows = rows[may_occlude.any(axis=1)]
    return receivers._replace(positions=positions[rows], pixel_sizes=receivers.pixel_sizes[rows])


def compute_softness_factor(light: WorldLight, distances: Array | float) -> Array:
    """Return how much larger than a hard shadow's the texels may be, at `distances` from `light`.

    For a directional light, `distances` is 1.
    """
    angular_radius = light.size / np.maximum(distances, 1e-30)
    return np.asarray(
        np.minimum(1 + _SOFTNESS_FACTOR_PER_RADIAN * angular_radius, _MAX_SOFTNESS_FACTOR)
    )


def _compute_max_texel_pixels(
    light: WorldLight, frusta: list[ShadowFrustum], image_extent: int, distances: Array | float
) -> Array:
    """The limit scales with the image's size relative to the map's."""
    pixels_per_texel = max(image_extent / frusta[-1].resolution, _MIN_PIXELS_PER_TEXEL)
    return _MAX_TEXEL_PIXELS * pixels_per_texel * compute_softness_factor(light, distances)


def _locate_points(frusta: list[ShadowFrustum], points: Array) -> tuple[Array, Array]:
    """Return the first frustum that contains each point, and its world-space `precision` there.

    Both are 0 for a point in none.
    """
    map_indices, texel_sizes = np.zeros(len(points), int), np.zeros(len(points))
    for index, frustum in reversed(list(enumerate(frusta))):
        matrix = frustum.lens.ndc_from_view @ frustum.view_from_world
        x, y, w = matrix[:, :3] @ points.T + matrix[:, 3:]
        x_limit, y_limit = 1 - 2 * frustum.max_filter_radius / np.array(frustum.size)
        is_inside = (np.abs(x) < x_limit * w) & (np.abs(y) < y_limit * w)
        map_indices[is_inside], texel_sizes[is_inside] = index, frustum.precision * w[is_inside]
    return map_indices, texel_sizes
