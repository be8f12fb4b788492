import itertools

import pytest
import torch

import ti_render.diff as dr
from tests.support import torch_twins
from tests.support.diff_checks import (
    assert_close,
    assert_matches_finite_differences,
    assert_matches_twin,
)

FILTER_MODES = ("nearest", "linear", "linear-mipmap-nearest", "linear-mipmap-linear")
BOUNDARY_MODES = ("wrap", "clamp", "zero", "cube")


def make_inputs(boundary_mode, size=(8, 16), texture_count=2, image_shape=(2, 9, 11)):
    """tex, uv, uv_da and a bias, which between them reach every level and every boundary."""
    is_cube = boundary_mode == "cube"
    tex = torch.rand(texture_count, *((6, size[0], size[0]) if is_cube else size), 4)
    uv = torch.randn(*image_shape, 3) if is_cube else 2 * torch.rand(*image_shape, 2) - 0.5
    uv_da = torch.randn(*image_shape, 2 * uv.shape[-1]) * 10 ** (-2 * torch.rand(*image_shape, 1))
    return [tex, uv, uv_da, torch.randn(image_shape)]


def assert_texture_matches_twin(inputs, filter_mode, boundary_mode, max_level=None):
    modes = {"filter_mode": filter_mode, "boundary_mode": boundary_mode}
    level_count = None if max_level is None else max_level + 1
    assert_matches_twin(
        lambda *inputs: dr.texture(*inputs, **modes, max_mip_level=max_level),
        lambda tex, *lookups: torch_twins.texture(
            torch_twins.build_mip_levels(tex)[:level_count], *lookups, **modes
        ),
        inputs,
        tolerance=3e-4,  # the level's logarithm is a polynomial
    )


@pytest.mark.parametrize("boundary_mode", BOUNDARY_MODES)
@pytest.mark.parametrize("filter_mode", FILTER_MODES)
def test_every_mode_matches_twin(filter_mode, boundary_mode):
    assert_texture_matches_twin(make_inputs(boundary_mode), filter_mode, boundary_mode)


@pytest.mark.vulkan_smoke
@pytest.mark.parametrize("boundary_mode", ["wrap", "cube"])
@pytest.mark.parametrize(("size", "texture_count"), [((1, 1), 1), ((7, 45), 2), ((22, 1), 1)])
def test_any_size_matches_twin(schedule, size, texture_count, boundary_mode):
    inputs = make_inputs(boundary_mode, size, texture_count)
    assert_texture_matches_twin(inputs, "linear-mipmap-linear", boundary_mode)


@pytest.mark.parametrize("max_level", [0, 2, 50])
def test_max_mip_level(max_level):
    assert_texture_matches_twin(make_inputs("wrap"), "linear-mipmap-linear", "wrap", max_level)


@pytest.mark.parametrize("boundary_mode", BOUNDARY_MODES)
@pytest.mark.parametrize("index", range(4), ids=["tex", "uv", "uv_da", "bias"])
def test_gradient_matches_finite_differences(boundary_mode, index):
    inputs = make_inputs(boundary_mode)

    def sample(value):
        return dr.texture(*inputs[:index], value, *inputs[index + 1 :], boundary_mode=boundary_mode)

    assert_matches_finite_differences(sample, inputs[index], step=(0.1, 5e-4, 5e-4, 0.01)[index])


@pytest.mark.parametrize(("boundary_mode", "padding"), [("clamp", "border"), ("zero", "zeros")])
def test_linear_filter_equals_grid_sample(boundary_mode, padding):
    assert_matches_twin(
        lambda tex, uv: dr.texture(tex, uv, boundary_mode=boundary_mode),
        lambda tex, uv: torch.nn.functional.grid_sample(
            tex.permute(0, 3, 1, 2), 2 * uv - 1, padding_mode=padding, align_corners=False
        ).permute(0, 2, 3, 1),
        make_inputs(boundary_mode)[:2],
    )


def test_level_is_log2_of_the_major_axis():
    base, mip = (
        torch.zeros(1, 8, 8, 1),
        [torch.full((1, 8 >> n, 8 >> n, 1), float(n)) for n in (1, 2, 3)],
    )
    footprints = torch.tensor(
        [(1, 0, 0, 1), (0, 4, 1, 0), (2, 0, 2, 0), (0, 0, 0, 0), (99, 0, 0, 0)]
    )
    image = dr.texture(base, torch.rand(1, 1, 5, 2), footprints[None, None] / 8, mip=mip)
    assert_close(image.flatten(), torch.tensor([0, 2, 1.5, 0, 3]))


