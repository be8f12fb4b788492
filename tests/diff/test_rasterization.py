import numpy as np
import pytest
import torch

import ti_render as tr
import ti_render.diff as dr
from tests.support import torch_twins
from tests.support.diff_checks import (
    assert_close,
    assert_matches_finite_differences,
    assert_matches_twin,
    convert_to_clip,
    make_indices,
    make_sphere,
    make_triangle_soup,
    rasterize,
)
from ti_render.diff import rasterization

SQUARE = [(-1, -1, 0, 1), (1, -1, 0, 1), (1, 1, 0, 1), (-1, 1, 0, 1)]
SQUARE_TRIANGLES = [(0, 1, 2), (0, 2, 3)]


def make_square(depth=0.0):
    return torch.tensor([SQUARE]) + torch.tensor([0, 0, depth, 0]), make_indices(SQUARE_TRIANGLES)


def test_row_zero_is_the_bottom_and_u_weighs_corner_zero():
    pos, tri = make_square(0.25)
    rast, rast_db = rasterize(pos, tri, (4, 8))
    assert rast.shape == rast_db.shape == (1, 4, 8, 4)
    x, y = 6.5 / 8, 0.5 / 4  # in the lower right triangle
    assert_close(rast[0, 0, 6], torch.tensor([1 - x, x - y, 0.25, 1]))
    assert_close(rast_db[0, 0, 6], torch.tensor([-1 / 8, 0, 1 / 8, -1 / 4]))
    assert rast[0, 3, 0, 3] == 2


@pytest.mark.vulkan_smoke
@pytest.mark.parametrize(
    ("triangle_count", "size", "min_w"),
    [(150, 0.06, 0.5), (30, 0.4, 0.5), (8, 3, 0.5), (12, 0.8, -1)],
    ids=["small", "medium", "large", "near-plane"],
)
def test_matches_ray_casting_twin(schedule, triangle_count, size, min_w):
    pos, tri = make_triangle_soup(2, triangle_count, size, min_w)
    layers, is_clear = torch_twins.find_layers(pos.double(), tri, (45, 70))
    ids = rasterize(pos, tri, (45, 70))[0][..., 3].long()
    assert is_clear.float().mean() > 0.8 and ids.any()
    assert torch.equal(ids[is_clear], layers[..., 0][is_clear])
    assert_matches_twin(
        lambda pos: tuple(each[is_clear] for each in rasterize(pos, tri, (45, 70))),
        lambda pos: tuple(each[is_clear] for each in torch_twins.rasterize(pos, tri, ids)),
        [pos],
        tolerance=1e-3,
    )


@pytest.mark.parametrize("min_w", [0.5, -1])
@pytest.mark.parametrize("output", [0, 1], ids=["rast", "rast_db"])
def test_gradient_matches_finite_differences(min_w, output):
    pos, tri = make_triangle_soup(2, 6, min_w=min_w)
    channel_count = 4 if output else 2
    assert_matches_finite_differences(
        lambda pos: rasterize(pos, tri, (20, 24))[output][..., :channel_count], pos
    )


def test_depth_passes_no_gradient_and_grad_db_can_be_off():
    pos, tri = make_triangle_soup(1, 6)
    rast, rast_db = rasterize(pos.requires_grad_(), tri, (16, 16), grad_db=False)
    assert rast_db.any()
    assert not torch.autograd.grad(rast[..., 2:].sum() + rast_db.sum(), pos)[0].any()


@pytest.mark.vulkan_smoke
def test_full_queue_drops_no_triangle(schedule, monkeypatch):
    pos, tri = make_triangle_soup(2, 40, 1.2)
    expected = rasterize(pos, tri, (64, 70))[0]
    monkeypatch.setattr(rasterization, "QUEUE_CAPACITY", 3)
    assert torch.equal(rasterize(pos, tri, (64, 70))[0], expected)


def test_closed_mesh_has_no_cracks_and_exactly_two_layers():
    points, tri = make_sphere(40)
    pos = convert_to_clip(0.9 * points)
    radius = torch_twins.make_pixel_rays(48, 48, pos)[..., :2].norm(dim=-1)
    with dr.DepthPeeler(dr.RasterizeCudaContext(), pos, tri, (48, 48)) as peeler:
        front, back, rest = (peeler.rasterize_next_layer()[0][0] for _ in range(3))
    expected_depth = (0.81 - radius[radius < 0.8] ** 2).sqrt()
    assert_close(front[radius < 0.8][:, 2], -expected_depth, 0.02)
    assert_close(back[radius < 0.8][:, 2], expected_depth, 0.02)
    assert not rest.any() and not front[radius > 0.9].any()


