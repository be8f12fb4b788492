"""Every reader takes referenced files only from the allowed directories."""

import base64
import json
import os

import numpy as np
import pytest

import ti_render as tr

pytestmark = pytest.mark.filterwarnings("error")

POSITIONS = np.array([0, 0, 0, 1, 0, 0, 0, 1, 0], "<f4").tobytes()
POSITIONS_URI = f"data:;base64,{base64.b64encode(POSITIONS).decode()}"
OBJ = "mtllib {}\nv 0 0 0\nv 1 0 0\nv 0 1 0\nvt 0 0\nusemtl a\nf 1/1 2/1 3/1\n"
PLY = """ply
format ascii 1.0
comment TextureFile {}
element vertex 3
property float x
property float y
property float z
property float s
property float t
element face 1
property list uchar int vertex_indices
end_header
0 0 0 0 0
1 0 0 1 0
0 1 0 0 1
3 0 1 2
"""


def make_gltf(image_uri, buffer_uri=POSITIONS_URI):
    accessor = {"bufferView": 0, "count": 3, "componentType": 5126}
    primitive = {"attributes": {"POSITION": 0, "TEXCOORD_0": 1}, "material": 0}
    document = {
        "asset": {"version": "2.0"},
        "buffers": [{"uri": buffer_uri, "byteLength": len(POSITIONS)}],
        "bufferViews": [{"buffer": 0, "byteLength": len(POSITIONS)}],
        "accessors": [{**accessor, "type": "VEC3"}, {**accessor, "type": "VEC2"}],
        "images": [{"uri": image_uri}],
        "textures": [{"source": 0}],
        "materials": [{"pbrMetallicRoughness": {"baseColorTexture": {"index": 0}}}],
        "meshes": [{"primitives": [primitive]}],
        "nodes": [{"mesh": 0}],
        "scenes": [{"nodes": [0]}],
    }
    return json.dumps(document)


@pytest.fixture(params=["obj", "ply", "gltf"])
def load_texture(request, write_file):
    """Loads a model that references the image `name`, and returns its texture or None."""

    def load_texture(name, **options):
        write_file("a.mtl", f"newmtl a\nmap_Kd {name}")
        contents = {"obj": OBJ.format("a.mtl"), "ply": PLY.format(name), "gltf": make_gltf(name)}
        scene = tr.load(write_file(f"a.{request.param}", contents[request.param]), **options)
        (mesh,) = (node.thing for node in scene.nodes if node.thing is not None)
        return mesh.material.texture

    return load_texture


@pytest.mark.parametrize(
    "name",
    ["maps/t.png", "../textures/t.png", "../Images/t.png", "../materials/textures/t.png"],
)
def test_own_directory_and_conventional_siblings_are_allowed(load_texture, write_image, name):
    write_image(name)
    assert load_texture(name) is not None


@pytest.mark.parametrize(
    "name",
    [
        "../t.png",
        "../textures",
        "../Pictures/t.png",
        "../model2/t.png",
        "../textures2/t.png",
        "../textures/../t.png",
        "../../textures/t.png",
    ],
)
def test_other_directories_need_root(load_texture, write_image, tmp_path, name):
    write_image(name)
    with pytest.warns(tr.AssetWarning, match="outside.*root="):
        assert load_texture(name) is None
    assert load_texture(name, root=tmp_path) is not None


def test_absolute_path_outside_the_allowed_directories_needs_root(load_texture, write_image):
    image = write_image("../Pictures/t.png").resolve()
    with pytest.warns(tr.AssetWarning, match="outside.*root="):
        assert load_texture(image.as_posix()) is None
    assert load_texture(image.as_posix(), root=image.parent) is not None


@pytest.mark.parametrize("name", ["t.png", "../textures/t.png", "../maps/t.png"])
def test_root_adds_to_the_default_directories(load_texture, write_image, name):
    root = write_image("../maps/other.png").parent
    write_image(name)
    assert load_texture(name, root=root) is not None


def test_siblings_in_the_home_directory_need_root(load_texture, write_image, monkeypatch):
    home = write_image("t.png").parent.parent
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(home))
    write_image("../images/t.png")
    assert load_texture("t.png") is not None
    with pytest.warns(tr.AssetWarning, match="outside.*root="):
        assert load_texture("../images/t.png") is None
    assert load_texture("../images/t.png", root=home / "images") is not None


@pytest.mark.skipif(os.name != "posix", reason="needs symlinks")
def test_symlinked_sibling_does_not_allow_its_target(load_texture, write_image):
    private_directory = write_image("../Pictures/t.png").parent
    private_directory.with_name("textures").symlink_to(private_directory)
    with pytest.warns(tr.AssetWarning, match="outside"):
        assert load_texture("../textures/t.png") is None


def test_libraries_and_buffers_follow_the_same_rule(write_file, write_image):
    write_image("t.png")
    for directory in ("materials", "other"):
        write_file(f"../{directory}/a.mtl", "newmtl a\nmap_Kd t.png")
        write_file(f"../{directory}/a.bin", POSITIONS)
    scene = tr.load(write_file("a.obj", OBJ.format("../materials/a.mtl")))
    assert scene.nodes[0].thing.material.texture is not None
    assert (
        tr.load(write_file("a.gltf", make_gltf("t.png", "../materials/a.bin"))).triangle_count == 1
    )
    with pytest.warns(tr.AssetWarning, match="outside"):
        tr.load(write_file("a.obj", OBJ.format("../other/a.mtl")))
    with pytest.raises(tr.Error, match="outside"):
        tr.load(write_file("a.gltf", make_gltf("t.png", "../other/a.bin")))
