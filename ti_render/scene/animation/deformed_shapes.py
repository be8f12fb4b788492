"""Deformation on the host: morphs of UVs and colours, and morphs and skins of points and lines."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from ti_render.core import validation
from ti_render.core.revisions import Attribute
from ti_render.core.validation import Array
from ti_render.scene.drawables import Lines, NonMeshPrimitives, Points
from ti_render.scene.geometry import Geometry

_MORPHED_ATTRIBUTES = ("uvs", "uvs2", "colors")


def _make_array_attribute(*shape: int | None) -> Attribute[Array | None]:
    def validate(value: Any, name: str) -> Array:
        return validation.validate_float_array(value, name, shape, np.float32)

    return Attribute(validation.allow_none(validate), None)


class MorphedGeometry(Geometry):
    """A geometry whose morph targets also offset its UVs or colours.

    Assigning `morph_weights` sets `uvs`, `uvs2` and `colors` to the values that were last assigned
    to them, plus the weighted offsets.

    Attributes:
        morph_uvs, morph_uvs2, morph_colors: MxVxC offsets.
    """

    morph_uvs = _make_array_attribute(None, None, 2)
    morph_uvs2 = _make_array_attribute(None, None, 2)
    morph_colors = _make_array_attribute(None, None, None)
    _rest_values: Mapping[str, Array | None] = {}  # replaced, never edited: copies share it

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in _MORPHED_ATTRIBUTES:
            self._rest_values = {**self._rest_values, name: getattr(self, name)}
        elif name == "morph_weights":
            for attribute in _MORPHED_ATTRIBUTES:
                self._apply_morph(attribute)

    def _apply_morph(self, name: str) -> None:
        values, offsets = self._rest_values.get(name), getattr(self, f"morph_{name}")
        if values is None or offsets is None:
            return
        if self.morph_weights is not None:
            shape = len(self.morph_weights), *values.shape
            validation.check_shape(offsets, f"Geometry.morph_{name}", shape)
            values = values + np.tensordot(self.morph_weights, offsets, 1)
            if name == "colors":
                values = values.clip(0, (np.inf, np.inf, np.inf, 1)[: values.shape[1]])
        super().__setattr__(name, values)


class DeformedPrimitives(NonMeshPrimitives):
    """Points or lines whose vertices are those of `rest_geometry`, morphed and skinned.

    Assigning `morph_weights` or `joint_matrices`, which are as in `Geometry`, sets `positions`.
    If the colours have morph targets, it also sets `colors`.
    """

    rest_geometry = Attribute(validation.make_type_validator(Geometry))
    morph_weights = _make_array_attribute(None)
    joint_matrices = _make_array_attribute(None, 4, 4)

    @property
    def joints(self) -> Array | None:
        return self.rest_geometry.joints

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in ("morph_weights", "joint_matrices"):
            posed = copy.copy(self.rest_geometry)
            posed.morph_weights, posed.joint_matrices = self.morph_weights, self.joint_matrices
            self.positions = posed.compute_posed_positions()
            if isinstance(posed, MorphedGeometry) and posed.morph_colors is not None:
                self.colors = posed.colors


class DeformedPoints(DeformedPrimitives, Points):
    """`Points` with morph targets or a skin."""


class DeformedLines(DeformedPrimitives, Lines):
    """`Lines` with morph targets or a skin."""


type DeformableShape = Geometry | DeformedPrimitives
