"""The XYZ point cloud reader."""

import pytest
from numpy.testing import assert_allclose

import ti_render as tr

POSITIONS = [(0.5, 0, 0), (1, 2, 3)]
RED_AND_CYAN = [(1, 0, 0), (0, 1, 1)]


@pytest.mark.parametrize(
    "text",
    [
        "0.5 0 0\n1 2 3",
        "//X Y Z\r\n2\r\n0.5 0 0\r\n1 2 3\r\n",
        '\ufeffScan 4\n"x","y","z"\n"0.5","0","0"\n1,2,3,\n,,\n',
        "0,5;0;0\n1;2;3\n",
        "0,5\t0\t0\n1\t2\t3\n",
        "0.5, 0, 0\nnan, nan, nan\n1, 2, 3  # last\n",
        "id, Z (m), Y (m), X (m)\n7, 0, 0, 0.5\n8, 3, 2, 1\n",
        "0.5 0 0 0 0 1\n1 2 3 0.6 0 0.8\n",
        "Scan 4 of 12\nP1,0.5,0,0,oak tree\nP2,1,2,3,wall\n",
        "0.5 0 0 200\n1 2 3 17\n",
        "x y z a b c\n0.5 0 0 255 0 0\n1 2 3 0 255 255\n",
    ],
)
def test_positions_without_colors(load_meshes, text):
    (points,) = load_meshes("a.XYZ", text)
    assert_allclose(points.positions, POSITIONS)
    assert points.colors.ndim == 1


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("", "255 0 0", "0 255 255"),
        ("", "1.0 0.0 0.0", "0.0 1.0 1.0"),
        ("", "255 0 0 255", "0 255 255 255"),
        ("", "-900 255 0 0", "310 0 255 255"),
        ("", "255 0 0 0 0 1", "0 255 255 0 -1 0"),
        ("", "0 0 1 255 0 0", "0 1 0 0 255 255"),
        ("//X Y Z B G R", "0 0 255", "255 255 0"),
    ],
)
def test_color_columns(load_meshes, header, first, second):
    (points,) = load_meshes("a.xyz", f"{header}\n0.5 0 0 {first}\n1 2 3 {second}\n")
    assert_allclose(points.colors, RED_AND_CYAN)


def test_ambiguous_columns_are_reported(load_meshes):
    with pytest.warns(tr.AssetWarning, match="columns 5 to 7"):
        load_meshes("a.xyz", "0 0 0 200 10 12 14\n1 1 1 3 90 91 92\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x y z\n0 0 0\n1 1\n", "line 3: it has 2 fields"),
        ("0,0,0,5\n1,,1,5,5\n", "line 2: a field is empty"),
        ("0 0 0\n1 one 1\n", "line 2: 'one' is not a number"),
        ("x,y,z\nn/a,0,0\n1,1,1\n", "line 2: 'n/a' is not a number"),
        (",0,0\n1,1,1\n", "line 1: a field is empty"),
        ("not a model\n", "no line of two or more numbers"),
    ],
)
def test_error_names_the_cause(load_meshes, text, message):
    with pytest.raises(tr.Error, match=rf"a\.xyz: .*{message}"):
        load_meshes("a.xyz", text)
