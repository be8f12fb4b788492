"""Outputs never overwrite a scene's source files, and a replaced file keeps its permissions."""

import json
import os
import stat
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import ti_render as tr
from ti_render.apps.cli.main import app
from ti_render.imaging import write as images

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs links, pipes or file modes")

OBJ = "mtllib a.mtl\nv 0 0 0\nv 1 0 0\nv 0 1 0\nvt 0 0\nusemtl a\nf 1/1 2/1 3/1\n"
FRAME = tr.Frame({"color": np.full((2, 2, 4), 200, np.uint8), "depth": np.ones((2, 2), np.float32)})
SAVERS = {
    "save": (".png", FRAME.save),
    "save_depth": (".png", FRAME.save_depth),
    "save_outputs": (".npz", FRAME.save_outputs),
    "preview": (".jpg", lambda path: FRAME.preview("depth").save(path)),
    "save_array": (".npy", lambda path: images.save_array(FRAME.depth, path)),
    "save_text": (".svg", lambda path: images.save_text("<svg/>", path)),
    "save_video": (".gif", lambda path: tr.save_video([FRAME], path)),
}
all_savers = pytest.mark.parametrize(("suffix", "save"), SAVERS.values(), ids=SAVERS)


@pytest.fixture
def write_model(write_file, write_image):
    """Writes `a.obj`, `a.mtl` and the texture `name`. Returns the model's and texture's paths."""

    def write_model(name="a.png"):
        write_file("a.mtl", f"newmtl a\nmap_Kd {name}")
        return write_file("a.obj", OBJ), write_image(name)

    return write_model


def assert_refused(save, path):
    path = Path(path)
    contents, directory_entries = path.read_bytes(), set(path.parent.iterdir())
    with pytest.raises(tr.Error, match=f"{path.name}: refusing to overwrite"):
        save(path)
    assert path.read_bytes() == contents
    assert set(path.parent.iterdir()) == directory_entries


@all_savers
def test_savers_refuse_a_texture_of_a_freed_scene(write_model, suffix, save):
    model, texture = write_model(f"a{suffix}")
    tr.load(model)
    assert_refused(save, texture)


@posix_only
@pytest.mark.parametrize("make_link", [os.symlink, os.link])
@pytest.mark.parametrize("name", ["a.obj", "a.mtl", "a.png"])
def test_links_to_source_files_are_refused(write_model, tmp_path, make_link, name):
    model, _ = write_model()
    tr.load(model)
    make_link(model.with_name(name), tmp_path / "link.png")
    assert_refused(FRAME.save, tmp_path / "link.png")


def test_relative_paths_are_matched_after_a_directory_change(write_model, monkeypatch):
    model, _ = write_model()
    monkeypatch.chdir(model.parent)
    tr.load("a.obj")
    monkeypatch.chdir("..")
    assert_refused(FRAME.save, "model/../model/a.png")


def test_texture_edited_after_loading_is_refused(write_model, write_image):
    model, texture = write_model()
    tr.load(model)
    write_image("edited.png", (0, 0, 255)).replace(texture)
    assert_refused(FRAME.save, texture)


@pytest.mark.filterwarnings("ignore::ti_render.AssetWarning")
@pytest.mark.parametrize(
    ("statement", "name"),
    [
        ("map_Kd t.png", "t.png"),
        ("map_Kd T.PNG", "t.png"),
        ("map_Kd ../maps/t.png", "../maps/t.png"),
        ("map_Ka t.png", "t.png"),
        ("disp -mm 0 1 t.png", "t.png"),
        ("newmtl unused\nmap_Kd t.png", "t.png"),
    ],
)
def test_mtl_images_that_are_not_decoded_are_refused(write_file, statement, name):
    image = write_file(name, "a damaged image")
    write_file("a.mtl", f"newmtl a\n{statement}")
    tr.load(write_file("a.obj", OBJ))
    assert_refused(FRAME.save, image)


