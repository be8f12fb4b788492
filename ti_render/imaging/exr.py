"""Reads and writes OpenEXR images through the library of the `exr` extra."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from ti_render.core import memory, optional_imports, validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.imaging import chromaticities

_MAGIC = b"\x76\x2f\x31\x01"
_MAX_HALF = 65504.0
_MAX_RADIANCE = 1e20  # stays within a texture's range after division by alpha
_WORKING_BYTES_PER_PIXEL = 48  # per pixel, besides its channels: float RGBA copies
_COLOR_COMPONENTS = (
    ("r", "g", "b", "a"),
    ("red", "green", "blue", "alpha"),
    ("ry", "y", "by", "a"),
)
# What Blender, Nuke, Arnold, Houdini and Unreal call the finished image, most final first.
_MAIN_LAYER_WORDS = ("composite", "combined", "beauty", "rgba", "rgb", "finalimage", "image", "c")


def import_openexr() -> Any:
    return optional_imports.import_optional("OpenEXR", "exr", "an .exr file")


def read_exr(path: Path, *, keep_premultiplied: bool = False) -> Array:
    """Return the display window of the main layer, as HxWxC float32 in Rec. 709 primaries.

    Colours are divided by alpha, unless `keep_premultiplied`.
    """
    open_file = import_openexr().File
    with path.open("rb") as stream:
        if stream.read(len(_MAGIC)) != _MAGIC:
            raise Error("not an OpenEXR file")
        # Given a path, the library prints it to stderr with its control characters.
        stream.seek(0)
        _check_declared_sizes([part.header for part in open_file(stream, header_only=True).parts])
        stream.seek(0)
        parts = open_file(stream, separate_channels=True).parts
    if not parts:
        raise Error("truncated or damaged")
    part, names = _select_layer(parts)
    planes = [_read_plane(part, name) for name in names]
    primaries = np.reshape(part.header.get("chromaticities", chromaticities.REC_709), (4, 2))
    if names[0].endswith("RY"):
        planes[:3] = _convert_luminance_chroma(planes[0], planes[1], planes[2], primaries)
    pixels: Array = np.dstack(planes)
    if len(names) >= 3:
        pixels[..., :3] = chromaticities.convert_to_rec709(pixels[..., :3], primaries)
    # Lossy compression and wide gamuts give negative values.
    pixels = np.nan_to_num(pixels).clip(0, _MAX_RADIANCE)
    if len(names) in (2, 4) and not keep_premultiplied:
        colors, alpha = pixels[..., :-1], pixels[..., -1:]
        np.divide(colors, alpha, colors, where=alpha > 1e-6)
    return _crop_to_display_window(pixels, part.header)


def write_exr(path: Path, radiance: Array) -> None:
    """Write HxWx3 `radiance` as losslessly compressed float32."""
    openexr = import_openexr()
    header = {"compression": openexr.ZIP_COMPRESSION, "type": openexr.scanlineimage}
    pixels = np.ascontiguousarray(radiance, np.float32)  # the library ignores strides
    openexr.File(header, {"RGB": pixels}).write(str(path))


def _get_window(header: dict[str, Any], name: str) -> tuple[Array, Array]:
    """Return the (x, y) of a window's first pixel, and its (width, height)."""
    low, high = np.array(header[name], np.int64)
    return low, high - low + 1


def _check_declared_sizes(headers: list[dict[str, Any]]) -> None:
    """Check the declared sizes: OpenEXR allocates all channels before it detects missing data."""
    stored_bytes, max_pixel_count = 0, 0
    for header in headers:
        for name in ("displayWindow", "dataWindow"):
            width, height = _get_window(header, name)[1].tolist()
            validation.check_texel_count(width, height, "the image")
            max_pixel_count = max(max_pixel_count, width * height)
        stored_bytes += width * height * 4 * len(header["channels"])
    memory.check_available(stored_bytes + _WORKING_BYTES_PER_PIXEL * max_pixel_count, "the image")


def _select_layer(parts: list[Any]) -> tuple[Any, list[str]]:
    """Return a part, and the names of the colour and alpha channels of its best layer."""
    candidates = []
    for part in parts:
        names = {name.lower(): name for name in part.channels}
        for prefix in dict.fromkeys(name[: name.rfind(".") + 1] for name in names):
            for components in _COLOR_COMPONENTS:
                if all(prefix + component in names for component in components[:3]):
                    layer = prefix or (part.name().lower() if len(parts) > 1 else "")
                    channels = [names.get(prefix + component) for component in components]
                    candidates.append((_rank_layer(layer, prefix), part, [*filter(None, channels)]))
    if candidates:
        return min(candidates, key=lambda candidate: candidate[0])[1:]
    channel_names = sorted(parts[0].channels, reverse=True)
    if len(channel_names) == 1 or channel_names == ["Y", "A"]:
        return parts[0], channel_names
    listed = ", ".join(sorted(channel_names)[:10])
    raise Error(f"the image has no R, G and B channels, only {listed}")


def _rank_layer(layer: str, prefix: str) -> int:
    """Return a lower number for a layer that is more likely the finished image than an AOV."""
    words = set(re.split(r"[\W_]+", layer))
    matches = (rank for rank, word in enumerate(_MAIN_LAYER_WORDS, 1) if word in words)
    return next(matches, len(_MAIN_LAYER_WORDS) + 1 + bool(prefix)) if layer else 0


def _read_plane(part: Any, name: str) -> Array:
    """Return a channel as finite float32, with a value for each pixel of the data window."""
    channel = part.channels[name]
    if channel.pixels.dtype == object:
        raise Error("deep images are not supported")
    width, height = _get_window(part.header, "dataWindow")[1]
    # The sun overflows half floats.
    plane = np.nan_to_num(channel.pixels.astype(np.float32), posinf=_MAX_HALF, neginf=0)
    if plane.shape != (height, width):  # subsampled chroma
        plane = plane.repeat(channel.ySampling, axis=0).repeat(channel.xSampling, axis=1)
    return np.asarray(plane[:height, :width].clip(-_MAX_RADIANCE, _MAX_RADIANCE))


def _convert_luminance_chroma(
    red_chroma: Array, luminance: Array, blue_chroma: Array, primaries: Array
) -> list[Array]:
    """Return R, G and B. The chroma channels are (R - Y) / Y and (B - Y) / Y."""
    red_weight, green_weight, blue_weight = chromaticities.compute_xyz_from_rgb(primaries)[
        1
    ].tolist()
    red, blue = (red_chroma + 1) * luminance, (blue_chroma + 1) * luminance
    return [red, (luminance - red_weight * red - blue_weight * blue) / green_weight, blue]


def _crop_to_display_window(pixels: Array, header: dict[str, Any]) -> Array:
    """Crop overscan, and fill with zeros where the display window has no data."""
    data_start, data_size = _get_window(header, "dataWindow")
    display_start, (width, height) = _get_window(header, "displayWindow")
    left, top = data_start - display_start
    if (left, top, *data_size) == (0, 0, width, height):
        return pixels
    result = np.zeros((height, width, pixels.shape[2]), np.float32)
    visible = pixels[max(-top, 0) : max(height - top, 0), max(-left, 0) : max(width - left, 0)]
    result[max(top, 0) :, max(left, 0) :][: len(visible), : visible.shape[1]] = visible
    return result
