"""Captures the radiance around a point, for reflections and image-based lighting."""

import numpy as np
from numpy.typing import ArrayLike

from ti_render.core import validation
from ti_render.core.validation import Array
from ti_render.imaging import equirect
from ti_render.imaging.cubemap import FACE_AXES
from ti_render.lighting.automatic import get_automatic_lighting
from ti_render.lighting.scene_lighting import get_studio_rig
from ti_render.rendering.renderer import Renderer
from ti_render.rendering.settings import Method
from ti_render.scene.axes import MODEL_AXES
from ti_render.scene.cameras.models import Camera
from ti_render.scene.environment import Environment
from ti_render.scene.light_sources import has_user_lighting
from ti_render.scene.lights import DirectionalLight
from ti_render.scene.photos import BackgroundImage
from ti_render.scene.scene import Scene

_validate_face_size = validation.make_int_validator(1, 4096)


def capture_cube(
    scene: Scene, position: ArrayLike, size: int = 256, method: Method | None = None
) -> Array:
    """6 x size x size x 3 radiance: the faces that `Environment.from_cube` takes.

    Their +Y is the scene's `up`. A scene with no `background` shows its environment, or else its
    ambient light. Hide whatever stands at `position` first.
    """
    validation.make_type_validator(Scene)(scene, "scene")
    eye = validation.validate_vec3(position, "position")
    capture_scene = _make_capture_scene(scene, eye)
    renderer, faces = Renderer((_validate_face_size(size, "size"),) * 2, method), []
    for forward, _, down in FACE_AXES @ np.array(MODEL_AXES[scene.up]):
        camera = Camera.perspective(eye, eye + forward, -down, fov=90)
        radiance = renderer.render(capture_scene, camera, ("radiance",)).radiance
        faces.append(radiance[:, ::-1].clip(0))  # a cube map's faces are as seen from outside
    return np.stack(faces)


def capture_environment(
    scene: Scene, position: ArrayLike, size: int = 256, method: Method | None = None
) -> Environment:
    """`capture_cube` as an `Environment`, for a scene with the same `up`."""
    return Environment.from_cube(capture_cube(scene, position, size, method))


def capture_sphere_map(
    scene: Scene, position: ArrayLike, size: int = 256, method: Method | None = None
) -> Array:
    """size x size x 3 radiance: the mirror ball that `Environment.from_sphere_map` takes."""
    pixels = capture_environment(
        scene, position, -(-_validate_face_size(size, "size") // 2), method
    ).pixels
    down, x = (np.mgrid[:size, :size] + 0.5) * (2 / size) - 1
    z = np.sqrt((1 - x * x - down * down).clip(0))
    reflected = np.stack([2 * z * x, -2 * z * down, 2 * z * z - 1], axis=-1)
    return equirect.sample_radiance(pixels, reflected).astype(np.float32)


def _make_capture_scene(scene: Scene, eye: Array) -> Scene:
    """Wrap `scene` so that its environment is visible and all six faces share the same lights."""
    capture_scene = Scene(scene.background, scene.ambient, scene.environment, up=scene.up)
    capture_scene.add(scene)
    automatic, view_from_world = get_automatic_lighting(scene), np.eye(4)
    view_from_world[:3, 3] = -eye
    if automatic.has_studio_in_view(view_from_world):  # otherwise it would rotate with each face
        capture_scene.environment, key_light = get_studio_rig(automatic.exposure)
        capture_scene.add(key_light, rotation=np.array(MODEL_AXES[scene.up]).T)
    elif not has_user_lighting(scene):  # so that the wrapper is not metered again
        capture_scene.add(DirectionalLight(intensity=0, shadows=False))
    if isinstance(capture_scene.background, BackgroundImage | None):
        capture_scene.background = capture_scene.environment or capture_scene.ambient
    return capture_scene
