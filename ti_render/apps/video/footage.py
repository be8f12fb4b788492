"""The frames of a turntable or an animation, rendered lazily."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ti_render.apps.video.save import DEFAULT_FPS
from ti_render.core import transforms, validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array, Size
from ti_render.film.frame import Frame
from ti_render.lighting.exposure import AutomaticExposure
from ti_render.raster.method import Raster
from ti_render.rendering.renderer import Renderer
from ti_render.rendering.settings import resolve_method_exposure
from ti_render.scene.axes import MODEL_AXES
from ti_render.scene.cameras import framing
from ti_render.scene.cameras.ground_shadows import compute_framed_support
from ti_render.scene.cameras.models import Camera
from ti_render.scene.scene import Scene

_SECONDS_PER_TURN = 4.0
_MAX_FRAME_COUNT = 10**7
_FILL = 0.92  # fraction of the image; a moving scene spans it only in some frames
_FIT_SAMPLES_PER_TURN = 48  # between samples, a static scene extends at most 0.2% further


def turntable(
    scene: Scene, camera: Camera | None = None, renderer: Renderer | None = None, **options: Any
) -> "Footage":
    """One revolution around the scene, as a seamless loop. `options` are those of `Footage`."""
    return Footage(scene, camera, renderer, **{"turns": 1, **options})


def animate(
    scene: Scene, camera: Camera | None = None, renderer: Renderer | None = None, **options: Any
) -> "Footage":
    """The scene's first clip, or another `clip`. `options` are those of `Footage`."""
    return Footage(scene, camera, renderer, **{"clip": 0, **options})


