"""Behaviour common to all formats: text variants, invalid arguments and corrupt files."""

import random
import re
import subprocess
import sys
import warnings

import pytest

import ti_render as tr
from tests.support.model_samples import MTL, SAMPLES, SPLICES, TEXTS

pytestmark = pytest.mark.filterwarnings("error")

VARIANTS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "tabs": lambda text: text.replace(" ", "\t"),
    "padded": lambda text: text.replace(" ", "  ").replace("\n", " \n\t"),
    "upper case": str.upper,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n \n"),
    "no last newline": str.rstrip,
    "comments": lambda text: re.sub("(?m)^(?!comment)(.+)$", r"\1 # v 1 2 3 \\", text),
    "continuations": lambda text: re.sub(r"(?m)^((?:v|f|vertex|Kd|\d) \S+) ", "\\1 \\\\\n", text),
}


def serialize_scene(scene):
    return [
        [getattr(array, "tolist", lambda: None)() for array in vars(node.thing.geometry).values()]
        + [node.thing.material.color.tolist(), node.thing.material.texture is None]
        for node in scene.nodes
    ]


@pytest.mark.parametrize("variant", VARIANTS.values(), ids=VARIANTS)
@pytest.mark.parametrize("name", TEXTS)
def test_text_variants_load_identically(write_file, write_image, name, variant):
    write_image("t.png")
    write_file("a.mtl", MTL)
    expected = serialize_scene(tr.load(write_file(name, TEXTS[name])))
    write_file("a.mtl", variant(MTL))
    assert serialize_scene(tr.load(write_file(name, variant(TEXTS[name])))) == expected


def mutate_bytes(data, rng):
    for _ in range(rng.randint(1, 3)):
        offset = rng.randrange(len(data) + 1)
        replacement = rng.choice(
            [b"", rng.randbytes(1), rng.choice(SPLICES), data[offset - 9 : offset]]
        )
        data = (
            data[:offset]
            + replacement
            + data[offset + rng.choice([0, 1, len(replacement), len(replacement), 12]) :]
        )
    return data


@pytest.mark.parametrize("name", SAMPLES)
def test_mutated_file_loads_or_error_names_it(write_file, write_image, name):
    write_image("t.png")
    paths = {name: write_file(name, data) for name, data in SAMPLES.items()}
    model = paths[name.replace(".mtl", ".obj")]
    rng = random.Random(name)
    warnings.simplefilter("ignore", tr.AssetWarning)
    for _ in range(200):
        write_file(name, mutate_bytes(SAMPLES[name], rng))
        try:
            assert tr.load(model).nodes
        except tr.Error as error:
            assert model.name in str(error)
            assert name != "a.mtl"


@pytest.mark.parametrize("name", TEXTS)
def test_files_without_a_model_are_rejected(write_file, name):
    noise = random.Random(0).randbytes(999)
    for data in (b"", b"\n", b"<html>Not found</html>", noise, TEXTS[name].encode("utf-16")):
        with pytest.raises(tr.Error, match=name):
            tr.load(write_file(name, data))


def test_invalid_paths_and_arguments(write_file, tmp_path):
    (tmp_path / "directory.obj").mkdir()
    model = write_file("a.stl", TEXTS["a.stl"])
    for arguments, message_pattern in [
        ((tmp_path / "absent.obj",), r"absent\.obj: "),
        ((tmp_path / "directory.obj",), "is a directory"),
        ((tmp_path,), "is a directory"),
        ((write_file("a.blend", "x"),), r"a\.blend: unknown extension.*\.obj, \.off, \.ply, \.stl"),
        (("a\0.obj",), "null"),
        ((None,), "path must be"),
        ((model, "w"), "up must be one of"),
        ((model, None, model), "root must be a directory"),
    ]:
        with pytest.raises(tr.Error, match=message_pattern):
            tr.load(*arguments)


def test_loading_imports_no_heavy_module(write_file):
    program = (
        "import sys, ti_render as tr; tr.load(sys.argv[1]);"
        "assert not {'taichi', 'trimesh', 'mapbox_earcut', 'OpenEXR'} & set(sys.modules)"
    )
    model = write_file("a.obj", "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nf 1 2 3 4")
    subprocess.run([sys.executable, "-c", program, model], check=True)
