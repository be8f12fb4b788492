"""The `ti-render` process, which keeps the interpreter's start-up and shutdown short."""

import atexit
import contextlib
import gc
import os
import sys


def run_command_line() -> None:
    has_succeeded = False

    @atexit.register  # before any import registers a handler, and so it runs last
    def shut_down() -> None:
        if (taichi := sys.modules.get("taichi")) is not None:
            taichi.reset()  # writes Taichi's cache, as freeing its program would
        gc.freeze()  # skips the collection at exit
        if has_succeeded:
            with contextlib.suppress(OSError):  # the usual shutdown reports a failed flush
                for stream in filter(None, (sys.stdout, sys.stderr)):
                    stream.flush()
                os._exit(0)  # tearing down the modules and LLVM would take 40 ms

    # OpenBLAS's idle threads spin for 2**N cycles, 0.1 s by default, which slows other threads.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    gc.set_threshold(300_000)  # imports make many objects and no garbage
    from ti_render.apps.cli.main import main

    try:
        main()
    except SystemExit as request:
        has_succeeded = not request.code
        raise


if __name__ == "__main__":
    run_command_line()
