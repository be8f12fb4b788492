"""The visibility result at a pixel, common to the rasterizer and the ray tracer."""

from ti_render.backend.taichi_internal.records import Record
from ti_render.backend.types import F32, I32, Vec2

MISS = -1

HitPrimitive = Record(instance=I32, triangle=I32, is_front=I32)
"""The fields of a `Hit` that later passes need to reload its surface."""

Hit = Record(
    instance=I32,  # a row of the instance table, or MISS
    triangle=I32,  # index in the instance's geometry; a point or a segment counts as two
    is_front=I32,
    barycentrics=Vec2,  # of corners 1 and 2
    depth=F32,
    distance=F32,
)
