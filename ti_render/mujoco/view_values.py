"""Splits per-view attribute values into plain assignments and `render_views` overrides."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ti_render.core.validation import Array

type Overrides = dict[Any, dict[str, Array]]


class ViewValues:
    """Remembers the values that it has assigned, so that an unchanged object is not edited."""

    def __init__(self) -> None:
        self._assigned: dict[tuple[Any, str], Array] = {}

    def assign(
        self, targets: Sequence[Any], attribute: str, values: Array, overrides: Overrides
    ) -> None:
        """Give the T `targets` the first view's values, and add those that vary to `overrides`.

        `values` is VxTx..., or 1xTx... if all views share them.
        """
        if not targets:
            return
        key, first = (targets[0], attribute), values[0]
        previous = self._assigned.pop(key, None)  # stays absent if an assignment raises
        if previous is None or previous.tobytes() != first.tobytes():
            for index, target in enumerate(targets):
                if previous is None or (previous[index] != first[index]).any():
                    setattr(target, attribute, first[index])
        self._assigned[key] = first.copy()
        if len(values) > 1:
            is_varying = (values != first).any(axis=0).reshape(len(targets), -1).any(axis=1)
            for index in np.flatnonzero(is_varying).tolist():
                overrides.setdefault(targets[index], {})[attribute] = values[:, index]
