"""Resolution of the images and material libraries that a model references."""

import os

import pytest

import ti_render as tr

pytestmark = pytest.mark.filterwarnings("error")

MODEL = "mtllib {}\nv 0 0 0\nv 1 0 0\nv 0 1 0\nvt 0 0\nusemtl a\nf 1/1 2/1 3/1\n"
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs pipes or symlinks")


@pytest.fixture
def load_texture(write_file, load_meshes):
    """Loads a model whose material names an image, and returns the texture."""

    def load_texture(name, library="a.mtl", **options):
        write_file(library, f"newmtl a\nmap_Kd {name}")
        return load_meshes("a.obj", MODEL.format(library), **options)[0].material.texture

    return load_texture


@pytest.mark.parametrize(
    ("reference", "actual"),
    [
        ("maps\\Wood Grain.PNG", "Maps/wood grain.png"),
        ('"t u.png"', "t u.png"),
        ("t#1.png", "t#1.png"),
        ("../textures/t.png", "../textures/t.png"),
        ("C:\\Users\\someone\\t.png", "t.png"),
        ("/home/someone/t.png", "t.png"),
    ],
)
def test_images_are_found(load_texture, write_image, reference, actual):
    write_image(actual)
    assert load_texture(reference) is not None


@pytest.mark.parametrize("actual", ["materials/t.png", "t.png"])
def test_images_resolve_relative_to_the_library_or_the_model(load_texture, write_image, actual):
    write_image(actual)
    assert load_texture("t.png", library="materials/a.mtl") is not None


def test_absolute_path_must_be_in_an_allowed_directory(load_texture, write_image):
    assert load_texture(write_image("maps/inside.png")) is not None
    with pytest.warns(tr.AssetWarning, match="no such file"):
        assert load_texture(write_image("../../outside.png").resolve()) is None


def test_root_allows_a_library_outside_the_model_directory(load_texture, write_image, tmp_path):
    write_image("t.png")
    with pytest.warns(tr.AssetWarning, match=r"a\.mtl.*outside.*root="):
        assert load_texture("t.png", library="../a.mtl") is None
    assert load_texture("t.png", library="../a.mtl", root=tmp_path) is not None


@posix_only
def test_symlink_target_must_be_in_an_allowed_directory(load_texture, write_file, write_image):
    write_file("a.obj", "").with_name("t.png").symlink_to(write_image("../../far.png"))
    with pytest.warns(tr.AssetWarning, match="outside"):
        assert load_texture("t.png") is None


@posix_only
def test_pipes_and_symlink_loops_do_not_block(load_texture, write_file, load_meshes):
    directory = write_file("a.obj", "").parent
    os.mkfifo(directory / "pipe.obj")
    (directory / "loop").symlink_to("loop")
    with pytest.raises(tr.Error, match="not a regular file"):
        tr.load(directory / "pipe.obj")
    for name in ("pipe.obj", "loop"):
        with pytest.warns(tr.AssetWarning, match=name):
            load_texture(name)
        with pytest.warns(tr.AssetWarning, match=name):
            load_meshes("a.obj", MODEL.format(name))


def test_url_is_not_fetched(load_texture, write_image):
    with pytest.warns(tr.AssetWarning, match="never fetched"):
        assert load_texture(write_image("t.png").as_uri()) is None


@pytest.mark.parametrize("name", ["absent.png", "cut.png", "script.png", ".", "n" * 300])
def test_unreadable_image_warns_once(write_file, write_image, load_meshes, name):
    write_file("cut.png", write_image("whole.png").read_bytes()[:45])
    write_file("script.png", "%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n")
    write_file("a.mtl", f"newmtl a\nmap_Kd {name}\nnewmtl b\nmap_Kd {name}")
    with pytest.warns(tr.AssetWarning, match=f"texture '{name}'") as caught:
        meshes = load_meshes("a.obj", MODEL.format("a.mtl") + "usemtl b\nf 1/1 2/1 3/1")
    assert [warning.filename.endswith("conftest.py") for warning in caught] == [True]
    assert [mesh.material.texture for mesh in meshes] == [None, None]


@pytest.mark.parametrize("name", ["absent.mtl", "binary.mtl"])
def test_unreadable_library_warns_once(write_file, load_meshes, name):
    write_file("binary.mtl", bytes(range(256)))
    with pytest.warns(tr.AssetWarning, match=name) as caught:
        load_meshes("a.obj", MODEL.format(name))
    assert len(caught) == 1
