"""Runs a batch: plans the tasks, dispatches them, and writes the report."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ti_render.apps.batch import cluster, local, output_files, overview, records
from ti_render.apps.batch.job import SerializedJob, Task, TaskResult, get_relative_directory
from ti_render.apps.batch.report import REPORT_NAME, BatchReport, require_no_foreign_report
from ti_render.apps.batch.resume import ExistingOutputs
from ti_render.core.errors import Error

_MAX_FRAMES_PER_TASK = 16  # enough to amortise a load, and few enough to balance the workers


def run_batch(
    serialized_job: SerializedJob,
    model_paths: Sequence[Path],
    frames: Sequence[int | None],
    *,
    workers: int | None,
    overviews: Sequence[str],
    image_name: str,
    scheduler: Any,
    redo: bool,
    progress: bool,
) -> BatchReport:
    """`overviews` are keys of `overview.WRITERS`, which take each model's file `image_name`."""
    report = BatchReport(
        {
            model_path: serialized_job.output_directory / get_relative_directory(model_path)
            for model_path in model_paths
        }
    )
    report_path = serialized_job.output_directory / REPORT_NAME
    require_no_foreign_report(report_path)
    with output_files.lock_output_directory(serialized_job.output_directory):
        existing = ExistingOutputs(serialized_job, frames)
        tasks = _plan_tasks(existing, model_paths, redo, report)
        pending_counts = Counter(task.model_path for task in tasks)
        for model_path in model_paths:
            if model_path not in pending_counts:
                _finish_model(existing, model_path, report, report.skipped)
        records.write_json(report.to_json(), report_path)
        if tasks:
            total_count = len(model_paths) * len(frames)
            results = (
                local.run_tasks(serialized_job, tasks, workers or local.get_default_worker_count())
                if scheduler is None
                else cluster.run_tasks(serialized_job, tasks, scheduler)
            )
            done_count = total_count - sum(len(task.frames) for task in tasks)
            try:
                with (
                    contextlib.closing(results),
                    _show_progress(total_count, done_count, progress) as advance,
                ):
                    for result in results:
                        model_path = result.task.model_path
                        _record_result(serialized_job, result, report)
                        pending_counts[model_path] -= 1
                        if not pending_counts[model_path]:
                            _finish_model(existing, model_path, report, report.rendered)
                        advance(len(result.task.frames), len(report.failures))
            finally:
                report.rendered.sort()
                report.failures = dict(sorted(report.failures.items()))
                records.write_json(report.to_json(), report_path)
        if overviews:
            image_paths = existing.collect_images(model_paths, report.failures, image_name)
            for name in overviews:
                overview.WRITERS[name](image_paths, serialized_job.output_directory / name)
    return report


def _plan_tasks(
    existing: ExistingOutputs, model_paths: Sequence[Path], redo: bool, report: BatchReport
) -> list[Task]:
    missing_frames = {}
    for model_path in model_paths:
        missing_frames[model_path], warnings = existing.find_missing_frames(model_path, redo)
        if warnings:
            report.warnings[model_path] = warnings
    tasks = []
    for model_path, frames in missing_frames.items():  # every model's inputs are known by now
        try:
            existing.require_replaceable(model_path, frames)
        except Error as cause:
            report.failures[model_path] = str(cause)
        else:
            for start in range(0, len(frames), _MAX_FRAMES_PER_TASK):
                tasks.append(Task(model_path, tuple(frames[start : start + _MAX_FRAMES_PER_TASK])))
    return tasks


def _finish_model(
    existing: ExistingOutputs, model_path: Path, report: BatchReport, succeeded: list[Path]
) -> None:
    """Unless `model_path` has failed, remove its stale frames and append it to `succeeded`."""
    if model_path in report.failures:
        return
    try:
        existing.remove_stale_frames(model_path)
    except Error as cause:
        report.failures[model_path] = str(cause)
    else:
        succeeded.append(model_path)


def _record_result(serialized_job: SerializedJob, result: TaskResult, report: BatchReport) -> None:
    model_path = result.task.model_path
    if result.is_fatal:
        raise Error(result.error)
    if result.warnings:
        report.warnings[model_path] = result.warnings
    if result.error is not None:
        report.failures.setdefault(model_path, result.error)
        for frame in result.task.frames:
            output_files.discard_staged_outputs(
                serialized_job.output_directory / get_relative_directory(model_path, frame)
            )


@contextlib.contextmanager
def _show_progress(
    total_count: int, done_count: int, is_shown: bool
) -> Iterator[Callable[[int, int], None]]:
    """Yield a function of the newly finished frame count, and the total count of failed files."""
    if not is_shown:
        yield lambda frame_count, failed_count: None
        return
    from rich import console, progress

    columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
    with progress.Progress(*columns, console=console.Console(stderr=True)) as bar:
        task_id = bar.add_task("rendering", total=total_count, completed=done_count)
        yield lambda frame_count, failed_count: bar.update(
            task_id,
            advance=frame_count,
            description=f"rendering ({failed_count} failed)" if failed_count else None,
        )
