"""Loads a model on another thread, so that its images decode while Taichi is imported."""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

import ti_render as tr
from ti_render.apps.cli import conversion
from ti_render.apps.cli.options import LoadOptions

# Other formats have no images, or need third-party readers, whose imports may not be thread-safe.
_CONCURRENT_EXTENSIONS = (".glb", ".gltf", ".obj")


def start_loading_model(model: Path, load_options: LoadOptions) -> Callable[[], tr.Scene]:
    """Return a function that waits for the scene and returns it, or raises the load's error."""
    load_model = functools.partial(conversion.load_model, model, load_options)
    if model.suffix.lower() not in _CONCURRENT_EXTENSIONS:
        return load_model
    future = Future[tr.Scene]()

    def run_load() -> None:
        try:
            future.set_result(load_model())
        except BaseException as error:
            future.set_exception(error)

    thread = threading.Thread(target=run_load, daemon=True)  # an interrupt must not wait for it
    thread.start()

    def wait_for_scene() -> tr.Scene:
        thread.join()
        return future.result()

    return wait_for_scene
