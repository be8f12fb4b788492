"""A small valid file of every format, and the checks that apply once it is corrupted."""

import contextlib
import importlib.util
import io
import warnings

import numpy as np
from PIL import Image

import ti_render as tr
from tests.support.gltf_builder import (
    TRIANGLE,
    GltfBuilder,
    add_draco_mesh,
    add_every_feature,
    encode_solid_image,
)
from tests.support.model_samples import SAMPLES
from ti_render.imaging.read import IMAGE_FORMATS

IMAGE_NAMES = [
    f"a.{name.lower()}" for name in IMAGE_FORMATS if name != "PSD"
]  # Pillow writes no PSD
DRACO_OPTIONS = {
    "sequential.drc": {"preserve_order": True},
    "edgebreaker.drc": {"create_metadata": True},
}
FILE_NAMES = [*SAMPLES, "a.glb", "a.gltf", *DRACO_OPTIONS, "a.hdr", "a.exr", *IMAGE_NAMES]
# One run-length encoded scanline (a run and a literal span per channel), then a flat one.
_RLE_SCANLINE = b"\2\2\0\x08" + b"\x85\x80\x03\x7f\x80\x81" * 4
RLE_HDR = b"#?RADIANCE\nFORMAT=32-bit_rle_rgbe\n\n-Y 2 +X 8\n" + _RLE_SCANLINE + b"\x80" * 32
_LIBRARIES = {"drc": "DracoPy", "exr": "OpenEXR"}


def is_readable(name):
    return importlib.util.find_spec(_LIBRARIES.get(name.split(".")[1], "PIL")) is not None


def make_file_contents(name, directory):
    rng = np.random.default_rng(0)
    if name in SAMPLES:
        return SAMPLES[name]
    if name in IMAGE_NAMES:
        stream = io.BytesIO()
        Image.fromarray(rng.integers(0, 256, (5, 7, 3), np.uint8)).save(stream, name[2:])
        return stream.getvalue()
    if name in DRACO_OPTIONS:
        import DracoPy

        corners = np.vstack([TRIANGLE, (0, 0, 1)])
        faces = np.uint32([[0, 2, 1], [0, 1, 3], [1, 2, 3], [2, 0, 3]])
        return DracoPy.encode(corners, faces, **DRACO_OPTIONS[name])
    if name == "a.exr":
        tr.Frame({"radiance": rng.random((5, 7, 3))}).save(directory / name)
        return (directory / name).read_bytes()
    builder = add_every_feature(GltfBuilder(directory))
    return {"a.hdr": RLE_HDR, "a.glb": builder.encode_glb(), "a.gltf": builder.encode_gltf()}[name]


def write_referenced_files(directory):
    """Write the material library and the texture that the sample models reference."""
    for name, data in {**SAMPLES, "t.png": encode_solid_image()}.items():
        (directory / name).write_bytes(data)


def check_load(name, data, directory):
    """Return whether `data` loads. Asserts finite results, or a `tr.Error` that names the file."""
    if name in DRACO_OPTIONS:
        builder = GltfBuilder(directory)
        add_draco_mesh(builder, data, {"POSITION": 0})
        name, data = "a.glb", builder.encode_glb()
    (directory / name).write_bytes(data)
    path = directory / name.replace(".mtl", ".obj")
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        warnings.simplefilter("ignore", tr.AssetWarning)
        warnings.filterwarnings("ignore", module="PIL")
        try:
            loaded = (tr.Texture if name in (*IMAGE_NAMES, "a.hdr", "a.exr") else tr.load)(path)
        except tr.Error as error:
            assert path.name in str(error) and name != "a.mtl", error
            return False
        if isinstance(loaded, tr.Texture):
            assert np.isfinite(loaded.pixels).all()
            return True
        with contextlib.suppress(tr.Error):
            for clip in range(len(loaded.animations)):
                loaded.pose(0.3, clip)
            assert np.isfinite(loaded.bounds).all()
    return True
