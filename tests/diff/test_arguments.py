"""A wrong shape, dtype or index is an `Error` that names it."""

import re

import numpy as np
import pytest
import torch

import ti_render as tr
import ti_render.diff as dr
from tests.support.diff_checks import make_indices, make_triangle_soup, rasterize

ARGUMENT_NAMES = {
    dr.rasterize: ("glctx", "pos", "tri", "resolution"),
    dr.interpolate: ("attr", "rast", "tri"),
    dr.texture: ("tex", "uv"),
    dr.texture_construct_mip: ("tex",),
    dr.antialias: ("color", "rast", "pos", "tri"),
    dr.attach_edge_gradients: ("color", "rast", "pos", "tri"),
}
BAD_TRIANGLES = make_indices([(0, 1, 2), (3, 6, 5)])
CUBE = {"boundary_mode": "cube", "uv": torch.ones(2, 4, 5, 3)}
BIAS = {"mip_level_bias": torch.ones(2, 4, 5)}
CASES = [
    (dr.rasterize, {"glctx": None}, "glctx must be a RasterizeCudaContext"),
    (dr.rasterize, {"pos": np.zeros((2, 6, 4))}, "pos must be a torch.Tensor"),
    (
        dr.rasterize,
        {"pos": torch.zeros(2, 6, 3)},
        "pos must have shape [N, V, 4] or [V, 4], not [2, 6, 3]",
    ),
    (
        dr.rasterize,
        {"pos": torch.zeros(2, 6, 4).double()},
        "pos must have dtype torch.float32, not torch.float64",
    ),
    (dr.rasterize, {"pos": torch.zeros(2, 6, 4).to_sparse()}, "pos must be a dense tensor"),
    (dr.rasterize, {"pos": torch.zeros(6, 4)}, "needs ranges"),
    (
        dr.rasterize,
        {"pos": torch.zeros(6, 4), "ranges": make_indices([(1, 2)])},
        "ranges[0] is [1, 2]",
    ),
    (
        dr.rasterize,
        {"pos": torch.zeros(6, 4), "ranges": make_indices([(-1, 1)])},
        "ranges[0] is [-1, 1]",
    ),
    (dr.rasterize, {"tri": BAD_TRIANGLES.long()}, "tri must have dtype torch.int32"),
    (dr.rasterize, {"tri": BAD_TRIANGLES}, "tri[1, 1] is 6, but pos has 6 vertices"),
    (dr.rasterize, {"tri": -BAD_TRIANGLES}, "tri[0, 1] is -1"),
    (dr.rasterize, {"resolution": 64}, "resolution must be (height, width)"),
    (dr.rasterize, {"resolution": (4, 0)}, "resolution: the width must be from 1"),
    (dr.rasterize, {"resolution": (30000, 30000)}, "(2, 30000, 30000, 4) needs an array"),
    (dr.interpolate, {"attr": torch.zeros(3, 6, 1)}, "attr must have shape [2, V, A] or [1, V, A]"),
    (dr.interpolate, {"tri": BAD_TRIANGLES}, "but attr has 6 vertices"),
    (
        dr.interpolate,
        {"rast": torch.full((2, 4, 5, 4), 3.0)},
        "rast[0, 0, 0, 3] is the triangle ID 3",
    ),
    (dr.interpolate, {"rast": torch.full((2, 4, 5, 4), torch.nan)}, "the triangle ID nan"),
    (dr.interpolate, {"diff_attrs": "all"}, "diff_attrs needs rast_db"),
    (dr.interpolate, {"diff_attrs": [0, 2]}, "diff_attrs[1] must be from -2 to 1"),
    (
        dr.interpolate,
        {"diff_attrs": [0], "rast_db": torch.zeros(2, 4, 5, 0)},
        "rast_db must have shape [2, 4, 5, 4]",
    ),
    (dr.texture, {"tex": torch.zeros(4, 4, 3)}, "tex must have shape [2, H, W, C] or [1, H, W, C]"),
    (dr.texture, {"tex": torch.zeros(1, 0, 4, 3)}, "tex must have at least one texel"),
    (dr.texture, {"filter_mode": "cubic"}, "filter_mode must be one of"),
    (dr.texture, {"filter_mode": "linear-mipmap-linear"}, "needs uv_da or mip_level_bias"),
    (dr.texture, {"boundary_mode": "cube"}, "uv must have shape [N, H, W, 3]"),
    (dr.texture, {**CUBE, "tex": torch.zeros(1, 6, 2, 3, 1)}, "tex must have square faces"),
    (dr.texture, {"uv_da": torch.zeros(2, 4, 5, 2)}, "uv_da must have shape [2, 4, 5, 4]"),
    (
        dr.texture,
        {"mip_level_bias": torch.zeros(2, 4, 5, 1)},
        "mip_level_bias must have shape [2, 4, 5]",
    ),
    (dr.texture, {**BIAS, "mip": [torch.zeros(1, 4, 4, 3)]}, "mip[0] must have shape [1, 2, 2, 3]"),
    (dr.texture, {**BIAS, "mip": torch.zeros(1, 2, 2, 3)}, "mip must be a list"),
    (dr.texture, {**BIAS, "max_mip_level": -1}, "max_mip_level must be from 0"),
    (dr.texture_construct_mip, {"cube_mode": True}, "tex must have shape [N, 6, S, S, C]"),
    (dr.antialias, {"color": torch.zeros(2, 5, 4, 3)}, "color must have shape [2, 4, 5, C]"),
    (dr.antialias, {"tri": BAD_TRIANGLES}, "tri[1, 1] is 6"),
    (dr.antialias, {"rast": torch.full((2, 4, 5, 4), 3.0)}, "but tri has 2 triangles"),
    (dr.antialias, {"topology_hash": 5}, "topology_hash must be a Topology"),
    (dr.attach_edge_gradients, {"rast": torch.full((2, 4, 5, 4), 3.0)}, "but tri has 2 triangles"),
    (dr.attach_edge_gradients, {"pos": torch.zeros(3, 6, 4)}, "pos must have shape [2, V, 4]"),
]


@pytest.fixture
def arguments():
    pos, tri = make_triangle_soup(2, 2)
    return {
        "glctx": dr.RasterizeCudaContext(),
        "pos": pos,
        "tri": tri,
        "resolution": (4, 5),
        "rast": rasterize(pos, tri, (4, 5))[0],
        "attr": torch.rand(6, 2),
        "tex": torch.rand(1, 4, 4, 3),
        "uv": torch.rand(2, 4, 5, 2),
        "color": torch.rand(2, 4, 5, 3),
    }


@pytest.mark.parametrize(("function", "changes", "message"), CASES, ids=[c[2] for c in CASES])
def test_invalid_argument_is_named(arguments, function, changes, message):
    valid_arguments = {name: arguments[name] for name in ARGUMENT_NAMES[function]}
    with pytest.raises(tr.Error, match=re.escape(message)):
        function(**valid_arguments | changes)
    function(**valid_arguments)  # the error leaves no state behind


def test_prebuilt_objects_must_match_their_tensors(arguments):
    color, rast, pos, tri = (arguments[name] for name in ARGUMENT_NAMES[dr.antialias])
    with pytest.raises(tr.Error, match="built from 1 triangles, but tri has 2"):
        dr.antialias(color, rast, pos, tri, dr.antialias_construct_topology_hash(tri[:1]))
    mip = dr.texture_construct_mip(torch.rand(1, 8, 8, 3))
    with pytest.raises(tr.Error, match=re.escape("built from a texture of shape [1, 8, 8, 3]")):
        dr.texture(arguments["tex"], arguments["uv"], mip=mip, **BIAS)
