"""The kernel cache in new processes: reuse, and recovery from every kind of damage."""

import os
import shutil
import struct
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from tests.support import probe_kernel
from ti_render.backend import kernel_cache
from ti_render.backend.kernel_store import DIRECTORY_NAME, KernelStore
from ti_render.backend.taichi_internal import cache_index, cache_keys, machine_code

pytestmark = pytest.mark.skipif(not cache_keys.CAN_CAPTURE_KEYS, reason="only Taichi's own cache")

# Runs two variants of the probe kernel, checks them against NumPy, and counts front-end runs.
SCRIPT = """
import os, sys, threading
from pathlib import Path
import numpy as np
from tests.support.probe_kernel import import_probe
from ti_render.backend import runtime
from ti_render.backend.taichi_internal import compiler, machine_code
from ti_render.backend.types import ti

probe, function = import_probe(Path("probe.py")), np.sin
run_front_end, front_end_runs = compiler.run_front_end, []
compiler.run_front_end = lambda *each: (front_end_runs.append(1), run_front_end(*each))[1]
exec(os.environ.get("BEFORE", ""))
with runtime.acquire_device() as device:
    for sign in (1, -1):
        values = np.arange(100, dtype=np.float32)
        expected = sign * probe.SCALE * function(values + 0.5) + 10
        probe.transform(device, sign, values, 0.5)
        np.testing.assert_allclose(values, expected, atol=1e-2)
        exec(os.environ.get("AFTER_EACH", ""))
print(len(front_end_runs))
exec(os.environ.get("AFTER", ""))
ti.reset()
"""
OWN_RUNTIME = """
ti.init(arch=getattr(ti, os.environ["TI_RENDER_BACKEND"]), random_seed=5)
ti.field(int, 3).fill(1)  # a kernel, so that Taichi has already read its index
"""


class Run(NamedTuple):
    front_end_count: int
    has_logged_notice: bool


COLD, WARM = Run(2, True), Run(0, False)


