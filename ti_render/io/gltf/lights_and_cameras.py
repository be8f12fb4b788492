"""Reads lights and cameras, which sit at their node's origin and point down its -Z axis."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ti_render.core.transforms import normalize
from ti_render.core.validation import Array
from ti_render.io.gltf.json_object import JsonObject
from ti_render.scene.cameras.models import Camera, OrthographicCamera, PerspectiveCamera
from ti_render.scene.flat_scene import FlattenedScene
from ti_render.scene.lights import DirectionalLight, Light, PointLight, SpotLight

_LIGHT_TYPES = {"directional": DirectionalLight, "point": PointLight, "spot": SpotLight}
_ORIGIN, _FORWARD = (0, 0, 0), (0, 0, -1)
_BOUNDS_SAMPLE_COUNT = 8
_DEFAULT_LONG_SIDE = 1024  # pixels

FileCamera = PerspectiveCamera | OrthographicCamera


def read_light(definition: JsonObject) -> Light:
    light: Light = definition.get_choice("type", _LIGHT_TYPES)(**read_light_parameters(definition))
    return light


def read_light_parameters(definition: JsonObject) -> dict[str, Any]:
    light_type = definition.get_choice("type", _LIGHT_TYPES)
    parameters: dict[str, Any] = {
        "color": definition.get_numbers("color", (1, 1, 1), low=0),
        "intensity": definition.get_number("intensity", 1, low=0),
    }
    if light_type is not DirectionalLight:
        parameters["range"] = definition.get_number("range", 0, low=0) or None
    if light_type is SpotLight:
        cone = definition.get_object("spot")
        outer = cone.get_number("outerConeAngle", math.pi / 4, 0, math.pi)
        parameters["outer_degrees"] = math.degrees(outer)
        parameters["inner_degrees"] = math.degrees(cone.get_number("innerConeAngle", 0, 0, outer))
    return parameters


def read_camera(definition: JsonObject) -> FileCamera:
    """`aspectRatio`, or `xmag` / `ymag`, sets the aspect ratio of the default image size."""
    parameters = read_camera_parameters(definition)
    is_perspective = "fov" in parameters
    projection = definition.get_object(definition.get_string("type"))
    width = abs(projection.get_number("aspectRatio" if is_perspective else "xmag", 0))
    camera: FileCamera
    with definition.add_error_context():
        if is_perspective:
            camera = Camera.perspective(_ORIGIN, _FORWARD, **parameters)
        else:
            camera = Camera.orthographic(_ORIGIN, _FORWARD, **parameters)
    if width:
        sides = width, 1 if is_perspective else parameters["height"] / 2
        camera.size = compute_default_size(*sides)
    return camera


def read_camera_parameters(definition: JsonObject) -> dict[str, Any]:
    is_perspective = definition.get_choice("type", {"perspective": True, "orthographic": False})
    projection = definition.get_object(definition.get_string("type"))
    parameters = {name: projection.get_number(f"z{name}", 0) or None for name in ("near", "far")}
    if is_perspective:
        return parameters | {"fov": math.degrees(projection.get_number("yfov"))}
    return parameters | {"height": 2 * abs(projection.get_number("ymag"))}


def compute_default_size(*sides: float) -> list[int]:
    """Return a file camera's image size, which has the aspect ratio of its two `sides`."""
    return [max(round(side / max(sides) * _DEFAULT_LONG_SIDE), 1) for side in sides]


def set_orbit_targets(cameras: Sequence[FileCamera], flat_scene: FlattenedScene) -> None:
    """Move each target along its view axis to the scene's centre, as a pivot for orbiting."""
    bounds = _estimate_bounds(flat_scene)
    for camera in cameras:
        forward = normalize(camera.target - camera.eye)
        depths = (bounds - camera.eye) * forward
        nearest, farthest = depths.min(axis=0).sum(), depths.max(axis=0).sum()
        if farthest > 1e-6 * np.abs(camera.eye).max():
            camera.target = camera.eye + forward * (max(nearest, 0) + farthest) / 2


def _estimate_bounds(flat_scene: FlattenedScene) -> Array:
    """Return a 2x3 AABB of sampled vertices. Exact bounds cost instances times vertices."""
    samples = np.zeros((len(flat_scene.meshes), _BOUNDS_SAMPLE_COUNT, 3))
    steps = np.arange(_BOUNDS_SAMPLE_COUNT)
    for row, mesh in enumerate(flat_scene.meshes):
        if count := len(mesh.geometry.positions):
            samples[row] = mesh.geometry.positions[steps * count // _BOUNDS_SAMPLE_COUNT]
    columns = flat_scene.world_matrices[:, :3].transpose(0, 2, 1)
    points = samples[flat_scene.mesh_index] @ columns[:, :3] + columns[:, 3:]
    return np.array([points.min(axis=(0, 1)), points.max(axis=(0, 1))])
