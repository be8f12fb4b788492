"""The scene graph: a hierarchy of drawables and lights."""

import os
import threading
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ti_render.core import validation
from ti_render.core.color import Color, split_alpha, validate_reflectance, validate_rgb
from ti_render.core.errors import Error
from ti_render.core.revisions import Attribute, Editable
from ti_render.core.transforms import Rotation
from ti_render.core.validation import Array
from ti_render.scene import shapes
from ti_render.scene.animation import clips
from ti_render.scene.animation.clips import Animation, Animator
from ti_render.scene.animation.constraints import Skin, TransformDependent
from ti_render.scene.animation.copying import copy_animated_objects
from ti_render.scene.animation.joints import Joint, JointControls, copy_joints
from ti_render.scene.axes import MODEL_AXES, UpAxis, validate_up_axis
from ti_render.scene.cameras.models import Camera
from ti_render.scene.content_revision import get_content_revision
from ti_render.scene.drawables import Mesh, Points
from ti_render.scene.environment import Environment
from ti_render.scene.flat_scene import FlattenedScene
from ti_render.scene.from_trimesh import convert_trimesh, is_trimesh
from ti_render.scene.geometry import Geometry, Shape
from ti_render.scene.graph import NodeRecord, SceneGraph, SceneObject
from ti_render.scene.materials import ShadowCatcher
from ti_render.scene.node import Node, find_named_node, validate_node
from ti_render.scene.photos import BackgroundImage, is_photo
from ti_render.scene.texture import Pixels

if TYPE_CHECKING:
    import trimesh


type Background = Array | Environment | BackgroundImage | None

_MAX_CAMERA_COUNT = 1_000_000

# Serializes updates of the flattened scene by threads that render the same scene.
_flatten_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # otherwise a child could inherit the lock while it is held
    os.register_at_fork(
        before=_flatten_lock.acquire,
        after_in_parent=_flatten_lock.release,
        after_in_child=_flatten_lock.release,
    )


def _validate_background(value: Any, name: str) -> Background:
    if value is None or isinstance(value, Environment | BackgroundImage):
        return value
    if is_photo(value, name):
        return BackgroundImage(value, name)
    return None if split_alpha(value, name)[1] == 0 else validate_reflectance(value, name)


def _validate_cameras(value: Any, name: str) -> list[Camera]:
    cameras = validation.validate_bounded_list(value, name, _MAX_CAMERA_COUNT)
    return [validation.make_type_validator(Camera)(each, f"each of {name}") for each in cameras]


