import contextlib

import pytest

from tests.support.emulated_cuda import emulate_cuda

torch = pytest.importorskip("torch")


def _draw_on_cpu(draw, device):
    return lambda *arguments: draw(*arguments, device="cpu").to(device)


@pytest.fixture(autouse=True)
def _use_backend_device(backend, monkeypatch):
    """Tensors are on the GPU under `--backend cuda`. Random ones are the same on every backend."""
    device = "cuda" if backend == "cuda" else "cpu"
    torch.manual_seed(3)
    for name in ("rand", "randn", "randint", "rand_like", "randn_like"):
        monkeypatch.setattr(torch, name, _draw_on_cpu(getattr(torch, name), device))
    with torch.device(device):
        yield


@pytest.fixture(params=["native", "emulated_cuda"])
def schedule(request, backend):
    """Runs a test on the backend, and on the CPU again with CUDA's task shapes and atomics."""
    if request.param == "emulated_cuda" and backend != "cpu":
        pytest.skip("CUDA is emulated on the CPU backend")
    with emulate_cuda() if request.param == "emulated_cuda" else contextlib.nullcontext():
        yield request.param
