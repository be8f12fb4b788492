"""Turns overrides such as a choice of textures into a choice among a few copies of a material."""

import copy
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, cast

import numpy as np

from ti_render.core.validation import Array
from ti_render.scene.drawables import Mesh
from ti_render.scene.flat_scene import FlattenedScene
from ti_render.scene.materials import Material
from ti_render.scene.scene import Scene
from ti_render.scene.views import arrays
from ti_render.scene.views.batch import ViewBatch
from ti_render.scene.views.overrides import Override

MAX_VARIANTS = 4096  # of all materials together


class MaterialChoice(NamedTuple):
    """The values of an override of `Mesh.material`: `materials[indices[view]]`."""

    materials: list[Material]
    indices: Array


class _SceneWithVariants(Scene):
    """A scene whose tables also hold the materials of meshes that have no instances."""

    def __init__(self, source: Scene, meshes: list[Mesh]) -> None:
        self.__dict__.update(vars(source))
        self._flat_scene = copy.copy(source.placement())
        self._flat_scene.meshes = [*self._flat_scene.meshes, *meshes]

    def placement(self) -> FlattenedScene:
        return self._flat_scene


def create_material_variants(
    views: ViewBatch, is_column: Callable[[Override], bool]
) -> ViewBatch | None:
    """Return `views`, with `MaterialChoice`s for the overrides that are not table columns.

    Return `None` if only the host can apply them.
    """
    overrides_by_material, mesh_overrides = defaultdict(list), []
    for each in views.overrides:
        if isinstance(each.target, Material):
            overrides_by_material[each.target].append(each)
        elif isinstance(each.target, Mesh) and each.attribute == "material":
            mesh_overrides.append(each)
    varied = {
        key: each for key, each in overrides_by_material.items() if not all(map(is_column, each))
    }
    if not (varied or mesh_overrides):
        return views
    choices: dict[Mesh, MaterialChoice] = {}
    for override in mesh_overrides:
        if (variants := _create_variants([override], MAX_VARIANTS)) is None:
            return None
        choices[override.target] = MaterialChoice(
            [each.material for each in variants[0]], variants[1]
        )
        if not overrides_by_material.keys().isdisjoint(choices[override.target].materials):
            return None
    remaining_count, meshes = MAX_VARIANTS, views.scene.placement().meshes
    for material, overrides in varied.items():
        users = [mesh for mesh in meshes if mesh.material is material and mesh not in choices]
        variants = _create_variants(overrides, remaining_count)
        if variants is None or not all(type(mesh) is Mesh for mesh in users):
            return None
        remaining_count -= len(variants[0])
        choices |= dict.fromkeys(cast(list[Mesh], users), MaterialChoice(*variants))
    choices = {mesh: choice for mesh, choice in choices.items() if mesh in meshes}
    materials = [
        each for mesh, choice in choices.items() for each in (mesh.material, *choice.materials)
    ]
    if any(map(_affects_frame_setup, materials)):
        return None
    result = copy.copy(views)
    result.scene = _SceneWithVariants(
        views.scene,
        [
            Mesh(mesh.geometry, each)
            for mesh, choice in choices.items()
            for each in choice.materials
        ],
    )
    result.overrides = [
        *(
            each
            for each in views.overrides
            if each.target not in varied and not any(each is other for other in mesh_overrides)
        ),
        *(Override(mesh, "material", choice) for mesh, choice in choices.items()),
    ]
    return result


def _affects_frame_setup(material: Material) -> bool:
    """Whether a frame's lights or passes depend on its being drawn."""
    return bool(getattr(material, "is_light_source", False) or getattr(material, "transmission", 0))


def _create_variants(overrides: list[Override], max_count: int) -> tuple[list[Any], Array] | None:
    """Return a copy of the target for each distinct combination, and each view's index."""
    codes = np.column_stack([_number_distinct_values(each.values) for each in overrides])
    _, first_views, indices = np.unique(codes, axis=0, return_index=True, return_inverse=True)
    if len(first_views) > max_count:
        return None
    variants = [copy.copy(overrides[0].target) for _ in first_views]
    for variant, view in zip(variants, first_views.tolist(), strict=True):
        for override in overrides:
            override.assign(variant, override.get_value(view), view)
    return variants, indices.reshape(-1)


def _number_distinct_values(values: Any) -> Array:
    """Return an integer for each view, which is equal only where the values are."""
    if isinstance(values, list):
        numbers: dict[Hashable, int] = {}
        keys = (value if isinstance(value, str) else id(value) for value in values)
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys])
    rows = arrays.convert_to_host(values).reshape(len(values), -1)
    if rows.shape[1] > 16:  # images, which are seldom repeated
        return np.arange(len(rows))
    return np.unique(rows, axis=0, return_inverse=True)[1].reshape(-1)
