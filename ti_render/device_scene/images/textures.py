"""Uploads textures: encodes their pixels as texels and generates their mip levels."""

import functools
import math
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ti_render.backend.hints import assume_below
from ti_render.backend.pool import Pool
from ti_render.backend.schedule import Schedule, round_up_to_simd
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import Record, allocate_local_array, as_words
from ti_render.backend.types import F32, I32, InputArray, Ref, Vec3, WordArray, func, ti
from ti_render.core.color import decode_srgb
from ti_render.core.validation import Array
from ti_render.device_scene.images.texels import (
    CHANNEL_MAX,
    HDR_SLICE_BITS,
    PADDING_COLUMNS,
    compute_atlas_word_count,
    compute_level_layout,
    decode_texel,
    encode_texel,
)
from ti_render.device_scene.layout import Scalar
from ti_render.scene.texture import Bitmap, Texture

type TextureUsage = Literal["color", "data", "alpha", "slopes"]

_SINGLE_SLICE_MAX = 4.0  # a texture with no larger value needs one HDR slice
_MAX_HDR_SLICES = 4

_FilteredTexel = Record(linear=Vec3, texel=I32)
_Texel = Record(bits=I32)


class MipAtlas:
    """A bitmap's device representation for one `usage` and one pair of wrap modes."""

    def __init__(self, pixels: Array, usage: TextureUsage, repeats: tuple[bool, ...]) -> None:
        self.pixels, self.usage, self.repeats = pixels, usage, repeats
        is_hdr_color = pixels.dtype.kind == "f" and usage == "color"
        range_ratio = max(float(pixels.max()) / _SINGLE_SLICE_MAX, 1) if is_hdr_color else 1
        self.hdr_slice_count = min(
            1 + math.ceil(math.log2(range_ratio) / HDR_SLICE_BITS), _MAX_HDR_SLICES
        )

    @property
    def slice_word_count(self) -> int:
        return compute_atlas_word_count(*self.pixels.shape[1::-1])


_atlas_cache: WeakKeyDictionary[Bitmap, dict[object, MipAtlas]] = WeakKeyDictionary()


def get_or_create_atlas(texture: Texture, usage: TextureUsage) -> MipAtlas:
    """Return the atlas, which is cached for the lifetime of the texture's bitmap."""
    repeats = tuple(mode == "repeat" for mode in texture.wrap_uv)
    cache = _atlas_cache.setdefault(texture.bitmap, {})
    if (usage, repeats) not in cache:
        cache[usage, repeats] = MipAtlas(texture.pixels, usage, repeats)
    return cache[usage, repeats]


@func
def _wrap_coordinate(coordinate: I32, size: I32, repeats: I32) -> I32:
    """Map a texel coordinate in [-1, `size`] into [0, `size`) by repeating or clamping."""
    clamped = ti.min(ti.max(coordinate, 0), size - 1)
    return ti.select(repeats & (clamped != coordinate), size - 1 - clamped, clamped)


@func
def _compute_box_weight(coordinate: I32, tap: I32, size: I32, source_size: I32) -> F32:
    """Return the weight of texel 2 * `coordinate` + `tap` of the finer level, along one axis."""
    odd_weight = (
        ti.select(tap == 0, size - coordinate, ti.select(tap == 1, size, coordinate + 1))
        / source_size
    )
    return ti.select(source_size & 1, odd_weight, 0.5)


class _AtlasLayout(NamedTuple):
    start: I32  # in the texel pool
    width: I32
    height: I32
    repeat_u: I32
    repeat_v: I32


class _SourceImage(NamedTuple):
    """Packed 8-bit or 16-bit codes, and the channels of them that become R, G and B."""

    words: WordArray
    channel_bits: I32
    channel_count: I32
    first_channel: I32
    channel_step: I32
    decode_table: InputArray


