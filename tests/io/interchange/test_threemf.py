"""The 3MF reader."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ti_render as tr
from tests.support.interchange_files import (
    encode_3mf,
    encode_png,
    format_3mf_model,
    format_3mf_quad,
)

pytest.importorskip("lib3mf")
pytestmark = pytest.mark.filterwarnings("error")

MATERIALS = (
    '<basematerials id="1"><base name="a" displaycolor="#FF0000"/>'
    '<base name="b" displaycolor="#0000FF33"/></basematerials>'
)
COLORS = (
    '<m:colorgroup id="2"><m:color color="#00FF0033"/><m:color color="#808080"/></m:colorgroup>'
)
TEXTURE = (
    '<m:texture2d id="3" path="/3D/t.png" contenttype="image/png" tilestyleu="mirror"/>'
    '<m:texture2dgroup id="4" texid="3"><m:tex2coord u="0" v="0"/><m:tex2coord u="1" v="0"/>'
    '<m:tex2coord u="1" v="1"/><m:tex2coord u="0" v="1"/></m:texture2dgroup>'
)
CORNER_PROPERTIES = ('p1="0" p2="1" p3="2"', 'p1="0" p2="2" p3="3"')
LINEAR_GREY = 0.2158605  # sRGB 0x80


@pytest.fixture
def load(write_file):
    def load(resources, parts=None, **options):
        model = format_3mf_model(resources, **options)
        return tr.load(write_file("a.3mf", encode_3mf(model, parts)))

    return load


@pytest.mark.parametrize(("unit", "length"), [("millimeter", 1), ("inch", 25.4), ("micron", 0.001)])
def test_units_become_millimeters(load, unit, length):
    scene = load(format_3mf_quad(), unit=unit)
    assert scene.up == "z"
    assert_allclose(scene.bounds[1], (length, length, 0))


def test_item_and_component_transforms(load):
    assembly = (
        '<object id="21" name="assembly"><components><component objectid="20"/>'
        '<component objectid="20" transform="0 1 0 -1 0 0 0 0 1 5 0 0"/></components></object>'
    )
    build = '<item objectid="21" transform="2 0 0 0 2 0 0 0 2 0 0 1"/>'
    first, second = load(format_3mf_quad() + assembly, build=build).nodes
    assert first.thing is second.thing and second.name == "assembly"
    assert_allclose(second.world_matrix @ (1, 0, 0, 1), (10, 2, 1, 1))


def test_item_in_another_part(load):
    part = format_3mf_model(format_3mf_quad('name="remote"'), build="")
    build = '<item objectid="20" p:path="/3D/part.model"/>'
    scene = load(format_3mf_quad('name="local"'), {"3D/part.model": part}, build=build)
    assert [node.name for node in scene.nodes] == ["remote"]


@pytest.mark.parametrize(
    ("resources", "attributes", "expected_rgba"),
    [
        (MATERIALS, 'pid="1" pindex="1"', (0, 0, 1, 0.2)),
        (COLORS, 'pid="2" pindex="0"', (0, 1, 0, 1)),  # alpha counts only in an upper layer
        (
            MATERIALS + '<m:compositematerials id="5" matid="1" matindices="0 1">'
            '<m:composite values="0.75 0.25"/></m:compositematerials>',
            'pid="5" pindex="0"',
            (0.75, 0, 0.25, 0.8),
        ),
        (
            MATERIALS + COLORS + '<m:multiproperties id="5" pids="1 2">'
            '<m:multi pindices="0 0"/></m:multiproperties>',
            'pid="5" pindex="0"',
            (0.8, 0.2, 0, 1),
        ),
    ],
)
def test_object_color(load, resources, attributes, expected_rgba):
    material = load(resources + format_3mf_quad(attributes)).nodes[0].thing.material
    assert_allclose([*material.color, material.opacity], expected_rgba)


def test_triangle_properties_override_the_objects(load, get_corner_values):
    quad = format_3mf_quad('pid="1" pindex="0"', ("", 'pid="2" p1="0" p2="1" p3="1"'))
    plain, colored = (node.thing for node in load(MATERIALS + COLORS + quad).nodes)
    assert plain.material.color.tolist() == [1, 0, 0]
    expected = [(0, 1, 0), [LINEAR_GREY] * 3, [LINEAR_GREY] * 3]
    assert_allclose(get_corner_values(colored, "colors")[0], expected, atol=1e-6)


def test_texture(load):
    quad = format_3mf_quad('pid="4" pindex="0"', [f'pid="4" {each}' for each in CORNER_PROPERTIES])
    mesh = load(TEXTURE + quad, {"3D/t.png": encode_png([[1, 2]])}).nodes[0].thing
    texture = mesh.material.texture
    assert (texture.pixels.tolist(), texture.wrap) == ([[1, 2]], ("mirror", "repeat"))
    assert_array_equal(mesh.geometry.uvs, [(0, 1), (1, 1), (1, 0), (0, 0)])


def test_texture_layer_is_blended_over_a_material(load, get_corner_values):
    pixels = np.zeros((16, 16, 4), np.uint8)
    pixels[:8] = (0, 255, 0, 255)  # where v is above 0.5
    entries = "".join(f'<m:multi pindices="0 {index}"/>' for index in range(4))
    layers = f'<m:multiproperties id="5" pids="1 4">{entries}</m:multiproperties>'
    quad = format_3mf_quad('pid="5" pindex="0"', [f'pid="5" {each}' for each in CORNER_PROPERTIES])
    scene = load(MATERIALS + TEXTURE + layers + quad, {"3D/t.png": encode_png(pixels)})
    mesh = scene.nodes[0].thing
    atlas = mesh.material.texture.pixels
    # The triangles' centroids are at v = 1/3 and v = 2/3.
    columns, rows = (get_corner_values(mesh, "uvs").mean(axis=1) * atlas.shape[1::-1]).astype(int).T
    assert atlas[rows, columns].tolist() == [[255, 0, 0, 255], [0, 255, 0, 255]]


def test_beam_is_a_closed_frustum_with_its_cap(load, get_corner_values):
    lattice = (
        '<object id="20"><mesh><vertices><vertex x="0" y="0" z="0"/><vertex x="0" y="0" z="10"/>'
        '</vertices><b:beamlattice radius="2" minlength="0.001" cap="butt"><b:beams>'
        '<b:beam v1="0" v2="1" cap2="sphere"/></b:beams></b:beamlattice></mesh></object>'
    )
    mesh, spheres = (node.thing for node in load(lattice).nodes)
    dodecagon_area = 3 * 2**2
    assert np.linalg.det(get_corner_values(mesh)).sum() / 6 == pytest.approx(10 * dodecagon_area)
    assert (spheres.centers.tolist(), spheres.radii.tolist()) == ([[0, 0, 10]], [2])


def test_exponential_instancing_is_refused(load):
    levels = "".join(
        f'<object id="{level + 1}"><components>'
        + f'<component objectid="{level}"/>' * 10
        + "</components></object>"
        for level in range(20, 32)
    )
    with pytest.raises(tr.Error, match="far too large"):
        load(format_3mf_quad() + levels, build='<item objectid="32"/>')
