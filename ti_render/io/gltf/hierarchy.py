"""The node hierarchy, and the local transforms of nodes and their instances."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.io.gltf import accessors
from ti_render.io.gltf.document import Document
from ti_render.io.gltf.json_object import JsonObject, find_by_index_or_name

MAX_DEPTH = 10_000  # a node's world transform visits all its ancestors

_INSTANCE_TRS = {
    "TRANSLATION": ("position", "VEC3"),
    "ROTATION": ("rotation", "VEC4"),
    "SCALE": ("scale", "VEC3"),
}
_NODE_TRS = {
    "translation": ("position", (0, 0, 0)),
    "rotation": ("rotation", (0, 0, 0, 1)),
    "scale": ("scale", (1, 1, 1)),
}


class Hierarchy:
    """The file's node graph, validated to have no cycle and no node with two parents."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._children = {
            node: node.get_references("children", document.nodes) for node in document.nodes
        }
        self.parents: dict[JsonObject, JsonObject] = {}
        for parent, children in self._children.items():
            for child in children:
                if child in self.parents:
                    raise child.make_error("it is listed as a child more than once")
                self.parents[child] = parent
        self._root_nodes = [node for node in document.nodes if node not in self.parents]
        depths: dict[JsonObject | None, int] = {None: 0}
        for node in self.walk(self._root_nodes):
            depths[node] = depths[self.parents.get(node)] + 1
        self.depth = max(depths.values())
        if self.depth > MAX_DEPTH:
            raise Error(f"its nodes are nested {self.depth:,} deep: the limit is {MAX_DEPTH:,}")
        for node in document.nodes:
            if node not in depths:
                raise node.make_error("its ancestors form a cycle")

    def get_scene_roots(self, scene_key: int | str | None) -> list[JsonObject]:
        """Return the root nodes of the selected or default scene, or all roots if there is none."""
        root, scenes = self._document.root, self._document.scenes
        if scene_key is not None:
            scene = find_by_index_or_name(scenes, scene_key, "scene")
        elif scenes:
            scene = root.get_reference("scene", scenes) if "scene" in root else scenes[0]
        else:
            return self._root_nodes
        return scene.get_references("nodes", self._document.nodes)

    def walk(self, roots: Iterable[JsonObject]) -> Iterator[JsonObject]:
        """Yield `roots` and their descendants once each, in depth-first pre-order."""
        stack, visited = list(roots)[::-1], set()
        while stack:
            node = stack.pop()
            if node not in visited:
                visited.add(node)
                yield node
                stack += self._children[node][::-1]

    def find_common_ancestor(self, nodes: list[JsonObject]) -> JsonObject:
        """Return the lowest common ancestor of `nodes`, ignoring those outside the first's tree."""
        chain = [nodes[0]]
        while chain[-1] in self.parents:
            chain.append(self.parents[chain[-1]])
        heights = {node: height for height, node in enumerate(chain)}
        max_height = 0
        for node in nodes:
            path = []
            while node not in heights and node in self.parents:
                path.append(node)
                node = self.parents[node]
            height = heights.get(node, 0)
            heights |= dict.fromkeys(path, height)
            max_height = max(max_height, height)
        return chain[max_height]


def read_local_transform(node: JsonObject) -> dict[str, Any]:
    """Return a node's local transform as keyword arguments for `Scene.add`."""
    if "matrix" in node:
        matrix = np.reshape(node.get_numbers("matrix", [0] * 16), (4, 4)).T
        if not np.array_equal(matrix, np.eye(4)):  # some exporters write identity beside TRS
            return {"matrix": matrix}
    return {
        name: node.get_numbers(key, default)
        for key, (name, default) in _NODE_TRS.items()
        if key in node
    }


def read_instance_transforms(document: Document, node: JsonObject) -> dict[str, Array]:
    """Return `Scene.add` arguments with one row per instance; empty if not instanced."""
    if "attributes" not in (instancing := node.get_extension("EXT_mesh_gpu_instancing")):
        return {}
    attributes = instancing.get_object("attributes")
    columns = {
        name: accessors.read_floats(
            document, attributes.get_reference(key, document.accessors), accessor_type
        )
        for key, (name, accessor_type) in _INSTANCE_TRS.items()
        if key in attributes
    }
    if len({len(column) for column in columns.values()}) > 1:
        raise attributes.make_error("the accessors have different counts")
    return columns
