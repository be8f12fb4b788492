"""The PLY reader, in ASCII and both byte orders."""

import struct

import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ti_render as tr

pytestmark = pytest.mark.filterwarnings("error")

STRUCT_CODES = {"uchar": "B", "ushort": "H", "int": "i", "float": "f", "double": "d"}
BYTE_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
XYZ, INDEX_LIST = "float x, float y, float z", "list uchar int vertex_indices"
RGB = "uchar red, uchar green, uchar blue"
POSITIONS = [(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0), (0.5, 2, 0)]
VERTICES = ("vertex", XYZ, POSITIONS)
TRIANGLE = ("face", INDEX_LIST, [([0, 1, 2],)])


@pytest.fixture(params=BYTE_ORDERS)
def encode_ply(request):
    """Encodes elements, each (name, properties, rows), in each of the three formats."""
    order = BYTE_ORDERS[request.param]

    def encode_row(properties, row):
        items = []
        for tokens, value in zip(map(str.split, properties), row, strict=True):
            if tokens[0] == "list":
                items += [(tokens[1], len(value)), *((tokens[2], item) for item in value)]
            else:
                items.append((tokens[0], value))
        if order:
            return b"".join(struct.pack(order + STRUCT_CODES[kind], value) for kind, value in items)
        return " ".join(str(value) for _, value in items).encode() + b"\n"

    def encode_ply(*elements, textures=()):
        header = ["ply", f"format {request.param} 1.0", "comment not the end_header"]
        header += [f"comment TextureFile {name}" for name in textures]
        body = b""
        for name, property_list, rows in elements:
            header += [f"element {name} {len(rows)}"]
            header += [f"property {tokens}" for tokens in property_list.split(", ")]
            body += b"".join(encode_row(property_list.split(", "), row) for row in rows)
        return "\n".join([*header, "end_header\n"]).encode() + body

    return encode_ply


@pytest.mark.parametrize("names", ["s t", "u v", "texture_u texture_v"])
def test_quads_and_triangles_are_textured(
    encode_ply, load_meshes, write_image, compute_area_vectors, names
):
    write_image("my map.png")
    u, v = names.split()
    vertices = ("vertex", f"{XYZ}, float {u}, float {v}", [(*p, p[0], p[1] / 2) for p in POSITIONS])
    faces = ("face", INDEX_LIST, [([0, 1, 2, 3],), ([3, 2, 4],)])
    (mesh,) = load_meshes("a.ply", encode_ply(vertices, faces, textures=["my map.png"]))
    assert mesh.material.texture is not None
    assert_array_equal(compute_area_vectors(mesh), [[0, 0, 0.5]] * 3)
    assert_array_equal(mesh.geometry.uvs, [(x, 1 - y / 2) for x, y, _ in POSITIONS])


def test_element_order_is_free_and_unknown_elements_are_skipped(encode_ply, load_meshes):
    rows = [(7, [3, 2, 4], [], 8), (7, [0, 1, 2, 3], [0.5], 8)]
    faces = ("face", f"uchar a, {INDEX_LIST}, list ushort double b, int c", rows)
    others = ("edge", "list int int ends", [([],), ([],)]), ("nothing", "list int int a", [])
    (mesh,) = load_meshes("a.ply", encode_ply(faces, others[0], VERTICES, others[1]))
    assert_array_equal(mesh.geometry.positions, POSITIONS)
    assert mesh.geometry.triangles.tolist() == [[3, 2, 4], [0, 1, 2], [0, 2, 3]]


def test_doubles_keep_float64_precision(encode_ply, load_meshes):
    rows = [(x + 30000000.001, y, z) for x, y, z in POSITIONS]
    (mesh,) = load_meshes(
        "a.ply", encode_ply(("vertex", XYZ.replace("float", "double"), rows), TRIANGLE)
    )
    assert_array_equal(mesh.geometry.positions, rows)