@pytest.fixture
def cache_directory(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def run_kernels(run_python, cache_directory, tmp_path):
    (tmp_path / "probe.py").write_text(probe_kernel.SOURCE)
    (tmp_path / "script.py").write_text(SCRIPT)

    def run_kernels(**variables):
        variables.setdefault("TI_OFFLINE_CACHE_FILE_PATH", str(cache_directory))
        result = run_python("script.py", **variables)
        return Run(int(result.stdout.split()[-1]), "compiling kernels" in result.stderr)

    return run_kernels


@pytest.fixture
def _require_machine_code(backend):
    if backend != "cpu" or machine_code.describe_cpu() is None:
        pytest.skip("machine code is cached only on x86-64 Linux")


def list_files(directory):
    return sorted(path for path in directory.rglob("*") if path.is_file())


def zero_middle_bytes(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 16] = bytes(16)
    path.write_bytes(data)


def test_warm_process_skips_the_front_end_for_any_thread_count(run_kernels, tmp_path):
    assert run_kernels(TI_CPU_MAX_NUM_THREADS="1") == COLD
    assert run_kernels(TI_CPU_MAX_NUM_THREADS="3") == WARM
    assert {path.name for path in tmp_path.iterdir()} == {"cache", "probe.py", "script.py"}


def test_edited_source_and_patched_constant_are_compiled_again(run_kernels, tmp_path):
    run_kernels()
    assert run_kernels(BEFORE="probe.SCALE = 3.0") == COLD
    path, status = tmp_path / "probe.py", (tmp_path / "probe.py").stat()
    path.write_text(probe_kernel.SOURCE.replace("ti.sin", "ti.cos"))  # of the same size and age
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert run_kernels(BEFORE="function = np.cos") == COLD


@pytest.mark.parametrize(
    "damage", [os.unlink, lambda path: os.truncate(path, 40), zero_middle_bytes]
)
def test_damaged_kernel_files_are_compiled_and_saved_again(run_kernels, cache_directory, damage):
    run_kernels()
    for path in list_files(cache_directory):
        if path.suffix in (".tic", ".code"):
            damage(path)
    assert run_kernels() == COLD
    assert run_kernels() == WARM


def test_cache_recovers_when_every_file_is_truncated(run_kernels, cache_directory):
    run_kernels()
    for path in list_files(cache_directory):
        os.truncate(path, path.stat().st_size // 2)
    assert run_kernels() == COLD
    assert run_kernels() == WARM


def test_swapped_files_are_rejected(run_kernels, cache_directory):
    run_kernels()
    for suffix in (".key", ".code"):
        paths = sorted((cache_directory / DIRECTORY_NAME).glob(f"*{suffix}"))
        contents = [path.read_bytes() for path in paths]
        for path, data in zip(paths, reversed(contents), strict=True):
            path.write_bytes(data)
    assert run_kernels().front_end_count >= 2
    assert run_kernels() == WARM


def test_files_left_in_slots_are_never_run(run_kernels, cache_directory):
    run_kernels()
    kernel_path = min(cache_directory.glob("*.tic"))
    for entry in cache_index.read_index(cache_directory):
        if entry.is_slot:
            shutil.copy(kernel_path, cache_index.get_kernel_path(cache_directory, entry.key))
    assert run_kernels().front_end_count == 2


def test_cache_can_be_deleted_while_a_process_runs(run_kernels):
    run_kernels()
    delete = "import shutil; shutil.rmtree(ti.cfg.offline_cache_file_path, ignore_errors=True)"
    assert run_kernels(AFTER_EACH=delete).front_end_count == 1


def test_concurrent_processes_share_one_cache(run_kernels):
    scales = [f"probe.SCALE = {scale}" for scale in (2.0, 2.0, 3.0)]
    with ThreadPoolExecutor(len(scales)) as executor:
        list(executor.map(lambda scale: run_kernels(BEFORE=scale), scales))
    # A process that finds Taichi's lock held may save or load nothing, but must still be correct.
    run_kernels(BEFORE=scales[-1])
    assert run_kernels(BEFORE=scales[-1]) == WARM


@pytest.mark.usefixtures("_require_machine_code")
def test_concurrent_processes_compile_each_variant_once(run_kernels):
    run_kernels()  # adds the slots, which needs Taichi's lock
    # The sleep makes the compilations overlap. No process exits, which also needs that lock.
    before = """
import time
from ti_render.backend.taichi_internal import loader
loader._LOCK_TIMEOUT_SECONDS_PER_LINE, probe.SCALE = 100, 3.0
count_and_run = compiler.run_front_end
compiler.run_front_end = lambda *each: (time.sleep(0.5), count_and_run(*each))[1]
"""
    after = "sys.stdout.flush(); os._exit(0)"
    with ThreadPoolExecutor(2) as executor:
        runs = list(executor.map(lambda _: run_kernels(BEFORE=before, AFTER=after), range(2)))
    assert sum(run.front_end_count for run in runs) == 2


def test_store_lock_times_out_and_leaves_no_file(tmp_path):
    store = KernelStore(tmp_path)
    store.write("a", b"")
    with store.lock("b", 10), store.lock("b", 0.01):
        assert len(list_files(tmp_path)) == 2
    assert [path.name for path in list_files(tmp_path)] == ["a"]


@pytest.mark.usefixtures("_require_machine_code")
def test_machine_code_is_saved_without_a_normal_exit(run_kernels, cache_directory):
    assert run_kernels(AFTER="sys.stdout.flush(); os._exit(0)") == COLD
    assert not list(cache_directory.glob("*.tic"))
    assert run_kernels() == WARM


@pytest.mark.usefixtures("_require_machine_code")
def test_machine_code_for_another_cpu_is_not_loaded(run_kernels, cache_directory):
    run_kernels(BEFORE="machine_code.describe_cpu()['model'] = '999'")
    assert run_kernels().front_end_count >= 2
    assert len(list(cache_directory.rglob("*.code"))) == 4
    assert run_kernels(BEFORE="machine_code.describe_cpu = lambda: None") == WARM  # from the IR


@pytest.mark.usefixtures("_require_machine_code")
@pytest.mark.parametrize("can_unshare", [True, False])
def test_other_threads_keep_their_working_directory(run_kernels, can_unshare):
    watch = f"""
if not {can_unshare}:
    del os.unshare
directories = {{os.getcwd()}}
def watch():
    while True:
        directories.add(os.getcwd())
threading.Thread(target=watch, daemon=True).start()
"""
    assert run_kernels(BEFORE=watch, AFTER="assert len(directories) == 1") == COLD
    assert run_kernels(BEFORE=watch) == WARM


def test_read_only_cache_is_used(run_kernels, cache_directory):
    run_kernels()
    expected = list_files(cache_directory)
    # Permissions do not stop root, so the check is patched.
    deny = (
        "access = os.access; os.access = lambda path, mode: mode != os.W_OK and access(path, mode)"
    )
    assert run_kernels(BEFORE=deny) == WARM
    assert run_kernels(BEFORE=f"{deny}; probe.SCALE = 3.0").front_end_count == 2
    assert list_files(cache_directory) == expected


@pytest.mark.parametrize("max_file_size", [0, 1000])
def test_cache_recovers_after_a_full_disk(run_kernels, max_file_size):
    limit = f"import resource as r; r.setrlimit(r.RLIMIT_FSIZE, ({max_file_size},) * 2)"
    assert run_kernels(AFTER_EACH=limit).front_end_count >= 2
    run_kernels()
    assert run_kernels() == WARM


def test_cache_works_under_the_users_own_runtime(run_kernels):
    assert run_kernels(BEFORE=OWN_RUNTIME) == COLD
    assert run_kernels(BEFORE=OWN_RUNTIME) == WARM


def test_disabled_cache_stays_empty(run_kernels, cache_directory):
    assert run_kernels(TI_OFFLINE_CACHE="0") == Run(2, False)
    assert list_files(cache_directory) == []


def test_index_round_trips_and_every_truncation_is_detected(run_kernels, cache_directory):
    run_kernels()
    index_path = cache_directory / cache_index.INDEX_NAME
    expected, entries = index_path.read_bytes(), cache_index.read_index(cache_directory)
    cache_index.write_index(cache_directory, entries)
    assert index_path.read_bytes() == expected
    cache_index.write_index(cache_directory, entries[:2])
    for size in reversed(range(index_path.stat().st_size)):
        os.truncate(index_path, size)
        assert cache_index.read_index(cache_directory) is None


def test_cache_is_not_modified_while_another_process_holds_the_lock(tmp_path):
    files = {"ticache.lock": b"", "ticache.tcb": struct.pack("=Q", 200), "T0.tic": b"TIC"}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    kernel_cache.remove_damaged_entries(tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == files


def test_store_evicts_the_least_recently_used_files(tmp_path):
    store = KernelStore(tmp_path)
    for age, name in enumerate("abc", 1):
        store.write(name, bytes(10_000))
        os.utime(tmp_path / DIRECTORY_NAME / name, (age, age))
    store.read("a")
    store.evict_least_recently_used(25_000)
    assert [name for name in "abc" if store.read(name)] == ["a", "c"]


@pytest.mark.parametrize(
    ("vendor", "family", "model", "extra_flags", "expected"),
    [
        ("AuthenticAMD", 25, 1, "avx2", True),
        ("AuthenticAMD", 25, 1, "", False),
        ("AuthenticAMD", 21, 96, "avx2", False),
        ("GenuineIntel", 6, 0x9E, "avx2", True),
        ("GenuineIntel", 6, 0x6A, "avx2", False),  # Ice Lake, with AVX-512 masked
        ("GenuineIntel", 6, 0x6A, "avx2 avx512f avx512vl avx512bw avx512dq", True),
        ("CentaurHauls", 7, 1, "avx2", False),
    ],
)
def test_cpu_with_masked_features_gets_no_machine_code(
    vendor, family, model, extra_flags, expected
):
    flags = f"fma f16c bmi1 bmi2 abm movbe {extra_flags}"
    cpu = {"vendor_id": vendor, "cpu family": str(family), "model": str(model), "flags": flags}
    assert machine_code.has_model_features(cpu) == expected


@pytest.mark.parametrize(
    ("line", "is_accepted"),
    [
        ("vmulps\t%ymm0, %ymm0, %ymm0", True),
        ("callq\tsinf@PLT", True),
        ("mulps\t%xmm0, %xmm0", False),
        ("vgf2p8affineqb\t$0, %xmm0, %xmm0, %xmm0", False),
        (".bss", False),
        ("callq\tsinf", False),
        ("leaq\tundefined+8(%rip), %rax", False),
        ("leaq\tk_kernel_0_serial+8(%rip), %rax", True),
        (".quad\t-1", True),
        (".quad\tk_kernel_0_serial", False),
        (".p2align\t12", False),
        ("movq\tvalue@GOTTPOFF(%rip), %rax", False),
    ],
)
def test_unsuitable_assembly_is_rejected(monkeypatch, line, is_accepted):
    monkeypatch.setattr(machine_code, "describe_cpu", lambda: {"flags": "avx2"})
    assembly = f"\t.globl\tk_kernel_0_serial\nk_kernel_0_serial:\n\t{line}\n\tretq\n"
    assert (machine_code.prepare_assembly(assembly, "k") is not None) == is_accepted
