"""Creates a model's cameras."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ti_render.apps.batch.job import BatchJob
from ti_render.core import transforms, validation
from ti_render.core.errors import Error
from ti_render.core.validation import Array, Size
from ti_render.lighting.automatic import contains_eye
from ti_render.scene.axes import MODEL_AXES
from ti_render.scene.cameras import framing
from ti_render.scene.cameras.ground_shadows import compute_framed_support
from ti_render.scene.cameras.models import DEFAULT_SIZE, Camera
from ti_render.scene.materials import ShadowCatcher
from ti_render.scene.scene import Scene
from ti_render.scene.simplified_scene import simplify_scene

_DIRECTIONS_PER_CHUNK = 16
MAX_VIEW_COUNT = 100_000
_POSE_SAMPLE_COUNT = 24  # times in a clip at which the model's extent is measured


def validate_camera_list(value: Any, name: str) -> list[Camera]:
    is_sequence = isinstance(value, Sequence)
    cameras = validation.validate_bounded_list(value, name, MAX_VIEW_COUNT) if is_sequence else []
    if not cameras or not all(isinstance(each, Camera) for each in cameras):
        raise Error(
            f"{name} must be a list of one or more cameras, not {validation.describe_value(value)}"
        )
    return cameras


def get_camera_state(scene: Scene) -> object:
    """Return a value that changes when the scene's first camera is replaced or edited."""
    return [(camera, camera.revision) for camera in scene.cameras[:1]]


def select_default_camera(scene: Scene, size: Size) -> list[Camera]:
    """A `views` function: the scene's first camera, or else one that frames it."""
    return [framing.resolve_camera_and_size(scene, None, size)[0]]


def create_cameras(
    scene: Scene, job: BatchJob, is_animated: bool, file_camera: object
) -> list[Camera]:
    """The cameras are shared by all frames, and do not depend on which frames are requested.

    `file_camera` is `get_camera_state` from before `prepare`. A still image uses the scene's first
    camera only if `prepare` has set it or it is in a room, since a file's is often a close-up.
    """
    size = job.renderer.size or DEFAULT_SIZE
    if callable(job.views):
        return validate_camera_list(job.views(scene, size), "the result of views")
    if not isinstance(job.views, int):
        return list(job.views)
    if job.views == 1 and not job.framing_options:
        if scene.cameras and (
            is_animated or get_camera_state(scene) != file_camera or _is_camera_in_room(scene)
        ):
            return select_default_camera(scene, size)
    if job.views == 1 and not is_animated:
        options = dict(job.framing_options)
        if options.keys() <= {"margin"}:
            options["azimuth"], options["elevation"] = framing.choose_default_angles(scene)
        return [framing.framing_camera(scene, size, **options)]
    return _create_orbit_cameras(scene, job, job.views, size, is_animated)


def _is_camera_in_room(scene: Scene) -> bool:
    """Return whether the first camera is among five or six walls, which hide what is inside."""
    surfaces = simplify_scene(scene.placement())
    return (
        surfaces is not None
        and contains_eye(surfaces.bounds, scene.cameras[0].view_from_world())
        and bool((surfaces.compute_wall_coverage() > 0.5).sum() >= 5)
    )


def _create_orbit_cameras(
    scene: Scene, job: BatchJob, view_count: int, size: Size, is_animated: bool
) -> list[Camera]:
    """Space cameras around the model's centre, at the minimum distance that frames it in all."""
    framing_options = {"azimuth": 35.0, "elevation": 20.0, "fov": 30.0, **job.framing_options}
    axes = MODEL_AXES[scene.up]
    tan_half_fov = math.tan(
        math.radians(framing_options["fov"]) / 2
    ) * framing.convert_margin_to_fill(framing_options.get("margin"))
    azimuths = framing_options["azimuth"] + 360 * np.arange(view_count) / view_count
    eye_directions = [
        axes.compute_eye_direction(azimuth, framing_options["elevation"]) for azimuth in azimuths
    ]

    # A point p is inside a frustum plane if the distance is at least side . (p - center).
    sides: list[Array] = []
    view_rotations: list[Array] = []
    for backward in eye_directions:
        right, up, _ = transforms.compute_look_at_matrix(backward, 0 * backward, axes.up)[:3, :3]
        view_rotations.append(np.array([right, up, backward]))
        horizontal, vertical = right / (tan_half_fov * size[0] / size[1]), up / tan_half_fov
        sides += [
            backward + horizontal,
            backward - horizontal,
            backward + vertical,
            backward - vertical,
            1.1 * backward,
        ]
    directions = np.vstack([np.eye(3), -np.eye(3), sides])
    poses = _iterate_poses(scene, job.clip) if is_animated else [None]
    support = np.max([_compute_support(scene, directions, view_rotations) for _ in poses], axis=0)
    support = np.where(np.isfinite(support), support, 0)
    center = (support[:3] - support[3:6]) / 2
    distance = float((support[6:] - directions[6:] @ center).max())
    if distance <= 1e-12 * np.abs(center).max():  # the scene is a single point
        distance = max(1.0, 1e-6 * np.abs(center).max())
    return [
        Camera.perspective(center + distance * backward, center, axes.up, framing_options["fov"])
        for backward in eye_directions
    ]


def _compute_support(scene: Scene, directions: Array, view_rotations: list[Array]) -> Array:
    """`directions` are the six axes, and then each view's sides, which include ground shadows.

    They are taken in chunks, since memory use is the direction count times the vertex count.
    """
    if any(isinstance(mesh.material, ShadowCatcher) for mesh in scene.placement().meshes):
        views = zip(view_rotations, np.split(directions[6:], len(view_rotations)), strict=True)
        sides = [compute_framed_support(scene, *view) for view in views]
        return np.concatenate([scene.placement().compute_support(directions[:6]), *sides])
    chunks = np.array_split(directions, -(-len(directions) // _DIRECTIONS_PER_CHUNK))
    return np.concatenate([scene.placement().compute_support(chunk) for chunk in chunks])


def _iterate_poses(scene: Scene, clip: int | str) -> Iterator[None]:
    scene.pose(0, clip)  # raises if there is no such clip
    named_clips = [each for each in scene.animations if each.name == clip]
    clips = named_clips if isinstance(clip, str) else [scene.animations[clip]]
    for time in np.linspace(0, max(each.duration for each in clips), _POSE_SAMPLE_COUNT):
        scene.pose(time, clip)
        yield
