"""A corrupt glTF file raises `tr.Error`, and no other exception."""

import contextlib
import copy
import math
import random
import warnings

import numpy as np
import pytest

import ti_render as tr
from tests.support.gltf_builder import add_every_feature

INVALID_VALUES = [
    *(None, True, "", "x", "\0", "\ud800", "data:;base64,A", [], {}, [[]], [0], [0] * 4, {"a": 1}),
    *(-1, 0, 1, 2, 3, 5, 0.5, 5121, 5126, 2**31, 10**400, 1e30, 1e-320, math.nan, -math.inf),
    *("SCALAR", "VEC4", "CUBICSPLINE", "weights", "rotation"),
]

pytestmark = pytest.mark.filterwarnings("error")


def iterate_json_slots(value):
    """Each (container, key) in a JSON value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from iterate_json_slots(value[key])


def try_load(builder, contents=None):
    """Return the bounds after posing every animation, or None if `tr.Error` is raised."""
    with warnings.catch_warnings(), contextlib.suppress(tr.Error):
        warnings.simplefilter("ignore", tr.AssetWarning)
        scene = builder.load(contents)
        for clip in range(len(scene.animations)):
            scene.pose(0.3, clip)
        return scene.bounds


@pytest.mark.parametrize("seed", range(3))
def test_mutated_json(builder, seed):
    rng, original = random.Random(seed), add_every_feature(builder).json
    assert try_load(builder) is not None
    for _ in range(120):
        builder.json = copy.deepcopy(original)
        for container, key in rng.sample(list(iterate_json_slots(builder.json)), rng.randint(1, 2)):
            container[key] = rng.choice(INVALID_VALUES)
        try_load(builder)


def test_mutated_bytes(builder):
    rng, original = random.Random(0), add_every_feature(builder).encode_glb()
    for _ in range(120):
        contents = bytearray(original)
        byte_index = rng.choice([rng.randrange(20), -rng.randrange(len(builder.binary) + 8)])
        contents[byte_index] = rng.choice([0, 127, 255, rng.randrange(256)])
        try_load(builder, bytes(contents))


def test_truncation(builder):
    builder.add_mesh_node()
    for contents in (builder.encode_glb(), builder.encode_gltf()):
        for length in range(1, len(contents), 7):
            with pytest.raises(tr.Error, match=r"model\.gl"):
                builder.load(contents[:length])


@pytest.mark.parametrize(
    ("table", "change", "message_pattern"),
    [
        ("nodes", {"children": [0]}, r"nodes\[0\].*cycle"),
        ("nodes", {"children": [1, 1]}, "more than once"),
        ("nodes", {"mesh": 9}, r"nodes\[0\].mesh is 9, which is out of range"),
        ("nodes", {"mesh": -1}, "non-negative integer"),
        ("nodes", {"scale": [1, 1]}, "must hold 3 numbers"),
        ("nodes", {"translation": [0, math.nan, 0]}, r"translation\[1\] must be a finite number"),
        ("nodes", {"rotation": [0, 0, 0, 0]}, "must not be zero"),
        ("meshes", {"primitives": 3}, "must be a list"),
        ("accessors", {"count": 10**12}, "items end at byte"),
        ("accessors", {"count": 10**9, "bufferView": None}, "far too large"),
        ("accessors", {"count": 2}, "3 items for 2 positions"),
        ("accessors", {"type": "VEC2"}, "type must be one of 'VEC3'"),
        ("bufferViews", {"byteLength": 10**6}, "buffer that has only"),
        ("bufferViews", {"byteStride": 4}, "overlap"),
        ("skins", {"joints": [1]}, "joint 1 is out of range"),
    ],
)
def test_error_names_the_json_path_and_cause(builder, table, change, message_pattern):
    builder.add_skinned_arm()
    builder.json[table][0].update(change)
    with pytest.raises(tr.Error, match=rf"model\.glb: .*{message_pattern}"):
        builder.load()


@pytest.mark.parametrize(
    ("keys", "message_pattern"),
    [
        ({"indices": np.uint32([0, 1, 2**32 - 1])}, "index 4294967295 is out of range"),
        ({"POSITION": [[0, math.nan, 0]] * 3}, r"primitives\[0\].*not finite"),
    ],
)
def test_invalid_arrays(builder, keys, message_pattern):
    builder.add_mesh_node(**keys)
    with pytest.raises(tr.Error, match=message_pattern):
        builder.load()


@pytest.mark.parametrize(
    ("contents", "message_pattern"),
    [
        (b"[" * 100_000, "not valid JSON"),
        (b"[]", "must be an object"),
        (b'{"asset": {"version": "1.0"}}', "version 1.0"),
        (b'{"asset": {"version": "2.0"}, "extensionsRequired": ["EXT_new"]}', "EXT_new"),
    ],
    ids=["nested", "list", "old", "extension"],
)
def test_unreadable_documents(builder, contents, message_pattern):
    with pytest.raises(tr.Error, match=message_pattern):
        builder.load(contents)


def test_instance_expansion_is_limited_by_file_size(builder):
    translations = builder.add("accessors", componentType=5126, count=10_000, type="VEC3")
    mesh = builder.add("meshes", primitives=[builder.make_primitive()] * 100)
    extensions = {"EXT_mesh_gpu_instancing": {"attributes": {"TRANSLATION": translations}}}
    builder.add("nodes", mesh=mesh, extensions=extensions)
    with pytest.raises(tr.Error, match="far too large"):
        builder.load()
