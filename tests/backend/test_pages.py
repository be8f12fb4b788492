"""On a GPU, an array that exceeds the maximum buffer size is split into pages."""

import numpy as np
import pytest

import ti_render as tr
from tests.support.scenes import (
    assert_frames_close,
    assert_frames_equal,
    make_diffuse_mesh,
    make_directional_light,
    make_front_camera,
    make_scene,
    make_square,
)
from ti_render.backend import buffers, pool, schedule
from ti_render.backend.taichi_internal import kernel
from ti_render.raster import workspace

pytestmark = pytest.mark.vulkan_smoke

PAGE_WORDS = 1 << 17


@pytest.fixture
def shrink_pages(device, monkeypatch):
    """A function that sets the page size and returns a getter for the paged kernels' names."""
    if device.is_cpu:
        monkeypatch.setattr(device, "schedule", schedule.GPU)

    def shrink_pages(words=PAGE_WORDS):
        retained_factories = (kernel.create_variant_cache, kernel.KernelLoader)
        monkeypatch.setattr(
            device,
            "_shared",
            {factory: device.get_or_create(factory) for factory in retained_factories},
        )
        monkeypatch.setattr(device, "page_words", words)
        monkeypatch.setattr(pool, "_MIN_WORDS", 1)
        monkeypatch.setattr(workspace, "INITIAL_QUEUE_CAPACITY", 1)
        variant_cache = device.get_or_create(kernel.create_variant_cache)
        return lambda: {key[0].name for key in variant_cache if words in key}

    return shrink_pages


def make_large_scene():
    torus = tr.shapes.torus(0.5, 0.2, 96, 56)
    torus.normals = None
    pixels = np.random.default_rng(0).random((340, 340, 3))
    return make_scene(
        make_diffuse_mesh(torus),
        make_diffuse_mesh(make_square(1, -1), texture=pixels),
        make_directional_light((1, 0, -2)),
    )


@pytest.mark.parametrize("size", [PAGE_WORDS + 1, 2 * PAGE_WORDS, 4 * PAGE_WORDS - 5])
def test_buffer_round_trips_across_pages(device, shrink_pages, rng, size):
    shrink_pages()
    words, buffer = rng.integers(2**31, size=size, dtype=np.int32), buffers.Buffer(device, size)
    buffer.write(words[7:], 7)
    np.testing.assert_array_equal(buffer.read(), np.r_[[0] * 7, words[7:]])


@pytest.mark.parametrize(
    ("method", "name"),
    [
        (tr.Raster(), "finish_tiles"),
        pytest.param(tr.LightTrace(1, 1), "trace_paths", marks=pytest.mark.sweep),
    ],
)
def test_paged_scene_gives_the_same_image(shrink_pages, method, name):
    def render_scene():
        outputs = "color", "radiance", "depth", "instance", "triangle"
        return tr.render(
            make_large_scene(), make_front_camera(), size=(160, 150), method=method, outputs=outputs
        )

    expected, get_paged_kernels = render_scene(), shrink_pages()
    assert_frames_close(render_scene(), expected, max_mismatch_fraction=0)
    assert name in get_paged_kernels()


@pytest.mark.sweep
def test_working_buffers_fit_one_page(shrink_pages, is_software_vulkan):
    def render_frames():
        scene = make_scene(
            tr.Mesh(make_square(), tr.PBRMaterial()), tr.PointLight((0, 0, 1), shadows=False)
        )
        methods = [tr.Raster(8), *[tr.PathTrace(2), tr.Whitted(1)] * (not is_software_vulkan)]
        return [
            tr.render(scene, make_front_camera(), size=(1000, 600), method=method)
            for method in methods
        ]

    expected, get_paged_kernels = render_frames(), shrink_pages(1 << 23)
    for frame, unlimited in zip(render_frames(), expected, strict=True):
        assert_frames_equal(frame, unlimited)
    assert not get_paged_kernels()


def test_z_buffer_larger_than_one_page_is_rejected(shrink_pages):
    shrink_pages(1 << 18)
    with pytest.raises(tr.Error, match=r"needs an array of \d+ MiB, but the GPU's limit is 1:"):
        tr.render(make_scene(make_square()), size=(2000, 32))


def test_array_larger_than_all_pages_is_rejected(device, shrink_pages):
    shrink_pages(1 << 18)
    with pytest.raises(tr.Error, match="needs an array of 5 MiB, but the GPU's limit is 4: use"):
        buffers.Buffer(device, 5 << 18)


@pytest.mark.parametrize("required_words", [1, 10**8, 2**28, 2**28 + 1, 10**9])
def test_spare_capacity_adds_no_page(device, monkeypatch, required_words):
    monkeypatch.setattr(device, "page_words", 2**28)
    words = buffers.choose_capacity(device, required_words, 5 * required_words)
    assert required_words <= words < 2**30
    assert (words - 1) >> 28 == (required_words - 1) >> 28