class Footage:
    """A frame sequence for `save_video`. It has a `len`, and renders as it is iterated over.

    Args:
        camera: By default the scene's first, or else one that frames the scene throughout.
        renderer: The size, method and tone map. By default, `Renderer()`.
        turns: The camera's revolutions about the up axis through its target.
        clip: The animation to play, by index or name. It loops, and leaves the scene posed.
        start: The clip's time in the first frame.
        duration: In seconds. By default the clip's, or 4 for each turn, rounded to full loops.
        shutter: The exposure time in seconds, for motion blur. It needs a ray tracer.
        fit: Keep only the given camera's direction and lens, and frame the scene throughout.
        margin: The fraction of the image that stays free on each side, wherever the scene is
            framed. By default 0.04.
    """

    def __init__(
        self,
        scene: Scene,
        camera: Camera | None = None,
        renderer: Renderer | None = None,
        *,
        turns: float = 0,
        clip: int | str | None = None,
        start: float = 0.0,
        duration: float | None = None,
        fps: float = DEFAULT_FPS,
        shutter: float = 0.0,
        fit: bool = False,
        margin: float | None = None,
    ) -> None:
        self._scene, self._clip = validation.make_type_validator(Scene)(scene, "scene"), clip
        renderer = renderer or Renderer()
        self._renderer = validation.make_type_validator(Renderer)(renderer, "renderer")
        self._turns = validation.make_float_validator()(turns, "turns")
        self._start = validation.make_float_validator()(start, "start")
        self._fps = validation.validate_positive(fps, "fps")
        self._shutter = validation.make_float_validator(0)(shutter, "shutter")
        if self._shutter and isinstance(self._renderer.method, Raster):
            raise Error(f"shutter={self._shutter:g} needs method=Whitted() or PathTrace()")
        self._clip_duration = 0.0 if clip is None else _get_clip_duration(scene, clip)
        duration = validation.allow_none(validation.validate_positive)(duration, "duration")
        seconds = duration or self._compute_default_duration()
        if seconds * self._fps > _MAX_FRAME_COUNT:
            raise Error(
                f"{seconds:g} s at {self._fps:g} fps is more than {_MAX_FRAME_COUNT:,} frames"
            )
        self._frame_count = max(round(seconds * self._fps), 1)

        self._pose_scene(0)
        self._camera, size = framing.resolve_camera_and_size(scene, camera, self._renderer.size)
        self._metered_exposure = resolve_method_exposure(
            AutomaticExposure(), scene, renderer.method
        )
        self._pivot: Array | None = None
        if validation.validate_bool(fit, "fit") or (camera is None and not scene.cameras):
            self._fit_camera(size, framing.convert_margin_to_fill(margin, _FILL))
        elif margin is not None:
            raise Error("margin needs fit=True if there is a camera, given or in the scene")
        elif self._turns:
            _require_look_at_camera(self._camera)

    @property
    def fps(self) -> float:
        """Frames per second."""
        return self._fps

    def __len__(self) -> int:
        return self._frame_count

    def __iter__(self) -> Iterator[Frame]:
        return map(self.frame, range(self._frame_count))

    def frame(self, index: int, progress: Callable[[float], object] | None = None) -> Frame:
        """Render one frame. `progress` is as for `Renderer.render`."""
        index = validation.make_int_validator(0, self._frame_count - 1)(index, "index")
        camera = copy.copy(self._camera) if self._turns else self._camera

        def apply_motion(shutter_time: float) -> None:
            self._pose_scene(index, shutter_time)
            if self._turns:
                self._orbit_camera(
                    _require_look_at_camera(camera), self._compute_rotation(index, shutter_time)
                )

        apply_motion(0.0)
        motion = apply_motion if self._shutter else None
        renderer = copy.copy(self._renderer)
        if isinstance(renderer.exposure, AutomaticExposure):
            renderer.exposure += self._metered_exposure  # fixed, even if a clip hides lights
        return renderer.render(self._scene, camera, motion=motion, progress=progress)

    def _compute_default_duration(self) -> float:
        seconds = _SECONDS_PER_TURN * abs(self._turns)
        return (
            max(round(seconds / self._clip_duration), 1) * self._clip_duration
            if self._clip_duration
            else seconds
        )

    def _pose_scene(self, index: int, shutter_time: float = 0.0) -> None:
        """`shutter_time` is in [0, 1]. The clip does not wrap while the shutter is open."""
        if self._clip is not None:
            time = (
                (self._start + index / self._fps) % self._clip_duration
                if self._clip_duration
                else 0.0
            )
            self._scene.pose(time + shutter_time * self._shutter, self._clip)

    def _compute_rotation(self, index: int, shutter_time: float = 0.0) -> Array:
        """Return the camera's 3x3 rotation: clockwise, as seen from above."""
        fraction = (index + shutter_time * self._shutter * self._fps) / self._frame_count
        up_axis = MODEL_AXES[self._scene.up].up
        return transforms.rotation(up_axis, -360 * self._turns * fraction).matrix

    def _orbit_camera(self, camera: framing.LookAtCamera, rotation: Array) -> None:
        initial_camera = _require_look_at_camera(self._camera)
        pivot = initial_camera.target if self._pivot is None else self._pivot
        camera.eye, camera.target = (
            pivot + rotation @ (p - pivot) for p in (initial_camera.eye, initial_camera.target)
        )
        camera.up = rotation @ initial_camera.up

    def _fit_camera(self, size: Size, fill: float) -> None:
        """Fit the camera to the union of the scene's extents over all frames."""
        self._pivot = pivot = self._scene.bounds.mean(axis=0)
        is_static, view_rotation = self._clip is None, self._camera.view_from_world()[:3, :3]
        step = (
            max(int(self._frame_count / (_FIT_SAMPLES_PER_TURN * abs(self._turns) + 1)), 1)
            if is_static
            else 1
        )

        def compute_support(directions: Array) -> Array:
            max_support = np.full(len(directions), -np.inf)
            for index in range(0, self._frame_count, step):
                for shutter_time in (0, 1) if self._shutter else (0,):
                    self._pose_scene(index, shutter_time)
                    rotation = self._compute_rotation(index, shutter_time)
                    rotated = directions @ rotation.T
                    shift = (directions - rotated) @ pivot
                    support = compute_framed_support(
                        self._scene, view_rotation @ rotation.T, rotated
                    )
                    max_support = np.maximum(max_support, support + shift)
            self._pose_scene(0)
            return max_support

        self._camera = framing.fit_camera(
            _require_look_at_camera(self._camera), size, compute_support, fill
        )


def _get_clip_duration(scene: Scene, clip: int | str) -> float:
    scene.pose(0, clip)  # raises if there is no such clip
    if isinstance(clip, str):
        return max(each.duration for each in scene.animations if each.name == clip)
    return scene.animations[clip].duration


def _require_look_at_camera(camera: Camera) -> framing.LookAtCamera:
    if not isinstance(camera, framing.LookAtCamera):
        raise Error(
            "turns and fit need a camera from Camera.perspective or Camera.orthographic, not a "
            f"{type(camera).__name__}"
        )
    return camera
