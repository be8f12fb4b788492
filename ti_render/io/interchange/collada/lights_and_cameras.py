"""Adds a file's lights and cameras, which point down their node's -Z axis, to its scene."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.io.gltf.lights_and_cameras import FileCamera, compute_default_size
from ti_render.io.interchange.collada.document import Document, Element, parse_numbers
from ti_render.io.interchange.collada.hierarchy import IDENTITY, Hierarchy, Visit, get_name
from ti_render.scene.animation.constraints import CameraMount
from ti_render.scene.cameras.models import DEFAULT_SIZE, Camera
from ti_render.scene.lights import DirectionalLight, Light, PointLight, SpotLight

_ORIGIN, _FORWARD = (0, 0, 0), (0, 0, -1)
_MIN_IMAGE_FRACTION = 0.1  # of a camera's image, that the model must span
_INNER_CONE_FRACTION, _INNER_CONE_FALLOFF = 0.85, 0.9


def add_lights(document: Document, hierarchy: Hierarchy, bounds: Array, unit: float) -> None:
    """Give each light the brightness that COLLADA's model has at the centre of the 2x3 `bounds`.

    Colours may hold a power, such as Blender's 1000 W, so the brightest is scaled to at most 1.
    """
    lights = []
    for visit, definition in _list_definitions(document, hierarchy, "light"):
        offset = unit * visit.world_matrix[:3, 3] - bounds.mean(axis=0)
        distance = max(math.hypot(*offset), math.dist(*bounds) / 4) or 1.0
        try:
            light = _read_light(definition, distance / unit)
        except Error as cause:
            document.files.add_warning(f"light '{get_name(definition)}' is skipped: {cause}")
            continue
        if light is not None and light.intensity > 0:
            lights.append((light, visit, distance**2 if isinstance(light, PointLight) else 1.0))
    max_brightness = max([1.0, *(light.intensity for light, _, _ in lights)])
    for light, visit, falloff in lights:
        light.shadows = False  # as in OpenGL's lighting, which COLLADA's describes
        light.intensity *= math.pi * falloff / max_brightness
        hierarchy.add_object(light, get_name(visit.element), visit, IDENTITY)


def add_cameras(
    document: Document, hierarchy: Hierarchy, bounds: Array, unit: float
) -> list[CameraMount]:
    """Return the cameras, but for those of a static file that hardly show the 2x3 `bounds`.

    Exporters write their default camera beside a part of any size, and it would become the view.
    """
    mounts = []
    for visit, definition in _list_definitions(document, hierarchy, "camera"):
        try:
            camera = _read_camera(definition, unit)
        except Error as cause:
            document.files.add_warning(f"camera '{get_name(definition)}' is skipped: {cause}")
            continue
        node = hierarchy.add_object(None, get_name(visit.element), visit, IDENTITY)
        mount = CameraMount(node, camera)
        mount.update(None)
        if hierarchy.is_animated or _shows_bounds(camera, bounds):
            mounts.append(mount)
        else:
            hierarchy.scene.remove(node)
    return mounts


def _list_definitions(
    document: Document, hierarchy: Hierarchy, tag: str
) -> Iterator[tuple[Visit, Element]]:
    """Yield each `<node>` that instances a `tag` element, with that element."""
    for visit in hierarchy.instances:
        if visit.element.tag == f"instance_{tag}" and visit.parent is not None:
            if (definition := document.resolve_reference(visit.element, "url", tag)) is not None:
                yield visit.parent, definition


def _read_number(parent: Element, tag: str, default: float = 0.0) -> float:
    element = parent.find(tag)
    if element is None or not (element.text or "").strip():
        return default
    return float(parse_numbers(element, 1)[0])


def _read_light(definition: Element, distance: float) -> Light | None:
    """The intensity is the brightness at `distance`, in the file's unit. None for ambient light."""
    source = next(iter(definition.xpath("technique_common/*[not(self::ambient)]")), None)
    if source is None or source.find("color") is None:
        return None
    color = parse_numbers(source.find("color"), 3, 4)[:3].clip(0)
    options: dict[str, Any] = {"color": color / (color.max() or 1), "intensity": color.max()}
    if source.tag == "directional":
        return DirectionalLight(**options)
    constant = _read_number(source, "constant_attenuation", 1)
    linear, quadratic = (_read_number(source, f"{n}_attenuation") for n in ("linear", "quadratic"))
    attenuation = constant + (linear + quadratic * distance) * distance
    options["intensity"] /= attenuation if attenuation > 0 else 1
    if source.tag != "spot":
        return PointLight(**options)
    outer = min(abs(_read_number(source, "falloff_angle", 180)) / 2, 180)
    exponent = max(_read_number(source, "falloff_exponent"), 1e-3)
    falloff_degrees = math.degrees(math.acos(_INNER_CONE_FALLOFF ** (1 / exponent)))
    inner = min(_INNER_CONE_FRACTION * outer, falloff_degrees)
    return SpotLight(inner_degrees=inner, outer_degrees=outer, **options)


def _read_camera(definition: Element, unit: float) -> FileCamera:
    projections = definition.xpath(
        "optics/technique_common/*[self::perspective|self::orthographic]"
    )
    if not projections:
        raise Error("it has no <perspective> or <orthographic>")
    projection = projections[0]
    is_perspective = projection.tag == "perspective"
    if is_perspective:
        width, height = (
            math.tan(math.radians(_read_number(projection, tag)) / 2) for tag in ("xfov", "yfov")
        )
    else:
        width, height = (abs(_read_number(projection, tag)) * unit for tag in ("xmag", "ymag"))
    aspect_ratio = abs(
        width / height if width and height else _read_number(projection, "aspect_ratio")
    )
    height = height or width / (aspect_ratio or DEFAULT_SIZE[0] / DEFAULT_SIZE[1])
    near, far = (_read_number(projection, tag) * unit or None for tag in ("znear", "zfar"))
    camera: FileCamera
    if is_perspective:
        fov = 2 * math.degrees(math.atan(height))
        camera = Camera.perspective(_ORIGIN, _FORWARD, fov=fov, near=near, far=far)
    else:
        camera = Camera.orthographic(_ORIGIN, _FORWARD, height=2 * height, near=near, far=far)
    if 0 < aspect_ratio < math.inf:
        camera.size = compute_default_size(aspect_ratio, 1)
    return camera


def _shows_bounds(camera: FileCamera, bounds: Array) -> bool:
    corners = np.array(list(itertools.product(*bounds.T)))
    depths = -(corners @ camera.view_from_world()[2, :3] + camera.view_from_world()[2, 3])
    if depths.max() <= (camera.near or 0) or depths.min() >= (camera.far or math.inf):
        return False
    if depths.min() <= 0:  # the model surrounds the camera
        return True
    size = camera.size or DEFAULT_SIZE
    extents = np.ptp((camera.project(corners, size) / size).clip(0, 1), axis=0)
    return bool(extents.min() > 0 and extents.max() >= _MIN_IMAGE_FRACTION)
