"""Key bindings and sliders that the user adds to a viewer."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ti_render.apps.viewer.windows.interface import NAMED_KEYS, PORTABLE_KEYS
from ti_render.core import validation
from ti_render.core.errors import Error


class KeyBinding(NamedTuple):
    action: Callable[[], object]
    help: str


def validate_key_name(value: Any, name: str) -> str:
    key = validation.make_type_validator(str)(value, name).lower()
    if key.removeprefix("shift+") not in PORTABLE_KEYS:
        raise Error(
            f"{name} must be a letter or one of {', '.join(NAMED_KEYS)}, alone or after 'shift+', "
            f"not {value!r}: other keys are not reported by every window backend"
        )
    return key


class Slider:
    """Returned by `Viewer.slider`. Read or assign its `value`."""

    __slots__ = ("_on_change", "_value", "high", "low", "name", "step")

    def __init__(
        self,
        name: str,
        low: float,
        high: float,
        value: float | None,
        step: float | None,
        on_change: Callable[[Any], object] | None,
    ) -> None:
        self.name = validation.make_type_validator(str)(name, "a slider's name")
        self.low = validation.make_float_validator()(low, f"{name}: low")
        self.high = validation.make_float_validator(self.low, strict=True)(high, f"{name}: high")
        self.step = validation.allow_none(validation.validate_positive)(step, f"{name}: step")
        self._on_change = validation.allow_none(validation.validate_callable)(
            on_change, f"{name}: on_change"
        )
        self.value = low if value is None else value

    @property
    def value(self) -> float:
        """The current value: an `int` if `low` and `step` are integers."""
        return self._value

    @value.setter
    def value(self, value: float) -> None:
        value = validation.make_float_validator(self.low, self.high)(value, self.name)
        if self.step is not None:
            max_steps = math.floor((self.high - self.low) / self.step + 1e-9)
            steps = min(round((value - self.low) / self.step), max_steps)
            value = min(self.low + steps * self.step, self.high)
            if self.step.is_integer() and self.low.is_integer():
                value = round(value)
        self._value = value

    @property
    def fraction(self) -> float:
        return (self.value - self.low) / (self.high - self.low)

    @property
    def value_text(self) -> str:
        """`value`, formatted to a precision of about 1% of the range."""
        decimals = max(2 - math.floor(math.log10(self.high - self.low)), 0)
        if isinstance(self.value, int):
            return str(self.value)
        return f"{self.value:.{decimals}f}" if decimals < 7 else f"{self.value:.3g}"

    def set_from_mouse(self, fraction: float) -> None:
        """Set `value` to `fraction` of the range. Unlike assignment, this calls `on_change`."""
        previous_value = self.value
        self.value = min(self.low + fraction * (self.high - self.low), self.high)
        if self._on_change is not None and self.value != previous_value:
            self._on_change(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __repr__(self) -> str:
        return f"Slider({self.name!r}, {self.value:g})"
