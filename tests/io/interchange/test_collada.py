"""The COLLADA reader."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ti_render as tr
from tests.support.interchange_files import (
    SKINNED_NODES,
    VERTEX_INPUT,
    encode_png,
    encode_zip,
    format_collada,
    format_instance,
    format_skin,
    format_source,
)

pytest.importorskip("collada")
pytestmark = pytest.mark.filterwarnings("error")

TEXTURED = '<lambert><diffuse><texture texture="sampler" texcoord="UV"/></diffuse></lambert>'
SAMPLER = (
    '<newparam sid="surface"><surface type="2D"><init_from>image</init_from></surface></newparam>'
    '<newparam sid="sampler"><sampler2D><source>surface</source></sampler2D></newparam>'
)


@pytest.fixture
def load(write_file):
    return lambda **fragments: tr.load(write_file("a.dae", format_collada(**fragments)))


@pytest.fixture
def load_mesh(load):
    return lambda **fragments: load(**fragments).nodes[0].thing


def format_image(contents):
    image = f'<image id="image"><init_from>{contents}</init_from></image>'
    return f"<library_images>{image}</library_images>"


def format_textured(uri):
    return {"libraries": format_image(uri), "parameters": SAMPLER, "shader": TEXTURED}


def format_tool(name):
    return f"<contributor><authoring_tool>{name}</authoring_tool></contributor>"


@pytest.mark.parametrize(
    ("axis", "expected_height"), [("X_UP", 2), ("Y_UP", 3), ("Z_UP", 5), (" Z_UP\n", 5)]
)
def test_up_axis_and_unit(load, axis, expected_height):
    scene = load(
        asset=f'<unit meter="0.01"/><up_axis>{axis}</up_axis>',
        positions="0 0 0 200 0 0 200 300 0 0 300 500",
    )
    assert scene.bounds[1]["xyz".index(scene.up)] == pytest.approx(expected_height)


def test_accessor_skips_unnamed_parameters_and_keeps_float64(load):
    values = "9 500000.001 0 0 9 500001 0 0 9 500001 1 0 9 500001 1 0"
    scene = load(positions=format_source("positions", values, ["", *"XYZ"]))
    assert_allclose(scene.bounds, [(500000.001, 0, 0), (500001, 1, 0)], atol=1e-6, rtol=0)


def test_decimal_commas(load):
    assert_allclose(load(positions="0 0 0 1,5 0 0 1,5 1 0 0 1 0").bounds[1], (1.5, 1, 0))


@pytest.mark.parametrize(
    ("transform", "expected_corner"),
    [
        ("<translate>5 0 0</translate><rotate>0 0 2 90</rotate><scale>2 3 1</scale>", (2, 2, 0)),
        ("<matrix>1 0 0 1 0 1 0 2 0 0 1 3 0 0 0 1</matrix>", (2, 3, 3)),
        ("<lookat>5 0 0 0 0 0 0 1 0</lookat>", (5, 1, -1)),
        ("<skew>45 0 1 0 1 0 0</skew>", (2, 1, 0)),
        ("<rotate>0 0 0 0</rotate>", (1, 1, 0)),
    ],
)
def test_node_transforms(load, transform, expected_corner):
    (node,) = load(nodes=f"<node>{transform}{format_instance()}</node>").nodes
    assert_allclose((node.world_matrix @ (1, 1, 0, 1))[:3], expected_corner, atol=1e-12)


def test_instanced_nodes_share_a_mesh(load):
    first, second = load(
        libraries=f'<library_nodes><node><node id="part">{format_instance()}</node></node>'
        "</library_nodes>",
        nodes='<node><instance_node url="#part"/></node>'
        '<node><translate>0 0 7</translate><instance_node url="#part"/></node>',
    ).nodes
    assert first.thing is second.thing and (second.name, second.position[2]) == ("part", 7)


@pytest.mark.parametrize(
    ("tag", "indices", "expected_area"),
    [
        ("polylist", "<vcount>4</vcount><p>0 1 2 4</p>", 4),  # concave at vertex 4
        ("polylist", "<vcount>5</vcount><p>0 1 2 3 4</p>", 10),
        ("polygons", "<ph><p>0 1 2 3</p><h>7 4 5 6</h></ph><p>0 1 2</p>", 16 - 4 + 8),
        ("tristrips", "<p>0 1 3 2</p>", 16),
        ("trifans", "<p>0 1 2 3</p>", 16),
        ("triangles", "<p>0 1 2</p><p>0 2 3</p>", 16),
    ],
)
def test_primitives_cover_their_area(load_mesh, compute_area_vectors, tag, indices, expected_area):
    positions = "0 0 0 4 0 0 4 4 0 0 4 0 3 1 0 3 3 0 1 3 0 1 1 0"
    mesh = load_mesh(positions=positions, primitive=f"<{tag}>{VERTEX_INPUT}{indices}</{tag}>")
    areas = compute_area_vectors(mesh)[:, 2]
    assert areas.min() >= 0 and areas.sum() == pytest.approx(expected_area)


def test_line_strips_take_the_material_color(load_mesh):
    lines = load_mesh(
        primitive=f'<linestrips material="slot">{VERTEX_INPUT}<p>0 1 2</p><p>3 0</p></linestrips>'
    )
    assert lines.segments.tolist() == [[0, 1], [1, 2], [3, 0]]
    assert lines.colors.tolist() == [1, 0, 0]


def test_vertex_colors_are_srgb(load_mesh):
    mesh = load_mesh(
        sources=format_source("colors", "0 0.5 1 " * 4, "RGB"),
        inputs='<input semantic="COLOR" source="#colors" offset="0"/>',
    )
    assert_allclose(mesh.geometry.colors[0], (0, 0.21404, 1), atol=1e-5)


@pytest.mark.parametrize("values", ["0 0 1", "0 0 1 -1.#IND00 0 0 0 0 1 0 0 1", "x"])
def test_bad_normals_cost_only_the_normals(load_mesh, values):
    with pytest.warns(tr.AssetWarning, match="NORMAL"):
        mesh = load_mesh(
            sources=format_source("normals", values),
            inputs='<input semantic="NORMAL" source="#normals" offset="0"/>',
        )
    assert mesh.geometry.normals is None and len(mesh.geometry.triangles) == 2


def test_two_corner_polygon_costs_only_itself(load):
    primitive = f"<polylist>{VERTEX_INPUT}<vcount>2 3</vcount><p>0 1 0 1 2</p></polylist>"
    with pytest.warns(tr.AssetWarning, match="too few corners"):
        assert load(primitive=primitive).triangle_count == 1


@pytest.mark.parametrize(
    ("mode", "color", "factor", "tool", "expected_opacity"),
    [
        ('opaque="A_ONE"', "1 1 1 0.5", 0.5, "", 0.25),
        ('opaque="A_ZERO"', "1 1 1 0.5", 0.5, "", 0.75),
        ('opaque="RGB_ONE"', "0 1 0 1", 1, "", 0.71516),
        ('opaque="RGB_ZERO"', "0.2 0.2 0.2 1", 1, "", 0.8),
        ('opaque="A_ONE"', "1 1 1 0", 1, "", 0),
        ("", "1 1 1 1", 0.4, "", 0.4),
        ("", "1 1 1 1", 0, "", 1),
        ("", "1 1 1 1", 0.2, "FBX COLLADA exporter", 0.8),
    ],
)
def test_transparency(load_mesh, mode, color, factor, tool, expected_opacity):
    shader = (
        f"<phong><transparent {mode}><color>{color}</color></transparent>"
        f"<transparency><float>{factor}</float></transparency></phong>"
    )
    mesh = load_mesh(shader=shader, asset=format_tool(tool))
    assert mesh.material.opacity == pytest.approx(expected_opacity)


def test_rgb_zero_texture_is_inverted(load_mesh, write_file):
    write_file("mask.png", encode_png([[0, 255]]))
    shader = (
        '<phong><transparent opaque="RGB_ZERO"><texture texture="image"/></transparent></phong>'
    )
    material = load_mesh(libraries=format_image("mask.png"), shader=shader).material
    assert material.opacity_texture.pixels.tolist() == [[255, 0]]


@pytest.mark.parametrize(
    ("flag", "tool", "expected"),
    [("1", "SketchUp 21", True), ("", "SketchUp 21", False), ("0", "", False), ("", "", True)],
)
def test_sidedness(load_mesh, flag, tool, expected):
    extra = flag and f"<extra><technique><double_sided>{flag}</double_sided></technique></extra>"
    assert load_mesh(parameters=extra, asset=format_tool(tool)).material.double_sided == expected


def test_shader_parameters(load_mesh):
    material = load_mesh(
        parameters='<newparam sid="tint"><float4>0.1 0.2 0.3 1</float4></newparam>',
        shader='<phong><diffuse><param ref="tint"/></diffuse><emission><color>0 0.5 0 1</color>'
        "</emission><specular><color>1 1 1 1</color></specular>"
        "<shininess><float>72</float></shininess></phong>",
    ).material
    actual = [*material.color, material.emission[1], material.specular[0], material.shininess]
    assert_allclose(actual, [0.1, 0.2, 0.3, 0.5, 8 / 80, 72])


def test_constant_shader_is_unlit(load_mesh):
    material = load_mesh(
        shader="<constant><emission><color>0 1 0 1</color></emission></constant>"
    ).material
    assert isinstance(material, tr.UnlitMaterial) and material.color.tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("name", "uri"),
    [
        ("red wood.png", "red%20wood.png"),
        ("100%25.png", "100%25.png"),
        ("a.png", "file:///C:/Users/me/A.PNG"),
        ("../textures/a.png", "file://../textures/a.png"),
    ],
)
def test_texture_uri_is_found_and_protected(load_mesh, write_image, name, uri):
    path = write_image(name, (1, 2, 3))
    assert load_mesh(**format_textured(uri)).material.texture.pixels[0, 0].tolist() == [1, 2, 3]
    with pytest.raises(tr.Error, match="refusing to overwrite"):
        tr.Frame({"color": np.zeros((1, 1, 4), np.uint8)}).save(path)


def test_texture_outside_the_allowed_directories_is_refused(load_mesh, write_image):
    path = write_image("../private.png").resolve()
    for uri in ("../private.png", path.as_uri()):
        with pytest.warns(tr.AssetWarning, match="root="):
            assert load_mesh(**format_textured(uri)).material.texture is None


def test_external_entity_is_not_read(write_file):
    path = write_file("../axis.txt", "Z_UP").resolve()
    text = format_collada(asset="<up_axis>&axis;</up_axis>").replace(
        "<COLLADA", f'<!DOCTYPE COLLADA [<!ENTITY axis SYSTEM "{path.as_uri()}">]><COLLADA'
    )
    assert tr.load(write_file("a.dae", text)).up == "y"


def test_version_1_5_sampler_with_embedded_image_and_bound_uv_set(load_mesh):
    mesh = load_mesh(
        version="1.5.0",
        libraries=format_image(f"<hex>{encode_png([[7]]).hex()}</hex>"),
        parameters='<newparam sid="sampler"><sampler2D><instance_image url="#image"/>'
        "<wrap_s>MIRROR</wrap_s></sampler2D></newparam>",
        shader=TEXTURED,
        sources=format_source("unused", "9 9 " * 4, "ST"),
        inputs='<input semantic="TEXCOORD" source="#unused" offset="0" set="0"/>',
    )
    texture = mesh.material.texture
    assert (texture.pixels.tolist(), texture.wrap) == ([[7]], ("mirror", "repeat"))
    assert_array_equal(mesh.geometry.uvs, [(0, 1), (1, 1), (1, 0), (0, 0)])


def test_zae_reads_the_manifests_document_and_its_images(write_file):
    members = {
        "other.dae": "",
        "manifest.xml": "<dae_root>./my%20models/a.dae#scene</dae_root>",
        "my models/a.dae": format_collada(**format_textured("../maps/T.png")),
        "maps/t.png": encode_png([[9]]),
    }
    (node,) = tr.load(write_file("a.zae", encode_zip(members))).nodes
    assert node.thing.material.texture.pixels.tolist() == [[9]]


def test_skin_is_posed_by_its_joints(load_mesh):
    mesh = load_mesh(libraries=format_skin(), nodes=SKINNED_NODES)
    assert_allclose(mesh.geometry.positions, [(0, 0, 0), (2, 0, 0), (2, 2, 4), (0, 2, 2)])


def test_skin_of_a_morph(load_mesh):
    morph = f"""<geometry id="target"><mesh>{format_source("moved", "0 0 2 1 0 0 1 1 0 0 1 0")}