@pytest.mark.parametrize(("normal", "is_kept"), [((0, 0, 2), True), ((0, 0, 0), False)])
def test_normals(encode_ply, load_meshes, normal, is_kept):
    vertices = ("vertex", f"{XYZ}, float nx, float ny, float nz", [p + normal for p in POSITIONS])
    normals = load_meshes("a.ply", encode_ply(vertices, TRIANGLE))[0].geometry.normals
    assert tuple(normals[0]) == normal if is_kept else normals is None


@pytest.mark.parametrize(
    ("kind", "white"), [("uchar", 255), ("int", 255), ("ushort", 65535), ("float", 1.0)]
)
def test_vertex_colours_are_srgb(encode_ply, load_meshes, kind, white):
    rows = [(*p, white, type(white)(white / 5), 0) for p in POSITIONS]
    vertices = ("vertex", f"{XYZ}, {RGB.replace('uchar', kind)}", rows)
    (mesh,) = load_meshes("a.ply", encode_ply(vertices, TRIANGLE))
    assert_allclose(mesh.geometry.colors[0], (1, 0.0331048, 0), atol=1e-6)


def test_face_colors_are_not_interpolated(encode_ply, load_meshes, get_corner_values):
    vertices = ("vertex", f"{XYZ}, {RGB}", [(*p, 192, 192, 192) for p in POSITIONS])
    faces = ("face", f"{INDEX_LIST}, {RGB}", [([0, 1, 2, 3], 255, 0, 0), ([3, 2, 4], 0, 0, 255)])
    (mesh,) = load_meshes("a.ply", encode_ply(vertices, faces))
    assert_array_equal(get_corner_values(mesh, "colors"), [[[1, 0, 0]] * 3] * 2 + [[[0, 0, 1]] * 3])


def test_texcoord_lists_and_several_textures(
    encode_ply, load_meshes, write_image, get_corner_values
):
    write_image("a.png", (1, 0, 0))
    write_image("b.png", (2, 0, 0))
    uvs = [0, 0, 1, 0, 1, 0.25]
    rows = [([0, 1, 2], uvs, 1), ([0, 2, 3], uvs, 0), ([3, 2, 4], [], 0)]
    faces = ("face", f"{INDEX_LIST}, list uchar float texcoord, int texnumber", rows)
    b, a, untextured = load_meshes(
        "a.ply", encode_ply(VERTICES, faces, textures=["a.png", "b.png"])
    )
    assert [mesh.material.texture.pixels[0, 0, 0] for mesh in (a, b)] == [1, 2]
    assert_array_equal(get_corner_values(a, "uvs")[0], [[0, 1], [1, 1], [1, 0.75]])
    assert untextured.material.texture is None


def test_texture_requires_uvs(encode_ply, load_meshes, write_image):
    write_image("a.png")
    (mesh,) = load_meshes("a.ply", encode_ply(VERTICES, TRIANGLE, textures=["a.png"]))
    assert mesh.material.texture is None


@pytest.mark.parametrize(
    ("elements", "message_pattern"),
    [
        ([("vertex", XYZ, [])], "no vertices"),
        ([VERTICES, ("edge", "int vertex1, int vertex2", [(0, 5)])], "edge 0 .* out of range"),
        ([TRIANGLE], "no 'vertex' element"),
        ([VERTICES, ("face", INDEX_LIST, [([0, 1, 2],), ([0, 1, 5],)])], "face 1 .* out of range"),
        ([VERTICES, ("face", INDEX_LIST, [([0, 1, -1],)])], "out of range"),
        ([VERTICES, ("tristrips", INDEX_LIST, [([0, 1, 5],)])], "strip 0 .* out of range"),
        ([("vertex", XYZ, [*POSITIONS, (0, float("nan"), 0)]), TRIANGLE], "NaN"),
    ],
)
def test_invalid_content(encode_ply, write_file, elements, message_pattern):
    with pytest.raises(tr.Error, match=rf"a\.ply: .*{message_pattern}"):
        tr.load(write_file("a.ply", encode_ply(*elements)))


