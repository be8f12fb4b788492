"""Composites resolved images over a scene's background photo, on the device."""

from ti_render.backend.device_array import DeviceArray
from ti_render.backend.fastmath import fast_max
from ti_render.backend.runtime import Device
from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.records import as_words
from ti_render.backend.types import I32, InputArray, OutputArray, Ref, ti
from ti_render.film.resolve import pack_rgba8, unpack_premultiplied
from ti_render.scene.photos import BackgroundImage
from ti_render.scene.scene import Background


@Kernel
def _composite_over_image(
    schedule: Ref[Schedule], image: InputArray, pixel_count: I32, color: OutputArray
) -> None:
    ti.loop_config(block_dim=schedule.get_block_size(4096))
    for thread in range(schedule.get_thread_count(pixel_count)):
        for step in range(schedule.count_steps(thread, pixel_count)):
            pixel = thread + step * schedule.grid_size
            result = color[pixel]
            alpha_byte = result >> 24 & 255
            if alpha_byte != 255:
                foreground, result = result, image[pixel % image.shape[0]]
                if alpha_byte != 0:
                    blended = unpack_premultiplied(foreground)
                    blended += (1 - blended[3]) * unpack_premultiplied(result)
                    straight = ti.min(blended.xyz / fast_max(blended[3], 1e-6), 1.0)
                    result = pack_rgba8(ti.sqrt(ti.sqrt(straight)), blended[3])
                color[pixel] = result


def composite_background(device: Device, background: Background, color: DeviceArray | None) -> None:
    """If `background` is a photo, edit [..., H, W, 4] uint8 `color` in place.

    Uncovered pixels get the photo's exact bytes.
    """
    if color is None or not isinstance(background, BackgroundImage):
        return
    pixels = background.resize((color.shape[-2], color.shape[-3]))
    _composite_over_image(device, as_words(pixels), pixel_count=color.word_count, color=color)
