"""What a frame holds, and how it is saved and shown."""

import errno
import io

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import ti_render as tr
from tests.support.scenes import (
    ALL_OUTPUTS,
    make_front_camera,
    make_phong_scene,
    make_pinhole_camera,
    make_scene,
    make_square,
    make_unlit_mesh,
    render_frame,
)


@pytest.fixture(scope="module")
def frame():
    return tr.render(
        make_scene(make_unlit_mesh(make_square(0.5), "#c83214")), make_front_camera(), size=(64, 48)
    )


def test_defaults():
    renderer = tr.Renderer()
    assert (renderer.method.msaa, renderer.method.ssaa) == (4, 1)
    assert (renderer.tonemap, renderer.exposure) == ("none", 0)
    frame = renderer.render(tr.Scene())
    assert (frame.size, frame.outputs) == ((1024, 768), ("color",))
    assert tr.render(tr.Scene(), make_pinhole_camera()).size == (640, 480)


def test_shapes_and_types():
    frame = render_frame(make_scene(make_square()), size=(7, 5))
    actual = {name: (getattr(frame, name).shape, frame[name].dtype.name) for name in ALL_OUTPUTS}
    assert actual == {
        "color": ((5, 7, 4), "uint8"),
        **dict.fromkeys(("radiance", "barycentric"), ((5, 7, 3), "float32")),
        **dict.fromkeys(("depth", "distance"), ((5, 7), "float32")),
        **dict.fromkeys(("label", "instance", "triangle"), ((5, 7), "int32")),
    }


@pytest.mark.parametrize("name", ALL_OUTPUTS)
def test_output_is_independent_of_other_outputs(name):
    scene = make_phong_scene()
    alone = tr.render(scene, size=(70, 45), outputs=[name])
    assert alone.outputs == (name,)
    assert_array_equal(alone[name], render_frame(scene, size=(70, 45), msaa=4)[name])


def test_missing_output_error_shows_outputs_argument(frame):
    with pytest.raises(tr.Error, match=r"outputs=\('color', 'depth'\)"):
        _ = frame.depth


def test_a_frame_owns_its_arrays():
    first = render_frame(make_phong_scene(), size=(40, 30))
    copies = {name: first[name].copy() for name in ALL_OUTPUTS}
    render_frame(make_phong_scene(1), size=(40, 30))
    for name in ALL_OUTPUTS:
        assert_array_equal(first[name], copies[name])


@pytest.mark.parametrize("name", ["a.png", "A.PNG", "a.webp"])
def test_alpha_is_preserved_by_png_and_webp(frame, tmp_path, name):
    frame.save(str(tmp_path / name))
    with Image.open(tmp_path / name) as image:
        saved = np.asarray(image)
    assert_array_equal(saved[..., 3], frame.color[..., 3])
    assert_allclose(saved[24, 32], (200, 50, 20, 255), atol=4)
    assert name.endswith("webp") or np.array_equal(saved, frame.color)  # WebP is lossy
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_jpeg_gets_a_white_background(frame, tmp_path):
    frame.save(tmp_path / "a.jpg")
    with Image.open(tmp_path / "a.jpg") as image:
        assert_allclose(np.asarray(image)[[0, 24], [0, 32]], [[255] * 3, [200, 50, 20]], atol=4)


def test_a_notebook_gets_a_png_if_there_is_colour(frame):
    assert_array_equal(Image.open(io.BytesIO(frame._repr_png_())), frame.color)
    assert tr.render(tr.Scene(), size=(2, 2), outputs="depth")._repr_png_() is None


@pytest.mark.parametrize("name", ["a.xyz", "a", "missing/a.png", "directory.png"])
def test_unwritable_path_is_named(frame, tmp_path, name):
    (tmp_path / "directory.png").mkdir()
    with pytest.raises(tr.Error, match=tmp_path.name):
        frame.save(tmp_path / name)
    assert [path.name for path in tmp_path.rglob("*")] == ["directory.png"]


def test_full_disk_leaves_existing_file_intact(frame, tmp_path, monkeypatch):
    path = tmp_path / "a.png"
    path.write_bytes(b"earlier")

    def write_half(self, data):
        with self.open("wb") as file:
            file.write(data[: len(data) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(type(path), "write_bytes", write_half)
    with pytest.raises(tr.Error, match="No space"):
        frame.save(path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"earlier")


def test_image_too_wide_for_format_raises(tmp_path):
    with pytest.raises(tr.Error):
        tr.render(tr.Scene(), size=(17_000, 1)).save(tmp_path / "a.webp")
    assert not list(tmp_path.iterdir())
