"""Decodes KTX2 files that hold Basis Universal data (ETC1S or UASTC)."""

import struct

import numpy as np

from ti_render.core import memory, validation
from ti_render.core.validation import Array

MAGIC = b"\xabKTX 20\xbb\r\n\x1a\n"

_DECODING_BYTES = 12  # per pixel: the inflated blocks, RGBA8, and a copy
_DESCRIPTOR_OFFSET = 48  # of the header field that locates the data format descriptor
_ETC1S, _UASTC = 163, 166  # colour models
# (colour model, channel ID of each sample) of two-channel images that store green in alpha.
_GREEN_IN_ALPHA = {(_ETC1S, (3, 4)), (_UASTC, (5,))}


def read_ktx2(data: bytes) -> Array:
    """Return the largest mip level of the first layer and face, as uint8 RGB or RGBA."""
    import opengl_basisu  # deferred: few models need it

    texture = opengl_basisu.open(data)
    validation.check_texel_count(texture.width, texture.height, "it")
    memory.check_available(_DECODING_BYTES * texture.width * texture.height, "it")
    pixels = np.asarray(texture.transcode(opengl_basisu.Target.RGBA8).data, np.uint8)
    if _read_channel_layout(data) in _GREEN_IN_ALPHA:
        return np.dstack([pixels[..., 0], pixels[..., 3], np.zeros_like(pixels[..., 0])])
    return pixels if texture.has_alpha else pixels[..., :3]


def _read_channel_layout(data: bytes) -> tuple[int, tuple[int, ...]]:
    """Return the colour model and the samples' channel IDs, from the data format descriptor."""
    start, length = struct.unpack_from("<II", data, _DESCRIPTOR_OFFSET)
    descriptor = data[start : start + length]
    return descriptor[12], tuple(channel & 0xF for channel in descriptor[31::16])
