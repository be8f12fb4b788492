"""Runs tasks on local worker processes."""

import queue
import threading
from collections import deque
from collections.abc import Generator, Sequence

from ti_render.apps.batch.job import SerializedJob, Task, TaskResult
from ti_render.apps.batch.worker import Worker, count_usable_cores

_MAX_DEFAULT_WORKERS = 8  # each holds a model, a compiler and, on a GPU, a context


def get_default_worker_count() -> int:
    return min(count_usable_cores(), _MAX_DEFAULT_WORKERS)


def run_tasks(
    serialized_job: SerializedJob, tasks: Sequence[Task], worker_count: int
) -> Generator[TaskResult]:
    """Yield results in order of completion. Closing the generator cancels the tasks."""
    worker_count = min(worker_count, len(tasks))
    workers = [
        Worker(thread_count=max(count_usable_cores() // worker_count, 1))
        for _ in range(worker_count)
    ]
    pending_tasks = deque(tasks)
    results: queue.SimpleQueue[TaskResult] = queue.SimpleQueue()

    def process_tasks(worker: Worker) -> None:
        while True:
            try:
                task = pending_tasks.popleft()
            except IndexError:
                return worker.close()
            try:
                results.put(worker.run(serialized_job, task))
            except Exception as cause:  # out of processes or file descriptors
                results.put(TaskResult(task, f"a worker cannot start: {cause}", is_fatal=True))

    threads = [threading.Thread(target=process_tasks, args=[each], daemon=True) for each in workers]
    try:
        for thread in threads:
            thread.start()
        for _ in tasks:
            yield results.get()
    except BaseException:
        pending_tasks.clear()
        for worker in workers:
            worker.cancel()
        raise
    finally:
        for thread in threads:
            if thread.is_alive():
                thread.join()
