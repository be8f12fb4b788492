"""Applies a mesh's alpha: cuts out its invisible parts, and gives each triangle an opacity.

Triangles are bisected where they cross the contour of the alpha threshold, and then clipped to it.
"""

from typing import NamedTuple

import numpy as np

from ti_render.baking.radiosity.patches import bisect_triangles
from ti_render.core.validation import Array
from ti_render.drawing.clipping import clip_triangles
from ti_render.scene.geometry import Geometry, expand_face_colors
from ti_render.scene.materials import Material
from ti_render.scene.procedural.displacement import sample_scalar_texture
from ti_render.scene.texture import Texture

_POSITION, _UV_SETS, _COLOR = slice(0, 3), (slice(3, 5), slice(5, 7)), slice(7, 11)
_MIN_BLENDED_ALPHA = 0.1  # of textures and vertex colours; less is cut out
_CONTOUR_TEXELS = 2  # the edge length at which the contour is clipped
_SEARCH_TEXELS = 16  # a longer edge could hide a contour between its samples
_TRIANGLES_PER_CHUNK = 1 << 14
# Barycentrics of 15 samples in a triangle. The first three are its corners.
_SAMPLE_WEIGHTS = np.vstack(
    [
        np.eye(3),
        [(i / 4, j / 4, k / 4) for i, j, k in np.ndindex(4, 4, 4) if i + j + k == 4],
    ]
)


def compute_uniform_opacity(material: Material) -> float:
    """Return the opacity that `material` has without textures and vertex colours."""
    if material.alpha_mode == "mask":
        return float(material.opacity >= material.alpha_cutoff)
    return 1.0 if material.alpha_mode == "opaque" else material.opacity


def has_varying_alpha(geometry: Geometry, material: Material) -> bool:
    colors = geometry.colors if geometry.face_colors is None else geometry.face_colors
    has_vertex_alpha = colors is not None and np.asarray(colors)[:, 3:].min(initial=1) < 1
    has_alpha = has_vertex_alpha or _list_alpha_channels(geometry, material)
    return bool(has_alpha and material.alpha_mode != "opaque" and len(geometry.triangles))


def apply_alpha(geometry: Geometry, material: Material, budget: int) -> tuple[Geometry, Array]:
    """Return the visible part of `geometry`, unindexed, and the opacity of each of its triangles.

    At most `budget` triangles are bisected. One that is then still too coarse for the contour stays
    whole, and its opacity is the fraction that is visible.
    """
    corners = _gather_corners(geometry)
    result = _cut_triangles(corners, _AlphaSampler(geometry, material), budget)
    pieces = np.concatenate([corners[result.is_whole], result.pieces])
    opacities = np.concatenate([result.opacities[result.is_whole], result.piece_opacities])
    return _build_geometry(pieces), opacities


class _CutTriangles(NamedTuple):
    is_whole: Array  # for each triangle, whether it loses nothing
    opacities: Array
    pieces: Array  # the visible parts of the other triangles
    piece_opacities: Array


