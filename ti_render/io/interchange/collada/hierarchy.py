"""The expanded node hierarchy of a visual scene, and its counterpart in a `Scene`."""

import functools
from collections.abc import Iterator

import numpy as np

from ti_render.core import validation
from ti_render.core.validation import Array
from ti_render.io.interchange.collada.document import Document, Element
from ti_render.io.interchange.collada.transforms import compute_node_matrix
from ti_render.io.interchange.instancing import walk_instances
from ti_render.io.text import replace_surrogates
from ti_render.scene.drawables import Drawable
from ti_render.scene.lights import Light
from ti_render.scene.node import Node
from ti_render.scene.scene import Scene

IDENTITY = validation.make_read_only(np.eye(4))
_INSTANCE_TAGS = ("instance_geometry", "instance_controller", "instance_light", "instance_camera")


class Visit:
    """One occurrence of an element: `<instance_node>` repeats a subtree.

    Attributes:
        scope: The visit of each `<node>` in the same `<instance_node>` expansion.
        world_matrix: In the file's unit.
    """

    def __init__(
        self, element: Element, parent: "Visit | None", scope: dict[Element, "Visit"]
    ) -> None:
        self.element, self.parent, self.scope = element, parent, scope
        self.world_matrix = IDENTITY


class Hierarchy:
    """Walks the visual scene, and adds objects to `scene`.

    A static file gives a flat scene. An animated one gets a group for each `<node>` that is used.

    Attributes:
        instances: The visits of `<instance_geometry>` and the like, in document order.
        first_visits: The first visit of each `<node>`.
        groups: The scene's node for each visit that has one.
    """

    def __init__(self, document: Document, world_from_file: Array, is_animated: bool) -> None:
        self._document, self._world_from_file = document, world_from_file
        self._get_node_matrix = functools.cache(compute_node_matrix)
        self.scene, self.is_animated = Scene(), is_animated
        self.instances: list[Visit] = []
        self.first_visits: dict[Element, Visit] = {}
        self.groups: dict[Visit, Node] = {}
        references = document.root.xpath("scene/instance_visual_scene/@url")
        root = document.find_element(next(iter(references), ""), "visual_scene")
        if root is None:
            root = document.root.find("library_visual_scenes/visual_scene")
        self.root = Visit(root, None, {})
        visits = (
            () if root is None else walk_instances(self.root, self._list_children, document.budget)
        )
        for visit, world_matrix in visits:
            visit.world_matrix = world_matrix
            if visit.element.tag == "node":
                visit.scope[visit.element] = visit
                self.first_visits.setdefault(visit.element, visit)
            elif visit.element.tag in _INSTANCE_TAGS:
                self.instances.append(visit)

    def add_object(
        self, scene_object: Drawable | Light | None, name: str, anchor: Visit, matrix: Array
    ) -> Node:
        """Add a node with the transform `matrix`, relative to the `<node>` or the root `anchor`."""
        name = replace_surrogates(name)
        if self.is_animated:
            parent = self.get_or_create_group(anchor)
            return self.scene.add(scene_object, matrix=matrix, name=name, parent=parent)
        with np.errstate(all="ignore"):  # `Scene.add` rejects a matrix that is not finite
            matrix = self._world_from_file @ anchor.world_matrix @ matrix
        return self.scene.add(scene_object, matrix=matrix, name=name)

    def get_or_create_group(self, visit: Visit) -> Node:
        chain: list[Visit] = []
        ancestor: Visit | None = visit
        while ancestor is not None and ancestor not in self.groups:
            chain.append(ancestor)
            ancestor = ancestor.parent
        for each in reversed(chain):
            if each.parent is None:
                self.groups[each] = self.scene.add(matrix=self._world_from_file)
            else:
                self.groups[each] = self.scene.add(
                    matrix=self._get_node_matrix(each.element),
                    name=replace_surrogates(get_name(each.element)),
                    parent=self.groups[each.parent],
                )
        return self.groups[visit]

    def collect_joints(self, visit: Visit) -> dict[str, Visit]:
        """Return nodes by SID, ID or name. Those under a `<skeleton>` take precedence."""
        roots = (
            self._document.find_element(skeleton.text, "node")
            for skeleton in visit.element.iterchildren("skeleton")
        )
        skeleton_nodes = [node for root in roots if root is not None for node in root.iter("node")]
        return {
            node.get(attribute): visit.scope.get(node) or self.first_visits[node]
            for nodes in (self.first_visits, visit.scope, skeleton_nodes)
            for attribute in ("name", "id", "sid")
            for node in reversed(nodes)
            if node in self.first_visits
        }

    def _list_children(self, parent: Visit) -> Iterator[tuple[Visit, Array]]:
        if parent.element.tag not in ("visual_scene", "node"):
            return
        for child in parent.element.iterchildren("node", "instance_node", *_INSTANCE_TAGS):
            scope = parent.scope
            if child.tag == "instance_node":
                child, scope = self._document.resolve_reference(child, "url", "node"), {}
            if child is not None:
                matrix = self._get_node_matrix(child) if child.tag == "node" else IDENTITY
                yield Visit(child, parent, scope), matrix


def get_name(element: Element) -> str:
    return str(element.get("name") or element.get("id", ""))
