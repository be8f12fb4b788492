"""Draws and filters the occlusion buffer, which bounds the cost of ambient occlusion."""

import copy
import math

from ti_render.backend.buffers import Buffer
from ti_render.backend.device_array import DeviceArray
from ti_render.backend.fastmath import transform_vector
from ti_render.backend.runtime import Device
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.transfer import allocate_array
from ti_render.backend.types import I32, InputArray, Ref, WordArray, ti
from ti_render.core.validation import Size
from ti_render.device_scene import layout
from ti_render.device_scene.frame_setup import FrameSetup
from ti_render.device_scene.images.mip_chains import MipChain, MipChainPool
from ti_render.film.resolve import HDRPixel
from ti_render.raster.grid import SampleGrid
from ti_render.raster.passes.rasterize import RasterPass, rasterize
from ti_render.raster.passes.targets import HDRTarget
from ti_render.shading import occlusion_buffer
from ti_render.shading.occlusion_buffer import compute_texel_ndc, convert_sample_to_texel

TEXEL_COUNT = 1 << 16  # a smaller image has no buffer, and measures occlusion at each point


@Kernel
def _filter_occlusion(
    schedule: Ref[Schedule],
    uniforms: InputArray,
    samples: InputArray,
    width: I32,
    height: I32,
    words: WordArray,
    start: I32,
) -> None:
    """Write the buffer's three images, each with a one-texel border.

    The filter covers 3x3 samples, over which the shadow filter's rotations are evenly spread.
    """
    ti.loop_config(block_dim=schedule.get_block_size(1024))
    for index in range((width + 2) * (height + 2)):
        lens, size = layout.FrameUniforms.table(uniforms)[0], ti.Vector([width, height])
        row = ti.i32(ti.u32(index) // ti.u32(width + 2))
        centre = ti.math.clamp(ti.Vector([index - row * (width + 2), row]) - 1, 0, size - 1)
        pixels, plane = HDRPixel.table(samples), occlusion_buffer.TangentPlane.one()
        texel = convert_sample_to_texel(pixels[centre[1] * width + centre[0]].radiance)
        depth, ndc = ti.bit_cast(texel[0], ti.f32), compute_texel_ndc(centre, size)
        position = transform_vector(
            lens.origin_from_ndc + lens.ray_from_ndc * depth, ti.Vector([ndc[0], ndc[1], 1.0])
        )
        plane.normal = occlusion_buffer.decode_normal(texel[1])
        occlusion_buffer.set_tangent_plane(plane, position, plane.normal, depth, width, lens)
        total, total_gradient, total_weight = 0.0, ti.Vector([0.0, 0.0, 0.0]), 1e-30
        for y in range(ti.max(centre[1] - 1, 0), ti.min(centre[1] + 2, height)):
            for x in range(ti.max(centre[0] - 1, 0), ti.min(centre[0] + 2, width)):
                tap = convert_sample_to_texel(pixels[y * width + x].radiance)
                tap_ndc = compute_texel_ndc(ti.Vector([x, y]), size)
                occlusion, weight = occlusion_buffer.evaluate_texel(plane, tap_ndc, tap)
                total += occlusion * weight
                total_gradient += occlusion_buffer.decode_gradient(tap[2]) * weight
                total_weight += weight
        texel[2] = occlusion_buffer.encode_occlusion(
            total / total_weight, total_gradient / total_weight
        )
        for image in ti.static(range(3)):
            words[start + image * (width + 2) * (height + 2) + index] = texel[image]


class _OcclusionImages(MipChain):
    """The buffer's three images. The pool calls `write` again if it moves them."""

    def __init__(self, size: Size) -> None:
        super().__init__([size] * 3)
        self.sources: tuple[DeviceArray, DeviceArray] | None = None  # uniforms and samples

    def write(self, device: Device, buffer: Buffer, start: int) -> None:
        if self.sources is not None:
            _filter_occlusion(device, *self.sources, *self.sizes[0], buffer.array, start + 1)


class OcclusionBuffer:
    """A device's latest occlusion buffer."""

    def __init__(self, device: Device) -> None:
        self._device, self._images = device, _OcclusionImages((0, 0))

    def draw(self, setup: FrameSetup) -> None:
        """Measure the view's ambient occlusion, and add it to `setup`."""
        device, scale = self._device, math.sqrt(TEXEL_COUNT / math.prod(setup.size))
        if scale > 1:
            return
        width, height = (math.ceil(side * scale) for side in setup.size)
        if self._images.sizes[0] != (width, height):
            self._images = _OcclusionImages((width, height))
        setup.mip_chains |= {layout.OCCLUSION_BUFFER: (self._images, 1.0)}
        prepass = copy.copy(setup)
        prepass.uniforms = uniforms = setup.uniforms.copy()
        uniforms["view_kind"] = layout.OCCLUSION_VIEW
        for name in "background", "has_skybox", "wireframe", "debug_view":
            uniforms[name] = 0
        scene, samples = prepass.upload(), allocate_array(device, (height, width), HDRPixel.dtype)
        grid = SampleGrid.for_image((width, height), 1, 1, has_centres=False)
        rasterize(device, scene, RasterPass(grid, HDRTarget(samples)))
        pool = device.get_or_create(MipChainPool)
        self._images.sources = scene.buffers.uniforms, samples
        self._images.write(device, pool.buffer, pool.get_start_word(self._images))
        setup.uniforms["has_occlusion_buffer"] = True
