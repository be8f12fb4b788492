"""The classical planar projections, oriented by `scene.up` and fitted to the scene.

Angles are in degrees: `azimuth` about the up axis from the front, and `elevation` above the
horizon. `fill` is the fraction of the image that the scene spans.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from ti_render.core import transforms, validation
from ti_render.core.validation import Array
from ti_render.projections.view_plane import ViewPlaneCamera
from ti_render.scene.axes import MODEL_AXES, ModelAxes
from ti_render.scene.scene import Scene

_SIDE_ANGLES = {  # azimuth and elevation
    "front": (0, 0),
    "back": (180, 0),
    "right": (90, 0),
    "left": (-90, 0),
    "top": (0, 90),
    "bottom": (0, -90),
}

_DEFAULT_FILL = 0.88
_BISECTION_STEPS = 16
_validate_angle = validation.make_float_validator()
_validate_off_axis_angle = validation.make_float_validator(-80, 80)


def elevation(scene: Scene, side: str = "front", *, fill: float = _DEFAULT_FILL) -> ViewPlaneCamera:
    """An orthographic view of the `front`, `back`, `left`, `right`, `top` or `bottom`."""
    side = validation.make_choice_validator(*_SIDE_ANGLES)(side, "side")
    return trimetric(scene, *_SIDE_ANGLES[side], fill=fill)


def isometric(scene: Scene, *, fill: float = _DEFAULT_FILL) -> ViewPlaneCamera:
    """An orthographic view from the front, right and top, with equal scales on all three axes."""
    return dimetric(scene, 1.0, fill=fill)


def dimetric(scene: Scene, ratio: float = 0.5, *, fill: float = _DEFAULT_FILL) -> ViewPlaneCamera:
    """An orthographic view with equal width and height scales, and `ratio` times that in depth."""
    ratio = validation.make_float_validator(0, math.sqrt(2), strict=True)(ratio, "ratio")
    sine = ratio / math.sqrt(2 + ratio**2)  # the three squared scale factors sum to 2
    elevation_radians = math.asin(sine)
    return trimetric(
        scene,
        math.degrees(math.asin(math.tan(elevation_radians))),
        math.degrees(elevation_radians),
        fill=fill,
    )


def trimetric(
    scene: Scene, azimuth: float = 30.0, elevation: float = 20.0, *, fill: float = _DEFAULT_FILL
) -> ViewPlaneCamera:
    """An orthographic view from any direction. In general the three axes' scales differ."""
    return _fit_parallel_camera(
        scene, _compute_plane_axes(scene, azimuth, elevation), np.zeros(2), fill
    )


def oblique(
    scene: Scene, ratio: float, degrees: float = 45.0, *, fill: float = _DEFAULT_FILL
) -> ViewPlaneCamera:
    """A parallel view with an undistorted front. Depth recedes at `degrees`, scaled by `ratio`."""
    angle = math.radians(_validate_angle(degrees, "degrees"))
    ratio = validation.make_float_validator(0, 100)(ratio, "ratio")
    shear = ratio * np.array([math.cos(angle), math.sin(angle)])
    return _fit_parallel_camera(scene, _compute_plane_axes(scene, 0, 0), shear, fill)


def cavalier(
    scene: Scene, degrees: float = 45.0, *, fill: float = _DEFAULT_FILL
) -> ViewPlaneCamera:
    """An oblique view with depth at full scale."""
    return oblique(scene, 1.0, degrees, fill=fill)


def cabinet(scene: Scene, degrees: float = 45.0, *, fill: float = _DEFAULT_FILL) -> ViewPlaneCamera:
    """An oblique view with depth at half scale."""
    return oblique(scene, 0.5, degrees, fill=fill)


def one_point(
    scene: Scene,
    azimuth: float = 25.0,
    elevation: float = 20.0,
    *,
    distance: float = 1.5,
    fill: float = _DEFAULT_FILL,
) -> ViewPlaneCamera:
    """A perspective whose view plane is parallel to the front, so only the depth axis converges.

    The eye is `distance` scene diagonals from the scene's centre, measured along the plane's
    normal.
    """
    eye_direction = _get_model_axes(scene).compute_eye_direction(
        _validate_off_axis_angle(azimuth, "azimuth"),
        _validate_off_axis_angle(elevation, "elevation"),
    )
    return _fit_perspective_camera(
        scene, _compute_plane_axes(scene, 0, 0), eye_direction, distance, fill
    )


def two_point(
    scene: Scene,
    azimuth: float = 35.0,
    elevation: float = 20.0,
    *,
    distance: float = 1.5,
    fill: float = _DEFAULT_FILL,
) -> ViewPlaneCamera:
    """As `one_point`, but the view plane rotates with `azimuth`. Verticals stay parallel."""
    plane_axes = _compute_plane_axes(scene, azimuth, 0)
    eye_direction = _get_model_axes(scene).compute_eye_direction(
        azimuth, _validate_off_axis_angle(elevation, "elevation")
    )
    return _fit_perspective_camera(scene, plane_axes, eye_direction, distance, fill)


