"""The OBJ reader."""

from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ti_render as tr

pytestmark = pytest.mark.filterwarnings("error")

SQUARE = "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\n"


def test_vertices_keep_order_and_float64_precision(load_meshes):
    (mesh,) = load_meshes("a.obj", "v 30000000.001 0 0\nv 9 9 9\nv 1 0 0 1\nv 0 +1e0 .5\nf 4 1 3")
    assert mesh.geometry.positions.tolist() == [
        [30000000.001, 0, 0],
        [9, 9, 9],
        [1, 0, 0],
        [0, 1, 0.5],
    ]
    assert mesh.geometry.triangles.tolist() == [[3, 0, 2]]
    assert mesh.geometry.normals is None


def test_negative_indices_are_relative_to_their_line(load_meshes, get_corner_values):
    block = "v 0 0 {0}\nv 1 0 {0}\nv 0 1 {0}\nvt {0} 0\nf -3/-1 -2/-1 -1/-1\n"
    (mesh,) = load_meshes("a.obj", "".join(map(block.format, range(3))))
    assert_array_equal(get_corner_values(mesh)[..., 2], [[0] * 3, [1] * 3, [2] * 3])
    assert_array_equal(get_corner_values(mesh, "uvs")[..., 0], [[0] * 3, [1] * 3, [2] * 3])


def test_only_seam_vertices_are_duplicated_and_v_is_flipped(load_meshes, get_corner_values):
    (mesh,) = load_meshes("a.obj", SQUARE + "vt 0 0\nvt .5 .25 0\nf 1/1 2/1 3/1\nf 1/1 3/2 4/2\n")
    assert len(mesh.geometry.positions) == 5
    assert_array_equal(get_corner_values(mesh)[1], [[0, 0, 0], [1, 1, 0], [0, 1, 0]])
    assert_array_equal(get_corner_values(mesh, "uvs")[1], [[0, 1], [0.5, 0.75], [0.5, 0.75]])


def test_corners_get_their_indexed_attributes(load_meshes, get_corner_values):
    rng = np.random.default_rng(0)
    v, vt, vn = rng.integers(1, 99, (3, 6, 3))
    faces = rng.integers(0, 6, (40, 3, 3))
    lines = [
        f"{k} {x} {y} {z}" for k, rows in [("v", v), ("vt", vt), ("vn", vn)] for x, y, z in rows
    ]
    lines += ["f " + " ".join(f"{a}/{b}/{c}" for a, b, c in face + 1) for face in faces]
    (mesh,) = load_meshes("a.obj", "\n".join(lines))
    assert_array_equal(get_corner_values(mesh), v[faces[..., 0]])
    assert_array_equal(get_corner_values(mesh, "uvs")[..., 0], vt[faces[..., 1], 0])
    assert_array_equal(get_corner_values(mesh, "normals"), vn[faces[..., 2]])


def test_faces_are_grouped_by_attribute_layout(load_meshes):
    faces = "f 1 2 3\nf 1/1 2/1 3/1\nf 1//1 2//1 3//1\nf 1/1/1 2/1/1 3/1/1\nf 1// 2// 3//\n"
    geometries = [m.geometry for m in load_meshes("a.obj", SQUARE + "vt 0 0\nvn 0 0 1\n" + faces)]
    assert [(g.uvs is not None, g.normals is not None, len(g.triangles)) for g in geometries] == [
        (False, False, 2),
        (True, False, 1),
        (False, True, 1),
        (True, True, 1),
    ]


@pytest.mark.parametrize("normal", ["0 0 0", "nan nan nan", "0 inf 0"])
def test_invalid_normals_are_dropped_only_if_referenced(load_meshes, normal):
    start = SQUARE + f"vn {normal}\nvn 0 0 1\n"
    with nullcontext() if normal == "0 0 0" else pytest.warns(tr.AssetWarning, match="normals"):
        assert load_meshes("a.obj", start + "f 1//1 2//2 3//2")[0].geometry.normals is None
        assert load_meshes("a.obj", start + "f 1//2 2//2 3//2")[0].geometry.normals is not None


def test_indices_into_a_missing_attribute_warn(load_meshes):
    with pytest.warns(tr.AssetWarning, match="'vn' lines"):
        (mesh,) = load_meshes("a.obj", SQUARE + "f 1//1 2//2 3//3")
    assert mesh.geometry.normals is None


@pytest.mark.parametrize("color", ["1 0.5 0", "255 127.5 0", "1 0.5 0 1"])
def test_vertex_colours_are_srgb(load_meshes, color):
    (mesh,) = load_meshes("a.obj", f"v 0 0 0 {color}\nv 1 0 0\nv 0 1 0\nf 1 2 3")
    assert_allclose(mesh.geometry.colors, [[1, 0.214041, 0], [1, 1, 1], [1, 1, 1]], atol=1e-6)