def test_unused_gltf_images_and_buffers_are_refused(write_file, write_image):
    document = {
        "asset": {"version": "2.0"},
        "buffers": [{"uri": "b.npz", "byteLength": 4}],
        "images": [{"uri": "t%20u.png"}],
        "nodes": [{}],
        "scenes": [{"nodes": [0]}],
    }
    image, buffer = write_image("t u.png"), write_file("b.npz", "data")
    tr.load(write_file("a.gltf", json.dumps(document)))
    assert_refused(FRAME.save, image)
    assert_refused(FRAME.save_outputs, buffer)


@pytest.mark.parametrize(
    "read",
    [
        tr.Texture,
        tr.Environment,
        tr.Environment.from_sphere_map,
        lambda path: tr.Environment.from_cube([str(path)] * 6),
        lambda path: tr.Texture(Image.open(path)),
    ],
)
def test_texture_and_environment_files_are_refused(write_image, read):
    image = write_image("t.png")
    read(image)
    assert_refused(FRAME.save, image)


def test_texture_loaded_while_a_video_is_written_is_refused(write_model):
    model, texture = write_model("a.gif")

    def generate_frames():
        yield FRAME
        tr.load(model)
        yield FRAME

    assert_refused(lambda path: tr.save_video(generate_frames(), path), texture)


def test_own_output_stays_writable_when_used_as_a_texture(tmp_path):
    path = tmp_path / "screen.png"
    FRAME.save(path)
    tr.Texture(path)
    FRAME.save_depth(path, scale=7)
    assert tr.Texture(path).pixels.tolist() == [[7, 7], [7, 7]]


def test_deleted_source_can_be_written_repeatedly(write_model):
    model, texture = write_model()
    tr.load(model)
    texture.unlink()
    FRAME.save_depth(texture)
    FRAME.save(texture)
    np.testing.assert_array_equal(tr.Texture(texture).pixels, FRAME.color)


@posix_only
@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ("render a.obj -o a.png", "a.png"),
        ("render a.obj -o link.gif", "link.gif"),
        ("render a.obj -o link.png --outputs depth", "link.depth.npy"),
        ("render a.obj -o sky.png --environment sky.png", "sky.png"),
        ("demo -o sky.png --environment sky.png", "sky.png"),
        ("draw a.obj -o a.png", "a.png"),
    ],
)
def test_commands_refuse_before_rendering(write_model, write_image, monkeypatch, arguments, name):
    model, texture = write_model()
    write_image("sky.png")
    monkeypatch.chdir(model.parent)
    for link in ("link.gif", "link.depth.npy"):
        Path(link).symlink_to(texture)
    for function in ("init", "draw"):
        monkeypatch.setattr(tr, function, lambda *_, **__: pytest.fail("rendering started"))
    assert_refused(
        lambda _: CliRunner().invoke(app, arguments.split(), catch_exceptions=False), name
    )


@posix_only
@all_savers
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_replaced_file_keeps_its_mode(write_file, suffix, save, mode):
    path = write_file(f"output{suffix}", "old")
    path.chmod(mode)
    save(path)
    assert path.read_bytes() != b"old"
    assert stat.S_IMODE(path.stat().st_mode) == mode


@posix_only
def test_new_file_has_the_default_mode(write_file):
    reference = write_file("reference", "")
    FRAME.save(reference.with_name("new.png"))
    assert reference.with_name("new.png").stat().st_mode == reference.stat().st_mode


@posix_only
def test_temporary_file_is_private_while_it_replaces_a_file(write_file):
    with images.write_atomically(write_file("private.png", "old")) as temporary_path:
        temporary_path.write_text("new")
        assert stat.S_IMODE(temporary_path.stat().st_mode) == 0o600


@posix_only
def test_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe.png")
    with pytest.raises(tr.Error, match="not a regular file"):
        FRAME.save(tmp_path / "pipe.png")
    assert (tmp_path / "pipe.png").is_fifo()
