"""The scene graph's storage: a record for each node, linked by node ids.

References lead only from a `Scene` to its `Node`s, from those to the graph, and from the graph to
its records. There is no cycle, so reference counting frees a dropped scene's arrays at once.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any
from weakref import ReferenceType, WeakValueDictionary

import numpy as np

from ti_render.core import transforms, validation
from ti_render.core.transforms import Quaternion
from ti_render.core.validation import Array
from ti_render.scene.drawables import Drawable
from ti_render.scene.lights import Light
from ti_render.scene.splats import GaussianSplats

if TYPE_CHECKING:
    from ti_render.scene.flat_scene import FlattenedScene
    from ti_render.scene.node import Node
    from ti_render.scene.scene import Scene

_IDENTITY = validation.make_read_only(np.eye(4))
_UNIT_ROTATION_SCALE = transforms.IDENTITY, validation.make_read_only(np.ones(3))
_MAX_CONDITION_NUMBER = 1e3  # beyond it, cancelling a transform loses too much of float32
_MIN_INVERTIBLE_SCALE = 1e-9

SceneObject = Drawable | GaussianSplats | Light  # not a `type` statement, which isinstance refuses


def make_invertible(matrix: Array) -> Array:
    """Return the 4x4 `matrix`, or only its translation if it is nearly singular."""
    if not np.isfinite(matrix).all():
        return matrix
    largest, _, smallest = np.linalg.svd(matrix[:3, :3], compute_uv=False)
    is_invertible = smallest > max(largest / _MAX_CONDITION_NUMBER, _MIN_INVERTIBLE_SCALE)
    return matrix if is_invertible else np.column_stack([_IDENTITY[:, :3], matrix[:, 3]])


class NodeRecord:
    """The data of one node.

    Attributes:
        child_ids: An ordered set.
        owner_id: Within an added `Scene`, the root node of that addition; otherwise `id`.
        rotation_scale: The decomposition of `matrix`, or `None` until it is read.
        resolved: The cached world matrix and effective label. If it is `None`, so is that of
            every descendant.
        is_skinned: Whether a `Skin` cancels the node's transform, which its instance then takes
            through `make_invertible`.
    """

    is_skinned = False

    def __init__(self, id: int, scene_object: SceneObject | None) -> None:
        self.id, self.owner_id, self.scene_object = id, id, scene_object
        self.name, self.label, self.is_visible = "", 0, True
        self.parent_id: int | None = None
        self.child_ids: dict[int, None] = {}
        self.matrix = _IDENTITY
        self.rotation_scale: tuple[Quaternion, Array] | None = _UNIT_ROTATION_SCALE
        self.resolved: tuple[Array, int] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "resolved": None}


class SceneGraph:
    """The node records of one scene, and the edits that its flattened form does not have yet.

    Attributes:
        is_detached: Whether it holds a subtree that was removed from a scene.
        handles: The `Node` of each record that has one, so that a node's identity is stable.
        flat_scene: `None` after an edit to the graph's structure.
        dirty_ids: The nodes whose transform or label changed since `flat_scene` was updated.
    """

    def __init__(self, is_detached: bool = False) -> None:
        self.records: dict[int, NodeRecord] = {}
        self.next_id, self.is_detached = 0, is_detached
        self.handles: WeakValueDictionary[int, Node] = WeakValueDictionary()
        self.scene_reference: ReferenceType[Scene] | None = None
        self.flat_scene: FlattenedScene | None = None
        self.dirty_ids: set[int] = set()

    def get_scene(self) -> "Scene | None":
        return None if self.scene_reference is None else self.scene_reference()

    def mark_node_dirty(self, record: NodeRecord) -> None:
        """Record an edit to a node's transform or label."""
        self._clear_resolved(record)
        if self.flat_scene is not None:
            self.dirty_ids.add(record.id)

    def mark_structure_dirty(self) -> None:
        self.flat_scene = None

    def set_parent(self, record: NodeRecord, parent: NodeRecord | None) -> None:
        if record.parent_id is not None:
            del self.records[record.parent_id].child_ids[record.id]
        if parent is not None:
            parent.child_ids[record.id] = None
        record.parent_id = None if parent is None else parent.id
        self._clear_resolved(record)
        self.mark_structure_dirty()

    def resolve_node(self, record: NodeRecord) -> tuple[Array, int]:
        """Return a node's world matrix and effective label, in amortised constant time."""
        chain = []
        while record.resolved is None and record.parent_id is not None:
            chain.append(record)
            record = self.records[record.parent_id]
        if record.resolved is None:
            record.resolved = record.matrix, self.get_assigned_label(record)
        matrix, label = record.resolved
        for descendant in reversed(chain):
            matrix = matrix @ descendant.matrix
            label = self.get_assigned_label(descendant) or label
            descendant.resolved = matrix, label
        return matrix, label

    def walk_subtree(self, root: NodeRecord) -> Iterator[NodeRecord]:
        """Yield `root` and its descendants in preorder."""
        stack = [root.id]
        while stack:
            yield (record := self.records[stack.pop()])
            stack += reversed(record.child_ids)

    def is_in_subtree(self, record: NodeRecord, root: NodeRecord) -> bool:
        """Takes at most as many steps as `record` has ancestors, or `root` has descendants."""
        for _ in self.walk_subtree(root):
            if record is root or record.parent_id is None:
                break
            record = self.records[record.parent_id]
        return record is root

    def detach_subtree(self, root: NodeRecord) -> "SceneGraph":
        """Move `root` and its descendants to a new graph that has no scene, and return it."""
        self.set_parent(root, None)
        detached = SceneGraph(is_detached=True)
        detached.records = {record.id: record for record in self.walk_subtree(root)}
        for node_id in detached.records:
            del self.records[node_id]
        return detached

    def get_assigned_label(self, record: NodeRecord) -> int:
        """Return a node's label without inheritance. An added scene's overrides its parts'."""
        return self.records.get(record.owner_id, record).label or record.label

    def _clear_resolved(self, root: NodeRecord) -> None:
        stack = [root]
        while stack:
            record = stack.pop()
            if record.resolved is not None:
                record.resolved = None
                stack += map(self.records.__getitem__, record.child_ids)

    def __getstate__(self) -> dict[str, Any]:
        return {"records": self.records, "next_id": self.next_id, "is_detached": self.is_detached}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(SceneGraph()), **state)
