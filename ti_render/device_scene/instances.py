"""Derives an `Instance` row's transform fields from its world matrix, on the host or a device."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from ti_render.core.vec3 import cross, dot
from ti_render.device_scene.arithmetic import Arithmetic, Real

_MIN_COFACTOR = 1e-300


class InstanceFields(NamedTuple):
    """`floats` are the row's first words, and `translation` is not rounded to float32."""

    floats: Sequence[Real]
    handedness: Real
    scale: Real
    translation: Sequence[Real]


def compute_instance_fields(
    world_rows: Any, shape_origin: Any, arithmetic: Arithmetic
) -> InstanceFields:
    """`world_rows` is 3x4. The shape's vertices are stored relative to `shape_origin`."""
    x, y, z = linear = [tuple(row[:3]) for row in world_rows]
    cofactors = (*cross(y, z), *cross(z, x), *cross(x, y))
    handedness = arithmetic.compute_sign(dot(x, cofactors))
    max_cofactor = functools.reduce(arithmetic.maximum, map(abs, cofactors))
    normal_scale = handedness / arithmetic.maximum(max_cofactor, _MIN_COFACTOR)
    translation = [row[3] + dot(row, shape_origin) for row in world_rows]
    floats = (
        *itertools.chain(*linear),
        *translation,
        *(value - arithmetic.round_to_float32(value) for value in translation),
        *(cofactor * normal_scale for cofactor in cofactors),
    )
    scale = sum(map(arithmetic.compute_length, x, y, z)) / 3
    return InstanceFields(floats, handedness, scale, translation)
