"""Rules on the package's structure that import-linter cannot express."""

import ast
import re
from collections import Counter
from pathlib import Path

import ti_render

PACKAGE_DIRECTORY = Path(ti_render.__file__).parent
SOURCES = {
    path.relative_to(PACKAGE_DIRECTORY): path.read_text(encoding="utf-8")
    for path in PACKAGE_DIRECTORY.rglob("*.py")
}
PRIVATE_TAICHI_API = re.compile(
    r"\b(ti|taichi)\.(lang|_\w+|program|runtime)\b|\w\.program\b(?! im)"
)


def test_only_one_package_uses_taichis_private_api():
    directories = {path.parent for path, text in SOURCES.items() if PRIVATE_TAICHI_API.search(text)}
    assert directories == {Path("backend/taichi_internal")}


def test_no_directory_has_over_25_modules():
    counts = Counter(path.parent for path in SOURCES if path.name != "__init__.py")
    assert {directory: count for directory, count in counts.items() if count > 25} == {}


def test_no_kernel_has_over_10_parameters():
    counts = {
        f"{path}:{node.name}": len(node.args.args)
        for path, text in SOURCES.items()
        if "@Kernel" in text
        for node in ast.parse(text).body
        if isinstance(node, ast.FunctionDef) and "Kernel" in map(ast.unparse, node.decorator_list)
    }
    assert len(counts) > 30
    assert {kernel: count for kernel, count in counts.items() if count > 10} == {}
