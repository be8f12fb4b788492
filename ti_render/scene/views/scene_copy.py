"""A private copy of a scene, which is edited for each view in turn."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from ti_render.scene.cameras.models import Camera
from ti_render.scene.drawables import Drawable, Mesh
from ti_render.scene.graph import SceneGraph
from ti_render.scene.node import Node
from ti_render.scene.scene import Scene
from ti_render.scene.views import arrays
from ti_render.scene.views.batch import ViewBatch

_CHUNK_SIZE = 1024  # views whose poses are copied to the host together


class SceneCopy:
    """Copies the nodes and what the views edit. It shares everything else with the original."""

    def __init__(self, views: ViewBatch) -> None:
        self._views = views
        self._copies: dict[Any, Any] = {}
        self.scene = views.scene
        self._matrices: Any = np.zeros(0)  # of the views in the current chunk
        if views.poses is not None or views.overrides:
            self._copy_scene(views.scene)

    def select_view(self, index: int) -> Camera:
        """Apply view `index` to `scene`, and return its camera. Views are selected in order."""
        views = self._views
        if views.poses is not None:
            if index % _CHUNK_SIZE == 0:
                chunk = views.poses.get_matrices(slice(index, index + _CHUNK_SIZE))
                self._matrices = arrays.convert_to_host(chunk)
            for node, matrix in zip(
                views.poses.nodes, self._matrices[index % _CHUNK_SIZE], strict=True
            ):
                self._copies[node].matrix = matrix
        for override in views.overrides:
            override.assign(self._copies[override.target], override.get_value(index), index)
            if override.attribute == "visible":
                # Even if it is unchanged, so that nothing is cached from the previous view.
                self.scene._graph.mark_structure_dirty()
        if self._copies:
            self.scene.refresh()
        return views.get_camera(index)

    def replace_keys(self, values: Any) -> Any:
        """Return `values`, with copies in place of the originals if it is a mapping."""
        if not isinstance(values, Mapping):
            return values
        return {self._resolve(key): value for key, value in values.items()}

    def _resolve(self, original: Any) -> Any:
        return self._copies.get(original, original)

    def _copy_scene(self, source: Scene) -> None:
        skins = self._views.find_moved_skins()
        edited: list[Any] = [override.target for override in self._views.overrides]
        edited += [geometry for skin in skins for geometry in skin.geometries]
        self._copies = {each: copy.copy(each) for each in edited if not isinstance(each, Node)}
        for drawable in {node.thing for node in source.nodes}:
            if isinstance(drawable, Drawable):
                self._copy_drawable(drawable)
        self.scene, graph = copy.copy(source), SceneGraph()
        for node in source.nodes:
            graph.records[node.id] = record = copy.copy(node._record)
            record.scene_object = self._resolve(node.thing)
            self._copies[node] = Node(graph, record)
        self.scene._graph, self.scene._animators = graph, []
        self.scene._nodes = {node.id: self._copies[node] for node in source.nodes}
        self.scene._dependents = [skin.copy(self._copies) for skin in skins]

    def _copy_drawable(self, drawable: Drawable) -> None:
        for name in ("geometry", "material") if isinstance(drawable, Mesh) else ("material",):
            if (part := self._copies.get(getattr(drawable, name))) is not None:
                setattr(self._copies.setdefault(drawable, copy.copy(drawable)), name, part)
