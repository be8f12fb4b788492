"""How one kernel source is divided into tasks for a CPU or for a GPU."""

import sys
from typing import Any, NamedTuple

from ti_render.backend.taichi_internal.records import Lanes
from ti_render.backend.types import I32, Ref, func, ti

MAX_LANES = 56


class Schedule(NamedTuple):
    """Sizes that are fixed at compile time.

    A CPU task works on many triangles or pixels at once, in loops over local arrays (lanes) that
    LLVM turns into SIMD. A GPU thread runs the same loops over one element.

    Attributes:
        simd_width: Lanes in one vector.
        triangle_batch_size: Triangles in one geometry task.
        tile_size: Side of the square of pixels in one shading task.
        shading_batch_size: Points in one shading batch.
        triangle_cache_size: Triangles that a shading task caches; a power of two.
        material_bucket_count: Lists into which a shading task sorts fragments; a power of two.
        atomic_block_size: GPU threads in a block of a kernel that uses atomics.
        fixed_launch_size: If not 0, the task count of every launch that draws triangles.
        grid_size: If not 0, the thread count of a grid-stride loop; see `get_thread_count`.
    """

    simd_width: int
    triangle_batch_size: int
    tile_size: int
    shading_batch_size: int
    triangle_cache_size: int
    material_bucket_count: int
    has_64_bit_atomics: bool
    atomic_block_size: int = 128
    fixed_launch_size: int = 0
    grid_size: int = 0

    @property
    def is_cpu(self) -> bool:
        return self.simd_width > 1

    @property
    def has_many_threads(self) -> bool:
        """Whether idle threads cost almost nothing, as on a real GPU."""
        return not (self.is_cpu or self.fixed_launch_size)

    @property
    def lane_mask_type(self) -> Any:
        """The integer type that has a bit for each lane of a triangle batch or a shading batch."""
        return ti.i64 if max(self.triangle_batch_size, self.shading_batch_size) > 31 else ti.i32

    @property
    def shading_batch_capacity(self) -> int:
        """The lanes of a shading batch, which is written in full vectors from any lane on."""
        return self.shading_batch_size + self.simd_width - 1

    def get_block_size(
        self, cpu_tasks: int = 1, has_atomics: bool = False, limits_registers: bool = False
    ) -> int:
        """Return the `block_dim` of a parallel loop.

        Taichi requires two blocks to fit on an NVIDIA multiprocessor, which has 65,536 registers.
        So `limits_registers`, which doubles the block, leaves a thread at most 128.
        """
        if self.is_cpu:
            return cpu_tasks
        if limits_registers and self.grid_size:
            return 256
        return self.atomic_block_size if has_atomics else 128

    def get_launch_size(self, thread_count: I32) -> I32:
        """Return the bound of a loop that draws triangles. Extra threads must do nothing."""
        return self.fixed_launch_size or thread_count

    def get_thread_count(self, task_count: I32) -> I32:
        """Return the bound of a grid-stride loop, in which `thread` runs these tasks:

            for step in range(schedule.count_steps(thread, task_count)):
                task = thread + step * schedule.grid_size

        On CUDA the bound is constant, because Taichi evaluates any other in a launch of its own.
        """
        return self.grid_size or task_count

    def count_steps(self, thread: I32, task_count: I32) -> I32:
        if not self.grid_size:  # a launch can be fixed, and an overflow sets `task_count` to 0
            return 1 if self.is_cpu else ti.select(thread < task_count, 1, 0)
        return (task_count - thread + (self.grid_size - 1)) >> (self.grid_size.bit_length() - 1)


_CPU_TILE = 16 if sys.platform == "darwin" else 32  # macOS gives a thread only 512 KiB of stack
CPU = Schedule(8, MAX_LANES, _CPU_TILE, MAX_LANES, 512, 16, has_64_bit_atomics=True)
GPU = Schedule(1, 1, 1, 1, 1, 1, has_64_bit_atomics=False)
CUDA = GPU._replace(has_64_bit_atomics=True, grid_size=1 << 18)
# Mesa's lavapipe treats the memory barrier before each atomic as a thread barrier, and ends a
# block when its first SIMD group ends. A block of four threads is a single group on any CPU.
# Taichi starts 131,072 threads for a loop with a run-time bound, and on lavapipe an idle thread
# costs as much as a busy one.
SOFTWARE_VULKAN = GPU._replace(atomic_block_size=4, fixed_launch_size=2048)


@func
def round_up_to_simd(count: I32, schedule: Ref[Schedule]) -> I32:
    """Return a lane loop's length: `count`, at most `MAX_LANES`, rounded up to full vectors.

    This proves to LLVM that the loop has no remainder and under eight iterations, so it emits one
    plain vector loop. It would unroll a longer one, which only slows compilation.
    """
    if ti.static(schedule.is_cpu):
        last = ti.min(
            ti.u32(count - 1) // schedule.simd_width, ti.u32(MAX_LANES // schedule.simd_width - 1)
        )
        return (ti.i32(last) + 1) * schedule.simd_width
    return 1


@func
def broadcast_first_lane(lanes: Ref[Lanes], count: I32, schedule: Ref[Schedule]) -> None:
    """Copy lane 0 to `count` lanes, so that only the columns that differ need scalar stores."""
    if ti.static(schedule.is_cpu):
        first = lanes[0].snapshot()
        for k in range(count):
            lanes[k].copy_from(first)
