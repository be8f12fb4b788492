"""Bit depths, colour keys and EXR's windows, layers and primaries. Other libraries write them."""

import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import ti_render as tr

DEEP_PIXELS = np.random.default_rng(0).integers(0, 65536, (9, 7, 4), np.uint16)
ACES_AP0 = (0.7347, 0.2653, 0.0, 1.0, 0.0001, -0.077, 0.32168, 0.33767)


def write_png(path, width, bit_depth, color_type, row, color_key=None):
    chunks = {b"IHDR": struct.pack(">IIBBBBB", width, 1, bit_depth, color_type, 0, 0, 0)}
    if color_key is not None:
        chunks[b"tRNS"] = np.array(color_key, ">u2").tobytes()
    chunks |= {b"IDAT": zlib.compress(b"\0" + row), b"IEND": b""}
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + b"".join(
            struct.pack(">I", len(data)) + tag + data + struct.pack(">I", zlib.crc32(tag + data))
            for tag, data in chunks.items()
        )
    )
    return path


@pytest.fixture
def write_exr(tmp_path):
    openexr = pytest.importorskip("OpenEXR")

    def write_exr(channels, **header):
        planes = {name: np.atleast_2d(np.float32(value)) for name, value in channels.items()}
        header = {"compression": openexr.ZIP_COMPRESSION, "type": openexr.scanlineimage, **header}
        openexr.File(header, planes).write(str(tmp_path / "a.exr"))
        return tmp_path / "a.exr"

    return write_exr


@pytest.mark.parametrize(
    ("name", "channel_count"), [("a.png", 3), ("a.png", 4), ("a.tiff", 3), ("a.ppm", 3)]
)
def test_16_bit_color_is_exact(tmp_path, name, channel_count):
    cv2 = pytest.importorskip("cv2")
    cv2.imwrite(tmp_path / name, DEEP_PIXELS[..., [2, 1, 0, 3][:channel_count]])
    expected = DEEP_PIXELS[..., :channel_count]
    assert_array_equal(tr.Texture(tmp_path / name).pixels, expected)
    with Image.open(tmp_path / name) as image:
        assert_array_equal(tr.Texture(image).pixels, expected)
        assert np.asarray(image).dtype == np.uint8  # the caller's image is still usable


def test_16_bit_grey_with_alpha(tmp_path):
    path = write_png(tmp_path / "a.png", 1, 16, 4, b"\x12\x34\x56\x78")
    assert tr.Texture(path).pixels.tolist() == [[[0x1234] * 3 + [0x5678]]]


@pytest.mark.parametrize(
    ("bit_depth", "color_type", "row", "color_key"),
    [
        (1, 0, b"\x80", 1),
        (2, 0, b"\x60", 1),
        (4, 0, b"\x35", 3),
        (8, 0, b"\0\1", 0),
        (16, 0, b"\1\2\1\3", 0x102),
        (8, 2, b"\1\2\3\1\2\4", (1, 2, 3)),
        (16, 2, b"\1\2" * 5 + b"\1\3", [0x102] * 3),
    ],
)
def test_color_key_becomes_alpha(tmp_path, bit_depth, color_type, row, color_key):
    path = write_png(tmp_path / "a.png", 2, bit_depth, color_type, row, color_key)
    pixels = tr.Texture(path).pixels
    assert pixels[0, :, 3].tolist() == [0, np.iinfo(pixels.dtype).max]


def test_bilevel_image_is_grey():
    assert tr.Texture(Image.new("1", (1, 1), 1)).pixels.tolist() == [[255]]


