"""HDR mip chains on the device: environment maps, the transmission buffer and the DFG table.

A mip chain is a list of images from sharpest to most blurred, each with a one-texel border. A texel
is one RGB9E5 word: three 9-bit mantissas and a shared 5-bit exponent, enough range for both a sun
and a shadow. The word before the first image is a float32 scale for all texels.
"""

import functools
import itertools
from weakref import WeakKeyDictionary

import numpy as np

from ti_render.backend.buffers import Buffer
from ti_render.backend.fastmath import fast_max, max_component
from ti_render.backend.pool import Pool
from ti_render.backend.runtime import Device
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.pages import apply_atomic
from ti_render.backend.taichi_internal.records import as_words
from ti_render.backend.types import F32, I32, InputArray, Ref, Vec3, WordArray, func, ti
from ti_render.core.validation import Array, Size
from ti_render.device_scene import layout
from ti_render.device_scene.layout import Point
from ti_render.lighting import prefilter
from ti_render.lighting.dfg_table import compute_dfg_table
from ti_render.scene.environment import Environment

SPECULAR_IBL_SIZES = (256, 96, 48, 24, 16, 16)  # side length of each level, for roughness 0 to 1
_MAX_SKYBOX_SIZE = 4096
_MANTISSA_BITS = 9
_SHIFTS = (0, 9, 18)
_MIN_SCALE_BITS = 127 - 75 << 23  # the bits of 2^-75
_CHUNK_SIZE = 256  # texels per task of the maximum reduction


@func
def decode_rgb9e5(texel: I32) -> Vec3:
    """Return the radiance, relative to the mip chain's scale."""
    scale = ti.bit_cast((texel >> 27 & 31) + (127 - 31) << 23, ti.f32)
    return ti.cast(texel >> ti.Vector(_SHIFTS) & (1 << _MANTISSA_BITS) - 1, ti.f32) * scale


@func
def _compute_scale_bits(max_value: F32) -> I32:
    """Return the float32 bits of the power of two that scales `max_value` into mantissa range.

    The factor 1.001 leaves a margin for rounding up.
    """
    return (ti.bit_cast(max_value * 1.001, ti.i32) >> 23) + 1 - _MANTISSA_BITS << 23


@func
def _encode_rgb9e5(radiance: Vec3) -> I32:
    """The inverse of `decode_rgb9e5`."""
    exponent = ti.max((_compute_scale_bits(max_component(radiance)) >> 23) - 127, -31)
    mantissas = fast_max(radiance, 0.0) * ti.bit_cast(127 - exponent << 23, ti.f32) + 0.5
    red, green, blue = ti.cast(mantissas, ti.i32) << ti.Vector(_SHIFTS)
    return exponent + 31 << 27 | red | green | blue


