"""Threads, pickling, spawned workers, forks, and bounded memory use."""

import gc
import multiprocessing
import os
import pickle
import tracemalloc
import weakref
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import taichi as ti

import ti_render as tr
from tests.support.scenes import (
    ALL_OUTPUTS,
    assert_frames_equal,
    make_feature_scene,
    make_phong_scene,
    make_pinhole_camera,
    make_scene,
    render_frame,
)

SIZE = (48, 36)
CAMERA = tr.Camera.perspective((0, 0, 4))


@tr.vertex_shader
def lift(vertex, height=0.0):
    vertex.position.y += height * ti.cos(vertex.position.x)


def round_trip(value):
    return pickle.loads(pickle.dumps(value))


def render_sequence(seed):
    """Builds, edits and renders a scene of its own."""
    scene = make_phong_scene(seed)
    renderer, frames = tr.Renderer((40 + seed, 30)), []
    for step in range(4):
        scene.nodes[0].position = (0.1 * step, 0, 0)
        frames.append(renderer.render(scene, CAMERA, ALL_OUTPUTS))
    return frames


def test_four_threads_match_one_thread():
    with ThreadPoolExecutor(4) as pool:
        threaded = list(pool.map(render_sequence, range(8)))
    for seed, frames in enumerate(threaded):
        for frame, expected in zip(frames, render_sequence(seed), strict=True):
            assert_frames_equal(frame, expected)


def test_threads_may_share_a_scene_and_a_renderer(run_script):
    """In a new process, so that they also race to start Taichi and to compile."""
    run_script("""
import sys
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import ti_render as tr

sys.setswitchinterval(1e-5)
scene, renderer = tr.Scene(), tr.Renderer((32, 24))
mesh = tr.Mesh(tr.shapes.box())
nodes = [scene.add(mesh, position=(index % 20, index // 20, 0)) for index in range(400)]
with ThreadPoolExecutor(4) as pool:
    for turn in range(12):
        for node in nodes[::2]:
            node.scale = 0.2 + 0.1 * turn
        frames = list(pool.map(lambda _: renderer.render(scene).color, range(4)))
        assert all(np.array_equal(each, renderer.render(scene).color) for each in frames), turn
""")


@pytest.mark.parametrize(
    "value",
    [
        make_pinhole_camera(distortion=(-0.2, 0.01)),
        tr.Camera.orthographic((1, 2, 3), height=5),
        tr.Camera.from_matrices(np.eye(4), np.diag([1.0, 1, -1, 1])),
        tr.Raster(8, 2, wireframe="#102030"),
        tr.Whitted(2),
        tr.PathTrace(7, seed=3),
        tr.Renderer(SIZE, tr.PathTrace(2), "aces", 1.5),
    ],
    ids=lambda value: type(value).__name__,
)
def test_cameras_and_settings_pickle(value):
    from ti_render.apps.batch.fingerprint import compute_fingerprint

    assert compute_fingerprint(round_trip(value)) == compute_fingerprint(value)


def test_a_pickled_camera_never_keeps_a_stale_pose():
    camera = tr.Camera.perspective((0, 0, 4))
    posed_revision = camera.revision
    camera.eye = (0, 0, 9)
    unpickled = round_trip(camera)
    unpickled.revision = posed_revision  # as may happen in a process with its own count
    np.testing.assert_array_equal(unpickled.view_from_world(), camera.view_from_world())


def test_a_rendered_scene_and_its_frame_pickle():
    scene = make_feature_scene()
    frame = render_frame(scene, size=SIZE)
    assert_frames_equal(round_trip(frame), frame)
    assert_frames_equal(render_frame(round_trip(scene), size=SIZE), frame)


def test_a_live_array_pickles_as_its_values():
    geometry = tr.shapes.box()
    live = ti.ndarray(ti.f32, geometry.positions.shape)
    live.from_numpy(np.float32(2 * geometry.positions))
    geometry.positions = live
    unpickled = round_trip(geometry)
    assert not unpickled.is_live
    np.testing.assert_array_equal(unpickled.positions, live.to_numpy())


def test_a_shader_that_has_no_importable_name_pickles_too():
    @tr.vertex_shader
    def shift(vertex, by=0.5):
        vertex.position.x += by * ti.cos(vertex.position.y)

    scene = make_scene(tr.Mesh(tr.shapes.box()))
    scene.nodes[0].thing.geometry.shader = shift(by=0.8)
    first, second = round_trip(scene), round_trip(scene)
    assert first.nodes[0].thing.geometry.shader.code is second.nodes[0].thing.geometry.shader.code
    assert_frames_equal(*(tr.render(s, CAMERA, size=SIZE, outputs="depth") for s in (first, scene)))


