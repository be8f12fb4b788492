"""`tr.init`'s choice of a backend and a GPU, with mock drivers."""

import ctypes
import os
from types import SimpleNamespace

import pytest

import ti_render as tr
from ti_render.backend import runtime
from ti_render.backend.platform import cuda, vulkan

NOT_INITIALIZED, NO_DEVICE = 3, 100  # CUresult


def mock_cuda_library(monkeypatch, **functions):
    monkeypatch.setattr(cuda, "_load_library", lambda: SimpleNamespace(**functions))


def test_a_cuda_driver_with_no_visible_device_is_unavailable(monkeypatch):
    mock_cuda_library(monkeypatch, cuInit=lambda _: NO_DEVICE)
    monkeypatch.setattr(runtime, "is_arch_supported", lambda _: True)
    assert not runtime.is_available("cuda")


def test_auto_tries_the_next_backend_when_one_fails_to_start(monkeypatch, caplog):
    def start_backend(backend):
        attempts.append(backend)
        if backend != "cpu":
            raise tr.Error(f"the {backend} backend failed to start: out of memory")

    attempts = []
    monkeypatch.setattr(runtime, "is_available", lambda backend: backend != "metal")
    monkeypatch.setattr(vulkan, "list_vulkan_devices", lambda: [vulkan.VulkanDevice("", True, 1)])
    monkeypatch.setattr(vulkan, "GPU_DEVICE_PATHS", ["."])
    monkeypatch.setattr(runtime, "_start_backend", start_backend)
    runtime._start_requested("auto", None)
    assert attempts == ["cuda", "vulkan", "cpu"]
    assert "cuda backend failed to start: out of memory" in caplog.text
    with pytest.raises(tr.Error, match="cuda backend failed"):
        runtime._start_requested("cuda", None)


@pytest.mark.parametrize(("visible", "expected"), [(None, "1"), ("4,GPU-ab12,0", "GPU-ab12")])
def test_gpu_index_counts_the_visible_devices(monkeypatch, visible, expected):
    mock_cuda_library(monkeypatch, cuCtxGetCurrent=lambda _: NOT_INITIALIZED)
    monkeypatch.setattr(os, "environ", {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})
    cuda.select_device(1)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == expected
    with pytest.raises(tr.Error, match=f"gpu=2 is not among CUDA_VISIBLE_DEVICES={expected}"):
        cuda.select_device(2)


def test_gpu_cannot_be_selected_after_start_up(monkeypatch):
    with pytest.raises(tr.Error, match="gpu=1: Taichi is already running"):
        tr.init(gpu=1)
    mock_cuda_library(monkeypatch, cuCtxGetCurrent=lambda _: 0)
    with pytest.raises(tr.Error, match="gpu=1: CUDA has already started"):
        cuda.select_device(1)


def test_the_callers_cuda_context_is_restored(monkeypatch):
    contexts = [7]

    def get_context(reference):
        ctypes.cast(reference, ctypes.POINTER(ctypes.c_void_p))[0] = contexts[-1]

    def retain_context(address, _):
        ctypes.c_void_p.from_address(address.value).value = 1
        return 0

    mock_cuda_library(
        monkeypatch,
        cuCtxGetCurrent=get_context,
        cuCtxSetCurrent=lambda context: contexts.append(context.value),
        cuDevicePrimaryCtxRetain=retain_context,
    )
    with pytest.raises(KeyboardInterrupt), cuda.CudaDriver().activate():
        raise KeyboardInterrupt
    assert contexts == [7, 1, 7]


def test_vulkan_is_not_probed_without_a_gpu_device_file(monkeypatch, tmp_path):
    monkeypatch.setattr(vulkan, "sys", SimpleNamespace(platform="linux"))
    monkeypatch.setattr(vulkan, "GPU_DEVICE_PATHS", [tmp_path / "dri"])
    monkeypatch.setattr(vulkan, "list_vulkan_devices", lambda: [vulkan.VulkanDevice("", True, 1)])
    assert not vulkan.has_suitable_gpu()
    (tmp_path / "dri").mkdir()
    assert vulkan.has_suitable_gpu()


def test_macos_needs_no_vulkan_loader(monkeypatch):
    monkeypatch.setattr(vulkan, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(vulkan, "list_vulkan_devices", tuple)
    assert vulkan.has_driver()
    assert not vulkan.is_software_driver()


def test_starting_taichi_keeps_denormals_on_the_host():
    denormal = float("1e-310")
    assert (denormal * 1.0).hex() == "0x0.012688b70e62bp-1022"