def test_last_level_is_the_mean_for_odd_sizes():
    tex = torch.rand(1, 13, 27, 2)
    image = dr.texture(tex, torch.rand(1, 1, 1, 2), mip_level_bias=torch.full((1, 1, 1), 9.0))
    assert_close(image.flatten(), tex.mean(dim=(0, 1, 2)), 1e-6)


def test_zero_bias_has_a_gradient():
    tex, bias = torch.tensor([0.0, 2]).view(1, 1, 2, 1), torch.zeros(1, 1, 1, requires_grad=True)
    dr.texture(tex, torch.full((1, 1, 1, 2), 0.25), mip_level_bias=bias).sum().backward()
    assert bias.grad.item() == pytest.approx(1)


def test_listed_levels_get_their_own_gradients():
    tex, uv, _, bias = make_inputs("cube")
    levels = [torch.rand_like(level) for level in torch_twins.build_mip_levels(tex)[:3]]
    assert_matches_twin(
        lambda bias, tex, *mip: dr.texture(tex, uv, None, bias, list(mip), boundary_mode="cube"),
        lambda bias, *levels: torch_twins.texture(
            levels, uv.double(), None, bias, "linear-mipmap-linear", "cube"
        ),
        [bias + 1, *levels],
    )


@pytest.mark.parametrize(("built", "sampled"), [(None, None), (2, None), (None, 1), (0, None)])
def test_prebuilt_levels_are_reusable_and_pass_gradients_to_tex(built, sampled):
    tex, *lookups = make_inputs("wrap")
    mip = dr.texture_construct_mip(tex.requires_grad_(), built)
    expected = dr.texture(tex, *lookups, max_mip_level=sampled if built is None else built)
    (expected_gradient,) = torch.autograd.grad(expected.square().sum(), tex)
    for _ in range(2):
        actual = dr.texture(tex, *lookups, mip=mip, max_mip_level=sampled)
        assert torch.equal(actual, expected)
        assert_close(torch.autograd.grad(actual.square().sum(), tex)[0], expected_gradient)


def test_cube_faces_follow_opengl():
    tex = torch.arange(24.0).view(1, 6, 2, 2, 1)
    # The first texel of each face, from the OpenGL specification's table of (sc, tc).
    directions = [(2, 1, 1), (-2, 1, -1), (-1, 2, -1), (-1, -2, 1), (-1, 1, 2), (1, 1, -2)]
    image = dr.texture(tex, torch.tensor([[directions]]).float(), boundary_mode="cube")
    assert image.flatten().tolist() == [0, 4, 8, 12, 16, 20]


@pytest.mark.parametrize("size", [1, 2, 5])
def test_cube_map_is_continuous_across_edges_and_corners(size):
    tex = torch.rand(1, 6, size, size, 1)
    seams = torch.tensor([d for d in itertools.product((-1, 0.3, 1), repeat=3) if d.count(0.3) < 2])
    directions = seams[None, :, None] + 1e-5 * torch.randn(1, len(seams), 30, 3)
    assert dr.texture(tex, directions, boundary_mode="cube").std(dim=2).max() < 1e-3


def test_zero_direction_gives_zero():
    tex, uv = (
        torch.ones(1, 6, 2, 2, 1, requires_grad=True),
        torch.zeros(1, 1, 1, 3, requires_grad=True),
    )
    image = dr.texture(tex, uv, boundary_mode="cube")
    image.sum().backward()
    assert image.item() == 0 and not tex.grad.any() and not uv.grad.any()


@pytest.mark.parametrize("boundary_mode", BOUNDARY_MODES)
def test_extreme_coordinates_read_only_texels(boundary_mode):
    tex, *lookups = make_inputs(boundary_mode)
    extremes = torch.tensor([torch.nan, torch.inf, -torch.inf, 1e38, -1e20, 1e-40, -1e-9, 0, 1])
    image = dr.texture(
        tex.requires_grad_(),
        *(extremes[torch.randint(len(extremes), each.shape)] for each in lookups),
        boundary_mode=boundary_mode,
    )
    image.sum().backward()
    assert image.min() >= 0 and image.max() <= 1 and tex.grad.isfinite().all()


def test_nearest_filter_returns_texels_exactly():
    tex = torch.tensor([1, torch.inf]).view(1, 1, 2, 1)
    uv = torch.tensor([[[(0.4, 0.4), (0.6, 0.4)]]])
    assert dr.texture(tex, uv, filter_mode="nearest").flatten().tolist() == [1, torch.inf]
