"""Computes the `Light` fields that differ between views, with array operations over all of them."""

import math
from typing import Any

import numpy as np

from ti_render.core import vec3
from ti_render.core.validation import MIN_VECTOR_LENGTH
from ti_render.device_scene import layout
from ti_render.device_scene.frame_setup import FrameSetup
from ti_render.device_scene.lights import MAX_UNSORTED_LIGHTS
from ti_render.device_scene.view_kernels import INTEGER, POSITION
from ti_render.device_scene.view_overrides import WordOverrides, get_hiding_flags, is_valid_array
from ti_render.lighting.automatic import get_automatic_lighting
from ti_render.lighting.scene_lighting import get_studio_rig
from ti_render.scene.cameras.batch import VIEW_FROM_WORLD
from ti_render.scene.light_sources import is_imported
from ti_render.scene.lights import DirectionalLight, Light, SpotLight
from ti_render.scene.node import Node
from ti_render.scene.views import arrays
from ti_render.scene.views.arrays import ViewArray
from ti_render.scene.views.batch import ViewBatch

_INTENSITY_ATTRIBUTES = {"color", "intensity"}
_COPIED_ATTRIBUTES = {"ambient", "specular", "falloff_terms", "shadow_extent", "shadow_origin"}
_CONE_ATTRIBUTES = {"direction", "inner_degrees", "outer_degrees"}