@pytest.mark.parametrize(
    ("pixels", "options", "expected"),
    [
        (np.uint32([[0, 2**30, 2**32 - 1]]), {}, [[0, 0.25, 1]]),
        (np.int32([[0, 2**30, 2**31 - 1]]), {}, [[0, 0.5, 1]]),
        (np.int32([[0, 40000]]), {}, [[0, 40000]]),
        (np.uint16([[0, 65535]]), {"photometric": "miniswhite"}, [[65535, 0]]),
        (np.float32([[[0.5, 2, 9]]]), {"photometric": "rgb"}, [[[0.5, 2, 9]]]),
        (np.float16([[[0.5, 2, 9]]]), {"photometric": "rgb"}, [[[0.5, 2, 9]]]),
        (np.uint32([[[0, 2**31, 2**30]]]), {"photometric": "rgb"}, [[[0, 0.5, 0.25]]]),
        (DEEP_PIXELS, {"photometric": "rgb", "byteorder": ">"}, DEEP_PIXELS),
        (DEEP_PIXELS, {"photometric": "rgb", "byteorder": ">", "compression": "zlib"}, DEEP_PIXELS),
        (
            DEEP_PIXELS[..., :3].transpose(2, 0, 1),
            {"photometric": "rgb", "planarconfig": "separate"},
            DEEP_PIXELS[..., :3],
        ),
    ],
)
def test_tiff_sample_formats(tmp_path, pixels, options, expected):
    pytest.importorskip("tifffile").imwrite(tmp_path / "a.tif", pixels, **options)
    assert_allclose(tr.Texture(tmp_path / "a.tif").pixels, expected, atol=1e-6)


def test_exr_is_cropped_and_padded_to_its_display_window(write_exr):
    path = write_exr(
        {"Y": [[1, 2, 3], [4, 5, 6]]},
        dataWindow=(np.int32([-1, 1]), np.int32([1, 2])),
        displayWindow=(np.int32([0, 0]), np.int32([2, 1])),
    )
    assert tr.Texture(path).pixels[..., 0].tolist() == [[0, 0, 0], [2, 3, 0]]


def test_exr_chromaticities_convert_to_rec709(write_exr):
    # Rec. 709 red in ACES 2065-1, and white, which chromatic adaptation preserves.
    channels = {"R": [0.4396, 1], "G": [0.0898, 1], "B": [0.0175, 1]}
    pixels = tr.Texture(write_exr(channels, chromaticities=ACES_AP0)).pixels
    assert_allclose(pixels[0], [(1, 0, 0), (1, 1, 1)], atol=1e-3)


def test_exr_alpha_divides_a_texture_but_not_an_environment(write_exr):
    path = write_exr({"R": 1, "G": 1, "B": 1, "A": 0.25})
    assert tr.Texture(path).pixels.tolist() == [[[4, 4, 4, 0.25]]]
    assert tr.Environment(path).pixels.tolist() == [[[1, 1, 1]]]


@pytest.mark.parametrize(
    ("main", "other"),
    [("ViewLayer.Combined.", "ViewLayer.AO."), ("", "beauty."), ("beauty.", "AO.")],
)
def test_exr_main_layer_is_preferred(write_exr, main, other):
    channels = {layer + name: layer == main for layer in (main, other) for name in "RGB"}
    assert tr.Texture(write_exr(channels)).pixels.tolist() == [[[1, 1, 1]]]


def test_exr_main_part_is_preferred(tmp_path):
    openexr = pytest.importorskip("OpenEXR")
    parts = [
        openexr.Part({}, {"RGB": np.full((1, 1, 3), value, np.float32)}, name)
        for value, name in enumerate(["albedo", "beauty"])
    ]
    openexr.File(parts).write(str(tmp_path / "a.exr"))
    assert tr.Texture(tmp_path / "a.exr").pixels.tolist() == [[[1, 1, 1]]]


def test_attributes_do_not_replace_exr_channels(tmp_path):
    openexr = pytest.importorskip("OpenEXR")
    names = ("Z", "depth", "R", "A", "height")
    arrays = {name: np.full((1, 1), value, np.float32) for value, name in enumerate(names)}
    tr.Frame({"radiance": np.full((1, 1, 3), 9.0), **arrays}).save_outputs(tmp_path / "a.exr")
    channels = openexr.File(str(tmp_path / "a.exr"), separate_channels=True).channels()
    assert {name: channel.pixels.item() for name, channel in channels.items()} == {
        **{"R": 9, "G": 9, "B": 9, "Z": 1, "height": 4},
        **{"attributes.Z": 0, "attributes.R": 2, "attributes.A": 3},
    }
