"""Saved AOVs round-trip exactly, and previews have the documented colours."""

import numpy as np
import pytest
from PIL import Image

import ti_render as tr


@pytest.fixture
def arrays(rng):
    shape = (5, 7)
    floats = {"radiance": 3, "normal": 3, "position": 3, "albedo": 3, "uv": 2, "flow": 2}
    result = {name: rng.random((*shape, count), np.float32) for name, count in floats.items()}
    result["heat"] = result["uv"][..., 0]
    result["features"] = rng.random((*shape, 6), np.float32)
    result["depth"] = rng.uniform(0.5, 60, shape).astype(np.float32)
    result["label"] = rng.integers(0, 2**31, shape, np.int32)
    result["color"] = rng.integers(0, 256, (*shape, 4), np.uint8)
    for name, values in result.items():
        values[0, 0] = -1 if name == "label" else 0
    return result


def make_depth_frame(*values):
    return tr.Frame({"depth": np.array([values], np.float32)})


def test_npz_holds_every_output_exactly(arrays, tmp_path):
    tr.Frame(arrays).save_outputs(tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as saved:
        assert set(saved) == set(arrays)
        for name, values in arrays.items():
            np.testing.assert_array_equal(saved[name], values, strict=True)


def test_exr_holds_every_output_as_a_layer(arrays, tmp_path):
    openexr = pytest.importorskip("OpenEXR")
    tr.Frame(arrays).save_outputs(tmp_path / "a.exr")
    channels = openexr.File(str(tmp_path / "a.exr"), separate_channels=True).channels()

    def read_layer(prefix, axes):
        return np.dstack([channels[prefix + axis].pixels for axis in axes])

    np.testing.assert_array_equal(read_layer("", "RGB"), arrays["radiance"])
    np.testing.assert_array_equal(channels["Z"].pixels, arrays["depth"])
    np.testing.assert_array_equal(channels["label"].pixels.view(np.int32), arrays["label"])
    for name, axes in {"normal": "XYZ", "albedo": "RGB", "uv": "UV", "flow": "XY"}.items():
        np.testing.assert_array_equal(read_layer(f"{name}.", axes), arrays[name])
    np.testing.assert_allclose(channels["color.A"].pixels * 255, arrays["color"][..., 3], atol=1e-4)


def test_exr_colour_is_linear_and_premultiplied(tmp_path):
    openexr = pytest.importorskip("OpenEXR")
    tr.Frame({"color": np.array([[[255, 188, 0, 51]]], np.uint8)}).save_outputs(tmp_path / "a.exr")
    pixels = openexr.File(str(tmp_path / "a.exr")).channels()["RGBA"].pixels
    np.testing.assert_allclose(pixels[0, 0], (0.2, 0.1, 0, 0.2), atol=1e-3)


def test_a_depth_png_has_16_bits_and_states_its_scale(tmp_path):
    make_depth_frame(0, 0.0002, 1.23456, 13.107).save_depth(tmp_path / "a.png", scale=5000)
    with Image.open(tmp_path / "a.png") as image:
        assert np.asarray(image).tolist() == [[0, 1, 6173, 65535]]
        assert float(image.text["depth_scale"]) == 5000


@pytest.mark.parametrize("depth", [65.536, 0.0004, -1, np.inf, np.nan])
def test_a_depth_out_of_range_is_an_error_and_never_wraps(depth, tmp_path):
    with pytest.raises(tr.Error, match=r"16 bits hold 0\.001 to 65\.535"):
        make_depth_frame(0, 1, depth).save_depth(tmp_path / "a.png")
    assert not list(tmp_path.iterdir())


def test_bad_arguments_are_named(tmp_path):
    frame = make_depth_frame(1)
    for message, call in {
        "must be .png": lambda: frame.save_depth(tmp_path / "a.jpg"),
        "must be .npz or .exr": lambda: frame.save_outputs(tmp_path / "a.png"),
        "does not exist": lambda: frame.save_outputs(tmp_path / "no" / "a.npz"),
        "scale must be above 0": lambda: frame.save_depth(tmp_path / "a.png", 0),
        "ask for it": lambda: frame.preview("label"),
        "colors must be": lambda: frame.preview("depth", colors="mauve"),
    }.items():
        with pytest.raises(tr.Error, match=message):
            call()


def test_multi_view_frame_supports_npz_and_previews_only(arrays, tmp_path):
    stacked = tr.Frame.from_views(
        {n: np.stack([each] * 3) for n, each in arrays.items()}, (7, 5), 3
    )
    stacked.save_outputs(tmp_path / "a.npz")
    for name in arrays:
        single = tr.Frame(arrays).preview(name).color
        assert (single.shape, single.dtype) == ((5, 7, 4), np.uint8)
        np.testing.assert_array_equal(stacked.preview(name).view(2).color, single)
    with pytest.raises(tr.Error, match="one view, not 3"):
        stacked.save_depth(tmp_path / "a.png")
    with pytest.raises(tr.Error, match="one view, not 3"):
        stacked.save_outputs(tmp_path / "a.exr")


def test_depth_preview_spans_visible_range():
    assert make_depth_frame(0, 2, 3).preview("depth").color.tolist() == [
        [[0, 0, 0, 0], [0x44, 0x01, 0x54, 255], [0xFD, 0xE7, 0x25, 255]]
    ]
    assert make_depth_frame(2).preview("depth", colors="grey", low=0, high=4).color[0, 0, 0] == 128
    assert not make_depth_frame(0, 0).preview("depth").color.any()


def test_normals_and_flow_have_their_usual_colours():
    normal = tr.Frame({"normal": np.array([[[0, 0, 1], [-1, 0, 0]]], np.float32)})
    assert normal.preview("normal").color.tolist() == [[[128, 128, 255, 255], [0, 128, 128, 255]]]
    flow = tr.Frame({"flow": np.array([[[0, 0], [3, 0]]], np.float32)})
    assert flow.preview("flow").color.tolist() == [[[255] * 4, [255, 0, 0, 255]]]


def test_label_colours_are_distinct_and_stable():
    palette = (
        tr.Frame({"label": np.arange(-1, 200, dtype=np.int32)[None]}).preview("label").color[0]
    )
    assert len(np.unique(palette, axis=0)) == 201
    assert not palette[0].any()
    single = tr.Frame({"label": np.array([[7]], np.int32)}).preview("label").color
    np.testing.assert_array_equal(single[0, 0], palette[8])


def test_attributes_of_any_name_and_shape_are_saved_and_previewed(rng, tmp_path):
    arrays = {name: rng.random((5, 7, 3, 3), np.float32) for name in ("file", "allow_pickle")}
    frame = tr.Frame(arrays, (7, 5))
    frame.save_outputs(tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as saved:
        assert all(np.array_equal(saved[name], arrays[name]) for name in arrays)
    assert frame.preview("file").color.shape == (5, 7, 4)
