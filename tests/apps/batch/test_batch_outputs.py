"""Which files a batch finds, replaces, deletes and preserves."""

import json
import os
import stat
from pathlib import Path

import pytest
from PIL import Image

import ti_render as tr
from ti_render.apps.batch import output_files
from ti_render.apps.batch.discovery import find_models
from ti_render.apps.batch.job import get_relative_directory
from ti_render.apps.batch.manifest import Manifest, read_manifest

TRIANGLE = "v 0 0 0\nv 1 0 0\nv 0 1 0\nvt 0 0\nf 1/1 2/1 3/1\n"
OPTIONS = {"size": (16, 16), "workers": 1, "progress": False}


@pytest.fixture(autouse=True)
def _select_backend(backend, monkeypatch):
    monkeypatch.setenv("TI_RENDER_BACKEND", backend)


def write_file(path, text=TRIANGLE):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def read_tree(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def commit_outputs(directory, names, text="output", fingerprint="other settings"):
    with output_files.stage_outputs(directory, Manifest(fingerprint)) as staging_directory:
        for name in names:
            write_file(staging_directory / name, text)


def write_version_1_outputs(directory, model_path, names):
    """Write a directory with the manifest of ti_render 0.1.0."""
    status = model_path.stat()
    manifest = {
        "version": 1,
        "settings": "0" * 64,
        "inputs": {str(model_path): [status.st_size, status.st_mtime_ns]},
        "sizes": {name: write_file(directory / name, "old").stat().st_size for name in names},
        "warnings": [],
    }
    write_file(directory / ".done.json", json.dumps(manifest))


def test_only_files_in_the_manifest_are_deleted(tmp_path):
    commit_outputs(tmp_path, ["view_000.png", "view_001.png"])
    user_names = {"view_000.txt", "view_001.mask.png", ".notes.partial"}
    for name in user_names:
        write_file(tmp_path / name, "user")
    commit_outputs(tmp_path, ["view_000.png"], "new")
    assert read_tree(tmp_path).keys() == {".done.json", "view_000.png", *user_names}
    assert (tmp_path / "view_000.png").read_text() == "new"


def test_an_unlisted_file_is_not_overwritten(tmp_path):
    commit_outputs(tmp_path, ["view_000.png"])
    write_file(tmp_path / "view_001.png", "user")
    expected = read_tree(tmp_path)
    with pytest.raises(tr.Error, match=r"view_001\.png: refusing to overwrite"):
        commit_outputs(tmp_path, ["view_000.png", "view_001.png"], "new")
    output_files.discard_staged_outputs(tmp_path)
    assert read_tree(tmp_path) == expected


def test_a_replaced_output_keeps_its_mode_and_a_symlink_target_is_untouched(tmp_path):
    directory, names = tmp_path / "outputs", ["private.png", "linked.png"]
    commit_outputs(directory, names)
    (directory / "private.png").chmod(0o600)
    (directory / "linked.png").unlink()
    (directory / "linked.png").symlink_to(target := write_file(tmp_path / "photo.png", "user"))
    commit_outputs(directory, names, "new")
    assert stat.S_IMODE((directory / "private.png").stat().st_mode) == 0o600
    assert (target.read_text(), (directory / "linked.png").read_text()) == ("user", "new")


def test_a_manifest_cannot_list_files_outside_its_directory(tmp_path):
    outside = write_file(tmp_path / "outside.obj")
    write_version_1_outputs(tmp_path / "outputs", outside, ["../outside.obj"])
    commit_outputs(tmp_path / "outputs", ["view_000.png"])
    assert outside.exists()


def test_an_interrupted_commit_leaves_every_file_listed(tmp_path, monkeypatch):
    commit_outputs(tmp_path, ["a.png"])
    replace = Path.replace

    def interrupt_at_last_file(path, target):
        if path.name == "c.png":
            raise KeyboardInterrupt
        return replace(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", interrupt_at_last_file)
        commit_outputs(tmp_path, ["b.png", "c.png"])
    assert (tmp_path / "b.png").exists() and read_manifest(tmp_path).fingerprint is None
    commit_outputs(tmp_path, ["d.png"])
    assert read_tree(tmp_path).keys() == {".done.json", "d.png"}


@pytest.mark.parametrize("text", ['{"mine": true}', "[1]", "", "not JSON"])
def test_a_foreign_report_is_not_overwritten(text, tmp_path):
    write_file(tmp_path / "set/report.json", text)
    with pytest.raises(tr.Error, match=r"report\.json: refusing to overwrite"):
        tr.batch(write_file(tmp_path / "a.obj"), tmp_path / "set", **OPTIONS)
    assert read_tree(tmp_path / "set") == {"report.json": text.encode()}


def test_a_locked_output_directory_is_refused(run_python, tmp_path):
    write_file(tmp_path / "a.obj")
    with output_files.lock_output_directory(tmp_path / "set"):
        result = run_python("-m", "ti_render", "batch", "a.obj", "-o", "set", status=1)
    assert "another batch is writing" in result.stderr
    assert read_tree(tmp_path / "set").keys() <= {".batch.lock"}


def test_outputs_of_earlier_jobs_are_kept_deleted_or_archived(tmp_path):
    model_path, output_directory = write_file(tmp_path / "a.obj"), tmp_path / "set"
    directory = output_directory / get_relative_directory(model_path)
    names = ["cameras.json", "view_000.png"]
    write_version_1_outputs(directory, model_path, names)
    write_version_1_outputs(directory / "frame_00001", model_path, names)
    version_1_frame = read_tree(directory / "frame_00001")
    commit_outputs(directory / "frame_00002", names)
    commit_outputs(directory / "frame_00003", names)
    caption_paths = [write_file(directory / each / "view_000.txt") for each in ("", "frame_00003")]

    assert tr.batch(model_path, output_directory, **OPTIONS).rendered == [model_path]
    assert Image.open(directory / "view_000.png").size == (16, 16)
    assert read_tree(directory / "superseded/frame_00001") == version_1_frame
    assert list(directory.glob("frame_*/*")) == caption_paths[1:]
    assert caption_paths[0].exists()

    current_fingerprint = read_manifest(directory).fingerprint
    commit_outputs(directory / "frame_00004", names, fingerprint=current_fingerprint)
    assert tr.batch(model_path, output_directory, **OPTIONS).skipped == [model_path]
    assert (directory / "frame_00004/view_000.png").exists()

    (directory / ".done.json").unlink()
    assert tr.batch(model_path, output_directory, **OPTIONS).rendered == [model_path]


def test_an_output_that_became_a_texture_is_not_overwritten(tmp_path):
    first, output_directory = write_file(tmp_path / "a.obj"), tmp_path / "set"
    texture_path = tr.batch(first, output_directory, **OPTIONS).folders[first] / "view_000.png"
    expected = texture_path.read_bytes()
    write_file(tmp_path / "b.mtl", f"newmtl m\nmap_Kd {texture_path.relative_to(tmp_path)}\n")
    second = write_file(tmp_path / "b.obj", f"mtllib b.mtl\nusemtl m\n{TRIANGLE}")
    for models in ([second, first], [first, second]):  # known from the load, then from the manifest
        report = tr.batch(models, output_directory, azimuth=10, **OPTIONS)
        assert list(report.failures) == [first]
        assert "source file" in report.failures[first]
        assert texture_path.read_bytes() == expected


def test_directory_symlinks_are_followed_once(tmp_path, caplog):
    root = tmp_path / "models"
    write_file(root / "z/a.obj")
    write_file(tmp_path / "disk/b.obj")
    write_file(tmp_path / "unrelated.obj")
    targets = {"alias": "z", "more": "../disk", "up": "..", "loop": "loop", "z/back": ".."}
    for name, target in {**targets, "unmounted": "../absent", "../disk/again": "."}.items():
        (root / name).symlink_to(target)
    assert find_models(root) == [root / "more/b.obj", root / "z/a.obj"]
    assert "unmounted" in caplog.text


def test_apple_double_files_are_ignored(tmp_path):
    model_path = write_file(tmp_path / "a.obj")
    write_file(tmp_path / "._a.obj", "\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X")
    assert find_models(tmp_path) == find_models(tmp_path.glob("*.obj")) == [model_path]


@pytest.mark.skipif(os.name == "nt", reason="file names cannot hold control characters")
def test_the_command_escapes_control_characters(run_python, tmp_path):
    write_file(tmp_path / "models/a\x1b[2J\nb.obj", "not a model")
    (tmp_path / "models/c\x1b[2J").symlink_to("absent")
    result = run_python(
        "-m", "ti_render", "batch", "models", "-o", "set\x1b[2J", "--quiet", status=1
    )
    assert "\x1b" not in result.stdout + result.stderr
    assert [line.split(":")[0] for line in result.stderr.splitlines()] == ["ti_render", "failed"]
