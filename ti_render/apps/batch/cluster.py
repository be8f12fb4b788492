"""Runs tasks on a Dask cluster.

Dask schedules them, and retries those of a lost worker. Each thread of a Dask worker controls one
`Worker`, so that a crash or a timeout fails one file, as it does locally.
"""

import contextlib
import itertools
import logging
import threading
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

from ti_render.apps.batch.job import SerializedJob, Task, TaskResult
from ti_render.apps.batch.worker import Worker, count_usable_cores
from ti_render.core.errors import Error
from ti_render.core.optional_imports import import_optional

_MAX_RETRIES = 2
_MAX_SUBMITTED_TASKS = 10_000  # tasks; a scheduler slows down when it holds millions
_CONNECT_TIMEOUT_SECONDS = 15

_lock = threading.Lock()  # guards the next two, which are per Dask worker process
_idle_workers: list[Worker] = []
_busy_workers: dict[Worker, str] = {}


def import_distributed() -> Any:
    return import_optional("distributed", "distributed", "a scheduler")


def run_tasks(
    serialized_job: SerializedJob, tasks: Sequence[Task], scheduler: Any
) -> Generator[TaskResult]:
    """`scheduler` is an address or a `Client`. Closing the generator cancels the tasks."""
    distributed = import_distributed()
    with contextlib.ExitStack() as stack:
        client = scheduler
        if not isinstance(client, distributed.Client):
            client = stack.enter_context(_connect(scheduler))
        if not client.nthreads():
            logging.getLogger("ti_render").warning("ti_render: waiting for a Dask worker to join")
        # A worker that cannot see this file does not share the output directory.
        marker_path = serialized_job.output_directory / f".batch-{serialized_job.run_id}"
        marker_path.touch()
        stack.callback(marker_path.unlink, missing_ok=True)
        tasks_by_future: dict[Any, Task] = {}
        stack.callback(_cancel_tasks, client, tasks_by_future, marker_path.name)

        # As a task's result, the job is sent once, and recomputed if its worker is lost.
        job_future = client.submit(
            _rebuild_job, serialized_job._asdict(), key=f"job-{serialized_job.run_id}"
        )
        pending_tasks, completed_futures = iter(tasks), distributed.as_completed(loop=client.loop)

        def submit_tasks(count: int) -> None:
            for task in itertools.islice(pending_tasks, count):
                arguments = (job_future, str(task.model_path), list(task.frames), marker_path.name)
                future = client.submit(render_model, *arguments, retries=_MAX_RETRIES, pure=False)
                tasks_by_future[future] = task
                completed_futures.add(future)

        submit_tasks(_MAX_SUBMITTED_TASKS)
        for future in completed_futures:
            result = _get_result(future, tasks_by_future.pop(future))
            future.release()
            yield result
            submit_tasks(1)


def _connect(address: Any) -> Any:
    try:
        return import_distributed().Client(
            address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False
        )
    except (OSError, ValueError, TypeError) as cause:
        raise Error(f"cannot reach a Dask scheduler at {address}: {cause}") from cause


def _get_result(future: Any, task: Task) -> TaskResult:
    try:
        result: TaskResult = future.result()
    except import_distributed().KilledWorker:
        return TaskResult(task, "every Dask worker that ran this task was lost")
    except Exception as cause:  # model errors are returned, so this is a cluster error
        return TaskResult(task, f"the cluster failed: {cause!r}", is_fatal=True)
    return result


def _cancel_tasks(client: Any, tasks_by_future: dict[Any, Task], marker_name: str) -> None:
    with contextlib.suppress(Exception):  # the scheduler itself may be lost
        if client.status == "running":
            client.cancel(list(tasks_by_future))
            client.run(_release_workers, marker_name, on_error="ignore")


def _rebuild_job(fields: dict[str, Any]) -> SerializedJob:
    return SerializedJob(**fields)


def render_model(
    serialized_job: SerializedJob, model_path: str, frames: list[int | None], marker_name: str
) -> TaskResult:
    """The Dask task. The dashboard shows this function's name."""
    task, dask_worker = Task(Path(model_path), tuple(frames)), import_distributed().get_worker()
    directory = serialized_job.output_directory
    if not (directory / marker_name).exists():
        message = f"the Dask worker {dask_worker.address} does not share the directory {directory}"
        return TaskResult(task, message, is_fatal=True)
    with _lock:
        worker = (
            _idle_workers.pop()
            if _idle_workers
            else Worker(max(count_usable_cores() // dask_worker.state.nthreads, 1))
        )
        _busy_workers[worker] = marker_name
    try:
        return worker.run(serialized_job, task)
    finally:
        with _lock:
            is_reusable = _busy_workers.pop(worker, None) is not None
            if is_reusable:
                _idle_workers.append(worker)
        if not is_reusable:
            worker.close()


def _release_workers(marker_name: str) -> None:
    """Cancel one run's tasks. Idle processes exit, which saves their kernels and frees the GPU."""
    with _lock:
        for worker in [each for each, owner in _busy_workers.items() if owner == marker_name]:
            del _busy_workers[worker]
            worker.cancel()
        while _idle_workers:
            threading.Thread(target=_idle_workers.pop().close).start()  # must not block Dask's loop
