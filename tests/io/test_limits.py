"""Oversized input is rejected quickly, before it exhausts memory or gets the process killed."""

import json
import re
import subprocess
import sys

import pytest

import ti_render as tr
from tests.support.gltf_builder import GltfBuilder
from ti_render.core import memory

if sys.platform != "linux":
    pytest.skip("only Linux enforces a cap on memory", allow_module_level=True)

from tests.io import oversized_run


@pytest.fixture(scope="module")
def results(tmp_path_factory, child_environment):
    directory = tmp_path_factory.mktemp("oversized")
    command = [sys.executable, oversized_run.__file__]
    subprocess.run(command, cwd=directory, env=child_environment, check=True, timeout=600)
    return json.loads((directory / "results.json").read_text())


def test_oversized_requests_are_rejected_quickly(results):
    """One test, so that parallel runs start one child."""
    failures = {}
    for name, (_, error_pattern, library) in oversized_run.CASES.items():
        text, seconds = results[name]
        is_rejected = re.match(f"(Error|AssetWarning): .*{error_pattern}", text)
        if library not in text and (not is_rejected or "out of memory" in text or seconds > 5):
            failures[name] = results[name]
    assert not failures


@pytest.mark.parametrize(
    ("limit", "available_bytes"), [("max\n", 6 << 30), (f"{4 << 30}\n", 3 << 30), ("", 6 << 30)]
)
def test_available_memory_is_the_minimum_of_host_and_cgroup(monkeypatch, limit, available_bytes):
    files = {
        "/proc/meminfo": f"MemAvailable:  {4 << 20} kB\nSwapFree:  {2 << 20} kB\n",
        "/proc/self/status": f"RssAnon:\t {1 << 20} kB\n",
        "/sys/fs/cgroup/memory.max": limit,
    }
    monkeypatch.setattr(memory, "_read_text", lambda path: files.get(path, ""))
    monkeypatch.setattr("resource.getrlimit", lambda _: (-1, -1))
    memory.check_available(available_bytes, "this")
    with pytest.raises(
        tr.Error, match=f"this needs about 8.0 GiB .* {available_bytes >> 30}.0 GiB is free"
    ):
        memory.check_available(8 << 30, "this")


def test_memory_error_becomes_tr_error(tmp_path, monkeypatch):
    def raise_memory_error(*_):
        raise MemoryError

    builder = GltfBuilder(tmp_path)
    monkeypatch.setattr("ti_render.io.gltf.container.unpack", raise_memory_error)
    with pytest.raises(tr.Error, match=r"model\.glb: out of memory"):
        builder.load()
    monkeypatch.setattr("ti_render.rendering.renderer.rasterize_frame", raise_memory_error)
    with pytest.raises(tr.Error, match="out of memory"):
        tr.render(tr.Scene())


def test_transforms_compose_at_the_maximum_node_depth(tmp_path):
    builder, step = GltfBuilder(tmp_path), {"translation": [1, 0, 0]}
    builder.json["nodes"] = [{**step, "children": [n]} for n in range(1, 10_000)]
    builder.add_mesh_node()
    assert builder.load().bounds[0].tolist() == [9999, 0, 0]
