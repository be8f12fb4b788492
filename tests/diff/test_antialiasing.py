import math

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

BOTH_METHODS = pytest.mark.parametrize("method", [dr.antialias, dr.attach_edge_gradients])


def measure_area(method, pos, tri, side, select=lambda ids: ids > 0):
    """The area of the selected triangle IDs in each image, in normalised device coordinates."""
    rast, _ = rasterize(pos, tri, (side, side))
    return method(select(rast[..., 3:]).float(), rast, pos, tri).sum(dim=(1, 2, 3)) * 4 / side**2


def make_quad(left, right, depths=(0, 0)):
    """Four clip-space corners from `left` to `right`, beyond the image's top and bottom."""
    corners = [(left, -3, depths[0]), (right, -3, depths[1])]
    corners += [(right, 30, depths[1]), (left, 30, depths[0])]
    return convert_to_clip(torch.tensor(corners, dtype=torch.float32))


@pytest.mark.vulkan_smoke
@pytest.mark.parametrize("mesh", ["soup", "sphere"])
def test_antialias_matches_twin(schedule, mesh):
    pos, tri = make_triangle_soup(1, 5)
    if mesh == "sphere":
        points, tri = make_sphere(6)
        pos = convert_to_clip(0.8 * points @ torch.linalg.qr(torch.randn(3, 3))[0])
    rast, _ = rasterize(pos, tri, (14, 17))
    assert_matches_twin(
        lambda color, pos: dr.antialias(color, rast, pos, tri),
        lambda color, pos: torch_twins.antialias(color, rast, pos, tri),
        [torch.rand(1, 14, 17, 3), pos],
    )


@pytest.mark.parametrize("min_w", [0.5, -1], ids=["visible", "near-plane"])
def test_antialias_gradient_matches_finite_differences(min_w):
    pos, tri = make_triangle_soup(2, 5, min_w=min_w)
    rast, color = rasterize(pos, tri, (24, 20))[0], torch.rand(2, 24, 20, 2)
    assert_matches_finite_differences(lambda pos: dr.antialias(color, rast, pos, tri), pos, 2e-4)
    assert_matches_finite_differences(lambda color: dr.antialias(color, rast, pos, tri), color, 0.1)


@pytest.mark.parametrize("edge", [0.1, 0.2, 0.125, 0.1251, 0.1249])
def test_antialias_gives_the_exact_coverage_of_a_vertical_edge(edge):
    """0.125 is a pixel centre, so snapping decides which side of the edge that pixel is on."""
    area = measure_area(dr.antialias, make_quad(-2, edge), make_indices([(0, 1, 2), (0, 2, 3)]), 8)
    assert area.item() == pytest.approx(2 * (1 + edge), abs=1e-3)


@pytest.mark.parametrize("is_double_sided", [False, True])
def test_antialias_leaves_shared_edges_sharp(is_double_sided):
    pos = convert_to_clip(torch.tensor([(-2.0, -1.7, 0), (2, -2, 0), (2, 2, 0), (-2, 2, 0)]))
    tri = make_indices([(0, 1, 2), (3, 2, 0)])  # with opposite windings
    tri = torch.cat([tri, tri.flip(1)]) if is_double_sided else tri
    rast, color = rasterize(pos, tri, (9, 9))[0], torch.rand(1, 9, 9, 1)
    assert torch.equal(dr.antialias(color, rast, pos, tri), color)


def test_topology_hash_and_boost():
    points, tri = make_sphere(8)
    pos = convert_to_clip(0.7 * points).requires_grad_()
    rast, color = rasterize(pos, tri, (16, 16))[0], torch.rand(1, 16, 16, 1)
    plain = dr.antialias(color, rast, pos, tri)
    boosted = dr.antialias(color, rast, pos, tri, dr.antialias_construct_topology_hash(tri), 3)
    assert torch.equal(plain, boosted)
    assert_close(*(torch.autograd.grad(each.sum(), pos)[0] for each in (boosted, 3 * plain)))


def test_cached_topology_follows_an_in_place_edit():
    corners = torch.tensor([(-2.0, -1.7, 0), (2, -2, 0), (2, 2, 0), (-2, 2, 0)])
    pos, tri = convert_to_clip(corners.repeat(2, 1)), make_indices([(0, 1, 2), (0, 2, 3)])
    rast, color = rasterize(pos, tri, (9, 9))[0], torch.rand(1, 9, 9, 1)
    assert torch.equal(dr.antialias(color, rast, pos, tri), color)
    tri[1] += 4
    assert not torch.equal(dr.antialias(color, rast, pos, tri), color)


