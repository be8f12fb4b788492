"""The transmission buffer: the scene without thick or rough glass, for that glass to refract."""

import numpy as np

from ti_render.backend.buffers import Buffer
from ti_render.backend.device_array import DeviceArray
from ti_render.backend.runtime import Device
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import Table, as_words
from ti_render.backend.transfer import allocate_array
from ti_render.backend.types import I32, InputArray, IVec2, Ref, Vec3, WordArray, func, ti
from ti_render.core.validation import Array, Size
from ti_render.device_scene import layout
from ti_render.device_scene.frame_setup import FrameSetup
from ti_render.device_scene.images.mip_chains import MipChain, MipChainPool, encode_radiance
from ti_render.device_scene.layout import Point
from ti_render.film.resolve import HDRPixel, subtract_background
from ti_render.raster.grid import SampleGrid
from ti_render.raster.passes.foreground import exclude_foreground
from ti_render.raster.passes.rasterize import RasterPass, rasterize
from ti_render.raster.passes.targets import HDRTarget

_MAX_BUFFER_SIZE = 1280


@func
def _downsample_texel(finer_level: Ref[Table], position: IVec2, pitch: I32) -> Vec3:
    """Filter `finer_level` with the separable kernel [1, 3, 3, 1] / 8."""
    total = ti.Vector([0.0, 0.0, 0.0])
    for row_index in range(4):
        first = (2 * position[1] + row_index) * pitch + 2 * position[0]
        outer = finer_level[first].xyz + finer_level[first + 3].xyz
        inner = finer_level[first + 1].xyz + finer_level[first + 2].xyz
        total += (outer + 3 * inner) * ti.select(row_index % 3, 3 / 64, 1 / 64)
    return total


@Kernel
def _build_mip_level(
    schedule: Ref[Schedule],
    hdr_pixels: InputArray,
    is_background: I32,
    background: InputArray,
    levels: WordArray,
    start: I32,
    width: I32,
    height: I32,
    finer_start: I32,
    finer_width: I32,
) -> None:
    """Fill one mip level and its one-texel border.

    Level 0 is the image's radiance without the plain colour `background` or, if `is_background`,
    its background transmittance.
    """
    ti.loop_config(block_dim=schedule.get_block_size(1024))
    for index in range((width + 2) * (height + 2)):
        row = ti.i32(ti.u32(index) // ti.u32(width + 2))
        position = ti.Vector([index - row * (width + 2), row]) - 1
        position = ti.max(ti.min(position, ti.Vector([width, height]) - 1), 0)
        texel = Point.table(levels)[start + index]
        if start == 0:
            pixel = HDRPixel.table(hdr_pixels)[position[1] * width + position[0]]
            foreground = subtract_background(pixel, Point.table(background)[0].xyz)
            texel.xyz = ti.select(is_background, 1 - pixel.coverage, foreground)
        else:
            texel.xyz = _downsample_texel(
                Point.table(levels, finer_start * Point.size), position, finer_width + 2
            )


class TransmissionBuffer:
    """The mip chains of a device's latest transmission buffer, and their scratch memory."""

    def __init__(self, device: Device) -> None:
        self._device, self._levels = device, Buffer(device, 0)
        self._mip_chains: dict[int, MipChain] = {}
        self.size = 0, 0

    def _plan_mip_chains(self, size: Size, has_background: bool) -> dict[int, MipChain]:
        """Return the mip chains for an image of `size`."""
        scale = min(_MAX_BUFFER_SIZE / max(size), 1)
        width, height = (max(round(side * scale), 1) for side in size)
        chain_indices = [layout.TRANSMISSION_COLOR] + [
            layout.TRANSMISSION_BACKGROUND
        ] * has_background
        if self.size != (width, height) or list(self._mip_chains) != chain_indices:
            level_count = min(min(width, height).bit_length(), layout.MAX_MIP_LEVELS)
            sizes = [(width >> level, height >> level) for level in range(level_count)]
            self._mip_chains = {chain_index: MipChain(sizes) for chain_index in chain_indices}
            self.size = sizes[0]
        return self._mip_chains

    def draw(self, setup: FrameSetup, msaa: int) -> None:
        """Draw and blur the view without refractive materials, and add it to `setup`."""
        device, uniforms = self._device, setup.uniforms
        mip_chains = self._plan_mip_chains(setup.size, has_background=not uniforms["has_skybox"])
        setup.mip_chains |= {slot: (mip_chain, 1.0) for slot, mip_chain in mip_chains.items()}
        grid = SampleGrid.for_image(self.size, 1, min(msaa, 4), has_centres=False)
        hdr_pixels = allocate_array(device, self.size[::-1], HDRPixel.dtype)
        uniforms["view_kind"] = layout.TRANSMISSION_VIEW
        scene = setup.upload()
        source = exclude_foreground(setup, scene)
        rasterize(device, scene, RasterPass(grid, HDRTarget(hdr_pixels), source=source))
        uniforms["view_kind"], uniforms["has_transmission_buffer"] = layout.MAIN_VIEW, True
        uniforms["transmission_half_height"] = self.size[1] / 2
        background = as_words(np.array(uniforms["background"], np.float32))
        for slot, mip_chain in mip_chains.items():
            is_background = slot == layout.TRANSMISSION_BACKGROUND
            self._build_mip_chain(mip_chain, hdr_pixels, is_background, background)

    def _build_mip_chain(
        self, mip_chain: MipChain, hdr_pixels: DeviceArray, is_background: bool, background: Array
    ) -> None:
        device, pool = self._device, self._device.get_or_create(MipChainPool)
        self._levels = self._levels.ensure_capacity(mip_chain.texel_count * Point.size)
        finer_start, finer_width = 0, 0
        for start, (width, height) in zip(mip_chain.starts, mip_chain.sizes, strict=True):
            _build_mip_level(
                device,
                hdr_pixels,
                is_background=is_background,
                background=background,
                levels=self._levels.array,
                start=start,
                width=width,
                height=height,
                finer_start=finer_start,
                finer_width=finer_width,
            )
            finer_start, finer_width = start, width
        destination = pool.buffer.array, pool.get_start_word(mip_chain)
        encode_radiance(device, self._levels.array, mip_chain.texel_count, *destination)
