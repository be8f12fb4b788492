"""Finds the colour that one photo gives to each texel, and how much to trust it."""

import itertools
from typing import NamedTuple

import numpy as np

from ti_render.baking.texture.padding import sum_neighbourhoods
from ti_render.core.color import LINEAR_FROM_SRGB8
from ti_render.core.validation import Array, Size
from ti_render.scene.cameras.models import Camera

# A pixel shows a texel's surface if it is within this many pixel widths of its tangent plane.
_PLANE_TOLERANCE = 1.5
_OUTLINE_CONFIDENCE = 1e-3  # of a pixel on the mesh's outline, which has some background in it
_FEATHER_FRACTION = 0.03  # of a photo's shorter side, over which its weight fades at the border
_MIN_AVERAGED_PIXELS = 4  # a texel that covers this many takes their mean, to avoid aliasing
_RELATIVE_STEP = 0.01  # of a texel, for the projection's finite differences
_TEXELS_PER_CHUNK = 1 << 16
_LINEAR_FROM_SRGB8 = LINEAR_FROM_SRGB8.astype(np.float32)


class SurfaceTexels(NamedTuple):
    """The texels that a mesh covers, in world space.

    Attributes:
        indices: Each one's flat index in the texture.
        radii: Bounds on the distance from each one's position to the rest of it.
        tangents, bitangents: Orthonormal, with the front face's normal as their cross product.
    """

    indices: Array
    positions: Array
    radii: Array
    tangents: Array
    bitangents: Array

    def select(self, rows: Array | slice) -> "SurfaceTexels":
        return SurfaceTexels(*(values[rows] for values in self))


class CalibratedPhoto:
    """A photo, with a render of the mesh from its camera.

    Args:
        rgba: HxWx4 uint8 sRGB. Alpha is a mask.
        shows_mesh, positions, uvs: For each pixel: whether the mesh is the nearest surface, and
            that surface's world position and texture coordinates.
    """

    def __init__(
        self,
        camera: Camera,
        rgba: Array,
        shows_mesh: Array,
        positions: Array,
        uvs: Array,
    ) -> None:
        self._camera, self._rgba, self._positions = camera, rgba, positions
        self._uvs = uvs
        self._size = rgba.shape[1], rgba.shape[0]
        is_usable = shows_mesh & (rgba[..., 3] > 0)
        self._is_interior = is_interior = sum_neighbourhoods((~is_usable).astype(np.uint8)) == 0
        self._confidence = np.where(is_interior, 1, _OUTLINE_CONFIDENCE).astype(np.float32)
        self._confidence *= is_usable * (rgba[..., 3] / np.float32(255))

    def sample(self, texels: SurfaceTexels, texture_size: Size) -> tuple[Array, Array]:
        """Return a linear colour and a weight for each of `texels`."""
        colors, weights = np.zeros((len(texels.indices), 3)), np.zeros(len(texels.indices))
        step = _RELATIVE_STEP * float(texels.radii.mean())
        for start in range(0, len(weights), _TEXELS_PER_CHUNK):
            chunk = texels.select(slice(start, start + _TEXELS_PER_CHUNK))
            pixels, pixel_width, chunk_weights = self._project(chunk, step)
            rows = np.flatnonzero(chunk_weights)
            colors[start + rows], confidence = self._interpolate(
                chunk.select(rows), pixels[rows], pixel_width[rows]
            )
            weights[start + rows] = chunk_weights[rows] * confidence
        sums, counts = self._sum_pixels_by_texel(texels, texture_size)
        is_minified = counts >= _MIN_AVERAGED_PIXELS
        colors[is_minified] = sums[is_minified] / counts[is_minified, None]
        return colors, weights

    def _sum_pixels_by_texel(self, texels: SurfaceTexels, size: Size) -> tuple[Array, Array]:
        """Return the sum and the count of the pixels that each texel covers."""
        texel_count, is_interior = len(texels.indices), self._is_interior
        row_by_index = np.full(size[0] * size[1], -1, np.int32)
        row_by_index[texels.indices] = np.arange(texel_count)
        x, y = (np.floor(self._uvs[is_interior] * size).astype(np.int64) % size).T
        rows = row_by_index[y * size[0] + x]
        # Another surface may have the same UVs.
        distances = np.linalg.norm(self._positions[is_interior] - texels.positions[rows], axis=1)
        is_inside = (rows >= 0) & (distances <= texels.radii[rows])
        rows, channels = rows[is_inside], self._rgba[is_interior][is_inside].T[:3]
        sums = [np.bincount(rows, _LINEAR_FROM_SRGB8[each], texel_count) for each in channels]
        return np.column_stack(sums), np.bincount(rows, minlength=texel_count)

    def _project(self, texels: SurfaceTexels, step: float) -> tuple[Array, Array, Array]:
        """Return each texel's pixel, a pixel's width there, and a weight that ignores occlusion.

        The weight is the photo's pixels per unit area times the cubed cosine of the viewing angle.
        Both come from the projection's Jacobian, so they hold for every kind of camera.
        """
        pixels, *shifted = (
            self._camera.project(texels.positions + offset, self._size)
            for offset in (0, step * texels.tangents, step * texels.bitangents)
        )
        (a, c), (b, d) = ((each - pixels).T / step for each in shifted)
        max_scale = np.fmax((np.hypot(a + d, b - c) + np.hypot(a - d, b + c)) / 2, 1e-100)
        lens = self._camera.compute_lens(self._size)
        matrices = self._camera.view_from_world(), lens.ndc_from_view[:2, :2]
        handedness = np.prod([np.sign(np.linalg.det(matrix)) for matrix in matrices])
        density = np.fmax(handedness * (b * c - a * d), 0)  # 0 for a back face, and for NaN
        border_distance = np.minimum(pixels + 0.5, np.subtract(self._size, 0.5) - pixels).min(
            axis=1
        )
        feather = np.fmax(border_distance / (_FEATHER_FRACTION * min(self._size)), 0).clip(max=1)
        return pixels, 1 / max_scale, density * (density / max_scale**2) ** 3 * feather

    def _interpolate(
        self, texels: SurfaceTexels, pixels: Array, pixel_width: Array
    ) -> tuple[Array, Array]:
        """Filter bilinearly over the pixels that show each texel's own surface."""
        normals, first = np.cross(texels.tangents, texels.bitangents), np.floor(pixels)
        sums, totals = np.zeros((len(pixels), 3)), np.zeros(len(pixels))
        for offset in itertools.product((0, 1), repeat=2):
            x, y = (first + offset).clip(0, np.subtract(self._size, 1)).astype(np.intp).T
            height = np.einsum("ij,ij->i", self._positions[y, x] - texels.positions, normals)
            weights = (1 - np.abs(first + offset - pixels)).prod(axis=1) * self._confidence[y, x]
            weights *= np.abs(height) <= _PLANE_TOLERANCE * pixel_width
            sums += weights[:, None] * _LINEAR_FROM_SRGB8[self._rgba[y, x, :3]]
            totals += weights
        return sums / np.maximum(totals, 1e-300)[:, None], totals
