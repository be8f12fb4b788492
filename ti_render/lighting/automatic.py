"""Decides where a scene gets studio lighting, and which exposure its own lights need.

The decision is made for the scene rather than for each camera, and is kept while nodes move and
meshes deform, so that it is constant over a video or a set of views.
"""

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary, ref

import numpy as np

from ti_render.core.validation import Array
from ti_render.lighting import animated_lights
from ti_render.lighting.emitter_proxies import create_proxy_lights
from ti_render.lighting.metering import LightMeter, Reading
from ti_render.lighting.world_lights import get_world_lights
from ti_render.scene import light_sources
from ti_render.scene.axes import MODEL_AXES
from ti_render.scene.cameras import framing
from ti_render.scene.drawables import Drawable, Mesh
from ti_render.scene.flat_scene import FlattenedScene
from ti_render.scene.graph import SceneGraph
from ti_render.scene.lights import Light
from ti_render.scene.materials import LitMaterial, Material
from ti_render.scene.scene import Scene
from ti_render.scene.simplified_scene import simplify_scene

_MIN_RADIANCE = 0.04  # of a white surface that counts as lit: 56 in 8-bit sRGB
_MIN_LIT_FRACTION = 0.7
_MIN_LIT_FRACTION_OF_ROOM = 0.25  # interreflection, which is not metered, lights the rest
_MIN_LIT_FRACTION_OF_USER_EMITTERS = 0.02  # a program's own emitters may be dim on purpose
_KEY_QUANTILE = 0.9  # automatic exposure maps this quantile of white surfaces' radiance to 1
_MAX_UNEXPOSED_KEY = 2.0  # up to this radiance, lights are taken to be in display units
_MIN_EXPOSURE = -40.0
_MIN_CAMERA_SAMPLES = 8
_INTERIOR_POINTS = 0.5, 0.39  # as fractions of the bounds; a pillar or a table may be at the centre


class AutomaticLighting(NamedTuple):
    """The result of metering a scene.

    Attributes:
        exposure: In stops. Studio lighting is scaled to cancel it.
        has_studio: Whether the scene's own lighting leaves it dark.
        lit_interior: The 2x3 bounds of a room that is dark only outside. Cameras within them get
            no studio lighting.
    """

    exposure: float = 0.0
    has_studio: bool = False
    lit_interior: Array | None = None

    def has_studio_in_view(self, view_from_world: Array) -> bool:
        return self.has_studio and not contains_eye(self.lit_interior, view_from_world)


class _CacheEntry(NamedTuple):
    revisions: object
    signature: object
    lighting: AutomaticLighting


_USER_LIGHTING = AutomaticLighting()
_cache: WeakKeyDictionary[FlattenedScene | SceneGraph, _CacheEntry] = WeakKeyDictionary()


def get_automatic_lighting(scene: Scene) -> AutomaticLighting:
    """Return the decision for `scene`, cached until its structure, lights or emitters change."""
    if light_sources.has_user_lighting(scene):
        return _USER_LIGHTING
    flat_scene = scene.placement()
    revisions = (
        Light.latest_revision,
        Material.latest_revision,
        Mesh.latest_revision,
        scene.up,
        ref(flat_scene),
    )
    key = scene._graph if scene.animations else flat_scene  # a clip may hide nodes
    entry = _cache.get(key)
    if entry is None or entry.revisions != revisions:
        signature = _compute_signature(scene)
        is_current = entry is not None and entry.signature == signature
        lighting = entry.lighting if entry is not None and is_current else _meter_scene(scene)
        entry = _cache[key] = _CacheEntry(revisions, signature, lighting)
    return entry.lighting


def _compute_signature(scene: Scene) -> object:
    """Emission is rounded to stops, so that a flickering emitter is not metered every frame."""
    flat_scene, structure = scene.placement(), []
    lights = [light for light, _ in flat_scene.lights.values()]
    materials = [mesh.material for mesh in flat_scene.meshes]
    animated = animated_lights.get_animated_targets(scene)
    if scene.animations:
        nodes = animated_lights.collect_showable_nodes(scene, animated)
        structure = [node.id for node in nodes]
        lights = [node.thing for node in nodes if isinstance(node.thing, Light)]
        materials = [node.thing.material for node in nodes if isinstance(node.thing, Drawable)]
    return (
        scene.up,
        structure,
        [light.revision for light in lights if light not in animated],
        [
            (id(material), round(math.log2(material.emission.max())))
            for material in dict.fromkeys(materials)
            if isinstance(material, LitMaterial)
            and material.is_light_source
            and material not in animated
        ],
    )