def render_posed(scene, time):
    scene.pose(time)
    return tr.render(scene, size=SIZE, outputs="depth")


def render_lifted(scene):
    tr.render(scene, CAMERA, size=SIZE, outputs="depth")
    scene.nodes[0].thing.geometry.shader.height = 0.5
    return tr.render(scene, CAMERA, size=SIZE, outputs="depth")


def test_spawned_workers_match_the_parent_process(child_environment, monkeypatch):
    for name in ("TI_RENDER_BACKEND", "PYTHONPATH"):
        monkeypatch.setenv(name, child_environment[name])
    shaded = make_scene(tr.Mesh(tr.shapes.box()))
    shaded.nodes[0].thing.geometry.shader = lift()
    calls = [(render_frame, make_phong_scene(seed), CAMERA, SIZE) for seed in range(2)] + [
        (render_lifted, shaded)
    ]
    for path in Path(os.environ.get("TI_RENDER_ASSETS", "absent")).glob("gltf/**/Fox.gl*"):
        fox = tr.load(path)
        fox.pose(0.1, clip=1)
        calls.append((render_posed, fox, 0.5))
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        frames = [each.result(600) for each in [pool.submit(*call) for call in calls]]
    for frame, (function, *arguments) in zip(frames, calls, strict=True):
        assert_frames_equal(frame, function(*arguments))


def test_animated_models_pickle_and_still_move():
    paths = sorted(Path(os.environ.get("TI_RENDER_ASSETS", "absent")).glob("gltf/**/*.gl*"))
    names = ("Fox", "Morph", "Rigged", "Animated", "Skin", "Cesium")
    scenes = [tr.load(path) for path in paths if any(name in path.stem for name in names)]
    if not scenes:
        pytest.skip("TI_RENDER_ASSETS is not set")
    for scene in (each for each in scenes if each.animations):
        scene.pose(0.2)
        unpickled = round_trip(scene)
        for each in (scene, unpickled):
            each.pose(0.7, clip=-1)
        np.testing.assert_array_equal(unpickled.bounds, scene.bounds)


FORKING = """
import os, signal, threading
import ti_render as tr

scene = tr.Scene()
scene.add(tr.shapes.box())

def in_a_fork(call):
    if (child := os.fork()) == 0:
        signal.alarm(300)
        try:
            call()
            print("worked", flush=True)
        except tr.Error as error:
            print("spawn" in str(error) and "refused", flush=True)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

def render():
    tr.render(scene, size=(8, 8), outputs="depth")
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_fork_works_before_first_use_and_raises_at_once_after_it(run_script):
    result = run_script(f"""{FORKING}
in_a_fork(render)
render()
in_a_fork(render)

from ti_render.backend import runtime
holding, forked = threading.Event(), threading.Event()
def hold():
    with runtime.acquire_device():
        holding.set()
        forked.wait()
threading.Thread(target=hold).start()
holding.wait()
in_a_fork(tr.init)
forked.set()
render()
""")
    assert result.stdout.split() == ["worked", "refused", "refused"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_fork_after_the_users_own_taichi_raises_too(run_script):
    result = run_script(f"{FORKING}\nimport taichi as ti\nti.init(ti.cpu)\nin_a_fork(render)")
    assert result.stdout.split()[-1] == "refused"


def render_temporary_scene():
    texture = tr.Texture(np.full((16, 16, 3), 200, np.uint8))
    mesh = tr.Mesh(tr.shapes.box(), tr.PhongMaterial(texture=texture))
    scene = make_scene(mesh, ambient=1)
    frame = tr.Renderer((16, 16)).render(scene, CAMERA, ALL_OUTPUTS)
    return frame, [weakref.ref(each) for each in (scene, mesh, mesh.geometry, texture.bitmap)]


def test_unreferenced_scenes_are_freed_and_frames_stay_identical(is_software_vulkan):
    first, references = render_temporary_scene()
    count, traced = 10 if is_software_vulkan else 150, []
    tracemalloc.start()
    try:
        for _ in range(2):
            for _ in range(count):
                last, _ = render_temporary_scene()
            gc.collect()
            # Without NumPy's data, as a pool that starts afresh would count as growth.
            objects = tracemalloc.take_snapshot().filter_traces([tracemalloc.DomainFilter(True, 0)])
            traced.append(sum(trace.size for trace in objects.traces))
            del objects
    finally:
        tracemalloc.stop()
    assert [each() for each in references] == [None] * 4
    assert traced[1] - traced[0] < 20_000 + 200 * count
    assert_frames_equal(last, first)
