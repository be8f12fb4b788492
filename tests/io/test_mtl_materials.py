"""Conversion of MTL statements to materials."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import ti_render as tr

pytestmark = pytest.mark.filterwarnings("error")

OBJ_PREFIX = "mtllib a.mtl\nv 0 0 0\nv 1 0 0\nv 0 1 0\nvt 0 0\nvt 1 0\nvt 0 1\n"
FACE = "f 1/1 2/2 3/3\n"


@pytest.fixture
def load_mesh_with_mtl(write_file, write_image, load_meshes):
    """A triangle with the only material of its library, and no usemtl."""

    def load_mesh_with_mtl(statements, header=""):
        write_image("red map.png")
        write_file("a.mtl", f"{header}newmtl only\n{statements}")
        return load_meshes("a.obj", OBJ_PREFIX + FACE)[0]

    return load_mesh_with_mtl


def test_each_material_gets_its_texture(write_file, write_image, load_meshes):
    for i in range(3):
        write_image(f"{i}.png", (i, 0, 0))
    write_file("a.mtl", "".join(f"newmtl m{i}\nmap_Kd {i}.png\n" for i in range(3)))
    meshes = load_meshes(
        "a.obj", OBJ_PREFIX + "".join(f"usemtl m{i}\n{FACE}" for i in (2, 0, 1, 0))
    )
    assert [mesh.material.texture.pixels[0, 0, 0] for mesh in meshes] == [2, 0, 1]
    assert [len(mesh.geometry.triangles) for mesh in meshes] == [1, 2, 1]


def test_single_material_applies_without_usemtl(load_mesh_with_mtl):
    assert_allclose(load_mesh_with_mtl("Kd 0.1 0.2 0.3 # blue").material.color, (0.1, 0.2, 0.3))


def test_highlight_peaks_at_ks_for_intensity_pi(load_mesh_with_mtl):
    material = load_mesh_with_mtl("Ks 0.5 0.25 0\nNs 100").material
    peak = material.specular * (material.shininess + 8) / (8 * math.pi) * math.pi
    assert material.shininess == 100
    assert_allclose(peak, (0.5, 0.25, 0))


@pytest.mark.parametrize("statements", ["Ns 0", "Ns 50\nillum 0", "Ns 50\nillum 1"])
def test_diffuse_only_materials(load_mesh_with_mtl, statements):
    assert not load_mesh_with_mtl("Ks 1 1 1\n" + statements).material.specular.any()


@pytest.mark.parametrize(
    ("statements", "emission"),
    [("Ke 16 8 4", (16, 8, 4)), ("Ke 0.5", 0.5), ("Ke 0 0 0\nmap_Ke red map.png", 1)],
)
def test_emission(load_mesh_with_mtl, statements, emission):
    assert_allclose(load_mesh_with_mtl(statements).material.emission, emission)


@pytest.mark.parametrize(("kd", "color"), [("0 0 0", 1), (".8 .8 .8", 1), ("1 0 0", (1, 0, 0))])
def test_only_a_non_grey_kd_multiplies_the_texture(load_mesh_with_mtl, kd, color):
    assert_allclose(load_mesh_with_mtl(f"Kd {kd}\nmap_Kd red map.png").material.color, color)


def test_map_options(load_mesh_with_mtl, get_corner_values):
    mesh = load_mesh_with_mtl("map_Kd -blendu off -s 2 3 1 -mm 0 1 -o -0.5 -clamp on red map.png")
    uvs = np.column_stack([get_corner_values(mesh, "uvs")[0], np.ones(3)])
    assert_allclose(uvs @ mesh.material.texture.transform.T, [[-0.5, 1], [1.5, 1], [-0.5, -2]])
    assert mesh.material.texture.wrap == "clamp"


def test_faces_without_uvs_lose_the_texture_and_are_not_black(write_file, write_image, load_meshes):
    write_image("t.png")
    write_file("a.mtl", "newmtl m\nKd 0 0 0\nmap_Kd t.png")
    textured, untextured = load_meshes("a.obj", OBJ_PREFIX + FACE + "f 1 2 3")
    assert textured.material.texture is not None
    assert untextured.material.texture is None
    assert untextured.material.color.all()


def test_materials_share_the_texture_of_one_file(write_file, write_image, load_meshes):
    write_image("t.png")
    write_file("a.mtl", "newmtl a\nmap_Kd t.png\nnewmtl b\nmap_Kd .\\T.PNG")
    first, second = load_meshes("a.obj", f"{OBJ_PREFIX}usemtl a\n{FACE}usemtl b\n{FACE}")
    assert first.material.texture is second.material.texture


def test_multiple_libraries_and_unusual_names(write_file, load_meshes):
    write_file("a.mtl", b"newmtl T\xfcr\nKd 0.1\nnewmtl T\xe4r\nKd 0.2")
    write_file("b c.mtl", "newmtl dark wood\nKd 0.3")
    write_file("sub/d.mtl", "NEWMTL d\nkd 0.4")
    text = OBJ_PREFIX + "mtllib b c.mtl SUB\\D.mtl\n"
    text += "".join(f"usemtl {name}\n{FACE}" for name in ("Tür", "Tär", "Dark Wood", "d"))
    meshes = load_meshes("a.obj", text.encode("latin-1"))
    assert [mesh.material.color[0] for mesh in meshes] == [0.1, 0.2, 0.3, 0.4]


def test_invalid_statements_are_skipped_with_one_warning(load_mesh_with_mtl, recwarn):
    mesh = load_mesh_with_mtl("Ks 0,5 0,5 0,5\nNs nan\nKd 0.25")
    (warning,) = (warning for warning in recwarn if warning.category is tr.AssetWarning)
    assert "'a.mtl' is read only in part: line 2: '0,5'" in str(warning.message)
    assert_allclose(mesh.material.color, 0.25)


def test_undefined_material_warns(write_file, load_meshes):
    write_file("a.mtl", "newmtl a")
    with pytest.warns(tr.AssetWarning, match="defines 'b'"):
        load_meshes("a.obj", f"{OBJ_PREFIX}usemtl b\n{FACE}")


def test_missing_emission_map_disables_emission(load_mesh_with_mtl):
    with pytest.warns(tr.AssetWarning, match="x.png"):
        assert not load_mesh_with_mtl("Ke 1 1 1\nmap_Ke x.png").material.emission.any()


@pytest.mark.parametrize(
    ("statements", "opacity"),
    [
        ("d 0.25", 0.25),
        ("d -halo 0.25", 0.25),
        ("Tr 0.25", 0.75),
        ("d 0.25\nTr 0.25", 0.25),
        ("illum 4\nNi 1\nTf 0.25 0.25 0.25", 0.25),
        ("Tr 1", 1),
        ("d 0", 1),
        ("Tr 0 illum 2", 1),
        ("illum 2\nNi 1.5\nTf 0.5 0.5 0.5", 1),
        ("illum 4\nKd 0 0 0\nKs 0.5 0.5 0.5\nTf 1 1 1\nNi 1", 1),
        ("illum 4\nKd 0.5\nTf 0 0 0\nNi 1", 1),
        ("illum 4\nKd 0.5\nTf 1 1 1\nNi 1.5\nd 1", 1),
        ("illum 7\nKd 0.8\nKs 1\nTf 1 1 1\nNi 1.5", 1),
        ("illum 7\nKd 0\nKs 1", 1),
        ("illum 3\nKd 0.8\nKs 1", 1),
        ("illum 5\nKd 0\nKs 1\nmap_Kd red map.png", 1),
    ],
)
def test_opacity_of_non_mirror_non_glass_materials(load_mesh_with_mtl, statements, opacity):
    material = load_mesh_with_mtl(statements).material
    assert type(material) is tr.PhongMaterial and material.opacity == opacity


BLENDER_HEADER = "# Blender 4.1.0 MTL File: 'None'\n"


@pytest.mark.parametrize(
    ("header", "statements", "expected"),
    [
        ("", "illum 3\nKd 0\nKs 1 .5 0", {"metallic": 1, "roughness": 0, "color": (1, 0.5, 0)}),
        ("", "illum 7\nKd 0\nNi 2\nTf .2 .1 0", {"transmission": 1, "color": (1, 0.5, 0)}),
        ("", "illum 6\nNi 1.33\nd 0", {"transmission": 1, "ior": 1.33, "roughness": 0}),
        ("", "illum 9\nNi 1.5\nd 0.25", {"transmission": 0.75, "thickness": 0, "opacity": 1}),
        ("", "Pr 0.2\nPm 7\nTf 1 1 1", {"roughness": 0.2, "metallic": 1, "transmission": 0}),
        ("", "Ps .4\nPc .5\nPcr .6", {"sheen": 0.4, "clearcoat": 0.5, "clearcoat_roughness": 0.6}),
        ("", "Pm 0\nmap_Pm red map.png\nNs 30", {"metallic": 1, "roughness": 0.5}),
        ("", "norm -bm 2 red map.png", {"normal_scale": 2, "metallic": 0}),
        (
            BLENDER_HEADER,
            "illum 3\nKa .8\nKd .1\nKs .5\nNs 250",
            {"metallic": 0.8, "roughness": 0.5},
        ),
        (BLENDER_HEADER, "illum 2\nKa 1\nmap_Ns red map.png", {"metallic": 0, "roughness": 1}),
        (BLENDER_HEADER, "Kd .5\nPr .1\nPc 0\nTf 1 1 1", {"transmission": 1, "color": 0.5}),
    ],
)
def test_pbr_materials(load_mesh_with_mtl, header, statements, expected):
    material = load_mesh_with_mtl(statements, header).material
    for name, value in expected.items():
        assert_allclose(getattr(material, name), value, err_msg=name)


def test_bump_height_scales_with_model_size_and_uv_scale(write_file, write_image, load_meshes):
    write_image("grey.png", (99, 99, 99))

    def load_bump_height(statement, size):
        write_file("a.mtl", f"newmtl m\n{statement}")
        text = OBJ_PREFIX.replace("v 1 0", f"v {size} 0").replace("v 0 1", f"v 0 {size}")
        return load_meshes("a.obj", text + FACE)[0].material.bump_height

    assert load_bump_height("bump grey.png", 1) == pytest.approx(0.005)
    assert load_bump_height("bump grey.png -bm 2", 100) == pytest.approx(1)
    assert load_bump_height("map_Bump -bm 2 -s 10 10 grey.png", 100) == pytest.approx(0.1)


def test_blue_bump_map_is_read_as_a_normal_map(load_mesh_with_mtl, write_image):
    write_image("n.png", (120, 135, 250))
    material = load_mesh_with_mtl("map_bump -bm 0.5 n.png").material
    assert list(material.get_textures()) == ["normal_texture"] and material.normal_scale == 0.5


def test_maps_have_separate_transforms_and_channels(load_mesh_with_mtl):
    statements = "map_Kd red map.png\nmap_Ks -s 2 2 red map.png\nmap_d -imfchan g red map.png"
    material = load_mesh_with_mtl(statements).material
    assert material.texture.transform is None and material.specular_texture.transform[0, 0] == 2
    assert material.texture.bitmap is material.specular_texture.bitmap
    assert material.specular.all() and not material.opacity_texture.pixels.any()


def test_color_map_alpha_is_applied_once_and_only_for_cutouts(load_mesh_with_mtl, write_file):
    for name, alphas in {"leaf.png": (0, 255), "gloss.png": (0, 90)}.items():
        Image.fromarray(np.uint8([[(9, 9, 9, alpha) for alpha in alphas]])).save(
            write_file(name, "")
        )
    leaf = load_mesh_with_mtl("map_Kd leaf.png\nmap_d leaf.png").material
    assert leaf.opacity_texture is None and leaf.alpha_mode == "auto"
    assert load_mesh_with_mtl("map_Kd leaf.png").material.alpha_mode == "auto"
    assert load_mesh_with_mtl("map_Kd gloss.png").material.alpha_mode == "opaque"
