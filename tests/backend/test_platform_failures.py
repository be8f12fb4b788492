"""A full disk, an interrupt, an unusable home directory and missing extras."""

import contextlib
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import ti_render as tr
from ti_render.apps.batch import records
from ti_render.apps.cli.main import main
from ti_render.core import optional_imports
from ti_render.imaging import write

resource = pytest.importorskip("resource")

NOISE = np.random.default_rng(0).random((64, 64, 4), np.float32)
FRAME = tr.Frame(
    {"color": np.uint8(NOISE * 255), "radiance": NOISE[..., :3], "depth": NOISE[..., 0] + 1}
)
WRITERS = {
    **dict.fromkeys(["a.png", "a.jpg", "a.webp", "a.hdr", "a.exr"], FRAME.save),
    **dict.fromkeys(["all.npz", "all.exr"], FRAME.save_outputs),
    **dict.fromkeys(["v.gif", "v.webp", "v.mp4"], lambda path: tr.save_video([FRAME] * 3, path)),
    "depth.png": FRAME.save_depth,
    "a.npy": lambda path: write.save_array(NOISE, path),
    "a.json": lambda path: records.write_json(NOISE[0].tolist(), path),
}
TRIANGLE = "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n"
ONE_KERNEL = """
import numpy as np
import ti_render as tr
from ti_render.backend import buffers, runtime

with runtime.acquire_device() as device:
    copy = np.zeros(1, np.int32)
    buffers.copy_words(device, np.int32([7]), copy, 0, 1)
print(copy[0])
"""


@contextlib.contextmanager
def limit_file_size(size):
    """Python ignores SIGXFSZ, so a write beyond the limit fails as on a full disk."""
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)


@pytest.fixture(params=WRITERS)
def output_path(request, tmp_path):
    path = tmp_path / request.param
    pytest.importorskip({".exr": "OpenEXR", ".mp4": "av"}.get(path.suffix, "PIL"))
    WRITERS[path.name](path)
    return path


@pytest.mark.parametrize("size_fraction", [0, 0.5, 0.999])
def test_full_disk_keeps_only_the_previous_file(output_path, size_fraction):
    previous_contents = output_path.read_bytes()
    with (
        pytest.raises(tr.Error, match="cannot write"),
        limit_file_size(int(size_fraction * len(previous_contents))),
    ):
        WRITERS[output_path.name](output_path)
    assert output_path.read_bytes() == previous_contents
    assert list(output_path.parent.iterdir()) == [output_path]


def test_interrupt_keeps_only_the_previous_file(output_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    output_path.write_bytes(b"earlier")
    monkeypatch.setattr(Path, "replace", interrupt)
    with pytest.raises(KeyboardInterrupt):
        WRITERS[output_path.name](output_path)
    assert output_path.read_bytes() == b"earlier"
    assert list(output_path.parent.iterdir()) == [output_path]


def test_unwritable_home_logs_one_line(run_script, tmp_path):
    (tmp_path / "file").touch()  # not even root can make a directory in it
    (tmp_path / "tmp").mkdir()
    unset = dict.fromkeys(["XDG_CACHE_HOME", "TI_OFFLINE_CACHE_FILE_PATH"])
    result = run_script(
        ONE_KERNEL, HOME=str(tmp_path / "file"), TMPDIR=str(tmp_path / "tmp"), **unset
    )
    (line,) = result.stderr.splitlines()
    assert result.stdout == "7\n" and "TI_OFFLINE_CACHE_FILE_PATH" in line
    assert not list((tmp_path / "tmp").iterdir())


def test_cache_works_without_home_and_with_a_stale_lock(run_script, tmp_path):
    lock = tmp_path / "cache" / "ticache.lock"
    lock.parent.mkdir()
    lock.touch()
    os.utime(lock, (0, 0))
    unset = dict.fromkeys(["HOME", "XDG_CACHE_HOME"])
    assert (
        run_script(ONE_KERNEL, TI_OFFLINE_CACHE_FILE_PATH=str(lock.parent), **unset).stdout == "7\n"
    )
    assert list(lock.parent.glob("*.tic")) and not lock.exists()


@pytest.mark.parametrize(
    ("module", "extra", "command"),
    [
        ("OpenEXR", "exr", "render a.obj -o out.exr"),
        ("OpenEXR", "exr", "render a.obj -o out.png --environment a.exr"),
        ("av", "video", "render a.obj -o out.mp4"),
        ("pyoidn", "denoise", "render a.obj -o out.png --method path --denoise"),
        ("collada", "collada", "info a.dae"),
        ("distributed", "distributed", "batch a.obj -o out --scheduler absent.json"),
    ],
)
def test_missing_extra_is_a_one_line_error(module, extra, command, tmp_path, monkeypatch):
    for name in ("a.obj", "a.dae", "a.exr"):
        (tmp_path / name).write_text(TRIANGLE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setattr(sys, "argv", ["ti-render", *command.split()])
    for setting in ("atexit.register", "gc.set_threshold", "warnings.showwarning"):
        monkeypatch.setattr(setting, lambda *_: None)
    with pytest.raises(SystemExit, match=rf"^error: .*pip install .ti-render\[{extra}\].*$"):
        main()
    assert not list(tmp_path.glob("out.*"))


def test_tensors_without_torch_name_the_extra(monkeypatch):
    def raise_not_found(name):
        raise ModuleNotFoundError(name)

    monkeypatch.setattr(
        optional_imports, "importlib", SimpleNamespace(import_module=raise_not_found)
    )
    with pytest.raises(tr.Error, match=r"ti-render\[torch\]"):
        tr.render(tr.Scene(), tensors=True)
