"""`pytest --backend B` runs the whole suite on that backend."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ti_render as tr
from ti_render.backend import runtime
from ti_render.backend.platform import vulkan
from ti_render.raster.passes import shadows
from ti_render.trace.bvh import two_level

REPOSITORY_ROOT = Path(__file__).parents[1]


def pytest_addoption(parser):
    parser.addoption("--backend", default="cpu", help="cpu (default), cuda, vulkan or metal")


@pytest.fixture(scope="session", autouse=True)
def backend(request):
    return tr.init(request.config.getoption("--backend"))


@pytest.fixture
def device():
    with runtime.acquire_device() as device:
        yield device


@pytest.fixture(scope="session")
def is_software_vulkan(backend):
    """Whether the backend is software Vulkan, which is slow even for a tiny frame."""
    return backend == "vulkan" and vulkan.is_software_driver()


@pytest.fixture(scope="session", autouse=True)
def _limit_shadow_map_size(is_software_vulkan):
    """Software Vulkan takes seconds over a map of the usual size."""
    with pytest.MonkeyPatch.context() as patch:
        if is_software_vulkan:
            patch.setattr(shadows, "MAX_MAP_SIZE", 192)
        yield


@pytest.fixture(scope="session", autouse=True)
def _disable_automatic_rays():
    """A test's tiny image stands for a large one, for which `Raster` chooses shadow maps."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TI_RENDER_MAX_RAY_PIXELS", "0")
        yield


@pytest.fixture
def automatic_rays(monkeypatch):
    """Lets `Raster` choose rays for a small image, as it does outside the tests."""
    monkeypatch.delenv("TI_RENDER_MAX_RAY_PIXELS")


@pytest.fixture(autouse=True)
def _skip_slow_tracer_tests(request, is_software_vulkan):
    """Software Vulkan takes from seconds to minutes to compile each variant of a tracer."""
    is_tracer_test = request.node.get_closest_marker("tracer")
    if (
        is_software_vulkan
        and is_tracer_test
        and not request.node.get_closest_marker("on_software_vulkan")
    ):
        pytest.skip("too slow on software Vulkan")


@pytest.fixture(params=["loose", "shared"])
def bvh_layout(request, monkeypatch):
    """Runs a test with triangles inlined in the TLAS, and again with a BLAS for each mesh."""
    if request.param == "shared":
        monkeypatch.setattr(two_level, "MAX_INLINED_TRIANGLES", 0)
        monkeypatch.setattr(two_level, "_SMALL_GEOMETRY_TRIANGLES", 0)
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture(scope="session")
def child_environment(backend):
    """Environment variables for a subprocess: this backend, `tests.support`, and no display."""
    variables = {**os.environ, "TI_RENDER_BACKEND": backend}
    paths = [str(REPOSITORY_ROOT), os.environ.get("PYTHONPATH")]
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    variables["TI_SKIP_VERSION_CHECK"] = "ON"  # some children call ti.init themselves
    variables.pop("DISPLAY", None)
    return variables


@pytest.fixture
def run_python(child_environment, tmp_path):
    """Runs Python in `tmp_path`. Keywords set environment variables; `None` unsets one."""

    def run_python(*arguments, status=0, timeout=600, **variables):
        environment = {**child_environment, **variables}
        result = subprocess.run(
            [sys.executable, *map(str, arguments)],
            env={name: value for name, value in environment.items() if value is not None},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=timeout,  # allows for a cold compile on a busy machine
        )
        assert result.returncode == status, result.stdout[-2000:] + result.stderr[-4000:]
        return result

    return run_python


@pytest.fixture
def run_script(run_python, tmp_path):
    """Runs source text from a file, where Taichi can read the kernels that it defines."""

    def run_script(source, **options):
        (tmp_path / "script.py").write_text(source)
        return run_python("script.py", **options)

    return run_script
