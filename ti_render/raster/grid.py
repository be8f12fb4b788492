"""The sample grid that triangles are tested against: pixels, MSAA sample locations and bins."""

import functools
from typing import NamedTuple

import numpy as np

from ti_render.backend.taichi_internal.records import Record, as_words
from ti_render.backend.types import I32, IVec2, Vec2
from ti_render.core.errors import Error
from ti_render.core.validation import MAX_IMAGE_DIMENSION, Array, Size, make_read_only

SUBPIXEL_BITS = 8
SUBPIXELS = 1 << SUBPIXEL_BITS
BIN_BITS = 5
BIN_SIZE = 1 << BIN_BITS  # pixels per side of a bin, so that one word has a bit per row

DEPTH_CELL_BITS = 5
"""The z-buffer drops this many low bits of a float32 depth. Depths within a relative 1.9e-6 are
then always tied, and those more than 7.7e-6 apart never are."""
_EXACT_DEPTH_CELL_BITS = 1  # the least that lets cells be subtracted in 32 bits

_CENTRE = (8, 8)
_SAMPLE_LOCATIONS = {  # Vulkan's standard sample locations, in sixteenths of a pixel
    0: [],
    1: [_CENTRE],
    2: [(12, 12), (4, 4)],
    4: [(6, 2), (14, 6), (2, 10), (10, 14)],
    8: [(9, 5), (7, 11), (13, 9), (5, 3), (3, 13), (1, 7), (11, 15), (15, 1)],
}
MAX_MSAA_SAMPLES = max(_SAMPLE_LOCATIONS)
MAX_SAMPLES_PER_PIXEL = MAX_MSAA_SAMPLES + 1  # with the pixel-centre sample
SAMPLE_INDEX_BOUND = 16  # the next power of two, for `assume_below`

# The guard band: triangles are clipped only at this distance from the image centre.
_MAX_GUARD_BAND_NDC = 4  # a wider band only costs precision
_MAX_GUARD_BAND_PIXELS = 16_000  # an edge's step across a bin must stay under 2**29

GridUniforms = Record(  # followed in memory by a `SampleOffset` per sample index
    size=IVec2,  # of the full image, in pixels
    top=I32,  # rows [top, bottom) are the current band
    bottom=I32,
    bin_columns=I32,
    bin_count=I32,  # per view
    view_count=I32,
    samples_per_pixel=I32,
    shaded_sample_count=I32,
    pitch=I32,  # pixels per z-buffer row
    packed_sixteenths=IVec2,  # the first eight sample offsets, four bits each
    has_centres=I32,
    depth_cell_bits=I32,
    min_offset=IVec2,
    max_offset=IVec2,
    runtime_zero=I32,  # always 0; see `RasterTarget.hide_constant`
    guard_band=Vec2,  # in normalised device coordinates
)
SampleOffset = Record(xy=IVec2)  # from a pixel's top-left corner, in sub-pixels


class SampleGrid(NamedTuple):
    """The samples in a band of image rows, [top, bottom)."""

    size: Size
    msaa: int  # shaded samples per pixel; 0 in a visibility-only pass
    has_centres: bool  # whether each pixel's last sample must lie at its centre
    top: int
    bottom: int
    view_count: int = 1  # views drawn in one launch; if several, the band is the full image
    has_exact_depth: bool = False  # whether the z-buffer's depths are an output, as in a shadow map

    @property
    def offsets(self) -> list[tuple[int, int]]:
        """The location of each sample within a pixel, in sixteenths."""
        return _SAMPLE_LOCATIONS[self.msaa] + [_CENTRE] * (self.has_centres and self.msaa != 1)

    @property
    def bin_grid_size(self) -> tuple[int, int]:
        """The number of bin columns and bin rows."""
        return -(-self.size[0] // BIN_SIZE), -(-(self.bottom - self.top) // BIN_SIZE)

    @property
    def bin_count(self) -> int:
        return self.bin_grid_size[0] * self.bin_grid_size[1]

    @property
    def rows(self) -> slice:
        """The band's rows in an image in which the views are stacked vertically."""
        return slice(self.top, self.bottom * self.view_count)

    @property
    def pixel_count(self) -> int:
        return self.size[0] * (self.bottom - self.top) * self.view_count

    @property
    def sample_count(self) -> int:
        return self.bin_count * BIN_SIZE * BIN_SIZE * len(self.offsets) * self.view_count

    @classmethod
    def for_image(cls, size: Size, ssaa: int, msaa: int, has_centres: bool) -> "SampleGrid":
        """Return the grid of a full image of `size`, supersampled by `ssaa`."""
        if max(size) * ssaa > MAX_IMAGE_DIMENSION:
            raise Error(
                f"size {size} times ssaa {ssaa} exceeds {MAX_IMAGE_DIMENSION} pixels per side"
            )
        return cls((size[0] * ssaa, size[1] * ssaa), msaa, has_centres, 0, size[1] * ssaa)

    def get_band(self, top: int, bottom: int) -> "SampleGrid":
        return self._replace(top=top, bottom=min(bottom, self.bottom))


@functools.lru_cache(maxsize=64)
def pack_grid(grid: SampleGrid) -> Array:
    """Return int32 words for kernels: a `GridUniforms` row, then the `SampleOffset` rows."""
    uniforms = GridUniforms.zeros()
    uniforms["size"], uniforms["top"], uniforms["bottom"] = grid.size, grid.top, grid.bottom
    uniforms["bin_columns"], uniforms["bin_count"] = grid.bin_grid_size[0], grid.bin_count
    uniforms["samples_per_pixel"], uniforms["shaded_sample_count"] = len(grid.offsets), grid.msaa
    uniforms["pitch"] = grid.bin_grid_size[0] * BIN_SIZE
    uniforms["guard_band"] = [
        min(_MAX_GUARD_BAND_NDC, 2 * _MAX_GUARD_BAND_PIXELS / side) for side in grid.size
    ]
    offsets = np.array(grid.offsets, np.int32) * (SUBPIXELS // 16)
    uniforms["min_offset"], uniforms["max_offset"] = offsets.min(axis=0), offsets.max(axis=0)
    nibbles = np.array(grid.offsets[:8], np.int64)
    uniforms["packed_sixteenths"] = (16 ** np.arange(len(nibbles)) @ nibbles).astype(np.int32)
    uniforms["has_centres"], uniforms["view_count"] = grid.has_centres, grid.view_count
    uniforms["depth_cell_bits"] = (
        _EXACT_DEPTH_CELL_BITS if grid.has_exact_depth else DEPTH_CELL_BITS
    )
    return make_read_only(np.concatenate([as_words(uniforms), as_words(offsets)]))
