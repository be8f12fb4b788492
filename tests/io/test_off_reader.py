"""The OFF reader."""

import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ti_render as tr

pytestmark = pytest.mark.filterwarnings("error")

SQUARE = "0 0 0\n2 0 0\n2 2 0\n0 2 0\n"


@pytest.mark.parametrize("header", ["OFF\n4 1 0", "OFF 4 1 4", "OFF4 1 0", "# x\nOFF\n\n4 1"])
def test_headers(load_meshes, compute_area_vectors, header):
    (mesh,) = load_meshes("a.off", f"{header}\n{SQUARE}4 0 1 2 3")
    assert_allclose(compute_area_vectors(mesh), [(0, 0, 2)] * 2)
    assert mesh.geometry.colors is None


@pytest.mark.parametrize("color", ["255 0 0 51", "1.0 0.0 0.0 0.2"])
def test_face_colours(load_meshes, get_corner_values, color):
    (mesh,) = load_meshes("a.off", f"OFF 4 2 0\n{SQUARE}3 0 1 2 {color}\n3 0 2 3 7")
    assert_allclose(get_corner_values(mesh, "colors"), [[(1, 0, 0, 0.2)] * 3, [(1, 1, 1, 1)] * 3])


def test_vertex_columns_are_position_normal_color_uv(load_meshes):
    rows = SQUARE.replace("\n", " 1 0 0  0 188 0 255  0.5 0.25\n")
    geometry = load_meshes("a.off", f"STCNOFF 4 1 0\n{rows}3 0 1 2")[0].geometry
    assert_allclose(geometry.normals[0], (1, 0, 0))
    assert_allclose(geometry.colors[0], (0, 0.5029, 0), atol=1e-4)
    assert_allclose(geometry.uvs[0], (0.5, 0.75))


def test_points_and_lines(load_meshes):
    (cloud,) = load_meshes("a.off", "COFF 1 0 0\n1 2 3 0 0 255")
    assert_array_equal([*cloud.positions, *cloud.colors], [(1, 2, 3), (0, 0, 1)])
    lines, points = load_meshes("a.off", f"OFF 4 2 0\n{SQUARE}1 2\n2 3 1")
    assert_array_equal(lines.positions[lines.segments], [[(0, 2, 0), (2, 0, 0)]])
    assert_array_equal(points.positions, [(2, 2, 0)])


@pytest.mark.parametrize(
    ("text", "message_pattern"),
    [
        ("OFF", "line 1: expected the numbers"),
        ("OFF 4 -1 0", "expected the numbers"),
        ("OFF 0 0 0", "no vertices"),
        ("4OFF 1 0 0\n1 2 3 4", "not a 3D OFF"),
        ("OFF BINARY\n\0\0\0\4", "binary OFF"),
        (f"OFF 4 1e20 0\n{SQUARE}", "truncated"),
        (f"OFF 3 0 0\n{SQUARE}", "line 5: .* more than"),
        (f"NOFF 4 0 0\n{SQUARE}", "line 2: a vertex needs 6"),
        (f"OFF 4 1 0\n{SQUARE}4 0 1 2", "line 6: a face declares 4"),
        (f"OFF 4 1 0\n{SQUARE}3 1 2 4", "line 6: 4 is not an index"),
        (f"OFF 4 1 0\n{SQUARE}3 1 2 0.5", "0.5 is not an index"),
    ],
)
def test_invalid_files(write_file, text, message_pattern):
    with pytest.raises(tr.Error, match=rf"a\.off: .*{message_pattern}"):
        tr.load(write_file("a.off", text))
