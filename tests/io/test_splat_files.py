"""Gaussian splats read the same from PLY, SPZ and glTF."""

import gzip
import itertools
import struct

import numpy as np
import pytest
from backports import zstd
from numpy.testing import assert_allclose

import ti_render as tr
from tests.support.gltf_builder import GltfBuilder
from tests.support.reference_splats import make_random_splats


@pytest.fixture
def splats(rng):
    splats = make_random_splats(rng, 20)
    rotations = splats.rotations / np.linalg.norm(splats.rotations, axis=1, keepdims=True)
    splats.rotations = rotations * np.sign(rotations[:, 3:])
    splats.sh_coefficients = splats.sh_coefficients.clip(-0.99, 0.99)
    return splats


def encode_ply(splats):
    rest = splats.sh_coefficients[:, 1:].transpose(0, 2, 1).reshape(20, -1)
    columns = {
        **dict(zip("xyz", splats.positions.T, strict=True)),
        **{f"f_dc_{index}": each for index, each in enumerate(splats.sh_coefficients[:, 0].T)},
        **{f"f_rest_{index}": each for index, each in enumerate(rest.T)},
        "opacity": np.log(splats.opacities / (1 - splats.opacities)),
        **{f"scale_{index}": each for index, each in enumerate(np.log(splats.scales).T)},
        **{f"rot_{index}": splats.rotations[:, index - 1] for index in range(4)},
    }
    properties = "".join(f"property float {name}\n" for name in columns)
    header = f"ply\nformat binary_little_endian 1.0\nelement vertex 20\n{properties}end_header\n"
    return header.encode() + np.array([*columns.values()], "<f4").T.tobytes()


def encode_smallest_three(rotation):
    word = largest = int(np.abs(rotation).argmax())
    for value in np.delete(rotation * np.sign(rotation[largest]), largest).tolist():
        word = word << 10 | (value < 0) << 9 | round(abs(value) * 2**0.5 * 511)
    return struct.pack("<I", word)


def encode_spz(splats, version, count=20):
    def quantize(values):
        return np.round(values).astype(np.uint8).tobytes()

    fixed_point = np.round(splats.positions * 4096).astype("<i4")
    streams = [
        fixed_point.view(np.uint8).reshape(-1, 4)[:, :3].tobytes(),
        quantize(splats.opacities * 255),
        quantize((splats.sh_coefficients[:, 0] * 0.15 + 0.5) * 255),
        quantize((np.log(splats.scales) + 10) * 16),
        b"".join(map(encode_smallest_three, splats.rotations))
        if version > 2
        else quantize((splats.rotations[:, :3] + 1) * 127.5),
        quantize(splats.sh_coefficients[:, 1:] * 128 + 128),
    ]
    header = struct.pack("<4sIIBBBB", b"NGSP", version, count, 3, 12, 1, 6 * (version == 4))
    if version != 4:
        return gzip.compress(header + b"".join(streams))
    frames = [zstd.compress(stream) for stream in streams]
    toc = [struct.pack("<QQ", len(a), len(b)) for a, b in zip(frames, streams, strict=True)]
    return b"".join([header, struct.pack("<I12x", 32), *toc, *frames])


def load_splats(directory, name, contents):
    (directory / name).write_bytes(contents)
    (node,) = tr.load(directory / name).nodes
    return node.thing


def assert_splats_close(actual, expected, tolerance):
    for name in "positions", "scales", "opacities", "sh_coefficients":
        assert_allclose(
            getattr(actual, name), getattr(expected, name), atol=tolerance, err_msg=name
        )
    assert_allclose(np.abs((actual.rotations * expected.rotations).sum(axis=1)), 1, atol=tolerance)


def test_ply_round_trips(splats, tmp_path):
    assert_splats_close(load_splats(tmp_path, "a.ply", encode_ply(splats)), splats, 1e-6)
    assert tr.load(tmp_path / "a.ply").up == "-y"


def test_ply_drops_only_its_invalid_splats(splats, tmp_path):
    contents = encode_ply(splats)[:-4] + np.float32("nan").tobytes()
    with pytest.warns(tr.AssetWarning, match="1 invalid Gaussian splats"):
        assert_allclose(load_splats(tmp_path, "a.ply", contents).positions, splats.positions[:-1])


@pytest.mark.parametrize("version", [2, 3, 4])
def test_spz_round_trips_within_its_quantisation(splats, version, tmp_path):
    actual = load_splats(tmp_path, "a.spz", encode_spz(splats, version))
    assert_splats_close(actual, splats, 0.014)
    assert actual.antialiased


@pytest.mark.parametrize("version", [3, 4])
def test_corrupt_spz_is_an_error_or_loads(splats, version, tmp_path, rng):
    contents = encode_spz(splats, version)
    invalid = [contents[:length] for length in (1, 10, 20, 40, 200, len(contents) - 20)]
    for each in [*invalid, encode_spz(splats, version, 2**31), encode_spz(splats, 9), b"text" * 9]:
        with pytest.raises(tr.Error, match=r"a\.spz"):
            load_splats(tmp_path, "a.spz", each)
    for offset, value in itertools.product(range(4, 60), (0, 3, 255)):
        try:
            mutated = load_splats(
                tmp_path, "a.spz", contents[:offset] + bytes([value]) + contents[offset + 1 :]
            )
        except tr.Error:
            continue
        assert np.isfinite(mutated.positions).all()


def test_gltf_round_trips(splats, tmp_path):
    builder, extension = GltfBuilder(tmp_path), "KHR_gaussian_splatting"
    arrays = {"SCALE": splats.scales, "ROTATION": splats.rotations, "OPACITY": splats.opacities}
    for degree in range(4):
        for order in range(2 * degree + 1):
            arrays[f"SH_DEGREE_{degree}_COEF_{order}"] = splats.sh_coefficients[
                :, degree**2 + order
            ]
    settings = {"kernel": "ellipse", "colorSpace": "lin_rec709_display"}
    primitive = builder.make_primitive(
        POSITION=splats.positions, mode=0, extensions={extension: settings}
    )
    for name, values in arrays.items():
        primitive["attributes"][f"{extension}:{name}"] = builder.add_accessor(values)
    builder.add("nodes", mesh=builder.add("meshes", primitives=[primitive]))
    builder.json["extensionsRequired"] = builder.json["extensionsUsed"] = [extension]
    (actual,) = builder.load_objects()
    assert_splats_close(actual, splats, 1e-6)
    assert (actual.color_space, actual.sort_by) == ("linear", "distance")
