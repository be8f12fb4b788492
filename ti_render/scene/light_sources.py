"""Tells a model's own lights and emitters from the lighting that the user has set up."""

import numpy as np

from ti_render.core import transforms
from ti_render.core.validation import Array
from ti_render.scene.axes import MODEL_AXES
from ti_render.scene.drawables import Drawable
from ti_render.scene.environment import Environment
from ti_render.scene.flat_scene import FlattenedScene
from ti_render.scene.lights import Light
from ti_render.scene.materials import LitMaterial
from ti_render.scene.scene import Scene

# In view space, aligned with the studio environment's key softbox.
STUDIO_KEY_DIRECTION = 0.55, -0.62, -0.56


def mark_as_imported(scene: Scene) -> None:
    """Record that the lights and materials of `scene` come from a model file."""
    for node in scene.nodes:
        if isinstance(node.thing, Drawable | Light):
            source = node.thing if isinstance(node.thing, Light) else node.thing.material
            source._is_imported = True


def is_imported(source: Light | LitMaterial) -> bool:
    return source._is_imported


def has_user_lighting(scene: Scene) -> bool:
    """Return whether `scene` has an environment, ambient light, or a light not from a file."""
    if scene.environment is not None or any(scene.ambient.tolist()):
        return True
    return not all(is_imported(light) for light, _ in scene.placement().lights.values())


def compute_environment_from_world(environment: Environment | None, up: str) -> Array:
    """Return the 3x3 rotation from world space to the environment map's space."""
    y_up_from_world = np.array(MODEL_AXES[up])
    if environment is None or environment.degrees == 0:
        return y_up_from_world
    return np.asarray(transforms.rotation((0, 1, 0), -environment.degrees).matrix @ y_up_from_world)


def get_emissive_materials(flat_scene: FlattenedScene) -> list[LitMaterial]:
    """Return the distinct materials whose emission exceeds 1."""
    materials = dict.fromkeys(mesh.material for mesh in flat_scene.meshes)
    return [each for each in materials if isinstance(each, LitMaterial) and each.is_light_source]


def has_only_model_lighting(scene: Scene) -> bool:
    """Return whether `scene` has imported lights or emitters, and no lighting of the user's."""
    flat_scene = scene.placement()
    return not has_user_lighting(scene) and bool(
        flat_scene.lights or get_emissive_materials(flat_scene)
    )
