"""All the operations together: memory layouts, empty inputs, determinism and threads."""

import threading

import pytest
import torch

import ti_render.diff as dr
from tests.support.diff_checks import assert_close, make_triangle_soup, rasterize
from ti_render.backend import torch_interop


def make_inputs(image_count=2, triangle_count=20, channel_count=3):
    pos, tri = make_triangle_soup(image_count, triangle_count)
    return pos, tri, torch.rand(3 * triangle_count, 2), torch.rand(1, 8, 6, channel_count)


def run_pipeline(pos, tri, uv, tex, side=20, transform=lambda tensor: tensor):
    """The image and the gradients of pos, uv and tex. `transform` is applied to each argument."""
    leaves = [each.detach().requires_grad_() for each in (pos, uv, tex)]
    pos, uv, tex, tri = map(transform, (*leaves, tri))
    rast, rast_db = map(transform, rasterize(pos, tri, (side, side + 3)))
    color = transform(
        dr.texture(tex, *map(transform, dr.interpolate(uv, rast, tri, rast_db, "all")))
    )
    image = dr.antialias(color, rast, pos, tri) + dr.attach_edge_gradients(color, rast, pos, tri)
    return image, *torch.autograd.grad(image, leaves, transform(image.detach()))


def test_non_contiguous_tensors_give_the_same_results():
    def make_strided(tensor):
        return torch.stack([tensor, tensor], dim=-1)[..., 1]

    inputs = make_inputs()
    for pair in zip(
        run_pipeline(*inputs, transform=make_strided), run_pipeline(*inputs), strict=True
    ):
        assert pair[1].any()
        assert_close(*pair)


def test_results_are_on_the_device_of_the_inputs():
    inputs = make_inputs()
    for actual, expected in zip(
        run_pipeline(*(each.cpu() for each in inputs)), run_pipeline(*inputs), strict=True
    ):
        assert actual.is_cpu and expected.device == inputs[0].device
        assert_close(actual, expected.cpu())


@pytest.mark.vulkan_smoke
@pytest.mark.parametrize("counts", [(0, 5, 3), (2, 0, 3), (0, 0, 3), (2, 5, 0)], ids=str)
def test_empty_inputs_give_zero_gradients(schedule, counts):
    pos, tri, uv, tex = make_inputs(*counts)
    image, *gradients = run_pipeline(pos, tri, uv, tex)
    assert image.shape == (counts[0], 20, 23, counts[2])
    assert [each.shape for each in gradients] == [pos.shape, uv.shape, tex.shape]
    assert not gradients[0].any() and not gradients[1].any()


def test_cpu_gradients_are_deterministic(backend):
    if backend != "cpu":
        pytest.skip("a GPU adds gradients in any order")
    inputs = make_inputs(3, 200)
    expected = run_pipeline(*inputs, side=150)
    for _ in range(4):
        assert all(map(torch.equal, run_pipeline(*inputs, side=150), expected))


def test_batch_equals_its_images(schedule):
    pos, tri, uv, tex = make_inputs(3)
    image, pos_gradient, *shared = run_pipeline(pos, tri, uv, tex, side=100)
    images, pos_gradients, *parts = zip(
        *(run_pipeline(each[None], tri, uv, tex, side=100) for each in pos), strict=True
    )
    assert torch.equal(image, torch.cat(images))
    for pair in zip(
        [pos_gradient, *shared], [torch.cat(pos_gradients), *map(sum, parts)], strict=True
    ):
        assert_close(*pair, 1e-3)  # one texel sums every background pixel


def test_kernels_use_the_tensors_own_memory(backend, monkeypatch):
    if backend not in ("cpu", "cuda"):
        pytest.skip("Vulkan and Metal cannot address a tensor")
    addresses, wrap_tensor = set(), torch_interop.wrap_tensor

    def record_address(*arguments):
        array = wrap_tensor(*arguments)
        addresses.add(array.address)
        return array

    monkeypatch.setattr(torch_interop, "wrap_tensor", record_address)
    pos, tri, attr, tex = make_inputs()
    rast, rast_db = rasterize(pos, tri, (8, 8))
    uv, uv_da = dr.interpolate(attr, rast, tri, rast_db, "all")
    image = dr.antialias(color := dr.texture(tex, uv, uv_da), rast, pos, tri)
    tensors = (pos, tri, attr, tex, rast, rast_db, uv, uv_da, color, image)
    assert {each.data_ptr() for each in tensors} <= addresses


def test_results_can_be_edited_in_place():
    pos, tri, attr, tex = make_inputs()
    rast, _ = rasterize(pos, tri, (8, 8))
    color = dr.texture(tex.requires_grad_(), dr.interpolate(attr, rast, tri)[0]).mul_(2)
    image = dr.attach_edge_gradients(color, rast, pos, tri).mul_(3)
    image.sum().backward()
    assert tex.grad.sum().item() == pytest.approx(6 * image.numel())


def test_training_follows_inference_mode():
    pos, tri, attr, _ = inputs = make_inputs(triangle_count=17)
    with torch.inference_mode():
        rast, rast_db = rasterize(pos, tri, (8, 8))
        dr.antialias(dr.interpolate(attr, rast, tri, rast_db, [1, 0, 0])[1], rast, pos, tri)
    assert all(each.any() for each in run_pipeline(*inputs))


def test_threads_do_not_share_a_zbuffer():
    inputs = [make_inputs() for _ in range(3)]
    expected, actual = [run_pipeline(*each)[0] for each in inputs], [[] for _ in inputs]

    def render_repeatedly(index):
        actual[index] += [run_pipeline(*inputs[index])[0] for _ in range(5)]

    threads = [threading.Thread(target=render_repeatedly, args=(index,)) for index in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for images, image in zip(actual, expected, strict=True):
        assert len(images) == 5 and all(torch.equal(each, image) for each in images)


def test_side_stream_gives_the_same_results(backend):
    if backend != "cuda":
        pytest.skip("streams need CUDA")
    inputs = make_inputs()
    expected = run_pipeline(*inputs)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for pair in zip(run_pipeline(*inputs), expected, strict=True):
            assert_close(*pair)