@Kernel
def encode_radiance(
    schedule: Ref[Schedule], radiances: InputArray, count: I32, words: WordArray, start: I32
) -> None:
    """Encode `count` float32 RGB values as one scale word and `count` texels, from
    `words[start]`."""
    words[start] = _MIN_SCALE_BITS
    ti.loop_config(block_dim=schedule.get_block_size(16, has_atomics=True))
    for chunk in range((count + _CHUNK_SIZE - 1) // _CHUNK_SIZE):
        max_value, index = 0.0, chunk * _CHUNK_SIZE
        while index < ti.min((chunk + 1) * _CHUNK_SIZE, count):
            max_value = fast_max(max_component(Point.table(radiances)[index].xyz), max_value)
            index += 1
        if _compute_scale_bits(max_value) > words[start]:
            apply_atomic(ti.atomic_max, words[start], _compute_scale_bits(max_value))
    ti.loop_config(block_dim=schedule.get_block_size(4096))
    for index in range(count):
        inverse_scale = ti.bit_cast((254 << 23) - words[start], ti.f32)
        words[start + 1 + index] = _encode_rgb9e5(Point.table(radiances)[index].xyz * inverse_scale)


class MipChain:
    """The layout of a mip chain whose texels a kernel writes directly into the pool.

    Attributes:
        sizes: (width, height) of each level, without its border.
        starts: The index of each level's first texel.
        texel_count: The total over all levels, borders included.
    """

    def __init__(self, sizes: list[Size]) -> None:
        areas = [(width + 2) * (height + 2) for width, height in sizes]
        self.sizes, (*self.starts, self.texel_count) = sizes, itertools.accumulate(areas, initial=0)

    def write(self, device: Device, buffer: Buffer, start: int) -> None:
        """Upload host data to `buffer` at word `start`. This base class has none."""


class HostMipChain(MipChain):
    """A mip chain of bordered HxWx3 host images. Only the encoded words outlive the first
    upload."""

    def __init__(self, images: list[Array]) -> None:
        super().__init__([(image.shape[1] - 2, image.shape[0] - 2) for image in images])
        self._rows = np.concatenate([each.ravel() for each in images], dtype=np.float32)
        self._words: Array | None = None

    def write(self, device: Device, buffer: Buffer, start: int) -> None:
        if self._words is None:
            words = np.empty(1 + self.texel_count, np.int32)
            encode_radiance(device, as_words(self._rows), self.texel_count, words, 0)
            self._words = words
            del self._rows
        buffer.write(self._words, start)


class MipChainPool(Pool[MipChain]):
    def upload(self, mip_chains: dict[int, tuple[MipChain, float]]) -> Array:
        """Upload the (mip chain, intensity) of each slot, and return one `MipChainHeader` per
        slot."""
        word_counts = {mip_chain: 1 + mip_chain.texel_count for mip_chain, _ in mip_chains.values()}
        blocks = dict(zip(word_counts, self.reserve(word_counts), strict=True))
        rows = layout.MipChainHeader.zeros(len(layout.MIP_CHAIN_SLOTS))
        for slot, (mip_chain, intensity) in mip_chains.items():
            block, level_count = blocks[mip_chain], len(mip_chain.sizes)
            if block.contents is None:
                mip_chain.write(self._device, self.buffer, block.start)
                levels = layout.MipLevel.zeros(layout.MAX_MIP_LEVELS)
                levels["start"][:level_count] = np.add(mip_chain.starts, block.start + 1)
                levels["size"][:level_count] = mip_chain.sizes
                block.contents = levels.view(np.int32)
            rows[slot] = level_count, intensity, block.contents
        return rows

    def get_start_word(self, mip_chain: MipChain) -> int:
        return self._blocks[mip_chain].start


class PrefilteredEnvironment:
    """The IBL data derived from an environment's pixels, each part computed on first use."""

    def __init__(self, pixels: Array) -> None:
        self.pixels = pixels

    @functools.cached_property
    def irradiance(self) -> Array:
        return prefilter.compute_irradiance_sh(self.pixels)

    @functools.cached_property
    def reflections(self) -> MipChain:
        """The GGX-prefiltered octahedral maps for specular IBL."""
        base_size = SPECULAR_IBL_SIZES[0] * (2 if self.pixels.shape[1] > 512 else 1)
        sizes = base_size, *SPECULAR_IBL_SIZES[1:]
        return HostMipChain(prefilter.prefilter_specular_levels(self.pixels, sizes))

    @functools.cached_property
    def sky(self) -> MipChain:
        """The unfiltered octahedral map."""
        size = min(max(self.pixels.shape[1], 2 * SPECULAR_IBL_SIZES[0]), _MAX_SKYBOX_SIZE)
        return HostMipChain([prefilter.convert_to_octahedral(self.pixels, size)])


_prefiltered_cache: WeakKeyDictionary[Environment, PrefilteredEnvironment] = WeakKeyDictionary()


def get_prefiltered_environment(environment: Environment) -> PrefilteredEnvironment:
    cached = _prefiltered_cache.get(environment)
    if cached is None or cached.pixels is not environment.pixels:
        cached = _prefiltered_cache[environment] = PrefilteredEnvironment(environment.pixels)
    return cached


@functools.cache
def get_dfg_mip_chain() -> MipChain:
    return HostMipChain([np.pad(compute_dfg_table(), ((1, 1), (1, 1), (0, 0)), "edge")])
