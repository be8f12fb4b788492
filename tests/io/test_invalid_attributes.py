"""An invalid optional attribute or face is skipped with a warning, in every native reader."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ti_render as tr
from tests.support.gltf_builder import TRIANGLE

pytestmark = pytest.mark.filterwarnings("error")

NAN = float("nan")
POSITIONS = ("0 0 0", "1 0 0", "0 1 0")
OBJ_VERTICES = "".join(f"v {position}\n" for position in POSITIONS)
PLY_PROPERTIES = {"normals": "nx ny nz", "uvs": "s t", "colors": "red green blue"}
OFF_PREFIXES = {"normals": "N", "uvs": "ST", "colors": "C"}


def format_ply(vertex_properties, vertex_rows, face_properties="", face_rows=("3 0 1 2",)):
    return (
        "ply\nformat ascii 1.0\nelement vertex 3\n"
        + "".join(f"property float {axis}\n" for axis in "xyz")
        + "".join(f"property {declaration}\n" for declaration in vertex_properties)
        + f"element face {len(face_rows)}\nproperty list uchar int vertex_indices\n"
        + f"{face_properties}end_header\n"
        + "\n".join([*vertex_rows, *face_rows])
    )


def format_triangle(extension, attribute, rows):
    """Return a file with one triangle, whose vertices have `rows` as their `attribute`."""
    vertex_rows = [f"{position} {row}" for position, row in zip(POSITIONS, rows, strict=True)]
    if extension == "ply":
        names = PLY_PROPERTIES[attribute].split()
        return format_ply([f"float {name}" for name in names], vertex_rows)
    if extension == "off":
        return "\n".join([f"{OFF_PREFIXES[attribute]}OFF", "3 1 0", *vertex_rows, "3 0 1 2"])
    if attribute == "colors":
        return "".join(f"v {row}\n" for row in vertex_rows) + "f 1 2 3"
    keyword, face = ("vt", "1/1 2/2 3/3") if attribute == "uvs" else ("vn", "1//1 2//2 3//3")
    return OBJ_VERTICES + "".join(f"{keyword} {row}\n" for row in rows) + f"f {face}"


@pytest.mark.parametrize("extension", ["obj", "off", "ply"])
@pytest.mark.parametrize("token", ["nan", "-inf", "1e99", "1.#QNAN0", "-1.#IND00", "-nan(ind)"])
@pytest.mark.parametrize(
    ("attribute", "rows", "expected"),
    [
        ("normals", ["0 0 1", "0 {} 1", "0 0 1"], None),
        ("uvs", ["1 1", "{} 1", "0.5 1"], [(1, 0), (0, 1), (0.5, 0)]),
        ("colors", ["255 0 0", "0 0 {}", "0 0 255"], [(1, 0, 0), (1, 1, 1), (0, 0, 1)]),
    ],
)
def test_non_finite_value(load_meshes, extension, token, attribute, rows, expected):
    text = format_triangle(extension, attribute, [row.format(token) for row in rows])
    with pytest.warns(tr.AssetWarning, match="1 of 3 values are NaN.* index 1"):
        (mesh,) = load_meshes(f"a.{extension}", text)
    assert_array_equal(mesh.geometry.positions, TRIANGLE)
    assert_array_equal(getattr(mesh.geometry, attribute), expected)


@pytest.mark.parametrize("extension", ["obj", "off", "ply"])
@pytest.mark.parametrize(("attribute", "row"), [("uvs", "nan nan"), ("colors", "nan 0 0")])
def test_attribute_without_a_finite_value_is_dropped(load_meshes, extension, attribute, row):
    with pytest.warns(tr.AssetWarning, match="3 of 3"):
        (mesh,) = load_meshes(f"a.{extension}", format_triangle(extension, attribute, [row] * 3))
    assert getattr(mesh.geometry, attribute) is None


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.obj", OBJ_VERTICES + "f 1 2\nf 1 2 3"),
        ("a.obj", OBJ_VERTICES + "f\nf 1 2 3"),
        ("a.off", "\n".join(["OFF 3 2 0", *POSITIONS, "0", "3 0 1 2"])),
        ("a.ply", format_ply([], POSITIONS, face_rows=["2 0 1", "3 0 1 2"])),
        ("a.ply", format_ply([], POSITIONS, face_rows=["0", "3 0 1 2"])),
        (
            "a.stl",
            "solid\nfacet\nvertex 7 7 7\nvertex 8 8 8\nfacet\n"
            + OBJ_VERTICES.replace("v", "vertex")
            + "endsolid",
        ),
    ],
    ids=range(6),
)
def test_face_with_too_few_corners(load_meshes, get_corner_values, name, text):
    with pytest.warns(tr.AssetWarning, match="1 of 2 faces have too few corners.* face 0"):
        (mesh,) = load_meshes(name, text)
    assert_array_equal(get_corner_values(mesh), [TRIANGLE])


def test_dropped_ply_face_takes_its_properties_along(load_meshes):
    properties = "".join(f"property uchar {name}\n" for name in ("red", "green", "blue"))
    text = format_ply([], POSITIONS, properties, ["2 0 1 255 0 0", "3 0 1 2 0 255 0"])
    with pytest.warns(tr.AssetWarning, match="too few corners"):
        (mesh,) = load_meshes("a.ply", text)
    assert_array_equal(mesh.geometry.colors, [(0, 1, 0)] * 3)


def test_ply_color_outside_its_integer_type(load_meshes):
    rows = ["0 0 0 255 0 0", "1 0 0 300 0 0", "0 1 0 0 255 0"]
    with pytest.warns(tr.AssetWarning, match="vertex colours: 1 of 3"):
        (mesh,) = load_meshes("a.ply", format_ply(["uchar r", "uchar g", "uchar b"], rows))
    assert_array_equal(mesh.geometry.colors, [(1, 0, 0), (1, 1, 1), (0, 1, 0)])


def test_ply_texcoord_list_of_the_wrong_length(load_meshes):
    rows = ["3 0 1 2 2 0 0", "3 0 1 2 6 0 0 1 0 0 1"]
    text = format_ply([], POSITIONS, "property list uchar float texcoord\n", rows)
    with pytest.warns(tr.AssetWarning, match="face 0 has 2 texcoords for 3 corners"):
        (mesh,) = load_meshes("a.ply", text)
    assert len(mesh.geometry.triangles) == 2


@pytest.mark.parametrize("corner", ["3/2", "3/0", "3/-99999999999999999999999", "3"])
def test_invalid_obj_uv_index_affects_only_its_face(load_meshes, corner):
    with pytest.warns(tr.AssetWarning, match=f"line 5: '{corner}'"):
        meshes = load_meshes("a.obj", f"{OBJ_VERTICES}vt 0 0\nf 1/1 2/1 {corner}\nf 1/1 2/1 3/1")
    assert [mesh.geometry.uvs is None for mesh in meshes] == [True, False]


def test_malformed_obj_normal_table(load_meshes):
    with pytest.warns(tr.AssetWarning, match="line 4: 'vn' needs 3 numbers"):
        (mesh,) = load_meshes("a.obj", OBJ_VERTICES + "vn 0 1\nf 1//1 2//1 3//1")
    assert mesh.geometry.normals is None


@pytest.mark.parametrize(
    ("semantic", "attribute", "row", "default"),
    [
        ("NORMAL", "normals", [0, 0, 1], [0, 0, 0]),
        ("TEXCOORD_0", "uvs", [1, 0.5], [0, 0]),
        ("TEXCOORD_1", "uvs2", [1, 0.5], [0, 0]),
        ("COLOR_0", "colors", [1, 0, 0], [1, 1, 1]),
    ],
)
def test_non_finite_gltf_value(builder, semantic, attribute, row, default):
    builder.add_mesh_node(**{semantic: [row, [NAN, *row[1:]], row]})
    with pytest.warns(tr.AssetWarning, match=rf"primitives\[0\]\.attributes\.{semantic}: 1 of 3"):
        (mesh,) = builder.load_objects()
    assert_array_equal(getattr(mesh.geometry, attribute), [row, default, row])


@pytest.mark.parametrize(
    ("uvs", "message_pattern"),
    [([[0, 0]] * 2, "2 items for 3 positions"), ([[0, 0, 0]] * 3, "'VEC3', not VEC2")],
)
def test_gltf_attribute_of_the_wrong_shape(builder, uvs, message_pattern):
    builder.add_mesh_node(TEXCOORD_0=uvs)
    with pytest.warns(tr.AssetWarning, match=message_pattern):
        assert builder.load_objects()[0].geometry.uvs is None


def test_non_finite_gltf_tangents_are_generated(builder):
    builder.add_mesh_node(
        NORMAL=[[0, 0, 1]] * 3,
        TANGENT=[[0, 1, 0, 1], [NAN] * 4, [0, 1, 0, 1]],
        TEXCOORD_0=[[0, 1], [1, 1], [0, 0]],
        material=builder.add("materials", normalTexture={"index": builder.add_texture()}),
    )
    with pytest.warns(tr.AssetWarning, match="TANGENT"):
        assert_allclose(builder.load_objects()[0].geometry.tangents, [(1, 0, 0, 1)] * 3)


def test_non_finite_gltf_morph_offset_is_zero(builder):
    offsets = builder.add_accessor([[0, 0, 1], [NAN] * 3, [0, 0, 1]])
    builder.add_mesh_node(targets=[{"POSITION": offsets}])
    with pytest.warns(tr.AssetWarning, match=r"targets\[0\]\.POSITION"):
        (mesh,) = builder.load_objects()
    assert_array_equal(mesh.geometry.morph_positions, np.outer([1, 0, 1], [0, 0, 1])[None])