@Kernel
def _generate_mip_level(
    schedule: Ref[Schedule],
    texels: WordArray,
    atlas: _AtlasLayout,
    source: _SourceImage,
    level: I32,
    tasks_per_row: I32,
) -> None:
    """Write one mip level and its border.

    Level 0 maps each source channel through `decode_table`. Other levels are area-weighted box
    filters of the next finer level, so sizes need not be powers of two.
    """
    ti.loop_config(block_dim=schedule.get_block_size(64))
    for task in range(tasks_per_row * (ti.max(atlas.height >> level, 1) + 2)):
        size, pitch = ti.Vector([atlas.width, atlas.height]), atlas.width + PADDING_COLUMNS
        level_offset, level_size = compute_level_layout(size, level)
        row, first_column = (
            task // tasks_per_row,
            task % tasks_per_row * schedule.shading_batch_size,
        )
        count = ti.min(level_size.x + 2 - first_column, schedule.shading_batch_size)
        y = _wrap_coordinate(row - 1, level_size.y, atlas.repeat_v)
        lane_count = round_up_to_simd(count, schedule)
        filtered = _FilteredTexel.lanes(schedule.shading_batch_size)
        columns = allocate_local_array(ti.i32, schedule.shading_batch_size)
        for k in range(lane_count):
            columns[k] = _wrap_coordinate(first_column + k - 1, level_size.x, atlas.repeat_u)
            filtered[k].linear = 0.0
        if level == 0:
            k = 0
            while k < lane_count:
                linear = ti.Vector([0.0, 0.0, 0.0])
                for channel in ti.static(range(3)):
                    element = (
                        (y * atlas.width + columns[k]) * source.channel_count
                        + source.first_channel
                        + channel * source.channel_step
                    )
                    word = source.words[element >> ti.select(source.channel_bits == 8, 2, 1)]
                    code = word >> (element * source.channel_bits & 31) & (
                        (1 << source.channel_bits) - 1
                    )
                    linear[channel] = Scalar.table(source.decode_table)[code].value
                filtered[k].linear = linear * ti.Vector(CHANNEL_MAX) * ti.Vector(CHANNEL_MAX)
                k = assume_below(k + 1, 64)
        else:
            finer_offset, finer_size = compute_level_layout(size, level - 1)
            tap_counts = ti.min(2 + (finer_size & 1), finer_size)
            tap_y, tap_x = 0, 0
            while tap_y < tap_counts.y:
                row_start = atlas.start + finer_offset + (2 * y + tap_y + 1) * pitch + tap_x + 1
                k = 0
                while k < lane_count:
                    filtered[k].texel = texels[row_start + 2 * columns[k]]
                    k = assume_below(k + 1, 64)
                row_weight = _compute_box_weight(y, tap_y, level_size.y, finer_size.y)
                for j in range(lane_count):
                    weight = row_weight * _compute_box_weight(
                        columns[j], tap_x, level_size.x, finer_size.x
                    )
                    filtered[j].linear = (
                        filtered[j].linear + decode_texel(filtered[j].texel) * weight
                    )
                tap_x = ti.select(tap_x + 1 < tap_counts.x, tap_x + 1, 0)
                tap_y += tap_x == 0
        for k in range(lane_count):
            filtered[k].texel = encode_texel(filtered[k].linear)
        output = _Texel.table(texels, atlas.start + level_offset + row * pitch + first_column)
        lane = 0
        while lane < count:
            output[lane].bits, lane = filtered[lane].texel, assume_below(lane + 1, 64)


