"""The viewer's built-in settings. Each has a key binding and a row in the settings panel."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ti_render.apps.viewer.progressive_image import VIEWS
from ti_render.apps.viewer.scene_overrides import LIGHTING_PRESETS, SHADING_MODES
from ti_render.apps.viewer.state import ViewerState
from ti_render.apps.viewer.ui.widgets import Row, SegmentedControl, SliderRow, Switch
from ti_render.film.tonemaps import TONEMAPS
from ti_render.lighting.exposure import AutomaticExposure
from ti_render.raster.method import Raster
from ti_render.rendering.settings import Method
from ti_render.trace.method import PathTrace, Whitted

METHOD_NAMES: dict[type, str] = {Raster: "Raster", Whitted: "Whitted", PathTrace: "Path tracing"}
_OPTION_LABELS = {"ids": "IDs", "mip_levels": "Mips", "aces": "ACES", "False": "Off", "True": "On"}
_WIRE_COLOR = "#10141c"
_PATH_SAMPLES = 1024


def format_option(option: Any) -> str:
    return METHOD_NAMES.get(option) or _OPTION_LABELS.get(str(option)) or str(option).capitalize()


class ChoiceSetting(NamedTuple):
    name: str
    key: str
    options: Sequence[Any]
    get: Callable[[], Any]
    set: Callable[[Any], object]

    @property
    def value_text(self) -> str:
        return format_option(self.get())

    def step(self, step: int) -> None:
        self.set(self.options[(self.options.index(self.get()) + step) % len(self.options)])

    def make_row(self) -> Row:
        if self.options == (False, True):
            return Switch(
                self.name, self.key.upper(), self.get(), lambda index: self.set(bool(index))
            )
        names, selected_index = (
            [format_option(option) for option in self.options],
            self.options.index(self.get()),
        )
        return SegmentedControl(
            self.name,
            self.key.upper(),
            names,
            selected_index,
            lambda index: self.set(self.options[int(index)]),
        )


class NumericSetting(NamedTuple):
    """A number from `-limit` to `limit`."""

    name: str
    key: str
    limit: float
    key_step: float
    mouse_step: float
    format: str
    get: Callable[[], float]
    set: Callable[[float], object]
    wraps: bool = False

    @property
    def value_text(self) -> str:
        return self.format.format(self.get())

    def step(self, step: int) -> None:
        current, value = self.get(), self.get() + step * self.key_step
        if self.wraps:
            self.set((value + self.limit) % (2 * self.limit) - self.limit)
        else:  # the user's code may have set a value outside the range
            self.set(min(max(value, min(-self.limit, current)), max(self.limit, current)))

    def make_row(self) -> Row:
        def on_drag(fraction: float) -> None:
            self.set(round((2 * fraction - 1) * self.limit / self.mouse_step) * self.mouse_step)

        fraction = (self.get() / self.limit + 1) / 2
        return SliderRow(self.name, self.key.upper(), self.value_text, fraction, on_drag)


class Settings:
    def __init__(self, state: ViewerState) -> None:
        self._state, self._defaults = state, state.settings_snapshot
        self._methods: dict[type, Method] = {}
        update, override = self._update, self._update_overrides
        self.items: list[ChoiceSetting | NumericSetting] = [
            ChoiceSetting(
                "Method", "m", list(METHOD_NAMES), self._get_method_type, self._select_method
            ),
            ChoiceSetting("Show", "v", VIEWS, lambda: state.view, lambda view: update(view=view)),
            ChoiceSetting(
                "Shading",
                "b",
                SHADING_MODES,
                lambda: state.overrides.shading,
                lambda shading: override(shading=shading),
            ),
            ChoiceSetting(
                "Wireframe",
                "g",
                (False, True),
                lambda: getattr(state.renderer.method, "wireframe", None) is not None,
                lambda is_on: self._set_raster_option("wireframe", _WIRE_COLOR if is_on else None),
            ),
            ChoiceSetting(
                "Lighting",
                "l",
                LIGHTING_PRESETS,
                lambda: state.overrides.lighting,
                lambda lighting: override(lighting=lighting),
            ),
            NumericSetting(
                *("Turn the lights", "y", 180, 15, 5, "{:.0f}°"),
                lambda: state.overrides.light_degrees,
                lambda degrees: override(light_degrees=degrees),
                wraps=True,
            ),
            ChoiceSetting(
                "Ambient occlusion",
                "o",
                (False, True),
                lambda: getattr(state.renderer.method, "ambient_occlusion", False),
                lambda is_on: self._set_raster_option("ambient_occlusion", is_on),
            ),
            NumericSetting(
                *("Exposure", "u", 6, 0.5, 0.1, "{:+.1f}"),
                lambda: state.renderer.exposure,
                self._set_exposure,
            ),
            ChoiceSetting(
                "Tone map",
                "t",
                TONEMAPS,
                lambda: state.renderer.tonemap,
                lambda tonemap: self._set_tonemap_option("tonemap", tonemap),
            ),
        ]

    def save_defaults(self) -> None:
        """Save the current settings as those that `reset` restores."""
        self._defaults = self._state.settings_snapshot

    def reset(self) -> None:
        self._methods.clear()
        self._update(**self._defaults._asdict())

    def _update(self, **changes: Any) -> None:
        state = self._state
        if (snapshot := state.settings_snapshot._replace(**changes)) != state.settings_snapshot:
            state.fallback_settings = state.fallback_settings or state.settings_snapshot
            state.settings_snapshot = snapshot

    def _update_overrides(self, **changes: Any) -> None:
        self._update(overrides=self._state.overrides._replace(**changes))

    def _set_exposure(self, stops: float) -> None:
        """Under automatic exposure, `stops` is relative to the metered value."""
        is_automatic = isinstance(self._state.renderer.exposure, AutomaticExposure)
        self._set_tonemap_option("exposure", AutomaticExposure(stops) if is_automatic else stops)

    def _set_tonemap_option(self, name: str, value: Any) -> None:
        with self._state.image.ignore_edits():
            setattr(self._state.renderer, name, value)

    def _get_method_type(self) -> type:
        return next(
            method_type
            for method_type in METHOD_NAMES
            if isinstance(self._state.renderer.method, method_type)
        )

    def _get_or_create_method(self, method_type: type) -> Method:
        """Return the most recently used method of `method_type`, or a new one."""
        self._methods[self._get_method_type()] = self._state.renderer.method
        return self._methods.get(method_type) or (
            PathTrace(_PATH_SAMPLES) if method_type is PathTrace else method_type()
        )

    def _select_method(self, method_type: type) -> None:
        self._update(method=self._get_or_create_method(method_type), view="color")

    def _set_raster_option(self, name: str, value: Any) -> None:
        """Set the `Raster` option `name`, and switch to the rasterizer."""
        method = copy.copy(self._get_or_create_method(Raster))
        setattr(method, name, value)
        self._update(method=method)
