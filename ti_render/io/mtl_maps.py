"""Parses the `map_*` statements of an MTL library, and loads their textures."""

import copy
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ti_render.core import validation
from ti_render.io.files import ModelFiles
from ti_render.scene.texture import Texture, Wrap

_OPTION = re.compile(
    r"""-(?P<vector>[ost]|mm|bm) (?P<numbers>(?:\s+[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?){1,3})
      (?:\s+|$)
    | -(?P<switch>blend[uv]|boost|cc|clamp|colorspace|imfchan|texres|type) \s+(?P<value>\S+)\s+
    """,
    re.IGNORECASE | re.VERBOSE,
)
_TRAILING_BUMP_OPTION = re.compile(r"(.*\S)\s+(-bm\s+\S+)", re.IGNORECASE)
_CHANNELS = {"r": 0, "g": 1, "b": 2, "m": 3}
_validate_option_number = validation.make_float_validator(-1e6, 1e6)


class TextureMap(NamedTuple):
    """A map statement of a library in `directory`. `strength` is its `-bm` option."""

    name: str
    directory: Path
    scale: tuple[float, ...]
    offset: tuple[float, ...]
    wrap: Wrap
    strength: float
    channel: int | None

    def load_texture(self, files: ModelFiles, *, is_color: bool) -> Texture | None:
        """Return the texture with this statement's options applied, or None after a warning."""
        texture = files.load_texture(self.name, self.directory, self.wrap)
        if texture is None:
            return None
        if not is_color and self.channel is not None and texture.pixels.ndim == 3:
            last_channel = texture.pixels.shape[2] - 1
            texture = Texture(texture.pixels[..., min(self.channel, last_channel)], wrap=self.wrap)
        if (self.scale, self.offset) != ((1, 1), (0, 0)):
            (scale_u, scale_v), (offset_u, offset_v) = self.scale, self.offset
            texture = copy.copy(texture)
            # MTL's v axis points up the image, and that of `Texture` points down.
            texture.transform = [(scale_u, 0, offset_u), (0, scale_v, 1 - scale_v - offset_v)]
        return texture


def parse_texture_map(statement: str, keyword: str, directory: Path) -> TextureMap | None:
    """Parse the leading options. The remainder is the file name, which may contain spaces."""
    if trailing := _TRAILING_BUMP_OPTION.fullmatch(statement):  # Maya writes -bm after the name
        statement = f"{trailing[2]} {trailing[1]}"
    vectors: dict[str, list[float]] = {}
    switches: dict[str, str] = {}
    while option := _OPTION.match(statement):
        if option["vector"]:
            numbers = [
                _validate_option_number(float(token), keyword)
                for token in option["numbers"].split()
            ]
            vectors[option["vector"].lower()] = numbers
        else:
            switches[option["switch"].lower()] = option["value"].lower()
        statement = statement[option.end() :]
    if not statement:
        return None
    return TextureMap(
        statement,
        directory,
        scale=(*vectors.get("s", []), 1.0, 1.0)[:2],
        offset=(*vectors.get("o", []), 0.0, 0.0)[:2],
        wrap="clamp" if switches.get("clamp") == "on" else "repeat",
        strength=vectors.get("bm", [1.0])[0],
        channel=_CHANNELS.get(switches.get("imfchan", "")),
    )


def is_normal_map(texture: Texture) -> bool:
    """Detect tangent-space normals, which average about (0.5, 0.5, 1), unlike a height map."""
    pixels = np.atleast_3d(texture.pixels)
    if pixels.shape[2] < 3:
        return False
    sample = pixels[:: len(pixels) // 61 + 1, :: pixels.shape[1] // 61 + 1, :3].reshape(-1, 3)
    # Texture bakers leave unused texels black.
    sample = sample[sample.any(axis=1)] / _get_white_level(texture)
    if not len(sample):
        return False
    red, green, blue = sample.mean(axis=0)
    return bool(abs(red - 0.5) < 0.15 and abs(green - 0.5) < 0.15 and blue > 0.75)


def has_cutout_alpha(texture: Texture) -> bool:
    """Whether any texel is opaque. If none is, alpha stores other data, such as gloss."""
    return bool(texture.pixels[..., -1].max() >= 0.98 * _get_white_level(texture))


def _get_white_level(texture: Texture) -> int:
    dtype = texture.pixels.dtype
    return 1 if dtype.kind == "f" else int(np.iinfo(dtype).max)