@pytest.mark.vulkan_smoke
def test_depth_peeler_matches_twin(schedule):
    pos, tri = make_triangle_soup(2, 20, 2, min_w=0)
    layers, is_clear = torch_twins.find_layers(pos.double(), tri, (40, 50))
    assert layers[..., 3].any()
    with dr.DepthPeeler(dr.RasterizeCudaContext(), pos, tri, (40, 50)) as peeler:
        for expected in layers.unbind(-1)[:5]:
            rast, _ = peeler.rasterize_next_layer()
            assert torch.equal(rast[..., 3].long()[is_clear], expected[is_clear])
            rast.zero_()  # the peeler keeps its own depths


def test_deeper_layer_has_gradients():
    pos, tri = make_triangle_soup(1, 10, 1.5)

    def peel(pos):
        with dr.DepthPeeler(dr.RasterizeCudaContext(), pos, tri, (20, 20)) as peeler:
            peeler.rasterize_next_layer()
            return peeler.rasterize_next_layer()[0][..., :2]

    assert_matches_finite_differences(peel, pos)


def test_first_triangle_wins_a_tie_and_its_duplicate_is_no_layer():
    pos, tri = make_square()
    with dr.DepthPeeler(
        dr.RasterizeGLContext(), pos, torch.cat([tri, tri.flip(1)]), (5, 6)
    ) as peeler:
        assert peeler.rasterize_next_layer()[0][..., 3].unique().tolist() == [1, 2]
        assert not peeler.rasterize_next_layer()[0].any()


def test_range_mode_equals_separate_calls(schedule):
    pos, tri = make_triangle_soup(1, 130, 0.3)
    pos, ranges = pos[0].requires_grad_(), [(0, 130), (7, 0), (60, 61), (129, 1)]
    rast, _ = rasterize(pos, tri, np.array([16, 20]), ranges=make_indices(ranges).cpu())
    expected = torch.cat(
        [rasterize(pos[None], tri[first:][:count], (16, 20))[0] for first, count in ranges]
    )
    assert torch.equal(rast[..., :3], expected[..., :3])
    firsts = torch.tensor(ranges)[:, :1, None] * (expected[..., 3] > 0)
    assert torch.equal(rast[..., 3], expected[..., 3] + firsts)
    assert_close(*(torch.autograd.grad(each.sum(), pos)[0] for each in (rast, expected)))


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_non_finite_vertex_drops_only_its_triangles(value):
    pos, tri = make_square()
    expected = rasterize(pos, tri[:1], (8, 8))[0]
    pos[0, 3, 0] = value
    rast, _ = rasterize(pos.requires_grad_(), tri, (8, 8))
    assert torch.equal(rast, expected)
    assert torch.autograd.grad(rast.sum(), pos)[0].isfinite().all()


def test_slivers_have_barycentrics_in_range_and_finite_gradients():
    ends = 2 * torch.rand(500, 2, 3) - 1
    pos = convert_to_clip(torch.cat([ends, ends.mean(1, keepdim=True)], dim=1).flatten(0, 1))
    tri = torch.arange(1500, dtype=torch.int32).view(-1, 3)
    rast, rast_db = rasterize(pos.requires_grad_(), tri, (64, 64))
    assert rast[..., 3].any()
    assert rast[..., :2].min() >= 0 and rast[..., :2].sum(-1).max() <= 1 + 1e-6
    assert torch.autograd.grad(rast.sum() + rast_db.sum(), pos)[0].isfinite().all()


def test_gl_context_without_derivatives():
    context = dr.RasterizeGLContext(output_db=False, mode="manual", device="cuda")
    context.set_context()
    rast, rast_db = dr.rasterize(context, *make_square(), [3, 2])
    context.release_context()
    assert rast[..., 3].all() and rast_db.shape == (1, 3, 2, 0)


def test_depth_peeler_refuses_misuse():
    context, arguments = dr.RasterizeCudaContext(), (*make_square(), (2, 2))
    with dr.DepthPeeler(context, *arguments) as peeler:
        with pytest.raises(tr.Error, match="in use by a DepthPeeler"):
            dr.rasterize(context, *arguments)
        with pytest.raises(tr.Error, match="already in use"), dr.DepthPeeler(context, *arguments):
            pass
    with pytest.raises(tr.Error, match="with block"):
        peeler.rasterize_next_layer()
    assert dr.rasterize(context, *arguments)[0][..., 3].all()
