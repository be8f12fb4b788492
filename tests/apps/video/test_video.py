"""Turntables, animations and video files, checked by reading the files back."""

import sys
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageSequence

import ti_render as tr
from tests.apps.animated_gltf import write_animated_gltf

SMALL_RENDERER = tr.Renderer((64, 48))


@pytest.fixture(params=["gif", "webp", "mp4"])
def path(request, tmp_path):
    if request.param == "mp4":
        pytest.importorskip("av")
    return tmp_path / f"a.{request.param}"


@pytest.fixture
def sliding_scene(tmp_path):
    """A unit triangle that slides 4 along X in 2 seconds."""
    write_animated_gltf(tmp_path / "animated.gltf")
    scene = tr.load(tmp_path / "animated.gltf")
    scene.cameras = []
    return scene


def read_video(path):
    """Return NxHxWx4 ints, and the duration in seconds."""
    if path.suffix == ".mp4":
        with pytest.importorskip("av").open(path) as video:
            frames = [frame.to_ndarray(format="rgba") for frame in video.decode()]
            return np.array(frames, int), video.duration / 1e6
    with Image.open(path) as video:
        assert video.info["loop"] == 0
        each = ImageSequence.Iterator(video)
        frames, times = zip(
            *((np.array(f.convert("RGBA")), f.info["duration"]) for f in each), strict=True
        )
    return np.array(frames, int), sum(times) / 1000


def make_uniform_image(color, size=(32, 16)):
    return np.full((size[1], size[0], len(color)), color, np.uint8)


def test_colors_frame_order_and_duration_round_trip(path):
    colors = [(200, 30, 30), (30, 200, 30), (30, 200, 30), (30, 30, 200), (0, 0, 0), (255,) * 3] * 5
    tr.save_video((make_uniform_image(color) for color in colors), path, fps=30)
    frames, seconds = read_video(path)
    assert frames.shape == (30, 16, 32, 4)
    assert_allclose(frames[:, 8, 16, :3], colors, atol=4)
    assert_allclose(seconds, 1, atol=1e-3)


@pytest.mark.parametrize("size", [(33, 17), (1, 1)])
def test_only_mp4_pads_odd_sizes(path, size):
    tr.save_video([make_uniform_image((90, 140, 60), size)], path)
    frames, _ = read_video(path)
    assert frames.shape[2:0:-1] == tuple(side + (path.suffix == ".mp4") for side in size)
    assert np.abs(frames - (90, 140, 60, 255)).max() <= 4


def test_alpha_is_preserved_or_composited_on_white_in_each_frame(path):
    tr.save_video([make_uniform_image((0, 0, 0, alpha)) for alpha in (255, 128, 0)], path)
    pixels = read_video(path)[0][:, 8, 16]
    if path.suffix == ".webp":
        assert_array_equal(pixels[:, 3], [255, 128, 0])
    else:
        assert_allclose(pixels, [(grey, grey, grey, 255) for grey in (0, 127, 255)], atol=3)


def test_frames_images_and_arrays_can_be_mixed(path):
    frame = tr.render(tr.Scene("#505050"), size=(32, 16))
    tr.save_video([frame, Image.new("L", (32, 16), 160), np.full((16, 32), 240, np.uint8)], path)
    assert_allclose(read_video(path)[0][:, 8, 16, 0], [80, 160, 240], atol=3)


def test_frames_are_released_while_streaming(path):
    references = []

    def frames():
        for grey in range(20):
            references.append(weakref.ref(frame := make_uniform_image((grey, 0, 0, 255))))
            assert sum(each() is not None for each in references) <= 3
            yield frame

    tr.save_video(frames(), path)


def test_gif_dithering_has_no_banding_or_flicker(tmp_path, rng):
    y, x = np.mgrid[:128, :256]
    frames = np.tile(np.dstack([x, 2 * y, 255 - x]).astype(np.uint8), (6, 1, 1, 1))
    frames[:, :8, :32] = rng.integers(0, 256, (6, 1, 1, 3))
    frames[:, 112:] = (20, 22, 28)
    tr.save_video(frames, tmp_path / "a.gif")
    actual = read_video(tmp_path / "a.gif")[0][..., :3]
    assert (actual[:, 8:] == actual[0, 8:]).all()
    assert (actual[:, 112:] == (20, 22, 28)).all()
    error = (actual - frames)[0, 8:112]
    assert np.abs(error).mean() < 6
    assert np.abs(error.reshape(26, 4, 64, 4, 3).mean(axis=(1, 3))).mean() < 1.5  # no banding


@pytest.mark.parametrize("exception_type", [ValueError, OSError, KeyboardInterrupt])
def test_an_iterator_exception_propagates_and_keeps_the_old_file(path, exception_type):
    def frames():
        yield from [make_uniform_image((1, 2, 3))] * 3
        raise exception_type("mine")

    path.write_bytes(b"old")
    with pytest.raises(exception_type, match=r"^mine$"):
        tr.save_video(frames(), path)
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], b"old")