@pytest.mark.parametrize(
    ("old", "new", "message_pattern"),
    [
        (b"vertex 5", b"vertex 4000000000000", "truncated"),
        (b"face 2", b"face 3", "truncated"),
        (b"face 2", b"face 1", "more than its header declares"),
        (b"face 2", b"face -2", "line 8"),
        (b"float y", b"real y", "line 6"),
    ],
)
def test_header_that_mismatches_the_body(encode_ply, write_file, old, new, message_pattern):
    data = encode_ply(VERTICES, ("face", INDEX_LIST, [([0, 1, 2],), ([0, 2, 3],)]))
    with pytest.raises(tr.Error, match=message_pattern):
        tr.load(write_file("a.ply", data.replace(old, new)))


def test_truncation_is_detected_at_any_offset(encode_ply, write_file):
    data = encode_ply(VERTICES, ("face", INDEX_LIST, [([0, 1, 2, 3],), ([3, 2, 4],)]))
    for size in range(4, len(data) - 1, 3):
        with pytest.raises(tr.Error, match="truncated"):
            tr.load(write_file("a.ply", data[:size]))


@pytest.mark.parametrize("other_elements", [[], [("face", INDEX_LIST, [])]])
def test_point_cloud_keeps_colors_and_drops_nan_points(encode_ply, load_meshes, other_elements):
    rows = [(1, 2, 3, 255, 0, 0), (float("nan"), 0, 0, 9, 9, 9), (4, 5, 6, 0, 0, 255)]
    (points,) = load_meshes("a.ply", encode_ply(("vertex", f"{XYZ}, {RGB}", rows), *other_elements))
    assert isinstance(points, tr.Points)
    assert_array_equal(points.positions, [(1, 2, 3), (4, 5, 6)])
    assert_array_equal(points.colors, [(1, 0, 0), (0, 0, 1)])


def test_edges_without_faces_are_lines(encode_ply, load_meshes):
    (lines,) = load_meshes(
        "a.ply", encode_ply(VERTICES, ("edge", "int vertex1, int vertex2", [(4, 1)]))
    )
    assert_array_equal(lines.positions[lines.segments], [[POSITIONS[4], POSITIONS[1]]])


@pytest.mark.parametrize(("alpha", "expected"), [(51, [0.2]), (255, []), (0, [])])
def test_alpha_is_linear_and_ignored_if_all_zero(encode_ply, load_meshes, alpha, expected):
    vertices = (
        "vertex",
        f"{XYZ}, {RGB}, uchar alpha",
        [(*xyz, 255, 0, 0, alpha) for xyz in POSITIONS],
    )
    (mesh,) = load_meshes("a.ply", encode_ply(vertices, TRIANGLE))
    assert_allclose(mesh.geometry.colors[0], [1, 0, 0, *expected])


@pytest.mark.parametrize(
    ("index_type", "strips"),
    [
        ("int", [[0, 1, 3, 2, 4]]),
        ("int", [[0, 1, 3], [], [1, 2, 3, 4]]),
        ("int", [[0, 1, 3, -1, -1, 1, 2, 3, 4, -1]]),
        ("ushort", [[0, 1, 3, 65535, 1, 2, 3, 4]]),
        ("int", [[0, 1, 3, 3, 1, 1, 1, 2, 3, 4]]),
    ],
)
def test_triangle_strips(encode_ply, load_meshes, compute_area_vectors, index_type, strips):
    properties = f"list int {index_type} vertex_indices, {RGB}"
    element = ("tristrips", properties, [(strip, 0, 255, 0) for strip in strips])
    (mesh,) = load_meshes("a.ply", encode_ply(VERTICES, element))
    assert_array_equal(compute_area_vectors(mesh), [[0, 0, 0.5]] * 3)
    assert (mesh.geometry.colors == (0, 1, 0)).all()
