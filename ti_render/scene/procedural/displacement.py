"""Displacement mapping: offsets the vertices of a mesh by a height map."""

import itertools

import numpy as np

from ti_render.core import source_files, validation
from ti_render.core.color import decode_srgb
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.core.welding import weld_points
from ti_render.scene.geometry import Geometry, expand_face_colors
from ti_render.scene.procedural.subdivision import subdivide_triangles
from ti_render.scene.texture import Pixels, Texture, validate_pixels

MAX_TRIANGLES = 2**25
_WELD_TOLERANCE = 1e-6  # of the model's extent; closer vertices are welded


def displace(
    geometry: Geometry, heights: Texture | Pixels, scale: float, subdivisions: int = 0
) -> Geometry:
    """Return a subdivided copy of `geometry`, offset along its normals by `scale` x height.

    Coincident vertices, as at UV seams and creases, are welded, so no crack opens. The result
    has no normals, tangents, morphs or joints: normals are generated from its new shape.

    Args:
        heights: Its first channel is read at the UVs, with integers scaled to 0 to 1 and not
            decoded from sRGB. An array may hold negative floats, and is clamped at its edges.
        scale: In the geometry's local units.
        subdivisions: How many times each triangle is first split into four.
    """
    geometry = validation.make_type_validator(Geometry)(geometry, "geometry")
    scale = validation.make_float_validator()(scale, "scale")
    subdivisions = validation.make_int_validator(0, 12)(subdivisions, "subdivisions")
    if subdivisions and (count := len(geometry.triangles) * 4**subdivisions) > MAX_TRIANGLES:
        raise Error(f"subdivisions gives {count:,} triangles: the limit is {MAX_TRIANGLES:,}")
    sampler, values = _load_height_map(heights)
    uv_name = "uvs2" if sampler.uv_set else "uvs"
    if getattr(geometry, uv_name) is None:
        raise Error(f"geometry has no {uv_name} at which to read the heights")
    geometry.validate()

    result, weld_ids = _weld_and_smooth(expand_face_colors(geometry))
    for _ in range(subdivisions):
        result, weld_ids = subdivide_triangles(result, weld_ids)
    assert result.normals is not None
    vertex_heights = _average_welded(
        sample_scalar_texture(values, sampler, getattr(result, uv_name))[:, None], weld_ids, result
    )
    positions = result.positions + scale * vertex_heights * _normalize(result.normals)
    result.positions, result.normals = positions.astype(geometry.positions.dtype), None
    return result


def _load_height_map(heights: Texture | Pixels) -> tuple[Texture, Array]:
    """Return the texture whose sampler settings apply, and the HxW heights."""
    if isinstance(heights, Texture):
        sampler, pixels = heights, heights.pixels
    else:
        sampler = Texture([[0.0]], wrap="clamp")
        pixels = validate_pixels(heights, "heights", is_signed=True)
        source_files.register_image_source(heights)
    max_value = np.iinfo(pixels.dtype).max if pixels.dtype.kind == "u" else 1
    return sampler, np.atleast_3d(pixels)[..., 0] / np.float32(max_value)


def compute_smooth_normals(geometry: Geometry) -> Array:
    """Return Vx3 angle-weighted normals, equal for coincident vertices."""
    return np.asarray(_weld_and_smooth(geometry)[0].normals)


def _weld_and_smooth(geometry: Geometry) -> tuple[Geometry, Array]:
    """Return a copy whose coincident vertices share a position and a normal, and their weld IDs."""
    positions, triangles = np.asarray(geometry.positions, np.float64), geometry.triangles
    weld_ids = np.unique(weld_points(positions, _WELD_TOLERANCE), return_inverse=True)[1]
    positions = positions[np.unique(weld_ids, return_index=True)[1]][weld_ids]
    result = Geometry(positions, triangles, crease_degrees=geometry.crease_degrees)
    result.uvs, result.uvs2, result.colors = geometry.uvs, geometry.uvs2, geometry.colors

    corners = positions[triangles]
    next_edge, previous_edge = (
        _normalize(np.roll(corners, shift, axis=1) - corners) for shift in (-1, 1)
    )
    angles = np.arccos((next_edge * previous_edge).sum(-1, keepdims=True).clip(-1, 1))
    normals = (
        np.cross(next_edge, previous_edge)
        if geometry.normals is None
        else geometry.normals[triangles]
    )
    weighted = (_normalize(normals) * angles).reshape(-1, 3)  # independent of triangulation
    result.normals = _normalize(
        _sum_by_group(weighted, weld_ids[triangles.ravel()], len(weld_ids))
    )[weld_ids]
    return result, weld_ids


def _normalize(vectors: Array) -> Array:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-37))


def _sum_by_group(rows: Array, groups: Array, count: int) -> Array:
    return np.column_stack([np.bincount(groups, column, count) for column in rows.T])


def _average_welded(rows: Array, weld_ids: Array, geometry: Geometry) -> Array:
    """Return, for each vertex, the mean of `rows` over the referenced vertices with its weld ID."""
    is_used = np.zeros((len(weld_ids), 1))
    is_used[geometry.triangles.ravel()] = 1
    total, count = (
        _sum_by_group(values, weld_ids, len(weld_ids)) for values in (rows * is_used, is_used)
    )
    return np.asarray(total / np.maximum(count, 1))[weld_ids]


def sample_scalar_texture(values: Array, sampler: Texture, uvs: Array) -> Array:
    """Sample HxW `values` at Nx2 `uvs`: bilinearly, unless the filter of `sampler` is `nearest`."""
    if sampler.transform is not None:
        uvs = uvs @ sampler.transform[:, :2].T + sampler.transform[:, 2]
    height, width = values.shape
    base_texel, fraction = np.divmod(uvs.astype(np.float64) * (width, height) - 0.5, 1)
    if sampler.filter in ("nearest", "nearest_mipmap"):
        fraction = np.floor(fraction + 0.5)
    total = np.zeros(len(uvs))
    for offset in itertools.product((0, 1), repeat=2):
        columns, rows = map(
            _wrap_texel_indices, (base_texel + offset).T, (width, height), sampler.wrap_uv
        )
        total += values[rows, columns] * np.where(offset, fraction, 1 - fraction).prod(axis=1)
    return total


def sample_color_texture(texture: Texture, uvs: Array) -> Array:
    """Return Nx4 linear RGBA at Nx2 `uvs`. Texels are filtered before they are decoded."""
    pixels = np.atleast_3d(texture.pixels)
    channels = [0, 1, 2] if pixels.shape[2] >= 3 else [0, 0, 0]
    channels += [-1] * texture.bitmap.has_alpha
    values = np.column_stack(
        [sample_scalar_texture(pixels[..., k], texture, uvs) for k in channels]
    )
    if pixels.dtype.kind == "u":
        values /= np.iinfo(pixels.dtype).max
        values[:, :3] = decode_srgb(values[:, :3])
    return np.pad(values, ((0, 0), (0, 4 - len(channels))), constant_values=1)


def _wrap_texel_indices(texels: Array, count: int, mode: str) -> Array:
    if mode == "mirror":
        texels = np.minimum(texels % (2 * count), (-1 - texels) % (2 * count))
    return (texels % count if mode == "repeat" else texels.clip(0, count - 1)).astype(np.intp)
