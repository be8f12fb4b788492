"""Edits that must make a resumed batch render again, and differences that must not."""

import copy
import os
import sys
import types
from functools import partial

import numpy as np
import pytest
from PIL import Image

import ti_render as tr
from ti_render.apps.batch.fingerprint import compute_fingerprint
from ti_render.apps.batch.signatures import SignatureCache
from ti_render.io.files import get_file_signature

TRIANGLE = "v 0 0 0\nv 1 0 0\nv 0 1 0\nvt 0 0\nf 1/1 2/1 3/1\n"
PREAMBLE = "import abc, collections, contextlib, dataclasses, enum, functools, os\n"
USES_CONFIG = "\ndef prepare(scene): return Config"
SCRIPTS = {
    "class constant": "class Config: X = VALUE" + USES_CONFIG,
    "base class": "class Base(abc.ABC): X = VALUE\nclass Config(Base): pass" + USES_CONFIG,
    "method": "class Config:\n def get(self): return VALUE" + USES_CONFIG,
    "static method": "class Config:\n @staticmethod\n def get(): return VALUE" + USES_CONFIG,
    "class method": "class Config:\n @classmethod\n def get(cls): return VALUE" + USES_CONFIG,
    "property": "class Config: x = property(lambda self: VALUE)" + USES_CONFIG,
    "cached property": "class Config: x = functools.cached_property(lambda _: VALUE)" + USES_CONFIG,
    "dataclass default": "@dataclasses.dataclass\nclass Config: x: int = VALUE" + USES_CONFIG,
    "enum": "class Config(enum.Enum): X = VALUE" + USES_CONFIG,
    "deque": "Config = collections.deque([VALUE])" + USES_CONFIG,
    "default factory": "Config = collections.defaultdict(lambda: VALUE)" + USES_CONFIG,
    "cached function": "@functools.cache\ndef Config(): return VALUE" + USES_CONFIG,
    "decorated function": "@contextlib.contextmanager\ndef Config(): yield VALUE" + USES_CONFIG,
    "function attribute": "def Config(): pass\nConfig.x = VALUE" + USES_CONFIG,
    "bound method": "class A:\n X = VALUE\n def run(self, scene): self.X\nprepare = A().run",
    "callable": "class A:\n def get(self): return VALUE\n def __call__(s, scene): s.get()\n"
    "prepare = A()",
    "module attribute": "config = type(os)('config')\nconfig.X = VALUE\n"
    "def prepare(scene): return config.X",
    "environment variable": "os.environ['BATCH_TEST'] = 'VALUE'\n"
    "def prepare(scene): return os.environ['BATCH_TEST']",
}


@pytest.mark.parametrize("source", SCRIPTS.values(), ids=SCRIPTS)
def test_the_fingerprint_follows_values_that_prepare_uses(source, monkeypatch):
    monkeypatch.setenv("BATCH_TEST", "")

    def compute_for(value, padding=""):
        module = types.ModuleType("user_script")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        exec(PREAMBLE + padding + source.replace("VALUE", value), vars(module))
        return compute_fingerprint(module.prepare)

    assert compute_for("1") == compute_for("1", "UNUSED = 5\n") != compute_for("2")


def test_the_fingerprint_ignores_internal_names_and_caches(request):
    scene, texture = tr.Scene(), tr.Texture(np.zeros((2, 2, 4), np.uint8))
    scene.add(tr.Mesh(tr.shapes.box(), tr.PhongMaterial(texture=texture)))
    camera = tr.Camera.perspective((0, 0, 4))
    expected = compute_fingerprint([scene, camera])
    assert texture.bitmap.has_alpha and camera.view_from_world() is not None
    for cls in (type(camera), type(texture.bitmap)):
        for attribute in ("__name__", "__qualname__", "__module__"):
            request.addfinalizer(partial(setattr, cls, attribute, getattr(cls, attribute)))
            setattr(cls, attribute, "ti_render.renamed")
    assert compute_fingerprint([scene, camera]) == expected

    renamed = copy.copy(camera)
    camera._private, renamed._renamed = 1, 1
    assert compute_fingerprint(renamed) == compute_fingerprint(camera)


