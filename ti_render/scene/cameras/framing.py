"""Automatic framing: the default camera of a scene that has none."""

import copy
import functools
import math
from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array, Size
from ti_render.scene.axes import MODEL_AXES
from ti_render.scene.cameras.ground_shadows import compute_framed_support
from ti_render.scene.cameras.models import (
    DEFAULT_SIZE,
    Camera,
    OrthographicCamera,
    PerspectiveCamera,
)
from ti_render.scene.flat_scene import FlattenedScene
from ti_render.scene.light_sources import has_only_model_lighting
from ti_render.scene.scene import Scene
from ti_render.scene.simplified_scene import simplify_scene

LookAtCamera = (
    PerspectiveCamera | OrthographicCamera
)  # not a `type` statement, which isinstance refuses

DEFAULT_FILL = 0.88  # the fraction of the image that a framed scene spans
DEFAULT_ANGLES = 35.0, 20.0  # azimuth and elevation, in degrees

_validate_angle = validation.make_float_validator()
_validate_margin = validation.make_float_validator(0, 0.49)
_wall_coverages: WeakKeyDictionary[FlattenedScene, Array | None] = WeakKeyDictionary()


def resolve_camera_and_size(
    scene: Scene, camera: Camera | None, size: Size | None
) -> tuple[Camera, Size]:
    """Return the camera and the image size, with defaults for those that are `None`."""
    validation.make_type_validator(Scene)(scene, "scene")
    scene.refresh()  # also moves the cameras that are mounted on nodes
    if camera is None and scene.cameras:
        camera = scene.cameras[0]
    if camera is None:
        size, (azimuth, elevation) = size or DEFAULT_SIZE, choose_default_angles(scene)
        return framing_camera(scene, size, azimuth=azimuth, elevation=elevation), size
    validation.make_type_validator(Camera)(camera, "camera")
    return camera, size or camera.size or DEFAULT_SIZE


def choose_default_angles(scene: Scene) -> tuple[float, float]:
    """Return the default camera's azimuth and elevation, in degrees.

    A room with its own light, such as a Cornell box, is dark outside, so it is seen from the front.
    """
    if not has_only_model_lighting(scene):
        return DEFAULT_ANGLES
    flat_scene = scene.placement()
    if flat_scene not in _wall_coverages:
        surfaces = simplify_scene(flat_scene)
        _wall_coverages[flat_scene] = surfaces and surfaces.compute_wall_coverage()
    coverage = _wall_coverages[flat_scene]
    is_room = coverage is not None and is_open_room(coverage, MODEL_AXES[scene.up].front)
    return (0.0, 0.0) if is_room else DEFAULT_ANGLES


def is_open_room(wall_coverage: Array, front: Array) -> bool:
    """Return whether three or more faces of the bounds are walls, but not the one at `front`."""
    is_wall, axis = wall_coverage > 0.5, np.abs(front).argmax()
    return bool(is_wall.sum() >= 3 and not is_wall[int(front[axis] > 0), axis])


def framing_camera(
    scene: Scene,
    size: Size = DEFAULT_SIZE,
    *,
    azimuth: float = DEFAULT_ANGLES[0],
    elevation: float = DEFAULT_ANGLES[1],
    fov: float = 30.0,
    fill: float | None = None,
    margin: float | None = None,
) -> PerspectiveCamera:
    """Return a camera that centres the whole scene and spans `fill` of the image with it.

    The camera is `azimuth` degrees from the model's front and `elevation` degrees above the
    horizon. The scene includes its shadow on a horizontal `ShadowCatcher`. `margin` is the fraction
    of the image that stays free on each side, and so another way to give `fill`: 0.06 by default.
    """
    axes = MODEL_AXES[validation.make_type_validator(Scene)(scene, "scene").up]
    back = axes.compute_eye_direction(
        _validate_angle(azimuth, "azimuth"), _validate_angle(elevation, "elevation")
    )
    camera = Camera.perspective(back, (0, 0, 0), axes.up, fov)
    if fill is None:
        fill = convert_margin_to_fill(margin)
    elif margin is not None:
        raise Error(f"give either fill or margin, not both: fill={fill!r}, margin={margin!r}")
    size = validation.validate_image_size(size, "size")
    return fit_camera_to_scene(camera, size, scene, validation.validate_positive(fill, "fill"))


def convert_margin_to_fill(
    margin: float | None, default_fill: float = DEFAULT_FILL, name: str = "margin"
) -> float:
    """Validate the argument `name`, and return the fraction of the image that it leaves."""
    return default_fill if margin is None else 1 - 2 * _validate_margin(margin, name)


def fit_camera_to_scene[CameraType: LookAtCamera](
    camera: CameraType, size: Size, scene: Scene, fill: float = DEFAULT_FILL
) -> CameraType:
    """As `fit_camera`, for `scene` and its shadow on the ground."""
    view_rotation = camera.view_from_world()[:3, :3]
    compute_support = functools.partial(compute_framed_support, scene, view_rotation)
    return fit_camera(camera, size, compute_support, fill)


def fit_camera[CameraType: LookAtCamera](
    camera: CameraType,
    size: Size,
    compute_support: Callable[[Array], Array],
    fill: float = DEFAULT_FILL,
) -> CameraType:
    """Return a copy of `camera`, translated so that a scene is centred and spans `fill` of the
    image.

    `compute_support` is the scene's support function: its extent along each of Dx3 directions.
    """
    right, up, back = basis = camera.view_from_world()[:3, :3]
    tan_half_fov = (
        math.tan(math.radians(camera.fov) / 2) if isinstance(camera, PerspectiveCamera) else 0
    )
    half_extents = np.array([size[0] / size[1], 1]) * fill  # in units of half the image height

    # Translate each side plane of the frustum until it touches the scene.
    plane_normals = (
        np.array([right, up, -right, -up]) + np.tile(tan_half_fov * half_extents, 2)[:, None] * back
    )
    support, fitted = compute_support(np.vstack([plane_normals, back, -back])), copy.copy(camera)
    if not np.isfinite(support).all():  # the scene is empty
        return fitted
    max_z, min_z = support[4], -support[5]
    center_xy, center_z = (support[:2] - support[2:4]) / 2, (max_z + min_z) / 2
    half_height = max((support[:2] + support[2:4]) / (2 * half_extents))
    tangent_eye_z = half_height / tan_half_fov if tan_half_fov else max_z + 2 * half_height
    eye_z = max(tangent_eye_z, max_z + (max_z - min_z) / 10)
    if eye_z - center_z <= 1e-12 * abs(center_z):  # the scene is a single point
        eye_z = center_z + max(1.0, 1e-6 * abs(center_z))
    fitted.eye, fitted.target = (*center_xy, eye_z) @ basis, (*center_xy, center_z) @ basis
    fitted.near = fitted.far = None
    if isinstance(fitted, OrthographicCamera) and half_height > 0:
        fitted.height = 2 * half_height
    return fitted
