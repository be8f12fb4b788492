"""`KHR_animation_pointer` channels that target materials, lights and cameras.

A pose substitutes the animated values into the object's JSON, and reads that again. Animated values
are therefore converted, combined and clamped by the code that reads the static ones.
"""

import copy
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ti_render.core.errors import Error
from ti_render.core.revisions import Editable
from ti_render.io.gltf.json_object import JsonObject
from ti_render.scene.animation.keyframes import Keyframes
from ti_render.scene.texture import Texture

type PropertyPath = tuple[str, ...]
"""The keys that lead from an object to one of its properties."""

type AttributeReader = Callable[[JsonObject], dict[str, Any]]
"""Returns values by attribute name. That of a texture attribute is its UV transform."""

_PROBE_VALUES = 1.5, 0.0  # every property's clamped range distinguishes them


class PointerTarget(NamedTuple):
    """A material, light or camera, and the function that reads its attributes."""

    scene_object: Editable
    read_attributes: AttributeReader


class PropertyCurve(NamedTuple):
    """One attribute of an object whose `definition` has animated `properties`."""

    definition: JsonObject
    properties: Mapping[PropertyPath, Keyframes]
    read_attributes: AttributeReader
    attribute: str
    texture: Texture | None

    def evaluate(self, time: float) -> Any:
        values = {path: keyframes.evaluate(time) for path, keyframes in self.properties.items()}
        value = self.read_attributes(_substitute_values(self.definition, values))[self.attribute]
        if self.texture is None:
            return value
        texture = copy.copy(self.texture)  # other materials may share the original
        texture.transform = value
        return texture


def create_curves(
    definition: JsonObject, properties: Mapping[PropertyPath, Keyframes], target: PointerTarget
) -> dict[str, PropertyCurve]:
    """Return a curve for each attribute of `target` that depends on one of `properties`."""
    read_attributes = target.read_attributes
    high, low = (
        {path: np.full(keyframes.values.shape[-1], value) for path, keyframes in properties.items()}
        for value in _PROBE_VALUES
    )
    high = {path: high[path] for path in high if _is_valid(definition, path, high[path], target)}
    baseline = read_attributes(_substitute_values(definition, high))
    used_properties, attributes = {}, set[str]()
    for path in high:
        probed = read_attributes(_substitute_values(definition, high | {path: low[path]}))
        if changed := {name for name in probed if not np.array_equal(probed[name], baseline[name])}:
            used_properties[path] = properties[path]
            attributes |= changed
    curves = {}
    for name in sorted(attributes):
        rest_value = getattr(target.scene_object, name)
        texture = rest_value if isinstance(rest_value, Texture) else None
        curves[name] = PropertyCurve(definition, used_properties, read_attributes, name, texture)
    return curves


def _is_valid(
    definition: JsonObject, path: PropertyPath, value: Any, target: PointerTarget
) -> bool:
    """Whether `value` has the type and the component count of the property at `path`."""
    try:
        target.read_attributes(_substitute_values(definition, {path: value}))
    except Error:
        return False
    return True


def _substitute_values(definition: JsonObject, values: Mapping[PropertyPath, Any]) -> JsonObject:
    """Return a copy of `definition` with each array of `values` at its path."""
    root = dict(definition.values)
    for (*parent_keys, key), value in values.items():
        parent = root
        for parent_key in parent_keys:
            child = parent.get(parent_key)
            parent[parent_key] = dict(child) if isinstance(child, dict) else {}
            parent = parent[parent_key]
        parent[key] = value.item() if value.size == 1 else value.tolist()
    return JsonObject(root, definition.path)
