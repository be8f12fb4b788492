"""Compiles every kernel variant for CUDA, without a GPU, and checks its register count.

Taichi's code generator and NVIDIA's assembler are real. `ptxas` must be on the path, or installed
from PyPI's nvidia-cuda-nvcc.
"""

import argparse
import importlib
import inspect
import itertools
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from stub_driver import get_ptx_directory

import ti_render as tr
from ti_render.backend.runtime import acquire_device
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.parameters import is_argument_group
from ti_render.backend.types import F32, I32, UNUSED_ARRAY, Ref, UntypedArray, ti
from ti_render.device_scene import features
from ti_render.trace.integrators.path_state import CAMERA_PATH, LIGHT_PATH, WHITTED_PATH
from ti_render.trace.passes.ray_shadows import ShadowTracer

MAX_REGISTERS = 128
ALL_PRESETS = range(features.VISIBILITY, features.TRANSPARENCY + 1)
FIXED_FUNCTION_PRESETS = features.SHADOWS, features.TRANSPARENCY
PRESETS = {  # other kernels run before shading
    "finish_tiles": ALL_PRESETS,
    "_resolve_hits": ALL_PRESETS,
    "trace_paths": ALL_PRESETS[features.SHADOWS :],
    "cast_rays": (features.VISIBILITY, features.BASIC, features.TRANSPARENCY),
}
CONSTANTS = {  # other constants are flags
    "kind": (CAMERA_PATH, LIGHT_PATH, WHITTED_PATH),
    "dtype": (ti.f64,),
}
USER_KERNELS = ("_copy_field", "_copy_ndarray", "shade_vertices")  # vary with users' own objects
RESOURCES = re.compile(
    r"(\d+) bytes stack frame, (\d+) bytes spill stores.*?Used (\d+) registers", re.DOTALL
)


def find_kernels() -> Iterator[Kernel]:
    package_directory = Path(tr.__file__).parent
    for path in sorted(package_directory.rglob("*.py")):
        names = re.findall(r"^@Kernel\ndef (\w+)", path.read_text(encoding="utf-8"), re.MULTILINE)
        for name in names:
            module_parts = path.relative_to(package_directory.parent).with_suffix("").parts
            if name not in USER_KERNELS:
                yield getattr(importlib.import_module(".".join(module_parts)), name)


def list_arguments(kernel_name: str, name: str, kind: Any) -> list[Any]:
    """Return a value of parameter `name` for each variant that it selects."""
    if is_argument_group(kind):
        fields = inspect.get_annotations(kind).items()
        choices = [list_arguments(kernel_name, *field) for field in fields]
        return [kind(*values) for values in itertools.product(*choices)]
    if kind is Ref and name == "features":
        presets = PRESETS.get(kernel_name, [features.VISIBILITY])
        variants = [features.Features(preset, flag) for preset in presets for flag in (False, True)]
        variants += [
            each._replace(has_fixed_function=True)
            for each in variants
            if kernel_name == "finish_tiles" and each.level in FIXED_FUNCTION_PRESETS
        ]
        return variants + [
            each._replace(shadow_tracer=ShadowTracer)
            for each in variants
            if kernel_name == "finish_tiles" and each.has_shadows
        ]
    if kind is Ref:
        return list(CONSTANTS.get(name, (False, True)))
    if kind is UntypedArray:
        return [ti.ndarray(ti.u64, 1)]
    return [1 if kind is I32 else 1.0 if kind is F32 else UNUSED_ARRAY]


def list_presets(arguments: tuple[Any, ...]) -> list[features.Features]:
    values = [getattr(argument, "features", argument) for argument in arguments]
    return [value for value in values if isinstance(value, features.Features)]


def is_valid_variant(arguments: tuple[Any, ...]) -> bool:
    """Surface AOVs need a preset that has materials."""
    has_surface_aovs = any(getattr(argument, "is_enabled", False) for argument in arguments)
    has_materials = all(preset.level >= features.BASIC for preset in list_presets(arguments))
    return has_materials or not has_surface_aovs


def describe_constants(arguments: tuple[Any, ...]) -> str:
    return " ".join(
        f"preset {preset.level}{'+' * preset.has_non_mesh_primitives}"
        + " shadow rays" * preset.traces_shadows
        + " fixed function" * preset.has_fixed_function
        for preset in list_presets(arguments)
    )


def assemble(path: Path) -> list[int]:
    """Return the largest local bytes, spilled bytes and register count of a module's tasks."""
    bundled = Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin/ptxas")
    command = [shutil.which("ptxas") or next(bundled), "-v", "-arch=sm_90", path, "-o", os.devnull]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return np.array(RESOURCES.findall(log), int).max(axis=0).tolist()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="compile the kernels whose name matches this")
    parser.add_argument("--shard", type=int, nargs=2, default=(0, 1), metavar=("INDEX", "COUNT"))
    options, ptx_directory = parser.parse_args(), get_ptx_directory()
    tr.init("cuda")
    variants = []
    for kernel in (each for each in find_kernels() if re.search(options.only, each.name)):
        _, *parameters, _ = inspect.get_annotations(kernel._function).items()
        choices = [list_arguments(kernel.name, *parameter) for parameter in parameters]
        combinations = filter(is_valid_variant, itertools.product(*choices))
        variants += [(kernel, arguments) for arguments in combinations]
    print(f"{'kernel (sm_90); + has non-mesh primitives':48} registers  local bytes  spilled")
    max_registers = 0
    for kernel, arguments in variants[options.shard[0] :: options.shard[1]]:
        with acquire_device() as device:
            kernel(device, *arguments)
        local_bytes, spilled_bytes, registers = assemble(max(ptx_directory.glob("*.ptx")))
        name = f"{kernel.name} {describe_constants(arguments)}"
        print(f"{name:48}{registers:10}{local_bytes:13}{spilled_bytes:9}", flush=True)
        max_registers = max(max_registers, registers)
    print(f"at most {max_registers} registers; the limit is {MAX_REGISTERS}")
    return int(not 0 < max_registers <= MAX_REGISTERS)


if __name__ == "__main__":
    sys.exit(main())
