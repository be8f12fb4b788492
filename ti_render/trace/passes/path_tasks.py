"""How the paths of a launch are divided among threads, and how they reach the pixel sums.

| Backend | A task | When its paths end |
| CPU | Hundreds of paths | It adds them to their pixels |
| CUDA | One path | Its thread saves the result and takes another path, so that warps stay full |
| Vulkan, Metal | One path | It is saved. A long path is suspended, and resumed by the next launch |

On a GPU, a second loop adds the saved paths to their pixels in sample order.
"""

from typing import NamedTuple

from ti_render.backend.schedule import Schedule
from ti_render.backend.taichi_internal.records import Lanes, Record, Table
from ti_render.backend.types import I32, Bool, InputArray, Ref, WordArray, func, ti
from ti_render.device_scene.layout import DeviceScene
from ti_render.film import atomic_accumulator
from ti_render.film.accumulator import (
    AuxiliarySum,
    PixelSum,
    SumBuffers,
    add_auxiliary_sample,
    add_sample,
)
from ti_render.trace.bvh.nodes import DeviceBVH
from ti_render.trace.integrators import light
from ti_render.trace.integrators.path_state import (
    LIGHT_PATH,
    WHITTED_PATH,
    PathResult,
    PathState,
    ShadowRay,
    TaskPaths,
    TraceParameters,
)
from ti_render.trace.sampling.camera_rays import start_camera_paths

_PERSISTENT_THREAD_COUNT = 1 << 17  # at 128 registers each, enough for 256 multiprocessors

_SuspendedPath = Record(**PathState.types, **ShadowRay.types, **PathResult.types, is_active=I32)
_FinishedPath = Record(
    **{
        name: PathResult.types[name]
        for name in (
            *("radiance", "weight", "background_transmittance"),
            *("catcher_state", "irradiance_sums", "albedo", "normal"),
        )
    }
)


class IntegratorBuffers(NamedTuple):
    """The inputs and the scratch memory of `trace_paths`."""

    parameter_words: InputArray  # a `TraceParameters` row
    distorted_rays: WordArray
    pixel_list: WordArray
    shading_keys: WordArray
    distribution: WordArray
    branches: WordArray
    saved_paths: WordArray
    # Starts at 0. The next path of persistent threads, or else 1 if any path was suspended.
    counter: WordArray


def has_persistent_threads(schedule: Schedule) -> bool:
    return schedule.grid_size != 0


def suspends_paths(schedule: Schedule) -> bool:
    """Whether a launch bounds each thread's work, as graphics drivers require."""
    return not (schedule.is_cpu or has_persistent_threads(schedule))


def get_persistent_thread_count(schedule: Schedule, kind: int) -> int:
    """Return 0 without persistent threads. Whitted has fewer, as each needs a branch stack."""
    return min(schedule.grid_size, _PERSISTENT_THREAD_COUNT >> (kind == WHITTED_PATH))


def get_thread_count(schedule: Schedule, kind: int, task_count: I32) -> I32:
    return get_persistent_thread_count(schedule, kind) or task_count


def get_saved_path_record(schedule: Schedule) -> Record:
    return _FinishedPath if has_persistent_threads(schedule) else _SuspendedPath


@func
def acquire_first_task(
    paths: Ref[TaskPaths], thread: I32, task_count: I32, tables: Ref[IntegratorBuffers]
) -> Bool:
    """Return whether `thread` has any path to trace."""
    has_task = thread < task_count
    if ti.static(has_persistent_threads(paths.schedule)):
        if has_task:
            has_task = acquire_next_task(paths, task_count, tables)
    elif ti.static(suspends_paths(paths.schedule)):
        if paths.params.is_resumed:
            has_task = _SuspendedPath.table(tables.saved_paths)[paths.first].is_active != 0
    return has_task


@func
def acquire_next_task(
    paths: Ref[TaskPaths], task_count: I32, tables: Ref[IntegratorBuffers]
) -> Bool:
    if ti.static(has_persistent_threads(paths.schedule)):
        paths.select_path(ti.atomic_add(tables.counter[0], 1))
        return paths.first < task_count
    return False


