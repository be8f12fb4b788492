"""Bilinear filtering shared by textures, radiance mip chains and shadow maps."""

from ti_render.backend.hints import assume_array_index, assume_below
from ti_render.backend.taichi_internal.records import Lanes, Record
from ti_render.backend.types import F32, I32, Ref, Vec2, Vec4, WordArray, func, ti

_Quad = Record(address=I32, texels=ti.types.vector(4, ti.i32), weights=Vec4)
"""A 2x2 texel block in row-major order. `address` is the first texel's offset in its image."""


def allocate_quad_lanes(count: int) -> Lanes:
    """Allocate quads in a kernel, laid out so that one store copies two adjacent texels."""
    return _Quad.lanes(count, paired="texels")


@func
def compute_bilinear_weights(fraction: Vec2, total_weight: F32) -> Vec4:
    """Return a quad's four weights at the sub-texel position `fraction`. They sum to
    `total_weight`."""
    x, y = fraction
    bottom_weight = total_weight * y
    top_weight = total_weight - bottom_weight
    return ti.Vector(
        [
            top_weight - top_weight * x,
            top_weight * x,
            bottom_weight - bottom_weight * x,
            bottom_weight * x,
        ]
    )


@func
def gather_quads(
    quads: Ref[Lanes], count: I32, texels: Ref[WordArray], start: I32, pitch: I32
) -> None:
    """Load the texels of `count` quads from the image at word `start`, with `pitch` words per
    row.

    The loads have a separate loop so that the surrounding arithmetic vectorises. `assume_below`
    keeps this loop scalar, which is faster than LLVM's vectorised gather.
    """
    k = 0
    while k < count:
        top = assume_array_index(start + quads[k].address)
        bottom = assume_array_index(top + pitch)
        quads[k].texels = [texels[top], texels[top + 1], texels[bottom], texels[bottom + 1]]
        k = assume_below(k + 1, 64)