<vertices id="vertices"><input semantic="POSITION" source="#moved"/></vertices>
<triangles>{VERTEX_INPUT}<p>0 1 2</p></triangles></mesh></geometry>
<controller id="morph"><morph source="#quad">{format_source("amounts", "0.25", ["WEIGHT"])}
{format_source("targets", "target", ["IDREF"], "IDREF_array")}<targets>
<input semantic="MORPH_TARGET" source="#targets"/><input semantic="MORPH_WEIGHT" source="#amounts"/>
</targets></morph></controller>"""
    mesh = load_mesh(libraries=morph + format_skin(source="#morph"), nodes=SKINNED_NODES)
    assert_allclose(mesh.geometry.positions[0], (0, 0, 2 * 0.25 * 2))


def test_skin_without_its_joints_stays_in_the_bind_shape(load):
    with pytest.warns(tr.AssetWarning, match="joint 'absent'"):
        scene = load(libraries=format_skin("absent"), nodes=SKINNED_NODES)
    assert_allclose(scene.bounds[1], (2, 2, 0))


def test_undefined_material_costs_only_the_material(load):
    with pytest.warns(tr.AssetWarning, match="material '#absent'"):
        scene = load(nodes=f"<node>{format_instance().replace('#material', '#absent')}</node>")
    assert scene.triangle_count == 2


@pytest.mark.parametrize(
    ("fragments", "message"),
    [
        ({"positions": "0 0 0 1 0 0 1 1 0"}, r"line \d+: .*index 3, which is out of range for 3"),
        ({"positions": "0 0 0 1 0 0 1 1 0 0 nan 0"}, "not finite"),
        ({"nodes": "<node><scale>1 1</scale></node>"}, "<scale> needs 3 numbers"),
        ({"nodes": '<node id="a"><instance_node url="#a"/></node>'}, "contains itself"),
        ({"nodes": '<node><instance_geometry url="b.dae#a"/></node>'}, "other documents"),
        ({"nodes": "<node>"}, "not valid XML"),
    ],
)
def test_error_names_the_cause(load, fragments, message):
    with pytest.raises(tr.Error, match=rf"a\.dae: .*{message}"):
        load(**fragments)


def test_exponential_instancing_is_refused(load):
    levels = "".join(
        f'<node id="n{level}">' + f'<instance_node url="#n{level + 1}"/>' * 10 + "</node>"
        for level in range(12)
    )
    with pytest.raises(tr.Error, match="far too large"):
        load(
            libraries=f'<library_nodes>{levels}<node id="n12"/></library_nodes>',
            nodes='<node><instance_node url="#n0"/></node>',
        )