class Scene(Editable, JointControls):
    """A scene graph, with its background, ambient light and cameras.

    Args:
        background: The colour, photo or environment that is visible where nothing is drawn. It
            emits no light. `None` is transparent. A photo is stretched to the image.
        ambient: The radiance of a uniform environment.
        environment: An environment map, for image-based lighting.
        up: The axis that automatic framing, lighting and orbiting keep upright: `"x"`, `"y"` or
            `"z"`, with an optional sign. OpenCV's camera frame has `"-y"`.

    Attributes:
        cameras: A render with no camera uses the first of these, or else frames the scene.
    """

    background = Attribute(_validate_background)
    environment = Attribute(validation.allow_none(validation.make_type_validator(Environment)))
    ambient = Attribute(validate_rgb)
    up = Attribute(validate_up_axis)
    cameras: Attribute[list[Camera]] = Attribute(_validate_cameras)
    _joints: tuple[Joint, ...] = ()
    _baked_exposure = 0.0  # the automatic exposure of the scene whose lighting this one has baked
    _has_fixed_exposure = False  # set by `bind_exposure`, on a shallow copy

    def __init__(
        self,
        background: Color | Pixels | Environment | None = None,
        ambient: Color = 0.0,
        environment: Environment | None = None,
        *,
        up: UpAxis = "y",
    ) -> None:
        self.environment = environment
        self.background = background
        self.ambient = ambient
        self.up = up
        self.cameras = []
        self._nodes: dict[int, Node] = {}
        self._graph = SceneGraph()
        self._graph.scene_reference = weakref.ref(self)
        self._animators: list[Animator] = []
        self._dependents: list[TransformDependent] = []

    def add(
        self,
        thing: "SceneObject | Geometry | Scene | trimesh.parent.Geometry | None" = None,
        *,
        position: ArrayLike | None = None,
        rotation: Rotation | None = None,
        scale: ArrayLike | None = None,
        matrix: ArrayLike | None = None,
        label: int = 0,
        parent: Node | None = None,
        name: str = "",
    ) -> Node:
        """Add a node that instances `thing`, and return it. With no `thing`, the node is a group.

        A whole `Scene` is added as one object: copies of its nodes, sharing its meshes and
        lights, go under the new node, and frames report that node's id and (unless 0) label.
        Its animations, skins and joints are copied and move only the copies; its cameras are not.
        A trimesh mesh, point cloud, path or scene is converted to a `Scene` first.
        """
        if not (thing is None or isinstance(thing, SceneObject | Geometry | Scene)):
            if not is_trimesh(thing):
                raise Error(
                    f"cannot add {validation.describe_value(thing)}: "
                    "expected a Mesh, light or Scene"
                )
            thing = convert_trimesh(thing)
        transform_arguments = {
            "position": position,
            "rotation": rotation,
            "scale": scale,
            "matrix": matrix,
        }
        transform_arguments = {
            key: value for key, value in transform_arguments.items() if value is not None
        }
        if matrix is not None and len(transform_arguments) > 1:
            raise Error(
                "give either matrix, or position, rotation and scale, "
                f"not {' and '.join(transform_arguments)}"
            )
        if isinstance(thing, Geometry):
            thing = Mesh(thing)
        if parent is not None:
            self._validate_node(parent, "parent")
        graph = self._graph
        record = NodeRecord(graph.next_id, None if isinstance(thing, Scene) else thing)
        graph.next_id += 1
        node = Node(graph, record)
        for key, value in transform_arguments.items():
            setattr(node, key, value)
        node.label, node.name = label, name
        graph.records[record.id], self._nodes[record.id] = record, node
        graph.set_parent(record, None if parent is None else parent._record)
        if isinstance(thing, Scene):
            self._copy_scene(thing, node)
        return node

    def add_ground(self, strength: float = 1.0) -> Node:
        """Add a horizontal `ShadowCatcher` below the current bounds, and return its node."""
        low, high = self.bounds
        axes, extent = MODEL_AXES[self.up], float(np.linalg.norm(high - low)) or 1.0
        height = (high - low) @ np.abs(axes.up)
        matrix = np.eye(4)
        matrix[:3, :3] = np.transpose(axes)
        # The gap avoids z-fighting with a flat base.
        matrix[:3, 3] = (low + high) / 2 - (height / 2 + 1e-4 * extent) * axes.up
        ground = Mesh(
            shapes.plane(12 * extent), ShadowCatcher(opacity=strength, double_sided=False)
        )
        return self.add(ground, matrix=matrix, name="ground")

    def remove(self, node: Node) -> None:
        """Remove `node` and its descendants."""
        detached = self._graph.detach_subtree(self._validate_node(node, "node")._record)
        for node_id, record in detached.records.items():
            self._nodes.pop(node_id)._bind(detached, record)
        self._dependents = [entry for entry in self._dependents if entry.node.id in self._nodes]
        self._joints = tuple(joint for joint in self._joints if joint.node.id in self._nodes)
        self._animators = [
            entry for entry in self._animators if entry.root is None or entry.root.id in self._nodes
        ]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the visible nodes, in their current pose, as a `.glb` file. Needs the `glb` extra.

        An `AssetWarning` lists anything that the file cannot hold.
        """
        from ti_render.baking.export import save_scene  # a higher layer, which imports Taichi

        save_scene(self, path)

    def add_rig(
        self, animations: Iterable[Animation], dependents: Iterable[TransformDependent]
    ) -> None:
        """Register one model's clips, skins and camera mounts. For file readers."""
        self._animators.append(Animator(animations))
        self._dependents += dependents
        self._graph.mark_structure_dirty()

    def add_joints(self, joints: Iterable[Joint]) -> None:
        """Register one robot's movable joints. For file readers."""
        self._joints += tuple(joints)

    def _get_joints(self) -> tuple[Joint, ...]:
        return self._joints

    def get_node(self, name: str) -> Node:
        """Return the first node that is named `name`."""
        return find_named_node(self._nodes.values(), name)

    @property
    def animators(self) -> tuple[Animator, ...]:
        """The playback state of each model that has clips."""
        return tuple(self._animators)

    @property
    def animations(self) -> tuple[Animation, ...]:
        """The clips, with those of added scenes in the order of adding."""
        return clips.collect_clips(self._animators)

    def pose(self, time: float, clip: int | str = 0) -> None:
        """Set nodes, morph weights, skins and cameras to their values at `time` seconds in a clip.

        `clip` is an index in `animations`, or a name, which poses every added model that has such
        a clip. Time is clamped to the clip. Channels of only the previous clip return to rest.
        """
        self._apply_clip(self._animators, time, clip)

    @property
    def nodes(self) -> tuple[Node, ...]:
        """Every node, in the order of adding."""
        return tuple(self._nodes.values())

    @property
    def triangle_count(self) -> int:
        """The number of triangles drawn, summed over instances."""
        return int(self.placement().count_triangles().sum())

    @property
    def point_count(self) -> int:
        """The number of points drawn, summed over instances."""
        flat_scene = self.placement()
        counts = [
            len(mesh.compute_drawn_positions()) if isinstance(mesh, Points) else 0
            for mesh in flat_scene.meshes
        ]
        return int(np.array(counts, np.int64)[flat_scene.mesh_index].sum())

    @property
    def bounds(self) -> Array:
        """The 2x3 minimum and maximum corners of the drawn geometry; zeros if there is none."""
        directions = np.vstack([-np.eye(3), np.eye(3)])
        support = self.placement().compute_support(directions, includes_outliers=True).reshape(2, 3)
        return support * [[-1], [1]] + 0.0 if np.isfinite(support).all() else np.zeros((2, 3))

    @property
    def is_live(self) -> bool:
        """Whether it holds a Taichi field, ndarray or tensor, which changes without assignment."""
        return any(shape.is_live for shape in self._get_polled_shapes())

    def refresh(self) -> None:
        """Update the flattened scene, and poll external arrays and shaders, before a frame."""
        self.placement()
        for shape in self._get_polled_shapes():
            shape.refresh()

    def get_revision(self) -> int:
        """Return a number that increases with each edit to this scene or its contents.

        Edits to other objects, and to `cameras`' elements, leave it unchanged.
        """
        with _flatten_lock:
            content_revision = get_content_revision(self.placement())
        parts = self, self.environment, self.background
        return max(
            content_revision, *(each.revision for each in parts if isinstance(each, Editable))
        )

    def _get_polled_shapes(self) -> set[Shape]:
        return {mesh.geometry for mesh in self.placement().meshes} if Shape.needs_polling else set()

    def placement(self) -> FlattenedScene:
        """Update the flattened scene graph, skins and mounted cameras; return the graph."""
        with _flatten_lock:
            return self._update_flat_scene()

    def _update_flat_scene(self) -> FlattenedScene:
        graph = self._graph
        if graph.flat_scene is None:
            graph.flat_scene = FlattenedScene(graph)
            self._update_dependents(None)
        elif graph.dirty_ids:
            graph.flat_scene.update(graph)
            self._update_dependents(graph.dirty_ids)
        graph.dirty_ids.clear()
        return graph.flat_scene

    def _update_dependents(self, edited_ids: set[int] | None) -> None:
        for dependent in self._dependents:
            dependent.update(edited_ids)

    def _apply_clip(self, animators: list[Animator], time: float, clip: int | str) -> None:
        clips.apply_clip(animators, time, clip)
        self.placement()

    def _get_subtree_animators(self, root: Node) -> list[Animator]:
        nodes = set(root.walk())
        return [animator for animator in self._animators if animator.root in nodes]

    def _copy_scene(self, source: "Scene", owner: Node) -> None:
        originals = [node for node in source.nodes if node is not owner]
        skins = [entry for entry in source._dependents if isinstance(entry, Skin)]
        copies = copy_animated_objects((node.thing for node in originals), source._animators, skins)
        for original in originals:
            scene_object = copies.get(original.thing, original.thing)
            copies[original] = self.add(scene_object, name=original.name)
        for original in originals:
            node, record = copies[original], original._record
            node._record.owner_id = owner.id
            node._set_transform(record.matrix, record.rotation_scale)
            node.parent = owner if original.parent is None else copies[original.parent]
            inherits_label = not record.label and record.parent_id == record.owner_id
            node.label = 0 if inherits_label else source._graph.get_assigned_label(record)
            node.visible = original.visible
        self.add_joints(copy_joints(source._joints, copies))
        self._dependents += [skin.copy(copies) for skin in skins]
        self._animators += [animator.copy(copies, owner) for animator in source._animators]

    def _validate_node(self, node: Any, name: str) -> Node:
        return validate_node(node, name, self._graph)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self._graph.get_scene() is None:  # a shallow copy shares the original's graph
            self._graph.scene_reference = weakref.ref(self)

    def __repr__(self) -> str:
        return f"Scene({len(self._nodes)} nodes, {self.triangle_count} triangles)"


def get_engine_background(scene: Scene) -> Background:
    """Return the background that the engines draw. Splats go between meshes and a plain one."""
    is_deferred = isinstance(scene.background, np.ndarray) and scene.placement().splats
    return None if is_deferred else scene.background
