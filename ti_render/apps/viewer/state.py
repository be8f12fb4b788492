"""The viewer state that the controls modify and the overlay displays."""

import copy
import itertools
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ti_render.apps.viewer import camera_motion, picking
from ti_render.apps.viewer.hooks import KeyBinding, Slider
from ti_render.apps.viewer.picking import Pick
from ti_render.apps.viewer.playback import Playback
from ti_render.apps.viewer.progressive_image import ProgressiveImage, RenderInputs
from ti_render.apps.viewer.scene_overrides import SceneOverrides
from ti_render.apps.viewer.windows.interface import Point
from ti_render.imaging import write
from ti_render.rendering.renderer import Renderer
from ti_render.rendering.settings import Method
from ti_render.scene.cameras import framing
from ti_render.scene.cameras.models import Camera, OpenCVCamera
from ti_render.scene.scene import Scene

_NOTIFICATION_SECONDS, _ERROR_SECONDS = 1.6, 8.0


class SettingsSnapshot(NamedTuple):
    """The values of the built-in settings, for reset and rollback."""

    method: Method
    tonemap: str
    exposure: float
    view: str
    overrides: SceneOverrides


class Notification(NamedTuple):
    text: str
    expiry_time: float
    is_error: bool


class ViewerState:
    def __init__(self, scene: Scene, camera: Camera | None, renderer: Renderer) -> None:
        self.scene, self.renderer = scene, renderer
        initial_camera, self.size = framing.resolve_camera_and_size(scene, camera, renderer.size)
        is_framed = camera is None and not scene.cameras
        self.camera: Camera = (
            camera_motion.make_framing_camera(initial_camera, scene, self.size)
            if is_framed
            else copy.copy(initial_camera)
        )
        camera_motion.level_camera(self.camera, scene)
        self.view, self.overrides = "color", SceneOverrides()
        self.image, self._playback = ProgressiveImage(), Playback(scene)
        self.picked: Pick | None = None
        self.is_paused, self.is_closing = False, False
        self.shows_overlay, self.shows_help = True, False
        self.shows_settings, self.shows_timings = False, False
        self.notification: Notification | None = None
        # Restored if the new settings fail to render.
        self.fallback_settings: SettingsSnapshot | None = None
        self.pending_step_seconds: float | None = None  # dt of one tick to yield while paused
        self.keys: dict[str, KeyBinding] = {}
        self.sliders: dict[str, Slider] = {}
        self.pick_callbacks: list[Callable[[Pick | None], object]] = []

    @property
    def playback(self) -> Playback:
        if self._playback.scene is not self.scene:
            self._playback.stop()
            self._playback = Playback(self.scene)
        return self._playback

    @property
    def is_live(self) -> bool:
        """Whether the scene may have changed without any assignment."""
        return bool(getattr(self.scene, "is_live", False))

    @property
    def settings_snapshot(self) -> SettingsSnapshot:
        renderer = self.renderer
        return SettingsSnapshot(
            renderer.method, renderer.tonemap, renderer.exposure, self.view, self.overrides
        )

    @settings_snapshot.setter
    def settings_snapshot(self, snapshot: SettingsSnapshot) -> None:
        renderer = self.renderer
        renderer.method, renderer.tonemap, renderer.exposure, self.view, self.overrides = snapshot

    def get_render_inputs(self) -> RenderInputs:
        if isinstance(self.camera, OpenCVCamera) and self.camera.size is None:
            self.camera = copy.copy(self.camera)
            self.camera.size = self.size  # otherwise a reduced resolution would crop the view
        return RenderInputs(
            self.scene, self.camera, self.renderer, self.size, self.view, self.overrides
        )

    def notify(self, text: str, is_error: bool = False) -> None:
        seconds = _ERROR_SECONDS if is_error else _NOTIFICATION_SECONDS
        self.notification = Notification(text, time.perf_counter() + seconds, is_error)

    def request_step(self) -> None:
        """Request one tick even if paused, so that the user's loop sees a callback's effects."""
        self.pending_step_seconds = self.pending_step_seconds or 0.0

    def pick(self, position: Point) -> None:
        with self.image.ignore_edits():
            self.picked = picking.pick_node(self.scene, self.camera, self.size, position)
        for callback in self.pick_callbacks:
            callback(self.picked)
            self.request_step()

    def clear_stale_pick(self) -> None:
        """Clear `picked` if its node was removed or the scene was replaced."""
        if self.picked is not None and self.image.is_stale(self.get_render_inputs()):
            if self.picked.node not in self.scene.nodes:
                self.picked = None

    def frame_scene(self) -> None:
        self.camera = camera_motion.make_framing_camera(self.camera, self.scene, self.size)

    def screenshot(self, path: str | os.PathLike[str] | None = None) -> Path:
        if path is None:
            names = (Path(f"screenshot-{number:03}.png") for number in itertools.count(1))
            path = next(name for name in names if not name.exists())
        target = write.validate_image_path(path)
        frame = self.image.render_full_resolution(
            self.get_render_inputs(), self.is_live and not self.is_paused
        )
        frame.save(target)
        return target
