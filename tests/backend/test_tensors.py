"""PyTorch tensors as inputs and outputs."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import ti_render as tr
from tests.support.scenes import (
    ALL_OUTPUTS,
    assert_frames_equal,
    make_front_camera,
    make_phong_scene,
    make_pinhole_camera,
    make_scene,
    make_square,
    render_frame,
)

torch = pytest.importorskip("torch")


@pytest.fixture
def torch_device(backend):
    return "cuda" if backend == "cuda" and torch.cuda.is_available() else "cpu"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_position_tensor_is_read_every_frame(dtype, torch_device):
    square = make_square(9, z=1)
    columns = torch.tensor(
        square.positions.T.copy(), dtype=dtype, device=torch_device, requires_grad=True
    )
    scene = make_scene(tr.Geometry(columns.T, torch.tensor(square.triangles, device=torch_device)))
    before = render_frame(scene, make_pinhole_camera(), (8, 6))
    with torch.no_grad():
        columns[2] *= 2
    np.testing.assert_allclose(
        render_frame(scene, make_pinhole_camera(), (8, 6)).depth, 2, rtol=1e-6
    )
    np.testing.assert_allclose(before.depth, 1, rtol=1e-6)
    assert columns.grad is None
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(scene)).bounds[:, 2], 2)


def test_tensors_are_accepted_as_arrays(torch_device, rng):
    def render_converted(convert):
        square = make_square(colors=convert(np.full((4, 3), 0.5)))
        scene, texture = tr.Scene(), tr.Texture(convert(pixels))
        scene.add(tr.Mesh(square, tr.UnlitMaterial(texture=texture)), matrix=convert(pose))
        K = convert(np.array([[9.0, 0, 4], [0, 9, 4], [0, 0, 1]]))
        return render_frame(scene, tr.Camera.from_opencv(K, convert(pose), size=(8, 8)))

    pixels, pose = rng.random((4, 4, 3)), tr.transform((0, 0, 1.5))
    tensors = render_converted(
        lambda values: torch.tensor(values, device=torch_device, requires_grad=True)
    )
    assert tensors.color[..., :3].any()
    assert_frames_equal(tensors, render_converted(np.asarray))


def test_invalid_tensor_error_names_the_cause():
    square = make_square()
    square.positions = torch.full((4, 3), torch.nan)
    with pytest.raises(tr.Error, match="NaN"):
        tr.render(make_scene(square), make_front_camera())
    with pytest.raises(tr.Error, match="positions must have shape Nx3"):
        square.positions = torch.zeros(1, 4, 3)


@pytest.mark.parametrize("method", [tr.Raster(), tr.Raster(1, 2), tr.Whitted()], ids=repr)
@pytest.mark.parametrize("outputs", [ALL_OUTPUTS, ("color", "normal")])
def test_outputs_as_tensors(method, outputs, torch_device, tmp_path):
    scene, renderer = make_phong_scene(), tr.Renderer((24, 16), method)
    for render, cameras in (renderer.render_views, scene.cameras * 2), (renderer.render, None):
        frame = render(scene, cameras, outputs, tensors=True)
        arrays = render(scene, cameras, outputs)
        for name in outputs:
            assert frame[name].device.type == torch_device
            np.testing.assert_array_equal(frame[name].cpu().numpy(), arrays[name], strict=True)
    frame.over(torch.zeros(16, 24, 3, dtype=torch.uint8)).save(tmp_path / "over.png")
    frame.save(tmp_path / "tensor.png")
    arrays.save(tmp_path / "array.png")
    assert (tmp_path / "tensor.png").read_bytes() == (tmp_path / "array.png").read_bytes()


def test_documented_data_loader_runs(run_script):
    page = (Path(__file__).parents[2] / "docs/datasets.md").read_text(encoding="utf-8")
    printed = run_script(page.split("```py\n")[-1].split("```")[0]).stdout
    assert printed.splitlines() == ["torch.Size([4, 64, 64, 4]) torch.Size([4, 64, 64])"] * 2


@pytest.mark.parametrize("tensors", [False, True])
def test_outputs_export_dlpack_without_a_copy(tensors):
    frame = render_frame(make_phong_scene(), size=(24, 16), tensors=tensors)
    for name in frame.outputs:
        address = frame[name].data_ptr() if tensors else frame[name].ctypes.data
        assert torch.from_dlpack(frame[name]).data_ptr() == address


def test_rendering_is_ordered_with_the_current_stream(torch_device):
    if torch_device != "cuda":
        pytest.skip("needs --backend cuda")
    square = make_square(9, z=1)
    positions = torch.tensor(square.positions, dtype=torch.float32, device="cuda")
    scene = make_scene(tr.Geometry(positions, square.triangles))
    with torch.cuda.stream(torch.cuda.Stream()):
        for depth in (2, 3):
            torch.cuda._sleep(50_000_000)  # cycles, so that an unordered read sees old positions
            positions[:, 2] = depth
            frame = render_frame(scene, make_pinhole_camera(), (800, 600), tensors=True)
            assert frame.depth.mean().item() == pytest.approx(depth)
