"""Reading and writing Radiance .hdr and OpenEXR files."""

import os
import random
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest

import ti_render as tr
from ti_render.imaging.write import needs_radiance

pytestmark = pytest.mark.filterwarnings("error")

HEADER = b"#?RADIANCE\n# a comment\nFORMAT=32-bit_rle_rgbe\n\n"
# Eight pixels: red as a run, green as literals, blue as both, and a run of the exponent 2^0.
RLE_SCANLINE = bytes([2, 2, 0, 8, 136, 128, 8, *range(8), 134, 5, 2, 6, 7, 136, 136])
FLAT_SCANLINE = bytes([128, 64, 0, 129] * 7 + [9, 9, 9, 0])
SAMPLE = HEADER + b"-Y 2 +X 8\n" + RLE_SCANLINE + FLAT_SCANLINE
RADIANCE = np.exp(np.random.default_rng(0).normal(0, 4, (9, 12, 3))).astype(np.float32)


@pytest.fixture
def write_file(tmp_path):
    def write_file(name, contents):
        (tmp_path / name).write_bytes(contents)
        return tmp_path / name

    return write_file


@pytest.fixture
def openexr():
    return pytest.importorskip("OpenEXR")


@pytest.fixture(params=["a.hdr", "a.EXR"])
def path(request, tmp_path):
    if request.param.endswith("EXR"):
        pytest.importorskip("OpenEXR")
    return tmp_path / request.param


def test_run_length_encoded_and_flat_scanlines(write_file):
    pixels = tr.Environment(write_file("a.hdr", SAMPLE)).pixels
    assert pixels[0].T.tolist() == [[128] * 8, list(range(8)), [5] * 6 + [6, 7]]
    assert pixels[1].tolist() == [[1, 0.5, 0]] * 7 + [[0, 0, 0]]


@pytest.mark.parametrize(
    ("size", "reorient"),
    [(b"+Y 2 +X 8", np.flipud), (b"-Y 2 -X 8", np.fliplr), (b"+X 2 +Y 8", np.rot90)],
)
def test_orientations(write_file, size, reorient):
    standard = tr.Texture(write_file("a.hdr", SAMPLE)).pixels
    actual = tr.Texture(write_file("b.hdr", SAMPLE.replace(b"-Y 2 +X 8", size))).pixels
    assert np.array_equal(actual, reorient(standard))


@pytest.mark.parametrize(
    ("data", "error_pattern"),
    [
        (b"", "not a Radiance image"),
        (SAMPLE[:-1], "truncated or damaged at scanline 2"),
        (SAMPLE.replace(b"\x86", b"\x87"), "damaged at scanline 1"),
        (HEADER + b"-Y 999999999 +X 999999999\n", "the limit is"),
        (HEADER + b"-Y 4000 +X 4000\n", "truncated"),
        (HEADER + b"-Y 999999999 +X 0\n", "no pixels"),
        (SAMPLE.replace(b"rgbe", b"xyze"), "XYZ"),
    ],
)
def test_invalid_hdr_files_are_rejected(write_file, data, error_pattern):
    with pytest.raises(tr.Error, match=rf"a\.hdr: .*{error_pattern}"):
        tr.Environment(write_file("a.hdr", data))


def test_strided_radiance_round_trips(path):
    radiance = np.vstack([RADIANCE, np.zeros((1, 12, 3), np.float32)])[::-1, ::2]
    tr.Frame({"radiance": radiance}).save(path)
    tolerance = radiance.max(-1, keepdims=True) / 255 * (path.suffix == ".hdr")
    assert (np.abs(tr.Environment(path).pixels - radiance) <= tolerance).all()
    assert list(path.parent.iterdir()) == [path]
    assert needs_radiance(path) and not needs_radiance("a.png")


def test_missing_radiance_error_suggests_the_outputs_argument(path):
    with pytest.raises(tr.Error, match=r"outputs=\('color', 'radiance'\)"):
        tr.Frame({"color": np.zeros((1, 1, 4), np.uint8)}).save(path)


def test_corrupt_image_loads_or_error_names_it(path):
    tr.Frame({"radiance": RADIANCE}).save(path)
    original, rng = SAMPLE if path.suffix == ".hdr" else path.read_bytes(), random.Random(0)
    for _ in range(200):
        offset = rng.randrange(len(original))
        path.write_bytes(
            original[:offset] + rng.randbytes(1) + original[offset + rng.choice([0, 1, 1, 9999]) :]
        )
        try:
            assert np.isfinite(tr.Environment(path).pixels).all()
        except tr.Error as error:
            assert path.name in str(error)


@pytest.mark.parametrize(
    ("channels", "color"),
    [
        ({"Y": 2}, [2]),
        ({"R": -0.01, "G": np.inf, "B": np.nan}, [0, 65504, 0]),
        ({"R": 1, "G": 2, "B": 3, "A": 0.5, "Z": 9}, [2, 4, 6, 0.5]),
        ({"view.R": 1, "view.G": 2, "view.B": 3}, [1, 2, 3]),
    ],
)
def test_exr_channels(openexr, tmp_path, channels, color):
    planes = {name: np.full((2, 3), value, np.float16) for name, value in channels.items()}
    openexr.File({}, planes).write(str(tmp_path / "a.exr"))
    assert tr.Texture(tmp_path / "a.exr").pixels.tolist() == [[color] * 3] * 2


def test_missing_openexr_error_names_the_extra(write_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "OpenEXR", None)
    for operation in (tr.Environment, tr.Frame({"radiance": RADIANCE}).save):
        with pytest.raises(tr.Error, match=r"ti-render\[exr\]"):
            operation(write_file("a.exr", b"x"))


@pytest.mark.skipif(not os.environ.get("TI_RENDER_ASSETS"), reason="TI_RENDER_ASSETS is unset")
@pytest.mark.parametrize("name", ["studio_small_03_1k.hdr", "venice_sunset_1k.hdr"])
def test_real_environments(name):
    pixels = tr.Environment(Path(os.environ["TI_RENDER_ASSETS"], "env", name)).pixels
    assert pixels.shape == (512, 1024, 3) and pixels.max() > 100 * np.median(pixels) > 0


@pytest.mark.skipif(sys.platform == "win32", reason="needs control characters in a file name")
@pytest.mark.parametrize("size", [8, 400])
def test_truncated_exr_does_not_print_its_raw_file_name(tmp_path, capfd, size):
    pytest.importorskip("OpenEXR")
    path = tmp_path / "a\x1b[2J.exr"
    tr.Frame({"radiance": RADIANCE}).save(path)
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(tr.Error) as caught:
        tr.Environment(path)
    assert "\x1b" not in "".join([*capfd.readouterr(), *traceback.format_exception(caught.value)])
