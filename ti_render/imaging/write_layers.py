"""Writes a frame's AOVs as data: NPZ, multi-layer EXR and 16-bit depth PNG."""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from ti_render.core import validation
from ti_render.core.color import LINEAR_FROM_SRGB8
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.imaging import exr
from ti_render.imaging.write import require_writable, translate_write_errors, write_atomically

_MAX_UINT16 = 65535
_ATTRIBUTE_PREFIX = "attributes."
_CHANNEL_NAMES = {
    "uv": "UV",
    "barycentric": "UVW",
    "albedo": "RGB",
    "radiance": "RGB",
    "color": "RGBA",
}


def validate_layers_path(path: str | os.PathLike[str], *extensions: str) -> Path:
    """Return `path` if it has one of `extensions` and passes `require_writable`."""
    if not isinstance(path, str | os.PathLike):
        raise Error(f"path must be a string or a Path, not {validation.describe_value(path)}")
    target = Path(path)
    if target.suffix.lower() not in extensions:
        raise Error(f"{target}: the extension must be {' or '.join(extensions)}")
    require_writable(target)
    return target


def save_npz(arrays: Mapping[str, Any], target: Path) -> None:
    """Write a compressed NPZ. `np.savez` would mistake some array names for its parameters."""
    with (
        write_atomically(target) as temporary_path,
        translate_write_errors(target),
        zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                np.save(stream, values)


def save_exr(arrays: Mapping[str, Array], target: Path) -> None:
    """Write HxW or HxWxC arrays as lossless 32-bit layers of a single part."""
    openexr = exr.import_openexr()
    if not arrays:
        raise Error(f"{target}: this frame has no arrays")
    default_layer = "radiance" if "radiance" in arrays else "color"
    layers = {
        name: _split_channels(name, _convert_to_exr_type(values), name == default_layer)
        for name, values in arrays.items()
    }
    # An attribute's name can equal a channel of an output, or read as the image's alpha.
    reserved = {"A"} if default_layer in layers else set()
    channels: dict[str, Array] = {}
    for name in sorted(layers, key=lambda name: name in layers[name]):  # scalar attributes last
        prefix = ""
        while any(prefix + channel in channels for channel in layers[name]) or (
            not prefix and name in reserved
        ):
            prefix += _ATTRIBUTE_PREFIX
        for channel, plane in layers[name].items():
            channels[prefix + channel] = np.ascontiguousarray(plane)  # the library ignores strides
    header = {"compression": openexr.ZIP_COMPRESSION, "type": openexr.scanlineimage}
    with write_atomically(target) as temporary_path, translate_write_errors(target):
        openexr.File(header, channels).write(str(temporary_path))


def _convert_to_exr_type(values: Array) -> Array:
    """Convert to EXR's float32 or uint32. 8-bit RGBA becomes linear and premultiplied."""
    if values.dtype == np.uint8 and values.shape[2:] == (4,):
        alpha = values[..., 3:] / 255
        return np.dstack([LINEAR_FROM_SRGB8[values[..., :3]] * alpha, alpha]).astype(np.float32)
    if values.dtype.kind == "f":
        return values.astype(np.float32, copy=False)
    return values.astype(np.int32, copy=False).view(np.uint32)


def _split_channels(name: str, values: Array, is_default_layer: bool) -> dict[str, Array]:
    """Split an AOV into named EXR channels. Those of the default layer have no prefix."""
    if values.ndim == 2:
        return {"Z" if name == "depth" else name: values}
    prefix, channel_names = "" if is_default_layer else f"{name}.", _CHANNEL_NAMES.get(name, "XYZW")
    channel_count = values.shape[2]
    return {
        f"{prefix}{channel_names[index] if channel_count <= len(channel_names) else index}": values[
            ..., index
        ]
        for index in range(channel_count)
    }


def save_depth(depth: Array, target: Path, scale: float) -> None:
    """Write HxW `round(depth * scale)` as a 16-bit PNG, with `scale` in a text chunk."""
    quantized = np.rint(depth.astype(np.float64) * scale)
    is_foreground = depth != 0
    if not ((quantized[is_foreground] >= 1) & (quantized[is_foreground] <= _MAX_UINT16)).all():
        nearest, farthest = depth[is_foreground].min(), depth[is_foreground].max()
        can_fit = nearest > 0 and farthest / nearest < _MAX_UINT16
        hint = f"use a scale of about {0.99 * _MAX_UINT16 / farthest:.3g}, or " if can_fit else ""
        raise Error(
            f"{target}: depths run from {nearest:g} to {farthest:g}, but at a scale of {scale:g} "
            f"16 bits hold {1 / scale:g} to {_MAX_UINT16 / scale:g}: {hint}save as .npz or .exr"
        )
    text = PngImagePlugin.PngInfo()
    text.add_text("depth_scale", repr(scale))
    with write_atomically(target) as temporary_path, translate_write_errors(target):
        image = Image.fromarray(quantized.astype(np.uint16))
        image.save(temporary_path, "PNG", pnginfo=text, compress_level=3)
