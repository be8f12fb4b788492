"""An interactive window that displays a scene, driven by a loop in the user's code."""

import contextlib
import logging
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ti_render.apps.viewer.clock import get_time_excluding_compilation
from ti_render.apps.viewer.controls import Controls
from ti_render.apps.viewer.frame_stats import FrameStats
from ti_render.apps.viewer.hooks import KeyBinding, Slider, validate_key_name
from ti_render.apps.viewer.picking import Pick
from ti_render.apps.viewer.presenter import CloseRequested, Presenter
from ti_render.apps.viewer.progressive_image import VIEWS
from ti_render.apps.viewer.state import ViewerState
from ti_render.apps.viewer.ui.overlay import Overlay
from ti_render.apps.viewer.windows import factory
from ti_render.backend.taichi_internal import kernel
from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.validation import Size, Validator
from ti_render.film.frame import Frame
from ti_render.rendering.renderer import Renderer
from ti_render.rendering.settings import Method
from ti_render.scene.cameras.models import Camera
from ti_render.scene.scene import Scene

_log = logging.getLogger("ti_render")


class Tick(NamedTuple):
    """One iteration of a viewer's loop. Its times exclude pauses and kernel compilation."""

    index: int  # type: ignore[assignment]
    time: float
    """Seconds since the first tick."""
    dt: float
    """Seconds since the previous tick."""


class _StateAttribute[T]:
    """A validated descriptor for an attribute of `ViewerState`, which the controls also modify."""

    def __init__(self, name: str, check: Validator[T]) -> None:
        self._name, self._check = name, check

    def __set_name__(self, _: type, name: str) -> None:
        self._public_name = f"Viewer.{name}"

    def __get__(self, viewer: "Viewer", _: type | None = None) -> T:
        value: Any = self if viewer is None else getattr(viewer._state, self._name)
        return value  # type: ignore[no-any-return]

    def __set__(self, viewer: "Viewer", value: T) -> None:
        setattr(viewer._state, self._name, self._check(value, self._public_name))


