"""Per-view values for the attributes of materials, lights, drawables, geometries and nodes."""

import inspect
from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.revisions import Attribute
from ti_render.core.tensors import is_tensor
from ti_render.scene.drawables import Drawable
from ti_render.scene.geometry import Geometry
from ti_render.scene.lights import Light
from ti_render.scene.materials import Material
from ti_render.scene.node import Node
from ti_render.scene.scene import Scene
from ti_render.scene.views import arrays

TRANSFORM_ATTRIBUTES = ("matrix", "position", "rotation", "scale")
_VERTEX_ATTRIBUTES = ("positions", "normals", "uvs", "uvs2", "colors", "tangents")
_NODE_ATTRIBUTES = (*TRANSFORM_ATTRIBUTES, "label", "visible")


class Override(NamedTuple):
    """`values` is a `ViewArray`, or a list of V other objects, such as textures."""

    target: Any
    attribute: str
    values: Any

    @property
    def name(self) -> str:
        """The argument's name in error messages."""
        class_name = type(self.target).__name__
        label = repr(self.target) if isinstance(self.target, Node) else class_name
        return f"overrides[{label}][{self.attribute!r}]"

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.values),) if isinstance(self.values, list) else tuple(self.values.shape)

    def assign(self, target_copy: Any, value: Any, index: int) -> None:
        """Assign `value`, that of view `index`, to a copy of `target`."""
        try:
            setattr(target_copy, self.attribute, value)
        except Error as cause:
            raise Error(f"{self.name}[{index}], of shape {self.shape}: {cause}") from None

    def get_value(self, index: int) -> Any:
        value = self.values[index]
        return value.item() if is_tensor(value) and value.ndim == 0 else value


def validate_overrides(scene: Scene, overrides: Mapping[Any, Any]) -> list[Override]:
    """Check the targets and the attributes' names. Values are checked when they are assigned."""
    scene_objects: set[object] = {node.thing for node in scene.nodes}
    drawables = [each for each in scene_objects if isinstance(each, Drawable)]
    scene_objects.update(part for each in drawables for part in (each.geometry, each.material))
    results: list[Override] = []
    for target, attributes in overrides.items():
        if isinstance(target, Node):
            scene._validate_node(target, "overrides")
        elif target is None or target not in scene_objects:
            is_supported = isinstance(target, Material | Light | Drawable)
            raise Error(
                f"overrides: {validation.describe_value(target)} is not "
                + ("in this scene" if is_supported else "a node, light, mesh, material or geometry")
            )
        if not isinstance(attributes, Mapping):
            raise Error(
                f"overrides: the value for a {type(target).__name__} must map attribute names to "
                f"per-view values, not {validation.describe_value(attributes)}"
            )
        first_result = len(results)
        for attribute, values in attributes.items():
            override = Override(target, attribute, values)
            if attribute not in (names := _list_attributes(target)):
                raise Error(f"{override.name}: the attribute must be one of {', '.join(names)}")
            results.append(override._replace(values=_validate_values(values, override.name)))
        if isinstance(target, Geometry):
            _check_vertex_counts(target, results[first_result:])
    return results


def _check_vertex_counts(geometry: Geometry, overrides: list[Override]) -> None:
    """Unless the triangles vary too, per-vertex arrays must keep the geometry's vertex count."""
    if any(each.attribute == "triangles" for each in overrides):
        return
    for each in overrides:
        is_per_vertex = each.attribute in _VERTEX_ATTRIBUTES and len(each.shape) == 3
        if is_per_vertex and each.shape[1] != len(geometry.positions):
            expected = arrays.format_shape("V", len(geometry.positions), each.shape[2])
            raise Error(f"{each.name} must have shape {expected}, not {each.shape}")


def _list_attributes(target: Any) -> Sequence[str]:
    if isinstance(target, Node):
        return _NODE_ATTRIBUTES
    members = inspect.getmembers_static(type(target))
    return [name for name, member in members if isinstance(member, Attribute)]


def _is_numeric(values: Sequence[Any]) -> bool:
    """Return whether `values` are numbers, or float arrays of one shape, which can be stacked."""
    if all(isinstance(value, Number | np.bool_) for value in values):
        return True
    try:
        rows = [
            np.asarray(value) for value in values if isinstance(value, list | tuple | np.ndarray)
        ]
    except ValueError:
        return False
    return len(rows) == len(values) and all(
        row.dtype.kind == "f" and row.shape == rows[0].shape for row in rows
    )


def _validate_values(values: Any, name: str) -> Any:
    if isinstance(values, list | tuple) and not _is_numeric(values):
        return list(values)
    values = arrays.validate_view_array(values, name)
    if not values.ndim:
        raise Error(f"{name} must have a leading axis of views, not shape ()")
    return values