class _AlphaSampler:
    """Evaluates the product of textures' and vertex colours' alphas, without `opacity`."""

    def __init__(self, geometry: Geometry, material: Material) -> None:
        self._channels = _list_alpha_channels(geometry, material)
        self._opacity, self.is_mask = material.opacity, material.alpha_mode == "mask"
        self.threshold = (
            material.alpha_cutoff / self._opacity if self.is_mask else _MIN_BLENDED_ALPHA
        )

    def compute_opacities(self, alphas: Array) -> Array:
        """Return the opacity of the visible part of each triangle, from its samples."""
        return (
            np.ones(len(alphas))
            if self.is_mask
            else self._opacity * alphas.mean(axis=1).clip(max=1)
        )

    def sample_triangles(self, corners: Array) -> Array:
        """Return T x samples."""
        chunks = np.array_split(corners, 1 + len(corners) // _TRIANGLES_PER_CHUNK)
        return np.concatenate([self._sample_points(_SAMPLE_WEIGHTS @ chunk) for chunk in chunks])

    def measure_edges(self, corners: Array) -> Array:
        """Return Tx3 lengths, in texels of the finest texture."""
        edges, lengths = np.roll(corners, -1, axis=1) - corners, np.zeros(corners.shape[:2])
        for texture, values in self._channels:
            uvs = edges[..., _UV_SETS[texture.uv_set]]
            if texture.transform is not None:
                uvs = uvs @ texture.transform[:, :2].T
            lengths = np.maximum(lengths, np.linalg.norm(uvs * values.shape[::-1], axis=-1))
        return lengths

    def _sample_points(self, points: Array) -> Array:
        alphas = points[..., _COLOR.stop - 1].copy()
        for texture, values in self._channels:
            uvs = points[..., _UV_SETS[texture.uv_set]].reshape(-1, 2)
            max_value = np.iinfo(values.dtype).max if values.dtype.kind == "u" else 1
            alphas *= sample_scalar_texture(values, texture, uvs).reshape(alphas.shape) / max_value
        return np.asarray(alphas)


def _list_alpha_channels(geometry: Geometry, material: Material) -> list[tuple[Texture, Array]]:
    """Return each texture that gives alpha, with the HxW values of that channel."""
    base = material.texture if material.texture and material.texture.bitmap.has_alpha else None
    return [
        (texture, np.atleast_3d(texture.pixels)[..., -1 if texture.bitmap.has_alpha else 0])
        for texture in (base, material.opacity_texture)
        if texture is not None and (geometry.uvs, geometry.uvs2)[texture.uv_set] is not None
    ]


def _gather_corners(geometry: Geometry) -> Array:
    """Return T x 3 x columns."""
    geometry = expand_face_colors(geometry)
    rows = np.ones((len(geometry.positions), _COLOR.stop))
    attributes = geometry.compute_posed_positions(), geometry.uvs, geometry.uvs2, geometry.colors
    for columns, values in zip((_POSITION, *_UV_SETS, _COLOR), attributes, strict=True):
        if values is not None:
            rows[:, columns][:, : values.shape[1]] = np.asarray(values)
    return np.asarray(rows[geometry.triangles])


def _build_geometry(corners: Array) -> Geometry:
    rows, triangles = corners.reshape(-1, _COLOR.stop), np.arange(3 * len(corners)).reshape(-1, 3)
    uvs, uvs2 = (rows[:, columns] for columns in _UV_SETS)
    return Geometry(rows[:, _POSITION], triangles, None, uvs, rows[:, _COLOR], uvs2=uvs2)


def _cut_triangles(corners: Array, sampler: _AlphaSampler, budget: int) -> _CutTriangles:
    """Bisect recursively. Two halves that both stay whole are merged again."""
    alphas, lengths = sampler.sample_triangles(corners), sampler.measure_edges(corners)
    is_visible, longest = alphas >= sampler.threshold, lengths.max(axis=1)
    is_whole, is_mixed = is_visible.all(axis=1), is_visible.any(axis=1) & ~is_visible.all(axis=1)
    opacities = sampler.compute_opacities(alphas)

    is_clipped = is_mixed & (longest <= _CONTOUR_TEXELS)
    pieces, rows = clip_triangles(corners[is_clipped], alphas[is_clipped, :3] - sampler.threshold)
    piece_opacities = opacities[is_clipped][rows]
    is_split = (is_mixed & ~is_clipped) | (longest > _SEARCH_TEXELS)
    if not 0 < (split_count := int(is_split.sum())) <= budget:
        if sampler.is_mask:
            opacities = is_visible.mean(axis=1)
        return _CutTriangles(
            is_whole | (is_mixed & ~is_clipped), opacities, pieces, piece_opacities
        )

    halves = bisect_triangles(corners[is_split], lengths[is_split].argmax(axis=1))
    result = _cut_triangles(halves, sampler, budget - split_count)
    is_whole[is_split] = result.is_whole.reshape(2, -1).all(axis=0)
    opacities[is_split] = result.opacities.reshape(2, -1).mean(axis=0)
    is_piece = result.is_whole & ~np.tile(is_whole[is_split], 2)
    return _CutTriangles(
        is_whole,
        opacities,
        np.concatenate([pieces, halves[is_piece], result.pieces]),
        np.concatenate([piece_opacities, result.opacities[is_piece], result.piece_opacities]),
    )
