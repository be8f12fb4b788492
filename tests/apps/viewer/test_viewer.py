"""The real window backends, on a private Xvfb server."""

import os
import shutil
import subprocess
import sys
import time

import pytest

import ti_render as tr
from ti_render.apps.viewer.windows import factory
from ti_render.backend.platform import vulkan


@pytest.fixture
def display():
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("needs Xvfb and xdotool")
    reader, writer = os.pipe()  # Xvfb picks a free display, and writes its number when ready
    options = f"-displayfd {writer} -screen 0 800x600x24 -nolisten tcp -noreset"
    with subprocess.Popen(["Xvfb", *options.split()], pass_fds=[writer]) as server:
        os.close(writer)
        try:
            with os.fdopen(reader) as pipe:
                yield f":{int(pipe.readline())}"
        finally:
            server.terminate()


@pytest.mark.parametrize("kind", ["gui", "ggui"])
def test_window_displays_edits_and_handles_input(run_python, display, kind):
    if kind == "ggui" and not vulkan.list_vulkan_devices():
        pytest.skip("needs a Vulkan driver")
    result = run_python(
        "-m", "tests.support.window_session", DISPLAY=display, TI_RENDER_WINDOW=kind
    )
    assert result.stdout == "closed\n"


def test_view_command_exits_with_zero_on_escape(child_environment, display, tmp_path):
    (tmp_path / "a.obj").write_text("v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n")
    environment = {**child_environment, "DISPLAY": display}
    command = [sys.executable, "-m", "ti_render", "view", "a.obj", "--size", "320x240"]
    with subprocess.Popen(command, env=environment, cwd=tmp_path) as viewer:
        deadline = time.monotonic() + 300
        try:
            while viewer.poll() is None and time.monotonic() < deadline:
                subprocess.run(
                    ["xdotool", "mousemove", "99", "99", "key", "Escape"], env=environment
                )
                time.sleep(0.3)
        finally:
            viewer.kill()
    assert viewer.returncode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
@pytest.mark.parametrize("kind", factory.WINDOW_KINDS)
@pytest.mark.parametrize("name", ["", "malformed"])
def test_missing_display_raises(monkeypatch, kind, name):
    monkeypatch.setenv("DISPLAY", name)
    with pytest.raises(tr.Error, match=r"no display.*ti-render render"):
        tr.Viewer(tr.Scene(), window=kind)


def test_unknown_window_kind_raises(monkeypatch):
    monkeypatch.setenv("TI_RENDER_WINDOW", "qt")
    with pytest.raises(tr.Error, match="TI_RENDER_WINDOW must be one of"):
        tr.Viewer(tr.Scene())


@pytest.mark.parametrize("in_software", [False, True])
def test_auto_selects_ggui_only_on_hardware_gpus(monkeypatch, in_software):
    monkeypatch.setattr(vulkan, "is_software_driver", lambda: in_software)
    actual = [factory.should_use_ggui(backend) for backend in ("cpu", "cuda", "vulkan")]
    assert actual == [False, not in_software, not in_software]
