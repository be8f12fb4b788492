"""File names and file contents never reach the terminal with their control characters."""

import json
import pickle
import signal
import sys
import traceback
from pathlib import Path

import pytest
import typer

import ti_render as tr
from ti_render.apps.cli.progress import RenderProgress
from ti_render.core.errors import escape_control_characters

NAME = "a\x1b[2J\n\x9b\u202e[red]b"
ESCAPED_NAME = r"a\x1b[2J\n\x9b\u202e[red]b"
TRIANGLE = "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n"
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs controls in file names")


def assert_printable(output):
    assert all(line.isprintable() for line in output.split("\n")), ascii(output)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (NAME, ESCAPED_NAME),
        ("\0\a\b\t\r\x7f\x85", r"\x00\x07\x08\t\r\x7f\x85"),
        ("\u2028\u2029\u2066\udcff", r"\u2028\u2029\u2066\udcff"),
        ("C:\\modèles\\茶壶\u3000می\u200cشود.obj",) * 2,
    ],
)
def test_escaping_changes_only_control_characters_and_is_idempotent(text, expected):
    assert escape_control_characters(text) == escape_control_characters(expected) == expected


@pytest.mark.parametrize("exception_type", [tr.Error, tr.AssetWarning])
def test_exception_text_is_escaped_after_pickling(exception_type):
    assert str(pickle.loads(pickle.dumps(exception_type(NAME)))) == ESCAPED_NAME


@posix_only
@pytest.mark.parametrize("suffix", ["obj", "ply", "stl", "off", "gltf", "glb", "dae", "unknown"])
def test_traceback_of_a_failed_load_is_printable(tmp_path, suffix):
    path = tmp_path / f"{NAME}.{suffix}"
    path.write_text(NAME, "utf-8")
    with pytest.raises(tr.Error) as caught:
        tr.load(path)
    assert ESCAPED_NAME in str(caught.value)
    assert_printable("".join(traceback.format_exception(caught.value)))


@posix_only
@pytest.mark.parametrize(
    "arguments",
    [
        ("info", f"{NAME}.obj"),
        ("render", "model.obj", "-o", f"{NAME}.unknown"),
        ("render", "model.obj", "-o", "out.png", "--environment", f"{NAME}.hdr"),
        ("render", "model.obj", "-o", "out.png", "--environment", f"{NAME}.exr"),
    ],
)
def test_command_error_is_one_escaped_line(run_python, tmp_path, arguments):
    if arguments[-1].endswith(".exr"):
        pytest.importorskip("OpenEXR")
    (tmp_path / "model.obj").write_text(TRIANGLE)
    (tmp_path / arguments[-1]).write_bytes(b"\x76\x2f\x31\x01\x02\0\0\0")  # EXR's magic number
    result = run_python("-m", "ti_render", *arguments, status=1, PYTHONUTF8="1")
    (line,) = (result.stdout + result.stderr).splitlines()
    assert ESCAPED_NAME in line and line.isprintable()


def test_info_escapes_uris_and_names_and_prints_markup_verbatim(run_python, tmp_path):
    positions = "AAAAAAAAAAAAAAAAAACAPwAAAAAAAAAAAAAAAAAAgD8AAAAA"  # a unit triangle
    primitive = {"attributes": {"POSITION": 0, "TEXCOORD_0": 1}, "material": 0}
    channel = {"sampler": 0, "target": {"node": 0, "path": "translation"}}
    document = {
        "asset": {"version": "2.0"},
        "buffers": [{"uri": f"data:;base64,{positions}", "byteLength": 36}],
        "bufferViews": [{"buffer": 0, "byteLength": 36}],
        "accessors": [
            {"bufferView": 0, "componentType": 5126, "type": element_type, "count": count}
            for element_type, count in [("VEC3", 3), ("VEC2", 3), ("SCALAR", 1), ("VEC3", 1)]
        ],
        "images": [{"uri": "a%1b[2J%0Ab.png"}],
        "textures": [{"source": 0}],
        "materials": [{"pbrMetallicRoughness": {"baseColorTexture": {"index": 0}}}],
        "meshes": [{"primitives": [primitive]}],
        "nodes": [{"mesh": 0}],
        "scenes": [{"nodes": [0]}],
        "animations": [
            {"name": NAME, "samplers": [{"input": 2, "output": 3}], "channels": [channel]}
        ],
    }
    (tmp_path / "model.gltf").write_text(json.dumps(document))
    result = run_python("-m", "ti_render", "info", "model.gltf")
    (warning,) = result.stderr.splitlines()
    assert r"a\x1b[2J\nb.png" in warning
    assert ESCAPED_NAME in result.stdout
    assert_printable(result.stdout + result.stderr)


def test_command_escapes_third_party_logs_and_warnings(run_script):
    source = f"""
import logging, warnings
from ti_render.apps.cli import main

def report_name(**_):
    logging.getLogger("reader").warning("%s", {NAME!a})
    warnings.warn({NAME!a})

main._select_commands = lambda _: report_name
main.main()
"""
    assert run_script(source).stderr.splitlines() == [ESCAPED_NAME, f"warning: {ESCAPED_NAME}"]


def test_progress_bar_and_interrupt_message_escape_the_output_path(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "200")
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(typer.Exit), RenderProgress(Path(NAME)) as progress:
            signal.raise_signal(signal.SIGINT)
            progress.exit_if_interrupted(1, "sample")
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    progress_bar, _, message = capsys.readouterr().err.partition("interrupted: ")
    assert ESCAPED_NAME in progress_bar and "\x1b[2J" not in progress_bar
    assert message == f"saved {ESCAPED_NAME} with 1 sample\n"
