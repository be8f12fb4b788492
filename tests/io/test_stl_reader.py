"""The STL reader."""

import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ti_render as tr

CORNERS = [[0, 0, 0], [1, 0, 0], [0, 2, 0.5]]
FACET = (
    "facet normal nan nan nan\nouter loop\n"
    "vertex 0 0 0\nvertex 1 0 0\nvertex 0 2 5e-1\nendloop\nendfacet\n"
)


def encode_binary_stl(header, declared_count=2, attributes=(0, 0)):
    facets = [struct.pack("<12fH", 9, 9, 9, *np.ravel(CORNERS), word) for word in attributes]
    return header.ljust(80) + struct.pack("<I", declared_count) + b"".join(facets)


@pytest.mark.parametrize("header", [b"", b"solid part\n"])
@pytest.mark.parametrize("padding", [b"", b"\n", bytes(128)], ids=["exact", "newline", "zeros"])
def test_binary(load_meshes, get_corner_values, header, padding):
    (mesh,) = load_meshes("a.stl", encode_binary_stl(header) + padding)
    assert_array_equal(get_corner_values(mesh), [CORNERS] * 2)
    assert mesh.geometry.normals is None


def test_each_ascii_solid_is_a_named_mesh(write_file, get_corner_values):
    text = f"solid left vertex\n{FACET}endsolid\nsolid\nendsolid\nsolid b\n{FACET * 2}endsolid b"
    first, second = tr.load(write_file("a.stl", text)).nodes
    assert (first.name, second.name) == ("left vertex", "b")
    assert_array_equal(get_corner_values(first.thing), [CORNERS])
    assert_array_equal(get_corner_values(second.thing), [CORNERS] * 2)


def test_default_up_axis_is_z(write_file):
    path = write_file("a.STL", encode_binary_stl(b""))
    assert (tr.load(path).up, tr.load(path, up="y").up) == ("z", "y")


@pytest.mark.parametrize(
    "data",
    [encode_binary_stl(b"solid part"), f"solid\n{FACET * 2}ends".encode()],
    ids=["binary", "ascii"],
)
def test_truncation_is_detected_at_any_offset(write_file, data):
    for size in range(1, len(data), 3):
        with pytest.raises(tr.Error, match="truncated"):
            tr.load(write_file("a.stl", data[:size]))


@pytest.mark.parametrize(
    ("content", "message_pattern"),
    [
        (encode_binary_stl(b"", 4_000_000_000), "truncated"),
        (encode_binary_stl(b"", 1), "declares 1 triangles, but the file holds 2"),
        (encode_binary_stl(b"", 0)[:84], "no faces"),
        ("solid\nendsolid", "no faces"),
        (f"solid\n{FACET.replace('endloop', 'vertex 1 1 1')}endsolid", "line 2: .* not 4"),
        (f"solid\n{FACET.replace('5e-1', '0,5')}endsolid", "line 6: '0,5'"),
        (f"solid\n{FACET.replace('5e-1', 'NaN')}endsolid", "line 6: 'NaN'"),
    ],
    ids=range(7),
)
def test_invalid_content(write_file, content, message_pattern):
    with pytest.raises(tr.Error, match=message_pattern):
        tr.load(write_file("a.stl", content))


def test_zero_triangle_count_is_inferred_from_the_size(load_meshes, get_corner_values):
    (mesh,) = load_meshes("a.stl", encode_binary_stl(b"", 0))
    assert_array_equal(get_corner_values(mesh), [CORNERS] * 2)


RED, GREEN, BLUE, GREY = (1, 0, 0), (0, 1, 0), (0, 0, 1), (0.6, 0.6, 0.6)
GREEN_HEADER = b"part COLOR=\x00\xff\x00\xff"


@pytest.mark.parametrize(
    ("header", "attributes", "expected"),
    [
        (GREEN_HEADER, (0x001F, 0x8000), [RED, GREEN]),
        (GREEN_HEADER, (0x7C00, 0x7C00), [BLUE, BLUE]),
        (GREEN_HEADER, (0, 0), [GREEN, GREEN]),
        (GREEN_HEADER + b",MATERIAL=\x00\x00\xff\xff", (0x8000, 0x8000), [BLUE, BLUE]),
        (b"", (0xFC00, 0x801F), [RED, BLUE]),
        (b"", (0x83E0, 0x001F), [GREEN, GREY]),
        (b"", (0x2020, 0x001F), [GREY, GREY]),
    ],
)
def test_facet_colors(load_meshes, header, attributes, expected):
    (mesh,) = load_meshes("a.stl", encode_binary_stl(header, attributes=attributes))
    colors = np.ones((6, 3)) if mesh.geometry.colors is None else mesh.geometry.colors
    assert_allclose(colors * mesh.material.color, np.repeat(expected, 3, axis=0), atol=1e-6)
