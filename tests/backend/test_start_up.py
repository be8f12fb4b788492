"""Importing, choosing a backend, and sharing Taichi with the user: mostly in new processes."""

import os
import sys

import numpy as np
import pytest
from PIL import Image

import ti_render as tr
from tests.support.scenes import assert_frames_close, make_phong_scene, render_frame
from ti_render.backend import runtime
from ti_render.backend.platform.vulkan import VulkanDevice

NO_VULKAN = dict.fromkeys(("VK_ICD_FILENAMES", "VK_DRIVER_FILES"), "absent.json")
UNAVAILABLE_BACKEND = "cuda" if sys.platform == "darwin" else "metal"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's library loader")

SAVE_FRAME_SOURCE = """
import numpy as np
from tests.support.scenes import make_phong_scene, render_frame

def save(path):
    frame = render_frame(make_phong_scene(), size=(130, 100), msaa=4)
    np.savez(path, **{name: frame[name] for name in frame.outputs})
"""


def assert_saved_frame_matches(path):
    with np.load(path) as saved:
        assert_frames_close(saved, render_frame(make_phong_scene(), size=(130, 100), msaa=4))


@pytest.mark.parametrize(
    ("available", "has_gpu", "expected"),
    [
        ({"cuda", "vulkan"}, True, "cuda"),
        ({"vulkan"}, True, "vulkan"),
        ({"vulkan"}, False, "cpu"),
        ({"metal"}, False, "metal"),
        (set(), True, "cpu"),
    ],
)
def test_auto_prefers_a_real_gpu_and_never_software_vulkan(
    monkeypatch, available, has_gpu, expected
):
    devices = [VulkanDevice("llvmpipe", False, 0)] + [VulkanDevice("a card", True, 0)] * has_gpu
    monkeypatch.setattr(runtime, "is_available", available.__contains__)
    monkeypatch.setattr(runtime.vulkan, "list_vulkan_devices", lambda: devices)
    monkeypatch.setattr(runtime.vulkan, "GPU_DEVICE_PATHS", ["."])
    assert runtime.select_backend() == expected


def test_running_backend_is_kept(backend):
    assert tr.init() == tr.init("auto") == tr.init(backend) == backend
    with pytest.raises(tr.Error, match=f"already running on {backend}"):
        tr.init("vulkan" if backend == "cpu" else "cpu")


def test_import_is_silent_and_unavailable_backend_has_no_fallback(run_script, tmp_path):
    (tmp_path / "a.obj").write_text("v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n")
    source = f"""
import os, sys
import ti_render as tr

scene = tr.load("a.obj")
tr.framing_camera(scene), scene.bounds
assert "taichi" not in sys.modules
assert all(hasattr(tr, name) for name in tr.__all__)
assert os.environ["TI_SKIP_VERSION_CHECK"] == "ON"

def get_error_message(call, *arguments):
    try:
        call(*arguments)
    except tr.Error as error:
        return str(error)

message = get_error_message(tr.init, "{UNAVAILABLE_BACKEND}")
assert "{UNAVAILABLE_BACKEND} backend is not available" in message
assert "vulkan backend is not available" in get_error_message(tr.init, "vulkan")
os.environ["TI_RENDER_BACKEND"] = "{UNAVAILABLE_BACKEND}"
assert "{UNAVAILABLE_BACKEND} backend is not available" in get_error_message(tr.render, scene)
os.environ["TI_RENDER_BACKEND"] = "fastest"
assert "TI_RENDER_BACKEND" in get_error_message(tr.render, scene)
os.environ["TI_ARCH"] = "vulkan"
assert tr.init("cpu") == "cpu"
"""
    result = run_script(source, TI_SKIP_VERSION_CHECK=None, **NO_VULKAN)
    assert (result.stdout, result.stderr) == ("", "")


def test_render_needs_no_display_opengl_or_vulkan(run_python, tmp_path):
    (tmp_path / "a.obj").write_text("v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n")
    command = "-m ti_render render a.obj -o a.png --size 64x48"
    result = run_python(*command.split(), TI_RENDER_BACKEND=None, **NO_VULKAN)
    assert result.stdout == ""
    assert all("compiling kernels" in line for line in result.stderr.splitlines())
    expected = tr.render(tr.load(tmp_path / "a.obj"), size=(64, 48)).color
    with Image.open(tmp_path / "a.png") as image:
        assert expected[..., 3].any()
        np.testing.assert_allclose(np.asarray(image, int), expected, atol=1)


@linux_only
def test_missing_libx11_error_names_the_package(run_python, tmp_path):
    (tmp_path / "libX11.so.6").touch()  # found first, and cannot be loaded
    result = run_python(
        "-m", "ti_render", "demo", "-o", "a.png", status=1, LD_LIBRARY_PATH=str(tmp_path)
    )
    (line,) = (result.stdout + result.stderr).splitlines()
    assert "libx11-6" in line


@pytest.mark.sweep
def test_cpu_and_vulkan_agree(run_script, tmp_path, backend):
    other_backend = "vulkan" if backend == "cpu" else "cpu"
    if not runtime.is_available(other_backend):
        pytest.skip("there is no Vulkan driver")
    source = f"{SAVE_FRAME_SOURCE}\nsave('a.npz')\nimport ti_render\nprint(ti_render.init())"
    assert run_script(source, TI_RENDER_BACKEND=other_backend).stdout.split() == [other_backend]
    assert_saved_frame_matches(tmp_path / "a.npz")


def test_user_runtime_is_joined_unmodified_and_can_restart(run_script, tmp_path, backend):
    source = f"""{SAVE_FRAME_SOURCE}
import taichi as ti
import ti_render as tr

@ti.kernel
def third(x: int) -> float:
    return x / 3

ti.init(arch=ti.cpu, default_fp=ti.f64, default_ip=ti.i64)
field = ti.field(float, ())
field[None] = 0.1
save("f64.npz")
assert tr.init() == "cpu"
assert field[None] == 0.1
assert abs(third(2**40) - 2**40 / 3) < 1e-3

scene, renderer = make_phong_scene(), tr.Renderer((32, 32))
before = renderer.render(scene).color
ti.init(arch=ti.{backend})
save("restarted.npz")
assert tr.init() == "{backend}"
assert np.abs(renderer.render(scene).color.astype(int) - before).mean() < 0.5
"""
    run_script(source)
    assert_saved_frame_matches(tmp_path / "f64.npz")
    assert_saved_frame_matches(tmp_path / "restarted.npz")


@linux_only
@pytest.mark.parametrize("threads", [None, "1"])
def test_worker_threads_are_pinned_only_when_they_use_every_core(run_script, threads):
    source = """
import os, ti_render as tr
tr.init("cpu")
affinities = [os.sched_getaffinity(int(task)) for task in os.listdir("/proc/self/task")]
print(sorted(core for mask in affinities if mask != os.sched_getaffinity(0) for core in mask))
"""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) != os.cpu_count() or len(cores) == 1:
        pytest.skip("needs the whole of a machine with several cores")
    pinned = run_script(source, TI_CPU_MAX_NUM_THREADS=threads).stdout.strip()
    assert pinned == str([] if threads else cores)