@pytest.mark.parametrize(
    ("frames", "fps", "expected_message"),
    [
        ([], 25, "at least one"),
        (7, 25, "sequence"),
        ([np.zeros((4, 4, 3))], 25, "uint8"),
        ([np.zeros((4, 4, 2), np.uint8)], 25, "HxWx3"),
        (
            [make_uniform_image((0, 0, 0)), make_uniform_image((0, 0, 0), (8, 8))],
            25,
            "frame 1 is 8x8",
        ),
        ([make_uniform_image((0, 0, 0), (70000, 1))], 25, "a side"),
        ([make_uniform_image((0, 0, 0))], 0, "fps"),
    ],
)
def test_invalid_frames_write_nothing(path, frames, fps, expected_message):
    with pytest.raises(tr.Error, match=expected_message):
        tr.save_video(frames, path, fps)
    assert not list(path.parent.iterdir())


def test_a_path_that_cannot_be_written_is_an_error(path):
    path.mkdir()
    with pytest.raises(tr.Error, match="cannot write"):
        tr.save_video([make_uniform_image((0, 0, 0))], path)
    assert list(path.parent.iterdir()) == [path]


def test_mp4_without_pyav_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(tr.Error, match=r"ti-render\[video\]"):
        tr.save_video([], tmp_path / "a.mp4")


def compute_extents(masks):
    """Return the first and last column, and row, that any mask covers."""
    covered = np.any(masks, axis=0)
    return np.array([np.flatnonzero(covered.any(axis))[[0, -1]] for axis in (0, 1)])


def assert_tightly_framed(masks):
    margins = np.abs(compute_extents(masks) - [(0, 63), (0, 47)])
    assert 1 <= margins.min() <= 5


@pytest.mark.parametrize("up", ["y", "z"])
def test_a_turntable_frames_a_long_model_and_orbits_its_center(up):
    scene = tr.Scene(up=up)
    scene.add(tr.shapes.box((0.4, 0.4, 5) if up == "y" else (0.4, 5, 0.4)), position=(50, -7, 9))
    masks = np.array(
        [f.color[..., 3] > 127 for f in tr.turntable(scene, None, SMALL_RENDERER, fps=2)]
    )
    assert len(masks) == 8
    assert_tightly_framed(masks)
    assert (masks[:4] != masks[4:]).sum() < 8  # the box is symmetric
    assert (masks[0] != masks[2]).sum() > 100


def test_a_custom_camera_orbits_its_target_and_is_not_mutated(sliding_scene):
    sliding_scene.add(tr.shapes.box(), position=(1, 0, 0))
    camera = tr.Camera.perspective((0, 1, 5), (0, 0, 1))
    quarter = tr.turntable(sliding_scene, camera, SMALL_RENDERER, duration=1, fps=4).frame(1).color
    expected = SMALL_RENDERER.render(
        sliding_scene, tr.Camera.perspective((-4, 1, 1), (0, 0, 1))
    ).color
    assert_allclose(quarter, expected, atol=1)
    assert_array_equal(camera.eye, (0, 1, 5))


def test_an_animation_is_framed_once_and_loops(sliding_scene, tmp_path):
    footage = tr.animate(sliding_scene, None, SMALL_RENDERER, clip="slide", duration=3, fps=2)
    masks = np.array([frame.color[..., 3] > 0 for frame in footage])
    assert_tightly_framed(masks)
    assert (np.diff([compute_extents([mask])[0, 0] for mask in masks[:4]]) > 5).all()
    assert_array_equal(masks[4:], masks[:2])
    tr.save_video(footage, tmp_path / "a.gif")
    assert read_video(tmp_path / "a.gif")[1] == 3


def test_the_default_duration_is_a_multiple_of_the_clip(sliding_scene):
    assert len(tr.animate(sliding_scene)) == 50
    assert len(tr.turntable(sliding_scene, clip=0, turns=1.4)) == 150


def test_a_shutter_blurs_a_turntable(sliding_scene):
    renderer, camera = tr.Renderer((64, 48), tr.Whitted(8)), tr.Camera.perspective((0, 0, 3))
    sharp, blurred = (
        tr.turntable(sliding_scene, camera, renderer, shutter=seconds).frame(0).color[..., 3]
        for seconds in (0, 0.7)
    )
    assert (blurred == 255).sum() < 0.8 * (sharp == 255).sum()


def test_a_turntable_of_an_empty_scene_is_blank():
    assert not tr.turntable(tr.Scene(), None, SMALL_RENDERER).frame(3).color.any()


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"clip": "run"}, "slide"),
        ({"duration": -1}, "duration"),
        ({"fps": 0}, "fps"),
        ({"shutter": 0.1}, "PathTrace"),
        ({"camera": tr.Camera.from_opencv(np.eye(3), size=(8, 8))}, "Camera.perspective"),
    ],
)
def test_invalid_footage_options_raise_before_rendering(sliding_scene, options, expected_message):
    with pytest.raises(tr.Error, match=expected_message):
        tr.turntable(sliding_scene, **options)