def _meter_scene(scene: Scene) -> AutomaticLighting:
    flat_scene = scene.placement()
    emitters = light_sources.get_emissive_materials(flat_scene)
    animated = animated_lights.get_animated_targets(scene)
    file_lights = (
        animated_lights.get_peak_lights(scene, animated)
        if animated
        else get_world_lights(flat_scene)
    )
    if not (file_lights or emitters):
        return AutomaticLighting(has_studio=True)
    if (surfaces := simplify_scene(flat_scene)) is None:
        return AutomaticLighting()
    lights = file_lights + (create_proxy_lights(flat_scene) if emitters else [])
    is_user_made = not file_lights and not any(map(light_sources.is_imported, emitters))
    if is_user_made:  # a bright emitter is meant as the lighting, whichever way it faces
        lights = [light._replace(back_face_weight=1.0) for light in lights]
    meter, axes = LightMeter(flat_scene, surfaces, lights), MODEL_AXES[scene.up]
    is_room = framing.is_open_room(surfaces.compute_wall_coverage(), axes.front)
    to_eye = axes.front if is_room else axes.compute_eye_direction(*framing.DEFAULT_ANGLES)
    exterior = [meter.measure_from_direction(to_eye)]
    low, high = surfaces.bounds
    interiors = (meter.measure_from_point(low + (high - low) * each) for each in _INTERIOR_POINTS)
    interior = next(
        (each for each in interiors if _is_enclosed(each, surfaces.bounds)), exterior[0]
    )

    if is_user_made:
        readings = [*exterior, interior, meter.measure_from_direction(-to_eye)]
        lit_fraction = max(_compute_lit_fraction(reading, 0.0) for reading in readings)
        return AutomaticLighting(has_studio=lit_fraction < _MIN_LIT_FRACTION_OF_USER_EMITTERS)

    key = exterior[0].compute_quantile(_KEY_QUANTILE)
    for camera in scene.cameras[:1]:
        reading = meter.measure_from_camera(camera)
        if len(reading.weights) >= _MIN_CAMERA_SAMPLES:
            key = max(key, reading.compute_quantile(_KEY_QUANTILE))
            if contains_eye(surfaces.bounds, camera.view_from_world()):
                interior = reading
            else:
                exterior.append(reading)
    if key < _MIN_RADIANCE:
        key = interior.compute_quantile(_KEY_QUANTILE)
    exposure = _compute_exposure(key)

    min_fraction = _MIN_LIT_FRACTION_OF_ROOM if is_room else _MIN_LIT_FRACTION
    if all(_compute_lit_fraction(reading, exposure) >= min_fraction for reading in exterior):
        return AutomaticLighting(exposure)
    is_interior_lit = _compute_lit_fraction(interior, exposure) >= _MIN_LIT_FRACTION_OF_ROOM
    if is_interior_lit and interior is not exterior[0]:
        return AutomaticLighting(exposure, True, surfaces.bounds)
    # The emitters of a dark model are indicators, which an exposure would only dim.
    return AutomaticLighting(exposure if file_lights else 0.0, True)


def _compute_exposure(key_radiance: float) -> float:
    """Round to half stops, so that sampling error seldom changes the result."""
    if key_radiance <= _MAX_UNEXPOSED_KEY:
        return 0.0
    return round(2 * max(-math.log2(key_radiance), _MIN_EXPOSURE)) / 2


def _compute_lit_fraction(reading: Reading, exposure: float) -> float:
    return reading.compute_lit_fraction(_MIN_RADIANCE * 2.0**-exposure)


def _is_enclosed(reading: Reading, bounds: Array) -> bool:
    """Return whether the point of `bounds` at which `reading` was taken is in a spacious room."""
    is_hit = np.isfinite(reading.distances)
    min_distance = np.ptp(bounds, axis=0).min() / 4
    return bool(is_hit.mean() > 0.75 and np.median(reading.distances[is_hit]) > min_distance)


def contains_eye(bounds: Array | None, view_from_world: Array) -> bool:
    """Return whether a camera is within 2x3 `bounds`; false if those are `None`."""
    if bounds is None:
        return False
    eye = np.linalg.solve(view_from_world[:3, :3], -view_from_world[:3, 3])
    return bool(((bounds[0] <= eye) & (eye <= bounds[1])).all())
