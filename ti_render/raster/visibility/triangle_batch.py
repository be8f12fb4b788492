"""The working set of one geometry task."""

from ti_render.backend.hints import assume_below
from ti_render.backend.schedule import round_up_to_simd
from ti_render.backend.taichi_internal.records import CompileTime, LocalArray, Record, materialize
from ti_render.backend.types import I32, IVec2, Vec3, Vec4
from ti_render.raster.target import DeviceGrid, ScreenPrimitive

_Corner = Record(position=Vec3, clip=Vec4, outcode=I32, screen=IVec2)


class TriangleBatch(CompileTime):
    """In a kernel: the triangles of one task, all from one instance.

    Attributes:
        count: The number of triangles. `lane_count` is that rounded up to SIMD vectors.
        corner_count: 3; see `DeviceGrid.hide_constant`.
        corners: `size` first corners, then as many second corners, then third.
    """

    def __init__(
        self, target: DeviceGrid, count: I32, indices: LocalArray | None = None, start: I32 = 0
    ) -> None:
        """The triangles are those in `indices` from `start` on, or else consecutive."""
        self._indices, self._start = indices, start
        self.size = target.schedule.triangle_batch_size
        self.count, self.lane_count = count, materialize(round_up_to_simd(count, target.schedule))
        self.corner_count = target.hide_constant(3)
        self.corners = _Corner.lanes(3 * self.size)
        self.primitives = ScreenPrimitive.lanes(self.size)

    def get_triangle_index(self, first_triangle: I32, lane: I32) -> I32:
        """Return a lane's index among its shape's triangles, given that of lane 0."""
        if self._indices is None:
            return first_triangle + lane
        index: I32 = self._indices[assume_below(self._start, 1024) + lane]
        return index
