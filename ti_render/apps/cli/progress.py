"""The progress bar of a long render, and graceful interruption with Ctrl-C."""

import contextlib
import signal
import sys
from pathlib import Path

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from ti_render.core.errors import escape_control_characters

_SIGINT_EXIT_STATUS = 128 + signal.SIGINT  # the status that a shell expects


class _RenderInterrupted(Exception):
    pass


class RenderProgress:
    """In this context, the first SIGINT makes `update` stop the render. The second one exits."""

    def __init__(self, path: Path) -> None:
        self._path, self._is_interrupted = path, False
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(compact=True),
            "left, {task.fields[count_text]}",
            console=Console(stderr=True),
            transient=True,
            refresh_per_second=4,
        )
        description = escape_control_characters(path.name)
        self._task = self._bar.add_task(description, total=1, count_text="starting")

    def __enter__(self) -> "RenderProgress":
        self._previous_handler = signal.getsignal(signal.SIGINT)
        if self._previous_handler is not signal.SIG_IGN:  # a script's background job ignores SIGINT
            signal.signal(signal.SIGINT, self._handle_sigint)
        if sys.stderr.isatty():
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._hide_bar()
        signal.signal(signal.SIGINT, self._previous_handler)

    def stop_on_interrupt(self) -> contextlib.suppress:
        """Return a context that `update` exits early after a SIGINT."""
        return contextlib.suppress(_RenderInterrupted)

    def update(self, fraction: float, count: int, unit: str) -> None:
        """`fraction` is in [0, 1]. An interrupted render continues until `count` is at least 1."""
        self._bar.update(self._task, completed=fraction, count_text=_format_count(count, unit))
        if self._is_interrupted and count:
            raise _RenderInterrupted

    def exit_if_interrupted(self, count: int, unit: str) -> None:
        """After a SIGINT, print how much was saved and exit."""
        if self._is_interrupted:
            self._hide_bar()
            message = f"interrupted: saved {self._path} with {_format_count(count, unit)}"
            print(escape_control_characters(message), file=sys.stderr)
            raise typer.Exit(_SIGINT_EXIT_STATUS)

    def _handle_sigint(self, *_: object) -> None:
        self._is_interrupted = True
        signal.signal(signal.SIGINT, self._previous_handler)

    def _hide_bar(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()


def _format_count(count: int, unit: str) -> str:
    return f"{count:,} {unit}{'' if count == 1 else 's'}"
