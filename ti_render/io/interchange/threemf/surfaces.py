"""Builds a mesh from triangles and their colour layers, as the materials specification blends them.

A material has one colour texture, so layers that include a texture are baked into an atlas.
"""

import math
from dataclasses import replace

import numpy as np

from ti_render.core.color import decode_srgb, encode_srgb8
from ti_render.core.validation import Array
from ti_render.io.faces import Faces, IndexedAttribute
from ti_render.io.interchange.instancing import ExpansionBudget
from ti_render.io.interchange.threemf.properties import Layer
from ti_render.scene.drawables import Mesh
from ti_render.scene.materials import PhongMaterial
from ti_render.scene.texture import Texture

_ATLAS_TEXELS = 1 << 21  # exceeded only if the cells would be smaller than the minimum
_MIN_CELL_SIZE = 4
_CELL_MARGIN = 1  # texels around a triangle, which bilinear filtering reads
_BAKING_BYTES_PER_TEXEL = 64
_BATCH_TEXELS = 1 << 18


def build_mesh(faces: Faces, layers: list[Layer], rows: Array, budget: ExpansionBudget) -> Mesh:
    """`rows` has, for each corner of the triangles `faces`, an index into each layer's values."""
    while len(layers) > 1 and _is_opaque(layers[1]) and not layers[1].is_multiplied:
        layers = [layers[1]._replace(is_material=False), *layers[2:]]
    if all(layer.texture is None for layer in layers):
        colors = _blend_layers(layers, [layer.values for layer in layers])
        if (colors == colors[0]).all():
            return Mesh(faces.build_geometry(), PhongMaterial(colors[0, :3], opacity=colors[0, 3]))
        return Mesh(replace(faces, colors=IndexedAttribute(colors, rows)).build_geometry())
    if len(layers) == 1:
        uvs, texture = IndexedAttribute(layers[0].values, rows), layers[0].texture
    else:
        uvs, texture = _bake_atlas(layers, rows.reshape(-1, 3), budget)
    material = PhongMaterial(texture=texture, alpha_mode="opaque" if len(layers) == 1 else "auto")
    return Mesh(replace(faces, uvs=uvs).build_geometry(), material)


def _is_opaque(layer: Layer) -> bool:
    if layer.texture is None:
        return bool((layer.values[:, 3] == 1).all())
    return not (layer.texture.bitmap.has_alpha or any(layer.is_cropped))


def _blend_layers(layers: list[Layer], colors: list[Array]) -> Array:
    """Return linear RGBA from each layer's Nx4 `colors`. Only a material can be translucent."""
    has_material = layers[0].is_material
    base = colors[0].copy()
    base[:, 3] = np.where(has_material & (base[:, 3] > 0), base[:, 3], 1)  # 0 is an unset alpha
    # Over a material, the other layers are first blended with each other.
    first = int(has_material and len(layers) > 1)
    result = colors[1] if first else base
    for layer, color in zip(layers[first + 1 :], colors[first + 1 :], strict=True):
        result = result * color if layer.is_multiplied else _mix_colors(result, color)
    if first:
        return _mix_colors(base, result)
    return np.hstack([result[:, :3], base[:, 3:]])


def _mix_colors(lower: Array, upper: Array) -> Array:
    alpha = upper[:, 3:]
    return np.asarray(np.hstack([upper[:, :3] * alpha, alpha]) + lower * (1 - alpha))


def _bake_atlas(
    layers: list[Layer], triangle_rows: Array, budget: ExpansionBudget
) -> tuple[IndexedAttribute, Texture]:
    """Return per-corner UVs, and a texture with a square cell for each triangle."""
    count = len(triangle_rows)
    texel_extent = max(
        (np.ptp(layer.values[triangle_rows], axis=1) * layer.texture.pixels.shape[1::-1]).max()
        for layer in layers
        if layer.texture is not None
    )
    size = min(math.ceil(texel_extent) + 2 * _CELL_MARGIN, math.isqrt(_ATLAS_TEXELS // count))
    size, column_count = max(size, _MIN_CELL_SIZE), math.ceil(math.sqrt(count))
    row_count = math.ceil(count / column_count)
    budget.reserve(_BAKING_BYTES_PER_TEXEL * count * size**2, "blending the texture layers")

    # The corners of a triangle are at (0, 0), (1, 0) and (0, 1) of its cell without the margin.
    inner_size = size - 2 * _CELL_MARGIN
    y, x = (np.indices((size, size)).reshape(2, -1) + 0.5 - _CELL_MARGIN) / inner_size
    weights = np.column_stack([1 - x - y, x, y]).clip(0)
    weights /= weights.sum(axis=1, keepdims=True)
    cells = np.full((row_count * column_count, size * size, 4), 255, np.uint8)
    batch_size = max(_BATCH_TEXELS // size**2, 1)
    for start in range(0, count, batch_size):
        rows = triangle_rows[start : start + batch_size]
        colors = [_sample_layer(layer, np.vstack(weights @ layer.values[rows])) for layer in layers]
        blended = _blend_layers(layers, colors).reshape(len(rows), -1, 4)
        cells[start : start + len(rows), :, :3] = encode_srgb8(blended[..., :3])
        cells[start : start + len(rows), :, 3] = np.rint(255 * blended[..., 3])
    pixels = cells.reshape(row_count, column_count, size, size, 4).swapaxes(1, 2)

    origins = np.column_stack(np.divmod(np.arange(count), column_count)[::-1]) * size
    corners = origins[:, None] + _CELL_MARGIN + inner_size * np.array([(0, 0), (1, 0), (0, 1)])
    uvs = corners.reshape(-1, 2) / (column_count * size, -row_count * size) + (0, 1)
    # Mip levels would mix neighbouring cells.
    texture = Texture(pixels.reshape(row_count * size, -1, 4), "bilinear", "clamp")
    return IndexedAttribute(uvs, np.arange(3 * count)), texture


def _sample_layer(layer: Layer, values: Array) -> Array:
    """Return linear RGBA for interpolated `values`. A texture gives its nearest texel."""
    if layer.texture is None:
        return values
    pixels = np.atleast_3d(layer.texture.pixels)
    indices = []
    for coordinates, length, wrap in zip(
        (values[:, 0], 1 - values[:, 1]), pixels.shape[1::-1], layer.texture.wrap_uv, strict=True
    ):
        if wrap != "clamp":
            coordinates = coordinates % 1 if wrap == "repeat" else 1 - abs(coordinates % 2 - 1)
        indices.append((coordinates * length).clip(0, length - 1).astype(np.intp))
    texels = pixels[indices[1], indices[0]] / np.iinfo(pixels.dtype).max
    colors = np.ones((len(values), 4))
    colors[:, :3] = decode_srgb(texels[:, :3] if texels.shape[1] > 2 else texels[:, :1])
    if texels.shape[1] in (2, 4):
        colors[:, 3] = texels[:, -1]
    colors[(((values < 0) | (values > 1)) & layer.is_cropped).any(axis=1), 3] = 0
    return colors