SHADER_SCRIPT = """
import logging
import taichi as ti
import ti_render as tr
from ti_render.apps.batch.fingerprint import compute_fingerprint

NAMES, LOGGER = {"a", "b", "c", "d"}, logging.getLogger("job")

@ti.func
def compute_wave(x):
    return ti.sin(VALUE * x)

@tr.surface_shader
def stripes(surface, frequency=8.0):
    surface.color *= compute_wave(frequency * surface.position.y)

def prepare(scene):
    LOGGER.info(NAMES)
    scene.add(tr.Mesh(tr.shapes.box(), tr.PhongMaterial(shader=stripes)))

print(compute_fingerprint(prepare))
"""


def test_the_fingerprint_of_a_shader_is_equal_across_processes(run_script):
    first, second, edited = (
        run_script(SHADER_SCRIPT.replace("VALUE", value), PYTHONHASHSEED=seed).stdout.split()[-1]
        for value, seed in (("1", "1"), ("1", "2"), ("2", "1"))
    )
    assert first == second != edited


def replace_keeping_mtime(path, old, new):
    status = path.stat()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_a_texture_that_takes_precedence_by_letter_case_is_noticed(tmp_path):
    (path := tmp_path / "WOOD.png").write_text("first")
    if (tmp_path / "wood.png").exists():
        pytest.skip("the file system ignores letter case")
    signature = SignatureCache().compute_for_reference(path, get_file_signature(path))
    assert SignatureCache().matches(path, signature)
    (tmp_path / "wood.png").write_text("second")
    assert not SignatureCache().matches(path, signature)


def test_content_edits_and_case_variants_are_rendered_again(backend, tmp_path):
    models = [tmp_path / f"{name}.obj" for name in ("edited", "material", "texture", "unchanged")]
    for path in models:
        path.write_text(f"mtllib {path.stem}.mtl\nusemtl m\n{TRIANGLE}")
        path.with_suffix(".mtl").write_text(f"newmtl m\nKd 1 1 1\nmap_Kd maps/{path.stem}.png\n")
    options = {"size": (16, 16), "workers": 1, "backend": backend, "progress": False}
    assert tr.batch(models, tmp_path / "set", **options).rendered == models

    replace_keeping_mtime(models[0], "v 0 1 0", "v 0 2 0")
    replace_keeping_mtime(models[1].with_suffix(".mtl"), "Kd 1 1 1", "Kd 1 0 0")
    (tmp_path / "Maps").mkdir()
    Image.new("RGB", (1, 1), "blue").save(tmp_path / "Maps/TEXTURE.PNG")
    report = tr.batch(models, tmp_path / "set", **options)
    assert (report.rendered, report.skipped) == (models[:3], models[3:])
    assert models[2] not in report.warnings


DEPENDENT_SCRIPT = """
import ti_render as tr

def prepare(scene):
    import config

    with open("calls.log", "a+") as log:
        log.write("called")
    scene.background = "#" + config.RED + config.read_green() + "00"

print(tr.batch(["a.obj", "b.obj"], "set", size=(16, 16), prepare=prepare, workers=1))
"""
CONFIG_MODULE = """
import functools, pathlib

RED = "10"
read_green = functools.cache(pathlib.Path("green.txt").read_text)
"""


def test_modules_and_data_files_that_prepare_reads_are_tracked(run_script, tmp_path):
    files = {"a.obj": TRIANGLE, "b.obj": TRIANGLE, "config.py": CONFIG_MODULE, "green.txt": "20"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    def run_batch():
        summary = run_script(DEPENDENT_SCRIPT, PYTHONDONTWRITEBYTECODE="1").stdout
        corners = {Image.open(path).getpixel((0, 0))[:2] for path in tmp_path.rglob("*.png")}
        return int(summary.split()[0]), corners

    assert run_batch() == (2, {(0x10, 0x20)})
    assert run_batch() == (0, {(0x10, 0x20)})
    replace_keeping_mtime(tmp_path / "config.py", "10", "30")
    assert run_batch() == (2, {(0x30, 0x20)})
    replace_keeping_mtime(tmp_path / "green.txt", "20", "40")
    assert run_batch() == (2, {(0x30, 0x40)})
