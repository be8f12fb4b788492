"""The worker process. It reads a pickled job and tasks from stdin, and replies on stdout.

Its messages are `(kind, value)`:

    ("working", None)    resume the timeout: the backend has started, or a kernel has compiled
    ("compiling", None)  pause the timeout
    ("frame", None)      reset the timeout: a frame is finished
    ("unsaved", None)    it has new kernels, which Taichi caches only at a normal exit
    ("done", TaskResult)
"""

import contextlib
import faulthandler
import gc
import logging
import os
import pickle
import queue
import sys
import threading
import traceback
from collections.abc import Iterator
from typing import Any

from ti_render.apps.batch import rendering
from ti_render.apps.batch.dependencies import DependencyTracker
from ti_render.apps.batch.job import BatchJob, SerializedJob, Task, TaskResult
from ti_render.apps.batch.signatures import SignatureCache
from ti_render.backend import runtime
from ti_render.backend.types import ti
from ti_render.core.errors import Error


class _TaskServer(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        # Duplicate the pipes, so that user code which uses stdin or stdout cannot corrupt them.
        self._input, self._output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._requests: queue.SimpleQueue[SerializedJob | Task | None] = queue.SimpleQueue()
        self._is_busy = False
        self._tracker, self._signatures = DependencyTracker(), SignatureCache()

    def serve(self) -> None:
        threading.Thread(target=self._read_requests, daemon=True).start()
        serialized_job, job = None, None
        while (request := self._requests.get()) is not None:
            if isinstance(request, SerializedJob):
                serialized_job = request
                continue
            assert serialized_job is not None
            try:
                job = job or self._start_job(serialized_job)
            except Exception as cause:
                result = TaskResult(request, f"a worker cannot start: {cause}", is_fatal=True)
            else:
                result = self._run_task(job, serialized_job, request)
            self._is_busy = False
            self._send("done", result)

    def _read_requests(self) -> None:
        with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                request = pickle.load(self._input)
                self._is_busy = isinstance(request, Task)
                self._requests.put(request)
        if self._is_busy:  # the parent has exited, and the task may have been reassigned
            os._exit(1)
        self._requests.put(None)

    def _start_job(self, serialized_job: SerializedJob) -> BatchJob:
        runtime.init(serialized_job.backend)
        with runtime.acquire_device() as device:
            device.while_compiling = self._pause_timeout
        with self._tracker.record_reads():  # unpickling imports the user's modules
            job: BatchJob = pickle.loads(serialized_job.pickled_job)
        return job

    def _run_task(self, job: BatchJob, serialized_job: SerializedJob, task: Task) -> TaskResult:
        self._send("working")
        try:
            warnings = rendering.render_task(
                job,
                serialized_job,
                task,
                self._tracker,
                self._signatures,
                lambda: self._send("frame"),
            )
        except Error as cause:
            return TaskResult(task, str(cause).removeprefix(f"{task.model_path}: "))
        except Exception as cause:
            stack_frame = traceback.extract_tb(cause.__traceback__)[-1]
            return TaskResult(
                task, f"{cause!r} at {stack_frame.filename}, line {stack_frame.lineno}"
            )
        return TaskResult(task, warnings=warnings)

    @contextlib.contextmanager
    def _pause_timeout(self) -> Iterator[None]:
        self._send("compiling")
        try:
            yield
        finally:
            self._send("working")

    def emit(self, record: logging.LogRecord) -> None:
        if "compiling kernels" in record.getMessage():
            self._send("unsaved")

    def _send(self, message_type: str, value: Any = None) -> None:
        pickle.dump((message_type, value), self._output)
        self._output.flush()


def main() -> None:
    server = _TaskServer()
    faulthandler.enable(sys.stderr, all_threads=False)
    logging.getLogger("ti_render").addHandler(server)
    gc.freeze()  # excludes the imported modules from garbage collection
    server.serve()
    ti.reset()  # writes the kernel cache, which exiting with a frozen collector would skip
    gc.freeze()
