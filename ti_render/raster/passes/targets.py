"""The destinations of a raster pass: one type for each kind of result."""

from typing import Any, NamedTuple

import numpy as np

from ti_render.backend.buffers import Buffer
from ti_render.backend.device_array import DeviceArray
from ti_render.backend.runtime import Device
from ti_render.backend.transfer import allocate_array
from ti_render.device_scene.frame_uniforms import SceneArrays
from ti_render.film.aovs import HitAOVArrays
from ti_render.film.resolve import FilmSettings, HDRPixel, resolve_image_into
from ti_render.raster.grid import SampleGrid
from ti_render.raster.passes.hits import resolve_hits
from ti_render.raster.target import NO_PRIMITIVE
from ti_render.raster.visibility.coverage import EMPTY_REVERSED_DEPTH


class ColorTarget(NamedTuple):
    """The displayed image: HxWx4 uint8 `color`, and optionally HxWx3 float32 `radiance`.

    The sample grid is `ssaa` times as wide and tall.
    """

    color: DeviceArray
    radiance: DeviceArray | None
    film: FilmSettings
    ssaa: int

    @property
    def is_written_by_tiles(self) -> bool:
        """Whether tiles tone-map their own pixels, so that no HDR image is stored."""
        return self.ssaa == 1 and self.radiance is None

    @property
    def height(self) -> int:
        return len(self.color)

    def slice_rows(self, top: int, bottom: int) -> "ColorTarget":
        radiance = None if self.radiance is None else self.radiance[top:bottom]
        return self._replace(color=self.color[top:bottom], radiance=radiance)

    def get_band_pixels(self, device: Device, band: SampleGrid) -> DeviceArray:
        if self.is_written_by_tiles:
            return self.color[band.rows]
        scratch = device.get_or_create(_ScratchArrays)
        return scratch.get_array("hdr_pixels", band, HDRPixel.dtype)

    def resolve_band(self, device: Device, band: SampleGrid, pixels: DeviceArray) -> None:
        if not self.is_written_by_tiles:
            rows = self.slice_rows(band.rows.start // self.ssaa, band.rows.stop // self.ssaa)
            resolve_image_into(device, self.film, pixels, self.ssaa, rows.color, rows.radiance)


class HDRTarget(NamedTuple):
    """HxW `HDRPixel` rows, for a later pass to resample or tone-map."""

    pixels: DeviceArray

    @property
    def height(self) -> int:
        return len(self.pixels)

    def slice_rows(self, top: int, bottom: int) -> "HDRTarget":
        return HDRTarget(self.pixels[top:bottom])

    def get_band_pixels(self, device: Device, band: SampleGrid) -> DeviceArray:
        return self.pixels[band.rows]

    def resolve_band(self, device: Device, band: SampleGrid, pixels: DeviceArray) -> None:
        pass


class HitTarget(NamedTuple):
    """The hit AOVs, which are computed from the primitive key at each pixel centre."""

    hits: HitAOVArrays

    @property
    def empty_word(self) -> int:
        return NO_PRIMITIVE

    def slice_rows(self, top: int, bottom: int) -> "HitTarget":
        return HitTarget(self.hits.slice_rows(top, bottom))

    def get_band_words(self, device: Device, band: SampleGrid) -> tuple[Any, int]:
        """Return the array that receives a word for each pixel, and the band's first index."""
        keys = device.get_or_create(_ScratchArrays).get_array("primitive_keys", band, np.int32)
        return (keys.memory if device.is_cpu else keys), 0

    def resolve_band(
        self, device: Device, scene: SceneArrays, band: SampleGrid, keys: Any, is_precleared: bool
    ) -> None:
        hits = self.hits.slice_rows(band.rows.start, band.rows.stop)
        if is_precleared:
            hits.fill_with_misses()
        resolve_hits(device, scene, band, keys, hits, is_precleared)


class ShadowMapTarget(NamedTuple):
    """A shadow map: the reversed depth at each texel centre, from word `start` of `atlas` on."""

    atlas: Buffer
    start: int

    @property
    def empty_word(self) -> int:
        return int(np.float32(EMPTY_REVERSED_DEPTH).view(np.int32))

    def get_band_words(self, device: Device, band: SampleGrid) -> tuple[Any, int]:
        return self.atlas.array, self.start + band.top * band.size[0]

    def resolve_band(
        self, device: Device, scene: SceneArrays, band: SampleGrid, keys: Any, is_precleared: bool
    ) -> None:
        pass


type ImageTarget = ColorTarget | HDRTarget
type CentreTarget = HitTarget | ShadowMapTarget


class _ScratchArrays:
    """A band's intermediate images. They are kept between frames, to avoid page faults."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._arrays: dict[str, DeviceArray] = {}

    def get_array(self, name: str, band: SampleGrid, dtype: Any) -> DeviceArray:
        """Return an uninitialised array with an element for each of the band's pixels."""
        array = self._arrays.get(name)
        if array is None or len(array) < band.pixel_count:
            array = self._arrays[name] = allocate_array(self._device, (band.pixel_count,), dtype)
        return array[: band.pixel_count]
