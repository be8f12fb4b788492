"""The command line's shortcuts at start-up, and `ti-render compile`."""

import itertools

import pytest
import typer
from typer.core import TyperCommand

import ti_render as tr
from ti_render.apps.cli import precompile
from ti_render.apps.cli.fast_command import FastCommand
from ti_render.apps.cli.main import app
from ti_render.device_scene.features import BASIC, TRANSPARENCY
from ti_render.raster.passes import frame

TRIANGLE = "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n"


@pytest.mark.parametrize(
    "arguments",
    [
        "render a.obj -o a.png",
        "render . -o a.png --size 64x48 --method PATH --samples 3 --tonemap aces --ao --root ..",
        "view a.obj --backend cpu --exposure -1",
        "demo",
        "demo knot -o a.png --outputs depth",
    ],
)
def test_fast_command_parses_as_typer_does(arguments, monkeypatch):
    name, *options = arguments.split()

    def parse():
        command = typer.main.get_command(app).commands[name]
        values = command.make_context(name, [*options]).params
        return {name: (type(value), value) for name, value in values.items()}

    actual = parse()
    monkeypatch.setattr(FastCommand, "__init__", TyperCommand.__init__)
    assert actual == parse()


def test_compiled_model_renders_without_compiling_or_unused_imports(run_python, tmp_path):
    (tmp_path / "a.obj").write_text(TRIANGLE)
    assert "kernels for" in run_python("-m", "ti_render", "compile", "a.obj").stdout
    command = "-X importtime -m ti_render render a.obj -o a.png --size 640x480"
    stderr = run_python(*command.split()).stderr
    assert "compiling kernels" not in stderr
    modules = {line.rpartition("|")[2].strip() for line in stderr.splitlines()}
    unused_modules = {"pydantic", "dill", "rich", "urllib.request", "email", "taichi.aot.module"}
    assert "taichi" in modules and not modules & unused_modules
    assert "ti_render.io.obj_faces" in modules and "ti_render.io.gltf.document" not in modules


@pytest.mark.parametrize(
    ("arguments", "variables", "expected"),
    [(["absent.obj"], {}, "absent.obj"), ([], {"TI_OFFLINE_CACHE": "0"}, "TI_OFFLINE_CACHE")],
)
def test_compile_reports_one_line_errors(run_python, arguments, variables, expected):
    result = run_python("-m", "ti_render", "compile", *arguments, status=1, **variables)
    (line,) = result.stderr.splitlines()
    assert line.startswith("error: ") and expected in line


def test_built_in_scenes_need_every_shading_preset(monkeypatch):
    class FeaturesFoundError(Exception):
        pass

    def record_features(setup, method):
        set_up_shading(setup, method)
        actual.add(setup.features[:2])
        raise FeaturesFoundError  # before the shading kernel compiles

    actual, set_up_shading = set(), frame.set_up_shading
    monkeypatch.setattr(frame, "set_up_shading", record_features)
    for scene in precompile._generate_scenes():
        with pytest.raises(FeaturesFoundError):
            tr.render(scene, size=(8, 8))
    assert actual == set(itertools.product(range(BASIC, TRANSPARENCY + 1), (False, True)))
