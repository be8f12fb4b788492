"""The replaced parts of Taichi's front end keep the meaning of the source, and are restored."""

import numpy as np

from ti_render.backend.taichi_internal import front_end
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.types import F32, I32, Ref, UntypedArray, func, ti


@func
def _increment(value: F32) -> F32:
    value += 1
    return value


@func
def _truncate(value: I32) -> I32:
    return value


@Kernel
def _copy_and_cast(schedule: Ref, values: UntypedArray) -> None:
    for _ in range(1):
        original = values[0]
        vector = ti.Vector([original, 7.0])
        copy = ti.cast(original, F32)
        vector_copy = ti.cast(vector, F32)
        values[0] = 0
        copy += 10
        vector_copy[1] = 8
        values[1] = _increment(original)
        values[2] = original
        values[3] = copy
        values[4] = vector[1] + 10 * vector_copy[1]
        values[5] = _truncate(original)


def test_variables_and_arguments_are_copies_and_replacements_are_undone(device):
    def get_attributes():
        return [vars(owner)[name] for owner, name, _ in front_end.list_replacements()]

    expected_attributes, values = get_attributes(), np.full(6, 2.5, np.float32)
    _copy_and_cast(device, values)
    assert values.tolist() == [0, 3.5, 2.5, 12.5, 87, 2]
    assert get_attributes() == expected_attributes


def test_deferred_taichi_modules_load_on_use():
    assert ti.graph.ArgKind.SCALAR.name == "SCALAR"
    assert callable(ti.aot.Module) and callable(ti.algorithms.parallel_sort)
