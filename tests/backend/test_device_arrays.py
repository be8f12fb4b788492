"""`DeviceArray`s, argument groups and pinned results, on this backend and on emulated CUDA."""

import contextlib
import os
from typing import NamedTuple

import numpy as np
import pytest

from tests.support.emulated_cuda import MockCudaDriver, emulate_cuda
from ti_render.backend.buffers import Buffer
from ti_render.backend.platform import pinned_memory
from ti_render.backend.taichi_internal.kernel import Kernel
from ti_render.backend.transfer import allocate_array, download_array, upload_array
from ti_render.backend.types import F32, I32, InputArray, OutputArray, Ref, ti

pytestmark = pytest.mark.vulkan_smoke


class Operands(NamedTuple):
    negates: Ref
    source: InputArray
    target: OutputArray


@Kernel
def scale_words(schedule: Ref, operands: Operands, factor: F32, offset: I32) -> None:
    for index in range(operands.target.shape[0]):
        value = ti.i32(operands.source[index] * factor) + offset
        operands.target[index] = -value if ti.static(operands.negates) else value


@pytest.fixture(params=["native", "emulated CUDA"])
def any_device(request, device):
    if request.param != "native" and not device.is_cpu:
        pytest.skip("CUDA is emulated on the CPU backend only")
    with contextlib.nullcontext(device) if request.param == "native" else emulate_cuda() as chosen:
        yield chosen


@pytest.mark.parametrize("negates", [False, True])
def test_kernels_take_slices_in_groups_and_scalars_by_keyword(any_device, rng, negates):
    values = rng.integers(1000, size=(9, 5), dtype=np.int32)
    source, target = upload_array(any_device, values), upload_array(any_device, 0 * values)
    scale_words(any_device, Operands(negates, source[1:4], target[5:8]), offset=7, factor=2.0)
    expected = 0 * values
    expected[5:8] = (2 * values[1:4] + 7) * (-1 if negates else 1)
    np.testing.assert_array_equal(download_array(any_device, target), expected)


def test_host_arrays_can_replace_device_arrays(any_device):
    source, target = np.arange(50, dtype=np.int32), np.empty(50, np.int32)
    scale_words(any_device, Operands(False, source, target), 3.0, 1)
    np.testing.assert_array_equal(target, 3 * source + 1)


def test_a_plain_tuple_is_not_accepted_as_a_group(device):
    words = np.zeros(1, np.int32)
    with pytest.raises(AssertionError, match="Operands"):
        scale_words(device, (False, words, words), 1.0, 0)


def test_a_slice_keeps_its_memory_from_being_reused(any_device):
    values = np.arange(4000, dtype=np.float32).reshape(100, 10, 4)
    rows = upload_array(any_device, values)[60:]
    upload_array(any_device, -values)
    np.testing.assert_array_equal(download_array(any_device, rows), values[60:])


def test_a_subarray_dtype_adds_axes(any_device):
    array = allocate_array(any_device, (3, 2), np.dtype((np.uint8, 4)))
    assert download_array(any_device, array).shape == (3, 2, 4)


def test_a_paged_buffer_is_written_cleared_and_read(any_device, monkeypatch, rng):
    if any_device.is_cpu:
        pytest.skip("CPU buffers have no pages")
    monkeypatch.setattr(any_device, "page_words", 64)
    words, buffer = rng.integers(1, 99, 200, dtype=np.int32), Buffer(any_device, 230)
    buffer.write(words, 30)
    buffer.clear(70)
    np.testing.assert_array_equal(buffer.read(), np.r_[[0] * 70, words[40:]])


def allocate_pinned(pool, size=1 << 20):
    return pool.allocate((size // 4,), np.int32, size)


def test_pinned_memory_is_reused_only_after_its_last_view_is_freed():
    pool = pinned_memory.PinnedMemoryPool(MockCudaDriver())
    view = allocate_pinned(pool)[:10].reshape(2, 5).T
    address = view.ctypes.data
    assert allocate_pinned(pool).ctypes.data != address
    del view
    assert allocate_pinned(pool).ctypes.data == address


def test_pinned_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(pinned_memory, "MAX_PINNED_BYTES", 3 << 20)
    driver = MockCudaDriver()
    pool = pinned_memory.PinnedMemoryPool(driver)
    arrays = [allocate_pinned(pool) for _ in range(5)]
    assert driver.pinned_addresses == {array.ctypes.data for array in arrays[:3]}
    del arrays
    assert {allocate_pinned(pool, 3 << 20).ctypes.data} == driver.pinned_addresses


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_pinned_memory_is_not_reused_after_a_fork():
    driver = MockCudaDriver()
    pool = pinned_memory.PinnedMemoryPool(driver)
    array = allocate_pinned(pool)
    array[:] = 42
    if (child_pid := os.fork()) == 0:
        os._exit(int(array[-1]))
    assert os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]) == 42
    del array
    assert not allocate_pinned(pool).any()  # a new mapping
    assert len(driver.pinned_addresses) == 1
