"""The viewer responds while another process compiles a kernel."""

import subprocess

import pytest

from tests.support.viewer_harness import make_harness, make_keystroke_events  # noqa: F401
from ti_render.apps.viewer.windows.interface import Event
from ti_render.backend.taichi_internal import compile_process, kernel, loader


@pytest.fixture
def harness(make_harness, device, monkeypatch):  # noqa: F811
    """A viewer whose next frame needs a small kernel that is in no cache."""
    harness = make_harness()
    harness.run_iterations()
    kernel_loader = device.get_or_create(loader.KernelLoader)
    if not kernel_loader._slot_keys:
        pytest.skip("the kernel cache is disabled")
    variants = device.get_or_create(kernel.create_variant_cache)
    name = "sort_queue_into_bins" if device.schedule.is_cpu else "draw_queued_primitives"
    for key in [key for key in variants if key[0].name == name]:
        monkeypatch.delitem(variants, key)
    load, harness.load_results = kernel_loader._load, []

    def miss_once(digest):
        harness.load_results.append(load(digest) if harness.load_results else None)
        return harness.load_results[-1]

    monkeypatch.setattr(kernel_loader, "_load", miss_once)
    monkeypatch.setattr(kernel_loader, "_can_delegate", True)
    monkeypatch.setattr(loader, "_MIN_DELEGATED_LINE_COUNT", 0)
    spawn_worker, harness.processes = compile_process._spawn_worker, []
    monkeypatch.setattr(
        compile_process,
        "_spawn_worker",
        lambda: (harness.processes.append(spawn_worker()), harness.processes[-1])[1],
    )
    harness.viewer.scene.ambient = 0.2
    return harness


def test_window_is_polled_and_input_is_deferred(harness):
    polls, presses = [], []
    harness.viewer.on_key("x", lambda: presses.append(harness.processes[0].poll()))
    harness.window.on_poll = lambda: polls.append(harness.processes[0].poll())
    harness.window.pending_events += make_keystroke_events("x")
    harness.run_iterations()
    assert polls.count(None) > 2
    assert presses == [0]  # handled once, after the process had succeeded
    assert harness.load_results[-1] is not None


@pytest.mark.parametrize("event", [Event("close"), Event("press", "escape")])
def test_closing_the_window_stops_the_compiler(harness, event):
    harness.window.pending_events.append(event)
    assert next(harness.ticks, None) is None
    assert harness.window.is_closed
    assert harness.processes[0].returncode not in (None, 0)


def test_kernel_compiles_in_this_process_if_no_other_can_start(harness, monkeypatch):
    def fail(*_, **__):
        raise OSError

    expected = harness.viewer.frame
    monkeypatch.setattr(subprocess, "Popen", fail)
    harness.run_iterations()
    assert harness.viewer.frame is not expected and harness.viewer.frame.color.any()
