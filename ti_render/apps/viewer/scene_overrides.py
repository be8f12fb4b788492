"""Overrides a scene's shading or lighting for display, without modifying the scene."""

import copy
import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from ti_render.core import transforms
from ti_render.core.validation import Array
from ti_render.lighting.automatic import get_automatic_lighting
from ti_render.scene.axes import MODEL_AXES
from ti_render.scene.drawables import Drawable, Mesh
from ti_render.scene.environment import Environment
from ti_render.scene.flat_scene import FlattenedScene
from ti_render.scene.lights import DirectionalLight, Light
from ti_render.scene.materials import LitMaterial, Material, PBRMaterial, PhongMaterial
from ti_render.scene.scene import Scene

SHADING_MODES = ("own", "phong", "gouraud", "flat")
LIGHTING_PRESETS = ("own", "studio", "day", "sunset")

_SKY_PRESETS = {  # (direction to the sun, sun colour, sky intensity)
    "day": ((-0.35, 0.7, 0.6), "#fff6e8", 1.3),
    "sunset": ((-0.6, 0.2, 0.8), "#ffb878", 1.6),
}


class SceneOverrides(NamedTuple):
    shading: str = "own"
    lighting: str = "own"
    light_degrees: float = 0.0  # rotation about the scene's up axis


class _LightRig(NamedTuple):
    """An environment and a key light, oriented for a camera on +Z with +Y up."""

    environment: Environment
    key: DirectionalLight


@functools.cache
def _get_light_rig(name: str) -> _LightRig:
    if name == "studio":
        key = DirectionalLight((0.55, -0.62, -0.56), intensity=1.4, size_degrees=7)
        return _LightRig(Environment.studio(), key)
    to_sun, color, sky_intensity = _SKY_PRESETS[name]
    sun = DirectionalLight(np.negative(to_sun), color=color, intensity=2.4, size_degrees=1)
    return _LightRig(Environment.sky(to_sun, sun_intensity=0, intensity=sky_intensity), sun)


class OverrideScene(Scene):
    """A proxy that is rendered instead of `source`, and shares its nodes and geometry.

    `azimuth_degrees` orients the light rigs about the up axis, measured from the model's front.
    """

    def __init__(self, source: Scene, azimuth_degrees: float) -> None:
        self._source, self._azimuth_degrees = source, azimuth_degrees
        self._overrides, self._center = SceneOverrides(), source.bounds.mean(axis=0)
        # (source, overridden copy).
        self._flattened_scenes: tuple[FlattenedScene, FlattenedScene] | None = None
        self._meshes: tuple[object, list[Drawable]] = None, []
        self._materials: dict[Material, tuple[object, Material]] = {}
        self._environments: dict[Environment, Environment] = {}
        self._lights: dict[int, tuple[Light, Array]] = {}

    def has_source(self, source: Scene) -> bool:
        return source is self._source

    def apply_overrides(self, overrides: SceneOverrides) -> None:
        """Synchronise with the source scene, then apply `overrides`."""
        placement = self._source.placement()
        vars(self).update(vars(self._source))
        self._overrides = overrides
        self._override_lighting(placement)
        if self._meshes[0] != (
            placement,
            overrides.shading,
            Mesh.latest_revision,
            Material.latest_revision,
        ):
            meshes = self._override_materials(placement.meshes)
            self._meshes = (
                (placement, overrides.shading, Mesh.latest_revision, Material.latest_revision),
                meshes,
            )
        if self._flattened_scenes is None or self._flattened_scenes[0] is not placement:
            self._flattened_scenes = placement, copy.copy(placement)
        vars(self._flattened_scenes[1]).update(
            vars(placement), meshes=self._meshes[1], lights=self._lights
        )

    def placement(self) -> FlattenedScene:
        assert self._flattened_scenes is not None
        return self._flattened_scenes[1]

    def _override_lighting(self, placement: FlattenedScene) -> None:
        source, (_, name, degrees) = self._source, self._overrides
        automatic = get_automatic_lighting(source)
        if name == "own" and degrees and automatic.has_studio and automatic.lit_interior is None:
            name = "studio"  # default lighting is attached to the camera, so it cannot rotate
        environment, lights = source.environment, placement.lights
        if name != "own":
            world_from_rig = np.eye(4)
            world_from_rig[:3, :3] = np.transpose(MODEL_AXES[source.up])
            environment, lights = (
                _get_light_rig(name).environment,
                {0: (_get_light_rig(name).key, world_from_rig)},
            )
            degrees, self.ambient = degrees + self._azimuth_degrees, 0.0

        rotation = np.eye(4)
        rotation[:3, :3] = transforms.rotation(MODEL_AXES[source.up].up, degrees).matrix
        rotation[:3, 3] = self._center - rotation[:3, :3] @ self._center
        self._lights = {key: (light, rotation @ world) for key, (light, world) in lights.items()}
        if environment is not None and (degrees or name != "own"):
            self.environment = self._rotate_environment(environment, degrees)
            if source.environment is not None and source.background is source.environment:
                self.background = self.environment

    def _rotate_environment(self, environment: Environment, degrees: float) -> Environment:
        """Return a rotated copy of `environment`. The copy is reused, so it is prefiltered once."""
        rotated = self._environments.get(environment)
        if rotated is None or rotated.pixels is not environment.pixels:
            rotated = self._environments[environment] = copy.copy(environment)
        rotated.intensity, rotated.degrees = environment.intensity, environment.degrees + degrees
        return rotated

    def _override_materials(self, meshes: list[Drawable]) -> list[Drawable]:
        cache, self._materials, overridden = self._materials, {}, []
        for mesh in meshes:
            original = mesh.material
            if self._overrides.shading != "own" and isinstance(mesh, Mesh):
                if isinstance(original, LitMaterial):
                    cache_key = original.revision, self._overrides.shading
                    if original not in cache or cache[original][0] != cache_key:
                        cache[original] = (
                            cache_key,
                            _convert_to_phong(original, self._overrides.shading),
                        )
                    self._materials[original], mesh = cache[original], copy.copy(mesh)
                    mesh.material = cache[original][1]
            overridden.append(mesh)
        return overridden


def _convert_to_phong(material: LitMaterial, shading: str) -> PhongMaterial:
    base_class = PhongMaterial if isinstance(material, PhongMaterial) else LitMaterial
    phong = PhongMaterial(
        **{field.name: getattr(material, field.name) for field in dataclasses.fields(base_class)}
    )
    phong.shading = shading
    if isinstance(material, PBRMaterial):
        # The Phong exponent that matches the width of the GGX lobe (Walter et al. 2007).
        phong.shininess = min(max(2 / max(material.roughness, 0.1) ** 4 - 2, 8), 400)
        phong.opacity = material.opacity * (1 - 0.75 * material.transmission)
        if material.transmission and material.alpha_mode == "opaque":
            phong.alpha_mode = "auto"
    return phong