def test_unknown_statements_are_skipped(write_file):
    text = SQUARE + "vp 0.5\nshadow_obj a.obj\ns off\nf 1 2 3 4\n"
    assert tr.load(write_file("a.obj", text)).triangle_count == 2


@pytest.mark.parametrize(
    ("statements", "names"),
    [
        ("f 1 2 3\n", ["a"]),
        ("usemtl Material #25\nf 1 2 3\nusemtl x # y\nf 1 2 3\n", ["Material #25", "x"]),
        ("g left leg\nf 1 2 3\ng arm\nf 1 2 3\ng left leg\nf 1 3 4\n", ["left leg", "arm"]),
        ("o body\ng leg\nf 1 2 3\ng arm\nf 1 2 3\n", ["body"]),
    ],
)
def test_nodes_are_named(write_file, statements, names):
    assert [node.name for node in tr.load(write_file("a.obj", SQUARE + statements)).nodes] == names


@pytest.mark.parametrize(
    ("line", "message_pattern"),
    [
        ("f 1 2 5", "'5' .* out of range"),
        ("l 1 5", "'5' .* out of range"),
        ("p 0", "start at 1"),
        ("f 0 1 2", "start at 1"),
        ("f -5 1 2", "out of range"),
        ("f 1 2 99999999999999999999999", "out of range"),
        ("f 1 2 3.5", "'3.5' is not a face corner"),
        ("f 1 2 -", "not a face corner"),
        ("f 1 2 /1", "not a face corner"),
        ("f 1 2 3///1", "not a face corner"),
        ("f 1 2 3/1/1/1", "not a face corner"),
        ("v 1 2", "needs 3 or"),
        ("v 1 nan 2", "NaN"),
        ("v 1 1e999 2", "infinite"),
        ("v 1 2 -1.#IND00", "NaN"),
        ("v 1 2 3,5", "'3,5' .* decimal points"),
        ("v 1 2 3-4", "not a number"),
        ("v1 2 3", "not an OBJ statement"),
    ],
)
def test_error_gives_the_line_number(write_file, line, message_pattern):
    text = f"# a comment\r\n\r\n{SQUARE}vt 0 \\\n0\n{line}\nf 1 2 3\n"
    with pytest.raises(tr.Error, match=rf"a\.obj: line 9: .*{message_pattern}"):
        tr.load(write_file("a.obj", text))


def test_vertices_without_faces_are_a_point_cloud(load_meshes):
    (points,) = load_meshes("a.obj", "v 1 2 3 1 0 0 0.5\nvn 0 0 1\nv 4 5 6 0 1 0\n")
    assert_array_equal(points.positions, [(1, 2, 3), (4, 5, 6)])
    assert_array_equal(points.colors, [(1, 0, 0, 0.5), (0, 1, 0, 1)])


def test_lines_and_points_use_the_material_color(write_file, load_meshes):
    write_file("a.mtl", "newmtl red\nKd 1 0 0\nnewmtl blue\nKd 0 0 1")
    text = f"mtllib a.mtl\n{SQUARE}usemtl red\nl 1 2 -1\nl 2/1 1/1\nl 3\nusemtl blue\np 3 4\nl 3 4"
    red, blue, points = load_meshes("a.obj", text)
    ends = red.positions[red.segments][..., :2].tolist()
    assert ends == [[[0, 0], [1, 0]], [[1, 0], [0, 1]], [[1, 0], [0, 0]]]
    assert_array_equal([red.colors, blue.colors, points.colors], np.eye(3)[[0, 2, 2]])
    assert_array_equal(points.positions, [(1, 1, 0), (0, 1, 0)])


def test_free_form_surfaces_warn(write_file):
    with pytest.warns(tr.AssetWarning, match="free-form"):
        tr.load(write_file("a.obj", SQUARE + "cstype bezier\ndeg 1 1\nsurf 0 1 0 1 1 2 3 4\nend"))


@pytest.mark.parametrize(
    "statements", ["o {}\nf 1 2 3\n", "g {}\nf 1 2 3\nf 1 3 4\n", "o {}\nl 1 2\n"]
)
def test_over_1000_objects_keep_their_names(write_file, statements):
    scene = tr.load(write_file("a.obj", SQUARE + "".join(map(statements.format, range(1001)))))
    assert [node.name for node in scene.nodes] == list(map(str, range(1001)))


@pytest.mark.parametrize(("keyword", "count"), [("g", 1001), ("o", 100_001)])
def test_excessive_objects_are_merged_with_a_warning(write_file, keyword, count):
    text = SQUARE + "".join(f"{keyword} {index}\nf 1 2 3\n" for index in range(count))
    with pytest.warns(tr.AssetWarning, match=f"{count:,} '{keyword}' names are merged"):
        scene = tr.load(write_file("a.obj", text))
    assert (len(scene.nodes), scene.triangle_count) == (1, count)