def three_point(
    scene: Scene,
    azimuth: float = 35.0,
    elevation: float = 30.0,
    *,
    distance: float = 1.5,
    fill: float = _DEFAULT_FILL,
) -> ViewPlaneCamera:
    """As `one_point`, but the plane faces the eye, so all three axes converge."""
    plane_axes = _compute_plane_axes(scene, azimuth, elevation)
    return _fit_perspective_camera(scene, plane_axes, plane_axes[2], distance, fill)


NAMED: dict[str, Callable[..., ViewPlaneCamera]] = {
    **{side: functools.partial(elevation, side=side) for side in _SIDE_ANGLES},
    "isometric": isometric,
    "dimetric": dimetric,
    "trimetric": trimetric,
    "cavalier": cavalier,
    "cabinet": cabinet,
    "one-point": one_point,
    "two-point": two_point,
    "three-point": three_point,
}
"""The camera factories by `--projection` name. Each takes a scene."""


def _get_model_axes(scene: Scene) -> ModelAxes:
    return MODEL_AXES[validation.make_type_validator(Scene)(scene, "scene").up]


def _compute_plane_axes(scene: Scene, azimuth: float, elevation: float) -> Array:
    """Return the view plane's u, v and n axes in world space, as the rows of a 3x3 array."""
    azimuth, elevation = (
        _validate_angle(azimuth, "azimuth"),
        _validate_angle(elevation, "elevation"),
    )
    normal, up = (
        _get_model_axes(scene).compute_eye_direction(azimuth, elevation + offset)
        for offset in (0, 90)
    )
    return np.array([transforms.cross(up, normal), up, normal])


def _compute_center_and_diagonal(scene: Scene) -> tuple[Array, float]:
    scene.refresh()
    low, high = scene.bounds
    return (low + high) / 2, math.dist(low, high) or 1.0


def _fit_window(extents: Array, diagonal: float, fill: float) -> Array:
    """Return (u_min, u_max, v_min, v_max), from the scene's `extents` along +u, +v, -u and -v."""
    high, low = np.where(np.isfinite(extents), extents, 0).reshape(2, 2) * [[1], [-1]]
    half_size = (high - low) / 2 if (high - low).max() > 0 else np.full(2, diagonal)
    half_size = np.maximum(half_size, 1e-6 * half_size.max())  # a flat scene may be seen edge-on
    half_size = half_size / validation.validate_positive(fill, "fill")
    return np.asarray(((low + high)[:, None] / 2 + half_size[:, None] * (-1, 1)).ravel())


def _fit_parallel_camera(
    scene: Scene, plane_axes: Array, shear: Array, fill: float
) -> ViewPlaneCamera:
    """`shear` is the change in u and v along a projector, for each unit of n."""
    scene_center, diagonal = _compute_center_and_diagonal(scene)
    projected_axes = plane_axes[:2] - np.outer(shear, plane_axes[2])
    directions = np.vstack([projected_axes, -projected_axes])
    window = _fit_window(
        scene.placement().compute_support(directions) - directions @ scene_center, diagonal, fill
    )
    center = (*(window.reshape(2, 2).mean(axis=1) + shear * diagonal), diagonal)
    return ViewPlaneCamera(
        scene_center, plane_axes[2], plane_axes[1], window, center, parallel=True
    )


def _fit_perspective_camera(
    scene: Scene, plane_axes: Array, eye_direction: Array, distance: float, fill: float
) -> ViewPlaneCamera:
    scene_center, diagonal = _compute_center_and_diagonal(scene)
    # Beyond half the diagonal, the eye is outside the scene's bounding sphere.
    depth = validation.make_float_validator(0.5, strict=True)(distance, "distance") * diagonal
    center = plane_axes @ eye_direction * depth / (plane_axes[2] @ eye_direction)
    eye, directions = (
        scene_center + center @ plane_axes,
        np.vstack([plane_axes[:2], -plane_axes[:2]]),
    )

    # Bisect on each edge of the window, until its frustum plane is tangent to the scene.
    offsets = np.concatenate([center[:2], -center[:2]])
    max_extent = (diagonal + np.abs(offsets)) * diagonal / (2 * depth - diagonal) + diagonal
    low, high = -max_extent, max_extent
    for _ in range(_BISECTION_STEPS):
        extents = (low + high) / 2
        frustum_normals = directions + np.outer((extents - offsets) / depth, plane_axes[2])
        intersects_scene = (
            scene.placement().compute_support(frustum_normals) > frustum_normals @ eye
        )
        low, high = (
            np.where(intersects_scene, extents, low),
            np.where(intersects_scene, high, extents),
        )
    return ViewPlaneCamera(
        scene_center, plane_axes[2], plane_axes[1], _fit_window(high, diagonal, fill), center
    )
