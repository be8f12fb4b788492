"""A viewer on a fake window and a fake clock, for the `test_viewer_*` modules."""

import time
from types import SimpleNamespace

import numpy as np
import pytest

import ti_render as tr
from tests.support.scenes import make_diffuse_mesh, make_directional_light
from ti_render.apps.viewer import clock as viewer_clock
from ti_render.apps.viewer import frame_stats, gestures, presenter, progressive_image, state, viewer
from ti_render.apps.viewer.ui import overlay
from ti_render.apps.viewer.windows import factory
from ti_render.apps.viewer.windows.interface import Event, Surface
from ti_render.backend.taichi_internal.loader import KernelLoader
from ti_render.scene.animation.clips import Animation, Channel

SMALL_WINDOW_SIZE = (64, 48)
LARGE_WINDOW_SIZE = (800, 640)


class FakeWindow:
    """`on_poll` is called at each event poll, so it runs even while the loop is paused."""

    has_wheel = True

    def __init__(self, size):
        self.resize(size)
        self.pending_events, self.on_poll, self.on_show, self.is_closed = [], None, None, False

    def resize(self, size):
        self._surface = Surface(np.zeros(size[0] * size[1], np.int32), size)

    def get_surface(self):
        return self._surface

    def show(self):
        assert not self.is_closed
        if self.on_show:
            self.on_show()

    def poll_events(self):
        if self.on_poll:
            self.on_poll()
        events, self.pending_events = self.pending_events, []
        return events

    def close(self):
        self.is_closed = True

    @property
    def pixels(self):
        return self._surface.words.view(np.uint8).reshape(*self._surface.size[::-1], 4)[..., :3]


class FakeClock:
    """Time advances only in `sleep`."""

    def __init__(self):
        self.now = time.perf_counter()

    def sleep(self, seconds):
        self.now += seconds


class ViewerHarness:
    def __init__(self, viewer, fake_window, clock):
        self.viewer, self.window, self.clock, self.state = viewer, fake_window, clock, viewer._state
        self.ticks = iter(viewer)

    def run_iterations(self, count=1):
        return [next(self.ticks) for _ in range(count)][-1]

    def send_events(self, *events):
        """Queue `events`. The first tick processes them, and the second renders the result."""
        self.window.pending_events += events
        self.run_iterations(2)

    def press_keys(self, *keys):
        for key in keys:
            self.send_events(*make_keystroke_events(key))

    def click(self, position, click_count=1):
        self.clock.sleep(1)
        self.send_events(
            *[Event("press", "lmb", position), Event("release", "lmb", position)] * click_count
        )

    def drag(self, start, end, button="lmb"):
        self.send_events(
            Event("press", button, start),
            Event("move", position=end),
            Event("release", button, end),
        )

    def run_until_converged(self):
        for _ in range(2000):
            self.run_iterations()
            if self.state.image.is_final:
                return self.viewer.frame
        raise AssertionError("the image was not final after 2000 ticks")

    def get_hit_regions(self, panel):
        """Return the window-space boxes of the hit regions of `panel`."""
        overlay = self.viewer._overlay
        pixels = overlay._panel_cache[panel][1].pixels
        sprite, hit_regions = next(
            placed for placed in overlay._placed_panels if placed[0].pixels is pixels
        )
        return [region.translate(sprite.left, sprite.top).box for region in hit_regions]

    def get_panel_text(self, panel):
        return repr(self.viewer._overlay._panel_cache[panel][0])


def make_keystroke_events(keys):
    names = keys.split("+")
    return [
        *(Event("press", name) for name in names),
        *(Event("release", name) for name in reversed(names)),
    ]


@pytest.fixture
def make_harness(monkeypatch, device):
    clock, viewers = FakeClock(), []

    def get_time():  # the viewer subtracts compilation time from this
        return clock.now + device.compiling_seconds

    for module in (
        viewer_clock,
        gestures,
        frame_stats,
        overlay,
        progressive_image,
        presenter,
        state,
        viewer,
    ):
        monkeypatch.setattr(
            module, "time", SimpleNamespace(perf_counter=get_time, sleep=clock.sleep)
        )

    # Waiting for another process would poll the window a varying number of times.
    monkeypatch.setattr(device.get_or_create(KernelLoader), "_can_delegate", False)

    def create_harness(scene=None, camera=None, size=SMALL_WINDOW_SIZE, **options):
        fake_window = FakeWindow(size)
        monkeypatch.setattr(factory, "open_window", lambda *_: fake_window)
        options.setdefault("overlay", size != SMALL_WINDOW_SIZE)
        camera = camera or tr.Camera.perspective((0, 0, 5))
        viewers.append(tr.Viewer(scene or make_two_shape_scene(), camera, size=size, **options))
        return ViewerHarness(viewers[-1], fake_window, clock)

    yield create_harness
    for open_viewer in viewers:
        open_viewer.close()


def make_two_shape_scene():
    scene = tr.Scene(background="#203040", ambient=0.1)
    scene.add(make_diffuse_mesh(tr.shapes.sphere(0.8), "#e08010"), position=(-1, 0, 0), name="ball")
    scene.add(
        make_diffuse_mesh(tr.shapes.box(), "#1080e0"), position=(1, 0, 0), name="box", label=7
    )
    scene.add(make_directional_light((-1, -1, -2)))
    return scene


def add_animation_clips(scene):
    """Add two clips: `rise` sets the first node's y to the time, and `leave` the second's -z."""

    def make_clip(name, node, velocity):
        start, keys = node.position, SimpleNamespace()
        keys.evaluate = lambda seconds: start + np.multiply(velocity, seconds)
        return Animation(name, 2.0, {Channel(node, "position"): keys})

    first, second = scene.nodes[:2]
    scene.add_rig([make_clip("rise", first, (0, 1, 0)), make_clip("leave", second, (0, 0, -1))], [])
    return scene
