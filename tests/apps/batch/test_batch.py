"""Batches: their outputs, resuming, and recovery from invalid files and lost processes."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ti_render as tr
from ti_render.apps.batch.fingerprint import compute_fingerprint
from ti_render.apps.batch.job import get_relative_directory

SIZE = (40, 30)
OPTIONS = {"size": SIZE, "progress": False}


@pytest.fixture(autouse=True)
def _select_backend(backend, monkeypatch):
    monkeypatch.setenv("TI_RENDER_BACKEND", backend)


def write_model(path, height=1.0, preamble=""):
    """A tetrahedron. The `prepare` functions below identify a model by its height."""
    path.parent.mkdir(parents=True, exist_ok=True)
    corners = f"v 0 0 0\nv 1 0 0\nv 0 {height} 0\nv 0 0 1\nvt 0 0\n"
    faces = "f 1/1 3/1 2/1\nf 1/1 2/1 4/1\nf 1/1 4/1 3/1\nf 2/1 3/1 4/1\n"
    path.write_text(preamble + corners + faces)
    return path


def write_sliding_triangle(path):
    """A triangle that slides 3 units along X in a second."""
    path.with_suffix(".bin").write_bytes(
        np.array([0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 1, 0, 0, 0, 3, 0, 0], "<f4").tobytes()
    )
    shapes = [(0, 3, "VEC3"), (36, 2, "SCALAR"), (44, 2, "VEC3")]
    channel = {"sampler": 0, "target": {"node": 0, "path": "translation"}}
    document = {
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}}]}],
        "animations": [{"channels": [channel], "samplers": [{"input": 1, "output": 2}]}],
        "buffers": [{"uri": path.with_suffix(".bin").name, "byteLength": 68}],
        "bufferViews": [{"buffer": 0, "byteLength": 68}],
        "accessors": [
            {
                "bufferView": 0,
                "byteOffset": offset,
                "count": n,
                "type": element_type,
                "componentType": 5126,
            }
            for offset, n, element_type in shapes
        ],
    }
    path.write_text(json.dumps(document))
    return path


def read_tree(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name != "report.json")
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def read_cameras(directory):
    return json.loads((directory / "cameras.json").read_text())


def wait_until(condition, timeout=300):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_views_match_their_cameras_and_equal_names_do_not_collide(tmp_path):
    models = [write_model(tmp_path / f"in/{n}/model.obj", n) for n in (1, 2)]
    outputs = ("color", "depth", "label")
    options = {"views": 3, "outputs": outputs, "depth_scale": 5000, "previews": True}
    report = tr.batch(tmp_path / "in", tmp_path / "out", workers=1, **options, **OPTIONS)
    assert (report.rendered, report.failures) == (models, {})
    for model in models:
        directory, scene = report.folders[model], tr.load(model)
        stored = read_cameras(directory)
        assert (stored["version"], stored["source"], len(stored["views"])) == (1, str(model), 3)
        for view in stored["views"]:
            camera = tr.Camera.from_opencv(view["K"], view["camera_from_world"], view["size"])
            expected, files = tr.render(scene, camera, outputs=outputs), view["files"]
            corners = camera.project(scene.nodes[0].thing.geometry.positions)
            assert ((corners > 0) & (corners < SIZE)).all()
            color, depth = (np.asarray(Image.open(directory / files[n]), int) for n in outputs[:2])
            assert depth.any()
            np.testing.assert_allclose(color, expected.color, atol=1)
            np.testing.assert_allclose(depth / stored["depth_scale"], expected.depth, atol=2e-4)
            np.testing.assert_array_equal(np.load(directory / files["label"]), expected.label)
        assert (directory / "view_002.label.preview.png").exists()


def test_parallel_and_distorted_cameras_are_described():
    from ti_render.scene.cameras.description import describe_camera

    point = np.array([0.3, -0.2, 0.4, 1])
    parallel = tr.Camera.orthographic((1, 2, 3), height=3)
    view = describe_camera(parallel, SIZE)
    x, y, _, _ = view["camera_from_world"] @ point
    np.testing.assert_allclose(
        (np.array(view["K"]) @ (x, y, 1))[:2], parallel.project(point[:3], SIZE)
    )
    fisheye = tr.Camera.from_opencv(np.diag([9, 9, 1]), distortion=[0.1], fisheye=True)
    view = describe_camera(fisheye, SIZE)
    assert (view["model"], view["distortion"]) == ("fisheye", [0.1, 0, 0, 0])


def test_a_rerun_renders_only_stale_models(tmp_path):
    output_directory, names = (
        tmp_path / "out",
        ("same", "edited", "textured", "untextured", "damaged"),
    )
    for name in ("textured", "untextured"):
        (tmp_path / f"{name}.mtl").write_text(f"newmtl a\nmap_Kd {name}.png\n")
    Image.new("RGB", (2, 2), "red").save(tmp_path / "textured.png")
    models = [
        write_model(tmp_path / f"{name}.obj", 1, f"mtllib {name}.mtl\n" * ("textured" in name))
        for name in names
    ]
    first = tr.batch(models, output_directory, views=2, workers=1, **OPTIONS)
    assert list(first.warnings) == [models[3]]
    rerun = tr.batch(models, output_directory, views=2, **OPTIONS)
    assert (rerun.skipped, rerun.rendered, rerun.warnings) == (models, [], first.warnings)

    write_model(models[1], 2.5)
    for name in ("textured", "untextured"):
        Image.new("RGB", (3, 3), "blue").save(tmp_path / f"{name}.png")
    (first.folders[models[4]] / "view_001.png").write_bytes(b"")
    report = tr.batch(models, output_directory, views=2, workers=1, **OPTIONS)
    assert (report.skipped, report.rendered) == (models[:1], sorted(models[1:]))

    (first.folders[models[0]] / "notes.txt").touch()
    assert tr.batch(models[0], output_directory, format="npz", **OPTIONS).rendered == models[:1]
    remaining_names = {path.name for path in first.folders[models[0]].iterdir()}
    assert remaining_names == {".done.json", "cameras.json", "notes.txt", "view_000.npz"}


def test_the_fingerprint_compares_settings_by_value():
    def make_lighting_function(intensity):
        return lambda scene: scene.add(tr.PointLight(intensity=intensity))

    def make_variants():
        model = tr.Scene()
        model.add(tr.shapes.torus())
        return [
            *(tr.Raster(msaa) for msaa in (1, 4)),
            tr.Raster(wireframe="#102030"),
            *(tr.Camera.perspective((0, 0, z)) for z in (1, 2)),
            *(tr.Environment(np.full((2, 4), value)) for value in (0.5, 1.0)),
            *(make_lighting_function(intensity) for intensity in (1, 2)),
            lambda scene: scene.add_ground(),
            tr.Scene(),
            model,
        ]

    digests = [compute_fingerprint(each) for each in make_variants()]
    assert len(set(digests)) == len(digests)
    assert digests == [compute_fingerprint(each) for each in make_variants()]


def test_an_invalid_file_a_crash_and_a_timeout_are_isolated(tmp_path):
    def fail_by_height(scene):
        height = scene.bounds[1, 1]
        print("chatter", flush=True)
        if height == 2:
            os._exit(7)
        time.sleep(600 * (height == 3))
        return 1 / int(height != 4)

    good, crash, slow, raising, last = (write_model(tmp_path / f"{n}.obj", n) for n in range(1, 6))
    (bad := tmp_path / "bad.stl").write_bytes(b"not a model")
    models = [good, crash, slow, raising, bad, tmp_path / "absent.glb", last]
    output_directory = tmp_path / "out"
    # The limit is less than a worker takes to start and compile.
    report = tr.batch(
        models, output_directory, prepare=fail_by_height, time_limit=1.5, workers=2, **OPTIONS
    )
    assert (report.rendered, set(report.failures)) == ([good, last], set(models[1:-1]))
    assert "crashed (exit status 7" in report.failures[crash]
    assert "time limit of 1.5 s" in report.failures[slow]
    assert "ZeroDivisionError" in report.failures[raising]
    stored = json.loads((output_directory / "report.json").read_text())["files"]
    assert [each["status"] for each in stored] == ["rendered", *["failed"] * 5, "rendered"]
    assert len(list(output_directory.rglob("*.png"))) == 2


def test_frames_share_a_camera_that_keeps_the_motion_in_view(tmp_path):
    model = write_sliding_triangle(tmp_path / "slider.gltf")
    options = {"fps": 20, "azimuth": 0, "workers": 1, **OPTIONS}
    options["outputs"] = ("depth", "flow", "objects")
    directory = tr.batch(model, tmp_path / "out", frames=range(3), **options).folders[model]
    mtime = (directory / "frame_00002/cameras.json").stat().st_mtime_ns
    assert tr.batch(model, tmp_path / "out", frames=range(21), **options).rendered == [model]
    assert (directory / "frame_00002/cameras.json").stat().st_mtime_ns == mtime
    end_directories = [directory / f"frame_{number:05}" for number in (0, 20)]
    assert [read_cameras(end)["time"] for end in end_directories] == [0, 1]
    before, after = (read_cameras(end)["views"][0] for end in end_directories)
    assert before["camera_from_world"] == after["camera_from_world"]
    shift = after["objects"][0]["whole_box"][0] - before["objects"][0]["whole_box"][0]
    assert np.load(end_directories[0] / "view_000.flow.npy").max() == pytest.approx(
        shift / 20, rel=0.15
    )
    first, last = (np.nonzero(np.load(end / "view_000.depth.npy"))[1] for end in end_directories)
    assert 0 < first.min() <= first.max() < SIZE[0] / 2 < last.min() <= last.max() < SIZE[0] - 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"views": 0}, "views must be from 1"),
        ({"views": [1]}, "list of one or more cameras"),
        ({"views": [tr.Camera.perspective((0, 0, 1))], "fov": 9}, "custom cameras"),
        ({"outputs": ["colour"]}, "outputs must be one of"),
        ({"format": "tiff"}, "format must be one of"),
        ({"depth_scale": 1000}, "needs depth among the outputs"),
        ({"outputs": "flow"}, "flow needs frames"),
        ({"frames": 5}, "such as range"),
        ({"frames": range(10**10)}, "frames must have at most 1,000,000 items"),
        ({"views": range(10**10)}, "views must have at most 100,000 items"),
        ({"workers": 0}, "workers must be from 1"),
        ({"workers": 1, "scheduler": "unused"}, "cannot be combined with a scheduler"),
        ({"time_limit": 0}, "time_limit must be above 0"),
        ({"backend": "abacus"}, "backend must be one of"),
    ],
)
def test_invalid_arguments_raise_before_any_output(options, message, tmp_path):
    with pytest.raises(tr.Error, match=message):
        tr.batch("a.obj", tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_worker_writes_the_kernel_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TI_OFFLINE_CACHE_FILE_PATH", str(tmp_path / "cache"))
    tr.batch(write_model(tmp_path / "a.obj"), tmp_path / "out", outputs="depth", **OPTIONS)
    assert list((tmp_path / "cache").rglob("*.tic"))


def test_a_missing_backend_aborts_the_batch(tmp_path):
    missing = "cuda" if sys.platform == "darwin" else "metal"
    with pytest.raises(tr.Error, match=f"{missing} backend is not available"):
        tr.batch(write_model(tmp_path / "a.obj"), tmp_path / "out", backend=missing, **OPTIONS)


def test_the_command_names_failures_and_exits_with_1(run_python, tmp_path):
    write_model(tmp_path / "good.obj")
    (tmp_path / "bad.ply").write_text("ply\n")
    options = "-o out --views 2 --size 40x30 --workers 1 --background 102030"
    result = run_python(*f"-m ti_render batch good.obj bad.ply {options}".split(), status=1)
    assert f"failed: {tmp_path / 'bad.ply'}: " in result.stderr
    assert "2/2" in result.stderr
    image_paths = sorted((tmp_path / "out").rglob("*.png"))
    assert [Image.open(each).getpixel((0, 0)) for each in image_paths] == [(16, 32, 48, 255)] * 2
    result = run_python(*f"-m ti_render batch good.obj {options}".split())
    assert result.stdout.startswith("0 rendered, 1 already done, 0 failed")


STALLING_BATCH = """
import os, pathlib, sys, time
import ti_render as tr

