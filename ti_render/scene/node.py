"""Nodes of the scene graph."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from ti_render.core import transforms, validation
from ti_render.core.errors import Error
from ti_render.core.transforms import Quaternion, Rotation
from ti_render.core.validation import Array
from ti_render.scene.animation.clips import Animation, collect_clips
from ti_render.scene.animation.joints import Joint, JointControls
from ti_render.scene.graph import NodeRecord, SceneGraph, SceneObject

if TYPE_CHECKING:
    from ti_render.scene.scene import Scene

_validate_label = validation.make_int_validator(0)


class Node(JointControls):
    """An instance of a drawable or a light, or an empty group. `Scene.add` creates nodes.

    `position`, `rotation`, `scale` and `matrix` are relative to `parent`. They are views of one
    transform, and each is edited by assignment.
    """

    def __init__(self, graph: SceneGraph, record: NodeRecord) -> None:
        self._bind(graph, record)

    @property
    def name(self) -> str:
        """Any text. It need not be unique."""
        return self._record.name

    @name.setter
    def name(self, value: str) -> None:
        self._record.name = value

    @property
    def id(self) -> int:
        """Unique in the scene and never reused. It is the value of a frame's `instance` output."""
        return self._record.id

    @property
    def thing(self) -> SceneObject | None:
        """The drawable, splats or light that this node instances; `None` for a group."""
        return self._record.scene_object

    @property
    def matrix(self) -> Array:
        """The 4x4 transform from local space to the parent's space."""
        return validation.make_read_only(self._record.matrix)

    @matrix.setter
    def matrix(self, value: ArrayLike) -> None:
        self._set_transform(validation.validate_affine_matrix(value, "matrix"), None)

    @property
    def position(self) -> Array:
        """The translation, in the parent's space."""
        return self.matrix[:3, 3]

    @position.setter
    def position(self, value: ArrayLike) -> None:
        matrix = self._record.matrix.copy()
        matrix[:3, 3] = validation.validate_vec3(value, "position")
        self._set_transform(matrix, self._record.rotation_scale)

    @property
    def rotation(self) -> Quaternion:
        """Assign a `Quaternion`, (x, y, z, w), a 3x3 matrix, a rotation vector or SciPy's type."""
        return self._get_rotation_scale()[0]

    @rotation.setter
    def rotation(self, value: Rotation) -> None:
        self._set_rotation_scale(transforms.validate_rotation(value, "rotation"), self.scale)

    @property
    def scale(self) -> Array:
        """The scale along the three local axes. Assign one number for a uniform scale."""
        return validation.make_read_only(self._get_rotation_scale()[1])

    @scale.setter
    def scale(self, value: ArrayLike) -> None:
        self._set_rotation_scale(self.rotation, transforms.validate_scale(value, "scale"))

    @property
    def label(self) -> int:
        """An integer from 0 to 2**31 - 1. With 0, the node inherits its parent's label."""
        return self._record.label

    @label.setter
    def label(self, value: int) -> None:
        self._record.label = _validate_label(value, "label")
        self._graph.mark_node_dirty(self._record)

    @property
    def effective_label(self) -> int:
        """The value of a frame's `label` output: `label`, or the one that the node inherits."""
        return self._graph.resolve_node(self._record)[1]

    @property
    def visible(self) -> bool:
        """Whether the drawables and lights of this node and its descendants are rendered."""
        return self._record.is_visible

    @visible.setter
    def visible(self, value: bool) -> None:
        is_visible = validation.validate_bool(value, "visible")
        if is_visible != self._record.is_visible:
            self._record.is_visible = is_visible
            self._graph.mark_structure_dirty()

    @property
    def parent(self) -> "Node | None":
        """The parent node, or `None`. Assigning it preserves the local `matrix`."""
        parent_id = self._record.parent_id
        return None if parent_id is None else self._get_node(parent_id)

    @parent.setter
    def parent(self, value: "Node | None") -> None:
        if self._graph.is_detached:
            raise Error(f"{self!r} has been removed: add its thing to the scene again instead")
        parent = None if value is None else validate_node(value, "parent", self._graph)._record
        if parent is not None and self._graph.is_in_subtree(parent, self._record):
            raise Error(
                f"parent: a node cannot be placed under itself, and {value!r} "
                f"is in the subtree of {self!r}"
            )
        self._graph.set_parent(self._record, parent)

    @property
    def children(self) -> tuple["Node", ...]:
        """The nodes whose `parent` it is."""
        return tuple(map(self._get_node, self._record.child_ids))

    @property
    def world_matrix(self) -> Array:
        """The 4x4 transform from local space to world space."""
        return validation.make_read_only(self._graph.resolve_node(self._record)[0])

    @property
    def animations(self) -> tuple[Animation, ...]:
        """The clips of the scenes that were added at or under this node."""
        return (
            ()
            if self._graph.is_detached
            else collect_clips(self._get_scene()._get_subtree_animators(self))
        )

    def pose(self, time: float, clip: int | str = 0) -> None:
        """As `Scene.pose`, with one of this node's `animations`."""
        scene = self._get_scene()
        scene._apply_clip(scene._get_subtree_animators(self), time, clip)

    def walk(self) -> Iterator["Node"]:
        """Yield this node and its descendants in preorder."""
        return (self._get_node(record.id) for record in self._graph.walk_subtree(self._record))

    def get_node(self, name: str) -> "Node":
        """Return the first node of this subtree that is named `name`."""
        return find_named_node(self.walk(), name)

    def _get_joints(self) -> list[Joint]:
        node_ids = {record.id for record in self._graph.walk_subtree(self._record)}
        return [joint for joint in self._get_scene()._get_joints() if joint.node.id in node_ids]

    def _bind(self, graph: SceneGraph, record: NodeRecord) -> None:
        self._graph, self._record = graph, record
        graph.handles.setdefault(record.id, self)

    def _get_node(self, node_id: int) -> "Node":
        return self._graph.handles.get(node_id) or Node(self._graph, self._graph.records[node_id])

    def _get_scene(self) -> "Scene":
        if (scene := self._graph.get_scene()) is None:
            raise Error(
                f"{self!r} has no animations or joints: it was removed, or its Scene was dropped"
            )
        return scene

    def _get_rotation_scale(self) -> tuple[Quaternion, Array]:
        record = self._record
        if record.rotation_scale is None:
            record.rotation_scale = transforms.decompose_rotation_scale(record.matrix)
        return record.rotation_scale

    def _set_rotation_scale(self, rotation: Quaternion, scale: Array) -> None:
        matrix = self._record.matrix.copy()
        matrix[:3, :3] = rotation.matrix * scale
        self._set_transform(matrix, (rotation, scale))

    def _set_transform(
        self, matrix: Array, rotation_scale: tuple[Quaternion, Array] | None
    ) -> None:
        record = self._record
        record.matrix, record.rotation_scale = matrix, rotation_scale
        self._graph.mark_node_dirty(record)

    def __setattr__(self, name: str, value: Any) -> None:
        if name[0] != "_" and not hasattr(Node, name):
            raise Error(f"a Node has no {name!r}; its mesh or light is node.thing")
        object.__setattr__(self, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return Node, (self._graph, self._record)

    def __repr__(self) -> str:
        class_name = "group" if self.thing is None else type(self.thing).__name__
        return f"Node(id={self.id}, {class_name}{f', {self.name!r}' if self.name else ''})"


def find_named_node(nodes: Iterable[Node], name: str) -> Node:
    if (node := next((node for node in nodes if node.name == name), None)) is None:
        raise Error(f"no node is named {validation.describe_value(name)}")
    return node


def validate_node(value: Any, name: str, graph: SceneGraph) -> Node:
    if not isinstance(value, Node) or value._graph is not graph:
        raise Error(f"{name}: {validation.describe_value(value)} is not a node of this scene")
    return value