class ViewLights:
    """The per-view words of the lights and of the studio environment.

    Attributes:
        is_complete: False if a view's lighting needs the host.
        changes_shadows: Whether the views could not share shadow maps.
    """

    def __init__(self, views: ViewBatch, setup: FrameSetup, traces_shadows: bool) -> None:
        self._views, self._setup, self._traces_shadows = views, setup, traces_shadows
        cameras = views.packed_cameras
        self.words = WordOverrides(layout.Light, layout.FrameUniforms.size)
        self.is_complete, self.changes_shadows = True, False
        if setup.lighting is None or not setup.tables.is_lit:
            self.is_complete = all(
                is_valid_array(each) for each in views.overrides if isinstance(each.target, Light)
            )
            return
        automatic = get_automatic_lighting(views.scene)
        if automatic.has_studio and len(cameras) > 1:
            self.is_complete = automatic.lit_interior is None
            if self.is_complete:
                self._add_studio(cameras, get_studio_rig(automatic.exposure).key_light)
        self._overrides = [each for each in views.overrides if isinstance(each.target, Light)]
        nodes = [views.scene._nodes[node_id] for node_id in views.scene.placement().lights]
        hiding_flags = [get_hiding_flags(views, node) for node in nodes]
        # Hiding the user's last light turns on the studio lighting.
        is_always_lit = (
            views.scene.environment is not None
            or bool(views.scene.ambient.any())
            or any(
                not flags and not is_imported(node.thing)  # type: ignore[arg-type]
                for node, flags in zip(nodes, hiding_flags, strict=True)
            )
        )
        self.is_complete &= is_always_lit or not any(hiding_flags)
        for index, (node, flags) in enumerate(zip(nodes, hiding_flags, strict=True)):
            row = index + setup.lighting.follows_camera
            self.is_complete = self.is_complete and self._add_light(node, row, flags)

    def _add_studio(self, cameras: ViewArray, key_light: DirectionalLight) -> None:
        """Turn the studio's environment and key light with each camera."""
        axes = cameras[:, VIEW_FROM_WORLD : VIEW_FROM_WORLD + 12].reshape(-1, 3, 4)[..., :3]
        rotations = axes / ((axes * axes).sum(2) ** 0.5)[..., None]
        offset = layout.FrameUniforms.get_word_offset("environment_from_world")
        self.words.add_words(rotations.reshape(-1, 9), [offset], 9)
        to_light = _transform_direction(rotations.swapaxes(1, 2), -key_light.direction[None])
        self.words.add(to_light, [0], "position_homogeneous")
        self.changes_shadows = True

    def _add_light(self, node: Node, row: int, hiding_flags: list[ViewArray]) -> bool:
        light: Any = node.thing
        overrides = [each for each in self._overrides if each.target is light]
        # Automatic lighting depends on a model file's lights.
        if overrides and (is_imported(light) or not all(map(is_valid_array, overrides))):
            return False
        values = {each.attribute: each.values.reshape(len(each.values), -1) for each in overrides}
        names, is_moved = {*values}, self._views.is_moved(node)

        def get_values(*attributes: str) -> list[ViewArray]:
            return arrays.convert_to_float64(
                [
                    values[name] if name in values else np.reshape(getattr(light, name), (1, -1))
                    for name in attributes
                ]
            )

        if hiding_flags or names & _INTENSITY_ATTRIBUTES:
            factors = [*get_values("color", "intensity"), *(each[:, None] for each in hiding_flags)]
            self.words.add(math.prod(arrays.convert_to_float64(factors)), [row], "intensity")
            # A light that is off has no shadow maps.
            self.changes_shadows |= light.shadows and not (light.color * light.intensity).any()
        for name in names & _COPIED_ATTRIBUTES:
            self.words.add(values[name], [row], name)
        if not (is_moved or names - _INTENSITY_ATTRIBUTES - _COPIED_ATTRIBUTES):
            return True
        self.changes_shadows |= light.shadows or "shadows" in names
        if "shadows" in names:
            self.words.add(values["shadows"], [row], "map_count", INTEGER)
        if "range" in names or ("shadows" in names and not self._traces_shadows):
            return False
        world_matrices = self._views.compute_world_matrices(node)
        if isinstance(light, DirectionalLight):
            directions, degrees = get_values("direction", "size_degrees")
            sizes = arrays.get_array_module(degrees).tan(degrees * (math.pi / 360))
            self.words.add(sizes, [row], "size")
            to_light = _transform_direction(world_matrices, -directions)
            self.words.add(to_light, [row], "position_homogeneous")
            return _is_finite(to_light)
        # Emitters that enclose a light, and the blocks of ranged lights, depend on its position.
        is_in_block = np.count_nonzero(self._setup.light_rows["range"]) > MAX_UNSORTED_LIGHTS
        if (light.shadows and self._setup.tables.has_light_sources) or (
            light.range and is_in_block
        ):
            return False
        positions, radii = get_values("position", "radius")
        self.words.add(radii, [row], "size")
        positions = _transform_vector(world_matrices, positions)
        positions, translations = arrays.convert_to_float64([positions, world_matrices[:, :3, 3]])
        self.words.add(positions + translations, [row], "position_homogeneous", POSITION)
        if isinstance(light, SpotLight) and (is_moved or names & _CONE_ATTRIBUTES):
            directions, *degrees = get_values("direction", "inner_degrees", "outer_degrees")
            return self._add_cone(row, _transform_direction(world_matrices, directions), *degrees)
        return True

    def _add_cone(self, row: int, axes: ViewArray, *degrees: ViewArray) -> bool:
        """`degrees` are the inner and the outer angles. See `layout.Light.cone`."""
        axes, *degrees = arrays.convert_to_float64([axes, *degrees])  # type: ignore[assignment]
        inner, outer = (
            arrays.get_array_module(axes).cos(each * (math.pi / 180)) for each in degrees
        )
        slopes = 1 / (inner - outer).clip(min=1e-6)
        cones = arrays.concatenate_columns([-slopes * axes, -slopes * outer])
        self.words.add(cones, [row], "cone")
        return _is_finite(cones) and bool((degrees[0] <= degrees[1]).all())


def _transform_vector(matrices: ViewArray, vectors: ViewArray) -> ViewArray:
    """Multiply Vx3 `vectors` by the upper 3x3 of `matrices`. Either may have one row for all."""
    matrices, vectors = arrays.convert_to_float64([matrices, vectors])
    return sum(matrices[:, :3, axis] * vectors[:, axis, None] for axis in range(3))


def _transform_direction(matrices: ViewArray, directions: ViewArray) -> ViewArray:
    """Return unit vectors, or NaN where the result is too short to have a direction."""
    vectors = _transform_vector(matrices, directions)
    lengths = vec3.dot(vectors.T, vectors.T) ** 0.5
    lengths = arrays.get_array_module(vectors).where(lengths > MIN_VECTOR_LENGTH, lengths, math.nan)
    return vectors / lengths[:, None]


def _is_finite(values: ViewArray) -> bool:
    return bool(arrays.get_array_module(values).isfinite(values).all())
