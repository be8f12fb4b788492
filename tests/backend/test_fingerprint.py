"""A kernel's fingerprint changes with everything that it depends on, and with nothing else."""

import importlib
import linecache
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import ti_render as tr
from tests.support import probe_kernel
from ti_render.backend import schedule
from ti_render.backend.taichi_internal import compiler, fingerprint
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.taichi_internal.loader import KernelLoader
from ti_render.backend.taichi_internal.pages import Pages
from ti_render.backend.types import ti

FLOATS = compiler.ArrayType(np.dtype(np.float32))


@pytest.fixture
def import_probe(tmp_path):
    def import_probe(old="", new=""):
        assert old in probe_kernel.SOURCE
        path = tmp_path / "probe.py"
        path.write_text(probe_kernel.SOURCE.replace(old, new))
        linecache.cache.pop(str(path), None)
        return probe_kernel.import_probe(path)

    yield import_probe
    sys.modules.pop(probe_kernel.MODULE_NAME, None)


@pytest.fixture
def compute_digest(device):
    loader = device.get_or_create(KernelLoader)
    if not loader._slot_keys:
        pytest.skip("the kernel cache is disabled")

    def compute_digest(module, sign=1, values=FLOATS):
        variant = module.transform.create_variant([schedule.CPU, sign, values, None])
        result = loader.compute_fingerprint(variant)
        return result and result.digest

    return compute_digest


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("ti.sin", "ti.cos"),
        ("SCALE * value", "SCALE + value"),
        ("SCALE = 2.0", "SCALE = 2"),
        ("return 10.0", "return 11.0"),
        ("value: F32", "value: Ref"),
    ],
)
def test_edit_to_a_dependency_changes_the_digest(import_probe, compute_digest, old, new):
    assert compute_digest(import_probe()) not in (None, compute_digest(import_probe(old, new)))


@pytest.mark.parametrize(
    ("old", "new"), [("UNUSED = 1", "UNUSED = 2"), ("UNUSED = 1", "def unused():\n    pass\n\n")]
)
def test_unrelated_edit_keeps_the_digest(import_probe, compute_digest, old, new):
    expected = compute_digest(import_probe())
    assert expected is not None and compute_digest(import_probe(old, new)) == expected


def test_each_patched_constant_has_its_own_digest(import_probe, compute_digest):
    module, digests = import_probe(), set()
    values = [2.0, 2, True, -0.0, 0.0, (2,), [2], {2: 1}, {1: 2}, np.float32(2), ti.f32, ti.i32]
    values += [np.zeros(2000), np.eye(1, 2000, 1000)[0], ti.Vector([1, 2]), ti.Vector([1, 3])]
    for module.SCALE in values:
        digests.add(compute_digest(module))
    assert None not in digests and len(digests) == len(values)


def test_constants_array_types_and_settings_change_the_digest(
    import_probe, compute_digest, monkeypatch
):
    module = import_probe()
    digests = [compute_digest(module), compute_digest(module, sign=-1)]
    digests.append(compute_digest(module, values=compiler.ArrayType(np.dtype(np.int32))))
    digests += [compute_digest(module, values=Pages([None] * count)) for count in (2, 3)]
    monkeypatch.setattr(ti.cfg, "check_out_of_bound", not ti.cfg.check_out_of_bound, raising=False)
    digests.append(compute_digest(module))
    assert None not in digests and len(set(digests)) == len(digests)


@pytest.mark.parametrize("value", [lambda: 2, os, os.getpid, object(), Path("a")])
def test_foreign_code_and_unknown_objects_have_no_digest(import_probe, compute_digest, value):
    module = import_probe()
    module.SCALE = value
    assert compute_digest(module) is None


def test_user_shader_has_no_digest(import_probe, compute_digest):
    @tr.surface_shader
    def paint(surface):
        surface.alpha = 0.5

    assert compute_digest(import_probe(), sign=paint.code) is None


def test_every_kernel_in_the_package_has_a_digest():
    package_directory, kernels = Path(tr.__file__).parent, []
    for path in package_directory.rglob("*.py"):
        if "\n@Kernel\n" in path.read_text():
            parts = path.relative_to(package_directory.parent).with_suffix("").parts
            module = importlib.import_module(".".join(parts))
            kernels += [value for value in vars(module).values() if isinstance(value, Kernel)]
    assert len(kernels) > 30
    for kernel in kernels:
        variant = kernel.create_variant([])
        inputs = compiler.describe_arguments(variant)
        assert fingerprint.compute_fingerprint(variant.function, inputs).inlined_line_count > 0
