"""A small kernel in a module that counts as part of ti_render, so that it can be cached."""

import importlib.util
import sys

MODULE_NAME = "ti_render.probe_kernel"
SOURCE = """
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.types import F32, Ref, UntypedArray, func, ti

SCALE = 2.0
UNUSED = 1


class Offset:
    def get_value(self):
        return 10.0


@func
def scale(value: F32) -> F32:
    return SCALE * value


@Kernel
def transform(schedule: Ref, sign: Ref, values: UntypedArray, phase: F32) -> None:
    for index in range(values.shape[0]):
        values[index] = sign * scale(ti.sin(values[index] + phase)) + Offset().get_value()
"""


def import_probe(path):
    specification = importlib.util.spec_from_file_location(MODULE_NAME, path)
    module = importlib.util.module_from_spec(specification)
    exec(compile(path.read_text(), str(path), "exec"), vars(module))  # never from stale bytecode
    sys.modules[MODULE_NAME] = module
    return module