@func
def begin_task(
    paths: Ref[TaskPaths],
    tables: Ref[IntegratorBuffers],
    sums: Ref[SumBuffers],
    bvh: Ref[DeviceBVH],
    scene: Ref[DeviceScene],
) -> I32:
    """Start or resume the task's paths, and return their count."""
    params = paths.params
    if ti.static(not suspends_paths(paths.schedule)) or not params.is_resumed:
        if ti.static(paths.kind == LIGHT_PATH):
            light.start_light_paths(paths, tables.distribution, bvh, scene)
            if paths.first == 0:
                path_count = params.pixel_count << params.sample_bits
                atomic_accumulator.add_path_count(sums.splats, path_count)
        else:
            start_camera_paths(paths, tables.distorted_rays, tables.pixel_list, scene)
    elif ti.static(suspends_paths(paths.schedule)):
        saved = _SuspendedPath.table(tables.saved_paths)[paths.first]
        paths.queue[0].copy_from(saved)
        paths.shadow_rays[0].copy_from(saved)
        paths.results[0].copy_from(saved)
    return paths.count


@func
def is_task_over(paths: Ref[TaskPaths], active_count: I32, iteration_count: I32) -> Bool:
    if ti.static(suspends_paths(paths.schedule)):
        return (active_count == 0) | (iteration_count == paths.params.max_iterations)
    return active_count == 0


@func
def end_task(
    paths: Ref[TaskPaths], active_count: I32, tables: Ref[IntegratorBuffers], sums: Ref[SumBuffers]
) -> None:
    if ti.static(suspends_paths(paths.schedule)):
        saved = _SuspendedPath.table(tables.saved_paths)[paths.first]
        paths.queue[0].copy_to(saved)
        paths.shadow_rays[0].copy_to(saved)
        paths.results[0].copy_to(saved)
        saved.is_active = active_count
        if active_count:
            tables.counter[0] = 1
    elif ti.static(paths.kind != LIGHT_PATH):
        if ti.static(paths.schedule.is_cpu):
            _add_to_pixels(paths.results, paths.first, paths.count, tables, sums)
        else:
            _FinishedPath.table(tables.saved_paths)[paths.first].copy_from(paths.results[0])


@func
def accumulate_saved_paths(
    schedule: Ref[Schedule], thread: I32, tables: Ref[IntegratorBuffers], sums: Ref[SumBuffers]
) -> None:
    """Add the paths of `thread`'s pixels to `sums`, unless any path is still suspended."""
    params = TraceParameters.table(tables.parameter_words)[0]
    step_count = schedule.count_steps(thread, params.pixel_count)
    if ti.static(suspends_paths(schedule)):
        step_count = ti.i32((thread < params.pixel_count) & (tables.counter[0] == 0))
    for step in range(step_count):
        first = (thread + step * schedule.grid_size) << params.sample_bits
        rows = _get_saved_paths(schedule, tables, first)
        _add_to_pixels(rows, first, 1 << params.sample_bits, tables, sums)


def _get_saved_paths(schedule: Schedule, tables: IntegratorBuffers, first: I32) -> Table:
    record = get_saved_path_record(schedule)
    return record.table(tables.saved_paths, first * record.size)


@func
def _add_to_pixels(
    rows: Ref[Table | Lanes],
    first: I32,
    count: I32,
    tables: Ref[IntegratorBuffers],
    sums: Ref[SumBuffers],
) -> None:
    """Accumulate paths in sample order, so that the sums do not depend on the batching.

    A launch is repeated after an interrupt, so samples that a pixel already has are skipped.
    """
    params = TraceParameters.table(tables.parameter_words)[0]
    for pixel_index in range(count >> params.sample_bits):
        pixel = params.first_pixel + (first >> params.sample_bits) + pixel_index
        if params.has_pixel_list:
            pixel = tables.pixel_list[pixel]
        pixel_sum = PixelSum.table(sums.main)[pixel].snapshot()
        start, skipped_count = (
            pixel_index << params.sample_bits,
            pixel_sum.count - params.first_sample,
        )
        if skipped_count >= 0:
            for path_index in range(start + skipped_count, start + (1 << params.sample_bits)):
                add_sample(pixel_sum, rows[path_index])
                if params.has_auxiliary:
                    add_auxiliary_sample(
                        AuxiliarySum.table(sums.auxiliary)[pixel], rows[path_index]
                    )
            PixelSum.table(sums.main)[pixel].copy_from(pixel_sum)