class TexelPool(Pool[MipAtlas]):
    def upload(self, atlases: list[MipAtlas]) -> dict[MipAtlas, tuple[int, float]]:
        """Upload new atlases. Return each atlas's start word and the value of a full-scale
        texel."""
        blocks = self.reserve(
            {each: each.hdr_slice_count * each.slice_word_count for each in atlases}
        )
        for atlas, block in zip(atlases, blocks, strict=True):
            if block.contents is None:
                scales = [
                    self._write_slice(atlas, hdr_slice, block.start)
                    for hdr_slice in range(atlas.hdr_slice_count)
                ]
                block.contents = scales[0]
        return {each: (b.start, b.contents) for each, b in zip(atlases, blocks, strict=True)}

    def _write_slice(self, atlas: MipAtlas, hdr_slice: int, start: int) -> float:
        """Write all mip levels of one HDR slice, and return the value of a full-scale texel."""
        codes, decode_table, scale = _quantize_pixels(atlas, hdr_slice)
        start += hdr_slice * atlas.slice_word_count
        height, width, channel_count = codes.shape
        first_channel, channel_step = 0, int(channel_count >= 3)
        if atlas.usage == "alpha":
            first_channel, channel_step = (channel_count - 1 if channel_count in (2, 4) else 0), 0
        flat = codes.reshape(-1).view(np.uint8)
        words = (np.pad(flat, (0, -len(flat) % 4)) if len(flat) % 4 else flat).view(np.int32)
        atlas_layout = _AtlasLayout(start, width, height, *atlas.repeats)
        source = _SourceImage(
            words, 8 * codes.itemsize, channel_count, first_channel, channel_step, decode_table
        )
        for level in range(max(width, height).bit_length()):
            _generate_mip_level(
                self._device,
                self.buffer.array,
                atlas_layout,
                source if level == 0 else source._replace(words=words[:1]),
                level=level,
                tasks_per_row=-(
                    -(max(width >> level, 1) + 2) // self._device.schedule.shading_batch_size
                ),
            )
        return scale


def _quantize_pixels(atlas: MipAtlas, hdr_slice: int) -> tuple[Array, Array, float]:
    """Return HxWxC uint8 or uint16 codes, a table that decodes them to [0, 1], and a scale
    factor."""
    pixels = atlas.pixels.reshape(*atlas.pixels.shape[:2], -1)
    if atlas.usage == "slopes":
        slopes = _compute_slopes(pixels[..., 0] / _get_max_code(pixels), atlas.repeats)
        max_slope = float(np.abs(slopes).max()) or 1.0
        codes = np.rint(np.sqrt(slopes / (2 * max_slope) + 0.5) * 65535).astype(np.uint16)
        return codes, _build_decode_table("root", 65535), max_slope
    if pixels.dtype.kind == "u":
        return pixels, _build_decode_table(atlas.usage, _get_max_code(pixels)), 1.0
    if atlas.usage != "alpha" or pixels.shape[2] in (1, 3):
        pixels = pixels[..., : 3 if pixels.shape[2] >= 3 else 1]
    else:
        pixels = pixels[..., -1:]
    scale = (float(pixels.max()) or 1.0) / 2 ** (
        HDR_SLICE_BITS * (atlas.hdr_slice_count - 1 - hdr_slice)
    )
    normalized = (pixels / scale).clip(max=1)
    if hdr_slice:
        normalized = (normalized - 2.0**-HDR_SLICE_BITS).clip(0)
    return (
        np.rint(np.sqrt(normalized) * 65535).astype(np.uint16),
        _build_decode_table("root", 65535),
        scale,
    )


def _get_max_code(pixels: Array) -> int:
    return int(np.iinfo(pixels.dtype).max) if pixels.dtype.kind == "u" else 1


def _compute_slopes(heights: Array, repeats: tuple[bool, ...]) -> Array:
    """Return a height map's tangent-space normal x and y, for z = 1 and slopes per unit of UV."""
    rows, columns = heights.shape
    padded_x = np.pad(
        heights.astype(np.float32), ((0, 0), (1, 1)), "wrap" if repeats[0] else "edge"
    )
    padded_y = np.pad(
        heights.astype(np.float32), ((1, 1), (0, 0)), "wrap" if repeats[1] else "edge"
    )
    slope_x = (padded_x[:, 2:] - padded_x[:, :-2]) * (columns / 2)
    slope_y = (padded_y[2:] - padded_y[:-2]) * (rows / 2)
    return np.stack([-slope_x, slope_y, np.zeros_like(slope_y)], axis=-1)


@functools.cache
def _build_decode_table(curve: str, max_code: int) -> Array:
    levels = np.linspace(0, 1, max_code + 1)
    linear = {"color": decode_srgb(levels), "root": levels**2}.get(curve, levels)
    return as_words(linear.astype(np.float32))
