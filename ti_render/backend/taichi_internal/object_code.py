"""Assembles x86-64 code with Taichi's JIT, and packs the bytes into a kernel file.

A kernel file holds LLVM IR. Ours is one function that jumps to module-level assembly. Parsing a
large kernel's assembly takes 60 ms, so the cache holds its bytes instead, as a string directive.
"""

import ctypes
import json
from collections.abc import Callable
from typing import Any, NamedTuple

from ti_render.backend.taichi_internal import cache_index
from ti_render.backend.types import ti

_MODULE_TEMPLATE = """\
target datalayout = "e-m:e-p270:32:32-p271:32:32-p272:64:64-i64:64-f80:128-n8:16:32:64-S128"
target triple = "x86_64-pc-linux-gnu"
module asm "{assembly}"
declare hidden void @entry(i8*)
define void @run_tasks(i8* %context) nounwind {{
  call void @entry(i8* %context)
  ret void
}}
"""
_SECTION_START = ".text\n.p2align 7\n"  # aligned as strictly as any constant
_EXPORT_TEMPLATE = """
entry: movabsq ${address}, %rax
leaq .Lcode_start(%rip), %rcx
movq %rcx, (%rax)
leaq .Lcode_end(%rip), %rcx
movq %rcx, 8(%rax)
retq
"""
_ESCAPED_BYTES = {byte: f"\\{byte:03o}" for byte in b'\0\n\r"\\\xff'}


class Assembly(NamedTuple):
    """Position-independent code that starts with its entry point.

    Attributes:
        text: Instructions and constants, with no section directives and no relocations.
        imports: The symbols whose addresses the code reads from `.LGOTPCREL_<symbol>`.
    """

    text: str
    imports: list[str]


def create_kernel_file(
    program: Any, load_kernel: Callable[[bytes], Any], assembly: Assembly, is_array: list[bool]
) -> bytes:
    """Return a kernel file that runs `assembly`. If `load_kernel` fails, it holds the text.

    Args:
        is_array: For each parameter that the kernel declared, whether it is an array.
    """
    import_table = "".join(f".LGOTPCREL_{name}: .quad {name}\n" for name in assembly.imports)
    body = f"{assembly.text}\n.p2align 3\n.Lcode_end:\n{import_table}"
    bounds = (ctypes.c_uint64 * 2)()
    # The only task of this kernel writes the addresses at which the JIT has put the code.
    export_task = _EXPORT_TEMPLATE.format(address=ctypes.addressof(bounds))
    exporter = f"{_SECTION_START}.Lcode_start:\n{body}{export_task}"
    if (binary := load_kernel(_pack_assembly(exporter, []))) is None:
        return _pack_assembly(f"{_SECTION_START}entry:\n{body}", is_array)
    _launch_without_arguments(program, binary)
    code = ctypes.string_at(bounds[0], bounds[1] - bounds[0])
    literal = code.decode("latin-1").translate(_ESCAPED_BYTES)
    return _pack_assembly(f'{_SECTION_START}entry: .ascii "{literal}"\n{import_table}', is_array)


def _launch_without_arguments(program: Any, binary: Any) -> None:
    def generate_body(source: Any) -> None:
        source.finalize_rets()
        source.finalize_params()

    source = program.create_kernel(generate_body, "export_code", ti._lib.core.AutodiffMode.NONE)
    program.launch_kernel(binary, source.make_launch_context())


def _pack_assembly(text: str, is_array: list[bool]) -> bytes:
    module = _MODULE_TEMPLATE.format(assembly=text.replace("\\", "\\5C").replace('"', "\\22"))
    return cache_index.pack_kernel_file(
        int(ti.x64), _create_metadata(is_array), module.encode("latin-1")
    )


def _create_metadata(is_array: list[bool]) -> bytes:
    """Taichi's CPU launcher reads only the tasks' names, and which parameters are arrays."""
    parameter = {
        "dt_": {"ptr_": {"content": {"type": 5}, "type_kind": 0}},
        "element_shape": [],
        **dict.fromkeys(("format", "ptype", "total_dim"), 0),
        **dict.fromkeys(("is_argpack", "needs_grad"), False),
    }
    empty_struct = {"content": {"elements_": [], "layout_": "none"}, "type_kind": 3}
    task = {"block_dim": 0, "dynamic_shared_array_bytes": 0, "grid_dim": 0, "name": "run_tasks"}
    metadata = {
        "args": [
            {"key": [index], "value": {**parameter, "is_array": flag}}
            for index, flag in enumerate(is_array)
        ],
        "compiled_data": {"tasks": [task]},
        "rets": [],
        **dict.fromkeys(("args_size", "ret_size"), 0),
        **dict.fromkeys(("args_type", "ret_type"), empty_struct),
    }
    return json.dumps(metadata, separators=(",", ":")).encode()
