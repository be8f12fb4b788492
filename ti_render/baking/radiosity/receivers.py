"""The vertices at which irradiance is evaluated, and the ray origins around them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ti_render.baking.radiosity import patches
from ti_render.baking.radiosity.patches import NORMAL, POSITION
from ti_render.core.validation import Array
from ti_render.core.welding import weld_equal_rows

_RAYS_PER_BATCH = 1 << 18
_MAX_ORIGINS = 16
_GOLDEN_RATIO_FRACTION = (5**0.5 - 1) / 2
# Ray offsets prevent float32 self-intersection. They are fractions of these two diagonals.
_DETAIL_OFFSET_FRACTION, _SCENE_OFFSET_FRACTION = 2e-5, 2e-6


class ReceiverSamples(NamedTuple):
    """Sample points around a range of vertices, on one side of the surface."""

    side: int
    """0 for the front, and 1 for the back."""
    vertices: slice
    centres: Array
    """V x 1 x 3, the vertices themselves."""
    origins: Array
    """V x samples x 3."""
    normals: Array
    """V x 1 x 3, pointing out of this side."""
    unit_square: tuple[Array, Array]
    """V x samples each: a lattice on the unit square, with a random shift per vertex."""


class Receivers:
    """Triangle corners, welded by position and normal so that lighting is smooth across them.

    Args:
        detail_bounds: The 2x3 bounds of the region that has the smallest triangles.

    Attributes:
        triangles: Tx3 vertex indices.
    """

    def __init__(self, corners: Array, detail_bounds: Array, rng: np.random.Generator) -> None:
        self._points, self._rng = corners[..., POSITION], rng
        self._face_normals = patches.normalize(patches.compute_vector_areas(corners))
        positions = self._points.reshape(-1, 3)
        normals = patches.normalize(corners[..., NORMAL].reshape(-1, 3))
        self.ray_offset = max(
            _DETAIL_OFFSET_FRACTION * float(np.linalg.norm(np.ptp(detail_bounds, axis=0))),
            _SCENE_OFFSET_FRACTION * float(np.linalg.norm(np.ptp(positions, axis=0))),
        )
        first, vertex = weld_equal_rows(
            np.hstack([positions / self.ray_offset, normals * 64]).round()
        )
        self.triangles, self._normals = vertex.reshape(-1, 3), normals[first]
        self._fans, self._fan_sizes = np.argsort(vertex, kind="stable"), np.bincount(vertex)
        self._fan_starts = np.cumsum(self._fan_sizes) - self._fan_sizes

    def __len__(self) -> int:
        return len(self._normals)

    def generate_samples(self, sample_count: int, spread: float) -> Iterator[ReceiverSamples]:
        """Yield `sample_count` samples per vertex and side, in batches of vertices.

        Origins lie in the adjacent triangles, up to `spread` of the way to their far edges: the
        vertex itself may touch a wall and see its wrong side.
        """
        batch_size = max(_RAYS_PER_BATCH // sample_count, 1)
        sample_indices = np.arange(sample_count, dtype=np.float32)
        origin_indices = np.arange(min(sample_count, _MAX_ORIGINS))
        radial = spread * np.sqrt((origin_indices * 7 % _MAX_ORIGINS + 0.5) / _MAX_ORIGINS)[:, None]
        tangential = ((origin_indices * _GOLDEN_RATIO_FRACTION + 0.3) % 1)[:, None] * 0.8 + 0.1
        for start in range(0, len(self), batch_size):
            vertices = slice(start, start + batch_size)
            starts, sizes = self._fan_starts[vertices, None], self._fan_sizes[vertices, None]
            triangle, corner = np.divmod(
                self._fans[starts + origin_indices * sizes // len(origin_indices)], 3
            )
            a, b, c = (self._points[triangle, (corner + offset) % 3] for offset in range(3))
            points = a + radial * (b + tangential * (c - b) - a)
            for side, sign in enumerate(patches.SIDES):
                origins = points + sign * self.ray_offset * self._face_normals[triangle]
                origins = origins.take(np.arange(sample_count) % len(origin_indices), axis=1)
                u, v = self._rng.random((2, len(points), 1), np.float32)
                unit_square = (
                    (sample_indices + u) / sample_count,
                    (sample_indices * _GOLDEN_RATIO_FRACTION + v) % 1,
                )
                normals = sign * self._normals[vertices, None]
                yield ReceiverSamples(side, vertices, a[:, :1], origins, normals, unit_square)
