"""Contexts and log levels, which exist so that code written for nvdiffrast runs unchanged."""

from typing import Any

from ti_render.core import validation

_log_level = 1


class RasterizeCudaContext:
    """The first argument of `rasterize`. `tr.init` chooses the backend, so `device` is ignored."""

    def __init__(self, device: Any = None) -> None:
        self.output_db = True
        self.active_depth_peeler: object | None = None


class RasterizeGLContext(RasterizeCudaContext):
    """As `RasterizeCudaContext`. Unless `output_db`, `rast_db` has no channels."""

    def __init__(self, output_db: bool = True, mode: str = "automatic", device: Any = None) -> None:
        super().__init__(device)
        self.output_db = validation.validate_bool(output_db, "output_db")
        self.mode = validation.make_choice_validator("automatic", "manual")(mode, "mode")

    def set_context(self) -> None:
        """Do nothing: there is no OpenGL context to activate."""

    def release_context(self) -> None:
        """Do nothing: there is no OpenGL context to release."""


def get_log_level() -> int:
    """Return the value last given to `set_log_level`."""
    return _log_level


def set_log_level(level: int) -> None:
    """Store `level`. Messages go to the `ti_render` logger, whatever its value."""
    global _log_level
    _log_level = validation.make_int_validator(0)(level, "level")
