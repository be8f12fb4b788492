"""Every demo runs with no screen, and draws something."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

DEMOS = sorted((Path(__file__).parents[1] / "demos").glob("*.py"))


@pytest.fixture(autouse=True)
def _skip_software_vulkan(is_software_vulkan):
    if is_software_vulkan:
        pytest.skip("software Vulkan takes minutes for images of this size")


@pytest.mark.sweep
@pytest.mark.parametrize(
    "demo", [path for path in DEMOS if path.stem != "show"], ids=lambda d: d.stem
)
def test_demo_writes_an_image(demo, run_python, backend, tmp_path):
    run_python(demo, "--backend", backend, "-o", "out.png", "--seconds", "0.1")
    with Image.open(tmp_path / "out.png") as image:
        pixels = np.asarray(image.convert("RGB"))
    assert pixels.std() > 15
    assert len(np.unique(pixels.reshape(-1, 3)[::7], axis=0)) > 100


def test_live_demo_writes_a_video(run_python, tmp_path):
    run_python(DEMOS[0].with_name("shading_modes.py"), "-o", "out.webp", "--seconds", "0.1")
    with Image.open(tmp_path / "out.webp") as video:
        assert video.n_frames == 4


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_demo_without_display_prints_usage(child_environment):
    command = [sys.executable, DEMOS[0].with_name("shading_modes.py")]
    variables = {**child_environment, "DISPLAY": ""}
    result = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert (
        result.returncode == 1
        and "[-o OUTPUT]" in result.stderr
        and "Traceback" not in result.stderr
    )