def stall(scene):
    '''Block on the first load of the third model, until the worker is killed.'''
    marker = pathlib.Path("stalled")
    if scene.bounds[1, 1] == 3 and not marker.exists():
        pathlib.Path("pid").write_text(f"{os.getpid()} {os.getppid()}")
        marker.touch()
        time.sleep(600)

placement = {"scheduler": sys.argv[2]} if sys.argv[2:] else {"workers": 1}
options = {"views": 2, "outputs": ("color", "depth"), "size": (40, 30), "prepare": stall}
print(tr.batch("in", sys.argv[1], **options, **placement))
"""


@pytest.fixture
def start_process(child_environment, tmp_path):
    """Starts Python in the background beside six models and a script, and ends it afterwards."""
    for height in range(1, 7):
        write_model(tmp_path / f"in/{height}.obj", height)
    (tmp_path / "job.py").write_text(STALLING_BATCH)
    with contextlib.ExitStack() as stack:

        def start_process(*arguments):
            command = [sys.executable, *arguments]
            process = subprocess.Popen(command, cwd=tmp_path, env=child_environment)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        yield start_process


def has_exited(process_id):
    try:
        return ") Z" in Path(f"/proc/{process_id}/stat").read_text()
    except OSError:
        return True


def test_a_killed_batch_resumes_with_nothing_lost_or_corrupt(start_process, run_python, tmp_path):
    batch = start_process("job.py", "out")
    wait_until((tmp_path / "stalled").exists)
    batch.kill()
    wait_until(lambda: has_exited((tmp_path / "pid").read_text().split()[0]), 30)
    interrupted_directory = (
        tmp_path / "out" / get_relative_directory(tmp_path / "in/3.obj")
    )  # as after a kill
    (interrupted_directory / ".unfinished/0123").mkdir(parents=True)
    (interrupted_directory / ".unfinished/0123/.4567.partial").write_bytes(b"half")
    assert run_python("job.py", "out").stdout.startswith("4 rendered, 2 already done, 0 failed")
    run_python("job.py", "whole")
    assert read_tree(tmp_path / "out") == read_tree(tmp_path / "whole")


def test_a_cluster_that_loses_a_worker_writes_the_same_files(start_process, run_python, tmp_path):
    distributed = pytest.importorskip("distributed")
    loopback = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    scheduler_file_options = ("--scheduler-file", "scheduler.json")
    start_process("-m", "dask", "scheduler", "--port", "0", *loopback, *scheduler_file_options)
    worker_options = ("--nthreads", "1", "--no-nanny", "--local-directory", "scratch")
    workers = [
        start_process("-m", "dask", "worker", *worker_options, *loopback, *scheduler_file_options)
        for _ in range(2)
    ]
    wait_until((tmp_path / "scheduler.json").exists)
    with distributed.Client(scheduler_file=str(tmp_path / "scheduler.json")) as client:
        client.wait_for_workers(2, timeout=120)
        address = client.scheduler.address

    batch = start_process("job.py", "cluster", address)
    wait_until(lambda: (tmp_path / "stalled").exists() or batch.poll() is not None)
    child, parent = map(int, (tmp_path / "pid").read_text().split())
    next(worker for worker in workers if worker.pid == parent).kill()
    assert batch.wait(300) == 0
    wait_until(lambda: has_exited(child), 30)
    assert run_python("job.py", "local").stdout.startswith("6 rendered")
    assert read_tree(tmp_path / "cluster") == read_tree(tmp_path / "local")

    (tmp_path / "bad.ply").write_text("ply\n")
    command = f"-m ti_render batch in/1.obj bad.ply -o mixed --size 40x30 --scheduler {address}"
    assert run_python(*command.split(), status=1).stdout.startswith(
        "1 rendered, 0 already done, 1 f"
    )


def test_a_failed_rerun_keeps_the_earlier_outputs(tmp_path):
    model, output = write_model(tmp_path / "a.obj"), tmp_path / "set"
    assert tr.batch(model, output, outputs=("color", "depth"), **OPTIONS).rendered
    before = read_tree(output)
    assert tr.batch(model, output, outputs=("color", "depth"), depth_scale=1e6, **OPTIONS).failures
    assert read_tree(output) == before
