"""KTX2 images with Basis Universal data."""

import base64
import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ti_render as tr
from tests.support.gltf_builder import GltfBuilder

# The input of Basis Universal's encoder for both files: an 8x8 image of four flat blocks.
BLOCK_COLORS = [[(200, 40, 20, 255), (20, 200, 40, 255)], [(40, 20, 200, 128), (128, 128, 128, 0)]]
EXPECTED = np.repeat(np.repeat(BLOCK_COLORS, 4, axis=0), 4, axis=1)
ETC1S = base64.b64decode("""
q0tUWCAyMLsNChoKAAAAAAEAAAAIAAAACAAAAAAAAAAAAAAAAQAAAAEAAAABAAAAaAAAADwAAACkAAAAJAAAAMgAAAAAAAAA
mQAAAAAAAABhAQAAAAAAAAQAAAAAAAAAAAAAAAAAAAA8AAAAAAAAAAIAOACjAQIAAwMAAAgIAAAAAAAAAAA/AAAAAAAAAAAA
/////0AAPw8AAAAAAAAAAP////8fAAAAS1RYd3JpdGVyAEJhc2lzIFVuaXZlcnNhbCAyLjEwAAAGAAMANgAAAA0AAAAuAAAA
AAAAAAAAAAAAAAAAAgAAAAIAAAACAAAAHsDUAAEAAEAA5gdLgsUIYCIAAAAAAABZkAFEARAAAAAEjegJXhGACAACAACAkF1i
AIGvZ1oOVFVVVQUAAACoqqqqAgDBRAAAAAAAAPLfK4ABMAEgAAAAAASxIwIiBAgAAABAwjQBwAQAAAAAAAACCABBHRoA
""")
UASTC = base64.b64decode("""
q0tUWCAyMLsNChoKAAAAAAEAAAAIAAAACAAAAAAAAAAAAAAAAQAAAAEAAAACAAAAaAAAACwAAACUAAAAJAAAAAAAAAAAAAAA
AAAAAAAAAAC4AAAAAAAAADMAAAAAAAAAQAAAAAAAAAAsAAAAAAAAAAIAKACmAQIAAwMAABAAAAAAAAAAAAB/AwAAAAAAAAAA
/////x8AAABLVFh3cml0ZXIAQmFzaXMgVW5pdmVyc2FsIDIuMTAAACi1L/0gQFUBAPAXGYXiP7UDAJcCGeU/BXYXhQIZMB3A
AhAQEABACAEEAIAYUPjMYgjABQ==
""")
FIRST_CHANNEL_OFFSET = 104 + 31  # in the data format descriptor; each sample takes 16 bytes


def load_texture(directory, contents):
    builder = GltfBuilder(directory)
    image = builder.add("images", bufferView=builder.add_buffer_view(contents))
    texture = builder.add("textures", extensions={"KHR_texture_basisu": {"source": image}})
    material = builder.add("materials", emissiveTexture={"index": texture})
    builder.add_mesh_node(material=material, TEXCOORD_0=[[0, 0]] * 3)
    builder.json["extensionsRequired"] = ["KHR_texture_basisu"]
    return builder.load_objects()[0].material.emission_texture


@pytest.mark.parametrize(
    ("contents", "tolerance"), [(ETC1S, 8), (UASTC, 0)], ids=["etc1s", "uastc"]
)
def test_both_codecs_decode_in_a_model_and_as_a_file(tmp_path, contents, tolerance):
    assert_allclose(load_texture(tmp_path, contents).pixels, EXPECTED, atol=tolerance)
    (tmp_path / "a.ktx2").write_bytes(contents)
    assert_allclose(tr.Texture(tmp_path / "a.ktx2").pixels, EXPECTED, atol=tolerance)


def test_two_channel_image_has_its_second_slice_in_green(tmp_path):
    contents = bytearray(ETC1S)
    contents[FIRST_CHANNEL_OFFSET], contents[FIRST_CHANNEL_OFFSET + 16] = 3, 4  # RRR, GGG
    expected = EXPECTED[..., [0, 3, 0]] * (1, 1, 0)
    assert_allclose(load_texture(tmp_path, bytes(contents)).pixels, expected, atol=8)


@pytest.mark.parametrize("contents", [ETC1S, UASTC], ids=["etc1s", "uastc"])
def test_truncated_or_oversized_image_costs_only_the_texture(tmp_path, contents):
    oversized = contents[:20] + struct.pack("<II", 60_000, 60_000) + contents[28:]
    for corrupt in (contents[:40], contents[:-20], oversized):
        with pytest.warns(tr.AssetWarning, match=r"images\[0\] is skipped"):
            assert load_texture(tmp_path, corrupt) is None