class Viewer:
    """Displays a scene until its window is closed. Edit the scene in the loop, by assignment.

        with tr.Viewer(scene) as viewer:
            for tick in viewer:
                node.rotation = tr.rotation(axis=(0, 1, 0), degrees=30 * tick.time)

    Drag to orbit, right-drag to pan and scroll to zoom. H lists all bindings, and Escape closes.

    Args:
        frame_rate: The resolution drops in motion to hold this rate. `None` keeps full resolution.
        overlay: Whether the panels and the selection outline are shown.
        window: `gui`, `ggui` or `auto`, which selects GGUI on a hardware GPU backend. The default
            is the environment variable `TI_RENDER_WINDOW`, or else `auto`.

    Attributes:
        camera: A copy of the `camera` argument, or a camera that frames the scene.
        renderer: Holds the `method`, `tonemap` and `exposure`.
        view: `color`, `depth`, `normals`, `ids` or `mip_levels`.
        is_paused: While true, the loop gets no ticks except one after each callback or step.
    """

    scene = _StateAttribute("scene", validation.make_type_validator(Scene))
    camera = _StateAttribute("camera", validation.make_type_validator(Camera))
    renderer = _StateAttribute("renderer", validation.make_type_validator(Renderer))
    view = _StateAttribute("view", validation.make_choice_validator(*VIEWS))
    overlay = _StateAttribute("shows_overlay", validation.validate_bool)
    is_paused = _StateAttribute("is_paused", validation.validate_bool)

    def __init__(
        self,
        scene: Scene,
        camera: Camera | None = None,
        *,
        size: Size = (1280, 720),
        method: Method | None = None,
        title: str = "ti_render",
        frame_rate: float | None = 30.0,
        overlay: bool = True,
        window: str | None = None,
    ) -> None:
        self._state = state = ViewerState(scene, camera, Renderer(size, method))
        self.overlay, self._initial_size = overlay, state.size
        rate = validation.allow_none(validation.validate_positive)(frame_rate, "frame_rate")
        self._budget_seconds = None if rate is None else 1 / rate
        self._controls, self._stats = Controls(state), FrameStats()
        self._loop_seconds = self._show_seconds = 0.0
        self._last_poll_time, self._has_input = time.perf_counter(), False
        native_window = factory.open_window(
            validation.make_type_validator(str)(title, "title"), state.size, window
        )
        self._overlay = Overlay(state, self._controls, self._stats, native_window.has_wheel)
        self._presenter = Presenter(native_window, state.image, self._overlay)

    @property
    def frame(self) -> Frame | None:
        """The latest frame, without the overlay. In motion it may be smaller than the window."""
        return self._state.image.frame

    @property
    def picked(self) -> Pick | None:
        """The `node`, `point` and `triangle` that were last clicked on."""
        return self._state.picked

    def on_key(self, key: str, action: Callable[[], object], help: str | None = None) -> None:
        """Call `action()` when `key` is pressed, replacing any built-in binding.

        `key` is a letter, `space`, `tab`, `enter`, `backspace`, `up`, `down`, `left` or `right`,
        alone or after `shift+`. `help` is shown in the window; the default is the function's name.
        """
        name = getattr(validation.validate_callable(action, "action"), "__name__", "").strip("_")
        default_help = name.replace("_", " ").capitalize() if name.isidentifier() else "Action"
        description = (
            default_help if help is None else validation.make_type_validator(str)(help, "help")
        )
        self._state.keys[validate_key_name(key, "key")] = KeyBinding(action, description)

    def on_pick(self, action: Callable[[Pick | None], object]) -> None:
        """Call `action(picked)` after each click, with `None` for a click on the background."""
        self._state.pick_callbacks.append(validation.validate_callable(action, "action"))

    def slider(
        self,
        name: str,
        low: float,
        high: float,
        value: float | None = None,
        *,
        step: float | None = None,
        on_change: Callable[[Any], object] | None = None,
    ) -> Slider:
        """Add a slider, whose `value` starts at `low` unless one is given.

        `on_change(value)` is called whenever the mouse changes it.
        """
        slider = Slider(name, low, high, value, step, on_change)
        if name in self._state.sliders:
            raise Error(f"there is already a slider {name!r}: create it once, before the loop")
        self._state.sliders[name] = slider
        return slider

    def play(self, clip: int | str = 0) -> None:
        """Loop one of `scene.animations`, by index or name, and show its timeline."""
        self._state.playback.select_clip(clip)
        self.is_paused = False

    def say(self, words: str) -> None:
        """Show `words` as a brief notification."""
        self._state.notify(str(words))

    def screenshot(self, path: str | os.PathLike[str] | None = None) -> Path:
        """Save a full-resolution image without the overlay. `path` defaults to an unused name."""
        return self._state.screenshot(path)

    def __iter__(self) -> Iterator[Tick]:
        state, index, elapsed_seconds = self._state, 0, 0.0
        self._controls.settings.save_defaults()
        if self._presenter.is_open:
            self._run_iteration(False)  # may compile, so it runs before timing starts
        previous_time = None
        while self._presenter.is_open:
            now = get_time_excluding_compilation()
            dt, previous_time = 0.0 if previous_time is None else now - previous_time, now
            pending_seconds, state.pending_step_seconds = state.pending_step_seconds, None
            should_yield = not state.is_paused or pending_seconds is not None or index == 0
            if state.is_paused:
                dt = pending_seconds or 0.0
            else:
                state.playback.advance(dt)
            if should_yield:
                elapsed_seconds += dt
                yield Tick(index, elapsed_seconds, dt)
                index += 1
            self._loop_seconds = get_time_excluding_compilation() - now
            if self._presenter.is_open:
                self._run_iteration(should_yield)

    def run(self) -> None:
        """Show the scene, playing its animation if it has any, until the window is closed."""
        playback = self._state.playback
        if playback.clip is None and self._presenter.is_open:
            playback.resume()
            self.is_paused |= playback.time > 0  # keep showing a pose that the user selected
        for _ in self:
            pass

    def close(self) -> None:
        """Close the window, which ends the loop, and restore the pose from before playback."""
        if self._presenter.is_open:
            self._presenter.close()
            self._state.playback.stop()

    def __enter__(self) -> "Viewer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run_iteration(self, has_yielded: bool) -> None:
        """Render, present, then poll events, so that the user's loop sees the newest input."""
        try:
            self._render_and_present(has_yielded)
            self._process_events()
        except CloseRequested:
            self.close()

    def _render_and_present(self, has_yielded: bool) -> None:
        state, presenter = self._state, self._presenter
        if self.renderer.size not in (None, self._initial_size):
            raise Error(
                f"a viewer's renderer.size cannot change from {self._initial_size} "
                f"to {self.renderer.size}"
            )
        state.size = presenter.window.get_surface().size
        if state.image.size is None:
            presenter.show("Loading…")
        with presenter.notify_on_compile():
            stages = self._update_image(state.is_live and has_yielded)
            configuration = state.settings_snapshot, state.shows_timings
            self._stats.record(stages, bool(stages) and state.image.is_moving, configuration)
            presenter.wait_for_next_iteration(is_active=bool(stages) or self._has_input)
            start_time = time.perf_counter()
            presenter.show()
            self._show_seconds = time.perf_counter() - start_time

    def _update_image(self, is_live: bool) -> dict[str, float]:
        """Render, and return the seconds spent in each stage; empty if nothing was rendered."""
        state, start_time = self._state, get_time_excluding_compilation()
        state.clear_stale_pick()
        selected_node = state.picked.node if state.picked and state.shows_overlay else None
        is_timed = state.shows_timings and state.shows_overlay  # timing adds GPU synchronisation
        budget = self._budget_seconds
        if budget is not None:
            budget = max(budget - self._show_seconds - self._loop_seconds, budget / 2)
        try:
            with contextlib.ExitStack() as stack:
                kernel_seconds = stack.enter_context(kernel.profile_kernels()) if is_timed else {}
                inputs = state.get_render_inputs()
                has_rendered = state.image.update(inputs, selected_node, budget, is_live)
        except Exception as error:
            if state.fallback_settings is None:
                raise
            _log.warning(
                "ti_render: cannot switch: %s", error, exc_info=not isinstance(error, Error)
            )
            state.settings_snapshot, state.fallback_settings = state.fallback_settings, None
            state.notify(f"Cannot switch: {error}", is_error=True)
            return {}
        if state.image.is_full_resolution:
            state.fallback_settings = None
        if not has_rendered:
            return {}
        host_seconds = max(
            get_time_excluding_compilation() - start_time - sum(kernel_seconds.values()), 0
        )
        viewer_stages = {
            "python" if kernel_seconds else "render": host_seconds,
            "window": self._show_seconds,
        }
        return {**kernel_seconds, **viewer_stages, "the_loop": self._loop_seconds}

    def _process_events(self) -> None:
        state, presenter, now = self._state, self._presenter, time.perf_counter()
        events, snapshot = presenter.poll_events(), state.settings_snapshot
        self._has_input, seconds, self._last_poll_time = (
            bool(events),
            now - self._last_poll_time,
            now,
        )
        with presenter.notify_on_compile() if events else contextlib.nullcontext():
            self._controls.handle_events(events, seconds, self._overlay.hit_test)
        if state.is_closing:
            self.close()
        elif (
            self._presenter.is_open
            and state.fallback_settings is not None
            and state.settings_snapshot != snapshot
        ):
            presenter.show()  # immediate feedback, since the next frame may be slow
