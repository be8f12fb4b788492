"""GPU-specific frame logic: one synchronisation per frame, and per-pixel transparent lists."""

import contextlib

import numpy as np
import pytest

import ti_render as tr
from tests.support.emulated_cuda import emulate_cuda
from tests.support.scenes import (
    assert_frames_equal,
    make_diffuse_mesh,
    make_front_camera,
    make_phong_scene,
    make_scene,
    make_square,
    make_unlit_mesh,
    render_frame,
)
from ti_render.backend import buffers
from ti_render.raster import workspace
from ti_render.raster.passes import frame, rasterize

pytestmark = pytest.mark.vulkan_smoke

SIZE = (70, 66)


@pytest.fixture(autouse=True)
def device(device):
    """The backend's own device if that is a GPU, or else emulated CUDA."""
    with emulate_cuda() if device.is_cpu else contextlib.nullcontext(device) as gpu_device:
        yield gpu_device


@pytest.fixture
def shrink_queue(device, monkeypatch):
    def shrink_queue():
        monkeypatch.setattr(workspace, "INITIAL_QUEUE_CAPACITY", 1)
        monkeypatch.setitem(device._shared, workspace.Workspace, workspace.Workspace(device))

    return shrink_queue


def make_glass_and_shadow_scene():
    glass = tr.PBRMaterial(metallic=0, roughness=0.3, transmission=1, thickness=0.2)
    sphere = tr.Mesh(tr.shapes.sphere(0.6, 12), glass)
    return make_scene(
        make_diffuse_mesh(make_square(1, -1)), sphere, tr.DirectionalLight((1, 0, -2))
    )


def render_scene(scene):
    return tr.render(scene, make_front_camera(), size=SIZE, outputs=("color", "radiance"))


def test_shadows_transmission_and_bands_need_one_readback(monkeypatch):
    expected, reads, read = render_scene(make_glass_and_shadow_scene()), [], buffers.Buffer.read
    monkeypatch.setattr(
        buffers.Buffer, "read", lambda *arguments: reads.append(arguments) or read(*arguments)
    )
    monkeypatch.setattr(rasterize, "BAND_PIXELS", 96 * 32)
    assert_frames_equal(render_scene(make_glass_and_shadow_scene()), expected)
    assert len(reads) == 1


@pytest.mark.parametrize("limit", [None, "BAND_ENTRIES", "BAND_LIST_ITEMS"])
def test_frame_is_redrawn_after_queue_overflow(shrink_queue, monkeypatch, limit):
    expected, scene = render_scene(make_glass_and_shadow_scene()), make_glass_and_shadow_scene()
    shrink_queue()
    if limit:
        monkeypatch.setattr(workspace, limit, 300)
    for _ in range(3):
        assert_frames_equal(render_scene(scene), expected)


def test_opaque_frame_is_complete_with_full_queues_and_no_readback(
    shrink_queue, monkeypatch, is_software_vulkan
):
    scene = make_phong_scene()
    scene.add(make_diffuse_mesh(make_square(9, -3)))  # a large triangle
    expected = render_frame(scene, size=SIZE, msaa=4)
    shrink_queue()
    if not is_software_vulkan:  # there the queue must grow
        monkeypatch.delattr(buffers.Buffer, "read")
    assert_frames_equal(render_frame(scene, size=SIZE, msaa=4), expected)


def make_transparent_panes(count):
    return make_scene(
        *(make_unlit_mesh(make_square(1, -index / 9), 1, opacity=0.5) for index in range(count))
    )


def test_transparent_bin_lists_grow_in_one_step(device, shrink_queue, monkeypatch):
    shrink_queue()
    attempts, lend_buffers = [], workspace.Workspace._lend_buffers
    monkeypatch.setattr(
        workspace.Workspace,
        "_lend_buffers",
        lambda *arguments: attempts.append(arguments) or lend_buffers(*arguments),
    )
    np.testing.assert_allclose(
        render_scene(make_transparent_panes(4)).radiance[8:-8, 8:-8], 1 - 0.5**4, atol=1e-6
    )
    assert len(attempts) == 5  # unchecked; one overflow in each of three tables; complete


def test_overflowing_view_batch_falls_back_to_single_views(shrink_queue, monkeypatch):
    shrink_queue()
    monkeypatch.setattr(workspace, "BAND_LIST_ITEMS", 5000)
    monkeypatch.setattr(workspace, "_MAX_QUEUE_WORDS", 16_000)
    actual = (
        tr.Renderer((32, 32))
        .render_views(make_transparent_panes(4), [make_front_camera()] * 3, "radiance")
        .radiance
    )
    np.testing.assert_allclose(actual, 1 - 0.5**4, atol=1e-6)


def test_an_interrupt_leaves_no_unchecked_shadow_map(shrink_queue, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    expected, scene = render_scene(make_glass_and_shadow_scene()), make_glass_and_shadow_scene()
    shrink_queue()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(frame, "rasterize", interrupt)
        render_scene(scene)
    assert_frames_equal(render_scene(scene), expected)


def test_dense_transparent_mesh_in_one_bin_is_fully_blended():
    """Software Vulkan would end a thread's loop before it iterated over this many primitives."""
    sphere = make_unlit_mesh(tr.shapes.sphere(0.9, 300), 1, opacity=0.5, double_sided=True)
    actual = render_frame(make_scene(sphere), make_front_camera(), (32, 32), msaa=4).radiance
    np.testing.assert_allclose(actual[8:24, 8:24], 0.75, atol=1e-5)
