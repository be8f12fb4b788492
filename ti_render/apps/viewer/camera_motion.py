"""Interactive camera motion: orbit, look, fly, pan, zoom and framing."""

import math

import numpy as np

from ti_render.core import transforms
from ti_render.core.validation import Array, Size
from ti_render.scene.axes import MODEL_AXES
from ti_render.scene.cameras import framing
from ti_render.scene.cameras.framing import LookAtCamera
from ti_render.scene.cameras.models import Camera, OrthographicCamera, PerspectiveCamera
from ti_render.scene.scene import Scene

_ORBIT_DEGREES_PER_HEIGHT = 240.0  # for a drag of one window height
_LOOK_DEGREES_PER_HEIGHT = 70.0
_FRAME_FILL = 0.8  # fraction of the window; the rest is a margin for the overlay
_ZOOM_PER_STEP = 1.12
_MAX_ELEVATION_DEGREES = 89.0  # at 90 the view would flip
_LEVEL_TOLERANCE = 1e-4  # radians; allows for a pose stored in float32
_DISTANCE_RANGE = (1e-12, 1e15)


def orbit_camera(camera: LookAtCamera, drag: Array) -> None:
    """Rotate the eye about the target. `drag` is (right, up) in window heights."""
    camera.eye = camera.target + _rotate_eye_offset(camera, drag * _ORBIT_DEGREES_PER_HEIGHT)


def look_camera(camera: LookAtCamera, drag: Array) -> None:
    """Rotate the target about the eye, in the direction of `drag`."""
    camera.target = camera.eye - _rotate_eye_offset(camera, drag * _LOOK_DEGREES_PER_HEIGHT)


def fly_camera(camera: LookAtCamera, step: Array) -> None:
    """Translate by `step`: (right, `camera.up`, forward) in world units."""
    right, _, back = camera.view_from_world()[:3, :3]
    translation = step @ np.array([right, transforms.normalize(camera.up), -back])
    camera.eye, camera.target = camera.eye + translation, camera.target + translation


def center_camera_on(camera: LookAtCamera, point: Array) -> None:
    """Translate in the view plane to centre `point`, and make it the orbit target."""
    back = camera.view_from_world()[2, :3]
    if (depth := (camera.eye - point) @ back) > 0:
        camera.eye, camera.target = point + depth * back, point


def make_framing_camera(camera: Camera, scene: Scene, size: Size) -> LookAtCamera:
    """Return an upright camera that frames `scene` from the same direction as `camera`."""
    axes, back = MODEL_AXES[scene.up], transforms.normalize(camera.view_from_world()[2, :3])
    elevation = math.degrees(math.asin(np.clip(back @ axes.up, -1, 1)))
    framed = framing.framing_camera(
        scene,
        size,
        azimuth=compute_azimuth_degrees(camera, scene),
        elevation=float(np.clip(elevation, -_MAX_ELEVATION_DEGREES, _MAX_ELEVATION_DEGREES)),
        fov=camera.fov if isinstance(camera, PerspectiveCamera) else 30.0,
        fill=_FRAME_FILL,
    )
    if not isinstance(camera, OrthographicCamera):
        framed.aperture = camera.aperture
        return framed
    orthographic = Camera.orthographic(framed.eye, framed.target, axes.up, camera.height)
    return framing.fit_camera_to_scene(orthographic, size, scene, _FRAME_FILL)


def level_camera(camera: Camera, scene: Scene) -> None:
    """Replace a pitched `camera.up` with the scene's up axis, if the view stays the same.

    A model file's camera has an `up` that is pitched with it, and orbiting about that would roll
    the horizon.
    """
    if isinstance(camera, LookAtCamera):
        scene_up = MODEL_AXES[scene.up].up
        right, up, _ = camera.view_from_world()[:3, :3]
        is_tilted = np.allclose(transforms.normalize(camera.up), up, atol=_LEVEL_TOLERANCE)
        if is_tilted and abs(right @ scene_up) < _LEVEL_TOLERANCE and up @ scene_up > 0.02:
            camera.up = scene_up


def compute_azimuth_degrees(camera: Camera, scene: Scene) -> float:
    """Return the camera's angle about the up axis, measured from the model's front."""
    axes, back = MODEL_AXES[scene.up], camera.view_from_world()[2, :3]
    return math.degrees(math.atan2(back @ axes.right, back @ axes.front))


def pan_camera(camera: LookAtCamera, drag: Array) -> None:
    """Translate in the view plane, so that the target point follows `drag`."""
    if isinstance(camera, OrthographicCamera):
        height = camera.height
    else:
        height = 2 * math.dist(camera.eye, camera.target) * math.tan(math.radians(camera.fov) / 2)
    translation = drag * height @ camera.view_from_world()[:2, :3]
    camera.eye, camera.target = camera.eye - translation, camera.target - translation


def zoom_camera(camera: LookAtCamera, scroll_steps: float) -> None:
    factor = _ZOOM_PER_STEP**-scroll_steps
    if isinstance(camera, OrthographicCamera):
        camera.height = np.clip(camera.height * factor, *_DISTANCE_RANGE)
    else:
        offset = camera.eye - camera.target
        min_distance = max(_DISTANCE_RANGE[0], 1e-12 * np.abs(camera.target).max())
        distance = np.clip(math.hypot(*offset) * factor, min_distance, _DISTANCE_RANGE[1])
        camera.eye = camera.target + transforms.normalize(offset) * distance


def _rotate_eye_offset(camera: LookAtCamera, degrees: Array) -> Array:
    """Return `eye - target` after a rotation by `degrees`, which is (yaw, pitch)."""
    up, offset = transforms.normalize(camera.up), camera.eye - camera.target
    elevation = math.degrees(math.asin(np.clip(transforms.normalize(offset) @ up, -1, 1)))
    yaw, pitch = degrees
    tilt = elevation - np.clip(elevation - pitch, -_MAX_ELEVATION_DEGREES, _MAX_ELEVATION_DEGREES)
    right = camera.view_from_world()[0, :3]
    return (transforms.rotation(up, -yaw) @ transforms.rotation(right, tilt)).apply(offset)
