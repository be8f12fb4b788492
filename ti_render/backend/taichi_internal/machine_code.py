"""Captures the assembly that Taichi can print, and makes it position-independent.

Taichi's cache holds LLVM IR, from which every process generates machine code again. `object_code`
turns the result of this module into a kernel file that skips that. It is for x86-64 Linux only.
"""

import contextlib
import functools
import itertools
import os
import platform
import re
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ti_render.backend.taichi_internal.cache_keys import set_log_level
from ti_render.backend.taichi_internal.object_code import Assembly

_REQUIRED_FLAGS = {"avx2", "fma", "f16c", "bmi1", "bmi2", "abm", "movbe"}
# Intel models for which LLVM 15 assumes AVX-512.
_AVX512_MODELS = {0x55, 0x57, 0x66, 0x6A, 0x6C, 0x7D, 0x7E, 0x85, 0x8C, 0x8D, 0x8F, 0xA7}
_AVX512_FLAGS = {"avx512f", "avx512vl", "avx512bw", "avx512dq"}
_OPTIONAL_INSTRUCTIONS = {
    "gfni": "gf2p8",
    "sse4a": r"extrq|insertq|movnts[sd]",
    "avx512vbmi": r"vperm[it]?2?b\t|vpmultishift",
    "avx512_vbmi2": r"vpsh[lr]dv?[wdq]\t",
    "avx512_vpopcntdq": "vpopcnt",
}
# LLVM targets plain SSE2 on a CPU that it does not know, while its JIT would use AVX.
_SSE_ARITHMETIC = re.compile(r"\n\t(?:(?:add|sub|mul|div)[sp]s|cvt|padd|pshuf)")
_AVX_INSTRUCTION = re.compile(r"\n\tv\w+\t")
_UNUSED_DIRECTIVE = re.compile(
    r"^\t\.(?:cfi_\w+|globl|weak|hidden|file|ident|type|size|text|"
    r'section\t"?\.(?:text|rodata|data\.rel\.ro|note))\b.*\n',
    re.M,
)
_OTHER_SECTION = re.compile(r"^\t\.(?:section|data|bss|comm|lcomm)\b|@(?!PLT|GOTPCREL\()", re.M)
_STRING_OR_IMPORT = re.compile(r"\t\.asci[iz]\t.*|([A-Za-z_.][\w.$]*)@(PLT|GOTPCREL)")
# Absolute addresses and stricter alignments would be wrong in a copy of the code.
_IMMOVABLE = re.compile(r"\n\t(?:\.quad\t|movabsq\t\$)[^-\d]|\n\t\.p2align\t(?:[89]|\d\d)")
_LABEL = re.compile(r"\n([^\s:]+):")
_BRANCH_TARGET = re.compile(r"\n\t(?:callq|j\w+)\t([^*\s]+)")
_ADDRESSED_SYMBOL = re.compile(r"[ \t*]([A-Za-z_.][\w.$]*)[-+\d]*\(%rip\)")


@functools.cache
def describe_cpu() -> dict[str, str] | None:
    """Return what identifies this CPU, or `None` if printed assembly is not known to run on it.

    Taichi prints assembly for the CPU's model, ignoring any features that a hypervisor has masked.
    """
    if sys.platform != "linux" or platform.machine() != "x86_64":
        return None
    try:
        with Path("/proc/cpuinfo").open() as file:
            lines = [line.partition(":") for line in itertools.takewhile(str.strip, file)]
        fields = {name.strip(): value.strip() for name, _, value in lines}
        cpu = {name: fields[name] for name in ("vendor_id", "cpu family", "model", "flags")}
        return cpu if has_model_features(cpu) else None
    except (OSError, KeyError, ValueError):
        return None


def has_model_features(cpu: dict[str, str]) -> bool:
    """Return whether `cpu` has the features that LLVM uses freely on its model."""
    family, flags = int(cpu["cpu family"]), set(cpu["flags"].split())
    if cpu["vendor_id"] == "GenuineIntel" and family == 6:
        needs_avx512 = int(cpu["model"]) in _AVX512_MODELS
        return flags >= _REQUIRED_FLAGS | (_AVX512_FLAGS if needs_avx512 else set())
    return cpu["vendor_id"] == "AuthenticAMD" and family >= 0x17 and flags >= _REQUIRED_FLAGS


