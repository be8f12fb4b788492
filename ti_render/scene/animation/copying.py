"""Copies the objects that a model's clips and skins edit, so that a copy is posed independently."""

import copy
from collections.abc import Iterable
from typing import Any

from ti_render.scene.animation.clips import Animator
from ti_render.scene.animation.constraints import Skin
from ti_render.scene.drawables import Drawable, Mesh
from ti_render.scene.geometry import Shape
from ti_render.scene.lights import Light
from ti_render.scene.materials import Material


def copy_animated_objects(
    scene_objects: Iterable[object],
    animators: Iterable[Animator],
    skins: Iterable[Skin],
) -> dict[Any, Any]:
    """Return a copy of each animated shape, material and light, and of each drawable with one."""
    targets = {target for animator in animators for target in animator.get_targets()}
    targets.update(geometry for skin in skins for geometry in skin.geometries)
    copies: dict[Any, Any] = {
        each: copy.copy(each) for each in targets if isinstance(each, Shape | Material | Light)
    }
    for scene_object in set(scene_objects) if copies else ():
        if isinstance(scene_object, Drawable):
            copy_drawable(scene_object, copies)
    return copies


def copy_drawable(drawable: Drawable, copies: dict[Any, Any]) -> None:
    """If `copies` has the geometry or material of `drawable`, add a copy of it that uses those."""
    for name in ("geometry", "material") if isinstance(drawable, Mesh) else ("material",):
        if (part := copies.get(getattr(drawable, name))) is not None:
            setattr(copies.setdefault(drawable, copy.copy(drawable)), name, part)
