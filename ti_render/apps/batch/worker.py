"""The parent's handle on a worker process, which it replaces after a crash or a timeout.

It is a plain subprocess. Unlike a `multiprocessing` process, it does not run the user's script
again, and Dask's daemonic workers may start it.
"""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from typing import IO, Any

from ti_render.apps.batch.job import SerializedJob, Task, TaskResult

_HANG_TIMEOUT_SECONDS = 1800.0  # for start-up, or for compiling one kernel
_EXIT_TIMEOUT_SECONDS = 60.0
_CACHE_FLUSH_DELAY_SECONDS = 60.0  # then a restart to write the kernel cache costs little
_BOOTSTRAP_CODE = (
    "import sys; sys.path[:] = sys.argv[1:]; "
    "from ti_render.apps.batch.worker_process import main; main()"
)

_exit_lock = threading.Lock()  # Taichi skips writing its cache while another process writes it


def count_usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class _Process:
    def __init__(self, thread_count: int) -> None:
        self.messages: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self.serialized_job: SerializedJob | None = None
        self.unsaved_since: float | None = None
        self.log = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
        thread_limits = dict.fromkeys(
            ("TI_CPU_MAX_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(thread_count)
        )
        self.popen = subprocess.Popen(
            [sys.executable, "-c", _BOOTSTRAP_CODE, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            env={**thread_limits, **os.environ},
        )
        threading.Thread(target=self._read_messages, args=[self.popen.stdout], daemon=True).start()

    def _read_messages(self, stream: IO[bytes]) -> None:
        with stream, contextlib.suppress(Exception):  # a corrupt message counts as an exit
            while True:
                self.messages.put(pickle.load(stream))
        self.messages.put(("ended", None))

    def send(self, request: SerializedJob | Task) -> None:
        assert self.popen.stdin is not None
        with contextlib.suppress(OSError):  # `_read_messages` reports the exit
            pickle.dump(request, self.popen.stdin)
            self.popen.stdin.flush()

    def shut_down(self, timeout: float) -> str:
        """Wait up to `timeout` seconds, then kill the process. Return how it exited."""
        assert self.popen.stdin is not None
        with contextlib.suppress(OSError):
            self.popen.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(timeout)
        self.popen.kill()
        status = self.popen.wait()
        with self.log:
            self.log.seek(max(self.log.seek(0, os.SEEK_END) - 8000, 0))
            lines = self.log.read().decode(errors="replace").splitlines()
        exit_reason = (
            f"exit status {status}" if status >= 0 else signal.strsignal(-status) or str(status)
        )
        stack_frames = [line for line in lines if line.startswith("  File ")]
        details = stack_frames[:1] if status < 0 else lines[-1:]
        return ": ".join([exit_reason, *(line.strip()[:300] for line in details)])


class Worker:
    """Runs one task at a time. The process is reused, since starting one takes seconds."""

    def __init__(self, thread_count: int) -> None:
        self._thread_count = thread_count
        self._process: _Process | None = None
        self._is_cancelled = False

    def run(self, serialized_job: SerializedJob, task: Task) -> TaskResult:
        """Retry once after a crash, which an earlier file or the system may have caused."""
        if self._process is not None and self._process.serialized_job != serialized_job:
            self.close()  # its imported modules and cached file digests belong to another run
        for _ in range(2):
            result, has_crashed = self._run_once(serialized_job, task)
            if not has_crashed or self._is_cancelled:
                break
        unsaved_since = self._process and self._process.unsaved_since
        if result.is_fatal or (
            unsaved_since and time.monotonic() - unsaved_since > _CACHE_FLUSH_DELAY_SECONDS
        ):
            self.close()
        return result

    def close(self) -> None:
        """Let the process exit normally, which is when Taichi saves its kernels."""
        process, self._process = self._process, None
        if process is not None:
            with _exit_lock if process.unsaved_since else contextlib.nullcontext():
                process.shut_down(_EXIT_TIMEOUT_SECONDS)

    def cancel(self) -> None:
        """Make `run` return at once. Thread-safe."""
        self._is_cancelled = True
        if (process := self._process) is not None:
            process.popen.kill()

    def _run_once(self, serialized_job: SerializedJob, task: Task) -> tuple[TaskResult, bool]:
        """Return the result, and whether the process crashed."""
        process = self._process = self._process or _Process(self._thread_count)
        if self._is_cancelled:
            process.popen.kill()
        if process.serialized_job != serialized_job:
            process.send(serialized_job)
            process.serialized_job = serialized_job
        process.send(task)
        elapsed, is_timed, has_started = 0.0, False, False
        while True:
            remaining = (
                None
                if serialized_job.time_limit is None
                else max(serialized_job.time_limit - elapsed, 0)
            )
            wait_start = time.monotonic()
            try:
                message_type, value = process.messages.get(
                    timeout=remaining if is_timed else _HANG_TIMEOUT_SECONDS
                )
            except queue.Empty:
                self._process = None
                process.shut_down(0)
                timeout_message = f"it exceeded the time limit of {serialized_job.time_limit} s"
                return TaskResult(task, timeout_message if is_timed else "its worker hung"), False
            elapsed += (time.monotonic() - wait_start) * is_timed
            if message_type == "done":
                return value, False
            if message_type == "ended":
                self._process = None
                reason = "its worker crashed" if has_started else "a worker cannot start"
                return TaskResult(
                    task, f"{reason} ({process.shut_down(5)})", is_fatal=not has_started
                ), True
            if message_type == "unsaved":
                process.unsaved_since = time.monotonic()
            elif message_type == "frame":
                elapsed = 0.0
            else:
                is_timed, has_started = message_type == "working", True
