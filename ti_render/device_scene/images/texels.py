"""The texel format and mip atlas layout of the texel pool.

A texel is one word: the square roots of three linear values in 11, 11 and 10 bits. That is more
precise than 8-bit sRGB or linear everywhere, and decodes with one multiplication. Alpha, which only
transparent surfaces read, is a separate texture.

Level 0 is at the top of an atlas, with the smaller levels in a row below it. Each level has a
one-texel border filled according to the wrap mode, so a bilinear lookup needs one address and never
wraps.

An HDR texture is the sum of several atlases, called HDR slices. Each stores the excess over the
previous slice's range, so that a sun does not reduce the precision of dark texels.
"""

from ti_render.backend.types import I32, IVec2, Vec3, func, ti

# The code for 1.0, chosen so that 0.5, the mean of black and white, is also exact.
CHANNEL_MAX = (2028, 2028, 1014)
_MASKS = (2047, 2047, 1023)
_SHIFTS = (0, 11, 22)
HDR_SLICE_BITS = 6  # each slice's range is 2 ** HDR_SLICE_BITS times the previous one's
PADDING_COLUMNS = 3 * 31  # each of up to 31 levels needs 3 columns for its border and rounding


@func
def decode_texel(texel: I32) -> Vec3:
    """Return linear values, scaled so that 1.0 is `CHANNEL_MAX` squared."""
    root = ti.cast((texel >> ti.Vector(_SHIFTS)) & ti.Vector(_MASKS), ti.f32)
    return root * root


@func
def encode_texel(linear: Vec3) -> I32:
    """The inverse of `decode_texel`."""
    root = ti.cast(ti.sqrt(linear) + 0.5, ti.i32) << ti.Vector(_SHIFTS)
    return root[0] | root[1] | root[2]


@func
def compute_level_layout(size: IVec2, level: I32) -> tuple[I32, IVec2]:
    """Return the atlas offset of a level's top-left border texel, and the level's size."""
    column = size.x - (2 * size.x >> level) + 3 * (level - 1)
    offset = ti.select(level == 0, 0, (size.y + 2) * (size.x + PADDING_COLUMNS) + column)
    return offset, ti.max(size >> level, 1)


def compute_atlas_word_count(width: int, height: int) -> int:
    """Return the size of one atlas. Callable on the host and in a kernel."""
    return (width + PADDING_COLUMNS) * (height + 2 + ((height + 1) >> 1) + 2)
