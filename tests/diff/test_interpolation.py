import pytest
import torch

import ti_render.diff as dr
from tests.support import torch_twins
from tests.support.diff_checks import (
    assert_close,
    assert_matches_finite_differences,
    assert_matches_twin,
    make_triangle_soup,
    rasterize,
)


@pytest.mark.vulkan_smoke
@pytest.mark.parametrize("leading", [(3,), (1,), ()], ids=["instanced", "broadcast", "range"])
@pytest.mark.parametrize(
    ("diff_attrs", "channels"), [(None, []), ("all", [0, 1, 2, 3, 4]), ([3, -1, 3], [3, 4, 3])]
)
def test_matches_twin(schedule, leading, diff_attrs, channels):
    rast, rast_db = rasterize(*make_triangle_soup(3, 9), (50, 61))
    tri = torch.randint(7, (9, 3)).int()  # not the rasterized indices
    assert_matches_twin(
        lambda attr, rast, rast_db: dr.interpolate(attr, rast, tri, rast_db, diff_attrs),
        lambda attr, rast, rast_db: torch_twins.interpolate(attr, rast, tri, rast_db, channels),
        [torch.randn(*leading, 7, 5), rast, rast_db],
    )


def test_interpolated_positions_project_to_pixel_centres():
    pos, tri = make_triangle_soup(2, 8, min_w=-1)
    rast, _ = rasterize(pos, tri, (20, 30))
    clip, is_covered = dr.interpolate(pos, rast, tri)[0], rast[..., 3] > 0
    centres = torch_twins.make_pixel_rays(20, 30, pos)[..., :2].expand(2, -1, -1, -1)
    expected = torch.cat([centres, rast[..., 2:3]], dim=-1)
    assert_close((clip[..., :3] / clip[..., 3:])[is_covered], expected[is_covered], 1e-3)
    assert not clip[~is_covered].any()


@pytest.mark.parametrize("output", [0, 1], ids=["values", "derivatives"])
def test_gradients_match_finite_differences(output):
    pos, tri = make_triangle_soup(2, 6)
    attr = torch.randn(18, 2)

    def render(pos, attr):
        rast, rast_db = rasterize(pos, tri, (20, 24))
        return dr.interpolate(attr, rast, tri, rast_db, "all")[output]

    assert_matches_finite_differences(lambda pos: render(pos, attr), pos)
    assert_matches_finite_differences(lambda attr: render(pos, attr), attr, step=0.1)


def test_id_channel_can_be_edited():
    pos, tri = make_triangle_soup(1, 6)
    rast, attr = rasterize(pos, tri, (16, 16))[0], torch.randn(18, 3)
    expected = dr.interpolate(attr, rast, tri)[0] * (rast[..., 3:] > 2)
    rast[..., 3] -= 2  # IDs below 1 are background
    assert torch.equal(dr.interpolate(attr, rast, tri[2:])[0], expected)