@pytest.mark.vulkan_smoke
@pytest.mark.parametrize(
    ("method", "max_error"), [(dr.antialias, 0.03), (dr.attach_edge_gradients, 0.04)]
)
def test_area_gradient_of_random_triangles(schedule, method, max_error):
    angles = torch.rand(12, 1) * 7 + torch.arange(3) * 2.1 + 0.8 * torch.rand(12, 3)
    xy = (0.5 + 0.4 * torch.rand(12, 3, 1)) * torch.stack([angles.cos(), angles.sin()], dim=-1)
    pos = convert_to_clip(torch.nn.functional.pad(xy, (0, 1)))[0] * (1 + torch.rand(12, 3, 1))
    area = measure_area(method, pos.requires_grad_(), make_indices([(0, 1, 2)]), 96)
    ndc = pos[..., :2] / pos[..., 3:]
    exact = torch.linalg.det(ndc[:, 1:] - ndc[:, :1]) / 2
    actual, expected = (torch.autograd.grad(each.sum(), pos)[0] for each in (area, exact))
    assert ((actual - expected).norm(dim=(1, 2)) / expected.norm(dim=(1, 2))).median() < max_error


@BOTH_METHODS
def test_edge_that_crosses_the_near_plane_has_the_analytic_gradient(method):
    """A floor at y = -1 and x < `offset`, whose edge is a line from the image's centre."""
    offset = torch.tensor(0.4, requires_grad=True)
    x = torch.stack([offset, offset, offset - 1e4])
    w = torch.tensor([-1.0, 1000, 5])
    pos = torch.stack([x, -torch.ones(3), w - 0.2, w], dim=-1)[None]
    measure_area(method, pos, make_indices([(0, 1, 2)]), 64).backward()
    assert offset.grad.item() == pytest.approx(0.5, rel=0.04)  # the area is 1 + offset / 2


@BOTH_METHODS
def test_occluder_gets_the_gradient_and_the_hidden_surface_none(method):
    pos = torch.cat([make_quad(-2, 0.3), make_quad(-2, 2, (0.5, 0.5))], dim=1).requires_grad_()
    tri = make_indices([(0, 1, 2), (0, 2, 3), (4, 5, 6), (4, 6, 7)])
    measure_area(method, pos, tri, 16, lambda ids: ids > 2).backward()
    assert pos.grad[0, :4, 0].sum().item() == pytest.approx(-2) and not pos.grad[0, 4:].any()


def test_edge_gradients_leave_the_image_and_its_gradient_unchanged():
    pos, tri = make_triangle_soup(2, 5)
    color, cotangent = torch.rand(2, 9, 9, 3).requires_grad_(), torch.rand(2, 9, 9, 3)
    image = dr.attach_edge_gradients(color, rasterize(pos, tri, (9, 9))[0], pos, tri)
    assert torch.equal(image, color)
    assert torch.equal(torch.autograd.grad(image, color, cotangent)[0], cotangent)


@pytest.mark.parametrize("degrees", [0, 30, 90])
def test_edge_gradients_move_the_line_where_surfaces_cross(schedule, degrees):
    """z = 0.2 x + a crosses z = -0.1 x + b at x = (b - a) / 0.3."""
    shifts = torch.zeros(2, 3, requires_grad=True)
    quads = torch.cat([make_quad(-2, 2, (-0.39, 0.41)), make_quad(-2, 2, (0.2, -0.2))])[..., :3]
    rotation = torch.tensor(tr.transform(rotation=tr.rotation((0, 0, 1), degrees))[:3, :3]).float()
    pos = 2 * convert_to_clip((quads + shifts[:, None]).flatten(0, 1) @ rotation.T)
    tri = make_indices([(0, 1, 2), (0, 2, 3), (4, 5, 6), (4, 6, 7)])
    measure_area(dr.attach_edge_gradients, pos, tri, 64, lambda ids: ids <= 2).backward()
    length = 2 / max(abs(function(math.radians(degrees))) for function in (math.sin, math.cos))
    assert_close(shifts.grad, length / 0.3 * torch.tensor([(0.2, 0, -1), (0.1, 0, 1)]), 0.03)


@pytest.mark.parametrize("has_dense_backdrop", [False, True])
def test_edge_gradients_handle_triangles_smaller_than_a_pixel(has_dense_backdrop):
    points, tri = make_sphere(160)
    radius, count = torch.tensor(0.4, requires_grad=True), len(tri)
    pos = convert_to_clip(points * radius - torch.tensor([0, 0, 0.55]))
    if has_dense_backdrop:
        backdrop = points * torch.tensor([0.9, 0.9, 0.1]) + torch.tensor([0, 0, 0.8])
        pos, tri = (
            torch.cat([pos, convert_to_clip(backdrop)], 1),
            torch.cat([tri, tri + len(points)]),
        )
    select = lambda ids: (ids > 0) & (ids <= count)  # noqa: E731
    measure_area(dr.attach_edge_gradients, pos, tri, 48, select).backward()
    # The outermost visible triangles are about half a pixel inside a radius of 9.6 pixels.
    assert radius.grad.item() == pytest.approx(2 * math.pi * 0.4, rel=0.1)


def test_edge_gradients_ignore_shared_edges():
    points, tri = make_sphere(12)
    pos = convert_to_clip(points * torch.tensor([2, 2, 0.9])).requires_grad_()
    rast, _ = rasterize(pos, tri, (32, 32))
    dr.attach_edge_gradients(rast[..., 3:].detach(), rast, pos, tri).sum().backward()
    assert len(rast[..., 3].unique()) > 8 and not pos.grad.any()
