"""Screen-space triangles in NumPy, with the z-buffer's rules for coverage and for depth ties."""

from typing import NamedTuple

import numpy as np

from ti_render.core.validation import Array, Size
from ti_render.raster.grid import DEPTH_CELL_BITS, SUBPIXELS

PIXEL_CENTRE = SUBPIXELS // 2


class ScreenTriangles(NamedTuple):
    """M triangles. Methods take an `index` into them, which broadcasts against pixels."""

    corners: Array
    """Mx3x2 int64 sub-pixels from the first pixel's centre, clockwise with y downwards."""
    edges: Array
    """Mx3x3 int64. A pixel is covered if no edge's dot with (column, row, 1) is negative."""
    depth_planes: Array
    """Mx3. Reversed depth is this dotted with (column, row, 1), clamped to `depth_ranges`."""
    depth_ranges: Array
    primitive_keys: Array
    first: Array
    """Mx2: the first column and row of the bounding box, within the image. `last` ends it."""
    last: Array

    @classmethod
    def from_primitives(cls, primitives: Array, size: Size) -> "ScreenTriangles":
        """Convert `ScreenPrimitive` rows, dropping those whose box contains no pixel centre."""
        corners = (
            np.stack([primitives["x"], primitives["y"]], axis=-1).astype(np.int64) - PIXEL_CENTRE
        )
        first = np.maximum(-(-corners.min(axis=1) // SUBPIXELS), 0)
        last = np.minimum(corners.max(axis=1) // SUBPIXELS, np.subtract(size, 1))
        depth_planes = primitives["depth_plane"].astype(np.float64)
        depth_planes[:, 2] += (depth_planes[:, 0] + depth_planes[:, 1]) / 2
        depth_ranges = primitives["reversed_depth_range"].astype(np.float64)
        primitive_keys = primitives["primitive_key"]
        columns = (
            corners,
            _compute_edge_functions(corners),
            depth_planes,
            depth_ranges,
            primitive_keys,
            first,
            last,
        )
        return cls(*(column[(first <= last).all(axis=1)] for column in columns))

    def is_inside_edges(self, index: Array | int, column: Array, row: Array) -> Array:
        """3 x ...: whether pixels lie on the inner side of each edge."""
        edges = np.moveaxis(self.edges[index], (-2, -1), (0, 1))
        return np.array([a * column + (b * row + c) >= 0 for a, b, c in edges])

    def compute_reversed_depth(self, index: Array | int, column: Array, row: Array | int) -> Array:
        (a, b, c), (minimum, maximum) = self.depth_planes[index].T, self.depth_ranges[index].T
        return np.asarray((a * column + (b * row + c)).clip(minimum, maximum))

    def compute_depth_cells(self, index: Array, column: Array, row: Array | int) -> Array:
        """Return integers that are greater for nearer depths. Adjacent ones are tied."""
        bits = self.compute_reversed_depth(index, column, row).astype(np.float32).view(np.int32)
        ordered = bits ^ ((bits >> 31) & 0x7FFFFFFF)  # negative floats sort in reverse
        return np.asarray(ordered >> DEPTH_CELL_BITS)


def find_visible_keys(samples: Array, sample_count: int, cells: Array, keys: Array) -> Array:
    """Return each sample's winning key, or 0, from fragments' `samples`, `cells` and `keys`."""
    nearest_cells = np.full(sample_count, np.iinfo(np.int32).min, np.int32)
    np.maximum.at(nearest_cells, samples, cells)
    visible_keys = np.zeros(sample_count, np.int32)
    np.maximum.at(visible_keys, samples, np.where(cells + 1 >= nearest_cells[samples], keys, 0))
    return visible_keys


def _compute_edge_functions(corners: Array) -> Array:
    x, y = corners[..., 0], corners[..., 1]
    across, down = y - np.roll(y, -1, axis=1), np.roll(x, -1, axis=1) - x
    is_top_left = (across > 0) | ((across == 0) & (down > 0))
    offset = -across * x - down * y - ~is_top_left
    return np.stack([across * SUBPIXELS, down * SUBPIXELS, offset], axis=-1)