def can_capture_assembly() -> bool:
    return threading.active_count() == 1 or _can_unshare_working_directory()


def capture_assembly(config: Any, compile_source: Callable[[], Any]) -> tuple[Any, str | None]:
    """Return the result of `compile_source`, and its assembly unless Taichi had it cached.

    Taichi prints assembly only into the working directory. So the compiler runs on a thread with a
    working directory of its own, or, where the system forbids that, only if no other thread exists.
    """
    with tempfile.TemporaryDirectory(prefix="ti_render-") as directory, set_log_level("error"):
        config.print_kernel_asm = True
        try:
            run = functools.partial(_call_in_directory, directory, compile_source)
            binary = _call_on_unshared_thread(run) if _can_unshare_working_directory() else run()
        finally:
            config.print_kernel_asm = False
        assembly = "".join(path.read_text() for path in Path(directory).glob("*.s"))
    is_complete = assembly.endswith('".note.GNU-stack","",@progbits\n')  # the disk may be full
    return binary, assembly if is_complete else None


def prepare_assembly(assembly: str, kernel_name: str) -> Assembly | None:
    """Return code that runs the kernel's tasks, or `None` if `assembly` is unsuitable."""
    flags = (describe_cpu() or {}).get("flags", "").split()
    missing = "|".join(names for flag, names in _OPTIONAL_INSTRUCTIONS.items() if flag not in flags)
    if missing and re.search(rf"\n\tv?(?:{missing})", assembly):
        return None
    if _SSE_ARITHMETIC.search(assembly) and not _AVX_INSTRUCTION.search(assembly):
        return None
    tasks = re.findall(rf"^\t\.globl\t({kernel_name}_kernel_(\d+)_\w+)$", assembly, re.M)
    tasks.sort(key=lambda task: int(task[1]))
    if not tasks or [int(index) for _, index in tasks] != list(range(len(tasks))):
        return None
    calls = "".join(f"\tmovq\t%rbx, %rdi\n\tcallq\t{name}\n" for name, _ in tasks)
    entry_point = f"\tpushq\t%rbx\n\tmovq\t%rdi, %rbx\n{calls}\tpopq\t%rbx\n\tretq\n"
    return _merge_sections(entry_point + assembly)


def _merge_sections(assembly: str) -> Assembly | None:
    """Return `assembly` as one section, or `None` if it has writable data or needs relocations.

    The code uses 32-bit offsets, but the JIT may map sections and libraries any distance apart. So
    constants move into the text section, with a 64-bit address for each symbol that it imports.
    """
    text = _UNUSED_DIRECTIVE.sub("", assembly)
    if _OTHER_SECTION.search(text) or _IMMOVABLE.search(text):
        return None
    imports: set[str] = set()

    def redirect_import(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0]
        imports.add(match[1])
        return f".L{match[2]}_{match[1]}"

    lines = text.split("\n")
    text = "\n".join(
        _STRING_OR_IMPORT.sub(redirect_import, line) if "@" in line else line for line in lines
    )
    text += "".join(f".LPLT_{name}: jmpq *.LGOTPCREL_{name}(%rip)\n" for name in sorted(imports))
    defined = {*_LABEL.findall(text), *(f".LGOTPCREL_{name}" for name in imports)}
    used = {*_BRANCH_TARGET.findall(text), *_ADDRESSED_SYMBOL.findall(text)}
    return Assembly(text, sorted(imports)) if used <= defined else None


def _call_in_directory[T](directory: str, function: Callable[[], T]) -> T:
    previous_directory = os.open(".", os.O_PATH)  # it may have no name any more
    try:
        os.chdir(directory)
        return function()
    finally:
        os.fchdir(previous_directory)
        os.close(previous_directory)


def _call_on_unshared_thread[T](function: Callable[[], T]) -> T:
    from concurrent.futures import ThreadPoolExecutor  # deferred: a warm process does not need it

    with ThreadPoolExecutor(1) as executor:
        executor.submit(os.unshare, os.CLONE_FS).result()
        return executor.submit(function).result()


@functools.cache
def _can_unshare_working_directory() -> bool:
    """Docker's default seccomp profile forbids `unshare`."""
    with contextlib.suppress(OSError, AttributeError, RuntimeError):
        return _call_on_unshared_thread(lambda: True)
    return False
