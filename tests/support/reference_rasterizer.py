"""A slow float64 rasterizer, written from the Direct3D and Vulkan rules. It shares no code with
ti_render, and never clips: a triangle that a GPU would clip is ray-cast instead.

Triangles are in a pinhole camera's space (x right, y down, z forward). Screen positions count
from the image's top-left corner, so pixel centres lie at halves.
"""

from typing import NamedTuple

import numpy as np

STANDARD_SAMPLE_POSITIONS = {  # the Vulkan specification's "Standard Sample Locations"
    1: [(0.5, 0.5)],
    2: [(0.75, 0.75), (0.25, 0.25)],
    4: [(0.375, 0.125), (0.875, 0.375), (0.125, 0.625), (0.625, 0.875)],
    8: [
        *[(0.5625, 0.3125), (0.4375, 0.6875), (0.8125, 0.5625), (0.3125, 0.1875)],
        *[(0.1875, 0.8125), (0.0625, 0.4375), (0.6875, 0.9375), (0.9375, 0.0625)],
    ],
}
_SNAP_TOLERANCE = 1 / 128  # pixels: how far snapping a clipped corner may move an edge


class Samples(NamedTuple):
    triangle: np.ndarray
    depth: np.ndarray
    barycentric: np.ndarray
    is_unambiguous: np.ndarray  # False where rounding decides which triangle is visible


class PinholeCamera(NamedTuple):
    size: tuple[int, int]
    focal_length: float
    near: float | None = None
    far: float | None = None

    def unproject(self, screen, depth):
        xy = (screen - np.divide(self.size, 2)) / self.focal_length
        return np.concatenate([xy, np.ones_like(xy[..., :1])], axis=-1) * depth[..., None]

    def project(self, points):
        return points[..., :2] / points[..., 2:] * self.focal_length + np.divide(self.size, 2)


def compute_coverage(corners, screen):
    """Whether a triangle with 3x2 corners, snapped to 1/256, covers each sample."""
    a, b, c = np.rint(corners * 256).astype(np.int64)
    x, y = np.moveaxis(np.rint(screen * 256).astype(np.int64), -1, 0)
    area = (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])
    if area < 0:
        b, c = c, b  # now clockwise as seen: a top edge runs right, and a left edge runs up
    inside = np.full(x.shape, area != 0)
    for start, end in ((a, b), (b, c), (c, a)):
        dx, dy = end - start
        edge_value = dx * (y - start[1]) - dy * (x - start[0])
        inside &= edge_value >= 0 if dy < 0 or (dy == 0 and dx > 0) else edge_value > 0
    return inside


def rasterize(triangles, camera, offset=(0.5, 0.5), double_sided=True):
    """Return the visible one of Tx3x3 `triangles` at sub-pixel position `offset` of each pixel."""
    shape = camera.size[::-1]
    screen = np.stack(np.indices(shape)[::-1], axis=-1) + np.array(offset)
    rays = camera.unproject(screen, np.ones(shape))
    max_reversed_depth, min_reversed_depth = 1 / (camera.near or 1e-30), 1 / (camera.far or np.inf)
    # Reversed depth is 1 / depth. The bounds are the nearest triangle's, given vertex snapping.
    triangle_index, barycentric = np.full(shape, -1), np.zeros((*shape, 3))
    best_reversed_depth, lower_bound, runner_up_bound = np.zeros((3, *shape))
    upper_bound = np.zeros(shape)
    for index, corners in enumerate(triangles):
        volume = np.linalg.det(corners)
        if volume == 0 or (volume > 0 and not double_sided):
            continue
        planes = np.linalg.inv(corners)  # ray @ planes is the barycentrics over the depth
        weights = rays @ planes
        reversed_depth = weights.sum(axis=-1)
        depth_slope = np.hypot(*planes[:2].sum(axis=1)) / camera.focal_length  # per pixel
        depth_error = depth_slope * _SNAP_TOLERANCE + 1e-5 * np.abs(reversed_depth)
        if _is_unclipped(corners, camera):
            inside = may_be_inside = compute_coverage(camera.project(corners), screen)
            reversed_depth = np.clip(
                reversed_depth, 1 / corners[:, 2].max(), 1 / corners[:, 2].min()
            )
        else:
            edge_distance = (weights / np.hypot(*planes[:2]) * camera.focal_length).min(axis=-1)
            clip_margin = np.minimum(
                max_reversed_depth - reversed_depth, reversed_depth - min_reversed_depth
            )
            inside, may_be_inside = (
                (edge_distance > _SNAP_TOLERANCE) & (clip_margin > depth_error),
                (edge_distance > -_SNAP_TOLERANCE) & (clip_margin > -depth_error),
            )
        passes_depth_test = inside & (reversed_depth > best_reversed_depth)
        runner_up_bound = np.maximum(
            runner_up_bound,
            np.where(
                passes_depth_test,
                upper_bound,
                np.where(may_be_inside, reversed_depth + depth_error, 0),
            ),
        )
        triangle_index[passes_depth_test], best_reversed_depth[passes_depth_test] = (
            index,
            reversed_depth[passes_depth_test],
        )
        lower_bound[passes_depth_test], upper_bound[passes_depth_test] = (
            (reversed_depth - depth_error)[passes_depth_test],
            (reversed_depth + depth_error)[passes_depth_test],
        )
        barycentric[passes_depth_test] = weights[passes_depth_test] / weights[
            passes_depth_test
        ].sum(axis=-1, keepdims=True)
    depth = np.divide(1, best_reversed_depth, out=np.zeros(shape), where=triangle_index >= 0)
    return Samples(
        triangle_index, depth, barycentric, (runner_up_bound == 0) | (lower_bound > runner_up_bound)
    )


def _is_unclipped(corners, camera):
    """Whether the triangle lies between the clip planes and inside any plausible guard band."""
    depths = corners[:, 2]
    if depths.min() <= (camera.near or 0) or depths.max() >= (camera.far or np.inf):
        return False
    return (np.abs(camera.project(corners) / camera.size - 0.5) < 1.5).all()
