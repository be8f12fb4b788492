"""The latest revision among the objects that one scene draws."""

import operator
from collections.abc import Collection
from weakref import WeakKeyDictionary

from ti_render.core.revisions import Editable
from ti_render.scene.drawables import Mesh
from ti_render.scene.flat_scene import FlattenedScene
from ti_render.scene.geometry import Shape
from ti_render.scene.lights import Light
from ti_render.scene.materials import Material
from ti_render.scene.shaders import Shader
from ti_render.scene.splats import GaussianSplats
from ti_render.scene.texture import Texture

_get_revision = operator.attrgetter("revision")


class _ContentTracker:
    """A flattened scene's objects by category. Only a category that had an edit is scanned."""

    def __init__(self, flat_scene: FlattenedScene) -> None:
        self.drawables = drawables = flat_scene.meshes
        shapes = {drawable.geometry for drawable in drawables}
        materials = {drawable.material for drawable in drawables}
        shaders = [shape.shader for shape in shapes] + [material.shader for material in materials]
        self._members: dict[type[Editable], Collection[Editable]] = {
            Mesh: [drawable for drawable in drawables if isinstance(drawable, Mesh)],
            Shape: shapes,
            Material: materials,
            Texture: {each for material in materials for each in material.get_textures().values()},
            Shader: {shader for shader in shaders if shader is not None},
            GaussianSplats: {each.splats for each in flat_scene.splats.values()},
            Light: {light for light, _ in flat_scene.lights.values()},
        }
        self._scanned_revisions: dict[type[Editable], int] = {}
        self._revision = 0
        self.revision = self._scan_members()

    def is_current(self, flat_scene: FlattenedScene) -> bool:
        return self.drawables is flat_scene.meshes and self._scan_members() == self.revision

    def _scan_members(self) -> int:
        for category, members in self._members.items():
            if self._scanned_revisions.get(category) != category.latest_revision:
                self._scanned_revisions[category] = category.latest_revision
                self._revision = max(self._revision, max(map(_get_revision, members), default=0))
        return self._revision


_trackers: WeakKeyDictionary[FlattenedScene, _ContentTracker] = WeakKeyDictionary()


def get_content_revision(flat_scene: FlattenedScene) -> int:
    """Return the maximum revision of the nodes, drawables, materials, textures and lights."""
    tracker = _trackers.get(flat_scene)
    if tracker is None or not tracker.is_current(flat_scene):  # an edit may replace a member
        tracker = _trackers[flat_scene] = _ContentTracker(flat_scene)
    return max(flat_scene.revision, tracker.revision)
