"""Creates the camera that the camera options describe."""

import math
from typing import Any

import ti_render as tr
from ti_render.apps.cli.options import CameraOptions
from ti_render.core import validation
from ti_render.core.validation import Array, Size
from ti_render.scene.axes import MODEL_AXES
from ti_render.scene.cameras import framing
from ti_render.scene.cameras.models import DEFAULT_SIZE, OrthographicCamera, PerspectiveCamera


def create_camera(scene: tr.Scene, camera_options: CameraOptions, size: Size | None) -> tr.Camera:
    """Return one of the file's cameras, one at `--eye`, or one that frames the scene."""
    camera = _create_posed_camera(scene, camera_options, size)
    if camera_options.aperture is not None:
        camera.aperture = validation.make_float_validator(0)(camera_options.aperture, "--aperture")
    if camera_options.focus is not None:
        if camera_options.aperture is None:
            raise tr.Error("--focus needs --aperture: a pinhole camera has no depth of field")
        camera.focus = validation.validate_positive(camera_options.focus, "--focus")
    return camera


def is_auto_framed(scene: tr.Scene, camera_options: CameraOptions) -> bool:
    """Whether the camera's position comes from automatic framing."""
    return (
        camera_options.eye is camera_options.target is camera_options.projection is None
        and not _uses_file_camera(scene, camera_options)
    )


def _uses_file_camera(scene: tr.Scene, camera_options: CameraOptions) -> bool:
    if camera_options.camera is not None:
        return camera_options.camera != "auto"
    pose_options = (
        camera_options.azimuth,
        camera_options.elevation,
        camera_options.eye,
        camera_options.target,
        camera_options.margin,
    )
    return bool(scene.cameras) and all(each is None for each in pose_options)


def _create_posed_camera(
    scene: tr.Scene, camera_options: CameraOptions, size: Size | None
) -> tr.Camera:
    fill = framing.convert_margin_to_fill(camera_options.margin, name="--margin")
    if camera_options.projection is not None:
        return _create_named_projection(scene, camera_options, fill)
    if camera_options.margin is not None and (
        camera_options.eye is not None or camera_options.camera not in (None, "auto")
    ):
        raise tr.Error("--margin cannot be combined with --eye or one of the file's cameras")
    eye, target = (
        _parse_point(camera_options.eye, "--eye"),
        _parse_point(camera_options.target, "--target"),
    )
    fov = validation.allow_none(validation.make_float_validator(0, 180, strict=True))(
        camera_options.fov, "--fov"
    )
    lens_options = {} if fov is None else {"fov": fov}
    has_angles = camera_options.azimuth is not None or camera_options.elevation is not None
    has_pose_options = has_angles or eye is not None or target is not None
    if eye is not None and (has_angles or camera_options.camera is not None):
        raise tr.Error("--eye cannot be combined with --azimuth, --elevation or --camera")
    if has_pose_options and camera_options.camera not in (None, "auto"):
        raise tr.Error(
            f"--camera {camera_options.camera} cannot be combined with --azimuth, --elevation or "
            "--target"
        )

    if _uses_file_camera(scene, camera_options):
        camera = _select_file_camera(scene, camera_options.camera, fov)
    elif eye is not None:
        target = scene.bounds.mean(axis=0) if target is None else target
        camera = tr.Camera.perspective(eye, target, MODEL_AXES[scene.up].up, **lens_options)
    else:
        size = size or DEFAULT_SIZE
        camera = _create_framing_camera(scene, camera_options, size, {**lens_options, "fill": fill})
        if target is not None:
            camera.eye, camera.target = camera.eye + target - camera.target, target
        elif camera_options.orthographic:
            return framing.fit_camera_to_scene(_convert_to_orthographic(camera), size, scene, fill)
    if camera_options.orthographic and isinstance(camera, PerspectiveCamera):
        return _convert_to_orthographic(camera)
    return camera


def _create_named_projection(
    scene: tr.Scene, camera_options: CameraOptions, fill: float
) -> tr.Camera:
    name = validation.make_choice_validator(*tr.projections.NAMED)(
        camera_options.projection, "--projection"
    )
    accepts_angles = name == "trimetric" or name.endswith("-point")
    all_angles = (
        {"azimuth": camera_options.azimuth, "elevation": camera_options.elevation}
        if accepts_angles
        else {}
    )
    angles: dict[str, Any] = {key: value for key, value in all_angles.items() if value is not None}
    if camera_options != CameraOptions(
        projection=name,
        aperture=camera_options.aperture,
        focus=camera_options.focus,
        margin=camera_options.margin,
        **angles,
    ):
        exceptions = " than --azimuth and --elevation" if accepts_angles else ""
        raise tr.Error(f"--projection {name} takes no other camera options{exceptions}")
    return tr.projections.NAMED[name](scene, **angles, fill=fill)


def _select_file_camera(scene: tr.Scene, index: str | None, fov: float | None) -> tr.Camera:
    cameras_by_index = {str(number): each for number, each in enumerate(scene.cameras)}
    if (index := "0" if index is None else index) not in cameras_by_index:
        valid_choices = (
            f"auto or from 0 to {len(cameras_by_index) - 1}"
            if cameras_by_index
            else "auto (the file has none)"
        )
        raise tr.Error(f"--camera must be {valid_choices}, not {index!r}")
    camera = cameras_by_index[index]  # not a copy, which would not follow its animated node
    if fov is not None:
        if not isinstance(camera, PerspectiveCamera):
            raise tr.Error(f"--fov needs a perspective camera, which camera {index} is not")
        camera.fov = fov
    return camera


def _create_framing_camera(
    scene: tr.Scene, camera_options: CameraOptions, size: Size, lens_options: dict[str, float]
) -> PerspectiveCamera:
    angles = {
        name: validation.make_float_validator()(degrees, f"--{name}")
        for name, degrees in (
            ("azimuth", camera_options.azimuth),
            ("elevation", camera_options.elevation),
        )
        if degrees is not None
    }
    if not angles:
        angles["azimuth"], angles["elevation"] = framing.choose_default_angles(scene)
    return tr.framing_camera(scene, size, **angles, **lens_options)


def _convert_to_orthographic(source: PerspectiveCamera) -> OrthographicCamera:
    """Return an orthographic camera with the same view height as `source` has at its target."""
    height = 2 * math.dist(source.eye, source.target) * math.tan(math.radians(source.fov) / 2)
    camera = tr.Camera.orthographic(
        source.eye, source.target, source.up, height, source.near, source.far
    )
    camera.size = source.size
    return camera


def _parse_point(text: str | None, name: str) -> Array | None:
    if text is None:
        return None
    try:
        x, y, z = map(float, text.replace(",", " ").split())
    except ValueError:
        raise tr.Error(f"{name} must be X,Y,Z, such as 0,1.5,-2, not {text!r}") from None
    return validation.validate_vec3((x, y, z), name)
